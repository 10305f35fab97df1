"""Hamiltonian Monte Carlo (Duane and others, 1987; Neal, 2011), along given directions."""

from typing import NamedTuple

import numpy as np

from rung.models.regression.density import add_multiple, dot, log_density
from rung.models.regression.problem import RegressionProblem, Work
from rung.models.regression.sparse import SparseCholesky, solve_lower, solve_upper
from rung.runtime.compiled import compiled, inner

TARGET_ACCEPTANCE = 0.8
MOST_STEPS = 256
# Steps go in pairs, with a kick of this size at either end and the rest between them. A half would
# be leapfrog. This value has the least error (McLachlan, 1995), which counts with many groups.
_OUTER_KICK = 2 * 0.1931833


class Metric(NamedTuple):
    """How the momenta move a position: one for each of the (direction, coordinate) `directions`,
    and one for each group's coordinate, through the inverse of the `factor`'s transpose.

    A good metric makes a unit of each about one standard deviation. Any metric gives the same
    posterior, even one with more momenta than coordinates.
    """

    directions: np.ndarray
    factor: SparseCholesky


class Chain(NamedTuple):
    """`step` has one number, so that a kernel can tune it. The rest but `position` is scratch."""

    position: np.ndarray
    step: np.ndarray
    gradient: np.ndarray
    trial: np.ndarray
    spare: np.ndarray


@inner
def _kick(
    metric: Metric, gradient: np.ndarray, time: float, momentum: np.ndarray, spare: np.ndarray
) -> None:
    for k in range(len(metric.directions)):
        momentum[k] += time * dot(metric.directions[k], gradient)
    spare[:] = 0.0
    add_multiple(spare, time, gradient[len(gradient) - len(spare) :])
    solve_lower(metric.factor, spare)
    add_multiple(momentum[len(metric.directions) :], 1.0, spare)


@inner
def _drift(
    metric: Metric, momentum: np.ndarray, time: float, position: np.ndarray, spare: np.ndarray
) -> None:
    for k in range(len(metric.directions)):
        add_multiple(position, time * momentum[k], metric.directions[k])
    spare[:] = 0.0
    add_multiple(spare, time, momentum[len(metric.directions) :])
    solve_upper(metric.factor, spare)
    add_multiple(position[len(position) - len(spare) :], 1.0, spare)


@inner
def _copy(out: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(values)):
        out[i] = values[i]


@compiled
def advance(
    problem: RegressionProblem,
    work: Work,
    metric: Metric,
    chain: Chain,
    momenta: np.ndarray,
    uniforms: np.ndarray,
    duration: float,
    tuning: float,
    out: np.ndarray,
) -> float:
    """Writes a position to each row of `out`, and gives the sum of the chances of acceptance.

    Each takes a row of standard normal `momenta`, and three `uniforms`. A trajectory lasts
    `duration` on average. With `tuning` above 0, the step follows the acceptance at that rate.
    """
    position, gradient, trial = chain.position, chain.gradient, chain.trial
    here = log_density(problem, work, position, len(position) > 0)
    accepted = 0.0
    _copy(gradient, work.gradient)
    for draw in range(len(out)):
        momentum = momenta[draw]
        time = min(duration * (0.6 + 0.8 * uniforms[draw, 1]), MOST_STEPS * chain.step[0])
        n_steps = 2 * int(time / (2 * chain.step[0]) + 1)
        # Some steps are much shorter, to get in and out of narrow places.
        step = time / n_steps * min(0.05 + 10 * uniforms[draw, 0], 1.0)
        energy = dot(momentum, momentum) / 2 - here
        _copy(trial, position)
        _kick(metric, gradient, step * _OUTER_KICK, momentum, chain.spare)
        for left in range(n_steps - 1, -1, -1):
            _drift(metric, momentum, step, trial, chain.spare)
            there = log_density(problem, work, trial, left == 0)
            if there == -np.inf:
                break
            kick = 2 - 2 * _OUTER_KICK if left % 2 else _OUTER_KICK * (2 if left else 1)
            _kick(metric, work.gradient, step * kick, momentum, chain.spare)
        log_ratio = energy - (dot(momentum, momentum) / 2 - there)
        chance = np.exp(min(log_ratio, 0.0)) if log_ratio > -np.inf else 0.0
        if uniforms[draw, 2] < chance:
            here = there
            _copy(position, trial)
            _copy(gradient, work.gradient)
        chain.step[0] = min(chain.step[0] * np.exp(tuning * (chance - TARGET_ACCEPTANCE)), 1.0)
        accepted += chance
        _copy(out[draw], position)
    return accepted
