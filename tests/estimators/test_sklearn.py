from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import rung
from rung.runtime import parallel
from tests.support import ESTIMATORS, ORDER, SHORT_RUNS, expecting, graded_table, make

pytestmark = SHORT_RUNS


# The checks take weights to be counts.
@pytest.mark.slow
@parametrize_with_checks([make(name, order="sorted", weighting="counts") for name in ESTIMATORS])
@expecting("Column 'x0' gives the target", "There are more columns")
def test_estimator_checks(estimator, check, without_sets):
    # One encoder reads sparse and read-only tables for every estimator, so two can stand for all.
    of_encoder = ("check_estimator_sparse_", "on_sparse_data", "readonly_memmap=True")
    is_quick = isinstance(estimator, rung.OrdinalRegression | rung.OrdinalLinear)
    if not is_quick and "pickle" not in str(check) and any(n in str(check) for n in of_encoder):
        pytest.skip("This form of input is tried on two quick estimators.")
    check(estimator)


def test_scorers_see_the_right_columns():
    x, y = graded_table()
    model = rung.OrdinalHME(order=ORDER).fit(x, y)
    table = model.predict_table(x)
    by_name = -np.mean([np.log(table[f"p_{label}"][i]) for i, label in enumerate(y)])
    assert list(model.classes_) == sorted(ORDER) and list(model.levels_) == ORDER
    assert log_loss(y, model.predict_proba(x)) == pytest.approx(by_name)
    search = GridSearchCV(model, {"tree": ["best", "balanced"]}, scoring="neg_log_loss").fit(x, y)
    assert search.best_score_ > -0.7


def test_tools_that_recode_labels_get_the_cure():
    x, y = graded_table()
    model = rung.OrdinalHME(order=ORDER)
    with pytest.raises(ValueError, match="to_ranks"):
        cross_val_predict(model, x, y, method="predict_proba")
    with pytest.raises(ValueError, match="to_ranks"):
        VotingClassifier([("hme", model)]).fit(x, y)
    ranks = rung.to_ranks(y, ORDER)
    p = cross_val_predict(rung.OrdinalHME(), x, ranks, method="predict_proba")
    assert set(ranks[y == "high"]) == {3} and log_loss(ranks, p) < 0.7


def test_an_array_for_a_model_fitted_with_names_is_warned_about():
    x, y = graded_table()
    named = x[["size", "noise"]]
    with pytest.warns(UserWarning, match="does not have valid feature names.*'size', 'noise'"):
        make("linear", ORDER).fit(named, y).predict(named.to_numpy())
    with pytest.warns(UserWarning, match="fitted without feature names"):
        make("linear", ORDER).fit(named.to_numpy(), y).predict(named)


@pytest.mark.parametrize(
    ("configured", "given", "threads"), [(1, None, 0), (3, None, 3), (1, 2, 2)]
)
def test_jobs_follow_joblibs_configuration_unless_given(configured, given, threads, monkeypatch):
    pools = [0]
    monkeypatch.setattr(
        parallel, "ThreadPoolExecutor", lambda n: pools.append(n) or ThreadPoolExecutor(n)
    )
    x, y = graded_table()
    with joblib.parallel_config(n_jobs=configured):
        model = rung.OrdinalHME(order=ORDER, n_jobs=given).fit(x, y)
        model.predict_proba(x.sample(20_000, replace=True, random_state=0))
        rung.compare(x, y, order=ORDER, models=["hme"], n_jobs=given)
    assert max(pools) == threads
