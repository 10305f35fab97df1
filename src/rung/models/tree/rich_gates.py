"""Gates that are too slow to fit for every tree: sampled ones, Gaussian processes and MARS.

The evidence of Laplace gates chooses the likely trees, and only the gates of those are fitted.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.groups import Groups
from rung.core.model import Fit, Model
from rung.core.parts import Node
from rung.core.posterior import Posterior
from rung.inference.chains import RunSettings
from rung.models.gp.model import GPModel
from rung.models.mars.model import MarsModel
from rung.models.mars.problem import MarsSettings
from rung.models.tree.gates import (
    Candidates,
    Diagnosis,
    FittedGates,
    Gate,
    LaplaceGate,
    RadialGate,
    diagnosis_of_chains,
    diagnosis_of_searches,
    rows_under,
    sides_of,
)
from rung.models.tree.posterior import N_DRAWS, BinaryPosterior, RawInputs, SampledWeights
from rung.models.tree.sampling import MOVES, GateSampler, logistic, sample_gate
from rung.runtime import cluster, deadline, parallel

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
        return self.laplace.candidates(rng, data, nodes, run)

    def memory(self, data: Data, n_gates: int, run: RunSettings) -> float:
        return self.laplace.memory(data, n_gates, run)


class SampledGate(RichGate):
    """The model of its `laplace` gate, with the weights and their prior precision sampled."""

    def finish(
        self, rng: np.random.Generator, found: Candidates, nodes: Sequence[Node], run: RunSettings
    ) -> FittedGates:
        phi = found.phi
        data = found.data
        assert phi is not None
        if Groups.of(data):  # Its exact posterior would take the rows as independent.
            return self.laplace.finish(rng, found, nodes, run)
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

        def diagnose(tree: Posterior) -> Diagnostics:
            verdict = diagnosis_of_chains(data, f"Raise n_draws to {4 * n_sweeps}.")(tree)
            acceptance = dict(zip(MOVES, rates, strict=True))
            return replace(verdict, acceptance=acceptance, n_warmup=n_warmup, n_sweeps=n_sweeps)

        shape = (run.n_chains, n_sweeps // thin)
        return FittedGates(found.basis, gates, shape, diagnose, self.laplace.can_leave_out(data))


class ModelGate(RichGate):
    """Any model of two classes, fitted to the inputs themselves."""

    @abstractmethod
    def model(self, run: RunSettings) -> Model: ...

    @abstractmethod
    def gates_at_once(self, run: RunSettings) -> int: ...

    @abstractmethod
    def diagnosis(self, data: Data, fits: Sequence[Fit], run: RunSettings) -> Diagnosis: ...

    def memory(self, data: Data, n_gates: int, run: RunSettings) -> float:
        own = self.model(run).memory(replace(data, n_classes=2))
        # Deeper gates have fewer rows, so all together take about as much as two of the root.
        return super().memory(data, n_gates, run) + min(self.gates_at_once(run), 2) * own

    def finish(
        self, rng: np.random.Generator, found: Candidates, nodes: Sequence[Node], run: RunSettings
    ) -> FittedGates:
        model = self.model(replace(run, effort=run.effort / len(nodes)))
        tasks = list(zip(nodes, rng.spawn(len(nodes)), strict=True))
        seconds = deadline.left() / -(-len(nodes) // self.gates_at_once(run))
        work = partial(_fit_gate, model, found.data, seconds)
        fits = cluster.spread(work, tasks, self.gates_at_once(run), "Fitting gates")
        shape = min(fit.posterior.shape for fit in fits)
        gates = [BinaryPosterior(fit.posterior, shape[0] * shape[1]) for fit in fits]
        diagnose = self.diagnosis(found.data, fits, run)
        by_node = dict(zip(nodes, fits, strict=True))
        return FittedGates(RawInputs(), gates, shape, diagnose, True, by_node)


class GPGate(ModelGate):
    def model(self, run: RunSettings) -> Model:
        return GPModel()

    def gates_at_once(self, run: RunSettings) -> int:
        return parallel.n_threads(run.n_jobs)

    def diagnosis(self, data: Data, fits: Sequence[Fit], run: RunSettings) -> Diagnosis:
        converged = all(fit.diagnostics.converged for fit in fits)
        return diagnosis_of_searches(converged, "each gate's length scale and noise")


class MarsGate(ModelGate):
    keeps_directions = True

    def model(self, run: RunSettings) -> Model:
        return MarsModel(run, MarsSettings())

    def piloted(self, run: RunSettings) -> RunSettings:
        """The gates start afresh after it, so that two short chains will do."""
        pilot = run.piloted()
        short = replace(pilot, n_chains=min(run.n_chains, 2), effort=run.effort / 4)
        return short if pilot.pilot else run

    def gates_at_once(self, run: RunSettings) -> int:
        return 1  # Its chains take the threads.

    def diagnosis(self, data: Data, fits: Sequence[Fit], run: RunSettings) -> Diagnosis:
        cure = f"Raise n_draws, or allow a longer run with effort={4 * run.effort:g}."
        return diagnosis_of_chains(data, cure)


def _fit_gate(
    model: Model, data: Data, seconds: float, task: tuple[Node, np.random.Generator]
) -> Fit:
    node, rng = task
    sides = sides_of(node, data)
    if not len(sides.y):  # One row of no real weight leaves the gate at its prior.
        weight = np.array([_NEGLIGIBLE_WEIGHT])
        sides = replace(data.take(slice(1)), y=np.array([0]), weight=weight, n_classes=2)
    with deadline.within(seconds):
        fit = model.fit(rng, sides)
    if fit.diagnostics.interrupted:  # The other gates have no draws, so there is no tree to keep.
        raise KeyboardInterrupt
    return fit
