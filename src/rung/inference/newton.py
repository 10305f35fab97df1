"""Newton's method for a concave log likelihood under a normal prior."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

from rung.runtime import deadline

_MAX_STEPS = 100
_MAX_HALVINGS = 40


class Expansion(NamedTuple):
    """A log likelihood at a point. `curvature` is minus its Hessian."""

    value: float
    gradient: np.ndarray
    curvature: np.ndarray

    def plus(self, other: "Expansion") -> "Expansion":
        """The expansion for this one's rows and `other`'s together."""
        return Expansion(*map(operator.add, self, other))


class Mode(NamedTuple):
    """`factor` is the lower Cholesky factor of the posterior's curvature at `point`."""

    point: np.ndarray
    likelihood: Expansion
    log_posterior: float
    factor: np.ndarray
    converged: bool

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(np.diag(self.factor)).sum())

    def covariance_root(self) -> np.ndarray:
        """An upper triangle R, for which R @ R.T is the inverse of the posterior's curvature."""
        return np.asarray(dtrtri(self.factor, lower=True)[0].T)


def rows_a_pass(size: int) -> int:
    """The rows in a block, when summing a `size` by `size` curvature.

    They are few enough to stay in cache, and enough that adding up the blocks costs little.
    """
    return min(2**16 // size + 8 * size, max(2048, 2**16 // size))


def pass_bytes(n_rows: int, size: int) -> float:
    """The memory of one Newton search for `size` weights, apart from the rows themselves."""
    return 8.0 * size * (8 * size + 2 * min(n_rows, rows_a_pass(size)))


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor, with the least addition to the diagonal that rounding makes necessary."""
    for jitter in (0.0, 1e-13, 1e-11, 1e-9, 1e-7, 1e-5):
        added = np.diag(jitter * np.abs(np.diag(matrix))) if jitter else 0.0
        factor, failed = dpotrf(matrix + added, lower=True, overwrite_a=True)
        if not failed:
            return np.asarray(factor)
    raise np.linalg.LinAlgError("The curvature is not positive definite.")


def find_mode(
    expand: Callable[[np.ndarray], Expansion],
    precisions: np.ndarray,
    point: np.ndarray,
    at_point: Expansion | None = None,
) -> Mode:
    """Climbs from `point`, halving any step that does not gain. The prior has mean 0.

    `expand` gives the log likelihood around a point. `at_point` saves calling it at the start.
    """
    here = at_point or expand(point)
    log_posterior = here.value - precisions @ point**2 / 2
    for _ in range(_MAX_STEPS):
        deadline.check()
        factor = cholesky(here.curvature + np.diag(precisions))
        gradient = here.gradient - precisions * point
        step = dpotrs(factor, gradient, lower=True)[0]
        if gradient @ step < 1e-8 + 1e-14 * abs(log_posterior):
            return Mode(point, here, log_posterior, factor, True)
        for _ in range(_MAX_HALVINGS):
            there = expand(point + step)
            proposed = there.value - precisions @ (point + step) ** 2 / 2
            if proposed >= log_posterior - 1e-14 * abs(log_posterior):
                break
            step = step / 2
        else:
            return Mode(point, here, log_posterior, factor, False)
        point = point + step
        here = there
        log_posterior = proposed
    factor = cholesky(here.curvature + np.diag(precisions))
    return Mode(point, here, log_posterior, factor, False)
