"""Adjusting any model's probabilities to a population that has changed.

An adjustment sees only the probabilities. It has one of two forms, which for two labels are both
the scaling of Platt (1999).

By labels, each probability is raised to one power and multiplied by its label's weight. With a
power of 1, that is Bayes's rule for new base rates (Saerens, Latinne and Decaestecker, 2002).

By cut points, a row's log odds of "this rank or lower" are joined into a rising line, which is read
at new cut points and given a new slope. Under proportional odds, that is just another such model.
Each new log odds rises with the old ones, so monotone directions hold.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit, logit, softmax

from rung.core.cumulative import level_proba
from rung.core.posterior import Drawer, Posterior, with_mean
from rung.core.scoring import Predictions
from rung.core.sets import ConformalScores
from rung.core.soundness import POSITIVE, check_array, check_range, require
from rung.inference.newton import Expansion, cholesky, find_mode
from rung.models.prepared.posterior import Wrapper
from rung.runtime.parallel import blocks

# Every probability gets this much more, so that rounding in a tiny one cannot be magnified.
FLOOR = 1e-6
_MOST_PARAMETER = 100.0
# The normal priors' standard deviations, around no change: of a shift in log odds, of the log of a
# slope or of all gaps between cut points together, and of the log of one gap.
_SHIFT_SD = 2.0
_SLOPE_SD = 0.7
_GAP_SD = 0.5
_STEP = 1e-4
# A typical row lends its probabilities to a made-up case within about this many log odds.
_NEAR = 0.2


def log_odds(p: np.ndarray) -> np.ndarray:
    """Along the last axis, those of each rank or a lower one."""
    p = p + FLOOR
    above = np.cumsum(p[..., :0:-1], axis=-1)[..., ::-1]
    return np.asarray(np.log(np.cumsum(p[..., :-1], axis=-1) / above))


@dataclass(frozen=True)
class Adjustment:
    """Its parameters are `mean + root @ z` for standard normal z, and 0 changes nothing.

    The last is the log of the slope or power. By labels, the others are the logs of the weights,
    and `cuts` is empty. By cut points, `cuts` has a typical row's `log_odds`, and the others are a
    shift, the log of a stretch of all gaps, and that of each gap.

    `rates` are the labels' shares of the new population. `n_cases` is 0 if they were stated.
    """

    cuts: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    rates: np.ndarray
    n_cases: float

    def __call__(self, p: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """`p` is (..., row, level), and any `points` are (..., parameter)."""
        points = self.mean if points is None else points
        slope = np.exp(points[..., None, -1:])
        if not len(self.cuts):
            return softmax(slope * np.log(p + FLOOR) + points[..., None, :-1], axis=-1)
        moved, below, share = (each[..., None, :] for each in self.moved_cuts(points))
        own = log_odds(p) - self.cuts
        own = own.reshape((1,) * (below.ndim - own.ndim) + own.shape)
        low, high = (np.take_along_axis(own, at, axis=-1) for at in (below, below + 1))
        return level_proba(expit(moved + slope * (low + share * (high - low))))

    def moved_cuts(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(..., cut): the new ones, the old one below each, and how far it is to the next."""
        gaps = np.diff(self.cuts) * np.exp(points[..., 1:2] + points[..., 2:-1])
        moved = np.cumsum(np.insert(gaps, 0, 0, axis=-1), axis=-1)
        moved -= moved.mean(axis=-1, keepdims=True) + points[..., :1]
        centre = self.cuts.mean()
        at = centre + moved / np.exp(points[..., -1:])
        place = np.interp(at, self.cuts, np.arange(len(self.cuts)))
        below = np.minimum(place.astype(int), len(self.cuts) - 2)
        return centre + moved, below, place - below

    def check(self, n_classes: int) -> None:
        size = n_classes + 1
        most = _MOST_PARAMETER
        check_array("the adjustment", self.mean, (size,), -most, most)
        check_array("the adjustment's spread", self.root, (size, size), -most, most)
        check_array("the new rates", self.rates, (n_classes,), 0, 1.001)
        check_range("the number of recent cases", self.n_cases, 0)
        if len(self.cuts):
            require(n_classes > 2, "two labels are adjusted by cut points")
            check_array("the typical log odds", self.cuts, (n_classes - 1,), -most, most)
            check_range("the gap between two typical log odds", np.diff(self.cuts), POSITIVE)


@dataclass(frozen=True)
class RecalibratedPosterior(Wrapper):
    """Each draw of `inner` gets its own draw of the `adjustment`.

    The draws are then scaled to their row's probabilities, unless the model `is_monotone`: that
    could undo a direction.
    """

    adjustment: Adjustment
    is_monotone: bool

    def proba(self, x: np.ndarray) -> np.ndarray:
        return self.adjustment(self.inner.proba(x))

    def drawer(self) -> Drawer:
        return self._adjusting(self.inner.drawer())

    def own_drawer(self) -> Drawer:
        return self._adjusting(self.inner.own_drawer())

    def _adjusting(self, draw: Drawer) -> Drawer:
        adjust = self.adjustment
        noise = np.random.default_rng(0).standard_normal((*self.shape, len(adjust.mean)))
        points = adjust.mean + self.has_draws * noise @ adjust.root.T

        def draws(x: np.ndarray) -> np.ndarray:
            own = draw(x)
            adjusted = adjust(own, points)
            if self.is_monotone:
                return adjusted
            return with_mean(adjusted, adjust(own.mean(axis=(0, 1))), n_rounds=4)

        return draws

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.adjustment.check(n_classes)
        self.inner.check(n_levels, n_classes)


def layers(posterior: Posterior) -> list[RecalibratedPosterior]:
    """Its recalibrations, from first to last."""
    if not isinstance(posterior, RecalibratedPosterior):
        return []
    return [*layers(posterior.inner), posterior]


# --------------------------------------------------------------------------------------------------
# Finding an adjustment.


def to_cases(cases: Predictions, ordered: bool) -> tuple[Adjustment, np.ndarray]:
    """By the Laplace approximation. It also gives each row's log score, had it been left out."""
    n_levels = cases.proba.shape[1]
    if ordered and n_levels > 2:
        cuts = np.average(log_odds(cases.proba), axis=0, weights=cases.weight)
        prior_sd = [_SHIFT_SD, _SLOPE_SD, *[_GAP_SD] * (n_levels - 2), _SLOPE_SD]
    else:
        cuts = np.empty(0)
        prior_sd = [_SHIFT_SD] * n_levels + [_SLOPE_SD]
    precisions = 1 / np.square(prior_sd)
    counts = np.bincount(cases.y, cases.weight, n_levels) + 0.5
    start = np.zeros(n_levels + 1)
    found = Adjustment(cuts, start, np.diag(start), counts / counts.sum(), float(cases.n_cases))
    slopes = np.empty((len(cases.y), len(start)))
    mode = find_mode(partial(_expansion, found, cases, slopes), precisions, start)
    _expansion(found, cases, slopes, mode.point)
    root = mode.covariance_root()
    covariance = root @ root.T
    # What leaves with a row: one of its cases, or all of its group.
    leaving = slopes * np.minimum(cases.weight, 1)[:, None]
    if cases.group is not None:
        group = np.unique(cases.group, return_inverse=True)[1]
        totals = np.column_stack([np.bincount(group, cases.weight * each) for each in slopes.T])
        leaving = totals[group]
        root = _widened(root, totals, precisions, cases.n_independent)
    found = replace(found, mean=mode.point, root=np.ascontiguousarray(root))
    own = found(cases.proba)[np.arange(len(cases.y)), cases.y]
    return found, np.minimum(np.log(own) - np.sum(slopes @ covariance * leaving, axis=1), 0)


def _expansion(
    adjust: Adjustment, cases: Predictions, slopes: np.ndarray, point: np.ndarray
) -> Expansion:
    """With Fisher's information as its curvature. Each row's gradient is left in `slopes`."""
    size = len(point)
    total = Expansion(0.0, np.zeros(size), np.zeros((size, size)))
    if np.abs(point).max() > _MOST_PARAMETER / 4:
        return total._replace(value=-np.inf)
    points = point + _STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    for part in blocks(len(cases.y), len(points) * size, cells=2**19):
        weight, y = cases.weight[part], cases.y[part]
        log_p = np.log(np.maximum(adjust(cases.proba[part], points), 1e-300))
        by_level = (log_p[1 : size + 1] - log_p[size + 1 :]) / (2 * _STEP)
        rows = np.arange(len(y))
        slopes[part] = by_level[:, rows, y].T
        scaled = (by_level * np.sqrt(weight[:, None] * np.exp(log_p[0]))).reshape(size, -1)
        value = weight @ log_p[0, rows, y]
        total = total.plus(Expansion(value, weight @ slopes[part], scaled @ scaled.T))
    return total


def _widened(
    root: np.ndarray, totals: np.ndarray, precisions: np.ndarray, n_groups: float
) -> np.ndarray:
    """To the sandwich covariance of the groups' gradients, in the directions where it is wider."""
    # Few groups give only a rough covariance, so it gets the variance of Student's t.
    meat = totals.T @ totals * n_groups / max(n_groups - 3, 0.5) + np.diag(precisions)
    ratios, axes = np.linalg.eigh(root.T @ meat @ root)
    wide = root @ axes * np.sqrt(np.maximum(ratios, 1))
    # It is never less sure than the prior is.
    sizes, axes = np.linalg.eigh((wide.T * precisions) @ wide)
    wide = wide @ axes / np.sqrt(np.maximum(sizes, 1))
    return cholesky(wide @ wide.T)


def to_rates(before: np.ndarray, rates: np.ndarray) -> Adjustment:
    """Bayes's rule, for the labels' shares `before` and now. Both are 0 for an unseen level."""
    seen = before > 0
    weights = np.zeros(len(rates))
    weights[seen] = np.log(rates[seen] / before[seen])
    weights = np.where(seen, weights, weights[seen].min())
    return Adjustment(np.empty(0), np.append(weights, 0), np.zeros((len(rates) + 1,) * 2), rates, 0)


def by_cut_points(exact: Adjustment, typical: np.ndarray) -> Adjustment:
    """The nearest that keeps directions, on rows whose probabilities are `typical`."""
    n_rows, n_levels = typical.shape
    weight = (typical * np.exp(exact.mean[:-1])).ravel()
    y = np.tile(np.arange(n_levels), n_rows)
    cases = Predictions(y, 1e5 * weight / weight.sum(), np.repeat(typical, n_levels, axis=0))
    found, _ = to_cases(cases, ordered=True)
    return replace(exact, cuts=found.cuts, mean=found.mean)


def stand_ins(scores: ConformalScores, typical: np.ndarray, rates: np.ndarray) -> Predictions:
    """Made-up cases that could have given these left-out `scores`, with labels at these `rates`.

    A model keeps only how probable the true labels were. Which label a case had, and what the
    other labels got, is taken from the `typical` rows that give some label about that much.
    """
    own = scores.proba.clip(FLOOR, 1 - FLOOR)[:, None, None]
    n_levels = len(rates)
    typical = (typical + FLOOR) / (1 + n_levels * FLOOR)
    # (score, label, typical row)
    mass = typical.T / (1 + ((logit(own) - logit(typical.T)) / _NEAR) ** 2) ** 3
    nearest = np.argsort(-mass, axis=2)[:, :, : max(256 // n_levels, 3)]
    mass = np.take_along_axis(mass, nearest, axis=2)
    of_scores = np.diff(scores.below, append=1).clip(1e-12)
    for _ in range(100):
        mass *= (rates.clip(1e-12) / mass.sum(axis=(0, 2)))[:, None]
        mass *= (of_scores / mass.sum(axis=(1, 2)))[:, None, None]
    y = np.broadcast_to(np.arange(n_levels)[:, None], mass.shape).ravel()
    own = np.broadcast_to(own, mass.shape).reshape(-1, 1)
    is_own = y[:, None] == np.arange(n_levels)
    others = np.where(is_own, 0, typical[nearest.ravel()])
    proba = np.where(is_own, own, (1 - own) * others / others.sum(axis=1, keepdims=True))
    return Predictions(y, mass.ravel(), proba)
