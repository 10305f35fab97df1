"""Draws from a linear model's exact posterior, by Hamiltonian Monte Carlo.

Many short chains run in step. They start from the Laplace approximation, and in warm-up their
pooled draws correct its covariance, which serves as the inverse of the mass matrix. If the chains
then disagree, they warm up further and try again with a run twice as long.
"""

from functools import partial

import numpy as np
from scipy.special import expit, log_expit

from rung.core.cumulative import surest_cut
from rung.inference import hamiltonian
from rung.inference.chains import Driver
from rung.inference.hamiltonian import LogDensity
from rung.inference.mixing import rhat_and_ess
from rung.inference.newton import Mode, cholesky
from rung.models.linear.posterior import N_DRAWS

_N_CHAINS = 20
_WARMUP_SWEEPS = 12
# Each try warms up further and then keeps one draw in so many sweeps.
_THINNINGS = (1, 2, 4, 8)
_TRAJECTORY_LENGTH = 1.6
_MOST_STEPS = 24
_FIRST_STEP = 0.4
_LONGEST_STEP = 0.8
_TARGET_ACCEPTANCE = 0.85
_MOST_RHAT = 1.05


def sample(
    target: LogDensity, n_cuts: int, mode: Mode, sign: np.ndarray
) -> tuple[np.ndarray, bool]:
    """(draw, parameter), and whether the chains agree on them.

    The first `n_cuts` parameters stay in order, and each parameter keeps to its `sign`, unless that
    is 0. The seed is fixed, so that the probabilities depend on the table alone.
    """
    chains = _LinearChains(target, n_cuts, mode, sign)
    for thin in _THINNINGS:
        n_warmup = _WARMUP_SWEEPS * thin
        chains.learn_covariance(chains.run(n_warmup, adapting=True)[n_warmup // 3 :])
        chains.run(n_warmup // 2, adapting=True)
        kept = chains.run(N_DRAWS // _N_CHAINS * thin, adapting=False)[thin - 1 :: thin]
        draws = np.stack([chains.coordinates.points(each) for each in kept], axis=1)
        if agreed := bool(np.quantile(rhat_and_ess(draws)[0], 0.95) <= _MOST_RHAT):
            break
    return draws.reshape(N_DRAWS, -1), agreed


class _Unconstrained:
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

    def points(self, positions: np.ndarray) -> np.ndarray:
        """The parameters that (chain, coordinate) `positions` stand for."""
        gaps = positions.copy()
        gaps[:, self.gaps] = self.softness * np.logaddexp(0, gaps[:, self.gaps] / self.softness)
        return gaps @ self.from_gaps.T

    def log_density(
        self, target: LogDensity, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """That of `target` in these coordinates, with the Jacobian, and its gradient."""
        value, gradient = target(self.points(positions))
        gradient = gradient @ self.from_gaps
        u = positions[:, self.gaps] / self.softness
        gradient[:, self.gaps] = gradient[:, self.gaps] * expit(u) + expit(-u) / self.softness
        return value + log_expit(u).sum(axis=1), gradient


class _LinearChains:
    """Chains in step, which share one step size and one `root` of the posterior's covariance."""

    def __init__(self, target: LogDensity, n_cuts: int, mode: Mode, sign: np.ndarray) -> None:
        root = mode.covariance_root()
        self.rng = np.random.default_rng(0)
        self.coordinates = _Unconstrained(n_cuts, root, sign)
        self.log_density = partial(self.coordinates.log_density, target)
        self.root = self.coordinates.to_gaps @ root
        noise = self.rng.standard_normal((_N_CHAINS, len(root)))
        start = self.coordinates.to_gaps @ mode.point + noise @ self.root.T / 2
        self.states = hamiltonian.ChainStates.at(self.log_density, start)
        self.step = _FIRST_STEP
        self.sweeps = 0
        self.adapting = True
        self.visited: list[np.ndarray] = []

    def run(self, n_sweeps: int, adapting: bool) -> list[np.ndarray]:
        """The (chain, coordinate) positions after each of so many further sweeps."""
        self.adapting = adapting
        self.visited = []
        Driver([self]).advance(self.sweeps + n_sweeps)
        return self.visited

    def advance(self, until: int, stop: np.ndarray) -> None:
        while self.sweeps < until and not stop[0]:
            surplus = self._sweep() - _TARGET_ACCEPTANCE
            if self.adapting:
                self.step = hamiltonian.adapted_step(self.step, surplus, 1.0, 0, _LONGEST_STEP)
            self.visited.append(self.states.position)
            self.sweeps += 1

    def learn_covariance(self, positions: list[np.ndarray]) -> None:
        """The fewer draws there are for each parameter, the more the old covariance counts."""
        draws = np.concatenate(positions)
        trust = len(draws) / (len(draws) + 10 * len(self.root))
        seen = np.atleast_2d(np.cov(draws.T))
        self.root = cholesky(trust * seen + (1 - trust) * self.root @ self.root.T)

    def _sweep(self) -> float:
        """Moves every chain once, and gives the mean probability of acceptance."""
        momentum = self.rng.standard_normal(self.states.position.shape)
        step = self.step * self.rng.uniform(0.5, 1.2, (_N_CHAINS, 1))
        n_steps = min(int(_TRAJECTORY_LENGTH / self.step) + 1, _MOST_STEPS)
        proposed, log_ratio = hamiltonian.propose(
            self.log_density, self.states, momentum, step, n_steps, self.root
        )
        accepted, probability = hamiltonian.accept(self.rng, log_ratio)
        self.states = self.states.updated(accepted, proposed)
        return probability
