"""Births, deaths and changes of terms, guided by the Gaussian surrogate, singly or in batches."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.inference.metropolis import count, decide, dials, passes
from rung.models.mars.algebra import CHUNK, add_scaled, combine, copy, dot, fill, multiply, row_dot
from rung.models.mars.curvature import Guide, Sketch, gather, measure, surrogate
from rung.models.mars.likelihood import (
    adopt,
    draw_coefficient,
    draw_precision,
    evaluate,
    log_likelihood,
)
from rung.models.mars.problem import Problem
from rung.models.mars.state import Point, Prior, Rows, Setup, State
from rung.models.mars.terms import (
    BIRTH,
    CHANGES,
    DEATH,
    NUDGE_TARGET,
    REPLACE,
    Undo,
    below,
    move_term,
    pick,
    propose,
    remember,
    restore,
    scores_of,
)
from rung.runtime.compiled import inlined, inner

# --------------------------------------------------------------------------------------------------
# How the other coefficients make room when a term leaves or enters, by the surrogate.
# docs/mars.md derives the formulas. `old` is the slot of the term that leaves, or 0 for none. A
# term that enters is in slot `k`.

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
    coef = point.coef[score]
    covariance = guide.covariance[score]
    plan = room.plans[score]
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
    coef = point.coef[score]
    moved = trial.coef[score]
    plan = room.plans[score]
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
    moved = trial.coef[score]
    plan = room.plans[score]
    force = room.force[score]
    for j in range(k + adds):
        force[j] = trial.gradient[score, j] - precision[j] * moved[j]
    log_screen = log_proposal = new = 0.0
    if adds:
        new = moved[k]
        curvature = plan["new_curvature"]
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
        gram = guide.gram[score]
        covariance = guide.covariance[score]
        plan = room.plans[score]
        given, release = room.given[score], room.released[score]
        variance = 1 / plan["new_curvature"] if adds else 0.0
        for i in range(k):
            row = covariance[i]
            gained = variance * given[i]
            lost = 0.0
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


# --------------------------------------------------------------------------------------------------
# Births, deaths and changes of terms, guided by the Gaussian surrogate.
# Every jump removes a term, adds one, or both, while the other coefficients make room. It is
# screened on the surrogate first and only then on the true likelihood (delayed acceptance: Christen
# and Fox, 2005). Within a batch, the screen is all.

# The share of each of the `CHANGES`. Reverse moves must match.
_SHARES = (0.15, 0.15, 0.2, 0.1, 0.2, 0.1, 0.1)
_LEAST_LOG_SCREEN = -4.0


class Jumps(NamedTuple):
    dials: np.ndarray  # For each of the `CHANGES`. Only the nudge has a use for its step.
    kinds: np.ndarray  # Their cumulative probabilities.
    number: np.ndarray  # (block,), in a sweep.

    @classmethod
    def of(cls, n_blocks: int) -> "Jumps":
        return cls(dials(*CHANGES, step=0.5), np.cumsum(_SHARES), np.zeros(n_blocks, int))


@inner
def jump(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    sketch: Sketch,
    guide: Guide,
    room: Room,
    jumps: Jumps,
    changed: np.ndarray,
    block: int,
    exact: bool,
    here: float,
) -> float:
    """One attempt in `block`, which marks the slots that it has `changed`.

    If `exact`, it takes and returns the log likelihood. If not, it samples the surrogate, whose
    gradient `point` must hold, and leaves the scores stale.
    """
    k = state.size[block]
    move = pick(rng, jumps.kinds)
    if move != BIRTH and k == prior.n_fixed:
        return here
    old = 0 if move == BIRTH else prior.n_fixed + below(rng, k - prior.n_fixed)
    adds = move != DEATH
    dial = jumps.dials[move]
    log_term_ratio = propose(rng, rows, prior, state, block, old, move, dial["step"], 0.0)
    if log_term_ratio == -np.inf:
        return here

    first, last = scores_of(state.size, point.coef, block)
    columns = state.columns[block]
    log_screen = log_term_ratio
    for score in range(first, last):
        if adds:
            precision = guide.precision[score]
            precision[k] = precision[old]
            if move <= REPLACE:
                coef = draw_coefficient(rng, prior.law, state.rate[0])
                precision[k] = draw_precision(rng, prior.law, state.rate[0], coef)
            measure(guide, sketch, score, k, columns[k])
            if exact:
                slope = row_dot(columns[k], point.slope[score])
            else:
                slope = guide.pull[score, k] - dot(guide.gram[score, k], point.coef[score], k)
            point.gradient[score, k] = slope
        log_screen += plan_jump(point, guide, room, score, k, old, adds)
    log_screen = _bounded(log_screen) if exact else log_screen
    if not passes(rng, log_screen):
        count(dial, False, -NUDGE_TARGET)
        return here

    log_ratio = log_term_ratio
    log_reverse_screen = -log_term_ratio
    for score in range(first, last):
        log_ratio += displace(rng, point, trial, guide.precision[score], room, score, k, old, adds)
    if exact:
        there = evaluate(rows, setup, columns, k + adds, trial, first, last)
        for score in range(first, last):
            screen, proposal = reverse(
                point, trial, guide.precision[score], room, score, k, old, adds
            )
            log_reverse_screen += screen
            log_ratio += proposal
        log_screen_ratio = _bounded(log_reverse_screen) - log_screen
        if not passes(rng, there - here + log_ratio + log_screen_ratio):
            count(dial, False, -NUDGE_TARGET)
            return here
        adopt(trial, point, k + adds, first, last)
        here = there

    count(dial, True, 1 - NUDGE_TARGET)
    changed[old] = old > 0
    changed[k - 1 + adds] = True
    for score in range(first, last):
        copy(trial.coef[score], point.coef[score], k + adds)
    commit(state, point, guide, sketch, room, block, old, adds)
    for score in range(first, first if exact else last):
        surrogate(guide, score, state.size[block], point.coef[score], point.gradient[score])
    return here


@inlined
def _bounded(log_screen: float) -> float:
    """Without a floor, the screen of a great gain's reverse would cancel the gain."""
    return min(log_screen, 0.0) if log_screen > _LEAST_LOG_SCREEN else _LEAST_LOG_SCREEN


# --------------------------------------------------------------------------------------------------
# Many jumps on the surrogate alone, which the true likelihood then accepts or rejects together.
# This is Liu's (2001) surrogate transition. It spares all but one of the passes over the columns.

_TARGET = 0.65
# Shorter batches gain nothing over exact jumps, whose screen knows the true gradient.
_SHORTEST = 8
# So many of the jumps are exact anyway, for the terms that the surrogate describes badly.
_EXACT_SHARE = 0.02
# Where all are exact, each costs more, so a sweep has fewer.
_ALL_EXACT_SHARE = 0.375


class Batch(NamedTuple):
    """What is put back when a batch is rejected."""

    dials: np.ndarray  # (block,); the step is the batch's share of a sweep's jumps.
    size: np.ndarray  # (1,)
    coef: np.ndarray  # (score, slot)
    precision: np.ndarray  # (score, slot)
    pull: np.ndarray  # (score, slot)
    gram: np.ndarray  # (score, slot, slot)
    covariance: np.ndarray  # (score, slot, slot)

    @classmethod
    def of(cls, problem: Problem, slots: int) -> "Batch":
        by_slot = (problem.n_scores // problem.n_blocks, slots)
        own = dials(*["batch"] * problem.n_blocks, gain=2.5)
        return cls(own, np.zeros(1, int), *np.zeros((3, *by_slot)), *np.zeros((2, *by_slot, slots)))


@inlined
def usable_share(batch: Batch, block: int, n_jumps: int) -> float:
    """A batch's share of a sweep's jumps: its dial's step, within bounds."""
    return min(max(batch.dials[block]["step"], _SHORTEST / 2 / n_jumps), 1.0)


@inner
def schedule(batch: Batch, block: int, n_jumps: int) -> tuple[int, int, int]:
    """A sweep's number of exact jumps, its number of batches, and their length."""
    dial = batch.dials[block]
    length = int(usable_share(batch, block, n_jumps) * n_jumps)
    if length < _SHORTEST:  # In warm-up, one batch goes on finding out whether they would pay.
        return int(_ALL_EXACT_SHARE * n_jumps), 1 if dial["gain"] else 0, length
    return 1 + int(_EXACT_SHARE * n_jumps), (n_jumps + length // 2) // length, length


@inner
def open_batch(
    state: State, point: Point, guide: Guide, batch: Batch, undo: Undo, block: int
) -> float:
    """Returns the surrogate's value, and gives `point` its gradient."""
    first, last = scores_of(state.size, point.coef, block)
    k = batch.size[0] = state.size[block]
    remember(state, undo, block)
    total = 0.0
    for score in range(first, last):
        _exchange(point, guide, batch, score, score - first, k, False)
        total += surrogate(guide, score, k, point.coef[score], point.gradient[score])
    return total


@inner
def close_batch(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    sketch: Sketch,
    guide: Guide,
    batch: Batch,
    undo: Undo,
    block: int,
    guessed: float,
    here: float,
) -> float:
    """Takes the surrogate's value and the log likelihood from before. Returns the latter."""
    first, last = scores_of(state.size, point.coef, block)
    k = state.size[block]
    n_rows = len(rows.weight)
    for score in range(first, last):
        guessed -= surrogate(guide, score, k, point.coef[score], point.gradient[score])
        for start in range(0, n_rows, 4 * CHUNK):
            part = trial.eta[score, start : start + 4 * CHUNK]
            combine(state.columns[block], point.coef[score], k, start, part)
    there = log_likelihood(rows, setup, trial, first, last, 0, n_rows)
    if decide(rng, batch.dials[block], there - here + guessed, _TARGET):
        for score in range(first, last):
            copy(trial.eta[score], point.eta[score], n_rows)
        return there
    k = state.size[block] = batch.size[0]
    restore(rows, prior, state, undo, block)
    for score in range(first, last):
        _exchange(point, guide, batch, score, score - first, k, True)
        for slot in range(k):
            if undo.changed[slot]:
                gather(sketch, score, slot, state.columns[block, slot])
    return here


@inner
def _exchange(
    point: Point, guide: Guide, batch: Batch, score: int, own: int, k: int, back: bool
) -> None:
    """Copies one score's arrays into the batch, or `back`."""
    _copy(point.coef[score], batch.coef[own], k, back)
    _copy(guide.precision[score], batch.precision[own], k, back)
    _copy(guide.pull[score], batch.pull[own], k, back)
    for j in range(k):
        _copy(guide.gram[score, j], batch.gram[own, j], k, back)
        _copy(guide.covariance[score, j], batch.covariance[own, j], k, back)


@inner
def _copy(live: np.ndarray, kept: np.ndarray, k: int, back: bool) -> None:
    copy(kept if back else live, live if back else kept, k)
