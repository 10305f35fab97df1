"""An adjusted model is right for the new population, and is a whole model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rung
from rung.fitted import as_fitted
from rung.models.recalibration import Adjustment
from simulations.watching import Book, resampled
from tests.support import assert_covers, expecting, graded_table

FIXTURES = Path(__file__).parents[1] / "fixtures"
BOOK = Book(3000)
OLD = BOOK.draw(np.random.default_rng(0))
# The population has moved up, and its inputs say less.
CHANGE = (1.0, 0.6)
RECENT, LATER = (BOOK.draw(np.random.default_rng(seed), *CHANGE) for seed in (1, 2))


@pytest.fixture(scope="module")
def model():
    return rung.OrdinalLinear(monotone={"a": 1}).fit(OLD["X"], OLD["y"])


def covered(model, x, y):
    return model.predict_set(x)[np.arange(len(y)), y].mean()


def width(model):
    table = model.predict_table(LATER["X"][:20])
    return (table["high_4"] - table["low_4"]).mean()


def test_recent_rows_restore_the_probabilities_sets_and_scores(model, tmp_path):
    x, y = LATER["X"], LATER["y"]
    before = model.predict_proba(x[:5])
    rung.recalibrate(model, RECENT["X"], RECENT["y"]).save(tmp_path / "m.rung")
    new = rung.OrdinalLinear.load(tmp_path / "m.rung")
    np.testing.assert_array_equal(model.predict_proba(x[:5]), before)
    assert np.abs(new.predict_proba(x) - BOOK.predict_proba(x, *CHANGE)).mean() < 0.01
    assert covered(model, x, y) < 0.86 and 0.88 < covered(new, x, y) < 0.92
    table = rung.performance({"old": model, "new": new}, x, y)
    assert table["decayed"].tolist() == table["miscalibrated"].tolist() == [True, False]
    with pytest.warns(rung.RungWarning, match="was recalibrated to"):
        rung.performance(new, **RECENT)
    with pytest.raises(rung.RungError, match="other model, or rows that it was recalibrated to"):
        rung.write_report(model, RECENT["X"], RECENT["y"], tmp_path / "r.html", against=new)
    assert not rung.drift(new, x)["drifted"].any()
    ranks = new.predict_table(x[:3])["expected_rank"]
    np.testing.assert_allclose(rung.reasons(new, x[:3]).sum(axis=1), ranks)
    np.testing.assert_allclose(
        new.sample_proba(x[:3]).mean(axis=(0, 1)), new.predict_proba(x[:3]), atol=0.005
    )


def test_few_rows_or_groups_leave_wider_intervals_and_later_rows_replace_them(model):
    x, y = RECENT["X"], RECENT["y"]
    few, many = rung.recalibrate(model, x[:50], y[:50]), rung.recalibrate(model, x, y)
    assert width(few) > 3 * width(many)
    assert width(rung.recalibrate(few, x, y)) == pytest.approx(width(many))
    restated = rung.recalibrate(few, rates={0: 0.5})
    assert width(rung.recalibrate(restated, x, y)) == pytest.approx(width(many))
    clumped = replace(BOOK, group_size=100).draw(np.random.default_rng(3))
    x, y = clumped["X"], clumped["y"]
    assert width(rung.recalibrate(model, x, y, groups=clumped["groups"])) > 2 * width(
        rung.recalibrate(model, x, y)
    )


@pytest.mark.slow
def test_intervals_cover_the_new_truth(model):
    rng, x, shares = np.random.default_rng(3), LATER["X"][:8], []
    truth = BOOK.predict_proba(x, *CHANGE)
    for _ in range(100):
        recent = Book(200).draw(rng, *CHANGE)
        table = rung.recalibrate(model, recent["X"], recent["y"]).predict_table(x)
        low, high = (table.filter(like=end).to_numpy() for end in ("low_", "high_"))
        shares.append(np.mean((low <= truth) & (truth <= high)))
    assert_covers(shares)


@pytest.mark.parametrize(
    ("cuts", "rates", "monotone"),
    [
        ((2.0,), (0.8, 0.2), None),
        ((0, 2), (0.7, 0.2, 0.1), None),
        ((0, 2), (0.1, 0.5, 0.4), {"a": 1}),
    ],
)
def test_stated_rates_undo_oversampling(cuts, rates, monotone):
    rng = np.random.default_rng(0)
    pool = Book(30_000, cuts=cuts).draw(rng)
    even = resampled(rng, pool, [1 / len(rates)] * len(rates), 1500)
    x, y = resampled(rng, pool, rates, 4000)
    new = rung.recalibrate(
        rung.OrdinalLinear(monotone=monotone).fit(*even), rates=dict(enumerate(rates))
    )
    np.testing.assert_allclose(new.predict_proba(x).mean(axis=0), rates, atol=0.025)
    assert 0.885 < covered(new, x, y) < 0.95 and not rung.performance(new, x, y)["decayed"][0]


def test_rates_are_bayess_rule_and_start_from_those_of_the_last_adjustment():
    y = OLD["y"][:500] > 2
    model = rung.LinearClassifier().fit(OLD["X"][:500], y)
    x = LATER["X"][:20]
    wanted = model.predict_proba(x) * np.array([0.95, 0.05]) / [1 - y.mean(), y.mean()]
    for start in (model, rung.recalibrate(model, rates={False: 0.3, True: 0.7})):
        found = rung.recalibrate(start, rates={True: 0.05}).predict_proba(x)
        np.testing.assert_allclose(found, wanted / wanted.sum(axis=1, keepdims=True), atol=0.001)


@given(st.integers(0, 10**6), st.integers(3, 8))
def test_any_move_of_cut_points_keeps_any_two_rows_in_order(seed, n_levels):
    rng = np.random.default_rng(seed)
    below = np.sort(np.cumsum(rng.dirichlet([0.3] * n_levels, 2), axis=1), axis=0)
    point = rng.normal(size=n_levels + 1)
    adjust = Adjustment(np.sort(rng.normal(size=n_levels - 1)), point, np.diag(point), below[0], 0)
    p = adjust(np.diff(below, prepend=0))
    assert (np.cumsum(p[0]) <= np.cumsum(p[1]) + 1e-12).all() and np.allclose(p.sum(axis=1), 1)
    unchanged = adjust(np.diff(below, prepend=0), 0 * point)
    np.testing.assert_allclose(unchanged, np.diff(below, prepend=0), atol=1e-5)


@expecting("Not converged")
@pytest.mark.parametrize("by_rates", [False, True])
def test_every_draw_of_a_monotone_stack_keeps_its_direction(by_rates):
    x, y = graded_table(60, seed=3)
    stack = rung.load(FIXTURES / "format-12/stack-monotone.rung")
    new = (
        rung.recalibrate(stack, rates={"mid": 0.02}) if by_rates else rung.recalibrate(stack, x, y)
    )
    grid = x.iloc[[0] * 30].assign(size=np.linspace(-3, 3, 30))
    draws = as_fitted(new).draws(as_fitted(new).encode(grid))
    steps = np.diff(np.cumsum(draws, axis=-1), axis=2)
    assert steps.max() < 1e-6 and steps.min() < -0.01


@expecting("Not converged", "The file holds")
@pytest.mark.parametrize("name", ["format-12/svm", "format-12/regression", "format-1/linear"])
def test_any_model_can_be_adjusted_and_saved(name, tmp_path):
    x, y = graded_table(60, seed=3)
    model = rung.load(FIXTURES / f"{name}.rung")
    new = rung.recalibrate(rung.recalibrate(model, x, y), rates={"high": 0.01})
    new.save(tmp_path / "m.rung")
    table = rung.load(tmp_path / "m.rung").predict_table(x)
    assert list(table) == list(model.predict_table(x))
    assert table["p_high"].mean() < 0.7 * model.predict_table(x)["p_high"].mean()


def test_new_rows_that_equal_training_rows_by_chance_are_taken():
    rng, n_matches = np.random.default_rng(0), 0
    for _ in range(20):
        old, new = (Book(n).draw(rng) for n in (100, 400))
        x, later = (each["X"].round(1) for each in (old, new))
        n_matches += len(x.assign(y=old["y"]).merge(later.assign(y=new["y"])))
        kept = ~x.assign(y=old["y"]).duplicated()
        rung.recalibrate(rung.OrdinalLinear().fit(x[kept], old["y"][kept]), later, new["y"])
    assert n_matches > 20


def test_a_model_that_has_lost_its_worth_is_not_flattened_in_silence(model):
    lost = BOOK.draw(np.random.default_rng(1), slope=0)
    with pytest.warns(rung.RungWarning, match="no better on these rows"):
        rung.recalibrate(model, lost["X"], lost["y"])


@pytest.mark.slow
@expecting("The model was recalibrated")
def test_a_report_says_which_rows_cannot_test_the_adjustment(model, tmp_path):
    rarer = rung.recalibrate(model, rates={0: 0.9})
    found = rung.write_report(rarer, OLD["X"], OLD["y"], tmp_path / "r.html")
    assert found[0].answer == "Before recalibration: better than the baseline."
    assert found[2].answer.startswith("Before recalibration") and found[2].good is None
    assert len(found) == 4
    new = rung.recalibrate(model, RECENT["X"], RECENT["y"])
    found = rung.write_report(new, RECENT["X"], RECENT["y"], tmp_path / "r.html")
    assert "some that it was recalibrated to" in found[0].detail


def test_a_pipeline_comes_back_as_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), rung.OrdinalLinear()).fit(OLD["X"], OLD["y"])
    new, x = rung.recalibrate(pipeline, RECENT["X"], RECENT["y"]), LATER["X"]
    assert np.abs(new.predict_proba(x) - BOOK.predict_proba(x, *CHANGE)).mean() < 0.01
    assert np.abs(new.predict_proba(x) - pipeline.predict_proba(x)).mean() > 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"X": RECENT["X"]}, "either"),
        ({"X": RECENT["X"], "y": RECENT["y"], "rates": {0: 0.1}}, "either"),
        ({"X": RECENT["X"][:5], "y": RECENT["y"][:5]}, "at least 20"),
        ({"X": RECENT["X"], "y": 0 * RECENT["y"]}, "two labels"),
        ({"X": RECENT["X"], "y": RECENT["y"], "groups": np.zeros(3000)}, "one group"),
        ({"X": OLD["X"][:500], "y": OLD["y"][:500]}, "training rows"),
        ({"rates": [0.5, 0.5]}, "each label's share"),
        ({"rates": {9: 0.1}}, "not a label"),
        ({"rates": {0: 0}}, "above 0"),
        ({"rates": {0: np.nan}}, "above 0"),
        ({"rates": {0: 0.1, "0.0": 0.2}}, "twice"),
        ({"rates": {0: 0.6, 1: 0.4}}, "leave something"),
        ({"rates": dict.fromkeys(range(5), 0.1)}, "add up to 0.5"),
    ],
)
def test_mistakes_are_named(model, arguments, message):
    with pytest.raises(rung.RungError, match=message):
        rung.recalibrate(model, **arguments)


def test_the_command_gives_what_the_function_does(rung_command):
    x, y = graded_table(80, seed=1)
    x.assign(grade=y).to_csv("new.csv", index=False)
    rung_command("fit grades.csv --target grade --order low,mid,high --model linear")
    model = rung.load("grades.rung")
    for given_as, wanted in [
        ("new.csv", {"X": x, "y": y}),
        ("--rates high=5%,low=0.8", {"rates": {"high": 0.05, "low": 0.8}}),
    ]:
        assert rung_command(f"recalibrate grades.rung {given_as} --out b.rung").status == 0
        pd.testing.assert_frame_equal(
            rung.load("b.rung").predict_table(x), rung.recalibrate(model, **wanted).predict_table(x)
        )
    assert (
        "Log loss on these rows" in rung_command("recalibrate grades.rung new.csv --out b.rung").out
    )
    assert "recalibrated to these rows" in rung_command("predict b.rung new.csv").err
    for line in ("", "new.csv --rates high=0.1", "--rates high", "grades.csv"):
        assert rung_command(f"recalibrate grades.rung {line} --out c.rung").status == 2
    assert not Path("c.rung").exists()
