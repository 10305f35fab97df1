"""Draws from a linear model's exact posterior, by Hamiltonian Monte Carlo (Neal, 2011).

Many short chains run in step. They start from the Laplace approximation, and learn the
posterior's shape from each other during warm-up.
"""

from typing import Protocol

import numpy as np
from scipy.special import expit, log_expit

from rung.core.cumulative import surest_cut
from rung.core.mixing import rhat_and_ess
from rung.core.newton import cholesky
from rung.models.linear.posterior import N_DRAWS
from rung.runtime import deadline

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
