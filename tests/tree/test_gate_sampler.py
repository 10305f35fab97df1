"""The gate sampler draws from the posterior of a gate's weights and prior precision."""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit, log_expit

import rung
from rung.inference.laplace import PrecisionPrior, fit_laplace
from rung.models.tree.gates import logistic_sums
from rung.models.tree.sampling import GateSampler, logistic
from tests.support import assert_same_means, expecting, graded_table, mean_and_error

PRIOR = PrecisionPrior(shape=3.0, rate=2.0, constant=0.25)
PHI = np.column_stack([np.ones(8), np.linspace(-1, 2, 8)[[0, 1, 4, 2, 3, 5, 6, 7]]])
N_LEFT, N_CHAINS = 3, 50


def run(likelihood, weight, between=lambda sampler: None, kind=GateSampler):
    """Chain after chain, so that each batch of the error estimate is one chain."""
    near = fit_laplace(lambda w: logistic_sums(PHI, N_LEFT, weight, w), 2, PRIOR)
    sampler, kept = kind(np.random.default_rng(0), likelihood, PRIOR, near, N_CHAINS), []
    for sweep in range(1200):
        between(sampler)
        sampler.sweep(gain=0.1 if sweep < 100 else 0)
        kept.append(summary(sampler.weights, sampler.alpha))
    return np.concatenate(np.stack(kept[200:], axis=1))


def summary(w, alpha):
    return np.column_stack([w, np.abs(w), np.log(alpha), np.log(alpha) ** 2, expit(w.sum(axis=1))])


@cache
def prior_draws():
    rng = np.random.default_rng(1)
    alpha = rng.gamma(3, 1 / 2, 400_000)
    w = rng.normal(size=(len(alpha), 2)) * np.column_stack([np.full(len(alpha), 2), alpha**-0.5])
    return summary(w, alpha)


@cache
def exact():
    axes = np.linspace(-9, 9, 91), np.linspace(-9, 9, 361), np.exp(np.linspace(-5, 3, 41))
    constant, slope, alpha = (axis.ravel() for axis in np.meshgrid(*axes))
    w = np.column_stack([constant + 1e-9, slope])
    log_density = log_expit(w @ PHI.T * np.where(np.arange(8) < N_LEFT, -1, 1)).sum(axis=1)
    mass = np.exp(log_density - constant**2 / 8 - alpha * (slope**2 / 2 + 2) + 3.5 * np.log(alpha))
    return mass @ np.delete(summary(w, alpha), [2, 3], axis=1) / mass.sum()


def test_without_data_it_returns_the_prior():
    draws = run(logistic(PHI, N_LEFT, np.zeros(8)), np.zeros(8))
    assert_same_means(draws, *mean_and_error(prior_draws()))


def test_exact_posterior():
    draws = run(logistic(PHI, N_LEFT, np.ones(8)), np.ones(8))
    assert_same_means(np.delete(draws, [2, 3], axis=1), exact())


def test_a_wrong_acceptance_ratio_is_caught():
    class Careless(GateSampler):
        def _accept(self, log_accept, position, alpha):
            return super()._accept(log_accept + np.log(alpha / self.alpha) / 2, position, alpha)

    draws = run(logistic(PHI, N_LEFT, np.ones(8)), np.ones(8), kind=Careless)
    with pytest.raises(AssertionError, match="standard errors apart"):
        assert_same_means(np.delete(draws, [2, 3], axis=1), exact())


def test_gewekes_joint_distribution():
    rng, signs = np.random.default_rng(2), np.ones((N_CHAINS, 8))

    def likelihood(w):
        margin = w @ PHI.T * signs
        return log_expit(margin).sum(axis=1), (signs * expit(-margin)) @ PHI

    def relabel(sampler):
        signs[:] = np.where(rng.random(signs.shape) < expit(sampler.weights @ PHI.T), 1, -1)

    assert_same_means(run(likelihood, np.ones(8), relabel), *mean_and_error(prior_draws()))


def test_it_agrees_with_a_plain_random_walk():
    rng, at, kept = np.random.default_rng(3), np.zeros((N_CHAINS, 3)), []
    likelihood = logistic(PHI, N_LEFT, np.full(8, 3.0))

    def log_density(z):
        prior = 3.5 * z[:, 2] - np.exp(z[:, 2]) * (2 + z[:, 1] ** 2 / 2) - z[:, 0] ** 2 / 8
        return likelihood(z[:, :2])[0] + prior

    for _ in range(4000):
        tried = at + rng.normal(size=at.shape) * 0.6
        at = np.where(
            (np.log(rng.random(N_CHAINS)) < log_density(tried) - log_density(at))[:, None],
            tried,
            at,
        )
        kept.append(summary(at[:, :2], np.exp(at[:, 2])))
    walked = np.concatenate(np.stack(kept[500:], axis=1))
    assert_same_means(run(likelihood, np.full(8, 3.0)), *mean_and_error(walked))


@pytest.mark.parametrize(
    "options",
    [
        {"gate": "mars", "inference": "laplace"},
        {"gate": "gp", "inference": "mcmc"},
        {"prior": "paquet", "inference": "mcmc"},
    ],
)
def test_meaningless_combinations(options):
    with pytest.raises(rung.RungError, match="auto"):
        rung.OrdinalHME(order="sorted", **options).fit(*graded_table())


@expecting("The tree was chosen by")
def test_the_fit_says_how_its_tree_was_chosen():
    model = rung.OrdinalHME(order="sorted", inference="mcmc", random_state=0).fit(*graded_table())
    assert model.diagnostics_.converged and "Laplace linear" in model.diagnostics_.notes[0]
