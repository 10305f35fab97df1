"""Tables of ranks whose true probabilities are known, with and without weights and groups."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

# Of five standard normal inputs, three matter.
SLOPES = pd.Series({"a": 1.0, "b": -0.7, "c": 0.4, "d": 0.0, "e": 0.0})


class Study(NamedTuple):
    """One table drawn from a `World`. `proba` has the true (row, level) probabilities."""

    x: pd.DataFrame
    y: np.ndarray
    weight: np.ndarray | None
    groups: np.ndarray | None
    proba: np.ndarray

    def fit(self, model: Any) -> Any:
        """Fits `model` to this table, declaring every level, even one that was not drawn."""
        model.set_params(order=list(range(self.proba.shape[1])))
        return model.fit(self.x, self.y, self.weight, self.groups)


@dataclass(frozen=True)
class World:
    """A proportional-odds model with `SLOPES`. `weights` is "counts", "sampling" or empty.

    Rows of one group have correlated inputs and correlated noise. The noise is joined by a
    Gaussian copula, so each row's own probabilities are still those of the model.
    """

    n_rows: int
    cuts: tuple[float, ...] = (-0.8, 0.8)
    weights: str = ""
    group_size: int = 1

    def proba(self, x: pd.DataFrame, signal: float = 1.0) -> np.ndarray:
        score = signal * x.to_numpy() @ SLOPES.to_numpy()
        return np.diff(expit(np.array(self.cuts) - score[:, None]), prepend=0, append=1)

    def study(self, rng: np.random.Generator, signal: float = 1.0) -> Study:
        """With a `signal` of 0, the labels are noise."""
        groups = np.arange(self.n_rows) // self.group_size

        def correlated(share: float, *shape: int) -> np.ndarray:
            shared, own = (rng.normal(size=(n, *shape)) for n in (groups[-1] + 1, self.n_rows))
            return np.sqrt(share) * shared[groups] + np.sqrt(1 - share) * own

        x = pd.DataFrame(correlated(0.9, len(SLOPES)), columns=SLOPES.index)
        proba = self.proba(x, signal)
        if self.weights == "counts":
            counts = rng.multinomial(rng.integers(1, 10, self.n_rows), proba)
            row, y = np.nonzero(counts)
            return Study(x.iloc[row].reset_index(drop=True), y, counts[row, y], None, proba[row])
        y = np.sum(ndtr(correlated(0.5))[:, None] > proba.cumsum(axis=1)[:, :-1], axis=1)
        weight = rng.lognormal(-0.5, 1, self.n_rows) if self.weights else None
        return Study(x, y, weight, groups if self.group_size > 1 else None, proba)


WORLDS = {
    "60 rows": World(60),
    "300 rows": World(300),
    "3,000 rows": World(3000),
    "five ranks, 500 rows": World(500, (-2, -0.6, 0.6, 2)),
    "a 3% label, 500 rows": World(500, (4.2,)),
    "a 3% label, 5,000 rows": World(5000, (4.2,)),
    "counts, 500 cases": World(100, weights="counts"),
    "sampling weights, 400 rows": World(400, weights="sampling"),
    "40 groups of 10 rows": World(400, group_size=10),
}
