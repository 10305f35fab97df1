"""A linear model with an intercept for each group, which is integrated out of its likelihood.

Each group's integral is by adaptive quadrature (Pinheiro and Bates, 1995). Given the intercepts'
standard deviation, the slopes then get their usual Laplace approximation. The posterior is a
mixture of those over that deviation, as in INLA (Rue, Martino and Chopin, 2009).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Generic, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from rung.core.diagnostics import optimised
from rung.core.groups import GROUP_SD_MEAN, N_NODES, Groups, normal_nodes
from rung.core.model import Fit
from rung.inference.newton import Expansion, cholesky
from rung.models.linear.coefficients import Unshrunk
from rung.models.linear.fit import AnyEstimate, Approximation, LinearDensity, refine
from rung.models.linear.posterior import N_DRAWS
from rung.runtime import deadline

_NODES, _MASSES = hermegauss(9)
_CELLS_A_BLOCK = 2**18
# Newton's method goes on until its steps are within this many standard deviations.
_SETTLED = 0.3
_MOST_STEPS = 60
_LONGEST_STEP = 2.0
# The evidence is followed up from the least SD, until its log has fallen so far from its peak.
_LEAST_SD = 0.02
_MOST_SD = 20.0
_FALL = 5.0
# The posterior of the SD is cut into so many equal parts.
_N_PARTS = 5
_MOST_LEVERAGE = 0.3


class RowMeans(NamedTuple):
    """Derivatives of some rows' log likelihoods, each weighted and averaged over its intercept.

    `information` and `cross` are minus second derivatives: in the intercepts, and in each of those
    with the parameters. `curvature` is that in the parameters, summed over the rows.
    """

    slope: np.ndarray  # (row, axis)
    information: np.ndarray  # (row, axis, axis)
    gradient: np.ndarray  # (row, parameter)
    cross: Iterable[np.ndarray]  # (row, parameter) for each axis.
    curvature: np.ndarray


# From (node, row) weights, and the weight of each row's group, which only `curvature` has.
Averager = Callable[[np.ndarray, np.ndarray], RowMeans]


class ShiftedDensity(LinearDensity, ABC):
    """One that can add an intercept to each of its `n_scores`."""

    @abstractmethod
    def shifted(
        self, rows: np.ndarray, point: np.ndarray, shift: np.ndarray
    ) -> tuple[np.ndarray, Averager]:
        """The (node, row) log likelihoods of one case, for (node, row, axis) intercepts."""


def fit_with_intercepts(
    plain: Approximation[AnyEstimate],
    approximate: Callable[[Callable[[np.ndarray], Expansion]], Approximation[AnyEstimate]],
    density: ShiftedDensity,
    groups: Groups,
    directions: Mapping[int, int],
    sampling: bool,
) -> Fit:
    """`plain` is the fit without them, and `approximate` gives such a one for any likelihood."""
    search = _Search(plain, approximate, density, groups)
    estimates = []
    converged = True
    sds = _equal_parts(*search.evidence_by_sd())[::-1]
    for sd in sds:
        laplace = search.at(sd)
        given = replace(density, precisions=laplace.precisions)
        found = refine(laplace, given, directions, search.meat() if sampling else None, False)
        estimates.append(found.posterior)
        converged = converged and search.settled and found.diagnostics.converged
    what = f"the slopes, the {plain.estimate.constants} and the spread between groups"
    return Fit(_mixture(estimates, sds), optimised(converged, what))


class _Search(Generic[AnyEstimate]):
    """Newton's method at one SD after another, each from where the last one ended.

    The nodes of each group lie around its `centre`, with the covariance `root @ root.T`.
    """

    def __init__(
        self,
        plain: Approximation[AnyEstimate],
        approximate: Callable[[Callable[[np.ndarray], Expansion]], Approximation[AnyEstimate]],
        density: ShiftedDensity,
        groups: Groups,
    ) -> None:
        self.approximate = approximate
        self.density = density
        self.point = plain.mode.point
        self.settled = False
        # A half row that stands for an unseen level is a group of its own.
        n_more = len(density.y) - len(groups.group)
        self.group = np.append(groups.group, len(groups.weight) + np.arange(n_more))
        self.within = np.append(groups.within, density.weight[len(groups.group) :])
        self.weight = np.append(groups.weight / np.mean(groups.weight**2), np.ones(n_more))
        self.order = np.argsort(self.group, kind="stable")
        self.first = np.append(0, np.cumsum(np.bincount(self.group)))
        n_groups, n_axes = len(self.weight), density.n_scores
        self.nodes: np.ndarray = _NODES[None, :, None] if n_axes == 1 else normal_nodes(n_axes)
        self.log_mass = np.log(_MASSES / _MASSES.sum() if n_axes == 1 else [1 / N_NODES])
        self.sd = _LEAST_SD
        self.centre: np.ndarray = np.zeros((n_groups, n_axes))
        self.information = np.zeros((n_groups, n_axes, n_axes))
        self.gradients = np.zeros((n_groups, len(self.point)))
        # How far each centre falls for a rise of each parameter.
        self.follows = np.zeros((n_groups, n_axes, len(self.point)))
        a_row = self.nodes[0].size + len(self.point)
        block = self.first[:-1] // max(_CELLS_A_BLOCK // a_row, 1)
        self.blocks = list(pairwise([*np.unique(block, return_index=True)[1], n_groups]))

    def evidence_by_sd(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising SDs, and the log evidence at each."""
        sds, found = [_LEAST_SD], [self.at(_LEAST_SD).log_evidence]
        # The variance with which a group's rows tell its intercept.
        noise = 1 / max(np.diagonal(self.information, axis1=1, axis2=2).mean(), 1e-6)
        while len(sds) < 4 or (found[-1] > max(found) - _FALL and sds[-1] < _MOST_SD):
            sd = sds[-1]
            sds.append(min(np.sqrt(2.2 * (sd**2 + noise) - noise), 1.3 * sd + 0.4))
            found.append(self.at(sds[-1]).log_evidence)
        return np.array(sds), np.array(found)

    def at(self, sd: float) -> Approximation[AnyEstimate]:
        # The centres are shrunk towards 0 as the new prior would shrink them.
        eye = np.eye(self.density.n_scores)
        pull = (self.information + eye / self.sd**2) @ self.centre[..., None]
        self.centre = np.linalg.solve(self.information + eye / sd**2, pull)[..., 0]
        self.sd = sd
        for _ in range(_MOST_STEPS):
            likelihood, moved = self._expand()
            laplace = self.approximate(_quadratic(self.point, likelihood))
            step = laplace.mode.point - self.point
            self.settled = max(moved, float(np.linalg.norm(step @ laplace.mode.factor))) < _SETTLED
            step *= min(_LONGEST_STEP / max(np.abs(step).max(), 1e-300), 1)
            while (np.diff((self.point + step)[: self.density.n_cuts]) <= 0).any():
                step /= 2
                self.settled = False
            self.point = self.point + step
            self.centre -= self.follows @ step
            if self.settled:
                break
        return laplace

    def meat(self) -> np.ndarray:
        """The middle of the sandwich covariance. A heavy group's gradient is as if left out."""
        leverage = len(self.point) * self.weight / self.weight.sum()
        weighted = self.gradients.T * self.weight / (1 - np.minimum(leverage, _MOST_LEVERAGE))
        return weighted @ weighted.T

    def _expand(self) -> tuple[Expansion, float]:
        """The integrated log likelihood, and how far the centres were moved, in their own SDs."""
        size = len(self.point)
        value = moved = 0.0
        curvature = np.zeros((size, size))
        prior = np.eye(self.density.n_scores) / self.sd**2
        for start, stop in self.blocks:
            deadline.check()
            own = slice(start, stop)
            rows = self.order[self.first[start] : self.first[stop]]
            group, firsts = self.group[rows] - start, self.first[own] - self.first[start]
            root = np.linalg.cholesky(np.linalg.inv(self.information[own] + prior))
            z = self.nodes[np.arange(start, stop) % len(self.nodes)]
            u = (self.centre[own, None] + z @ root.transpose(0, 2, 1)).transpose(1, 0, 2)
            log_mass, average = self.density.shifted(rows, self.point, u[:, group])
            log_share = np.add.reduceat(log_mass * self.within[rows], firsts, axis=1)
            log_share += (np.sum(z**2, axis=2).T - np.sum(u**2, axis=2) / self.sd**2) / 2
            log_share += self.log_mass[:, None]
            top = log_share.max(axis=0)
            share = np.exp(log_share - top)
            log_width = np.log(np.diagonal(root, axis1=1, axis2=2) / self.sd).sum(axis=1)
            value += self.weight[own] @ (top + np.log(share.sum(axis=0)) + log_width)
            share /= share.sum(axis=0)

            means = average(share[:, group] * self.within[rows], self.weight[own][group])
            slope, information, gradient = (np.add.reduceat(each, firsts) for each in means[:3])
            cross = np.stack([np.add.reduceat(each, firsts) for each in means.cross], axis=1)
            mean = np.einsum("ng,nga->ga", share, u)
            variance = np.linalg.inv(information + prior)
            # Exact integrals would leave no slope in the intercepts. What is left is taken out.
            left = slope - mean / self.sd**2
            self.follows[own] = follows = variance @ cross
            self.gradients[own] = gradient - np.einsum("ga,gap->gp", left, follows)
            weighted = (self.weight[own, None, None] * cross).reshape(-1, size)
            curvature += means.curvature - weighted.T @ follows.reshape(-1, size)
            step = mean - self.centre[own] + np.einsum("gab,gb->ga", variance, left)
            moved += np.einsum("ga,gab,gb->", step, information + prior, step)
            self.centre[own] += np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
            self.information[own] = information
        likelihood = Expansion(value, self.weight @ self.gradients, (curvature + curvature.T) / 2)
        return likelihood, float(np.sqrt(moved / self.centre.size))


def _quadratic(centre: np.ndarray, there: Expansion) -> Callable[[np.ndarray], Expansion]:
    def sums(point: np.ndarray) -> Expansion:
        gradient = there.gradient - there.curvature @ (point - centre)
        gain = (gradient + there.gradient) @ (point - centre) / 2
        return Expansion(there.value + gain, gradient, there.curvature)

    return sums


def _equal_parts(sds: np.ndarray, log_evidence: np.ndarray) -> np.ndarray:
    """The root mean square of the SD in each of `_N_PARTS` equally probable ranges."""
    from scipy.interpolate import CubicSpline  # Only now, since `rung predict` does not need it.

    fine = np.linspace(0, sds[-1], 4000)
    log_density = CubicSpline(sds, log_evidence, bc_type=("clamped", "not-a-knot"))(fine)
    log_density -= fine / GROUP_SD_MEAN
    mass = np.cumsum(np.exp(log_density - log_density.max()))
    quantiles = np.interp((np.arange(40 * _N_PARTS) + 0.5) / (40 * _N_PARTS), mass / mass[-1], fine)
    return np.maximum(np.sqrt(np.mean(quantiles.reshape(_N_PARTS, -1) ** 2, axis=1)), _LEAST_SD)


def _mixture(estimates: list[AnyEstimate], sds: np.ndarray) -> AnyEstimate:
    """Each gives an equal share of the draws, which take turns."""
    size = N_DRAWS // len(estimates)
    shares = [each.points()[i * size : (i + 1) * size] for i, each in enumerate(estimates)]
    mean, covariance = _pooled(
        np.array([each.mean for each in estimates]),
        np.array([each.root @ each.root.T for each in estimates]),
    )
    parts = [each.unshrunk for each in estimates if each.unshrunk is not None]
    unshrunk = None
    if len(parts) == len(estimates):
        means = np.array([each.mean for each in parts])
        unshrunk = Unshrunk(*_pooled(means, np.array([each.covariance for each in parts])))
    return replace(
        estimates[len(estimates) // 2],
        mean=mean,
        root=cholesky(covariance),
        sampled=np.stack(shares, axis=1).reshape(N_DRAWS, -1),
        unshrunk=unshrunk,
        group_sd=np.tile(sds, size),
    )


def _pooled(means: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The moments of an even mixture over the first axis."""
    gaps = means - means.mean(axis=0)
    return means.mean(axis=0), np.mean(covariances + gaps[..., None] * gaps[..., None, :], axis=0)
