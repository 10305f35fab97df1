"""Drift is found where it is, and seldom where it is not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rung
from rung.core.stability import MISSING, MOST_EDGES, Bins, TwoSamples
from rung.models.committees.boosted import BoostedModel
from rung.models.stack.members import Member
from tests.support import ORDER, SHORT_RUNS, expecting, graded_table, make

X, Y = graded_table(1000)
NEW = graded_table(500, seed=1)[0]


@pytest.fixture(scope="module")
def model():
    return make("linear", ORDER).fit(X, Y)


def moved(model, x, weight=None):
    return rung.drift(model, x, weight).query("drifted").set_index("input")


def test_the_index_is_that_of_the_training_tenths(model):
    edges = np.quantile(X["size"], np.arange(1, 10) / 10)
    now = np.bincount(np.digitize(NEW["size"] + 1, edges)) / len(NEW)
    table = moved(model, NEW.assign(size=NEW["size"] + 1))
    assert list(table.index) == ["(predictions)", "size"]
    assert table["psi"]["size"] == pytest.approx((now - 0.1) @ np.log(now / 0.1), rel=0.01)
    assert "higher values" in table["change"]["size"]
    assert rung.drift(model, X)["psi"].max() < 1e-9


def test_new_categories_and_gaps_are_told_apart(model):
    region = NEW["region"].mask(NEW.index < 50, "west")
    table = moved(model, NEW.assign(region=region, noise=NEW["noise"].mask(NEW.index < 100)))
    assert set(table.index) == {"region", "noise"}
    assert table.loc["region", ["new_categories", "missing_now"]].tolist() == [0.1, 0]
    assert "'west'" in table["change"]["region"] and "% missing" in table["change"]["noise"]
    assert table["missing_before"]["noise"] == pytest.approx(X["noise"].isna().mean())


def test_groups_blind_it_only_to_inputs_that_go_by_group():
    site = np.arange(len(X)) % 5
    model = make("linear", ORDER).fit(X.assign(height=site), Y, groups=site)
    table = rung.drift(model, NEW.assign(size=NEW["size"] + 1, height=4)).set_index("input")
    assert table["drifted"]["size"] and not table["drifted"]["height"]
    assert "too few cases or groups" in table["change"]["height"]


def test_a_collapse_of_many_categories_and_values_beyond_the_range_are_seen():
    rng = np.random.default_rng(0)
    x = X.assign(town=[f"t{n}" for n in rng.integers(90, size=len(X))], item=X.index % 5)
    changed = x.assign(town="t7", item=x["item"].replace(4, 99))
    table = moved(make("linear", ORDER).fit(x, Y), changed)
    assert set(table.index) == {"town", "item"} and "'t7' at 100.0%" in table["change"]["town"]


@expecting("Column")
@pytest.mark.parametrize(("n_shops", "group_size"), [(50, 1), (600, 1), (50, 5)])
def test_half_of_many_categories_vanishing_is_seen_after_saving(n_shops, group_size, tmp_path):
    rng, group = np.random.default_rng(0), np.arange(3000) // group_size

    def table(n_open):
        codes = rng.integers(n_open, size=len(group))[group]
        return pd.DataFrame({"shop": [f"s{code:03}" for code in codes]})

    groups = group if group_size > 1 else None
    rung.OrdinalLinear().fit(table(n_shops), group % 2, groups=groups).save(tmp_path / "m.rung")
    model = rung.load(tmp_path / "m.rung")
    fresh, halved = (rung.drift(model, table(n)).iloc[1] for n in (n_shops, n_shops // 2))
    assert halved["drifted"] and halved["psi"] > 0.25 and "categories absent" in halved["change"]
    assert not fresh["drifted"] and fresh["psi"] < 0.25


@pytest.mark.slow
@pytest.mark.parametrize("fewest", [1, 3])
@pytest.mark.parametrize(("n_bins", "n_then", "n_now"), [(40, 5000, 2000), (400, 600, 150)])
def test_what_chance_gives_is_that_of_simulated_samples(n_bins, n_then, n_now, fewest):
    rng, shares = np.random.default_rng(0), np.append(1 / np.arange(5, n_bins + 5), 0)
    pairs = [
        TwoSamples(*rng.multinomial([n_then, n_now], shares / shares.sum()), fewest)
        for _ in range(100)
    ]
    found = np.mean([each.index() for each in pairs])
    assert found == pytest.approx(np.mean([each.chance_index() for each in pairs]), rel=0.07)
    p_values = np.array([each.p_value() for each in pairs])
    assert np.mean(p_values < 0.1) <= 0.1 and np.mean(p_values < 0.9) > 0.1


def risks(rng, n_rows, shift=0.0):
    return pd.DataFrame(rng.normal(shift, 1, (n_rows, 4)), columns=list("abcd"))


@pytest.mark.parametrize(
    ("name", "cuts"),
    [("linear", [2.8]), ("multinomial", [5.6]), ("multinomial", [0, 3]), ("linear", range(-4, 5))],
)
def test_a_predicted_rate_that_moves_is_marked_though_its_index_is_small(name, cuts):
    rng = np.random.default_rng(0)
    x = risks(rng, 3000)
    model = make(name).fit(x, np.digitize(x.sum(axis=1) + rng.logistic(size=len(x)), cuts))
    for shift in (0.15, -0.15):
        table = moved(model, risks(rng, 3000, shift))
        assert list(table.index) == ["(predictions)"] and table["psi"].item() < 0.1
        assert "mean probability of" in table["change"].item()
    # However clear it is, a slight move does not count.
    assert moved(model, pd.concat([x + 0.03] * 10)).empty


def test_fresh_rows_are_set_against_what_a_flexible_model_says_of_left_out_ones(monkeypatch):
    members = {"boosted": Member(BoostedModel())}
    monkeypatch.setattr("rung.models.stack.model.default_members", lambda *_: members)
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(11_000, 12))).add_prefix("v")
    y = x[:1000].sum(axis=1) > 4
    stack = rung.StackClassifier(random_state=0).fit(x[:1000], y)
    assert stack.predict_proba(x[1000:])[:, 1].mean() < 0.75 * y.mean()
    assert moved(stack, x[1000:]).empty


@expecting("Column")
def test_a_file_of_format_7_still_shows_drift():
    folder = Path(__file__).parents[1] / "fixtures" / "format-7"
    model = rung.load(folder / "linear.rung")
    assert moved(model, NEW).empty
    assert list(moved(model, NEW.assign(size=NEW["size"] + 2)).index) == ["(predictions)", "size"]


def test_counts_are_repeats_and_sampling_weights_are_not():
    counts = 1 + 5 * (X["size"] > 0)
    counted = make("linear", ORDER, weighting="counts").fit(X, Y, counts)
    assert "size" in moved(counted, X, 1).index and moved(counted, X, counts).empty
    survey = make("linear", ORDER).fit(X, Y, counts / 7)
    assert moved(survey, X).empty and moved(survey, X, 1000 * counts).empty


@pytest.mark.slow
@expecting("Column", "The rows do not")
@pytest.mark.parametrize(("n_rows", "group_size"), [(40, 1), (400, 1), (400, 10)])
def test_fresh_samples_are_seldom_marked(n_rows, group_size):
    rng, marked = np.random.default_rng(0), []

    def table(n):
        columns = {"a": rng.normal(size=n), "b": rng.poisson(0.3, n) * 1.0}
        columns |= {"c": np.char.add("c", rng.integers(60, size=n).astype(str))}
        columns["a"][rng.random(n) < 0.1] = np.nan
        return pd.DataFrame(columns).iloc[np.arange(n) // group_size]

    for _ in range(12):
        y, groups = rng.integers(2, size=n_rows), np.arange(n_rows) // group_size
        model = rung.OrdinalLinear(prior_scale=0.1).fit(table(n_rows), y, groups=groups)
        marked += [len(moved(model, table(n))) > 0 for n in (1, 3, 10, 30, 100, 1000) * 2]
    assert np.mean(marked) <= 0.05


@SHORT_RUNS
def test_a_stack_that_remembers_its_rows_does_not_see_drift_in_fresh_ones():
    stack = rung.StackClassifier(effort=1e-3, random_state=0).fit(X[:300], Y[:300] == "high")
    assert rung.drift(stack, NEW)["psi"][0] < 0.02


@given(st.lists(st.floats(allow_infinity=False) | st.sampled_from([0.0, 1.0]), min_size=1))
def test_any_numbers_fall_into_bins_in_their_order(values):
    x = np.sort(values)[:, None]
    bins = Bins.of(x, np.ones(len(x)), np.zeros(1, int))
    bins.check(np.zeros(1, int))
    codes = bins.codes(0, x[:, 0])
    assert (np.diff(codes) >= 0).all() and (codes[codes != MISSING] <= MOST_EDGES).all()
    assert ((codes == MISSING) == np.isnan(x[:, 0])).all()


@pytest.mark.slow
def test_a_report_has_the_section_only_for_new_rows(model, tmp_path):
    x, y = graded_table(200, seed=2)
    page = tmp_path / "r.html"
    findings = rung.write_report(model, x.assign(size=x["size"] + 1), y, page)
    assert findings[-1].answer == "Drift was found in: the predictions, size."
    assert len(rung.write_report(model, x, y, page)) == 4 and "No drift" in page.read_text()
    rung.write_report(model, X, Y, page)
    assert 'id="drift"' not in page.read_text()
