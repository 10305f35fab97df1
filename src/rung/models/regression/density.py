"""The log posterior of a position, and its gradient."""

import numpy as np

from rung.models.regression.groups import pull_back, set_effects
from rung.models.regression.priors import PRIOR_CASES
from rung.models.regression.problem import Problem, Work
from rung.models.regression.rows import add_rows, dot
from rung.runtime.compiled import compiled, inner


@inner
def log_density(problem: Problem, work: Work, position: np.ndarray, full: bool) -> float:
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
    for k in range(len(work.cuts), len(problem.precision)):
        total -= problem.precision[k] * position[k] ** 2 / 2
        work.gradient[k] -= problem.precision[k] * position[k]
    total += set_effects(problem, work, position, full)
    total += add_rows(problem, work, position, full)
    pull_back(problem, work, position)
    total += _cut_prior(problem, work, position)
    _through_cuts(problem, work, position)
    return total if np.isfinite(total) and np.isfinite(work.gradient[problem.anchor]) else -np.inf


@inner
def _set_cuts(problem: Problem, work: Work, position: np.ndarray) -> None:
    cuts, anchor = work.cuts, problem.anchor
    cuts[anchor] = position[anchor]
    for r in range(anchor + 1, len(cuts)):
        cuts[r] = cuts[r - 1] + np.exp(position[r])
    for r in range(anchor - 1, -1, -1):
        cuts[r] = cuts[r + 1] - np.exp(position[r])


@inner
def _cut_prior(problem: Problem, work: Work, position: np.ndarray) -> float:
    """The cut points' log prior, with its Jacobian.

    Let the shares that they cut from a logistic distribution be Dirichlet, with concentration a.
    Their density is then the logistic density at each to the power a, times 1 - exp(-gap) for each
    gap to the power a - 1. That distribution widens with the variance that numeric inputs and
    groups add to the noise's, or a rare level would hold their effects back.
    """
    cuts, numeric, slopes = work.cuts, problem.numeric, position[len(work.cuts) :]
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
    total, by_log_unit = len(cuts) * np.log(unit), float(len(cuts))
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
        place = len(problem.precision) + component
        sd = np.sqrt(dot(work.root[component], work.root[component]))
        rate = 1.0 / (1.0 + np.exp(-position[place] / problem.softness[component]))
        work.gradient[place] -= by_log_unit * sd * rate / variance
    return total


@inner
def _through_cuts(problem: Problem, work: Work, position: np.ndarray) -> None:
    above, below = 0.0, 0.0
    for r in range(len(work.cuts) - 1, problem.anchor, -1):
        above += work.cut_gradient[r]
        work.gradient[r] += above * np.exp(position[r])
    for r in range(problem.anchor):
        below += work.cut_gradient[r]
        work.gradient[r] -= below * np.exp(position[r])
    work.gradient[problem.anchor] = above + below + work.cut_gradient[problem.anchor]


@inner
def _keep_order(problem: Problem, work: Work, position: np.ndarray) -> float:
    """The log of the prior's factor that keeps nominal effects from making cut points cross.

    For each gap it is the harmonic mean, over the patterns, of their gap over the typical one.
    """
    n_patterns, width = problem.patterns.shape
    total = 0.0
    for r in range(1, len(work.cuts) if n_patterns else 0):
        typical = work.cuts[r] - work.cuts[r - 1]
        first = len(work.cuts) + len(problem.effects) + r * width
        inverses = 0.0
        gaps = work.row_term  # Free until the rows are reached.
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


@compiled
def evaluate(problem: Problem, work: Work, position: np.ndarray) -> float:
    """A full `log_density`, for Python to call."""
    return log_density(problem, work, position, len(position) > 0)


@compiled
def decode(
    problem: Problem,
    work: Work,
    positions: np.ndarray,
    cuts: np.ndarray,
    roots: np.ndarray,
    effects: np.ndarray,
) -> None:
    """Fills in what each of the `positions` stands for."""
    for draw in range(len(positions)):
        _set_cuts(problem, work, positions[draw])
        set_effects(problem, work, positions[draw], False)
        for r in range(len(work.cuts)):
            cuts[draw, r] = work.cuts[r]
        for a in range(len(work.root)):
            for b in range(a + 1):
                roots[draw, a, b] = work.root[a, b]
        for j in range(len(work.effect)):
            effects[draw, j] = work.effect[j]
