"""Sampling weights in a regression: weighted estimates, and intervals that follow the design.

The draws of the weighted posterior are stretched to the sandwich covariance (Binder, 1983; Williams
and Savitsky, 2021). With group effects, a group's weight belongs outside the integral over its
effect (Rabe-Hesketh and Skrondal, 2006). Copies of it, each with its own effect, put it there.

A weighted likelihood does not say how much the sample knows, and so cannot be weighed against a
strong prior. Such a prior comes in afterwards, as a normal update of the stretched draws.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rung.errors import RungError, listed
from rung.inference.importance import MOST_LEVERAGE
from rung.models.regression.density import decode, evaluate
from rung.models.regression.imputation import Imputation
from rung.models.regression.metric import shared_curvature
from rung.models.regression.posterior import RegressionTerms, SurveyDesign
from rung.models.regression.problem import (
    DensityWorkspace,
    GroupTerm,
    RegressionProblem,
    RegressionRows,
    lies_within,
    without_rows,
)
from rung.models.regression.rules import SlopeRules
from rung.models.regression.sampler import RegressionDraws

_FEW_CLUSTERS = 30
# A group of average weight gets from so many copies to so many: enough that nine groups in ten
# deserve one. Rounding then adds under 1% to a variance.
_COPIES = (4, 16)
# Beyond these, a notice is due: the share of weight that is added to give every group a copy, and
# the SD of the weights within a group.
_HARMLESS_ADDITION = 0.02
_HARMLESS_VARIATION = 0.2
# The clusters' scores are averaged over so many draws. At each, any missing values are first drawn
# so many times over.
_N_POSITIONS = 40
_N_IMPUTATIONS = 6
# The step of a finite difference.
_NUDGE = 1e-5
# No variance is put below this share of the model's own or, with few clusters, below all of it.
_LEAST_SHARE = 0.25
# Strata can explain most of a variance, so with them the floor is only this.
_LEAST_IN_STRATA = 0.02
# An effect rests on too few sampling units if fitting it hides this share of its variance.
_MOST_HIDDEN = 0.3


class Strata(NamedTuple):
    """The stratum of each sampling `unit` that has rows, and each stratum's `n_units` in all."""

    unit: np.ndarray
    n_units: np.ndarray

    @classmethod
    def of(cls, strata: np.ndarray, cluster: np.ndarray) -> "Strata":
        """`strata` is as in `Data`, and `cluster` is each row's unit."""
        _, first, stratum = np.unique(strata[:, 0], return_index=True, return_inverse=True)
        if not lies_within(cluster, stratum):
            raise RungError(
                "A group of the formula has rows in several strata, so those were not sampled "
                "apart. If its groups are numbered within the strata, write (1 | stratum:group)."
            )
        unit = stratum[np.unique(cluster, return_index=True)[1]]
        return cls(unit, np.bincount(unit) + strata[first, 1])

    def deviations(self, totals: np.ndarray) -> np.ndarray:
        """From (unit, column) totals, to rows whose cross product is the variance of their sum.

        A stratum's only unit is set against 0, which is about the mean of all.
        """
        size = self.n_units[:, None]
        means = _summing(self.unit) @ totals / size * (size > 1)
        factor = np.sqrt(size / np.maximum(size - 1, 1))
        without_any = np.sqrt(size - np.bincount(self.unit)[:, None]) * means * factor
        return np.vstack([(totals - means[self.unit]) * factor[self.unit], without_any])


def _summing(code: np.ndarray) -> sparse.csr_array:
    """The matrix that adds up the rows of each code."""
    return sparse.csr_array((np.ones(len(code)), (code, np.arange(len(code)))))


class SurveySample(NamedTuple):
    """The `rows` to fit, and for each its independent `cluster`.

    `multiple` is about how many times over the rows hold the information of the true ones.
    `originals` has, for each group term, the code in `rows` of each true group. `source` is the
    true row of which each is a copy.
    """

    rows: RegressionRows
    cluster: np.ndarray
    multiple: float
    originals: list[np.ndarray]
    source: np.ndarray
    notices: tuple[str, ...]
    strata: Strata | None = None

    @property
    def design(self) -> SurveyDesign | None:
        if self.strata is None:
            return None
        sizes = self.strata.n_units
        return SurveyDesign(len(sizes), int(sizes.sum()), int(np.sum(sizes == 1)))


def sample_of(
    rows: RegressionRows, cluster: np.ndarray, strata: np.ndarray | None, terms: RegressionTerms
) -> SurveySample:
    """Rows of one `cluster` were sampled together. `strata` is as in `Data`."""
    if rows.group_terms:
        found = _with_copies(rows, cluster, terms)
    else:
        cluster = np.unique(cluster, return_inverse=True)[1]
        found = SurveySample(rows, cluster, 1.0, [], np.arange(len(cluster)), ())
    if strata is not None:
        # Units without rows are those of `cluster`, and are no guide to a formula's larger groups.
        are_units = found.cluster.max() + 1 == len(np.unique(cluster))
        found = found._replace(
            strata=Strata.of(strata[found.source] * [1, are_units], found.cluster)
        )
    return found._replace(notices=(*_notices_of_design(found), *found.notices))


def with_weak_priors(rules: SlopeRules, prior_scale: float) -> SlopeRules:
    """Each stated prior is at least about as wide as the default one."""
    if (rules.replaced >= len(rules.log_unit)).any():
        raise RungError(
            "With sampling weights, the SD of a group's effects can have no prior of its own, "
            "since it could not be weighed against the sample. Leave that prior out."
        )
    return rules._replace(
        sd=np.maximum(rules.sd, prior_scale * np.linalg.norm(rules.stated, axis=1))
    )


def _with_copies(rows: RegressionRows, cluster: np.ndarray, terms: RegressionTerms) -> SurveySample:
    outer = rows.group_terms[0].group
    for grouping, term in zip(terms.groupings, rows.group_terms, strict=True):
        if not lies_within(term.group, outer):
            names = listed([terms.groupings[0].name, grouping.name])
            raise RungError(
                f"The groups {names} are crossed, so no part of the sample is independent of the "
                "rest, as intervals for sampling weights need. Keep the grouping that was sampled, "
                "and make the other an ordinary term. If the weights are counts, say "
                'weighting="counts".'
            )
    total = np.bincount(outer, rows.weight)
    wanted = total / np.bincount(outer)
    wanted *= np.clip(wanted.mean() / np.quantile(wanted, 0.1), *_COPIES) / wanted.mean()
    order = np.argsort(wanted, kind="stable")
    copies = np.empty(len(wanted), int)
    copies[order] = np.diff(np.floor(np.cumsum(np.maximum(wanted[order], 1)) + 0.5), prepend=0)
    # Scaled to its effective size, a group's rows do not seem to agree more than they do.
    within = rows.weight * (total / np.bincount(outer, rows.weight**2))[outer]
    times = copies[outer]
    source = np.repeat(np.arange(len(outer)), times)
    copy = np.arange(len(source)) - (np.cumsum(times) - times)[source]
    copied = rows._replace(weight=within).take(source)
    group_terms = []
    originals = []
    for term in copied.group_terms:
        keys, group = np.unique(term.group * times.max() + copy, return_inverse=True)
        group_terms.append(GroupTerm(group, term.loadings))
        originals.append(np.flatnonzero(keys % times.max() == 0))
    copied = copied._replace(group_terms=group_terms)
    cluster = np.unique(cluster if lies_within(outer, cluster) else outer, return_inverse=True)[1]
    multiple = float(copies @ copies / copies.sum())
    relative = rows.weight / (total / np.bincount(outer))[outer]
    notices = tuple(_notices_of_groups(relative, wanted))
    return SurveySample(copied, cluster[source], multiple, originals, source, notices)


def _notices_of_design(sample: SurveySample) -> Iterator[str]:
    if (n_clusters := sample.cluster.max() + 1) < _FEW_CLUSTERS:
        yield (
            f"The intervals for sampling weights rest on only {n_clusters} independent cases or "
            "groups, and may be too narrow."
        )
    if (design := sample.design) and design.n_lonely:
        yield (
            f"Only one sampling unit is in {design.n_lonely:,} of the {design.n_strata:,} strata. "
            "Such a unit is set against the mean of all strata, which errs on the wide side, as "
            'survey.lonely.psu="adjust" does in R. For narrower intervals, merge like strata.'
        )


def _notices_of_groups(within: np.ndarray, copies: np.ndarray) -> Iterator[str]:
    if within.std() > _HARMLESS_VARIATION:
        yield (
            "The sampling weights differ within groups. In small groups that can bias the group "
            "SDs, and the effects with them, by more than the intervals allow. Compare with a fit "
            "that gives each group one weight."
        )
    if (added := np.maximum(1 - copies, 0).sum() / copies.sum()) > _HARMLESS_ADDITION:
        yield (
            f"No group counts for less than 1/{_COPIES[1]} of an average one, which moves "
            f"{added:.0%} of the sampling weight to the lightest."
        )


def stretched(
    rng: np.random.Generator,
    problem: RegressionProblem,
    sample: SurveySample,
    found: RegressionDraws,
    stated_sd: np.ndarray,
) -> RegressionDraws:
    """With the design's covariance of the shared parameters. The groups' effects follow them.

    `stated_sd` has the true SDs of the stated priors, in place of those of `with_weak_priors`.
    """
    n_shared = problem.n_shared
    directions = found.metric.directions[:n_shared]
    mean = found.shared.mean(axis=(0, 1))
    whitened = (found.shared - mean) @ np.linalg.inv(directions[:, :n_shared])
    flat = whitened.reshape(-1, n_shared)
    root = np.linalg.cholesky(flat.T @ flat / len(flat) + 1e-9 * np.eye(n_shared))
    # Along these, the draws have unit covariance.
    directions = root.T @ directions
    whitened = whitened @ np.linalg.inv(root.T)
    own = directions[:, :n_shared]

    # Without groups or gaps, the scores and the curvature need no draws, and so are exact.
    is_plain = not len(problem.information) and not found.imputations
    positions = mean[None] if is_plain else found.spread_positions(_N_POSITIONS)
    scores = _cluster_scores(rng, problem, sample.cluster, directions, positions, found.imputations)
    of_prior = _curvature_along(without_rows(problem), mean, own, 0)
    if sample.strata is None:
        # A cluster pulls the fit its way, which lowers its score (Kauermann and Carroll, 2001).
        leverage = np.sum(scores**2, axis=1) / _cluster_weights(problem, sample)
        scores /= np.sqrt(1 - np.minimum(leverage, MOST_LEVERAGE))[:, None]
        covariance = scores.T @ scores + of_prior
        least = 1 if len(scores) < _FEW_CLUSTERS + n_shared else _LEAST_SHARE
    else:
        scores = sample.strata.deviations(scores)
        curvature = _curvature_along(problem, mean, own, 0.25) if is_plain else np.eye(n_shared)
        bread = np.linalg.inv(curvature)
        hidden = _hidden_spread(problem, sample.strata, sample.cluster, own)
        covariance = bread @ (scores.T @ scores + of_prior) @ bread
        covariance += sample.multiple * hidden.T @ hidden
        least = _LEAST_IN_STRATA
    variances, axes = np.linalg.eigh(covariance)
    moved = whitened @ (axes * np.sqrt(np.maximum(variances, least * sample.multiple))) @ axes.T

    stated = decode(without_rows(problem), mean + moved @ own).stated
    gains = stated_sd**-2.0 - problem.rules.sd**-2.0
    shift = _updated(np.dstack([stated, moved]), problem.rules.mean, gains) - whitened
    return found._replace(
        shared=found.shared + shift @ own,
        positions=found.positions + shift[:, found.kept] @ directions,
    )


def _curvature_along(
    problem: RegressionProblem, position: np.ndarray, directions: np.ndarray, least: float
) -> np.ndarray:
    """Minus the Hessian of a problem without groups. It is at least `least` in any direction."""
    found = directions @ shared_curvature(problem, DensityWorkspace.of(problem), position)
    values, axes = np.linalg.eigh((found @ directions.T + directions @ found.T) / 2)
    return np.asarray(axes * np.maximum(values, least) @ axes.T)


def _updated(draws: np.ndarray, means: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """(chain, draw, parameter), after the first few gain a normal prior of these precisions.

    Each is moved and narrowed as a normal posterior would be, and the rest follow it by their
    regression on it. Only those others are returned.
    """
    for k, (mean, gain) in enumerate(zip(means, gains, strict=True)):
        centred = draws - draws.mean(axis=(0, 1))
        covariances = np.mean(centred * centred[..., k, None], axis=(0, 1))
        kept = 1 / (1 + gain * covariances[k])
        change = (1 - kept) * (mean - draws[..., k].mean()) + (kept**0.5 - 1) * centred[..., k]
        draws = draws + change[..., None] * covariances / covariances[k]
    return draws[..., len(means) :]


def _hidden_spread(
    problem: RegressionProblem, strata: Strata, cluster: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """(effect, direction): the SD that the scores cannot show, of effects that rest on few units.

    An effect of one unit alone fits that unit exactly, and would seem to have no error at all.
    What is hidden follows from how unevenly the units share the information (Bell and McCaffrey,
    2002), and the model's own variance stands in for it.
    """
    free = np.setdiff1d(problem.n_cuts + np.arange(len(problem.effects)), problem.rules.offsets)
    share = problem.weight / problem.weight.sum()
    x = problem.effects[free - problem.n_cuts].T * np.sqrt(share)[:, None]
    sizes, axes = np.linalg.eigh(x.T @ x)
    sizes = np.sqrt(np.maximum(sizes, 1e-6))
    x = x @ axes / sizes
    summing = _summing(cluster)
    hidden = np.zeros((len(free), len(free)))
    for column in x.T:
        uneven = strata.deviations(summing @ (x * column[:, None]))
        hidden += uneven.T @ uneven
    shares, turns = np.linalg.eigh(hidden)
    turns = turns[:, shares > _MOST_HIDDEN]
    sd = np.linalg.norm(directions[:, free] @ (axes * sizes) @ turns, axis=0)
    moves = (axes / sizes) @ turns * sd * np.sqrt(np.minimum(shares[shares > _MOST_HIDDEN], 1))
    return np.asarray(moves.T @ np.linalg.inv(directions)[free])


def _cluster_weights(problem: RegressionProblem, sample: SurveySample) -> np.ndarray:
    """How many times each cluster counts: its number of copies, or its rows' mean weight."""
    if not sample.originals:
        return np.bincount(sample.cluster, problem.weight) / np.bincount(sample.cluster)
    is_original = np.isin(sample.rows.group_terms[0].group, sample.originals[0])
    return np.bincount(sample.cluster) / np.bincount(sample.cluster, is_original)


def _cluster_scores(
    rng: np.random.Generator,
    problem: RegressionProblem,
    cluster: np.ndarray,
    directions: np.ndarray,
    positions: np.ndarray,
    imputations: Sequence[Imputation] = (),
) -> np.ndarray:
    """(cluster, direction): the slope of its log likelihood, with the groups' effects and any
    missing values integrated out. By Fisher's identity, that is the mean over draws of the slope
    with them held.
    """
    work = DensityWorkspace.of(problem)
    n_clusters = cluster.max() + 1
    of_group = np.zeros(len(problem.information), int)
    of_group[problem.member] = cluster

    def totals(position: np.ndarray) -> np.ndarray:
        evaluate(problem, work, position)
        of_rows = np.bincount(cluster, work.row_log_likelihood)
        return of_rows + np.bincount(of_group, work.group_log_prior, n_clusters)

    scores = np.zeros((len(directions), n_clusters))
    for position in positions:
        for imputation in [*imputations[:1]] * _N_IMPUTATIONS:
            imputation.update(rng, position, work.fine)
            problem = imputation.problem
        here = totals(position)
        for score, direction in zip(scores, directions, strict=True):
            there = totals(position + _NUDGE * direction)
            # A nudge that crosses cut points leaves no terms.
            score += (there - here) * work.gradient[problem.anchor].astype(bool)
    return scores.T / (_NUDGE * len(positions))
