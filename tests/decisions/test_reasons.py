"""Shapley contributions add up, and are those of the `shap` library."""

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import rung
from rung.fitted import as_fitted
from tests.support import ESTIMATORS, ORDER, SHORT, SHORT_RUNS, graded_table, make

pytestmark = SHORT_RUNS


def by_shap(model, rows, background):
    """(row, input, class)."""
    import shap

    masker = shap.maskers.Independent(background, max_samples=len(background))
    return shap.explainers.Exact(model.predict_proba, masker)(rows, silent=True).values


def numbers(n_inputs):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, n_inputs))
    score = 2 * x[:, 0] * x[:, 1] + x @ np.linspace(1.5, 0, n_inputs)
    return x, 1 + np.digitize(score + rng.logistic(size=150), [-1, 1])


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_model_agrees_with_shaps_exact_explainer(name):
    x, y = numbers(4)
    model = make(name).fit(x[:60], y[:60])
    table, expected = rung.reasons(model, x[:3], x[60:65]), by_shap(model, x[:3], x[60:65])
    worth = np.eye(3)[model.predict(x[:3]) - 1]
    worth = np.tile([1, 2, 3], (3, 1)) if hasattr(model, "levels_") else worth
    assert list(table) == ["(baseline)", "x0", "x1", "x2", "x3"]
    assert np.allclose(table.iloc[:, 1:], np.einsum("rik,rk->ri", expected, worth), atol=1e-6)
    assert np.allclose(table.sum(axis=1), np.sum(model.predict_proba(x[:3]) * worth, axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        rung.OrdinalLinear(),
        rung.OrdinalMARS(random_state=0, **SHORT | {"n_draws": 300}),
        rung.OrdinalHME(gate="mars", random_state=0, **SHORT | {"n_draws": 500}),
        rung.OrdinalRegression(random_state=0, n_chains=2, n_warmup=40, n_draws=400),
    ],
    ids=["linear", "mars", "hme-mars", "regression"],
)
def test_sampled_contributions_are_near_the_exact_ones_and_add_up(model):
    x, y = numbers(8)
    x[:, 7] = 1
    with pytest.warns(rung.RungWarning, match="single value|Not converged|The tree|left out"):
        model.fit(x, y)
    table = rung.reasons(model, x[:3], x[-32:])
    expected = by_shap(model, x[:3], x[-32:]) @ [1, 2, 3]
    assert np.sqrt(np.mean((table.to_numpy()[:, 1:] - expected) ** 2)) < 0.08 * expected.std()
    assert np.allclose(table.sum(axis=1), model.predict_table(x[:3])["expected_rank"], atol=1e-12)
    assert np.allclose(table["x7"], 0, atol=1e-12)
    assert np.allclose(rung.reasons(model, x[2:3], x[-32:]), table[2:], atol=1e-9)


def test_the_kept_background_stands_for_the_weighted_training_rows(tmp_path):
    x, y = graded_table(900)
    weight = 1 + 4 * (x["size"] > 0.5)
    make("linear", ORDER, weighting="counts").fit(x, y, weight).save(tmp_path / "m.rung")
    model, rows = rung.load(tmp_path / "m.rung"), x[10:30]
    table, whole = (
        rung.reasons(model, rows),
        rung.reasons(model, rows, x.loc[x.index.repeat(weight)]),
    )
    mean = np.average(model.predict_table(x)["expected_rank"], weights=weight)
    assert np.allclose(whole["(baseline)"], mean) and np.allclose(table, whole, atol=0.04)
    assert table.index.equals(rows.index) and list(table)[1:] == list(x)
    assert isinstance(rung.reasons(model, pl.from_pandas(rows)), pl.DataFrame)
    assert rung.reasons(model, rows[:0]).shape == (0, 5)


def test_the_kept_background_has_no_training_row():
    x, y = numbers(3)
    kept = as_fitted(make("linear").fit(x, y)).reference.background
    assert not np.isin(kept, x).any()
    assert np.abs(kept.std(axis=0) / np.std(x, axis=0) - 1).max() < 0.25


def test_an_unordered_row_is_explained_by_the_label_that_its_costs_choose():
    x, y = graded_table()
    model = make("multinomial", costs={"mid": 1000}).fit(x, y)
    assert set(model.predict(x[:9])) == {"mid"}
    assert np.allclose(rung.reasons(model, x[:9]).sum(axis=1), model.predict_table(x[:9])["p_mid"])


@pytest.mark.parametrize("name", ["linear", "multinomial"])
def test_two_labels_are_explained_by_the_second_in_every_row(name):
    x, y = graded_table()
    model = make(name, ["good", "bad"]).fit(x, np.where(y == "high", "bad", "good"))
    table = rung.reasons(model, x[:30])
    assert set(model.predict(x[:30])) == {"bad", "good"}
    assert np.allclose(table.sum(axis=1), model.predict_proba(x[:30])[:, 1])
    assert (table["region"][x["region"][:30] == "north"] < 0).all()
    assert np.allclose(rung.reasons(model, x[:30], label="bad")[list(x)], -table[list(x)])


@pytest.mark.parametrize("name", ["linear", "multinomial"])
def test_a_label_has_its_probability_explained_and_drawn(name):
    matplotlib.use("agg")
    x, y = graded_table()
    model = make(name, ORDER).fit(x, y)
    table = rung.reasons(model, x[:9], label="low")
    assert np.allclose(table.sum(axis=1), model.predict_table(x[:9])["p_low"])
    ax = rung.plots.reasons(model, x[:1].assign(size=1.2345675), label="low")
    captions = {each.get_text() for each in ax.get_yticklabels()}
    assert ax.get_xlabel() == "Probability of low"
    assert {"size = 1.2345675", f"flag = {x['flag'][0]}"} < captions
    with pytest.raises(rung.RungError, match="label names 'top'.*The labels are"):
        rung.reasons(model, x[:9], label="top")


def test_a_pipeline_is_explained_by_the_users_columns():
    x, y = graded_table()
    x = x.drop(columns="noise")
    steps = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    pipeline = make_pipeline(steps, make("linear", ORDER)).fit(x, y)
    table = rung.reasons(pipeline, x[:4], x[:20])
    assert list(table)[1:] == list(x)
    assert np.allclose(table.sum(axis=1), pipeline.predict_proba(x[:4]) @ [3, 1, 2])
    with pytest.raises(rung.RungError, match="Give background"):
        rung.reasons(pipeline, x[:4])
    with pytest.raises(rung.RungError, match="lacks"):
        rung.reasons(make("linear", ORDER).fit(x, y), x[:4], pd.DataFrame({"size": [1]}))


def test_the_plot_steps_from_the_baseline_to_the_prediction():
    matplotlib.use("agg")
    x, y = numbers(12)
    model = make("linear").fit(x, y)
    bars, table = rung.plots.reasons(model, x[:1]).patches, rung.reasons(model, x[:1])
    assert len(bars) == 10 and bars[0].get_x() == pytest.approx(table["(baseline)"][0])
    assert bars[-1].get_x() + bars[-1].get_width() == pytest.approx(table.sum(axis=1)[0])
    with pytest.raises(rung.RungError, match="one row"):
        rung.plots.reasons(model, x[:2])
