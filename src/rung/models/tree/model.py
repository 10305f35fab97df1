"""Choosing among trees by their gates' evidence, with any kind of gate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rung.core.data import Data
from rung.core.model import Fit, Partitioned, SamplingModel
from rung.core.parts import Node
from rung.core.points import ROWS_A_MEAN
from rung.inference.importance import Loo
from rung.models.tree import shapes
from rung.models.tree.gates import Candidates, FittedGates, Gate, rows_under, sides_of
from rung.models.tree.posterior import BlindGate, GaussianWeights, SampledWeights, TreePosterior
from rung.runtime.parallel import one_blas_thread

# With fewer, a row has too much say in its gates' priors, which only refitting takes out.
_CASES_PER_RANK_TO_LEAVE_OUT = 20
_PORTIONS = 8


@dataclass(frozen=True)
class TreeModel(SamplingModel):
    """`tree` is "average", "best", "balanced", or the nodes of one tree.

    One tree can also be given as `nested` pairs of labels, which `for_labels` turns into nodes.
    """

    gate: Gate
    tree: str | Sequence[Node] = "average"
    nested: Sequence[Any] | None = None

    @property
    def keeps_directions(self) -> bool:
        """Going right raises the rank, so a tree is monotone if each of its gates is."""
        return self.gate.keeps_directions

    @property
    def fits_partitions(self) -> bool:
        return self.gate.fits_partitions

    def for_labels(self, labels: Sequence[Any]) -> Self:
        if self.nested is None:
            return self
        return replace(self, tree=shapes.from_nested(self.nested, labels))

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        with one_blas_thread():
            candidates = self.gate.candidates(rng, data, self._nodes(data.n_classes), self.run)
            return self._fit_likely_trees(rng, candidates)

    def piloted(self, data: Data) -> Self:
        return replace(self, run=self.gate.piloted(self.run))

    def fit_after_pilot(
        self, rng: np.random.Generator, data: Data, pilot: Fit, share: float
    ) -> Fit:
        return replace(self, run=replace(self.run, share=share)).fit(rng, data)

    def fit_partitions(self, rng: np.random.Generator, table: Partitioned) -> Fit:
        nodes = self._nodes(table.sample.n_classes)
        with one_blas_thread():
            candidates = self.gate.candidates_of_partitions(rng, table, nodes)
            return self._fit_likely_trees(rng, candidates)

    def memory(self, data: Data) -> float:
        return self.gate.memory(data, len(self._nodes(data.n_classes)), self.run)

    def _nodes(self, n_ranks: int) -> Sequence[Node]:
        if not isinstance(self.tree, str):
            return self.tree
        return shapes.balanced(n_ranks) if self.tree == "balanced" else shapes.candidates(n_ranks)

    def _fit_likely_trees(self, rng: np.random.Generator, candidates: Candidates) -> Fit:
        data = candidates.data
        best = self.tree == "best"
        of_gates = {node: fit.log_evidence for node, fit in candidates.fits.items()}
        share, log_evidence = shapes.weigh(of_gates, best, self.gate.least_share)
        gates = self._fit_gates(rng, candidates, list(share))
        holds = shapes.sample_trees(rng, share, gates.shape[0] * gates.shape[1])
        posterior = TreePosterior(
            gates.basis,
            tuple(gates.posteriors),
            np.array(list(share)),
            np.array(list(share.values())),
            np.array([holds[node].reshape(gates.shape) for node in share]),
            log_evidence,
        )
        verdict = replace(gates.diagnose(posterior), notes=self._notes(data.n_classes))
        has_enough = data.weight.sum() >= _CASES_PER_RANK_TO_LEAVE_OUT * data.n_classes
        if gates.can_leave_out and has_enough:
            return _TreeFit(posterior, verdict, gates.fits)
        return Fit(posterior, verdict)

    def _fit_gates(
        self, rng: np.random.Generator, candidates: Candidates, nodes: list[Node]
    ) -> FittedGates:
        """A gate over very few cases ignores the inputs, since it would give their rows away."""
        blind = {}
        for node in nodes[1:] if self.gate.may_be_blind else ():
            rows = sides_of(node, candidates.data)
            if 0 < rows.cases.sum() < ROWS_A_MEAN:
                counts = 1 + np.bincount(rows.y, rows.weight, 2)
                blind[node] = BlindGate(counts, int(rng.integers(2**32)))
        others = [node for node in nodes if node not in blind]
        found = self.gate.finish(rng, candidates, others, self.run)
        gates = dict(zip(others, found.posteriors, strict=True)) | blind
        return replace(found, posteriors=[gates[node] for node in nodes])

    def _notes(self, n_ranks: int) -> tuple[str, ...]:
        if self.tree not in ("average", "best"):
            return ()
        notes = []
        if n_ranks > shapes.FULL_SEARCH_RANKS:
            notes.append(f"With {n_ranks} levels, only nearly balanced trees were tried.")
        if self.gate.stand_in and n_ranks > 2:
            notes.append(
                f"The tree was chosen by the evidence of Laplace {self.gate.stand_in} gates."
            )
        return tuple(notes)


@dataclass(frozen=True)
class _TreeFit(Fit):
    """`gate_fits` has the fit of each gate that is a model of its own."""

    posterior: TreePosterior
    gate_fits: Mapping[Node, Fit]

    def leave_one_out(self, data: Data) -> Loo:
        tree = self.posterior
        phi = tree.basis(data.x)
        units = replace(data, weight=data.unit)
        nodes = [Node(*each) for each in tree.nodes.tolist()]
        of_gates: dict[Node, Loo] = {}
        rights = []
        for node, gate in zip(nodes, tree.gates, strict=True):
            # A gate has seen only the rows under it. A share of its draws does for the others.
            start, split, stop = data.class_start[list(node)]
            rights.append(np.empty(len(phi)))
            if len(unseen := np.r_[:start, stop : len(phi)]):
                rights[-1][unseen] = gate.portion(0, _PORTIONS).right(phi[unseen])
            if start == stop:
                continue
            if isinstance(gate, GaussianWeights | SampledWeights):
                loo: Loo | None = gate.loo(*rows_under(node, phi, units))
            elif isinstance(gate, BlindGate):
                loo = gate.loo(sides_of(node, data))
            else:
                loo = self.gate_fits[node].leave_one_out(sides_of(node, data))
            assert loo is not None
            of_gates[node] = loo
            rights[-1][start:stop] = np.exp(loo.log_score)
            rights[-1][start:split] = 1 - rights[-1][start:split]
        share = dict(zip(nodes, tree.share.tolist(), strict=True))
        return _tree_loo(data, share, of_gates)._replace(others=tree.routed(rights))


def _tree_loo(data: Data, share: Mapping[Node, float], of_gates: Mapping[Node, Loo]) -> Loo:
    """Leaving a row out also changes each tree's weight, by one over that tree's score for it.

    So the score of the average is the harmonic mean of the trees' scores, and the usual recursion
    gives it when a gate passes on one over its probability. `share` lists parents first.
    """
    start = data.class_start
    n_rows = len(data.y)
    log_mass = {(0, data.n_classes): np.zeros(n_rows)}
    reach = {(0, data.n_classes): 1.0}
    unreliable = np.zeros(n_rows)
    method = ""
    for node, probability in share.items():
        span = (node.low, node.high)
        rows = slice(start[node.low], start[node.high])
        passed = np.empty(0)
        if rows.stop > rows.start:
            log_score, reliable, method, _ = of_gates[node]
            passed = log_mass[span] + np.log(probability) - log_score
            unreliable[rows] += reach[span] * probability * ~reliable
        sides = np.split(passed, [start[node.split] - rows.start])
        for child, side in zip((node[:2], node[1:]), sides, strict=True):
            log_mass[child] = np.logaddexp(log_mass.get(child, -np.inf), side)
            reach[child] = reach.get(child, 0.0) + reach[span] * probability
    leaves = [log_mass[rank, rank + 1] for rank in range(data.n_classes)]
    return Loo(-np.concatenate(leaves), unreliable < 0.5, method)
