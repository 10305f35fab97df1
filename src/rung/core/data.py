"""Training data as arrays, in one canonical order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Data:
    """Rows with positive weights. Those that a model is fitted on are distinct, sorted by class.

    `x` is (row, input), with NaN for missing values and codes from 0 for categories.
    `n_levels` is each input's number of categories, 0 for a number. `y` holds codes below
    `n_classes`, some of which may not occur.
    """

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    n_levels: np.ndarray
    n_classes: int

    @property
    def class_start(self) -> np.ndarray:
        """Class c has the rows from `class_start[c]` up to `class_start[c + 1]`."""
        return np.searchsorted(self.y, np.arange(self.n_classes + 1))

    @property
    def class_weight(self) -> np.ndarray:
        return np.bincount(self.y, self.weight, self.n_classes)

    def merged(self) -> "Data":
        """The same cases, with the rows distinct and in the canonical order."""
        return merged(self.x, self.y, self.weight, self.n_levels, self.n_classes)

    def reweighted(self, weight: np.ndarray) -> "Data":
        """The same rows with other weights, less those of weight 0."""
        kept = weight > 0
        return replace(self, x=self.x[kept], y=self.y[kept], weight=weight[kept])


def merged(
    x: np.ndarray, y: np.ndarray, weight: np.ndarray, n_levels: np.ndarray, n_classes: int
) -> Data:
    """Sorts the rows and merges equal ones, so that neither order nor repetition matters."""
    hashes = row_hashes(x)
    order = np.lexsort((hashes, y))
    hashes, y = hashes[order], y[order]
    first = np.ones(len(y), dtype=bool)
    suspects = 1 + np.flatnonzero((hashes[1:] == hashes[:-1]) & (y[1:] == y[:-1]))
    for part in blocks(len(suspects), x.shape[1]):
        this, before = x[order[suspects[part]]], x[order[suspects[part] - 1]]
        same = (this == before) | (np.isnan(this) & np.isnan(before))
        first[suspects[part]] = ~same.all(axis=1)
    starts = np.flatnonzero(first)
    total = np.add.reduceat(weight[order], starts)
    return Data(x[order[starts]], y[starts], total, n_levels, n_classes)


def row_hashes(x: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row, the same on every machine."""
    hashes = np.zeros(len(x), dtype=np.uint64)
    for part in blocks(len(x), x.shape[1], cells=2**17):
        mixed = hashes[part]
        # Adding 0.0 turns -0.0 into 0.0, and NaN has many bit patterns.
        for column in np.where(np.isnan(x[part]), np.inf, x[part] + 0.0).T:
            mixed ^= column.view(np.uint64)
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
                mixed ^= mixed >> np.uint64(31)
                mixed *= np.uint64(multiplier)
                mixed += np.uint64(1)
    return hashes


def blocks(n_rows: int, width: int, cells: int = 2**21) -> Iterator[slice]:
    """Slices of rows that each need about `cells` numbers, at `width` numbers a row."""
    step = max(1, cells // max(width, 1))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def weighted_quantiles(values: np.ndarray, weight: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The values below which `shares` of the weight lies."""
    order = np.argsort(values)
    total = np.cumsum(weight[order])
    return values[order[np.minimum(np.searchsorted(total, shares * total[-1]), len(order) - 1)]]


def weighted_moments(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Mean and standard deviation, without overflow for any finite values."""
    low, high = values.min(), values.max()
    if low == high:
        return float(low), 0.0
    size = max(-low, high)
    mean = np.average(values / size, weights=weight)
    spread = np.sqrt(np.average((values / size - mean) ** 2, weights=weight))
    return float(mean * size), float(spread * size)


def mean_and_error(
    values: np.ndarray, weight: np.ndarray, group: np.ndarray | None = None
) -> tuple[float, float]:
    """The mean of cases counted by `weight`, and its standard error, clustered by `group`."""
    mean, total = np.average(values, weights=weight), weight.sum()
    if group is None:
        n, squares = total, weight @ (values - mean) ** 2
    else:
        n, squares = (
            len(np.unique(group)),
            np.sum(np.bincount(group, weight * (values - mean)) ** 2),
        )
    return float(mean), float(np.sqrt(squares * n / max(n - 1, 1e-9)) / total)
