"""Fitting the cumulative model with a linear score, by the Laplace approximation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg.lapack import dtrtri

from rung.core.cumulative import cumulative_sums, first_cuts, with_unseen_levels
from rung.core.data import Data
from rung.core.diagnostics import Diagnostics, optimised
from rung.core.features import Features, features_of, learn_features, n_features
from rung.core.laplace import fit_laplace, weak_prior
from rung.core.links import LOGIT, Link
from rung.core.model import Fit, Model, Partitioned
from rung.core.newton import Expansion, find_mode, pass_bytes
from rung.core.passes import shown_passes
from rung.core.posterior import with_watched_draws
from rung.models.linear.loo import linear_loo
from rung.models.linear.posterior import LinearPosterior
from rung.runtime.parallel import one_blas_thread

_CUT_SCALE = 20.0


@dataclass(frozen=True)
class LinearModel(Model):
    """`prior_scale` is the slopes' prior standard deviation. None takes it from the evidence."""

    link: Link = LOGIT
    prior_scale: float | None = None

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        with one_blas_thread():
            features = learn_features(data)
            rows = with_unseen_levels(features(data.x), data.y, data.weight, data.n_classes)
            sums = partial(cumulative_sums, self.link, *rows)
            posterior, verdict = self._fit_to_sums(rng, data, features, sums)
        return Fit(posterior, verdict, partial(linear_loo, posterior, data))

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

            return Fit(*self._fit_to_sums(rng, sample, features, sums))

    def memory(self, data: Data) -> float:
        n_rows, width = len(data.y), n_features(data)
        copies = 1 if data.class_weight.all() else 2
        return 8.0 * copies * n_rows * width + pass_bytes(n_rows, width + data.n_classes)

    def _fit_to_sums(
        self,
        rng: np.random.Generator,
        sample: Data,
        features: Features,
        sums: Callable[[np.ndarray], Expansion],
    ) -> tuple[LinearPosterior, Diagnostics]:
        """`sample` gives only the starting point, and the rows to watch."""
        n_cuts, n_slopes = sample.n_classes - 1, len(features)
        start = np.append(first_cuts(self.link, sample.class_weight), np.zeros(n_slopes))
        cut_precision = max(_CUT_SCALE, self.prior_scale or 0) ** -2.0
        prior = weak_prior(n_slopes + 1)._replace(constant=cut_precision, n_constants=n_cuts)
        if self.prior_scale is None:
            mode, root, *_, converged = fit_laplace(sums, len(start), prior, start=start)
        else:
            mode = find_mode(sums, prior.precisions(self.prior_scale**-2.0, len(start)), start)
            root, converged = dtrtri(mode.factor, lower=True)[0].T, mode.converged
        posterior = LinearPosterior(features, self.link, mode.point, root, int(rng.integers(2**32)))
        verdict = optimised(converged, "the slopes and cut points")
        return posterior, with_watched_draws(verdict, posterior, rng, sample)
