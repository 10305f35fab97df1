"""The Gaussian surrogate of the likelihood: `pull'coef - coef'gram coef / 2`, up to a constant.

It expands the log likelihood about each row's mean score in warm-up. The slope is summed over all
rows, and the curvature over the sketch.
"""

from typing import NamedTuple

import numpy as np

from rung.models.mars.algebra import dot, fill, multiply, project, row_dot
from rung.models.mars.problem import Problem
from rung.models.mars.sketch import Means, Sketch, gather
from rung.models.mars.state import State
from rung.models.mars.workspace import aligned
from rung.runtime.compiled import inner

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
    products, sampled = guide.gram[score, slot], sketch.columns[score]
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
