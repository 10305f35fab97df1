"""The exact log posterior of a linear model, at many points at once."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from rung.core.cumulative import between, gap_power
from rung.core.data import blocks
from rung.core.links import Link


@dataclass(frozen=True)
class Density(ABC):
    """The parameters' prior is normal, with `precisions`."""

    phi: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    precisions: np.ndarray

    @property
    def n_cuts(self) -> int:
        """How many of the first parameters must stay in order."""
        return 0

    @abstractmethod
    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of (point, parameter), the log density and its gradient."""

    @abstractmethod
    def probabilities(self, point: np.ndarray) -> np.ndarray:
        """Those that `point` gives the training rows."""

    def normal_error(self, mode: np.ndarray, root: np.ndarray) -> float:
        """About the most by which the Laplace approximation misses a training row's probability.

        Skew moves the mean off the mode by half the covariance times the third derivatives, summed
        along the axes in `root` (Tierney and Kadane, 1986). So does the prior of the gaps, which
        the search for the mode leaves out.
        """
        step = 0.01
        _, gradient = self(np.vstack([mode, mode + step * root.T, mode - step * root.T]))
        skew = np.sum(gradient[1:] - gradient[0], axis=0) / (2 * step**2)
        shift = root @ (root.T @ (skew + self._gap_prior(mode[None])[1][0]))
        return float(np.abs(self.probabilities(mode + shift) - self.probabilities(mode)).max())

    def _gap_prior(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of the prior's factor for the gaps between cut points, and its gradient."""
        gaps = np.maximum(np.diff(points[:, : self.n_cuts]), 1e-100)
        power, gradient = gap_power(self.n_cuts + 1), np.zeros(points.shape)
        gradient[:, 1 : 1 + gaps.shape[1]] += power / gaps
        gradient[:, : gaps.shape[1]] -= power / gaps
        return power * np.log(gaps).sum(axis=1), gradient


@dataclass(frozen=True)
class CumulativeDensity(Density):
    """A point is the cut points and then the slopes. The prior has a `gap_power` too."""

    link: Link

    @property
    def n_cuts(self) -> int:
        return len(self.precisions) - self.phi.shape[1]

    def probabilities(self, point: np.ndarray) -> np.ndarray:
        return self.link.cdf(point[: self.n_cuts] - (self.phi @ point[self.n_cuts :])[:, None])

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n_cuts = self.n_cuts
        gradient = -points * self.precisions
        value = np.sum(gradient * points, axis=1) / 2
        of_gaps, slope = self._gap_prior(points)
        value, gradient = value + of_gaps, gradient + slope
        ends = np.pad(points[:, :n_cuts], ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        for part in blocks(len(self.y), len(points), cells=2**14):
            phi, y, weight = self.phi[part], self.y[part], self.weight[part]
            score = points[:, n_cuts:] @ phi.T
            log_mass, upper, lower = between(self.link, ends[:, y] - score, ends[:, y + 1] - score)
            by_rank = (y[:, None] == np.arange(n_cuts + 1)) * weight[:, None]
            value += log_mass @ weight
            gradient[:, :n_cuts] += upper @ by_rank[:, :-1] - lower @ by_rank[:, 1:]
            gradient[:, n_cuts:] += ((lower - upper) * weight) @ phi
        return value, gradient
