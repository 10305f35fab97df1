"""Averaging a model's probabilities over the user's rows, without predicting all of them often.

The rows are sorted by their prediction, and sampled at even steps. Rows with like predictions
respond alike to a change of one input, so a few hundred stand for very many.
"""

from dataclasses import dataclass

import numpy as np

from rung.core.data import evenly, row_hashes
from rung.estimators.summaries import regression_of
from rung.explain.scene import Scene
from rung.fitted import Fitted
from rung.runtime.parallel import blocks

# With this many rows for each training case, their sampling error is small beside the posterior's.
_ROWS_PER_CASE = 10
_POOL_SIZES = (5000, 200_000)
# A row with gaps stands as this many completions over the number of rows, and at least one.
_COMPLETIONS = 5000


@dataclass(frozen=True)
class Pool:
    """Distinct rows with shares of the weight. `n_sampled` is 0 if they are all of the user's."""

    x: np.ndarray
    share: np.ndarray
    n_sampled: int

    @classmethod
    def of(cls, scene: Scene) -> "Pool":
        size = int(np.clip(_ROWS_PER_CASE * scene.fitted.origin.n_cases, *_POOL_SIZES))
        rows = scene.order[scene.weight[scene.order] > 0]
        hashes = row_hashes(scene.x)[rows]
        starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        weight = np.add.reduceat(scene.weight[rows] / scene.weight.max(), starts)
        kept, share = _thinned(weight, size)
        x, share = without_gaps(scene.fitted, scene.x[rows[starts[kept]]], share)
        return cls(x, share, size if len(starts) > size else 0)

    def sorted_by_prediction(self, fitted: Fitted, index: int, value: float) -> "Pool":
        """The prediction is that with the input numbered `index` set to `value`."""
        p = fitted.proba(with_value(self.x, index, value))
        key = p @ np.arange(p.shape[1]) if fitted.labels.ordered else p.argmax(1) + p.max(1) / 2
        order = np.argsort(key, kind="stable")
        return Pool(self.x[order], self.share[order], self.n_sampled)

    def some(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """At most `size` rows in their order, and shares with which they stand for the pool."""
        kept, share = _thinned(self.share, size)
        return self.x[kept], share

    def mean_and_error(
        self, fitted: Fitted, index: int, value: float, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each level's mean probability with one input set, and the error of sampling the rows."""
        rows, share = self.some(size)
        p = fitted.proba(with_value(rows, index, value))
        mean = share @ p
        variance = share @ (p - mean) ** 2 / self.n_sampled if self.n_sampled else 0 * mean
        if len(self.x) > size:
            # In a sorted sample, only the differences between neighbours are left to chance.
            variance += np.sum(np.diff(p, axis=0) ** 2, axis=0) / (2 * size**2)
        return mean, np.sqrt(variance)


def without_gaps(
    fitted: Fitted, x: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted rows that stand for these, with the values that a regression would impute.

    That must come before an input is set, or the imputed ones would follow it as a confounder does.
    """
    posterior = regression_of(fitted)
    if posterior is None or not posterior.fillers:
        return x, weight
    parts = []
    for part in blocks(len(x), x.shape[1], cells=2**16):
        filled = posterior.completed(x[part])
        own = weight[part][filled.row] * filled.share
        mixed = np.flatnonzero(filled.share < 1)
        if len(mixed) and own[mixed].any():
            n_rows = len(np.unique(filled.row[mixed]))
            size = n_rows * max(_COMPLETIONS // len(x), 1)
            # At random, since even steps would take the same quantile of every row.
            if len(mixed) > size:
                steps = (np.arange(size) + np.random.default_rng(0).random(size)) / size
                total = np.cumsum(own[mixed])
                counts = np.bincount(np.searchsorted(total, steps * total[-1]), None, len(mixed))
                own[mixed] = counts * total[-1] / size
        parts.append((filled.x[own > 0], own[own > 0]))
    rows, weights = map(np.concatenate, zip(*parts, strict=True))
    return rows, weights


def with_value(x: np.ndarray, index: int, value: float) -> np.ndarray:
    changed = x.copy()
    changed[:, index] = value
    return changed


def _thinned(weight: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    if len(weight) <= size:
        return np.arange(len(weight)), weight / weight.sum()
    kept, counts = np.unique(evenly(weight, size), return_counts=True)
    return kept, counts / size
