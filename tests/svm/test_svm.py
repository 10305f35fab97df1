import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import rung
from rung.core.points import squared_distances
from rung.models.svm import fit
from rung.models.svm.fit import Machine
from rung.models.svm.posterior import METHODS
from tests.support import expecting

GAMMA = 0.4


def problem(seed):
    """The middle rank is thin and out of place, which can put free thresholds out of order."""
    rng = np.random.default_rng(seed)
    y = np.repeat([0, 1, 2, 3], [9, 1, 8, 4])
    x = rng.normal(size=(len(y), 2)) + np.array([0, 3, 0.7, 2])[y, None]
    return x, y, rng.integers(1, 3, len(y)) * 1.0


def primal(x, y, weight, method, cost):
    """The primal problem by SLSQP. The unknowns are the weights, thresholds and slacks."""
    n = len(y)
    root = np.linalg.cholesky(np.exp(-GAMMA * squared_distances(x, x)) + 1e-10 * np.eye(n))
    pairs = [
        (i, j) for j in range(3) for i in range(n) if method == "implicit" or y[i] - j in (0, 1)
    ]
    rows, thresholds = np.array(pairs).T
    side = np.where(y[rows] > thresholds, 1, -1)[:, None]
    margins = np.hstack([side * root[rows], -side * np.eye(3)[thresholds], np.eye(len(pairs))])
    constraints = [LinearConstraint(margins, 1)]
    if method == "explicit":
        constraints.append(
            LinearConstraint(np.diff(np.eye(margins.shape[1])[n : n + 3], axis=0), 0)
        )
    prices = np.r_[np.zeros(n + 3), cost * weight[rows]]
    square = np.arange(len(prices)) < n
    found = minimize(
        lambda z: (z[:n] @ z[:n] / 2 + prices @ z, z * square + prices),
        np.r_[np.zeros(n + 3), np.ones(len(pairs))],
        jac=True,
        method="SLSQP",
        bounds=[(None, None)] * (n + 3) + [(0, None)] * len(pairs),
        constraints=constraints,
        options={"maxiter": 1000, "ftol": 1e-10},
    )
    return found.fun, root @ found.x[:n]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(4))
def test_against_a_general_solver(method, seed):
    x, y, weight = problem(seed)
    svm = Machine(x, y, weight, method, GAMMA)
    for cost in (0.1, 1.0, 10.0):
        assert svm.solve(cost)
        best, score = primal(x, y, weight, method, cost)
        dual = svm.dual
        thresholds = np.repeat(svm.thresholds, np.diff(dual.start))
        slack = np.maximum(0, 1 - dual.side * (dual.score[dual.row] - thresholds))
        value = svm.coef @ dual.score / 2 + cost * weight[dual.row] @ slack
        assert value == pytest.approx(best, rel=2e-3)
        np.testing.assert_allclose(dual.score, score, atol=0.01)
        assert method != "explicit" or (np.diff(svm.thresholds) >= 0).all()


def test_the_order_constraint_binds_in_those_problems():
    free, bound = (Machine(*problem(0), method, GAMMA) for method in METHODS[:2])
    free.solve(0.1), bound.solve(0.1)
    assert (np.diff(free.thresholds) < 0).any() and bound.dual.multiplier.any()


def test_a_cache_of_two_rows_gives_the_same_answer(monkeypatch):
    roomy = Machine(*problem(0), "implicit", GAMMA)
    monkeypatch.setattr(fit, "CACHE_BYTES", 1)
    tight = Machine(*problem(0), "implicit", GAMMA)
    assert roomy.solve(5.0) and tight.solve(5.0) and len(tight.cache.rows) == 2
    np.testing.assert_array_equal(tight.coef, roomy.coef)


@expecting("Its probabilities are calibrated")
def test_it_tunes_itself_and_has_no_intervals():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (200, 2))
    y = np.digitize(np.sin(4 * x[:, 0]) * x[:, 1], [-0.2, 0.2])
    tuned = rung.OrdinalSVM(random_state=0).fit(x[:150], y[:150])
    flat = rung.OrdinalSVM(C=0.1, gamma=0.01, n_folds=0).fit(x[:150], y[:150])
    assert tuned.score(x[150:], y[150:]) > 0.8 > flat.score(x[150:], y[150:])
    assert not hasattr(tuned, "sample_proba") and "low_0" not in tuned.predict_table(x)
    with pytest.raises(rung.RungError, match="n_folds=0"):
        rung.OrdinalSVM(n_folds=0).fit(x, y)
