"""From a linear model's likelihood to its posterior. The ordinal and multinomial models share this.

`approximate` makes the Laplace approximation, and `refine` decides what to do with it:

- It is kept where its error in the training rows' probabilities is harmless, or where the table is
  too large to check. Otherwise the exact posterior is sampled.
- Where inputs have declared directions, their slopes have the positive or negative half of their
  usual normal prior. That posterior is cut off at 0, so it is always sampled.
- For sampling weights, it is widened to the sandwich covariance (Binder, 1983). The `meat` is the
  middle of that sandwich: the sum of the outer products of the rows' gradients.

The parameters are some constants, which are cut points or intercepts, and then the slopes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rung.core.data import Data
from rung.core.diagnostics import Diagnostics, optimised
from rung.core.features import NUMBER, STEP, Features
from rung.core.groups import Groups
from rung.core.model import Fit
from rung.core.posterior import sampled_loo
from rung.inference.hamiltonian import LogDensity
from rung.inference.importance import Loo
from rung.inference.laplace import fit_at_scale, weak_prior
from rung.inference.newton import Expansion, Mode, cholesky, find_mode
from rung.models.linear.coefficients import Unshrunk
from rung.models.linear.posterior import LinearEstimate
from rung.models.linear.sampling import sample

# The constants' prior standard deviation, unless that of the slopes is wider still.
_CONSTANT_SCALE = 20.0
# Few groups say little of an input that belongs to them, and the other slopes must not rule out a
# large effect of it. So the prior's scale is learnt as if the slopes' squares added up to this much
# more, divided by the number of groups.
_UNSEEN_SQUARES = 60.0
# The Laplace approximation is kept where it is about as near as a thousand draws would come.
_HARMLESS_ERROR = 0.01
# Sampling takes seconds to minutes at these sizes, and is not tried beyond them.
_MOST_SAMPLED_ROWS = 10_000
_MOST_SAMPLED_PARAMETERS = 300

AnyEstimate = TypeVar("AnyEstimate", bound=LinearEstimate)


@dataclass(frozen=True)
class LinearDensity(ABC):
    """The exact log posterior of (row, feature) `phi`, under a normal prior with `precisions`."""

    phi: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    precisions: np.ndarray
    n_cuts: int = 0  # How many of the first parameters must stay in order.
    n_scores: int = 1  # How many slopes each feature has.

    @property
    def is_too_large(self) -> bool:
        """To be sampled."""
        return len(self.y) > _MOST_SAMPLED_ROWS or len(self.precisions) > _MOST_SAMPLED_PARAMETERS

    @abstractmethod
    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of (point, parameter), the log density and its gradient."""

    @abstractmethod
    def probabilities(self, point: np.ndarray) -> np.ndarray:
        """Those that `point` gives the training rows."""

    def omitted_gradient(self, point: np.ndarray) -> np.ndarray:
        """That of any factor of the prior which the search for the mode leaves out."""
        return np.zeros(len(point))

    def normal_error(self, mode: np.ndarray, root: np.ndarray) -> float:
        """About the most by which the Laplace approximation misses a training row's probability.

        Skew moves the mean off the mode by half the covariance times the third derivatives, summed
        along the axes in `root` (Tierney and Kadane, 1986). So does the `omitted_gradient`.
        """
        step = 0.01
        _, gradient = self(np.vstack([mode, mode + step * root.T, mode - step * root.T]))
        skew = np.sum(gradient[1:] - gradient[0], axis=0) / (2 * step**2)
        shift = root @ (root.T @ (skew + self.omitted_gradient(mode)))
        return float(np.abs(self.probabilities(mode + shift) - self.probabilities(mode)).max())


class Approximation(NamedTuple, Generic[AnyEstimate]):
    """A Laplace approximation. `sums` is the log likelihood of the whole table around a point."""

    sums: Callable[[np.ndarray], Expansion]
    precisions: np.ndarray
    scale_is_learnt: bool
    mode: Mode
    estimate: AnyEstimate
    verdict: Diagnostics
    log_evidence: float


@dataclass(frozen=True)
class LinearFit(Fit, Generic[AnyEstimate]):
    """`unwidened` is the posterior without any allowance for sampling weights."""

    posterior: AnyEstimate
    unwidened: AnyEstimate

    def leave_one_out(self, data: Data) -> Loo:
        return sampled_loo(self.unwidened, data)


def approximate(
    kind: Callable[..., AnyEstimate],
    features: Features,
    sums: Callable[[np.ndarray], Expansion],
    start: tuple[np.ndarray, np.ndarray],
    prior_scale: float | None,
    groups: Groups | None = None,
) -> Approximation[AnyEstimate]:
    """Searches from the constants and slopes in `start`, for an estimate of the given `kind`."""
    prior = weak_prior(len(features) + 1)._replace(
        constant=max(_CONSTANT_SCALE, prior_scale or 0) ** -2.0, n_constants=len(start[0])
    )
    if groups:
        prior = prior._replace(rate=prior.rate + _UNSEEN_SQUARES / 2 / len(groups.weight))
    fit = fit_at_scale(sums, prior, np.concatenate(start), prior_scale)
    scale = fit.alpha**-0.5
    normal = kind(features=features, mean=fit.mode.point, root=fit.root, prior_scale=scale)
    precisions = prior.precisions(fit.alpha, len(fit.root))
    verdict = optimised(fit.converged, f"the slopes and {normal.constants}")
    return Approximation(
        sums, precisions, prior_scale is None, fit.mode, normal, verdict, fit.log_evidence
    )


def refine(
    laplace: Approximation[AnyEstimate],
    density: LinearDensity,
    directions: Mapping[int, int],
    meat: np.ndarray | None,
    may_sample: bool,
) -> LinearFit[AnyEstimate]:
    """`directions` has the sign of an input's slopes. Unless `may_sample`, `density` is not used
    for draws, as when it holds only some of the table's rows.
    """
    if directions:
        return _within_directions(laplace, density, directions, meat, may_sample)
    draws, verdict = _sampled_if_skewed(laplace, density, may_sample)
    estimate = replace(laplace.estimate, sampled=draws)
    if laplace.scale_is_learnt:
        features = estimate.features
        unshrunk = Unshrunk.of(features, laplace.mode, laplace.precisions, density.n_scores, meat)
        estimate = replace(estimate, unshrunk=unshrunk)
    widened = estimate if meat is None else _sandwiched(estimate, density, meat)
    return LinearFit(widened, verdict, estimate)


def _sampled_if_skewed(
    laplace: Approximation[AnyEstimate], density: LinearDensity, may_sample: bool
) -> tuple[np.ndarray, Diagnostics]:
    """(draw, parameter) of the exact posterior, or no draws, and the whole verdict."""
    normal = laplace.estimate
    if not laplace.verdict.converged:
        return normal.sampled, laplace.verdict
    if density.is_too_large or not may_sample:
        remark = "The table is too large to check the normal approximation around them."
    elif density.normal_error(normal.mean, normal.root) <= _HARMLESS_ERROR:
        remark = "The posterior around them is nearly normal."
    else:
        draws, agreed = sample(density, density.n_cuts, laplace.mode, np.zeros(len(normal.mean)))
        how = "The posterior is skewed, so it was sampled"
        return draws, _verdict_on_draws(laplace.verdict, agreed, how, density.n_cuts)
    return normal.sampled, _with_remark(laplace.verdict, remark)


def _sandwiched(estimate: AnyEstimate, density: LinearDensity, meat: np.ndarray) -> AnyEstimate:
    """With C (meat + prior precision) C in place of the covariance C, and draws stretched to it."""
    root = estimate.root
    wider = root @ cholesky(root.T @ (meat + np.diag(density.precisions)) @ root)
    draws = estimate.sampled
    if len(draws):
        draws = estimate.mean + (wider @ np.linalg.solve(root, (draws - estimate.mean).T)).T
        draws[:, : density.n_cuts].sort(axis=1)
    return replace(estimate, root=wider, sampled=draws)


def _verdict_on_draws(verdict: Diagnostics, agreed: bool, how: str, n_cuts: int) -> Diagnostics:
    """Adds to the `verdict` on the mode `how` draws were made, and whether the chains `agreed`."""
    if not agreed:
        return Diagnostics(
            False,
            f"Not converged: the draws of the slopes{' and cut points' * bool(n_cuts)} did not "
            "settle, as happens when the inputs separate the labels and the prior is wide. Lower "
            "prior_scale.",
        )
    return _with_remark(verdict, f"{how}, and that settled too.") if verdict.converged else verdict


def _with_remark(verdict: Diagnostics, remark: str) -> Diagnostics:
    return replace(verdict, verdict=f"{verdict.verdict} {remark}")


# --------------------------------------------------------------------------------------------------
# Slopes that may have only one sign.


def _within_directions(
    laplace: Approximation[AnyEstimate],
    density: LinearDensity,
    directions: Mapping[int, int],
    meat: np.ndarray | None,
    may_sample: bool,
) -> LinearFit[AnyEstimate]:
    """The estimate's mean is that of the draws, and its root is roughly that of theirs."""
    sign, precisions = _signed_prior(laplace, directions)
    density = replace(density, precisions=precisions)
    mode = _signed_mode(laplace, precisions, sign)
    root = mode.covariance_root()
    may_be_exact = may_sample and meat is None and not density.is_too_large
    if may_be_exact and density.normal_error(mode.point, root) > _HARMLESS_ERROR:
        target: LogDensity = density
        how = "The posterior was sampled within the declared directions"
    else:
        target = _normal_density(mode.point, laplace.sums(mode.point), precisions, meat)
        how = "A normal approximation was sampled within the declared directions"
    draws, agreed = sample(target, density.n_cuts, mode, sign)
    if meat is not None:
        root = root * np.sqrt(draws.var(axis=0) / np.sum(root**2, axis=1))[:, None]
    estimate = replace(laplace.estimate, mean=draws.mean(axis=0), root=root, sampled=draws)
    verdict = optimised(mode.converged, "the slopes")
    return LinearFit(estimate, _verdict_on_draws(verdict, agreed, how, density.n_cuts), estimate)


def _signed_prior(
    laplace: Approximation[AnyEstimate], directions: Mapping[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The sign that each parameter must have, or 0, and its prior precision.

    Steps that all go one way add up, so those of one input share the variance of one.
    """
    features = laplace.estimate.features
    steps = features.level == STEP
    sign = np.array([directions.get(source, 0) for source in features.source.tolist()], int)
    sign *= steps | (features.level == NUMBER)
    n_steps = np.bincount(features.source, steps)[features.source]
    n_constants = len(laplace.precisions) - len(features)
    precisions = laplace.precisions.copy()
    precisions[n_constants:] *= np.where(steps & (sign != 0), n_steps, 1)
    return np.pad(sign, (n_constants, 0)), precisions


def _signed_mode(
    laplace: Approximation[AnyEstimate], precisions: np.ndarray, sign: np.ndarray
) -> Mode:
    """The mode in the logs of the signed slopes. Unlike the plain one, it lies among the draws."""
    signed = np.flatnonzero(sign)
    free = laplace.estimate

    def with_jacobian(point: np.ndarray) -> Expansion:
        if (sign[signed] * point[signed] <= 0).any():
            return Expansion(-np.inf, np.zeros(len(point)), np.zeros(free.root.shape))
        slope = np.zeros(len(point))
        slope[signed] = 1 / point[signed]
        jacobian = Expansion(-np.log(abs(slope[signed])).sum(), slope, np.diag(slope**2))
        return laplace.sums(point).plus(jacobian)

    start = free.mean.copy()
    sd = np.linalg.norm(free.root[signed], axis=1)
    z = sign[signed] * start[signed] / sd
    start[signed] = sign[signed] * sd * 2 / (np.hypot(z, 2) - z)  # Exact for one slope alone.
    return find_mode(with_jacobian, precisions, start)


def _normal_density(
    centre: np.ndarray, likelihood: Expansion, precisions: np.ndarray, meat: np.ndarray | None
) -> LogDensity:
    """The one with the posterior's gradient and curvature at the point `centre`."""
    prior = np.diag(precisions)
    slope = likelihood.gradient - prior @ centre
    curvature = likelihood.curvature + prior
    if meat is not None:  # The same peak, with the sandwich's covariance.
        widening = np.linalg.solve(meat + prior, curvature).T
        slope = widening @ slope
        curvature = widening @ curvature

    def log_density(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient = slope - (points - centre) @ curvature
        return np.sum((gradient + slope) * (points - centre), axis=1) / 2, gradient

    return log_density
