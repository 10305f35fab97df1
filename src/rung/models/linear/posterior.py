"""What the linear models' posteriors share, and the probabilities of the cumulative one.

Under a normal posterior, a mean probability is a one-dimensional integral, done by quadrature.
Where that would be inexact, or the posterior was sampled, it is the mean over the draws.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from rung.core.cumulative import gap_spread, in_order, level_proba, surest_cut
from rung.core.features import Features
from rung.core.groups import MOST_GROUP_SD, averaged_cdf
from rung.core.links import Link
from rung.core.parts import Coefficients, Pair
from rung.core.posterior import Drawer, Posterior, portion_of
from rung.core.soundness import LARGE, check_array, check_range, check_rising
from rung.models.linear.coefficients import Unshrunk, changes_of, reference_row
from rung.runtime.parallel import blocks

N_DRAWS = 1000
# Quadrature is exact only up to this variance of a score, and while the gaps between the cut
# points are so many standard deviations wide. Otherwise the draws are averaged.
MOST_VARIANCE = 4.0
_SURE_GAP = 1.5
# A cumulative probability that falls by no more than this has only been rounded.
ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class LinearEstimate(Posterior):
    """Some `constants` and then the slopes are `mean + root @ z`, for standard normal z.

    That is the Laplace approximation. Where it is too far off, `sampled` has (draw, parameter)
    from the exact posterior, and those give all probabilities. A `prior_scale` of 0 is not known.
    With groups, there are always such draws, and each has the `group_sd` of the intercepts.
    """

    constants: ClassVar[str]

    features: Features
    mean: np.ndarray
    root: np.ndarray
    prior_scale: float = 0.0
    sampled: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    unshrunk: Unshrunk | None = None
    group_sd: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def shape(self) -> tuple[int, int]:
        return 1, N_DRAWS

    @abstractmethod
    def points(self) -> np.ndarray:
        """(draw, parameter): those behind its draws of probabilities."""

    def _with_draws(self, draws: np.ndarray, index: int, n_portions: int) -> Self:
        """With a portion of those `draws` alone."""
        some = portion_of(len(draws) or 1, index, n_portions)
        return replace(self, sampled=draws[some], group_sd=self.group_sd[some])

    def _check(self, n_levels: np.ndarray, n_classes: int, n_scores: int) -> None:
        self.features.check(n_levels)
        size = n_classes - 1 + n_scores * len(self.features)
        check_array(f"the {self.constants} and slopes", self.mean, (size,))
        check_array("the root of their covariance", self.root, (size, size))
        check_range("the prior's scale", self.prior_scale, 0, np.inf)
        if self.unshrunk is not None:
            self.unshrunk.check(self.features, n_scores)
        if len(self.sampled):
            check_array("the draws", self.sampled, (N_DRAWS, size))
        if len(self.group_sd):
            shape = (len(self.sampled),)
            check_array("the spread between groups", self.group_sd, shape, 0, MOST_GROUP_SD)

    def _coefficients(
        self, link: Link, direction: np.ndarray, draws: Callable[[], tuple[np.ndarray, np.ndarray]]
    ) -> Coefficients:
        """For one combination of the scores, whose slopes and cut points `draws` gives."""
        changes, contrasts = changes_of(self.features)

        def quoted() -> tuple[np.ndarray, np.ndarray]:
            slopes, cuts = draws()
            return slopes @ contrasts.T, cuts - (slopes @ reference_row(self.features))[:, None]

        to_slopes = np.kron(contrasts, direction)
        slopes = slice(len(self.mean) - to_slopes.shape[1], None)
        mean = to_slopes @ self.mean[slopes]
        sd = np.linalg.norm(to_slopes @ self.root[slopes], axis=1)
        if self.unshrunk is not None:
            mean, sd = self.unshrunk.along(direction)
        return Coefficients(link, changes, mean, sd, quoted, self.prior_scale, bool(self.unshrunk))


@dataclass(frozen=True, kw_only=True)
class LinearPosterior(LinearEstimate):
    """That of the cumulative model. `seed` gives its normal draws."""

    constants = "cut points"

    link: Link
    seed: int

    @property
    def n_cuts(self) -> int:
        return len(self.mean) - len(self.features)

    @cached_property
    def needs_draws(self) -> bool:
        """Whether quadrature would be inexact for every row."""
        gaps, spread = self._gaps()
        return bool(len(self.sampled) or (gaps < _SURE_GAP * spread).any())

    def proba(self, x: np.ndarray) -> np.ndarray:
        phi = self.features(x)
        n_cuts = self.n_cuts
        if self.needs_draws:
            return level_proba(self._below_by_draws(phi))
        loadings = phi @ self.root[n_cuts:]
        of_cuts = self.root[:n_cuts]
        variance = np.sum(loadings**2, axis=1, keepdims=True) - 2 * loadings @ of_cuts.T
        variance = np.maximum(variance + np.sum(of_cuts**2, axis=1), 0)
        ends = self.mean[:n_cuts] - (phi @ self.mean[n_cuts:])[:, None]
        below = self.link.mean_cdf(ends, variance)
        far = (variance.max(axis=1) > MOST_VARIANCE) | (np.diff(below) < -ROUNDING).any(axis=1)
        if far.any():
            below[far] = self._below_by_draws(phi[far])
        return level_proba(below)

    def portion(self, index: int, n_portions: int) -> "LinearPosterior":
        return self._with_draws(self.sampled, index, n_portions) if len(self.sampled) else self

    def points(self) -> np.ndarray:
        return np.hstack(self.drawn[::-1])

    def latent_link(self) -> Link:
        return self.link

    def drawer(self) -> Drawer:
        slopes, cuts = self.drawn

        def draws(x: np.ndarray) -> np.ndarray:
            score = slopes @ self.features(x).T
            return level_proba(self._cdf((cuts[:, None] - score[:, :, None]).T).T)[None]

        return draws

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self._check(n_levels, n_classes, 1)
        gaps, spread = self._gaps()
        check_range("the gap between two cut points", gaps, 1 / LARGE)
        check_range("the spread of the gap between two cut points", spread, 1 / LARGE)
        if len(self.sampled):
            cuts = self.sampled[:, : self.n_cuts]
            check_rising("the drawn cut points", cuts, (N_DRAWS, self.n_cuts))

    def describe_coefficients(self, pair: Pair | None = None) -> Coefficients:
        return self._coefficients(self.link, np.ones(1), lambda: self.drawn)

    def _below_by_draws(self, phi: np.ndarray) -> np.ndarray:
        """(row, cut): the mean over the draws of the cumulative probabilities."""
        slopes, cuts = self.drawn
        below = np.empty((len(phi), self.n_cuts))
        for part in blocks(len(phi), len(cuts), cells=2**16):
            score = phi[part] @ slopes.T
            for index, cut in enumerate(cuts.T):
                below[part, index] = self._cdf(cut - score).mean(axis=1)
        return below

    def _cdf(self, z: np.ndarray) -> np.ndarray:
        """For a row of a new group, if there are groups. The last axis is of the draws."""
        return averaged_cdf(self.link, z, self.group_sd) if len(self.group_sd) else self.link.cdf(z)

    def _gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of the gap between each two cut points."""
        return np.diff(self.mean[: self.n_cuts]), gap_spread(self.root[: self.n_cuts])

    @cached_property
    def drawn(self) -> tuple[np.ndarray, np.ndarray]:
        """(draw, feature) slopes, and (draw, cut) cut points."""
        n_cuts = self.n_cuts
        if len(self.sampled):
            return self.sampled[:, n_cuts:], self.sampled[:, :n_cuts]
        noise = np.random.default_rng(self.seed).standard_normal((N_DRAWS, len(self.mean)))
        points = self.mean + noise @ self.root.T
        cuts = in_order(points[:, :n_cuts], self.mean[:n_cuts], self.root[:n_cuts])
        return points[:, n_cuts:], cuts


class SharedSpreadPosterior(LinearPosterior):
    """The linear model of format 1, which goes on predicting as it did when it was saved.

    In its mean probabilities, every cut point has the uncertainty of the surest.
    """

    def proba(self, x: np.ndarray) -> np.ndarray:
        phi = self.features(x)
        n_cuts = self.n_cuts
        loadings = phi @ self.root[n_cuts:] - self.root[surest_cut(self.root[:n_cuts])]
        ends = self.mean[:n_cuts] - (phi @ self.mean[n_cuts:])[:, None]
        return level_proba(self.link.mean_cdf(ends, np.sum(loadings**2, axis=1, keepdims=True)))
