"""The proportional-odds model and its kin, by the Laplace approximation (McCullagh, 1980)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.linalg.lapack import dtrtri
from scipy.special import ndtr

from rung.core import cumulative
from rung.core.cumulative import cdf, level_proba
from rung.core.data import Data, blocks
from rung.core.diagnostics import optimised
from rung.core.features import Features, learn_features, n_features
from rung.core.loo import MOST_LEVERAGE, Loo
from rung.core.newton import Expansion, find_mode, pass_bytes
from rung.core.parallel import one_blas_thread
from rung.core.posterior import Fit, with_watched_draws
from rung.linear.gate import fit_laplace, weak_prior

N_DRAWS = 1000
_CUT_SCALE = 20.0
_NODES, _MASSES = hermegauss(21)


@dataclass(frozen=True)
class LinearPosterior:
    """The cut points and then the slopes are `mean + root @ z`, for standard normal z."""

    features: Features
    link: str
    mean: np.ndarray
    root: np.ndarray
    seed: int

    @property
    def shape(self) -> tuple[int, int]:
        return 1, N_DRAWS

    @property
    def n_cuts(self) -> int:
        return len(self.mean) - len(self.features.source)

    def proba(self, x: np.ndarray) -> np.ndarray:
        """All cut points share the uncertainty of the surest, which keeps them in order."""
        phi, n_cuts = self.features(x), self.n_cuts
        loadings = phi @ self.root[n_cuts:] - self.root[self._anchor]
        ends = self.mean[:n_cuts] - (phi @ self.mean[n_cuts:])[:, None]
        return level_proba(_mean_cdf(self.link, ends, np.sum(loadings**2, axis=1, keepdims=True)))

    def draws(self, x: np.ndarray) -> np.ndarray:
        n_cuts, anchor = self.n_cuts, self._anchor
        noise = np.random.default_rng(self.seed).standard_normal((N_DRAWS, len(self.mean)))
        points = self.mean + noise @ self.root.T
        # Gaps are drawn as log-normal with the same mean and variance, so none is negative.
        gaps, variance = np.diff(self.mean[:n_cuts]), np.diff(self.root[:n_cuts], axis=0) ** 2
        spread = np.sqrt(variance.sum(axis=1))
        log_spread = np.sqrt(np.log1p((spread / gaps) ** 2))
        z = (np.diff(points[:, :n_cuts]) - gaps) / spread
        cuts = np.cumsum(
            np.pad(gaps * np.exp(log_spread * (z - log_spread / 2)), ((0, 0), (1, 0))), 1
        )
        cuts += points[:, [anchor]] - cuts[:, [anchor]]
        score = points[:, n_cuts:] @ self.features(x).T
        return level_proba(cdf(self.link, cuts[:, None] - score[:, :, None]))[None]

    @property
    def _anchor(self) -> int:
        return int(np.argmin(np.sum(self.root[: self.n_cuts] ** 2, axis=1)))


def _mean_cdf(link: str, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    if link == "probit":
        return ndtr(mean / np.sqrt(1 + variance))
    spread = np.sqrt(variance)
    terms = (
        mass * cdf(link, mean + node * spread) for node, mass in zip(_NODES, _MASSES, strict=True)
    )
    return np.minimum(sum(terms) / _MASSES.sum(), 1)


def fit_linear(rng: np.random.Generator, data: Data, link: str, prior_scale: float | None) -> Fit:
    with one_blas_thread():
        features = learn_features(data)
        rows = cumulative.with_unseen_levels(features(data.x), data.y, data.weight, data.n_classes)
        sums = partial(cumulative.cumulative_sums, link, *rows)
        fit = fit_from_sums(rng, data, features, sums, link, prior_scale)
        assert isinstance(fit.posterior, LinearPosterior)
        return Fit(fit.posterior, fit.diagnostics, partial(_loo, fit.posterior, data))


def linear_bytes(data: Data) -> float:
    n_rows, width = len(data.y), n_features(data)
    copies = 1 if data.class_weight.all() else 2
    return 8.0 * copies * n_rows * width + pass_bytes(n_rows, width + data.n_classes)


def fit_from_sums(
    rng: np.random.Generator,
    sample: Data,
    features: Features,
    sums: Callable[[np.ndarray], Expansion],
    link: str,
    prior_scale: float | None,
) -> Fit:
    """`sample` gives only the starting point, and the rows to watch."""
    n_cuts, n_slopes = sample.n_classes - 1, len(features.source)
    start = np.append(cumulative.first_cuts(link, sample.class_weight), np.zeros(n_slopes))
    cut_precision = max(_CUT_SCALE, prior_scale or 0) ** -2.0
    prior = weak_prior(n_slopes + 1)._replace(constant=cut_precision, n_constants=n_cuts)
    if prior_scale is None:
        mode, root, *_, converged = fit_laplace(sums, len(start), prior, start=start)
    else:
        mode = find_mode(sums, prior.precisions(prior_scale**-2.0, len(start)), start)
        root, converged = dtrtri(mode.factor, lower=True)[0].T, mode.converged
    posterior = LinearPosterior(features, link, mode.point, root, int(rng.integers(2**32)))
    verdict = optimised(converged, "the slopes and cut points")
    return Fit(posterior, with_watched_draws(verdict, posterior, rng, sample))


def _end_directions(phi: np.ndarray, y: np.ndarray, n_cuts: int) -> tuple[np.ndarray, np.ndarray]:
    """How each row's upper and lower end depend on the cut points and slopes."""
    cuts = np.arange(n_cuts)
    return np.hstack([y[:, None] == cuts, -phi]), np.hstack([y[:, None] - 1 == cuts, -phi])


def _loo(posterior: LinearPosterior, data: Data) -> Loo:
    """Takes each row's curvature out of the normal posterior of its two ends."""
    link, n_cuts = posterior.link, posterior.n_cuts
    log_score, reliable = np.empty(len(data.y)), np.empty(len(data.y), dtype=bool)
    for part in blocks(len(data.y), 4 * len(posterior.mean)):
        phi, y = posterior.features(data.x[part]), data.y[part]
        rows = cumulative.interval(link, posterior.mean[:n_cuts], y, phi @ posterior.mean[n_cuts:])
        directions = np.stack(_end_directions(phi, y, n_cuts), axis=1)
        loadings = directions @ posterior.root
        covariance = loadings @ loadings.transpose(0, 2, 1)
        slope = np.column_stack([rows.at_upper, -rows.at_lower])[:, :, None]
        bends = np.column_stack([rows.upper_bend, rows.lower_bend])[:, :, None]
        unit = np.minimum(data.weight[part], 1)[:, None, None]
        leverage = covariance @ (
            unit * (slope * slope.transpose(0, 2, 1) - np.eye(2) * slope * bends)
        )
        reliable[part] = safe = np.trace(leverage, axis1=1, axis2=2) < MOST_LEVERAGE
        leverage[~safe] *= (
            MOST_LEVERAGE / np.trace(leverage[~safe], axis1=1, axis2=2)[:, None, None]
        )
        covariance = np.linalg.solve(np.eye(2) - leverage, covariance)
        ends = directions @ posterior.mean - (covariance @ (unit * slope))[:, :, 0]
        closed = np.column_stack([y < n_cuts, y > 0])
        variance = np.where(closed, np.diagonal(covariance, axis1=1, axis2=2), np.inf).min(axis=1)
        below = np.where(closed, _mean_cdf(link, ends, variance[:, None]), [1, 0])
        log_score[part] = np.log(np.maximum(below[:, 0] - below[:, 1], 1e-6))
    return Loo(log_score, reliable, "analytic")
