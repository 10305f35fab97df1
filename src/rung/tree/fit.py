"""Fitting a tree to rows in memory, with any kind of gate."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from rung.core import cluster, diagnostics, parallel
from rung.core.chains import RunSettings
from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.features import learn_features, n_features
from rung.core.loo import Loo
from rung.core.newton import Expansion, pass_bytes
from rung.core.posterior import Fit, with_watched_draws
from rung.gp.fit import GPSettings, gp_bytes
from rung.linear.gate import LaplaceFit, PrecisionPrior, logistic_sums
from rung.linear.gate_sampler import GateSampler, logistic, sample_gate
from rung.mars.fit import mars_bytes
from rung.mars.model import ModelSettings
from rung.tree.laplace import (
    N_DRAWS,
    LaplaceTree,
    TreeSettings,
    families,
    fit_family,
    rows_under,
    weigh_trees,
    with_laplace_gates,
)
from rung.tree.loo import tree_loo
from rung.tree.posterior import Gate, TreePosterior
from rung.tree.rich_gates import ModelGate, RawInputs, fit_model_gate
from rung.tree.shapes import Node

_N_WARMUP, _N_SWEEPS = 150, 500


def fit_tree(rng: np.random.Generator, data: Data, settings: TreeSettings) -> Fit:
    with parallel.one_blas_thread():
        basis = settings.basis(rng, data, learn_features(data, settings.reach))
        phi = basis(data.x)
        prior = settings.prior(phi.shape[1])
        fit_all = partial(_fit_gates, phi, data, prior, settings.run.n_jobs)
        tree = weigh_trees(basis, fit_all, data.n_classes, settings)
        if settings.gate in ("gp", "mars"):
            return _with_model_gates(rng, data, tree, settings)
        if settings.sampled:
            fit = _with_sampled_gates(rng, data, phi, prior, tree, settings.run)
        else:
            fit = with_laplace_gates(rng, data, tree)
    if settings.gate == "rbf" and n_features(data) ** 2 > data.weight.sum():
        # Each row has drawn a centre of its own rank towards it. Among many columns that gives its
        # label away, and only refitting takes it out.
        return fit
    gates = dict(zip(tree.share, cast(Any, fit.posterior).gates, strict=True))

    def of_gate(node: Node) -> Loo:
        return gates[node].loo(*rows_under(node, phi, data))

    return replace(fit, loo=partial(tree_loo, data, tree.share, of_gate))


def tree_bytes(data: Data, settings: TreeSettings) -> float:
    n_rows, threads = len(data.y), parallel.n_threads(settings.run.n_jobs)
    width = n_features(data)
    centres = settings.centres_per_rank(data.n_classes) * data.n_classes
    size = 1 + (width if settings.gate == "linear" else centres)
    n_gates = len(settings.nodes(data.n_classes))
    held = 8.0 * (n_rows * size + 3 * n_gates * size**2) + threads * pass_bytes(n_rows, size)
    if settings.gate != "linear":
        held += 8 * np.diff(data.class_start).max() * width
    two_sided = replace(data, n_classes=2)
    if settings.gate == "gp":
        return held + min(threads, 2) * gp_bytes(two_sided, GPSettings())
    if settings.gate == "mars":
        return held + mars_bytes(two_sided, ModelSettings(), settings.run)
    return held


def _fit_gates(
    phi: np.ndarray, data: Data, prior: PrecisionPrior, n_jobs: int | None, nodes: Sequence[Node]
) -> dict[Node, LaplaceFit]:
    def sums(question: tuple[Node, np.ndarray]) -> Expansion:
        return logistic_sums(*rows_under(question[0], phi, data), question[1])

    work = partial(fit_family, phi.shape[1], prior, sums_of=sums)
    fitted = cluster.spread(work, families(nodes), n_jobs, "Fitting gates")
    return {node: fit for family in fitted for node, fit in family.items()}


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
        likelihood = logistic(*rows_under(task[0], phi, data))
        sampler = GateSampler(task[1], likelihood, prior, tree.fits[task[0]], run.n_chains)
        return sample_gate(sampler, n_warmup, n_sweeps, thin), sampler.accepted / n_sweeps

    tasks = list(zip(tree.share, rng.spawn(len(tree.share)), strict=True))
    gates, rates = zip(*cluster.spread(sample, tasks, run.n_jobs, "Sampling gates"), strict=True)
    posterior = tree.posterior(rng, gates, (run.n_chains, n_sweeps // thin))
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
    fits = cluster.spread(work, tasks, 1 if settings.sampled else run.n_jobs, "Fitting gates")
    shape = min(fit.posterior.shape for fit in fits)
    gates = [ModelGate(fit.posterior, shape[0] * shape[1]) for fit in fits]
    posterior = replace(tree, basis=RawInputs()).posterior(rng, gates, shape)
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
