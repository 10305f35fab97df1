"""Fitting the members of a stack, and weighing them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rung.core import cluster, diagnostics, parallel
from rung.core.data import Data, mean_and_error
from rung.core.diagnostics import Diagnostics
from rung.core.loo import Loo
from rung.core.posterior import Fit, Posterior, spread_draws
from rung.stack.scores import Fitter, checked_loo

SHAPE = (4, 250)
# Each member is credited with this many rows of its own, which evens the weights on small samples.
_PSEUDO_COUNT = 0.5
_NEGLIGIBLE = 0.01


class Member(NamedTuple):
    """`refit` serves K-fold scores, which need only mean probabilities, and so may be quicker."""

    fit: Fitter
    refit: Fitter


@dataclass(frozen=True)
class Standing:
    name: str
    weight: float
    log_loss: float
    log_loss_se: float
    method: str
    converged: bool


@dataclass(frozen=True)
class StackPosterior:
    """Each draw comes from one member, so intervals widen where the members disagree.

    `members` are those of `standings` that have weight. `source` is (chain, draw).
    """

    standings: tuple[Standing, ...]
    members: tuple[Posterior, ...]
    source: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape[0], self.source.shape[1]

    def proba(self, x: np.ndarray) -> np.ndarray:
        weights = [standing.weight for standing in self.standings if standing.weight]
        return np.sum([w * m.proba(x) for w, m in zip(weights, self.members, strict=True)], axis=0)

    def draws(self, x: np.ndarray) -> np.ndarray:
        slots = [np.flatnonzero(self.source == index) for index in range(len(self.members))]
        parts = [
            spread_draws(m, x, s, self.source.size)
            for m, s in zip(self.members, slots, strict=True)
        ]
        ordered = np.concatenate(parts)[np.argsort(np.concatenate(slots))]
        return ordered.reshape(*self.shape, *ordered.shape[1:])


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


def fit_stack(
    rng: np.random.Generator, data: Data, members: Mapping[str, Member], n_jobs: int | None
) -> Fit:
    tasks = list(zip(members.values(), rng.spawn(len(members)), strict=True))
    results = cluster.spread(partial(_fit_and_score, data), tasks, n_jobs, "Fitting the members")
    log_scores = np.column_stack([loo.log_score for _, loo in results])
    shares = mixing_weights(log_scores, data.weight)
    shares[shares < min(_NEGLIGIBLE, shares.max())] = 0
    shares /= shares.sum()
    standings = tuple(
        Standing(
            name,
            share,
            *mean_and_error(-loo.log_score, data.weight),
            loo.method,
            fit.diagnostics.converged,
        )
        for name, share, (fit, loo) in zip(members, shares.tolist(), results, strict=True)
    )
    used = {s.name: fit for s, (fit, _) in zip(standings, results, strict=True) if s.weight}
    size = SHAPE[0] * SHAPE[1]
    source = np.searchsorted(np.cumsum(shares[shares > 0]), (np.arange(size) + 0.5) / size)
    posteriors = tuple(fit.posterior for fit in used.values())
    posterior = StackPosterior(standings, posteriors, rng.permutation(source).reshape(SHAPE))
    mixed = np.logaddexp.reduce(log_scores[:, shares > 0] + np.log(shares[shares > 0]), axis=1)
    reliable = np.all(
        [loo.reliable for (_, loo), s in zip(results, shares, strict=True) if s], axis=0
    )
    with parallel.one_blas_thread():
        verdict = _verdict(rng, data, posterior, used)
    return Fit(posterior, verdict, partial(Loo, mixed, reliable, "the members' scores, mixed"))


def _fit_and_score(data: Data, task: tuple[Member, np.random.Generator]) -> tuple[Fit, Loo]:
    member, rng = task
    fit = member.fit(rng, data)
    if fit.diagnostics.interrupted:
        raise KeyboardInterrupt
    return replace(fit, loo=None), checked_loo(rng, data, fit, member.refit)


def _verdict(
    rng: np.random.Generator, data: Data, posterior: StackPosterior, used: Mapping[str, Fit]
) -> Diagnostics:
    """Judges the mixture's own draws: a member that mixes slowly matters as much as its weight."""
    watched = diagnostics.likeliest(posterior.draws(diagnostics.watched_rows(rng, data.x)))
    verdict = diagnostics.sampled(
        {"probability": watched}, "Allow longer runs with effort=4, or four times what it is."
    )
    unsettled = [name for name, fit in used.items() if not fit.diagnostics.converged]
    if unsettled and verdict.converged:
        note = (
            f"Taken alone, {' and '.join(unsettled)} had not converged; raising effort would help."
        )
        return replace(verdict, notes=(note,))
    return verdict
