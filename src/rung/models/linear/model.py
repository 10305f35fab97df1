"""The cumulative model with a linear score (McCullagh, 1980): P(y <= r) = F(cut_r - x slopes).

This file gives its likelihood to `fit.py`, from rows in memory or from passes over a partitioned
table, and works out its leave-one-out scores.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rung.core import cumulative
from rung.core.cumulative import between, cumulative_sums, gap_power, with_unseen_levels
from rung.core.data import Data
from rung.core.features import Features, features_of, learn_features, n_features
from rung.core.groups import Groups, with_groups
from rung.core.links import LOGIT, Link
from rung.core.model import Fit, Model, Partitioned, shown_passes
from rung.inference.importance import MOST_LEVERAGE, Loo
from rung.inference.newton import Expansion, pass_bytes
from rung.models.linear.fit import Approximation, LinearFit, approximate, refine
from rung.models.linear.groups import Averager, RowMeans, ShiftedDensity, fit_with_intercepts
from rung.models.linear.posterior import LinearPosterior
from rung.runtime.parallel import blocks, one_blas_thread


@dataclass(frozen=True)
class LinearModel(Model):
    """`prior_scale` is the slopes' prior standard deviation. None takes it from the evidence."""

    link: Link = LOGIT
    prior_scale: float | None = None

    @property
    def keeps_directions(self) -> bool:
        return True

    @property
    def fits_partitions(self) -> bool:
        return True

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        with one_blas_thread():
            data, groups = with_groups(data)
            features = learn_features(data)
            rows = with_unseen_levels(features(data.x), data.y, data.weight, data.n_classes)
            sums = partial(cumulative_sums, self.link, *rows)
            again = partial(self._approximate, rng, data, features, groups=groups)
            laplace = again(sums)
            n_cuts = data.n_classes - 1
            density = _CumulativeDensity(*rows, laplace.precisions, n_cuts, link=self.link)
            if groups:
                return fit_with_intercepts(
                    laplace, again, density, groups, data.directions, data.sampling
                )
            meat = _meat(laplace.estimate, data) if data.sampling else None
            found = refine(laplace, density, data.directions, meat, may_sample=True)
        return _CumulativeFit(found.posterior, found.diagnostics, found.unwidened)

    def fit_partitions(self, rng: np.random.Generator, table: Partitioned) -> Fit:
        link = self.link
        sample = table.sample
        features = features_of(table.summaries)
        rows = with_unseen_levels(features(sample.x), sample.y, sample.weight, sample.n_classes)
        # The half rows that stand for unseen levels follow the sample's own.
        phi, y, weight = (array[len(sample.y) :] for array in rows)

        with shown_passes(table) as summed:

            def sums(point: np.ndarray) -> Expansion:
                (total,) = summed(
                    lambda d: [cumulative_sums(link, features(d.x), d.y, d.weight, point)]
                )
                return total.plus(cumulative_sums(link, phi, y, weight, point))

            laplace = self._approximate(rng, sample, features, sums)
            density = _CumulativeDensity(*rows, laplace.precisions, sample.n_classes - 1, link=link)
            meat = None
            if sample.sampling:
                normal = laplace.estimate
                (total,) = summed(lambda d: [Expansion(0.0, np.zeros(0), _meat(normal, d))])
                meat = total.curvature
            found = refine(laplace, density, sample.directions, meat, table.sample_is_whole)
        return Fit(found.posterior, found.diagnostics)

    def memory(self, data: Data) -> float:
        n_rows = len(data.y)
        width = n_features(data)
        copies = 1 if data.class_weight.all() else 2
        return 8.0 * copies * n_rows * width + pass_bytes(n_rows, width + data.n_classes)

    def _approximate(
        self,
        rng: np.random.Generator,
        sample: Data,
        features: Features,
        sums: Callable[[np.ndarray], Expansion],
        groups: Groups | None = None,
    ) -> Approximation[LinearPosterior]:
        """`sample` gives only the start."""
        kind = partial(LinearPosterior, link=self.link, seed=int(rng.integers(2**32)))
        start = (cumulative.first_cuts(self.link, sample.class_weight), np.zeros(len(features)))
        return approximate(kind, features, sums, start, self.prior_scale, groups)


class _CumulativeFit(LinearFit[LinearPosterior]):
    def leave_one_out(self, data: Data) -> Loo:
        return _loo(self.unwidened, data)


@dataclass(frozen=True)
class _CumulativeDensity(ShiftedDensity):
    """A point is the cut points and then the slopes. The prior has a `gap_power` too."""

    link: Link = LOGIT

    def probabilities(self, point: np.ndarray) -> np.ndarray:
        return self.link.cdf(point[: self.n_cuts] - (self.phi @ point[self.n_cuts :])[:, None])

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n_cuts = self.n_cuts
        gradient = -points * self.precisions
        value = np.sum(gradient * points, axis=1) / 2
        of_gaps, slope = self._gap_prior(points)
        value += of_gaps
        gradient += slope
        ends = np.pad(points[:, :n_cuts], ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        for part in blocks(len(self.y), len(points), cells=2**14):
            phi = self.phi[part]
            y = self.y[part]
            weight = self.weight[part]
            score = points[:, n_cuts:] @ phi.T
            log_mass, upper, lower = between(self.link, ends[:, y] - score, ends[:, y + 1] - score)
            by_rank = (y[:, None] == np.arange(n_cuts + 1)) * weight[:, None]
            value += log_mass @ weight
            gradient[:, :n_cuts] += upper @ by_rank[:, :-1] - lower @ by_rank[:, 1:]
            gradient[:, n_cuts:] += ((lower - upper) * weight) @ phi
        return value, gradient

    def shifted(
        self, rows: np.ndarray, point: np.ndarray, shift: np.ndarray
    ) -> tuple[np.ndarray, Averager]:
        phi, y = self.phi[rows], self.y[rows]
        score = phi @ point[self.n_cuts :] + shift[..., 0]
        at = cumulative.interval(self.link, point[: self.n_cuts], y, score)

        def average(share: np.ndarray, group_weight: np.ndarray) -> RowMeans:
            def mean(values: np.ndarray) -> np.ndarray:
                return np.einsum("nr,nr->r", share, values)[:, None]

            # How the upper and the lower end depend on the parameters, and the curvature in those.
            high, low = _end_directions(phi, y, self.n_cuts)
            upper = mean(at.at_upper * (at.at_upper - at.upper_bend))
            lower = mean(at.at_lower * (at.at_lower + at.lower_bend))
            both = -mean(at.at_upper * at.at_lower)
            by_high, by_low = upper * high + both * low, both * high + lower * low
            up, down = mean(at.at_upper), mean(at.at_lower)
            return RowMeans(
                down - up,
                np.maximum(upper + lower + 2 * both, 0)[:, None],
                up * high - down * low,
                [-by_high - by_low],
                (high.T * group_weight) @ by_high + (low.T * group_weight) @ by_low,
            )

        return at.log_mass, average

    def omitted_gradient(self, point: np.ndarray) -> np.ndarray:
        return np.asarray(self._gap_prior(point[None])[1][0])

    def _gap_prior(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of the prior's factor for the gaps between cut points, and its gradient."""
        gaps = np.maximum(np.diff(points[:, : self.n_cuts]), 1e-100)
        power = gap_power(self.n_cuts + 1)
        gradient = np.zeros(points.shape)
        gradient[:, 1 : 1 + gaps.shape[1]] += power / gaps
        gradient[:, : gaps.shape[1]] -= power / gaps
        return power * np.log(gaps).sum(axis=1), gradient


# --------------------------------------------------------------------------------------------------
# Each row's say in the fit: leave-one-out scores, and the sandwich covariance.


class _RowEnds(NamedTuple):
    """For one case of each row in `part`, the upper and the lower end of its interval.

    Each axis of length 2 is for those ends, which are cut points less the score.
    """

    part: slice
    directions: np.ndarray  # (row, 2, parameter): how the ends depend on the parameters.
    covariance: np.ndarray  # (row, 2, 2)
    slope: np.ndarray  # (row, 2, 1): of its weighted log likelihood.
    leverage: np.ndarray  # (row, 2, 2)


def _end_directions(phi: np.ndarray, y: np.ndarray, n_cuts: int) -> list[np.ndarray]:
    """(row, parameter) for the upper end, and for the lower one."""
    return [np.hstack([end[:, None] == np.arange(n_cuts), -phi]) for end in (y, y - 1)]


def _row_ends(normal: LinearPosterior, data: Data) -> Iterator[_RowEnds]:
    n_cuts = normal.n_cuts
    units = data.unit
    for part in blocks(len(data.y), 4 * len(normal.mean)):
        phi = normal.features(data.x[part])
        y = data.y[part]
        rows = cumulative.interval(normal.link, normal.mean[:n_cuts], y, phi @ normal.mean[n_cuts:])
        directions = np.stack(_end_directions(phi, y, n_cuts), axis=1)
        loadings = directions @ normal.root
        covariance = loadings @ loadings.transpose(0, 2, 1)
        slope = np.column_stack([rows.at_upper, -rows.at_lower])[:, :, None]
        bends = np.column_stack([rows.upper_bend, rows.lower_bend])[:, :, None]
        unit = units[part, None, None]
        curvature = unit * (slope * slope.transpose(0, 2, 1) - np.eye(2) * slope * bends)
        yield _RowEnds(part, directions, covariance, unit * slope, covariance @ curvature)


def _loo(normal: LinearPosterior, data: Data) -> Loo:
    """Takes each case's curvature out of the Laplace posterior of its two ends."""
    log_score = np.empty(len(data.y))
    reliable = np.empty(len(data.y), dtype=bool)
    others = np.empty((len(data.y), data.n_classes))
    cuts = normal.mean[: normal.n_cuts]
    for part, directions, covariance, slope, leverage in _row_ends(normal, data):
        total = np.trace(leverage, axis1=1, axis2=2)
        reliable[part] = safe = total < MOST_LEVERAGE
        leverage[~safe] *= MOST_LEVERAGE / total[~safe, None, None]
        covariance = np.linalg.solve(np.eye(2) - leverage, covariance)
        ends = directions @ normal.mean - (covariance @ slope)[:, :, 0]
        closed = np.column_stack([data.y[part] < normal.n_cuts, data.y[part] > 0])
        variance = np.where(closed, np.diagonal(covariance, axis1=1, axis2=2), np.inf).min(axis=1)
        below = np.where(closed, normal.link.mean_cdf(ends, variance[:, None]), [1, 0])
        log_score[part] = np.log(np.maximum(below[:, 0] - below[:, 1], 1e-6))
        # The further cut points keep their distances from the nearer end.
        y = data.y[part, None]
        own_cuts = cuts[np.clip(y - [0, 1], 0, len(cuts) - 1)]
        offsets = ends - own_cuts
        every_end = cuts + np.where(np.arange(len(cuts)) >= y, offsets[:, :1], offsets[:, 1:])
        widening = np.sqrt(1 + variance / normal.link.variance)[:, None]
        others[part] = cumulative.level_proba(normal.link.cdf(every_end / widening))
    return Loo(log_score, reliable, "analytic", others)


def _meat(normal: LinearPosterior, data: Data) -> np.ndarray:
    """The middle of the sandwich covariance, for rows with sampling weights.

    A heavy row pulls the fit towards itself, so its gradient is taken as if it were left out.
    """
    total = np.zeros_like(normal.root)
    for ends in _row_ends(normal, data):
        kept = 1 - np.minimum(np.trace(ends.leverage, axis1=1, axis2=2), MOST_LEVERAGE)
        gradients = np.sum(ends.slope * ends.directions, axis=1) / kept[:, None]
        total += gradients.T @ gradients
    return total
