"""Prediction sets cover as often as they say, even where the model is wrong."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

import rung
from rung.core.data import Data
from rung.core.sets import ConformalScores, label_sets
from tests.support import (
    ESTIMATORS,
    ORDER,
    SHORT_RUNS,
    assert_covers,
    expecting,
    graded_table,
    make,
)

pytestmark = SHORT_RUNS


def bent(rng, n, group_size=1, n_inputs=3):
    """Five ranks that no linear model describes: the spread of the noise depends on the inputs."""
    group = np.arange(n) // group_size
    x = rng.normal(size=(n, n_inputs))[group] + 0.1 * rng.normal(size=(n, n_inputs))
    luck = rng.standard_t(2, n)[group] * np.exp(x[:, 1]) / 2
    return x, np.digitize(2 * x[:, 0] + x[:, 2] ** 2 + luck, [-1.5, 0, 1.5, 3]), group


def covered(model, x, y, coverage=0.9):
    return (model.predict_set(x, coverage) & (model.classes_ == y[:, None])).any(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_model_has_sets_that_cover_and_are_saved(name, tmp_path):
    rng = np.random.default_rng(0)
    (x, y, _), (new, truth, _) = bent(rng, 200), bent(rng, 1000)
    model = make(name).fit(x, y)
    model.save(tmp_path / "m.rung")
    sets = rung.load(tmp_path / "m.rung").predict_set(new, 0.8)
    # Three standard errors of one threshold from 200 rows.
    assert 0.71 < covered(model, new, truth, 0.8).mean() < 0.92
    assert_covers(covered(model, new, truth), n_independent=1 / (1 / len(x) + 1 / len(new)))
    assert sets.dtype == bool and (sets == model.predict_set(new, 0.8)).all()
    assert (sets <= model.predict_set(new, 0.95)).all() and sets.any(axis=1).all()
    if hasattr(model, "levels_"):
        assert (np.abs(np.diff(1 * sets, prepend=0, append=0)).sum(axis=1) == 2).all()


@pytest.mark.slow
@expecting("The weights were")
@pytest.mark.parametrize("case", ["plain", "small", "wide", "groups", "survey"])
def test_sets_of_a_wrong_model_cover_in_the_mean(case):
    rng, rates = np.random.default_rng(1), []
    n_inputs, group_size = 40 if case == "wide" else 3, 8 if case == "groups" else 1
    for _ in range(30):
        x, y, group = bent(rng, 30 if case == "small" else 400, group_size, n_inputs)
        chance = np.where((x[:, 1] > 0.5) & (case == "survey"), 0.3, 1)
        kept = rng.random(len(y)) < chance
        model = rung.OrdinalLinear(prior_scale=0.2 if case in ("small", "groups") else "auto")
        model.fit(x[kept], y[kept], 1 / chance[kept], group[kept])
        rates.append(covered(model, *bent(rng, 400, 1, n_inputs)[:2]).mean())
    assert_covers(rates)
    assert np.mean(rates) < (0.97 if case in ("small", "groups") else 0.92)


def test_a_regressions_sets_cover_both_known_and_new_groups():
    rng = np.random.default_rng(2)

    def visits(patient):
        x = pd.DataFrame({"dose": rng.normal(size=len(patient)), "patient": patient})
        return x, np.digitize(x["dose"] + health[patient] + rng.logistic(size=len(x)), [-3, 0, 3])

    health = 3 * rng.normal(size=2000)
    model = make("regression", formula="dose + (1 | patient)").fit(*visits(np.arange(600) // 3))
    assert covered(model, *visits(np.arange(2000) % 200)).mean() > 0.87
    assert covered(model, *visits(np.arange(200, 2000))).mean() > 0.87


def test_large_and_partitioned_tables_have_sets():
    rng = np.random.default_rng(3)
    (x, y, _), (new, truth, _) = bent(rng, 30_000), bent(rng, 5000)
    table = dd.from_pandas(pd.DataFrame(x).rename(columns=str).assign(y=y), npartitions=2)
    inputs = table.drop(columns="y")
    lazy = rung.OrdinalLinear().fit(inputs, table["y"])
    stack = rung.OrdinalStack(models=["linear"], random_state=0).fit(x, y)
    named = pd.DataFrame(new).rename(columns=str)
    for model, rows in ((rung.OrdinalLinear().fit(x, y), new), (stack, new), (lazy, named)):
        assert 0.88 < covered(model, rows, truth).mean() < 0.92
        assert not rung.drift(model, rows)["drifted"].any()
    assert (lazy.predict_set(inputs).compute() == lazy.predict_set(inputs.compute())).all()


def test_sets_follow_the_sorted_classes_and_hold_everything_beyond_the_evidence():
    x, y = graded_table(60)
    model = make("linear", ORDER).fit(x, y)
    assert model.classes_[model.predict_set(x[:1].assign(size=4.5))[0]].tolist() == ["high"]
    assert model.predict_set(x, 0.99).all()
    with pytest.raises(rung.RungError, match="coverage cannot be 90"):
        model.predict_set(x, 90)


@expecting("Some declared levels")
def test_levels_that_no_set_can_hold_are_named():
    x, y = graded_table(30)
    model = make("linear", [*ORDER, "top"]).fit(x, y)
    with pytest.warns(rung.RungWarning, match="never saw: 'top'.*less than 99%"):
        model.predict_set(x, 0.99)
    assert model.predict_set(x, 0.8).shape == (30, 3)


@expecting("Its probabilities")
def test_a_fit_without_left_out_scores_says_so(tmp_path):
    x, y = graded_table(60)
    make("svm", ORDER, n_folds=0, C=1, gamma=1).fit(x, y).save(tmp_path / "m.rung", keep_rows=True)
    with pytest.raises(rung.RungError, match="this fit has none"):
        rung.load(tmp_path / "m.rung").predict_set(x)


@given(st.integers(1, 3000), st.floats(0.01, 0.99), st.integers(0, 99))
def test_the_threshold_is_the_conformal_order_statistic_or_just_below(n, coverage, seed):
    p = np.sort(np.random.default_rng(seed).random(n))
    rows = Data(p[:, None], np.zeros(n, int), np.ones(n), np.zeros(1, int), 1)
    place = int((1 - coverage) * (n + 1) + 1e-9)
    threshold = ConformalScores.of(rows, np.log(p)).threshold(coverage)
    exact = np.append(0, p)[place]
    assert logit(exact) - 1 / 32 <= logit(threshold) and threshold <= exact * (1 + 1e-6)


def test_a_gap_between_ranks_is_filled_and_the_likeliest_label_kept():
    p = np.array([[0.4, 0.1, 0.45, 0.05], [0.2, 0.25, 0.28, 0.27]])
    assert label_sets(p, 0.3, True).tolist() == [[1, 1, 1, 0], [0, 0, 1, 0]]
    assert label_sets(p, 0.3, False).tolist() == [[1, 0, 1, 0], [0, 0, 1, 0]]
