"""A linear model's coefficients without the shrinkage that serves its predictions.

A prior whose scale is learnt from all the slopes is narrow where most inputs are useless. It then
understates the one that matters, and that interval misses. So the coefficients that are quoted come
from a fixed, weak prior, by one step of Newton's method from the model's own mode.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve

from rung.core.features import Features
from rung.core.newton import Mode, cholesky
from rung.core.soundness import FINITE, check_array
from rung.models.linear.changes import changes_of

WEAK_SCALE = 2.5


@dataclass(frozen=True)
class Unshrunk:
    """For each of `changes_of` the features: the `mean` and `covariance` of what it adds to the
    model's scores, of which there are one or several.
    """

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(
        cls,
        features: Features,
        mode: Mode,
        precisions: np.ndarray,
        n_scores: int,
        spread: np.ndarray | None,
    ) -> "Unshrunk | None":
        """None if the prior is weak already. The slopes are last in the point, by feature.

        For sampling weights, `spread` is the middle of the sandwich.
        """
        weak, size = np.minimum(precisions, WEAK_SCALE**-2), len(precisions)
        if (weak == precisions).all():
            return None
        contrasts = np.kron(changes_of(features)[1], np.eye(n_scores))
        contrasts = np.pad(contrasts, ((0, 0), (size - contrasts.shape[1], 0)))
        factor = cholesky(mode.likelihood.curvature + np.diag(weak))
        solved = cho_solve((factor, True), contrasts.T).T
        mean = contrasts @ mode.point + solved @ (mode.likelihood.gradient - weak * mode.point)
        other = contrasts if spread is None else solved @ (spread + np.diag(weak))
        solved, other = (each.reshape(-1, n_scores, size) for each in (solved, other))
        return cls(mean.reshape(-1, n_scores), solved @ other.transpose(0, 2, 1))

    def along(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each change's mean and standard deviation, for one combination of the scores."""
        variance = direction @ self.covariance @ direction
        return self.mean @ direction, np.sqrt(np.maximum(variance, 0))

    def check(self, features: Features, n_scores: int) -> None:
        shape = (len(changes_of(features)[0]), n_scores)
        check_array("the coefficients", self.mean, shape, -FINITE, FINITE)
        check_array("their covariances", self.covariance, (*shape, n_scores), -FINITE, FINITE)
