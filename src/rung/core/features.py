"""Inputs as complete, standardised columns, for the models that need distances or slopes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rung.core.data import Data, blocks, weighted_moments
from rung.core.soundness import check_array, check_shape, check_standardising, require

# Only so many of an input's commonest categories get a column, so that width stays bounded.
MAX_LEVELS = 100
NUMBER, MISSING = -1, -2
UNBOUNDED = 1e6


@dataclass(frozen=True)
class Features:
    """One entry per output column.

    `source` is its input. `level` is the category that it marks, or NUMBER or MISSING. A value
    that is missing takes the training mean, which is 0. Results are held within `low` and `high`.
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
        marks, gaps = self.level >= 0, self.level == MISSING
        for part in blocks(len(x), len(self.source), cells=2**16):
            values = x[part][:, self.source]
            missing = np.isnan(values)
            values[:, marks] = values[:, marks] == self.level[marks]
            values[:, gaps] = missing[:, gaps]
            with np.errstate(over="ignore"):
                values = values / self.scale - self.centre / self.scale
            values[missing & ~gaps] = 0
            np.clip(values, self.low, self.high, out=out[part, int(constant) :])
        return out

    def __len__(self) -> int:
        return len(self.source)

    def check(self, n_levels: np.ndarray) -> None:
        shape = (len(self),)
        check_array("the features' inputs", self.source, shape, 0, len(n_levels) - 1)
        check_array("the features' categories", self.level, shape, MISSING)
        most = n_levels[self.source]
        fitting = np.where(self.level == NUMBER, most == 0, self.level < most)
        require(fitting.all(), "a feature is not of its column's kind")
        check_shape("the features' centres", self.centre, shape)
        check_shape("the features' scales", self.scale, shape)
        check_standardising(self.centre, self.scale)
        check_array("the features' lower bounds", self.low, shape)
        check_array("the features' upper bounds", self.high, shape)
        require((self.low <= self.high).all(), "a feature's bounds are out of order")


class Summary(NamedTuple):
    """One input's known values. Those of two sets of rows can be joined."""

    weight: float
    gaps: float  # The weight of the rows without a value.
    mean: float
    spread: float
    low: float
    high: float
    level_weight: np.ndarray

    def joined(self, other: "Summary") -> "Summary":
        gaps = self.gaps + other.gaps
        if not (self.weight and other.weight):
            return (self if self.weight else other)._replace(gaps=gaps)
        weights = np.array([self.weight, other.weight])
        mean, between = weighted_moments(np.array([self.mean, other.mean]), weights)
        within = np.array([self.spread, other.spread]) * np.sqrt(weights / weights.sum())
        span = min(self.low, other.low), max(self.high, other.high)
        levels = self.level_weight + other.level_weight
        return Summary(weights.sum(), gaps, mean, math.hypot(between, *within), *span, levels)


def summarise(data: Data) -> list[Summary]:
    summaries = []
    for source, n_levels in enumerate(data.n_levels):
        values = np.ascontiguousarray(data.x[:, source])
        known = ~np.isnan(values)
        values, weight, gaps = values[known], data.weight[known], data.weight[~known].sum()
        figures = (0.0, 0.0, 0.0, 0.0)
        if len(values) and not n_levels:
            figures = (*weighted_moments(values, weight), values.min(), values.max())
        levels = np.bincount(values.astype(int), weight, n_levels) if n_levels else np.empty(0)
        summaries.append(Summary(weight.sum(), gaps, *figures, levels))
    return summaries


def learn_features(data: Data, reach: float = UNBOUNDED) -> Features:
    return features_of(summarise(data), reach)


def features_of(summaries: Sequence[Summary], reach: float = UNBOUNDED) -> Features:
    """`reach` is how many standard deviations beyond its training range a number still counts."""
    columns = []
    for source, (weight, gaps, mean, spread, least, most, levels) in enumerate(summaries):
        if not weight:
            continue
        for level in np.sort(np.argsort(-levels, kind="stable")[:MAX_LEVELS]):
            if 0 < levels[level] < levels.sum():
                columns.append((source, level, levels[level] / weight, 1.0, -1.0, 1.0))
        if spread > 0:
            low, high = (end / spread - mean / spread for end in (least, most))
            columns.append((source, NUMBER, mean, spread, low - reach, high + reach))
        if gaps:
            columns.append((source, MISSING, gaps / (weight + gaps), 1.0, -1.0, 1.0))
    table = np.array(columns, dtype=float).reshape(-1, 6).T.copy()
    return Features(table[0].astype(int), table[1].astype(int), *table[2:])


def n_features(data: Data) -> int:
    """About how many columns `learn_features` would make."""
    gaps = np.isnan(data.x[:: 1 + len(data.x) // 2000]).any(axis=0)
    return int(np.clip(data.n_levels, 1, MAX_LEVELS).sum() + gaps.sum())
