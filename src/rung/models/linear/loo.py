"""What each row means to the linear model: left-out scores, and the sandwich covariance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rung.core import cumulative
from rung.core.data import Data, blocks
from rung.core.loo import MOST_LEVERAGE, Loo
from rung.models.linear.posterior import LinearPosterior


class _Cases(NamedTuple):
    """One case of each row in `part`. An axis of length 2 is for its upper and its lower end."""

    part: slice
    directions: np.ndarray  # (row, 2, parameter): how the ends depend on the parameters.
    covariance: np.ndarray  # (row, 2, 2)
    slope: np.ndarray  # (row, 2, 1): of its weighted log likelihood.
    leverage: np.ndarray  # (row, 2, 2)


def _cases(normal: LinearPosterior, data: Data) -> Iterator[_Cases]:
    n_cuts, units = normal.n_cuts, data.unit
    cuts = np.arange(n_cuts)
    for part in blocks(len(data.y), 4 * len(normal.mean)):
        phi, y = normal.features(data.x[part]), data.y[part]
        rows = cumulative.interval(normal.link, normal.mean[:n_cuts], y, phi @ normal.mean[n_cuts:])
        directions = np.stack(
            [np.hstack([end[:, None] == cuts, -phi]) for end in (y, y - 1)], axis=1
        )
        loadings = directions @ normal.root
        covariance = loadings @ loadings.transpose(0, 2, 1)
        slope = np.column_stack([rows.at_upper, -rows.at_lower])[:, :, None]
        bends = np.column_stack([rows.upper_bend, rows.lower_bend])[:, :, None]
        unit = units[part, None, None]
        curvature = unit * (slope * slope.transpose(0, 2, 1) - np.eye(2) * slope * bends)
        yield _Cases(part, directions, covariance, unit * slope, covariance @ curvature)


def linear_loo(normal: LinearPosterior, data: Data) -> Loo:
    """Takes each case's curvature out of the Laplace posterior of its two ends."""
    log_score, reliable = np.empty(len(data.y)), np.empty(len(data.y), dtype=bool)
    for part, directions, covariance, slope, leverage in _cases(normal, data):
        total = np.trace(leverage, axis1=1, axis2=2)
        reliable[part] = safe = total < MOST_LEVERAGE
        leverage[~safe] *= MOST_LEVERAGE / total[~safe, None, None]
        covariance = np.linalg.solve(np.eye(2) - leverage, covariance)
        ends = directions @ normal.mean - (covariance @ slope)[:, :, 0]
        closed = np.column_stack([data.y[part] < normal.n_cuts, data.y[part] > 0])
        variance = np.where(closed, np.diagonal(covariance, axis1=1, axis2=2), np.inf).min(axis=1)
        below = np.where(closed, normal.link.mean_cdf(ends, variance[:, None]), [1, 0])
        log_score[part] = np.log(np.maximum(below[:, 0] - below[:, 1], 1e-6))
    return Loo(log_score, reliable, "analytic")


def gradient_spread(normal: LinearPosterior, data: Data) -> np.ndarray:
    """The middle of the sandwich (Binder, 1983), for rows with sampling weights.

    A heavy row pulls the fit towards itself, so its gradient is taken as if it were left out.
    """
    total = np.zeros_like(normal.root)
    for cases in _cases(normal, data):
        kept = 1 - np.minimum(np.trace(cases.leverage, axis1=1, axis2=2), MOST_LEVERAGE)
        gradients = np.sum(cases.slope * cases.directions, axis=1) / kept[:, None]
        total += gradients.T @ gradients
    return total
