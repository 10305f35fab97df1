"""What the gates of a tree see of a row."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from rung.core.centres import k_means, squared_distances
from rung.core.data import Data, blocks, row_hashes
from rung.core.features import Features
from rung.core.points import ROWS_A_MEAN, are_means, stand_ins
from rung.core.soundness import LARGE, check_array, check_range


class Basis(ABC):
    @property
    def holds_rows(self) -> bool:
        return False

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
    """The constant 1, and a Gaussian bump around each centre. If `at_rows`, some may be rows."""

    features: Features
    centres: np.ndarray
    width: float
    at_rows: bool = True

    @property
    def holds_rows(self) -> bool:
        return self.at_rows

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
    rng: np.random.Generator, data: Data, features: Features, per_rank: int, published: bool
) -> RadialBasis:
    """Centres from each rank; the width is twice the mean distance to the nearest other centre.

    As `published` they are those of k-means, which may be rows. Otherwise they are made up.
    """
    parts, at_rows = [], False
    for rank in map(data.take, map(slice, data.class_start[:-1], data.class_start[1:])):
        if not len(rank.y):
            continue
        if published:
            parts.append(k_means(rng, x := features(rank.x), rank.weight, per_rank))
            at_rows = at_rows or not are_means(parts[-1], x, rank.group)
        else:
            n_distinct = len(np.unique(row_hashes(rank.x)))
            # Points around a rank of very few rows would give those away.
            rows = rank if n_distinct >= ROWS_A_MEAN else data
            parts.append(stand_ins(rng, features(rows.x), rows.group, min(per_rank, n_distinct)))
    centres = np.concatenate(parts)
    distances = np.sqrt(squared_distances(centres, centres))
    # Ranks can share a centre where equal rows have different labels. That is no spacing.
    nearest = np.where(distances > 1e-6, distances, np.inf).min(axis=1)
    spacing = nearest.mean() if np.isfinite(nearest).all() else 1.0
    return RadialBasis(features, centres, float(2 * spacing), at_rows)
