"""Rank probabilities from the gates of one tree, or of an average over trees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rung.tree.shapes import Node, weigh


class Gate(Protocol):
    """A fitted binary model of "left or right?"."""

    def right(self, phi: np.ndarray) -> np.ndarray:
        """Each row's mean probability of going right."""

    def right_draws(self, phi: np.ndarray, which: np.ndarray) -> np.ndarray:
        """(draw, row), for the draws numbered in `which`, counting through all chains."""


@dataclass(frozen=True)
class TreePosterior:
    """One entry per gate, parents first.

    `nodes` is (gate, 3). `share` is a gate's probability given that its span is in the tree.
    `holds` is (gate, chain, draw), and says which gates make up each draw's tree.
    """

    basis: Callable[[np.ndarray], np.ndarray]
    gates: tuple[Gate, ...]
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

    def likeliest_tree(self) -> list[Node]:
        nodes = [Node(*node) for node in self.nodes.tolist()]
        return list(weigh(dict(zip(nodes, np.log(self.share), strict=True)), best=True)[0])

    def proba(self, x: np.ndarray) -> np.ndarray:
        phi = self.basis(x)
        return self.combine([gate.right(phi) for gate in self.gates])

    def combine(self, rights: list[np.ndarray]) -> np.ndarray:
        """(row, rank), from each gate's probabilities of going right."""
        mass = {(0, self.n_ranks): np.ones(len(rights[0]))}
        for (low, split, high), share, right in zip(self.nodes, self.share, rights, strict=True):
            arriving = share * mass[low, high]
            mass[low, split] = mass.get((low, split), 0) + arriving * (1 - right)
            mass[split, high] = mass.get((split, high), 0) + arriving * right
        return np.column_stack([mass[rank, rank + 1] for rank in range(self.n_ranks)])

    def draws(self, x: np.ndarray) -> np.ndarray:
        phi = self.basis(x)
        out = np.ones((self.n_ranks, self.holds[0].size, len(x)))
        # While a span is being split, its mass waits in the place of its lowest rank.
        for (low, split, _), holds, gate in zip(self.nodes, self.holds, self.gates, strict=True):
            which = np.flatnonzero(holds)
            if len(which):
                arriving = out[low, which]
                going_right = arriving * gate.right_draws(phi, which)
                out[split, which] = going_right
                out[low, which] = arriving - going_right
        return np.moveaxis(out, 0, -1).reshape(*self.shape, len(x), self.n_ranks)
