"""Fitting a regression whose terms are known: from rows to draws, a posterior and a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.links import LOGIT, Link
from rung.core.model import Fit
from rung.core.ranges import Levels
from rung.errors import RungError, listed
from rung.inference.chains import RunSettings
from rung.inference.mixing import rhat_and_ess
from rung.models.regression import survey
from rung.models.regression.continuous import Continuum, stretch_starts, with_firm_ends
from rung.models.regression.density import decode
from rung.models.regression.design import Design
from rung.models.regression.imputation import Imputation, fillers_of, one_case_a_row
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
    GroupTerm,
    RegressionProblem,
    RegressionRows,
    problem_of,
    without_rows,
)
from rung.models.regression.rules import Priors, rules_of
from rung.models.regression.sampler import ESS_LIMIT, RHAT_LIMIT, RegressionDraws, sample
from rung.runtime.parallel import blocks

# The rows say little of an effect whose posterior SD is still this share of its prior's.
_VAGUE = 0.35
# So they do where the priors move it by this many of its posterior SDs.
_SENSITIVE = 0.8
# An SD cannot be told from 0 if its 2.5% quantile is below this share of its median.
_NEAR_ZERO = 0.15
# The unit of the effects is in doubt if its log has a larger posterior SD than this.
_UNSURE_UNIT = 0.5


def fit_regression(
    rng: np.random.Generator,
    data: Data,
    terms: RegressionTerms,
    link: Link,
    priors: Priors,
    run: RunSettings,
    imputed: Sequence[int] = (),
    band_tops: Sequence[float] = (),
) -> Fit:
    """`terms` has its groupings in order, from few groups to many.

    The missing values of the inputs in `imputed` are sampled too. A continuous outcome has the
    highest value of each of its classes in `band_tops`.
    """
    # Find the ranks, and put the rows in their order.
    levels = starts = None
    if data.bounds is None:
        data = _with_two_ranks(data)
        seen = data.class_weight > 0
        n_cuts = int(seen.sum()) - 1
    else:
        levels = with_firm_ends(Levels.of(data.bounds, data.weight), band_tops)
        band = np.searchsorted(band_tops[:-1], levels.tops)
        if band[0] == band[-1]:
            raise RungError("The outcome has too few different values. Give more rows.")
        seen = np.bincount(band, minlength=data.n_classes) > 0
        starts = stretch_starts(levels.mass, band)
        n_cuts = len(starts) - 2
        data = replace(data, y=levels.ranges[:, 0], ranges=levels.ranges, n_classes=len(band))
    if data.ranges is not None:
        data = data.take(np.lexsort(data.ranges.T[::-1]))

    # Sample.
    cases = one_case_a_row(data, imputed) if imputed else data
    rows = rows_of(cases, terms)._replace(starts=starts)
    rules = rules_of(terms, n_cuts, priors)
    originals = [np.arange(len(grouping.keys)) for grouping in terms.groupings]
    weighted = None
    if data.sampling:
        assert cases.clusters is not None
        weighted = survey.sample_of(rows, cases.clusters, cases.strata, terms)
        rows = weighted.rows
        originals = [a[b] for a, b in zip(weighted.originals, originals, strict=True)]
    sampled = rules if weighted is None else survey.with_weak_priors(rules, priors.scale)
    problem = problem_of(rows, link, priors.scale, sampled)
    del rows
    imputation = None
    if imputed:
        x = cases.x if weighted is None else cases.x[weighted.source]
        imputation = Imputation.first(rng, problem, terms, x, imputed)
        problem = imputation.problem
    found = sample(rng, problem, run, imputation)
    fillers = () if imputation is None else tuple(fillers_of(found.imputations, originals))
    if weighted is not None:
        found = survey.stretched(rng, problem, weighted, found, rules.sd)

    # Keep what the draws stand for.
    cuts, slopes, groups = decoded(problem, found, originals)
    continuum = None
    if levels is not None and starts is not None:
        continuum = Continuum.of(data, levels, starts, cuts[:, found.kept])
        cuts = cuts[..., np.diff(band[starts[:-1]]) > 0]
    posterior = RegressionPosterior(
        link,
        terms,
        seen,
        cuts,
        slopes,
        groups,
        found.kept,
        priors.scale,
        fillers,
        PRIOR_CASES,
        priors.stated,
        continuum,
        weighted.design if weighted else None,
    )
    notes = (*_notices(posterior, problem), *(weighted.notices if weighted else ()))
    return Fit(posterior, _verdict(found, notes))


def _with_two_ranks(data: Data) -> Data:
    """A fold may hold one rank alone. It gets half a case of the next."""
    if np.count_nonzero(data.class_weight) > 1:
        return data
    more = replace(data, ranges=None).take(np.append(np.arange(len(data.y)), 0))
    more.y[-1] += 1 if data.y[0] == 0 else -1
    more.weight[-1] = min(0.5, data.weight.mean() / 2)
    return more.merged()


def rows_of(data: Data, terms: RegressionTerms) -> RegressionRows:
    def columns(design: Design) -> np.ndarray:
        out = np.empty((len(data.y), len(design)), np.float32, order="F")
        for part in blocks(len(out), len(design)):
            out[part] = design(data.x[part])
        return out

    of_groups = [GroupTerm(_codes(each, data.x), columns(each.design)) for each in terms.groupings]
    rank = np.cumsum(data.class_weight > 0) - 1
    highest = None if data.ranges is None else rank[data.ranges[:, 1]]
    effects, nominal, scale = map(columns, (terms.effects, terms.nominal, terms.scale))
    return RegressionRows(rank[data.y], data.weight, effects, nominal, scale, of_groups, highest)


def _codes(grouping: Grouping, x: np.ndarray) -> np.ndarray:
    """Each training row's group. A row without one is a group of its own."""
    group = grouping.find(x)
    group[group < 0] = len(grouping.keys) + np.arange(np.count_nonzero(group < 0))
    return group


def decoded(
    problem: RegressionProblem, found: RegressionDraws, originals: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, tuple[GroupDraws, ...]]:
    """Every draw's cut points and slopes, and each grouping's draws for its `originals`."""
    cuts, slopes, _, roots, _ = decode(without_rows(problem), found.shared)
    effects = np.concatenate(decode(problem, found.positions).effects)
    groups = []
    for first, known in zip(np.unique(problem.term_start), originals, strict=True):
        own = slice(first, first + problem.term_size[first])
        of_groups = np.ascontiguousarray(effects[:, problem.start[own, None] + known])
        groups.append(GroupDraws(roots[..., own, own].copy(), of_groups))
    return cuts, slopes[..., problem.n_cuts : len(problem.precision)].copy(), tuple(groups)


def _verdict(found: RegressionDraws, notes: tuple[str, ...]) -> Diagnostics:
    """It rests on the worst shared parameter, since each of them may be quoted."""
    rhat, ess = rhat_and_ess(found.shared)
    worst = float(rhat.max())
    fewest = float(ess.min())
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
        notes,
        rhat={"parameters": worst},
        ess={"parameters": fewest},
        acceptance={"trajectory": found.acceptance},
        n_warmup=found.n_warmup,
        n_sweeps=found.shared.shape[1],
    )


def _prior_sensitivity(posterior: RegressionPosterior, problem: RegressionProblem) -> np.ndarray:
    """About how far each slope would move without its own prior and that of the cut points.

    That is its covariance with their log density (Giordano, Broderick and Jordan, 2018).
    """
    cuts, slopes = (np.concatenate(each) for each in (posterior.cuts, posterior.slopes))
    numeric = slopes[:, problem.numeric]
    added = np.sum(numeric @ problem.numeric_covariance * numeric, axis=1)
    added += sum(np.sum(each.root**2, axis=(2, 3)).ravel() for each in posterior.groups)
    unit = problem.to_log_odds / np.sqrt(1 + added / problem.noise_variance)
    of_cuts = LOGIT.log_density(cuts * unit[:, None])[0].sum(axis=1, keepdims=True)
    log_prior = of_cuts * PRIOR_CASES / (cuts.shape[1] + 1)
    log_prior = log_prior - (slopes / posterior.prior_scale) ** 2 / 2
    return np.asarray(np.abs(np.mean((slopes - slopes.mean(axis=0)) * log_prior, axis=0)))


def _notices(posterior: RegressionPosterior, problem: RegressionProblem) -> Iterator[str]:
    """What the draws show to be in doubt."""
    terms = posterior.terms
    spread = posterior.slopes.std(axis=(0, 1))
    sensitive = _prior_sensitivity(posterior, problem) > _SENSITIVE * spread
    unsettled = sensitive | (spread > _VAGUE * posterior.prior_scale)
    # Only the default priors are meant to say little.
    unsettled &= problem.precision[problem.n_cuts :] > 0
    effects, nominal, _ = posterior.split(unsettled)
    names = (*terms.effects.names, *terms.nominal.names)
    if vague := list(compress(names, np.append(effects, nominal.any(axis=0)))):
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
