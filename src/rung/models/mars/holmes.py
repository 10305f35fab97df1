"""Holmes's sampler: terms from the prior, and a random walk on a few coefficients.

It shares no move with the default sampler, which makes it an independent check of that one.
"""

import math

import numpy as np
from numpy.random import Generator

from rung.models.mars.accept import decide
from rung.models.mars.algebra import combine, copy
from rung.models.mars.blocks import scores_of, total_terms
from rung.models.mars.likelihood import whole_log_likelihood
from rung.models.mars.recording import end_sweep, has_room
from rung.models.mars.scales import draw_choices, draw_precision, draw_rate, move_cuts
from rung.models.mars.state import (
    BIRTH,
    COEFFICIENTS,
    DEATH,
    REPLACE,
    SWEEPS,
    Point,
    Prior,
    Record,
    Rows,
    Scratch,
    State,
    Tuning,
)
from rung.models.mars.terms import below, move_term, propose_new
from rung.runtime.compiled import compiled, inner

_OTHERS_MOVED = 10
_FIRST_RATE_STEP = 200
_TARGET = 0.2
_CHORES_EVERY = 25


@compiled
def run_steps(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    scratch: Scratch,
    tuning: Tuning,
    record: Record,
    until: int,
    stop: np.ndarray,
) -> None:
    """Steps until the count is `until`, room runs out, or another thread sets `stop[0]`."""
    here = whole_log_likelihood(rows, scratch.rows, point, state.cuts, 1.0)
    while record.cursor[SWEEPS] < until and not stop[0] and has_room(state, tuning.n_jumps, record):
        count = record.cursor[SWEEPS]
        if tuning.gain[0]:
            tuning.gain[0] = 0.5 / math.sqrt(count + 10)
        if count % _CHORES_EVERY == 0:
            here = _periodic_updates(rng, rows, prior, state, point, trial, scratch, tuning)
        here = _step(rng, rows, prior, state, point, trial, scratch, tuning, here)
        if count >= _FIRST_RATE_STEP:
            draw_rate(rng, prior, state, point.coef)
        end_sweep(rows, state, point, scratch.rows, record)


@inner
def _periodic_updates(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    scratch: Scratch,
    tuning: Tuning,
) -> float:
    """Recomputes the scores, and updates the parameters that Holmes's own model lacks."""
    for score in range(len(point.coef)):
        block = score * len(state.size) // len(point.coef)
        eta = point.eta[score]
        combine(state.columns[block], point.coef[score], state.size[block], 0, eta)
        copy(eta, trial.eta[score], len(eta))
    draw_choices(rng, prior, state, scratch.tally)
    gain, tuning.gain[0] = tuning.gain[0], tuning.gain[0] * 10
    move_cuts(rng, rows, prior, state.cuts, point, scratch.rows, tuning)
    tuning.gain[0] = gain
    return whole_log_likelihood(rows, scratch.rows, point, state.cuts, 1.0)


@inner
def _choose(rng: Generator, prior: Prior, count: np.ndarray) -> tuple[int, int, int]:
    """The move, its block, and the slot of the term that leaves (0 for none)."""
    n_terms, move = total_terms(count), below(rng, 4)
    if move in (DEATH, REPLACE) and n_terms > 0:
        block, old = 0, 1 + below(rng, n_terms)
        while old >= count[block]:
            old -= count[block] - 1
            block += 1
        return move, block, old
    births = move == BIRTH and n_terms < prior.max_terms
    return BIRTH if births else COEFFICIENTS, below(rng, len(count)), 0


@inner
def _step(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    scratch: Scratch,
    tuning: Tuning,
    log_likelihood: float,
) -> float:
    """One move. `trial.eta` equals `point.eta` before and after."""
    move, block, old = _choose(rng, prior, state.size)
    adds = move in (BIRTH, REPLACE)
    if adds and not propose_new(rng, rows, prior, state, block):
        return log_likelihood
    k, rate, step = state.size[block], state.rate[0], tuning.step[COEFFICIENTS, 0]
    first, last = scores_of(state.size, point.coef, block)
    log_prior_ratio = 0.0
    if move in (BIRTH, DEATH):
        fewer = total_terms(state.size) - (move == DEATH)
        log_prior_ratio = math.log((prior.count_base + prior.count_slope * fewer) / (fewer + 1))
        log_prior_ratio *= 1 if move == BIRTH else -1

    others = scratch.slots[0, 0]
    n_others = _pick_others(rng, k, old, others)
    for score in range(first, last):
        coef, moved, eta = point.coef[score], trial.coef[score], trial.eta[score]
        copy(coef, moved, k)
        for index in range(n_others):
            j = int(others[index])
            moved[j] += step * rng.standard_normal()
            log_prior_ratio += _log_prior(prior, rate, j, moved[j]) - _log_prior(
                prior, rate, j, coef[j]
            )
            _add_column(moved[j] - coef[j], state.columns[block, j], eta)
        if old:
            _add_column(-coef[old], state.columns[block, old], eta)
        if move == BIRTH:
            moved[k] = rng.standard_normal() / math.sqrt(draw_precision(rng, prior, rate))
        elif move == REPLACE:
            moved[k] = coef[old] + step * rng.standard_normal()
            log_prior_ratio += _log_prior(prior, rate, k, moved[k]) - _log_prior(
                prior, rate, k, coef[old]
            )
        if adds:
            _add_column(moved[k], state.columns[block, k], eta)
    new_log_likelihood = whole_log_likelihood(rows, scratch.rows, trial, state.cuts, 1.0)

    # One step size serves all four moves, and their joint acceptance rate tunes it.
    tuning.step[move, 0] = step
    log_accept = new_log_likelihood - log_likelihood + log_prior_ratio
    accepted = decide(rng, tuning, log_accept, move, 0, _TARGET)
    tuning.step[COEFFICIENTS, 0] = tuning.step[move, 0]
    source, target = (trial, point) if accepted else (point, trial)
    for score in range(first, last):
        copy(source.eta[score], target.eta[score], len(rows.weight))
    if not accepted:
        return log_likelihood
    end = k + adds - 1
    for score in range(first, last):
        copy(trial.coef[score], point.coef[score], end + 1)
        if old:
            point.coef[score, old] = point.coef[score, end]
    if old:
        move_term(state, block, end, old)
    state.size[block] = end if old else end + 1
    return new_log_likelihood


@inner
def _pick_others(rng: Generator, k: int, old: int, slots: np.ndarray) -> int:
    """Shuffles up to ten slots to the front of `slots`: the intercept may be one, `old` not."""
    for j in range(k):
        slots[j] = j
    available = k
    if old:
        available -= 1
        slots[old] = available
    n_picked = min(available, _OTHERS_MOVED)
    for index in range(n_picked):
        other = index + below(rng, available - index)
        slots[index], slots[other] = slots[other], slots[index]
    return n_picked


@inner
def _log_prior(prior: Prior, rate: float, slot: int, coef: float) -> float:
    if slot == 0:
        return -prior.intercept_precision * coef * coef / 2
    return -rate * (abs(coef) if prior.laplace else coef * coef / 2)


@inner
def _add_column(coef: float, column: np.ndarray, eta: np.ndarray) -> None:
    single = np.float32(coef)
    for i in range(len(eta)):
        eta[i] += single * column[i]
