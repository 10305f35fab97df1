"""Gibbs steps for the hyperparameters, and Metropolis steps for the cut points."""

import math

import numpy as np
from numpy.random import Generator

from rung.models.mars.accept import RANDOM_WALK_TARGET, decide
from rung.models.mars.algebra import copy
from rung.models.mars.blocks import scores_of
from rung.models.mars.columns import size_of
from rung.models.mars.likelihood import gap_term, log_likelihood, place_cut
from rung.models.mars.state import CUTS, Point, Prior, Rows, State, Tuning
from rung.runtime.compiled import inner


@inner
def draw_precision(rng: Generator, prior: Prior, rate: float) -> float:
    """A coefficient's precision from its prior: the Laplace law is a scale mixture of normals."""
    return rate * rate / (2 * rng.standard_exponential() + 1e-12) if prior.laplace else rate


@inner
def draw_rate(rng: Generator, prior: Prior, state: State, coef: np.ndarray) -> None:
    """The rate given the coefficients, with their own precisions integrated out."""
    shape, rate = prior.rate_shape, prior.rate_rate
    for block in range(len(state.size)):
        first, last = scores_of(state.size, coef, block)
        for score in range(first, last):
            for j in range(1, state.size[block]):
                shape += 1.0 if prior.laplace else 0.5
                rate += abs(coef[score, j]) if prior.laplace else coef[score, j] ** 2 / 2
    state.rate[0] = max(rng.standard_gamma(shape) / rate, 1e-100)


@inner
def draw_precisions(rng: Generator, prior: Prior, state: State, coef: np.ndarray) -> None:
    """Must come straight after `draw_rate`, which left the precisions out of date."""
    rate = state.rate[0]
    for block in range(len(state.size)):
        first, last = scores_of(state.size, coef, block)
        for score in range(first, last):
            for j in range(1, state.size[block]):
                state.precision[score, j] = (
                    inverse_gaussian(rng, rate / (abs(coef[score, j]) + 1e-30), rate * rate)
                    if prior.laplace
                    else rate
                )


@inner
def inverse_gaussian(rng: Generator, mean: float, shape: float) -> float:
    """Michael, Schucany and Haas (1976), rearranged so that a large mean does not cancel."""
    half = mean * rng.standard_normal() ** 2 / (2 * shape)
    ratio = 1 + half + math.sqrt(half * (half + 2))
    return mean / ratio if rng.random() * (1 + ratio) < ratio else mean * ratio


@inner
def draw_choices(rng: Generator, prior: Prior, state: State, tally: np.ndarray) -> None:
    """The probabilities of inputs, sizes and degrees, from their Dirichlet posteriors."""
    sizes = len(prior.knots)
    degrees = sizes + state.factors.shape[2]
    copy(prior.concentration, tally, len(tally))
    for block in range(len(state.size)):
        for slot in range(1, state.size[block]):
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


@inner
def move_cuts(
    rng: Generator,
    rows: Rows,
    prior: Prior,
    cuts: np.ndarray,
    point: Point,
    setup: np.ndarray,
    tuning: Tuning,
) -> None:
    """One step for each cut point. Only the two ranks beside it are visited. `slope` goes stale."""
    for cut in range(len(cuts)):
        old = cuts[cut]
        new = old + tuning.step[CUTS, cut] * rng.standard_normal()
        start, stop = rows.class_start[cut], rows.class_start[cut + 2]
        log_accept = prior.cut_precision * (old * old - new * new) / 2
        if (cut > 0 and new <= cuts[cut - 1]) or (cut < len(cuts) - 1 and new >= cuts[cut + 1]):
            log_accept = -np.inf
        else:
            for sign, value in ((-1.0, old), (1.0, new)):
                cuts[cut] = value
                place_cut(rows, setup, cut, value)
                here = log_likelihood(rows, setup, point, 0, 1, start, stop)
                log_accept += sign * (here + gap_term(rows, cuts, 1.0))
        if not decide(rng, tuning, log_accept, CUTS, cut, RANDOM_WALK_TARGET):
            cuts[cut] = old
            place_cut(rows, setup, cut, old)
