"""Fitting the cumulative model with a linear score."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rung.core import cumulative
from rung.core.cumulative import cumulative_sums, first_cuts, with_unseen_levels
from rung.core.data import Data
from rung.core.diagnostics import Diagnostics, optimised
from rung.core.features import Features, features_of, learn_features, n_features
from rung.core.links import LOGIT, Link
from rung.core.model import Fit, Model, Partitioned, shown_passes
from rung.inference.importance import MOST_LEVERAGE, Loo
from rung.inference.laplace import fit_at_scale, weak_prior
from rung.inference.newton import Expansion, Mode, pass_bytes
from rung.models.linear.coefficients import Unshrunk
from rung.models.linear.monotone import Signs, confined
from rung.models.linear.posterior import LinearPosterior
from rung.models.linear.sampling import CumulativeDensity, Density, checked
from rung.runtime.parallel import blocks, one_blas_thread

# --------------------------------------------------------------------------------------------------
# What each row means to the linear model: left-out scores, and the sandwich covariance.


class _Cases(NamedTuple):
    """One case of each row in `part`. An axis of length 2 is for its upper and its lower end."""

    part: slice
    directions: np.ndarray  # (row, 2, parameter): how the ends depend on the parameters.
    covariance: np.ndarray  # (row, 2, 2)
    slope: np.ndarray  # (row, 2, 1): of its weighted log likelihood.
    leverage: np.ndarray  # (row, 2, 2)


def _cases(normal: LinearPosterior, data: Data) -> Iterator[_Cases]:
    n_cuts, units = normal.n_cuts, data.unit
    cuts = np.arange(n_cuts)
    for part in blocks(len(data.y), 4 * len(normal.mean)):
        phi = normal.features(data.x[part])
        y = data.y[part]
        rows = cumulative.interval(normal.link, normal.mean[:n_cuts], y, phi @ normal.mean[n_cuts:])
        directions = np.stack(
            [np.hstack([end[:, None] == cuts, -phi]) for end in (y, y - 1)], axis=1
        )
        loadings = directions @ normal.root
        covariance = loadings @ loadings.transpose(0, 2, 1)
        slope = np.column_stack([rows.at_upper, -rows.at_lower])[:, :, None]
        bends = np.column_stack([rows.upper_bend, rows.lower_bend])[:, :, None]
        unit = units[part, None, None]
        curvature = unit * (slope * slope.transpose(0, 2, 1) - np.eye(2) * slope * bends)
        yield _Cases(part, directions, covariance, unit * slope, covariance @ curvature)


def linear_loo(normal: LinearPosterior, data: Data) -> Loo:
    """Takes each case's curvature out of the Laplace posterior of its two ends."""
    log_score = np.empty(len(data.y))
    reliable = np.empty(len(data.y), dtype=bool)
    for part, directions, covariance, slope, leverage in _cases(normal, data):
        total = np.trace(leverage, axis1=1, axis2=2)
        reliable[part] = safe = total < MOST_LEVERAGE
        leverage[~safe] *= MOST_LEVERAGE / total[~safe, None, None]
        covariance = np.linalg.solve(np.eye(2) - leverage, covariance)
        ends = directions @ normal.mean - (covariance @ slope)[:, :, 0]
        closed = np.column_stack([data.y[part] < normal.n_cuts, data.y[part] > 0])
        variance = np.where(closed, np.diagonal(covariance, axis1=1, axis2=2), np.inf).min(axis=1)
        below = np.where(closed, normal.link.mean_cdf(ends, variance[:, None]), [1, 0])
        log_score[part] = np.log(np.maximum(below[:, 0] - below[:, 1], 1e-6))
    return Loo(log_score, reliable, "analytic")


def gradient_spread(normal: LinearPosterior, data: Data) -> np.ndarray:
    """The middle of the sandwich (Binder, 1983), for rows with sampling weights.

    A heavy row pulls the fit towards itself, so its gradient is taken as if it were left out.
    """
    total = np.zeros_like(normal.root)
    for cases in _cases(normal, data):
        kept = 1 - np.minimum(np.trace(cases.leverage, axis1=1, axis2=2), MOST_LEVERAGE)
        gradients = np.sum(cases.slope * cases.directions, axis=1) / kept[:, None]
        total += gradients.T @ gradients
    return total


# --------------------------------------------------------------------------------------------------
# Fitting the cumulative model with a linear score.

_CUT_SCALE = 20.0


class _Laplace(NamedTuple):
    posterior: LinearPosterior
    precisions: np.ndarray
    verdict: Diagnostics
    mode: Mode
    scale_is_learnt: bool


@dataclass(frozen=True)
class LinearModel(Model):
    """`prior_scale` is the slopes' prior standard deviation. None takes it from the evidence."""

    link: Link = LOGIT
    prior_scale: float | None = None

    @property
    def keeps_directions(self) -> bool:
        return True

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        with one_blas_thread():
            features = learn_features(data)
            rows = with_unseen_levels(features(data.x), data.y, data.weight, data.n_classes)
            sums = partial(cumulative_sums, self.link, *rows)
            laplace = self._laplace(rng, data, features, sums)
            density = CumulativeDensity(*rows, laplace.precisions, self.link)
            spread = gradient_spread(laplace.posterior, data) if data.sampling else None
            posterior, verdict = _finished(laplace, sums, density, data.directions, spread)
        normal = posterior if data.directions else laplace.posterior
        return Fit(posterior, verdict, partial(linear_loo, normal, data))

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

            laplace = self._laplace(rng, sample, features, sums)
            normal = laplace.posterior
            spread = None
            if sample.sampling:
                (total,) = summed(
                    lambda d: [Expansion(0.0, np.zeros(0), gradient_spread(normal, d))]
                )
                spread = total.curvature
            density = CumulativeDensity(*rows, laplace.precisions, link)
            posterior, verdict = _finished(
                laplace, sums, density, sample.directions, spread, table.sample_is_whole
            )
            return Fit(posterior, verdict)

    def memory(self, data: Data) -> float:
        n_rows = len(data.y)
        width = n_features(data)
        copies = 1 if data.class_weight.all() else 2
        return 8.0 * copies * n_rows * width + pass_bytes(n_rows, width + data.n_classes)

    def _laplace(
        self,
        rng: np.random.Generator,
        sample: Data,
        features: Features,
        sums: Callable[[np.ndarray], Expansion],
    ) -> _Laplace:
        """`sample` gives only the starting point."""
        n_cuts = sample.n_classes - 1
        n_slopes = len(features)
        start = np.append(first_cuts(self.link, sample.class_weight), np.zeros(n_slopes))
        cut_precision = max(_CUT_SCALE, self.prior_scale or 0) ** -2.0
        prior = weak_prior(n_slopes + 1)._replace(constant=cut_precision, n_constants=n_cuts)
        mode, root, alpha, _, converged = fit_at_scale(sums, prior, start, self.prior_scale)
        seed = int(rng.integers(2**32))
        posterior = LinearPosterior(features, self.link, mode.point, root, seed, alpha**-0.5)
        verdict = optimised(converged, "the slopes and cut points")
        return _Laplace(
            posterior, prior.precisions(alpha, len(start)), verdict, mode, self.prior_scale is None
        )


def _finished(
    laplace: _Laplace,
    sums: Callable[[np.ndarray], Expansion],
    density: Density,
    directions: Mapping[int, int],
    spread: np.ndarray | None,
    has_every_row: bool = True,
) -> tuple[LinearPosterior, Diagnostics]:
    """Samples where that is needed, and widens for sampling weights. See `confined`."""
    normal = laplace.posterior
    if directions:
        signs = Signs.of(normal.features, directions, normal.n_cuts)
        free = (normal.mean, normal.root)
        draws, root, verdict = confined(sums, density, free, signs, spread, has_every_row)
        return replace(normal, mean=draws.mean(axis=0), root=root, sampled=draws), verdict
    draws, verdict = checked(density, normal.mean, normal.root, laplace.verdict, has_every_row)
    posterior = replace(normal, sampled=draws)
    if laplace.scale_is_learnt:
        unshrunk = Unshrunk.of(normal.features, laplace.mode, laplace.precisions, 1, spread)
        posterior = replace(posterior, unshrunk=unshrunk)
    if spread is not None:
        posterior = posterior.sandwiched(spread + np.diag(laplace.precisions))
    return posterior, verdict
