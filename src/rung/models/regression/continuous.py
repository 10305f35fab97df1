"""A continuous outcome, with each distinct value a level (Liu, Shepherd, Li and Harrell, 2017).

The sampler has a cut point between every two levels. A few dozen of them, the knots, are shared
parameters, and only those are kept. So neither a model's size nor the time of a prediction grows
with the rows, and no person's value is saved.

A `place` on the scale counts the stretches between knots from 0, with a fraction for the share of
the training cases in a stretch that lie below.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from rung.core.data import FEWEST_HOLDERS, Data
from rung.core.links import Link
from rung.core.ranges import Levels, level_mass
from rung.core.soundness import FINITE, check_array, check_range, check_rising, require
from rung.errors import RungError, listed

# Knots are spaced by the log odds of the share of cases below them: within this reach of 0 by this
# step, and beyond it by a longer one.
_MIDDLE = (2.0, 0.25)
_TAIL_STEP = 0.7
_MOST_VALUES = 500
# Three readings of a level that is a range: all at its lower end, spread evenly, all at its upper.
LOWEST, BEST, HIGHEST = range(3)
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
    """`knots` is (chain, kept draw, knot). `n_levels` is how many levels were sampled.

    `means` has the mean value in each stretch. The outcome runs straight from each of the `values`
    to the next, between their `places`. Both have a row for each of the three readings.
    An end of the scale that `is_open` is taken to be at its limit.
    """

    knots: np.ndarray
    means: np.ndarray
    places: np.ndarray
    values: np.ndarray
    is_open: tuple[bool, bool]
    n_levels: int

    @classmethod
    def of(cls, rows: Data, levels: Levels, starts: np.ndarray, knots: np.ndarray) -> "Continuum":
        """`starts` is that of `stretch_starts`, and the `rows` have their levels as ranges."""
        assert rows.ranges is not None
        assert rows.bounds is not None
        mass = levels.mass + 1e-12
        ends = levels.with_outer_ranges(rows.bounds)
        is_open = bool(np.isinf(ends.low[0])), bool(np.isinf(ends.high[-1]))
        values = np.array([ends.low, levels.values, ends.high])
        values = np.where(np.isinf(values), levels.values, values)
        below = np.append(0, np.cumsum(mass))
        place = np.interp(below, below[starts], np.arange(len(starts)))
        means = np.add.reduceat(mass * values, starts[:-1], axis=1) / np.diff(below[starts])

        # A level that many cases share keeps its whole width. The rest are averaged, a few at once.
        holders = level_mass(rows.ranges, rows.cases, len(mass))
        fewest = FEWEST_HOLDERS - 0.01  # Those that ranges are shared out among are not exact.
        least = max(fewest, holders.sum() / _MOST_VALUES)
        whole = holders >= least
        whole[[0, -1]] |= (ends.low < ends.high)[[0, -1]]
        first = _run_starts(holders, whole, least)
        after = np.append(first[1:], len(mass))
        of_runs = np.add.reduceat(mass * values, first, axis=1) / np.add.reduceat(mass, first)
        of_runs = np.clip(of_runs, values[:, first], values[:, after - 1])
        spans = np.column_stack([place[first], place[after]])
        spans = np.where(whole[first, None], spans, spans.mean(axis=1, keepdims=True))
        points = np.dstack([of_runs, of_runs])
        is_wide = whole[first] & np.isfinite(levels.high - levels.low)[first]
        points[BEST, is_wide] = np.column_stack([levels.low, levels.high])[first[is_wide]]
        if is_open[1]:  # What lies there is above its limit.
            points[:, -1] = np.nextafter(points[:, -1], np.inf)
        shown = whole[first] | (np.add.reduceat(holders, first) >= fewest - 1e-6)
        shown[[0, -1]] = True
        points = points[:, shown].reshape(3, -1)
        return cls(knots, means, spans[shown].ravel(), points, is_open, len(mass))

    @property
    def n_stretches(self) -> int:
        return int(self.means.shape[1])

    def restricted(self, name: str) -> str:
        """The name of a figure that takes all that lies beyond a limit as at it."""
        return f"restricted_{name}" if any(self.is_open) else name

    def names(self, wanted: Wanted) -> list[str]:
        """Of the `figures`."""
        quantiles = ("median" if q == 0.5 else f"q{100 * q:.10g}" for q in wanted.quantiles)
        chances = (f"p_above_{value:.12g}" for value in wanted.above)
        return [self.restricted("mean"), *quantiles, *chances]

    def figures(self, p: np.ndarray, link: Link, wanted: Wanted, reading: int = BEST) -> np.ndarray:
        """(..., figure), from the (..., stretch) probabilities `p`.

        Between two knots, a cumulative probability runs straight on the link's scale.
        """
        below = np.pad(np.cumsum(p, axis=-1).clip(0, 1), [(0, 0)] * (p.ndim - 1) + [(1, 0)])
        last = self.n_stretches - 1

        def on_link(p: np.ndarray | float) -> np.ndarray:
            return link.quantile(np.clip(p, 1e-12, 1 - 1e-12))

        found = [p @ self.means[reading]]
        for share in wanted.quantiles:
            stretch = np.sum(below[..., 1:-1] < share, axis=-1)
            ends = np.take_along_axis(below, stretch[..., None] + [0, 1], axis=-1)
            low, high = np.moveaxis(on_link(ends), -1, 0)
            fraction = np.where(
                (stretch == 0) | (stretch == last),
                (share - ends[..., 0]) / np.maximum(np.diff(ends)[..., 0], 1e-12),
                (on_link(share) - low) / np.maximum(high - low, 1e-12),
            )
            quantile = self.value_at(stretch + np.clip(fraction, 1e-9, 1 - 1e-9), reading)
            is_lowest = (stretch == 0) & (self.is_open[0] and reading == LOWEST)
            is_highest = (stretch == last) & (self.is_open[1] and reading == HIGHEST)
            found.append(np.select([is_lowest, is_highest], [-np.inf, np.inf], quantile))
        for value in wanted.above:
            self._check_within(value)
            place = float(np.interp(value, self.values[reading], self.places))
            at = min(int(place), last)
            ends, shares = below[..., at : at + 2], np.array([at + 1 - place, place - at])
            found.append(1 - (link.cdf(on_link(ends) @ shares) if 0 < at < last else ends @ shares))
        return np.stack(found, axis=-1)

    def value_at(self, place: np.ndarray, reading: int = BEST) -> np.ndarray:
        return np.asarray(np.interp(place, self.places, self.values[reading]))

    def _check_within(self, value: float) -> None:
        low, high = self.values[LOWEST, 0], self.values[HIGHEST, -1]
        if not low <= value < high:
            raise RungError(
                f"The chance of exceeding {value:g} cannot be told, since the known outcomes of "
                f"the training rows run from {low:g} to {high:g}. Choose a value between those."
            )

    def check(self, shape: tuple[int, int]) -> None:
        size = self.n_stretches
        require(size > 1 and len(self.places) > 1, "the outcome's scale is too short")
        check_rising("the knots", self.knots, (*shape, size - 1))
        check_array("the outcome's means", self.means, (3, size), -FINITE, FINITE)
        check_array("the outcome's values", self.values, (3, len(self.places)), -FINITE, FINITE)
        check_range("a place on the outcome's scale", self.places, 0, size)
        require((np.diff([self.places, *self.values]) >= 0).all(), "the outcome is out of order")


def _run_starts(holders: np.ndarray, whole: np.ndarray, least: float) -> np.ndarray:
    """The first level of each run. The outermost levels and the `whole` ones stand alone.

    Any other run has at `least` so many holders, unless there are fewer between two such levels.
    """
    alone = np.union1d(np.flatnonzero(whole), [0, len(whole) - 1])
    below = np.append(0, np.cumsum(holders))
    starts = [*alone, *(alone[:-1] + 1)]
    for start, stop in zip(alone[:-1] + 1, alone[1:], strict=True):
        while (start := np.searchsorted(below, below[start] + least)) < stop:
            if below[stop] - below[start] >= least:
                starts.append(start)
    return np.unique(starts)


def with_firm_ends(levels: Levels, band_tops: Sequence[float]) -> Levels:
    """With the outermost levels joined until they weigh one case, as sampling weights may not.

    The cut point beside a lighter level could lie almost anywhere. No two bands are joined.
    """
    mass, n_levels = levels.mass, len(levels.mass)
    lowest, highest = (int(np.searchsorted(np.cumsum(m), 1 - 1e-6)) for m in (mass, mass[::-1]))
    band = np.searchsorted(band_tops[:-1], levels.tops)
    lowest = min(lowest, int(np.sum(band == band[0])) - 1)
    highest = min(highest, int(np.sum(band == band[-1])) - 1)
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
