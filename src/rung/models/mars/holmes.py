"""Holmes's sampler: terms from the prior, and a random walk on a few coefficients.

It shares no move of terms or coefficients with the other samplers, and so is a check of them. A
sweep is a single step: a birth, a death, a replacement, or an update of coefficients alone.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.inference.metropolis import accept_and_adapt, new_tuning
from rung.models.mars.algebra import combine, copy
from rung.models.mars.groups import move_groups
from rung.models.mars.likelihood import add_offset, whole_log_likelihood
from rung.models.mars.priors import (
    coef_penalty,
    draw_coefficient,
    draw_sign,
    fixed_precision,
    is_active,
)
from rung.models.mars.problem import Problem
from rung.models.mars.sampler import Sampler, end_sweep, may_sweep
from rung.models.mars.shared_moves import (
    SharedMoves,
    draw_choices,
    draw_linear_precision,
    draw_rate,
    move_cuts,
    move_noise,
)
from rung.models.mars.state import Prior, Segment, State, Workspace
from rung.models.mars.terms import (
    BIRTH,
    CHANGES,
    DEATH,
    REPLACE,
    TermChange,
    apply_change,
    block_of,
    draw_term,
    holds_its_sign,
    scores_of,
    total_terms,
    uniform_index,
)
from rung.runtime.compiled import compiled, inner

# The kind of step that changes no term.
_UPDATE = REPLACE + 1
# A step also moves the coefficients of up to this many other slots.
_OTHERS_MOVED = 10
# The rate keeps its starting value until this step.
_FIRST_RATE_STEP = 200
_SHARED_MOVES_EVERY = 25


class HolmesMoves(NamedTuple):
    shared: SharedMoves
    tuning: np.ndarray  # For each kind of step. The step size of the last serves them all.
    others: np.ndarray  # (slot,): the slots, with those first whose coefficients a step moves.


@compiled
def _sweep(rng: Generator, space: Workspace, moves: HolmesMoves, segment: Segment) -> None:
    _, prior, state, current, _, _ = space
    log_likelihood = whole_log_likelihood(space, current, state.cuts, state.noise[0])
    while may_sweep(state, segment):
        n_steps = segment.counters[0]["sweeps"]
        if n_steps % _SHARED_MOVES_EVERY == 0:
            # These parameters are not in Holmes's own model.
            move_groups(rng, space, moves.shared.groups)
            _recompute_scores(space)
            draw_choices(rng, prior, state, moves.shared.dirichlet)
            draw_linear_precision(rng, prior, state, current.coef)
            move_cuts(rng, space, moves.shared.cut_tuning)
            log_likelihood = move_noise(rng, space, moves.shared.noise_tuning)
        log_likelihood = _step(rng, space, moves.tuning, moves.others, log_likelihood)
        if n_steps >= _FIRST_RATE_STEP:
            draw_rate(rng, prior, state, current.coef)
        end_sweep(space, segment)


class HolmesSampler(Sampler):
    name = "holmes"
    unit = 100
    kernel = staticmethod(_sweep)
    moves: HolmesMoves

    def __init__(self, problem: Problem, slots: int) -> None:
        super().__init__(problem, slots)
        tuning = new_tuning(*CHANGES[:_UPDATE], "coefficients", target=0.2, gain=0.25)
        self.moves = HolmesMoves(SharedMoves.of(self.space), tuning, np.zeros(slots, int))

    def begin(self, rng: Generator, step_size: float | None) -> None:
        if step_size:
            self.moves.tuning["step"] = step_size
            self.moves.tuning["gain"] = 0

    def adapt(self, rng: Generator) -> None:
        """Its step size is all that adapts, and does so at every step."""

    def growth(self) -> np.ndarray:
        return np.ones(self.problem.n_blocks, int)

    def work_per_sweep(self) -> float:
        problem = self.problem
        width = problem.n_scores // problem.n_blocks
        return 8000.0 + len(problem.rows.weight) * (12 * width + 10 * problem.n_scores)


@inner
def _recompute_scores(space: Workspace) -> None:
    """Steps only add to the scores, so rounding errors would otherwise build up in them."""
    _, prior, state, current, proposed, constants = space
    for score in range(len(current.coef)):
        block = block_of(state.size, current.coef, score)
        eta = current.eta[score]
        coef = current.coef[score]
        active = proposed.coef[score]
        for j in range(state.size[block]):
            active[j] = coef[j] * is_active(prior, j, coef[j])
        combine(state.columns[block], active, state.size[block], 0, eta)
        add_offset(constants, score, 0, eta)
        copy(eta, proposed.eta[score], len(eta))


@inner
def _step(
    rng: Generator, space: Workspace, tuning: np.ndarray, others: np.ndarray, before: float
) -> float:
    """Takes and returns the log likelihood. Before and after, both points have the same scores."""
    _, prior, state, current, proposed, _ = space
    change = _choose_change(rng, prior, state.size)
    kind, block, k, old, adds = change
    step = tuning[_UPDATE]["step"]
    scores = scores_of(state.size, current.coef, block)
    sign = draw_sign(rng, prior.monotone) if kind == BIRTH else current.coef[scores.start, old]
    if adds and not draw_term(rng, space, block, k, sign):
        return before
    log_ratio = 0.0
    if kind in (BIRTH, DEATH):
        fewer = total_terms(state.size, prior.n_fixed) - (kind == DEATH)
        log_ratio = math.log((prior.count_base + prior.count_slope * fewer) / (fewer + 1))
        log_ratio *= 1 if kind == BIRTH else -1

    n_others = _pick_others(rng, k, old, others)
    for score in scores:
        coef = current.coef[score]
        moved = proposed.coef[score]
        eta = proposed.eta[score]
        copy(coef, moved, k)
        for index in range(n_others):
            j = others[index]
            moved[j] += step * rng.standard_normal()
            log_ratio += _log_prior_ratio(prior, state, block, j, moved[j], coef[j])
            was = coef[j] * is_active(prior, j, coef[j])
            _add_column(
                moved[j] * is_active(prior, j, moved[j]) - was, state.columns[block, j], eta
            )
        if old:
            _add_column(-coef[old], state.columns[block, old], eta)
        if kind == BIRTH:
            moved[k] = draw_coefficient(rng, prior.coef_prior, state.rate[0], sign)
        elif kind == REPLACE:
            moved[k] = coef[old] + step * rng.standard_normal()
            log_ratio += _log_prior_ratio(prior, state, block, k, moved[k], coef[old])
            # The reverse move could not bring the old term back under the other sign.
            if moved[k] * coef[old] < 0 and holds_its_sign(prior, state.factors[block, old]):
                log_ratio = -np.inf
        if adds:
            _add_column(moved[k], state.columns[block, k], eta)
    after = whole_log_likelihood(space, proposed, state.cuts, state.noise[0])

    # One step size serves all four kinds, and their joint acceptance rate tunes it.
    tuning[kind]["step"] = step
    accepted = accept_and_adapt(rng, tuning[kind], after - before + log_ratio)
    tuning[_UPDATE]["step"] = tuning[kind]["step"]
    source, target = (proposed.eta, current.eta) if accepted else (current.eta, proposed.eta)
    for score in scores:
        copy(source[score], target[score], source.shape[1])
    if not accepted:
        return before
    for score in scores:
        copy(proposed.coef[score], current.coef[score], k + adds)
    apply_change(state, current.coef, change)
    return after


@inner
def _choose_change(rng: Generator, prior: Prior, sizes: np.ndarray) -> TermChange:
    """One of the four kinds, with an update in place of any that is impossible."""
    n_terms = total_terms(sizes, prior.n_fixed)
    kind = uniform_index(rng, 4)
    if kind in (DEATH, REPLACE) and n_terms > 0:
        block = 0
        old = prior.n_fixed + uniform_index(rng, n_terms)
        while old >= sizes[block]:
            old -= sizes[block] - prior.n_fixed
            block += 1
    else:
        kind = BIRTH if kind == BIRTH and n_terms < prior.max_terms else _UPDATE
        block = uniform_index(rng, len(sizes))
        old = 0
    return TermChange(kind, block, sizes[block], old, kind in (BIRTH, REPLACE))


@inner
def _pick_others(rng: Generator, k: int, old: int, slots: np.ndarray) -> int:
    """Shuffles some slots to the front of `slots`, and says how many. `old` is not among them."""
    for j in range(k):
        slots[j] = j
    available = k
    if old:
        available -= 1
        slots[old] = available
    n_picked = min(available, _OTHERS_MOVED)
    for index in range(n_picked):
        other = index + uniform_index(rng, available - index)
        slots[index], slots[other] = slots[other], slots[index]
    return n_picked


@inner
def _log_prior_ratio(
    prior: Prior, state: State, block: int, slot: int, new: float, old: float
) -> float:
    """That of a `new` coefficient in `slot` to the `old` one."""
    if slot < prior.n_fixed:
        return fixed_precision(prior, state, slot) * (old * old - new * new) / 2
    if new * old < 0 and holds_its_sign(prior, state.factors[block, slot]):
        return -np.inf
    fall = coef_penalty(prior.coef_prior, old) - coef_penalty(prior.coef_prior, new)
    return state.rate[0] * fall


@inner
def _add_column(coef: float, column: np.ndarray, eta: np.ndarray) -> None:
    single = np.float32(coef)
    for i in range(len(eta)):
        eta[i] += single * column[i]
