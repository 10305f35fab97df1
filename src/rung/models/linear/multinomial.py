"""Multinomial regression: its posterior, and fitting it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rung.core.data import Data, blocks
from rung.core.diagnostics import optimised
from rung.core.features import Features, learn_features, n_features
from rung.core.laplace import fit_at_scale, weak_prior
from rung.core.links import LOGIT
from rung.core.model import Fit, Model
from rung.core.parts import Coefficients, Pair
from rung.core.posterior import Drawer, Posterior, portion_of, sampled_loo
from rung.core.soundness import check_array, check_range
from rung.models.linear.changes import changes_of, reference_row
from rung.models.linear.checking import checked
from rung.models.linear.monotone import Signs, confined
from rung.models.linear.posterior import N_DRAWS, sandwich
from rung.models.linear.softmax import (
    SoftmaxDensity,
    axes,
    gradient_spread,
    log_proba,
    softmax_sums,
)
from rung.models.linear.unshrunk import Unshrunk
from rung.runtime.parallel import one_blas_thread

_INTERCEPT_SCALE = 20.0
# Normal draws come in opposite pairs, so a mean needs only this many of them.
_DRAWS_FOR_MEAN = 200


@dataclass(frozen=True)
class MultinomialPosterior(Posterior):
    """The parameters of `softmax.py` are `mean + root @ z`, for standard normal z.

    Where that is too far off, `sampled` has (draw, parameter) from the exact posterior.
    """

    features: Features
    mean: np.ndarray
    root: np.ndarray
    prior_scale: float
    sampled: np.ndarray
    unshrunk: Unshrunk | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return 1, N_DRAWS

    @property
    def n_classes(self) -> int:
        return len(self.mean) // (len(self.features) + 1) + 1

    def proba(self, x: np.ndarray) -> np.ndarray:
        phi, points = self.features(x, constant=True), self._points(_DRAWS_FOR_MEAN)
        out = np.empty((len(x), self.n_classes))
        for part in blocks(len(x), len(points) * self.n_classes, cells=2**18):
            out[part] = np.exp(log_proba(phi[part], points)).mean(axis=0).T
        return out

    def drawer(self) -> Drawer:
        points = self._points(N_DRAWS)

        def draws(x: np.ndarray) -> np.ndarray:
            log_p = log_proba(self.features(x, constant=True), points)
            return np.exp(log_p).transpose(0, 2, 1)[None]

        return draws

    def portion(self, index: int, n_portions: int) -> "MultinomialPosterior":
        points = self._points(_DRAWS_FOR_MEAN)
        return replace(self, sampled=points[portion_of(len(points), index, n_portions)])

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.features.check(n_levels)
        size = (n_classes - 1) * (len(self.features) + 1)
        check_array("the intercepts and slopes", self.mean, (size,))
        check_array("the root of their covariance", self.root, (size, size))
        check_range("the prior's scale", self.prior_scale, 0, np.inf)
        if self.unshrunk is not None:
            self.unshrunk.check(self.features, n_classes - 1)
        if len(self.sampled):
            check_array("the draws", self.sampled, (N_DRAWS, size))

    def describe_coefficients(self, pair: Pair | None = None) -> Coefficients | None:
        if pair is None:
            return None
        changes, contrasts = changes_of(self.features)
        between = axes(self.n_classes)[:, pair.label] - axes(self.n_classes)[:, pair.reference]
        to_slopes = np.kron(np.pad(contrasts, ((0, 0), (1, 0))), between)
        to_intercept = np.kron(np.append(1, reference_row(self.features)), between)

        def draws() -> tuple[np.ndarray, np.ndarray]:
            points = self._points(N_DRAWS)
            return points @ to_slopes.T, -points @ to_intercept[:, None]

        mean, sd = to_slopes @ self.mean, np.linalg.norm(to_slopes @ self.root, axis=1)
        if self.unshrunk is not None:
            mean, sd = self.unshrunk.along(between)
        return Coefficients(LOGIT, changes, mean, sd, draws, self.prior_scale, bool(self.unshrunk))

    def _points(self, n_normal: int) -> np.ndarray:
        """(draw, parameter): all that were sampled, or else the first `n_normal` normal ones."""
        if len(self.sampled):
            return self.sampled
        # As in the sampler, the seed is fixed, so that probabilities depend on the table alone.
        noise = np.random.default_rng(0).standard_normal((n_normal // 2, len(self.mean)))
        steps = noise @ self.root.T
        return self.mean + np.stack([steps, -steps], axis=1).reshape(n_normal, -1)


@dataclass(frozen=True)
class MultinomialModel(Model):
    """`prior_scale` is that of a slope between any two classes. None takes it from the evidence.

    Unless it `may_sample`, it keeps the Laplace approximation unchecked.
    """

    prior_scale: float | None = None
    may_sample: bool = True

    @property
    def keeps_directions(self) -> bool:
        return True

    def memory(self, data: Data) -> float:
        return 8.0 * (len(data.y) * (n_features(data) + 1) + 10 * n_parameters(data) ** 2 + 2**22)

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        with one_blas_thread():
            features, n_axes = learn_features(data), data.n_classes - 1
            rows = (features(data.x, constant=True), data.y, data.weight)
            intercepts = 2 * axes(data.n_classes) @ np.log(data.class_weight + 0.5)
            start = np.append(intercepts, np.zeros(len(features) * n_axes))
            constant = max(_INTERCEPT_SCALE, self.prior_scale or 0) ** -2.0
            prior = weak_prior(len(features) + 1)._replace(constant=constant, n_constants=n_axes)
            sums = partial(softmax_sums, *rows)
            mode, root, alpha, _, converged = fit_at_scale(sums, prior, start, self.prior_scale)
            precisions = prior.precisions(alpha, len(start))
            verdict = optimised(converged, "the slopes and intercepts")
            density = SoftmaxDensity(*rows, precisions)
            mean = mode.point
            spread = gradient_spread(*rows, mean, root) if data.sampling else None
            if data.directions:
                # Two classes have one axis, which points from the second to the first.
                signs = Signs.of(features, {i: -way for i, way in data.directions.items()}, 1)
                given = (sums, density, (mean, root), signs, spread, self.may_sample)
                draws, root, verdict = confined(*given)
                mean = draws.mean(axis=0)
            else:
                draws, verdict = checked(density, mean, root, verdict, self.may_sample)
            posterior = own = MultinomialPosterior(features, mean, root, alpha**-0.5, draws)
            if spread is not None and not data.directions:
                root, draws = sandwich(mean, root, draws, spread + np.diag(precisions))
                posterior = replace(own, root=root, sampled=draws)
            if self.prior_scale is None and not data.directions:
                unshrunk = Unshrunk.of(features, mode, precisions, n_axes, spread)
                posterior = replace(posterior, unshrunk=unshrunk)
        return Fit(posterior, verdict, partial(sampled_loo, own, data))


def n_parameters(data: Data) -> int:
    return (n_features(data) + 1) * (data.n_classes - 1)
