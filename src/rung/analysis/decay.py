"""A model's scores on new outcomes, beside those that it had on held-out rows."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from rung.core.scoring import HeldOutScores, Predictions
from rung.errors import cure
from rung.fitted import Fitted

_FALSE_ALARMS = 0.01
# A smaller rise in the log loss is no decay, however surely it is measured.
_LEAST_RISE = 0.05


class Decay(NamedTuple):
    """The log loss `then` and `now`, and whether it has risen both far and beyond chance."""

    then: float
    now: float
    is_clear: bool

    @classmethod
    def of(
        cls, kept: HeldOutScores, now: float, error: float, n_cases: float, n_independent: float
    ) -> "Decay":
        """A few new cases can seem steadier than they are, so they vary at least as the old did."""
        then, error_then = kept.means["log_loss"], kept.means["log_loss_se"]
        error = max(error, error_then * np.sqrt(kept.n_cases / n_cases))
        freedom = max(min(n_independent, kept.n_independent) - 1, 0.1)
        margin = stdtrit(freedom, 1 - _FALSE_ALARMS) * np.hypot(error, error_then)
        return cls(then, now, bool(now - then > max(margin, _LEAST_RISE * then)))

    @property
    def words(self) -> str:
        """For one that is clear."""
        return (
            f"Its log loss is {self.now:.3f} on these rows, against {self.then:.3f} on held-out "
            "rows when it was made: a rise that chance cannot explain. Check that the columns "
            "still mean what they did. Then adjust it with "
            f"{cure('rung.recalibrate', '`rung recalibrate`')}, or fit it again."
        )


def decay_of(fitted: Fitted, cases: Predictions) -> Decay | None:
    """None if the model has no held-out scores."""
    if (kept := fitted.held_out_scores) is None:
        return None
    now = cases.scores(False, None)
    return Decay.of(kept, now["log_loss"], now["log_loss_se"], cases.n_cases, cases.n_independent)
