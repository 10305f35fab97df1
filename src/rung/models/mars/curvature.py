"""The likelihood's curvature in each row's score, and a subsample on which it is cheap to sum.

Warm-up keeps running moments for every row, and draws the subsample from them. Afterwards both are
frozen. They only shape proposals, so a poor estimate costs speed and nothing else.
"""

from typing import NamedTuple

import numpy as np

from rung.core.links import LOGIT_CODE
from rung.core.vector_math import ONE, ZERO, larger
from rung.models.mars.algebra import copy
from rung.models.mars.likelihood import log_likelihood
from rung.models.mars.problem import ROW_MULTIPLE
from rung.models.mars.state import SOFTMAX, Workspace, aligned
from rung.runtime.compiled import inner

# For ranks, the curvature is a finite difference of slopes over this step in the score.
_SLOPE_STEP = np.float32(0.05)
# The weight that the running moments keep whenever the subsample is drawn again.
_MEMORY = 0.3


class RowMoments(NamedTuple):
    """Running means over the warm-up. All but the last are (score, row)."""

    curvature: np.ndarray  # Minus the second derivative of the log likelihood in the score.
    slope: np.ndarray  # Its first derivative.
    eta: np.ndarray  # Without its offset.
    variance: np.ndarray  # Of eta.
    n_seen: np.ndarray  # (score,): the weight of the sweeps so far; negative after warm-up.

    @classmethod
    def of(cls, space: Workspace) -> "RowMoments":
        curvature, slope, eta, variance = aligned(4, *space.current.eta.shape)
        return cls(curvature, slope, eta, variance, np.zeros(len(eta)))

    def guess(self, space: Workspace) -> None:
        """Before any sweep, every row has the curvature that the class frequencies give."""
        rows = space.rows
        shares = space.prior.noise_shares
        each = np.array([0.3 if rows.family == LOGIT_CODE else 0.8])
        if rows.family == SOFTMAX:
            each = (shares * (1 - shares))[rows.reference :]
        self.curvature[:] = each[:, None] * rows.weight
        self.eta[:] = space.current.eta  # Any offset is still 0.
        self.n_seen[:] = 1


class Subsample(NamedTuple):
    """Weighted rows on which products of columns estimate their curvature-weighted full sums."""

    row: np.ndarray  # (score, sampled row)
    root: np.ndarray  # (score, sampled row): the root of its curvature over its chance.
    columns: np.ndarray  # (score, slot, sampled row): the terms' values, times `root`.

    @classmethod
    def of(cls, space: Workspace, wanted: int) -> "Subsample":
        n_scores, slots = space.current.coef.shape
        size = min(-(-wanted // ROW_MULTIPLE) * ROW_MULTIPLE, len(space.rows.weight))
        row = np.zeros((n_scores, size), np.uint32)
        return cls(row, aligned(n_scores, size), aligned(n_scores, slots, size))

    def redraw(self, rng: np.random.Generator, moments: RowMoments) -> None:
        """Takes rows by their leverage, which is their curvature times their score's variance."""
        self.row[:] = 0
        self.root[:] = 0
        size = self.row.shape[1]
        for score, variance in enumerate(moments.variance):
            curvature = moments.curvature[score].astype(float)
            typical = curvature @ variance / (curvature.sum() + 1e-30)
            chance = _chances(curvature * (variance + typical / 2 + 1e-9), size)
            # Systematic sampling: equal steps along the summed chances.
            passed = np.floor(np.cumsum(chance) + rng.random())
            taken = np.flatnonzero(np.diff(passed, prepend=0))[:size]
            self.row[score, : len(taken)] = taken
            self.root[score, : len(taken)] = np.sqrt(curvature[taken] / chance[taken])
        moments.n_seen[:] *= _MEMORY


def _chances(importance: np.ndarray, size: int) -> np.ndarray:
    """In proportion to `importance` but at most 1, and with a sum of at most `size`."""
    if np.count_nonzero(importance) <= size:
        return (importance > 0).astype(float)
    falling = np.sort(importance)[::-1]
    rest = np.cumsum(falling[::-1])[::-1][:size]
    return np.minimum(importance * np.max((size - np.arange(size)) / rest), 1)


@inner
def sample_column(subsample: Subsample, score: int, slot: int, column: np.ndarray) -> None:
    """Fills a slot of the subsample from the term's whole `column`."""
    row = subsample.row[score]
    root = subsample.root[score]
    out = subsample.columns[score, slot]
    for i in range(len(out)):
        out[i] = root[i] * column[row[i]]


@inner
def update_moments(space: Workspace, moments: RowMoments, score: int) -> None:
    """In warm-up, takes in the current point, whose slopes must be up to date."""
    if moments.n_seen[score] < 0:
        return
    rows, _, _, current, proposed, constants = space
    eta = current.eta[score]
    slope = current.slope[score]
    curvature = proposed.slope[score]
    if rows.family == SOFTMAX:
        for i in range(len(eta)):
            miss = abs(slope[i])
            curvature[i] = miss * (ONE - miss / larger(rows.weight[i], np.float32(1e-30)))
    else:
        for i in range(len(eta)):
            proposed.eta[score, i] = eta[i] + _SLOPE_STEP
        log_likelihood(rows, constants, proposed, range(score, score + 1), 0, len(eta))
        for i in range(len(eta)):
            curvature[i] = (slope[i] - curvature[i]) / _SLOPE_STEP
    moments.n_seen[score] += 1
    gain = np.float32(1 / moments.n_seen[score])
    mean_curvature = moments.curvature[score]
    mean_slope = moments.slope[score]
    mean_eta = moments.eta[score]
    variance = moments.variance[score]
    combined = proposed.eta[score]
    copy(eta, combined, len(eta))
    for i in range(constants.offset.shape[1]):
        combined[i] -= constants.offset[score, i]
    for i in range(len(eta)):
        mean_curvature[i] += gain * (larger(curvature[i], ZERO) - mean_curvature[i])
        mean_slope[i] += gain * (slope[i] - mean_slope[i])
        deviation = combined[i] - mean_eta[i]
        mean_eta[i] += gain * deviation
        variance[i] = (ONE - gain) * (variance[i] + gain * deviation * deviation)
