import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

import rung
from rung.fitted import as_fitted
from rung.models.gp.inference import Exact, LowRank, kernel, laplace, propagate
from rung.models.gp.model import Search

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = np.digitize(np.sin(2 * X[:, 0]) + RNG.normal(size=40) / 3, [-0.5, 0, 0.6])
WEIGHT = RNG.integers(1, 4, 40) * 1.0
CUTS = np.array([-1.0, 0.2, 1.5])
both_methods = pytest.mark.parametrize("method", [laplace, propagate])


def tightly(method):
    return lambda *arguments: method(*arguments, tolerance=1e-11)


@both_methods
@pytest.mark.parametrize("inducing", [None, X[:9] + 0.1], ids=["exact", "low-rank"])
def test_the_gradient_of_the_evidence(method, inducing):
    search = Search(X, Y, WEIGHT, 5, inducing, np.array([0, 1, 1]))
    point = search.point + np.random.default_rng(1).normal(size=len(search.point)) / 3

    def log_posterior(at):
        search.sites = None
        return search.log_posterior(at, tightly(method))

    numeric = [
        (log_posterior(point + h)[0] - log_posterior(point - h)[0]) / 2e-3
        for h in 1e-3 * np.eye(len(point))
    ]
    assert_allclose(log_posterior(point)[1], numeric, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("method", "tolerance"), [(laplace, 0.1), (propagate, 0.005)])
def test_against_quadrature(method, tolerance):
    x, y, weight = X[:3], np.array([0, 1, 3]), np.array([1.0, 2, 1])
    nodes, masses = np.polynomial.hermite_e.hermegauss(40)
    f = np.array(list(itertools.product(nodes, repeat=3))) @ np.linalg.cholesky(kernel(x, x, 1.2)).T
    ends = np.r_[-np.inf, CUTS, np.inf]
    mass = np.prod(list(itertools.product(masses / masses.sum(), repeat=3)), axis=1)
    mass *= np.prod((ndtr(ends[y + 1] - f) - ndtr(ends[y] - f)) ** weight, axis=1)
    solver = Exact(x, 1.2)
    evidence = tightly(method)(solver, y, weight, CUTS, None)
    mean = mass @ f / mass.sum()
    assert evidence.value == pytest.approx(np.log(mass.sum()), abs=tolerance)
    assert_allclose(
        solver.times(solver.weights(weight * evidence.sites.shift)), mean, atol=tolerance
    )
    assert_allclose(solver.variance(), mass @ (f - mean) ** 2 / mass.sum(), atol=tolerance)


@both_methods
def test_low_rank_on_every_row_and_repeated_rows_match_the_exact_solver(method):
    method, rows = tightly(method), np.repeat(np.arange(40), WEIGHT.astype(int))
    exact = method(Exact(X, 2.0), Y, WEIGHT, CUTS, None).value
    assert method(LowRank(X, 2.0, X), Y, WEIGHT, CUTS, None).value == pytest.approx(exact, abs=1e-4)
    repeated = method(Exact(X[rows], 2.0), Y[rows], np.ones(len(rows)), CUTS, None)
    assert repeated.value == pytest.approx(exact, abs=1e-4)


def test_it_learns_which_input_matters_and_the_noise():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(300, 3))
    fits = [
        rung.OrdinalGP(length_scale="per_input").fit(x, np.digitize(score, [-0.5, 0, 0.6]))
        for score in (np.sin(2 * x[:, 0]) + noise * rng.normal(size=300) for noise in (0.1, 0.6))
    ]
    assert fits[0].length_scale_[0] < fits[0].length_scale_[1:].min() / 3
    assert fits[0].noise_ < fits[1].noise_ / 2 and (np.diff(fits[0].cut_points_) > 0).all()


def test_large_tables_switch_to_inducing_points(monkeypatch):
    rng = np.random.default_rng(3)
    x, new = rng.uniform(-2, 2, (2, 300, 2))
    y = np.digitize(np.sin(2 * x[:, 0]) + rng.normal(size=300) / 3, [-0.5, 0.5])
    exact = rung.OrdinalGP(random_state=0).fit(x, y).predict_proba(new)
    monkeypatch.setattr("rung.models.gp.model.MOST_EXACT_ROWS", 30)
    monkeypatch.setattr("rung.models.gp.model.N_INDUCING", 40)
    monkeypatch.setattr("rung.models.gp.model._MOST_SEARCH_ROWS", 200)
    with pytest.warns(rung.RungWarning, match="40 inducing points"):
        sparse = rung.OrdinalGP(random_state=0).fit(x, y)
    assert len(as_fitted(sparse).posterior.points) == 40
    gaps = [np.abs(sparse.predict_proba(new) - p).mean() for p in (exact, np.bincount(y) / len(y))]
    assert gaps[0] < 0.03 and gaps[1] > 0.2
