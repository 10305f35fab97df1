"""The regression's sampler draws from the posterior that its documentation defines."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy import integrate, stats
from scipy.special import expit, logit

import rung
from rung.core.links import LINKS, LOGIT
from rung.inference.chains import RunSettings
from rung.models.regression import density, fit, sampler
from rung.models.regression import problem as priors
from rung.models.regression.posterior import averaged_cdf
from rung.models.regression.problem import DensityWorkspace, GroupTerm, RegressionRows, problem_of
from simulations import trials
from simulations.plain_sampler import both_samplers
from tests.support import MOST_STANDARD_ERRORS, assert_same_means, expecting, mean_and_error

pytestmark = expecting("The spread between groups", "The rows do not settle")


def rich_rows(weight):
    """Every kind of parameter: three nested groupings, a crossed one, and two correlated slopes."""
    rng, index = np.random.default_rng(0), np.arange(48)
    y, ones = np.sort(index % 4), np.ones((48, 1))
    group = rng.permutation(index)
    slopes = np.column_stack([ones, rng.normal(size=(48, 2))])
    blocks = [(group // 24, ones), (group % 3, ones), (group // 12, slopes), (group // 6, ones)]
    designs = [rng.normal(size=(48, n)) for n in (2, 1, 1)]
    return RegressionRows(
        y, weight * rng.uniform(1, 2, 48), *designs, [GroupTerm(*each) for each in blocks]
    )


def draws_of(rows, rng, **settings):
    """The cut points, slopes, and each block's draws, with the chains one after another."""
    problem = problem_of(rows, LOGIT, priors.EFFECT_SD)
    found = sampler.sample(rng, problem, RunSettings(thin=1, n_jobs=1, **settings))
    originals = [np.unique(block.group) for block in rows.group_terms]
    cuts, slopes, groups = fit.decoded(problem, found, originals)
    roots = [np.concatenate(group.root) for group in groups]
    return np.concatenate(cuts), np.concatenate(slopes), roots, [g.effects for g in groups]


def widened(added):
    """By how much the logistic noise's SD grows, when so much variance is added."""
    return np.sqrt(1 + 3 * added / np.pi**2)


def moments(draws):
    return np.column_stack([draws, draws**2])


@pytest.mark.parametrize("link", LINKS)
def test_the_gradient_is_that_of_the_density(link):
    rng = np.random.default_rng(1)
    problem = problem_of(rich_rows(1.0), LINKS[link], priors.EFFECT_SD)
    problem.information[:] = rng.uniform(0, 3, len(problem.information))
    work, position = DensityWorkspace.of(problem), 0.3 * rng.normal(size=problem.size)
    position[5:8] /= 10  # Larger nominal effects would make the cut points cross.
    slopes = [
        (
            density.evaluate(problem, work, position + h)
            - density.evaluate(problem, work, position - h)
        )
        for h in 1e-5 * np.eye(problem.size)
    ]
    assert np.isfinite(density.evaluate(problem, work, position))
    np.testing.assert_allclose(work.gradient, np.divide(slopes, 2e-5), atol=1e-5, rtol=1e-6)


def test_without_the_likelihood_it_returns_the_prior():
    rng, n = np.random.default_rng(2), 200_000
    rows = rich_rows(1e-12)._replace(nominal=np.empty((48, 0)))
    cuts, slopes, roots, effects = draws_of(rows, rng, n_draws=2500)
    sd = np.linalg.norm(roots[2], axis=2)
    correlations = roots[2] @ roots[2].transpose(0, 2, 1) / sd[:, None] / sd[:, :, None]
    own = np.linalg.solve(roots[2], effects[2])[:, :, 0]
    added = np.average((slopes[:, :2] @ rows.effects.T) ** 2, axis=1, weights=rows.weight)
    added += sum(np.sum(root**2, axis=(1, 2)) for root in roots)
    found = [cuts / widened(added[:, None]), slopes, sd, correlations[:, [0, 0, 1], [1, 2, 2]], own]
    found.append(effects[3][:, 0, :1] / roots[3][:, 0])
    shape = priors.LKJ_SHAPE + 0.5  # Each correlation of three components has this beta.
    direct = [
        logit(np.cumsum(rng.dirichlet([priors.PRIOR_CASES / 4] * 4, n), axis=1)[:, :3]),
        rng.normal(0, [priors.EFFECT_SD, priors.EFFECT_SD, priors.SCALE_SD], (n, 3)),
        rng.exponential(priors.GROUP_SD_MEAN, (n, 3)),
        2 * rng.beta(shape, shape, (n, 3)) - 1,
        rng.normal(size=(n, 4)),
    ]
    assert_same_means(moments(np.hstack(found)), *mean_and_error(moments(np.hstack(direct))))


def tiny_rows(y):
    x = np.array([-1.0, 1, 0, 1, -1, 0, 1, -1, 0.5])[:, None]
    none, block = np.empty((9, 0)), GroupTerm(np.arange(9) // 3, np.ones((9, 1)))
    return RegressionRows(y, np.ones(9), x, none, none, [block]).take(np.argsort(y, kind="stable"))


SHARE = stats.beta(priors.PRIOR_CASES / 2, priors.PRIOR_CASES / 2)
TINY = tiny_rows(np.array([0, 1, 0, 1, 1, 1, 1, 0, 0]))


@pytest.fixture(scope="module")
def exact_moments():
    """Of the cut point, the effect and the group SD, on a grid."""
    nodes, masses = hermegauss(31)
    axes = np.linspace(-14, 14, 57), np.linspace(-6, 12, 37), (np.arange(50) + 0.5) / 5
    cut, effect, sd = (each[..., None] for each in np.meshgrid(*axes, indexing="ij"))
    mass = SHARE.pdf(expit(cut / widened(sd**2))) * stats.logistic.pdf(cut, scale=widened(sd**2))
    mass = mass * stats.norm.pdf(effect, 0, priors.EFFECT_SD)
    mass = (mass * stats.expon.pdf(sd, scale=priors.GROUP_SD_MEAN))[..., 0]
    for group in range(3):
        own = np.flatnonzero(TINY.group_terms[0].group == group)
        scores = [(2 * TINY.y[i] - 1) * (TINY.effects[i] * effect + sd * nodes - cut) for i in own]
        mass *= np.prod(expit(scores), axis=0) @ masses
    points = np.concatenate([cut, effect, sd], axis=-1).reshape(-1, 3)
    return np.average(moments(points), axis=0, weights=mass.ravel())


def tiny_moments():
    cuts, slopes, (root,), _ = draws_of(TINY, np.random.default_rng(3), n_draws=10_000)
    return moments(np.hstack([cuts, slopes, root[:, 0]]))


def test_it_returns_the_exact_posterior(exact_moments):
    assert_same_means(tiny_moments(), exact_moments)


def test_a_wrong_acceptance_ratio_is_caught(exact_moments, monkeypatch):
    draw = sampler._draw

    def too_lenient(system, momenta, uniforms, *rest):
        return draw(system, momenta, uniforms * [1, 1, 0.2], *rest)

    monkeypatch.setattr(sampler, "_draw", too_lenient)
    with pytest.raises(AssertionError, match="standard errors apart"):
        assert_same_means(tiny_moments(), exact_moments)


@pytest.mark.slow
def test_the_truth_has_a_uniform_rank_among_the_draws():
    """Simulation-based calibration. Leaving out tables of one label does not bias it."""
    rng, ranks, given = np.random.default_rng(4), [], tiny_rows(np.zeros(9, int))
    while len(ranks) < 200:
        cut, effect = logit(SHARE.rvs(random_state=rng)), rng.normal(0, priors.EFFECT_SD)
        sd = rng.exponential(priors.GROUP_SD_MEAN)
        cut, own = cut * widened(sd**2), sd * rng.normal(size=3)
        y = 1 * (effect * given.effects[:, 0] + np.repeat(own, 3) + rng.logistic(size=9) > cut)
        if 0 < y.sum() < 9:
            cuts, slopes, (root,), (b,) = draws_of(tiny_rows(y), rng, n_draws=400, n_chains=1)
            drawn = np.hstack([cuts, slopes, root[:, 0], b[:, 0]])
            ranks.append(np.mean(drawn < [cut, effect, sd, *own], axis=0))
    assert_same_means(moments(np.array(ranks) - 0.5), np.repeat([0, 1 / 12], 6))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"formula": "arm + (visit | patient)", "link": "probit"},
        {"formula": "(1 | site / patient) + (1 | rater)", "link": "cloglog"},
        {"formula": "(1 | site)", "nominal": "arm", "scale": "visit"},
    ],
    ids=["slopes", "nested and crossed", "nominal and scale"],
)
def test_two_samplers_agree(options):
    x, y = trials.small_study(np.random.default_rng(5), n_ranks=3)
    model = rung.OrdinalRegression(**options, n_draws=2500, random_state=0, n_jobs=1)
    ours, plain = (moments(np.concatenate(d)) for d in both_samplers(model, x, y, 400))
    mean, error = mean_and_error(plain)
    assert_same_means(ours, mean, error)
    assert (MOST_STANDARD_ERRORS * error < 0.4 * plain.std(axis=0)).all(), "the check is too weak"


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_the_average_over_new_groups_is_the_integral(link):
    for z, sd in [(-6, 0.0), (-1.3, 0.4), (0.7, 0.99), (0.7, 1.02), (2, 3), (-20, 9), (90, 60)]:
        exact = integrate.quad(
            lambda e, z=z, sd=sd: link.cdf(np.array(z + sd * e)) * stats.norm.pdf(e),
            -9,
            9,
            points=[-z / sd] if sd else None,
        )[0]
        found = averaged_cdf(link, np.array([float(z)]), np.array([float(sd)]))
        assert found[0] == pytest.approx(exact, abs=2e-4)
