"""Draws of a logistic gate's weights and of their prior precision, alpha. All chains run in step.

A sweep has three moves: a Hamiltonian one of the weights, a random walk of alpha that rescales the
weights with it, and a Gibbs draw of alpha. The second gets through the funnel between the two.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rung.inference import hamiltonian
from rung.inference.chains import ResumableDriver
from rung.inference.hamiltonian import ChainStates, LogDensity
from rung.inference.laplace import LaplaceFit, PrecisionPrior
from rung.models.tree.posterior import SampledWeights, side_signs
from rung.runtime.checkpoints import Arrays, Checkpoint, generator_state, restored_generator
from rung.runtime.parallel import blocks

# The two moves that have a step size. The next constants have a value for each.
MOVES = ("coefficients", "rescale")
_TARGET_ACCEPTANCE = np.array([0.85, 0.44])
_LONGEST_STEPS = np.array([0.8, 4])
_TRAJECTORY_LENGTH = 1.5
_MOST_STEPS = 16
# The attributes of a `GateSampler` that a sweep changes.
_STATE = ("alpha", "position", "steps", "accepted")


def logistic(phi: np.ndarray, n_left: int, weight: np.ndarray) -> LogDensity:
    """The log likelihood of (chain, weight), where the first `n_left` rows of `phi` go left."""
    sign = side_signs(len(phi), n_left)

    def likelihood(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value = np.zeros(len(w))
        gradient = np.zeros(w.shape)
        for part in blocks(len(phi), len(w), cells=2**14):
            margin = w @ phi[part].T * sign[part]
            tail = np.exp(-np.minimum(np.abs(margin), 60))
            slope = np.where(margin > 0, tail, 1) / (1 + tail) * (sign[part] * weight[part])
            value += (np.minimum(margin, 0) - np.log1p(tail)) @ weight[part]
            gradient += slope @ phi[part]
        return value, gradient

    return likelihood


class GateSampler:
    """A (chain, coordinate) `position` is along `axes`, chosen from the Laplace fit that is `near`.

    Along them, that approximation has a diagonal precision for every alpha at once, which serves
    as the mass matrix. `accepted` sums each of the `MOVES`' probabilities of acceptance.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        likelihood: LogDensity,
        prior: PrecisionPrior,
        near: LaplaceFit,
        n_chains: int,
    ) -> None:
        self.rng = rng
        self.likelihood = likelihood
        self.prior = prior
        shared = near.root[prior.shared]
        eigenvalues, rotation = np.linalg.eigh(shared.T @ shared)
        self.mass_per_alpha = np.clip(eigenvalues, 0, 1 / near.alpha)
        self.fixed_mass = np.maximum(1 - near.alpha * self.mass_per_alpha, 0)
        self.axes = near.root @ rotation
        self.alpha_shape = prior.shape + len(shared) / 2
        self.mode = np.linalg.solve(self.axes, near.mode.point)
        self.alpha = np.full(n_chains, near.alpha)
        self.position = self.mode + rng.standard_normal((n_chains, len(eigenvalues)))
        self.steps = np.full(len(MOVES), 0.5)
        self.accepted = np.zeros(len(MOVES))

    @property
    def weights(self) -> np.ndarray:
        return self.position @ self.axes.T

    def sweep(self, gain: float) -> None:
        """`gain` is how fast the step sizes adapt. It must be 0 while draws are kept."""
        probabilities = np.array([self._move_weights(), self._rescale()])
        self.accepted += probabilities
        surplus = probabilities - _TARGET_ACCEPTANCE
        self.steps = hamiltonian.adapted_step(self.steps, surplus, gain, 0, _LONGEST_STEPS)
        rate = self.prior.rate + np.sum(self.weights[:, self.prior.shared] ** 2, axis=1) / 2
        self.alpha = np.maximum(self.rng.gamma(self.alpha_shape, 1 / rate), 1e-12)

    def _mass(self, alpha: np.ndarray) -> np.ndarray:
        return self.fixed_mass + alpha[:, None] * self.mass_per_alpha

    def _log_density(
        self, alpha: np.ndarray, position: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """That of log alpha and the position, and its gradient in the position."""
        w = position @ self.axes.T
        value, gradient = self.likelihood(w)
        penalty = w * self.prior.constant
        penalty[:, self.prior.shared] = w[:, self.prior.shared] * alpha[:, None]
        value = value - np.sum(penalty * w, axis=1) / 2 - self.prior.rate * alpha
        value += self.alpha_shape * np.log(alpha)
        return value, (gradient - penalty) @ self.axes

    def _move_weights(self) -> float:
        target = partial(self._log_density, self.alpha)
        momentum = self.rng.standard_normal(self.position.shape)
        step = self.steps[0] * self.rng.uniform(0.7, 1.1) * self._mass(self.alpha) ** -0.5
        n_steps = min(int(_TRAJECTORY_LENGTH / self.steps[0]) + 1, _MOST_STEPS)
        start = ChainStates.at(target, self.position)
        end, log_ratio = hamiltonian.propose(target, start, momentum, step, n_steps)
        return self._accept(log_ratio, end.position, self.alpha)

    def _rescale(self) -> float:
        """Each position stays as many standard deviations from the approximation's mean."""
        alpha = self.alpha * np.exp(self.steps[1] * self.rng.standard_normal(len(self.alpha)))
        before = self._mass(self.alpha)
        after = self._mass(alpha)
        deviation = self.position - self.mode / before
        position = self.mode / after + deviation * np.sqrt(before / after)
        log_ratio = self._log_density(alpha, position)[0]
        log_ratio -= self._log_density(self.alpha, self.position)[0]
        log_jacobian = np.log(before / after).sum(axis=1) / 2
        return self._accept(log_ratio + log_jacobian, position, alpha)

    def _accept(self, log_ratio: np.ndarray, position: np.ndarray, alpha: np.ndarray) -> float:
        accepted, probability = hamiltonian.accept(self.rng, log_ratio)
        self.position = np.where(accepted[:, None], position, self.position)
        self.alpha = np.where(accepted, alpha, self.alpha)
        return probability


def sample_gate(sampler: GateSampler, n_warmup: int, n_draws: int, thin: int) -> SampledWeights:
    """Afterwards, the sampler's `accepted` covers the `n_draws` sweeps that follow warm-up."""
    chains = _GateChains(sampler, n_warmup, thin)
    checkpoint = Checkpoint.of_run(sampler.rng)
    driver = ResumableDriver([chains], chains.restore, checkpoint)
    if saved := checkpoint.read():
        driver.resume(saved)
    driver.advance(n_warmup + n_draws)
    driver.save()
    return SampledWeights(np.concatenate(np.stack(chains.kept, axis=1)))


@dataclass
class _GateChains:
    """A sampler with its schedule, and the (chain, weight) draws that it has `kept`."""

    sampler: GateSampler
    n_warmup: int
    thin: int
    sweeps: int = 0
    kept: list[np.ndarray] = field(default_factory=list)

    def advance(self, until: int, stop: np.ndarray) -> None:
        while self.sweeps < until and not stop[0]:
            if self.sweeps == self.n_warmup:
                self.sampler.accepted[:] = 0
            self.sampler.sweep(1 / np.sqrt(self.sweeps + 2) if self.sweeps < self.n_warmup else 0)
            self.sweeps += 1
            if self.sweeps > self.n_warmup and (self.sweeps - self.n_warmup) % self.thin == 0:
                self.kept.append(self.sampler.weights)

    def snapshot(self) -> Arrays:
        state = {name: getattr(self.sampler, name) for name in _STATE}
        rng = generator_state(self.sampler.rng)
        return state | {"rng": rng, "sweeps": np.array(self.sweeps), "kept": np.array(self.kept)}

    def restore(self, saved: Arrays) -> "_GateChains":
        """In place, which is enough: on a cluster, a gate's whole run stays on one worker."""
        vars(self.sampler).update({name: saved[name] for name in _STATE})
        self.sampler.rng = restored_generator(saved["rng"])
        self.sweeps = int(saved["sweeps"])
        self.kept = list(saved["kept"])
        return self
