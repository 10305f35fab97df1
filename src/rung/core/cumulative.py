"""The cumulative likelihood P(y <= r) = F(cut_r - score), in double precision."""

from typing import NamedTuple

import numpy as np

from rung.core.links import Link
from rung.inference.newton import Expansion, rows_a_pass
from rung.runtime.parallel import blocks


def level_proba(below: np.ndarray) -> np.ndarray:
    """Each level's probability, from cumulative ones along the last axis."""
    # `np.diff` with its ends added takes several times as long.
    p = np.empty((*below.shape[:-1], below.shape[-1] + 1))
    p[..., :-1] = below
    p[..., -1] = 1
    p[..., 1:] -= below
    return np.maximum(p, 1e-16, out=p)


def gap_power(n_levels: int) -> float:
    """A prior of cut points is multiplied by each gap between them to this power.

    A prior that is flat in every gap favours a wide scale, and so large effects, as strongly as
    one more case in each level would. With this, all levels together count as three cases.
    """
    return min(3 / n_levels - 1, 0.0)


def surest_cut(root: np.ndarray) -> int:
    """The cut point of least variance, where the cut points vary as `root @ z`."""
    return int(np.argmin(np.sum(root**2, axis=1)))


def gap_spread(root: np.ndarray) -> np.ndarray:
    """The standard deviation of the gap between each two such cut points."""
    return np.sqrt(np.sum(np.diff(root, axis=0) ** 2, axis=1))


def in_order(drawn: np.ndarray, mean: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Normal (draw, cut) cut points, with gaps made log-normal of the same mean and variance.

    So no gap is negative. The surest cut point stays as drawn.
    """
    gaps = np.diff(mean)
    spread = gap_spread(root)
    log_spread = np.sqrt(np.log1p((spread / gaps) ** 2))
    z = (np.diff(drawn) - gaps) / spread
    drawn_gaps = gaps * np.exp(log_spread * (z - log_spread / 2))
    cuts = np.cumsum(np.pad(drawn_gaps, ((0, 0), (1, 0))), axis=1)
    surest = [surest_cut(root)]
    return cuts + (drawn[:, surest] - cuts[:, surest])


class Interval(NamedTuple):
    """log(F(upper) - F(lower)) for each row, and what its derivatives are made of.

    `at_upper` and `at_lower` are the densities at the ends, over the mass between them. The
    `bend`s are the slopes of the log density there. At an open end all of these are 0.
    """

    log_mass: np.ndarray
    at_upper: np.ndarray
    at_lower: np.ndarray
    upper_bend: np.ndarray
    lower_bend: np.ndarray


def interval(
    link: Link, cuts: np.ndarray, y: np.ndarray, score: np.ndarray, spread: np.ndarray | float = 1.0
) -> Interval:
    """Each row's likelihood, between the cut points on either side of its rank `y`."""
    ends = np.concatenate([[-np.inf], cuts, [np.inf]])
    lower = (ends[y] - score) / spread
    upper = (ends[y + 1] - score) / spread
    return _interval(link, lower, upper)


def between(link: Link, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, ...]:
    """The `log_mass`, `at_upper` and `at_lower` of an `Interval`, for ends of any shape."""
    if not link.on_log_odds:
        return _interval(link, lower, upper)[:3]
    # The logistic mass is F(upper) F(-lower) (1 - exp(lower - upper)), which is quicker.
    above = np.exp(np.minimum(-upper, 700))
    below = np.exp(np.minimum(lower, 700))
    apart = np.maximum(-np.expm1(lower - upper), 1e-100)
    log_mass = np.log(apart) - np.log1p(above) - np.log1p(below)
    log_mass += np.minimum(upper + 700, 0) + np.minimum(700 - lower, 0)
    both = 1 / apart - 1
    return log_mass, above / (1 + above) + both, below / (1 + below) + both


def _interval(link: Link, lower: np.ndarray, upper: np.ndarray) -> Interval:
    large, small = link.log_tails(lower, upper)
    log_mass = large + np.log(np.maximum(-np.expm1(small - large), 1e-300))
    (at_upper, upper_bend), (at_lower, lower_bend) = (
        _end(link, z, log_mass) for z in (upper, lower)
    )
    return Interval(log_mass, at_upper, at_lower, upper_bend, lower_bend)


def _end(link: Link, z: np.ndarray, log_mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    closed = np.isfinite(z)
    z = np.where(closed, z, 0)
    log_density, bend = link.log_density(z)
    return np.exp(np.minimum(np.where(closed, log_density - log_mass, -np.inf), 100)), bend * closed


def cumulative_sums(
    link: Link, phi: np.ndarray, y: np.ndarray, weight: np.ndarray, point: np.ndarray
) -> Expansion:
    """The log likelihood of a linear score, around `point`: the cut points, then the slopes."""
    size = len(point)
    n_cuts = len(point) - phi.shape[1]
    value = 0.0
    gradient = np.zeros(size)
    curvature = np.zeros((size, size))
    if (np.diff(point[:n_cuts]) <= 0).any():
        return Expansion(-np.inf, gradient, curvature)
    cuts = slice(n_cuts)
    slopes = slice(n_cuts, None)
    steps = np.arange(n_cuts)
    for part in blocks(len(y), 1, rows_a_pass(size)):
        x = phi[part]
        w = weight[part]
        rank = y[part]
        rows = interval(link, point[cuts], rank, x @ point[slopes])
        # The curvature in a row's upper end, in its lower end, and between the two.
        upper = w * rows.at_upper * (rows.at_upper - rows.upper_bend)
        lower = w * rows.at_lower * (rows.at_lower + rows.lower_bend)
        both = -w * rows.at_upper * rows.at_lower
        value += w @ rows.log_mass
        gradient[cuts] += by_cut(rank, n_cuts, w * rows.at_upper, -w * rows.at_lower)
        gradient[slopes] += (w * (rows.at_lower - rows.at_upper)) @ x
        curvature[steps, steps] += by_cut(rank, n_cuts, upper, lower)
        curvature[steps[:-1], steps[1:]] += np.bincount(rank, both, n_cuts + 1)[1:-1]
        ends = np.zeros((n_cuts + 2, len(w)))
        index = np.arange(len(w))
        ends[rank + 1, index] = upper + both
        ends[rank, index] = lower + both
        curvature[cuts, slopes] -= ends[1:-1] @ x
        scaled = x * np.sqrt(np.maximum(upper + lower + 2 * both, 0))[:, None]
        curvature[slopes, slopes] += scaled.T @ scaled
    return Expansion(value, gradient, np.triu(curvature) + np.triu(curvature, 1).T)


def by_cut(y: np.ndarray, n_cuts: int, upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """For each cut point, the sum of `upper` over the rank below and `lower` over that above."""
    return np.bincount(y, upper, n_cuts + 1)[:-1] + np.bincount(y, lower, n_cuts + 1)[1:]


def first_cuts(link: Link, class_weight: np.ndarray) -> np.ndarray:
    """The cut points that give about the observed frequencies at a score of 0."""
    counts = class_weight + 0.5
    return link.quantile(np.cumsum(counts)[:-1] / counts.sum())


def sums_with_offset(
    link: Link, phi: np.ndarray, y: np.ndarray, weight: np.ndarray, point: np.ndarray
) -> Expansion:
    """As `cumulative_sums`, with the slope of the last column held at 1 and not in `point`."""
    value, gradient, curvature = cumulative_sums(link, phi, y, weight, np.append(point, 1.0))
    return Expansion(value, gradient[:-1], curvature[:-1, :-1])


def with_unseen_levels(
    phi: np.ndarray, y: np.ndarray, weight: np.ndarray, n_classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Adds half a row for each unseen level, at the mean of the nearest seen one.

    Otherwise the most probable cut points around it would meet, or go to infinity.
    """
    seen = np.unique(y)
    unseen = np.setdiff1d(np.arange(n_classes), seen)
    if not len(unseen):
        return phi, y, weight
    nearest = seen[np.abs(unseen[:, None] - seen).argmin(axis=1)]
    means = [weight[y == c] @ phi[y == c] / weight[y == c].sum() for c in nearest]
    halves = np.full(len(unseen), min(0.5, weight.mean() / 2))
    return np.vstack([phi, *means]), np.append(y, unseen), np.append(weight, halves)
