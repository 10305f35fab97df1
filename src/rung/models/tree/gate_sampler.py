"""A logistic gate's weights and prior precision by MCMC, all chains in step."""

import time
from collections.abc import Callable

import numpy as np

from rung.core.data import blocks
from rung.core.laplace import LaplaceFit, PrecisionPrior
from rung.models.tree.gate_posteriors import SampledWeights
from rung.runtime.checkpoints import Arrays, Checkpoint, generator_state, restored_generator

_PATH_LENGTH = 1.5
_MAX_LEAPS = 16
_MOVING = ("alpha", "position", "steps", "accepted")

# From (chain, weight) to each chain's log likelihood and its gradient.
Likelihood = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def logistic(phi: np.ndarray, n_left: int, weight: np.ndarray) -> Likelihood:
    sign = np.where(np.arange(len(phi)) < n_left, -1.0, 1.0)

    def likelihood(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = np.zeros(len(w)), np.zeros(w.shape)
        for part in blocks(len(phi), len(w), cells=2**14):
            margin = w @ phi[part].T * sign[part]
            tail = np.exp(-np.minimum(np.abs(margin), 60))
            slope = np.where(margin > 0, tail, 1) / (1 + tail) * (sign[part] * weight[part])
            value += (np.minimum(margin, 0) - np.log1p(tail)) @ weight[part]
            gradient += slope @ phi[part]
        return value, gradient

    return likelihood


class GateSampler:
    """Works in axes in which the Laplace approximation is diagonal for every alpha at once.

    There, Hamiltonian steps see a nearly round posterior, and alpha can move together with the
    weights, as it must to get through the funnel between them.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        likelihood: Likelihood,
        prior: PrecisionPrior,
        near: LaplaceFit,
        n_chains: int,
    ) -> None:
        self.rng, self.likelihood, self.prior, self.first_alpha = rng, likelihood, prior, near.alpha
        shared = near.root[prior.shared]
        spectrum, turn = np.linalg.eigh(shared.T @ shared)
        self.spectrum = np.clip(spectrum, 0, 1 / near.alpha)
        self.axes, self.n_shared = near.root @ turn, len(shared)
        self.pull = np.linalg.solve(self.axes, near.mode.point)
        self.alpha = np.full(n_chains, near.alpha)
        self.position = self.pull + rng.standard_normal((n_chains, len(spectrum)))
        self.steps = np.array([0.5, 0.5])
        self.accepted = np.zeros(2)

    @property
    def weights(self) -> np.ndarray:
        return self.position @ self.axes.T

    def sweep(self, gain: float) -> None:
        """`gain` is how fast the two step sizes adapt; it must be 0 while draws are kept."""
        chances = np.array([self._hamiltonian(), self._rescale()])
        self.accepted += chances
        self.steps = np.minimum(self.steps * np.exp(gain * (chances - [0.85, 0.44])), [0.8, 4])
        size = np.sum(self.weights[:, self.prior.shared] ** 2, axis=1)
        shape = self.prior.shape + self.n_shared / 2
        self.alpha = np.maximum(self.rng.gamma(shape, 1 / (self.prior.rate + size / 2)), 1e-12)

    def _mass(self, alpha: np.ndarray) -> np.ndarray:
        rest = np.maximum(1 - self.first_alpha * self.spectrum, 0)
        return rest + alpha[:, None] * self.spectrum

    def _height(self, position: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density of position and log alpha, and its gradient in the position."""
        w = position @ self.axes.T
        value, gradient = self.likelihood(w)
        force = w * self.prior.constant
        force[:, self.prior.shared] = w[:, self.prior.shared] * alpha[:, None]
        value = value - np.sum(force * w, axis=1) / 2 - self.prior.rate * alpha
        value += (self.prior.shape + self.n_shared / 2) * np.log(alpha)
        return value, (gradient - force) @ self.axes

    def _hamiltonian(self) -> float:
        spread, position = self._mass(self.alpha) ** -0.5, self.position
        momentum = self.rng.standard_normal(position.shape)
        step = self.steps[0] * self.rng.uniform(0.7, 1.1) * spread
        height, gradient = self._height(position, self.alpha)
        before = height - np.sum(momentum**2, axis=1) / 2
        for _ in range(min(int(_PATH_LENGTH / self.steps[0]) + 1, _MAX_LEAPS)):
            momentum = momentum + step * gradient / 2
            position = position + step * momentum
            height, gradient = self._height(position, self.alpha)
            momentum = momentum + step * gradient / 2
        return self._decide(height - np.sum(momentum**2, axis=1) / 2 - before, position, self.alpha)

    def _rescale(self) -> float:
        alpha = self.alpha * np.exp(self.steps[1] * self.rng.standard_normal(len(self.alpha)))
        before, after = self._mass(self.alpha), self._mass(alpha)
        position = self.pull / after + (self.position - self.pull / before) * np.sqrt(
            before / after
        )
        log_jacobian = np.log(before / after).sum(axis=1) / 2
        log_ratio = self._height(position, alpha)[0] - self._height(self.position, self.alpha)[0]
        return self._decide(log_ratio + log_jacobian, position, alpha)

    def _decide(self, log_accept: np.ndarray, position: np.ndarray, alpha: np.ndarray) -> float:
        chance = np.nan_to_num(np.exp(np.minimum(log_accept, 0)))
        accepted = self.rng.random(len(chance)) < chance
        self.position = np.where(accepted[:, None], position, self.position)
        self.alpha = np.where(accepted, alpha, self.alpha)
        return float(chance.mean())


def sample_gate(sampler: GateSampler, n_warmup: int, n_draws: int, thin: int) -> SampledWeights:
    checkpoint, done, kept = Checkpoint.of_run(sampler.rng), 0, []
    if (saved := checkpoint.read()) is not None:
        sampler.rng = restored_generator(saved.pop("rng"))
        done, kept = int(saved.pop("done")), list(saved.pop("kept"))
        vars(sampler).update(saved)

    def snapshot() -> Arrays:
        state = {name: getattr(sampler, name) for name in _MOVING}
        rng = generator_state(sampler.rng)
        return state | {"rng": rng, "done": np.array(done), "kept": np.array(kept)}

    while done < n_warmup + n_draws:
        if done == n_warmup:
            sampler.accepted[:] = 0
        sampler.sweep(gain=1 / np.sqrt(done + 2) if done < n_warmup else 0.0)
        done += 1
        if done > n_warmup and (done - n_warmup) % thin == 0:
            kept.append(sampler.weights)
        if time.monotonic() >= checkpoint.due:
            checkpoint.write(snapshot)
    checkpoint.write(snapshot)
    return SampledWeights(np.concatenate(np.stack(kept, axis=1)))
