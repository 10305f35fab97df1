"""From a position to the groups' effects, with their prior and the way back for the gradient.

A group's effects are `root` times standard normal innovations. Take one component, whose own entry
in `root` is t, and a group with information a. The earlier components make m `expected` of it, and
the intercepts of the groups that it lies within add up to the `offset` o. With the `shrinkage`
h = 1 / sqrt(1 + t^2 a), the group's coordinate v stands for

    innovation = h v - t a h^2 (m + o),    effect = m + t innovation.

So v is the innovation where the rows say little, and the effect plus the offset where they say
much. Either way its spread hardly depends on t (Papaspiliopoulos, Roberts and Skold, 2007).
"""

import numpy as np

from rung.models.regression.priors import GROUP_SD_MEAN, LKJ_SHAPE
from rung.models.regression.problem import Problem, Work
from rung.models.regression.rows import add_multiple, dot
from rung.runtime.compiled import inlined, inner


@inlined
def _groups(problem: Problem, component: int) -> slice:
    return slice(problem.start[component], problem.start[component] + problem.n_groups[component])


@inlined
def _softplus(x: float) -> float:
    return max(x, 0.0) + np.log1p(np.exp(-abs(x)))


@inlined
def _tilts(problem: Problem, component: int) -> slice:
    """With a 1 after them, the parameters there point along its row of the root."""
    start = problem.correlation_start[component]
    return slice(start, start + component - problem.leader[component])


@inner
def set_effects(problem: Problem, work: Work, position: np.ndarray, full: bool) -> float:
    """Gives the log prior of all that belongs to groups, with its Jacobian, if `full`."""
    total = 0.0
    for component in range(len(problem.start)):
        leader, softness = problem.leader[component], problem.softness[component]
        raw = position[len(problem.precision) + component] / softness
        sd, tilts = softness * _softplus(raw), position[_tilts(problem, component)]
        norm = np.sqrt(1.0 + dot(tilts, tilts))
        total -= sd / GROUP_SD_MEAN + _softplus(-raw)
        total -= (problem.block_size[component] + 2 * LKJ_SHAPE - 1) * np.log(norm)
        own = work.root[component, component] = sd / norm
        groups = _groups(problem, component)
        expected = work.expected[groups]
        expected[:] = 0.0
        for k in range(len(tilts)):
            work.root[component, leader + k] = own * tilts[k]
            add_multiple(expected, own * tilts[k], work.innovation[_groups(problem, leader + k)])
        coordinate = position[problem.n_shared :][groups]
        information = problem.information[groups]
        shrinkage = work.shrinkage[groups]
        innovation = work.innovation[groups]
        effect = work.effect[groups]
        offset, parent = work.offset[groups], problem.parent[groups]
        for j in range(len(parent) if len(parent) and parent[0] >= 0 else 0):
            offset[j] = work.offset[parent[j]] + work.effect[parent[j]]
        for j in range(len(effect)):
            shrinkage[j] = 1.0 / np.sqrt(1.0 + own * own * information[j])
        for j in range(len(effect)):
            h, given = shrinkage[j], expected[j] + offset[j]
            innovation[j] = h * (coordinate[j] - own * information[j] * h * given)
            effect[j] = expected[j] + own * innovation[j]
    if full:
        for j in range(len(work.effect)):
            work.group_term[j] = np.log(work.shrinkage[j]) - work.innovation[j] ** 2 / 2
            total += work.group_term[j]
    return total


@inner
def pull_back(problem: Problem, work: Work, position: np.ndarray) -> None:
    """From the rows' gradient in the effects, to the posterior's in the position."""
    for component in range(len(problem.start) - 1, -1, -1):
        _through_effects(problem, work, position, component)
        _through_root(problem, work, position, component)


@inner
def _through_effects(problem: Problem, work: Work, position: np.ndarray, component: int) -> None:
    own, groups = work.root[component, component], _groups(problem, component)
    coordinate = position[problem.n_shared :][groups]
    information = problem.information[groups]
    shrinkage = work.shrinkage[groups]
    innovation = work.innovation[groups]
    expected = work.expected[groups]
    by_effect = work.effect_gradient[groups]
    by_later = work.innovation_gradient[groups]
    by_coordinate = work.gradient[problem.n_shared :][groups]
    offset, parent = work.offset[groups], problem.parent[groups]
    by_own = 0.0
    for j in range(len(coordinate)):
        h = shrinkage[j]
        known = information[j] * h * h
        by_innovation = by_later[j] - innovation[j] + own * by_effect[j]
        moves = own * h * coordinate[j] + (2 * h * h - 1) * (expected[j] + offset[j])
        by_own += by_effect[j] * innovation[j] - known * (by_innovation * moves + own)
        by_coordinate[j] = h * by_innovation
    work.root_gradient[component, component] = by_own
    by_offset = work.offset_gradient[groups]
    for j in range(len(parent) if parent[0] >= 0 else 0):
        pull = by_offset[j] - own * information[j] * shrinkage[j] * by_coordinate[j]
        work.offset_gradient[parent[j]] += pull
        work.effect_gradient[parent[j]] += pull
    if component > problem.leader[component]:
        by_expected = by_effect  # Written over, since it is not needed again.
        for j in range(len(coordinate)):
            by_expected[j] -= own * information[j] * shrinkage[j] * by_coordinate[j]
        for earlier in range(problem.leader[component], component):
            theirs = work.innovation[_groups(problem, earlier)]
            work.root_gradient[component, earlier] = dot(by_expected, theirs)
            out = work.innovation_gradient[_groups(problem, earlier)]
            add_multiple(out, work.root[component, earlier], by_expected)


@inner
def _through_root(problem: Problem, work: Work, position: np.ndarray, component: int) -> None:
    leader, place = problem.leader[component], len(problem.precision) + component
    tilts, by_root = position[_tilts(problem, component)], work.root_gradient[component]
    square = 1.0 + dot(tilts, tilts)
    along = by_root[component] + dot(tilts, by_root[leader:])
    rate = 1.0 / (1.0 + np.exp(-position[place] / problem.softness[component]))
    by_sd = along / np.sqrt(square) - 1 / GROUP_SD_MEAN
    work.gradient[place] = by_sd * rate + (1 - rate) / problem.softness[component]
    own, power = work.root[component, component], problem.block_size[component] + 2 * LKJ_SHAPE - 1
    for k in range(len(tilts)):
        pull = own * by_root[leader + k] - (own * along + power) * tilts[k] / square
        work.gradient[problem.correlation_start[component] + k] = pull
