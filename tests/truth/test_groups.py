"""With groups, the models predict for a new one, and are as sure as they should be."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rung
from rung.core.data import Data
from rung.core.groups import Groups
from rung.fitted import as_fitted
from rung.models.gp.inference import laplace, propagate
from rung.models.gp.model import Search
from simulations.grouped import DESIGNS, Clinics, new_groups
from simulations.truths import judged
from tests.support import (
    ESTIMATORS,
    ORDER,
    SHORT_RUNS,
    assert_covers,
    expecting,
    graded_table,
    make,
)

pytestmark = [SHORT_RUNS, expecting("The rows of a group nearly always")]


def bounds(model, x):
    return model.predict_table(x).filter(regex="^(p|low|high)_").to_numpy()


@given(st.lists(st.floats(1e-3, 1e3), min_size=4, max_size=30), st.integers(1, 3))
def test_sampling_weights_are_split_between_groups_and_their_rows(weight, size):
    n, weight = len(weight), np.array(weight)
    group = 7 * (np.arange(n) // size)
    groups = Groups.of(Data(np.zeros((n, 1)), np.zeros(n, int), weight, [0], 2, True, group))
    assert_allclose(groups.row_weight / weight, groups.row_weight[0] / weight[0])
    assert groups.weight.mean() == pytest.approx(1)
    assert (np.bincount(groups.group, groups.within) <= size + 1e-9).all()


@expecting("The spread between groups")
@pytest.mark.parametrize(
    ("design", "link"),
    [
        (Clinics(12, 30), "logit"),
        (Clinics(150, 2, 2.0), "cloglog"),
        (Clinics(40, 5, 0.0), "probit"),
    ],
)
def test_the_linear_model_agrees_with_the_regressions_exact_sampler(design, link):
    x, y, more = design.draw(rng := np.random.default_rng(0))
    new = design.new_rows(rng)[:40]
    linear = rung.OrdinalLinear(link=link, prior_scale=2.5, random_state=0).fit(x, y, **more)
    exact = rung.OrdinalRegression(link=link, random_state=0).fit(x, y, **more)
    assert np.abs(bounds(linear, new) - bounds(exact, new)).mean() < 0.01
    ours, theirs = linear.odds_ratios(), exact.summary().query("kind == 'effect'")
    assert (np.abs(ours["coefficient"] - theirs["estimate"]) < 0.4 * theirs["sd"]).all()
    assert_allclose(ours["sd"], theirs["sd"], rtol=0.15)


def test_two_unordered_labels_give_the_ordinal_model():
    x, y, more = Clinics(60, 5, cuts=(0.5,)).draw(np.random.default_rng(0))
    first, second = (bounds(make(n).fit(x, y, **more), x) for n in ("linear", "multinomial"))
    assert np.abs(first - second).mean() < 0.005


def test_unordered_labels_find_the_spread_and_the_truth():
    design = Clinics(1000, 4, sd=2.0, cuts=())
    x, y, more = design.draw(rng := np.random.default_rng(0))
    model = make("multinomial").fit(x, y, **more)
    assert as_fitted(model).posterior.group_sd.mean() == pytest.approx(2, abs=0.2)
    new = design.new_rows(rng)
    assert np.abs(model.predict_proba(new) - design.proba(new)).mean() < 0.02


@pytest.mark.parametrize("inference", [laplace, propagate])
def test_the_gradient_of_a_grouped_gps_evidence(inference):
    x, y, more = Clinics(12, 5).draw(rng := np.random.default_rng(0))
    groups = Groups(more["groups"], np.ones(len(y)), 1.0 + np.arange(12) % 2)
    search = Search(x.to_numpy(), y, groups.row_weight, 4, rng.normal(size=(20, 4)), None, groups)

    def at(point):
        return search.log_posterior(point, lambda *given: inference(*given, tolerance=1e-12))

    point = search.point + 0.3
    numeric = [(at(point + h)[0] - at(point - h)[0]) / 2e-2 for h in 1e-2 * np.eye(len(point))]
    assert_allclose(at(point)[1], numeric, atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linear", "hme-linear"])
@pytest.mark.parametrize("design", ["10 groups of 100", "40 groups of 15"])
def test_intervals_cover_the_truth_for_new_groups(name, design, without_sets):
    rng, design, shares = np.random.default_rng(0), DESIGNS[design], []
    for _ in range(40):
        x, y, more = design.draw(rng)
        new = design.new_rows(rng)[:20]
        shares.append(judged(make(name).fit(x, y, **more), new, design.proba(new))["coverage"])
    assert_covers(shares)
    assert np.mean(shares) < 0.96


@pytest.mark.slow
@pytest.mark.parametrize("model", [rung.OrdinalLinear(), rung.OrdinalStack(effort=0.2)])
def test_an_input_of_the_groups_is_clear_only_if_it_matters(model, without_sets):
    rng, design = np.random.default_rng(0), Clinics(30, 10)
    model.set_params(random_state=0, n_jobs=1)
    found = pd.DataFrame(
        new_groups(model.fit(x, y, **more), design, x, more, x[:5])
        for x, y, more in (design.draw(rng) for _ in range(3))
    )
    assert found["the strong input is clear"].all() and not found["a useless input is clear"].any()


def test_weights_that_undo_the_sampling_of_groups_are_followed():
    design = Clinics(600, 6, survey=True)
    x, y, more = design.draw(rng := np.random.default_rng(0))
    new = design.new_rows(rng)
    for name in ("linear", "ordinal-mars"):
        errors = make(name).fit(x, y, **more).predict_proba(new) - design.proba(new)
        assert abs(errors[:, -1].mean()) < 0.03  # Without the weights it is 0.07.


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "svm"])
def test_copies_of_a_row_in_its_group_make_no_model_surer(name, without_sets):
    x, y = graded_table(80)
    rows = np.repeat(np.arange(len(y)), 10)
    y = y.where(np.arange(len(y)) % 3 > 0, y[::-1].to_numpy())

    def width(model):
        table = model.predict_table(x)
        return np.mean(table.filter(regex="^high_").values - table.filter(regex="^low_").values)

    grouped = make(name, ORDER).fit(x.iloc[rows], y.iloc[rows], groups=rows)
    assert width(grouped) == pytest.approx(width(make(name, ORDER).fit(x, y)), rel=0.3)


@pytest.mark.parametrize("name", ["linear", "hme-linear", "ordinal-mars", "regression"])
def test_a_model_keeps_no_group(name, tmp_path):
    x, y, more = Clinics(137, 3).draw(np.random.default_rng(0))
    names = pd.Series([f"Clinic of {number}" for number in more["groups"]])
    model = make(name).fit(x, y, groups=names)
    assert b"Clinic of" not in pickle.dumps(model)
    model.save(tmp_path / "m.rung")
    with np.load(tmp_path / "m.rung") as arrays:
        assert not any(137 in getattr(arrays[each], "shape", ()) for each in arrays)
    assert_allclose(bounds(rung.load(tmp_path / "m.rung"), x[:5]), bounds(model, x[:5]))


def test_the_regression_takes_groups_unless_its_formula_does():
    x, y, more = Clinics(30, 8).draw(np.random.default_rng(0))
    x, groups = x[["strong"]].assign(clinic=more["groups"]), more["groups"]
    given, named, both = (
        make("regression", formula=formula).fit(x, y, groups=own).summary()
        for formula, own in [("strong", groups), *((". + (1 | clinic)", g) for g in (None, groups))]
    )
    assert given["term"].iloc[-1] == "groups" and len(given) == len(named) == len(both)
    assert_allclose(given["estimate"], named["estimate"], atol=0.15)
