"""One table gives one fit, whatever holds it, and text in a frame is read as a file's is."""

import datetime
import warnings
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import rung
from rung.fitted import as_fitted
from rung.tables.frames import as_series, as_table
from rung.tables.schema import learn_schema
from rung.tables.training import encode_training
from tests.support import ORDER, expecting

pytestmark = pytest.mark.usefixtures("without_sets")
N_ROWS = 45
START = datetime.datetime(2020, 3, 1)
# Each kind's Arrow type, and its value for a whole number.
KINDS = {
    "double": (pa.float64(), lambda n: n / 7),
    "single": (pa.float32(), lambda n: n / 10),
    "whole": (pa.int64(), lambda n: 3 * n),
    "decimal": (pa.decimal128(6, 2), lambda n: Decimal(n) / 4),
    "truth": (pa.bool_(), lambda n: n % 2 == 0),
    "text": (pa.string(), lambda n: ["north", "NA", "south"][n % 3]),
    "numerals": (pa.string(), lambda n: str(n / 4)),
    "mostly digits": (pa.string(), lambda n: ["2", "3", "4", "5more"][n % 4]),
    "category": (pa.dictionary(pa.int8(), pa.string()), lambda n: "312"[n % 3]),
    "scale": (pa.dictionary(pa.int8(), pa.string(), ordered=True), lambda n: ORDER[n % 3]),
    "date": (pa.date32(), lambda n: (START + datetime.timedelta(40 * n)).date()),
    "stamp": (pa.timestamp("us"), lambda n: START + datetime.timedelta(hours=7 * n)),
    "zoned": (pa.timestamp("us", "Asia/Tokyo"), lambda n: START + datetime.timedelta(hours=n)),
    "time": (pa.time64("us"), lambda n: datetime.time(n, 30)),
    "duration": (pa.duration("us"), lambda n: datetime.timedelta(hours=5 * n)),
}


def arrow_column(kind, numbers):
    arrow_type, value = KINDS[kind]
    if kind != "scale":
        return pa.array([None if n is None else value(n) for n in numbers], arrow_type)
    codes = pa.array([None if n is None else n % 3 for n in numbers], pa.int8())
    return pa.DictionaryArray.from_arrays(codes, ORDER, ordered=True)


def holders(table):
    numpy_backed, arrow_backed = table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype)
    scales = [field.name for field in table.schema if getattr(field.type, "ordered", False)]
    yield "pandas", numpy_backed
    yield "nullable", numpy_backed.convert_dtypes(convert_integer=False)
    yield "pandas on Arrow", arrow_backed
    yield "Arrow", pa.concat_tables([table[:20], table[20:]])
    yield "Polars", pl.from_arrow(table).cast(dict.fromkeys(scales, pl.Enum(ORDER)))
    yield "Dask", dd.from_pandas(numpy_backed, 3)
    yield "Dask on Arrow", dd.from_pandas(arrow_backed, 3)


def assert_one_fit(table):
    fits, names = {}, table.column_names[:-1]
    with warnings.catch_warnings(action="ignore"), dask.config.set(scheduler="sync"):
        for name, frame in holders(table):
            x = frame.select(names) if name == "Arrow" else frame[names]
            model = rung.OrdinalLinear(prior_scale=1.0, random_state=0).fit(x, frame["y"])
            columns = [(c.kind, c.categories, c.ordered) for c in as_fitted(model).schema.columns]
            fits[name] = columns, list(model.levels_), np.asarray(model.predict_proba(x))
    for name, (*schema, p) in fits.items():
        assert schema == list(fits["pandas"][:2]), name
        np.testing.assert_allclose(p, fits["pandas"][2], atol=1e-5, err_msg=name)
    return fits["pandas"]


def drawn_table(kinds, seed, share_missing):
    rng = np.random.default_rng(seed)
    columns = {}
    for kind in kinds:
        numbers = np.sort(rng.integers(0, 12, N_ROWS))[:: rng.choice([1, -1])]
        numbers = (
            rng.permutation(numbers) if columns else numbers
        )  # Partitions differ in the first.
        gaps = rng.random(N_ROWS) < share_missing
        columns[kind] = arrow_column(kind, np.where(gaps, None, numbers).tolist())
    return pa.table(columns | {"y": arrow_column("scale", rng.permutation(N_ROWS).tolist())})


def test_each_type_is_of_its_kind_whatever_holds_it():
    columns, levels, _ = assert_one_fit(drawn_table(KINDS, 0, 0.1))
    found = dict(zip(KINDS, columns, strict=True))
    assert levels == ORDER and found["scale"] == ("category", tuple(ORDER), True)
    of_kind = {kind: {n for n in found if found[n][0] == kind} for kind in ("category", "date")}
    assert of_kind["category"] == {"text", "mostly digits", "category", "scale"}
    assert of_kind["date"] == {"date", "stamp", "zoned"}


@pytest.mark.slow
@pytest.mark.libraries
@settings(max_examples=8)
@given(
    st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=3, unique=True),
    st.integers(0, 99),
    st.sampled_from([0, 0.2]),
)
def test_one_table_gives_one_fit(kinds, seed, share_missing):
    assert_one_fit(drawn_table(kinds, seed, share_missing))


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ([f"{n}.200" for n in range(1, 26)], ["1.300,5", "2,5"]),
        ([f"{n},200" for n in range(1, 26)], ["1,300,000", "2,500"]),
        ([f"{n}.5" for n in range(25)], ["3", "NA"]),
        ([str(n) for n in range(100, 125)], ["007", "008"]),
        (["1.1", "1.2"], ["1.10", "1.11"]),
    ],
)
def test_later_partitions_settle_what_text_means(early, late):
    texts = np.concatenate([np.resize(early, 75), np.resize(late, 75)])
    assert_one_fit(pa.table({"a": texts, "y": np.random.default_rng(0).integers(0, 3, 150)}))


def test_a_null_in_a_dictionary_is_a_gap_wherever_it_is_kept():
    for encoding in ("mask", "encode"):
        array = pa.array(["b", None, "a"]).dictionary_encode(encoding)
        for y in (
            array,
            pa.chunked_array([array]),
            pd.Series(array, dtype=pd.ArrowDtype(array.type)),
        ):
            assert as_series(y, "y").isna().tolist() == [False, True, False]
            with pytest.raises(rung.RungError, match="missing.*row 2"):
                rung.LinearClassifier().fit([[1], [2], [3]], y)


def learnt(texts):
    table = as_table(pd.DataFrame({"a": texts}))
    schema = learn_schema(table, np.ones(len(texts), bool))
    return schema.columns[0], schema.encode(table, quiet=True)[:, 0]


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1.5", " 2", "", "NA", "nan", "None", "-"], [1.5, 2, *[np.nan] * 5]),
        (["18", "40", "7.0"], [18, 40, 7]),
        (["$1,200.50", "($3)", "7"], [1200.5, -3, 7]),
        (["$1,200", "$900"], [1200, 900]),
        (["1970-01-02", "9999-12-31"], [1, 2_932_896]),
        (["1,5", "1.200,25"], [1.5, 1200.25]),
        (["5%", "12.5 %", "0"], [0.05, 0.125, 0]),
        (["True", "false", None], [1, 0, np.nan]),
        (["1970-01-03", "n/a"], [2, np.nan]),
        (["06:00:00", "1 day, 12:00:00"], [0.25, 1.5]),
        ([1.5, "2.5"], [1.5, 2.5]),
    ],
)
def test_text_is_read_as_a_file_would_be(texts, numbers):
    column, values = learnt(texts)
    assert column.kind != "category"
    np.testing.assert_array_equal(values, numbers)


@pytest.mark.parametrize(
    "texts",
    [
        ["007", "123"],
        ["1", "1-", "2+", "2"],
        ["1,2,3", "2"],
        ["1.1", "1.10"],
        ["1_000", "2_000"],
        ["2", "3", "5more", "5more"],
        pd.Categorical(["1", "2"]),
    ],
)
def test_digits_that_are_labels(texts):
    assert learnt(texts)[0].categories == tuple(sorted(set(texts)))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["1", "2", "3", "about 4"], "'about 4' among numbers.*astype"),
        ([*map(str, range(30)), "250.1", "250.10"], "'250.1', '250.10'.*become one"),
        (["1,234", "2"], "'1,234'.*decimals or thousands"),
    ],
)
def test_text_that_can_be_read_two_ways(texts, message):
    with pytest.raises(rung.RungError, match=message):
        learnt(texts)


@given(st.lists(st.floats(allow_infinity=False), min_size=1, max_size=9))
def test_any_numbers_come_back_from_their_text(numbers):
    numbers = [*np.linspace(0.1, 0.2, 25), *numbers]
    np.testing.assert_array_equal(learnt(list(map(str, numbers)))[1], numbers)


def test_scoring_follows_how_training_wrote_its_numbers():
    for training, expected in ((["1.200,5", "3"], 2500), (["1200.5", "3"], 2.5)):
        assert learnt(training)[0].encode(pd.Series(["2.500"]))[0] == [expected]
    with pytest.raises(rung.RungError, match="row 1 has '5%'"):
        learnt([5, 70])[0].encode(pd.Series(["5%"]))


def test_a_pipeline_gets_its_text_back_as_text():
    x = pd.DataFrame({"ward": np.tile(["1", "2", "5"], 30)})
    y = np.random.default_rng(0).random(90) < np.tile([0.1, 0.9, 0.5], 30)
    steps = make_column_transformer((OneHotEncoder(), ["ward"]))
    model = make_pipeline(steps, rung.OrdinalLinear(random_state=0)).fit(x, y)
    assert set(rung.effects(model, x)["value"]) == {"1", "2", "5"}


def test_no_answer_is_no_step_of_an_ordered_categorical():
    scale = pd.CategoricalDtype([*ORDER, "Refused", "Don't know"], ordered=True)
    x = pd.DataFrame({"q": pd.Series([*ORDER, "Refused"] * 3, dtype=scale)})
    y = pd.Series(ORDER * 4, dtype=scale)
    training = encode_training(x, y, None, None, True)
    assert training.schema.columns[0].categories == training.labels.values == tuple(ORDER)
    assert "'Refused' is no step" in training.origin.notices[0]
    encoded = training.schema.encode(as_table(x[:4]))
    np.testing.assert_array_equal(encoded[:, 0], [0, 1, 2, np.nan])
    with pytest.raises(rung.RungError, match="'Refused'.*Remove those rows.*order="):
        encode_training(x, x["q"], None, None, True)
    assert len(encode_training(x, x["q"], None, [*ORDER, "Refused"], True).labels.values) == 4


@expecting("Column 'x' gives the target away")
def test_one_index_in_two_orders_is_an_error_whose_cures_work():
    x = pd.DataFrame({"x": np.random.default_rng(0).normal(size=60)})
    y, model = x["x"] > 0, rung.OrdinalLinear(random_state=0)
    for call in (model.fit, model.score, lambda *given: rung.compare(*given, models=["linear"])):
        with pytest.raises(rung.RungError, match=r"y\.loc\[X\.index\]"):
            call(x.sort_values("x"), y)
    x = x.sort_values("x")
    assert model.fit(x, y.loc[x.index]).score(x, y.loc[x.index].to_numpy()) > 0.95


def test_half_stars_can_be_scored():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(150, 1)), rng.random(150)
    y = 1 + np.digitize(3 * x[:, 0] + rng.logistic(size=150), [-1, 1]) / 2
    model = rung.OrdinalLinear(random_state=0).fit(x, y)
    assert model.score(x, y, weight) == np.average(model.predict(x) == y, weights=weight)
    assert cross_val_score(model, x, y, error_score="raise").mean() > 0.6


def test_compare_names_its_option_for_labels_with_no_order():
    with pytest.raises(rung.RungError, match="unordered=True"):
        rung.compare([[1], [2], [3]], ["cat", "dog", "cat"])


def test_what_holds_for_many_columns_is_one_warning_with_a_cure_in_python():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({f"q{n}": rng.choice([1, 2, 3, 4, 5, 9], 200) for n in range(22)})
    y, model = rng.integers(0, 3, 200), rung.OrdinalLinear(prior_scale=0.1)
    with pytest.warns(rung.RungWarning, match="'q0'.*'q21' have '9'") as caught:
        model.fit(x, y)
    (message,) = (str(each.message) for each in caught)
    cured = eval(message[message.index("X.replace") : -1], {"X": x, "np": np})
    assert "--" not in message and cured.max(axis=None) == 5
    with pytest.warns(rung.RungWarning, match="'q0' has missing.*Likewise 'q1'.*'q21'") as caught:
        model.predict(cured)
    assert len(caught) == 1
