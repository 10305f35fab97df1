"""Moves of all coefficients at once, with the terms held and the surrogate as their guide."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.models.mars.algebra import (
    add_scaled,
    combine,
    copy,
    dot,
    factorise,
    multiply,
    solve_lower,
    solve_upper,
)
from rung.models.mars.blocks import scores_of
from rung.models.mars.dials import RANDOM_WALK_TARGET, decide, dials
from rung.models.mars.guide import Guide
from rung.models.mars.laws import log_rate_prior, stretched_rate
from rung.models.mars.likelihood import adopt, evaluate, whole_log_likelihood
from rung.models.mars.problem import Problem
from rung.models.mars.state import Point, Prior, Rows, Setup, State
from rung.runtime.compiled import inner

# A quarter turn of a Gaussian's orbit gives an independent draw.
_PATH_LENGTH = 1.5
_MAX_LEAPS = 12
_HAMILTONIAN_TARGET = 0.8


class Motion(NamedTuple):
    dials: np.ndarray  # (block,)
    rescale_dial: np.ndarray
    momentum: np.ndarray  # (score, slot)
    velocity: np.ndarray  # (score, slot)

    @classmethod
    def of(cls, problem: Problem, slots: int) -> "Motion":
        own = dials(*["coefficients"] * problem.n_blocks, step=0.4)
        return cls(own, dials("rescale"), *np.zeros((2, problem.n_scores, slots)))


@inner
def hamiltonian(
    rng: Generator,
    rows: Rows,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    guide: Guide,
    motion: Motion,
    block: int,
    log_likelihood: float,
) -> float:
    """Hamiltonian Monte Carlo with the surrogate as mass. Takes and returns the log likelihood."""
    k = state.size[block]
    first, last = scores_of(state.size, point.coef, block)
    dial = motion.dials[block]
    step = dial["step"] = min(dial["step"], 0.8)
    n_leaps = min(int(_PATH_LENGTH / step) + 1, _MAX_LEAPS)
    step *= 0.7 + 0.4 * rng.random()
    log_accept = -log_likelihood
    for score in range(first, last):
        momentum, noise = motion.momentum[score], motion.velocity[score]
        for j in range(k):
            noise[j] = rng.standard_normal()
            momentum[j] = dot(guide.factor[score, j], noise, j + 1)
            coef = trial.coef[score, j] = point.coef[score, j]
            trial.gradient[score, j] = point.gradient[score, j]
            log_accept += (noise[j] ** 2 + guide.precision[score, j] * coef**2) / 2
    new_log_likelihood = log_likelihood
    for leap in range(n_leaps + 1):
        kick = step if 0 < leap < n_leaps else step / 2
        for score in range(first, last):
            momentum, velocity = motion.momentum[score], motion.velocity[score]
            moved, precision = trial.coef[score], guide.precision[score]
            for j in range(k):
                momentum[j] += kick * (trial.gradient[score, j] - precision[j] * moved[j])
            multiply(guide.covariance[score], momentum, k, velocity)
            if leap < n_leaps:
                add_scaled(step, velocity, moved, k)
            else:
                for j in range(k):
                    log_accept -= (momentum[j] * velocity[j] + precision[j] * moved[j] ** 2) / 2
        if leap < n_leaps:
            columns = state.columns[block]
            new_log_likelihood = evaluate(rows, setup, columns, k, trial, first, last)
    log_accept += new_log_likelihood
    if not decide(rng, dial, log_accept, _HAMILTONIAN_TARGET):
        return log_likelihood
    adopt(trial, point, k, first, last)
    return new_log_likelihood


@inner
def rescale(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    guide: Guide,
    motion: Motion,
) -> None:
    """Changes the terms' scale, while the coefficients keep their place in the surrogate.

    It leaves the Cholesky factors up to date.
    """
    dial, n_fixed, noise = motion.rescale_dial[0], prior.n_fixed, state.noise[0]
    log_scale = dial["step"] * rng.standard_normal()
    boost, rate = math.exp(-2 * log_scale), state.rate[0]
    new_rate = stretched_rate(prior.law, rate, math.exp(log_scale))
    log_ratio = log_rate_prior(prior, new_rate) - log_rate_prior(prior, rate)
    for score in range(len(point.coef)):
        block = score * len(state.size) // len(point.coef)
        k, precision = state.size[block], guide.precision[score]
        coef, moved = point.coef[score], trial.coef[score]
        log_ratio += _transport(guide, score, n_fixed, boost, k, coef, moved, motion.momentum[0])
        log_ratio -= (k - n_fixed) * log_scale
        for j in range(k):
            after = moved[j] ** 2 * (boost if j >= n_fixed else 1.0)
            log_ratio += precision[j] * (coef[j] ** 2 - after) / 2
        combine(state.columns[block], moved, k, 0, trial.eta[score])
    log_ratio += whole_log_likelihood(rows, prior, setup, trial, state.cuts, noise)
    log_ratio -= whole_log_likelihood(rows, prior, setup, point, state.cuts, noise)
    if not decide(rng, dial, log_ratio, RANDOM_WALK_TARGET):
        return
    state.rate[0] = new_rate
    for score in range(len(point.coef)):
        k = state.size[score * len(state.size) // len(point.coef)]
        adopt(trial, point, k, score, score + 1)
        for j in range(k):
            guide.precision[score, j] *= boost if j >= n_fixed else 1.0
            copy(guide.spare[score, j], guide.factor[score, j], j + 1)


@inner
def _transport(
    guide: Guide,
    score: int,
    n_fixed: int,
    boost: float,
    k: int,
    coef: np.ndarray,
    moved: np.ndarray,
    centre: np.ndarray,
) -> float:
    """Maps one surrogate posterior onto the other. Returns the log Jacobian."""
    before, after, precision = guide.factor[score], guide.spare[score], guide.precision[score]
    log_jacobian = factorise(guide.gram[score], precision, n_fixed, 1.0, k, before)
    log_jacobian -= factorise(guide.gram[score], precision, n_fixed, boost, k, after)
    copy(guide.pull[score], centre, k)
    copy(guide.pull[score], moved, k)
    solve_lower(before, k, centre)
    solve_lower(after, k, moved)
    add_scaled(-1.0, centre, moved, k)
    for j in range(k):
        add_scaled(coef[j], before[j], moved, j + 1)
    solve_upper(after, k, moved)
    return log_jacobian
