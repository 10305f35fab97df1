"""Moves that act on the whole score at once: of the cut points, the label noise and the scale.

None of them visits a column. All leave the slopes and the likelihood's setup stale.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.models.mars.algebra import copy, dot
from rung.models.mars.dials import RANDOM_WALK_TARGET, decide, dials
from rung.models.mars.laws import log_rate_prior, stretched_rate
from rung.models.mars.likelihood import constant_term, log_likelihood, set_up, whole_log_likelihood
from rung.models.mars.problem import Problem
from rung.models.mars.state import Point, Prior, Rows, Setup, State
from rung.runtime.compiled import inner

_NOISE_STEPS = 2


class Link(NamedTuple):
    cut_dials: np.ndarray
    noise_dial: np.ndarray
    stretch_dial: np.ndarray
    stretched_cuts: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> "Link":
        cuts = dials(*["cut_points"] * problem.n_cuts)
        return cls(cuts, dials("noise", step=1.5), dials("stretch"), np.zeros(problem.n_cuts))


@inner
def move_cuts(
    rng: Generator, rows: Rows, prior: Prior, state: State, point: Point, setup: Setup, link: Link
) -> None:
    """One step for each cut point. Only the two ranks beside it are visited."""
    cuts, noise = state.cuts, state.noise[0]
    for cut in range(len(cuts)):
        old, dial = cuts[cut], link.cut_dials[cut]
        new = old + dial["step"] * rng.standard_normal()
        start, stop = rows.class_start[cut], rows.class_start[cut + 2]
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
    rng: Generator, rows: Rows, prior: Prior, state: State, point: Point, setup: Setup, link: Link
) -> float:
    """Steps in the log of the share of noisy labels. Returns the whole log likelihood."""
    here = whole_log_likelihood(rows, prior, setup, point, state.cuts, state.noise[0])
    for _ in range(_NOISE_STEPS if prior.noise_weight else 0):
        old, change = state.noise[0], link.noise_dial[0]["step"] * rng.standard_normal()
        new, there, log_prior_ratio = old * math.exp(change), -np.inf, 0.0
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
    link: Link,
    here: float,
) -> None:
    """Multiplies the coefficients, their priors' scales and the cut points alike.

    Given the coefficients the scales are nearly fixed, so Gibbs steps alone would crawl where
    classes nearly separate. `here` is the whole log likelihood.
    """
    log_factor = link.stretch_dial[0]["step"] * rng.standard_normal()
    factor, cuts, moved = math.exp(log_factor), state.cuts, link.stretched_cuts
    rate, linear = state.rate[0], state.linear_precision[0]
    new_rate, new_linear = stretched_rate(prior.law, rate, factor), linear / (factor * factor)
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
