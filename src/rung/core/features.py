"""Inputs as complete, standardised columns, for the models that need distances or slopes."""

from dataclasses import dataclass

import numpy as np

from rung.core.data import Data, blocks, weighted_moments

# Rarer categories of an input share the column-less remainder, so that width stays bounded.
MAX_LEVELS = 100
NUMBER, MISSING = -1, -2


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


def learn_features(data: Data, reach: float = 1e6) -> Features:
    """`reach` is how many standard deviations beyond its training range a number still counts."""
    columns = []
    for source, n_levels in enumerate(data.n_levels):
        values = np.ascontiguousarray(data.x[:, source])
        known = ~np.isnan(values)
        if not known.any():
            continue
        values, weight = values[known], data.weight[known]
        if n_levels:
            shares = np.bincount(values.astype(int), weight) / weight.sum()
            for level in np.sort(np.argsort(-shares, kind="stable")[:MAX_LEVELS]):
                if 0 < shares[level] < shares.sum():
                    columns.append((source, level, shares[level], 1.0, -1.0, 1.0))
        else:
            mean, spread = weighted_moments(values, weight)
            if spread > 0:
                low, high = (end / spread - mean / spread for end in (values.min(), values.max()))
                columns.append((source, NUMBER, mean, spread, low - reach, high + reach))
        if not known.all():
            columns.append((source, MISSING, 1 - weight.sum() / data.weight.sum(), 1.0, -1.0, 1.0))
    table = np.array(columns, dtype=float).reshape(-1, 6).T.copy()
    return Features(table[0].astype(int), table[1].astype(int), *table[2:])
