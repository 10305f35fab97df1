"""The log likelihood and its slope in the scores, in single precision.

Two arrays of rows set a likelihood up. For ranks they hold each row's lower and upper cut point.
For one class against the rest they hold each row's sign, and the log-sum-exp of the other scores.
The joint softmax overwrites them.
"""

import math

import numpy as np

from rung.models.mars.algebra import CHUNK, combine, fill, project
from rung.models.mars.state import ORDINAL_LOGIT, SOFTMAX, Point, Rows
from rung.models.mars.vector_math import (
    HALF,
    ONE,
    ZERO,
    exp_negative,
    larger,
    log_positive,
    scaled_normal_tail,
)
from rung.runtime.compiled import inner

FAR = 1e6
_TINY = np.float32(1e-30)
_NORMAL_PEAK = np.float32(1 / np.sqrt(2 * np.pi))
Array = np.ndarray


@inner
def _binary(weight: Array, sign: Array, offset: Array, eta: Array, slope: Array) -> float:
    total = ZERO
    for i in range(len(weight)):
        margin = sign[i] * (eta[i] - offset[i])
        tail = exp_negative(-abs(margin))
        total -= weight[i] * (log_positive(ONE + tail) + larger(-margin, ZERO))
        slope[i] = weight[i] * sign[i] * (tail if margin > ZERO else ONE) / (ONE + tail)
    return float(total)


@inner
def _ordinal_logit(weight: Array, lower: Array, upper: Array, eta: Array, slope: Array) -> float:
    """F(u) - F(l) = F(u) F(-l) (1 - exp(l - u)). The last factor is left to `gap_term`."""
    total = ZERO
    for i in range(len(weight)):
        above, below = eta[i] - lower[i], upper[i] - eta[i]
        a, b = exp_negative(-abs(above)), exp_negative(-abs(below))
        both = (ONE + a) * (ONE + b)
        total -= weight[i] * (log_positive(both) + larger(-above, ZERO) + larger(-below, ZERO))
        up = (a if above > ZERO else ONE) * (ONE + b)
        down = (b if below > ZERO else ONE) * (ONE + a)
        slope[i] = weight[i] * (up - down) / both
    return float(total)


@inner
def _ordinal_probit(weight: Array, lower: Array, upper: Array, eta: Array, slope: Array) -> float:
    total = ZERO
    for i in range(len(weight)):
        # Reflected, the interval is (-far, near). Where it lies wholly in the tail, the density
        # at its near end is taken out as a factor.
        above, below = eta[i] - lower[i], upper[i] - eta[i]
        near, far = (above, below) if above < below else (below, above)
        taken_out = HALF * near * near if near < ZERO else ZERO
        at_near = exp_negative(taken_out - HALF * near * near)
        at_far = exp_negative(taken_out - HALF * far * far)
        near_tail = at_near * scaled_normal_tail(abs(near))
        mass = (near_tail if near < ZERO else ONE - near_tail) - at_far * scaled_normal_tail(far)
        mass = larger(mass, _TINY)
        total += weight[i] * (log_positive(mass) - taken_out)
        push = weight[i] * _NORMAL_PEAK * (at_near - at_far) / larger(mass, np.float32(1e-7))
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
def _softmax(rows: Rows, setup: Array, point: Point, start: int, stop: int) -> float:
    weight, label, norm = rows.weight[start:stop], rows.label[start:stop], setup[1, start:stop]
    own = setup[0, start:stop]
    _log_sum_exp(point.eta, rows.reference, -1, start, norm, own)
    fill(own, 0.0, len(own))
    for score in range(len(point.eta)):
        eta, slope = point.eta[score, start:], point.slope[score, start:]
        code = np.float32(score + rows.reference)
        for i in range(len(weight)):
            mine = ONE if label[i] == code else ZERO
            own[i] += mine * eta[i]
            slope[i] = weight[i] * (mine - exp_negative(eta[i] - norm[i]))
    total = ZERO
    for i in range(len(weight)):
        total += weight[i] * (own[i] - norm[i])
    return float(total)


@inner
def log_likelihood(
    rows: Rows, setup: Array, point: Point, first: int, last: int, start: int, stop: int
) -> float:
    """Of rows `start` to `stop`, as scores `first` to `last` vary. Overwrites their slopes."""
    total = 0.0
    for a in range(start, stop, CHUNK):
        b = min(a + CHUNK, stop)
        weight, one, two = rows.weight[a:b], setup[0, a:b], setup[1, a:b]
        eta, slope = point.eta[first, a:b], point.slope[first, a:b]
        if last - first > 1:
            total += _softmax(rows, setup, point, a, b)
        elif rows.family == SOFTMAX:
            total += _binary(weight, one, two, eta, slope)
        elif rows.family == ORDINAL_LOGIT:
            total += _ordinal_logit(weight, one, two, eta, slope)
        else:
            total += _ordinal_probit(weight, one, two, eta, slope)
    return total


@inner
def against_rest(rows: Rows, setup: Array, eta: Array, score: int) -> None:
    """Sets the likelihood up for one score, with the others held."""
    sign, code = setup[0], np.float32(score + rows.reference)
    _log_sum_exp(eta, rows.reference, score, 0, setup[1], sign)
    for i in range(len(sign)):
        sign[i] = ONE if rows.label[i] == code else -ONE


@inner
def place_cut(rows: Rows, setup: Array, cut: int, value: float) -> None:
    """Sets the likelihood up with cut point `cut` at `value`."""
    start, middle, stop = (
        rows.class_start[cut],
        rows.class_start[cut + 1],
        rows.class_start[cut + 2],
    )
    fill(setup[1, start:], value, middle - start)
    fill(setup[0, middle:], value, stop - middle)


@inner
def gap_term(rows: Rows, cuts: Array, stretch: float) -> float:
    """The part of the ordinal logit likelihood that depends on the cut points alone."""
    total = 0.0
    if rows.family == ORDINAL_LOGIT:
        for rank in range(1, len(cuts)):
            gap = stretch * (cuts[rank] - cuts[rank - 1])
            total += rows.class_weight[rank] * math.log(-math.expm1(-gap))
    return total


@inner
def whole_log_likelihood(
    rows: Rows, setup: Array, point: Point, cuts: Array, stretch: float
) -> float:
    """Of all rows and scores, with the cut points multiplied by `stretch`."""
    for cut in range(len(cuts)):
        place_cut(rows, setup, cut, stretch * cuts[cut])
    total = log_likelihood(rows, setup, point, 0, len(point.eta), 0, len(rows.weight))
    return total + gap_term(rows, cuts, stretch)


@inner
def evaluate(
    rows: Rows, setup: Array, columns: Array, k: int, point: Point, first: int, last: int
) -> float:
    """The log likelihood of a block's coefficients. Overwrites the rest of `point`."""
    total, n_rows = 0.0, len(rows.weight)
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
