"""Multinomial logistic regression: the model, its posterior and its likelihood.

Only differences between the classes' scores matter, so the parameters are (feature, axis), for one
axis fewer than there are classes. The constant is the first feature. `fit.py` does the fitting.
"""

from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from scipy.linalg import helmert
from scipy.special import log_softmax

from rung.core.data import Data
from rung.core.features import learn_features, n_features
from rung.core.groups import averaged_cdf, normal_nodes, with_groups
from rung.core.links import LOGIT
from rung.core.model import Fit, Model
from rung.core.parts import Coefficients, Pair
from rung.core.posterior import Drawer
from rung.inference.importance import MOST_LEVERAGE
from rung.inference.newton import Expansion
from rung.models.linear.fit import approximate, refine
from rung.models.linear.groups import Averager, RowMeans, ShiftedDensity, fit_with_intercepts
from rung.models.linear.posterior import N_DRAWS, LinearEstimate
from rung.runtime import deadline
from rung.runtime.parallel import blocks, one_blas_thread

# Normal draws come in opposite pairs, so a mean needs only this many of them.
_DRAWS_FOR_MEAN = 200


@dataclass(frozen=True)
class MultinomialModel(Model):
    """`prior_scale` is that of a slope between any two classes. None takes it from the evidence.

    Unless it `may_sample`, it keeps the Laplace approximation unchecked.
    """

    prior_scale: float | None = None
    may_sample: bool = True

    @property
    def keeps_directions(self) -> bool:
        return True

    def memory(self, data: Data) -> float:
        return 8.0 * (len(data.y) * (n_features(data) + 1) + 10 * n_parameters(data) ** 2 + 2**22)

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        with one_blas_thread():
            data, groups = with_groups(data)
            features = learn_features(data)
            rows = (features(data.x, constant=True), data.y, data.weight)
            sums = partial(_softmax_sums, *rows)
            intercepts = 2 * class_axes(data.n_classes) @ np.log(data.class_weight + 0.5)
            start = (intercepts, np.zeros(len(features) * len(intercepts)))
            again = partial(
                approximate,
                MultinomialPosterior,
                features,
                start=start,
                prior_scale=self.prior_scale,
                groups=groups,
            )
            laplace = again(sums)
            density = _SoftmaxDensity(*rows, laplace.precisions, n_scores=len(intercepts))
            # Two classes have one axis, which points from the second to the first.
            directions = {source: -way for source, way in data.directions.items()}
            if groups:
                return fit_with_intercepts(
                    laplace, again, density, groups, directions, data.sampling
                )
            normal = laplace.estimate
            meat = _meat(*rows, normal.mean, normal.root) if data.sampling else None
            return refine(laplace, density, directions, meat, self.may_sample)


def n_parameters(data: Data) -> int:
    return (n_features(data) + 1) * (data.n_classes - 1)


class MultinomialPosterior(LinearEstimate):
    constants = "intercepts"

    @property
    def n_classes(self) -> int:
        return len(self.mean) // (len(self.features) + 1) + 1

    @cached_property
    def points_for_mean(self) -> np.ndarray:
        return self._points(_DRAWS_FOR_MEAN)

    def proba(self, x: np.ndarray) -> np.ndarray:
        phi = self.features(x, constant=True)
        points = self.points_for_mean
        out = np.empty((len(x), self.n_classes))
        for part in blocks(len(x), len(points) * self.n_classes, cells=2**18):
            out[part] = self._proba(phi[part], points).mean(axis=0).T
        return out

    def drawer(self) -> Drawer:
        points = self._points(N_DRAWS)

        def draws(x: np.ndarray) -> np.ndarray:
            return self._proba(self.features(x, constant=True), points).transpose(0, 2, 1)[None]

        return draws

    def portion(self, index: int, n_portions: int) -> "MultinomialPosterior":
        return self._with_draws(self.points_for_mean, index, n_portions)

    def points(self) -> np.ndarray:
        return self._points(N_DRAWS)

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self._check(n_levels, n_classes, n_classes - 1)

    def describe_coefficients(self, pair: Pair | None = None) -> Coefficients | None:
        if pair is None:
            return None
        between = (
            class_axes(self.n_classes)[:, pair.label]
            - class_axes(self.n_classes)[:, pair.reference]
        )

        def draws() -> tuple[np.ndarray, np.ndarray]:
            by_feature = self._points(N_DRAWS).reshape(N_DRAWS, -1, len(between)) @ between
            return by_feature[:, 1:], -by_feature[:, :1]

        return self._coefficients(LOGIT, between, draws)

    def _proba(self, phi: np.ndarray, points: np.ndarray) -> np.ndarray:
        """(draw, class, row), for rows of a new group if there are groups."""
        log_p = _log_proba(phi, points)
        if not len(self.group_sd):
            return np.exp(log_p)
        if self.n_classes == 2:
            return averaged_cdf(LOGIT, log_p - log_p[:, ::-1], self.group_sd[:, None, None])
        p = np.exp(np.maximum(log_p, -300))
        nodes = normal_nodes(self.n_classes - 1) @ class_axes(self.n_classes)
        for draw, sd in enumerate(self.group_sd):
            odds = np.exp(np.clip(sd * nodes[draw % len(nodes)], -100, 100))
            p[draw] *= odds.T @ (1 / (odds @ p[draw])) / len(odds)
        return p

    def _points(self, n_normal: int) -> np.ndarray:
        """(draw, parameter): all that were sampled, or else the first `n_normal` normal ones."""
        if len(self.sampled):
            return self.sampled
        # As in the sampler, the seed is fixed, so that probabilities depend on the table alone.
        noise = np.random.default_rng(0).standard_normal((n_normal // 2, len(self.mean)))
        steps = noise @ self.root.T
        return self.mean + np.stack([steps, -steps], axis=1).reshape(n_normal, -1)


# --------------------------------------------------------------------------------------------------
# The likelihood.


@cache
def class_axes(n_classes: int) -> np.ndarray:
    """(axis, class). Any two classes lie 1 apart, so one prior holds for every pair's log odds."""
    return np.asarray(helmert(n_classes) / np.sqrt(2))


def _log_proba(phi: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(point, class, row), from (point, parameter)."""
    slopes = points.reshape(len(points), phi.shape[1], -1)
    by_class = (slopes @ class_axes(slopes.shape[2] + 1)).transpose(0, 2, 1)
    scores = (by_class.reshape(-1, phi.shape[1]) @ phi.T).reshape(*by_class.shape[:2], len(phi))
    scores -= scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def _softmax_sums(
    phi: np.ndarray, y: np.ndarray, weight: np.ndarray, point: np.ndarray
) -> Expansion:
    """The log likelihood around `point`."""
    to_axes = class_axes(len(point) // phi.shape[1] + 1)
    total = Expansion(0.0, np.zeros(len(point)), np.zeros((len(point), len(point))))
    for part in blocks(len(y), 1, max(2**20 // len(point), len(point))):
        deadline.check()
        rows, own, w = phi[part], y[part], weight[part]
        log_p = _log_proba(rows, point[None])[0].T
        p = np.exp(log_p)
        value = float(w @ log_p[np.arange(len(own)), own])
        gradient = rows.T @ (w[:, None] * (to_axes.T[own] - p @ to_axes.T))
        total = total.plus(Expansion(value, gradient.ravel(), _curvature(rows, p, w)))
    return total


def _curvature(phi: np.ndarray, p: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """From the covariance of the axes under (row, class) `p`: a mean square less a square."""
    to_axes = class_axes(p.shape[1])
    spread = _outer(phi * np.sqrt(weight)[:, None], p @ to_axes.T)
    between = spread.T @ spread
    scaled = (phi * np.sqrt(weight * each)[:, None] for each in p.T)
    within = np.array([each.T @ each for each in scaled])
    squares = np.tensordot(within, to_axes.T[:, :, None] * to_axes.T[:, None], (0, 0))
    return squares.transpose(0, 2, 1, 3).reshape(between.shape) - between


def _meat(
    phi: np.ndarray, y: np.ndarray, weight: np.ndarray, mode: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """The middle of the sandwich covariance, with each row's gradient as if left out."""
    total = np.zeros_like(root)
    to_axes = class_axes(len(mode) // phi.shape[1] + 1)
    by_feature = root.reshape(phi.shape[1], -1)
    for part in blocks(len(y), by_feature.shape[1]):
        deadline.check()
        rows = phi[part]
        w = weight[part, None, None]
        p = np.exp(_log_proba(rows, mode[None])[0].T)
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


class _SoftmaxDensity(ShiftedDensity):
    def shifted(
        self, rows: np.ndarray, point: np.ndarray, shift: np.ndarray
    ) -> tuple[np.ndarray, Averager]:
        phi, y = self.phi[rows], self.y[rows]
        to_axes = class_axes(self.n_scores + 1)
        scores = (phi @ point.reshape(phi.shape[1], -1) + shift).reshape(-1, self.n_scores)
        log_p = log_softmax(to_axes.T @ scores.T, axis=0).reshape(-1, *shift.shape[:2])
        p = np.exp(log_p)

        def average(share: np.ndarray, group_weight: np.ndarray) -> RowMeans:
            weight = share.sum(axis=0)
            mean = np.einsum("nr,cnr->rc", share, p) / weight[:, None]
            slope = weight[:, None] * (to_axes.T[y] - mean @ to_axes.T)
            # The curvature is taken at the mean probabilities, but scaled to its mean size.
            size = np.einsum("nr,cnr->r", share, p * (1 - p))
            weight = np.minimum(size / np.maximum(np.sum(mean * (1 - mean), axis=1), 1e-12), weight)
            departures = to_axes.T - (mean @ to_axes.T)[:, None]
            information = (
                departures.transpose(0, 2, 1) * (weight * mean.T).T[:, None]
            ) @ departures
            cross = (_outer(phi, each) for each in information.transpose(1, 0, 2))
            curvature = _curvature(phi, mean, weight * group_weight)
            return RowMeans(slope, information, _outer(phi, slope), cross, curvature)

        return log_p[y, :, np.arange(len(y))].T, average

    def probabilities(self, point: np.ndarray) -> np.ndarray:
        return np.exp(_log_proba(self.phi, point[None]))

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        to_axes = class_axes(self.n_scores + 1)
        n_classes = to_axes.shape[1]
        value = -np.sum(points**2 * self.precisions, axis=1) / 2
        by_class = np.zeros((len(points) * n_classes, self.phi.shape[1]))
        for part in blocks(len(self.y), len(by_class), cells=2**16):
            deadline.check()
            phi = self.phi[part]
            weight = self.weight[part]
            log_p = _log_proba(phi, points)
            counts = (self.y[part] == np.arange(n_classes)[:, None]) * weight
            value += log_p.reshape(len(points), -1) @ counts.ravel()
            by_class += (counts - np.exp(log_p) * weight).reshape(len(by_class), -1) @ phi
        gradient = by_class.reshape(len(points), n_classes, -1).transpose(0, 2, 1) @ to_axes.T
        return value, gradient.reshape(points.shape) - points * self.precisions
