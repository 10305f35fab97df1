"""Laplace's method and expectation propagation, for noise of standard deviation 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rung.core.cumulative import Interval, by_cut, interval
from rung.core.links import PROBIT
from rung.core.loo import cavity
from rung.models.gp.solvers import Solver
from rung.runtime import deadline

_MAX_STEPS = 200


class Sites(NamedTuple):
    """Each row's stand-in for one unit of its likelihood: exp(shift f - precision f^2 / 2)."""

    precision: np.ndarray
    shift: np.ndarray


class Evidence(NamedTuple):
    """The log evidence and its slopes. `kernel_slope` computes `Solver.gradient`, which is slow."""

    value: float
    kernel_slope: Callable[[], np.ndarray]
    cut_slope: np.ndarray
    sites: Sites
    converged: bool


def _moments(rows: Interval) -> tuple[np.ndarray, np.ndarray]:
    """The slope of the log mass in the score, and its curvature."""
    slope = rows.at_lower - rows.at_upper
    curvature = slope**2 - rows.at_upper * rows.upper_bend + rows.at_lower * rows.lower_bend
    return slope, np.clip(curvature, 0, 1)


def laplace(
    solver: Solver,
    y: np.ndarray,
    weight: np.ndarray,
    cuts: np.ndarray,
    start: Sites | None,
    tolerance: float = 1e-6,
) -> Evidence:
    def climb(a: np.ndarray) -> tuple[np.ndarray, Interval, float]:
        f = solver.times(a)
        rows = interval(PROBIT, cuts, y, f)
        return f, rows, float(weight @ rows.log_mass - a @ f / 2)

    a = np.zeros(len(y))
    if start is not None:
        solver.condition(weight * start.precision)
        a = solver.weights(weight * start.shift)
    f, rows, height = climb(a)
    for _ in range(_MAX_STEPS):
        deadline.check()
        slope, curvature = _moments(rows)
        sites = Sites(curvature, curvature * f + slope)
        solver.condition(weight * curvature)
        step = solver.weights(weight * sites.shift) - a
        gain = (weight * slope - a) @ solver.times(step)
        if gain < tolerance * (1 + 1e-4 * abs(height)):
            break
        for _ in range(30):
            new = climb(a + step)
            if new[2] >= height:
                break
            step = step / 2
        a, (f, rows, height) = a + step, new

    # The evidence also depends on the parameters through the curvature at the moving mode.
    u, low, v1 = -rows.upper_bend, -rows.lower_bend, curvature - slope**2
    slope_by_upper, slope_by_lower = rows.at_upper * (u - slope), -rows.at_lower * (low - slope)
    by_upper = 2 * slope * slope_by_upper + rows.at_upper * (1 - u**2 - v1)
    by_lower = 2 * slope * slope_by_lower - rows.at_lower * (1 - low**2 - v1)
    half_variance = solver.variance() / 2
    pull = solver.weights(half_variance * weight * (by_upper + by_lower))
    moved = solver.times(pull)
    upper = weight * (rows.at_upper - half_variance * by_upper + moved * slope_by_upper)
    lower = weight * (-rows.at_lower - half_variance * by_lower + moved * slope_by_lower)
    return Evidence(
        height - solver.log_determinant / 2,
        lambda: solver.gradient(a, pull),
        by_cut(y, len(cuts), upper, lower),
        sites,
        bool(gain < 1e-3 * (1 + 1e-4 * abs(height))),
    )


def propagate(
    solver: Solver,
    y: np.ndarray,
    weight: np.ndarray,
    cuts: np.ndarray,
    start: Sites | None,
    tolerance: float = 1e-3,
) -> Evidence:
    """Damped parallel updates. A row of weight w has w equal sites."""
    sites = start or laplace(solver, y, weight, cuts, None).sites
    damping, last_change = 0.9, np.inf
    for step in range(_MAX_STEPS):
        deadline.check()
        solver.condition(weight * sites.precision)
        a = solver.weights(weight * sites.shift)
        mean, variance = solver.times(a), solver.variance()
        cavity_mean, cavity_variance, _ = cavity(mean, variance, *sites, np.minimum(weight, 1))
        spread = np.sqrt(1 + cavity_variance)
        rows = interval(PROBIT, cuts, y, cavity_mean, spread)
        slope, curvature = _moments(rows)
        slope, curvature = slope / spread, curvature / spread**2
        kept = 1 - cavity_variance * curvature
        wanted = Sites(curvature / kept, (slope + cavity_mean * curvature) / kept)
        tighter = wanted.precision - sites.precision
        pushed = wanted.shift - sites.shift - mean * tighter
        change = float(
            np.sqrt(np.average(variance * (pushed**2 + variance * tighter**2), weights=weight))
        )
        if change < tolerance / 10 or step == _MAX_STEPS - 1:
            break
        damping, last_change = max(damping * (0.6 if change > last_change else 1), 0.1), change
        sites = Sites(
            *(old + damping * (new - old) for old, new in zip(sites, wanted, strict=True))
        )

    # The log integral of the cavity times one unit's site.
    widening = cavity_variance * sites.precision
    force = sites.shift - sites.precision * cavity_mean
    overlap = cavity_mean * (sites.shift + force) + cavity_variance * force**2 / (1 + widening)
    overlap = (overlap - np.log1p(widening)) / 2
    value = weight @ (rows.log_mass - overlap + sites.shift * mean / 2) - solver.log_determinant / 2
    upper, lower = weight * rows.at_upper / spread, -weight * rows.at_lower / spread
    return Evidence(
        float(value),
        lambda: solver.gradient(a, np.zeros(len(a))),
        by_cut(y, len(cuts), upper, lower),
        sites,
        change < tolerance,
    )
