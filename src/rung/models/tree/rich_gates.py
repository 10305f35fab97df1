"""Gates that are too slow to fit for every tree: sampled ones, Gaussian processes and MARS."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.model import Fit, Model
from rung.core.parts import Node
from rung.core.posterior import Posterior
from rung.inference.chains import RunSettings
from rung.inference.laplace import LaplaceFit, PrecisionPrior
from rung.models.gp.model import GPModel
from rung.models.mars.model import MarsModel
from rung.models.mars.problem import MarsSettings
from rung.models.tree.gates import (
    N_DRAWS,
    Candidates,
    FittedGates,
    Gate,
    Judge,
    LaplaceFits,
    LaplaceGate,
    RadialGate,
    judge_of_chains,
    judge_of_searches,
    rows_under,
)
from rung.models.tree.posterior import BinaryPosterior, RawInputs, SampledWeights
from rung.runtime import cluster, deadline, parallel
from rung.runtime.checkpoints import Arrays, Checkpoint, generator_state, restored_generator
from rung.runtime.parallel import blocks

# --------------------------------------------------------------------------------------------------
# A logistic gate's weights and prior precision by MCMC, all chains in step.

_PATH_LENGTH = 1.5
_MAX_LEAPS = 16
_MOVING = ("alpha", "position", "steps", "accepted")

# From (chain, weight) to each chain's log likelihood and its gradient.
Likelihood = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def logistic(phi: np.ndarray, n_left: int, weight: np.ndarray) -> Likelihood:
    sign = np.where(np.arange(len(phi)) < n_left, -1.0, 1.0)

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
        self.rng = rng
        self.likelihood = likelihood
        self.prior = prior
        self.first_alpha = near.alpha
        shared = near.root[prior.shared]
        spectrum, turn = np.linalg.eigh(shared.T @ shared)
        self.spectrum = np.clip(spectrum, 0, 1 / near.alpha)
        self.axes = near.root @ turn
        self.n_shared = len(shared)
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
        spread = self._mass(self.alpha) ** -0.5
        position = self.position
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
        before = self._mass(self.alpha)
        after = self._mass(alpha)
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
    checkpoint = Checkpoint.of_run(sampler.rng)
    done = 0
    kept = []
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


# --------------------------------------------------------------------------------------------------
# Gates that are too slow to fit for every tree: sampled ones, Gaussian processes and MARS.

_N_WARMUP = 150
_N_SWEEPS = 500
_NEGLIGIBLE_WEIGHT = 1e-9


@dataclass(frozen=True)
class RichGate(Gate):
    """It has no cheap evidence of its own, so `laplace` gates choose the tree."""

    least_share = 0.2

    laplace: LaplaceGate = field(default_factory=RadialGate)

    @property
    def stand_in(self) -> str:
        return self.laplace.name

    def candidates(
        self, rng: np.random.Generator, data: Data, nodes: Sequence[Node], run: RunSettings
    ) -> Candidates:
        found = self.laplace.fit_all(rng, data, nodes, run.n_jobs)
        return Candidates(found.log_evidence, partial(self._finish, found, run))

    def memory(self, data: Data, n_gates: int, run: RunSettings) -> float:
        return self.laplace.memory(data, n_gates, run)

    @abstractmethod
    def _finish(
        self, found: LaplaceFits, run: RunSettings, rng: np.random.Generator, nodes: Sequence[Node]
    ) -> FittedGates: ...


class SampledGate(RichGate):
    """The model of its `laplace` gate, with the weights and their prior precision sampled."""

    def _finish(
        self, found: LaplaceFits, run: RunSettings, rng: np.random.Generator, nodes: Sequence[Node]
    ) -> FittedGates:
        phi, data = found.phi, found.data
        assert phi is not None
        prior = self.laplace.prior(phi.shape[1])
        n_warmup = _N_WARMUP if run.n_warmup is None else run.n_warmup
        n_sweeps = run.n_draws or _N_SWEEPS
        thin = min(run.thin or -(-n_sweeps // N_DRAWS), n_sweeps)

        def sample(task: tuple[Node, np.random.Generator]) -> tuple[SampledWeights, np.ndarray]:
            node, own_rng = task
            likelihood = logistic(*rows_under(node, phi, data))
            sampler = GateSampler(own_rng, likelihood, prior, found.fits[node], run.n_chains)
            return sample_gate(sampler, n_warmup, n_sweeps, thin), sampler.accepted / n_sweeps

        tasks = list(zip(nodes, rng.spawn(len(nodes)), strict=True))
        results = cluster.spread(sample, tasks, run.n_jobs, "Sampling gates")
        gates = [gate for gate, _ in results]
        rates = np.mean([accepted for _, accepted in results], axis=0).tolist()

        def judge(rng: np.random.Generator, tree: Posterior) -> Diagnostics:
            verdict = judge_of_chains(data, f"Raise n_draws to {4 * n_sweeps}.")(rng, tree)
            acceptance = dict(zip(("coefficients", "rescale"), rates, strict=True))
            return replace(verdict, acceptance=acceptance, n_warmup=n_warmup, n_sweeps=n_sweeps)

        loo = self.laplace.loo_of(found, {n: g.loo for n, g in zip(nodes, gates, strict=True)})
        return FittedGates(found.basis, gates, (run.n_chains, n_sweeps // thin), judge, loo)


class ModelGate(RichGate):
    """Any model of two classes, fitted to the inputs themselves."""

    @abstractmethod
    def model(self, run: RunSettings) -> Model: ...

    @abstractmethod
    def gates_at_once(self, run: RunSettings) -> int: ...

    @abstractmethod
    def judge(self, data: Data, fits: Sequence[Fit], run: RunSettings) -> Judge: ...

    def memory(self, data: Data, n_gates: int, run: RunSettings) -> float:
        own = self.model(run).memory(replace(data, n_classes=2))
        # Deeper gates have fewer rows, so all together take about as much as two of the root.
        return super().memory(data, n_gates, run) + min(self.gates_at_once(run), 2) * own

    def _finish(
        self, found: LaplaceFits, run: RunSettings, rng: np.random.Generator, nodes: Sequence[Node]
    ) -> FittedGates:
        model = self.model(replace(run, effort=run.effort / len(nodes)))
        tasks = list(zip(nodes, rng.spawn(len(nodes)), strict=True))
        seconds = deadline.left() / -(-len(nodes) // self.gates_at_once(run))
        work = partial(_fit_sides, model, found.data, seconds)
        fits = cluster.spread(work, tasks, self.gates_at_once(run), "Fitting gates")
        shape = min(fit.posterior.shape for fit in fits)
        gates = [BinaryPosterior(fit.posterior, shape[0] * shape[1]) for fit in fits]
        loos = {node: fit.loo for node, fit in zip(nodes, fits, strict=True) if fit.loo}
        loo = (lambda node: loos[node]()) if len(loos) == len(nodes) else None
        return FittedGates(RawInputs(), gates, shape, self.judge(found.data, fits, run), loo)


class GPGate(ModelGate):
    def model(self, run: RunSettings) -> Model:
        return GPModel()

    def gates_at_once(self, run: RunSettings) -> int:
        return parallel.n_threads(run.n_jobs)

    def judge(self, data: Data, fits: Sequence[Fit], run: RunSettings) -> Judge:
        converged = all(fit.diagnostics.converged for fit in fits)
        return judge_of_searches(converged, "each gate's length scale and noise")


class MarsGate(ModelGate):
    keeps_directions = True

    def model(self, run: RunSettings) -> Model:
        return MarsModel(run, MarsSettings())

    def gates_at_once(self, run: RunSettings) -> int:
        return 1  # Its chains take the threads.

    def judge(self, data: Data, fits: Sequence[Fit], run: RunSettings) -> Judge:
        cure = f"Raise n_draws, or allow a longer run with effort={4 * run.effort:g}."
        return judge_of_chains(data, cure)


def _fit_sides(
    model: Model, data: Data, seconds: float, task: tuple[Node, np.random.Generator]
) -> Fit:
    """Fits the rows under a node, with left as class 0 and right as class 1."""
    (low, split, high), rng = task
    under = data.take(slice(data.class_start[low], data.class_start[high]))
    if not len(under.y):  # One row of no real weight leaves the gate at its prior.
        under = replace(
            data.take(slice(1)), y=np.array([low]), weight=np.array([_NEGLIGIBLE_WEIGHT])
        )
    with deadline.within(seconds):
        fit = model.fit(rng, replace(under, y=(under.y >= split).astype(int), n_classes=2))
    if fit.diagnostics.interrupted:  # The other gates have no draws, so there is no tree to keep.
        raise KeyboardInterrupt
    return fit
