"""The priors of the coefficients: their densities, and draws from them.

A term's coefficient is a *scale* times a draw from the standard normal or Laplace distribution.
The chain holds that scale as a *rate*: the normal's precision, or the factor of -|coefficient| in
the Laplace log density. The intercept and the linear part always have normal priors.
"""

import math

from numpy.random import Generator

from rung.models.mars.state import NORMAL, Prior, State
from rung.runtime.compiled import inlined, inner


@inner
def scale_of(coef_prior: int, rate: float) -> float:
    return 1 / math.sqrt(rate) if coef_prior == NORMAL else 1 / rate


@inlined
def stretched_rate(coef_prior: int, rate: float, stretch: float) -> float:
    """The rate at which the scale is `stretch` times as large."""
    return rate / (stretch * stretch if coef_prior == NORMAL else stretch)


@inner
def log_rate_prior(prior: Prior, rate: float) -> float:
    """The log density of the rate's log."""
    penalty = prior.scale_penalty * scale_of(prior.coef_prior, rate) ** 2
    return prior.rate_shape * math.log(rate) - prior.rate_rate * rate - penalty


@inlined
def coef_penalty(coef_prior: int, coef: float) -> float:
    """Minus the log density of a term's coefficient at rate 1, up to a constant."""
    return coef * coef / 2 if coef_prior == NORMAL else abs(coef)


@inner
def draw_sign(rng: Generator, monotone: bool) -> float:
    """The sign of a new term's coefficient, which a monotone prior needs before the term; or 0."""
    return (1.0 if rng.random() < 0.5 else -1.0) if monotone else 0.0


@inner
def draw_coefficient(rng: Generator, coef_prior: int, rate: float, sign: float) -> float:
    """A term's coefficient. It has the given `sign`, unless that is 0."""
    z = rng.standard_normal()
    if coef_prior != NORMAL:
        z = rng.standard_exponential() * (1.0 if z > 0 else -1.0)
    return scale_of(coef_prior, rate) * (sign * abs(z) if sign else z)


@inlined
def fixed_precision(prior: Prior, state: State, slot: int) -> float:
    """The precision of the prior on the intercept, or on a slope of the linear part."""
    return state.linear_precision[0] if slot else prior.intercept_precision


@inlined
def is_active(prior: Prior, slot: int, coef: float) -> bool:
    """False for a slope of the linear part that goes against its input's direction.

    Such a slope adds nothing to the score.
    """
    return slot >= prior.n_fixed or prior.fixed_signs[slot] * coef >= 0


@inner
def draw_precision(rng: Generator, coef_prior: int, rate: float, coef: float) -> float:
    """A Laplace prior is a mixture of normals. This draws the precision of the one for `coef`."""
    if coef_prior == NORMAL:
        return rate
    return inverse_gaussian(rng, rate / (abs(coef) + 1e-30), rate * rate)


@inner
def inverse_gaussian(rng: Generator, mean: float, shape: float) -> float:
    """Michael, Schucany and Haas (1976), rearranged so that a large mean does not cancel."""
    half = mean * rng.standard_normal() ** 2 / (2 * shape)
    ratio = 1 + half + math.sqrt(half * (half + 2))
    return mean / ratio if rng.random() * (1 + ratio) < ratio else mean * ratio
