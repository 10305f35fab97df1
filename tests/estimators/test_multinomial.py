import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

import rung
from tests.support import assert_covers, expecting

SLOPES = np.array([[0, 1.0, -0.5], [0, 0, 0.7]])


def three_classes(n, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    y = np.argmax(x.to_numpy() @ SLOPES + rng.gumbel(size=(n, 3)), axis=1)
    return x.assign(b=10 * x["b"] + 50), y


def test_a_wide_prior_gives_the_maximum_likelihood_fit():
    x, y = three_classes(2000)
    theirs = sm.MNLogit(y, sm.add_constant(x)).fit(disp=False)
    model = rung.LinearClassifier(prior_scale=100).fit(x, y)
    table = model.odds_ratios()
    assert table[["label", "input"]].to_numpy().tolist() == [[1, "a"], [1, "b"], [2, "a"], [2, "b"]]
    assert_allclose(table["coefficient"], theirs.params[1:].T.to_numpy().ravel(), atol=1e-4)
    assert_allclose(table["sd"], theirs.bse[1:].T.to_numpy().ravel(), rtol=1e-3)
    assert_allclose(model.predict_proba(x), theirs.predict(), atol=0.01)
    intercepts = model.to_arviz()["posterior"]["intercept"].mean(("chain", "draw"))
    assert_allclose(intercepts, theirs.params.iloc[0], atol=0.01)


def test_the_reference_changes_only_what_is_quoted():
    model = rung.LinearClassifier().fit(*three_classes(300))
    first, last = (model.odds_ratios(reference=r).set_index(["label", "input"]) for r in (0, 2))
    assert_allclose(first.loc[2, "odds_ratio"], 1 / last.loc[0, "odds_ratio"])
    assert_allclose(
        last.loc[1, "coefficient"], first.loc[1, "coefficient"] - first.loc[2, "coefficient"]
    )
    with pytest.raises(rung.RungError, match="reference cannot be 5. Choose from 0, 1, 2"):
        model.odds_ratios(reference=5)


def test_a_small_table_gets_the_exact_posterior():
    x, y = np.linspace(-1.5, 1.5, 12)[:, None], np.array([0, 0, 0, 1, 0, 1, 1, 2, 1, 2, 2, 2])
    model = rung.LinearClassifier(prior_scale=3).fit(x, y)
    assert "sampled" in model.diagnostics_.verdict
    # Importance sampling from the prior, with each class's own intercept and slope.
    rng, z = np.random.default_rng(0), x[:, 0] / x.std()
    intercepts, slopes = rng.normal(size=(2, 200_000, 1, 3)) / np.sqrt(2)
    narrow = 4  # The intercepts are proposed with this SD in place of 20.
    log_p = log_softmax(narrow * intercepts + 3 * slopes * z[:, None], axis=2)
    squares = np.sum((intercepts - intercepts.mean(axis=2, keepdims=True)) ** 2, axis=(1, 2))
    weight = softmax(log_p[:, np.arange(12), y].sum(axis=1) + squares * (1 - (narrow / 20) ** 2))
    assert_allclose(model.predict_proba(x), np.tensordot(weight, np.exp(log_p), 1), atol=0.03)


@pytest.mark.slow
@expecting("The weights")
@pytest.mark.parametrize("survey", [False, True])
def test_intervals_cover_the_true_odds_ratios(survey, without_sets, monkeypatch):
    # Odds ratios come from the mode and the curvature, so draws would only take time.
    monkeypatch.setattr("rung.models.linear.fit._HARMLESS_ERROR", np.inf)
    truth, covered = np.exp([1, 0, -0.5, 0.07]), []
    for seed in range(60):
        weight = np.random.default_rng([seed, 1]).lognormal(size=500) if survey else None
        model = rung.LinearClassifier(prior_scale=10).fit(*three_classes(500, seed), weight)
        table = model.odds_ratios()
        covered.append((table["low"] < truth) & (truth < table["high"]))
    assert_covers(np.mean(covered, axis=1))
    assert 0.84 < np.mean(covered) < 0.96


def test_each_of_many_categories_has_its_odds_ratios():
    rng = np.random.default_rng(0)
    town, effects = np.arange(4800) % 240, rng.normal(size=(240, 3))
    y = np.argmax(effects[town] + rng.gumbel(size=(4800, 3)), axis=1)
    x = pd.DataFrame({"town": [f"t{number:03}" for number in town]})
    table = rung.LinearClassifier().fit(x, y).odds_ratios().query("label == 2")
    truth = effects[:, 2] - effects[:, 0] - np.mean(effects[:, 2] - effects[:, 0])
    assert np.corrcoef(table["coefficient"], truth)[0, 1] > 0.8
    covered = (table["coefficient_low"] < truth) & (truth < table["coefficient_high"])
    assert_covers(covered)
    assert covered.mean() < 0.98
