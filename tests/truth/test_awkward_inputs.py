"""Inputs that would mislead a model in silence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

import rung
from rung.core.features import usual_range
from tests.support import ESTIMATORS, ORDER, SHORT_RUNS, graded_table, make

X, Y = graded_table()
NEW, TRUTH = graded_table(600, seed=1)
BANDS = ["tiny", "small", "medium", "large", "huge"]
pytestmark = SHORT_RUNS


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_extreme_values_are_named_and_erase_no_column(name):
    clean = log_loss(TRUTH, make(name, ORDER).fit(X, Y).predict_proba(NEW))
    with pytest.warns(rung.RungWarning, match="'size' has extreme values: 40000, -999,"):
        model = make(name, ORDER).fit(X.assign(size=[-999, 4e4, *X["size"][2:]]), Y)
    if name != "regression":  # It fits the stated formula to the values as they are.
        assert log_loss(TRUTH, model.predict_proba(NEW)) < clean + 0.15


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=60))
def test_the_usual_range_holds_nine_values_in_ten(values):
    values = np.array(values)
    low, high = usual_range(values, np.ones(len(values)))
    assert np.mean((low <= values) & (values <= high)) >= 0.9 - 1e-9


def banded(n=400):
    rng = np.random.default_rng(0)
    codes = rng.choice([0, 1, 2, 4], n)
    x = pd.DataFrame({"band": pd.Categorical.from_codes(codes, BANDS, ordered=True)})
    return x, np.digitize(codes + rng.logistic(size=n) / 2, [1.2, 3])


@pytest.mark.parametrize("name", ["linear", "hme-linear", "gp", "ordinal-mars"])
def test_an_ordered_input_keeps_its_order(name):
    x, y = banded()
    model = make(name).fit(x, y)
    ranks = model.predict_table(pd.DataFrame({"band": BANDS}))["expected_rank"]
    assert (np.diff(ranks) > 0.05).all()
    assert rung.effects(model, x)["value"].unique().tolist() == [*BANDS[:3], "huge"]
    if name == "linear":
        assert model.odds_ratios()["change"].tolist() == [f"{b} vs tiny" for b in BANDS[1:]]
    if name == "ordinal-mars":
        terms = " ".join(rung.mars_terms(model)["term"])
        assert "rank of band" in terms or "[band is above" in terms


def test_a_parquet_file_gives_its_inputs_their_order(rung_command):
    x, y = banded()
    x.assign(y=y).to_parquet("bands.parquet")
    assert rung_command("fit bands.parquet --target y --model linear --report r.html").status == 0
    assert "from low to high: &#39;tiny&#39;, &#39;small" in Path("r.html").read_text()


def test_a_rare_category_is_less_sure_than_a_common_one():
    rng = np.random.default_rng(0)
    codes = np.append(np.arange(300).repeat(4), [0] * 300)
    effect = np.append(0, rng.normal(size=299))
    x = pd.DataFrame({"town": [f"t{code}" for code in codes]})
    model = make("linear").fit(x, effect[codes] + rng.logistic(size=len(codes)) > 0)
    table = model.predict_table(pd.DataFrame({"town": [f"t{code}" for code in range(300)]}))
    width = table["high_True"] - table["low_True"]
    assert width[1:].median() > 2 * width[0]
    assert np.corrcoef(table["p_True"][150:], effect[150:])[0, 1] > 0.5


def test_a_number_as_a_column_name_is_matched():
    x = X.rename(columns={"size": 2024})
    model = make("linear", ORDER).fit(x, Y)
    assert (model.predict(x.iloc[:, ::-1]) == model.predict(x)).all()


def test_a_value_missing_only_at_scoring_gets_a_warning():
    model = make("linear", ORDER).fit(X, Y)
    model.predict(X.assign(noise=np.nan))
    with pytest.warns(rung.RungWarning, match="'size' has missing values, but had none"):
        model.predict(X.assign(size=np.nan))


def test_a_skipped_score_gets_a_warning():
    true, predicted = [1, 1, 5], [1, 2, 2]
    with pytest.warns(rung.RungWarning, match="have gaps"):
        rung.metrics.mean_absolute_error(true, predicted)
    assert rung.metrics.mean_absolute_error(true, predicted, order=[1, 2, 3, 4, 5]) == 4 / 3


def test_the_error_for_a_missing_order_suggests_no_order():
    with pytest.raises(rung.RungError) as caught:
        rung.OrdinalLinear().fit(X, Y)
    assert "order=['high'" not in str(caught.value) and "order=" in str(caught.value)
