"""The rows' log likelihood and its gradient, a block of one rank at a time."""

import math
from typing import Any

import numpy as np
from scipy.special import factorial

from rung.models.regression.problem import LOGISTIC, NORMAL, ROWS_A_BLOCK, Problem, Work
from rung.runtime.compiled import inlined, inner

# The end of the lowest and the highest rank's interval. It is finite so that 0 times it is 0.
_OPEN = 1e100
# The product of two exponentials within these bounds neither overflows nor is subnormal.
_LEAST_EXPONENT, _MOST_EXPONENT = -350.0, 300.0
_LOG_2 = math.log(2)
_ROOT_HALF, _NORMAL_PEAK = math.sqrt(0.5), 1 / math.sqrt(2 * math.pi)
_E2, _E3, _E4, _E5, _E6, _E7, _E8, _E9, _E10 = 1 / factorial(np.arange(2, 11))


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
def add_rows(problem: Problem, work: Work, position: np.ndarray, full: bool) -> float:
    """Adds to the gradients. Only a `full` evaluation gives the log likelihood, and otherwise 0."""
    total = 0.0
    for rank in range(len(problem.rank_start) - 1):
        start, end = problem.rank_start[rank], problem.rank_start[rank + 1]
        while start < end:
            stop = min(start + ROWS_A_BLOCK, end)
            _set_ends(problem, work, position, rank, start, stop)
            term = work.row_term[start:stop]
            if problem.distribution == LOGISTIC:
                _logistic(work, term, full)
            elif problem.distribution == NORMAL:
                _normal(work, term, full)
            else:
                _gumbel(work, term, full)
            _add_gradients(problem, work, rank, start, stop)
            if full:
                for i in range(stop - start):
                    term[i] *= problem.weight[start + i]
                    total += term[i]
                    work.row_slope[start + i] = work.score[i]
            start = stop
    return total


@inlined
def _fill(out: np.ndarray, value: float, size: int) -> None:
    for i in range(size):
        out[i] = value


@inlined
def add_multiple(out: np.ndarray, factor: float | np.float32, values: np.ndarray) -> None:
    for i in range(len(values)):
        out[i] += factor * values[i]


@inlined
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """Over the length of `first`."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inner
def _set_ends(
    problem: Problem, work: Work, position: np.ndarray, rank: int, start: int, stop: int
) -> None:
    """The ends of each row's interval, in units of its own noise."""
    size, n_cuts, n_nominal = stop - start, len(work.cuts), len(problem.nominal)
    score, upper, lower, sharpness = work.score, work.upper, work.lower, work.sharpness
    _fill(score, 0.0, size)
    for k in range(len(problem.effects)):
        add_multiple(score, position[n_cuts + k], problem.effects[k][start:stop])
    effect = work.effect
    for component in range(len(problem.member)):
        member = problem.member[component][start:stop]
        loading = problem.loading[component][start:stop]
        for i in range(size):
            score[i] += loading[i] * effect[member[i]]
    above = work.cuts[rank] if rank < n_cuts else _OPEN
    below = work.cuts[rank - 1] if rank > 0 else -_OPEN
    for i in range(size):
        upper[i] = above - score[i]
        lower[i] = below - score[i]
    first = n_cuts + len(problem.effects)
    for k in range(n_nominal):
        column = problem.nominal[k][start:stop]
        if rank < n_cuts:
            add_multiple(upper, position[first + rank * n_nominal + k], column)
        if rank > 0:
            add_multiple(lower, position[first + (rank - 1) * n_nominal + k], column)
    if len(problem.scale):
        first += n_cuts * n_nominal
        _fill(sharpness, 0.0, size)
        for k in range(len(problem.scale)):
            add_multiple(sharpness, -position[first + k], problem.scale[k][start:stop])
        for i in range(size):
            sharpness[i] = _exp(max(sharpness[i], -150.0))
            upper[i] *= sharpness[i]
            lower[i] *= sharpness[i]


# Each link sets `at_upper` and `at_lower`, the densities at the ends over the mass between them.
# If `full`, it sets `term` to the log of that mass.


@inner
def _logistic(work: Work, term: np.ndarray, full: bool) -> None:
    upper, lower, at_upper, at_lower = work.upper, work.lower, work.at_upper, work.at_lower
    for i in range(len(term)):
        # The mass is F(upper) F(-lower) (1 - exp(lower - upper)).
        above, below = _exp(-upper[i]), _exp(lower[i])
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
def _normal(work: Work, term: np.ndarray, full: bool) -> None:
    for i in range(len(term)):
        upper, lower = work.upper[i], work.lower[i]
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
def _gumbel(work: Work, term: np.ndarray, full: bool) -> None:
    for i in range(len(term)):
        upper, lower = _exp(work.upper[i]), _exp(work.lower[i])
        # The share, of those who pass the lower end, who do not pass the upper.
        share = -math.expm1(lower - upper)
        work.at_upper[i] = upper * (1.0 - share) / share
        work.at_lower[i] = lower / share
        if full:
            term[i] = np.log(share) - lower


@inner
def _add_gradients(problem: Problem, work: Work, rank: int, start: int, stop: int) -> None:
    """Leaves each row's slope in its score in `work.score`."""
    size, n_cuts, n_nominal = stop - start, len(work.cuts), len(problem.nominal)
    at_upper, at_lower, slope, gradient = work.at_upper, work.at_lower, work.score, work.gradient
    weight, first = problem.weight[start:stop], n_cuts + len(problem.effects)
    has_upper, has_lower = 1.0 * (rank < n_cuts), 1.0 * (rank > 0)
    if len(problem.scale):
        for i in range(size):
            ends = has_lower * at_lower[i] * work.lower[i] - has_upper * at_upper[i] * work.upper[i]
            slope[i] = weight[i] * ends
            at_upper[i] *= work.sharpness[i]
            at_lower[i] *= work.sharpness[i]
        for k in range(len(problem.scale)):
            gradient[first + n_cuts * n_nominal + k] += dot(problem.scale[k][start:stop], slope)
    total_upper, total_lower = 0.0, 0.0
    for i in range(size):
        at_upper[i] *= has_upper * weight[i]
        at_lower[i] *= has_lower * weight[i]
        total_upper += at_upper[i]
        total_lower += at_lower[i]
        slope[i] = at_lower[i] - at_upper[i]
    if rank < n_cuts:
        work.cut_gradient[rank] += total_upper
    if rank > 0:
        work.cut_gradient[rank - 1] -= total_lower
    for k in range(n_nominal):
        column = problem.nominal[k][start:stop]
        if rank < n_cuts:
            gradient[first + rank * n_nominal + k] += dot(column, at_upper)
        if rank > 0:
            gradient[first + (rank - 1) * n_nominal + k] -= dot(column, at_lower)
    for k in range(len(problem.effects)):
        gradient[n_cuts + k] += dot(problem.effects[k][start:stop], slope)
    effect_gradient = work.effect_gradient
    for component in range(len(problem.member)):
        member = problem.member[component][start:stop]
        loading = problem.loading[component][start:stop]
        for i in range(size):
            effect_gradient[member[i]] += loading[i] * slope[i]
