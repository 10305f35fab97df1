"""A Dask DataFrame fits and scores as its rows would in memory."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rung
from rung.core.data import Data
from rung.core.features import Summary, features_of, learn_features, learn_limits, summarise
from rung.fitted import as_fitted
from rung.runtime.lockstep import in_lockstep
from rung.tables import origin, partitions
from tests.support import ESTIMATORS, ORDER, SHORT_RUNS, evidence, expecting, graded_table, make

X, Y = graded_table(600)
# Sorted, so that partitions lack labels and categories; and one has no weight, another no values.
FRAME = X.assign(grade=Y).sort_values(["grade", "region"], ignore_index=True)
FRAME["count"] = np.where(FRAME.index // 100 == 3, 0, 1 + FRAME.index % 3)
FRAME.loc[:99, "noise"] = np.nan
INPUTS = list(X)
pytestmark = SHORT_RUNS


def fitted(model, frame):
    return model.fit(frame[INPUTS], frame["grade"], sample_weight=frame["count"])


@pytest.fixture
def lazy():
    with dask.config.set(scheduler="sync"):
        yield dd.from_pandas(FRAME, npartitions=6)


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize(
    "model",
    [
        rung.OrdinalHME(order=ORDER),
        rung.OrdinalHME(order=["none", *ORDER], gate="rbf", tree="balanced"),
        rung.OrdinalHME.paquet(order=ORDER),
        rung.OrdinalLinear(order=ORDER),
        rung.OrdinalLinear(order=["low", "fair", "mid", "high"], link="probit", prior_scale=3),
    ],
    ids=repr,
)
@expecting("Some declared levels")
def test_a_fit_matches_one_in_memory(model, lazy, tmp_path):
    expected = fitted(model.set_params(random_state=0), FRAME).predict_table(X).filter(like="p_")
    marks = as_fitted(model).origin.hashes
    fitted(model, lazy).save(tmp_path / "m.rung")
    found = rung.load(tmp_path / "m.rung").predict_table(X).filter(like="p_")
    np.testing.assert_allclose(found, expected, atol=1e-6, rtol=0)
    np.testing.assert_array_equal(as_fitted(model).origin.hashes, marks)


def test_the_sums_are_of_every_row_and_not_of_the_sample(lazy, monkeypatch):
    monkeypatch.setattr(partitions, "MOST_ROWS", 20)
    for model in (rung.OrdinalHME(order=ORDER), rung.OrdinalLinear(order=ORDER)):
        expected = fitted(model, FRAME).predict_proba(X)
        np.testing.assert_allclose(
            fitted(model, lazy).predict_proba(X), expected, atol=1e-6, rtol=0
        )


@pytest.mark.slow
@pytest.mark.libraries
def test_a_worker_lost_between_partitions(losing_a_worker, tmp_path):
    dd.from_pandas(FRAME, npartitions=6).to_parquet(tmp_path)
    model, lazy = rung.OrdinalHME(order=ORDER, tree="balanced"), dd.read_parquet(tmp_path)
    with losing_a_worker(after=100):
        fitted(model, lazy)
    scored = model.predict_table(lazy).compute()
    expected = fitted(model, FRAME).predict_table(FRAME)
    np.testing.assert_allclose(
        scored.filter(like="p_"), expected.filter(like="p_"), atol=1e-6, rtol=0
    )


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize("name", ESTIMATORS)
def test_any_model_scores_partition_by_partition(name, lazy):
    model, some = make(name, ORDER).fit(X[:100], Y[:100]), FRAME[FRAME["count"] > 0]
    lazy = lazy[lazy["count"] > 0]
    scored = model.predict_table(lazy, 0.8)
    assert isinstance(scored, dd.DataFrame) and scored.npartitions == 6
    pd.testing.assert_frame_equal(
        scored.compute(), model.predict_table(some, 0.8), check_dtype=False
    )
    np.testing.assert_allclose(model.predict_proba(lazy).compute(), model.predict_proba(some))
    assert model.predict(lazy).compute().tolist() == model.predict(some).tolist()


@pytest.mark.parametrize("labels", [ORDER, [1, 2, 3], [0.5, 1.5, 2.5]], ids=str)
def test_scores_can_be_written_as_parquet(labels, lazy, tmp_path):
    model = make("linear", labels).fit(X, Y.map(dict(zip(ORDER, labels, strict=True))))
    model.predict_table(lazy).to_parquet(tmp_path / "table")
    model.predict(lazy).to_frame().to_parquet(tmp_path / "labels")
    expected = model.predict_table(FRAME)
    for name, columns in (("table", list(expected)), ("labels", ["prediction"])):
        found = pd.read_parquet(tmp_path / name).rename_axis(None)
        pd.testing.assert_frame_equal(found, expected[columns], check_dtype=False)


def test_mistakes_are_named(lazy):
    linear, x, y = rung.OrdinalLinear(order=ORDER), lazy[INPUTS], lazy["grade"]
    mistakes = {
        "Only OrdinalLinear": (rung.OrdinalMARS(order=ORDER), x, y),
        "linear or RBF": (rung.OrdinalHME(order=ORDER, inference="mcmc"), x, y),
        "must be a Dask Series": (linear, x, FRAME["grade"]),
        "partition .*inconsistent": (linear, x, y[lazy["count"] > 1]),
        "other rows": (linear, x, y.map_partitions(lambda part: part[::-1])),
        "partition 5: The target is missing": (linear, x, y.mask(y.index.to_series() == 599)),
        "partition .*infinite": (linear, x.assign(size=x["size"] / 0), y),
        "0 rows": (linear, x[lazy["count"] > 9], y[lazy["count"] > 9]),
        "no order": (rung.OrdinalLinear(), x, y),
        "continuous": (rung.OrdinalLinear(), x, x["size"]),
    }
    for message, (model, *data) in mistakes.items():
        with pytest.raises(rung.RungError, match=message):
            model.fit(*data)


def test_training_rows_are_known_where_only_some_are_remembered(lazy, monkeypatch):
    monkeypatch.setattr(origin, "MOST_HASHES", 40)
    model = rung.OrdinalLinear(order=ORDER).fit(lazy[INPUTS], lazy["grade"])
    assert len(as_fitted(model).origin.hashes.values) == 40
    assert "holds training rows" in evidence(model, FRAME[::7], FRAME["grade"][::7]).source
    assert "not fitted on" in evidence(model, *graded_table(300, seed=1)).source


@given(st.lists(st.one_of(st.floats(-1e300, 1e300), st.just(np.nan)), min_size=2), st.integers(1))
def test_joined_summaries_give_the_same_features(values, where):
    def data(part):
        x = np.reshape(part, (-1, 1))
        return Data(x, np.zeros(len(x), int), np.ones(len(x)), np.zeros(1, int), 1)

    cut = 1 + where % (len(values) - 1)
    limits = learn_limits(data(values))  # As in a scan, they are those of the whole table.
    halves = (summarise(data(part), limits) for part in (values[:cut], values[cut:]))
    joined, whole = features_of(list(map(Summary.joined, *halves))), learn_features(data(values))
    size = np.nanmax(np.abs([0, *values]))
    if size > 1e-300:  # Below this, a spread can round to 0.
        np.testing.assert_array_equal(joined.level, whole.level)
        np.testing.assert_allclose(joined.centre, whole.centre, atol=1e-12 * size)
        np.testing.assert_allclose(joined.scale, whole.scale, atol=1e-12 * size)


def test_lockstep_shares_passes_and_ends_on_an_error():
    passes = []
    searches = [lambda ask, n=n: [ask(n + i) for i in range(n)] for n in (1, 3)]
    results = in_lockstep(searches, lambda asked: passes.append(asked) or [-q for q in asked])
    assert results == [[-1], [-3, -4, -5]] and passes == [[1, 3], [4], [5]]
    with pytest.raises(ZeroDivisionError):
        in_lockstep(searches, lambda asked: 1 / 0)
