"""Sampling the missing inputs along with the parameters.

Between a chain's trajectories, each input with gaps has its turn. Its `InputModel` moves, and then
its missing values are drawn in proportion to that model times the regression's own likelihood
(Bartlett and others, 2015). So they agree with the outcome, and with any curves, interactions and
groups. An input that is constant within groups is drawn once for each group.

The `table` here is (column, row), and holds the raw columns of all a regression's variables. A unit
is what has one value of an input: a row, or a group. Its `code` is that value's index.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import softmax

from rung.core.data import Data
from rung.inference.hamiltonian import adapted_step
from rung.models.regression.density import add_multiple, copy_to, log_density, set_slopes
from rung.models.regression.design import Variable
from rung.models.regression.input_model import (
    GapCandidates,
    InputCases,
    InputSampler,
    columns_at,
    model_of,
    move,
    propose,
)
from rung.models.regression.posterior import Filler, RegressionTerms
from rung.models.regression.problem import (
    DensityWorkspace,
    RegressionProblem,
    lies_within,
    padded_copy,
    padded_zeros,
    with_designs,
)
from rung.runtime.compiled import compiled, inner

# An input with a smaller share of gaps has its turn less often, but at least once in so many.
_COMMON = 0.4
_LONGEST_WAIT = 8
_N_CANDIDATES = 5
_TARGET_ACCEPTANCE = 0.7
# Rows that count many cases are split, into at most about so many.
_MOST_SPLIT = 20_000
# The models that fill gaps in new rows are fitted to at most about so many.
_CASES_FOR_FILLERS = 20_000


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
        columns = {id(v): np.flatnonzero(owner == k) for k, v in enumerate(variables)}
        depth = max(each.factors.shape[1] for each in designs)
        factors = []
        for each in designs:
            in_table = np.concatenate([[0], *(columns[id(v)] for v in each.variables)])
            padded = np.pad(each.factors, ((0, 0), (0, depth - each.factors.shape[1])))
            factors.append(in_table[padded])
        centre = np.concatenate([each.centre for each in designs])
        transform = block_diag(*(each.transform for each in designs))
        return cls(variables, owner, np.vstack(factors), centre, transform)

    def designs(self, table: np.ndarray) -> np.ndarray:
        """(column, row), standardised."""
        raw = table[self.factors[:, 0]]
        for factor in self.factors.T[1:]:
            raw *= table[factor]
        raw -= self.centre[:, None]
        return np.asarray(self.transform.T @ raw)


class GapRows(NamedTuple):
    """The rows whose units lack an input, and how the designs there depend on its value."""

    # The rows, each with its unit among those that lack the input, and each unit's number of rows.
    rows: np.ndarray
    unit: np.ndarray
    sizes: np.ndarray
    # The cases in each row. One value stands for all of them, so it is drawn by their mean.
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


class GapSubproblem(NamedTuple):
    """One chain's `problem` of just the rows that lack an input, in which candidates are tried."""

    problem: RegressionProblem
    work: DensityWorkspace
    # The chain's own arrays, of all rows, to which the chosen values go.
    whole_table: np.ndarray
    whole_columns: np.ndarray
    # The same of these rows. The designs of `problem` are views of the `columns`.
    columns: np.ndarray
    table: np.ndarray  # Only the columns that are `needed`.
    raw: np.ndarray  # (product of columns, row)
    column: np.ndarray  # (row,)
    scores: np.ndarray  # (candidate, unit)
    position: np.ndarray
    chosen: np.ndarray  # Each unit's candidate.

    @classmethod
    def of(cls, chain: "Imputation", gaps: GapRows, n_candidates: int) -> "GapSubproblem":
        whole = chain.problem
        rows = gaps.rows
        ends = whole.fine.ends
        columns = padded_zeros((len(chain.columns), len(rows)), np.float32)
        problem = with_designs(whole, columns)._replace(
            run_start=np.searchsorted(rows, whole.run_start),
            fine=whole.fine._replace(
                ends=np.ascontiguousarray(ends[:, rows] if ends.size else ends)
            ),
            weight=whole.weight[rows],
            patterns=np.empty((0, 0)),
            member=np.ascontiguousarray(whole.member[:, rows]),
        )
        shapes = [(len(gaps.needed), len(rows)), (len(gaps.factors), len(rows)), (len(rows),)]
        shapes += [(n_candidates, len(gaps.sizes)), (whole.size,)]
        scratch = [*map(padded_zeros, shapes), np.zeros(len(gaps.sizes), int)]
        work = DensityWorkspace.of(problem)
        return cls(problem, work, chain.table, chain.columns, columns, *scratch)


class _Predictors(NamedTuple):
    """Some `columns` of the table, and how to standardise them."""

    columns: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    def __call__(self, table: np.ndarray) -> np.ndarray:
        return np.asarray((table[self.columns] - self.centre[:, None]) / self.spread[:, None])

    def take(self, which: np.ndarray) -> "_Predictors":
        return _Predictors(*(each[which] for each in self))


class IncompleteInput:
    """What all chains share about one input with gaps. Its turn comes once in `wait` updates."""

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
        self.share = float(self.weight[self.missing].sum() / self.weight.sum())
        self.wait = int(np.clip(_COMMON / max(self.share, 1e-9), 1, _LONGEST_WAIT))
        owners = [k for k, each in enumerate(layout.variables) if each.source == source]
        variables = [layout.variables[k] for k in owners]
        self.model, code = model_of(self.values[self.known], self.weight[self.known], variables)
        self.code = np.zeros(n_units, int)
        self.code[self.known] = code
        self.own = np.flatnonzero(np.isin(layout.owner, owners))
        self.gaps = self._gap_rows(problem, layout, columns_at(variables, self.model.values).T)
        self.means = None
        if self.grouping is not None:
            share = problem.weight / np.bincount(self.unit, problem.weight)[self.unit]
            self.means = sparse.csr_array((share, (self.unit, np.arange(len(self.unit)))))
        features = self.model.features - self.model.features[code].mean(axis=0)
        # Its own mean over the other units of a group can predict it too.
        self.near = [(group, feature) for group in self._coarser(problem) for feature in features.T]

    def _gap_rows(
        self, problem: RegressionProblem, layout: GapLayout, at_values: np.ndarray
    ) -> GapRows:
        rows = np.flatnonzero(~self.known[self.unit])
        unit = np.searchsorted(self.missing, self.unit[rows])
        factors = layout.factors
        transform = layout.transform
        changed = np.flatnonzero(transform[np.isin(factors, self.own).any(axis=1)].any(axis=0))
        raw = np.flatnonzero(transform[:, changed].any(axis=1))
        needed = np.append(self.own, np.setdiff1d(factors[raw], self.own))
        index = np.zeros(len(layout.owner), int)
        index[needed] = np.arange(len(needed))
        within = np.zeros((0, 3), int)
        for component, member in enumerate(problem.member.astype(int)):
            if self.grouping is not None and lies_within(member, self.unit):
                effects, first = np.unique(member[rows], return_index=True)
                own = np.column_stack([effects, unit[first], np.full(len(first), component)])
                within = np.vstack([within, own])
        found = GapRows(
            rows=rows,
            unit=unit,
            sizes=np.bincount(unit),
            cases=problem.weight[rows] if self.grouping is None else np.ones(len(rows)),
            at_values=at_values,
            needed=needed,
            changed=changed,
            factors=index[factors[raw]],
            centre=layout.centre[raw],
            transform=transform[np.ix_(raw, changed)],
            within=within,
            intercepts=within[(problem.loading == 1).all(axis=1)[within[:, 2]]],
        )
        return GapRows(*map(np.ascontiguousarray, found))

    def _coarser(self, problem: RegressionProblem) -> Iterator[np.ndarray]:
        """Each unit's group, in each grouping whose groups hold several units."""
        for group in _groups(problem):
            if lies_within(self.unit, group) and not lies_within(group, self.unit):
                own = np.zeros(len(self.known), int)
                own[self.unit] = group
                yield own

    def _neighbours(self, code: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
        """(predictor, unit): for each of `near`, a feature's mean over the group's other units."""
        found = np.empty((len(self.near), len(code)))
        for out, (group, feature) in zip(found, self.near, strict=True):
            own = feature[code] * counted
            out[:] = np.bincount(group, own)[group] - own
            out /= np.bincount(group)[group]
        return found

    def _by_unit(self, of_rows: np.ndarray) -> np.ndarray:
        return of_rows if self.means is None else np.asarray((self.means @ of_rows.T).T)

    def choose_predictors(self, others: _Predictors, table: np.ndarray) -> None:
        others = others.take(~np.isin(others.columns, self.own))
        offered = np.vstack([self._by_unit(others(table)), self._neighbours(self.code, self.known)])
        chosen = self.model.best_predictors(self.code[self.known], offered[:, self.known])
        is_column = chosen < len(others.columns)
        self.predictors = others.take(chosen[is_column])
        self.near = [self.near[k] for k in chosen[~is_column] - len(others.columns)]

    def cases(self, table: np.ndarray, code: np.ndarray) -> InputCases:
        parts = [self._by_unit(self.predictors(table)), self._neighbours(code)]
        predictors = np.ascontiguousarray(np.concatenate(parts, dtype=np.float32))
        return InputCases(predictors, code, self.weight)


def _groups(problem: RegressionProblem) -> list[np.ndarray]:
    """Each row's group in each grouping, from few groups to many."""
    return [problem.member[k].astype(int) - problem.start[k] for k in np.unique(problem.term_start)]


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


def _standardised(table: np.ndarray) -> _Predictors:
    """The columns that vary. As for effects, a change in one of two values counts as two SDs."""
    low = table.min(axis=1, keepdims=True)
    high = table.max(axis=1, keepdims=True)
    size = np.maximum(np.maximum(high, -low), 1e-150)
    two_valued = ((table == low) | (table == high)).all(axis=1)
    spread = np.where(two_valued, (high - low)[:, 0] / 2, (table / size).std(axis=1) * size[:, 0])
    varies = np.flatnonzero(spread > 1e-13 * size[:, 0])
    return _Predictors(varies, table[varies].mean(axis=1), spread[varies])


def one_case_a_row(data: Data, sources: Sequence[int]) -> Data:
    """InputCases that are counted in one row differ in what they lack, so each gets a row."""
    cases = data.cases * np.isnan(data.x[:, sources]).any(axis=1)
    each = max(cases.sum() / max(_MOST_SPLIT, np.count_nonzero(cases)), 1)
    times = np.maximum(np.ceil(cases / each - 1e-9), 1).astype(int)
    return replace(data, weight=data.weight / times).take(np.repeat(np.arange(len(times)), times))


@dataclass
class _InputState:
    """One chain's `code` for each unit of an input, and its means to draw them anew.

    For an input of groups, `features` sums those of each missing value over `n_turns`.
    """

    input: IncompleteInput
    code: np.ndarray
    sampler: InputSampler
    trial: GapSubproblem
    features: np.ndarray
    angle: float = 1.0
    n_turns: int = 0

    def update(self, rng: np.random.Generator, position: np.ndarray, tuning: bool) -> None:
        missing = self.input.missing
        cases = self.input.cases(self.trial.whole_table, self.code)
        momentum = rng.standard_normal(out=padded_zeros(len(self.sampler.point)))
        surplus = move(self.sampler, cases, self.angle, momentum, rng.random()) - _TARGET_ACCEPTANCE
        if tuning:
            self.angle = float(adapted_step(self.angle, surplus, 0.6, 0, np.pi / 2))
        shape = self.trial.scores.shape
        candidates = GapCandidates(np.empty(shape, int), np.empty(shape), rng.random(shape))
        current = candidates.codes[0]
        current[:] = self.code[missing]
        propose(self.sampler, cases.predictors.take(missing, 1), candidates)
        _choose(self.input.gaps, self.trial, candidates, position)
        self.code[missing] = current
        if self.input.grouping is not None:
            self.features = self.features + self.input.model.features[current]
            self.n_turns += 1


class Imputation:
    """One chain's missing values: raw in its `table`, and in the designs of its `problem`."""

    def __init__(
        self,
        problem: RegressionProblem,
        layout: GapLayout,
        table: np.ndarray,
        starts: Sequence[tuple[IncompleteInput, np.ndarray, InputSampler]],
    ) -> None:
        self.layout = layout
        self.table = padded_copy(table)
        self.columns = padded_copy(layout.designs(table).astype(np.float32))
        self.problem = with_designs(problem, self.columns)
        self.n_updates = 0
        self.states = []
        for each, code, sampler in starts:
            trial = GapSubproblem.of(self, each.gaps, min(_N_CANDIDATES, len(each.model.values)))
            self.states.append(_InputState(each, code.copy(), sampler.copy(), trial, np.zeros(1)))

    @classmethod
    def first(
        cls,
        rng: np.random.Generator,
        problem: RegressionProblem,
        terms: RegressionTerms,
        x: np.ndarray,
        sources: Sequence[int],
    ) -> "Imputation":
        """`x` has the problem's rows. These values take no account of the outcome yet."""
        layout = GapLayout.of(terms)
        x = x.copy()
        inputs = [IncompleteInput(source, x[:, source], problem, layout) for source in sources]
        for each in inputs:
            any_value = rng.choice(each.values[each.known], len(each.values))
            x[:, each.source] = np.where(each.known, each.values, any_value)[each.unit]
        table = np.vstack([np.ones(len(x)), *(each(x).T for each in layout.variables)])
        others = _standardised(table)
        starts = []
        for each in inputs:
            each.choose_predictors(others, table)
            code = each.code.copy()
            code[each.missing] = rng.choice(code[each.known], len(each.missing))
            cases = each.cases(table, code)
            point = each.model.mode(cases.take(each.known))
            p = softmax(each.model.scores(point, cases.predictors[:, each.missing]), axis=0)
            drawn = np.sum(np.cumsum(p, axis=0)[:-1] < rng.random(len(each.missing)), axis=0)
            code[each.missing] = drawn
            table[np.ix_(each.own, each.gaps.rows)] = each.gaps.at_values[:, drawn[each.gaps.unit]]
            starts.append((each, code, InputSampler.of(each.model, cases, point)))
        return cls(problem, layout, table, starts)

    def copy(self) -> "Imputation":
        starts = [(state.input, state.code, state.sampler) for state in self.states]
        return Imputation(self.problem, self.layout, self.table, starts)

    @property
    def largest_share(self) -> float:
        """Of units that lack one input."""
        return max(state.input.share for state in self.states)

    @property
    def cost(self) -> float:
        """Of one `update`, in gradients of one row."""
        return sum((15 * len(state.code) + 3e4) / state.input.wait for state in self.states)

    def update(
        self, rng: np.random.Generator, position: np.ndarray, fine: np.ndarray, tuning: bool = False
    ) -> None:
        """Draws the missing values anew, and with them moves the groups in `position`.

        `fine` has the chain's coordinates of a continuous outcome's levels.
        """
        self.n_updates += 1
        for state in self.states:
            if len(state.input.missing) and (tuning or self.n_updates % state.input.wait == 0):
                state.trial.work.fine[:] = fine
                state.update(rng, position, tuning)


def fillers_of(chains: Sequence[Imputation], originals: Sequence[np.ndarray]) -> Iterator[Filler]:
    """From the chains' last tables. `originals` has each grouping's codes of its known groups.

    A new row comes alone, so these models are fitted to rows, and without their neighbours.
    """
    layout = chains[0].layout
    weight = chains[0].problem.weight
    rows = np.arange(0, len(weight), -(-len(weight) * len(chains) // _CASES_FOR_FILLERS))
    table = np.hstack([each.table[:, rows] for each in chains])
    weight = np.tile(weight[rows] * weight.sum() / (weight[rows].sum() * len(chains)), len(chains))
    for states in zip(*(each.states for each in chains), strict=True):
        given = states[0].input
        code = np.concatenate([each.code[given.unit[rows]] for each in states])
        mode = given.model.mode(InputCases(given.predictors(table), code, weight))
        constants, slopes = given.model.split(mode)
        columns, centre, spread = given.predictors
        weights = np.zeros((len(constants), len(layout.owner)))
        weights[:, columns] = slopes / spread
        weights[:, 0] = constants - weights[:, columns] @ centre
        used = np.unique(layout.owner[columns])
        totals = np.bincount(code, weight, len(weights))
        grouped = given.grouping is not None
        yield Filler(
            given.source,
            given.model.values,
            totals / totals.sum(),
            tuple(layout.variables[k] for k in used),
            np.ascontiguousarray(weights[:, np.isin(layout.owner, [-1, *used])]),
            given.grouping or 0,
            _typical_values(states)[originals[given.grouping or 0]] if grouped else np.zeros(0),
        )


def _typical_values(states: Sequence[_InputState]) -> np.ndarray:
    """Of each group with a gap: its own value, or the nearest to those that the chains gave it.

    The other groups get NaN, since the model has no need to keep their values beside their names.
    """
    given = states[0].input
    values = np.where(given.has_gap, given.values, np.nan)
    if len(given.missing):
        mean = np.mean([each.features / each.n_turns for each in states], axis=0)
        distance = np.sum((mean[:, None] - given.model.features) ** 2, axis=2)
        values[given.missing] = given.model.values[distance.argmin(axis=1)]
    return values


# --------------------------------------------------------------------------------------------------
# Choosing among candidates for an input's missing values, by how well each fits the outcome. They
# come from the input's own model, and one is the present value. Drawing among them in proportion to
# the likelihood leaves the posterior as it is (Andrieu, Doucet and Holenstein, 2010).


@compiled
def _choose(
    gaps: GapRows, trial: GapSubproblem, candidates: GapCandidates, position: np.ndarray
) -> None:
    """Puts each unit's new value first among its `candidates`, and in the chain's arrays."""
    codes, log_weights, uniforms = candidates
    chosen = trial.chosen
    rows = gaps.rows
    for k in range(len(gaps.needed)):
        for i in range(len(rows)):
            trial.table[k, i] = trial.whole_table[gaps.needed[k], rows[i]]
    for k in range(len(trial.columns)):
        for i in range(len(rows)):
            trial.columns[k, i] = trial.whole_columns[k, rows[i]]
    for c in range(len(codes)):
        _fill(gaps, trial, codes[c])
        copy_to(trial.position, position)
        if len(gaps.intercepts):
            _set_scores(gaps, trial, position, c)
            chosen[:] = c
            _shift(gaps, trial, trial.position)
        log_density(trial.problem, trial.work, trial.position, len(position) > 0)
        for i in range(len(rows)):
            log_weights[c, gaps.unit[i]] += trial.work.row_log_likelihood[i] / gaps.cases[i]
        for j in range(len(gaps.within)):
            log_weights[c, gaps.within[j, 1]] += trial.work.group_log_prior[gaps.within[j, 0]]
    for unit in range(len(chosen)):
        chosen[unit] = _drawn(log_weights[:, unit], uniforms[0, unit])
        codes[0, unit] = codes[chosen[unit], unit]
    _shift(gaps, trial, position)
    _fill(gaps, trial, codes[0])
    for i in range(len(rows)):
        for k in range(len(gaps.at_values)):
            trial.whole_table[gaps.needed[k], rows[i]] = trial.table[k, i]
        for k in gaps.changed:
            trial.whole_columns[k, rows[i]] = trial.columns[k, i]


@inner
def _fill(gaps: GapRows, trial: GapSubproblem, code: np.ndarray) -> None:
    """Gives each unit the value of its `code`, in the table and the designs."""
    for k in range(len(gaps.at_values)):
        own = trial.table[k]
        at_values = gaps.at_values[k]
        for i in range(len(own)):
            own[i] = at_values[code[gaps.unit[i]]]
    for k in range(len(gaps.factors)):
        raw = trial.raw[k]
        raw[:] = 1.0
        for factor in gaps.factors[k]:
            values = trial.table[factor]
            for i in range(len(raw)):
                raw[i] *= values[i]
        for i in range(len(raw)):
            raw[i] -= gaps.centre[k]
    for c in range(len(gaps.changed)):
        column = trial.column
        column[:] = 0.0
        for k in range(len(gaps.factors)):
            if gaps.transform[k, c]:
                add_multiple(column, gaps.transform[k, c], trial.raw[k])
        copy_to(trial.columns[gaps.changed[c]], column)


@inner
def _set_scores(gaps: GapRows, trial: GapSubproblem, position: np.ndarray, candidate: int) -> None:
    """Each unit's mean of that part of the score which depends on the input."""
    scores = trial.scores[candidate]
    n_cuts = len(trial.work.cuts)
    scores[:] = 0.0
    set_slopes(trial.problem, trial.work, position)
    for c in gaps.changed:
        for i in range(len(gaps.unit) if c < len(trial.problem.effects) else 0):
            unit = gaps.unit[i]
            scores[unit] += trial.work.slopes[n_cuts + c] * trial.columns[c, i] / gaps.sizes[unit]


@inner
def _shift(gaps: GapRows, trial: GapSubproblem, position: np.ndarray) -> None:
    """Moves the intercepts within each unit against the change that its `chosen` candidate makes.

    A large group's rows fix the sum of its intercept and the input's effect, so neither could move
    alone. The intercept gives way as far as the rows fix it. `density.py` defines the terms.
    """
    work = trial.work
    for j in range(len(gaps.intercepts)):
        effect, unit, component = gaps.intercepts[j]
        rate = work.root[component, component] * work.shrinkage[effect]
        rate *= trial.problem.information[effect]
        change = trial.scores[trial.chosen[unit], unit] - trial.scores[0, unit]
        position[trial.problem.n_shared + effect] -= rate * change


@inner
def _drawn(log_weights: np.ndarray, uniform: float) -> int:
    """An index. The weights are written over. NaN, as where cut points cross, counts as none."""
    top = -np.inf
    total = 0.0
    for log_weight in log_weights:
        top = log_weight if log_weight > top else top
    for c in range(len(log_weights)):
        total += np.exp(log_weights[c] - top) if log_weights[c] > -np.inf else 0.0
        log_weights[c] = total
    for c in range(len(log_weights)):
        if uniform * total < log_weights[c]:
            return c
    return 0
