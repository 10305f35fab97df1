"""The posterior of an ordinal Gaussian process."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from rung.core.cumulative import level_proba
from rung.core.features import Features
from rung.core.links import PROBIT, Link
from rung.core.posterior import Drawer, Posterior
from rung.core.soundness import LARGE, check_array, check_range, check_rising
from rung.models.gp.kernel import kernel

N_DRAWS = 1000


@dataclass(frozen=True)
class GPPosterior(Posterior):
    """In units of the noise, the score is phi w with phi = kernel(x, points) @ whiten.

    The weights w are `mean + root @ z` for standard normal z. What the points cannot explain of
    a new row's prior variance is added to its own.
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

    @property
    def shape(self) -> tuple[int, int]:
        return 1, N_DRAWS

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

        def draws(x: np.ndarray) -> np.ndarray:
            mean, loadings, unexplained = self._parts(x)
            score = mean + noise[:, 1:] @ loadings.T + noise[:, :1] * np.sqrt(unexplained)
            return level_proba(ndtr(self.cuts - score[None, :, :, None]))

        return draws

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
