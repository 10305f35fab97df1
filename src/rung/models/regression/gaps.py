"""Where an input's gaps lie, what predicts them, and which columns of the designs they reach.

The table here is (column, row), and holds the raw columns of all a regression's variables.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from rung.models.regression.design import Variable
from rung.models.regression.input_model import (
    Cases,
    InputModel,
    columns_at,
    most_telling,
    support_of,
)
from rung.models.regression.posterior import Terms
from rung.models.regression.problem import Problem, lies_within

# An input with a smaller share of gaps has its turn less often, but at least once in so many.
_COMMON, _LONGEST_WAIT = 0.4, 8


class Layout(NamedTuple):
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
    def of(cls, terms: Terms) -> "Layout":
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

    def __init__(self, source: int, values: np.ndarray, problem: Problem, layout: Layout) -> None:
        self.source = source
        self.grouping, self.unit = _units(problem, values)
        n_units, known = self.unit.max() + 1, ~np.isnan(values)
        self.values = np.full(n_units, np.nan)
        self.values[self.unit[known]] = values[known]
        self.known = ~np.isnan(self.values)
        self.has_gap = np.bincount(self.unit, ~known) > 0
        self.missing = np.flatnonzero(~self.known)
        self.weight = problem.weight if self.grouping is None else np.ones(n_units)
        share = self.weight[self.missing].sum() / self.weight.sum()
        self.share, self.wait = (
            float(share),
            int(np.clip(_COMMON / max(share, 1e-9), 1, _LONGEST_WAIT)),
        )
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

    def _reach(self, problem: Problem, layout: Layout, at_values: np.ndarray) -> Reach:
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

    def _coarser(self, problem: Problem) -> Iterator[np.ndarray]:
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


def _groups(problem: Problem) -> list[np.ndarray]:
    """Each row's group in each grouping, from few groups to many."""
    return [problem.member[k].astype(int) - problem.start[k] for k in np.unique(problem.leader)]


def _units(problem: Problem, values: np.ndarray) -> tuple[int | None, np.ndarray]:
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
