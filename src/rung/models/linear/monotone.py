"""Linear models whose prior allows some slopes only one sign.

Those slopes have the positive or negative half of their usual normal prior. The posterior is then
cut off at 0, so it is always sampled.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from rung.core.diagnostics import Diagnostics, optimised
from rung.core.features import NUMBER, STEP, Features
from rung.inference.newton import Expansion, Mode, find_mode
from rung.models.linear.sampling import HARMLESS_ERROR, Density, is_too_large, of_draws, sample


class Signs(NamedTuple):
    """Of each parameter: the `sign` that it must have, or 0, and how much `firmer` its prior is."""

    sign: np.ndarray
    firmer: np.ndarray

    @classmethod
    def of(cls, features: Features, directions: Mapping[int, int], n_before: int) -> "Signs":
        """For `n_before` free parameters, and then the features' slopes.

        Steps that all go one way add up, so those of one input share the variance of one.
        """
        steps = features.level == STEP
        sign = np.array([directions.get(source, 0) for source in features.source.tolist()], int)
        sign *= steps | (features.level == NUMBER)
        n_steps = np.bincount(features.source, steps)[features.source]
        firmer = np.where(steps & (sign != 0), n_steps, 1)
        return cls(np.pad(sign, (n_before, 0)), np.pad(firmer, (n_before, 0), constant_values=1))


class Confined(NamedTuple):
    """The `draws` are (draw, parameter). `root` is that of their covariance, roughly."""

    draws: np.ndarray
    root: np.ndarray
    verdict: Diagnostics


@dataclass(frozen=True)
class _Normal:
    """A normal log density, by its `gradient` and `curvature` at the point `centre`."""

    centre: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    n_cuts: int

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        away = points - self.centre
        gradient = self.gradient - away @ self.curvature
        return np.sum((gradient + self.gradient) * away, axis=1) / 2, gradient


def confined(
    sums: Callable[[np.ndarray], Expansion],
    density: Density,
    free: tuple[np.ndarray, np.ndarray],
    signs: Signs,
    spread: np.ndarray | None = None,
    has_every_row: bool = True,
) -> Confined:
    """From the `free` mode and root, which are those without signs.

    `sums` is the likelihood of the whole table, and `density` the posterior of the rows at hand.
    For sampling weights, `spread` is the middle of the sandwich.
    """
    density = replace(density, precisions=density.precisions * signs.firmer)
    inside = _mode_inside(sums, density.precisions, *free, signs.sign)
    point, root = inside.point, dtrtri(inside.factor, lower=True)[0].T
    verdict = optimised(inside.converged, "the slopes")
    may_be_exact = has_every_row and spread is None and not is_too_large(density, point)
    if may_be_exact and density.normal_error(point, root) > HARMLESS_ERROR:
        draws, agreed = sample(density, point, root, signs.sign)
        how = "The posterior was sampled within the declared directions"
    else:
        normal = _normal_around(sums(point), density, point, spread)
        draws, agreed = sample(normal, point, root, signs.sign)
        how = "A normal approximation was sampled within the declared directions"
    if spread is not None:
        root = root * np.sqrt(draws.var(axis=0) / np.sum(root**2, axis=1))[:, None]
    return Confined(draws, root, of_draws(verdict, agreed, how, density.n_cuts))


def _mode_inside(
    sums: Callable[[np.ndarray], Expansion],
    precisions: np.ndarray,
    mode: np.ndarray,
    root: np.ndarray,
    sign: np.ndarray,
) -> Mode:
    """The mode in the logs of the signed slopes. Unlike the plain one, it lies among the draws."""
    held = np.flatnonzero(sign)

    def with_jacobian(point: np.ndarray) -> Expansion:
        if (sign[held] * point[held] <= 0).any():
            return Expansion(-np.inf, np.zeros(len(point)), np.zeros(root.shape))
        slope = np.zeros(len(point))
        slope[held] = 1 / point[held]
        return sums(point).plus(
            Expansion(-np.log(abs(slope[held])).sum(), slope, np.diag(slope**2))
        )

    start = mode.copy()
    sd = np.linalg.norm(root[held], axis=1)
    z = sign[held] * mode[held] / sd
    start[held] = sign[held] * sd * 2 / (np.hypot(z, 2) - z)  # Right for one normal slope alone.
    return find_mode(with_jacobian, precisions, start)


def _normal_around(
    likelihood: Expansion, density: Density, point: np.ndarray, spread: np.ndarray | None
) -> _Normal:
    prior = np.diag(density.precisions)
    gradient = likelihood.gradient - prior @ point
    curvature = likelihood.curvature + prior
    if spread is not None:  # The same peak, with the sandwich's covariance.
        widening = np.linalg.solve(spread + prior, curvature).T
        gradient, curvature = widening @ gradient, widening @ curvature
    return _Normal(point, gradient, curvature, density.n_cuts)
