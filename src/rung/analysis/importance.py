"""Permutation importance and interactions, and whether each is clear of chance.

The size of a change is above 0 in every draw, even for an input that does nothing. So each draw's
change is measured along the posterior mean's, which makes it negative where the draw disagrees.
That direction comes from the same data, which favours an input with many parameters. So to be
clear, the mean change must also be larger than the draws' departures from it, or have a trend with
the input's value, which is a direction that the data did not choose.
"""

from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.special import ndtr, ndtri

from rung.analysis.association import ALIKE, NEAR_COPY, RELATED, SAME, association
from rung.analysis.explainer import Explainer, bounds
from rung.core.data import mean_and_error
from rung.fitted import Explainable, Fitted
from rung.fitting import options
from rung.helptext import documented
from rung.runtime import parallel
from rung.tables.frames import summary_like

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


class ChangeSizes(NamedTuple):
    """For each draw, the size of a change along the mean one, and of its departure from that.

    `trend_chance` is the chance of so steady a rise or fall with the inputs, if there is none.
    """

    along: np.ndarray
    departure: np.ndarray
    trend_chance: float

    @classmethod
    def of(cls, changes: np.ndarray, steps: np.ndarray) -> "ChangeSizes":
        """`changes` is (draw, row, part), and `steps` is how each row's inputs moved."""
        mean = changes.mean(axis=0)
        along = changes * np.sign(mean)
        departure = np.abs(changes - mean)
        trend = np.sign(np.nan_to_num(steps)).prod(axis=1) @ changes
        z = np.abs(trend.mean(axis=0)) / np.maximum(trend.std(axis=0), 1e-10)
        along, departure = (each.sum(axis=(1, 2)) / len(mean) for each in (along, departure))
        return cls(along, departure, 2 * len(z) * ndtr(-z.max()))


class Estimate(NamedTuple):
    """A size with the error of averaging over rows, and its interval.

    It is below `most` 19 times in 20, whatever the width of the interval.
    """

    size: float
    error: float
    low: float
    high: float
    clear: bool
    most: float


class Permutations:
    """Swaps inputs between one sample of the user's rows and their `donors`, each group once."""

    def __init__(self, explainer: Explainer, interval: float) -> None:
        options.share("interval", interval)
        self.explainer = explainer
        self.interval = interval
        self.rows, self.donors = explainer.samples(_N_ROWS)
        most = max(20, 2000 // len(explainer.fitted.labels.values))
        self.n_for_draws, self._n_for_lesser = (min(most, size) for size in _ROWS_FOR_DRAWS)
        self._before = explainer.fitted.proba(self.rows)
        self._moved: dict[frozenset[int], tuple[float, float]] = {}
        self._figures: dict[Group, Estimate] = {}

    @cached_property
    def alone(self) -> np.ndarray:
        """The probability that each input moves by itself."""
        singles = [(index,) for index in range(self.rows.shape[1])]
        return np.array(parallel.each(self.moved, singles, self.explainer.fitted.n_jobs))[:, 0]

    def figures(self, groups: list[Group]) -> list[Estimate]:
        """The `figure` of each, worked out side by side."""
        return parallel.each(self.figure, groups, self.explainer.fitted.n_jobs)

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
            after = self.explainer.fitted.proba(self.swapped(group))
            moved = np.abs(after - self._before).sum(axis=1) / 2
            self._moved[key] = mean_and_error(moved, np.ones(len(moved)))
        return self._moved[key]

    def figure(self, group: Group) -> Estimate:
        """`moved`, judged by the posterior's draws as one of a test for each input."""
        if group not in self._figures:
            mean, error = self.moved(group)
            leads = np.sum(self.alone > mean) < _N_LEADING
            size = self.n_for_draws if leads else self._n_for_lesser
            after = self.explainer.own_draws(self.swapped(group, size))
            changes = (after - self._draws_before[:, :size]) / 2
            sizes = ChangeSizes.of(changes, self.steps(group[:1], size))
            self._figures[group] = self.judged(mean, error, sizes, len(self.alone))
        return self._figures[group]

    def judged(self, size: float, error: float, sizes: ChangeSizes, n_tests: int) -> Estimate:
        """For an estimated `size`, with the `error` of averaging, as one of `n_tests`."""
        fitted = self.explainer.fitted
        counts = fitted.origin.class_weight
        clear = size >= min(_NEGLIGIBLE, _NEGLIGIBLE_SHARE * (1 - counts.max() / counts.sum()))
        if not fitted.posterior.has_draws:
            return Estimate(size, error, size, size, bool(clear), size)
        along, departure, trend_chance = sizes
        mean = along.mean()
        z = -ndtri(_FALSE_ALARMS / 2 / n_tests)
        clear &= mean > z * along.std() and np.quantile(along, 0.05) > 0
        stands_out = mean > departure.mean() + z * departure.std()
        clear &= stands_out or trend_chance < _FALSE_ALARMS / n_tests
        spread = np.array(size), along - mean + size, np.array(error)
        (low, high), (_, most) = bounds(*spread, self.interval), bounds(*spread, 0.9)
        return Estimate(size, error, max(float(low), 0.0), float(high), bool(clear), float(most))

    @cached_property
    def _draws_before(self) -> np.ndarray:
        return self.explainer.own_draws(self.rows[: self.n_for_draws])


# --------------------------------------------------------------------------------------------------
# Which inputs are judged as one.
# Inputs that go together share their credit, so that each may be unclear although they plainly
# matter. Near copies are therefore swapped as one. So are related inputs that are clear only
# together, and an unclear input with a clear one that may have taken its credit. A member leaves
# its group if the model is sure that it adds little.

_MOST_GROUPED = 200
# A member may leave if it surely moves less than this share of what its group does,
_MINOR_SHARE = 0.5
# and if the rest then move as much as the whole, to within this share.
_SAME_SIZE = 0.15


def groups_to_judge(permutations: Permutations) -> list[Group]:
    """Every input is in one group. Each has its members in the order of what they move alone."""
    ranked = np.argsort(-permutations.alone, kind="stable").tolist()
    top = ranked[:_MOST_GROUPED]
    explains = association(permutations.explainer, top)
    strength, mutual = np.maximum(explains, explains.T), np.minimum(explains, explains.T)
    same = _clusters(top, top, mutual, SAME, "single")
    lesser: list[Group] = [(index,) for index in ranked[_MOST_GROUPED:]]
    permutations.figures(same + lesser)  # All are needed below, one at a time.
    groups: list[Group] = []
    for cluster in _clusters(top, top, strength, NEAR_COPY, "single"):
        parts = [part for part in same if part[0] in cluster]
        groups += parts if _offset_each_other(permutations, parts) else _pruned(permutations, parts)
    unclear = {group[0]: group for group in groups if not permutations.figure(group).clear}
    for cluster in _clusters(top, sorted(unclear, key=top.index), strength, RELATED, "average"):
        parts = [unclear[leader] for leader in cluster]
        if permutations.figure(_joined(permutations, parts)).clear:
            groups = [group for group in groups if group not in parts] + _pruned(
                permutations, parts
            )
    for group in [group for group in groups if not permutations.figure(group).clear]:
        alike = dict(zip(top, strength[top.index(group[0])], strict=True))
        rivals = [
            other for other in groups if _may_stand_for(permutations, other, group, alike[other[0]])
        ]
        if rivals:
            parts = [group, max(rivals, key=lambda other: alike[other[0]])]
            if permutations.figure(both := _joined(permutations, parts)).clear:
                groups = [*(other for other in groups if other not in parts), both]
    return groups + lesser


def _may_stand_for(
    permutations: Permutations, rival: Group, unclear: Group, correlation: float
) -> bool:
    """Whether the `rival` is clear, and yet the `unclear` group could be the stronger."""
    figure = permutations.figure(rival)
    return correlation >= ALIKE and figure.clear and permutations.figure(unclear).most > figure.size


def _clusters(
    top: list[int], inputs: list[int], strength: np.ndarray, least: float, method: str
) -> list[Group]:
    """Clusters of `inputs`, each in their order. `strength` is between all of `top`."""
    if len(inputs) < 2:
        return [(index,) for index in inputs]
    places = [top.index(index) for index in inputs]
    distance = squareform(1 - strength[np.ix_(places, places)], checks=False)
    labels = fcluster(linkage(distance, method), 1 - least, "distance")
    return [tuple(np.array(inputs)[labels == label].tolist()) for label in np.unique(labels)]


def _joined(permutations: Permutations, parts: list[Group]) -> Group:
    inputs = [index for part in parts for index in part]
    return tuple(sorted(inputs, key=lambda index: (-permutations.alone[index], index)))


def _offset_each_other(permutations: Permutations, parts: list[Group]) -> bool:
    """Whether the data tell them apart, as with debt and income where their ratio matters."""
    whole, _ = permutations.moved(_joined(permutations, parts))
    figures = [permutations.figure(part) for part in parts]
    sure = permutations.explainer.fitted.posterior.has_draws and all(
        figure.clear for figure in figures
    )
    return sure and whole < max(figure.size for figure in figures)


def _pruned(permutations: Permutations, parts: list[Group]) -> list[Group]:
    """The parts as one group, and apart from it any that add nothing."""
    whole = permutations.figure(_joined(permutations, parts))
    kept = list(parts)
    for part in (
        sorted(parts, key=lambda part: permutations.figure(part).size) if whole.clear else ()
    ):
        figure = permutations.figure(part)
        rest = [other for other in kept if other != part]
        if rest and not figure.clear and figure.most < _MINOR_SHARE * whole.size:
            without, _ = permutations.moved(_joined(permutations, rest))
            kept = rest if abs(without - whole.size) < _SAME_SIZE * whole.size else kept
    if not permutations.figure(_joined(permutations, kept)).clear:
        kept = parts
    return [_joined(permutations, kept), *(part for part in parts if part not in kept)]


# --------------------------------------------------------------------------------------------------
# How much the inputs matter, alone and in pairs. Any model that gives probabilities will do.

_MOST_PAIRED = 6
# Beyond this, rounding has lost a probability's place on the link's scale.
_TINY = 1e-10
# Short of that, rounding can still move a score by this much.
_ROUNDING = 1e-4


@documented
def importance(model: Explainable, X: Any, sample_weight: Any = None, interval: float = 0.9) -> Any:
    """Which inputs matter, most first.

    Inputs that go together, such as a quantity and its price, share their credit. So near copies
    are judged as one group, and so are related inputs that are clear only together.

    Parameters
    ----------
    $model
    $X
    $later_weight
    $interval

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with a row for each `input`: for a pipeline, each column of
        `X`. `importance` is how much probability moves between levels when the input takes its
        value from another row, on average over 400 rows. `se` is the error of that average alone,
        and `low` and `high` add the posterior's. `clear` says whether it can be told from nothing,
        allowing for the number of inputs. The SVM has no posterior, so it lacks `low` and `high`,
        and its `clear` says only that the importance is not tiny.

        These figures are those of the input's `group`, whose members all take their values from
        the same other row. A group is named after its first member, and most have no other.
        `alone` is how much probability moves when only this input changes.

    References
    ----------
    Breiman (2001). Random forests.

    Examples
    --------
    $fitted
    >>> rung.importance(model, X)[["input", "clear"]]
      input  clear
    0  debt   True
    1   age  False
    >>> twins = X.assign(cents=100 * X["debt"])
    >>> table = rung.importance(model.fit(twins, y), twins)
    >>> sorted(table["input"][table["group"] == table["group"][0]])
    ['cents', 'debt']
    """
    return summary_like(X, importance_table(Explainer.of(model, X, sample_weight), interval))


@documented
def interactions(
    model: Explainable, X: Any, sample_weight: Any = None, interval: float = 0.9
) -> Any:
    """The pairs among the six most important inputs, strongest interaction first.

    A group of `importance` counts as one input, under its name. Near copies are never paired.

    Parameters
    ----------
    $model
    $X
    $later_weight
    $interval

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with the inputs `first` and `second`. `strength` is how much
        changing both differs from the sum of changing each. It is measured on the scale of the
        model's link, where a linear model has none, and then scaled back to a probability. `low`,
        `high` and `clear` are as in `importance`.

    Examples
    --------
    $fitted
    >>> rung.interactions(model, X)
      first second  strength  low  high  clear
    0  debt    age       0.0  0.0   0.0  False
    """
    explainer = Explainer.of(model, X, sample_weight)
    return summary_like(X, interaction_table(explainer, importance_table(explainer), interval))


def importance_table(explainer: Explainer, interval: float = 0.9) -> pd.DataFrame:
    permutations = Permutations(explainer, interval)
    names = explainer.fitted.schema.names
    groups = sorted(
        groups_to_judge(permutations), key=lambda group: (-permutations.figure(group).size, group)
    )
    members = [(index, group) for group in groups for index in group]
    table = _frame(explainer.fitted, [permutations.figure(group) for _, group in members])
    table = table.rename(columns={"size": "importance", "error": "se"})
    table.insert(0, "input", [names[index] for index, _ in members])
    return table.assign(
        group=[names[group[0]] for _, group in members],
        alone=[permutations.alone[index] for index, _ in members],
    )


def members_of(importances: pd.DataFrame) -> dict[str, list[str]]:
    """The inputs of each group in a table of `importance`, in its order."""
    return {
        str(name): list(rows) for name, rows in importances.groupby("group", sort=False)["input"]
    }


def interaction_table(
    explainer: Explainer, importances: pd.DataFrame, interval: float = 0.9
) -> pd.DataFrame:
    permutations = Permutations(explainer, interval)
    names = explainer.fitted.schema.names
    leading = list(members_of(importances).values())[:_MOST_PAIRED]
    top = [tuple(map(names.index, members)) for members in leading]
    size = permutations.n_for_draws

    def scores(group: Group) -> tuple[np.ndarray, np.ndarray]:
        return _scores(explainer.fitted, explainer.own_draws(permutations.swapped(group, size)))

    n_jobs = explainer.fitted.n_jobs
    neither, *of_each = parallel.each(scores, [(), *top], n_jobs)
    alone = dict(zip(top, of_each, strict=True))
    strength = association(explainer, [group[0] for group in top])
    pairs = [
        (top[a], top[b])
        for a, b in combinations(range(len(top)), 2)
        if max(strength[a, b], strength[b, a]) < NEAR_COPY
    ]

    def figure(pair: tuple[Group, Group]) -> Estimate:
        first, second = pair
        both = scores(first + second)
        values, slopes = zip(neither, both, alone[first], alone[second], strict=True)
        excess = np.nan_to_num(values[0] + values[1] - values[2] - values[3])
        excess[np.abs(excess) < _ROUNDING] = 0
        excess *= np.mean(slopes, axis=0) / excess.shape[2]
        sizes = ChangeSizes.of(excess, permutations.steps((first[0], second[0]), size))
        _, error = mean_and_error(np.abs(excess.mean(axis=0)).sum(axis=1), np.ones(size))
        return permutations.judged(sizes.along.mean(), error, sizes, len(pairs))

    figures = parallel.each(figure, pairs, n_jobs)
    table = (
        _frame(explainer.fitted, figures).drop(columns="error").rename(columns={"size": "strength"})
    )
    named = pd.DataFrame(
        [(names[a[0]], names[b[0]]) for a, b in pairs], columns=["first", "second"]
    )
    return named.join(table).sort_values(
        "strength", ascending=False, kind="stable", ignore_index=True
    )


def _frame(fitted: Fitted, figures: list[Estimate]) -> pd.DataFrame:
    table = pd.DataFrame(figures, columns=Estimate._fields, dtype=float).astype({"clear": bool})
    return table.drop(columns=["most"] if fitted.posterior.has_draws else ["most", "low", "high"])


def _scores(fitted: Fitted, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's score at each cut, or its log odds of each class against the average class.

    Also gives how fast the probability changes with them, on average over the draws.
    """
    if not fitted.labels.ordered:
        log_p = np.log(np.where(draws > _TINY, draws, np.nan))
        mean = draws.mean(axis=0)
        return log_p - log_p.mean(axis=2, keepdims=True), 2 * mean * (1 - mean)
    link = fitted.posterior.latent_link()
    below = np.cumsum(draws[:, :, :-1], axis=2)
    scores = link.quantile(np.where((below > _TINY) & (below < 1 - _TINY), below, np.nan))
    typical = link.quantile(np.clip(below.mean(axis=0), _TINY, 1 - _TINY))
    return scores, np.exp(link.log_density(typical)[0])
