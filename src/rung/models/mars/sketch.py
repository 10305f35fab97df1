"""A weighted sample of the rows, on which the curvature of the likelihood is cheap to estimate.

It is drawn from running means that warm-up keeps, and is frozen afterwards. It only guides
proposals, so a poor one costs speed and nothing else.
"""

from typing import NamedTuple

import numpy as np

from rung.core.vector_math import ONE, ZERO, larger
from rung.models.mars.likelihood import log_likelihood
from rung.models.mars.problem import ROW_MULTIPLE, Problem
from rung.models.mars.state import ORDINAL_LOGIT, SOFTMAX, Point, Rows, Setup
from rung.models.mars.workspace import aligned
from rung.runtime.compiled import inner

_SLOPE_STEP = np.float32(0.05)
# How much of the running means outlives each drawing of the sketch.
_MEMORY = 0.3


class Means(NamedTuple):
    """Running means for each (score, row)."""

    curvature: np.ndarray
    slope: np.ndarray
    eta: np.ndarray
    variance: np.ndarray  # Of eta.
    n_seen: np.ndarray  # (score,); negative once warm-up is over.

    @classmethod
    def of(cls, problem: Problem) -> "Means":
        shape = (problem.n_scores, len(problem.rows.weight))
        curvature, slope, eta, variance = aligned(4, *shape)
        return cls(curvature, slope, eta, variance, np.zeros(problem.n_scores))

    def guess(self, problem: Problem, eta: np.ndarray) -> None:
        """Before any sweep, every row has the curvature that the class frequencies give."""
        rows, shares = problem.rows, problem.prior.noise_shares
        each = np.array([0.3 if rows.family == ORDINAL_LOGIT else 0.8])
        if rows.family == SOFTMAX:
            each = (shares * (1 - shares))[rows.reference :]
        self.curvature[:], self.eta[:], self.n_seen[:] = each[:, None] * rows.weight, eta, 1


class Sketch(NamedTuple):
    row: np.ndarray  # (score, sampled row)
    root: np.ndarray  # (score, sampled row): the root of its curvature over its chance.
    columns: np.ndarray  # (score, slot, sampled row), times `root`.

    @classmethod
    def of(cls, problem: Problem, slots: int, wanted: int) -> "Sketch":
        size = min(-(-wanted // ROW_MULTIPLE) * ROW_MULTIPLE, len(problem.rows.weight))
        row = np.zeros((problem.n_scores, size), np.uint32)
        return cls(row, aligned(*row.shape), aligned(problem.n_scores, slots, size))

    def redraw(self, rng: np.random.Generator, means: Means) -> None:
        """Takes rows by their leverage, which is their curvature times their score's variance."""
        for score, (row, root) in enumerate(zip(self.row, self.root, strict=True)):
            curvature, variance = means.curvature[score].astype(float), means.variance[score]
            typical = curvature @ variance / (curvature.sum() + 1e-30)
            chance = _chances(curvature * (variance + typical / 2 + 1e-9), len(row))
            # Points at equal steps along the summed chances take each row with just that chance.
            taken = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + rng.random()), prepend=0))
            taken, row[:], root[:] = taken[: len(row)], 0, 0
            row[: len(taken)], root[: len(taken)] = taken, np.sqrt(curvature[taken] / chance[taken])
        means.n_seen[:] *= _MEMORY


def _chances(importance: np.ndarray, size: int) -> np.ndarray:
    """In proportion to `importance` but at most 1, and with a sum of at most `size`."""
    if np.count_nonzero(importance) <= size:
        return (importance > 0).astype(float)
    falling = np.sort(importance)[::-1]
    rest = np.cumsum(falling[::-1])[::-1][:size]
    return np.minimum(importance * np.max((size - np.arange(size)) / rest), 1)


@inner
def gather(sketch: Sketch, score: int, slot: int, column: np.ndarray) -> None:
    row, root, out = sketch.row[score], sketch.root[score], sketch.columns[score, slot]
    for i in range(len(out)):
        out[i] = root[i] * column[row[i]]


@inner
def add_to_means(
    rows: Rows, setup: Setup, point: Point, trial: Point, means: Means, score: int
) -> None:
    """Does nothing after warm-up. The slopes of `point` must be fresh."""
    if means.n_seen[score] < 0:
        return
    eta, slope, here = point.eta[score], point.slope[score], trial.slope[score]
    if rows.family == SOFTMAX:
        for i in range(len(eta)):
            miss = abs(slope[i])
            here[i] = miss * (ONE - miss / larger(rows.weight[i], np.float32(1e-30)))
    else:
        for i in range(len(eta)):
            trial.eta[score, i] = eta[i] + _SLOPE_STEP
        log_likelihood(rows, setup, trial, score, score + 1, 0, len(eta))
        for i in range(len(eta)):
            here[i] = (slope[i] - here[i]) / _SLOPE_STEP
    means.n_seen[score] += 1
    gain = np.float32(1 / means.n_seen[score])
    curvature, mean_slope = means.curvature[score], means.slope[score]
    mean, variance = means.eta[score], means.variance[score]
    for i in range(len(eta)):
        curvature[i] += gain * (larger(here[i], ZERO) - curvature[i])
        mean_slope[i] += gain * (slope[i] - mean_slope[i])
        deviation = eta[i] - mean[i]
        mean[i] += gain * deviation
        variance[i] = (ONE - gain) * (variance[i] + gain * deviation * deviation)
