"""The sampler's proofs for stated priors, offsets, `mo`, ranges and continuous outcomes.

A small model has them all. Its prior is also drawn directly, from the definitions in the docs.
Weighting those draws by the likelihood is a second sampler, and as exact as they are many.
"""

import numpy as np
import pytest
from scipy.special import expit, logit

from rung.core.links import LINKS, LOGIT
from rung.inference.chains import RunSettings
from rung.models.regression import density, sampler
from rung.models.regression import problem as priors
from rung.models.regression.problem import DensityWorkspace, GroupTerm, RegressionRows, problem_of
from rung.models.regression.rules import SlopeRules
from tests.support import MOST_STANDARD_ERRORS, assert_same_means, mean_and_error

N_ROWS = 6
_RNG = np.random.default_rng(0)
# Two effects, three steps of a monotone one, and an offset; then one effect on the scale.
EFFECTS = np.column_stack(
    [_RNG.normal(0, 0.3, (N_ROWS, 2)), np.eye(4)[np.arange(N_ROWS) % 4, 1:] / 2, np.arange(6) / 4]
).astype(np.float32)
SCALE = _RNG.normal(size=(N_ROWS, 1)).astype(np.float32)
GROUP = np.arange(N_ROWS) % 2
LOG_UNIT = 0.8
# Of 2 effects[0] - effects[1] / 2 and of the groups' SD, both in the summary's units.
MEANS, SDS = np.array([1.0, 0.3]), np.array([0.7, 0.6])
# Either way there are three cut points. The continuous outcome has six levels in four stretches.
STARTS = np.array([0, 1, 4, 5, 6])
RANGES = {
    "ranges": np.array([[0, 0], [0, 1], [1, 2], [1, 3], [2, 2], [3, 3]]),
    "continuous": np.array([[0, 0], [1, 1], [1, 2], [3, 3], [3, 5], [5, 5]]),
}
kinds = pytest.mark.parametrize("kind", RANGES)


def problem_with(kind, ranges, weight=1.0, link=LOGIT):
    """Rows without weight make sure that every level is there."""
    n_levels = 4 if kind == "ranges" else 6
    ranges = np.vstack([ranges, np.repeat(np.arange(n_levels), 2).reshape(-1, 2)])
    source = np.arange(len(ranges)) % N_ROWS
    rows = RegressionRows(
        ranges[:, 0],
        np.where(np.arange(len(ranges)) < N_ROWS, weight, 1e-12),
        EFFECTS[source],
        np.empty((len(source), 0)),
        SCALE[source],
        [GroupTerm(GROUP[source], np.ones((len(source), 1)))],
        ranges[:, 1],
        None if kind == "ranges" else STARTS,
    )
    stated = np.zeros((2, 11))
    stated[0, 3:5], stated[1, 10] = (2, -0.5), 1
    rules = SlopeRules(
        np.array([[5, 8]]), np.array([8]), np.ones(1), np.append(np.zeros(9), LOG_UNIT),
        stated, MEANS, SDS, np.ones(2), np.array([3, 10]),
    )  # fmt: skip
    problem = problem_of(rows.take(np.lexsort(ranges.T[::-1])), link, priors.EFFECT_SD, rules)
    problem.fine.concentration[:] = 1.5  # A prior to draw tables from cannot depend on them.
    return problem


def from_the_prior(rng, n):
    """The cut points, seven slopes, the groups' SD, and the two cut points within a stretch."""
    scale = rng.normal(0, priors.SCALE_SD, n)
    unit = np.exp(LOG_UNIT * scale)
    second, rise = rng.normal(0, priors.EFFECT_SD, (2, n))
    first = (rng.normal(MEANS[0], SDS[0], n) / unit + second / 2) / 2
    steps = rise[:, None] * np.cumsum(rng.dirichlet(np.ones(3), n), axis=1)
    sd = rng.normal(MEANS[1], SDS[1], 3 * n + 50)
    sd = sd[sd > 0][:n] / unit
    shares = np.cumsum(rng.dirichlet([priors.PRIOR_CASES / 4] * 4, n), axis=1)[:, :3]
    cuts = logit(shares.clip(1e-15, 1 - 1e-15)) * np.sqrt(1 + 3 * sd[:, None] ** 2 / np.pi**2)
    within = np.cumsum(rng.dirichlet([1.5] * 3, n), axis=1)[:, :2]
    return np.column_stack([cuts, first, second, steps, 1 / unit, scale, sd, within])


def below(rng, kind, drawn):
    """(draw, row, cut): the probability of lying below each cut point, and below the two ends."""
    cuts, effects, scale, sd, within = np.split(drawn, [3, 9, 10, 11], axis=1)
    if kind == "continuous":
        cuts = np.insert(cuts, [1, 1], cuts[:, :1] + within * np.diff(cuts[:, :2]), axis=1)
    score = effects @ EFFECTS.T + sd * rng.normal(size=(len(sd), 2))[:, GROUP]
    z = (cuts[:, None] - score[..., None]) / np.exp(scale @ SCALE.T)[..., None]
    return np.pad(expit(z), ((0, 0), (0, 0), (1, 1)), constant_values=(0, 1))


def sampled(rng, problem, n_draws):
    """As `from_the_prior`, or without its last two columns. One chain's, in order."""
    chains = sampler._RegressionChains(rng, problem, RunSettings(n_chains=1, n_jobs=1))
    chains.warm_up(100)
    if not len(problem.fine.pace):
        shared, within = chains.run(n_draws, n_draws).shared[0], np.empty((n_draws, 0))
    else:
        # A fit has no use for the levels' coordinates, so they are read between short runs.
        system = chains.systems[0]
        n_momenta = len(system.metric.directions) + 2 + len(system.fine)
        out, gaps = np.empty((n_draws, 1, problem.size)), np.empty((n_draws, 3))
        for position, own in zip(out, gaps, strict=True):
            sampler._draw(
                system, rng.normal(size=(1, n_momenta)), rng.random((1, 3)), 0.0, position
            )
            own[:] = np.exp(system.fine[1:4])
        shared = out[:, 0, : problem.n_shared]
        within = np.cumsum(gaps / gaps.sum(axis=1, keepdims=True), axis=1)[:, :2]
    found = density.decode(priors.without_rows(problem), shared)
    return np.column_stack([found.cuts, found.slopes[:, 3:], within])


def moments(draws):
    """Of a bounded function, since some of the parameters have long tails."""
    bounded = np.arctan(draws / 2)
    return np.column_stack([bounded, bounded**2])


@kinds
@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_the_gradient_is_that_of_the_density(kind, link):
    rng, problem = np.random.default_rng(1), problem_with(kind, RANGES[kind], link=link)
    work = DensityWorkspace.of(problem)
    point = 0.3 * rng.normal(size=problem.size + len(work.fine))

    def at(point):
        work.fine[:] = point[problem.size :]
        return density.evaluate(problem, work, point[: problem.size].copy())

    slopes = [(at(point + h) - at(point - h)) / 2e-5 for h in 1e-5 * np.eye(len(point))]
    assert np.isfinite(at(point))
    np.testing.assert_allclose(np.append(work.gradient, work.fine_gradient), slopes, atol=1e-5)


@kinds
def test_without_the_likelihood_it_returns_the_prior(kind):
    rng = np.random.default_rng(2)
    problem = problem_with(kind, RANGES[kind], 1e-12)
    problem.fine.stretch_count[:] = 1
    found = sampled(rng, problem, 15_000)
    direct = from_the_prior(rng, 200_000)[:, : found.shape[1]]
    assert_same_means(moments(found), *mean_and_error(moments(direct)))


@pytest.fixture(scope="module", params=RANGES)
def exact(request):
    """The kind, and the posterior's moments with their errors, by importance sampling."""
    kind, rng = request.param, np.random.default_rng(3)
    drawn = from_the_prior(rng, 600_000)
    p, (low, high), rows = below(rng, kind, drawn), RANGES[kind].T, np.arange(N_ROWS)
    weight = np.prod(p[:, rows, high + 1] - p[:, rows, low], axis=1)
    weight /= weight.sum()
    assert 1 / (weight @ weight) > 3000, "the check is too weak"
    values = moments(drawn[:, : 11 if kind == "ranges" else None])
    mean = weight @ values
    return kind, mean, np.sqrt(weight**2 @ (values - mean) ** 2)


def own_moments(kind):
    return moments(sampled(np.random.default_rng(4), problem_with(kind, RANGES[kind]), 30_000))


def test_it_returns_the_exact_posterior(exact):
    assert_same_means(own_moments(exact[0]), *exact[1:])


def test_a_wrong_acceptance_ratio_is_caught(exact, monkeypatch):
    draw = sampler._draw

    def too_lenient(system, momenta, uniforms, *rest):
        return draw(system, momenta, uniforms * [1, 1, 0.001], *rest)

    monkeypatch.setattr(sampler, "_draw", too_lenient)
    with pytest.raises(AssertionError, match="standard errors apart"):
        assert_same_means(own_moments(exact[0]), *exact[1:])


@pytest.mark.slow
@kinds
def test_the_truth_has_a_uniform_rank_among_the_draws(kind):
    """Simulation-based calibration. Two rows say only whether their level is above the third."""
    rng, ranks = np.random.default_rng(5), []
    for truth in from_the_prior(rng, 150):
        p = below(rng, kind, truth[None])[0]
        y = np.sum(p[:, 1:] < rng.random((N_ROWS, 1)), axis=1)
        ranges = np.column_stack([y, y])
        ranges[:2] = np.where(y[:2, None] > 1, [2, p.shape[1] - 2], [0, 1])
        drawn = sampled(rng, problem_with(kind, ranges), 400)
        ranks.append(np.mean(drawn < truth[: drawn.shape[1]], axis=0) - 0.5)
    ranks = np.array(ranks)
    mean, error = mean_and_error(np.hstack([ranks, ranks**2]))
    assert (
        np.abs((mean - np.repeat([0, 1 / 12], ranks.shape[1])) / error).max() < MOST_STANDARD_ERRORS
    )
