"""Given times, every row is scored by a fit to earlier rows alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rung
from rung.core.data import Data
from rung.tables.times import time_order
from rung.tables.training import GivenRows
from rung.validation.folds import forward_folds
from tests.support import ORDER, SHORT, expecting, graded_table, make


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 9)), min_size=2), st.integers(2, 6))
def test_folds_train_on_all_that_is_earlier_and_nothing_else(rows, n_folds):
    time, weight = np.array([*rows, (20, 10), (21, 1)], float).T
    data = Data(time[:, None], np.arange(len(time)) % 2, weight, np.zeros(1, int), 2)
    folds = forward_folds(GivenRows(data, np.ones(len(time), bool)), time, n_folds)
    assert 1 <= len(folds.held) <= n_folds
    for fold, held in enumerate(folds.held):
        start, training = folds.data.x[held > 0].min(), folds.training(fold)
        assert training.x.max() < start and training.weight.sum() == weight[time < start].sum()
    assert folds.training(0).weight.sum() + folds.held.sum() == weight.sum()


def test_a_relation_that_turns_round_fools_only_shuffled_folds(tmp_path):
    rng = np.random.default_rng(0)
    year = rng.permutation(np.repeat(np.arange(2018, 2024), 100))
    x = pd.DataFrame({"year": year.astype(str), "a": rng.normal(size=600)})
    x["year"] = "y" + x["year"]
    y = np.digitize(3 * (year % 2) + rng.logistic(size=600), [0.5, 2.5])
    for time in (None, year):
        table = rung.compare(x, y, models=["linear"], time=time).set_index("model")["log_loss"]
        assert (table["linear"] < 0.9) == (time is None)
    model = make("linear").fit(x, y)
    quality = rung.write_report(model, x, y, tmp_path / "r.html", time=year)[0]
    assert not quality.good and "500 cases scored by 5 fits" in quality.detail


@expecting("OrdinalMARS did not converge")
def test_early_periods_may_lack_labels():
    x, y = graded_table(90)
    models = ["linear", "hme", "gp", rung.OrdinalMARS(**SHORT)]
    table = rung.compare(x, y, order=ORDER, models=models, time=rung.to_ranks(y, ORDER))
    assert np.isfinite(table["log_loss"]).all()


@pytest.mark.parametrize(
    "time",
    [
        [2024, 1999, 2025],
        ["2024-03", "2023-11", "2024-10"],
        ["2024Q1", "2023-Q4", "2024 Q2"],
        pd.to_datetime(["2024-01-02", "2024-01-01", "2024-02-01"]),
        pd.PeriodIndex(["2024Q1", "2023Q4", "2024Q2"], freq="Q").to_series(),
        pd.Series(pd.Categorical(["Feb", "Jan", "Mar"], ["Jan", "Feb", "Mar"], ordered=True)),
    ],
)
def test_times_as_users_hold_them(time):
    assert np.argsort(time_order(time, np.ones(3, bool))).tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (["May", "June"] * 15, "place in time is not known"),
        ([1, None] * 15, "Row 2 has no"),
        ([7] * 30, "Fewer than 10"),
        ([6] + [7] * 29, "Fewer than 10"),
        ([2020.1, 2020.2, 2020.11] * 10, "a point and a month"),
        ([1, 2], "time"),
    ],
)
def test_unusable_times_are_refused(time, message):
    with pytest.raises(rung.RungError, match=message):
        rung.compare(*graded_table(30), order=ORDER, models=["linear"], time=time)
