"""Changes of one term that leave the other terms alone, and so cost no pass over the columns.

Crossing renews the weak terms. These move the knots and inputs of the strong ones, whose
coefficients never come near zero, and change the number of terms.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.models.mars.algebra import copy, row_dot
from rung.models.mars.dials import decide, dials
from rung.models.mars.laws import draw_sign, draw_with_sign
from rung.models.mars.likelihood import log_likelihood
from rung.models.mars.problem import Problem
from rung.models.mars.sketch import Means
from rung.models.mars.state import Point, Prior, Rows, Setup, State
from rung.models.mars.terms import (
    BIRTH,
    CHANGES,
    DEATH,
    NUDGE_TARGET,
    below,
    move_term,
    pick,
    propose,
)
from rung.models.mars.workspace import aligned
from rung.runtime.compiled import inner

# The share of each of the `CHANGES` among those that keep the number of terms.
_SHARES = (0, 0, 0, 0.4, 0.4, 0.1, 0.1)
# One tweak in so many is a birth or a death.
RESIZE_EVERY = 5


class Tweaks(NamedTuple):
    dials: np.ndarray  # For each of the `CHANGES`. Only the nudge has a use for its step.
    kinds: np.ndarray  # Their cumulative probabilities.
    number: np.ndarray  # (block,), after each path.
    share: np.ndarray  # (block, row), of the curvature.
    sizes: np.ndarray  # (slot,): the cumulative probabilities of altering each term.

    @classmethod
    def of(cls, problem: Problem, slots: int) -> "Tweaks":
        share = aligned(problem.n_blocks, len(problem.rows.weight))
        number = np.zeros(problem.n_blocks, int)
        return cls(dials(*CHANGES, step=0.5), np.cumsum(_SHARES), number, share, np.zeros(slots))

    def adapt(self, means: Means) -> None:
        self.share[:] = means.curvature / (means.curvature.sum(axis=1, keepdims=True) + 1e-3)


@inner
def tweak_terms(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    tweaks: Tweaks,
    block: int,
    here: float,
    stop: np.ndarray,
) -> None:
    """In a block of one score, whose log likelihood is `here`. Leaves its slopes stale."""
    coef, columns, n_fixed = point.coef[block], state.columns[block], prior.n_fixed
    # An alteration changes no term's coefficient, so terms may be picked by their sizes.
    sizes, total = tweaks.sizes[: state.size[block] - n_fixed], 0.0
    for j in range(len(sizes)):
        sizes[j] = total = total + abs(coef[n_fixed + j]) + 1e-100
    for j in range(len(sizes)):
        sizes[j] /= total
    for left in range(tweaks.number[block], 0, -1):
        k, resizing = state.size[block], left <= tweaks.number[block] // RESIZE_EVERY
        move = BIRTH + below(rng, 2) if resizing else pick(rng, tweaks.kinds)
        dial = tweaks.dials[move]
        if stop[0] or (move != BIRTH and k == n_fixed):
            continue
        old = n_fixed + (below(rng, k - n_fixed) if resizing else pick(rng, sizes))
        sign = draw_sign(rng, prior) if move == BIRTH else coef[old]
        log_ratio = propose(rng, rows, prior, state, block, old, move, dial["step"], sign)
        if log_ratio == -np.inf:
            continue
        if move == BIRTH:
            coef[k] = draw_with_sign(rng, prior.law, state.rate[0], sign)
        leaving = 0.0 if move == BIRTH else coef[old]
        entering = 0.0 if move == DEATH else coef[old]
        if move == BIRTH:
            old, entering = k, coef[k]
        new = old if move == DEATH else k
        shift = _exchange(
            leaving, columns[old], entering, columns[new], tweaks.share[block], point, trial, block
        )
        log_ratio += prior.intercept_precision * (coef[0] ** 2 - (coef[0] - shift) ** 2) / 2
        there = log_likelihood(rows, setup, trial, block, block + 1, 0, len(rows.weight))
        if decide(rng, dial, there - here + log_ratio, NUDGE_TARGET):
            here, coef[0] = there, coef[0] - shift
            copy(trial.eta[block], point.eta[block], len(rows.weight))
            state.size[block] += (move == BIRTH) - (move == DEATH)
            if move != BIRTH:
                move_term(state, block, k - 1 if move == DEATH else k, old)
                coef[old] = coef[k - 1] if move == DEATH else coef[old]


@inner
def _exchange(
    leaving: float,
    old: np.ndarray,
    entering: float,
    new: np.ndarray,
    share: np.ndarray,
    point: Point,
    trial: Point,
    score: int,
) -> float:
    """Fills in the trial scores, less their mean change, which the intercept must give up."""
    before, after = point.eta[score], trial.eta[score]
    for i in range(len(after)):
        after[i] = np.float32(entering) * new[i] - np.float32(leaving) * old[i]
    shift = row_dot(after, share)
    for i in range(len(after)):
        after[i] += before[i] - np.float32(shift)
    return shift
