"""Rank probabilities from the gates of one tree, or of an average over trees."""

from dataclasses import dataclass, replace

import numpy as np

from rung.core.data import Data
from rung.core.parts import Node, Terms
from rung.core.posterior import Drawer, Posterior
from rung.core.soundness import POSITIVE, check_array, check_shape, require
from rung.models.tree.basis import Basis
from rung.models.tree.gate_posteriors import GatePosterior
from rung.models.tree.shapes import Span, by_span, top_down, weigh


@dataclass(frozen=True)
class TreePosterior(Posterior):
    """One entry per gate, parents first.

    `nodes` is (gate, 3). `share` is a gate's probability given that its span is in the tree.
    `holds` is (gate, chain, draw), and says which gates make up each draw's tree.
    """

    basis: Basis
    gates: tuple[GatePosterior, ...]
    nodes: np.ndarray
    share: np.ndarray
    holds: np.ndarray
    log_evidence: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.holds.shape[1], self.holds.shape[2]

    @property
    def n_ranks(self) -> int:
        return int(self.nodes[0, 2])

    def proba(self, x: np.ndarray) -> np.ndarray:
        phi = self.basis(x)
        mass = {(0, self.n_ranks): np.ones(len(x))}
        for (low, split, high), share, gate in zip(self.nodes, self.share, self.gates, strict=True):
            arriving, right = share * mass[low, high], gate.right(phi)
            mass[low, split] = mass.get((low, split), 0) + arriving * (1 - right)
            mass[split, high] = mass.get((split, high), 0) + arriving * right
        return np.column_stack([mass[rank, rank + 1] for rank in range(self.n_ranks)])

    def drawer(self) -> Drawer:
        splits = [
            (node, which, gate.drawer(which))
            for node, holds, gate in zip(self._nodes(), self.holds, self.gates, strict=True)
            if len(which := np.flatnonzero(holds))
        ]

        def draws(x: np.ndarray) -> np.ndarray:
            phi = self.basis(x)
            out = np.ones((self.n_ranks, self.holds[0].size, len(x)))
            # While a span is being split, its mass waits in the place of its lowest rank.
            for node, which, right in splits:
                arriving = out[node.low, which]
                going_right = arriving * right(phi)
                out[node.split, which] = going_right
                out[node.low, which] = arriving - going_right
            return np.moveaxis(out, 0, -1).reshape(*self.shape, len(x), self.n_ranks)

        return draws

    @property
    def holds_rows(self) -> bool:
        return self.basis.holds_rows or any(gate.holds_rows for gate in self.gates)

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> "TreePosterior":
        """A gate is asked about every row, so all give its points, and not only those under it."""
        return replace(self, gates=tuple(gate.off_rows(rng, data, size) for gate in self.gates))

    def lightened(self, most_numbers: float, fewest_draws: float) -> "TreePosterior":
        each = most_numbers / len(self.gates)
        return replace(self, gates=tuple(gate.lightened(each, fewest_draws) for gate in self.gates))

    def portion(self, index: int, n_portions: int) -> "TreePosterior":
        return replace(self, gates=tuple(gate.portion(index, n_portions) for gate in self.gates))

    def describe_tree(self) -> dict[Node, float]:
        share = dict(zip(self._nodes(), self.share.tolist(), strict=True))
        best, _ = weigh({node: np.log(value) for node, value in share.items()}, best=True)
        return {node: share[node] for node in best}

    def describe_terms(self) -> list[Terms]:
        pairs = zip(self._nodes(), self.gates, strict=True)
        return [
            replace(terms, gate=node) for node, gate in pairs for terms in gate.describe_terms()
        ]

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        n_gates = len(self.gates)
        check_array("the gates' ranks", self.nodes, (n_gates, 3), 0, n_classes)
        check_array("the gates' probabilities", self.share, (n_gates,), POSITIVE, 1.001)
        check_shape("the trees drawn", self.holds, (n_gates, *self.shape))
        require(self.holds.size > 0, "the tree has no gates, or no draws")
        self._check_trees(n_classes)
        width = self.basis.check(n_levels)
        for gate in self.gates:
            gate.check(n_levels, width, self.holds[0].size)

    def _check_trees(self, n_classes: int) -> None:
        """Every span of ranks that is reached must be split, in each draw by exactly one gate."""
        nodes = self._nodes()
        require((np.diff(self.nodes) > 0).all(), "a gate has no ranks on one side")
        require(nodes == top_down(set(nodes)), "the gates are out of order")
        reached: dict[Span, np.ndarray] = {(0, n_classes): np.ones(self.shape, bool)}
        place = {node: index for index, node in enumerate(nodes)}
        for span, rivals in by_span(nodes):
            require(span in reached, "a gate has no parent")
            rows = [place[node] for node in rivals]
            require(abs(self.share[rows].sum() - 1) < 1e-6, "the splits' shares do not add up to 1")
            one_each = np.array_equal(self.holds[rows].sum(axis=0), reached.pop(span))
            require(one_each, "a draw's gates do not make a tree")
            for node in rivals:
                for child in (node[:2], node[1:]):
                    reached[child] = reached.get(child, False) | self.holds[place[node]]
        require(all(high - low == 1 for low, high in reached), "some ranks are never split")

    def _nodes(self) -> list[Node]:
        return [Node(*node) for node in self.nodes.tolist()]
