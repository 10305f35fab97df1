"""Weighing the members of a stack."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import logsumexp

from rung.core.data import Data, mean_and_error
from rung.core.model import Fit
from rung.core.parts import MemberScore
from rung.core.sets import LeftOutScores
from rung.inference.importance import Loo
from rung.models.stack.entries import Entry, Results
from rung.models.stack.members import Member
from rung.models.stack.posterior import StackPosterior
from rung.models.stack.verdict import verdict_on
from rung.runtime.parallel import one_blas_thread
from rung.validation.folds import deal_folds

SHAPE = (4, 250)
# A member is dropped below the first weight. Below the second, it is unless that would raise the
# mixture's left-out loss by more than the third figure.
_NEGLIGIBLE = 0.01
_LIGHT = 0.08
_HARMLESS = 0.002
# However large its draws, a member keeps one for every four that it gives the stack.
_FEWEST_DRAWS = 250
_N_WEIGHT_FOLDS = 10


def mixing_weights(
    log_scores: np.ndarray, weight: np.ndarray, credit: np.ndarray | float
) -> np.ndarray:
    """The shares that maximise the mixture's log score, for (row, member) scores, by EM.

    Each member also has `credit` rows that only it explains.
    """
    p = np.exp(log_scores - log_scores.max(axis=1, keepdims=True))
    shares = np.full(p.shape[1], 1 / p.shape[1])
    for _ in range(2000):
        counts = shares * ((weight / (p @ shares)) @ p) + credit
        shares, before = counts / counts.sum(), shares
        if np.abs(shares - before).max() < 1e-6:
            break
    return shares


def _earned_weights(log_scores: np.ndarray, weight: np.ndarray, credit: np.ndarray) -> np.ndarray:
    """`mixing_weights`, with 0 for the members that do not earn their room and scoring time."""

    def loss(shares: np.ndarray) -> float:
        return -float(weight @ logsumexp(log_scores, axis=1, b=shares / shares.sum()))

    shares = mixing_weights(log_scores, weight, credit)
    most_loss = (1 + _HARMLESS) * loss(shares)
    for member in np.argsort(shares)[:-1]:
        without = shares * (np.arange(len(shares)) != member)
        if shares[member] < _NEGLIGIBLE or (shares[member] < _LIGHT and loss(without) <= most_loss):
            shares = without
    return shares / shares.sum()


def scores_of(entries: Mapping[str, Entry]) -> np.ndarray:
    """(row, member)."""
    return np.column_stack([entry.loo.log_score for entry in entries.values()])


def mixed(
    rng: np.random.Generator,
    data: Data,
    results: Results,
    members: Mapping[str, Member],
    most_numbers: float,
) -> Fit:
    """The members share `most_numbers` by their weights, as in `Posterior.lightened`."""
    scored = results.scored
    entries = {name: e for name, e in results.entries.items() if name not in results.dropped}
    log_scores = scores_of(entries)
    credit = np.array([members[name].credit for name in entries])
    shares = _earned_weights(log_scores, scored.weight, credit)
    weights = dict(zip(entries, shares.tolist(), strict=True))
    standings = tuple(
        MemberScore(
            name,
            weights.get(name, 0.0),
            *mean_and_error(-entry.loo.log_score, scored.weight, scored.clusters),
            entry.loo.method,
            entry.fit.diagnostics.converged,
        )
        for name, entry in results.entries.items()
    )
    used = {name: entry for name, entry in entries.items() if weights[name]}
    size = SHAPE[0] * SHAPE[1]
    source = np.searchsorted(np.cumsum(shares[shares > 0]), (np.arange(size) + 0.5) / size)
    posteriors = tuple(
        entry.fit.posterior.lightened(weights[name] * most_numbers, weights[name] * _FEWEST_DRAWS)
        for name, entry in used.items()
    )
    posterior = StackPosterior(standings, posteriors, rng.permutation(source).reshape(SHAPE))
    with one_blas_thread():
        verdict = verdict_on(rng, data, posterior, results)
    reliable = np.all([entry.loo.reliable for entry in used.values()], axis=0)
    loo = partial(_mixed_loo, scored, log_scores, credit, reliable)
    fit = Fit(posterior, verdict, left_out=lambda: LeftOutScores.of(scored, loo().log_score))
    return replace(fit, loo=loo, leaves_groups_out=True) if scored is data else fit


def _mixed_loo(data: Data, log_scores: np.ndarray, credit: np.ndarray, reliable: np.ndarray) -> Loo:
    """Each fold of the rows is mixed by weights that were chosen on the others."""
    total = np.zeros(len(data.y))
    for held in deal_folds(np.random.default_rng(0), data, _N_WEIGHT_FOLDS):
        shares = _earned_weights(log_scores, data.weight - held, credit)
        total += held * logsumexp(log_scores, axis=1, b=shares)
    return Loo(total / data.weight, reliable, "the members' scores, mixed")
