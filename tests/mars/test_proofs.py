"""Every sampler draws from the posterior that docs/mars.md states."""

import itertools
import sys
from dataclasses import replace
from functools import cache
from importlib import util
from pathlib import Path

import numpy as np
import pytest

from rung.core.data import Data, merged
from rung.core.groups import with_groups
from rung.core.links import LOGIT, PROBIT
from rung.models.mars.chain import SAMPLERS, MarsChain
from rung.models.mars.posterior import MarsPosterior, pool
from rung.models.mars.problem import MarsSettings, build_problem
from rung.models.mars.state import NORMAL
from rung.models.mars.stocking import stocked
from tests.mars import reference
from tests.support import assert_same_means, mean_and_error

NO_STOP = np.zeros(1, np.uint8)
CASES = {
    "binary": (2, MarsSettings()),
    "binary-normal": (2, MarsSettings(coef_prior=NORMAL)),
    "per-class": (3, MarsSettings(shared_terms=False)),
    "shared": (3, MarsSettings(shared_terms=True)),
    "logit": (3, MarsSettings(link=LOGIT, coef_prior=NORMAL)),
    "probit": (4, MarsSettings(link=PROBIT)),
    "holmes": (3, MarsSettings(holmes=True)),
    "monotone-binary": (2, MarsSettings()),
    "monotone-logit": (3, MarsSettings(link=LOGIT, coef_prior=NORMAL)),
    "grouped-logit": (3, MarsSettings(link=LOGIT)),
    "grouped-per-class": (3, MarsSettings()),
}
every_case = pytest.mark.parametrize("case", CASES)
# Crossing needs a single coefficient for each term, and the surrogate cannot keep its sign.
BARRED = {("shared", "crossing"), ("monotone-binary", "surrogate"), ("monotone-logit", "surrogate")}
PAIRS = [pair for pair in itertools.product(CASES, SAMPLERS) if pair not in BARRED]
every_pair = pytest.mark.parametrize(("case", "sampler"), PAIRS)


def problem_of(case, data, settings):
    """The monotone cases declare each number. The first goes against the labels in one of them.

    The grouped ones have two groups, which the first input tells apart.
    """
    if "grouped" in case:
        data = replace(data, group=1 * (data.x[:, 0] > 0.5))
        assert with_groups(data)[1]
    first = {"monotone-binary": 1, "monotone-logit": -1}.get(case)
    return build_problem(replace(data, directions={0: first, 2: -1} if first else {}), settings)


def narrowed(problem, **more):
    """The same problem with few terms and modest scales, so that short chains can cover it."""
    counts = {} if problem.prior.count_slope == 1 else {"count_base": 2.0, "count_slope": 0.3}
    scales = {"rate_shape": 6.0, "rate_rate": 4.0, "intercept_precision": 1.0, "cut_precision": 0.5}
    scales |= {"linear_shape": 3.0, "linear_rate": 1.0}
    scales["gap_powers"] = np.arange(len(problem.prior.gap_powers)) / 2
    if problem.prior.noise_weight:
        scales |= {"noise_weight": 6.0, "scale_penalty": 4.0 * bool(problem.prior.scale_penalty)}
    prior = problem.prior._replace(**counts | scales | {"max_terms": 6} | more)
    return replace(problem, prior=prior, usual_terms=0)


def mixed_inputs(rng, n):
    x = np.column_stack([rng.normal(size=n), np.arange(n) % 4, rng.normal(size=n).round()])
    x[::3, 2] = np.nan
    return x


@cache
def unlabelled(case):
    """Six rows, each once in every class, so that weights alone can set the labels."""
    n_classes, settings = CASES[case]
    x = mixed_inputs(np.random.default_rng(1), 6)
    y = np.repeat(np.arange(n_classes), len(x))
    data = Data(np.tile(x, (n_classes, 1)), y, np.ones(len(y)), np.array([0, 4, 0]), n_classes)
    problem = narrowed(problem_of(case, data, settings))
    p, facts = reference.draws_from_prior(np.random.default_rng(2), problem, 6000)
    return problem, x, mean_and_error(summary(p[:, : len(x)], facts))


def summary(p, facts):
    first = p[:, :3, 0]
    return np.column_stack([first, first**2, first[:, 0] * p[:, 3, -1], facts])


def warmed(problem, sampler, seed):
    chain = MarsChain(np.random.default_rng(seed), problem, SAMPLERS[sampler])
    chain.set_thinning(50)
    chain.advance(5000 if sampler == "holmes" else 200, NO_STOP)
    if library := stocked(chain.rng, problem.prior, chain.draws, chain.state.library.keys.shape):
        chain.stock(library)
    chain.end_warmup()
    return chain


def sample(chain, n_draws):
    thin = {"holmes": 100, "surrogate": 2, "crossing": 1}[chain.sampler.name]
    chain.set_thinning(thin)
    for half in filter(None, (n_draws // 2, n_draws - n_draws // 2)):
        if chain.sampler.name == "surrogate":  # Exact jumps and batches take turns.
            share = chain.sampler.moves.batch.tuning["step"]
            share[:] = np.where(share < 0.4, 0.5, 0)
        chain.advance(chain.sweeps + half * thin, NO_STOP)


def results(chain, x):
    """The probabilities are those of a group whose intercept is 0."""
    problem, draws = chain.problem, pool([chain.draws])
    shares = problem.prior.noise_shares
    typical = replace(draws, group_sd=0 * draws.group_sd)
    posterior = MarsPosterior(problem.inputs, typical, problem.rows.family, len(shares), 1, shares)
    return posterior.draws(x)[0], reference.facts_of_draws(draws, len(problem.linear))


def with_own_weights(problem, scale):
    rows = problem.rows
    weight = rows.weight.copy()
    weight[: rows.class_start[-1]] *= scale
    rows = rows._replace(weight=weight, class_weight=rows.class_weight * scale)
    return replace(problem, rows=rows)


@pytest.mark.slow
@every_pair
def test_without_data_the_chain_returns_the_prior(case, sampler):
    problem, x, expected = unlabelled(case)
    chain = warmed(with_own_weights(problem, 0), sampler, seed=3)
    sample(chain, 10_000)
    assert_same_means(summary(*results(chain, x)), *expected)


@pytest.mark.slow
@every_pair
def test_gewekes_joint_distribution(case, sampler):
    """Drawing labels from the state, and the state given them, must leave the prior alone."""
    problem, x, expected = unlabelled(case)
    problem = with_own_weights(problem, 1)
    rows, n_classes, rng = problem.rows, CASES[case][0], np.random.default_rng(4)
    chain = warmed(problem, sampler, seed=5)
    for _ in range(5000):
        eta = chain.sampler.space.current.eta[:, : len(x)].T.astype(float)
        p = reference.probabilities(problem, eta, chain.state.cuts, chain.state.noise)
        counts = rng.multinomial(1, p)
        rows.weight[: len(x) * n_classes], rows.class_weight[:] = counts.T.ravel(), counts.sum(0)
        sample(chain, 1)
    assert_same_means(summary(*results(chain, x)), *expected)


@cache
def enumerable(case):
    n_classes, settings = CASES[case]
    x, y = np.array([[0.0], [1], [1], [3], [3]]), np.array([0, 0, 1, 1, n_classes - 1])
    data = merged(x, y, np.array([4.0, 1, 2, 1, 3]), np.array([0]), n_classes)
    size = 1 if "per-class" in case else 2
    problem = problem_of(case, data, replace(settings, max_interaction=size, degrees=(1,)))
    knots = np.ascontiguousarray(problem.prior.knots[:, [0, -1]])
    linear = {"n_fixed": 2, "fixed_signs": np.append(0, problem.prior.directions)}
    problem = replace(narrowed(problem, max_terms=2, knots=knots, **linear), linear=(0,))
    grids = [reference.exact_posterior(problem, len(data.x), seed) for seed in range(10)]
    return problem, data.x, mean_and_error(grids, len(grids))


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize(("case", "sampler"), [pair for pair in PAIRS if pair[0] != "holmes"])
def test_exact_posterior(case, sampler):
    problem, x, expected = enumerable(case)
    chain = warmed(problem, sampler, seed=6)
    sample(chain, 20_000)
    p, facts = results(chain, x)
    p = p.reshape(len(p), -1)
    assert_same_means(np.hstack([facts[:, :1] == np.arange(3), p, p**2, facts[:, -2:]]), *expected)


@pytest.mark.slow
@every_case
def test_the_samplers_agree(case):
    n_classes, settings = CASES[case]
    rng = np.random.default_rng(7)
    x = mixed_inputs(rng, 40)
    score = 2 * np.abs(x[:, 0]) + (x[:, 1] == 2) + rng.normal(size=len(x))
    y = np.argsort(np.argsort(score)) * n_classes // len(x)
    data = merged(x, y, rng.integers(1, 3, len(x)) * 1.0, np.array([0, 4, 0]), n_classes)
    problem = narrowed(problem_of(case, data, settings), max_terms=12)
    # Holmes's chains linger in one mode, so batches of a single chain would understate the error.
    # Here each of the fifty batches is a chain of its own.
    summaries = {sampler: [] for name, sampler in PAIRS if name == case}
    for sampler, seed in itertools.product(summaries, range(50)):
        chain = warmed(problem, sampler, seed)
        sample(chain, 400)
        chain.keep(slice(100, None))
        summaries[sampler].append(summary(*results(chain, x[:4])))
    expected = mean_and_error(np.vstack(summaries.pop("holmes")))
    for found in summaries.values():
        assert_same_means(np.vstack(found), *expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "right", "wrong"),
    [
        ("surrogate", "gain - expected_gain", "gain"),
        ("crossing", "dot(trajectory.momentum, trajectory.momentum, k) / 2", "0.0"),
    ],
    ids=["surrogate", "crossing"],
)
def test_a_wrong_acceptance_ratio_is_caught(tmp_path, monkeypatch, sampler, right, wrong):
    """A copy of the sampler that leaves a term out of the ratio must fail the exact test."""
    kind = SAMPLERS[sampler]
    source = Path(sys.modules[kind.__module__].__file__).read_text()
    assert source.count(right) == 1
    file = tmp_path / f"wrong_{sampler}.py"
    file.write_text(source.replace(right, wrong))
    spec = util.spec_from_file_location(file.stem, file)
    module = util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, file.stem, module)
    spec.loader.exec_module(module)
    monkeypatch.setitem(SAMPLERS, sampler, getattr(module, kind.__name__))
    with pytest.raises(AssertionError, match="standard errors apart"):
        test_exact_posterior("binary", sampler)


@pytest.mark.slow
def test_a_library_that_is_left_out_of_the_ratio_is_caught():
    problem, x, expected = unlabelled("binary")
    chain = warmed(with_own_weights(problem, 0), "surrogate", seed=3)
    chain.state.library.keys[:] += 1  # No entry is found again.
    sample(chain, 10_000)
    with pytest.raises(AssertionError, match="standard errors apart"):
        assert_same_means(summary(*results(chain, x)), *expected)
