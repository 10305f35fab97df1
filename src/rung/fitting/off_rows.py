"""Moving a kernel off the training rows, where that hardly changes what it predicts."""

import numpy as np

from rung.core.data import Data, representative
from rung.core.diagnostics import watched_rows
from rung.core.posterior import Posterior, mean_proba
from rung.errors import RungError, option
from rung.fitted import Fitted
from rung.runtime.parallel import one_blas_thread

TOLERANCE = 0.01
# More points fit better, but make a larger file and slower predictions.
_SIZES = (100, 300, 1000)
_SIZE_FOR_MANY_ROWS = 3000
_MOST_CHECKED = 5000
_N_MIXED = 500


def off_rows_if_alike(posterior: Posterior, data: Data) -> Posterior:
    """One that holds no rows, if any is within TOLERANCE of `posterior`. Otherwise that itself.

    They are compared on training rows, where they differ most, and on mixtures of those.
    """
    if not posterior.holds_rows:
        return posterior
    rng = np.random.default_rng(0)
    x = np.vstack([representative(data, _MOST_CHECKED).x, watched_rows(data, _N_MIXED)])
    with one_blas_thread():
        wanted = mean_proba(posterior, x, 1)
        for size in (*_SIZES, *[_SIZE_FOR_MANY_ROWS] * (len(data.y) > _SIZE_FOR_MANY_ROWS / 2)):
            moved = posterior.off_rows(rng, data, size)
            if moved.holds_rows:
                break
            if np.abs(mean_proba(moved, x, 1) - wanted).max() <= TOLERANCE:
                return moved
    return posterior


def needs_its_rows(fitted: Fitted) -> RungError:
    cause = (
        f"This {fitted.name} rests on training rows, and without them its probabilities would move "
        f"by more than {TOLERANCE}. So its file would give those rows away."
        if fitted.schema.screened
        else f"This {fitted.name} was fitted by an earlier Rung, and holds training rows."
    )
    return RungError(
        f"{cause} To save it with them, give {option('keep_rows', True)}. For a file without "
        "them, fit the default stack, or an OrdinalGP with n_inducing below the number of rows."
    )
