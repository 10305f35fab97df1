"""A member that lets nearby training rows vote. Only files of formats 1 to 8 have it."""

from dataclasses import dataclass

import numpy as np

from rung.core.features import Features
from rung.core.points import squared_distances
from rung.core.posterior import Drawer, Posterior
from rung.core.soundness import LARGE, POSITIVE, check_array, check_range
from rung.runtime.parallel import blocks

N_DRAWS = 250


@dataclass(frozen=True)
class NeighbourPosterior(Posterior):
    """A row's vote is its weight times (1 + distance^2 / width)^-power. `prior` adds to each class.

    Draws reweight the training rows by the Bayesian bootstrap (Rubin, 1981).
    """

    features: Features
    points: np.ndarray
    votes: np.ndarray  # (row, class)
    width: float
    power: float
    prior: np.ndarray
    seed: int

    @property
    def shape(self) -> tuple[int, int]:
        return 1, N_DRAWS

    @property
    def holds_rows(self) -> bool:
        return True

    def _nearness(self, x: np.ndarray) -> np.ndarray:
        return (1 + squared_distances(self.features(x), self.points) / self.width) ** -self.power

    def proba(self, x: np.ndarray) -> np.ndarray:
        out = np.empty((len(x), len(self.prior)))
        for part in blocks(len(x), len(self.points)):
            out[part] = self._nearness(x[part]) @ self.votes + self.prior
        return out / out.sum(axis=1, keepdims=True)

    def drawer(self) -> Drawer:
        weight = self.votes.sum(axis=1)
        rng = np.random.default_rng(self.seed)
        bootstrap_weights = rng.gamma(weight, 1 / weight, (N_DRAWS, len(weight)))
        by_class = [(v > 0, bootstrap_weights[:, v > 0] * v[v > 0]) for v in self.votes.T]

        def draws(x: np.ndarray) -> np.ndarray:
            nearness = self._nearness(x)
            sums = [votes @ nearness[:, rows].T for rows, votes in by_class]
            out = np.stack(sums, axis=-1) + self.prior
            return (out / out.sum(axis=-1, keepdims=True))[None]

        return draws

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.features.check(n_levels)
        n_rows = len(self.points)
        check_array("the neighbours", self.points, (n_rows, len(self.features)))
        check_array("the neighbours' votes", self.votes, (n_rows, n_classes), 0)
        check_range("a neighbour's weight", self.votes.sum(axis=1), 1e-300)
        check_range("the kernel's width", self.width, 1 / LARGE)
        check_range("the kernel's power", self.power, POSITIVE)
        check_array("the prior votes", self.prior, (n_classes,), POSITIVE)
