"""Births, deaths and changes of terms, guided by the Gaussian surrogate.

Every jump removes a term, adds one, or both, while the other coefficients make room. It is
screened on the surrogate first and only then on the true likelihood (delayed acceptance:
Christen and Fox, 2005). docs/mars.md derives the formulas.
"""

import math

import numpy as np
from numpy.random import Generator

from rung.models.mars.accept import passes
from rung.models.mars.algebra import CHUNK, add_scaled, dot, fill, multiply, project, row_dot
from rung.models.mars.blocks import scores_of, total_terms
from rung.models.mars.likelihood import adopt, evaluate
from rung.models.mars.scales import draw_precision
from rung.models.mars.state import (
    BIRTH,
    DEATH,
    REPLACE,
    Guide,
    Point,
    Prior,
    Rows,
    Scratch,
    State,
    Tuning,
)
from rung.models.mars.terms import below, move_term, pick, propose_altered, propose_new
from rung.runtime.compiled import inlined, inner

# Inflates the surrogate's diagonal, so that single precision cannot make it indefinite.
RIDGE = 1 + 1e-5
_LEAST_LOG_SCREEN = -4.0
# Rows of `Scratch.slots`, and columns of `Scratch.plans`.
_ROOM, _RELEASE, _FORCE = range(3)
_NEW_CURVATURE, _NEW_MEAN, _OLD_CURVATURE, _COUPLING = range(4)


@inner
def jump(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    guide: Guide,
    scratch: Scratch,
    tuning: Tuning,
    block: int,
    log_likelihood: float,
) -> float:
    """One attempt in `block`. Takes and returns the current log likelihood."""
    k, move = state.size[block], pick(rng, tuning.jump_kinds)
    if move != BIRTH and k == 1:
        return log_likelihood
    old = 0 if move == BIRTH else 1 + below(rng, k - 1)  # 0 stands for none.
    adds = move != DEATH
    log_term_ratio = _propose(rng, rows, prior, state, block, old, move)
    if log_term_ratio == -np.inf:
        return log_likelihood
    tuning.outcomes[move, 0] += 1

    first, last = scores_of(state.size, point.coef, block)
    columns, log_screen = state.columns[block], log_term_ratio
    for score in range(first, last):
        precision = state.precision[score]
        if adds:
            fresh = move in (BIRTH, REPLACE)
            precision[k] = draw_precision(rng, prior, state.rate[0]) if fresh else precision[old]
            _measure(columns, k, point, guide, scratch.rows[2], score)
        log_screen += _plan(point, guide, scratch, precision, score, k, old, adds)
    log_screen = _bounded(log_screen)
    if not passes(rng, log_screen):
        return log_likelihood

    log_ratio, log_reverse_screen = log_term_ratio, -log_term_ratio
    for score in range(first, last):
        log_ratio += _displace(
            rng, point, trial, scratch, state.precision[score], score, k, old, adds
        )
    new_log_likelihood = evaluate(rows, scratch.rows, columns, k + adds, trial, first, last)
    for score in range(first, last):
        screen, proposal = _reverse(
            point, trial, scratch, state.precision[score], score, k, old, adds
        )
        log_reverse_screen += screen
        log_ratio += proposal
    log_screen_ratio = _bounded(log_reverse_screen) - log_screen
    log_accept = new_log_likelihood - log_likelihood + log_ratio + log_screen_ratio
    if not passes(rng, log_accept):
        return log_likelihood

    tuning.outcomes[move, 1] += 1
    adopt(trial, point, k + adds, first, last)
    _commit(state, point, guide, scratch, block, old, adds)
    return new_log_likelihood


@inlined
def _bounded(log_screen: float) -> float:
    """Without a floor, the screen of a great gain's reverse would cancel the gain."""
    return min(log_screen, 0.0) if log_screen > _LEAST_LOG_SCREEN else _LEAST_LOG_SCREEN


@inlined
def _propose(
    rng: Generator, rows: Rows, prior: Prior, state: State, block: int, old: int, move: int
) -> float:
    """Fills the free slot. Returns the log prior and proposal ratio of the terms alone."""
    n_terms, n_here = total_terms(state.size), state.size[block] - 1
    if move == DEATH:
        return -_log_birth_ratio(prior, n_terms - 1, n_here - 1, len(state.size))
    if move > REPLACE:
        return propose_altered(rng, rows, prior, state, block, old, move)
    full = move == BIRTH and n_terms >= prior.max_terms
    if full or not propose_new(rng, rows, prior, state, block):
        return -np.inf
    return _log_birth_ratio(prior, n_terms, n_here, len(state.size)) if move == BIRTH else 0.0


@inlined
def _log_birth_ratio(prior: Prior, n_terms: int, n_here: int, n_blocks: int) -> float:
    return math.log((prior.count_base + prior.count_slope * n_terms) / (n_blocks * (n_here + 1)))


@inlined
def _log_evidence(precision: float, curvature: float, mean: float) -> float:
    """What the surrogate gains from a term, with its coefficient integrated out."""
    return (math.log(precision / curvature) + curvature * mean * mean) / 2


@inlined
def _log_normal(deviation: float, precision: float) -> float:
    return (math.log(precision) - precision * deviation * deviation) / 2


@inner
def _measure(
    columns: np.ndarray, k: int, point: Point, guide: Guide, weighted: np.ndarray, score: int
) -> None:
    """Fills slot k of the Gram matrix's rows and of the gradient, for the proposed column."""
    column, products = columns[k], guide.gram[score, k]
    fill(products, 0.0, k + 1)
    for start in range(0, len(column), CHUNK):
        part, curvature = column[start : start + CHUNK], guide.curvature[score, start:]
        for i in range(len(part)):
            weighted[i] = part[i] * curvature[i]
        project(columns, k + 1, start, weighted[: len(part)], products)
    products[k] *= RIDGE
    point.gradient[score, k] = row_dot(column, point.slope[score])


@inner
def _plan(
    point: Point,
    guide: Guide,
    scratch: Scratch,
    precision: np.ndarray,
    score: int,
    k: int,
    old: int,
    adds: bool,
) -> float:
    """Works out how the coefficients would move. Returns this score's part of the screen."""
    coef, covariance, plan = point.coef[score], guide.covariance[score], scratch.plans[score]
    room, release = scratch.slots[_ROOM, score], scratch.slots[_RELEASE, score]
    force = scratch.slots[_FORCE, score]
    plan[_OLD_CURVATURE] = old_curvature = 1 / covariance[old, old] if old else 0.0
    for j in range(k):
        force[j] = point.gradient[score, j] - precision[j] * coef[j]
        release[j] = covariance[old, j] * old_curvature
    log_screen = plan[_COUPLING] = 0.0
    if old:
        old_mean = coef[old] + dot(release, force, k) / old_curvature
        log_screen -= _log_evidence(precision[old], old_curvature, old_mean)
    if not adds:
        fill(room, 0.0, k)
        return log_screen
    products = guide.gram[score, k]
    multiply(covariance, products, k, room)
    plan[_COUPLING] = room[old] * old_curvature
    add_scaled(-room[old], release, room, k)
    plan[_NEW_CURVATURE] = curvature = precision[k] + max(products[k] - dot(room, products, k), 0.0)
    slope = point.gradient[score, k] - dot(room, force, k) + coef[old] * plan[_COUPLING]
    plan[_NEW_MEAN] = slope / curvature
    return log_screen + _log_evidence(precision[k], curvature, slope / curvature)


@inner
def _displace(
    rng: Generator,
    point: Point,
    trial: Point,
    scratch: Scratch,
    precision: np.ndarray,
    score: int,
    k: int,
    old: int,
    adds: bool,
) -> float:
    """Draws the trial coefficients. Returns their log prior ratio less the log proposal density."""
    coef, moved, plan = point.coef[score], trial.coef[score], scratch.plans[score]
    room, release = scratch.slots[_ROOM, score], scratch.slots[_RELEASE, score]
    log_ratio = new = 0.0
    if adds:
        deviation = rng.standard_normal() / math.sqrt(plan[_NEW_CURVATURE])
        moved[k] = new = plan[_NEW_MEAN] + deviation
        log_ratio += _log_normal(new, precision[k]) - _log_normal(deviation, plan[_NEW_CURVATURE])
    leaving = coef[old]
    for j in range(k):
        moved[j] = coef[j] - leaving * release[j] - new * room[j]
        log_ratio += precision[j] * (coef[j] * coef[j] - moved[j] * moved[j]) / 2
    if old:
        moved[old] = 0.0
        log_ratio -= math.log(precision[old]) / 2
    return log_ratio


@inner
def _reverse(
    point: Point,
    trial: Point,
    scratch: Scratch,
    precision: np.ndarray,
    score: int,
    k: int,
    old: int,
    adds: bool,
) -> tuple[float, float]:
    """This score's part of the reverse move's screen, and its log proposal density."""
    moved, plan, force = trial.coef[score], scratch.plans[score], scratch.slots[_FORCE, score]
    for j in range(k + adds):
        force[j] = trial.gradient[score, j] - precision[j] * moved[j]
    log_screen = log_proposal = new = 0.0
    if adds:
        new, curvature = moved[k], plan[_NEW_CURVATURE]
        mean = new + (force[k] - dot(scratch.slots[_ROOM, score], force, k)) / curvature
        log_screen -= _log_evidence(precision[k], curvature, mean)
    if old:
        curvature = plan[_OLD_CURVATURE]
        mean = (dot(scratch.slots[_RELEASE, score], force, k) + new * plan[_COUPLING]) / curvature
        log_screen += _log_evidence(precision[old], curvature, mean)
        log_proposal = _log_normal(point.coef[score, old] - mean, curvature)
    return log_screen, log_proposal


@inner
def _commit(
    state: State, point: Point, guide: Guide, scratch: Scratch, block: int, old: int, adds: bool
) -> None:
    """Updates the surrogate by rank two, then closes the gap that the old term leaves."""
    k = state.size[block]
    size = k + adds
    end = size - 1
    first, last = scores_of(state.size, point.coef, block)
    for score in range(first, last):
        gram, covariance, plan = guide.gram[score], guide.covariance[score], scratch.plans[score]
        room, release = scratch.slots[_ROOM, score], scratch.slots[_RELEASE, score]
        variance = 1 / plan[_NEW_CURVATURE] if adds else 0.0
        for i in range(k):
            row, gained, lost = covariance[i], variance * room[i], plan[_OLD_CURVATURE]
            lost = release[i] / lost if old else 0.0
            for j in range(k):
                row[j] += gained * room[j] - lost * release[j]
            covariance[i, k] = covariance[k, i] = -gained
            gram[i, k] = gram[k, i]
        covariance[k, k] = variance
        if adds:
            guide.pull[score, k] = row_dot(state.columns[block, k], guide.response[score])
        if old:
            _move_row_and_column(gram, end, old)
            _move_row_and_column(covariance, end, old)
            guide.pull[score, old] = guide.pull[score, end]
            state.precision[score, old] = state.precision[score, end]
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
