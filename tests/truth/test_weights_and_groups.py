from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.model_selection import GroupKFold, cross_val_score

import rung
from rung.tables.training import learn_rows
from rung.validation.folds import Folds
from tests.support import ESTIMATORS, ORDER, SHORT_RUNS, evidence, graded_table, make

X, Y = graded_table()
SURVEY = np.random.default_rng(0).lognormal(-0.5, 1, len(Y))
FIT = "fit w.csv --target grade --order low,mid,high --model linear --out m.rung"
pytestmark = SHORT_RUNS


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_scale_of_sampling_weights_changes_nothing(name):
    small, large = (make(name, ORDER).fit(X, Y, scale * SURVEY) for scale in (1e-3, 7e5))
    pd.testing.assert_frame_equal(small.predict_table(X), large.predict_table(X))
    assert small.weighting_ == "sampling" and "as sampling weights" in str(small.diagnostics_)


@given(st.lists(st.floats(1e-9, 1e9), min_size=4, max_size=30), st.integers(1, 4), st.booleans())
def test_a_sampled_row_is_held_out_whole_and_once(weight, group_size, stratified):
    n = len(weight)
    groups = np.arange(n) // min(group_size, n // 2)
    rows = learn_rows(np.zeros((n, 1)), np.arange(n) % 2, weight, None, True, groups, "sampling")[2]
    data = rows.data.merged()
    assert data.weight.sum() == pytest.approx(np.sum(weight) ** 2 / np.sum(np.square(weight)))
    held = Folds.deal(np.random.default_rng(0), data, 5, stratified).held
    assert_allclose(held.sum(axis=0), data.weight)
    assert not data.sampling or (np.count_nonzero(held, axis=0) == 1).all()
    if data.group is not None:
        assert len({*zip(data.group, held.argmax(axis=0), strict=True)}) == len(set(groups))


def test_counts_keep_their_meaning_for_any_weights():
    halves = make("linear", ORDER, weighting="counts")
    halves.fit(pd.concat([X, X]), pd.concat([Y, Y]), np.full(2 * len(Y), 0.5))
    assert halves.weighting_ == "counts"
    assert_allclose(halves.predict_proba(X), make("linear", ORDER).fit(X, Y).predict_proba(X))


def test_population_weights_are_doubted_and_give_no_column_away():
    weight = np.ceil(2000 * SURVEY)
    with pytest.warns(rung.RungWarning) as caught:
        make("linear", ORDER).fit(X, Y, weight)
    assert ["taken as sampling weights" in str(warning.message) for warning in caught] == [True]
    for weighting in ("counts", "sampling"):
        make("linear", ORDER, weighting=weighting).fit(X, Y, weight)
    cells = pd.DataFrame({"region": np.repeat(["a", "b"], 3), "grade": ORDER * 2})
    make("linear", ORDER).fit(cells[["region"]], cells["grade"], [90, 40, 20, 30, 50, 80])


@pytest.mark.slow
def test_a_memory_of_rows_earns_nothing_from_weights_or_groups():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(150, 4)), rng.integers(3, size=150)
    person = np.repeat(np.arange(50), 3)
    visits = x[person] + rng.normal(size=x.shape) / 100
    for table in [(x, y, SURVEY), (visits, y[person], None, person)]:
        stack = rung.OrdinalStack(effort=0.01, random_state=0).fit(*table)
        assert stack.members_["log_loss"].min() > 0.95
        assert evidence(make("gp").fit(*table), *table).cases.scores(True, None)["error"] > 0.5
    leaky = rung.OrdinalStack(effort=0.01, random_state=0).fit(visits, y[person])
    assert leaky.members_["log_loss"].min() < 0.5


def test_calibration_intervals_allow_for_weights_and_groups():
    model = make("linear", ORDER).fit(X, Y)
    plain = rung.calibration(model, X, Y)
    rows = np.repeat(np.arange(len(Y)), 5)
    copies = rung.calibration(model, X.iloc[rows], Y.iloc[rows], groups=rows)
    assert_allclose(copies[["low", "high"]], plain[["low", "high"]], atol=1e-9)
    small, large = (rung.calibration(model, X, Y, scale * SURVEY) for scale in (1, 1e4))
    pd.testing.assert_frame_equal(small, large)
    assert_array_equal(small["cases"], plain["cases"])


def test_groups_that_are_routed_to_a_splitter_are_no_error():
    with config_context(enable_metadata_routing=True):
        routed = {"groups": np.arange(len(Y)) // 5}
        scores = cross_val_score(make("hme-linear", ORDER), X, Y, cv=GroupKFold(2), params=routed)
    assert scores.min() > 0.6


@pytest.mark.slow
def test_the_commands_take_weights_groups_and_an_interval(rung_command):
    person = np.arange(len(Y)) // 3
    X.assign(grade=Y, w=np.ceil(900 * SURVEY), person=person).to_csv("w.csv", index=False)
    assert "not plainly one of frequencies" in rung_command(f"{FIT} --weight w --group person").err
    more = "--weight w --weighting sampling --group person --report r.html --interval 0.8"
    fit = rung_command(f"{FIT} {more}")
    assert "taken as sampling weights: 150 cases" in fit.out and "Warning" not in fit.err
    assert rung_command("report m.rung w.csv --out again.html --interval 0.8").status == 0
    for page in (Path("r.html").read_text(), Path("again.html").read_text()):
        assert "Measured on 150 cases" in page and "in whole groups" in page
        assert "with 80% credible intervals" in page and "allow for the groups" in page
        assert "as independent" not in page
    assert "flatter" in rung_command("predict m.rung w.csv").err
    compared = rung_command(
        "compare w.csv --target grade --models mars --folds 2 --weighting counts"
    )
    assert compared.status == 2 and "--weight" in compared.err
    with pytest.warns(rung.RungWarning, match="report was given none"):
        rung.write_report(rung.load("m.rung"), X, Y, "r.html", sample_weight=SURVEY)


def test_more_rows_of_a_training_group_are_not_new():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(60), 6)
    x = rng.normal(size=(60, 4))[person] + rng.normal(size=(360, 4)) / 100
    y, seen = rng.integers(2, size=60)[person], (person < 50) & (np.arange(360) % 2 == 0)
    model = make("linear").fit(x[seen], y[seen], groups=person[seen])
    assert "the 60 new cases" in evidence(model, x, y, groups=person).source
    assert "a group that it saw" in evidence(model, x[~seen], y[~seen], groups=person[~seen]).source


def test_counts_do_not_hide_training_rows():
    counts = 1 + np.arange(len(Y)) % 5
    model = make("linear", ORDER, weighting="counts").fit(X[:130], Y[:130], counts[:130])
    assert "the 60 new cases" in evidence(model, X[20:], Y[20:], counts[20:]).source


def test_many_categories_within_groups_get_a_notice():
    ward = np.arange(600) % 150
    x = pd.DataFrame({"ward": pd.Categorical(ward)})
    with pytest.warns(rung.RungWarning, match="within one group.*'ward'"):
        make("linear").fit(x, np.arange(600) % 7 > 3, groups=ward // 2)
    make("linear").fit(x, np.arange(600) % 7 > 3, groups=np.arange(600) // 2)
