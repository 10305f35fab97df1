"""What the gates of a tree see of a row."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from rung.core.centres import k_means, squared_distances
from rung.core.data import Data, blocks
from rung.core.features import Features
from rung.core.soundness import LARGE, check_array, check_range


class Basis(ABC):
    @abstractmethod
    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(row, column), from encoded rows."""

    @abstractmethod
    def check(self, n_levels: np.ndarray) -> int | None:
        """Raises `Unsound`, or gives its number of features: None if it passes the inputs on."""


@dataclass(frozen=True)
class LinearBasis(Basis):
    """The constant 1, and the standardised inputs."""

    features: Features

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.features(x, constant=True)

    def check(self, n_levels: np.ndarray) -> int:
        self.features.check(n_levels)
        return 1 + len(self.features)


@dataclass(frozen=True)
class RadialBasis(Basis):
    """The constant 1, and a Gaussian bump around each centre."""

    features: Features
    centres: np.ndarray
    width: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        out = np.ones((len(x), 1 + len(self.centres)))
        for part in blocks(len(x), len(self.centres) + x.shape[1], cells=2**17):
            distances = squared_distances(self.features(x[part]), self.centres)
            out[part, 1:] = np.exp(np.maximum(distances / (-2 * self.width**2), -50))
        return out

    def check(self, n_levels: np.ndarray) -> int:
        self.features.check(n_levels)
        check_array("the centres", self.centres, (len(self.centres), len(self.features)))
        check_range("the width of the bumps", self.width, 1 / LARGE)
        return 1 + len(self.centres)


@dataclass(frozen=True)
class RawInputs(Basis):
    """The basis of gates that make their own features."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x

    def check(self, n_levels: np.ndarray) -> None:
        return None


def learn_radial_basis(
    rng: np.random.Generator, data: Data, features: Features, per_rank: int
) -> RadialBasis:
    """Centres from each rank; the width is twice the mean distance to the nearest other centre."""
    ranks = map(slice, data.class_start[:-1], data.class_start[1:])
    centres = np.concatenate(
        [
            k_means(rng, features(data.x[rows]), data.weight[rows], per_rank)
            for rows in ranks
            if rows.stop > rows.start
        ]
    )
    distances = np.sqrt(squared_distances(centres, centres))
    # Ranks can share a centre where equal rows have different labels. That is no spacing.
    nearest = np.where(distances > 1e-6, distances, np.inf).min(axis=1)
    spacing = nearest.mean() if np.isfinite(nearest).all() else 1.0
    return RadialBasis(features, centres, float(2 * spacing))
