"""The prior covariance K of the training rows, exact or of low rank, behind one contract.

`condition` multiplies the prior by Gaussian sites of precision W. With S = (K^-1 + W)^-1:

- `weights(b)` is K^-1 S b, and `times(a)` is K a, so that the two together give S b;
- `variance()` is the diagonal of S, and `log_determinant` is log |I + W K|;
- `gradient(a, u)` is the slope of tr((a a' + a u' + u a' - (K + W^-1)^-1) dK) / 2 in the log
  amplitude and in the log precision of each column, which is the form that both evidences take.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dsyrk, dtrmm
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs, dpstrf, dtrtri

from rung.core.newton import cholesky
from rung.models.gp.kernel import kernel

JITTER = 1e-8


def _slopes(weighted: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of sum(G * K), given G * K: in the log amplitude, then in each column's log precision."""
    by_row, by_column = weighted.sum(axis=1), weighted.sum(axis=0)
    distances = by_row @ a**2 + by_column @ b**2 - 2 * np.sum(a * (weighted @ b), axis=0)
    return np.append(2 * by_row.sum(), -distances / 2)


class Exact:
    def __init__(self, x: np.ndarray, amplitude: float) -> None:
        self.x, self.amplitude = x, amplitude
        self.covariance = kernel(x, x, amplitude)

    def condition(self, precision: np.ndarray) -> None:
        self.root = np.sqrt(precision)
        matrix = self.covariance * self.root
        matrix *= self.root[:, None]
        matrix.flat[:: len(matrix) + 1] += 1
        self.factor, failed = dpotrf(matrix.T, lower=True)
        if failed:
            self.factor = cholesky(matrix)
        self.log_determinant = float(2 * np.log(np.diag(self.factor)).sum())

    def times(self, a: np.ndarray) -> np.ndarray:
        return self.covariance @ a

    def weights(self, b: np.ndarray) -> np.ndarray:
        return b - self.root * dpotrs(self.factor, self.root * self.times(b), lower=True)[0]

    def variance(self) -> np.ndarray:
        # (1 - diag(B^-1)) / W needs no product of matrices, but cancels where W is tiny.
        inverse = dtrtri(self.factor, lower=True)[0]
        weak = self.root * self.amplitude < 1e-3
        out = (1 - np.einsum("ij,ij->j", inverse, inverse)) / np.where(weak, 1, self.root**2)
        if weak.any():
            explained = dtrmm(1.0, inverse, (self.covariance[weak] * self.root).T, lower=True)
            out[weak] = self.amplitude**2 - np.einsum("ij,ij->j", explained, explained)
        return np.maximum(out, 1e-12)

    def gradient(self, a: np.ndarray, u: np.ndarray) -> np.ndarray:
        # The slopes are symmetric sums, so one triangle counted twice stands for both.
        inverse = dpotri(self.factor, lower=True)[0].T
        inverse.flat[:: len(inverse) + 1] /= 2
        inverse *= self.root
        inverse *= self.root[:, None]
        weighted = np.outer(a, a / 2 + u)
        weighted -= inverse
        weighted *= self.covariance
        return _slopes(weighted, self.x, self.x)

    def low_rank(self) -> "LowRank":
        """The same prior, to a millionth of its variance, on as few of the rows as that takes."""
        _, pivots, rank, _ = dpstrf(self.covariance, tol=1e-6 * self.amplitude**2, lower=True)
        return LowRank(self.x, self.amplitude, self.x[pivots[:rank] - 1])


class LowRank:
    """K is replaced by its projection on the `inducing` points: K = phi phi'."""

    def __init__(self, x: np.ndarray, amplitude: float, inducing: np.ndarray) -> None:
        self.x, self.amplitude, self.inducing = x, amplitude, inducing
        self.inner = kernel(inducing, inducing, amplitude)
        self.inner.flat[:: len(inducing) + 1] *= 1 + JITTER
        self.inner_factor = cholesky(self.inner)
        cross = kernel(x, inducing, amplitude).T
        self.phi = solve_triangular(self.inner_factor, cross, lower=True, overwrite_b=True).T

    @cached_property
    def whiten(self) -> np.ndarray:
        """phi = kernel(x, inducing) @ whiten."""
        return dtrtri(self.inner_factor, lower=True)[0].T

    def condition(self, precision: np.ndarray) -> None:
        self.precision, size = precision, self.phi.shape[1]
        matrix = np.eye(size, order="F")
        for start in range(0, len(precision), 4096):
            rows = slice(start, start + 4096)
            scaled = self.phi[rows] * np.sqrt(precision[rows])[:, None]
            matrix = dsyrk(1.0, scaled.T, 1.0, matrix, lower=True, overwrite_c=True)
        self.factor = cholesky(matrix)
        self.log_determinant = float(2 * np.log(np.diag(self.factor)).sum())

    def times(self, a: np.ndarray) -> np.ndarray:
        return self.phi @ (a @ self.phi)

    def mean(self, b: np.ndarray) -> np.ndarray:
        """Of the weights of phi."""
        return dpotrs(self.factor, b @ self.phi, lower=True)[0]

    def weights(self, b: np.ndarray) -> np.ndarray:
        return b - self.precision * (self.phi @ self.mean(b))

    def variance(self) -> np.ndarray:
        inverse, out = dtrtri(self.factor, lower=True)[0], np.empty(len(self.phi))
        for start in range(0, len(out), 4096):
            spread = dtrmm(1.0, inverse, self.phi[start : start + 4096].T, lower=True)
            out[start : start + 4096] = np.einsum("ij,ij->j", spread, spread)
        return np.maximum(out, 1e-12)

    def gradient(self, a: np.ndarray, u: np.ndarray) -> np.ndarray:
        along_a, along_u = a @ self.phi, u @ self.phi
        covariance = dpotrs(self.factor, np.eye(len(self.factor)), lower=True)[0]
        cross = self.phi @ (covariance @ self.whiten.T)
        cross *= -self.precision[:, None]
        cross += np.column_stack([a + u, a]) @ (np.array([along_a, along_u]) @ self.whiten.T)
        cross *= kernel(self.x, self.inducing, self.amplitude)
        inner = np.outer(along_a + along_u, along_a) + np.outer(along_a, along_u)
        inner += covariance - np.eye(len(covariance))
        inner = self.whiten @ inner @ self.whiten.T * self.inner / -2
        return _slopes(cross, self.x, self.inducing) + _slopes(inner, self.inducing, self.inducing)

    def low_rank(self) -> "LowRank":
        return self


Solver = Exact | LowRank
