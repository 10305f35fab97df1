"""Fitting a regression whose terms are known."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rung.core.data import Data, blocks
from rung.core.diagnostics import ESS_LIMIT, RHAT_LIMIT, Diagnostics
from rung.core.links import Link
from rung.core.mixing import rhat_and_ess
from rung.core.model import Fit
from rung.core.posterior import sampled_loo
from rung.errors import RungError, listed
from rung.models.regression import surveys
from rung.models.regression.density import decode
from rung.models.regression.design import Design
from rung.models.regression.imputation import Completion, fillers_of, one_case_a_row
from rung.models.regression.notices import notices
from rung.models.regression.posterior import GroupDraws, Grouping, RegressionPosterior, Terms
from rung.models.regression.priors import PRIOR_CASES
from rung.models.regression.problem import Block, Problem, Rows, lies_within, problem_of, work_for
from rung.models.regression.sampler import Samples, sample
from rung.runtime.chains import RunSettings


def fit_regression(
    rng: np.random.Generator,
    data: Data,
    terms: Terms,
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
    rows, survey = rows_of(cases, terms), None
    originals = [np.arange(len(grouping.keys)) for grouping in terms.groupings]
    if data.sampling:
        _check_nested(terms, rows)
        assert cases.clusters is not None
        survey = surveys.sample_of(rows, cases.clusters)
        rows, originals = (
            survey.rows,
            [a[b] for a, b in zip(survey.originals, originals, strict=True)],
        )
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
        found = surveys.stretched(rng, problem, survey, found)
    cuts, groups = _decoded(problem, found, originals)
    slopes = found.shared[..., problem.n_cuts : len(problem.precision)].copy()
    posterior = RegressionPosterior(
        link, terms, seen, cuts, slopes, groups, found.kept, prior_scale, fillers, PRIOR_CASES
    )
    n_clusters = None if survey is None else int(survey.cluster.max()) + 1
    notes = notices(posterior, problem, n_clusters)
    verdict = replace(_verdict(found), notes=(*notes, *(survey.notices if survey else ())))
    # Stretched draws are no posterior of these rows, and so cannot be reweighted.
    loo = None if data.sampling else partial(sampled_loo, posterior, data)
    return Fit(posterior, verdict, loo)


def _with_two_ranks(data: Data) -> Data:
    """A fold may hold one rank alone. It gets half a case of the next."""
    if data.y[0] != data.y[-1]:
        return data
    more = data.take(np.append(np.arange(len(data.y)), 0))
    more.y[-1] += 1 if data.y[0] == 0 else -1
    more.weight[-1] = min(0.5, data.weight.mean() / 2)
    return more.merged()


def rows_of(data: Data, terms: Terms) -> Rows:
    def columns(design: Design) -> np.ndarray:
        out = np.empty((len(data.y), len(design)), np.float32, order="F")
        for part in blocks(len(out), len(design)):
            out[part] = design(data.x[part])
        return out

    of_groups = [Block(codes(each, data.x), columns(each.design)) for each in terms.groupings]
    y = np.unique(data.y, return_inverse=True)[1]
    effects, nominal, scale = map(columns, (terms.effects, terms.nominal, terms.scale))
    return Rows(y, data.weight, effects, nominal, scale, of_groups)


def codes(grouping: Grouping, x: np.ndarray) -> np.ndarray:
    """Each training row's group. A row without one is a group of its own."""
    group = grouping.find(x)
    group[group < 0] = len(grouping.keys) + np.arange(np.count_nonzero(group < 0))
    return group


def _check_nested(terms: Terms, rows: Rows) -> None:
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
    problem: Problem, found: Samples, originals: list[np.ndarray]
) -> tuple[np.ndarray, tuple[GroupDraws, ...]]:
    """The cut points of every draw, and each grouping's draws for the groups in `originals`."""
    n_components = len(problem.start)

    def meaning(problem: Problem, positions: np.ndarray) -> list[np.ndarray]:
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
