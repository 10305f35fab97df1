"""Rare values, identifiers and free text, and sparse input."""

import warnings
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import rung
from rung.fitted import as_fitted
from rung.tables.frames import as_table
from rung.tables.training import encode_training
from rung.tables.written import Written, as_attrs
from tests.privacy.marked import NUMBERS, people
from tests.privacy.test_promise import page_text
from tests.support import ORDER, expecting

X, Y = people()
pytestmark = pytest.mark.usefixtures("without_sets")


def column_of(values, name="v", weight=None, groups=None, weighting="auto"):
    x, y = pd.DataFrame({name: values}), np.arange(len(values)) % 2
    return encode_training(x, y, weight, None, True, groups, weighting).schema.columns[0]


@given(
    st.lists(st.tuples(st.integers(-1, 25), st.integers(0, 8)), min_size=30, max_size=150),
    st.booleans(),
)
def test_among_many_categories_just_those_of_three_rows_or_groups_are_kept(pairs, grouped):
    values = [None if code < 0 else "(rare)" if code == 0 else f"v{code}" for code, _ in pairs]
    groups = [group for _, group in pairs] if grouped else list(range(len(pairs)))
    x = pd.DataFrame({"v": values})
    training = encode_training(x, np.arange(len(x)) % 2, None, None, True, groups)
    column = training.schema.columns[0]
    holders = Counter(v for v, _ in set(zip(values, groups, strict=True)) if v is not None)
    common = {value for value, n in holders.items() if n >= 3 or len(holders) <= 10}
    if column.left_out:
        assert sum(v in common for v in values) <= 0.1 * x["v"].count()
    else:
        assert {*column.categories} - {"(rare)"} == common - {"(rare)"}
    # A later table is encoded as the training rows were.
    encoded = training.schema.encode(as_table(x), quiet=True)[:, 0]
    trained = np.repeat(training.data.x[:, 0], training.data.weight.astype(int))
    np.testing.assert_array_equal(np.sort(encoded), np.sort(trained))


def test_counts_are_cases_and_sampling_weights_are_not():
    towns = [f"t{i % 12}" for i in range(48)] + ["lone"]
    assert "lone" in column_of(towns, weight=np.full(49, 5), weighting="counts").categories
    assert "lone" not in column_of(towns, weight=np.arange(1, 50), weighting="sampling").categories


def test_a_short_list_keeps_its_rare_options_but_not_a_sentence():
    sentence = "Other: I look after my sister Jane at weekends"
    assert column_of(["no", "yes"] * 9 + ["maybe", sentence]).categories == (
        "maybe",
        "no",
        "yes",
        "(rare)",
    )


@pytest.mark.parametrize(
    ("name", "values", "left_out"),
    [
        ("customer_id", np.arange(40) * 7, True),
        ("Unnamed: 0", np.arange(40), True),
        ("store_id", np.arange(100) % 25, False),
        ("price index", np.arange(40) * 7, False),
        ("dose", np.arange(40), False),
        ("surname", [f"n{i // 2}" for i in range(40)], True),
        ("mail", [f"n{i}@x" for i in range(100_001)], True),
    ],
)
def test_what_is_an_identifier(name, values, left_out):
    assert column_of(values, name).left_out == left_out


@pytest.mark.parametrize(("name", "noticed"), [("row_index", True), ("dose", False)])
def test_a_name_too_weak_to_leave_a_column_out_still_brings_the_notice(name, noticed):
    x = pd.DataFrame({name: np.arange(40) * 7})
    training = encode_training(x, np.arange(40) % 2, None, None, False)
    assert not training.schema.columns[0].left_out
    assert (f"{name!r} looks like an identifier" in " ".join(training.origin.notices)) == noticed


def test_an_order_keeps_a_scale_but_not_a_list_of_names():
    def ordered(categories, n_common):
        values = categories[:n_common] * 4 + categories[n_common:-1]
        return column_of(pd.Categorical(values, categories, ordered=True))

    names = [f"{first}{last}son" for first in "ABCDEFGH" for last in "aeiou"]
    assert ordered(names[:20], 5).categories == tuple(names[:20])
    assert len(ordered([f"{age} to {age + 1}" for age in range(40)], 20).categories) == 40
    assert ordered(names, 20).categories == (*names[:20], "(rare)")
    assert ordered(names, 39).categories == tuple(names[:39])
    assert ordered(names, 0).left_out


def test_the_value_labels_of_rare_categories_go_too():
    x = X[["town", "name"]].copy()
    codes = {name: tuple((str(i), v) for i, v in enumerate(x[name].unique())) for name in x}
    x.attrs = as_attrs({name: Written(codes=codes[name], captions=("Where?",)) for name in x})
    schema = encode_training(x, Y, None, ORDER, True).schema
    assert "secret" not in repr(schema) and ("4", "town 8") in schema.columns[0].written.codes


def test_the_notices_say_what_was_left_out_and_a_later_table_needs_none_of_it():
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = rung.OrdinalLinear(order=ORDER, random_state=0).fit(X, Y)
    names, text = (str(each.message) for each in caught)
    assert "'name'" in names and "'patient_id'" in names and "'note'" in text and "pipeline" in text
    used = X[[*NUMBERS, "town"]]
    np.testing.assert_array_equal(model.predict_proba(used), model.predict_proba(X))
    with pytest.warns(rung.RungWarning, match="one rare category: 'Atlantis'"):
        new = model.predict_proba(used[:2].assign(town="Atlantis"))
    np.testing.assert_array_equal(new, model.predict_proba(used)[:2])


@expecting("Column .* is left out", "A fit to a Dask DataFrame takes")
@pytest.mark.parametrize("grouped", [False, True])
def test_a_dask_frame_is_screened_as_one_in_memory(grouped):
    import dask.dataframe as dd

    frame = X.drop(columns="patient_id").assign(
        grade=Y, home=X.index.where(X["town"] != "town 3", 0)
    )
    parts = dd.from_pandas(frame.sample(frac=1, random_state=0, ignore_index=True), npartitions=4)
    lazy, whole = (
        as_fitted(
            rung.OrdinalLinear(order=ORDER).fit(
                t.drop(columns=["grade", "home"]), t["grade"], groups=t["home"] if grouped else None
            )
        ).schema
        for t in (parts, frame)
    )
    assert lazy == whole and "secret" not in repr(lazy) and ("town 3" in repr(lazy)) != grouped


def test_rare_values_raise_no_false_drift_and_a_flood_of_new_ones_does():
    rng = np.random.default_rng(0)

    def shops(n_rows, prefix="s"):
        return pd.DataFrame({"shop": [f"{prefix}{i}" for i in rng.integers(90, size=n_rows)]})

    warnings.simplefilter("ignore", rung.RungWarning)
    models = [rung.OrdinalLinear().fit(shops(300), np.arange(300) % 2) for _ in range(8)]
    assert sum(rung.drift(m, shops(1000))["drifted"][1] for m in models for _ in range(3)) <= 1
    flooded = rung.drift(models[0], pd.concat([shops(500), shops(500, "new")])).iloc[1]
    assert flooded["drifted"] and "in new or rare categories" in flooded["change"]


def test_a_sparse_table_is_fitted_and_explained_as_a_dense_one():
    dense = X[NUMBERS].to_numpy() * (np.random.default_rng(0).random((len(X), 3)) < 0.6)
    ours, plain = (
        rung.OrdinalLinear(order=ORDER, random_state=0).fit(x, Y)
        for x in (sparse.csr_array(dense), dense)
    )
    for kind, n in product((sparse.coo_matrix, sparse.dok_array), (1, 20)):
        rows = kind(dense[:n])
        pd.testing.assert_frame_equal(ours.predict_table(rows), plain.predict_table(dense[:n]))
        pd.testing.assert_frame_equal(rung.reasons(ours, rows), rung.reasons(plain, dense[:n]))
    with pytest.raises(rung.RungError, match="max_features"):
        ours.fit(sparse.eye(len(Y), 10**6), Y)


def test_the_report_of_a_pipeline_for_text_quotes_no_note(tmp_path):
    words = Y.map({"low": "calm", "mid": "unsure", "high": "angry"})
    x = X[["income"]].assign(
        note=words
        + " "
        + X["note"].str.replace("secret", "bill")
        + [f" secret{i}" for i in X.index]
    )
    steps = make_column_transformer(
        (TfidfVectorizer(min_df=5), "note"), remainder="passthrough", sparse_threshold=1
    )
    pipeline = make_pipeline(
        steps, rung.OrdinalLinear(order=ORDER, prior_scale=0.3, random_state=0)
    )
    warnings.simplefilter("ignore", rung.RungWarning)
    findings = rung.write_report(pipeline.fit(x, Y), x, Y, tmp_path / "r.html")
    assert "note" in findings[3].answer and "secret" not in page_text(tmp_path / "r.html")
