"""Learning the amplitude, length scales and cut points from the evidence, under weak priors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri, softmax

from rung.models.gp.inference import Evidence, Sites
from rung.models.gp.solvers import Exact, LowRank, Solver

# Normal priors, as mean and standard deviation. Without the first, noise runs to 0 on small sets.
_LOG_AMPLITUDE = (0.5, 0.8)
_LOG_PRECISION = (-1.0, 1.2)
_INPUT_SPREAD = 1.3
# Each level's share under the prior counts this many rows, so an unseen one keeps a little.
_PSEUDO_COUNT = 0.5
_MAX_STEPS = 150
_TOLERANCES = {"ftol": 1e-5, "gtol": 0.03, "maxcor": 30}
# A slope of this much, for a step of a standard error, leaves about 0.1 of log evidence to gain.
_FLAT = 0.5
_NEARLY_FLAT = 2.0

Inference = Callable[[Solver, np.ndarray, np.ndarray, np.ndarray, Sites | None], Evidence]


class Hyper(NamedTuple):
    """In units of the noise. `scale` multiplies each column: it is 1 over the length scale."""

    amplitude: float
    scale: np.ndarray
    cuts: np.ndarray

    def solver(self, x: np.ndarray, inducing: np.ndarray | None) -> Solver:
        if inducing is None:
            return Exact(x * self.scale, self.amplitude)
        return LowRank(x * self.scale, self.amplitude, inducing * self.scale)


class Search:
    """The log posterior of the hyperparameters, as a function of one unconstrained vector.

    The vector holds the log amplitude, the log precision, each input's departure from that (if
    `groups` gives each column's input), and the log of each level's share under the prior. Cut
    points made from shares keep their order, and follow the amplitude without being told to.
    """

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        n_classes: int,
        inducing: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> None:
        self.x, self.y, self.weight, self.inducing, self.groups = x, y, weight, inducing, groups
        self.n_own = 0 if groups is None else int(groups.max(initial=-1)) + 1
        self.total_variance = max(float(np.average(x**2, axis=0, weights=weight).sum()), 1e-9)
        self.means = np.array([_LOG_AMPLITUDE[0], _LOG_PRECISION[0], *np.zeros(self.n_own)])
        self.spreads = np.array(
            [_LOG_AMPLITUDE[1], _LOG_PRECISION[1], *[_INPUT_SPREAD] * self.n_own]
        )
        counts = np.bincount(y, weight, n_classes) + _PSEUDO_COUNT
        self.point = np.concatenate([self.means, np.log(counts / counts.sum())])
        # Dividing by rough standard errors evens out the scales, which halves the search's steps.
        self.units = np.concatenate(
            [[0.3, 0.5], np.ones(self.n_own), np.minimum(2 / counts**0.5, 1)]
        )
        self.sites: Sites | None = None

    def unpack(self, point: np.ndarray) -> Hyper:
        amplitude, log_precision = np.exp(point[0]), np.full(self.x.shape[1], point[1])
        if self.groups is not None:
            log_precision += point[2:][self.groups]
        scale = np.sqrt(np.exp(log_precision) / self.total_variance)
        shares = softmax(point[len(self.means) :]) + 1e-13
        below = np.cumsum(shares)[:-1] / shares.sum()
        return Hyper(float(amplitude), scale, np.hypot(1, amplitude) * ndtri(below))

    def height(self, point: np.ndarray, infer: Inference) -> tuple[float, np.ndarray]:
        """The log posterior and its gradient."""
        hyper = self.unpack(point)
        solver = hyper.solver(self.x, self.inducing)
        evidence = infer(solver, self.y, self.weight, hyper.cuts, self.sites)
        self.sites = evidence.sites
        by_kernel, total = evidence.kernel_slope(), np.hypot(1, hyper.amplitude)
        by_amplitude = (
            by_kernel[0] + evidence.cut_slope @ hyper.cuts * (hyper.amplitude / total) ** 2
        )
        by_input: Any = (
            [] if self.groups is None else np.bincount(self.groups, by_kernel[1:], self.n_own)
        )
        z, shares = hyper.cuts / total, softmax(point[len(self.means) :])
        by_below = evidence.cut_slope * total * np.sqrt(2 * np.pi) * np.exp(z**2 / 2)
        by_share = shares * (np.append(np.cumsum(by_below[::-1])[::-1], 0) - by_below @ ndtr(z))
        away = (point[: len(self.means)] - self.means) / self.spreads
        log_prior = _PSEUDO_COUNT * np.log(shares).sum() - away @ away / 2
        gradient = np.concatenate(
            [
                np.array([by_amplitude, by_kernel[1:].sum(), *by_input]) - away / self.spreads,
                by_share + _PSEUDO_COUNT * (1 - len(shares) * shares),
            ]
        )
        return evidence.value + log_prior, gradient

    def climb(self, infer: Inference) -> bool:
        """Moves `point` to the posterior's mode, and says whether the search converged."""

        def depth(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.height(scaled * self.units, infer)
            return -value, -gradient * self.units

        n_free = len(self.point) - 2
        low, high = np.array([[-4, -10, *[-25] * n_free], [5, 8, *[12] * n_free]]) / self.units
        # A line search may fail for want of steps, so a second try starts afresh with more.
        for line_steps in (8, 30):
            found = minimize(
                depth,
                self.point / self.units,
                jac=True,
                method="L-BFGS-B",
                bounds=list(zip(low, high, strict=True)),
                options={**_TOLERANCES, "maxiter": _MAX_STEPS, "maxls": line_steps},
            )
            self.point = found.x * self.units
            # The optimiser may stall on a slope and report success. It may also fail at the very
            # top, since the gradient is not exact.
            slope = found.jac if found.success else depth(found.x)[1]
            downhill = np.clip(found.x - slope, low, high) - found.x
            if np.abs(downhill).max() < (_NEARLY_FLAT if found.success else _FLAT):
                return True
        return False
