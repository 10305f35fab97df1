"""Given times, every row is scored by a fit to earlier rows alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rung
from rung.analysis.cross_validation import forward_folds
from rung.core.data import Data
from rung.tables.periods import Timeline, time_order
from rung.tables.training import GivenRows
from simulations import verdicts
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
    cases = folds.predictions([folds.data.x[held > 0] for held in folds.held])
    assert (np.unique(cases.proba)[folds.periods.moment] == cases.proba[:, 0]).all()
    assert cases.weight.sum() == folds.held.sum()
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
    assert not quality.good and "500 cases in 5 periods" in quality.detail


def years(dead, seed=0, signal=0.0):
    """Six years of 300 rows. In the `dead` one, the inputs have only `signal` of their effect."""
    rng, year = np.random.default_rng(seed), np.repeat(np.arange(2019, 2025), 300)
    x = pd.DataFrame(rng.normal(size=(1800, 2)), columns=["a", "b"])
    score = np.where(year == dead, signal, 1) * (1.8 * x["a"] + x["b"])
    return x, 1 * (score + rng.logistic(size=1800) > 0), year


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dead", "answer", "good"),
    [
        (None, "Much better than the baseline.", True),
        (2022, "Much better than the baseline, except in 2022.", None),
        (2024, "Worse than the baseline in the latest period, 2024.", False),
    ],
)
def test_new_rows_are_judged_by_period(dead, answer, good, tmp_path):
    model = make("linear").fit(*years(None, seed=1)[:2])
    x, y, year = years(dead)
    quality, _, calibration, *_ = rung.write_report(model, x, y, tmp_path / "r.html", time=year)
    assert (quality.answer, quality.good) == (answer, good)
    assert ("latest period, 2024" in calibration.detail) == (dead == 2024)
    page = (tmp_path / "r.html").read_text()
    assert all(f"<td>{each}</td><td>300</td>" in page for each in range(2019, 2025))
    assert page.count("<td>worse</td>") == bool(dead)


def test_compare_shows_the_last_period():
    x, y, year = years(2024)
    table = rung.compare(x, y, models=["linear"], time=year).set_index("model")
    last = make("linear").fit(x[:1500], y[:1500]).predict_proba(x[1500:])[range(300), y[1500:]]
    assert table["last_log_loss"]["linear"] == pytest.approx(-np.log(last).mean(), abs=0.005)
    assert set(table["last_period"]) == {"2024"} and table["last_log_loss"].idxmin() == "baseline"


@pytest.mark.parametrize(
    ("design", "late"),
    [("stable, 24 months of 40", 0), ("last 3% dead", 1), ("last sixth dead, sampling weights", 1)],
)
def test_refits_find_a_late_failure_and_no_other(design, late):
    found = verdicts.periods(make("linear"), verdicts.HISTORIES[design], np.random.default_rng(0))
    assert found == {"a plain yes": 1 - late, "a late failure": late, "an earlier one": 0}


@pytest.mark.parametrize(
    ("time", "n_periods", "last"),
    [
        (pd.date_range("2018-01-01", "2024-12-31"), 7, "2024"),
        (pd.date_range("2022-01-01", "2024-12-31", tz="UTC"), 12, "2024Q4"),
        (pd.date_range("2024-01-01", "2024-12-31").strftime("%Y-%m"), 12, "2024-12"),
        (pd.period_range("2020-01", "2024-12", freq="M").astype(str), 20, "2024Q4"),
        (pd.date_range("2024-01-01", "2024-01-31"), 16, "2024-01-30 to 2024-01-31"),
        (np.arange(1990.0, 2025), 18, "2023 to 2024"),
        (pd.Categorical(["Feb", "Jan"], ["Jan", "Feb"], ordered=True), 2, "Feb"),
    ],
)
def test_periods_follow_the_calendar(time, n_periods, last):
    timeline = Timeline.of(pd.Series(time), np.ones(len(time), bool))
    periods = timeline.periods(timeline.moment)
    assert (len(periods.spans), periods.name(*periods.spans[-1])) == (n_periods, last)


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
