"""Inputs as complete, standardised columns, for the models that need distances or slopes.

A few values far from the rest would set a column's scale, so they are clipped to its usual range.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rung.core.data import Data, weighted_moments, weighted_quantiles
from rung.core.soundness import check_array, check_shape, check_standardising, require
from rung.runtime.parallel import blocks

# The most of a column's weight that can be extreme.
_MOST_SHARE = 0.1
# In distance from the median, a value is extreme if it is `_GAP` times as far as the next one, or
# `_FAR` times as far as all but `_MOST_SHARE` of the values.
_GAP = 4.0
_FAR = 50.0
# They are left alone unless they multiply the standard deviation by this much.
_INFLATION = 1.2

# Only so many of an input's commonest categories get a column, so that width stays bounded. An
# input with more is partially pooled before it comes here, unless the table is partitioned.
MOST_CATEGORIES = 100
NUMBER = -1
MISSING = -2
STEP = -3
# Ordered categories share a straight trend. A step between two of them departs from it, and so is
# expected to be smaller than the effect of an unordered category.
_STEP_SCALE = 2.0
UNBOUNDED = 1e6

Limits = tuple[float, float]
NO_LIMITS = (-math.inf, math.inf)


def usual_range(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The least and the greatest of the values that are not extreme. None may be missing."""
    whole = float(values.min()), float(values.max())
    mean, spread = weighted_moments(values, weight)
    if not spread:
        return whole
    # Most columns have too little of their variance in the tails, and so need no sorting.
    squares = (values / spread - mean / spread) ** 2
    if np.average(squares * (squares > 2.2**2), weights=weight) < 0.25:
        return whole
    median = weighted_quantiles(values, weight, np.array([0.5]))[0]
    distance = np.abs(values / 2 - median / 2)  # Halved, so that it cannot overflow.
    usual = distance <= _fence(distance[distance > 0], weight[distance > 0])
    if spread / _INFLATION < weighted_moments(values[usual], weight[usual])[1]:
        return whole
    return float(values[usual].min()), float(values[usual].max())


def _fence(distance: np.ndarray, weight: np.ndarray) -> float:
    """The greatest usual distance, among those above 0: a column may be mostly zeros."""
    ordinary = weighted_quantiles(distance, weight, np.array([1 - _MOST_SHARE]))[0]
    tail = np.log(outer := np.unique(distance[distance >= ordinary]))
    # A long tail, such as that of incomes, has wider gaps the further out it has come.
    gap = np.diff(tail) > np.maximum(np.log(_GAP), tail[:-1] - tail[0])
    beyond = gap | (tail[1:] - tail[0] > np.log(_FAR))
    return float(outer[beyond.argmax()] if beyond.any() else outer[-1])


@dataclass(frozen=True)
class Features:
    """One entry per output column.

    `source` is its input. `level` is the category that it marks, or NUMBER, MISSING or STEP. A
    value that is missing takes the training mean, which is 0. Results are held within `low` and
    `high`, which makes a STEP rise between two neighbouring ordered categories and nowhere else.
    """

    source: np.ndarray
    level: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __call__(self, x: np.ndarray, constant: bool = False) -> np.ndarray:
        """(row, column), after a column of ones if `constant`."""
        out = np.ones((len(x), len(self.source) + constant))
        marks = self.level >= 0
        gaps = self.level == MISSING
        for part in blocks(len(x), len(self.source), cells=2**16):
            values = x[part].take(self.source, axis=1)
            missing = np.isnan(values)
            np.copyto(values, values == self.level, where=marks)
            np.copyto(values, missing, where=gaps)
            with np.errstate(over="ignore"):
                values = values / self.scale - self.centre / self.scale
            values[missing & ~gaps] = 0
            np.minimum(np.maximum(values, self.low), self.high, out=out[part, int(constant) :])
        return out

    def __len__(self) -> int:
        return len(self.source)

    def check(self, n_levels: np.ndarray) -> None:
        shape = (len(self),)
        check_array("the features' inputs", self.source, shape, 0, len(n_levels) - 1)
        check_array("the features' categories", self.level, shape, STEP)
        most = n_levels[self.source]
        fitting = np.where(np.isin(self.level, (NUMBER, STEP)), most == 0, self.level < most)
        require(fitting.all(), "a feature is not of its column's kind")
        check_shape("the features' centres", self.centre, shape)
        check_shape("the features' scales", self.scale, shape)
        check_standardising(self.centre, self.scale)
        check_array("the features' lower bounds", self.low, shape)
        check_array("the features' upper bounds", self.high, shape)
        require((self.low <= self.high).all(), "a feature's bounds are out of order")


class Summary(NamedTuple):
    """One input's known values. Those of two sets of rows can be joined.

    A number's figures are of its values held within `limits`, which shut out any extreme ones.
    """

    weight: float
    gaps: float  # The weight of the rows without a value.
    mean: float
    spread: float
    low: float
    high: float
    level_weight: np.ndarray  # Of each category, ordered or not.
    limits: Limits

    def joined(self, other: "Summary") -> "Summary":
        gaps = self.gaps + other.gaps
        if not (self.weight and other.weight):
            return (self if self.weight else other)._replace(gaps=gaps)
        weights = np.array([self.weight, other.weight])
        mean, between = weighted_moments(np.array([self.mean, other.mean]), weights)
        within = np.array([self.spread, other.spread]) * np.sqrt(weights / weights.sum())
        span = min(self.low, other.low), max(self.high, other.high)
        levels = self.level_weight + other.level_weight
        return Summary(
            weights.sum(), gaps, mean, math.hypot(between, *within), *span, levels, self.limits
        )


def learn_limits(data: Data) -> list[Limits]:
    """Each input's range without its extreme values. A side that has none is infinite."""
    found = [NO_LIMITS] * len(data.n_levels)
    for source, n_levels in enumerate(data.n_levels):
        values, weight = _known(data, source)
        if len(values) and not n_levels and source not in data.n_bands:
            low, high = usual_range(values, weight)
            found[source] = (
                low if low > values.min() else -math.inf,
                high if high < values.max() else math.inf,
            )
    return found


def summarise(data: Data, limits: Sequence[Limits] | None = None) -> list[Summary]:
    """Without `limits`, they are learnt from these rows."""
    summaries = []
    for source, ends in enumerate(limits or learn_limits(data)):
        values, weight = _known(data, source)
        gaps = data.weight[np.isnan(data.x[:, source])].sum() if len(values) < len(data.y) else 0.0
        figures = (0.0, 0.0, 0.0, 0.0)
        if len(values) and not data.n_levels[source]:
            values = np.clip(values, *ends)
            figures = (*weighted_moments(values, weight), values.min(), values.max())
        n_codes = data.n_levels[source] or data.n_bands.get(source, 0)
        levels = np.bincount(values.astype(int), weight, n_codes) if n_codes else np.empty(0)
        summaries.append(Summary(weight.sum(), gaps, *figures, levels, ends))
    return summaries


def _known(data: Data, source: int) -> tuple[np.ndarray, np.ndarray]:
    """An input's values that are not missing, and their weights."""
    values = np.ascontiguousarray(data.x[:, source])
    known = ~np.isnan(values)
    return (values, data.weight) if known.all() else (values[known], data.weight[known])


def learn_features(data: Data, reach: float = UNBOUNDED) -> Features:
    return features_of(summarise(data), reach)


def features_of(summaries: Sequence[Summary], reach: float = UNBOUNDED) -> Features:
    """`reach` is how many standard deviations beyond its training range a number still counts."""
    columns = [
        (source, *column)
        for source, summary in enumerate(summaries)
        if summary.weight
        for column in _columns_of(summary, reach)
    ]
    table = np.array(columns, dtype=float).reshape(-1, 6).T.copy()
    return Features(table[0].astype(int), table[1].astype(int), *table[2:])


def _columns_of(summary: Summary, reach: float) -> Iterator[tuple[int, float, float, float, float]]:
    """The level, centre, scale, low and high of each feature of one input."""
    weight, gaps, mean, spread, least, most, levels, limits = summary
    if spread > 0:
        low, high = (end / spread - mean / spread for end in (least, most))
        below, above = (reach if math.isinf(limit) else 0.0 for limit in limits)
        yield NUMBER, mean, spread, low - below, high + above
        if len(levels) <= MOST_CATEGORIES:
            for band, share in enumerate(1 - np.cumsum(levels)[:-1] / levels.sum()):
                low = -share / _STEP_SCALE
                high = (1 - share) / _STEP_SCALE
                yield STEP, band + share, _STEP_SCALE, low, high
    else:
        for level in np.sort(np.argsort(-levels, kind="stable")[:MOST_CATEGORIES]):
            if 0 < levels[level] < levels.sum():
                yield level, levels[level] / weight, 1.0, -1.0, 1.0
    if gaps:
        yield MISSING, gaps / (weight + gaps), 1.0, -1.0, 1.0


def n_features(data: Data) -> int:
    """About how many columns `learn_features` would make."""
    gaps = np.isnan(data.x[:: 1 + len(data.x) // 2000]).any(axis=0)
    steps = sum(n - 1 for n in data.n_bands.values() if n <= MOST_CATEGORIES)
    return int(np.clip(data.n_levels, 1, MOST_CATEGORIES).sum() + steps + gaps.sum())
