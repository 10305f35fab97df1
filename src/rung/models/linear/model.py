"""Fitting the cumulative model with a linear score."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rung.core.cumulative import cumulative_sums, first_cuts, with_unseen_levels
from rung.core.data import Data
from rung.core.diagnostics import Diagnostics, optimised
from rung.core.features import Features, features_of, learn_features, n_features
from rung.core.laplace import fit_at_scale, weak_prior
from rung.core.links import LOGIT, Link
from rung.core.model import Fit, Model, Partitioned
from rung.core.newton import Expansion, Mode, pass_bytes
from rung.core.passes import shown_passes
from rung.models.linear.checking import checked
from rung.models.linear.density import CumulativeDensity, Density
from rung.models.linear.loo import gradient_spread, linear_loo
from rung.models.linear.monotone import Signs, confined
from rung.models.linear.posterior import LinearPosterior
from rung.models.linear.unshrunk import Unshrunk
from rung.runtime.parallel import one_blas_thread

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
        link, sample, features = self.link, table.sample, features_of(table.summaries)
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
            normal, spread = laplace.posterior, None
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
        n_rows, width = len(data.y), n_features(data)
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
        n_cuts, n_slopes = sample.n_classes - 1, len(features)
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
