"""Storing the state as a draw."""

import numpy as np

from rung.models.mars.blocks import scores_of
from rung.models.mars.laws import counts
from rung.models.mars.likelihood import whole_log_likelihood
from rung.models.mars.state import (
    FIRST_ID,
    N_DRAWS,
    N_ENTRIES,
    N_NEW_TERMS,
    NEXT_DRAW,
    SWEEPS,
    THIN,
    Point,
    Prior,
    Record,
    Rows,
    Setup,
    State,
)
from rung.runtime.compiled import inner


@inner
def has_room(state: State, growth: np.ndarray, record: Record) -> bool:
    """Whether a sweep that adds `growth` terms to each block would fit, and then its draw."""
    needed = 0
    for block in range(len(state.size)):
        if state.size[block] + growth[block] >= state.factors.shape[1]:
            return False
        needed += state.size[block] + growth[block]
    cursor = record.cursor
    return cursor[N_DRAWS] < len(record.n_entries) and cursor[N_ENTRIES] + needed <= len(
        record.term
    )


@inner
def end_sweep(
    rows: Rows, prior: Prior, state: State, point: Point, setup: Setup, record: Record
) -> None:
    """Counts a sweep, and stores a draw if one is due."""
    cursor = record.cursor
    cursor[SWEEPS] += 1
    if cursor[SWEEPS] >= cursor[NEXT_DRAW]:
        cursor[NEXT_DRAW] = cursor[SWEEPS] + cursor[THIN]
        log_likelihood = whole_log_likelihood(rows, prior, setup, point, state.cuts, state.noise[0])
        store_draw(prior, state, point.coef, log_likelihood, record)


@inner
def store_draw(
    prior: Prior, state: State, coefs: np.ndarray, log_likelihood: float, record: Record
) -> None:
    """Appends the state to `record`. A term is stored the first time that a draw holds it."""
    cursor = record.cursor
    draw = cursor[N_DRAWS]
    cursor[N_DRAWS] += 1
    record.trace[draw, 0] = log_likelihood
    record.trace[draw, 1] = state.rate[0]
    record.noise[draw] = state.noise[0]
    for cut in range(len(state.cuts)):
        record.cuts[draw, cut] = state.cuts[cut]
    for score in range(len(coefs)):
        record.intercept[draw, score] = coefs[score, 0]
    for block in range(len(state.size)):
        first, last = scores_of(state.size, coefs, block)
        record.n_entries[draw, block] = state.size[block] - 1
        for slot in range(1, state.size[block]):
            if state.term_id[block, slot] < 0:
                state.term_id[block, slot] = cursor[FIRST_ID] + cursor[N_NEW_TERMS]
                for index in range(state.factors.shape[2]):
                    record.factors[cursor[N_NEW_TERMS], index] = state.factors[block, slot, index]
                cursor[N_NEW_TERMS] += 1
            record.term[cursor[N_ENTRIES]] = state.term_id[block, slot]
            for score in range(first, last):
                coef = coefs[score, slot] * state.shift_scale[block, slot, 1]
                coef *= counts(prior, slot, coef)
                record.coef[cursor[N_ENTRIES], score - first] = coef
                record.intercept[draw, score] -= coef * state.shift_scale[block, slot, 0]
            cursor[N_ENTRIES] += 1
