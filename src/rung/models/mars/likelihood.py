"""The log likelihood and its slope in the scores, in single precision.

A share of the labels is noise, so a row's probability is `(1 - noise) (p + floor)`. `RowConstants`
holds each row's floor, with its cut points or what the other scores add. Factors that no score
changes are left to `constant_term`.

The links are written out here, and not taken from core/links.py, so that the loops over rows use
vector instructions. A row then takes about 5 ns with the logit link and 8 ns with the probit,
against 25 and 67 ns in compiled double precision with the library's exp, log and erfc.
"""

import math

import numpy as np

from rung.core.links import LOGIT_CODE
from rung.core.vector_math import (
    HALF,
    ONE,
    ZERO,
    exp_negative,
    larger,
    log_positive,
    scaled_normal_tail,
)
from rung.models.mars.algebra import CHUNK, combine, copy, fill, project
from rung.models.mars.state import SOFTMAX, Point, RowConstants, Rows, Workspace
from rung.runtime.compiled import inner

Array = np.ndarray
# It stands for infinity as a cut point or a score.
_FAR = 1e6
# Even without noise no row is taken as less likely than this, so that its log is safe.
_LEAST_FLOOR = 1e-16
_NORMAL_PEAK = np.float32(1 / np.sqrt(2 * np.pi))


@inner
def log_likelihood(
    rows: Rows, constants: RowConstants, point: Point, scores: range, start: int, stop: int
) -> float:
    """That of rows `start` to `stop`, as the given `scores` vary. Overwrites their slopes."""
    total = 0.0
    labelled = min(stop, rows.class_start[-1])
    for a in range(start, labelled, CHUNK):
        b = min(a + CHUNK, labelled)
        weight = rows.weight[a:b]
        floor = constants.floor[a:b]
        lower = constants.lower[a:b]
        upper = constants.upper[a:b]
        eta = point.eta[scores.start, a:b]
        slope = point.slope[scores.start, a:b]
        out = constants.by_row[a:b]
        if scores.stop - scores.start > 1:
            total += _softmax(rows, constants, point, a, b)
        elif rows.family == SOFTMAX:
            total += _binary(weight, lower, upper, floor, eta, slope, out)
        elif rows.family == LOGIT_CODE:
            total += _ordinal_logit(weight, lower, upper, floor, eta, slope, out)
        else:
            total += _ordinal_probit(weight, lower, upper, floor, eta, slope, out)
    if stop > labelled:
        total += _of_groups(rows, constants, point, scores, max(start, labelled), stop)
    return total


@inner
def _of_groups(
    rows: Rows, constants: RowConstants, point: Point, scores: range, start: int, stop: int
) -> float:
    """The normal prior of the intercepts, which are the scores of the groups' own rows."""
    precision = np.float32(constants.group_sd[0] ** -2)
    weight = rows.weight[start:stop]
    out = constants.by_row[start:stop]
    fill(out, 0.0, len(out))
    total = 0.0
    for score in scores:
        eta = point.eta[score, start:stop]
        slope = point.slope[score, start:stop]
        for i in range(len(weight)):
            slope[i] = -weight[i] * precision * eta[i]
            out[i] += HALF * slope[i] * eta[i]
            total += HALF * slope[i] * eta[i]
    return total


@inner
def whole_log_likelihood(space: Workspace, point: Point, cuts: Array, noise: float) -> float:
    """That of all rows and scores. It leaves the row constants set for `cuts` and `noise`."""
    rows = space.rows
    constants = space.constants
    labels = range(len(rows.class_weight))
    set_up_classes(rows, constants, space.prior.noise_shares, cuts, noise, labels)
    total = log_likelihood(rows, constants, point, range(len(point.eta)), 0, len(rows.weight))
    return total + constant_term(rows, cuts, noise)


@inner
def constant_term(rows: Rows, cuts: Array, noise: float) -> float:
    """The part of the log likelihood that depends on the cut points and the noise alone."""
    total = 0.0
    for label in range(len(rows.class_weight)):
        factor = (1 - noise) * _gap_factor(rows.family, cuts, label)
        total += rows.class_weight[label] * math.log(factor)
    return total


@inner
def evaluate(
    rows: Rows, constants: RowConstants, point: Point, scores: range, columns: Array, k: int
) -> None:
    """Works out the rest of `point` from the coefficients of a block's first k `columns`."""
    total = 0.0
    n_rows = len(rows.weight)
    for score in scores:
        fill(point.gradient[score], 0.0, k)
    for start in range(0, n_rows, CHUNK):
        stop = min(start + CHUNK, n_rows)
        for score in scores:
            combine(columns, point.coef[score], k, start, point.eta[score, start:stop])
            add_offset(constants, score, start, point.eta[score, start:stop])
        total += log_likelihood(rows, constants, point, scores, start, stop)
        for score in scores:
            project(columns, k, start, point.slope[score, start:stop], point.gradient[score])
    point.log_likelihood[0] = total


@inner
def add_offset(constants: RowConstants, score: int, start: int, eta: Array) -> None:
    """Completes the scores `eta` of the rows from `start`, which hold only their columns' part."""
    offset = constants.offset[score, start : start + len(eta)]
    for i in range(len(offset)):
        eta[i] += offset[i]


@inner
def copy_point(source: Point, target: Point, scores: range, k: int) -> None:
    """Copies all that belongs to the given `scores`, which have k slots."""
    target.log_likelihood[0] = source.log_likelihood[0]
    for score in scores:
        copy(source.coef[score], target.coef[score], k)
        copy(source.gradient[score], target.gradient[score], k)
        copy(source.eta[score], target.eta[score], source.eta.shape[1])
        copy(source.slope[score], target.slope[score], source.eta.shape[1])


@inner
def set_up_classes(
    rows: Rows, constants: RowConstants, shares: Array, cuts: Array, noise: float, labels: range
) -> None:
    """Sets the constants of the rows with those `labels`. Noise falls on classes by `shares`."""
    for label in labels:
        start = rows.class_start[label]
        size = rows.class_start[label + 1] - start
        floor = noise / (1 - noise) * shares[label] + _LEAST_FLOOR
        lower = 2.0 * label - 1
        upper = 0.0
        if rows.family != SOFTMAX:
            lower = cuts[label - 1] if label else -_FAR
            upper = cuts[label] if label < len(cuts) else _FAR
        fill(constants.lower[start:], lower, size)
        fill(constants.upper[start:], upper, size)
        fill(constants.floor[start:], floor / _gap_factor(rows.family, cuts, label), size)


@inner
def set_up_block(space: Workspace, block: int) -> None:
    """Sets the row constants for moving one block while any others are held.

    It overwrites that block's current slopes.
    """
    rows = space.rows
    state = space.state
    current = space.current
    constants = space.constants
    labels = range(len(rows.class_weight))
    set_up_classes(rows, constants, space.prior.noise_shares, state.cuts, state.noise[0], labels)
    if len(state.size) == 1:
        return
    sign = constants.lower[: rows.class_start[-1]]
    others = constants.upper[: len(sign)]
    floor = constants.floor
    own = current.slope[block, : rows.class_start[-1]]
    code = np.float32(block + rows.reference)
    _log_sum_exp(current.eta, rows.reference, block, 0, others, sign)
    _own_score(rows, current.eta, 0, own)
    for i in range(len(sign)):
        # A row of another class takes only its own share of what this class leaves.
        mine = rows.label[i] == code
        floor[i] /= exp_negative(ZERO if mine else own[i] - others[i])
        sign[i] = ONE if mine else -ONE


@inner
def _gap_factor(family: int, cuts: Array, label: int) -> float:
    """The factor of a rank's probability that `_ordinal_logit` leaves out."""
    between = family == LOGIT_CODE and 0 < label < len(cuts)
    return -math.expm1(cuts[label - 1] - cuts[label]) if between else 1.0


@inner
def _binary(
    weight: Array, sign: Array, offset: Array, floor: Array, eta: Array, slope: Array, out: Array
) -> float:
    """One class against all others, whose scores have the log-sum-exp `offset`."""
    total = ZERO
    for i in range(len(weight)):
        margin = sign[i] * (eta[i] - offset[i])
        tail = exp_negative(-abs(margin))
        larger_side = ONE / (ONE + tail)
        mass = (ONE if margin > ZERO else tail) * larger_side + floor[i]
        out[i] = part = weight[i] * log_positive(mass)
        total += part
        slope[i] = weight[i] * sign[i] * tail * larger_side * larger_side / mass
    return float(total)


@inner
def _ordinal_logit(
    weight: Array, lower: Array, upper: Array, floor: Array, eta: Array, slope: Array, out: Array
) -> float:
    """F(u) - F(l) = F(u) F(-l) (1 - exp(l - u)). The last factor is left to `constant_term`."""
    total = ZERO
    for i in range(len(weight)):
        above = eta[i] - lower[i]
        below = upper[i] - eta[i]
        a = exp_negative(-abs(above))
        b = exp_negative(-abs(below))
        both = ONE / ((ONE + a) * (ONE + b))
        p = (ONE if above > ZERO else a) * (ONE if below > ZERO else b) * both
        out[i] = part = weight[i] * log_positive(p + floor[i])
        total += part
        up = (a if above > ZERO else ONE) * (ONE + b)
        down = (b if below > ZERO else ONE) * (ONE + a)
        slope[i] = weight[i] * (up - down) * both * p / (p + floor[i])
    return float(total)


@inner
def _ordinal_probit(
    weight: Array, lower: Array, upper: Array, floor: Array, eta: Array, slope: Array, out: Array
) -> float:
    total = ZERO
    for i in range(len(weight)):
        # Reflected, the interval is (-far, near), so that a mass in the tail is not rounded away.
        above = eta[i] - lower[i]
        below = upper[i] - eta[i]
        near, far = (above, below) if above < below else (below, above)
        at_near = exp_negative(-HALF * near * near)
        at_far = exp_negative(-HALF * far * far)
        near_tail = at_near * scaled_normal_tail(abs(near))
        p = (near_tail if near < ZERO else ONE - near_tail) - at_far * scaled_normal_tail(far)
        mass = larger(p, ZERO) + floor[i]
        out[i] = part = weight[i] * log_positive(mass)
        total += part
        push = (
            weight[i] * _NORMAL_PEAK * (at_near - at_far) / larger(mass, np.float32(1e-7) * at_near)
        )
        slope[i] = push if above < below else -push
    return float(total)


@inner
def _softmax(rows: Rows, constants: RowConstants, point: Point, start: int, stop: int) -> float:
    """All scores at once. It uses the constants' `lower` and `upper` as scratch space."""
    weight = rows.weight[start:stop]
    label = rows.label[start:]
    floor = constants.floor[start:]
    norm = constants.upper[start:stop]
    out = constants.by_row[start:stop]
    # In the end, this is each row's weight times the probability that its label is not noise.
    trust = constants.lower[start:stop]
    _log_sum_exp(point.eta, rows.reference, -1, start, norm, trust)
    _own_score(rows, point.eta, start, trust)
    total = ZERO
    for i in range(len(weight)):
        p = exp_negative(trust[i] - norm[i])
        out[i] = part = weight[i] * log_positive(p + floor[i])
        total += part
        trust[i] = weight[i] * p / (p + floor[i])
    for score in range(len(point.eta)):
        eta = point.eta[score, start:]
        slope = point.slope[score, start:]
        code = np.float32(score + rows.reference)
        for i in range(len(weight)):
            mine = ONE if label[i] == code else ZERO
            slope[i] = trust[i] * (mine - exp_negative(eta[i] - norm[i]))
    return float(total)


@inner
def _log_sum_exp(
    eta: Array, reference: int, skip: int, start: int, out: Array, sums: Array
) -> None:
    """Overwrites `out` with the log-sum-exp of all scores but `skip`, for rows from `start`."""
    size = len(out)
    fill(out, 0.0 if reference else -_FAR, size)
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
