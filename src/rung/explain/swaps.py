"""What happens when inputs take their values from other rows, and whether it is clear of chance.

The size of a change is above 0 in every draw, even for an input that does nothing. So each draw's
change is measured along the posterior mean's, which makes it negative where the draw disagrees.
That direction comes from the same data, which favours an input with many parameters. So to be
clear, the mean change must also be larger than the draws' departures from it, or have a trend with
the input's value, which is a direction that the data did not choose.

A stack's members also differ over the shape of an effect, which is no sign that it has none. So an
input is clear too if members with enough of the weight each find it so.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from rung.core.data import mean_and_error
from rung.estimators import options
from rung.estimators.steps import AfterSteps
from rung.explain.scene import Scene, bounds
from rung.models.stack.posterior import StackPosterior

# Inputs that are swapped as one, by their places. The first stands for them all in a trend.
Group = tuple[int, ...]

_N_ROWS = 400
# Draws are made for so many of those rows: for the leading inputs, and for the others.
_ROWS_FOR_DRAWS = (200, 40)
_N_LEADING = 30
# Less than both of these is nothing, however surely it is measured: so much probability, and such
# a share of the rate of all labels but the commonest.
_NEGLIGIBLE = 0.005
_NEGLIGIBLE_SHARE = 0.02
# The chance that anything in a table is called clear when nothing matters.
_FALSE_ALARMS = 0.05
# The share of a stack's weight that is enough, from members that each have so many draws.
_ENOUGH_WEIGHT = 0.25
_FEWEST_DRAWS = 30


class Sizes(NamedTuple):
    """For each draw, the size of a change along the mean one, and of its departure from that.

    `trend_chance` is the chance of so steady a rise or fall with the inputs, if there is none.
    """

    along: np.ndarray
    departure: np.ndarray
    trend_chance: float

    @classmethod
    def of(cls, changes: np.ndarray, steps: np.ndarray) -> "Sizes":
        """`changes` is (draw, row, part), and `steps` is how each row's inputs moved."""
        mean = changes.mean(axis=0)
        along = changes * np.sign(mean)
        departure = np.abs(changes - mean)
        trend = np.sign(np.nan_to_num(steps)).prod(axis=1) @ changes
        z = np.abs(trend.mean(axis=0)) / np.maximum(trend.std(axis=0), 1e-10)
        along, departure = (each.sum(axis=(1, 2)) / len(mean) for each in (along, departure))
        return cls(along, departure, 2 * len(z) * ndtr(-z.max()))


class Figure(NamedTuple):
    """A size with the error of averaging over rows, and its interval.

    It is below `most` 19 times in 20, whatever the width of the interval.
    """

    size: float
    error: float
    low: float
    high: float
    clear: bool
    most: float


class Swaps:
    """Swaps inputs between one sample of a scene's rows and their `donors`, each group once."""

    def __init__(self, scene: Scene, interval: float) -> None:
        options.share("interval", interval)
        self.scene = scene
        self.interval = interval
        self.rows, self.donors = scene.samples(_N_ROWS)
        most = max(20, 2000 // len(scene.fitted.labels.values))
        self.n_for_draws, self._n_for_lesser = (min(most, size) for size in _ROWS_FOR_DRAWS)
        self._before = scene.fitted.proba(self.rows)
        self._moved: dict[frozenset[int], tuple[float, float]] = {}
        self._figures: dict[Group, Figure] = {}

    @cached_property
    def alone(self) -> np.ndarray:
        """The probability that each input moves by itself."""
        return np.array([self.moved((index,))[0] for index in range(self.rows.shape[1])])

    def swapped(self, group: Group, size: int = _N_ROWS) -> np.ndarray:
        """The first `size` rows, with the group's values taken from the donors."""
        chosen = np.isin(np.arange(self.rows.shape[1]), group)
        return np.where(chosen, self.donors[:size], self.rows[:size])

    def steps(self, inputs: Group, size: int) -> np.ndarray:
        """(row, input): half of how far each value moves, which cannot overflow."""
        return self.donors[:size, inputs] / 2 - self.rows[:size, inputs] / 2

    def moved(self, group: Group) -> tuple[float, float]:
        """The mean probability that moves between levels, and the error of that mean."""
        if (key := frozenset(group)) not in self._moved:
            after = self.scene.fitted.proba(self.swapped(group))
            moved = np.abs(after - self._before).sum(axis=1) / 2
            self._moved[key] = mean_and_error(moved, np.ones(len(moved)))
        return self._moved[key]

    def figure(self, group: Group) -> Figure:
        """`moved`, judged by the posterior's draws as one of a test for each input."""
        if group not in self._figures:
            mean, error = self.moved(group)
            leads = np.sum(self.alone > mean) < _N_LEADING
            size = self.n_for_draws if leads else self._n_for_lesser
            after = self.scene.own_draws(self.swapped(group, size))
            changes = (after - self._draws_before[:, :size]) / 2
            steps = self.steps(group[:1], size)

            def by(draws: np.ndarray) -> Figure:
                return self.judged(mean, error, Sizes.of(draws, steps), len(self.alone))

            figure = by(changes)
            if not figure.clear:
                members = _members_draws(self.scene, len(changes))
                weight = sum(own.mean() for own in members if by(changes[own]).clear)
                figure = figure._replace(clear=bool(weight >= _ENOUGH_WEIGHT))
            self._figures[group] = figure
        return self._figures[group]

    def judged(self, size: float, error: float, sizes: Sizes, n_tests: int) -> Figure:
        """For an estimated `size`, with the `error` of averaging, as one of `n_tests`."""
        fitted = self.scene.fitted
        counts = fitted.origin.class_weight
        clear = size >= min(_NEGLIGIBLE, _NEGLIGIBLE_SHARE * (1 - counts.max() / counts.sum()))
        if not fitted.posterior.has_draws:
            return Figure(size, error, size, size, bool(clear), size)
        along, departure, trend_chance = sizes
        mean = along.mean()
        z = -ndtri(_FALSE_ALARMS / 2 / n_tests)
        clear &= mean > z * along.std() and np.quantile(along, 0.05) > 0
        stands_out = mean > departure.mean() + z * departure.std()
        clear &= stands_out or trend_chance < _FALSE_ALARMS / n_tests
        spread = np.array(size), along - mean + size, np.array(error)
        (low, high), (_, most) = bounds(*spread, self.interval), bounds(*spread, 0.9)
        return Figure(size, error, max(float(low), 0.0), float(high), bool(clear), float(most))

    @cached_property
    def _draws_before(self) -> np.ndarray:
        return self.scene.own_draws(self.rows[: self.n_for_draws])


def _members_draws(scene: Scene, n_draws: int) -> list[np.ndarray]:
    """For a stack, which of the scene's draws come from each member that has enough of them."""
    posterior = scene.fitted.posterior
    stack = (posterior.posterior if isinstance(posterior, AfterSteps) else posterior).unwrapped()
    if not isinstance(stack, StackPosterior):
        return []
    source = stack.source.ravel()[np.arange(n_draws) * stack.source.size // n_draws]
    return [source == member for member in np.flatnonzero(np.bincount(source) >= _FEWEST_DRAWS)]
