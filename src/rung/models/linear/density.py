"""The exact log posterior of a cumulative model, at many points at once."""

from dataclasses import dataclass

import numpy as np

from rung.core.cumulative import between
from rung.core.data import blocks
from rung.core.links import Link


@dataclass(frozen=True)
class Density:
    """A point is the cut points and then the slopes. Their prior is normal, with `precisions`."""

    link: Link
    phi: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    precisions: np.ndarray

    @property
    def n_cuts(self) -> int:
        return len(self.precisions) - self.phi.shape[1]

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of (point, parameter), the log density and its gradient."""
        n_cuts = self.n_cuts
        gradient = -points * self.precisions
        value = np.sum(gradient * points, axis=1) / 2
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

    def normal_error(self, mode: np.ndarray, root: np.ndarray) -> float:
        """About the most by which the Laplace approximation misses a training row's probability.

        Skew moves the mean off the mode by half the covariance times the third derivatives, summed
        along the axes in `root` (Tierney and Kadane, 1986).
        """
        step, n_cuts = 0.01, self.n_cuts
        _, gradient = self(np.vstack([mode, mode + step * root.T, mode - step * root.T]))
        shift = root @ (root.T @ np.sum(gradient[1:] - gradient[0], axis=0)) / (2 * step**2)
        before, after = (
            self.link.cdf(point[:n_cuts] - (self.phi @ point[n_cuts:])[:, None])
            for point in (mode, mode + shift)
        )
        return float(np.abs(after - before).max())
