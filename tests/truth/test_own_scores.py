"""The held-out scores that a fit works out, and when a report may rest on them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rung
from rung.analysis.evaluation import from_the_fit
from rung.core.data import Data
from rung.estimators.base import recipe_of
from rung.fitted import as_fitted
from rung.fitting.fit import encode
from rung.formulas.model import FormulaModel
from rung.inference.importance import Loo
from rung.models.stack import mixture
from simulations import verdicts
from simulations.worlds import World
from tests.support import ORDER, SHORT_RUNS, evidence, graded_table, make

pytestmark = SHORT_RUNS


def own_scores(model, x, y, weight=None, groups=None):
    fitted = as_fitted(model)
    return from_the_fit(fitted, fitted.labelled(x, fitted.encode(x), y, weight, groups).data)


@pytest.mark.parametrize(
    "name", ["linear", "multinomial", "hme-linear", "gp", "ordinal-mars", "regression", "stack"]
)
def test_a_report_on_the_training_table_fits_nothing_again(name, monkeypatch):
    x, y = graded_table()
    model = make(name, ORDER).fit(x, y)
    monkeypatch.delattr("rung.analysis.evaluation.cross_predict")
    found = evidence(model, x[::-1], y[::-1])
    assert "150 cases that the fit itself held out" in found.source
    assert_allclose(found.cases.proba.sum(axis=1), 1)
    in_sample = -np.log(model.predict_proba(x)[np.arange(150), model.classes_.searchsorted(y)])
    assert in_sample.mean() < found.log_losses[0].mean() < in_sample.mean() + 0.15


@pytest.mark.parametrize("name", ["linear", "multinomial", "hme-linear", "gp"])
def test_every_labels_probability_is_that_of_a_fit_without_the_row(name):
    study = World(100, (-1.5, 0, 1.5)).study(np.random.default_rng(0))
    recipe = recipe_of(make(name))
    data = encode(recipe, study.x, study.y, None, None).training.data
    model = recipe.model()
    fit = model.fit(np.random.default_rng(0), data)
    rows = np.arange(0, 100, 10)
    exact = np.vstack(
        [
            model.fit(np.random.default_rng(0), data.take(np.arange(100) != row)).posterior.proba(
                data.x[[row]]
            )
            for row in rows
        ]
    )
    error = np.abs(fit.leave_one_out(data).proba(data.y)[rows] - exact).mean()
    assert error < 0.5 * np.abs(fit.posterior.proba(data.x[rows]) - exact).mean()


def test_they_serve_only_the_very_table_and_are_kept_nowhere(tmp_path):
    x, y = graded_table()
    x = x[["size"]]
    groups = np.arange(150) // 3
    model = make("linear", ORDER).fit(x, y, groups=groups)
    assert "in whole groups" in own_scores(model, x, y, groups=groups).source
    assert own_scores(model, x, y) is None
    assert own_scores(model, x, y, groups=groups // 2) is None
    assert own_scores(model, x[1:], y[1:], groups=groups[1:]) is None
    assert own_scores(model, x, y, 1.5 + np.arange(150) % 2, groups) is None
    model.save(tmp_path / "m.rung")
    for copy in (rung.load(tmp_path / "m.rung"), pickle.loads(pickle.dumps(model))):
        assert as_fitted(copy).own_scores is None


def test_none_serve_where_some_step_saw_the_rows_labels_or_inputs():
    x, y = graded_table()
    x = x[["size"]]
    for model in (make_pipeline(StandardScaler(), make("linear", ORDER)), make("svm", ORDER)):
        assert own_scores(model.fit(x, y), x, y) is None
    x, y = graded_table(900)
    x = x[["size"]].assign(town=pd.Categorical(np.arange(900) % 150))
    assert own_scores(make("linear", ORDER).fit(x, y), x, y) is None


@pytest.mark.parametrize(("cuts", "source"), [((0,), "the fit itself"), ((4.2,), "the folds")])
def test_a_large_stacks_own_part_serves_if_it_settles_the_verdicts(cuts, source):
    study = World(20_000, cuts).study(np.random.default_rng(0))
    model = study.fit(make("stack", models=["linear"]))
    assert source in evidence(model, study.x, study.y).source


def test_the_stacks_weights_do_not_flatter_its_scores():
    """Members give noise, so weights that suit some rows can gain nothing on others."""
    rng = np.random.default_rng(0)
    data = Data(np.zeros((60, 1)), np.arange(60) // 30, np.ones(60), np.zeros(1, int), 2)
    credit = np.full(8, 0.5)
    stated, tuned = [], []
    for _ in range(40):
        log_scores = np.log(rng.uniform(0.02, 0.98, (60, 8)))
        loos = [Loo(each, each < 0, "") for each in log_scores.T]
        fit = mixture._StackFit(None, None, data, loos, credit, np.ones(60, bool))
        stated.append(fit.held_out(data).predictions.proba[np.arange(60), data.y].mean())
        weights = mixture._earned_weights(log_scores, data.weight, credit)
        tuned.append(np.exp(logsumexp(log_scores, axis=1, b=weights)).mean())
    error = np.std(stated) / np.sqrt(len(stated))
    assert abs(np.mean(stated) - 0.5) < 3 * error < np.mean(tuned) - 0.5


@pytest.mark.slow
def test_approximate_scores_raise_no_false_alarm_about_calibration():
    """With many categories, leaving a row out moves its middle rank more than its inputs do."""
    design = verdicts.SIGNALS["100 categories"]
    for seed in range(2):
        found = verdicts.flattery(make("linear"), design, np.random.default_rng([3 + seed, 7]))
        assert not found["miscalibrated"]


def test_a_contrast_and_a_report_share_one_regression(rung_command, monkeypatch):
    table = pd.read_csv("grades.csv")[["size", "flag", "grade"]]
    table.assign(site=np.arange(150) // 5).to_csv("grades.csv", index=False)
    fits = []
    fit = FormulaModel.fit
    monkeypatch.setattr(FormulaModel, "fit", lambda *given: fits.append(1) or fit(*given))
    run = rung_command(
        "fit grades.csv --target grade --order low,mid,high --model linear --group site "
        "--contrast flag --report r.html"
    )
    assert run.status == 0 and "What is the effect of flag?" in run.out and len(fits) == 1
