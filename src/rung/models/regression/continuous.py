"""A continuous outcome, with each distinct value a level (Liu, Shepherd, Li and Harrell, 2017).

The sampler has a cut point between every two levels. A few dozen of them, the knots, are shared
parameters, and only those are kept. So neither a model's size nor the time of a prediction grows
with the rows, and no person's value is saved.

A `place` on the scale counts the stretches between knots from 0, with a fraction for the share of
the training cases in a stretch that lie below.
"""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from rung.core.data import FEWEST_HOLDERS, Data
from rung.core.links import Link
from rung.core.ranges import Levels, level_mass
from rung.core.soundness import FINITE, check_array, check_rising, require
from rung.errors import RungError, listed

# Knots are spaced by the log odds of the share of cases below them: within this reach of 0 by this
# step, and beyond it by a longer one.
_MIDDLE = (2.0, 0.25)
_TAIL_STEP = 0.7
_MOST_VALUES = 500
_QUANTILES = (0.1, 0.5, 0.9)
_MOST_FIGURES = 100


class Wanted(NamedTuple):
    """Beside the mean: these `quantiles`, and the chances of being `above` these values."""

    quantiles: tuple[float, ...]
    above: tuple[float, ...]

    @classmethod
    def of(cls, quantiles: Any, above: Any, typical: float = 0.0) -> "Wanted":
        """From the options of these names. `typical` is a value in the middle of the outcomes."""
        shares = _numbers("quantiles", _QUANTILES if quantiles is None else quantiles)
        if not all(0 < share < 1 for share in shares):
            raise RungError(f"quantiles cannot be {quantiles!r}. Give shares, such as 0.5 and 0.9.")
        return cls(shares, _numbers("above", typical if above is None else above))


def _numbers(name: str, given: Any) -> tuple[float, ...]:
    values = list(given) if np.iterable(given) else [given]
    are_numbers = all(isinstance(each, Real) for each in values) and np.isfinite(values).all()
    if not are_numbers or len(values) > _MOST_FIGURES:
        raise RungError(f"{name} cannot be {listed(values)}. Give up to {_MOST_FIGURES} numbers.")
    return tuple(dict.fromkeys(map(float, values)))


@dataclass(frozen=True)
class Continuum:
    """`knots` is (chain, kept draw, knot), and `means` has the mean value in each stretch.

    The outcome runs straight from each of the `values` to the next, between their `places`.
    `n_levels` is how many levels were sampled. The first and the last stretch are one level each,
    and `outermost` has their (2, 2) ends, which differ where outcomes were only known as ranges.
    """

    knots: np.ndarray
    means: np.ndarray
    places: np.ndarray
    values: np.ndarray
    n_levels: int
    outermost: np.ndarray

    @classmethod
    def of(cls, rows: Data, levels: Levels, starts: np.ndarray, knots: np.ndarray) -> "Continuum":
        """`starts` is that of `stretch_starts`, and the `rows` have their levels as ranges."""
        assert rows.ranges is not None
        assert rows.bounds is not None
        mass, values = levels.mass + 1e-12, levels.values
        holders = level_mass(rows.ranges, rows.cases, len(mass))
        below = np.append(0, np.cumsum(mass))
        place = np.interp(below, below[starts], np.arange(len(starts)))
        means = np.add.reduceat(mass * values, starts[:-1]) / np.diff(below[starts])
        # A value that many cases share keeps its whole width. The rest are averaged, a few at once.
        least = below[-1] * max((FEWEST_HOLDERS + 1) / holders.sum(), 1 / _MOST_VALUES)
        whole = (mass >= least) & (holders >= FEWEST_HOLDERS)
        whole[[0, -1]] = True
        kept = np.flatnonzero(whole)
        turns = np.flatnonzero(np.diff(below[:-1] // least)) + 1
        first = np.setdiff1d(np.concatenate([kept, kept + 1, turns]), len(mass))
        after = np.append(first[1:], len(mass))
        value = np.add.reduceat(mass * values, first) / np.add.reduceat(mass, first)
        value = np.clip(value, values[first], values[after - 1])
        ends = np.column_stack([place[first], place[after]])
        ends = np.where(whole[first, None], ends, ends.mean(axis=1, keepdims=True))
        is_private = ~whole[first] & (np.add.reduceat(holders, first) < FEWEST_HOLDERS)
        points = np.unique(
            np.column_stack([ends[~is_private].ravel(), np.repeat(value[~is_private], 2)]), axis=0
        )
        outermost = np.column_stack([levels.low, levels.high])[[0, -1]]
        outermost[0, 0] = rows.bounds[rows.ranges[:, 1] == 0, 0].min()
        outermost[1, 1] = rows.bounds[rows.ranges[:, 0] == len(mass) - 1, 1].max()
        return cls(knots, means, points[:, 0].copy(), points[:, 1].copy(), len(mass), outermost)

    def names(self, wanted: Wanted) -> list[str]:
        """Of the `figures`. Where an end is open, the mean takes what lies beyond it as at it."""
        mean = "restricted_mean" if np.isinf(self.outermost).any() else "mean"
        quantiles = ("median" if q == 0.5 else f"q{100 * q:.10g}" for q in wanted.quantiles)
        return [mean, *quantiles, *(f"p_above_{value:.12g}" for value in wanted.above)]

    def figures(self, below: np.ndarray, link: Link, wanted: Wanted, end: int | None) -> np.ndarray:
        """(..., figure), from the (..., knot) probabilities of lying `below` each knot.

        Between two knots, a probability runs straight on the link's scale. A quantile within an
        outermost level is put at its `end` 0 or 1, if that is given.
        """
        padding = [(0, 0)] * (below.ndim - 1) + [(1, 1)]
        below = np.pad(below, padding, constant_values=(0, 1))
        last = len(self.means) - 1

        def on_link(p: np.ndarray | float) -> np.ndarray:
            return link.quantile(np.clip(p, 1e-12, 1 - 1e-12))

        found = [np.diff(below) @ self.means]
        for share in wanted.quantiles:
            stretch = np.sum(below[..., 1:-1] < share, axis=-1)
            ends = np.take_along_axis(below, stretch[..., None] + [0, 1], axis=-1)
            low, high = np.moveaxis(on_link(ends), -1, 0)
            fraction = (on_link(share) - low) / np.maximum(high - low, 1e-12)
            quantile = self.value_at(stretch + np.clip(fraction, 0, 1))
            if end is not None:
                outer = [stretch == 0, stretch == last]
                quantile = np.select(outer, list(self.outermost[:, end]), quantile)
            found.append(quantile)
        for value in wanted.above:
            self.check_within(value)
            place = float(np.interp(value, self.values, self.places))
            at = min(int(place), last)
            ends, shares = below[..., at : at + 2], np.array([at + 1 - place, place - at])
            found.append(1 - (link.cdf(on_link(ends) @ shares) if 0 < at < last else ends @ shares))
        return np.stack(found, axis=-1)

    def value_at(self, place: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(place, self.places, self.values))

    def check_within(self, value: float) -> None:
        low, high = self.values[[0, -1]]
        if not low <= value < high:
            raise RungError(
                f"The chance of exceeding {value:g} cannot be told, since the known outcomes of "
                f"the training rows run from {low:g} to {high:g}. Choose a value between those."
            )

    def check(self, shape: tuple[int, int]) -> None:
        n_stretches = len(self.means)
        require(n_stretches > 1 and len(self.places) > 1, "the outcome's scale is too short")
        check_rising("the knots", self.knots, (*shape, n_stretches - 1))
        check_array("the outcome's means", self.means, (n_stretches,), -FINITE, FINITE)
        check_array("the outcome's places", self.places, self.values.shape, 0, n_stretches)
        check_array("the outcome's values", self.values, self.places.shape, -FINITE, FINITE)
        check_array("the outcome's ends", self.outermost, (2, 2), -np.inf, np.inf)
        require((np.diff([self.places, self.values]) >= 0).all(), "the outcome is out of order")


def with_firm_ends(levels: Levels) -> Levels:
    """With the outermost levels joined until they weigh one case, as sampling weights may not.

    The cut point beside a lighter level could lie almost anywhere.
    """
    mass, n_levels = levels.mass, len(levels.mass)
    lowest, highest = (int(np.searchsorted(np.cumsum(m), 1 - 1e-6)) for m in (mass, mass[::-1]))
    if not 0 < lowest + highest < n_levels - 2:
        return levels
    code = np.clip(np.arange(n_levels), lowest, n_levels - 1 - highest) - lowest
    total = np.bincount(code, mass)
    own = slice(lowest, n_levels - highest)
    low, high = levels.low[own].copy(), levels.high[own].copy()
    for end in np.flatnonzero(np.bincount(code) > 1):
        low[end] = high[end] = np.average(levels.values[code == end], weights=mass[code == end])
    return Levels(low, high, code[levels.ranges], total)


def stretch_starts(mass: np.ndarray, band: np.ndarray) -> np.ndarray:
    """The first level of each stretch, and then the number of levels.

    The two outermost levels are stretches of their own, and one starts wherever the levels' `band`
    changes.
    """
    n_levels = len(mass)
    below = np.append(0, np.cumsum(mass))
    starts = np.union1d([0, 1, n_levels - 1, n_levels], np.flatnonzero(np.diff(band)) + 1)
    grid = np.append(np.arange(0, *_MIDDLE), np.arange(_MIDDLE[0], np.log(below[-1]), _TAIL_STEP))
    for log_odds in np.union1d(grid, -grid):
        step = _TAIL_STEP if abs(log_odds) > _MIDDLE[0] else _MIDDLE[1]
        share = expit(log_odds)
        start = np.searchsorted(below, share * below[-1])
        least = max(FEWEST_HOLDERS, step / 2 * share * (1 - share) * below[-1])
        if np.abs(below[starts] - below[start]).min() >= least:
            starts = np.union1d(starts, start)
    return starts
