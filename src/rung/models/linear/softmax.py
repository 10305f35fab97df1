"""The multinomial likelihood.

Only differences between the classes' scores matter, so the parameters are (feature, axis), for one
axis fewer than there are classes. The constant is the first feature.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import helmert

from rung.core.data import blocks
from rung.core.loo import MOST_LEVERAGE
from rung.core.newton import Expansion
from rung.models.linear.density import Density
from rung.runtime import deadline


@cache
def axes(n_classes: int) -> np.ndarray:
    """(axis, class). Any two classes lie 1 apart, so one prior holds for every pair's log odds."""
    return np.asarray(helmert(n_classes) / np.sqrt(2))


def log_proba(phi: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(point, class, row), from (point, parameter)."""
    slopes = points.reshape(len(points), phi.shape[1], -1)
    by_class = (slopes @ axes(slopes.shape[2] + 1)).transpose(0, 2, 1)
    scores = (by_class.reshape(-1, phi.shape[1]) @ phi.T).reshape(*by_class.shape[:2], len(phi))
    scores -= scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def softmax_sums(
    phi: np.ndarray, y: np.ndarray, weight: np.ndarray, point: np.ndarray
) -> Expansion:
    width = phi.shape[1]
    to_axes = axes(len(point) // width + 1)
    n_classes = to_axes.shape[1]
    value, gradient = 0.0, np.zeros((width, n_classes - 1))
    within, between = np.zeros((n_classes, width, width)), np.zeros((len(point), len(point)))
    for part in blocks(len(y), len(point), cells=2**20):
        deadline.check()
        rows, own, w = phi[part], y[part], weight[part]
        log_p = log_proba(rows, point[None])[0].T
        p = np.exp(log_p)
        mean = p @ to_axes.T
        value += w @ log_p[np.arange(len(own)), own]
        gradient += rows.T @ (w[:, None] * (to_axes.T[own] - mean))
        # The curvature is the covariance of the axes under p: their mean square, less this.
        spread = _outer(rows * np.sqrt(w)[:, None], mean)
        between += spread.T @ spread
        for label in range(n_classes):
            scaled = rows * np.sqrt(w * p[:, label])[:, None]
            within[label] += scaled.T @ scaled
    squares = np.tensordot(within, to_axes.T[:, :, None] * to_axes.T[:, None], (0, 0))
    curvature = squares.transpose(0, 2, 1, 3).reshape(between.shape) - between
    return Expansion(float(value), gradient.ravel(), curvature)


def gradient_spread(
    phi: np.ndarray, y: np.ndarray, weight: np.ndarray, mode: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """The middle of the sandwich (Binder, 1983), with each row's gradient as if left out."""
    total, to_axes = np.zeros_like(root), axes(len(mode) // phi.shape[1] + 1)
    by_feature = root.reshape(phi.shape[1], -1)
    for part in blocks(len(y), by_feature.shape[1]):
        deadline.check()
        rows, w = phi[part], weight[part, None, None]
        p = np.exp(log_proba(rows, mode[None])[0].T)
        departures = to_axes.T - (p @ to_axes.T)[:, None]
        curvature = w * (departures.transpose(0, 2, 1) * p[:, None]) @ departures
        loadings = (rows @ by_feature).reshape(len(rows), len(to_axes), -1)
        leverage = curvature @ loadings @ loadings.transpose(0, 2, 1)
        largest = np.linalg.eigvals(leverage).real.max(axis=1)
        leverage *= (MOST_LEVERAGE / np.maximum(largest, MOST_LEVERAGE))[:, None, None]
        slope = w * departures[np.arange(len(rows)), y[part], :, None]
        gradients = _outer(rows, np.linalg.solve(np.eye(len(to_axes)) - leverage, slope)[:, :, 0])
        total += gradients.T @ gradients
    return total


def _outer(phi: np.ndarray, by_axis: np.ndarray) -> np.ndarray:
    """(row, parameter)."""
    return (phi[:, :, None] * by_axis[:, None]).reshape(len(phi), -1)


@dataclass(frozen=True)
class SoftmaxDensity(Density):
    def probabilities(self, point: np.ndarray) -> np.ndarray:
        return np.exp(log_proba(self.phi, point[None]))

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        to_axes = axes(points.shape[1] // self.phi.shape[1] + 1)
        n_classes = to_axes.shape[1]
        value = -np.sum(points**2 * self.precisions, axis=1) / 2
        by_class = np.zeros((len(points) * n_classes, self.phi.shape[1]))
        for part in blocks(len(self.y), len(by_class), cells=2**16):
            deadline.check()
            phi, weight = self.phi[part], self.weight[part]
            log_p = log_proba(phi, points)
            counts = (self.y[part] == np.arange(n_classes)[:, None]) * weight
            value += log_p.reshape(len(points), -1) @ counts.ravel()
            by_class += (counts - np.exp(log_p) * weight).reshape(len(by_class), -1) @ phi
        gradient = by_class.reshape(len(points), n_classes, -1).transpose(0, 2, 1) @ to_axes.T
        return value, gradient.reshape(points.shape) - points * self.precisions
