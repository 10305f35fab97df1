"""An incomplete Cholesky factor, which has entries only where the matrix has them.

It is exact for one grouping and for nested ones. SciPy has only incomplete LU, which is not
symmetric and so cannot serve a sampler.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rung.models.regression.problem import spaced
from rung.runtime.compiled import compiled, inner

# Dropping entries can make a pivot negative. It is kept at this share of the diagonal or more.
_LEAST_PIVOT = 1e-9


class SparseCholesky(NamedTuple):
    """A lower triangle by columns. The diagonal is apart from the entries, and inverted."""

    column_start: np.ndarray
    row: np.ndarray
    entry: np.ndarray
    inverse_diagonal: np.ndarray


def factor_of(matrix: sparse.csc_array) -> SparseCholesky:
    """`matrix` is symmetric and positive definite."""
    column = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    below = matrix.indices > column
    diagonal = matrix.diagonal()
    starts = np.searchsorted(column[below], np.arange(len(diagonal) + 1))
    rows = matrix.indices[below].astype(np.uint32)
    factor = SparseCholesky(starts.astype(np.uint64), rows, matrix.data[below], diagonal.copy())
    _eliminate(factor, diagonal, np.zeros(len(diagonal)))
    return factor


@compiled
def _eliminate(factor: SparseCholesky, diagonal: np.ndarray, column: np.ndarray) -> None:
    start, row, entry, pivots = factor
    for j in range(len(pivots)):
        pivot = pivots[j] if pivots[j] > _LEAST_PIVOT * diagonal[j] else diagonal[j]
        pivots[j] = 1 / np.sqrt(pivot)
        for at in range(start[j], start[j + 1]):
            entry[at] *= pivots[j]
            column[row[at]] = entry[at]
        for at in range(start[j], start[j + 1]):
            later = row[at]
            pivots[later] -= entry[at] ** 2
            for other in range(start[later], start[later + 1]):
                entry[other] -= entry[at] * column[row[other]]
        for at in range(start[j], start[j + 1]):
            column[row[at]] = 0.0


@inner
def solve_lower(factor: SparseCholesky, values: np.ndarray) -> None:
    """In place."""
    start, row, entry, inverse = factor
    for j in range(len(values) if len(entry) else 0):
        value = values[j] * inverse[j]
        for at in range(start[j], start[j + 1]):
            values[row[at]] -= entry[at] * value
    for j in range(len(values)):
        values[j] *= inverse[j]


@inner
def solve_upper(factor: SparseCholesky, values: np.ndarray) -> None:
    """In place, with the transpose."""
    start, row, entry, inverse = factor
    if not len(entry):
        for j in range(len(values)):
            values[j] *= inverse[j]
        return
    for j in range(len(values) - 1, -1, -1):
        value = values[j]
        for at in range(start[j], start[j + 1]):
            value -= entry[at] * values[row[at]]
        values[j] = value * inverse[j]


@compiled
def _solve_each(factor: SparseCholesky, vectors: np.ndarray) -> None:
    for k in range(len(vectors)):
        solve_lower(factor, vectors[k])
        solve_upper(factor, vectors[k])


@compiled
def scatter(factor: SparseCholesky, normals: np.ndarray) -> None:
    """In place, gives standard normals about the covariance that is the matrix's inverse."""
    solve_upper(factor, normals)


def solve(matrix: sparse.csc_array, factor: SparseCholesky, vectors: np.ndarray) -> np.ndarray:
    """To about four digits, for all (vector, entry) at once, by conjugate gradients."""
    solution = np.zeros(vectors.shape)
    residual = np.array(vectors, order="C")
    direction = solution
    before = np.ones((len(vectors), 1))
    first = None
    for _ in range(200):
        smoothed = spaced(residual.shape)
        smoothed[:] = residual
        _solve_each(factor, smoothed)
        size = np.sum(residual * smoothed, axis=1, keepdims=True) + 1e-300
        first = size if first is None else first
        if (size <= 1e-8 * first + 1e-200).all():
            break
        direction = smoothed + size / before * direction
        before = size
        image = (matrix @ direction.T).T
        step = size / (np.sum(direction * image, axis=1, keepdims=True) + 1e-300)
        solution = solution + step * direction
        residual -= step * image
    return solution
