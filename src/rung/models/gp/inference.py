"""A Gaussian process's posterior at given hyperparameters, and its evidence."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dsyrk, dtrmm
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs, dtrtri
from scipy.sparse import csr_array

from rung.core.cumulative import Interval, by_cut, interval
from rung.core.groups import Groups
from rung.core.links import PROBIT
from rung.core.points import pivoted_cholesky
from rung.inference.importance import cavity
from rung.inference.newton import cholesky
from rung.models.gp.posterior import kernel
from rung.runtime import deadline

# --------------------------------------------------------------------------------------------------
# The prior covariance K of the training rows, exact or of low rank, behind one contract.
# `condition` multiplies the prior by Gaussian sites of precision W. With S = (K^-1 + W)^-1:
# - `weights(b)` is K^-1 S b, and `times(a)` is K a, so that the two together give S b.
# - `variance()` is the diagonal of S, and `log_determinant` is log |I + W K|.
# - `gradient(a, u)` is the slope of tr((a a' + a u' + u a' - (K + W^-1)^-1) dK) / 2 in the log
#   amplitude and in the log precision of each column, and then in the log SD of any intercepts.
#   Both evidences take that form.

JITTER = 1e-8


def _slopes(weighted: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of sum(G * K), given G * K: in the log amplitude, then in each column's log precision."""
    by_row, by_column = weighted.sum(axis=1), weighted.sum(axis=0)
    distances = by_row @ a**2 + by_column @ b**2 - 2 * np.sum(a * (weighted @ b), axis=0)
    return np.append(2 * by_row.sum(), -distances / 2)


class Exact:
    def __init__(self, x: np.ndarray, amplitude: float) -> None:
        self.x, self.amplitude = x, amplitude
        self.covariance = kernel(x, x, amplitude)

    def condition(self, precision: np.ndarray) -> None:
        self.root = np.sqrt(precision)
        matrix = self.covariance * self.root
        matrix *= self.root[:, None]
        matrix.flat[:: len(matrix) + 1] += 1
        self.factor, failed = dpotrf(matrix.T, lower=True)
        if failed:
            self.factor = cholesky(matrix)
        self.log_determinant = float(2 * np.log(np.diag(self.factor)).sum())

    def times(self, a: np.ndarray) -> np.ndarray:
        return self.covariance @ a

    def weights(self, b: np.ndarray) -> np.ndarray:
        return b - self.root * dpotrs(self.factor, self.root * self.times(b), lower=True)[0]

    def variance(self) -> np.ndarray:
        # (1 - diag(B^-1)) / W needs no product of matrices, but cancels where W is tiny.
        inverse = dtrtri(self.factor, lower=True)[0]
        weak = self.root * self.amplitude < 1e-3
        out = (1 - np.einsum("ij,ij->j", inverse, inverse)) / np.where(weak, 1, self.root**2)
        if weak.any():
            explained = dtrmm(1.0, inverse, (self.covariance[weak] * self.root).T, lower=True)
            out[weak] = self.amplitude**2 - np.einsum("ij,ij->j", explained, explained)
        return np.maximum(out, 1e-12)

    def gradient(self, a: np.ndarray, u: np.ndarray) -> np.ndarray:
        # The slopes are symmetric sums, so one triangle counted twice stands for both.
        inverse = dpotri(self.factor, lower=True)[0].T
        inverse.flat[:: len(inverse) + 1] /= 2
        inverse *= self.root
        inverse *= self.root[:, None]
        weighted = np.outer(a, a / 2 + u)
        weighted -= inverse
        weighted *= self.covariance
        return _slopes(weighted, self.x, self.x)

    def low_rank(self) -> "LowRank":
        """The same prior, to a millionth of its variance, on as few of the rows as that takes."""
        chosen, _ = pivoted_cholesky(self.covariance, 1e-6 * self.amplitude**2)
        return LowRank(self.x, self.amplitude, self.x[chosen])


class LowRank:
    """K is replaced by its projection on the `inducing` points: K = phi phi'."""

    def __init__(self, x: np.ndarray, amplitude: float, inducing: np.ndarray) -> None:
        self.x = x
        self.amplitude = amplitude
        self.inducing = inducing
        self.inner = kernel(inducing, inducing, amplitude)
        self.inner.flat[:: len(inducing) + 1] *= 1 + JITTER
        self.inner_factor = cholesky(self.inner)
        cross = kernel(x, inducing, amplitude).T
        self.phi = solve_triangular(self.inner_factor, cross, lower=True, overwrite_b=True).T

    @cached_property
    def whiten(self) -> np.ndarray:
        """phi = kernel(x, inducing) @ whiten."""
        return dtrtri(self.inner_factor, lower=True)[0].T

    def condition(self, precision: np.ndarray) -> None:
        self.precision = precision
        size = self.phi.shape[1]
        matrix = np.eye(size, order="F")
        for start in range(0, len(precision), 4096):
            rows = slice(start, start + 4096)
            scaled = self.phi[rows] * np.sqrt(precision[rows])[:, None]
            matrix = dsyrk(1.0, scaled.T, 1.0, matrix, lower=True, overwrite_c=True)
        self.factor = cholesky(matrix - self._taken_by_groups())
        self.log_determinant = float(2 * np.log(np.diag(self.factor)).sum())

    def times(self, a: np.ndarray) -> np.ndarray:
        return self.phi @ (a @ self.phi)

    def mean(self, b: np.ndarray) -> np.ndarray:
        """Of the weights of phi."""
        return dpotrs(self.factor, b @ self.phi, lower=True)[0]

    def weights(self, b: np.ndarray) -> np.ndarray:
        return b - self.precision * (self.phi @ self.mean(b))

    def variance(self) -> np.ndarray:
        inverse = dtrtri(self.factor, lower=True)[0]
        out = np.empty(len(self.phi))
        for start in range(0, len(out), 4096):
            spread = dtrmm(1.0, inverse, self._free_phi(slice(start, start + 4096)).T, lower=True)
            out[start : start + 4096] = np.einsum("ij,ij->j", spread, spread)
        return np.maximum(out, 1e-12)

    def gradient(self, a: np.ndarray, u: np.ndarray) -> np.ndarray:
        along_a, along_u = a @ self.phi, u @ self.phi
        covariance = dpotrs(self.factor, np.eye(len(self.factor)), lower=True)[0]
        cross = self._free_phi(slice(None)) @ (covariance @ self.whiten.T)
        cross *= -self.precision[:, None]
        cross += np.column_stack([a + u, a]) @ (np.array([along_a, along_u]) @ self.whiten.T)
        cross *= kernel(self.x, self.inducing, self.amplitude)
        inner = np.outer(along_a + along_u, along_a) + np.outer(along_a, along_u)
        inner += covariance - np.eye(len(covariance))
        inner = self.whiten @ inner @ self.whiten.T * self.inner / -2
        return _slopes(cross, self.x, self.inducing) + _slopes(inner, self.inducing, self.inducing)

    def low_rank(self) -> "LowRank":
        return self

    def _taken_by_groups(self) -> np.ndarray | float:
        """What intercepts take from the precision of the weights of phi."""
        return 0.0

    def _free_phi(self, rows: slice) -> np.ndarray:
        """How the weights move those rows' scores, once any intercepts have made up for them."""
        return self.phi[rows]


class GroupedLowRank(LowRank):
    """K also has each group's intercept, whose variance is `sd` squared over the group's weight."""

    def __init__(
        self, x: np.ndarray, amplitude: float, inducing: np.ndarray, groups: Groups, sd: float
    ) -> None:
        super().__init__(x, amplitude, inducing)
        self.group = groups.group
        self.prior = sd**2 / groups.weight
        self.by_group = csr_array((np.ones(len(x)), (groups.group, np.arange(len(x)))))

    def condition(self, precision: np.ndarray) -> None:
        information = self.by_group @ precision
        # Given the weights: each intercept's variance, and its fall for a rise of each weight.
        self.unsure = self.prior / (1 + self.prior * information)
        self.follows = self.unsure[:, None] * ((self.by_group * precision) @ self.phi)
        super().condition(precision)
        self.log_determinant += float(np.log1p(self.prior * information).sum())

    def times(self, a: np.ndarray) -> np.ndarray:
        return super().times(a) + (self.prior * (self.by_group @ a))[self.group]

    def mean(self, b: np.ndarray) -> np.ndarray:
        return dpotrs(self.factor, b @ self.phi - (self.by_group @ b) @ self.follows, lower=True)[0]

    def weights(self, b: np.ndarray) -> np.ndarray:
        mean = self.mean(b)
        intercepts = self.unsure * (self.by_group @ b) - self.follows @ mean
        return b - self.precision * (self.phi @ mean + intercepts[self.group])

    def variance(self) -> np.ndarray:
        return super().variance() + self.unsure[self.group]

    def gradient(self, a: np.ndarray, u: np.ndarray) -> np.ndarray:
        along_a, along_u = self.by_group @ a, self.by_group @ u
        through_weights = solve_triangular(self.factor, self.follows.T, lower=True)
        kept = (self.unsure + np.sum(through_weights**2, axis=0)) / self.prior
        by_sd = np.sum(self.prior * along_a * (along_a + 2 * along_u) + kept - 1)
        return np.append(super().gradient(a, u), by_sd)

    def _taken_by_groups(self) -> np.ndarray:
        scaled = self.follows / np.sqrt(self.unsure)[:, None]
        return scaled.T @ scaled

    def _free_phi(self, rows: slice) -> np.ndarray:
        return self.phi[rows] - self.follows[self.group[rows]]


Solver = Exact | LowRank


# --------------------------------------------------------------------------------------------------
# Laplace's method and expectation propagation, for noise of standard deviation 1.

_MAX_STEPS = 200


class Sites(NamedTuple):
    """Each row's stand-in for one unit of its likelihood: exp(shift f - precision f^2 / 2)."""

    precision: np.ndarray
    shift: np.ndarray


class MarginalLikelihood(NamedTuple):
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
) -> MarginalLikelihood:
    def evaluate(a: np.ndarray) -> tuple[np.ndarray, Interval, float]:
        f = solver.times(a)
        rows = interval(PROBIT, cuts, y, f)
        return f, rows, float(weight @ rows.log_mass - a @ f / 2)

    a = np.zeros(len(y))
    if start is not None:
        solver.condition(weight * start.precision)
        a = solver.weights(weight * start.shift)
    f, rows, log_density = evaluate(a)
    for _ in range(_MAX_STEPS):
        deadline.check()
        slope, curvature = _moments(rows)
        sites = Sites(curvature, curvature * f + slope)
        solver.condition(weight * curvature)
        step = solver.weights(weight * sites.shift) - a
        gain = (weight * slope - a) @ solver.times(step)
        if gain < tolerance * (1 + 1e-4 * abs(log_density)):
            break
        for _ in range(30):
            new = evaluate(a + step)
            if new[2] >= log_density:
                break
            step = step / 2
        a, (f, rows, log_density) = a + step, new

    # The evidence also depends on the parameters through the curvature at the moving mode.
    u = -rows.upper_bend
    low = -rows.lower_bend
    v1 = curvature - slope**2
    slope_by_upper = rows.at_upper * (u - slope)
    slope_by_lower = -rows.at_lower * (low - slope)
    by_upper = 2 * slope * slope_by_upper + rows.at_upper * (1 - u**2 - v1)
    by_lower = 2 * slope * slope_by_lower - rows.at_lower * (1 - low**2 - v1)
    half_variance = solver.variance() / 2
    pull = solver.weights(half_variance * weight * (by_upper + by_lower))
    moved = solver.times(pull)
    upper = weight * (rows.at_upper - half_variance * by_upper + moved * slope_by_upper)
    lower = weight * (-rows.at_lower - half_variance * by_lower + moved * slope_by_lower)
    return MarginalLikelihood(
        log_density - solver.log_determinant / 2,
        lambda: solver.gradient(a, pull),
        by_cut(y, len(cuts), upper, lower),
        sites,
        bool(gain < 1e-3 * (1 + 1e-4 * abs(log_density))),
    )


def propagate(
    solver: Solver,
    y: np.ndarray,
    weight: np.ndarray,
    cuts: np.ndarray,
    start: Sites | None,
    tolerance: float = 1e-3,
) -> MarginalLikelihood:
    """Damped parallel updates. A row of weight w has w equal sites."""
    sites = start or laplace(solver, y, weight, cuts, None).sites
    damping = 0.9
    last_change = np.inf
    for step in range(_MAX_STEPS):
        deadline.check()
        solver.condition(weight * sites.precision)
        a = solver.weights(weight * sites.shift)
        mean = solver.times(a)
        variance = solver.variance()
        cavity_mean, cavity_variance, _ = cavity(mean, variance, *sites, np.minimum(weight, 1))
        spread = np.sqrt(1 + cavity_variance)
        rows = interval(PROBIT, cuts, y, cavity_mean, spread)
        slope, curvature = _moments(rows)
        slope = slope / spread
        curvature = curvature / spread**2
        kept = 1 - cavity_variance * curvature
        wanted = Sites(curvature / kept, (slope + cavity_mean * curvature) / kept)
        tighter = wanted.precision - sites.precision
        pushed = wanted.shift - sites.shift - mean * tighter
        change = float(
            np.sqrt(np.average(variance * (pushed**2 + variance * tighter**2), weights=weight))
        )
        if change < tolerance / 10 or step == _MAX_STEPS - 1:
            break
        damping = max(damping * (0.6 if change > last_change else 1), 0.1)
        last_change = change
        sites = Sites(
            *(old + damping * (new - old) for old, new in zip(sites, wanted, strict=True))
        )

    # The log integral of the cavity times one unit's site.
    widening = cavity_variance * sites.precision
    force = sites.shift - sites.precision * cavity_mean
    overlap = cavity_mean * (sites.shift + force) + cavity_variance * force**2 / (1 + widening)
    overlap = (overlap - np.log1p(widening)) / 2
    value = weight @ (rows.log_mass - overlap + sites.shift * mean / 2) - solver.log_determinant / 2
    upper = weight * rows.at_upper / spread
    lower = -weight * rows.at_lower / spread
    return MarginalLikelihood(
        float(value),
        lambda: solver.gradient(a, np.zeros(len(a))),
        by_cut(y, len(cuts), upper, lower),
        sites,
        change < tolerance,
    )
