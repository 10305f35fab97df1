import numpy as np
import pytest
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import rung
from tests.support import ESTIMATORS, ORDER, graded_table, make


@parametrize_with_checks([make(name, order="sorted") for name in ESTIMATORS])
def test_estimator_checks(estimator, check):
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
