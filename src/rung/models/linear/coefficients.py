"""The coefficients that a linear model quotes: for which changes of an input, and how large.

A prior whose scale is learnt from all the slopes serves prediction. But it is narrow where most
inputs are useless, and then understates the one that matters, so that its interval misses. The
coefficients that are quoted therefore come from a fixed, weak prior, by one step of Newton's method
from the model's own mode.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve

from rung.core.features import MISSING, NUMBER, STEP, Features
from rung.core.parts import Change
from rung.core.soundness import FINITE, check_array
from rung.inference.newton import Mode, cholesky

WEAK_SCALE = 2.5


def changes_of(features: Features) -> tuple[tuple[Change, ...], np.ndarray]:
    """Each change, and (change, feature): what it adds to the features."""
    found = list(_contrasts(features))
    contrasts = np.reshape([contrast for _, contrast in found], (len(found), len(features)))
    return tuple(change for change, _ in found), contrasts


def _reference_of(features: Features, source: int) -> int:
    """The feature that marks an input's first category."""
    return int(np.argmax((features.source == source) & (features.level >= 0)))


def _contrasts(features: Features) -> Iterator[tuple[Change, np.ndarray]]:
    """Each change of one input, and what it adds to the features."""
    pairs = zip(features.source.tolist(), features.level.tolist(), strict=True)
    for index, (source, level) in enumerate(pairs):
        contrast = np.zeros(len(features))
        contrast[index] = 1 / features.scale[index]
        steps = np.flatnonzero((features.source == source) & (features.level == STEP))
        if level == NUMBER and len(steps):
            # Each ordered category differs from the first by the trend, and by the steps below it.
            for band in range(1, len(steps) + 1):
                total = band * contrast
                total[steps[:band]] = 1 / features.scale[steps[:band]]
                yield Change(source, "category", band), total
        elif level == NUMBER:
            yield Change(source, "unit", spread=float(features.scale[index])), contrast
        elif level == MISSING:
            yield Change(source, "missing"), contrast
        elif level >= 0 and index != (reference := _reference_of(features, source)):
            contrast[reference] = -1
            yield Change(source, "category", level, int(features.level[reference])), contrast


def reference_row(features: Features) -> np.ndarray:
    """The features, unbounded, where every number is 0 and every category is its first."""
    values = np.zeros(len(features))
    for source in np.unique(features.source[features.level >= 0]):
        values[_reference_of(features, source)] = 1
    return np.where(
        features.level == STEP, features.low, (values - features.centre) / features.scale
    )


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
        meat: np.ndarray | None,
    ) -> "Unshrunk | None":
        """None if the prior is weak already. The slopes are last in the point, by feature.

        For sampling weights, `meat` is the middle of the sandwich covariance.
        """
        weak = np.minimum(precisions, WEAK_SCALE**-2)
        size = len(precisions)
        if (weak == precisions).all():
            return None
        contrasts = np.kron(changes_of(features)[1], np.eye(n_scores))
        contrasts = np.pad(contrasts, ((0, 0), (size - contrasts.shape[1], 0)))
        factor = cholesky(mode.likelihood.curvature + np.diag(weak))
        solved = cho_solve((factor, True), contrasts.T).T
        mean = contrasts @ mode.point + solved @ (mode.likelihood.gradient - weak * mode.point)
        other = contrasts if meat is None else solved @ (meat + np.diag(weak))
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
