import _thread
import logging
import re
import signal
import threading
from itertools import combinations

import arviz_stats
import numpy as np
import pytest
from sklearn.datasets import load_iris

import rung
from rung.fitted import as_fitted
from rung.models.mars import state
from rung.models.mars.chain import MarsChain
from tests.support import ORDER, SHORT, SHORT_RUNS, expecting, graded_table

X, Y = load_iris(return_X_y=True)
BRIEF = {"n_warmup": 2000, "n_draws": 10_000, "random_state": 0}
pytestmark = SHORT_RUNS


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["auto", "surrogate", "holmes"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_interaction": 1, "degrees": (0,)},
        {"max_interaction": 3, "degrees": (1, 2), "shared_terms": True, "coef_prior": "laplace"},
        {"max_terms": 4, "standardize": False, "shared_terms": False, "coef_prior": "normal"},
    ],
)
def test_options_shape_the_terms(sampler, options, without_sets):
    length = BRIEF if sampler == "holmes" else SHORT
    model = rung.MARSClassifier(**{"random_state": 0} | length | options, sampler=sampler).fit(X, Y)
    draws = as_fitted(model).posterior.stored
    assert model.score(X, Y) > 0.9
    assert draws.count.sum(axis=1).max() <= options.get("max_terms", np.inf)
    if "degrees" in options:
        assert set(draws.factors["degree"][:, 0]) == set(options["degrees"])
        assert (draws.factors["kind"] != state.UNUSED).sum(1).max() == options["max_interaction"]
    if "shared_terms" in options:
        assert draws.coef.shape[1] == (3 if options["shared_terms"] else 1)


@pytest.mark.parametrize(
    "option",
    [
        {"degrees": ()},
        {"n_chains": 0},
        {"sampler": "nuts"},
        {"sampler": "crossing", "shared_terms": True},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(rung.RungError, match=next(iter(option))):
        rung.MARSClassifier(**option).fit(X, Y)


def test_draws_and_thinning_set_the_shape():
    model = rung.MARSClassifier(n_chains=3, n_warmup=0, n_draws=40, thin=4).fit(X, Y)
    assert model.sample_proba(X[:2]).shape == (3, 10, 2, 3)


def test_holmes_step_is_tuned_to_accept_a_fifth():
    model = rung.MARSClassifier.holmes(step_size="auto", random_state=0).fit(*graded_table(400))
    assert np.mean(list(model.diagnostics_.acceptance.values())) == pytest.approx(0.2, abs=0.07)


def test_holmes_rate_stays_finite_on_shuffled_labels():
    model = rung.MARSClassifier.holmes(**BRIEF).fit(X, np.random.default_rng(0).permutation(Y))
    assert as_fitted(model).posterior.stored.trace[:, 1].max() < 1e6


@expecting("Columns with a single")
def test_matlab_call(caplog):
    data = np.column_stack([Y, X, np.ones(len(Y))])
    with caplog.at_level(logging.INFO, "rung"):
        p = rung.bayes_mars_class(data[::2], data[1::2], 3, [1, 1, 5], 2, [0, 1], 1, 1, **BRIEF)
    assert (p.argmax(axis=1) == Y[1::2]).mean() > 0.9 and "Test error" in caplog.text
    data[:, 0] += 1
    from_one = rung.bayes_mars_class(data[::2], data[1::2], 3, None, 2, [0, 1], **BRIEF)
    np.testing.assert_array_equal(from_one, p)
    absent = rung.bayes_mars_class(data, data, 4, SUR=0, LAP=0, **BRIEF)
    assert absent.shape == (150, 4) and 0 < absent[:, 3].mean() < 0.02
    with pytest.raises(rung.RungError, match="whole labels"):
        rung.bayes_mars_class(data, data, 2)


@pytest.fixture
def ctrl_c():
    """A shell's background jobs ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(("n_warmup", "after"), [(20, 200), (10**8, 200), (10**8, 1)])
def test_ctrl_c_keeps_the_draws_so_far(ctrl_c, monkeypatch, n_warmup, after):
    advance, once = MarsChain.advance, threading.Lock()

    def interrupting(chain, until, stop):
        advance(chain, until, stop)
        if chain.sweeps >= after and once.acquire(blocking=False):
            _thread.interrupt_main()

    monkeypatch.setattr(MarsChain, "advance", interrupting)
    model = rung.MARSClassifier(n_warmup=n_warmup, n_draws=10**8, thin=1, max_seconds=600)
    with pytest.warns(rung.RungWarning, match="interrupted"):
        model.fit(X, Y)
    assert model.diagnostics_.interrupted and model.sample_proba(X).shape[1] >= 1
    assert after == 1 or model.score(X, Y) > 0.9


@expecting("Most values of column")
def test_far_outside_the_training_range_is_not_certain():
    x, y = graded_table()
    model = rung.OrdinalMARS(order=ORDER, random_state=0, **SHORT).fit(x, y)
    assert model.predict_proba(x.assign(size=0.3, noise=1e9)).max() < 0.95


def test_by_default_it_samples_until_the_chains_agree():
    x, y = graded_table()
    one, two = (rung.OrdinalMARS(order=ORDER, random_state=0, n_jobs=n).fit(x, y) for n in (1, 2))
    verdict = one.diagnostics_
    assert (
        verdict.converged and str(verdict).startswith("Converged") and verdict == two.diagnostics_
    )
    assert set(verdict.rhat) == set(verdict.ess) == {"probability", "log_likelihood", "n_terms"}
    assert all(0 < rate < 1 for rate in verdict.acceptance.values())
    np.testing.assert_array_equal(one.sample_proba(x), two.sample_proba(x))
    figures = arviz_stats.rhat(one.to_arviz())
    assert float(figures["log_likelihood"]) == pytest.approx(
        verdict.rhat["log_likelihood"], abs=2e-3
    )
    assert arviz_stats.ess(one.to_arviz(x[:2]))["probability"].shape == (2, 3)


@pytest.mark.slow
@pytest.mark.parametrize("n_draws", [30, 200])
def test_the_verdict_says_how_far_another_seed_moves_predictions(n_draws):
    x, y = graded_table(600)
    options = {"order": ORDER, "n_warmup": 50, "n_draws": n_draws}
    models = [rung.OrdinalMARS(random_state=n, **options).fit(x[:200], y[:200]) for n in range(24)]
    said = [re.findall(r"by about (\d+(?:\.\d)?)", str(model.diagnostics_))[:2] for model in models]
    pairs = combinations([model.predict_proba(x[200:]) for model in models], 2)
    found = np.percentile([100 * np.abs(a - b).max(axis=1) for a, b in pairs], [50, 99])
    np.testing.assert_allclose(np.array(said, float).mean(axis=0), found, rtol=0.25)


def test_a_few_draws_give_no_figure_for_another_seed():
    model = rung.MARSClassifier(random_state=0, n_draws=10).fit(X, Y)
    assert not model.diagnostics_.converged and "too few draws to tell" in str(model.diagnostics_)


def test_the_limits_of_work_and_time_name_their_cures():
    with pytest.warns(rung.ConvergenceWarning, match="effort=4e-05"):
        rung.MARSClassifier(effort=1e-5, random_state=0).fit(X, Y)
    with pytest.warns(rung.ConvergenceWarning, match="max_seconds"):
        rung.MARSClassifier(n_warmup=10**8, max_seconds=0.2).fit(X, Y)
