"""The likelihood's curvature on a sample of the rows, and the Gaussian surrogate that it gives."""

from typing import NamedTuple

import numpy as np

from rung.core.vector_math import ONE, ZERO, larger
from rung.models.mars.algebra import dot, fill, multiply, project, row_dot
from rung.models.mars.likelihood import log_likelihood
from rung.models.mars.problem import ROW_MULTIPLE, Problem
from rung.models.mars.state import ORDINAL_LOGIT, SOFTMAX, Point, Rows, Setup, State
from rung.models.mars.workspace import aligned
from rung.runtime.compiled import inner

# --------------------------------------------------------------------------------------------------
# A weighted sample of the rows, on which the curvature of the likelihood is cheap to estimate.
# It is drawn from running means that warm-up keeps, and is frozen afterwards. It only guides
# proposals, so a poor one costs speed and nothing else.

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
        self.curvature[:] = each[:, None] * rows.weight
        self.eta[:] = eta
        self.n_seen[:] = 1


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
            curvature = means.curvature[score].astype(float)
            variance = means.variance[score]
            typical = curvature @ variance / (curvature.sum() + 1e-30)
            chance = _chances(curvature * (variance + typical / 2 + 1e-9), len(row))
            # Points at equal steps along the summed chances take each row with just that chance.
            taken = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + rng.random()), prepend=0))
            taken = taken[: len(row)]
            row[:] = 0
            root[:] = 0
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
    row = sketch.row[score]
    root = sketch.root[score]
    out = sketch.columns[score, slot]
    for i in range(len(out)):
        out[i] = root[i] * column[row[i]]


@inner
def add_to_means(
    rows: Rows, setup: Setup, point: Point, trial: Point, means: Means, score: int
) -> None:
    """Does nothing after warm-up. The slopes of `point` must be fresh."""
    if means.n_seen[score] < 0:
        return
    eta = point.eta[score]
    slope = point.slope[score]
    here = trial.slope[score]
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


# --------------------------------------------------------------------------------------------------
# The Gaussian surrogate of the likelihood: `pull'coef - coef'gram coef / 2`, up to a constant.
# It expands the log likelihood about each row's mean score in warm-up. The slope is summed over all
# rows, and the curvature over the sketch.

# Inflates the surrogate's diagonal, so that single precision cannot make it indefinite.
RIDGE = 1 + 1e-5


class Guide(NamedTuple):
    response: np.ndarray  # (score, row): the slope, plus on the sketch the curvature times eta.
    gram: np.ndarray  # (score, slot, slot): B'WB on the sketch.
    pull: np.ndarray  # (score, slot): B' response.
    precision: np.ndarray  # (score, slot), of each coefficient's normal prior.
    covariance: np.ndarray  # (score, slot, slot): the inverse of gram + diag(precision).
    factor: np.ndarray  # (score, slot, slot): the Cholesky factor of that sum.
    spare: np.ndarray  # (score, slot, slot)

    @classmethod
    def of(cls, problem: Problem, slots: int) -> "Guide":
        by_slot = (problem.n_scores, slots)
        gram, covariance, factor, spare = np.zeros((4, *by_slot, slots))
        response = aligned(problem.n_scores, len(problem.rows.weight))
        return cls(response, gram, np.zeros(by_slot), np.zeros(by_slot), covariance, factor, spare)

    def rebuild(self, state: State, means: Means, sketch: Sketch) -> None:
        for score, (row, root) in enumerate(zip(sketch.row, sketch.root, strict=True)):
            block = score * len(state.size) // len(self.gram)
            k, response = state.size[block], self.response[score]
            response[:] = means.slope[score]
            np.add.at(response, row, root**2 * means.eta[score, row])
            columns = state.columns[block, :k]
            sampled = (columns[:, row] * root).astype(float)
            self.gram[score, :k, :k] = sampled @ sampled.T * np.where(np.eye(k), RIDGE, 1)
            self.pull[score, :k] = [np.sum(column * response, dtype=float) for column in columns]


@inner
def measure(guide: Guide, sketch: Sketch, score: int, slot: int, column: np.ndarray) -> None:
    """Fills in the pull on the column in `slot`, and its row of the Gram matrix."""
    products = guide.gram[score, slot]
    sampled = sketch.columns[score]
    gather(sketch, score, slot, column)
    fill(products, 0.0, slot + 1)
    project(sampled, slot + 1, 0, sampled[slot], products)
    products[slot] *= RIDGE
    guide.pull[score, slot] = row_dot(column, guide.response[score])


@inner
def surrogate(guide: Guide, score: int, k: int, coef: np.ndarray, gradient: np.ndarray) -> float:
    """Its value at `coef`. Overwrites `gradient` with its own."""
    pull = guide.pull[score]
    multiply(guide.gram[score], coef, k, gradient)
    for j in range(k):
        gradient[j] = pull[j] - gradient[j]
    return (dot(pull, coef, k) + dot(gradient, coef, k)) / 2
