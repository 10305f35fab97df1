"""The moves that every sampler makes: of the hyperparameters, cut points, noise and scale."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.inference.metropolis import RANDOM_WALK_TARGET, decide, dials, passes
from rung.models.mars.algebra import copy, dot
from rung.models.mars.likelihood import (
    constant_term,
    counts,
    log_likelihood,
    log_rate_prior,
    set_up,
    stretched_rate,
    whole_log_likelihood,
)
from rung.models.mars.problem import Problem
from rung.models.mars.state import LAPLACE, NORMAL, Point, Prior, Rows, Setup, State
from rung.models.mars.terms import size_of
from rung.runtime.compiled import inner

# --------------------------------------------------------------------------------------------------
# Draws of the hyperparameters given the terms and their coefficients.

_RATE_STEPS = 8


@inner
def draw_rate(rng: Generator, prior: Prior, state: State, coef: np.ndarray) -> None:
    """The rate given the coefficients, with any precisions of their own integrated out."""
    shape = total = 0.0
    for score in range(len(coef)):
        for j in range(prior.n_fixed, state.size[score * len(state.size) // len(coef)]):
            shape += 1.0 if prior.law == LAPLACE else 0.5
            total += coef[score, j] ** 2 / 2 if prior.law == NORMAL else abs(coef[score, j])
    if not prior.scale_penalty:
        drawn = rng.standard_gamma(prior.rate_shape + shape) / (prior.rate_rate + total)
        state.rate[0] = max(drawn, 1e-100)
        return
    for _ in range(_RATE_STEPS):
        old = state.rate[0]
        change = 2 * rng.standard_normal() / math.sqrt(shape + 1)
        new = old * math.exp(change)
        log_ratio = log_rate_prior(prior, new) - log_rate_prior(prior, old)
        if passes(rng, log_ratio + shape * change - total * (new - old)):
            state.rate[0] = new


@inner
def draw_linear_precision(rng: Generator, prior: Prior, state: State, coef: np.ndarray) -> None:
    """A slope that does not count is first drawn afresh, since only its prior bears on it."""
    shape, rate = prior.linear_shape, prior.linear_rate
    for score in range(len(coef)):
        for j in range(1, prior.n_fixed):
            if not counts(prior, j, coef[score, j]):
                size = abs(rng.standard_normal()) / math.sqrt(state.linear_precision[0])
                coef[score, j] = -prior.fixed_signs[j] * size
            shape += 0.5
            rate += coef[score, j] ** 2 / 2
    state.linear_precision[0] = rng.standard_gamma(shape) / rate


@inner
def draw_choices(rng: Generator, prior: Prior, state: State, tally: np.ndarray) -> None:
    """The probabilities of inputs, sizes and degrees, from their Dirichlet posteriors."""
    sizes = len(prior.knots)
    degrees = sizes + state.factors.shape[2]
    copy(prior.concentration, tally, len(tally))
    for block in range(len(state.size)):
        for slot in range(prior.n_fixed, state.size[block]):
            term = state.factors[block, slot]
            size = size_of(term)
            tally[sizes + size - 1] += 1
            for index in range(size):
                tally[term[index]["input"]] += 1
            for index in range(len(prior.degrees)):
                tally[degrees + index] += prior.degrees[index] == term[0]["degree"]
    for start, stop in ((0, sizes), (sizes, degrees), (degrees, len(tally))):
        if stop - start > 1 and prior.concentration[start] > 0:
            total = 0.0
            for option in range(start, stop):
                total += rng.standard_gamma(tally[option])
                state.choices[option] = total
            for option in range(start, stop):
                state.choices[option] /= total


# --------------------------------------------------------------------------------------------------
# Moves that act on the whole score at once: of the cut points, the label noise and the scale.
# None of them visits a column. All leave the slopes and the likelihood's setup stale.

_NOISE_STEPS = 2


class ScoreMoves(NamedTuple):
    cut_dials: np.ndarray
    noise_dial: np.ndarray
    stretch_dial: np.ndarray
    stretched_cuts: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> "ScoreMoves":
        cuts = dials(*["cut_points"] * problem.n_cuts)
        return cls(cuts, dials("noise", step=1.5), dials("stretch"), np.zeros(problem.n_cuts))


@inner
def move_cuts(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    setup: Setup,
    link: ScoreMoves,
) -> None:
    """One step for each cut point. Only the two ranks beside it are visited."""
    cuts = state.cuts
    noise = state.noise[0]
    for cut in range(len(cuts)):
        old = cuts[cut]
        dial = link.cut_dials[cut]
        new = old + dial["step"] * rng.standard_normal()
        start = rows.class_start[cut]
        stop = rows.class_start[cut + 2]
        log_accept = prior.cut_precision * (old * old - new * new) / 2
        if (cut > 0 and new <= cuts[cut - 1]) or (cut < len(cuts) - 1 and new >= cuts[cut + 1]):
            log_accept = -np.inf
        else:
            for side in range(max(cut - 1, 0), min(cut + 2, len(cuts))):
                if side != cut:
                    change = math.log((new - cuts[side]) / (old - cuts[side]))
                    log_accept += prior.gap_powers[max(side, cut)] * change
            for sign, value in ((-1.0, old), (1.0, new)):
                cuts[cut] = value
                for label in range(cut, cut + 2):
                    set_up(rows, prior, setup, cuts, noise, label)
                here = log_likelihood(rows, setup, point, 0, 1, start, stop)
                log_accept += sign * (here + constant_term(rows, cuts, noise))
        if not decide(rng, dial, log_accept, RANDOM_WALK_TARGET):
            cuts[cut] = old


@inner
def move_noise(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    setup: Setup,
    link: ScoreMoves,
) -> float:
    """Steps in the log of the share of noisy labels. Returns the whole log likelihood."""
    here = whole_log_likelihood(rows, prior, setup, point, state.cuts, state.noise[0])
    for _ in range(_NOISE_STEPS if prior.noise_weight else 0):
        old = state.noise[0]
        change = link.noise_dial[0]["step"] * rng.standard_normal()
        new = old * math.exp(change)
        there = -np.inf
        log_prior_ratio = 0.0
        if new < 1:
            there = whole_log_likelihood(rows, prior, setup, point, state.cuts, new)
            log_prior_ratio = change + (prior.noise_weight - 1) * math.log((1 - new) / (1 - old))
        if decide(rng, link.noise_dial[0], there - here + log_prior_ratio, RANDOM_WALK_TARGET):
            state.noise[0], here = new, there
    return here


@inner
def stretch(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    link: ScoreMoves,
    here: float,
) -> None:
    """Multiplies the coefficients, their priors' scales and the cut points alike.

    Given the coefficients the scales are nearly fixed, so Gibbs steps alone would crawl where
    classes nearly separate. `here` is the whole log likelihood.
    """
    log_factor = link.stretch_dial[0]["step"] * rng.standard_normal()
    factor = math.exp(log_factor)
    cuts = state.cuts
    moved = link.stretched_cuts
    rate, linear = state.rate[0], state.linear_precision[0]
    new_rate = stretched_rate(prior.law, rate, factor)
    new_linear = linear / (factor * factor)
    # The priors of the other coefficients stretch with them, which cancels their Jacobian.
    log_ratio = (len(cuts) + len(point.coef)) * log_factor
    log_ratio += log_rate_prior(prior, new_rate) - log_rate_prior(prior, rate)
    if prior.n_fixed > 1:
        log_ratio -= 2 * prior.linear_shape * log_factor + prior.linear_rate * (new_linear - linear)
    squares = prior.cut_precision * dot(cuts, cuts, len(cuts))
    for cut in range(len(cuts)):
        moved[cut] = factor * cuts[cut]
        log_ratio += prior.gap_powers[cut] * log_factor * (cut > 0)
    for score in range(len(point.coef)):
        squares += prior.intercept_precision * point.coef[score, 0] ** 2
        before, after = point.eta[score], trial.eta[score]
        for i in range(len(before)):
            after[i] = np.float32(factor) * before[i]
    log_ratio += (1 - factor * factor) * squares / 2
    there = whole_log_likelihood(rows, prior, setup, trial, moved, state.noise[0])
    if not decide(rng, link.stretch_dial[0], there - here + log_ratio, RANDOM_WALK_TARGET):
        return
    state.rate[0], state.linear_precision[0] = new_rate, new_linear
    copy(moved, cuts, len(cuts))
    for score in range(len(point.coef)):
        copy(trial.eta[score], point.eta[score], len(rows.weight))
        for j in range(state.size[score * len(state.size) // len(point.coef)]):
            point.coef[score, j] *= factor


# --------------------------------------------------------------------------------------------------
# What every sweep of the two guided samplers does before it turns to the terms.


@inner
def do_chores(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    state: State,
    point: Point,
    trial: Point,
    setup: Setup,
    link: ScoreMoves,
    tally: np.ndarray,
) -> None:
    draw_choices(rng, prior, state, tally)
    for _ in range(min(len(state.cuts), 3)):
        move_cuts(rng, rows, prior, state, point, setup, link)
    here = move_noise(rng, rows, prior, state, point, setup, link)
    stretch(rng, rows, prior, state, point, trial, setup, link, here)
    draw_rate(rng, prior, state, point.coef)
    draw_linear_precision(rng, prior, state, point.coef)
