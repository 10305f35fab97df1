"""One ranking SVM on arrays, which can be solved again for a larger C."""

import numpy as np

from rung.models.svm.posterior import scores
from rung.models.svm.settings import CACHE_BYTES
from rung.models.svm.smo import Cache, Dual, Work, optimise

_MOST_SCANS = 200_000


class Machine:
    """Thresholds lie between the ranks that occur in `y`."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, weight: np.ndarray, method: str, gamma: float
    ) -> None:
        self.x, self.gamma, self.cost = x, gamma, 1.0
        ranks = np.unique(y, return_inverse=True)[1]
        n_rows, n_thresholds = len(y), int(ranks.max())
        above = ranks - np.arange(n_thresholds)[:, None]
        threshold, row = np.nonzero((above == 0) | (above == 1) | (method == "implicit"))
        side = np.where(above[threshold, row] > 0, 1.0, -1.0)
        self.dual = Dual(
            row.copy(),
            side,
            np.minimum(side, 0) * weight[row],
            np.maximum(side, 0) * weight[row],
            np.searchsorted(threshold, np.arange(n_thresholds + 1)),
            method == "explicit",
            np.zeros(len(row)),
            np.zeros(n_thresholds),
            np.zeros(n_rows),
        )
        slots = int(np.clip(CACHE_BYTES // (4 * n_rows), 2, n_rows + 1))
        self.cache = Cache(
            np.ascontiguousarray(x.T) * np.sqrt(gamma),
            np.empty((slots, n_rows), np.float32),
            np.full(n_rows, -1),
            np.full(slots, -1),
            np.zeros(1, int),
            np.empty(n_rows),
        )
        bounds, ends = np.zeros((2, n_thresholds)), np.zeros((2, n_thresholds), int)
        self.work = Work(np.empty(len(row), int), self.dual.start.copy(), bounds, ends)

    def solve(self, cost: float, most_scans: int = _MOST_SCANS) -> bool:
        """Starts from the last solution, scaled to the new cost. False if steps ran out."""
        dual = self.dual
        for array in (dual.low, dual.high, dual.value, dual.multiplier, dual.score):
            array *= cost / self.cost
        self.cost = cost
        batch = max(1, 100_000 // len(dual.row))  # Ctrl-C waits for a call to end.
        return any(
            optimise(dual, self.cache, self.work, batch) for _ in range(0, most_scans, batch)
        )

    @property
    def coef(self) -> np.ndarray:
        return np.bincount(self.dual.row, self.dual.value, len(self.x))

    @property
    def thresholds(self) -> np.ndarray:
        return self.work.bounds.mean(axis=0)

    def centred_scores(self, x: np.ndarray) -> np.ndarray:
        """Scores less the mean threshold, which makes those of different machines comparable."""
        coef = self.coef
        return scores(x, self.x[coef != 0], coef[coef != 0], self.gamma) - self.thresholds.mean()
