"""Kernel regression of the classes' indicators, made into probabilities by a softmax.

It is the mean of a Gaussian process that takes the indicators as normal (Rifkin and Klautau, 2004).
One factorisation then serves every class.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dpotrs

from rung.core.data import Data, subsample
from rung.core.features import learn_features, n_features
from rung.core.model import Fit, Model
from rung.core.points import squared_distances, synthetic_points
from rung.core.soundness import LARGE, check_array, check_range, require
from rung.inference.newton import cholesky
from rung.models.committees.committee import (
    Committee,
    CommitteeFit,
    choose_setting,
    committee_folds,
    label_scores,
)
from rung.runtime import deadline
from rung.runtime.parallel import blocks, one_blas_thread
from rung.validation.folds import Folds

_MOST_SEARCH_ROWS = 800
# A small table gets two points a row, up to the first figure. A large one gets one for two rows.
_ENOUGH_POINTS = 300
_MOST_POINTS = 3000
_PILOT_POINTS = 750
# Widths are shares of the mean squared distance between rows, and noises of the kernel's variance.
_WIDTHS = (0.1, 0.5, 2.5)
_NOISES = (0.003, 0.05, 0.5)
_SHARPNESSES = np.geomspace(1, 24, 15)


class _Setting(NamedTuple):
    smooth: bool
    width: float
    noise: float


def similarity(a: np.ndarray, b: np.ndarray, smooth: bool, width: float) -> np.ndarray:
    """The squared exponential if `smooth`, and otherwise the exponential."""
    out = squared_distances(a, b)
    out /= width
    if not smooth:
        np.sqrt(out, out=out)
    return np.exp(np.negative(np.minimum(out, 60, out=out), out=out), out=out)


@dataclass(frozen=True)
class KernelPosterior(Committee):
    """`base` is (fold, class), and `weights` (fold, point, class).

    In files of formats 6 to 8 the points are `at_rows`.
    """

    points: np.ndarray
    smooth: bool
    width: float
    base: np.ndarray
    weights: np.ndarray
    at_rows: bool = True

    @property
    def holds_rows(self) -> bool:
        return self.at_rows

    def votes(self, phi: np.ndarray) -> np.ndarray:
        out = np.empty((len(self.base), len(phi), self.base.shape[1]))
        for part in blocks(len(phi), len(self.points), cells=2**19):
            out[:, part] = (
                similarity(phi[part], self.points, self.smooth, self.width) @ self.weights
            )
        return out + self.base[:, None]

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.features.check(n_levels)
        n_folds = len(self.base)
        n_points = len(self.points)
        require(n_folds * n_points > 0, "a committee has no kernels")
        check_array("the kernel's points", self.points, (n_points, len(self.features)))
        check_range("the kernel's width", self.width, 1 / LARGE)
        check_array("the kernel's starting values", self.base, (n_folds, n_classes))
        check_array("the kernel's weights", self.weights, (n_folds, n_points, n_classes))


@dataclass(frozen=True)
class KernelModel(Model):
    """Made-up points span the kernel. On a large table, some of the rows choose the setting."""

    most_points: int = _MOST_POINTS

    def piloted(self, data: Data) -> Self:
        slow = self._n_points(len(data.y)) > 1.5 * _PILOT_POINTS
        return replace(self, most_points=_PILOT_POINTS) if slow else self

    def memory(self, data: Data) -> float:
        n_rows = len(data.y)
        return 8.0 * (8 * self._n_points(n_rows) ** 2 + n_rows * (n_features(data) + 50))

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        with one_blas_thread():
            features = learn_features(data)
            phi = features(data.x)
            usual = 2 * float(np.average(phi**2, axis=0, weights=data.weight).sum()) or 1.0
            every = product((False, True), usual * np.array(_WIDTHS), _NOISES)
            settings = [_Setting(*each) for each in every]
            if (few := subsample(rng, data, _MOST_SEARCH_ROWS)) is not data:
                few_phi = features(few.x)
                points = self._points(rng, few_phi, few)
                settings = [_best(committee_folds(few), few_phi, points, settings).setting]
            folds = committee_folds(data)
            points = self._points(rng, phi, data)
            (smooth, width, _), base, weights, log_score = _best(folds, phi, points, settings)
        seed = int(rng.integers(2**32))
        posterior = KernelPosterior(
            features, seed, points, smooth, float(width), base, weights, at_rows=False
        )
        return CommitteeFit.of(posterior, folds, log_score, "the kernel")

    def _points(self, rng: np.random.Generator, phi: np.ndarray, data: Data) -> np.ndarray:
        return synthetic_points(rng, phi, data.group, self._n_points(len(phi)))

    def _n_points(self, n_rows: int) -> int:
        return min(2 * n_rows, max(n_rows // 2, _ENOUGH_POINTS), self.most_points)


class _Best(NamedTuple):
    setting: _Setting
    base: np.ndarray
    weights: np.ndarray
    log_score: np.ndarray


def _best(folds: Folds, phi: np.ndarray, points: np.ndarray, settings: list[_Setting]) -> _Best:
    n_folds = len(folds)
    base = np.array([folds.class_shares(fold) for fold in range(n_folds)])
    weights: list[list[np.ndarray]] = []
    log_scores: list[list[np.ndarray]] = [[] for _ in range(n_folds)]
    for setting in settings:
        weights.append([])
        for fold, (own, held_out) in enumerate(_solutions(folds, phi, points, base, setting)):
            weights[-1].append(own)
            votes = base[fold] + held_out
            log_scores[fold] += [label_scores(folds, fold, s * votes) for s in _SHARPNESSES]
    best, log_score = choose_setting(folds, [np.array(each) for each in log_scores])
    index = best // len(_SHARPNESSES)
    sharpness = _SHARPNESSES[best % len(_SHARPNESSES)]
    return _Best(settings[index], sharpness * base, sharpness * np.array(weights[index]), log_score)


def _solutions(
    folds: Folds, phi: np.ndarray, points: np.ndarray, base: np.ndarray, setting: _Setting
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Every fold's (point, class) weights, and what they add for the rows that it holds.

    Each fold's sums are made once, and a fit adds up those of the other folds.
    """
    data = folds.data
    size = len(points)
    indicators = np.eye(data.n_classes)[data.y]

    def crosses(held: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        own = np.flatnonzero(held)
        for part in blocks(len(own), size):
            deadline.check()
            yield own[part], similarity(phi[own[part]], points, setting.smooth, setting.width)

    grams = [np.zeros((size, size), order="F") for _ in folds.held]
    sums = np.zeros((len(grams), size, data.n_classes))
    for fold, held in enumerate(folds.held):
        for rows, cross in crosses(held):
            sums[fold] += cross.T @ (held[rows, None] * indicators[rows])
            cross *= np.sqrt(held[rows, None])
            dsyrk(1.0, cross.T, 1.0, grams[fold], lower=True, overwrite_c=True)
    prior = setting.noise * similarity(points, points, setting.smooth, setting.width)
    for fold, held in enumerate(folds.held):
        factor = cholesky(sum(grams[:fold] + grams[fold + 1 :], prior))
        by_class = sums.sum(axis=0) - sums[fold]
        centred = by_class - by_class.sum(axis=1, keepdims=True) * base[fold]
        weights = dpotrs(factor, centred, lower=True)[0]
        yield weights, np.concatenate([cross @ weights for _, cross in crosses(held)])
