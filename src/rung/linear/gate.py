"""A logistic gate by the Laplace approximation, with its prior precision from the evidence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import expit, log_expit

from rung.core.data import blocks
from rung.core.loo import Loo, cavity
from rung.core.newton import Expansion, Mode, find_mode, rows_a_pass

CONSTANT_PRECISION = 0.25
_PRECISION_RANGE = (1e-6, 1e8)
_MAX_ROUNDS = 100


@dataclass(frozen=True)
class GaussianGate:
    """Weights `mean + root @ z` for standard normal z. The first feature is the constant."""

    mean: np.ndarray
    root: np.ndarray
    seed: int

    def moments(self, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each row's score."""
        spread = phi @ self.root
        return phi @ self.mean, np.einsum("ij,ij->i", spread, spread)

    def right(self, phi: np.ndarray) -> np.ndarray:
        """Each row's probability of going right, by MacKay's approximation."""
        return expit(_moderated(*self.moments(phi)))

    def loo(self, phi: np.ndarray, n_left: int, weight: np.ndarray) -> Loo:
        """For the rows that it was fitted on, given as to `logistic_sums`."""
        mean, variance = self.moments(phi)
        sign = np.where(np.arange(len(phi)) < n_left, -1, 1)
        curvature = expit(mean) * expit(-mean)
        shift = curvature * mean + sign * expit(-sign * mean)
        mean, variance, reliable = cavity(mean, variance, curvature, shift, weight)
        return Loo(log_expit(sign * _moderated(mean, variance)), reliable, "analytic")

    def right_draws(self, phi: np.ndarray, which: np.ndarray) -> np.ndarray:
        """(draw, row), for the draws numbered in `which`."""
        if len(which) not in self._drawn:
            noise = np.random.default_rng(self.seed).standard_normal((len(which), len(self.mean)))
            self._drawn[len(which)] = self.mean + noise @ self.root.T
        return expit(self._drawn[len(which)] @ phi.T)

    @cached_property
    def _drawn(self) -> dict[int, np.ndarray]:
        """Weights by their number of draws, kept since they cost more than a block of rows."""
        return {}


def _moderated(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return mean / np.sqrt(1 + np.pi * variance / 8)


class PrecisionPrior(NamedTuple):
    """alpha ~ Gamma(shape, rate). The first `n_constants` weights have the precision `constant`."""

    shape: float
    rate: float
    constant: float
    n_constants: int = 1

    def precisions(self, alpha: float, size: int) -> np.ndarray:
        out = np.full(size, alpha)
        out[: self.n_constants] = self.constant
        return out

    @property
    def shared(self) -> slice:
        """The weights whose precision is alpha."""
        return slice(self.n_constants, None)


PUBLISHED_PRIOR = PrecisionPrior(0.0, 0.0, 0.0, n_constants=0)


def weak_prior(size: int) -> PrecisionPrior:
    """Keeps alpha finite on small samples, and the constant free to follow the class sizes."""
    return PrecisionPrior(0.05, 0.5 / size, CONSTANT_PRECISION)


class LaplaceFit(NamedTuple):
    mode: Mode
    root: np.ndarray
    alpha: float
    log_evidence: float
    converged: bool


def logistic_sums(phi: np.ndarray, n_left: int, weight: np.ndarray, w: np.ndarray) -> Expansion:
    """The log likelihood around `w`, where the first `n_left` rows go left and the rest right."""
    value, gradient, curvature = 0.0, np.zeros(len(w)), np.zeros((len(w), len(w)))
    for part in blocks(len(phi), 1, rows_a_pass(len(w))):
        sign = np.where(np.arange(part.start, part.stop) < n_left, -1.0, 1.0)
        margin = sign * (phi[part] @ w)
        tail = np.exp(-np.abs(margin))
        value -= weight[part] @ (np.log1p(tail) - np.minimum(margin, 0))
        gradient += (sign * weight[part] * np.where(margin > 0, tail, 1) / (1 + tail)) @ phi[part]
        scaled = phi[part] * (np.sqrt(weight[part] * tail) / (1 + tail))[:, None]
        curvature += scaled.T @ scaled
    return Expansion(value, gradient, curvature)


def fit_laplace(
    sums: Callable[[np.ndarray], Expansion],
    size: int,
    prior: PrecisionPrior,
    near: LaplaceFit | None = None,
    start: np.ndarray | None = None,
) -> LaplaceFit:
    """Alternates Newton's method with MacKay's update of alpha, from `near` or `start`."""
    point = near.mode.point if near else np.zeros(size) if start is None else start
    log_alpha = 0.0 if near is None else float(np.log(near.alpha))
    expansion, previous = sums(point), None
    for _ in range(_MAX_ROUNDS):
        alpha = float(np.exp(log_alpha))
        precisions = prior.precisions(alpha, size)
        mode = find_mode(sums, precisions, point, expansion)
        point, expansion = mode.point, mode.likelihood
        root = dtrtri(mode.factor, lower=True)[0].T
        wanted = np.log(_updated_precision(alpha, point, root, prior))
        gap = float(wanted - log_alpha)
        if abs(gap) < 1e-3:
            break
        step = _secant_step(log_alpha, gap, previous)
        previous = (log_alpha, gap)
        log_alpha = float(np.clip(log_alpha + step, *np.log(_PRECISION_RANGE)))
    log_evidence = mode.log_posterior + np.log(precisions).sum() / 2 - mode.log_determinant / 2
    return LaplaceFit(mode, root, alpha, float(log_evidence), mode.converged and abs(gap) < 1e-3)


def _updated_precision(
    alpha: float, w: np.ndarray, root: np.ndarray, prior: PrecisionPrior
) -> float:
    w, root = w[prior.shared], root[prior.shared]
    well_determined = max(len(w) - alpha * np.sum(root**2), 1e-12)
    updated = (well_determined + 2 * prior.shape) / max(w @ w + 2 * prior.rate, 1e-30)
    return float(np.clip(updated, *_PRECISION_RANGE))


def _secant_step(at: float, gap: float, previous: tuple[float, float] | None) -> float:
    """Plain updates creep. This goes the same way, but as far as the last two suggest."""
    if previous is None or at == previous[0]:
        return gap
    slope = (gap - previous[1]) / (at - previous[0])
    return float(np.clip(gap / np.clip(-slope, 0.05, 10), -2, 2))
