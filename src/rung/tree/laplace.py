"""Laplace gates, and the choice among the trees that they make. It sees rows only through sums."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rung.core import diagnostics
from rung.core.chains import RunSettings
from rung.core.data import Data
from rung.core.features import UNBOUNDED, Features
from rung.core.newton import Expansion
from rung.core.posterior import Fit, with_watched_draws
from rung.linear.basis import LinearBasis, learn_radial_basis
from rung.linear.gate import (
    PUBLISHED_PRIOR,
    GaussianGate,
    LaplaceFit,
    PrecisionPrior,
    fit_laplace,
    weak_prior,
)
from rung.tree import shapes
from rung.tree.posterior import Gate, TreePosterior
from rung.tree.shapes import Node

N_DRAWS = 1000
# Without a limit on centres, time would grow with the fourth power of the number of ranks.
_CENTRES_PER_RANK, _MOST_CENTRES = 10, 200
# A gate that is dear to fit must be in this share of the probable trees to be worth it.
_WORTH_A_RICH_GATE = 0.2

Basis = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class TreeSettings:
    gate: str
    tree: str | Sequence[Node]
    sampled: bool
    published: bool
    run: RunSettings

    @property
    def rich(self) -> bool:
        return self.sampled or self.gate == "gp"

    @property
    def reach(self) -> float:
        return UNBOUNDED if self.published else 1.0

    def basis(self, rng: np.random.Generator, data: Data, features: Features) -> Basis:
        if self.gate == "linear":
            return LinearBasis(features)
        return learn_radial_basis(rng, data, features, self.centres_per_rank(data.n_classes))

    def centres_per_rank(self, n_ranks: int) -> int:
        most = _CENTRES_PER_RANK if self.published else _MOST_CENTRES // n_ranks
        return min(_CENTRES_PER_RANK, most)

    def prior(self, size: int) -> PrecisionPrior:
        return PUBLISHED_PRIOR if self.published else weak_prior(size)

    def nodes(self, n_ranks: int) -> Sequence[Node]:
        if not isinstance(self.tree, str):
            return self.tree
        return shapes.balanced(n_ranks) if self.tree == "balanced" else shapes.candidates(n_ranks)


@dataclass(frozen=True)
class LaplaceTree:
    """The Laplace gates of the trees that are worth keeping."""

    basis: Basis
    fits: Mapping[Node, LaplaceFit]
    share: Mapping[Node, float]
    log_evidence: float
    notes: tuple[str, ...]

    def posterior(
        self, rng: np.random.Generator, gates: Sequence[Gate], shape: tuple[int, int]
    ) -> TreePosterior:
        holds = shapes.sample_trees(rng, self.share, shape[0] * shape[1])
        return TreePosterior(
            self.basis,
            tuple(gates),
            np.array(list(self.share)),
            np.array(list(self.share.values())),
            np.array([holds[node].reshape(shape) for node in self.share]),
            self.log_evidence,
        )


def weigh_trees(
    basis: Basis,
    fit_all: Callable[[Sequence[Node]], Mapping[Node, LaplaceFit]],
    n_ranks: int,
    settings: TreeSettings,
) -> LaplaceTree:
    notes = []
    if settings.tree in ("average", "best"):
        if n_ranks > shapes.FULL_SEARCH_RANKS:
            notes.append(f"With {n_ranks} levels, only nearly balanced trees were tried.")
        if settings.rich and n_ranks > 2:
            kind = "linear" if settings.gate == "linear" else "RBF"
            notes.append(f"The tree was chosen by the evidence of Laplace {kind} gates.")
    fits = fit_all(settings.nodes(n_ranks))
    evidence = {node: fit.log_evidence for node, fit in fits.items()}
    least = _WORTH_A_RICH_GATE if settings.rich else shapes.NEGLIGIBLE
    share, log_evidence = shapes.weigh(evidence, settings.tree == "best", least)
    return LaplaceTree(basis, fits, share, log_evidence, tuple(notes))


def families(nodes: Sequence[Node]) -> list[list[Node]]:
    """Gates with the same split and lowest rank differ by one rank's rows: each starts the next."""
    found: dict[tuple[int, int], list[Node]] = {}
    for node in sorted(nodes):
        found.setdefault(node[:2], []).append(node)
    return list(found.values())


def fit_family(
    size: int,
    prior: PrecisionPrior,
    nodes: list[Node],
    sums_of: Callable[[tuple[Node, np.ndarray]], Expansion],
) -> dict[Node, LaplaceFit]:
    """`sums_of` gives a gate's log likelihood around its `size` weights."""
    fits, near = {}, None
    for node in nodes:
        fits[node] = fit_laplace(lambda w, node=node: sums_of((node, w)), size, prior, near)  # type: ignore[misc]
        # The published update can run off to infinity, which is no place to start from.
        near = None if prior == PUBLISHED_PRIOR else fits[node]
    return fits


def rows_under(node: Node, phi: np.ndarray, data: Data) -> tuple[np.ndarray, int, np.ndarray]:
    """A gate's rows, how many of them go left, and their weights."""
    start, split, stop = data.class_start[list(node)]
    return phi[start:stop], split - start, data.weight[start:stop]


def with_laplace_gates(rng: np.random.Generator, data: Data, tree: LaplaceTree) -> Fit:
    fits = [tree.fits[node] for node in tree.share]
    gates = [GaussianGate(fit.mode.point, fit.root, int(rng.integers(2**32))) for fit in fits]
    posterior = tree.posterior(rng, gates, (1, N_DRAWS))
    converged = all(fit.converged for fit in fits)
    verdict = diagnostics.optimised(converged, "each gate's weights and prior", tree.notes)
    return Fit(posterior, with_watched_draws(verdict, posterior, rng, data))
