"""The inputs as the terms see them, and where knots may lie."""

from dataclasses import dataclass

import numpy as np

from rung.core.data import Data, weighted_moments, weighted_quantiles
from rung.core.soundness import (
    FINITE,
    check_array,
    check_range,
    check_rising,
    check_standardising,
    require,
)
from rung.runtime.parallel import blocks

_N_POSITIONS = 1024
_MOST_ROW_POSITIONS = 2**15
_N_RANK_POINTS = 64
# A hinge goes on rising for this many standard deviations past the training range, then stops.
_REACH = 0.5
_SKEWED = 2.0
_LARGEST = 1e12


@dataclass(frozen=True)
class Number:
    """Standardised, held within `bounds`, and then mapped through `ranks` if that has points.

    `fill` replaces missing values; it is NaN where training had some, so that terms see them.
    """

    source: int
    centre: float
    scale: float
    bounds: tuple[float, float]
    fill: float
    ranks: np.ndarray  # (2, point)

    def original(self, value: float) -> float:
        """A knot in the column's own units."""
        plain = np.interp(value, *self.ranks[::-1]) if self.ranks.size else value
        return float(plain) * self.scale + self.centre

    @property
    def n_levels(self) -> int:
        return 0

    def check(self, n_levels: int) -> None:
        require(n_levels == 0, "a column of categories is taken as numbers")
        check_standardising(self.centre, self.scale)
        check_rising("an input's bounds", np.array(self.bounds), (2,))
        if not np.isnan(self.fill):
            check_range("the stand-in for a missing value", self.fill, -FINITE, FINITE)
        check_rising("an input's ranks", self.ranks, (2, self.ranks.shape[1]))


@dataclass(frozen=True)
class Category:
    """`recode` renumbers by falling frequency, with its last entry for missing values.

    That entry is NaN if training had none. `shares` are the frequencies in the new numbering.
    """

    source: int
    recode: np.ndarray
    shares: np.ndarray

    @property
    def n_levels(self) -> int:
        return len(self.shares)

    def check(self, n_levels: int) -> None:
        require(0 < n_levels == len(self.recode) - 1, "an input's categories are not its column's")
        codes = np.sort(self.recode[~np.isnan(self.recode)])
        require(self.n_levels > 0, "an input has no categories")
        require(np.array_equal(codes, np.arange(self.n_levels)), "an input's codes have gaps")
        check_array("the shares of an input's categories", self.shares, codes.shape, 0, 1.001)


Input = Number | Category


class Transform:
    """Does what all the `inputs` say at once, which takes far fewer steps for a few rows.

    Each array has an entry for each input. A category passes through those steps as its code,
    with its last code for a missing value, and is then looked up in `recodes`.
    """

    def __init__(self, inputs: tuple[Input, ...]) -> None:
        figures = [
            (each.fill, each.scale, each.centre / each.scale, *each.bounds)
            if isinstance(each, Number)
            else (len(each.recode) - 1, 1, 0, 0, len(each.recode))
            for each in inputs
        ]
        columns = np.array(figures, float).reshape(-1, 5).T[:, :, None]
        self.fill, self.scale, self.offset, self.low, self.high = columns
        self.source = np.array([each.source for each in inputs], int)
        numbered = list(enumerate(inputs))
        self.ranks = {i: e.ranks for i, e in numbered if isinstance(e, Number) and e.ranks.size}
        self.recodes = {i: each.recode for i, each in numbered if isinstance(each, Category)}

    def __call__(self, x: np.ndarray, multiple: int) -> np.ndarray:
        """(input, row) in single precision, padded with the last row to a `multiple` of rows."""
        out = np.empty((len(self.source), -(-len(x) // multiple) * multiple), dtype=np.float32)
        for part in blocks(len(x), len(self.source), cells=2**16):
            values = x[part].T[self.source]
            with np.errstate(over="ignore"):
                values = np.where(np.isnan(values), self.fill, values) / self.scale
            values = np.minimum(np.maximum(values - self.offset, self.low), self.high)
            for index, ranks in self.ranks.items():
                values[index] = np.interp(values[index], ranks[0], ranks[1])
            for index, recode in self.recodes.items():
                values[index] = recode[values[index].astype(int)]
            out[:, part] = values
        out[:, len(x) :] = out[:, len(x) - 1 : len(x)]
        return out


def learn_inputs(data: Data, standardize: bool, robust: bool) -> tuple[Input, ...]:
    """The inputs that vary. If `robust`, skewed ones become ranks and none extrapolates far."""
    inputs: list[Input] = []
    for source, n_levels in enumerate(data.n_levels):
        values = np.ascontiguousarray(data.x[:, source])
        known = ~np.isnan(values)
        if not known.any() or (known.all() and values.min() == values.max()):
            continue
        if n_levels:
            inputs.append(
                _category(source, np.where(known, values, n_levels), data.weight, n_levels)
            )
        else:
            inputs.append(_number(source, values, known, data.weight, standardize, robust))
    return tuple(inputs)


def _category(source: int, codes: np.ndarray, weight: np.ndarray, n_levels: int) -> Category:
    shares = np.bincount(codes.astype(int), weight, n_levels + 1) / weight.sum()
    order = np.argsort(-shares, kind="stable")
    recode = np.where(shares > 0, np.argsort(order), np.nan)
    return Category(source, recode, shares[order][: np.count_nonzero(shares)])


def _number(
    source: int,
    values: np.ndarray,
    known: np.ndarray,
    weight: np.ndarray,
    standardize: bool,
    robust: bool,
) -> Number:
    values = values[known]
    weight = weight[known]
    median = weighted_quantiles(values, weight, np.array([0.5]))[0]
    fill = float(median) if known.all() else np.nan
    mean, spread = weighted_moments(values, weight)
    centre = mean if standardize else 0.0
    scale = (spread or 1.0) if standardize else 1.0
    scaled = values / scale - centre / scale
    bounds = np.array([-_LARGEST, _LARGEST])
    ranks = np.empty((2, 0))
    if robust:
        reach = _REACH * spread / scale
        bounds = np.clip([scaled.min() - reach, scaled.max() + reach], -_LARGEST, _LARGEST)
        if standardize and abs(np.average(scaled**3, weights=weight)) > _SKEWED:
            ranks = _rank_map(scaled, weight)
    return Number(source, centre, scale, (float(bounds[0]), float(bounds[1])), fill, ranks)


def _rank_map(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Points that take values to their mid-ranks, standardised."""
    distinct, which = np.unique(values, return_inverse=True)
    mass = np.bincount(which, weight)
    rank = np.cumsum(mass) - mass / 2
    mean, spread = weighted_moments(rank, mass)
    points = np.unique(np.searchsorted(rank, np.linspace(rank[0], rank[-1], _N_RANK_POINTS)))
    return np.array([distinct[points], (rank[points] - mean) / spread])


def knot_table(
    inputs: tuple[Input, ...], x: np.ndarray, weight: np.ndarray, at_rows: bool
) -> np.ndarray:
    """(input, position). Knots lie `at_rows`, or midway between neighbouring values.

    Midway, no factor is constant however many rows tie. A gap weighs the geometric mean of
    the two values beside it, so that a mass of zeros does not draw nearly all knots to itself.
    """
    size = _N_POSITIONS
    if at_rows:
        size = int(np.clip(np.round(weight.sum()), len(weight), _MOST_ROW_POSITIONS))
    shares = (np.arange(size) + 0.5) / size
    table = np.empty((len(inputs), size), dtype=np.float32)
    for knots, values, each in zip(table, x[:, : len(weight)], inputs, strict=True):
        known = ~np.isnan(values)
        points, which = np.unique(values[known], return_inverse=True)
        mass = np.bincount(which, weight[known])
        if not each.n_levels and not at_rows and len(points) > 1:
            points = (points[1:] + points[:-1]) / 2
            mass = np.sqrt(mass[1:] * mass[:-1])
        knots[:] = weighted_quantiles(points, mass, shares)
    return table
