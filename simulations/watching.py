"""Tables on which a model's probabilities are right, or wrong in a known way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from simulations.loans import drawn

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(21)


@dataclass(frozen=True)
class Book:
    """Cases in `n_segments` of unequal size, under proportional odds at these `cuts`.

    With a `group_size`, each group has an intercept of SD `group_sd`, and lies in one segment. If
    `weighted`, cases have skewed sampling weights. It is also a classifier that knows the truth.
    """

    n_rows: int = 2000
    n_segments: int = 10
    cuts: tuple[float, ...] = (-1.5, -0.5, 0.5, 1.5)
    weighted: bool = False
    group_size: int = 0
    group_sd: float = 1.0

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(len(self.cuts) + 1)

    def predict_proba(self, x: pd.DataFrame, shift: float = 0.0, slope: float = 1.0) -> np.ndarray:
        offsets = shift + _NODES * self.group_sd * bool(self.group_size)
        return np.average(
            [self._given(x, each, slope) for each in offsets], axis=0, weights=_MASSES
        )

    def _given(self, x: pd.DataFrame, offset: Any, slope: float = 1.0) -> np.ndarray:
        score = slope * (1.2 * x["a"] - 0.6 * x["b"]).to_numpy() + offset
        return np.diff(expit(np.array(self.cuts) - score[:, None]), prepend=0, append=1)

    def draw(
        self,
        rng: np.random.Generator,
        shift: float = 0.0,
        slope: float = 1.0,
        in_first: float = 0.0,
    ) -> dict[str, Any]:
        """The arguments of `rung.performance`. The first segment is shifted by `in_first` more."""
        group = np.arange(self.n_rows) // max(self.group_size, 1)
        shares = 1 / np.arange(2, self.n_segments + 2)
        segment = rng.choice(self.n_segments, self.n_rows, p=shares / shares.sum())[group]
        own = self.group_sd * bool(self.group_size) * rng.normal(size=self.n_rows)[group]
        x = pd.DataFrame(rng.normal(size=(self.n_rows, 2)), columns=["a", "b"])
        y = drawn(rng, self._given(x, own + shift + in_first * (segment == 0), slope))
        weight = rng.lognormal(0, 0.8, self.n_rows) if self.weighted else None
        groups = group if self.group_size else None
        return {"X": x, "y": y, "by": segment, "sample_weight": weight, "groups": groups}


def resampled(
    rng: np.random.Generator, given: dict[str, Any], rates: Sequence[float], n_rows: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows of a `Book.draw`, chosen by their labels so that those have these `rates`."""
    weight = (np.array(rates) / np.bincount(given["y"]))[given["y"]]
    rows = rng.choice(len(weight), n_rows, p=weight / weight.sum())
    return given["X"].iloc[rows].reset_index(drop=True), given["y"][rows]


BOOKS = {
    "plain": Book(),
    "small": Book(150, 8),
    "100 segments": Book(3000, 100),
    "rare label": Book(3000, 20, (4.0,)),
    "weights": Book(weighted=True),
    "rare, weights": Book(3000, 20, (4.0,), weighted=True),
    "groups of 10": Book(group_size=10),
    "groups of 50, weights": Book(group_size=50, weighted=True),
    "rare, groups": Book(3000, 10, (4.0,), group_size=20, group_sd=1.5),
}
