"""The Laplace approximation, with the prior's precision from the evidence (MacKay, 1992).

The weights have a normal prior with mean 0. All but a few constants share one precision, alpha.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rung.inference.newton import Expansion, Mode, find_mode

_CONSTANT_PRECISION = 0.25
_PRECISION_RANGE = (1e-6, 1e8)
_MAX_ROUNDS = 100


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
    return PrecisionPrior(0.05, 0.5 / size, _CONSTANT_PRECISION)


class LaplaceFit(NamedTuple):
    """The posterior is normal around the `mode`, with the covariance `root @ root.T`."""

    mode: Mode
    root: np.ndarray
    alpha: float
    log_evidence: float
    converged: bool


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
    expansion = sums(point)
    previous = None
    for _ in range(_MAX_ROUNDS):
        alpha = float(np.exp(log_alpha))
        precisions = prior.precisions(alpha, size)
        mode = find_mode(sums, precisions, point, expansion)
        point = mode.point
        expansion = mode.likelihood
        root = mode.covariance_root()
        wanted = np.log(_updated_precision(alpha, point, root, prior))
        gap = float(wanted - log_alpha)
        if abs(gap) < 1e-3:
            break
        step = _secant_step(log_alpha, gap, previous)
        previous = (log_alpha, gap)
        log_alpha = float(np.clip(log_alpha + step, *np.log(_PRECISION_RANGE)))
    converged = mode.converged and abs(gap) < 1e-3
    return LaplaceFit(mode, root, alpha, _log_evidence(mode, precisions), converged)


def fit_at_scale(
    sums: Callable[[np.ndarray], Expansion],
    prior: PrecisionPrior,
    start: np.ndarray,
    scale: float | None,
) -> LaplaceFit:
    """`scale` is the shared weights' prior standard deviation. None takes it from the evidence."""
    if scale is None:
        return fit_laplace(sums, len(start), prior, start=start)
    precisions = prior.precisions(scale**-2.0, len(start))
    mode = find_mode(sums, precisions, start)
    root = mode.covariance_root()
    return LaplaceFit(mode, root, scale**-2.0, _log_evidence(mode, precisions), mode.converged)


def _log_evidence(mode: Mode, precisions: np.ndarray) -> float:
    return float(mode.log_posterior + np.log(precisions).sum() / 2 - mode.log_determinant / 2)


def _updated_precision(
    alpha: float, w: np.ndarray, root: np.ndarray, prior: PrecisionPrior
) -> float:
    w = w[prior.shared]
    root = root[prior.shared]
    well_determined = max(len(w) - alpha * np.sum(root**2), 1e-12)
    updated = (well_determined + 2 * prior.shape) / max(w @ w + 2 * prior.rate, 1e-30)
    return float(np.clip(updated, *_PRECISION_RANGE))


def _secant_step(at: float, gap: float, previous: tuple[float, float] | None) -> float:
    """A step in log alpha. MacKay's update, `gap`, converges slowly, so this extrapolates it."""
    if previous is None or at == previous[0]:
        return gap
    slope = (gap - previous[1]) / (at - previous[0])
    return float(np.clip(gap / np.clip(-slope, 0.05, 10), -2, 2))
