"""The normal posterior of a cumulative model's cut points and slopes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rung.core.cumulative import level_proba
from rung.core.features import MISSING, NUMBER, Features
from rung.core.links import Link
from rung.core.parts import Change, Coefficients
from rung.core.posterior import Drawer, Posterior
from rung.core.soundness import LARGE, check_array, check_range

N_DRAWS = 1000


@dataclass(frozen=True)
class LinearPosterior(Posterior):
    """The cut points and then the slopes are `mean + root @ z`, for standard normal z."""

    features: Features
    link: Link
    mean: np.ndarray
    root: np.ndarray
    seed: int

    @property
    def shape(self) -> tuple[int, int]:
        return 1, N_DRAWS

    @property
    def n_cuts(self) -> int:
        return len(self.mean) - len(self.features)

    def proba(self, x: np.ndarray) -> np.ndarray:
        """All cut points share the uncertainty of the surest, which keeps them in order."""
        phi, n_cuts = self.features(x), self.n_cuts
        loadings = phi @ self.root[n_cuts:] - self.root[self._surest_cut]
        ends = self.mean[:n_cuts] - (phi @ self.mean[n_cuts:])[:, None]
        return level_proba(self.link.mean_cdf(ends, np.sum(loadings**2, axis=1, keepdims=True)))

    def drawer(self) -> Drawer:
        slopes, cuts = self._drawn_parameters()

        def draws(x: np.ndarray) -> np.ndarray:
            score = slopes @ self.features(x).T
            return level_proba(self.link.cdf(cuts[:, None] - score[:, :, None]))[None]

        return draws

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.features.check(n_levels)
        size = n_classes - 1 + len(self.features)
        check_array("the cut points and slopes", self.mean, (size,))
        check_array("the root of their covariance", self.root, (size, size))
        gaps, spread = self._gaps()
        check_range("the gap between two cut points", gaps, 1 / LARGE)
        check_range("the spread of the gap between two cut points", spread, 1 / LARGE)

    def describe_coefficients(self) -> Coefficients:
        features = self.features
        found = list(_contrasts(features))
        contrasts = np.reshape([contrast for _, contrast in found], (len(found), len(features)))

        def draws() -> tuple[np.ndarray, np.ndarray]:
            slopes, cuts = self._drawn_parameters()
            return slopes @ contrasts.T, cuts - (slopes @ _reference_row(features))[:, None]

        return Coefficients(
            self.link,
            tuple(change for change, _ in found),
            contrasts @ self.mean[self.n_cuts :],
            np.linalg.norm(contrasts @ self.root[self.n_cuts :], axis=1),
            draws,
        )

    @property
    def _surest_cut(self) -> int:
        return int(np.argmin(np.sum(self.root[: self.n_cuts] ** 2, axis=1)))

    def _gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of the gap between each two cut points."""
        variance = np.diff(self.root[: self.n_cuts], axis=0) ** 2
        return np.diff(self.mean[: self.n_cuts]), np.sqrt(variance.sum(axis=1))

    def _drawn_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        """(draw, feature) slopes, and (draw, cut) cut points."""
        n_cuts, surest = self.n_cuts, self._surest_cut
        noise = np.random.default_rng(self.seed).standard_normal((N_DRAWS, len(self.mean)))
        points = self.mean + noise @ self.root.T
        # Gaps are drawn as log-normal with the same mean and variance, so none is negative.
        gaps, spread = self._gaps()
        log_spread = np.sqrt(np.log1p((spread / gaps) ** 2))
        z = (np.diff(points[:, :n_cuts]) - gaps) / spread
        drawn_gaps = gaps * np.exp(log_spread * (z - log_spread / 2))
        cuts = np.cumsum(np.pad(drawn_gaps, ((0, 0), (1, 0))), axis=1)
        cuts += points[:, [surest]] - cuts[:, [surest]]
        return points[:, n_cuts:], cuts


def _reference_of(features: Features, source: int) -> int:
    """The feature that marks an input's first category."""
    return int(np.argmax((features.source == source) & (features.level >= 0)))


def _contrasts(features: Features) -> Iterator[tuple[Change, np.ndarray]]:
    """Each change of one input, and what it adds to the features."""
    pairs = zip(features.source.tolist(), features.level.tolist(), strict=True)
    for index, (source, level) in enumerate(pairs):
        contrast = np.zeros(len(features))
        contrast[index] = 1 / features.scale[index]
        if level == NUMBER:
            yield Change(source, "unit"), contrast
        elif level == MISSING:
            yield Change(source, "missing"), contrast
        elif index != (reference := _reference_of(features, source)):
            contrast[reference] = -1
            yield Change(source, "category", level, int(features.level[reference])), contrast


def _reference_row(features: Features) -> np.ndarray:
    """The features, unbounded, where every number is 0 and every category is its first."""
    values = np.zeros(len(features))
    for source in np.unique(features.source[features.level >= 0]):
        values[_reference_of(features, source)] = 1
    return (values - features.centre) / features.scale
