"""Moves of all coefficients at once, with the terms held."""

import math

import numpy as np
from numpy.random import Generator

from rung.models.mars.accept import RANDOM_WALK_TARGET, decide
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
from rung.models.mars.likelihood import adopt, evaluate, place_cut, whole_log_likelihood
from rung.models.mars.state import (
    COEFFICIENTS,
    RESCALE,
    STRETCH,
    Guide,
    Point,
    Prior,
    Rows,
    Scratch,
    State,
    Tuning,
)
from rung.runtime.compiled import inner

# A quarter turn of a Gaussian's orbit gives an independent draw.
_PATH_LENGTH = 1.5
_MAX_LEAPS = 12
_HAMILTONIAN_TARGET = 0.8


@inner
def hamiltonian(
    rng: Generator,
    rows: Rows,
    state: State,
    point: Point,
    trial: Point,
    guide: Guide,
    scratch: Scratch,
    tuning: Tuning,
    block: int,
    log_likelihood: float,
) -> float:
    """Hamiltonian Monte Carlo with the surrogate as mass. Takes and returns the log likelihood."""
    k = state.size[block]
    first, last = scores_of(state.size, point.coef, block)
    step = tuning.step[COEFFICIENTS, block] = min(tuning.step[COEFFICIENTS, block], 0.8)
    n_leaps = min(int(_PATH_LENGTH / step) + 1, _MAX_LEAPS)
    step *= 0.7 + 0.4 * rng.random()
    log_accept = -log_likelihood
    for score in range(first, last):
        momentum, noise = scratch.slots[0, score], scratch.slots[1, score]
        for j in range(k):
            noise[j] = rng.standard_normal()
            momentum[j] = dot(guide.factor[0, score, j], noise, j + 1)
            coef = trial.coef[score, j] = point.coef[score, j]
            trial.gradient[score, j] = point.gradient[score, j]
            log_accept += (noise[j] ** 2 + state.precision[score, j] * coef**2) / 2
    new_log_likelihood = log_likelihood
    for leap in range(n_leaps + 1):
        kick = step if 0 < leap < n_leaps else step / 2
        for score in range(first, last):
            momentum, velocity = scratch.slots[0, score], scratch.slots[1, score]
            moved, precision = trial.coef[score], state.precision[score]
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
            new_log_likelihood = evaluate(rows, scratch.rows, columns, k, trial, first, last)
    log_accept += new_log_likelihood
    if not decide(rng, tuning, log_accept, COEFFICIENTS, block, _HAMILTONIAN_TARGET):
        return log_likelihood
    adopt(trial, point, k, first, last)
    return new_log_likelihood


@inner
def move_scale(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    guide: Guide,
    scratch: Scratch,
    tuning: Tuning,
    move: int,
) -> None:
    """Changes the prior's scale, and carries the coefficients along.

    Given the coefficients the scale is nearly fixed, so Gibbs steps alone would crawl. STRETCH
    multiplies coefficients and cut points alike, which suits classes that nearly separate.
    RESCALE keeps their standardised place in the surrogate posterior, and leaves the Cholesky
    factors up to date.
    """
    log_scale = tuning.step[move, 0] * rng.standard_normal()
    scale, cuts = math.exp(log_scale), state.cuts
    boost, stretch = 1 / (scale * scale), scale if move == STRETCH else 1.0
    rate, new_rate = state.rate[0], state.rate[0] * (1 / scale if prior.laplace else boost)
    log_prior_ratio = prior.rate_shape * math.log(new_rate / rate)
    log_prior_ratio -= prior.rate_rate * (new_rate - rate)
    log_prior_ratio += prior.cut_precision * (1 - stretch**2) * dot(cuts, cuts, len(cuts)) / 2
    log_jacobian = len(cuts) * math.log(stretch)
    for score in range(len(point.coef)):
        block = score * len(state.size) // len(point.coef)
        k, precision = state.size[block], state.precision[score]
        coef, moved = point.coef[score], trial.coef[score]
        if move == STRETCH:
            for j in range(k):
                moved[j] = scale * coef[j]
            log_jacobian += k * log_scale
        else:
            log_jacobian += _transport(guide, score, precision, boost, k, coef, moved, scratch)
        log_prior_ratio -= (k - 1) * log_scale
        for j in range(k):
            after = moved[j] ** 2 * (boost if j else 1.0)
            log_prior_ratio += precision[j] * (coef[j] ** 2 - after) / 2
        combine(state.columns[block], moved, k, 0, trial.eta[score])
    log_likelihood_ratio = whole_log_likelihood(rows, scratch.rows, trial, cuts, stretch)
    log_likelihood_ratio -= whole_log_likelihood(rows, scratch.rows, point, cuts, 1.0)
    log_accept = log_likelihood_ratio + log_prior_ratio + log_jacobian
    if not decide(rng, tuning, log_accept, move, 0, RANDOM_WALK_TARGET):
        return
    state.rate[0] = new_rate
    for cut in range(len(cuts)):
        cuts[cut] *= stretch
        place_cut(rows, scratch.rows, cut, cuts[cut])
    for score in range(len(point.coef)):
        k = state.size[score * len(state.size) // len(point.coef)]
        adopt(trial, point, k, score, score + 1)
        for j in range(1, k):
            state.precision[score, j] *= boost
        for j in range(k if move == RESCALE else 0):
            copy(guide.factor[1, score, j], guide.factor[0, score, j], j + 1)


@inner
def _transport(
    guide: Guide,
    score: int,
    precision: np.ndarray,
    boost: float,
    k: int,
    coef: np.ndarray,
    moved: np.ndarray,
    scratch: Scratch,
) -> float:
    """Maps one surrogate posterior onto the other. Returns the log Jacobian."""
    before, after = guide.factor[0, score], guide.factor[1, score]
    log_jacobian = factorise(guide.gram[score], precision, 1.0, k, before)
    log_jacobian -= factorise(guide.gram[score], precision, boost, k, after)
    centre = scratch.slots[0, score]
    copy(guide.pull[score], centre, k)
    copy(guide.pull[score], moved, k)
    solve_lower(before, k, centre)
    solve_lower(after, k, moved)
    add_scaled(-1.0, centre, moved, k)
    for j in range(k):
        add_scaled(coef[j], before[j], moved, j + 1)
    solve_upper(after, k, moved)
    return log_jacobian
