"""The default sampler's sweep."""

import math

import numpy as np
from numpy.random import Generator

from rung.models.mars.algebra import invert
from rung.models.mars.blocks import scores_of
from rung.models.mars.coefficients import hamiltonian, move_scale
from rung.models.mars.jumps import jump
from rung.models.mars.likelihood import against_rest, evaluate, log_likelihood
from rung.models.mars.recording import end_sweep, has_room
from rung.models.mars.scales import draw_choices, draw_precisions, draw_rate, move_cuts
from rung.models.mars.state import (
    RESCALE,
    SOFTMAX,
    STRETCH,
    SWEEPS,
    Guide,
    Point,
    Prior,
    Record,
    Rows,
    Scratch,
    State,
    Tuning,
)
from rung.models.mars.vector_math import ONE, ZERO, larger
from rung.runtime.compiled import compiled, inner

_SLOPE_STEP = np.float32(0.05)


@compiled
def run_sweeps(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    guide: Guide,
    scratch: Scratch,
    tuning: Tuning,
    record: Record,
    until: int,
    stop: np.ndarray,
) -> None:
    """Sweeps until the count is `until`, room runs out, or another thread sets `stop[0]`."""
    while record.cursor[SWEEPS] < until and has_room(state, tuning.n_jumps, record):
        if tuning.gain[0]:
            tuning.gain[0] = 1.5 / math.sqrt(record.cursor[SWEEPS] + 2)
        draw_choices(rng, prior, state, scratch.tally)
        draw_rate(rng, prior, state, point.coef)
        draw_precisions(rng, prior, state, point.coef)
        for _ in range(min(len(state.cuts), 4)):
            move_cuts(rng, rows, prior, state.cuts, point, scratch.rows, tuning)
        for move in (STRETCH, RESCALE):
            move_scale(rng, rows, prior, state, point, trial, guide, scratch, tuning, move)
        for block in range(len(state.size)):
            here = _enter_block(rows, state, point, guide, scratch.rows, block)
            here = hamiltonian(rng, rows, state, point, trial, guide, scratch, tuning, block, here)
            for _ in range(tuning.n_jumps[block]):
                if stop[0]:
                    return
                here = jump(
                    rng, rows, prior, state, point, trial, guide, scratch, tuning, block, here
                )
            if tuning.gain[0]:
                first, last = scores_of(state.size, point.coef, block)
                for score in range(first, last):
                    _add_curvature(rows, point, trial, scratch.rows, tuning.row_sums, score)
        end_sweep(rows, state, point, scratch.rows, record)


@inner
def _enter_block(
    rows: Rows, state: State, point: Point, guide: Guide, setup: np.ndarray, block: int
) -> float:
    """Brings a block's covariance and gradient up to date. Returns its log likelihood."""
    k = state.size[block]
    first, last = scores_of(state.size, point.coef, block)
    if len(state.size) > 1:
        against_rest(rows, setup, point.eta, first)
    for score in range(first, last):
        invert(guide.factor[0, score], k, guide.factor[1, score], guide.covariance[score])
    return evaluate(rows, setup, state.columns[block], k, point, first, last)


@inner
def _add_curvature(
    rows: Rows, point: Point, trial: Point, setup: np.ndarray, sums: np.ndarray, score: int
) -> None:
    """Adds each row's curvature and working response to the sums that make the next surrogate."""
    eta, slope, curvature = point.eta[score], point.slope[score], trial.slope[score]
    if rows.family == SOFTMAX:
        for i in range(len(eta)):
            miss = abs(slope[i])
            curvature[i] = miss * (ONE - miss / larger(rows.weight[i], np.float32(1e-30)))
    else:
        for i in range(len(eta)):
            trial.eta[score, i] = eta[i] + _SLOPE_STEP
        log_likelihood(rows, setup, trial, score, score + 1, 0, len(eta))
        for i in range(len(eta)):
            curvature[i] = (slope[i] - curvature[i]) / _SLOPE_STEP
    for i in range(len(eta)):
        sums[0, score, i] += larger(curvature[i], ZERO)
        sums[1, score, i] += larger(curvature[i], ZERO) * eta[i] + slope[i]
