"""Fitting the gates, and choosing among the trees that they make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from rung.core import diagnostics, parallel
from rung.core.chains import RunSettings
from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.features import learn_features
from rung.core.loo import Loo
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
from rung.linear.gate_sampler import GateSampler, logistic, sample_gate
from rung.tree import shapes
from rung.tree.loo import tree_loo
from rung.tree.posterior import Gate, TreePosterior
from rung.tree.rich_gates import ModelGate, RawInputs, fit_model_gate
from rung.tree.shapes import Node

N_DRAWS = 1000
_N_WARMUP, _N_SWEEPS = 150, 500
# A gate that is dear to fit must be in this share of the probable trees to be worth it.
_WORTH_A_RICH_GATE = 0.2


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


@dataclass(frozen=True)
class LaplaceTree:
    """The Laplace gates of the trees that are worth keeping."""

    basis: Callable[[np.ndarray], np.ndarray]
    fits: Mapping[Node, LaplaceFit]
    share: Mapping[Node, float]
    log_evidence: float
    notes: tuple[str, ...]


def fit_tree(rng: np.random.Generator, data: Data, settings: TreeSettings) -> Fit:
    with parallel.one_blas_thread():
        features = learn_features(data) if settings.published else learn_features(data, reach=1.0)
        linear = settings.gate == "linear"
        basis = LinearBasis(features) if linear else learn_radial_basis(rng, data, features)
        phi = basis(data.x)
        prior = PUBLISHED_PRIOR if settings.published else weak_prior(phi.shape[1])
        fit_all = partial(_fit_gates, phi, data, prior, settings.run.n_jobs)
        tree = weigh_trees(basis, fit_all, data.n_classes, settings)
        if settings.gate in ("gp", "mars"):
            return _with_model_gates(rng, data, tree, settings)
        if settings.sampled:
            fit = _with_sampled_gates(rng, data, phi, prior, tree, settings.run)
        else:
            fit = with_laplace_gates(rng, data, tree)
    gates = dict(zip(tree.share, cast(Any, fit.posterior).gates, strict=True))

    def of_gate(node: Node) -> Loo:
        return gates[node].loo(*_rows_under(node, phi, data))

    return replace(fit, loo=partial(tree_loo, data, tree.share, of_gate))


def weigh_trees(
    basis: Callable[[np.ndarray], np.ndarray],
    fit_all: Callable[[Sequence[Node]], Mapping[Node, LaplaceFit]],
    n_ranks: int,
    settings: TreeSettings,
) -> LaplaceTree:
    nodes, notes = settings.tree, []
    if nodes == "balanced":
        nodes = shapes.balanced(n_ranks)
    elif isinstance(nodes, str):
        nodes = shapes.candidates(n_ranks)
        if n_ranks > shapes.FULL_SEARCH_RANKS:
            notes.append(f"With {n_ranks} levels, only nearly balanced trees were tried.")
        if settings.rich and n_ranks > 2:
            kind = "linear" if settings.gate == "linear" else "RBF"
            notes.append(f"The tree was chosen by the evidence of Laplace {kind} gates.")
    fits = fit_all(nodes)
    evidence = {node: fit.log_evidence for node, fit in fits.items()}
    least = _WORTH_A_RICH_GATE if settings.rich else shapes.NEGLIGIBLE
    share, log_evidence = shapes.weigh(evidence, settings.tree == "best", least)
    return LaplaceTree(basis, fits, share, log_evidence, tuple(notes))


def _fit_gates(
    phi: np.ndarray, data: Data, prior: PrecisionPrior, n_jobs: int | None, nodes: Sequence[Node]
) -> dict[Node, LaplaceFit]:
    # Gates with the same split and lowest rank differ by one rank's rows: each starts the next.
    families: dict[tuple[int, int], list[Node]] = {}
    for node in sorted(nodes):
        families.setdefault(node[:2], []).append(node)
    work = partial(_fit_family, phi, data, prior)
    fitted = parallel.each(work, list(families.values()), n_jobs, "Fitting gates")
    return {node: fit for family in fitted for node, fit in family.items()}


def _fit_family(
    phi: np.ndarray, data: Data, prior: PrecisionPrior, nodes: list[Node]
) -> dict[Node, LaplaceFit]:
    fits, near = {}, None
    for node in nodes:
        sums = partial(logistic_sums, *_rows_under(node, phi, data))
        fits[node] = fit_laplace(sums, phi.shape[1], prior, near)
        # The published update can run off to infinity, which is no place to start from.
        near = None if prior == PUBLISHED_PRIOR else fits[node]
    return fits


def _rows_under(node: Node, phi: np.ndarray, data: Data) -> tuple[np.ndarray, int, np.ndarray]:
    start, split, stop = data.class_start[list(node)]
    return phi[start:stop], split - start, data.weight[start:stop]


def _posterior(
    rng: np.random.Generator, tree: LaplaceTree, gates: Sequence[Gate], shape: tuple[int, int]
) -> TreePosterior:
    holds = shapes.sample_trees(rng, tree.share, shape[0] * shape[1])
    return TreePosterior(
        tree.basis,
        tuple(gates),
        np.array(list(tree.share)),
        np.array(list(tree.share.values())),
        np.array([holds[node].reshape(shape) for node in tree.share]),
        tree.log_evidence,
    )


def with_laplace_gates(rng: np.random.Generator, data: Data, tree: LaplaceTree) -> Fit:
    fits = [tree.fits[node] for node in tree.share]
    gates = [GaussianGate(fit.mode.point, fit.root, int(rng.integers(2**32))) for fit in fits]
    posterior = _posterior(rng, tree, gates, (1, N_DRAWS))
    converged = all(fit.converged for fit in fits)
    verdict = diagnostics.optimised(converged, "each gate's weights and prior", tree.notes)
    return Fit(posterior, with_watched_draws(verdict, posterior, rng, data))


def _with_sampled_gates(
    rng: np.random.Generator,
    data: Data,
    phi: np.ndarray,
    prior: PrecisionPrior,
    tree: LaplaceTree,
    run: RunSettings,
) -> Fit:
    n_warmup, n_sweeps = (
        _N_WARMUP if run.n_warmup is None else run.n_warmup,
        run.n_draws or _N_SWEEPS,
    )
    thin = min(run.thin or -(-n_sweeps // N_DRAWS), n_sweeps)

    def sample(task: tuple[Node, np.random.Generator]) -> tuple[Gate, np.ndarray]:
        likelihood = logistic(*_rows_under(task[0], phi, data))
        sampler = GateSampler(task[1], likelihood, prior, tree.fits[task[0]], run.n_chains)
        return sample_gate(sampler, n_warmup, n_sweeps, thin), sampler.accepted / n_sweeps

    tasks = list(zip(tree.share, rng.spawn(len(tree.share)), strict=True))
    gates, rates = zip(*parallel.each(sample, tasks, run.n_jobs, "Sampling gates"), strict=True)
    posterior = _posterior(rng, tree, gates, (run.n_chains, n_sweeps // thin))
    acceptance = dict(
        zip(("coefficients", "rescale"), np.mean(rates, axis=0).tolist(), strict=True)
    )
    verdict = _judged(rng, data, posterior, f"Raise n_draws to {4 * n_sweeps}.", tree.notes)
    return Fit(
        posterior, replace(verdict, acceptance=acceptance, n_warmup=n_warmup, n_sweeps=n_sweeps)
    )


def _with_model_gates(
    rng: np.random.Generator, data: Data, tree: LaplaceTree, settings: TreeSettings
) -> Fit:
    run = replace(settings.run, effort=settings.run.effort / len(tree.share))
    tasks = list(zip(tree.share, rng.spawn(len(tree.share)), strict=True))
    work = partial(fit_model_gate, settings.gate, data, run)
    # MARS puts its own chains on the threads.
    fits = parallel.each(work, tasks, 1 if settings.sampled else run.n_jobs, "Fitting gates")
    shape = min(fit.posterior.shape for fit in fits)
    gates = [ModelGate(fit.posterior, shape[0] * shape[1]) for fit in fits]
    posterior = _posterior(rng, replace(tree, basis=RawInputs()), gates, shape)
    loos = {node: cast(Any, fit.loo) for node, fit in zip(tree.share, fits, strict=True)}
    loo = partial(tree_loo, data, tree.share, lambda node: loos[node]())
    if settings.sampled:
        cure = f"Raise n_draws, or allow a longer run with effort={4 * settings.run.effort:g}."
        return Fit(posterior, _judged(rng, data, posterior, cure, tree.notes), loo)
    converged = all(fit.diagnostics.converged for fit in fits)
    verdict = diagnostics.optimised(converged, "each gate's length scale and noise", tree.notes)
    return Fit(posterior, with_watched_draws(verdict, posterior, rng, data), loo)


def _judged(
    rng: np.random.Generator,
    data: Data,
    posterior: TreePosterior,
    cure: str,
    notes: tuple[str, ...],
) -> Diagnostics:
    draws = posterior.draws(diagnostics.watched_rows(rng, data.x))
    verdict = diagnostics.sampled({"probability": diagnostics.likeliest(draws)}, cure)
    return replace(verdict, notes=notes)
