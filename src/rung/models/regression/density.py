"""A regression's log posterior and its gradient, as kernels.

`log_density` goes forward from a position to the cut points, the groups' effects and the rows'
likelihood, and then carries the gradient back by hand. In that, `by_x` is the derivative in x.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import factorial

from rung.core.links import LOGIT_CODE, PROBIT_CODE
from rung.models.regression.problem import (
    LKJ_SHAPE,
    PRIOR_CASES,
    ROWS_A_BLOCK,
    DensityWorkspace,
    RegressionProblem,
)
from rung.runtime.compiled import compiled, inlined, inner

# The end of the lowest and the highest rank's interval. It is finite so that 0 times it is 0.
_OPEN = 1e100
# The product of two exponentials within these bounds neither overflows nor is subnormal.
_LEAST_EXPONENT = -350.0
_MOST_EXPONENT = 300.0
_LOG_2 = math.log(2)
_ROOT_HALF = math.sqrt(0.5)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
_E2, _E3, _E4, _E5, _E6, _E7, _E8, _E9, _E10 = 1 / factorial(np.arange(2, 11))


class Decoded(NamedTuple):
    """For each draw, these arrays of a `DensityWorkspace`."""

    cuts: np.ndarray
    slopes: np.ndarray
    stated: np.ndarray
    roots: np.ndarray
    effects: np.ndarray


@inner
def log_density(
    problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray, full: bool
) -> float:
    """Sets `work.gradient`. Unless `full`, the value tells only whether it is minus infinity."""
    work.gradient[:] = 0.0
    work.cut_gradient[:] = 0.0
    work.effect_gradient[:] = 0.0
    work.innovation_gradient[:] = 0.0
    work.offset_gradient[:] = 0.0
    _set_cuts(problem, work, position)
    total = _keep_order(problem, work, position)
    if not total > -np.inf:
        return -np.inf
    total += set_slopes(problem, work, position)
    for k in range(len(work.cuts), len(problem.precision)):
        total -= problem.precision[k] * position[k] ** 2 / 2
        work.gradient[k] -= problem.precision[k] * position[k]
    total += _set_effects(problem, work, position, full)
    total += _set_fine_cuts(problem, work)
    total += _add_rows(problem, work, work.slopes, full)
    _through_fine_cuts(problem, work)
    for component in range(len(problem.start) - 1, -1, -1):
        _through_effects(problem, work, position, component)
        _through_root(problem, work, position, component)
    total += _cut_prior(problem, work, position)
    total += _stated_priors(problem, work, position)
    _through_slopes(problem, work, position)
    _through_cuts(problem, work, position)
    return total if np.isfinite(total) and np.isfinite(work.gradient[problem.anchor]) else -np.inf


@compiled
def evaluate(problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray) -> float:
    """A full `log_density`, for Python to call."""
    return log_density(problem, work, position, len(position) > 0)


def decode(problem: RegressionProblem, positions: np.ndarray) -> Decoded:
    """What each of the (..., coordinate) `positions` stands for."""
    work = DensityWorkspace.of(problem)
    flat = np.ascontiguousarray(positions.reshape(-1, positions.shape[-1]))
    shapes = (work.cuts.shape, work.slopes.shape, work.stated.shape, work.root.shape)
    shared = (np.empty((len(flat), *shape)) for shape in shapes)
    out = Decoded._make([*shared, np.empty((len(flat), len(work.effect)), np.float32)])
    _decode(problem, work, flat, out)
    return Decoded._make(each.reshape(*positions.shape[:-1], *each.shape[1:]) for each in out)


@compiled
def _decode(
    problem: RegressionProblem, work: DensityWorkspace, positions: np.ndarray, out: Decoded
) -> None:
    for draw in range(len(positions)):
        _set_cuts(problem, work, positions[draw])
        set_slopes(problem, work, positions[draw])
        _set_effects(problem, work, positions[draw], False)
        _stated_priors(problem, work, positions[draw])
        copy_to(out.cuts[draw], work.cuts)
        copy_to(out.slopes[draw], work.slopes)
        copy_to(out.stated[draw], work.stated)
        copy_to(out.effects[draw], work.effect)
        for component in range(len(work.root)):
            copy_to(out.roots[draw, component], work.root[component])


@inlined
def copy_to(out: np.ndarray, values: np.ndarray) -> None:
    """A kernel cannot assign an array to a slice, since that may allocate."""
    for i in range(len(values)):
        out[i] = values[i]


@inlined
def add_multiple(out: np.ndarray, factor: float | np.float32, values: np.ndarray) -> None:
    for i in range(len(values)):
        out[i] += factor * values[i]


@inlined
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """Over the length of `first`, and in the precision of `second`."""
    total = second.dtype.type(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


# --------------------------------------------------------------------------------------------------
# The rows' log likelihood and its gradient, a block of rows of one run at a time.


@inlined
def _exp(x: Any) -> Any:
    """To 12 digits, within the bounds. It is plain arithmetic, so that loops over it vectorise."""
    x = x if x > _LEAST_EXPONENT else _LEAST_EXPONENT
    x = x if x < _MOST_EXPONENT else _MOST_EXPONENT
    biased = np.int32(x * (1 / _LOG_2) + 1023.5)
    r = x - (np.float64(biased) - 1023.0) * _LOG_2
    high = _E6 + r * (_E7 + r * (_E8 + r * (_E9 + r * _E10)))
    series = 1.0 + r * (1.0 + r * (_E2 + r * (_E3 + r * (_E4 + r * (_E5 + r * high)))))
    return series * np.int64(np.int64(biased) << 52).view(np.float64)


@inner
def _add_rows(
    problem: RegressionProblem, work: DensityWorkspace, slopes: np.ndarray, full: bool
) -> float:
    """Adds to the gradients. Only a `full` evaluation gives the log likelihood, and otherwise 0."""
    total = 0.0
    for run in range(len(problem.run_start) - 1):
        start = problem.run_start[run]
        end = problem.run_start[run + 1]
        while start < end:
            rows = slice(start, min(start + ROWS_A_BLOCK, end))
            _set_ends(problem, work, slopes, run, rows)
            term = work.row_log_likelihood[rows]
            if problem.link_code == LOGIT_CODE:
                _logistic(work, term, full)
            elif problem.link_code == PROBIT_CODE:
                _normal(work, term, full)
            else:
                _gumbel(work, term, full)
            _add_gradients(problem, work, run, rows)
            if full:
                for i in range(len(term)):
                    term[i] *= problem.weight[start + i]
                    total += term[i]
                    work.row_slope[start + i] = work.score[i]
            start = rows.stop
    return total


@inner
def _set_ends(
    problem: RegressionProblem, work: DensityWorkspace, slopes: np.ndarray, run: int, rows: slice
) -> None:
    """The ends of each row's interval, in units of its own noise."""
    low, high = problem.run_ranks[run]
    size = rows.stop - rows.start
    n_cuts = len(work.cuts)
    n_nominal = len(problem.nominal)
    score = work.score
    upper = work.upper
    lower = work.lower
    score[:size] = 0.0
    for k in range(len(problem.effects)):
        add_multiple(score, slopes[n_cuts + k], problem.effects[k][rows])
    effect = work.effect
    for component in range(len(problem.member)):
        member = problem.member[component][rows]
        loading = problem.loading[component][rows]
        for i in range(size):
            score[i] += loading[i] * effect[member[i]]
    if len(work.fine):
        fine_cuts = work.fine_cuts
        under, over = problem.fine.ends[0][rows], problem.fine.ends[1][rows]
        for i in range(size):
            upper[i] = fine_cuts[over[i]] - score[i]
            lower[i] = fine_cuts[under[i]] - score[i]
    else:
        above = work.cuts[high] if high < n_cuts else _OPEN
        below = work.cuts[low - 1] if low > 0 else -_OPEN
        for i in range(size):
            upper[i] = above - score[i]
            lower[i] = below - score[i]
    first = n_cuts + len(problem.effects)
    for k in range(n_nominal):
        column = problem.nominal[k][rows]
        if high < n_cuts:
            add_multiple(upper, slopes[first + high * n_nominal + k], column)
        if low > 0:
            add_multiple(lower, slopes[first + (low - 1) * n_nominal + k], column)
    if len(problem.scale):
        inverse_scale = work.inverse_scale
        first += n_cuts * n_nominal
        inverse_scale[:size] = 0.0
        for k in range(len(problem.scale)):
            add_multiple(inverse_scale, -slopes[first + k], problem.scale[k][rows])
        for i in range(size):
            inverse_scale[i] = _exp(max(inverse_scale[i], -150.0))
            upper[i] *= inverse_scale[i]
            lower[i] *= inverse_scale[i]


# These kernels repeat the links of `core/links.py`, which Numba cannot call. On 300 to 10,000
# rows, those alone take 1.5 to 3.6 times as long as the whole of a compiled `log_density`.
# Each sets `at_upper` and `at_lower`, the densities at the ends over the mass between them.
# If `full`, it sets `term` to the log of that mass.


@inner
def _logistic(work: DensityWorkspace, term: np.ndarray, full: bool) -> None:
    upper = work.upper
    lower = work.lower
    at_upper = work.at_upper
    at_lower = work.at_lower
    for i in range(len(term)):
        # The mass is F(upper) F(-lower) (1 - exp(lower - upper)).
        above = _exp(-upper[i])
        below = _exp(lower[i])
        apart = 1.0 - above * below
        tails = (1.0 + above) * (1.0 + below)
        inverse = 1.0 / (tails * apart)
        at_upper[i] = above * (1.0 + below) * (1.0 + below) * inverse
        at_lower[i] = below * (1.0 + above) * (1.0 + above) * inverse
        term[i] = apart * apart * inverse
    if full:
        for i in range(len(term)):
            beyond = max(-upper[i] - _MOST_EXPONENT, 0.0) + max(lower[i] - _MOST_EXPONENT, 0.0)
            term[i] = np.log(term[i]) - beyond


@inner
def _normal(work: DensityWorkspace, term: np.ndarray, full: bool) -> None:
    for i in range(len(term)):
        upper = work.upper[i]
        lower = work.lower[i]
        # Small tail areas keep their digits when they are subtracted.
        near, far = (lower, upper) if lower > -upper else (-upper, -lower)
        mass = (math.erfc(near * _ROOT_HALF) - math.erfc(far * _ROOT_HALF)) / 2
        work.at_upper[i] = _density(upper) / mass
        work.at_lower[i] = _density(lower) / mass
        if full:
            term[i] = np.log(mass)


@inlined
def _density(z: float) -> float:
    return _NORMAL_PEAK * np.exp(-z * z / 2) if abs(z) < 40 else 0.0


@inner
def _gumbel(work: DensityWorkspace, term: np.ndarray, full: bool) -> None:
    for i in range(len(term)):
        upper = _exp(work.upper[i])
        lower = _exp(work.lower[i])
        # The share, of those who pass the lower end, who do not pass the upper.
        share = -math.expm1(lower - upper)
        work.at_upper[i] = upper * (1.0 - share) / share
        work.at_lower[i] = lower / share
        if full:
            term[i] = np.log(share) - lower


@inner
def _add_gradients(
    problem: RegressionProblem, work: DensityWorkspace, run: int, rows: slice
) -> None:
    """Leaves each row's slope in its score in `work.score`."""
    low, high = problem.run_ranks[run]
    size = rows.stop - rows.start
    n_cuts = len(work.cuts)
    n_nominal = len(problem.nominal)
    at_upper = work.at_upper
    at_lower = work.at_lower
    slope = work.score
    gradient = work.gradient
    weight = problem.weight[rows]
    first = n_cuts + len(problem.effects)
    is_fine = len(work.fine) > 0
    has_upper = 1.0 * (is_fine or high < n_cuts)
    has_lower = 1.0 * (is_fine or low > 0)
    if len(problem.scale):
        for i in range(size):
            ends = has_lower * at_lower[i] * work.lower[i] - has_upper * at_upper[i] * work.upper[i]
            slope[i] = weight[i] * ends
            at_upper[i] *= work.inverse_scale[i]
            at_lower[i] *= work.inverse_scale[i]
        for k in range(len(problem.scale)):
            gradient[first + n_cuts * n_nominal + k] += dot(problem.scale[k][rows], slope)
    total_upper = total_lower = 0.0
    for i in range(size):
        at_upper[i] *= has_upper * weight[i]
        at_lower[i] *= has_lower * weight[i]
        total_upper += at_upper[i]
        total_lower += at_lower[i]
        slope[i] = at_lower[i] - at_upper[i]
    if is_fine:
        by_cut = work.fine_cut_gradient
        under, over = problem.fine.ends[0][rows], problem.fine.ends[1][rows]
        for i in range(size):
            by_cut[over[i]] += at_upper[i]
        for i in range(size):
            by_cut[under[i]] -= at_lower[i]
    else:
        if high < n_cuts:
            work.cut_gradient[high] += total_upper
        if low > 0:
            work.cut_gradient[low - 1] -= total_lower
    for k in range(n_nominal):
        column = problem.nominal[k][rows]
        if high < n_cuts:
            gradient[first + high * n_nominal + k] += dot(column, at_upper)
        if low > 0:
            gradient[first + (low - 1) * n_nominal + k] -= dot(column, at_lower)
    for k in range(len(problem.effects)):
        gradient[n_cuts + k] += dot(problem.effects[k][rows], slope)
    effect_gradient = work.effect_gradient
    for component in range(len(problem.member)):
        member = problem.member[component][rows]
        loading = problem.loading[component][rows]
        for i in range(size):
            effect_gradient[member[i]] += loading[i] * slope[i]


# --------------------------------------------------------------------------------------------------
# The groups' effects, which are `root` times standard normal innovations.
#
# Take one component, whose own entry in `root` is t, and a group with information a. The earlier
# components give its effect the `expected` value m, and the intercepts of the groups that it lies
# within add up to the `offset` o. With the `shrinkage` h = 1 / sqrt(1 + t^2 a), its coordinate v
# stands for
#
#     innovation = h v - t a h^2 (m + o),    effect = m + t innovation.
#
# So v is non-centred where the rows say little, and centred where they say much. Either way its
# spread hardly depends on t (Papaspiliopoulos, Roberts and Skold, 2007).


@inlined
def _groups(problem: RegressionProblem, component: int) -> slice:
    return slice(problem.start[component], problem.start[component] + problem.n_groups[component])


@inlined
def _softplus(x: float) -> float:
    return max(x, 0.0) + np.log1p(np.exp(-abs(x)))


@inlined
def _ratios(problem: RegressionProblem, component: int) -> slice:
    """Where its correlations' parameters are: its row of the root over the diagonal entry."""
    start = problem.correlation_start[component]
    return slice(start, start + component - problem.term_start[component])


@inner
def _set_effects(
    problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray, full: bool
) -> float:
    """Gives the log prior of all that belongs to groups, with its Jacobian, if `full`."""
    total = 0.0
    for component in range(len(problem.start)):
        term_start = problem.term_start[component]
        softness = problem.softness[component]
        raw = position[len(problem.precision) + component] / softness
        sd = work.slopes[len(problem.precision) + component] = softness * _softplus(raw)
        ratios = position[_ratios(problem, component)]
        norm = np.sqrt(1.0 + dot(ratios, ratios))
        total -= sd * problem.sd_rate[component] + _softplus(-raw)
        total -= (problem.term_size[component] + 2 * LKJ_SHAPE - 1) * np.log(norm)
        own = work.root[component, component] = sd / norm
        groups = _groups(problem, component)
        expected = work.expected[groups]
        expected[:] = 0.0
        for k in range(len(ratios)):
            work.root[component, term_start + k] = own * ratios[k]
            add_multiple(
                expected, own * ratios[k], work.innovation[_groups(problem, term_start + k)]
            )
        coordinate = position[problem.n_shared :][groups]
        information = problem.information[groups]
        shrinkage = work.shrinkage[groups]
        innovation = work.innovation[groups]
        effect = work.effect[groups]
        offset = work.offset[groups]
        parent = problem.parent[groups]
        for j in range(len(parent) if len(parent) and parent[0] >= 0 else 0):
            offset[j] = work.offset[parent[j]] + work.effect[parent[j]]
        for j in range(len(effect)):
            shrinkage[j] = 1.0 / np.sqrt(1.0 + own * own * information[j])
        for j in range(len(effect)):
            h = shrinkage[j]
            given = expected[j] + offset[j]
            innovation[j] = h * (coordinate[j] - own * information[j] * h * given)
            effect[j] = expected[j] + own * innovation[j]
    if full:
        for j in range(len(work.effect)):
            work.group_log_prior[j] = np.log(work.shrinkage[j]) - work.innovation[j] ** 2 / 2
            total += work.group_log_prior[j]
    return total


@inner
def _through_effects(
    problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray, component: int
) -> None:
    """From the gradient in a component's effects, to that in its coordinates and its root."""
    own = work.root[component, component]
    groups = _groups(problem, component)
    coordinate = position[problem.n_shared :][groups]
    information = problem.information[groups]
    shrinkage = work.shrinkage[groups]
    innovation = work.innovation[groups]
    expected = work.expected[groups]
    by_effect = work.effect_gradient[groups]
    by_later = work.innovation_gradient[groups]
    by_coordinate = work.gradient[problem.n_shared :][groups]
    offset = work.offset[groups]
    parent = problem.parent[groups]
    by_own = 0.0
    for j in range(len(coordinate)):
        h = shrinkage[j]
        known = information[j] * h * h
        by_innovation = by_later[j] - innovation[j] + own * by_effect[j]
        moves = own * h * coordinate[j] + (2 * h * h - 1) * (expected[j] + offset[j])
        by_own += by_effect[j] * innovation[j] - known * (by_innovation * moves + own)
        by_coordinate[j] = h * by_innovation
    work.root_gradient[component, component] = by_own
    by_offset = work.offset_gradient[groups]
    for j in range(len(parent) if len(parent) and parent[0] >= 0 else 0):
        by_parent = by_offset[j] - own * information[j] * shrinkage[j] * by_coordinate[j]
        work.offset_gradient[parent[j]] += by_parent
        work.effect_gradient[parent[j]] += by_parent
    if component > problem.term_start[component]:
        by_expected = by_effect  # Written over, since it is not needed again.
        for j in range(len(coordinate)):
            by_expected[j] -= own * information[j] * shrinkage[j] * by_coordinate[j]
        for earlier in range(problem.term_start[component], component):
            theirs = work.innovation[_groups(problem, earlier)]
            work.root_gradient[component, earlier] = dot(by_expected, theirs)
            out = work.innovation_gradient[_groups(problem, earlier)]
            add_multiple(out, work.root[component, earlier], by_expected)


@inner
def _through_root(
    problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray, component: int
) -> None:
    """From the gradient in a component's row of the root, to that in its SD and correlations."""
    term_start = problem.term_start[component]
    index = len(problem.precision) + component
    ratios = position[_ratios(problem, component)]
    by_root = work.root_gradient[component]
    square = 1.0 + dot(ratios, ratios)
    along = by_root[component] + dot(ratios, by_root[term_start:])
    rate = 1.0 / (1.0 + np.exp(-position[index] / problem.softness[component]))
    by_sd = along / np.sqrt(square) - problem.sd_rate[component]
    work.gradient[index] = by_sd * rate + (1 - rate) / problem.softness[component]
    own = work.root[component, component]
    power = problem.term_size[component] + 2 * LKJ_SHAPE - 1
    for k in range(len(ratios)):
        by_ratio = own * by_root[term_start + k] - (own * along + power) * ratios[k] / square
        work.gradient[problem.correlation_start[component] + k] = by_ratio


# --------------------------------------------------------------------------------------------------
# The slopes, which are their own coordinates but for the `SlopeRules`.
#
# The last effect of a monotone term is its whole rise. The others are the shares of that which have
# been reached, and each share that a step adds is Dirichlet (Burkner and Charpentier, 2020). Their
# coordinates are the logs of the steps over the last. That of an offset is only a standard normal.


@inlined
def _log_unit(problem: RegressionProblem, position: np.ndarray) -> float:
    return dot(problem.rules.log_unit, position)


@inlined
def _step_total(position: np.ndarray, start: int, last: int) -> float:
    total = 1.0
    for k in range(start, last):
        total += np.exp(position[k])
    return total


@inner
def set_slopes(problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray) -> float:
    """Gives the log prior of the coordinates that are not slopes themselves."""
    rules = problem.rules
    slopes = work.slopes
    copy_to(slopes, position[: len(problem.precision)])
    total = 0.0
    for term in range(len(rules.monotone)):
        start, last = rules.monotone[term, 0], rules.monotone[term, 1] - 1
        steps = _step_total(position, start, last)
        total -= (last - start + 1) * np.log(steps)
        reached = 0.0
        for k in range(start, last):
            reached += np.exp(position[k]) / steps
            slopes[k] = position[last] * reached
            total += position[k]
    for j, k in enumerate(rules.offsets):
        slopes[k] = rules.offset_slopes[j] * np.exp(-_log_unit(problem, position))
        total -= position[k] ** 2 / 2
    return total


@inner
def _through_slopes(
    problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray
) -> None:
    """From the gradient in the slopes, to that in their coordinates."""
    rules = problem.rules
    gradient = work.gradient
    for term in range(len(rules.monotone)):
        start, last = rules.monotone[term, 0], rules.monotone[term, 1] - 1
        steps = _step_total(position, start, last)
        reached = by_rise = later = 0.0
        for k in range(start, last):
            reached += np.exp(position[k]) / steps
            by_rise += gradient[k] * reached
        gradient[last] += by_rise
        for k in range(last - 1, start - 1, -1):
            later += gradient[k]
            by_share = position[last] * (later - by_rise) - (last - start + 1)
            gradient[k] = 1 + np.exp(position[k]) / steps * by_share
    for k in rules.offsets:
        add_multiple(gradient, -gradient[k] * work.slopes[k], rules.log_unit)
        gradient[k] = -position[k]


@inner
def _stated_priors(
    problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray
) -> float:
    """Their log density, with the Jacobian of the units that they are stated in."""
    rules = problem.rules
    n_slopes = len(problem.precision)
    total = 0.0
    for j in range(len(rules.mean)):
        factors = rules.stated[j]
        log_unit = rules.in_units[j] * _log_unit(problem, position)
        value = work.stated[j] = dot(factors, work.slopes) * np.exp(log_unit)
        z = (value - rules.mean[j]) / rules.sd[j]
        total += log_unit - z * z / 2
        by_sum = -z / rules.sd[j] * np.exp(log_unit)
        by_log_unit = rules.in_units[j] * (1 - z / rules.sd[j] * value)
        add_multiple(work.gradient, by_sum, factors[:n_slopes])
        add_multiple(work.gradient, by_log_unit, rules.log_unit)
        for k in range(n_slopes, len(factors)):
            rate = 1.0 / (1.0 + np.exp(-position[k] / problem.softness[k - n_slopes]))
            work.gradient[k] += by_sum * factors[k] * rate
    return total


# --------------------------------------------------------------------------------------------------
# A continuous outcome's cut points between the knots. The gaps in a stretch matter only as shares,
# so their total may have any prior. It gets the gamma under which they are nearly independent.


@inner
def _set_fine_cuts(problem: RegressionProblem, work: DensityWorkspace) -> float:
    """Gives the log prior of their coordinates."""
    fine = problem.fine
    coordinate = work.fine
    n_cuts = len(work.cuts)
    gaps = work.fine_gap
    for j in range(len(coordinate)):
        gaps[j] = _exp(coordinate[j])
    total = dot(fine.concentration, coordinate)
    for stretch in range(len(fine.stretch_count)):
        own = gaps[fine.starts[stretch] : fine.starts[stretch + 1]]
        out = work.fine_cuts[fine.starts[stretch] + 1 :]
        whole = 0.0
        for j in range(len(own)):
            whole += own[j]
        work.stretch_total[stretch] = whole
        total += fine.stretch_count[stretch] * np.log(whole) - whole
        if 0 < stretch < n_cuts:
            reached = work.cuts[stretch - 1]
            rate = (work.cuts[stretch] - reached) / whole
            for j in range(len(own)):
                reached += rate * own[j]
                out[j] = reached
        out[len(own) - 1] = work.cuts[stretch] if stretch < n_cuts else _OPEN
    work.fine_cuts[0] = -_OPEN
    work.fine_cut_gradient[:] = 0.0
    return total


@inner
def _through_fine_cuts(problem: RegressionProblem, work: DensityWorkspace) -> None:
    """From the gradient in them, to that in their coordinates and in the knots."""
    fine = problem.fine
    n_cuts = len(work.cuts)
    for stretch in range(len(fine.stretch_count)):
        levels = slice(fine.starts[stretch], fine.starts[stretch + 1])
        own = work.fine_gap[levels]
        by_gap = work.fine_gradient[levels]
        by_cut = work.fine_cut_gradient[1:][levels]
        concentration = fine.concentration[levels]
        whole = work.stretch_total[stretch]
        later = 0.0
        for j in range(len(own) - 1, -1, -1):
            later += by_cut[j]
            by_gap[j] = later
        by_above = dot(own, by_gap) / whole
        rate = 0.0
        if stretch < n_cuts:
            work.cut_gradient[stretch] += by_above
            if stretch > 0:
                work.cut_gradient[stretch - 1] += later - by_above
                rate = (work.cuts[stretch] - work.cuts[stretch - 1]) / whole
        by_whole = fine.stretch_count[stretch] / whole - 1
        for j in range(len(own)):
            by_gap[j] = concentration[j] + own[j] * (rate * (by_gap[j] - by_above) + by_whole)


# --------------------------------------------------------------------------------------------------
# The cut points. The anchor is a parameter itself, and the others are log gaps outwards from it.


@inner
def _set_cuts(problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray) -> None:
    cuts = work.cuts
    anchor = problem.anchor
    cuts[anchor] = position[anchor]
    for r in range(anchor + 1, len(cuts)):
        cuts[r] = cuts[r - 1] + np.exp(position[r])
    for r in range(anchor - 1, -1, -1):
        cuts[r] = cuts[r + 1] - np.exp(position[r])


@inner
def _cut_prior(problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray) -> float:
    """The cut points' log prior, with its Jacobian.

    Let the shares that they cut from a logistic distribution be Dirichlet, with concentration a.
    Their density is then the logistic density at each to the power a, times 1 - exp(-gap) for each
    gap to the power a - 1. That distribution widens with the variance that numeric inputs and
    groups add to the noise's, or a rare level would hold their effects back.
    """
    cuts = work.cuts
    numeric = problem.numeric
    slopes = work.slopes[len(work.cuts) :]
    variance = problem.noise_variance
    for a in range(len(numeric)):
        work.covariance[a] = 0.0
        for b in range(len(numeric)):
            work.covariance[a] += problem.numeric_covariance[a, b] * slopes[numeric[b]]
        variance += work.covariance[a] * slopes[numeric[a]]
    for component in range(len(work.root)):
        variance += dot(work.root[component], work.root[component])
    unit = problem.to_log_odds * np.sqrt(problem.noise_variance / variance)
    concentration = PRIOR_CASES / (len(cuts) + 1)
    total = len(cuts) * np.log(unit)
    by_log_unit = float(len(cuts))
    for r in range(len(cuts)):
        tail = np.exp(-unit * abs(cuts[r]))
        total -= concentration * (unit * abs(cuts[r]) + 2 * np.log1p(tail))
        by_cut = -concentration * unit * np.sign(cuts[r]) * (1 - tail) / (1 + tail)
        work.cut_gradient[r] += by_cut
        by_log_unit += by_cut * cuts[r]
        if r != problem.anchor:
            gap = unit * np.exp(position[r])
            apart = -np.expm1(-gap)
            total += position[r] + (concentration - 1) * np.log(apart)
            by_log_gap = (concentration - 1) * gap * (1 - apart) / apart
            work.gradient[r] += 1 + by_log_gap
            by_log_unit += by_log_gap
    for a in range(len(numeric)):
        work.gradient[len(cuts) + numeric[a]] -= by_log_unit * work.covariance[a] / variance
    for component in range(len(work.root)):
        index = len(problem.precision) + component
        sd = np.sqrt(dot(work.root[component], work.root[component]))
        rate = 1.0 / (1.0 + np.exp(-position[index] / problem.softness[component]))
        work.gradient[index] -= by_log_unit * sd * rate / variance
    return total


@inner
def _through_cuts(problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray) -> None:
    above = below = 0.0
    for r in range(len(work.cuts) - 1, problem.anchor, -1):
        above += work.cut_gradient[r]
        work.gradient[r] += above * np.exp(position[r])
    for r in range(problem.anchor):
        below += work.cut_gradient[r]
        work.gradient[r] -= below * np.exp(position[r])
    work.gradient[problem.anchor] = above + below + work.cut_gradient[problem.anchor]


@inner
def _keep_order(problem: RegressionProblem, work: DensityWorkspace, position: np.ndarray) -> float:
    """The log of the prior's factor that keeps nominal effects from making cut points cross.

    For each gap it is the harmonic mean, over the patterns, of their gap over the typical one.
    """
    n_patterns, width = problem.patterns.shape
    total = 0.0
    for r in range(1, len(work.cuts) if n_patterns else 0):
        typical = work.cuts[r] - work.cuts[r - 1]
        first = len(work.cuts) + len(problem.effects) + r * width
        inverses = 0.0
        gaps = work.row_log_likelihood  # Free until the rows are reached.
        for p in range(n_patterns):
            gaps[p] = typical
            for k in range(width):
                change = position[first + k] - position[first - width + k]
                gaps[p] += problem.patterns[p, k] * change
            if not gaps[p] > 0:
                return -np.inf
            inverses += 1 / gaps[p]
        total -= np.log(typical * inverses / n_patterns)
        by_typical = -1 / typical
        for p in range(n_patterns):
            by_gap = 1 / (gaps[p] * gaps[p] * inverses)
            by_typical += by_gap
            for k in range(width):
                work.gradient[first + k] += by_gap * problem.patterns[p, k]
                work.gradient[first - width + k] -= by_gap * problem.patterns[p, k]
        work.cut_gradient[r] += by_typical
        work.cut_gradient[r - 1] -= by_typical
    return total
