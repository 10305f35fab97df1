"""Choosing among candidates for an input's missing values, by how well each fits the outcome.

The candidates come from the input's own model, and one is the present value. Drawing among them in
proportion to the likelihood leaves the posterior as it is (Andrieu, Doucet and Holenstein, 2010).
"""

from typing import NamedTuple

import numpy as np

from rung.models.regression.density import log_density
from rung.models.regression.gaps import Reach
from rung.models.regression.problem import Problem, Work, spaced, with_designs, work_for
from rung.models.regression.rows import add_multiple
from rung.runtime.compiled import compiled, inner


class Trial(NamedTuple):
    """The `problem` of just the rows that lack an input, whose designs are views of `columns`.

    `table` has the columns of theirs that are `needed`. The rest is scratch: `raw` and `column` for
    each row, `scores` for each candidate and unit, and a `position`.
    """

    problem: Problem
    work: Work
    columns: np.ndarray
    table: np.ndarray
    raw: np.ndarray
    column: np.ndarray
    scores: np.ndarray
    position: np.ndarray

    @classmethod
    def of(cls, whole: Problem, reach: Reach, n_candidates: int) -> "Trial":
        rows, designs = reach.rows, (whole.effects, whole.nominal, whole.scale, whole.loading)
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
        column, out = trial.column, trial.columns[reach.changed[c]]
        column[:] = 0.0
        for k in range(len(reach.factors)):
            if reach.transform[k, c]:
                add_multiple(column, reach.transform[k, c], trial.raw[k])
        for i in range(len(out)):
            out[i] = column[i]


@inner
def _set_scores(reach: Reach, trial: Trial, position: np.ndarray, candidate: int) -> None:
    """Each unit's mean of that part of the score which depends on the input."""
    scores, n_cuts = trial.scores[candidate], len(trial.work.cuts)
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
    top, total = -np.inf, 0.0
    for height in heights:
        top = height if height > top else top
    for c in range(len(heights)):
        total += np.exp(heights[c] - top) if heights[c] > -np.inf else 0.0
        heights[c] = total
    for c in range(len(heights)):
        if uniform * total < heights[c]:
            return c
    return 0
