import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import KFold, cross_val_score

import rung
from rung import metrics
from tests.support import ORDER, graded_table

TRUE, SAID = ["low", "low", "low", "high"], ["low", "mid", "low", "low"]
X, Y = graded_table()


def test_scores_of_labels_by_hand():
    assert metrics.mean_absolute_error(TRUE, SAID, order=ORDER) == 3 / 4
    assert metrics.mean_absolute_error(TRUE, SAID, order=ORDER, sample_weight=[1, 1, 1, 2]) == 1
    assert metrics.macro_mean_absolute_error(TRUE, SAID, order=ORDER) == pytest.approx(7 / 6)
    assert metrics.expected_cost(TRUE, SAID, {"high": 7}) == 2
    assert metrics.expected_cost(TRUE, SAID, "squared", order=ORDER) == 5 / 4
    kappa = cohen_kappa_score(TRUE, SAID, labels=ORDER, weights="quadratic")
    assert metrics.quadratic_kappa(TRUE, SAID, order=ORDER) == pytest.approx(kappa)
    with pytest.raises(rung.RungError, match="order="):
        metrics.mean_absolute_error(TRUE, SAID)


def test_scores_of_probabilities_by_hand():
    sorted_columns = [[0.2, 0.5, 0.3]] * 4  # high, low, mid
    rps = metrics.ranked_probability_score(TRUE, sorted_columns, order=ORDER)
    assert rps == pytest.approx((3 * (0.25 + 0.04) + (0.25 + 0.64)) / 8)
    assert metrics.calibration_error(TRUE, sorted_columns, order=ORDER) == pytest.approx(0.15)
    in_order = [[0.5, 0.3, 0.2]] * 4
    assert metrics.ranked_probability_score(TRUE, in_order, order=ORDER, labels=ORDER) == rps
    with pytest.raises(rung.RungError, match="labels="):
        metrics.ranked_probability_score([1, 2], in_order[:2])


def test_a_table_a_matrix_and_a_scorer_agree():
    model = rung.OrdinalLinear(order=ORDER).fit(X, Y)
    score = metrics.ranked_probability_score(Y, model.predict_table(X))
    assert metrics.ranked_probability_score(
        Y, model.predict_proba(X), order=ORDER
    ) == pytest.approx(score)
    assert metrics.make_scorer(metrics.ranked_probability_score)(model, X, Y) == pytest.approx(
        -score
    )


@pytest.mark.parametrize("name", sorted(set(metrics.__all__) - {"make_scorer"}))
def test_scorers_work_with_rare_levels_and_other_models(name):
    ranks, folds = rung.to_ranks(Y, ORDER), KFold(3)
    ranks[0] = 4
    ours = cross_val_score(
        rung.OrdinalLinear(), X, ranks, scoring=metrics.make_scorer(name), cv=folds
    )
    forest, scorer = (
        RandomForestClassifier(5, random_state=0),
        metrics.make_scorer(name, order=ORDER),
    )
    both = np.append(ours, cross_val_score(forest, X[["size"]], Y, scoring=scorer))
    assert (both > 0.3).all() if name == "quadratic_kappa" else (both < 0).all()
