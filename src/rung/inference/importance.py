"""Leave-one-out scores without refitting: from a normal posterior, or by importance sampling.

Each row's `unit` is the weight of one of its cases, which is what is left out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from rung.runtime import deadline
from rung.runtime.parallel import blocks

_MOST_PARETO_SHAPE = 0.7
# Above this leverage, a row has so much say in its own fit that `cavity` is not accurate.
MOST_LEVERAGE = 0.8
_FEWEST_DRAWS = 100
_HARMLESS_RATIO = 2.0


class Loo(NamedTuple):
    """Each training row's log probability of its own label, had it been left out.

    `others` is (row, class). It is in proportion to the probabilities that the row would then have
    had for the other labels, and may be rougher. Two classes need none.
    """

    log_score: np.ndarray
    reliable: np.ndarray
    method: str
    others: np.ndarray | None = None

    def or_else(self, other: "Loo") -> "Loo":
        """With the scores of `other` where these are not reliable."""
        if not self.reliable.any():
            return other
        others = other.others
        if self.others is not None and others is not None:
            others = np.where(self.reliable[:, None], self.others, others)
        return Loo(
            np.where(self.reliable, self.log_score, other.log_score),
            self.reliable | other.reliable,
            other.method if self.method in other.method else f"{self.method} and {other.method}",
            others,
        )

    def proba(self, y: np.ndarray) -> np.ndarray:
        """(row, class), for rows whose labels are `y`."""
        own = np.minimum(np.exp(self.log_score), 1)[:, None]
        others = np.ones((1, 2)) if self.others is None else self.others + 1e-300
        is_own = y[:, None] == np.arange(others.shape[1])
        others = np.where(is_own, 0, others)
        return np.where(is_own, own, (1 - own) * others / others.sum(axis=1, keepdims=True))


def cavity(
    mean: np.ndarray,
    variance: np.ndarray,
    precision: np.ndarray,
    shift: np.ndarray,
    unit: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Divides each row's normal score by its site exp(shift f - precision f^2 / 2).

    Returns the mean and variance that remain, and whether they can be relied on.
    """
    leverage = variance * unit * precision
    kept = np.maximum(1 - leverage, 1e-9)
    return (mean - variance * unit * shift) / kept, variance / kept, leverage < MOST_LEVERAGE


def by_importance(own_proba: Callable[[slice], np.ndarray], unit: np.ndarray, width: int) -> Loo:
    """Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017).

    `own_proba` gives, for a slice of rows, the (draw, row) probabilities of their own labels, and
    needs `width` numbers a row to do so.
    """
    log_score = np.empty(len(unit))
    reliable = np.empty(len(unit), dtype=bool)
    for part in blocks(len(unit), width):
        deadline.check()
        log_p = np.log(np.maximum(own_proba(part).T, 1e-300), order="C")
        log_p.sort(axis=1)
        raw_ratio = -unit[part, None] * log_p
        log_ratio, shape = _smoothed(raw_ratio)
        log_score[part] = logsumexp(log_ratio + log_p, axis=1) - logsumexp(log_ratio, axis=1)
        # No ratio is below 1. Where none is above 2, no draw can dominate, whatever the shape.
        bounded = (raw_ratio[:, 0] < np.log(_HARMLESS_RATIO)) & np.isfinite(shape)
        reliable[part] = (shape < _MOST_PARETO_SHAPE) | bounded
    return Loo(log_score, reliable, "importance sampling")


def _smoothed(log_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replaces each row's largest ratios by a fitted Pareto tail, and gives the tail's shape too.

    The ratios of a row must be sorted, the largest first.
    """
    n_draws = log_ratio.shape[1]
    if n_draws < _FEWEST_DRAWS:
        return log_ratio, np.full(len(log_ratio), np.inf)
    size = int(min(n_draws / 5, 3 * np.sqrt(n_draws)))
    log_ratio = log_ratio - log_ratio[:, :1]
    floor = np.exp(log_ratio[:, size : size + 1])
    shape, scale = _pareto(np.maximum(np.exp(log_ratio[:, size - 1 :: -1]) - floor, 1e-30))
    with np.errstate(over="ignore"):
        tail = scale * np.expm1(-shape * np.log((np.arange(size) + 0.5) / size)) / shape
    log_ratio[:, :size] = np.log(np.minimum(floor + tail, 1))
    return log_ratio, shape[:, 0]


def _pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of each row of rising values (Zhang and Stephens, 2009)."""
    size = excess.shape[1]
    n_grid = 20
    quartile = excess[:, [int(size / 4 + 0.5) - 1]]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(n_grid / (np.arange(n_grid) + 0.5))) / (3 * quartile)
    shapes = np.column_stack([np.log1p(-b[:, None] * excess).mean(axis=1) for b in grid.T])
    mass = softmax(size * (np.log(-grid / shapes) - shapes - 1), axis=1)
    b = np.sum(mass * grid, axis=1, keepdims=True)
    shape = np.log1p(-b * excess).mean(axis=1, keepdims=True)
    return (size * shape + 5) / (size + 10), -shape / b
