"""The kinds of fault that users of similar tools report, tried on every estimator."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rung
from rung.estimators.base import recipe_of
from tests.support import (
    ESTIMATORS,
    MOST_STANDARD_ERRORS,
    ORDER,
    SHORT_RUNS,
    expecting,
    graded_table,
    make,
)

X, Y = graded_table()
RANKS = rung.to_ranks(Y, ORDER) - 1
NUMBERS = X[["size", "noise"]].to_numpy()
pytestmark = SHORT_RUNS


@pytest.fixture(params=ESTIMATORS, scope="module")
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return make(name, ORDER).fit(X, Y)


def assert_valid(model, x):
    arrays = [model.predict_proba(x)]
    if hasattr(model, "sample_proba"):
        arrays.append(model.sample_proba(x))
    for p in arrays:
        assert p.min() >= 0 and p.max() <= 1
        assert_allclose(p.sum(axis=-1), 1, atol=1e-9)


@pytest.mark.slow
def test_learns(model):
    assert model.score(*graded_table(300, seed=1)) > 0.65


@pytest.mark.slow
@expecting("Most values of column")
def test_a_thin_level_and_far_inputs_give_valid_probabilities(name):
    y = np.minimum(RANKS, 1)
    y[:2] = 2
    assert_valid(make(name).fit(NUMBERS, y), np.vstack([NUMBERS * 1e6, [[1e300, -1e300]]]))


def test_outputs_agree(model):
    p, table = model.predict_proba(X), model.predict_table(X)
    assert_allclose(table[[f"p_{label}" for label in model.classes_]], p)
    assert_array_equal(table["prediction"], model.predict(X))
    assert_array_equal(model.classes_[p.argmax(axis=1)], model.predict(X))
    if hasattr(model, "levels_"):
        ranked = table[[f"p_{label}" for label in ORDER]].to_numpy()
        assert_allclose(table["expected_rank"], ranked @ [1, 2, 3])
        assert_array_equal(table["median"], model.levels_[(ranked.cumsum(1) >= 0.5).argmax(1)])
    if hasattr(model, "sample_proba"):
        draws = model.sample_proba(X)
        low = np.minimum(np.quantile(draws[..., 0], 0.05, axis=(0, 1)), p[:, 0])
        assert_allclose(table["low_high"], low, atol=1e-9)
        assert (table["low_mid"] <= table["p_mid"]).all() & (
            table["p_mid"] <= table["high_mid"]
        ).all()
        assert_allclose(model.sample_proba(X[5:8]), draws[:, :, 5:8], atol=1e-9)


def test_draws_average_to_the_probabilities(name, model):
    """Exactly, where the probabilities are means of these draws. Else within Monte Carlo error."""
    if name == "svm":
        pytest.skip("It has no draws.")
    draws, p = model.sample_proba(X).reshape(-1, len(X), 3), model.predict_proba(X)
    gap = np.abs(draws.mean(axis=0) - p)
    assert gap.mean() < 0.01
    # An outcome too rare to be among the draws is not in their spread either.
    allowed = MOST_STANDARD_ERRORS * draws.std(axis=0) / np.sqrt(len(draws)) + 1 / len(draws)
    if name in ("mars", "ordinal-mars"):
        allowed = 1e-6
    elif name in ("hme-linear", "hme-rbf", "stack"):
        allowed += 0.01  # MacKay's approximation.
    assert (gap <= allowed).all()


@pytest.mark.slow
def test_a_gap_in_the_scale_keeps_its_labels(name):
    assert set(make(name).fit(X, np.array([1, 2, 4])[RANKS]).predict(X)) == {1, 2, 4}


@pytest.mark.slow
@pytest.mark.parametrize("position", [0, 2, 3])
def test_a_declared_level_never_seen(name, position):
    if not recipe_of(make(name)).ordered:
        pytest.skip("Unordered classes are not declared.")
    order = [*ORDER[:position], "unseen", *ORDER[position:]]
    with pytest.warns(rung.RungWarning, match="never occur: 'unseen'"):
        model = make(name, order).fit(X, Y)
    table = model.predict_table(X)
    assert list(model.levels_) == order and list(model.classes_) == sorted(ORDER)
    assert 0 < table["p_unseen"].mean() < table["p_unseen"].max() < 0.05
    assert_allclose(table.filter(regex="^p_").sum(axis=1), 1)
    assert_valid(model, X)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[3, 5, 7], [-1, 0, 1], ["a", "b", "c"]])
def test_label_coding_changes_nothing(name, labels, without_sets):
    relabelled = make(name, labels).fit(X, np.array(labels)[RANKS])
    assert_array_equal(relabelled.predict_proba(X), make(name).fit(X, RANKS).predict_proba(X))


@pytest.mark.slow
def test_degenerate_columns_get_a_notice(name):
    x = X.assign(constant=1, empty=np.nan, twin=X["size"])
    with pytest.warns(rung.RungWarning) as caught:
        model = make(name).fit(x, RANKS)
    assert all(f"'{c}'" in " ".join(str(w.message) for w in caught) for c in x.columns[-3:])
    assert model.score(x, RANKS) > 0.65
    wide = np.random.default_rng(0).normal(size=(12, 40))
    with pytest.warns(rung.RungWarning, match="more columns"):
        assert_valid(make(name).fit(wide, np.arange(12) % 3), wide)


@expecting("Columns with a single value")
def test_no_useful_column_gives_the_class_frequencies(name):
    model = make(name).fit(np.ones((len(Y), 2)), RANKS)
    assert_allclose(model.predict_proba([[1, 5]])[0], np.bincount(RANKS) / len(Y), atol=0.06)


@pytest.mark.slow
@expecting("Column 'x0' gives the target")
def test_numerical_extremes(name):
    x = np.linspace(-1, 1, 60)[:, None]
    y = np.arange(60) // 20
    for scale in (1.0, 1e9, 1e-9, 1e300):
        model = make(name).fit(x * scale, y)
        assert_valid(model, x * scale)
        assert model.score(x * scale, y) > 0.85
    assert_valid(make(name).fit(np.repeat(x[:10], 3, axis=0), np.arange(30) % 3), x)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 14])
@expecting("Column 'x0' gives the target", "With 14 levels")
def test_shapes(name, n_classes):
    y = np.argsort(np.argsort(NUMBERS[:, 0])) * n_classes // len(Y)
    one_chain = {"n_chains": 1} if "n_chains" in ESTIMATORS[name][1] else {}
    model = make(name, **one_chain).fit(NUMBERS[:, :1], y)
    for rows in (0, 1):
        assert model.predict_proba(NUMBERS[:rows, :1]).shape == (rows, n_classes)
        assert model.predict(NUMBERS[:rows, :1]).shape == (rows,)
        assert len(model.predict_table(NUMBERS[:rows, :1])) == rows
    if hasattr(model, "sample_proba"):
        draws = model.sample_proba(NUMBERS[:1, :1])
        assert draws.shape[2:] == (1, n_classes) and (not one_chain or len(draws) == 1)


@expecting("Column '.*' has missing values")
def test_new_tables_are_matched_by_name(model):
    shuffled = X[X.columns[::-1]].assign(extra="?")
    shuffled["region"] = pd.Categorical(shuffled["region"], ["south", "unused", "north", "None"])
    assert_array_equal(model.predict_proba(shuffled), model.predict_proba(X))
    with pytest.warns(rung.RungWarning, match="'east'"):
        new = model.predict_proba(X.assign(region="east"))
    assert_array_equal(new, model.predict_proba(X.assign(region=None)))
    assert_valid(model, X.assign(size=np.nan))
    with pytest.raises(rung.RungError, match="'size'"):
        model.predict(X.drop(columns="size"))


@pytest.mark.slow
def test_types_do_not_matter(name, without_sets):
    x = (np.nan_to_num(NUMBERS) * 8).round()
    expected = make(name).fit(x, RANKS).predict_proba(x)
    frame = pd.DataFrame(x, columns=["a", "b"])
    polars = pl.DataFrame(x, schema=["a", "b"])
    for form in (
        x.astype("f4"),
        x.astype(int),
        np.asfortranarray(x),
        frame.astype("Int64"),
        polars,
    ):
        assert_array_equal(make(name).fit(form, RANKS).predict_proba(form), expected)


@pytest.mark.slow
def test_frames_come_back_as_they_went_in(name, model):
    polars = pl.DataFrame({column: X[column].tolist() for column in X}).fill_nan(None)
    table = make(name, ORDER).fit(polars, pl.Series(Y.tolist())).predict_table(polars)
    assert isinstance(table, pl.DataFrame)
    assert_array_equal(table["p_mid"], model.predict_table(X)["p_mid"])
    assert list(model.predict_table(X[7:9]).index) == [7, 8]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["stack", "hme-mars", "regression"])
def test_a_new_process_predicts_the_same_from_a_file(kind, tmp_path):
    model = make(kind, ORDER).fit(X, Y)
    model.save(tmp_path / "m.rung")
    X.to_pickle(tmp_path / "x.pkl")
    code = "import rung, pandas; rung.load('m.rung').predict_table(pandas.read_pickle('x.pkl'))"
    subprocess.run([sys.executable, "-c", code + ".to_pickle('t.pkl')"], cwd=tmp_path, check=True)
    found = pd.read_pickle(tmp_path / "t.pkl")
    pd.testing.assert_frame_equal(found, model.predict_table(X), check_exact=True)


@pytest.mark.slow
def test_saving(model, tmp_path):
    model.save(tmp_path / "m.rung")
    expected = model.predict_table(X)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).predict_table(X), expected)
    loaded = type(model).load(tmp_path / "m.rung")
    pd.testing.assert_frame_equal(loaded.predict_table(X), expected, check_exact=True)
    assert repr(loaded) == repr(model) and loaded.diagnostics_ == model.diagnostics_
    (tmp_path / "cut.rung").write_bytes((tmp_path / "m.rung").read_bytes()[:-100])
    with pytest.raises(rung.RungError, match="damaged"):
        rung.load(tmp_path / "cut.rung")


@pytest.mark.slow
def test_jobs_do_not_change_the_draws(name, without_sets):
    one, several = (make(name, n_jobs=jobs).fit(X, RANKS) for jobs in (1, 3))
    method = "sample_proba" if hasattr(one, "sample_proba") else "predict_proba"
    assert_array_equal(getattr(one, method)(X), getattr(several, method)(X))


@pytest.mark.slow
def test_weights_are_counts(name):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 4, len(Y))
    rows = rng.permutation(np.repeat(np.arange(len(Y)), counts))
    weighted = make(name, weighting="counts").fit(X, RANKS, sample_weight=counts)
    assert_array_equal(
        weighted.predict_proba(X), make(name).fit(X.iloc[rows], RANKS[rows]).predict_proba(X)
    )


@pytest.mark.slow
@pytest.mark.parametrize("column", ["noise", "region"])
@expecting("Column '(noise|region)' gives the target")
def test_missingness_that_carries_signal_is_learnt(name, column, without_sets):
    if name == "regression":
        pytest.skip("It imputes, for the sake of its effects.")
    x = pd.DataFrame({"noise": X["size"], "region": X["region"]})
    y = np.arange(len(x)) % 2
    x.loc[y == 1, column] = None
    assert make(name).fit(x, y).score(x, y) > 0.95


@pytest.mark.slow
def test_costs_move_the_decision_but_not_the_fit(name, model):
    costly = make(name, ORDER, costs={"high": 20}).fit(X, Y)
    p = costly.predict_proba(X)
    assert_array_equal(p, model.predict_proba(X))
    assert_array_equal(costly.predict(X), costly.classes_[(p * [20, 1, 1]).argmax(axis=1)])
    assert (costly.predict(X) == "high").sum() > (model.predict(X) == "high").sum()


@pytest.mark.slow
def test_a_short_run_warns_with_the_cure(name):
    if "n_draws" not in ESTIMATORS[name][1]:
        pytest.skip("It does not sample.")
    with pytest.warns(rung.ConvergenceWarning, match="n_draws"):
        assert not make(name, n_draws=20).fit(X, RANKS).diagnostics_.converged


@pytest.mark.slow
def test_memory_does_not_grow_with_rows_times_draws(model, monkeypatch):
    monkeypatch.setattr(model, "n_jobs", 1)
    peaks = []
    for n in (6000, 9000):
        many = X.sample(n, replace=True, random_state=0)
        tracemalloc.start()
        model.predict_table(many)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 3000 < 500


@pytest.mark.parametrize(
    ("x", "y", "weight", "message"),
    [
        (X, ["a"] * len(X), None, "only one class"),
        (X, RANKS[1:], None, "150 rows but y has 149"),
        (X, RANKS, [1, 2], "150 rows but sample_weight has 2"),
        (X, RANKS, -np.ones(len(X)), "weight in row 1"),
        (X.assign(size=np.r_[0, np.inf, X["size"][2:]]), RANKS, None, "'size'.*infinite.*row 2"),
        (X, X["size"], None, "continuous.*Bin"),
        (X, Y.where(Y.index != 4), None, "missing.*row 5"),
    ],
)
def test_bad_input_gets_a_clear_error(name, x, y, weight, message):
    with pytest.raises(rung.RungError, match=message):
        make(name, "sorted").fit(x, y, sample_weight=weight)
