"""The posterior of an ordinal Gaussian process."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import ndtr

from rung.core.cumulative import (
    gap_spread,
    in_order,
    level_proba,
    sums_with_offset,
    with_unseen_levels,
)
from rung.core.data import Data
from rung.core.features import Features
from rung.core.links import PROBIT, Link
from rung.core.points import spanning, squared_distances, synthetic_points
from rung.core.posterior import Drawer, Posterior
from rung.core.soundness import LARGE, check_array, check_range, check_rising
from rung.inference.newton import cholesky


def kernel(a: np.ndarray, b: np.ndarray, amplitude: float) -> np.ndarray:
    """Squared exponential, for rows already divided by their length scales."""
    out = squared_distances(a, b)
    out *= -0.5
    np.exp(np.maximum(out, -60, out=out), out=out)
    out *= amplitude**2
    return out


N_DRAWS = 1000
ROWS_A_DIRECTION = 2
# The prior precision of a cut point, in units of the noise. It keeps their variance below a half.
_CUT_PRECISION = 2.0


@dataclass(frozen=True)
class GPPosterior(Posterior):
    """In units of the noise, the score is phi w with phi = kernel(x, points) @ whiten.

    The weights w are `mean + root @ z` for standard normal z. What the points cannot explain of
    a new row's prior variance is added to its own. If `at_rows`, the points may be training rows.
    """

    features: Features
    scale: np.ndarray
    amplitude: float
    cuts: np.ndarray
    points: np.ndarray
    whiten: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    log_evidence: float
    seed: int
    at_rows: bool = field(default=True, kw_only=True)

    @property
    def shape(self) -> tuple[int, int]:
        return 1, N_DRAWS

    @property
    def holds_rows(self) -> bool:
        return self.at_rows

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> "GPPosterior":
        """The same process, as far as its values at made-up points tell."""
        if not self.at_rows:
            return self
        offered = synthetic_points(rng, self.features(data.x) * self.scale, data.group, size)
        points, whiten = spanning(offered, partial(kernel, amplitude=self.amplitude))
        times = whiten.T @ kernel(points, self.points, self.amplitude) @ self.whiten
        spread = times @ self.root
        root = blurred_root(times @ times.T - spread @ spread.T, len(data.y))
        mean = times @ self.mean
        return replace(self, points=points, whiten=whiten, mean=mean, root=root, at_rows=False)

    def latent_link(self) -> Link:
        return PROBIT

    def _parts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's mean score, its loadings on z, and its unexplained variance."""
        phi = kernel(self.features(x) * self.scale, self.points, self.amplitude) @ self.whiten
        unexplained = np.maximum(self.amplitude**2 - np.einsum("ij,ij->i", phi, phi), 0)
        return phi @ self.mean, phi @ self.root, unexplained

    def proba(self, x: np.ndarray) -> np.ndarray:
        mean, loadings, unexplained = self._parts(x)
        spread = np.sqrt(1 + unexplained + np.einsum("ij,ij->i", loadings, loadings))
        return level_proba(ndtr((self.cuts - mean[:, None]) / spread[:, None]))

    def drawer(self) -> Drawer:
        noise = np.random.default_rng(self.seed).standard_normal((N_DRAWS, len(self.mean) + 1))
        below = self._drawn_below()

        def draws(x: np.ndarray) -> np.ndarray:
            mean, loadings, unexplained = self._parts(x)
            score = mean + noise[:, 1:] @ loadings.T + noise[:, :1] * np.sqrt(unexplained)
            return level_proba(below(score[:, :, None]))[None]

        return draws

    def _drawn_below(self) -> Callable[[np.ndarray], np.ndarray]:
        """From (draw, row, 1) scores to cumulative probabilities."""
        return lambda score: ndtr(self.cuts - score)

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.features.check(n_levels)
        n_points, width = len(self.points), len(self.features)
        check_array("the inverse length scales", self.scale, (width,), 1 / LARGE)
        check_range("the amplitude", self.amplitude, 1 / LARGE)
        check_rising("the cut points", self.cuts, (n_classes - 1,))
        check_array("the kernel's points", self.points, (n_points, width))
        check_array("the whitening matrix", self.whiten, (n_points, n_points))
        check_array("the weights", self.mean, (n_points,))
        check_array("the root of the weights' covariance", self.root, (n_points, n_points))


def blurred_root(learnt: np.ndarray, n_rows: int) -> np.ndarray:
    """The root of a covariance that is the identity less `learnt`, in its main directions.

    Given a direction for each row, a guessed row could be confirmed by lying in their span. The
    others are given back their prior variance.
    """
    shares, axes = np.linalg.eigh(learnt)
    shares = shares.clip(0, 1 - 1e-12)
    shares[: -max(n_rows // ROWS_A_DIRECTION, 1)] = 0
    return np.ascontiguousarray(cholesky((axes * (1 - shares)) @ axes.T))


@dataclass(frozen=True)
class UnsureCutsPosterior(GPPosterior):
    """Its draws also vary the cut points, by `cut_root @ z`, or middle levels would be too sure.

    Their variance is taken out of the noise, so the mean probabilities stay as they are.
    """

    cut_root: np.ndarray

    @classmethod
    def of(cls, fixed: GPPosterior, data: Data, score: np.ndarray) -> "UnsureCutsPosterior":
        """By the likelihood's curvature in the cut points, at the training rows' mean `score`."""
        rows = with_unseen_levels(score[:, None], data.y, data.weight, data.n_classes)
        curvature = sums_with_offset(PROBIT, *rows, fixed.cuts).curvature
        precision = curvature + _CUT_PRECISION * np.eye(len(fixed.cuts))
        root = np.linalg.inv(cholesky(precision)).T
        # A shift of all cut points is one of the score, which has its own uncertainty.
        root = root - precision.sum(axis=0) @ root / precision.sum()
        return cls(**fixed.__getstate__(), cut_root=np.ascontiguousarray(root))

    def _drawn_below(self) -> Callable[[np.ndarray], np.ndarray]:
        z = np.random.default_rng([self.seed, 1]).standard_normal((N_DRAWS, len(self.cuts)))
        cuts = in_order(self.cuts + z @ self.cut_root.T, self.cuts, self.cut_root)[:, None]
        noise = np.sqrt(1 - np.minimum(cuts.var(axis=0), 1 / _CUT_PRECISION))
        return lambda score: np.maximum.accumulate(ndtr((cuts - score) / noise), axis=2)

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        super().check(n_levels, n_classes)
        check_array("the root of the cut points' covariance", self.cut_root, (n_classes - 1,) * 2)
        spread = gap_spread(self.cut_root)
        check_range("the gap between two cut points", np.diff(self.cuts), 1 / LARGE)
        check_range("the spread of the gap between two cut points", spread, 1 / LARGE)
