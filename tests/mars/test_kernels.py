"""Each kernel against a plain NumPy version."""

import re
from dataclasses import replace

import numba
import numpy as np
import pytest
from scipy import special, stats

import rung
from rung.core import vector_math
from rung.core.data import merged
from rung.models.mars import likelihood, priors
from rung.models.mars.chain import SAMPLERS, MarsChain
from rung.models.mars.posterior import MarsPosterior, pool
from rung.models.mars.problem import build_problem
from rung.models.mars.surrogate import RIDGE
from rung.runtime.compiled import USES_INTERNALS
from tests.mars import reference
from tests.mars.test_proofs import CASES, NO_STOP, every_case, every_pair, mixed_inputs

AS_KERNELS = {"pipeline_class": rung.runtime.linking.KernelCompiler} if USES_INTERNALS else {}


def elementwise(function, values):
    return numba.vectorize(["f4(f4)"])(lambda x: function(x))(values.astype(np.float32))


def test_vector_functions_are_accurate_to_single_precision():
    x = np.linspace(0, 40, 20001).astype(np.float32).astype(float)
    np.testing.assert_allclose(elementwise(vector_math.exp_negative, -x), np.exp(-x), rtol=3e-6)
    logs = elementwise(vector_math.log_positive, np.exp(x - 30))
    np.testing.assert_allclose(logs, x - 30, rtol=3e-7, atol=3e-7)
    tails = elementwise(vector_math.scaled_normal_tail, x**2)
    np.testing.assert_allclose(tails, special.erfcx(x**2 / np.sqrt(2)) / 2, rtol=1e-5)


@pytest.mark.parametrize("mean", [0.5, 1e12])
def test_inverse_gaussian_draws(mean):
    rng = np.random.default_rng(0)
    draws = [priors.inverse_gaussian(rng, mean, 2.0) for _ in range(4000)]
    expected = stats.invgauss(mean / 2, scale=2) if mean < 1 else stats.levy(scale=2)
    assert stats.kstest(draws, expected.cdf).pvalue > 1e-3


def running_chain(case, sampler="surrogate", sweeps=20):
    n_classes, settings = CASES[case]
    rng = np.random.default_rng(0)
    x = mixed_inputs(rng, 1500)
    y = np.argsort(np.argsort(x[:, 0] + rng.normal(size=len(x)))) * n_classes // len(x)
    data = merged(x, y, rng.random(len(x)) + 0.5, np.array([0, 4, 0]), n_classes)
    if "grouped" in case:
        data = replace(data, group=rng.integers(70, size=len(data.y)))
    chain = MarsChain(rng, build_problem(data, settings), SAMPLERS[sampler])
    chain.advance(sweeps, NO_STOP)
    return data, chain


@numba.njit(**AS_KERNELS)
def whole_log_likelihood(space, noise):
    return likelihood.whole_log_likelihood(space, space.current, space.state.cuts, noise)


@every_case
def test_likelihood_and_its_slope(case):
    data, chain = running_chain(case)
    problem = chain.problem
    point = chain.sampler.space.current
    n = len(data.y)
    noise = np.array([0.02])

    def by_row(eta):
        p = reference.probabilities(problem, eta, chain.state.cuts, noise)
        return data.weight * np.log(p[np.arange(n), data.y])

    value = whole_log_likelihood(chain.sampler.space, noise[0])
    eta = point.eta[:, :n].T.astype(float)
    intercepts = point.eta[:, problem.rows.class_start[-1] :][:, : problem.rows.n_groups]
    of_groups = np.sum((intercepts / chain.sampler.space.constants.group_sd) ** 2) / 2
    assert value == pytest.approx(by_row(eta).sum() - of_groups, abs=2e-3)
    for slope, step in zip(point.slope, 1e-5 * np.eye(problem.n_scores), strict=True):
        numeric = (by_row(eta + step) - by_row(eta - step)) / 2e-5
        np.testing.assert_allclose(slope[:n], numeric, atol=1e-4)


@every_pair
def test_stored_draws_predict_what_the_chain_held(case, sampler):
    data, chain = running_chain(case, sampler)
    problem = chain.problem
    form = (problem.rows.family, data.n_classes, 1, problem.prior.noise_shares)
    draws = pool([chain.draws])
    posterior = MarsPosterior(problem.inputs, replace(draws, group_sd=0 * draws.group_sd), *form)
    eta = chain.sampler.space.current.eta.astype(float)
    if problem.rows.n_groups:
        eta -= eta[:, problem.rows.class_start[-1] + problem.rows.group]
    eta = eta[:, : len(data.y)].T
    expected = reference.probabilities(problem, eta, chain.state.cuts, chain.state.noise)
    np.testing.assert_allclose(posterior.draws(data.x)[0, -1], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("case", ["binary", "per-class", "logit", "probit", "holmes"])
@pytest.mark.parametrize("sd", [0.4, 2.0])
def test_a_new_group_gets_the_average_over_intercepts(case, sd):
    data, chain = running_chain(case)
    problem, last = chain.problem, pool([chain.draws.take(slice(-1, None))])
    draws = pool([replace(last, group_sd=np.array([sd]))] * 16)
    form = (problem.rows.family, data.n_classes, 1, problem.prior.noise_shares)
    found = MarsPosterior(problem.inputs, draws, *form).proba(data.x[:1500:50])
    eta = chain.sampler.space.current.eta[:, :1500:50].T.astype(float)
    z = special.ndtri(stats.qmc.Sobol(problem.n_scores, seed=0).random(4096))[:, None]
    p = reference.probabilities(problem, eta + sd * z, chain.state.cuts, chain.state.noise)
    np.testing.assert_allclose(found, p.mean(axis=0), atol=5e-4 if z.shape[2] == 1 else 0.01)


@every_case
def test_updates_keep_the_surrogate_exact(case):
    _, chain = running_chain(case)
    chain.end_warmup()
    chain.advance(25, NO_STOP)
    k = chain.state.size[-1]
    quadratic, subsample, response = chain.sampler.moves.surrogate
    assert subsample.row.shape[1] < len(chain.problem.rows.weight)
    columns = chain.state.columns[-1, :k].astype(float)
    sampled = columns[:, subsample.row[-1]] * subsample.root[-1]
    gram = sampled @ sampled.T * np.where(np.eye(k), RIDGE, 1)
    np.testing.assert_allclose(quadratic.gram[-1, :k, :k], gram, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(quadratic.projection[-1, :k], columns @ response[-1], atol=1e-2)
    curvature = quadratic.gram[-1, :k, :k] + np.diag(quadratic.precision[-1, :k])
    np.testing.assert_allclose(quadratic.covariance[-1, :k, :k] @ curvature, np.eye(k), atol=1e-5)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_draws_do_not_depend_on_where_a_run_pauses(sampler):
    (_, whole), (_, pieces) = (running_chain("grouped-per-class", sampler, n) for n in (30, 1))
    for until in (2, 9, 10, 30):
        pieces.advance(until, NO_STOP)
    np.testing.assert_array_equal(whole.draws.coef, pieces.draws.coef)


@pytest.mark.parametrize(
    "name", ["_binary", "_ordinal_logit", "_ordinal_probit", "project", "combine"]
)
def test_loops_over_rows_use_vector_instructions(name):
    function, rows = getattr(likelihood, name), np.ones((8, 64), np.float32)
    sums, row = np.zeros(8), rows[0]
    arguments = {"project": (rows, 8, 0, row, sums), "combine": (rows, sums, 8, 0, row)}.get(
        name, tuple(rows[:7])
    )
    kernel = numba.njit(error_model="numpy", **AS_KERNELS)(lambda *given: function(*given))
    kernel(*arguments)
    assert re.search(r"fmul .*<\d+ x float>", kernel.inspect_llvm(kernel.signatures[0]))
