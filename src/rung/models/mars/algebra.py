"""Dense linear algebra in plain loops, which compile fast and need no call into BLAS.

Inner loops run from 0 over one-dimensional views: that is what lets them vectorise. Loops
over rows take four columns at a time, which saves loads and stores. Arrays may be longer than the
`size` or `k` entries that are in use.
"""

import math

import numpy as np

from rung.core.vector_math import ZERO
from rung.runtime.compiled import inlined, inner

# Rows are taken in chunks, so that a chunk of every column stays in cache between two passes,
# and so that no single-precision sum grows long.
CHUNK = 1024


@inlined
def copy(source: np.ndarray, target: np.ndarray, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@inlined
def fill(target: np.ndarray, value: float | np.float32, size: int) -> None:
    for i in range(size):
        target[i] = value


@inner
def dot(a: np.ndarray, b: np.ndarray, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += a[i] * b[i]
    return total


@inner
def add_scaled(scale: float, source: np.ndarray, target: np.ndarray, size: int) -> None:
    for i in range(size):
        target[i] += scale * source[i]


@inner
def row_dot(a: np.ndarray, b: np.ndarray) -> float:
    """The inner product of two single-precision columns."""
    total = 0.0
    for start in range(0, len(a), CHUNK):
        left = a[start : start + CHUNK]
        right = b[start : start + CHUNK]
        part = ZERO
        for i in range(len(left)):
            part += left[i] * right[i]
        total += part
    return total


@inner
def combine(columns: np.ndarray, coef: np.ndarray, k: int, start: int, out: np.ndarray) -> None:
    """Overwrites `out` with the first k columns times `coef`, for the rows from `start`."""
    for i in range(len(out)):
        out[i] = ZERO
    for j in range(0, k - 3, 4):
        a = columns[j, start:]
        b = columns[j + 1, start:]
        c = columns[j + 2, start:]
        d = columns[j + 3, start:]
        ca = np.float32(coef[j])
        cb = np.float32(coef[j + 1])
        cc = np.float32(coef[j + 2])
        cd = np.float32(coef[j + 3])
        for i in range(len(out)):
            out[i] += ca * a[i] + cb * b[i] + cc * c[i] + cd * d[i]
    for j in range(k - k % 4, k):
        a = columns[j, start:]
        ca = np.float32(coef[j])
        for i in range(len(out)):
            out[i] += ca * a[i]


@inner
def project(columns: np.ndarray, k: int, start: int, values: np.ndarray, out: np.ndarray) -> None:
    """Adds to `out` each of the first k columns times `values`, for the rows from `start`."""
    for j in range(0, k - 3, 4):
        a = columns[j, start:]
        b = columns[j + 1, start:]
        c = columns[j + 2, start:]
        d = columns[j + 3, start:]
        sa = sb = sc = sd = ZERO
        for i in range(len(values)):
            sa += a[i] * values[i]
            sb += b[i] * values[i]
            sc += c[i] * values[i]
            sd += d[i] * values[i]
        out[j] += sa
        out[j + 1] += sb
        out[j + 2] += sc
        out[j + 3] += sd
    for j in range(k - k % 4, k):
        a = columns[j, start:]
        sa = ZERO
        for i in range(len(values)):
            sa += a[i] * values[i]
        out[j] += sa


@inner
def multiply(matrix: np.ndarray, vector: np.ndarray, k: int, out: np.ndarray) -> None:
    """Overwrites `out` with a symmetric matrix times a vector."""
    fill(out, 0.0, k)
    for j in range(0, k - 3, 4):
        a = matrix[j]
        b = matrix[j + 1]
        c = matrix[j + 2]
        d = matrix[j + 3]
        va = vector[j]
        vb = vector[j + 1]
        vc = vector[j + 2]
        vd = vector[j + 3]
        for i in range(k):
            out[i] += va * a[i] + vb * b[i] + vc * c[i] + vd * d[i]
    for j in range(k - k % 4, k):
        add_scaled(vector[j], matrix[j], out, k)


@inner
def factorise(
    gram: np.ndarray, precision: np.ndarray, n_fixed: int, boost: float, k: int, lower: np.ndarray
) -> float:
    """Cholesky factor of gram + diag(precision), with all but `n_fixed` of those times `boost`.

    Returns the log determinant of the factor.
    """
    log_determinant = 0.0
    for i in range(k):
        row = lower[i]
        for j in range(i):
            other = lower[j]
            total = gram[i, j]
            for m in range(j):
                total -= row[m] * other[m]
            row[j] = total / other[j]
        prior = precision[i] * (boost if i >= n_fixed else 1.0)
        row[i] = math.sqrt(prior + max(gram[i, i] - dot(row, row, i), 0.0))
        log_determinant += math.log(row[i])
    return log_determinant


@inner
def solve_lower(lower: np.ndarray, k: int, vector: np.ndarray) -> None:
    for i in range(k):
        vector[i] = (vector[i] - dot(lower[i], vector, i)) / lower[i, i]


@inner
def solve_upper(lower: np.ndarray, k: int, vector: np.ndarray) -> None:
    """Solves with the transpose of `lower`, in place."""
    for i in range(k - 1, -1, -1):
        vector[i] /= lower[i, i]
        add_scaled(-vector[i], lower[i], vector, i)


@inner
def invert(lower: np.ndarray, k: int, scratch: np.ndarray, out: np.ndarray) -> None:
    """Overwrites `out` with the inverse of the matrix whose Cholesky factor is `lower`."""
    for j in range(k):
        column = scratch[j, j:]
        column[0] = 1 / lower[j, j]
        for i in range(j + 1, k):
            row = lower[i, j:]
            total = 0.0
            for m in range(i - j):
                total -= row[m] * column[m]
            column[i - j] = total / lower[i, i]
    for i in range(k):
        mine = scratch[i, i:]
        for j in range(i + 1):
            other = scratch[j, i:]
            total = 0.0
            for m in range(k - i):
                total += mine[m] * other[m]
            out[i, j] = out[j, i] = total
