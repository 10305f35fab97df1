import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rung
from rung.tables.costs import cost_matrix
from rung.tables.frames import as_series, as_table
from rung.tables.labels import Labels, learn_labels
from rung.tables.schema import learn_schema
from rung.tables.training import encode_training
from tests.support import ORDER

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=4)
NUMBER = st.floats(allow_infinity=False) | st.sampled_from([0.0, -0.0, 1.0])
ROWS = st.lists(
    st.tuples(NUMBER, st.none() | TEXT, st.integers(0, 2), st.integers(0, 3)), max_size=15
)
ANCHORS = [(0.0, "a", 0, 1), (1.0, "b", 1, 1)]


def encoded(rows, weighted):
    frame = pd.DataFrame(rows, columns=["number", "text", "y", "weight"])
    weight = frame["weight"] if weighted else None
    return encode_training(
        frame[["number", "text"]], frame["y"], weight, None, True, None, "counts"
    )


@given(ROWS, st.randoms())
def test_neither_order_nor_repetition_changes_the_arrays(rows, random):
    rows = ANCHORS + rows
    repeated = [row for row in rows for _ in range(row[3])]
    random.shuffle(repeated)
    one, other = encoded(rows, True), encoded(repeated, False)
    assert one.schema == other.schema and one.labels == other.labels
    assert one.data.weight.sum() == len(repeated)
    for name in ("x", "y", "weight"):
        np.testing.assert_array_equal(getattr(one.data, name), getattr(other.data, name))


@given(st.lists(st.none() | TEXT, min_size=1))
def test_categories_decode_to_what_went_in(values):
    values = ["a", *values]
    table = as_table(pd.DataFrame({"c": pd.Series(values, dtype=object)}))
    schema = learn_schema(table, np.ones(len(values), bool))
    categories = schema.columns[0].categories
    assert [None if c != c else categories[int(c)] for c in schema.encode(table)[:, 0]] == values


@given(st.lists(TEXT, min_size=2, max_size=6, unique=True), st.data())
def test_labels_decode_to_what_went_in(order, data):
    y = pd.Series(order[:2] + data.draw(st.lists(st.sampled_from(order))))
    labels = learn_labels(y, order, True)
    assert list(labels.levels[labels.encode(y)]) == list(y)
    assert list(labels.levels[labels.class_codes]) == sorted(set(y))


def test_label_order():
    y = pd.Series(["mid", "low", "high"])
    for ordered in (
        pd.Categorical(y, ORDER, ordered=True),
        pl.Series(list(y), dtype=pl.Enum(ORDER)),
    ):
        assert list(learn_labels(as_series(ordered, "y"), None, True).values) == ORDER
    assert learn_labels(y, "sorted", True).values == ("high", "low", "mid")
    with pytest.raises(rung.RungError, match="'high', 'low', 'mid'.*order="):
        learn_labels(y, None, True)
    with pytest.raises(rung.RungError, match="'high' are not among"):
        learn_labels(y, ["low", "mid"], True)
    with pytest.raises(rung.RungError, match="more than once"):
        learn_labels(y, [*ORDER, "low"], True)


def test_dates_are_days_in_any_form():
    dates = pd.to_datetime(pd.Series(["1970-01-03", None]))
    schema = learn_schema(as_table(dates.to_frame("d")), np.ones(2, bool))
    for form in (
        dates,
        dates.dt.date,
        pd.Series(["1970-01-03", None]),
        dates.dt.tz_localize("UTC"),
    ):
        np.testing.assert_array_equal(schema.encode(as_table(form.to_frame("d"))), [[2], [np.nan]])


def test_text_in_a_numeric_column_is_placed():
    schema = learn_schema(as_table(pd.DataFrame({"n": [1, 2]})), np.ones(2, bool))
    with pytest.raises(rung.RungError, match="'n'.*row 2 has 'two'"):
        schema.encode(as_table(pd.DataFrame({"n": ["1", "two"]})))


def test_every_form_of_costs():
    labels = Labels(tuple(ORDER), (True,) * 3, True)
    expected = [[0, 1, 1], [1, 0, 1], [5, 5, 0]]
    frame = pd.DataFrame(expected, ORDER, ORDER)
    polars = pl.DataFrame({"true": ORDER} | frame.to_dict("list"))
    for costs in ({"high": 5}, {"high": {"low": 5, "mid": 5}}, frame.iloc[::-1, ::-1], polars):
        np.testing.assert_array_equal(cost_matrix(costs, labels), expected)
    assert cost_matrix("absolute", labels)[0, 2] == 2 and cost_matrix("squared", labels)[0, 2] == 4
    for wrong in (np.array(expected), {"hihg": 5}, {"high": -1}, "linear"):
        with pytest.raises(rung.RungError, match="costs"):
            cost_matrix(wrong, labels)


def test_a_column_that_was_empty_is_ignored_whatever_it_holds_later():
    schema = learn_schema(as_table(pd.DataFrame({"e": [None, None]})), np.ones(2, bool))
    assert np.isnan(schema.encode(as_table(pd.DataFrame({"e": ["text", 3]})))).all()


def test_bins_from_pandas_are_ordered_labels():
    y = as_series(pd.cut([1, 12, 7], [0, 5, 10, 15]), "y")
    assert learn_labels(y, None, True).values == ("(0, 5]", "(5, 10]", "(10, 15]")
