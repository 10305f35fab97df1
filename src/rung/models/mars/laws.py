"""The priors of the coefficients.

A term's coefficient is its *scale* times a draw from the standard normal or Laplace law. The *rate*
is the normal law's precision, or the factor of -|coefficient| in the Laplace law's log density.
"""

import math

from numpy.random import Generator

from rung.models.mars.state import NORMAL, Prior, State
from rung.runtime.compiled import inlined, inner


@inner
def scale_of(law: int, rate: float) -> float:
    return 1 / math.sqrt(rate) if law == NORMAL else 1 / rate


@inlined
def stretched_rate(law: int, rate: float, stretch: float) -> float:
    """The rate at which the scale is `stretch` times as large."""
    return rate / (stretch * stretch if law == NORMAL else stretch)


@inner
def log_rate_prior(prior: Prior, rate: float) -> float:
    """The log density of the rate's log."""
    penalty = prior.scale_penalty * scale_of(prior.law, rate) ** 2
    return prior.rate_shape * math.log(rate) - prior.rate_rate * rate - penalty


@inner
def draw_coefficient(rng: Generator, law: int, rate: float) -> float:
    z = rng.standard_normal()
    if law != NORMAL:
        z = rng.standard_exponential() * (1.0 if z > 0 else -1.0)
    return scale_of(law, rate) * z


@inner
def draw_sign(rng: Generator, prior: Prior) -> float:
    """That of a new term's coefficient, or 0 if the prior does not need it before the term."""
    return (1.0 if rng.random() < 0.5 else -1.0) if prior.monotone else 0.0


@inner
def draw_with_sign(rng: Generator, law: int, rate: float, sign: float) -> float:
    """`sign` is from `draw_sign`."""
    coef = draw_coefficient(rng, law, rate)
    return sign * abs(coef) if sign else coef


@inner
def log_density(law: int, rate: float, coef: float) -> float:
    """Up to a term in the rate alone."""
    return -rate * (coef * coef / 2 if law == NORMAL else abs(coef))


@inlined
def fixed_precision(prior: Prior, state: State, slot: int) -> float:
    """The fixed slots have normal priors."""
    return state.linear_precision[0] if slot else prior.intercept_precision


@inlined
def counts(prior: Prior, slot: int, coef: float) -> bool:
    """False for a slope of the linear part that goes against its input's direction."""
    return slot >= prior.n_fixed or prior.fixed_signs[slot] * coef >= 0


@inner
def draw_precision(rng: Generator, law: int, rate: float, coef: float) -> float:
    """The Laplace law is a mixture of normals. This draws the precision of the one for `coef`."""
    if law == NORMAL:
        return rate
    return inverse_gaussian(rng, rate / (abs(coef) + 1e-30), rate * rate)


@inner
def inverse_gaussian(rng: Generator, mean: float, shape: float) -> float:
    """Michael, Schucany and Haas (1976), rearranged so that a large mean does not cancel."""
    half = mean * rng.standard_normal() ** 2 / (2 * shape)
    ratio = 1 + half + math.sqrt(half * (half + 2))
    return mean / ratio if rng.random() * (1 + ratio) < ratio else mean * ratio
