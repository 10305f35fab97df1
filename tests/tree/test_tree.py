import itertools

import numpy as np
import pytest
from scipy.special import expit, log_expit, logsumexp

import rung
from rung.inference.laplace import PUBLISHED_PRIOR, fit_laplace, weak_prior
from rung.models.tree import shapes
from rung.models.tree.gates import logistic_sums
from rung.models.tree.posterior import GaussianWeights

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 2))
Y = np.digitize(X[:, 0] + X[:, 1] ** 2 + RNG.normal(size=120), [-0.5, 0.5, 1.5, 2.5])


def all_trees(labels):
    if len(labels) == 1:
        return labels
    halves = ((labels[:i], labels[i:]) for i in range(1, len(labels)))
    return [t for a, b in halves for t in itertools.product(all_trees(a), all_trees(b))]


def test_the_recursion_equals_listing_every_tree():
    trees = all_trees([0, 1, 2, 3, 4])
    models = [rung.OrdinalHME(tree=tree).fit(X, Y) for tree in trees]
    evidence = np.array([model.log_evidence_ for model in models])
    assert [model.tree_ for model in models] == trees
    best, average = (rung.OrdinalHME(tree=tree).fit(X, Y) for tree in ("best", "average"))
    assert best.tree_ == average.tree_ == trees[evidence.argmax()]
    assert best.log_evidence_ == pytest.approx(evidence.max(), abs=1e-2)
    assert average.log_evidence_ == pytest.approx(logsumexp(evidence) - np.log(14), abs=1e-2)
    weights = np.exp(evidence - logsumexp(evidence))
    mixture = np.tensordot(weights, [model.predict_proba(X) for model in models], 1)
    np.testing.assert_allclose(average.predict_proba(X), mixture, atol=3e-3)


def test_shapes():
    assert shapes.to_nested(shapes.balanced(5), "abcde") == ((("a", "b"), "c"), ("d", "e"))
    assert len(shapes.candidates(10)) == 165 and len(shapes.candidates(100)) < 300
    with pytest.raises(rung.RungError, match="low to high"):
        rung.OrdinalHME(tree=((1, 0), (2, (3, 4)))).fit(X, Y)
    with pytest.raises(rung.RungError, match="pair"):
        rung.OrdinalHME(tree=(0, 1, 2, 3, 4)).fit(X, Y)


def gate_problem():
    order = np.argsort(Y > 1, kind="stable")
    phi, n_left = np.column_stack([np.ones(len(Y)), X[order, 0]]), int(np.sum(Y <= 1))
    return phi, n_left, lambda w: logistic_sums(phi, n_left, np.ones(len(Y)), w)


def test_derivatives():
    *_, sums = gate_problem()
    w = np.array([0.3, -0.7])
    for i, step in enumerate(1e-6 * np.eye(2)):
        up, down = sums(w + step), sums(w - step)
        assert sums(w).gradient[i] == pytest.approx((up.value - down.value) / 2e-6, rel=1e-5)
        np.testing.assert_allclose(sums(w).curvature[i], (down.gradient - up.gradient) / 2e-6, 1e-5)


@pytest.mark.parametrize("prior", [PUBLISHED_PRIOR, weak_prior(2)])
def test_laplace_against_quadrature(prior):
    phi, n_left, sums = gate_problem()
    fit = fit_laplace(sums, 2, prior)
    axis = np.linspace(-4, 4, 201)
    grid = np.array(list(itertools.product(axis, axis)))
    precisions = prior.precisions(fit.alpha, 2)
    signs = np.where(np.arange(len(phi)) < n_left, -1, 1)
    log_density = log_expit(grid @ phi.T * signs).sum(axis=1) - grid**2 @ precisions / 2
    exact = logsumexp(log_density) + np.log(0.04**2 * np.sqrt(precisions.prod()) / (2 * np.pi))
    assert fit.converged and fit.log_evidence == pytest.approx(exact, abs=0.03)
    mean = np.exp(log_density - logsumexp(log_density)) @ expit(grid @ phi.T)
    gate = GaussianWeights(fit.mode.point, fit.root, 0)
    np.testing.assert_allclose(gate.right(phi), mean, atol=0.01)


def test_the_preset_follows_the_papers_formulas():
    y = (Y > 1).astype(float)
    phi = np.column_stack([np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)])
    w, alpha = np.zeros(3), 1.0
    for _ in range(300):
        p = expit(phi @ w)
        covariance = np.linalg.inv(phi.T * (p * (1 - p)) @ phi + alpha * np.eye(3))
        w = w + covariance @ (phi.T @ (y - p) - alpha * w)
        alpha = (3 - alpha * np.trace(covariance)) / (w @ w)
    expected = expit(phi @ w / np.sqrt(1 + np.pi * np.sum(phi @ covariance * phi, axis=1) / 8))
    fitted = rung.OrdinalHME.paquet().fit(X, y).predict_proba(X)[:, 1]
    np.testing.assert_allclose(fitted, expected, atol=1e-4)


def test_the_default_keeps_the_class_sizes_where_inputs_are_noise():
    x = np.random.default_rng(1).normal(size=(30, 25))
    p = rung.OrdinalHME().fit(x, np.arange(30) < 6).predict_proba(np.zeros((1, 25)))
    assert p[0, 1] == pytest.approx(0.2, abs=0.06)
