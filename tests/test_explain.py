import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import rung
from rung import plots
from tests.support import ESTIMATORS, ORDER, SHORT_RUNS, graded_table, make

matplotlib.use("agg")
X, Y = graded_table()
pytestmark = SHORT_RUNS


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_one_input_that_matters_is_named_first(name):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(150, 5)), columns=list("abcde")).assign(
        kind=rng.choice(list("pqr"), 150)
    )
    y = np.where(
        rng.random(150) < 0.85, x["kind"].map({"p": 2, "q": 0, "r": 1}), rng.integers(0, 3, 150)
    )
    model = make(name).fit(x, y)
    assert rung.importance(model, x)["input"][0] == "kind"
    table = rung.effects(model, x, "kind")
    assert_allclose(table.groupby("value")["effect"].sum(), 0, atol=1e-9)
    assert table.loc[table["effect"].idxmax(), ["value", "level"]].tolist() in (
        ["p", 2],
        ["q", 0],
        ["r", 1],
    )
    assert name == "svm" or (table["low"] < table["high"]).all()


def test_interactions_are_found_only_where_the_model_has_them():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc"))
    y = np.digitize(2 * x["a"] + 2 * x["b"] * x["c"] + rng.normal(size=400), [-1, 1])
    top = rung.interactions(make("ordinal-mars").fit(x, y), x).iloc[0]
    assert {top["first"], top["second"]} == {"b", "c"} and top["strength"] > 0.1
    assert rung.interactions(make("linear").fit(x, y), x)["strength"].max() < 0.005


def test_terms_are_in_original_units():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"age": rng.uniform(20, 80, 1500), "job": rng.choice(["cook", "vet"], 1500)})
    score = 0.2 * np.maximum(0, x["age"] - 50) + 2 * (x["job"] == "vet") - 2
    model = rung.MARSClassifier(
        degrees=1, max_interaction=1, max_terms=2, n_draws=300, random_state=0
    )
    terms = rung.mars_terms(model.fit(x, score + rng.logistic(size=1500) > 0)).set_index("term")
    (hinge,) = terms.filter(like="max(0, age − ", axis=0).itertuples()
    assert float(hinge.Index[13:-1]) == pytest.approx(50, abs=3)
    assert hinge.coefficient == pytest.approx(0.2, abs=0.05) and hinge.inclusion > 0.9
    assert terms.loc["[job is vet]", "coefficient"] == pytest.approx(2, abs=0.5)


def test_useless_inputs_are_seldom_listed_as_terms_of_every_draw():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(500, 12)), columns=list("abcdefghijkl"))
    y = x[list("abcd")].sum(axis=1) + rng.logistic(size=500) > 0
    terms = rung.mars_terms(rung.MARSClassifier(n_draws=200, random_state=0).fit(x, y), 100)
    certain = set(terms.loc[terms["inclusion"] == 1, "term"].str.lstrip("(").str[0])
    # Hinges can stand in for a useful input's slope. A useless one has a chance of one in ten.
    assert certain & set("abcd") and len(certain - set("abcd")) <= 3


def test_gate_tree_confusion_and_calibration():
    model = rung.OrdinalHME(order=ORDER, tree=("low", ("mid", "high"))).fit(X, Y)
    assert rung.gate_tree(model).to_numpy().tolist() == [
        [0, ("low",), ("mid", "high"), 1],
        [1, ("mid",), ("high",), 1],
    ]
    expected = pd.crosstab(Y, model.predict(X)).loc[ORDER, ORDER]
    assert_allclose(rung.confusion(model, X, Y), expected)
    low = rung.calibration(model, X, Y).query("level == 'low'")
    assert low["observed"] @ low["cases"] == pytest.approx((Y == "low").sum())
    with pytest.raises(rung.RungError, match="no MARS terms"):
        rung.mars_terms(model)


def test_polars_in_polars_out():
    x = pl.DataFrame({column: X[column].tolist() for column in X})
    model = make("linear", ORDER).fit(x, Y)
    for explain in (rung.importance, rung.effects, rung.interactions):
        assert isinstance(explain(model, x), pl.DataFrame)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(plots.__all__) - {"rank_maps"}))
def test_plots_take_and_return_axes_and_keep_text_as_text(name):
    x, order = X.rename(columns={"size": r"$\oops{$"}), ["_low", r"$\mid{$", "high"]
    y = Y.map(dict(zip(ORDER, order, strict=True)))
    model, ax = make("hme-mars", order).fit(x, y), Figure().add_subplot()
    arguments = {
        "importance": [x],
        "interactions": [x],
        "reasons": [x[:1]],
        "effects": [x, x.columns[0]],
        "calibration": [x, y],
        "confusion": [x, y],
        "predictive_check": [x, y, x.columns[0]],
    }
    assert getattr(plots, name)(model, *arguments.get(name, []), ax=ax) is ax
    assert ax.has_data() or "No pair has an effect" in ax.texts[0].get_text()
    ax.figure.draw_without_rendering()


def _tick_gaps(ax: Axes):
    """The room between neighbouring labels of each axis, in pixels."""
    for axis in (ax.xaxis, ax.yaxis):
        labels = [label for label in axis.get_ticklabels() if label.get_text()]
        assert len({label.get_text() for label in labels}) == len(labels) > 1
        if axis is ax.xaxis and (angle := labels[0].get_rotation()):
            places = ax.transData.transform([label.get_position() for label in labels])[:, 0]
            line = labels[0].get_size() * ax.figure.dpi / 72
            yield from np.diff(places) * np.sin(np.radians(angle)) - line
        else:
            boxes = [label.get_window_extent() for label in labels]
            ends = np.array([b.intervalx if axis is ax.xaxis else b.intervaly for b in boxes])
            ends = ends[np.argsort(ends[:, 0])]
            yield from ends[1:, 0] - ends[:-1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("label", ["{}", "Very much in agreement, {}"])
def test_tick_labels_do_not_collide(label):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"pay": rng.normal(5e5, 1e5, 600), "job": rng.integers(12, size=600)})
    x["job"] = "Professional services, grade " + x["job"].astype(str)
    order = [label.format(rank) for rank in range(30)]
    y = np.array(order)[pd.qcut(x["pay"] + rng.normal(0, 1e5, 600), 30, labels=False)]
    model = make("linear", order).fit(x, y)
    for plot, given in ((plots.confusion, y[:25]), (plots.effects, "job"), (plots.effects, "pay")):
        ax = plot(model, x[:25], given, ax=Figure((5, 3.3), layout="constrained").add_subplot())
        ax.figure.draw_without_rendering()
        assert min(_tick_gaps(ax)) >= 0


def test_rank_maps_show_the_models_probabilities():
    x = X[["size", "noise"]].fillna(0)
    model = make("linear", ORDER).fit(x, Y)
    axes = plots.rank_maps(model, x, ("size", "noise"), y=Y)
    assert [ax.get_title() for ax in axes] == [
        "Expected rank",
        "Most probable",
        "P(low)",
        "P(mid)",
        "P(high)",
    ]
    corner = pd.DataFrame({"size": [x["size"].max()], "noise": [x["noise"].min()]})
    assert axes[4].collections[0].get_array()[0, -1] == pytest.approx(
        model.predict_table(corner)["p_high"][0]
    )
    assert len(plots.rank_maps(make("svm", ORDER).fit(X, Y), X, ("region", "size"))) == 5


def test_suspect_columns_are_pointed_out():
    x = X.assign(
        row=np.arange(len(X)),
        name=[f"n{i}" for i in range(len(X))],
        score=rung.to_ranks(Y, ORDER) + X["size"] / 10,
    )
    with pytest.warns(rung.RungWarning) as caught:
        make("linear", ORDER).fit(x, Y)
    starts = sorted(" ".join(str(warning.message).split()[1:3]) for warning in caught)
    assert starts == ["'name' looks", "'row' looks", "'score' gives"]
