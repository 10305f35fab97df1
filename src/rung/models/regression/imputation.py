"""Sampling the missing inputs along with the parameters.

Between a chain's trajectories, each input with gaps has its turn. Its `InputModel` moves, and then
its missing values are drawn in proportion to that model times the regression's own likelihood
(Bartlett and others, 2015). So they agree with the outcome, and with any curves, interactions and
groups. An input that is constant within groups is drawn once for each group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import softmax

from rung.core.data import Data
from rung.core.vector_math import exp_negative, larger, log_positive
from rung.models.regression.density import add_multiple, dot, log_density
from rung.models.regression.design import Variable
from rung.models.regression.input_model import (
    Cases,
    InputModel,
    columns_at,
    most_telling,
    support_of,
)
from rung.models.regression.posterior import Filler, RegressionTerms
from rung.models.regression.problem import (
    RegressionProblem,
    Work,
    lies_within,
    spaced,
    with_designs,
    work_for,
)
from rung.runtime.compiled import compiled, inlined, inner

# --------------------------------------------------------------------------------------------------
# Where an input's gaps lie, what predicts them, and which columns of the designs they reach.
# The table here is (column, row), and holds the raw columns of all a regression's variables.

# An input with a smaller share of gaps has its turn less often, but at least once in so many.
_COMMON = 0.4
_LONGEST_WAIT = 8


class GapLayout(NamedTuple):
    """The distinct `variables` of all the designs, and where their columns are in the table.

    `owner` numbers each column's variable. The table's first column is 1, and has the owner -1.
    The rest is as in one `Design` of all of them, whose `factors` count in the table.
    """

    variables: list[Variable]
    owner: np.ndarray
    factors: np.ndarray
    centre: np.ndarray
    transform: np.ndarray

    @classmethod
    def of(cls, terms: RegressionTerms) -> "GapLayout":
        designs = terms.designs
        variables = list({id(v): v for each in designs for v in each.variables}.values())
        owner = np.repeat(np.arange(-1, len(variables)), [1, *(len(v.fill) for v in variables)])
        places = {id(v): np.flatnonzero(owner == k) for k, v in enumerate(variables)}
        depth = max(each.factors.shape[1] for each in designs)
        factors = [
            np.concatenate([[0], *(places[id(v)] for v in each.variables)])[
                np.pad(each.factors, ((0, 0), (0, depth - each.factors.shape[1])))
            ]
            for each in designs
        ]
        centre = np.concatenate([each.centre for each in designs])
        transform = block_diag(*(each.transform for each in designs))
        return cls(variables, owner, np.vstack(factors), centre, transform)

    def columns_of(self, source: int) -> np.ndarray:
        owners = [k for k, each in enumerate(self.variables) if each.source == source]
        return np.flatnonzero(np.isin(self.owner, owners))

    def designs(self, table: np.ndarray) -> np.ndarray:
        """(column, row), standardised."""
        raw = table[self.factors[:, 0]]
        for factor in self.factors.T[1:]:
            raw *= table[factor]
        raw -= self.centre[:, None]
        return np.asarray(self.transform.T @ raw)


class Reach(NamedTuple):
    """What changes with the values of an input's missing units, as arrays for a kernel."""

    # Those units' rows, each with its unit among them, and each unit's number of rows.
    rows: np.ndarray
    unit: np.ndarray
    sizes: np.ndarray
    # A row's log likelihood over this is that which bears on its unit's value.
    cases: np.ndarray
    # (column, value): the input's own columns of the table, which are the first of those `needed`.
    at_values: np.ndarray
    needed: np.ndarray
    # The designs' columns that depend on it, and how they are made from the needed ones.
    changed: np.ndarray
    factors: np.ndarray
    centre: np.ndarray
    transform: np.ndarray
    # (effect, unit, component) for each effect of a group within a unit, and for the intercepts.
    within: np.ndarray
    intercepts: np.ndarray


class Predictors(NamedTuple):
    """Some `columns` of the table, and how to standardise them."""

    columns: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    def __call__(self, table: np.ndarray) -> np.ndarray:
        return np.asarray((table[self.columns] - self.centre[:, None]) / self.spread[:, None])

    def take(self, which: np.ndarray) -> "Predictors":
        return Predictors(*(each[which] for each in self))


class Gaps:
    """What all chains share about one input. A unit is a row, or a group if the input is its."""

    def __init__(
        self, source: int, values: np.ndarray, problem: RegressionProblem, layout: GapLayout
    ) -> None:
        self.source = source
        self.grouping, self.unit = _units(problem, values)
        n_units = self.unit.max() + 1
        known = ~np.isnan(values)
        self.values = np.full(n_units, np.nan)
        self.values[self.unit[known]] = values[known]
        self.known = ~np.isnan(self.values)
        self.has_gap = np.bincount(self.unit, ~known) > 0
        self.missing = np.flatnonzero(~self.known)
        self.weight = problem.weight if self.grouping is None else np.ones(n_units)
        share = self.weight[self.missing].sum() / self.weight.sum()
        self.share = float(share)
        self.wait = int(np.clip(_COMMON / max(share, 1e-9), 1, _LONGEST_WAIT))
        variables = [each for each in layout.variables if each.source == source]
        self.support, place = support_of(
            self.values[self.known], self.weight[self.known], variables
        )
        self.place = np.zeros(n_units, int)
        self.place[self.known] = place
        self.model = InputModel(self.support.traits)
        self.own = layout.columns_of(source)
        self.reach = self._reach(problem, layout, columns_at(variables, self.support.values).T)
        self.means = None if self.grouping is None else _averaging(self.unit, problem.weight)
        traits = self.support.traits - self.support.traits[place].mean(axis=0)
        self.near = [(group, trait) for group in self._coarser(problem) for trait in traits.T]

    def _reach(self, problem: RegressionProblem, layout: GapLayout, at_values: np.ndarray) -> Reach:
        rows = np.flatnonzero(~self.known[self.unit])
        unit = np.searchsorted(self.missing, self.unit[rows])
        cases = problem.weight[rows] if self.grouping is None else np.ones(len(rows))
        factors, transform = layout.factors, layout.transform
        changed = np.flatnonzero(transform[np.isin(factors, self.own).any(axis=1)].any(axis=0))
        raw = np.flatnonzero(transform[:, changed].any(axis=1))
        needed = np.append(self.own, np.setdiff1d(factors[raw], self.own))
        place = np.zeros(len(layout.owner), int)
        place[needed] = np.arange(len(needed))
        within = np.zeros((0, 3), int)
        for component, member in enumerate(problem.member.astype(int)):
            if self.grouping is not None and lies_within(member, self.unit):
                effects, first = np.unique(member[rows], return_index=True)
                own = np.column_stack([effects, unit[first], np.full(len(first), component)])
                within = np.vstack([within, own])
        arrays = (
            *(rows, unit, np.bincount(unit), cases, at_values, needed, changed),
            *(place[factors[raw]], layout.centre[raw], transform[np.ix_(raw, changed)]),
            *(within, within[(problem.loading == 1).all(axis=1)[within[:, 2]]]),
        )
        return Reach(*map(np.ascontiguousarray, arrays))

    def _coarser(self, problem: RegressionProblem) -> Iterator[np.ndarray]:
        """Each unit's group, in each grouping whose groups hold several units."""
        for group in _groups(problem):
            if lies_within(self.unit, group) and not lies_within(group, self.unit):
                own = np.zeros(len(self.known), int)
                own[self.unit] = group
                yield own

    def _neighbours(self, place: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
        """(predictor, unit): for each of `near`, a trait's mean over the group's other units."""
        found = np.empty((len(self.near), len(place)))
        for out, (group, trait) in zip(found, self.near, strict=True):
            own = trait[place] * counted
            out[:] = np.bincount(group, own)[group] - own
            out /= np.bincount(group)[group]
        return found

    def by_unit(self, of_rows: np.ndarray) -> np.ndarray:
        return of_rows if self.means is None else np.asarray((self.means @ of_rows.T).T)

    def choose_predictors(self, others: Predictors, table: np.ndarray) -> None:
        others = others.take(~np.isin(others.columns, self.own))
        candidates = np.vstack(
            [self.by_unit(others(table)), self._neighbours(self.place, self.known)]
        )
        chosen = most_telling(
            self.support.traits, self.place[self.known], candidates[:, self.known]
        )
        is_column = chosen < len(others.columns)
        self.predictors = others.take(chosen[is_column])
        self.near = [self.near[k] for k in chosen[~is_column] - len(others.columns)]

    def cases(self, table: np.ndarray, place: np.ndarray) -> Cases:
        parts = [self.by_unit(self.predictors(table)), self._neighbours(place)]
        return Cases(
            np.ascontiguousarray(np.concatenate(parts, dtype=np.float32)), place, self.weight
        )


def _groups(problem: RegressionProblem) -> list[np.ndarray]:
    """Each row's group in each grouping, from few groups to many."""
    return [problem.member[k].astype(int) - problem.start[k] for k in np.unique(problem.leader)]


def _units(problem: RegressionProblem, values: np.ndarray) -> tuple[int | None, np.ndarray]:
    """The coarsest grouping within which the known values never differ, and each row's unit.

    That includes an input which is written down only once for each group.
    """
    known = ~np.isnan(values)
    codes = np.unique(values[known], return_inverse=True)[1]
    for index, group in enumerate(_groups(problem)):
        if np.bincount(group)[group[known]].max() > 1 and lies_within(group[known], codes):
            return index, group
    return None, np.arange(len(values))


def _averaging(unit: np.ndarray, weight: np.ndarray) -> sparse.csr_array:
    share = weight / np.bincount(unit, weight)[unit]
    return sparse.csr_array((share, (unit, np.arange(len(unit)))))


def standardised(table: np.ndarray) -> Predictors:
    """The columns that vary. As for effects, a change in one of two values counts as two SDs."""
    low, high = table.min(axis=1, keepdims=True), table.max(axis=1, keepdims=True)
    size = np.maximum(np.maximum(high, -low), 1e-150)
    two_valued = ((table == low) | (table == high)).all(axis=1)
    spread = np.where(two_valued, (high - low)[:, 0] / 2, (table / size).std(axis=1) * size[:, 0])
    varies = np.flatnonzero(spread > 1e-13 * size[:, 0])
    return Predictors(varies, table[varies].mean(axis=1), spread[varies])


# --------------------------------------------------------------------------------------------------
# Choosing among candidates for an input's missing values, by how well each fits the outcome.
# The candidates come from the input's own model, and one is the present value. Drawing among them
# in proportion to the likelihood leaves the posterior as it is (Andrieu, Doucet and Holenstein,
# 2010).


class Trial(NamedTuple):
    """The `problem` of just the rows that lack an input, whose designs are views of `columns`.

    `table` has the columns of theirs that are `needed`. The rest is scratch: `raw` and `column` for
    each row, `scores` for each candidate and unit, and a `position`.
    """

    problem: RegressionProblem
    work: Work
    columns: np.ndarray
    table: np.ndarray
    raw: np.ndarray
    column: np.ndarray
    scores: np.ndarray
    position: np.ndarray

    @classmethod
    def of(cls, whole: RegressionProblem, reach: Reach, n_candidates: int) -> "Trial":
        rows = reach.rows
        designs = (whole.effects, whole.nominal, whole.scale, whole.loading)
        columns = spaced((sum(map(len, designs)), len(rows)), np.float32)
        problem = with_designs(whole, columns)._replace(
            rank_start=np.searchsorted(rows, whole.rank_start),
            weight=whole.weight[rows],
            patterns=np.empty((0, 0)),
            member=np.ascontiguousarray(whole.member[:, rows]),
        )
        shapes = [(len(reach.needed), len(rows)), (len(reach.factors), len(rows)), (len(rows),)]
        shapes += [(n_candidates, len(reach.sizes)), (whole.size,)]
        return cls(problem, work_for(problem), columns, *map(spaced, shapes))


@inner
def _fill(reach: Reach, trial: Trial, place: np.ndarray) -> None:
    """Gives each unit the value in its `place`."""
    for k in range(len(reach.at_values)):
        own, at_values = trial.table[k], reach.at_values[k]
        for i in range(len(own)):
            own[i] = at_values[place[reach.unit[i]]]
    for k in range(len(reach.factors)):
        raw = trial.raw[k]
        raw[:] = 1.0
        for factor in reach.factors[k]:
            values = trial.table[factor]
            for i in range(len(raw)):
                raw[i] *= values[i]
        for i in range(len(raw)):
            raw[i] -= reach.centre[k]
    for c in range(len(reach.changed)):
        column = trial.column
        out = trial.columns[reach.changed[c]]
        column[:] = 0.0
        for k in range(len(reach.factors)):
            if reach.transform[k, c]:
                add_multiple(column, reach.transform[k, c], trial.raw[k])
        for i in range(len(out)):
            out[i] = column[i]


@inner
def _set_scores(reach: Reach, trial: Trial, position: np.ndarray, candidate: int) -> None:
    """Each unit's mean of that part of the score which depends on the input."""
    scores = trial.scores[candidate]
    n_cuts = len(trial.work.cuts)
    scores[:] = 0.0
    for c in reach.changed:
        for i in range(len(reach.unit) if c < len(trial.problem.effects) else 0):
            unit = reach.unit[i]
            scores[unit] += position[n_cuts + c] * trial.columns[c, i] / reach.sizes[unit]


@inner
def _shift(reach: Reach, trial: Trial, candidate: np.ndarray, position: np.ndarray) -> None:
    """Moves the intercepts within each unit against the change that its `candidate` makes.

    A large group's rows fix the sum of its intercept and the input's effect, so neither could move
    alone. The intercept gives way as far as the rows fix it, in the terms of `groups.py`.
    """
    problem, work = trial.problem, trial.work
    for j in range(len(reach.intercepts)):
        effect, unit, component = reach.intercepts[j]
        rate = (
            work.root[component, component] * work.shrinkage[effect] * problem.information[effect]
        )
        change = trial.scores[candidate[unit], unit] - trial.scores[0, unit]
        position[problem.n_shared + effect] -= rate * change


@compiled
def choose(
    reach: Reach,
    trial: Trial,
    candidates: np.ndarray,
    heights: np.ndarray,
    uniforms: np.ndarray,
    table: np.ndarray,
    columns: np.ndarray,
    position: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Puts each unit's new value first among its `candidates`, and in the chain's arrays.

    `heights` are the candidates' log weights before the outcome is seen. `chosen` is scratch.
    """
    problem, work, rows = trial.problem, trial.work, reach.rows
    for k in range(len(reach.needed)):
        for i in range(len(rows)):
            trial.table[k, i] = table[reach.needed[k], rows[i]]
    for k in range(len(columns)):
        for i in range(len(rows)):
            trial.columns[k, i] = columns[k, rows[i]]
    for c in range(len(candidates)):
        _fill(reach, trial, candidates[c])
        for k in range(len(position)):
            trial.position[k] = position[k]
        if len(reach.intercepts):
            _set_scores(reach, trial, position, c)
            chosen[:] = c
            _shift(reach, trial, chosen, trial.position)
        log_density(problem, work, trial.position, len(position) > 0)
        for i in range(len(rows)):
            heights[c, reach.unit[i]] += work.row_term[i] / reach.cases[i]
        for j in range(len(reach.within)):
            heights[c, reach.within[j, 1]] += work.group_term[reach.within[j, 0]]
    for unit in range(len(chosen)):
        chosen[unit] = _drawn(heights[:, unit], uniforms[0, unit])
        candidates[0, unit] = candidates[chosen[unit], unit]
    _shift(reach, trial, chosen, position)
    _fill(reach, trial, candidates[0])
    for i in range(len(rows)):
        for k in range(len(reach.at_values)):
            table[reach.needed[k], rows[i]] = trial.table[k, i]
        for k in reach.changed:
            columns[k, rows[i]] = trial.columns[k, i]


@inner
def _drawn(heights: np.ndarray, uniform: float) -> int:
    """By log weights, which are written over. NaN, as where cut points cross, counts as none."""
    top = -np.inf
    total = 0.0
    for height in heights:
        top = height if height > top else top
    for c in range(len(heights)):
        total += np.exp(heights[c] - top) if heights[c] > -np.inf else 0.0
        heights[c] = total
    for c in range(len(heights)):
        if uniform * total < heights[c]:
            return c
    return 0


# --------------------------------------------------------------------------------------------------
# Moving the parameters of an `InputModel`, and drawing candidates for missing values from it.

_BLOCK = 256
_MOST_STEPS = 8


class Walker(NamedTuple):
    """One chain's `point` of a model with these `traits` and prior `precisions`.

    `root` is (direction, parameter), and gives about its posterior's covariance. The rest is
    scratch: for a trajectory, and then for one block of cases.
    """

    traits: np.ndarray
    precisions: np.ndarray
    point: np.ndarray
    root: np.ndarray
    trial: np.ndarray
    gradient: np.ndarray
    shares: np.ndarray
    tilts: np.ndarray
    top: np.ndarray
    total: np.ndarray

    @classmethod
    def of(cls, model: InputModel, cases: Cases, point: np.ndarray) -> "Walker":
        (n_values, n_traits), size = model.traits.shape, len(point)
        shapes = [(n_values, _BLOCK), (n_traits, _BLOCK), (_BLOCK,), (_BLOCK,)]
        return cls(
            model.traits.astype(np.float32),
            model.precisions(cases),
            point,
            model.root(cases, point).T,
            *np.zeros((2, size)),
            *(np.zeros(shape, np.float32) for shape in shapes),
        )

    def copy(self) -> "Walker":
        """With arrays of its own, which are laid out as the kernels need."""
        arrays = [spaced(each.shape, each.dtype) for each in self]
        for own, given in zip(arrays, self, strict=True):
            own[:] = given
        return Walker(*arrays)


@inlined
def _single_dot(first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return float(total)


@inner
def _set_input_scores(
    walker: Walker, point: np.ndarray, predictors: np.ndarray, start: int, stop: int
) -> None:
    """Puts the values' log probabilities, less each case's `top` one, in `shares`."""
    (n_values, n_traits), size, top = walker.traits.shape, stop - start, walker.top
    for t in range(n_traits):
        tilt = walker.tilts[t]
        first = n_values + t * len(predictors)
        tilt[:] = 0
        for j in range(len(predictors)):
            add_multiple(tilt, np.float32(point[first + j]), predictors[j][start:stop])
    top[:] = -np.inf
    for k in range(n_values):
        score = walker.shares[k]
        score[:size] = point[k]
        for t in range(n_traits):
            if walker.traits[k, t]:
                add_multiple(score, walker.traits[k, t], walker.tilts[t][:size])
        for i in range(size):
            top[i] = larger(top[i], score[i])
    for k in range(n_values):
        add_multiple(walker.shares[k], np.float32(-1), top[:size])


@inner
def _set_shares(walker: Walker, size: int) -> None:
    """From `_set_input_scores` to probabilities, times each case's `total`."""
    total = walker.total
    total[:] = 0
    for k in range(len(walker.shares)):
        share = walker.shares[k]
        for i in range(size):
            share[i] = exp_negative(share[i])
            total[i] += share[i]


@inner
def _log_posterior(walker: Walker, cases: Cases, point: np.ndarray) -> float:
    """Sets the `gradient` too."""
    (n_values, n_traits), gradient, height = walker.traits.shape, walker.gradient, 0.0
    shares, total, predictors = walker.shares, walker.total, cases.predictors
    for k in range(len(point)):
        gradient[k] = -walker.precisions[k] * point[k]
        height += gradient[k] * point[k] / 2
    for start in range(0, len(cases.place), _BLOCK):
        stop = min(start + _BLOCK, len(cases.place))
        size = stop - start
        place = cases.place[start:stop]
        weight = cases.weight[start:stop]
        _set_input_scores(walker, point, predictors, start, stop)
        for i in range(size):
            height += weight[i] * shares[place[i], i]
        _set_shares(walker, size)
        for i in range(size):
            height -= weight[i] * log_positive(total[i])
        # The shares become each case's slopes in its scores, over this new `total`.
        for i in range(size):
            shares[place[i], i] -= total[i]
            total[i] = -weight[i] / total[i]
        for k in range(n_values):
            gradient[k] += _single_dot(shares[k][:size], total)
        for t in range(n_traits):
            slope = walker.tilts[t]
            first = n_values + t * len(predictors)
            slope[:] = 0
            for k in range(n_values):
                if walker.traits[k, t]:
                    add_multiple(slope, walker.traits[k, t], shares[k][:size])
            for i in range(size):
                slope[i] *= total[i]
            for j in range(len(predictors)):
                gradient[first + j] += _single_dot(predictors[j][start:stop], slope)
    return height


@compiled
def move(walker: Walker, cases: Cases, angle: float, momentum: np.ndarray, uniform: float) -> float:
    """One Hamiltonian move with standard normal `momentum`. Gives its chance of acceptance.

    If the posterior is normal with the walker's `root`, each step turns by just `angle`, and a
    quarter turn is an independent draw.
    """
    trial = walker.trial
    root = walker.root
    kick = np.tan(angle / 2)
    n_steps = min(int(np.pi / 2 / angle + 0.5), _MOST_STEPS)
    gain = dot(momentum, momentum) / 2
    for k in range(len(trial)):
        trial[k] = walker.point[k]
    for done in range(n_steps + 1):
        height = _log_posterior(walker, cases, trial)
        gain += height * ((done == n_steps) - (done == 0))
        for k in range(len(trial)):
            momentum[k] += kick * (2 if 0 < done < n_steps else 1) * dot(root[k], walker.gradient)
        for k in range(len(trial) if done < n_steps else 0):
            add_multiple(trial, np.sin(angle) * momentum[k], root[k])
    gain -= dot(momentum, momentum) / 2
    chance = np.exp(min(gain, 0.0)) if gain > -np.inf else 0.0
    for k in range(len(trial) if uniform < chance else 0):
        walker.point[k] = trial[k]
    return float(chance)


@compiled
def propose(
    walker: Walker,
    predictors: np.ndarray,
    uniforms: np.ndarray,
    candidates: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Fills in the (candidate, case) arrays, after the first of the `candidates`.

    With room for every value, they are all the others, and `heights` has their log probabilities.
    Otherwise they are drawn, by the `uniforms`, and `heights` is 0.
    """
    shares, total, (n_candidates, n_cases) = walker.shares, walker.total, candidates.shape
    for start in range(0, n_cases, _BLOCK):
        stop = min(start + _BLOCK, n_cases)
        size = stop - start
        _set_input_scores(walker, walker.point, predictors, start, stop)
        if n_candidates == len(shares):
            for c in range(n_candidates):
                for i in range(start, stop):
                    candidates[c, i] = (candidates[0, i] + c) % n_candidates
                    heights[c, i] = shares[candidates[c, i], i - start]
            continue
        _set_shares(walker, size)
        for k in range(1, len(shares)):
            add_multiple(shares[k], np.float32(1), shares[k - 1][:size])
        heights[:, start:stop] = 0.0
        for c in range(1, n_candidates):
            drawn, uniform = candidates[c][start:stop], uniforms[c][start:stop]
            drawn[:] = 0
            for k in range(len(shares) - 1):
                below = shares[k]
                for i in range(size):
                    drawn[i] += below[i] <= uniform[i] * total[i]


# --------------------------------------------------------------------------------------------------
# Sampling the missing inputs along with the parameters.

_N_CANDIDATES = 5
# Rows that count many cases are split, into at most about so many.
_MOST_SPLIT = 20_000
_CASES_FOR_FILLERS = 20_000


def one_case_a_row(data: Data, sources: Sequence[int]) -> Data:
    """Cases that are counted in one row differ in what they lack, so each gets a row."""
    cases = data.cases * np.isnan(data.x[:, sources]).any(axis=1)
    each = max(cases.sum() / max(_MOST_SPLIT, np.count_nonzero(cases)), 1)
    times = np.maximum(np.ceil(cases / each - 1e-9), 1).astype(int)
    return replace(data, weight=data.weight / times).take(np.repeat(np.arange(len(times)), times))


@dataclass
class _Input:
    """One chain's `place` of each unit among an input's values, and its means to move them.

    For an input of groups, `traits` sums those of each missing one over `n_turns`.
    """

    gaps: Gaps
    place: np.ndarray
    walker: Walker
    trial: Trial
    traits: np.ndarray
    angle: float = 1.0
    n_turns: int = 0


class Completion:
    """One chain's values for the gaps: raw in its `table`, and in the designs of its `problem`."""

    def __init__(
        self,
        problem: RegressionProblem,
        layout: GapLayout,
        table: np.ndarray,
        starts: Sequence[tuple[Gaps, np.ndarray, Walker]],
    ) -> None:
        self.layout = layout
        self.table = spaced(table.shape)
        self.inputs = []
        self.table[:] = table
        self.columns = spaced((len(layout.centre), table.shape[1]), np.float32)
        self.columns[:] = layout.designs(table)
        self.problem = with_designs(problem, self.columns)
        self.n_updates = 0
        for gaps, place, walker in starts:
            trial = Trial.of(problem, gaps.reach, min(_N_CANDIDATES, len(gaps.support.values)))
            self.inputs.append(_Input(gaps, place.copy(), walker.copy(), trial, np.zeros(1)))

    @classmethod
    def first(
        cls,
        rng: np.random.Generator,
        problem: RegressionProblem,
        terms: RegressionTerms,
        x: np.ndarray,
        sources: Sequence[int],
    ) -> "Completion":
        """`x` has the problem's rows. These values take no account of the outcome yet."""
        layout = GapLayout.of(terms)
        x = x.copy()
        inputs = [Gaps(source, x[:, source], problem, layout) for source in sources]
        for gaps in inputs:
            any_value = rng.choice(gaps.values[gaps.known], len(gaps.values))
            x[:, gaps.source] = np.where(gaps.known, gaps.values, any_value)[gaps.unit]
        table = np.vstack([np.ones(len(x)), *(each(x).T for each in layout.variables)])
        others = standardised(table)
        starts = []
        for gaps in inputs:
            gaps.choose_predictors(others, table)
            place = gaps.place.copy()
            place[gaps.missing] = rng.choice(place[gaps.known], len(gaps.missing))
            cases = gaps.cases(table, place)
            reach = gaps.reach
            point = gaps.model.mode(Cases(*(each[..., gaps.known] for each in cases)))
            p = softmax(gaps.model.scores(point, cases.predictors[:, gaps.missing]), axis=0)
            drawn = np.sum(np.cumsum(p, axis=0)[:-1] < rng.random(len(gaps.missing)), axis=0)
            cases.place[gaps.missing] = drawn
            table[np.ix_(gaps.own, reach.rows)] = reach.at_values[:, drawn[reach.unit]]
            starts.append((gaps, cases.place, Walker.of(gaps.model, cases, point)))
        return cls(problem, layout, table, starts)

    def copy(self) -> "Completion":
        starts = [(each.gaps, each.place, each.walker) for each in self.inputs]
        return Completion(self.problem, self.layout, self.table, starts)

    @property
    def largest_share(self) -> float:
        """Of units that lack one input."""
        return max(each.gaps.share for each in self.inputs)

    @property
    def work(self) -> float:
        """Of one `update`, in rows' gradients."""
        return sum((15 * len(each.place) + 3e4) / each.gaps.wait for each in self.inputs)

    def update(self, rng: np.random.Generator, position: np.ndarray, tuning: bool = False) -> None:
        """Draws the missing values anew, and with them moves the groups in `position`."""
        self.n_updates += 1
        for own in self.inputs:
            gaps = own.gaps
            if not len(gaps.missing) or (self.n_updates % gaps.wait and not tuning):
                continue
            cases = gaps.cases(self.table, own.place)
            momentum = rng.standard_normal(out=spaced(len(own.walker.point)))
            chance = move(own.walker, cases, own.angle, momentum, rng.random())
            if tuning:
                own.angle = float(min(own.angle * np.exp(0.6 * (chance - 0.7)), np.pi / 2))
            shape = own.trial.scores.shape
            candidates = np.empty(shape, int)
            heights = np.empty(shape)
            uniforms = rng.random(shape)
            candidates[0] = own.place[gaps.missing]
            predictors = cases.predictors
            propose(own.walker, predictors.take(gaps.missing, 1), uniforms, candidates, heights)
            arrays = (self.table, self.columns, position, np.empty(shape[1], int))
            choose(gaps.reach, own.trial, candidates, heights, uniforms, *arrays)
            own.place[gaps.missing] = candidates[0]
            if gaps.grouping is not None:
                own.traits = own.traits + gaps.model.traits[candidates[0]]
                own.n_turns += 1


def fillers_of(chains: Sequence[Completion], originals: Sequence[np.ndarray]) -> Iterator[Filler]:
    """From the chains' last tables. `originals` has each grouping's codes of its known groups.

    A new row comes alone, so these models are fitted to rows, and without their neighbours.
    """
    weight, layout = chains[0].problem.weight, chains[0].layout
    rows = np.arange(0, len(weight), -(-len(weight) * len(chains) // _CASES_FOR_FILLERS))
    table = np.hstack([each.table[:, rows] for each in chains])
    weight = np.tile(weight[rows] * weight.sum() / (weight[rows].sum() * len(chains)), len(chains))
    for inputs in zip(*(each.inputs for each in chains), strict=True):
        gaps = inputs[0].gaps
        place = np.concatenate([each.place[gaps.unit[rows]] for each in inputs])
        constants, slopes = gaps.model.split(
            gaps.model.mode(Cases(gaps.predictors(table), place, weight))
        )
        columns, centre, spread = gaps.predictors
        weights = np.zeros((len(constants), len(layout.owner)))
        weights[:, columns] = slopes / spread
        weights[:, 0] = constants - weights[:, columns] @ centre
        used = np.unique(layout.owner[columns])
        totals = np.bincount(place, weight, len(weights))
        grouped = gaps.grouping is not None
        yield Filler(
            gaps.source,
            gaps.support.values,
            totals / totals.sum(),
            tuple(layout.variables[k] for k in used),
            np.ascontiguousarray(weights[:, np.isin(layout.owner, [-1, *used])]),
            gaps.grouping or 0,
            _typical_values(inputs)[originals[gaps.grouping or 0]] if grouped else np.zeros(0),
        )


def _typical_values(inputs: Sequence[_Input]) -> np.ndarray:
    """Of each group with a gap: its own value, or the nearest to those that the chains gave it.

    The other groups get NaN, since the model has no need to keep their values beside their names.
    """
    gaps = inputs[0].gaps
    values = np.where(gaps.has_gap, gaps.values, np.nan)
    if len(gaps.missing):
        mean = np.mean([each.traits / each.n_turns for each in inputs], axis=0)
        distance = np.sum((mean[:, None] - gaps.model.traits) ** 2, axis=2)
        values[gaps.missing] = gaps.support.values[distance.argmin(axis=1)]
    return values
