import numpy as np
import pytest
from sklearn import config_context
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


NAMES = sorted(set(metrics.__all__) - {"make_scorer"})


def by_hand(name, model, x, y, order, weight=None):
    """The metric itself, with the sign that makes higher better."""
    metric, given = getattr(metrics, name), {"order": order, "sample_weight": weight}
    if name in ("ranked_probability_score", "calibration_error"):
        return -metric(y, model.predict_proba(x), labels=model.classes_, **given)
    if name == "expected_cost":
        return -metric(y, model.predict(x), "squared", **given)
    return metric(y, model.predict(x), **given) * (1 if name == "quadratic_kappa" else -1)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_scorers_work_with_rare_levels_and_other_models(name):
    ranks = 2 * rung.to_ranks(Y, ORDER)
    ranks[0] = 3  # Between two levels, and only in the first fold's test rows.
    cases = [
        (rung.OrdinalLinear(costs="squared"), ranks, {}, [2, 3, 4, 6]),
        (RandomForestClassifier(5, random_state=0), Y, {"order": ORDER, "costs": "squared"}, ORDER),
    ]
    x, folds = X[["size"]], list(KFold(3).split(X))
    for model, y, options, order in cases:
        scores = cross_val_score(
            model, x, y, scoring=metrics.make_scorer(name, **options), cv=folds
        )
        for score, (train, test) in zip(scores, folds, strict=True):
            model.fit(x.iloc[train], y[train])
            assert score == pytest.approx(by_hand(name, model, x.iloc[test], y[test], order))


@pytest.mark.parametrize("name", NAMES)
def test_weights_reach_a_scorer_under_metadata_routing(name):
    weight, train, test = 1 + np.arange(150) % 7, np.arange(100), np.arange(100, 150)
    model = rung.OrdinalLinear(order=ORDER, costs="squared", weighting="counts")
    scorer = metrics.make_scorer(name)
    given = {"scoring": scorer, "cv": [(train, test)], "params": {"sample_weight": weight}}
    with config_context(enable_metadata_routing=True):
        (weighted,) = cross_val_score(model.set_fit_request(sample_weight=True), X, Y, **given)
        scorer.set_score_request(sample_weight=False)
        (unweighted,) = cross_val_score(model, X, Y, **given)
    model.fit(X[:100], Y[:100], weight[:100])
    assert weighted == pytest.approx(by_hand(name, model, X[100:], Y[100:], ORDER, weight[100:]))
    assert unweighted == pytest.approx(by_hand(name, model, X[100:], Y[100:], ORDER))
    assert weighted != pytest.approx(unweighted)
