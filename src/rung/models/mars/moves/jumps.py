"""Births, deaths and changes of terms, guided by the Gaussian surrogate.

Every jump removes a term, adds one, or both, while the other coefficients make room. It is
screened on the surrogate first and only then on the true likelihood (delayed acceptance:
Christen and Fox, 2005). Within a batch, the screen is all.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.models.mars.algebra import copy, dot, row_dot
from rung.models.mars.blocks import scores_of
from rung.models.mars.dials import count, dials, passes
from rung.models.mars.guide import Guide, measure, surrogate
from rung.models.mars.laws import draw_coefficient, draw_precision
from rung.models.mars.likelihood import adopt, evaluate
from rung.models.mars.moves.room import Room, commit, displace, plan_jump, reverse
from rung.models.mars.sketch import Sketch
from rung.models.mars.state import Point, Prior, Rows, Setup, State
from rung.models.mars.terms import (
    BIRTH,
    CHANGES,
    DEATH,
    NUDGE_TARGET,
    REPLACE,
    below,
    pick,
    propose,
)
from rung.runtime.compiled import inlined, inner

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
    k, move = state.size[block], pick(rng, jumps.kinds)
    if move != BIRTH and k == prior.n_fixed:
        return here
    old = 0 if move == BIRTH else prior.n_fixed + below(rng, k - prior.n_fixed)
    adds, dial = move != DEATH, jumps.dials[move]
    log_term_ratio = propose(rng, rows, prior, state, block, old, move, dial["step"], 0.0)
    if log_term_ratio == -np.inf:
        return here

    first, last = scores_of(state.size, point.coef, block)
    columns, log_screen = state.columns[block], log_term_ratio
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

    log_ratio, log_reverse_screen = log_term_ratio, -log_term_ratio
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
    changed[old], changed[k - 1 + adds] = old > 0, True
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
