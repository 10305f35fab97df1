"""How the other coefficients make room when a term leaves or enters, by the surrogate.

docs/mars.md derives the formulas. `old` is the slot of the term that leaves, or 0 for none. A term
that enters is in slot `k`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.models.mars.algebra import add_scaled, copy, dot, fill, multiply
from rung.models.mars.blocks import scores_of
from rung.models.mars.guide import Guide
from rung.models.mars.problem import Problem
from rung.models.mars.sketch import Sketch
from rung.models.mars.state import Point, State
from rung.models.mars.terms import move_term
from rung.runtime.compiled import inlined, inner

_PLAN = np.dtype(
    [(name, "f8") for name in ("new_curvature", "new_mean", "old_curvature", "coupling")]
)


class Room(NamedTuple):
    given: np.ndarray  # (score, slot), for each unit of the new coefficient: u.
    released: np.ndarray  # (score, slot), for each unit of the old one: delta.
    force: np.ndarray  # (score, slot): the slope of the log posterior, G.
    plans: np.ndarray  # (score,)

    @classmethod
    def of(cls, problem: Problem, slots: int) -> "Room":
        given, released, force = np.zeros((3, problem.n_scores, slots))
        return cls(given, released, force, np.zeros(problem.n_scores, _PLAN))


@inlined
def _log_evidence(precision: float, curvature: float, mean: float) -> float:
    """What the surrogate gains from a term, with its coefficient integrated out."""
    return (math.log(precision / curvature) + curvature * mean * mean) / 2


@inlined
def _log_normal(deviation: float, precision: float) -> float:
    return (math.log(precision) - precision * deviation * deviation) / 2


@inner
def plan_jump(
    point: Point,
    guide: Guide,
    room: Room,
    score: int,
    k: int,
    old: int,
    adds: bool,
) -> float:
    """Works out how the coefficients would move. Returns this score's part of the screen."""
    coef, covariance, plan = point.coef[score], guide.covariance[score], room.plans[score]
    given, release = room.given[score], room.released[score]
    force, precision = room.force[score], guide.precision[score]
    plan["old_curvature"] = old_curvature = 1 / covariance[old, old] if old else 0.0
    for j in range(k):
        force[j] = point.gradient[score, j] - precision[j] * coef[j]
        release[j] = covariance[old, j] * old_curvature
    log_screen = plan["coupling"] = 0.0
    if old:
        old_mean = coef[old] + dot(release, force, k) / old_curvature
        log_screen -= _log_evidence(precision[old], old_curvature, old_mean)
    if not adds:
        fill(given, 0.0, k)
        return log_screen
    products = guide.gram[score, k]
    multiply(covariance, products, k, given)
    plan["coupling"] = given[old] * old_curvature
    add_scaled(-given[old], release, given, k)
    plan["new_curvature"] = curvature = precision[k] + max(
        products[k] - dot(given, products, k), 0.0
    )
    slope = point.gradient[score, k] - dot(given, force, k) + coef[old] * plan["coupling"]
    plan["new_mean"] = slope / curvature
    return log_screen + _log_evidence(precision[k], curvature, slope / curvature)


@inner
def displace(
    rng: Generator,
    point: Point,
    trial: Point,
    precision: np.ndarray,
    room: Room,
    score: int,
    k: int,
    old: int,
    adds: bool,
) -> float:
    """Draws the trial coefficients. Returns their log prior ratio less the log proposal density."""
    coef, moved, plan = point.coef[score], trial.coef[score], room.plans[score]
    given, release = room.given[score], room.released[score]
    log_ratio = new = 0.0
    if adds:
        deviation = rng.standard_normal() / math.sqrt(plan["new_curvature"])
        moved[k] = new = plan["new_mean"] + deviation
        log_ratio += _log_normal(new, precision[k]) - _log_normal(deviation, plan["new_curvature"])
    leaving = coef[old]
    for j in range(k):
        moved[j] = coef[j] - leaving * release[j] - new * given[j]
        log_ratio += precision[j] * (coef[j] * coef[j] - moved[j] * moved[j]) / 2
    if old:
        moved[old] = 0.0
        log_ratio -= math.log(precision[old]) / 2
    return log_ratio


@inner
def reverse(
    point: Point,
    trial: Point,
    precision: np.ndarray,
    room: Room,
    score: int,
    k: int,
    old: int,
    adds: bool,
) -> tuple[float, float]:
    """This score's part of the reverse move's screen, and its log proposal density."""
    moved, plan, force = trial.coef[score], room.plans[score], room.force[score]
    for j in range(k + adds):
        force[j] = trial.gradient[score, j] - precision[j] * moved[j]
    log_screen = log_proposal = new = 0.0
    if adds:
        new, curvature = moved[k], plan["new_curvature"]
        mean = new + (force[k] - dot(room.given[score], force, k)) / curvature
        log_screen -= _log_evidence(precision[k], curvature, mean)
    if old:
        curvature = plan["old_curvature"]
        mean = (dot(room.released[score], force, k) + new * plan["coupling"]) / curvature
        log_screen += _log_evidence(precision[old], curvature, mean)
        log_proposal = _log_normal(point.coef[score, old] - mean, curvature)
    return log_screen, log_proposal


@inner
def commit(
    state: State,
    point: Point,
    guide: Guide,
    sketch: Sketch,
    room: Room,
    block: int,
    old: int,
    adds: bool,
) -> None:
    """Updates the surrogate by rank two, then closes the gap that the old term leaves."""
    k = state.size[block]
    size = k + adds
    end = size - 1
    first, last = scores_of(state.size, point.coef, block)
    for score in range(first, last):
        gram, covariance, plan = guide.gram[score], guide.covariance[score], room.plans[score]
        given, release = room.given[score], room.released[score]
        variance = 1 / plan["new_curvature"] if adds else 0.0
        for i in range(k):
            row, gained, lost = covariance[i], variance * given[i], 0.0
            if old:
                lost = release[i] / plan["old_curvature"]
            for j in range(k):
                row[j] += gained * given[j] - lost * release[j]
            covariance[i, k] = covariance[k, i] = -gained
            gram[i, k] = gram[k, i]
        covariance[k, k] = variance
        if old:
            _move_row_and_column(gram, end, old)
            _move_row_and_column(covariance, end, old)
            sampled = sketch.columns[score]
            copy(sampled[end], sampled[old], sampled.shape[1])
            guide.pull[score, old] = guide.pull[score, end]
            guide.precision[score, old] = guide.precision[score, end]
            point.coef[score, old] = point.coef[score, end]
            point.gradient[score, old] = point.gradient[score, end]
    if old:
        move_term(state, block, end, old)
    state.size[block] = end if old else size


@inner
def _move_row_and_column(matrix: np.ndarray, end: int, target: int) -> None:
    corner = matrix[end, end]
    for j in range(end):
        matrix[target, j] = matrix[j, target] = matrix[end, j]
    matrix[target, target] = corner
