"""The two densities that every move needs: the coefficients' prior, and the likelihood."""

import math

import numpy as np
from numpy.random import Generator

from rung.core.vector_math import (
    HALF,
    ONE,
    ZERO,
    exp_negative,
    larger,
    log_positive,
    scaled_normal_tail,
)
from rung.models.mars.algebra import CHUNK, combine, fill, project
from rung.models.mars.state import NORMAL, ORDINAL_LOGIT, SOFTMAX, Point, Prior, Rows, Setup, State
from rung.runtime.compiled import inlined, inner

# --------------------------------------------------------------------------------------------------
# The priors of the coefficients.
# A term's coefficient is its *scale* times a draw from the standard normal or Laplace law. The
# *rate* is the normal law's precision, or the factor of -|coefficient| in the Laplace law's log
# density.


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


# --------------------------------------------------------------------------------------------------
# The log likelihood and its slope in the scores, in single precision.
# A share of the labels is noise, so a row's probability is `(1 - noise) (p + floor)`. A `Setup`
# holds each row's floor, with its cut points or what the other scores add. Factors that no score
# changes are left to `constant_term`.

FAR = 1e6
# Even without noise no row is taken as less likely than this, so that its log is safe.
_LEAST_FLOOR = 1e-16
_NORMAL_PEAK = np.float32(1 / np.sqrt(2 * np.pi))
Array = np.ndarray


@inner
def _binary(
    weight: Array, sign: Array, offset: Array, floor: Array, eta: Array, slope: Array
) -> float:
    total = ZERO
    for i in range(len(weight)):
        margin = sign[i] * (eta[i] - offset[i])
        tail = exp_negative(-abs(margin))
        larger_side = ONE / (ONE + tail)
        mass = (ONE if margin > ZERO else tail) * larger_side + floor[i]
        total += weight[i] * log_positive(mass)
        slope[i] = weight[i] * sign[i] * tail * larger_side * larger_side / mass
    return float(total)


@inner
def _ordinal_logit(
    weight: Array, lower: Array, upper: Array, floor: Array, eta: Array, slope: Array
) -> float:
    """F(u) - F(l) = F(u) F(-l) (1 - exp(l - u)). The last factor is left to `constant_term`."""
    total = ZERO
    for i in range(len(weight)):
        above, below = eta[i] - lower[i], upper[i] - eta[i]
        a, b = exp_negative(-abs(above)), exp_negative(-abs(below))
        both = ONE / ((ONE + a) * (ONE + b))
        p = (ONE if above > ZERO else a) * (ONE if below > ZERO else b) * both
        total += weight[i] * log_positive(p + floor[i])
        up = (a if above > ZERO else ONE) * (ONE + b)
        down = (b if below > ZERO else ONE) * (ONE + a)
        slope[i] = weight[i] * (up - down) * both * p / (p + floor[i])
    return float(total)


@inner
def _ordinal_probit(
    weight: Array, lower: Array, upper: Array, floor: Array, eta: Array, slope: Array
) -> float:
    total = ZERO
    for i in range(len(weight)):
        # Reflected, the interval is (-far, near), so that a mass in the tail is not rounded away.
        above, below = eta[i] - lower[i], upper[i] - eta[i]
        near, far = (above, below) if above < below else (below, above)
        at_near, at_far = exp_negative(-HALF * near * near), exp_negative(-HALF * far * far)
        near_tail = at_near * scaled_normal_tail(abs(near))
        p = (near_tail if near < ZERO else ONE - near_tail) - at_far * scaled_normal_tail(far)
        mass = larger(p, ZERO) + floor[i]
        total += weight[i] * log_positive(mass)
        push = (
            weight[i] * _NORMAL_PEAK * (at_near - at_far) / larger(mass, np.float32(1e-7) * at_near)
        )
        slope[i] = push if above < below else -push
    return float(total)


@inner
def _log_sum_exp(
    eta: Array, reference: int, skip: int, start: int, out: Array, sums: Array
) -> None:
    """Overwrites `out` with the log-sum-exp of all scores but `skip`, for rows from `start`."""
    size = len(out)
    fill(out, 0.0 if reference else -FAR, size)
    for score in range(len(eta)):
        if score != skip:
            values = eta[score, start:]
            for i in range(size):
                out[i] = larger(out[i], values[i])
    for i in range(size):
        sums[i] = exp_negative(-out[i]) if reference else ZERO
    for score in range(len(eta)):
        if score != skip:
            values = eta[score, start:]
            for i in range(size):
                sums[i] += exp_negative(values[i] - out[i])
    for i in range(size):
        out[i] += log_positive(sums[i])


@inner
def _own_score(rows: Rows, eta: Array, start: int, out: Array) -> None:
    """Overwrites `out` with the score of each row's own class, for rows from `start`."""
    fill(out, 0.0, len(out))
    label = rows.label[start:]
    for score in range(len(eta)):
        values = eta[score, start:]
        code = np.float32(score + rows.reference)
        for i in range(len(out)):
            out[i] += values[i] if label[i] == code else ZERO


@inner
def _softmax(rows: Rows, setup: Setup, point: Point, start: int, stop: int) -> float:
    """Overwrites the setup's first two arrays."""
    weight = rows.weight[start:stop]
    label = rows.label[start:]
    floor = setup.floor[start:]
    trust, norm = setup.lower[start:stop], setup.upper[start:stop]
    _log_sum_exp(point.eta, rows.reference, -1, start, norm, trust)
    _own_score(rows, point.eta, start, trust)
    total = ZERO
    for i in range(len(weight)):
        p = exp_negative(trust[i] - norm[i])
        total += weight[i] * log_positive(p + floor[i])
        trust[i] = weight[i] * p / (p + floor[i])
    for score in range(len(point.eta)):
        eta, slope = point.eta[score, start:], point.slope[score, start:]
        code = np.float32(score + rows.reference)
        for i in range(len(weight)):
            mine = ONE if label[i] == code else ZERO
            slope[i] = trust[i] * (mine - exp_negative(eta[i] - norm[i]))
    return float(total)


@inner
def log_likelihood(
    rows: Rows, setup: Setup, point: Point, first: int, last: int, start: int, stop: int
) -> float:
    """Of rows `start` to `stop`, as scores `first` to `last` vary. Overwrites their slopes."""
    total = 0.0
    for a in range(start, stop, CHUNK):
        b = min(a + CHUNK, stop)
        weight, floor = rows.weight[a:b], setup.floor[a:b]
        lower, upper = setup.lower[a:b], setup.upper[a:b]
        eta, slope = point.eta[first, a:b], point.slope[first, a:b]
        if last - first > 1:
            total += _softmax(rows, setup, point, a, b)
        elif rows.family == SOFTMAX:
            total += _binary(weight, lower, upper, floor, eta, slope)
        elif rows.family == ORDINAL_LOGIT:
            total += _ordinal_logit(weight, lower, upper, floor, eta, slope)
        else:
            total += _ordinal_probit(weight, lower, upper, floor, eta, slope)
    return total


@inner
def _gap_factor(rows: Rows, cuts: Array, label: int) -> float:
    between = rows.family == ORDINAL_LOGIT and 0 < label < len(cuts)
    return -math.expm1(cuts[label - 1] - cuts[label]) if between else 1.0


@inner
def set_up(rows: Rows, prior: Prior, setup: Setup, cuts: Array, noise: float, label: int) -> None:
    """Sets the likelihood up for the rows of one class."""
    start = rows.class_start[label]
    stop = rows.class_start[label + 1]
    floor = noise / (1 - noise) * prior.noise_shares[label] + _LEAST_FLOOR
    lower = 2.0 * label - 1
    upper = 0.0
    if rows.family != SOFTMAX:
        lower = cuts[label - 1] if label else -FAR
        upper = cuts[label] if label < len(cuts) else FAR
    fill(setup.lower[start:], lower, stop - start)
    fill(setup.upper[start:], upper, stop - start)
    fill(setup.floor[start:], floor / _gap_factor(rows, cuts, label), stop - start)


@inner
def set_up_block(
    rows: Rows, prior: Prior, state: State, setup: Setup, point: Point, block: int
) -> None:
    """Sets the likelihood up for one block, with any others held. Spoils the block's slope."""
    for label in range(len(rows.class_weight)):
        set_up(rows, prior, setup, state.cuts, state.noise[0], label)
    if len(state.size) == 1:
        return
    sign = setup.lower
    others = setup.upper
    floor = setup.floor
    own = point.slope[block]
    code = np.float32(block + rows.reference)
    _log_sum_exp(point.eta, rows.reference, block, 0, others, sign)
    _own_score(rows, point.eta, 0, own)
    for i in range(len(sign)):
        # A row of another class takes only its own share of what this class leaves.
        mine = rows.label[i] == code
        floor[i] /= exp_negative(ZERO if mine else own[i] - others[i])
        sign[i] = ONE if mine else -ONE


@inner
def constant_term(rows: Rows, cuts: Array, noise: float) -> float:
    """The part of the log likelihood that depends on the cut points and the noise alone."""
    total = 0.0
    for label in range(len(rows.class_weight)):
        total += rows.class_weight[label] * math.log((1 - noise) * _gap_factor(rows, cuts, label))
    return total


@inner
def whole_log_likelihood(
    rows: Rows, prior: Prior, setup: Setup, point: Point, cuts: Array, noise: float
) -> float:
    """Of all rows and scores. It leaves the likelihood set up for `cuts` and `noise`."""
    for label in range(len(rows.class_weight)):
        set_up(rows, prior, setup, cuts, noise, label)
    total = log_likelihood(rows, setup, point, 0, len(point.eta), 0, len(rows.weight))
    return total + constant_term(rows, cuts, noise)


@inner
def evaluate(
    rows: Rows, setup: Setup, columns: Array, k: int, point: Point, first: int, last: int
) -> float:
    """The log likelihood of a block's coefficients. Overwrites the rest of `point`."""
    total = 0.0
    n_rows = len(rows.weight)
    for score in range(first, last):
        fill(point.gradient[score], 0.0, k)
    for start in range(0, n_rows, CHUNK):
        stop = min(start + CHUNK, n_rows)
        for score in range(first, last):
            combine(columns, point.coef[score], k, start, point.eta[score, start:stop])
        total += log_likelihood(rows, setup, point, first, last, start, stop)
        for score in range(first, last):
            project(columns, k, start, point.slope[score, start:stop], point.gradient[score])
    return total


@inner
def adopt(trial: Point, point: Point, k: int, first: int, last: int) -> None:
    """Copies the scores `first` to `last` of `trial` into `point`."""
    for score in range(first, last):
        for j in range(k):
            point.coef[score, j] = trial.coef[score, j]
            point.gradient[score, j] = trial.gradient[score, j]
        for i in range(point.eta.shape[1]):
            point.eta[score, i] = trial.eta[score, i]
            point.slope[score, i] = trial.slope[score, i]
