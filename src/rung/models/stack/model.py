"""Fitting the members of a stack, and weighing them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from rung.core import diagnostics
from rung.core.data import Data, mean_and_error
from rung.core.diagnostics import Diagnostics
from rung.core.folds import deal_folds
from rung.core.loo import Loo
from rung.core.model import Fit, Model
from rung.core.parts import Standing
from rung.models.stack.members import default_members
from rung.models.stack.posterior import StackPosterior
from rung.models.stack.scores import checked_loo
from rung.runtime import cluster, parallel

SHAPE = (4, 250)
# Each member is credited with this many rows of its own, which evens the weights on small samples.
_PSEUDO_COUNT = 0.5
_NEGLIGIBLE = 0.01
# K-fold refits give only mean probabilities, which need far less sampling than intervals do.
_REFIT_EFFORT = 0.1
_N_WEIGHT_FOLDS = 10


@dataclass(frozen=True)
class StackModel(Model):
    """Without `members`, it takes those that suit the table. `effort` multiplies each one's."""

    members: Mapping[str, Model] | None = None
    effort: float = 1.0
    n_jobs: int | None = None

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        members = self._members(data)
        tasks = list(zip(members.values(), rng.spawn(len(members)), strict=True))
        work = partial(_fit_and_score, data, self.effort)
        results = cluster.spread(work, tasks, self.n_jobs, "Fitting the members")
        return _mixed(rng, data, dict(zip(members, results, strict=True)))

    def memory(self, data: Data) -> float:
        each = sorted(member.memory(data) for member in self._members(data).values())
        return float(sum(each[-parallel.n_threads(self.n_jobs) :]))

    def with_threads(self, n_jobs: int | None) -> Self:
        return replace(self, n_jobs=n_jobs)

    def with_effort(self, factor: float) -> Self:
        return replace(self, effort=self.effort * factor)

    def _members(self, data: Data) -> dict[str, Model]:
        members = self.members or default_members(data)
        return {name: member.with_threads(self.n_jobs) for name, member in members.items()}


def mixing_weights(log_scores: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The shares that maximise the mixture's log score, for (row, member) scores, by EM."""
    p = np.exp(log_scores - log_scores.max(axis=1, keepdims=True))
    shares = np.full(p.shape[1], 1 / p.shape[1])
    for _ in range(2000):
        counts = shares * ((weight / (p @ shares)) @ p) + _PSEUDO_COUNT
        shares, before = counts / counts.sum(), shares
        if np.abs(shares - before).max() < 1e-6:
            break
    return shares


def _fit_and_score(
    data: Data, effort: float, task: tuple[Model, np.random.Generator]
) -> tuple[Fit, Loo]:
    member, rng = task
    fit = member.with_effort(effort).fit(rng, data)
    if fit.diagnostics.interrupted:
        raise KeyboardInterrupt
    loo = checked_loo(rng, data, fit, member.quicker(effort * _REFIT_EFFORT))
    return replace(fit, loo=None), loo


def _mixed(rng: np.random.Generator, data: Data, results: Mapping[str, tuple[Fit, Loo]]) -> Fit:
    log_scores = np.column_stack([loo.log_score for _, loo in results.values()])
    shares = mixing_weights(log_scores, data.weight)
    shares[shares < min(_NEGLIGIBLE, shares.max())] = 0
    shares /= shares.sum()
    standings, used, reliable = [], {}, np.ones(len(data.y), dtype=bool)
    for (name, (fit, loo)), share in zip(results.items(), shares.tolist(), strict=True):
        loss, error = mean_and_error(-loo.log_score, data.weight, data.clusters)
        standings.append(Standing(name, share, loss, error, loo.method, fit.diagnostics.converged))
        if share:
            used[name] = fit
            reliable &= loo.reliable
    size = SHAPE[0] * SHAPE[1]
    source = np.searchsorted(np.cumsum(shares[shares > 0]), (np.arange(size) + 0.5) / size)
    posteriors = tuple(fit.posterior for fit in used.values())
    posterior = StackPosterior(tuple(standings), posteriors, rng.permutation(source).reshape(SHAPE))
    with parallel.one_blas_thread():
        verdict = _verdict(rng, data, posterior, used)
    return Fit(
        posterior, verdict, partial(_mixed_loo, data, log_scores, reliable), leaves_groups_out=True
    )


def _mixed_loo(data: Data, log_scores: np.ndarray, reliable: np.ndarray) -> Loo:
    """Each fold of the rows is mixed by weights that were chosen on the others."""
    total = np.zeros(len(data.y))
    for held in deal_folds(np.random.default_rng(0), data, _N_WEIGHT_FOLDS):
        shares = mixing_weights(log_scores, data.weight - held)
        total += held * np.logaddexp.reduce(log_scores + np.log(shares), axis=1)
    return Loo(total / data.weight, reliable, "the members' scores, mixed")


def _verdict(
    rng: np.random.Generator, data: Data, posterior: StackPosterior, used: Mapping[str, Fit]
) -> Diagnostics:
    """Says what was checked of the members that have weight.

    Chains are judged by the mixture's own draws, so a member that mixes slowly matters as much as
    its weight. A search either settled or did not.
    """
    watched = diagnostics.likeliest(posterior.draws(diagnostics.watched_rows(rng, data.x)))
    sampled = [name for name, fit in used.items() if fit.diagnostics.rhat]
    searched = [name for name in used if name not in sampled]
    unsettled = [name for name, fit in used.items() if not fit.diagnostics.converged]
    if sampled:
        cure = "Allow longer runs with effort=4, or four times what it is."
        verdict = diagnostics.sampled({"probability": watched}, cure)
        text = f"{verdict.verdict} The chains are those of {_joined(sampled)}."
        if searched:
            text += f" The search settled for {_joined(searched)}."
    else:
        text = f"Converged: the search settled for each member with weight: {_joined(searched)}."
        verdict = Diagnostics(True, text, traces={"probability": watched.astype(np.float32)})
    if failed := [name for name in searched if name in unsettled]:
        text = (
            f"Not converged: the search stopped before it had settled for {_joined(failed)}. "
            "Check the scores on held-out rows, or give other models."
        )
        return replace(verdict, converged=False, verdict=text)
    notes: tuple[str, ...] = ()
    if unsettled and verdict.converged:
        notes = (
            f"Taken alone, {_joined(unsettled)} had not converged; raising effort would help.",
        )
    return replace(verdict, verdict=text, notes=notes)


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
