"""Weighing a stack's members by their left-out scores, blending their draws, and the verdict."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from rung.core import diagnostics
from rung.core.data import Data, mean_and_error
from rung.core.diagnostics import Diagnostics, SeedGap
from rung.core.model import Fit, HeldOut
from rung.core.parts import MemberScore
from rung.core.posterior import with_mean
from rung.errors import joined
from rung.inference.importance import Loo
from rung.models.committees.committee import Committee
from rung.models.stack.members import USUAL_CREDIT, Member, MemberFit, MemberFits
from rung.models.stack.posterior import StackPosterior
from rung.runtime.parallel import one_blas_thread
from rung.validation.folds import Folds

SHAPE = (4, 250)
# A member is dropped below the first weight. Below the second, it is unless that would raise the
# mixture's left-out loss by more than the third figure.
_NEGLIGIBLE = 0.01
_LIGHT = 0.08
_HARMLESS = 0.002
# A member goes on from its pilot with the first weight. A dear one must also lower the mixture's
# loss by the second figure.
_PROMISING = 0.03
_MISSED = 0.01
# However large its draws, a member keeps one for every four that it gives the stack.
_FEWEST_DRAWS = 250
_N_WEIGHT_FOLDS = 10
_N_TRACED = 64
# The Dirichlet concentration of the draws' weights: this, plus this share of the rows' information.
_LEAST_CONCENTRATION = 0.5
_TRUSTED = 0.3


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


def _blend(log_scores: np.ndarray, scored: Data, shares: np.ndarray) -> np.ndarray:
    """(chain, draw, member): Dirichlet weights around the `shares`, for members that have any.

    Members that the rows hardly tell apart err alike, so a draw leans on one of them, and their
    spread is not averaged away. Where the rows settle the weights, every draw has about those, and
    a light member's bias does not become everyone's width.
    """
    log_scores, shares = log_scores[:, shares > 0], shares[shares > 0]
    # The slope of each row's score towards each member, whose square is the information.
    slopes = np.exp(log_scores - logsumexp(log_scores, axis=1, b=shares, keepdims=True)) - 1
    information = scored.weight @ slopes**2 @ shares
    if scored.group is not None:
        by_group = [np.bincount(scored.group, scored.weight * each) for each in slopes.T]
        information **= 2
        information /= max(np.sum(np.square(by_group), axis=1) @ shares, np.sqrt(information), 1e-9)
    concentration = _LEAST_CONCENTRATION + _TRUSTED * information / max(len(shares) - 1, 1)
    drawn = np.random.default_rng(0).dirichlet(concentration * shares, SHAPE)[:, :, None]
    return with_mean(drawn, shares[None], n_rounds=50)[:, :, 0]


def is_missed(log_scores: np.ndarray, weight: np.ndarray, member: int) -> bool:
    """Whether the mixture's loss would be clearly higher without the `member`."""

    def loss(scores: np.ndarray) -> float:
        shares = mixing_weights(scores, weight, USUAL_CREDIT)
        return -float(weight @ logsumexp(scores, axis=1, b=shares))

    alone = log_scores.shape[1] == 1
    return alone or loss(np.delete(log_scores, member, 1)) > (1 + _MISSED) * loss(log_scores)


def pilots_shares(results: MemberFits, members: Mapping[str, Member]) -> dict[str, float]:
    """For the members that go on from a pilot, how far the errors of each will count."""
    fits, weight = results.fits, results.scored.weight

    def weights(names: list[str]) -> dict[str, float]:
        credit = np.array([members[name].credit for name in names])
        shares = mixing_weights(scores_of({name: fits[name] for name in names}), weight, credit)
        return dict(zip(names, shares.tolist(), strict=True))

    dear = [name for name in fits if members[name].dear]
    cheap = [name for name in fits if name not in dear]
    missed = [n for n in dear if is_missed(scores_of(fits), weight, list(fits).index(n))]
    # A dear member's scores may flatter it, so the others are judged without it too.
    together, alone = weights(cheap + missed), weights(cheap or missed)
    shares = {n: (w + alone.get(n, w)) / 2 for n, w in together.items() if fits[n].is_pilot}
    shares = {name: share for name, share in shares.items() if share >= _PROMISING}
    # The errors of independent chains add in squares.
    sampled = sum(share for name, share in shares.items() if members[name].seeded)
    return {name: min(np.sqrt(w * max(sampled, w)), 1.0) for name, w in shares.items()}


def scores_of(fits: Mapping[str, MemberFit]) -> np.ndarray:
    """(row, member)."""
    return np.column_stack([member.loo.log_score for member in fits.values()])


def mixed(
    data: Data,
    results: MemberFits,
    members: Mapping[str, Member],
    most_numbers: float,
) -> Fit:
    """The members share `most_numbers` by their weights, as in `Posterior.lightened`."""
    scored = results.scored
    fits = {name: e for name, e in results.fits.items() if name not in results.dropped}
    log_scores = scores_of(fits)
    credit = np.array([members[name].credit for name in fits])
    shares = _earned_weights(log_scores, scored.weight, credit)
    weights = dict(zip(fits, shares.tolist(), strict=True))
    scores = tuple(
        MemberScore(
            name,
            weights.get(name, 0.0),
            *mean_and_error(-member.loo.log_score, scored.weight, scored.clusters),
            member.loo.method,
            member.fit.diagnostics.converged,
        )
        for name, member in results.fits.items()
    )
    used = {name: member for name, member in fits.items() if weights[name]}
    blend = _blend(log_scores, scored, shares)
    posteriors = tuple(
        member.fit.posterior.lightened(weights[name] * most_numbers, weights[name] * _FEWEST_DRAWS)
        for name, member in used.items()
    )
    posterior = StackPosterior(scores, posteriors, blend)
    with one_blas_thread():
        verdict = _diagnostics(data, posterior, results)
    reliable = np.all([member.loo.reliable for member in used.values()], axis=0)
    loos = [member.loo for member in fits.values()]
    return _StackFit(posterior, verdict, scored, loos, credit, reliable)


@dataclass(frozen=True)
class _StackFit(Fit):
    """Each member that could get weight has its `credit`, and its `loos` of the `scored` rows.

    Those are all the rows or, of a large table, a part that no member was fitted on.
    """

    scored: Data
    loos: list[Loo]
    credit: np.ndarray
    reliable: np.ndarray

    @property
    def leaves_groups_out(self) -> bool:
        return True

    def leave_one_out(self, data: Data) -> Loo | None:
        return self._mixed() if self.scored is data else None

    def held_out(self, data: Data) -> HeldOut:
        return HeldOut.of(self.scored, self._mixed())

    def _mixed(self) -> Loo:
        """The stack's own weights were chosen to suit these scores, and would flatter them.

        So each fold of the rows is mixed by weights that are chosen on the other folds.
        """
        log_scores = np.column_stack([loo.log_score for loo in self.loos])
        probas = np.stack([loo.proba(self.scored.y) for loo in self.loos], axis=-1)
        folds = Folds.deal(np.random.default_rng(0), self.scored, _N_WEIGHT_FOLDS)
        mixed_scores = []
        mixed_probas = []
        for fold, held in enumerate(folds.held):
            shares = _earned_weights(log_scores, folds.kept(fold), self.credit)
            mixed_scores.append(logsumexp(log_scores[held > 0], axis=1, b=shares))
            mixed_probas.append(probas[held > 0] @ shares)
        method = "the members' scores, mixed"
        return Loo(folds.by_row(mixed_scores), self.reliable, method, folds.by_row(mixed_probas))


def _diagnostics(data: Data, posterior: StackPosterior, results: MemberFits) -> Diagnostics:
    """Says what was checked of the members that have weight.

    Chains are judged by how far they would move the mixture, so each matters as much as its
    weight. A search either settled or did not, and a committee has nothing to converge.
    """
    used = {each.name: results.fits[each.name].fit for each in posterior.scores if each.weight}
    sampled = [name for name in used if used[name].diagnostics.rhat or results.fits[name].is_pilot]
    committees = [name for name, fit in used.items() if isinstance(fit.posterior, Committee)]
    searched = [name for name in used if name not in sampled + committees]
    unsettled = [name for name, fit in used.items() if not fit.diagnostics.converged]
    hurried = any(results.fits[name].cut_short for name in sampled)
    if failed := [name for name in searched if name in unsettled]:
        text = (
            f"Not converged: the search stopped before it had settled for {joined(failed)}. "
            "Check the scores on held-out rows, or give other models."
        )
    elif searched:
        text = f"Converged: the search settled for {joined(searched)}."
    else:
        text = "Converged: no member with weight has a search or chains that could fail."
    verdict = Diagnostics(not failed, text)
    if sampled:
        watched = diagnostics.watched_rows(data)
        chains = [posterior.members[list(used).index(name)] for name in sampled]
        gap = SeedGap.of_mixture(
            [SeedGap.of(each.draws(watched)) for each in chains],
            [each.weight for each in posterior.scores if each.name in sampled],
        )
        longer = "Allow longer runs with effort=4, or four times what it is."
        cure = "Raise max_seconds." if hurried else longer
        verdict = diagnostics.sampled(posterior.draws(watched[:_N_TRACED]), cure, gap=gap)
        if not failed:
            text = f"{verdict.verdict} That is for the chains of {joined(sampled)}."
            text += f" The search settled for {joined(searched)}." if searched else ""
    if committees:
        text += f" The spread of {joined(committees)} is that between folds, not a posterior."
    notes = tuple(_lost_to_the_budget(results))
    return replace(verdict, converged=verdict.converged and not failed, verdict=text, notes=notes)


def _lost_to_the_budget(results: MemberFits) -> Iterator[str]:
    fits = results.fits
    losses = {
        "left out {}": results.unfinished,
        "stopped {} early": [name for name, member in fits.items() if member.cut_short],
        "fitted {} to fewer rows": [name for name, member in fits.items() if member.fewer_rows],
    }
    if parts := [words.format(joined(names)) for words, names in losses.items() if names]:
        yield f"To keep to max_seconds, the stack {'; '.join(parts)}."
