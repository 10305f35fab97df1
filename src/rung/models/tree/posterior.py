"""Rank probabilities from the gates of one tree, or of an average over trees.

A `Basis` turns a row into the features that all gates share, each `GatePosterior` gives the
probability that it goes right, and the `TreePosterior` multiplies those along the paths to ranks.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import is_
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from rung.core.data import Data, row_hashes
from rung.core.features import Features
from rung.core.parts import MarsTerms, Node
from rung.core.points import ROWS_A_MEAN, are_means, k_means, squared_distances, synthetic_points
from rung.core.posterior import Drawer, Posterior, portion_of, spread_drawer
from rung.core.soundness import LARGE, POSITIVE, check_array, check_range, check_shape, require
from rung.inference.importance import Loo, by_importance, cavity
from rung.models.tree.shapes import Span, by_span, top_down, weigh
from rung.runtime.parallel import blocks

N_DRAWS = 1000


class Basis(ABC):
    """What the gates of a tree see of a row."""

    @property
    def holds_rows(self) -> bool:
        return False

    @abstractmethod
    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(row, column), from encoded rows."""

    @abstractmethod
    def check(self, n_levels: np.ndarray) -> int | None:
        """Raises `Unsound`, or gives its number of features: None if it passes the inputs on."""


@dataclass(frozen=True)
class LinearBasis(Basis):
    """The constant 1, and the standardised inputs."""

    features: Features

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.features(x, constant=True)

    def check(self, n_levels: np.ndarray) -> int:
        self.features.check(n_levels)
        return 1 + len(self.features)


@dataclass(frozen=True)
class RadialBasis(Basis):
    """The constant 1, and a Gaussian bump around each centre. If `at_rows`, some may be rows."""

    features: Features
    centres: np.ndarray
    width: float
    at_rows: bool = True

    @property
    def holds_rows(self) -> bool:
        return self.at_rows

    def __call__(self, x: np.ndarray) -> np.ndarray:
        out = np.ones((len(x), 1 + len(self.centres)))
        for part in blocks(len(x), len(self.centres) + x.shape[1], cells=2**17):
            distances = squared_distances(self.features(x[part]), self.centres)
            out[part, 1:] = np.exp(np.maximum(distances / (-2 * self.width**2), -50))
        return out

    def check(self, n_levels: np.ndarray) -> int:
        self.features.check(n_levels)
        check_array("the centres", self.centres, (len(self.centres), len(self.features)))
        check_range("the width of the bumps", self.width, 1 / LARGE)
        return 1 + len(self.centres)


@dataclass(frozen=True)
class RawInputs(Basis):
    """The basis of gates that make their own features."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x

    def check(self, n_levels: np.ndarray) -> None:
        return None


def learn_radial_basis(
    rng: np.random.Generator, data: Data, features: Features, per_rank: int, published: bool
) -> RadialBasis:
    """Centres from each rank; the width is twice the mean distance to the nearest other centre.

    As `published` they are those of k-means, which may be rows. Otherwise they are made up.
    """
    parts = []
    at_rows = False
    for rank in map(data.take, map(slice, data.class_start[:-1], data.class_start[1:])):
        if not len(rank.y):
            continue
        if published:
            parts.append(k_means(rng, x := features(rank.x), rank.weight, per_rank))
            at_rows = at_rows or not are_means(parts[-1], x, rank.group)
        else:
            n_distinct = len(np.unique(row_hashes(rank.x)))
            # Points around a rank of very few rows would give those away.
            rows = rank if n_distinct >= ROWS_A_MEAN else data
            parts.append(
                synthetic_points(rng, features(rows.x), rows.group, min(per_rank, n_distinct))
            )
    centres = np.concatenate(parts)
    distances = np.sqrt(squared_distances(centres, centres))
    # Ranks can share a centre where equal rows have different labels. That is no spacing.
    nearest = np.where(distances > 1e-6, distances, np.inf).min(axis=1)
    spacing = nearest.mean() if np.isfinite(nearest).all() else 1.0
    return RadialBasis(features, centres, float(2 * spacing), at_rows)


class GatePosterior(ABC):
    """A fitted gate. `phi` is (row, feature), in the tree's basis."""

    @abstractmethod
    def right(self, phi: np.ndarray) -> np.ndarray:
        """Each row's mean probability of going right."""

    @abstractmethod
    def drawer(self, which: np.ndarray) -> Drawer:
        """From `phi` to (draw, row), for the tree's draws `which`, counting through all chains."""

    @abstractmethod
    def check(self, n_levels: np.ndarray, width: int | None, n_draws: int) -> None:
        """Raises `Unsound` unless it fits a tree of `n_draws`. `width` is from `Basis.check`."""

    @property
    def holds_rows(self) -> bool:
        return False

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> "GatePosterior":
        """As `Posterior.off_rows`."""
        return self

    def lightened(self, most_numbers: float, fewest_draws: float) -> "GatePosterior":
        """As `Posterior.lightened`."""
        return self

    def portion(self, index: int, n_portions: int) -> "GatePosterior":
        """As `Posterior.portion`."""
        return self

    def describe_terms(self) -> list[MarsTerms]:
        return []


@dataclass(frozen=True)
class GaussianWeights(GatePosterior):
    """A logistic gate whose weights are `mean + root @ z`, for standard normal z.

    With groups they also have `shared @ t`. All gates take the same t, since a group that sways
    one sways the others. It is Student's, with one degree of freedom fewer than it has entries.
    """

    mean: np.ndarray
    root: np.ndarray
    seed: int
    shared: np.ndarray | None = None

    def right(self, phi: np.ndarray) -> np.ndarray:
        return expit(_moderated(*self._moments(phi)))

    def drawer(self, which: np.ndarray) -> Drawer:
        noise = np.random.default_rng(self.seed).standard_normal((len(which), len(self.mean)))
        weights = self.mean + noise @ self.root.T
        if self.shared is not None:
            rng = np.random.default_rng(0)
            freedom = self.shared.shape[1] - 1
            spread = np.sqrt(freedom / rng.chisquare(freedom, (N_DRAWS, 1)))
            weights += (spread * rng.standard_normal((N_DRAWS, freedom + 1)))[which] @ self.shared.T
        return lambda phi: expit(weights @ phi.T)

    def check(self, n_levels: np.ndarray, width: int | None, n_draws: int) -> None:
        require(len(self.mean) == width, "a gate's weights do not match the tree's features")
        size = len(self.mean)
        check_array("a gate's weights", self.mean, (size,))
        check_array("the root of a gate's covariance", self.root, (size, size))
        if self.shared is not None:
            require(n_draws <= N_DRAWS, "a gate has too few draws for the tree")
            shape = (size, max(self.shared.shape[1], 2))
            check_array("what groups add to a gate's covariance", self.shared, shape)

    def loo(self, phi: np.ndarray, n_left: int, unit: np.ndarray) -> Loo:
        """For the rows that it was fitted on, of which the first `n_left` go left."""
        mean, variance = self._moments(phi)
        sign = side_signs(len(phi), n_left)
        curvature = expit(mean) * expit(-mean)
        shift = curvature * mean + sign * expit(-sign * mean)
        mean, variance, reliable = cavity(mean, variance, curvature, shift, unit)
        return Loo(log_expit(sign * _moderated(mean, variance)), reliable, "analytic")

    def _moments(self, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each row's score."""
        spread = phi @ (self.root if self.shared is None else np.hstack([self.root, self.shared]))
        return phi @ self.mean, np.einsum("ij,ij->i", spread, spread)


def side_signs(n_rows: int, n_left: int) -> np.ndarray:
    """-1 for each of the first `n_left` rows, which go left, and 1 for the rest."""
    return np.where(np.arange(n_rows) < n_left, -1.0, 1.0)


def _moderated(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The log odds of a normal score's mean probability, by MacKay's approximation."""
    return mean / np.sqrt(1 + np.pi * variance / 8)


@dataclass(frozen=True)
class SampledWeights(GatePosterior):
    """A logistic gate whose `weights` are (draw, feature), chain after chain."""

    weights: np.ndarray

    def right(self, phi: np.ndarray) -> np.ndarray:
        n_draws = len(self.weights)
        parts = np.array_split(self.weights, -(-n_draws // 128))
        return np.sum([expit(part @ phi.T).sum(axis=0) for part in parts], axis=0) / n_draws

    def portion(self, index: int, n_portions: int) -> "SampledWeights":
        return SampledWeights(self.weights[portion_of(len(self.weights), index, n_portions)])

    def drawer(self, which: np.ndarray) -> Drawer:
        weights = self.weights[which]
        return lambda phi: expit(weights @ phi.T)

    def check(self, n_levels: np.ndarray, width: int | None, n_draws: int) -> None:
        size = self.weights.shape[1]
        require(size == width, "a gate's weights do not match the tree's features")
        check_array("a gate's weights", self.weights, (n_draws, size))

    def loo(self, phi: np.ndarray, n_left: int, unit: np.ndarray) -> Loo:
        """For the rows that it was fitted on, of which the first `n_left` go left."""
        signed = phi * side_signs(len(phi), n_left)[:, None]
        return by_importance(
            lambda part: expit(self.weights @ signed[part].T), unit, len(self.weights)
        )


@dataclass(frozen=True)
class BlindGate(GatePosterior):
    """One that ignores the inputs. Its probability is Beta, with these `sides`: left and right."""

    sides: np.ndarray
    seed: int

    def right(self, phi: np.ndarray) -> np.ndarray:
        return np.full(len(phi), self.sides[1] / self.sides.sum())

    def drawer(self, which: np.ndarray) -> Drawer:
        drawn = np.random.default_rng(self.seed).beta(self.sides[1], self.sides[0], len(which))
        return lambda phi: np.repeat(drawn[:, None], len(phi), axis=1)

    def check(self, n_levels: np.ndarray, width: int | None, n_draws: int) -> None:
        check_array("the sides of a gate", self.sides, (2,), 1)

    def loo(self, rows: Data) -> Loo:
        """For the rows that it was fitted on, with left as class 0 and right as class 1."""
        own = (self.sides[rows.y] - rows.unit) / (self.sides.sum() - rows.unit)
        return Loo(np.log(own), np.ones(len(own), dtype=bool), "exact")


@dataclass(frozen=True)
class BinaryPosterior(GatePosterior):
    """Any posterior of two classes. The tree's draws are spread evenly over each of its chains."""

    posterior: Posterior
    n_tree_draws: int

    def right(self, phi: np.ndarray) -> np.ndarray:
        return self.posterior.proba(phi)[:, 1]

    def drawer(self, which: np.ndarray) -> Drawer:
        draw = spread_drawer(self.posterior, which, self.n_tree_draws)
        return lambda phi: draw(phi)[..., 1]

    def check(self, n_levels: np.ndarray, width: int | None, n_draws: int) -> None:
        require(width is None, "a gate does not match the tree's features")
        require(self.n_tree_draws == n_draws, "a gate's draws do not match the tree's")
        self.posterior.check(n_levels, 2)

    @property
    def holds_rows(self) -> bool:
        return self.posterior.holds_rows

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> GatePosterior:
        return replace(self, posterior=self.posterior.off_rows(rng, data, size))

    def lightened(self, most_numbers: float, fewest_draws: float) -> GatePosterior:
        return replace(self, posterior=self.posterior.lightened(most_numbers, fewest_draws))

    def portion(self, index: int, n_portions: int) -> GatePosterior:
        some = self.posterior.portion(index, n_portions)
        return self if some is self.posterior else replace(self, posterior=some)

    def describe_terms(self) -> list[MarsTerms]:
        return self.posterior.describe_terms()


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
        return self.routed(gate.right(phi) for gate in self.gates)

    def routed(self, rights: Iterable[np.ndarray]) -> np.ndarray:
        """(row, rank), from each gate's probability that each row goes right."""
        return np.column_stack(self.masses(rights))

    def masses(self, rights: Iterable[Any]) -> list[Any]:
        """Each rank's probability, for `rights` in arrays of any library."""
        mass: dict[tuple[int, int], Any] = {(0, self.n_ranks): 1.0}
        gates = zip(self.nodes.tolist(), self.share.tolist(), rights, strict=True)
        for (low, split, high), share, right in gates:
            arriving = share * mass[low, high]
            mass[low, split] = mass.get((low, split), 0) + arriving * (1 - right)
            mass[split, high] = mass.get((split, high), 0) + arriving * right
        return [mass[rank, rank + 1] for rank in range(self.n_ranks)]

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
        gates = tuple(gate.portion(index, n_portions) for gate in self.gates)
        return self if all(map(is_, gates, self.gates)) else replace(self, gates=gates)

    def describe_tree(self) -> dict[Node, float]:
        share = dict(zip(self._nodes(), self.share.tolist(), strict=True))
        best, _ = weigh({node: np.log(value) for node, value in share.items()}, best=True)
        return {node: share[node] for node in best}

    def describe_terms(self) -> list[MarsTerms]:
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
