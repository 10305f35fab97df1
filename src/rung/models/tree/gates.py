"""What a tree asks of its gates, and the linear and radial-basis gates of Laplace's method.

A gate is a binary model of "left or right?" for the rows whose rank lies under a node. A tree first
asks for the evidence of every candidate gate, and then for the posteriors of those that it keeps.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import numpy as np

from rung.core import diagnostics
from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.features import UNBOUNDED, Features, features_of, learn_features, n_features
from rung.core.groups import Groups, with_groups
from rung.core.model import Fit, Partitioned, shown_passes
from rung.core.parts import Node
from rung.core.posterior import Posterior
from rung.inference.chains import RunSettings
from rung.inference.laplace import (
    PUBLISHED_PRIOR,
    LaplaceFit,
    PrecisionPrior,
    fit_laplace,
    weak_prior,
)
from rung.inference.newton import Expansion, pass_bytes, rows_a_pass
from rung.models.tree import shapes
from rung.models.tree.posterior import (
    N_DRAWS,
    Basis,
    GatePosterior,
    GaussianWeights,
    LinearBasis,
    learn_radial_basis,
    side_signs,
)
from rung.runtime import cluster, parallel
from rung.runtime.lockstep import in_lockstep
from rung.runtime.parallel import blocks

_CENTRES_PER_RANK = 10
# Without a limit on centres, time would grow with the fourth power of the number of ranks.
_MOST_CENTRES = 200
_CASES_TO_LEAVE_OUT = 5
# More groups than this are left out several at a time.
_MOST_CLUSTERS = 50

# A gate, and the weights around which its log likelihood is wanted.
GatePoint = tuple[Node, np.ndarray]
# Gives the verdict on a whole tree.
Diagnosis = Callable[[Posterior], Diagnostics]


@dataclass(frozen=True)
class FittedGates:
    """The gates of the trees that are kept, with the `shape` of the draws that all can give.

    They `can_leave_out` a row without a refit, or not. Gates that are models have their `fits`.
    """

    basis: Basis
    posteriors: Sequence[GatePosterior]
    shape: tuple[int, int]
    diagnose: Diagnosis
    can_leave_out: bool
    fits: Mapping[Node, Fit] = field(default_factory=dict)


@dataclass(frozen=True)
class Candidates:
    """A fit at every candidate node. `phi` is `data` in the `basis`, or None for a mere sample."""

    data: Data
    basis: Basis
    phi: np.ndarray | None
    fits: Mapping[Node, LaplaceFit]


class Gate(ABC):
    """A kind of gate, with its settings."""

    # A gate is finished only if it is in this share of the probable trees.
    least_share: ClassVar[float]
    fits_partitions: ClassVar[bool] = False
    keeps_directions: ClassVar[bool] = False

    @property
    def may_be_blind(self) -> bool:
        """Whether one over very few cases may ignore the inputs."""
        return True

    @property
    def stand_in(self) -> str | None:
        """The name of the gates whose evidence is used, if that is not its own."""
        return None

    def piloted(self, run: RunSettings) -> RunSettings:
        """For `Model.piloted`."""
        return run

    @abstractmethod
    def candidates(
        self, rng: np.random.Generator, data: Data, nodes: Sequence[Node], run: RunSettings
    ) -> Candidates:
        """A Laplace fit at each of `nodes`, whose evidence chooses among the trees."""

    def candidates_of_partitions(
        self, rng: np.random.Generator, table: Partitioned, nodes: Sequence[Node]
    ) -> Candidates:
        """As `candidates`, for a gate that `fits_partitions`."""
        raise NotImplementedError

    @abstractmethod
    def finish(
        self, rng: np.random.Generator, found: Candidates, nodes: Sequence[Node], run: RunSettings
    ) -> FittedGates:
        """Fits the gates at the `nodes` that were chosen."""

    @abstractmethod
    def memory(self, data: Data, n_gates: int, run: RunSettings) -> float:
        """About how many bytes it takes to weigh `n_gates`, and to finish those chosen."""


def sides_of(node: Node, data: Data) -> Data:
    """The rows under a gate, with left as class 0 and right as class 1."""
    under = data.take(slice(data.class_start[node.low], data.class_start[node.high]))
    return replace(under, y=(under.y >= node.split).astype(int), n_classes=2)


def rows_under(node: Node, phi: np.ndarray, data: Data) -> tuple[np.ndarray, int, np.ndarray]:
    """A gate's rows, how many of them go left, and their weights."""
    start, split, stop = data.class_start[list(node)]
    return phi[start:stop], split - start, data.weight[start:stop]


def diagnosis_of_chains(data: Data, cure: str) -> Diagnosis:
    """For sampled gates, it rests on the draws of the whole tree's probabilities."""

    def diagnose(tree: Posterior) -> Diagnostics:
        return diagnostics.sampled(tree.draws(diagnostics.watched_rows(data)), cure)

    return diagnose


def diagnosis_of_searches(converged: bool, what: str) -> Diagnosis:
    """For gates that searched for `what`."""
    verdict = diagnostics.optimised(converged, what)
    return lambda tree: verdict


@dataclass(frozen=True)
class LaplaceGate(Gate):
    """Logistic regression on a basis that all gates share. `published` takes the paper's prior."""

    name: ClassVar[str]
    least_share = shapes.NEGLIGIBLE
    fits_partitions = True

    published: bool = False

    @property
    def may_be_blind(self) -> bool:
        return not self.published

    @abstractmethod
    def learn_basis(self, rng: np.random.Generator, data: Data, features: Features) -> Basis: ...

    @abstractmethod
    def width(self, data: Data) -> int:
        """About how many features the basis will have."""

    def can_leave_out(self, data: Data) -> bool:
        """Whether a row can be left out of the weights alone, with the basis as it is."""
        return True

    def prior(self, size: int) -> PrecisionPrior:
        return PUBLISHED_PRIOR if self.published else weak_prior(size)

    def candidates(
        self, rng: np.random.Generator, data: Data, nodes: Sequence[Node], run: RunSettings
    ) -> Candidates:
        basis = self.learn_basis(rng, data, learn_features(data, self._reach))
        phi = basis(data.x)
        size = phi.shape[1]
        sums_of = partial(_gate_sums, phi, with_groups(data)[0])
        work = partial(_fit_family, size, self.prior(size), sums_of=sums_of)
        fitted = cluster.spread(work, _families(nodes), run.n_jobs, "Fitting gates")
        return Candidates(data, basis, phi, _joined(fitted))

    def candidates_of_partitions(
        self, rng: np.random.Generator, table: Partitioned, nodes: Sequence[Node]
    ) -> Candidates:
        """All families take their Newton steps together, so that one pass serves every gate."""
        with shown_passes(table) as summed:
            basis = self.learn_basis(rng, table.sample, features_of(table.summaries, self._reach))
            size = basis(table.sample.x[:1]).shape[1]
            searches = [partial(_fit_family, size, self.prior(size), f) for f in _families(nodes)]
            fitted = in_lockstep(
                searches, lambda asked: summed(partial(_partition_sums, basis, asked))
            )
        return Candidates(table.sample, basis, None, _joined(fitted))

    def memory(self, data: Data, n_gates: int, run: RunSettings) -> float:
        n_rows = len(data.y)
        size = self.width(data)
        searches = parallel.n_threads(run.n_jobs) * pass_bytes(n_rows, size)
        return 8.0 * (n_rows * size + 3 * n_gates * size**2) + searches

    @property
    def _reach(self) -> float:
        """How many standard deviations beyond its training range a number still counts."""
        return UNBOUNDED if self.published else 1.0

    def finish(
        self, rng: np.random.Generator, found: Candidates, nodes: Sequence[Node], run: RunSettings
    ) -> FittedGates:
        fits = [found.fits[node] for node in nodes]
        gates = [GaussianWeights(f.mode.point, f.root, int(rng.integers(2**32))) for f in fits]
        if found.phi is not None and (groups := Groups.of(found.data)):
            cluster = groups.group % _MOST_CLUSTERS
            sums = partial(_cluster_sums, found.phi, with_groups(found.data)[0], cluster)
            gates = [
                _jackknifed(gate, fit, partial(sums, node))
                for gate, fit, node in zip(gates, fits, nodes, strict=True)
            ]
        converged = all(fit.converged for fit in fits)
        diagnose = diagnosis_of_searches(converged, "each gate's weights and prior")
        can_leave_out = found.phi is not None and self.can_leave_out(found.data)
        return FittedGates(found.basis, gates, (1, N_DRAWS), diagnose, can_leave_out)


class LinearGate(LaplaceGate):
    name = "linear"

    def learn_basis(self, rng: np.random.Generator, data: Data, features: Features) -> Basis:
        return LinearBasis(features)

    def width(self, data: Data) -> int:
        return 1 + n_features(data)


class RadialGate(LaplaceGate):
    name = "RBF"

    def learn_basis(self, rng: np.random.Generator, data: Data, features: Features) -> Basis:
        per_rank = self._centres_per_rank(data.n_classes)
        return learn_radial_basis(rng, data, features, per_rank, self.published)

    def width(self, data: Data) -> int:
        return 1 + self._centres_per_rank(data.n_classes) * data.n_classes

    def can_leave_out(self, data: Data) -> bool:
        # Each row has drawn a centre of its own rank towards it. Among many columns or few rows
        # that gives its label away, and only refitting takes it out.
        size = max(n_features(data) ** 2, self.width(data))
        return bool(_CASES_TO_LEAVE_OUT * size <= data.weight.sum())

    def memory(self, data: Data, n_gates: int, run: RunSettings) -> float:
        largest_rank = 8.0 * np.diff(data.class_start).max() * n_features(data)
        return super().memory(data, n_gates, run) + largest_rank

    def _centres_per_rank(self, n_ranks: int) -> int:
        if self.published:
            return _CENTRES_PER_RANK
        return min(_CENTRES_PER_RANK, _MOST_CENTRES // n_ranks)


# --------------------------------------------------------------------------------------------------
# The logistic likelihood of a gate. Laplace fits see the rows only through its sums.


def logistic_sums(phi: np.ndarray, n_left: int, weight: np.ndarray, w: np.ndarray) -> Expansion:
    """The log likelihood around `w`, where the first `n_left` rows go left and the rest right."""
    value = 0.0
    gradient = np.zeros(len(w))
    curvature = np.zeros((len(w), len(w)))
    for part in blocks(len(phi), 1, rows_a_pass(len(w))):
        sign = side_signs(part.stop - part.start, n_left - part.start)
        margin = sign * (phi[part] @ w)
        tail = np.exp(-np.abs(margin))
        value -= weight[part] @ (np.log1p(tail) - np.minimum(margin, 0))
        gradient += (sign * weight[part] * np.where(margin > 0, tail, 1) / (1 + tail)) @ phi[part]
        scaled = phi[part] * (np.sqrt(weight[part] * tail) / (1 + tail))[:, None]
        curvature += scaled.T @ scaled
    return Expansion(value, gradient, curvature)


def _gate_sums(phi: np.ndarray, data: Data, at: GatePoint) -> Expansion:
    node, weights = at
    return logistic_sums(*rows_under(node, phi, data), weights)


def _cluster_sums(
    phi: np.ndarray, data: Data, cluster: np.ndarray, node: Node, weights: np.ndarray
) -> list[Expansion]:
    """Of the rows of each `cluster` under a gate."""
    own = (np.flatnonzero(cluster == each) for each in range(cluster.max() + 1))
    return [_gate_sums(phi[rows], data.take(rows), (node, weights)) for rows in own]


def _jackknifed(
    gate: GaussianWeights, fit: LaplaceFit, cluster_sums: Callable[[np.ndarray], list[Expansion]]
) -> GaussianWeights:
    """With the jackknife's covariance over clusters (MacKinnon, Nielsen and Webb, 2023).

    A gate sees most of the groups that lean its way, so intercepts of its own would bias it. One
    step of Newton's method leaves a cluster out. What the prior adds to the spread stays.
    """
    whole = fit.mode.factor @ fit.mode.factor.T
    prior = np.maximum(np.diag(whole - fit.mode.likelihood.curvature), 1e-12)
    steps = np.array(
        [np.linalg.solve(whole - own.curvature, own.gradient) for own in cluster_sums(gate.mean)]
    )
    shared = (steps - steps.mean(axis=0)).T * np.sqrt(1 - 1 / len(steps))
    return replace(gate, root=fit.root @ fit.root.T * np.sqrt(prior), shared=shared)


def _families(nodes: Sequence[Node]) -> list[list[Node]]:
    """Groups the gates that share their lowest rank and their split.

    Within a group each has one rank more than the last, whose fit is a good place to start.
    """
    found: dict[tuple[int, int], list[Node]] = {}
    for node in sorted(nodes):
        found.setdefault(node[:2], []).append(node)
    return list(found.values())


def _fit_family(
    size: int, prior: PrecisionPrior, nodes: list[Node], sums_of: Callable[[GatePoint], Expansion]
) -> dict[Node, LaplaceFit]:
    """Fits the `size` weights of each gate in one of the `_families`."""

    def sums(node: Node, weights: np.ndarray) -> Expansion:
        return sums_of((node, weights))

    fits = {}
    near = None
    for node in nodes:
        fits[node] = fit_laplace(partial(sums, node), size, prior, near)
        # The published update can run off to infinity, which is no place to start from.
        near = None if prior == PUBLISHED_PRIOR else fits[node]
    return fits


def _joined(fitted: Iterable[Mapping[Node, LaplaceFit]]) -> dict[Node, LaplaceFit]:
    return {node: fit for family in fitted for node, fit in family.items()}


def _partition_sums(basis: Basis, asked: list[GatePoint], partition: Data) -> list[Expansion]:
    phi = basis(partition.x)
    return [_gate_sums(phi, partition, at) for at in asked]
