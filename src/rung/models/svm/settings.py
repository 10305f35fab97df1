"""What can be said of a ranking SVM before it is fitted."""

from dataclasses import dataclass

METHODS = ("fixed_margin", "explicit", "implicit")
# The values of C to try, and those of gamma times the total variance of the columns.
COSTS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
GAMMAS = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
MOST_TUNING_ROWS = 2000
CACHE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class SVMSettings:
    """A `cost` (C) or `gamma` of None is chosen by cross-validation."""

    method: str
    cost: float | None
    gamma: float | None
    n_folds: int
    n_jobs: int | None = None
