"""The explaining functions and the report take a pipeline, or say why they cannot."""

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder

import rung
from tests.support import ORDER, SHORT_RUNS, evidence, graded_table, make

matplotlib.use("agg")
X, Y = graded_table()
NEW, FRESH = graded_table(seed=1)
pytestmark = SHORT_RUNS


def coded(name="linear"):
    columns = make_column_transformer(
        (StandardScaler(), ["size"]),
        (OneHotEncoder(drop="first", sparse_output=False), ["region"]),
    )
    return make_pipeline(columns, make(name, ORDER))


def test_a_step_that_changes_nothing_changes_no_table():
    alone = make("hme-linear", ORDER).fit(X, Y)
    inner = make_pipeline("passthrough", make("hme-linear", ORDER))
    piped = make_pipeline(FunctionTransformer(), inner).fit(X, Y)
    for explain in (rung.importance, rung.effects, rung.interactions):
        pd.testing.assert_frame_equal(explain(piped, X), explain(alone, X))
    for check in (rung.calibration, rung.confusion):
        pd.testing.assert_frame_equal(check(piped, NEW, FRESH), check(alone, NEW, FRESH))
    pd.testing.assert_frame_equal(rung.gate_tree(piped), rung.gate_tree(alone))


@pytest.mark.parametrize("frame", [X, pl.DataFrame(X.to_dict("list"))], ids=["pandas", "polars"])
def test_drivers_are_the_columns_that_go_into_the_pipeline(frame):
    chosen = FunctionTransformer(lambda table: table[["region", "size"]])
    pipeline = make_pipeline(chosen, make("linear", ORDER)).fit(frame, Y)
    table = rung.importance(pipeline, frame)
    assert list(table["input"]) == ["size", "region", "noise", "flag"]
    assert list(table["importance"][2:]) == [0, 0]


def test_effects_are_in_the_users_units_and_go_through_the_steps():
    x = X[["size"]] * 100 + 7
    pipeline = make_pipeline(StandardScaler(), PCA(), make("linear", ORDER)).fit(x, Y)
    high = rung.effects(pipeline, x, "size").query("level == 'high'")
    expected = pipeline.predict_proba(pd.DataFrame({"size": high["value"]}))[:, 0]
    assert high["value"].max() > 100
    assert_allclose(high["probability"], expected)


def test_plots_and_terms():
    pipeline = coded("ordinal-mars").fit(X, Y)
    with pytest.warns(rung.RungWarning, match="columns that the pipeline's steps make"):
        assert "x0" in rung.mars_terms(pipeline)["term"][0]
    assert rung.plots.traces(pipeline).has_data()
    assert rung.plots.rank_maps(pipeline, X, ("size", "region"))[0].get_ylabel() == "region"


@pytest.mark.slow
@pytest.mark.libraries
def test_the_report_knows_new_rows_from_training_rows(tmp_path):
    pipeline = coded().fit(X, Y)
    assert "5-fold cross-validation" in evidence(pipeline, X, Y).source
    verdict = rung.write_report(pipeline, NEW, FRESH, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert f"right {pipeline.score(NEW, FRESH):.0%}" in verdict[0].detail
    assert verdict[3].answer == "size, region." and "after ColumnTransformer" in page


@pytest.mark.slow
@pytest.mark.libraries
def test_steps_that_learn_from_labels_are_fitted_again_in_each_fold():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 2000)), rng.integers(2, size=100)
    pipeline = make_pipeline(SelectKBest(k=20), make("linear")).fit(x, y)
    leaky = evidence(pipeline[-1], pipeline[0].transform(x), y).cases.scores(True, None)
    fair = evidence(pipeline, x, y).cases.scores(True, None)
    assert leaky["error"] < 0.25 and fair["error"] > 0.35


def test_training_rows_that_the_steps_disguise_are_not_called_new():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"code": rng.integers(100, size=300).astype(str)})
    y = rng.integers(2, size=300)
    found = evidence(make_pipeline(TargetEncoder(), make("linear")).fit(x, y), x, y)
    assert "no way to tell" in found.source and found.cases.scores(True, None)["error"] > 0.35


def test_what_cannot_be_explained_is_named():
    x = X[["size"]]
    search = GridSearchCV(make("linear", ORDER), {"link": ["logit"]}).fit(x, Y)
    foreign = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, Y)
    for model, message in ((search, "best_estimator_"), (foreign, "not a LogisticRegression")):
        with pytest.raises(rung.RungError, match=message):
            rung.importance(model, x)
    with pytest.raises(rung.RungError, match="ColumnTransformer failed on X.*region"):
        rung.effects(coded().fit(X, Y), x)
    with pytest.raises(rung.RungError, match="Pipeline.*rung.compare"):
        rung.leave_one_out(coded(), X, Y)
