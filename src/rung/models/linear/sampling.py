"""A linear model's exact posterior, which is sampled where the Laplace approximation is off."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.special import expit, log_expit

from rung.core.cumulative import between, gap_power, surest_cut
from rung.core.diagnostics import Diagnostics
from rung.core.links import Link
from rung.inference.mixing import rhat_and_ess
from rung.inference.newton import cholesky
from rung.models.linear.posterior import N_DRAWS
from rung.runtime import deadline
from rung.runtime.parallel import blocks

# --------------------------------------------------------------------------------------------------
# The exact log posterior of a linear model, at many points at once.


@dataclass(frozen=True)
class Density(ABC):
    """The parameters' prior is normal, with `precisions`."""

    phi: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    precisions: np.ndarray

    @property
    def n_cuts(self) -> int:
        """How many of the first parameters must stay in order."""
        return 0

    @abstractmethod
    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of (point, parameter), the log density and its gradient."""

    @abstractmethod
    def probabilities(self, point: np.ndarray) -> np.ndarray:
        """Those that `point` gives the training rows."""

    def normal_error(self, mode: np.ndarray, root: np.ndarray) -> float:
        """About the most by which the Laplace approximation misses a training row's probability.

        Skew moves the mean off the mode by half the covariance times the third derivatives, summed
        along the axes in `root` (Tierney and Kadane, 1986). So does the prior of the gaps, which
        the search for the mode leaves out.
        """
        step = 0.01
        _, gradient = self(np.vstack([mode, mode + step * root.T, mode - step * root.T]))
        skew = np.sum(gradient[1:] - gradient[0], axis=0) / (2 * step**2)
        shift = root @ (root.T @ (skew + self._gap_prior(mode[None])[1][0]))
        return float(np.abs(self.probabilities(mode + shift) - self.probabilities(mode)).max())

    def _gap_prior(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of the prior's factor for the gaps between cut points, and its gradient."""
        gaps = np.maximum(np.diff(points[:, : self.n_cuts]), 1e-100)
        power = gap_power(self.n_cuts + 1)
        gradient = np.zeros(points.shape)
        gradient[:, 1 : 1 + gaps.shape[1]] += power / gaps
        gradient[:, : gaps.shape[1]] -= power / gaps
        return power * np.log(gaps).sum(axis=1), gradient


@dataclass(frozen=True)
class CumulativeDensity(Density):
    """A point is the cut points and then the slopes. The prior has a `gap_power` too."""

    link: Link

    @property
    def n_cuts(self) -> int:
        return len(self.precisions) - self.phi.shape[1]

    def probabilities(self, point: np.ndarray) -> np.ndarray:
        return self.link.cdf(point[: self.n_cuts] - (self.phi @ point[self.n_cuts :])[:, None])

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n_cuts = self.n_cuts
        gradient = -points * self.precisions
        value = np.sum(gradient * points, axis=1) / 2
        of_gaps, slope = self._gap_prior(points)
        value, gradient = value + of_gaps, gradient + slope
        ends = np.pad(points[:, :n_cuts], ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        for part in blocks(len(self.y), len(points), cells=2**14):
            phi = self.phi[part]
            y = self.y[part]
            weight = self.weight[part]
            score = points[:, n_cuts:] @ phi.T
            log_mass, upper, lower = between(self.link, ends[:, y] - score, ends[:, y + 1] - score)
            by_rank = (y[:, None] == np.arange(n_cuts + 1)) * weight[:, None]
            value += log_mass @ weight
            gradient[:, :n_cuts] += upper @ by_rank[:, :-1] - lower @ by_rank[:, 1:]
            gradient[:, n_cuts:] += ((lower - upper) * weight) @ phi
        return value, gradient


# --------------------------------------------------------------------------------------------------
# Draws from a linear model's exact posterior, by Hamiltonian Monte Carlo (Neal, 2011).
# Many short chains run in step. They start from the Laplace approximation, and learn the
# posterior's shape from each other during warm-up.

_N_CHAINS = 20
_WARMUP_SWEEPS = 12
# Each try warms up further and then keeps one draw in so many sweeps.
_THINNINGS = (1, 2, 4, 8)
_PATH_LENGTH = 1.6
_MOST_LEAPS = 24
_MOST_RHAT = 1.05


class Target(Protocol):
    """What the sampler needs of a `Density`."""

    @property
    def n_cuts(self) -> int: ...

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


class FreeCoordinates:
    """Coordinates in which any point has its cut points in order, and its slopes of the right sign.

    The surest cut point stays as it is. Each other one is replaced by the gap to its inner
    neighbour, through a softplus that is straight until the gap comes near 0. A slope with a
    `sign` is treated as a gap too.
    """

    def __init__(self, n_cuts: int, root: np.ndarray, sign: np.ndarray) -> None:
        anchor = surest_cut(root[:n_cuts]) if n_cuts else 0
        self.gaps = np.flatnonzero(np.arange(n_cuts) != anchor)
        outward = np.sign(self.gaps - anchor)
        self.to_gaps = np.eye(len(root))
        self.to_gaps[self.gaps, self.gaps] = outward
        self.to_gaps[self.gaps, self.gaps - outward] = -outward
        signed = np.flatnonzero(sign)
        self.to_gaps[signed, signed] = sign[signed]
        self.gaps = np.append(self.gaps, signed)
        self.from_gaps = np.linalg.inv(self.to_gaps)
        self.softness = np.linalg.norm((self.to_gaps @ root)[self.gaps], axis=1)

    def points(self, free: np.ndarray) -> np.ndarray:
        gaps = free.copy()
        gaps[:, self.gaps] = self.softness * np.logaddexp(0, free[:, self.gaps] / self.softness)
        return gaps @ self.from_gaps.T

    def height(self, density: Target, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density in these coordinates, and its gradient."""
        value, gradient = density(self.points(free))
        gradient = gradient @ self.from_gaps
        u = free[:, self.gaps] / self.softness
        gradient[:, self.gaps] = gradient[:, self.gaps] * expit(u) + expit(-u) / self.softness
        return value + log_expit(u).sum(axis=1), gradient


class Chains:
    def __init__(
        self,
        rng: np.random.Generator,
        density: Target,
        mode: np.ndarray,
        root: np.ndarray,
        sign: np.ndarray,
    ) -> None:
        self.rng, self.density = rng, density
        self.coordinates = FreeCoordinates(density.n_cuts, root, sign)
        self.axes = self.coordinates.to_gaps @ root
        noise = rng.standard_normal((_N_CHAINS, len(mode)))
        self.position = self.coordinates.to_gaps @ mode + noise @ self.axes.T / 2
        self.height, self.gradient = self.coordinates.height(density, self.position)
        self.step = 0.4

    def warm_up(self, n_sweeps: int, reshape: bool) -> None:
        visited = []
        for _ in range(n_sweeps):
            self.step = min(self.step * np.exp(self.sweep() - 0.85), 0.8)
            visited.append(self.position)
        if reshape:
            draws = np.concatenate(visited[n_sweeps // 3 :])
            # The fewer draws there are for each parameter, the more the old shape counts.
            trust = len(draws) / (len(draws) + 10 * len(self.axes))
            seen = np.atleast_2d(np.cov(draws.T))
            self.axes = cholesky(trust * seen + (1 - trust) * self.axes @ self.axes.T)

    def sweep(self) -> float:
        """Moves every chain once, and gives the mean chance of acceptance."""
        deadline.check()
        position, gradient = self.position, self.gradient
        momentum = self.rng.standard_normal(position.shape)
        before = self.height - np.sum(momentum**2, axis=1) / 2
        step = self.step * self.rng.uniform(0.5, 1.2, (_N_CHAINS, 1))
        # A path that diverges ends in infinity or NaN, and is refused.
        with np.errstate(all="ignore"):
            for _ in range(min(int(_PATH_LENGTH / self.step) + 1, _MOST_LEAPS)):
                momentum = momentum + step / 2 * (gradient @ self.axes)
                position = position + step * (momentum @ self.axes.T)
                height, gradient = self.coordinates.height(self.density, position)
                momentum = momentum + step / 2 * (gradient @ self.axes)
            gain = height - np.sum(momentum**2, axis=1) / 2 - before
            chance = np.nan_to_num(np.exp(np.minimum(gain, 0)))
        accepted = self.rng.random(_N_CHAINS) < chance
        self.position = np.where(accepted[:, None], position, self.position)
        self.gradient = np.where(accepted[:, None], gradient, self.gradient)
        self.height = np.where(accepted, height, self.height)
        return float(chance.mean())

    def draws(self, n_each: int, thin: int) -> np.ndarray:
        """(chain, draw, parameter)."""
        kept = []
        for _ in range(n_each):
            for _ in range(thin):
                self.sweep()
            kept.append(self.coordinates.points(self.position))
        return np.stack(kept, axis=1)


def sample(
    density: Target, mode: np.ndarray, root: np.ndarray, sign: np.ndarray
) -> tuple[np.ndarray, bool]:
    """(draw, parameter), and whether the chains agree on them. A `sign` of 0 leaves one free.

    The seed is fixed, so that a linear model's probabilities depend on its table alone.
    """
    chains = Chains(np.random.default_rng(0), density, mode, root, sign)
    for thin in _THINNINGS:
        chains.warm_up(_WARMUP_SWEEPS * thin, reshape=True)
        chains.warm_up(_WARMUP_SWEEPS * thin // 2, reshape=False)
        draws = chains.draws(N_DRAWS // _N_CHAINS, thin)
        if agreed := bool(np.quantile(rhat_and_ess(draws)[0], 0.95) <= _MOST_RHAT):
            break
    return draws.reshape(N_DRAWS, -1), agreed


# --------------------------------------------------------------------------------------------------
# Checking the Laplace approximation, and sampling where it is too far off.

# The Laplace approximation is kept where it is about as near as a thousand draws would come.
HARMLESS_ERROR = 0.01
# Sampling takes seconds to minutes at these sizes, and is not tried beyond them.
_MOST_SAMPLED_ROWS = 10_000
_MOST_SAMPLED_PARAMETERS = 300
_UNCHECKED = "The table is too large to check the normal approximation around them."


def checked(
    density: Density,
    mode: np.ndarray,
    root: np.ndarray,
    verdict: Diagnostics,
    may_sample: bool = True,
) -> tuple[np.ndarray, Diagnostics]:
    """(draw, parameter) of the exact posterior, or no draws, and the whole verdict."""
    none = np.empty((0, 0))
    if not verdict.converged:
        return none, verdict
    if is_too_large(density, mode) or not may_sample:
        return none, _said(verdict, _UNCHECKED)
    if density.normal_error(mode, root) <= HARMLESS_ERROR:
        return none, _said(verdict, "The posterior around them is nearly normal.")
    draws, agreed = sample(density, mode, root, np.zeros(len(mode)))
    how = "The posterior is skewed, so it was sampled"
    return draws, of_draws(verdict, agreed, how, density.n_cuts)


def is_too_large(density: Density, mode: np.ndarray) -> bool:
    return len(density.y) > _MOST_SAMPLED_ROWS or len(mode) > _MOST_SAMPLED_PARAMETERS


def of_draws(verdict: Diagnostics, agreed: bool, how: str, n_cuts: int) -> Diagnostics:
    """Adds to the `verdict` on the mode `how` draws were made, and whether the chains `agreed`."""
    if agreed:
        return _said(verdict, f"{how}, and that settled too.") if verdict.converged else verdict
    return Diagnostics(
        False,
        f"Not converged: the draws of the slopes{' and cut points' * bool(n_cuts)} did not "
        "settle, as happens when the inputs separate the labels and the prior is wide. Lower "
        "prior_scale.",
    )


def _said(verdict: Diagnostics, more: str) -> Diagnostics:
    return replace(verdict, verdict=f"{verdict.verdict} {more}")
