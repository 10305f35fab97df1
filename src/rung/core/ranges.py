"""Outcomes that are known only to lie in a range, and the levels of a continuous one.

`bounds` and `ranges` are (row, 2), with the lowest and the highest that a row's outcome can be.
"""

import math
from typing import NamedTuple

import numpy as np

_EM_STEPS = 100


class Levels(NamedTuple):
    """Level j holds the values from `low[j]` to `high[j]`. `ranges` has each row's levels.

    `mass` is how much of the rows' weight each level is estimated to have.
    """

    low: np.ndarray
    high: np.ndarray
    ranges: np.ndarray
    mass: np.ndarray

    @classmethod
    def of(cls, bounds: np.ndarray, weight: np.ndarray) -> "Levels":
        """Each exact value is one. So is a stretch where ranges overlap that has no exact value.

        The likelihood is greatest with no mass anywhere else (Turnbull, 1976).
        """
        starts, ends = np.unique(bounds[:, 0]), np.unique(bounds[:, 1])
        first_end = np.searchsorted(ends, starts)
        is_innermost = np.diff(first_end, append=len(ends)) > 0
        low, high = starts[is_innermost], ends[first_end[is_innermost]]
        first = np.searchsorted(low, bounds[:, 0])
        ranges = np.column_stack([first, np.searchsorted(high, bounds[:, 1], "right") - 1])
        return cls(low, high, ranges, level_mass(ranges, weight, len(low)))

    def with_outer_ranges(self, bounds: np.ndarray) -> "Levels":
        """With the outermost levels as wide as the `bounds` of the rows that have only those."""
        low, high = self.low.copy(), self.high.copy()
        low[0] = bounds[bounds[:, 1] < self.low[1], 0].min()
        high[-1] = bounds[bounds[:, 0] > self.high[-2], 1].max()
        return self._replace(low=low, high=high)

    @property
    def tops(self) -> np.ndarray:
        """Each level's highest value, or its lowest if it has no upper end."""
        return np.where(np.isfinite(self.high), self.high, self.low)

    @property
    def values(self) -> np.ndarray:
        """The middle of each level, or the one end that it has."""
        return np.where(np.isfinite(self.low), self.low / 2 + self.tops / 2, self.tops)


def level_mass(ranges: np.ndarray, weight: np.ndarray, n_levels: int) -> np.ndarray:
    """Each level's weight, with that of a range shared out by Turnbull's iteration."""
    low, high = ranges.T
    if (low == high).all():
        return np.bincount(low, weight, n_levels)
    covers = np.bincount(low, None, n_levels + 1) - np.bincount(high + 1, None, n_levels + 1)
    mass = possible = 1.0 * (np.cumsum(covers)[:-1] > 0)
    for _ in range(_EM_STEPS):
        below = np.append(0, np.cumsum(mass))
        share = weight / np.maximum(below[high + 1] - below[low], 1e-9 * weight)
        steps = np.bincount(low, share, n_levels + 1) - np.bincount(high + 1, share, n_levels + 1)
        mass = np.maximum(mass * np.cumsum(steps)[:-1], 0)
    return np.maximum(mass, 1e-9 * weight.mean() * possible)


def band_tops(levels: Levels, n_bands: int) -> list[float]:
    """Round values that cut the levels into about so many equal bands. The last is the highest."""
    tops = levels.tops
    below = np.cumsum(levels.mass) / levels.mass.sum()
    shares = (np.arange(1, n_bands)[:, None] + [-0.15, 0.15]) / n_bands
    windows = np.minimum(np.searchsorted(below, shares), len(tops) - 2)
    before_next = np.nextafter(levels.low[1:], -np.inf)
    edges = np.array([_roundest(tops[a], before_next[b]) for a, b in windows])
    # None may cut through a level that is a range.
    last_below = np.searchsorted(tops, edges, "right") - 1
    edges = np.where(edges <= before_next[last_below], edges, tops[last_below])
    distinct = np.unique(last_below, return_index=True)[1]
    last = max(tops[-1], np.nextafter(edges.max(), np.inf))
    return [*edges[distinct].tolist(), _roundest(last, last + (last - edges.max()) / 10)]


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` to `high`."""
    coarsest = -math.ceil(math.log10(max(abs(low), abs(high), 1e-300))) - 1
    for digits in range(coarsest, coarsest + 17):
        for near in (low / 2 + high / 2, low, high):
            if low <= (number := round(float(near), digits)) <= high:
                return number + 0.0
    return float(low)


def within(p: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """The (..., row, level) probabilities `p`, given that each row's level is in its range."""
    levels = np.arange(p.shape[-1])
    inside = (p + 1e-300) * ((ranges[:, :1] <= levels) & (levels <= ranges[:, 1:]))
    return np.asarray(inside / inside.sum(axis=-1, keepdims=True))
