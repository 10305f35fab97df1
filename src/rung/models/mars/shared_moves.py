"""The moves that all samplers make: of hyperparameters, groups, cut points, noise and scale.

None of them visits a term's column. They leave the slopes and the row constants out of date.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.core.groups import GROUP_SD_MEAN
from rung.inference.metropolis import accept_and_adapt, is_accepted, new_tuning
from rung.models.mars.algebra import copy, dot
from rung.models.mars.groups import GroupMoves, move_groups
from rung.models.mars.likelihood import (
    constant_term,
    log_likelihood,
    set_up_classes,
    whole_log_likelihood,
)
from rung.models.mars.priors import coef_penalty, is_active, log_rate_prior, stretched_rate
from rung.models.mars.state import LAPLACE, Prior, State, Workspace
from rung.models.mars.terms import block_of, n_factors
from rung.runtime.compiled import inner

# The numbers of random-walk steps in a sweep.
_RATE_STEPS = 8
_NOISE_STEPS = 2
_MOST_CUT_STEPS = 3


class SharedMoves(NamedTuple):
    cut_tuning: np.ndarray  # (cut,)
    noise_tuning: np.ndarray  # (1,)
    stretch_tuning: np.ndarray  # (1,)
    stretched_cuts: np.ndarray  # (cut,)
    dirichlet: np.ndarray  # The weights of the posterior of `State.choices`.
    groups: GroupMoves

    @classmethod
    def of(cls, space: Workspace) -> "SharedMoves":
        state = space.state
        return cls(
            new_tuning(*["cut_points"] * len(state.cuts)),
            new_tuning("noise", step=1.5),
            new_tuning("stretch"),
            np.zeros_like(state.cuts),
            np.zeros_like(state.choices),
            GroupMoves.of(space),
        )


@inner
def make_shared_moves(rng: Generator, space: Workspace, moves: SharedMoves) -> None:
    """All the moves in this file, as the crossing and surrogate samplers make them."""
    prior = space.prior
    state = space.state
    coef = space.current.coef
    draw_choices(rng, prior, state, moves.dirichlet)
    move_groups(rng, space, moves.groups)
    for _ in range(min(len(state.cuts), _MOST_CUT_STEPS)):
        move_cuts(rng, space, moves.cut_tuning)
    _stretch(rng, space, moves, move_noise(rng, space, moves.noise_tuning))
    draw_rate(rng, prior, state, coef)
    draw_linear_precision(rng, prior, state, coef)


@inner
def draw_rate(rng: Generator, prior: Prior, state: State, coef: np.ndarray) -> None:
    """The rate given the coefficients, with any precisions of their own integrated out."""
    shape = total = 0.0
    for score in range(len(coef)):
        for j in range(prior.n_fixed, state.size[block_of(state.size, coef, score)]):
            shape += 1.0 if prior.coef_prior == LAPLACE else 0.5
            total += coef_penalty(prior.coef_prior, coef[score, j])
    if not prior.scale_penalty:  # The gamma prior is then conjugate.
        drawn = rng.standard_gamma(prior.rate_shape + shape) / (prior.rate_rate + total)
        state.rate[0] = max(drawn, 1e-100)
        return
    for _ in range(_RATE_STEPS):
        old = state.rate[0]
        change = 2 * rng.standard_normal() / math.sqrt(shape + 1)
        new = old * math.exp(change)
        log_ratio = log_rate_prior(prior, new) - log_rate_prior(prior, old)
        if is_accepted(rng, log_ratio + shape * change - total * (new - old)):
            state.rate[0] = new


@inner
def draw_linear_precision(rng: Generator, prior: Prior, state: State, coef: np.ndarray) -> None:
    """A Gibbs step. An inactive slope is first drawn afresh, since only its prior bears on it."""
    shape = prior.linear_shape
    rate = prior.linear_rate
    for score in range(len(coef)):
        for j in range(1, prior.n_fixed):
            if not is_active(prior, j, coef[score, j]):
                size = abs(rng.standard_normal()) / math.sqrt(state.linear_precision[0])
                coef[score, j] = -prior.fixed_signs[j] * size
            shape += 0.5
            rate += coef[score, j] ** 2 / 2
    state.linear_precision[0] = rng.standard_gamma(shape) / rate


@inner
def draw_choices(rng: Generator, prior: Prior, state: State, weights: np.ndarray) -> None:
    """The probabilities of inputs, sizes and degrees, from their Dirichlet posteriors."""
    first_size = len(prior.knots)
    first_degree = first_size + state.factors.shape[2]
    copy(prior.concentration, weights, len(weights))
    for block in range(len(state.size)):
        for slot in range(prior.n_fixed, state.size[block]):
            term = state.factors[block, slot]
            size = n_factors(term)
            weights[first_size + size - 1] += 1
            for index in range(size):
                weights[term[index]["input"]] += 1
            for index in range(len(prior.degrees)):
                weights[first_degree + index] += prior.degrees[index] == term[0]["degree"]
    for start, stop in ((0, first_size), (first_size, first_degree), (first_degree, len(weights))):
        if stop - start > 1 and prior.concentration[start] > 0:
            total = 0.0
            for option in range(start, stop):
                total += rng.standard_gamma(weights[option])
                state.choices[option] = total
            for option in range(start, stop):
                state.choices[option] /= total


@inner
def move_cuts(rng: Generator, space: Workspace, tuning: np.ndarray) -> None:
    """A random-walk step for each cut point, which visits only the two ranks beside it."""
    rows, prior, state, current, _, constants = space
    cuts = state.cuts
    noise = state.noise[0]
    for cut in range(len(cuts)):
        old = cuts[cut]
        new = old + tuning[cut]["step"] * rng.standard_normal()
        start = rows.class_start[cut]
        stop = rows.class_start[cut + 2]
        log_ratio = prior.cut_precision * (old * old - new * new) / 2
        if (cut > 0 and new <= cuts[cut - 1]) or (cut < len(cuts) - 1 and new >= cuts[cut + 1]):
            log_ratio = -np.inf
        else:
            for side in range(max(cut - 1, 0), min(cut + 2, len(cuts))):
                if side != cut:
                    change = math.log((new - cuts[side]) / (old - cuts[side]))
                    log_ratio += prior.gap_powers[max(side, cut)] * change
            ranks = range(cut, cut + 2)
            for sign, value in ((-1.0, old), (1.0, new)):
                cuts[cut] = value
                set_up_classes(rows, constants, prior.noise_shares, cuts, noise, ranks)
                of_rows = log_likelihood(rows, constants, current, range(1), start, stop)
                log_ratio += sign * (of_rows + constant_term(rows, cuts, noise))
        if not accept_and_adapt(rng, tuning[cut], log_ratio):
            cuts[cut] = old


@inner
def move_noise(rng: Generator, space: Workspace, tuning: np.ndarray) -> float:
    """A random walk in the log of the share of noisy labels. Returns the whole log likelihood."""
    state = space.state
    current = space.current
    noise_weight = space.prior.noise_weight
    before = whole_log_likelihood(space, current, state.cuts, state.noise[0])
    for _ in range(_NOISE_STEPS if noise_weight else 0):
        old = state.noise[0]
        change = tuning[0]["step"] * rng.standard_normal()
        new = old * math.exp(change)
        after = -np.inf
        log_prior_ratio = 0.0
        if new < 1:
            after = whole_log_likelihood(space, current, state.cuts, new)
            log_prior_ratio = change + (noise_weight - 1) * math.log((1 - new) / (1 - old))
        if accept_and_adapt(rng, tuning[0], after - before + log_prior_ratio):
            state.noise[0] = new
            before = after
    return before


@inner
def _stretch(rng: Generator, space: Workspace, moves: SharedMoves, before: float) -> None:
    """Multiplies all coefficients and intercepts, their scales and the cut points by one factor.

    Given the coefficients the scales are nearly fixed, so Gibbs steps alone would crawl where
    classes nearly separate. `before` is the whole log likelihood.
    """
    rows, prior, state, current, proposed, constants = space
    n_rows = current.eta.shape[1]
    log_factor = moves.stretch_tuning[0]["step"] * rng.standard_normal()
    factor = math.exp(log_factor)
    cuts = state.cuts
    rate = state.rate[0]
    linear = state.linear_precision[0]
    new_rate = stretched_rate(prior.coef_prior, rate, factor)
    new_linear = linear / (factor * factor)
    # The priors of the other coefficients stretch with them, which cancels their Jacobian.
    log_ratio = (len(cuts) + len(current.coef)) * log_factor
    log_ratio += log_rate_prior(prior, new_rate) - log_rate_prior(prior, rate)
    if prior.n_fixed > 1:
        log_ratio -= 2 * prior.linear_shape * log_factor + prior.linear_rate * (new_linear - linear)
    squares = prior.cut_precision * dot(cuts, cuts, len(cuts))
    for cut in range(len(cuts)):
        moves.stretched_cuts[cut] = factor * cuts[cut]
        log_ratio += prior.gap_powers[cut] * log_factor * (cut > 0)
    for score in range(len(current.coef)):
        squares += prior.intercept_precision * current.coef[score, 0] ** 2
        eta = current.eta[score]
        stretched = proposed.eta[score]
        for i in range(n_rows):
            stretched[i] = np.float32(factor) * eta[i]
    log_ratio += (1 - factor * factor) * squares / 2
    group_sd = constants.group_sd[0]
    constants.group_sd[0] = factor * group_sd
    if rows.n_groups:
        log_ratio += log_factor + (1 - factor) * group_sd / GROUP_SD_MEAN
    after = whole_log_likelihood(space, proposed, moves.stretched_cuts, state.noise[0])
    if not accept_and_adapt(rng, moves.stretch_tuning[0], after - before + log_ratio):
        constants.group_sd[0] = group_sd
        return
    state.rate[0] = new_rate
    state.linear_precision[0] = new_linear
    copy(moves.stretched_cuts, cuts, len(cuts))
    for score in range(len(current.coef)):
        copy(proposed.eta[score], current.eta[score], n_rows)
        for i in range(constants.offset.shape[1]):
            constants.offset[score, i] *= np.float32(factor)
        for j in range(state.size[block_of(state.size, current.coef, score)]):
            current.coef[score, j] *= factor
