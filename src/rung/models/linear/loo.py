"""The linear model's leave-one-out scores, in closed form."""

import numpy as np

from rung.core import cumulative
from rung.core.data import Data, blocks
from rung.core.loo import MOST_LEVERAGE, Loo
from rung.models.linear.posterior import LinearPosterior


def _end_directions(phi: np.ndarray, y: np.ndarray, n_cuts: int) -> tuple[np.ndarray, np.ndarray]:
    """How each row's upper and lower end depend on the cut points and slopes."""
    cuts = np.arange(n_cuts)
    return np.hstack([y[:, None] == cuts, -phi]), np.hstack([y[:, None] - 1 == cuts, -phi])


def linear_loo(posterior: LinearPosterior, data: Data) -> Loo:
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
        below = np.where(closed, link.mean_cdf(ends, variance[:, None]), [1, 0])
        log_score[part] = np.log(np.maximum(below[:, 0] - below[:, 1], 1e-6))
    return Loo(log_score, reliable, "analytic")
