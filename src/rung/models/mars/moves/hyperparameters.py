"""Draws of the hyperparameters given the terms and their coefficients."""

import math

import numpy as np
from numpy.random import Generator

from rung.models.mars.algebra import copy
from rung.models.mars.columns import size_of
from rung.models.mars.dials import passes
from rung.models.mars.laws import counts, log_rate_prior
from rung.models.mars.state import LAPLACE, NORMAL, Prior, State
from rung.runtime.compiled import inner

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
        old, change = state.rate[0], 2 * rng.standard_normal() / math.sqrt(shape + 1)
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
