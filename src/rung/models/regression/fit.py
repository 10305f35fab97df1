"""Fitting a regression whose terms are known."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rung.core.data import Data
from rung.core.diagnostics import ESS_LIMIT, RHAT_LIMIT, Diagnostics
from rung.core.links import LOGIT, Link
from rung.core.model import Fit
from rung.errors import RungError, listed
from rung.inference.chains import RunSettings
from rung.inference.importance import MOST_LEVERAGE
from rung.inference.mixing import rhat_and_ess
from rung.models.regression.density import decode, evaluate
from rung.models.regression.design import Design
from rung.models.regression.imputation import Completion, fillers_of, one_case_a_row
from rung.models.regression.posterior import (
    GroupDraws,
    Grouping,
    RegressionPosterior,
    RegressionTerms,
    noise_unit,
    parameters,
)
from rung.models.regression.problem import (
    PRIOR_CASES,
    Block,
    RegressionProblem,
    RegressionRows,
    lies_within,
    problem_of,
    work_for,
)
from rung.models.regression.sampler import Samples, sample
from rung.runtime.parallel import blocks

# --------------------------------------------------------------------------------------------------
# What a regression's draws show to be in doubt.

FEW_CLUSTERS = 30
# The rows say little of an effect whose posterior SD is still this share of its prior's.
_VAGUE = 0.35
# So they do where the priors move it by this many of its posterior SDs.
_PULLED = 0.8
# An SD cannot be told from 0 if its 2.5% quantile is below this share of its median.
_NEAR_ZERO = 0.15
_UNSURE_UNIT = 0.5


def _pull(posterior: RegressionPosterior, problem: RegressionProblem) -> np.ndarray:
    """About how far each slope would move without its own prior and that of the cut points.

    That is its covariance with their log density (Giordano, Broderick and Jordan, 2018).
    """
    cuts, slopes = (np.concatenate(each) for each in (posterior.cuts, posterior.slopes))
    numeric = slopes[:, problem.numeric]
    added = np.sum(numeric @ problem.numeric_covariance * numeric, axis=1)
    added += sum(np.sum(each.root**2, axis=(2, 3)).ravel() for each in posterior.groups)
    unit = problem.to_log_odds / np.sqrt(1 + added / problem.noise_variance)
    of_cuts = LOGIT.log_density(cuts * unit[:, None])[0].sum(axis=1, keepdims=True)
    height = of_cuts * PRIOR_CASES / (cuts.shape[1] + 1) - (slopes / posterior.prior_scale) ** 2 / 2
    return np.asarray(np.abs(np.mean((slopes - slopes.mean(axis=0)) * height, axis=0)))


def notices(
    posterior: RegressionPosterior, problem: RegressionProblem, n_clusters: int | None
) -> Iterator[str]:
    """`n_clusters` is the number of independent parts of a sample with sampling weights."""
    terms = posterior.terms
    spread = posterior.slopes.std(axis=(0, 1))
    pulled = _pull(posterior, problem) > _PULLED * spread
    unsettled = pulled | (spread > _VAGUE * posterior.prior_scale)
    effects, nominal, _ = posterior.split(unsettled)
    names = (*terms.effects.names, *terms.nominal.names)
    if vague := [
        n
        for n, is_vague in zip(names, np.append(effects, nominal.any(axis=0)), strict=True)
        if is_vague
    ]:
        yield (
            f"The rows do not settle the size of these effects, which rests on the prior: "
            f"{listed(vague)}. That happens when an input separates the labels, nearly repeats "
            "another, or has few rows. Quote no size for them, or merge rare categories."
        )
    small = [
        each.term
        for each in parameters(posterior)
        if each.kind == "group_sd"
        and np.quantile(each.draws, 0.025) < _NEAR_ZERO * np.median(each.draws)
    ]
    if small:
        yield (
            f"The spread between groups cannot be told from 0 for {listed(small)}. The intervals "
            "allow for that, so the term can stay."
        )
    if np.log(noise_unit(posterior)).std() > _UNSURE_UNIT:
        yield (
            "Effects are given in units of the noise where the scale's inputs are 0, and the rows "
            "say little about that, which widens every interval. Centre those inputs, as in "
            "center(age), or choose a commoner reference."
        )
    if n_clusters is not None and n_clusters < FEW_CLUSTERS:
        yield (
            f"The intervals for sampling weights rest on only {n_clusters} independent cases or "
            "groups, and may be too narrow."
        )


# --------------------------------------------------------------------------------------------------
# Sampling weights: weighted estimates, and intervals that follow the design.
# The draws of the weighted posterior are stretched to the sandwich covariance (Binder, 1983;
# Williams and Savitsky, 2021). With group effects, a group's weight belongs outside the integral
# over its effect (Rabe-Hesketh and Skrondal, 2006). Copies of the group, each with its own effect,
# put it there.

# A group of average weight gets from so many copies to so many: enough that nine groups in ten
# deserve one. Rounding then adds under 1% to a variance.
_COPIES = (4, 16)
# Beyond these, a notice is due: the share of weight that is added to give every group a copy, and
# the SD of the weights within a group.
_HARMLESS_ADDITION = 0.02
_HARMLESS_VARIATION = 0.2
_N_POSITIONS = 40
# Missing values are drawn so many times over at each of those positions.
_TURNS_TO_SETTLE = 6
_NUDGE = 1e-5
# No variance is put below this share of the model's own or, with few clusters, below all of it.
_LEAST_SHARE = 0.25


class Sample(NamedTuple):
    """The `rows` to fit, and for each its independent `cluster`.

    `multiple` is about how many times over the rows hold the information of the true ones.
    `originals` has, for each block, the code in `rows` of each true group. `source` is the true
    row of which each is a copy.
    """

    rows: RegressionRows
    cluster: np.ndarray
    multiple: float
    originals: list[np.ndarray]
    source: np.ndarray
    notices: tuple[str, ...] = ()


def sample_of(rows: RegressionRows, cluster: np.ndarray) -> Sample:
    """Every block must lie within the first. Rows of one `cluster` were sampled together."""
    if not rows.blocks:
        return Sample(
            rows, np.unique(cluster, return_inverse=True)[1], 1.0, [], np.arange(len(cluster))
        )
    outer = rows.blocks[0].group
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
    blocks = []
    originals = []
    for block in copied.blocks:
        keys, group = np.unique(block.group * times.max() + copy, return_inverse=True)
        blocks.append(Block(group, block.loadings))
        originals.append(np.flatnonzero(keys % times.max() == 0))
    cluster = np.unique(cluster if lies_within(outer, cluster) else outer, return_inverse=True)[1]
    multiple = float(copies @ copies / copies.sum())
    notices = _notices(rows.weight / (total / np.bincount(outer))[outer], wanted)
    return Sample(
        copied._replace(blocks=blocks), cluster[source], multiple, originals, source, (*notices,)
    )


def _notices(within: np.ndarray, copies: np.ndarray) -> Iterator[str]:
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
    rng: np.random.Generator, problem: RegressionProblem, sample: Sample, found: Samples
) -> Samples:
    """With the design's covariance of the shared parameters. The groups' effects follow them."""
    n_shared = problem.n_shared
    directions = found.metric.directions[:n_shared]
    mean = found.shared.mean(axis=(0, 1))
    places = (found.shared - mean) @ np.linalg.inv(directions[:, :n_shared])
    flat = places.reshape(-1, n_shared)
    root = np.linalg.cholesky(flat.T @ flat / len(flat) + 1e-9 * np.eye(n_shared))
    # Along these, the draws have unit covariance.
    directions = root.T @ directions
    places = places @ np.linalg.inv(root.T)
    scores = _cluster_scores(rng, problem, sample.cluster, directions, found)
    # A cluster pulls the fit towards itself, which lowers its score (Kauermann and Carroll, 2001).
    weight = _cluster_weights(problem, sample)
    scores /= np.sqrt(1 - np.minimum(np.sum(scores**2, axis=1) / weight, MOST_LEVERAGE))[:, None]
    of_prior = directions[:, problem.n_cuts : len(problem.precision)]
    of_prior = of_prior * np.sqrt(problem.precision[problem.n_cuts :])
    variances, axes = np.linalg.eigh(scores.T @ scores + of_prior @ of_prior.T)
    least = sample.multiple * (1 if len(scores) < FEW_CLUSTERS + n_shared else _LEAST_SHARE)
    shift = places @ (axes * (np.sqrt(np.maximum(variances, least)) - 1)) @ axes.T
    return found._replace(
        shared=found.shared + shift @ directions[:, :n_shared],
        positions=found.positions + shift[:, found.kept] @ directions,
    )


def _cluster_weights(problem: RegressionProblem, sample: Sample) -> np.ndarray:
    """How many times each cluster counts: its number of copies, or its rows' mean weight."""
    if not sample.originals:
        return np.bincount(sample.cluster, problem.weight) / np.bincount(sample.cluster)
    is_original = np.isin(sample.rows.blocks[0].group, sample.originals[0])
    return np.bincount(sample.cluster) / np.bincount(sample.cluster, is_original)


def _cluster_scores(
    rng: np.random.Generator,
    problem: RegressionProblem,
    cluster: np.ndarray,
    directions: np.ndarray,
    found: Samples,
) -> np.ndarray:
    """(cluster, direction): the slope of its log likelihood, with the groups' effects and any
    missing values integrated out. By Fisher's identity, that is the mean over draws of the slope
    with them held.
    """
    work = work_for(problem)
    n_clusters = cluster.max() + 1
    of_group = np.zeros(len(problem.information), int)
    of_group[problem.member] = cluster

    def totals(position: np.ndarray) -> np.ndarray:
        evaluate(problem, work, position)
        return np.bincount(cluster, work.row_term) + np.bincount(
            of_group, work.group_term, n_clusters
        )

    flat = found.positions.reshape(-1, problem.size)
    chosen = flat[np.linspace(0, len(flat) - 1, _N_POSITIONS).astype(int)]
    scores = np.zeros((len(directions), n_clusters))
    for position in chosen:
        for completion in found.completions[:1] * _TURNS_TO_SETTLE:
            completion.update(rng, position)
            problem = completion.problem
        here = totals(position)
        for score, direction in zip(scores, directions, strict=True):
            there = totals(position + _NUDGE * direction)
            # A nudge that crosses cut points leaves no terms.
            score += (there - here) * work.gradient[problem.anchor].astype(bool)
    return scores.T / (_NUDGE * _N_POSITIONS)


# --------------------------------------------------------------------------------------------------
# Fitting a regression whose terms are known.


def fit_regression(
    rng: np.random.Generator,
    data: Data,
    terms: RegressionTerms,
    link: Link,
    prior_scale: float,
    run: RunSettings,
    imputed: Sequence[int] = (),
) -> Fit:
    """`terms` has its groupings in order, from few groups to many.

    The missing values of the inputs in `imputed` are sampled too.
    """
    data = _with_two_ranks(data)
    seen = data.class_weight > 0
    cases = one_case_a_row(data, imputed) if imputed else data
    rows = rows_of(cases, terms)
    survey = None
    originals = [np.arange(len(grouping.keys)) for grouping in terms.groupings]
    if data.sampling:
        _check_nested(terms, rows)
        assert cases.clusters is not None
        survey = sample_of(rows, cases.clusters)
        rows = survey.rows
        originals = [a[b] for a, b in zip(survey.originals, originals, strict=True)]
    problem = problem_of(rows, link, prior_scale)
    del rows
    completion = None
    if imputed:
        x = cases.x if survey is None else cases.x[survey.source]
        completion = Completion.first(rng, problem, terms, x, imputed)
        problem = completion.problem
    found = sample(rng, problem, link, run, completion)
    fillers = () if completion is None else tuple(fillers_of(found.completions, originals))
    if survey is not None:
        found = stretched(rng, problem, survey, found)
    cuts, groups = _decoded(problem, found, originals)
    slopes = found.shared[..., problem.n_cuts : len(problem.precision)].copy()
    posterior = RegressionPosterior(
        link, terms, seen, cuts, slopes, groups, found.kept, prior_scale, fillers, PRIOR_CASES
    )
    n_clusters = None if survey is None else int(survey.cluster.max()) + 1
    notes = notices(posterior, problem, n_clusters)
    verdict = replace(_verdict(found), notes=(*notes, *(survey.notices if survey else ())))
    # Stretched draws are no posterior of these rows, and so cannot be reweighted.
    return Fit(posterior, verdict)


def _with_two_ranks(data: Data) -> Data:
    """A fold may hold one rank alone. It gets half a case of the next."""
    if data.y[0] != data.y[-1]:
        return data
    more = data.take(np.append(np.arange(len(data.y)), 0))
    more.y[-1] += 1 if data.y[0] == 0 else -1
    more.weight[-1] = min(0.5, data.weight.mean() / 2)
    return more.merged()


def rows_of(data: Data, terms: RegressionTerms) -> RegressionRows:
    def columns(design: Design) -> np.ndarray:
        out = np.empty((len(data.y), len(design)), np.float32, order="F")
        for part in blocks(len(out), len(design)):
            out[part] = design(data.x[part])
        return out

    of_groups = [Block(codes(each, data.x), columns(each.design)) for each in terms.groupings]
    y = np.unique(data.y, return_inverse=True)[1]
    effects, nominal, scale = map(columns, (terms.effects, terms.nominal, terms.scale))
    return RegressionRows(y, data.weight, effects, nominal, scale, of_groups)


def codes(grouping: Grouping, x: np.ndarray) -> np.ndarray:
    """Each training row's group. A row without one is a group of its own."""
    group = grouping.find(x)
    group[group < 0] = len(grouping.keys) + np.arange(np.count_nonzero(group < 0))
    return group


def _check_nested(terms: RegressionTerms, rows: RegressionRows) -> None:
    for grouping, block in zip(terms.groupings, rows.blocks, strict=True):
        if not lies_within(block.group, rows.blocks[0].group):
            names = listed([terms.groupings[0].name, grouping.name])
            raise RungError(
                f"The groups {names} are crossed, so no part of the sample is independent of the "
                "rest, as intervals for sampling weights need. Keep the grouping that was sampled, "
                "and make the other an ordinary term. If the weights are counts, say "
                'weighting="counts".'
            )


def _decoded(
    problem: RegressionProblem, found: Samples, originals: list[np.ndarray]
) -> tuple[np.ndarray, tuple[GroupDraws, ...]]:
    """The cut points of every draw, and each grouping's draws for the groups in `originals`."""
    n_components = len(problem.start)

    def meaning(problem: RegressionProblem, positions: np.ndarray) -> list[np.ndarray]:
        flat = np.ascontiguousarray(positions.reshape(-1, positions.shape[-1]))
        cuts = np.empty((len(flat), problem.n_cuts))
        roots = np.zeros((len(flat), n_components, n_components))
        effects = np.empty((len(flat), len(problem.information)), np.float32)
        decode(problem, work_for(problem), flat, cuts, roots, effects)
        return [cuts, roots, effects]

    nothing = np.zeros(n_components, np.int64)
    without_groups = problem._replace(start=nothing, n_groups=nothing, information=np.zeros(0))
    cuts, roots, _ = meaning(without_groups, found.shared)
    effects = meaning(problem, found.positions)[2]
    roots = roots.reshape(*found.shared.shape[:2], n_components, n_components)
    groups = []
    for leader, places in zip(np.unique(problem.leader), originals, strict=True):
        own = slice(leader, leader + problem.block_size[leader])
        of_groups = np.ascontiguousarray(effects[:, problem.start[own, None] + places])
        groups.append(GroupDraws(roots[..., own, own].copy(), of_groups))
    return cuts.reshape(*found.shared.shape[:2], -1), tuple(groups)


def _verdict(found: Samples) -> Diagnostics:
    """It rests on the worst shared parameter, since each of them may be quoted."""
    rhat, ess = rhat_and_ess(found.shared)
    worst, fewest = float(rhat.max()), float(ess.min())
    converged = worst <= RHAT_LIMIT and fewest >= ESS_LIMIT
    figures = f"R-hat {worst:.3f} and {fewest:,.0f} effective draws"
    who = "chains" if len(found.shared) > 1 else "two halves of the chain"
    verdict = f"Converged: the {who} agree on every parameter ({figures} for the worst)."
    if not converged:
        verdict = (
            f"Not converged: the worst parameter has {figures}; at most {RHAT_LIMIT} and at least "
            f"{ESS_LIMIT} are needed. Another seed may give other effects and intervals. Raise "
            "effort, or n_draws if that is set, or leave out a term that the rows say little about."
        )
    return Diagnostics(
        converged,
        verdict,
        rhat={"parameters": worst},
        ess={"parameters": fewest},
        acceptance={"trajectory": found.acceptance},
        n_warmup=found.n_warmup,
        n_sweeps=found.shared.shape[1],
    )
