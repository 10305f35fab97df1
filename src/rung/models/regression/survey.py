"""Sampling weights in a regression: weighted estimates, and intervals that follow the design.

The draws of the weighted posterior are stretched to the sandwich covariance (Binder, 1983; Williams
and Savitsky, 2021). With group effects, a group's weight belongs outside the integral over its
effect (Rabe-Hesketh and Skrondal, 2006). Copies of it, each with its own effect, put it there.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rung.errors import RungError, listed
from rung.inference.importance import MOST_LEVERAGE
from rung.models.regression.density import evaluate
from rung.models.regression.posterior import RegressionTerms
from rung.models.regression.problem import (
    DensityWorkspace,
    GroupTerm,
    RegressionProblem,
    RegressionRows,
    lies_within,
)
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


def sample_of(rows: RegressionRows, cluster: np.ndarray, terms: RegressionTerms) -> SurveySample:
    """Rows of one `cluster` were sampled together."""
    if not rows.group_terms:
        cluster = np.unique(cluster, return_inverse=True)[1]
        notices = (*_notice_of_few(cluster),)
        return SurveySample(rows, cluster, 1.0, [], np.arange(len(cluster)), notices)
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
    notices = (*_notice_of_few(cluster), *_notices_of_groups(relative, wanted))
    return SurveySample(copied, cluster[source], multiple, originals, source, notices)


def _notice_of_few(cluster: np.ndarray) -> Iterator[str]:
    if (n_clusters := cluster.max() + 1) < _FEW_CLUSTERS:
        yield (
            f"The intervals for sampling weights rest on only {n_clusters} independent cases or "
            "groups, and may be too narrow."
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
) -> RegressionDraws:
    """With the design's covariance of the shared parameters. The groups' effects follow them."""
    n_shared = problem.n_shared
    directions = found.metric.directions[:n_shared]
    mean = found.shared.mean(axis=(0, 1))
    whitened = (found.shared - mean) @ np.linalg.inv(directions[:, :n_shared])
    flat = whitened.reshape(-1, n_shared)
    root = np.linalg.cholesky(flat.T @ flat / len(flat) + 1e-9 * np.eye(n_shared))
    # Along these, the draws have unit covariance.
    directions = root.T @ directions
    whitened = whitened @ np.linalg.inv(root.T)
    scores = _cluster_scores(rng, problem, sample.cluster, directions, found)
    # A cluster draws the fit towards itself, which lowers its score (Kauermann and Carroll, 2001).
    weight = _cluster_weights(problem, sample)
    scores /= np.sqrt(1 - np.minimum(np.sum(scores**2, axis=1) / weight, MOST_LEVERAGE))[:, None]
    of_prior = directions[:, problem.n_cuts : len(problem.precision)]
    of_prior = of_prior * np.sqrt(problem.precision[problem.n_cuts :])
    variances, axes = np.linalg.eigh(scores.T @ scores + of_prior @ of_prior.T)
    least = sample.multiple * (1 if len(scores) < _FEW_CLUSTERS + n_shared else _LEAST_SHARE)
    shift = whitened @ (axes * (np.sqrt(np.maximum(variances, least)) - 1)) @ axes.T
    return found._replace(
        shared=found.shared + shift @ directions[:, :n_shared],
        positions=found.positions + shift[:, found.kept] @ directions,
    )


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
    found: RegressionDraws,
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
    for position in found.spread_positions(_N_POSITIONS):
        for imputation in found.imputations[:1] * _N_IMPUTATIONS:
            imputation.update(rng, position)
            problem = imputation.problem
        here = totals(position)
        for score, direction in zip(scores, directions, strict=True):
            there = totals(position + _NUDGE * direction)
            # A nudge that crosses cut points leaves no terms.
            score += (there - here) * work.gradient[problem.anchor].astype(bool)
    return scores.T / (_NUDGE * _N_POSITIONS)
