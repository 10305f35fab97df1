"""Holmes's sampler: terms from the prior, and a random walk on a few coefficients.

It shares no move of terms or coefficients with the other samplers, and so is a check of them.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.inference.metropolis import decide, dials
from rung.models.mars.algebra import combine, copy
from rung.models.mars.likelihood import (
    counts,
    draw_sign,
    draw_with_sign,
    fixed_precision,
    log_density,
    whole_log_likelihood,
)
from rung.models.mars.problem import Problem
from rung.models.mars.sampler import Sampler, end_sweep, has_room
from rung.models.mars.shared_moves import (
    ScoreMoves,
    draw_choices,
    draw_linear_precision,
    draw_rate,
    move_cuts,
    move_noise,
)
from rung.models.mars.state import SWEEPS, DrawBuffer, Point, Prior, Rows, Setup, State
from rung.models.mars.terms import (
    BIRTH,
    CHANGES,
    DEATH,
    REPLACE,
    below,
    draw_term,
    holds_its_sign,
    move_term,
    scores_of,
    total_terms,
)
from rung.runtime.compiled import compiled, inner

_UPDATE = REPLACE + 1
_OTHERS_MOVED = 10
_FIRST_RATE_STEP = 200
_TARGET = 0.2
_CHORES_EVERY = 25


class Walk(NamedTuple):
    dials: np.ndarray  # Of births, deaths, replacements and updates, which share one step size.
    others: np.ndarray  # (slot,)


class HolmesSampler(Sampler):
    """A sweep is a single step."""

    name = "holmes"
    unit = 100

    def __init__(self, problem: Problem, slots: int) -> None:
        super().__init__(problem, slots)
        self.link = ScoreMoves.of(problem)
        self.walk = Walk(dials(*CHANGES[:_UPDATE], "coefficients", gain=0.25), np.zeros(slots, int))

    def begin(self, rng: Generator, step_size: float | None) -> None:
        if step_size:
            self.walk.dials["step"] = step_size
            self.walk.dials["gain"] = 0

    def adapt(self, rng: Generator) -> None:
        """Its step size is all that adapts, and does so at every step."""

    def run(self, rng: Generator, record: DrawBuffer, until: int, stop: np.ndarray) -> None:
        given = (rng, self.problem.rows, self.problem.prior, *self.space, self.link, self.tally)
        _run(*given, self.walk, self.growth(), record, until, stop)

    def growth(self) -> np.ndarray:
        return np.ones(self.problem.n_blocks, int)

    def work_per_sweep(self) -> float:
        problem = self.problem
        width = problem.n_scores // problem.n_blocks
        return 8000.0 + len(problem.rows.weight) * (12 * width + 10 * problem.n_scores)


@compiled
def _run(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    link: ScoreMoves,
    tally: np.ndarray,
    walk: Walk,
    growth: np.ndarray,
    record: DrawBuffer,
    until: int,
    stop: np.ndarray,
) -> None:
    here = whole_log_likelihood(rows, prior, setup, point, state.cuts, state.noise[0])
    while record.cursor[SWEEPS] < until and not stop[0] and has_room(state, growth, record):
        count = record.cursor[SWEEPS]
        if count % _CHORES_EVERY == 0:
            _refresh_scores(prior, state, point, trial)
            # These parameters are not in Holmes's own model.
            draw_choices(rng, prior, state, tally)
            draw_linear_precision(rng, prior, state, point.coef)
            move_cuts(rng, rows, prior, state, point, setup, link)
            here = move_noise(rng, rows, prior, state, point, setup, link)
        here = _step(rng, rows, prior, state, point, trial, setup, walk, here)
        if count >= _FIRST_RATE_STEP:
            draw_rate(rng, prior, state, point.coef)
        end_sweep(rows, prior, state, point, setup, record)


@inner
def _refresh_scores(prior: Prior, state: State, point: Point, trial: Point) -> None:
    for score in range(len(point.coef)):
        block = score * len(state.size) // len(point.coef)
        eta = point.eta[score]
        coef = point.coef[score]
        counted = trial.coef[score]
        for j in range(state.size[block]):
            counted[j] = coef[j] * counts(prior, j, coef[j])
        combine(state.columns[block], counted, state.size[block], 0, eta)
        copy(eta, trial.eta[score], len(eta))


@inner
def _choose(rng: Generator, prior: Prior, count: np.ndarray) -> tuple[int, int, int]:
    """The move, its block, and the slot of the term that leaves (0 for none)."""
    n_terms = total_terms(count, prior.n_fixed)
    move = below(rng, 4)
    if move in (DEATH, REPLACE) and n_terms > 0:
        block = 0
        old = prior.n_fixed + below(rng, n_terms)
        while old >= count[block]:
            old -= count[block] - prior.n_fixed
            block += 1
        return move, block, old
    births = move == BIRTH and n_terms < prior.max_terms
    return BIRTH if births else _UPDATE, below(rng, len(count)), 0


@inner
def _step(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    walk: Walk,
    log_likelihood: float,
) -> float:
    """One move. `trial.eta` equals `point.eta` before and after."""
    move, block, old = _choose(rng, prior, state.size)
    adds = move in (BIRTH, REPLACE)
    k = state.size[block]
    step = walk.dials[_UPDATE]["step"]
    others = walk.others
    first, last = scores_of(state.size, point.coef, block)
    sign = draw_sign(rng, prior) if move == BIRTH else point.coef[first, old]
    if adds and not draw_term(rng, rows, prior, state, block, k, sign):
        return log_likelihood
    log_prior_ratio = 0.0
    if move in (BIRTH, DEATH):
        fewer = total_terms(state.size, prior.n_fixed) - (move == DEATH)
        log_prior_ratio = math.log((prior.count_base + prior.count_slope * fewer) / (fewer + 1))
        log_prior_ratio *= 1 if move == BIRTH else -1

    n_others = _pick_others(rng, k, old, others)
    for score in range(first, last):
        coef = point.coef[score]
        moved = trial.coef[score]
        eta = trial.eta[score]
        copy(coef, moved, k)
        for index in range(n_others):
            j = others[index]
            moved[j] += step * rng.standard_normal()
            log_prior_ratio += _log_prior_ratio(prior, state, block, j, moved[j], coef[j])
            change = moved[j] * counts(prior, j, moved[j]) - coef[j] * counts(prior, j, coef[j])
            _add_column(change, state.columns[block, j], eta)
        if old:
            _add_column(-coef[old], state.columns[block, old], eta)
        if move == BIRTH:
            moved[k] = draw_with_sign(rng, prior.law, state.rate[0], sign)
        elif move == REPLACE:
            moved[k] = coef[old] + step * rng.standard_normal()
            log_prior_ratio += _log_prior_ratio(prior, state, block, k, moved[k], coef[old])
            # The reverse move could not bring the old term back under the other sign.
            if moved[k] * coef[old] < 0 and holds_its_sign(prior, state.factors[block, old]):
                log_prior_ratio = -np.inf
        if adds:
            _add_column(moved[k], state.columns[block, k], eta)
    new_log_likelihood = whole_log_likelihood(rows, prior, setup, trial, state.cuts, state.noise[0])

    # One step size serves all four moves, and their joint acceptance rate tunes it.
    walk.dials[move]["step"] = step
    log_accept = new_log_likelihood - log_likelihood + log_prior_ratio
    accepted = decide(rng, walk.dials[move], log_accept, _TARGET)
    walk.dials[_UPDATE]["step"] = walk.dials[move]["step"]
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
    """Shuffles up to ten slots to the front of `slots`: fixed ones may be among them, `old` not."""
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
def _log_prior_ratio(
    prior: Prior, state: State, block: int, slot: int, new: float, old: float
) -> float:
    if slot < prior.n_fixed:
        return fixed_precision(prior, state, slot) * (old * old - new * new) / 2
    if new * old < 0 and holds_its_sign(prior, state.factors[block, slot]):
        return -np.inf
    return log_density(prior.law, state.rate[0], new) - log_density(prior.law, state.rate[0], old)


@inner
def _add_column(coef: float, column: np.ndarray, eta: np.ndarray) -> None:
    single = np.float32(coef)
    for i in range(len(eta)):
        eta[i] += single * column[i]
