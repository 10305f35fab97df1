import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rung
from rung.inference.importance import by_importance
from rung.models.stack.mixture import mixing_weights
from rung.models.tree.gates import RadialGate
from rung.tables.training import learn_rows
from rung.validation.folds import Folds
from tests.support import ESTIMATORS, ORDER, SHORT_RUNS, expecting, graded_table, make

X, Y = graded_table(90)
NOISY = X.assign(size=X["size"] + np.random.default_rng(5).normal(size=len(X)) * 0.7)
pytestmark = SHORT_RUNS


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in ESTIMATORS if name != "svm" and "stack" not in name]
)
def test_leave_one_out_against_real_refits(name, monkeypatch, without_sets):
    monkeypatch.setattr(RadialGate, "can_leave_out", lambda *_: True)
    longer = {"n_warmup": 100, "n_draws": 600} if "n_draws" in ESTIMATORS[name][1] else {}
    model = make(name, ORDER, weighting="counts", **longer)
    weight = np.where(np.arange(len(Y)) % 5, 1, 2)
    loo = rung.leave_one_out(model, NOISY, Y, weight)
    # MARS can fit a row or two so closely that their weights fail, and those are refitted.
    assert (
        loo.method.startswith("importance")
        if "mars" in name or name == "multinomial"
        else "fold" not in loo.method
    )

    def own_score(row, weight):
        p = model.fit(NOISY, Y, weight).predict_table(NOISY[row : row + 1])
        return np.log(p[f"p_{Y[row]}"].item())

    rows = range(0, len(Y), 6)
    refitted = np.array([own_score(row, weight - (np.arange(len(Y)) == row)) for row in rows])
    table = model.fit(NOISY, Y, weight).predict_table(NOISY)
    seen = np.log([table[f"p_{Y[row]}"][row] for row in rows])
    # It must recover most of the gap between scores on training rows and on rows left out.
    assert abs(np.mean(loo.log_scores[rows] - refitted)) < 0.5 * np.mean(seen - refitted)
    assert np.corrcoef(loo.log_scores[rows], refitted)[0, 1] > 0.97


def test_importance_sampling_against_a_closed_form():
    y, rng = np.append(np.linspace(-2, 2, 19), 15), np.random.default_rng(0)
    means = rng.normal(y.mean(), len(y) ** -0.5, (4000, 1))
    loo = by_importance(lambda part: stats.norm.pdf(y[part], means), np.ones(20), 4000)
    exact = stats.norm.logpdf(y, (y.sum() - y) / 19, np.sqrt(1 + 1 / 19))
    assert_allclose(loo.log_score[:-1], exact[:-1], atol=0.04)
    assert list(loo.reliable) == [True] * 19 + [False]


@pytest.mark.parametrize("model", [make("ordinal-mars", ORDER, n_draws=20), make("svm", ORDER)])
def test_unreliable_scores_fall_back_to_folds(model):
    loo = rung.leave_one_out(model, X, Y, np.arange(len(Y)) > 0)
    assert loo.method == "5-fold" and 0.3 < loo.log_loss < 0.9 and np.isnan(loo.log_scores[0])


def test_rbf_centres_do_not_give_labels_away_on_a_wide_table():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 150)), rng.integers(3, size=600)
    assert rung.leave_one_out(make("hme-rbf", None), x, y).log_loss > np.log(3) - 0.02


def test_mixing_weights_recover_a_mixture_and_shrink_on_few_rows():
    log_scores = np.log([[0.9, 0.1], [0.1, 0.9]])
    assert mixing_weights(log_scores, np.array([7400.0, 2600]), 0.5)[0] == pytest.approx(
        0.8, abs=0.01
    )
    w = np.linspace(0.001, 0.999, 999)
    height = 3.7 * np.log(0.1 + 0.8 * w) + 1.3 * np.log(0.9 - 0.8 * w) + np.log(w * (1 - w)) / 2
    shrunk = mixing_weights(log_scores, np.array([3.7, 1.3]), 0.5)[0]
    assert shrunk == pytest.approx(w[height.argmax()], abs=1e-3) and shrunk < 0.8


@pytest.mark.slow
def test_the_stack_favours_the_member_that_fits():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 2))
    y = np.digitize(3 * x[:, 0] * x[:, 1] + rng.normal(size=300) / 4, [-0.4, 0.4])
    stack = rung.OrdinalStack(random_state=0).fit(x[:200], y[:200])
    assert stack.weights_["linear"] < 0.05 and stack.score(x[200:], y[200:]) > 0.7
    assert stack.members_["weight"].sum() == pytest.approx(1)
    assert stack.members_.set_index("name")["log_loss"].idxmax() in ("linear", "hme")


@pytest.mark.slow
def test_compare_on_a_sorted_file_with_a_rare_level():
    order, y = [*ORDER, "top"], Y.where(Y.index != X["size"].idxmax(), "top")
    rows = np.argsort(rung.to_ranks(y, order), kind="stable")
    options = {"order": order, "models": ["linear", "svm"], "costs": "absolute"}
    table = rung.compare(X.iloc[rows], y.iloc[rows], **options).set_index("model")
    shuffled = rung.compare(X, y, **options).set_index("model")
    pd.testing.assert_frame_equal(table.drop(columns="seconds"), shuffled.drop(columns="seconds"))
    assert table.index[-1] == "baseline" and table["log_loss"]["linear"] < 0.8
    error = table["error"]["linear"]
    assert table["error_se"]["linear"] == pytest.approx(np.sqrt(error * (1 - error) / 89))
    assert_allclose(table["cost"], table["mae"])


def test_compare_counts_weights_as_rows():
    counts = np.arange(len(Y)) % 3
    rows, options = np.repeat(np.arange(len(Y)), counts), {"order": ORDER, "models": ["hme"]}
    weighted = rung.compare(X, Y, sample_weight=counts, weighting="counts", **options)
    assert_allclose(
        weighted["log_loss"], rung.compare(X.iloc[rows], Y.iloc[rows], **options)["log_loss"]
    )


@expecting("Column 'person' looks like an identifier")
def test_groups_stay_together_and_stop_a_leak():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(30), 5)
    x, y = pd.DataFrame({"person": pd.Categorical(person)}), rng.integers(0, 3, 30)[person]
    folds = Folds.deal(rng, learn_rows(x, y, None, None, True, person)[2].data.merged(), 5)
    assert len({*zip(folds.data.group, folds.held.argmax(axis=0), strict=True)}) == 30
    assert (np.count_nonzero(folds.held, axis=0) == 1).all()
    leaky, fair = (
        rung.compare(x, y, models=["linear"], groups=g).set_index("model") for g in (None, person)
    )
    assert leaky["error"]["linear"] < 0.1 and fair["error"]["linear"] > 0.5
