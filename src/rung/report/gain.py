"""How much lower a model's log loss is than that of the baseline, which ignores the inputs."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from rung.analysis.cross_validation import Cases
from rung.core.data import mean_and_error
from rung.report.evidence import Evidence

_FEWEST_CASES = 30
_FEWEST_GROUPS = 5
# Of cases that do not have the commonest label.
_FEWEST_OTHERS = 5
_CONFIDENCE = 0.975
# A smaller share of the baseline's log loss is no gain or loss, however surely it is measured.
_NEGLIGIBLE = 0.005


class Gain(NamedTuple):
    """A `mean` gain on the `baseline` log loss. By a t test, chance could give up to `margin`."""

    mean: float
    error: float
    margin: float
    baseline: float

    @classmethod
    def of(cls, evidence: Evidence) -> "Gain":
        cases, (ours, base) = evidence.cases, evidence.log_losses
        mean, error = mean_and_error(base - ours, cases.weight, cases.group)
        freedom = cases.n_independent - 1
        margin = stdtrit(freedom, _CONFIDENCE) * error if freedom > 0.1 else np.inf
        return cls(mean, error, float(margin), float(np.average(base, weights=cases.weight)))

    @property
    def share(self) -> float:
        return self.mean / self.baseline

    @property
    def better(self) -> bool:
        return self.mean > self.margin and self.share > _NEGLIGIBLE

    @property
    def worse(self) -> bool:
        return -self.mean > self.margin and -self.share > _NEGLIGIBLE

    @property
    def words(self) -> str:
        if not self.better:
            return "Worse" if self.worse else "Not clearly better"
        share = self.share
        return "Much better" if share > 0.3 else "Better" if share > 0.1 else "A little better"

    @property
    def figure(self) -> str:
        """The log loss against the baseline's, as in "12% lower"."""
        size = abs(self.share)
        return f"{size:.{int(size < 0.1)}%} {'lower' if self.mean > 0 else 'higher'}"


def lack(cases: Cases) -> str:
    """What a verdict needs and these cases do not have."""
    if cases.n_effective < _FEWEST_CASES - 1e-6:
        equal = ", counted as if of equal weight" if cases.sampling else ""
        return f"{_FEWEST_CASES} held-out cases{equal}"
    if cases.n_independent < _FEWEST_GROUPS - 0.5:
        return f"{_FEWEST_GROUPS} held-out groups of like size"
    others = cases.y != np.bincount(cases.y, cases.weight).argmax()
    if not others.any() or cases.take(others).n_effective < _FEWEST_OTHERS - 1e-6:
        return f"{_FEWEST_OTHERS} held-out cases that do not have the commonest label"
    return ""
