"""One row, in any form, gets what it gets in a batch, from any number of threads."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rung
from rung.fitted import as_fitted
from rung.tables.frames import Table, as_table
from rung.tables.schema import RARE, Column, Schema
from rung.tables.written import Written
from tests.support import ORDER, expecting, graded_table, make

FIXTURES = Path(__file__).parents[1] / "fixtures/format-12"
X, Y = graded_table(40)
pytestmark = expecting("Not converged", "Column")

COLUMNS = [
    Column("c", "number", span=(0.0, 10.0), complete=True),
    Column("c", "number", span=(0.0, 200.0), written=Written(missing=("99", "0.3"))),
    Column("c", "date", span=(18_000.0, 20_000.0)),
    Column("c", "category", ("7", "a", "b"), complete=True),
    Column("c", "category", ("True", "a", RARE), rare=0.1),
    Column("c", "empty"),
]
VALUES = st.one_of(
    st.floats(-50, 250),
    st.floats(0, 1, width=32).map(np.float32),
    st.integers(-10, 1000),
    st.dates(date(1990, 1, 1), date(2050, 1, 1)),
    st.dates(date(2015, 1, 1), date(2025, 1, 1)).map(str),
    st.datetimes(datetime(2015, 1, 1), datetime(2025, 1, 1)),
    st.sampled_from([None, np.nan, pd.NA, pd.NaT, np.inf, True, -9, 99, np.float32(0.3), 7, 7.0]),
    st.sampled_from(["a", "z", "7", "7.0", "", "true", "2020-02-31", pd.Timedelta(days=2)]),
)


def outcome(schema, table):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return repr(schema.encode(table)[0, 0]), [str(each.message) for each in caught]
        except rung.RungError as error:
            return str(error)


@pytest.mark.parametrize("column", COLUMNS)
@given(value=VALUES)
def test_the_quick_way_with_one_value_gives_the_same_code_warnings_and_errors(column, value):
    schema, series = Schema((column,), named=True), pd.Series([value], name="c")
    expected = outcome(schema, Table([series], ["c"], 1))
    assert outcome(schema, as_table({"c": value})) == expected
    assert outcome(schema, as_table(series.to_frame())) == expected


def test_a_dict_is_a_row_and_a_dict_of_lists_is_a_table():
    model = rung.load(FIXTURES / "linear.rung")
    row, expected = X.iloc[0].to_dict(), model.predict_table(X[:2])
    for each in (row, [row], row | {"other": [1, 2]}):
        pd.testing.assert_frame_equal(model.predict_table(each), expected[:1])
    pd.testing.assert_frame_equal(model.predict_table(X[:2].to_dict("list")), expected)
    np.testing.assert_allclose(model.predict_proba(pl.DataFrame([row])), model.predict_proba(row))
    assert rung.reasons(model, row).sum(axis=1)[0] == pytest.approx(expected["expected_rank"][0])
    with pytest.raises(rung.RungError, match="lacks columns.*'size'"):
        model.predict({name: row[name] for name in list(row)[1:]})
    with pytest.raises(rung.RungError, match="lists of one length"):
        model.predict({"size": [1, 2], "noise": [1]})


def test_one_rare_category_is_no_surprise_but_many_are():
    schema = Schema((COLUMNS[4],), named=True)
    assert outcome(schema, as_table({"c": "z"}))[1] == []
    assert "more rows than expected" in outcome(schema, as_table({"c": list("uvwxyz")}))[1][0]


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*mars*.rung")), ids=lambda path: path.stem)
def test_mars_gives_a_row_alone_what_it_gives_it_among_others(path):
    fitted = as_fitted(rung.load(path))
    x = fitted.reference.background[:6].copy()
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    for score, axis in ((fitted.proba, 0), (fitted.draws, 2)):
        alone = np.concatenate([score(row[None]) for row in x], axis)
        np.testing.assert_allclose(alone, score(x), rtol=0, atol=1e-7)


def test_threads_that_start_on_a_fresh_model_agree_with_one():
    def work(model, row):
        return model.predict_table(X[row : row + 1]), rung.reasons(model, X[row : row + 1])

    alone, shared = (rung.load(FIXTURES / "stack.rung") for _ in range(2))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(work, [shared] * 8, range(8)))
    for row, frames in enumerate(found):
        for frame, expected in zip(frames, work(alone, row), strict=True):
            pd.testing.assert_frame_equal(frame, expected, check_exact=True)


def test_what_scoring_keeps_is_not_pickled_and_follows_new_options():
    model = make("linear", ORDER).fit(X, Y)
    size = len(pickle.dumps(model))
    table = model.predict_table(X[:1])
    rung.reasons(model, X[:1])
    assert len(pickle.dumps(model)) < 1.05 * size
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).predict_table(X[:1]), table)
    assert set(model.set_params(costs={"low": 1e9}).predict(X[:1])) == {"low"}
