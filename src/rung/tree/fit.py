"""Fitting the gates, and choosing among the trees that they make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rung.core import parallel
from rung.core.data import Data
from rung.core.diagnostics import optimised
from rung.core.features import learn_features
from rung.core.posterior import Fit, with_watched_draws
from rung.linear.basis import LinearBasis, learn_radial_basis
from rung.linear.gate import (
    PUBLISHED_PRIOR,
    GaussianGate,
    LaplaceFit,
    PrecisionPrior,
    fit_laplace,
    logistic_sums,
    weak_prior,
)
from rung.tree import shapes
from rung.tree.posterior import TreePosterior
from rung.tree.shapes import Node

N_DRAWS = 1000


@dataclass(frozen=True)
class TreeSettings:
    gate: str
    tree: str | Sequence[Node]
    published: bool
    n_jobs: int | None


def fit_tree(rng: np.random.Generator, data: Data, settings: TreeSettings) -> Fit:
    features = learn_features(data) if settings.published else learn_features(data, reach=1.0)
    linear = settings.gate == "linear"
    basis = LinearBasis(features) if linear else learn_radial_basis(rng, data, features)
    phi = basis(data.x)
    prior = PUBLISHED_PRIOR if settings.published else weak_prior(phi.shape[1])
    nodes, notes = _nodes(settings.tree, data.n_classes)

    # Gates with the same split and lowest rank differ by one rank's rows: each starts the next.
    families: dict[tuple[int, int], list[Node]] = {}
    for node in sorted(nodes):
        families.setdefault(node[:2], []).append(node)
    work = partial(_fit_family, phi, data, prior)
    fitted = parallel.each(work, list(families.values()), settings.n_jobs, "Fitting gates")
    fits = {node: fit for family in fitted for node, fit in family.items()}

    evidence = {node: fit.log_evidence for node, fit in fits.items()}
    share, log_evidence = shapes.weigh(evidence, best=settings.tree == "best")
    holds = shapes.sample_trees(rng, share, N_DRAWS)
    gates = [
        GaussianGate(fits[n].mode.point, fits[n].root, int(rng.integers(2**32))) for n in share
    ]
    posterior = TreePosterior(
        basis,
        tuple(gates),
        np.array(list(share)),
        np.array(list(share.values())),
        np.array([holds[node][None] for node in share]),
        log_evidence,
    )
    converged = all(fits[node].converged for node in share)
    verdict = optimised(converged, "each gate's weights and prior", notes)
    return Fit(posterior, with_watched_draws(verdict, posterior, rng, data))


def _nodes(tree: str | Sequence[Node], n_ranks: int) -> tuple[Sequence[Node], tuple[str, ...]]:
    if not isinstance(tree, str):
        return tree, ()
    if tree == "balanced":
        return shapes.balanced(n_ranks), ()
    note = (
        f"With more than {shapes.FULL_SEARCH_RANKS} levels, only nearly balanced trees are tried."
    )
    return shapes.candidates(n_ranks), (note,) if n_ranks > shapes.FULL_SEARCH_RANKS else ()


def _fit_family(
    phi: np.ndarray, data: Data, prior: PrecisionPrior, nodes: list[Node]
) -> dict[Node, LaplaceFit]:
    fits, near = {}, None
    for node in nodes:
        start, split, stop = data.class_start[list(node)]
        sums = partial(logistic_sums, phi[start:stop], split - start, data.weight[start:stop])
        fits[node] = fit_laplace(sums, phi.shape[1], prior, near)
        # The published update can run off to infinity, which is no place to start from.
        near = None if prior == PUBLISHED_PRIOR else fits[node]
    return fits
