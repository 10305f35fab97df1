"""Tables whose rows come in groups, each with an intercept, and what models make of new groups."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, softmax

import rung
from simulations import Figures
from simulations.truths import judged

# The first two inputs belong to the group, and the others to the row.
SLOPES = pd.Series({"strong": 1.5, "useless": 0.0, "own": 0.8, "own useless": 0.0})
_N_NEW = 200


@dataclass(frozen=True)
class Clinics:
    """Ranks follow proportional odds. Without `cuts`, there are three unordered classes.

    In a `survey`, groups with high intercepts are sampled more often, and weighted back.
    """

    n_groups: int
    size: int
    sd: float = 1.2
    cuts: tuple[float, ...] = (-1.5, 0.0, 1.5)
    survey: bool = False

    @property
    def ordered(self) -> bool:
        return len(self.cuts) > 1

    def given(self, x: pd.DataFrame, intercepts: np.ndarray) -> np.ndarray:
        """(row, class), for (row, 3) standard normal intercepts. Ranks take only the first."""
        score = (x.to_numpy() @ SLOPES.to_numpy())[:, None]
        if not self.cuts:
            return softmax(score * [-0.6, 0, 0.6] + self.sd / np.sqrt(2) * intercepts, axis=1)
        below = expit(np.array(self.cuts) - score - self.sd * intercepts[:, :1])
        return np.diff(below, prepend=0, append=1)

    def proba(self, x: pd.DataFrame) -> np.ndarray:
        """For rows of a new group."""
        z, mass = hermegauss(81 if self.cuts else 9)
        nodes = np.array(list(product(range(len(z)), repeat=1 if self.cuts else 3)))
        shares = np.prod(mass[nodes] / mass.sum(), axis=1)
        return np.tensordot(shares, [self.given(x, z[node][None]) for node in nodes], 1)

    def draw(self, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, dict[str, Any]]:
        """The inputs, the labels, and the other arguments of `fit`."""
        group = np.repeat(np.arange(self.n_groups), self.size)
        x = pd.DataFrame(rng.normal(size=(len(group), len(SLOPES))), columns=SLOPES.index)
        x.iloc[:, :2] = rng.normal(size=(self.n_groups, 2))[group]
        intercepts = rng.normal(size=(self.n_groups, 3))
        more: dict[str, Any] = {"groups": group}
        if self.survey:
            intercepts[:, 0] += 0.5
            more["sample_weight"] = np.exp(-0.5 * intercepts[group, 0])
        return x, rng.multinomial(1, self.given(x, intercepts[group])).argmax(axis=1), more

    def new_rows(self, rng: np.random.Generator) -> pd.DataFrame:
        return pd.DataFrame(rng.normal(size=(_N_NEW, len(SLOPES))), columns=SLOPES.index)


DESIGNS = {
    "10 groups of 100": Clinics(10, 100),
    "40 groups of 15": Clinics(40, 15),
    "500 groups of 2": Clinics(500, 2),
    "150 groups of 4, two labels": Clinics(150, 4, cuts=(0.5,)),
    "60 groups of 10, three classes": Clinics(60, 10, cuts=()),
    "40 groups of 15 that are alike": Clinics(40, 15, sd=0.0),
    "100 groups of 10 that differ much": Clinics(100, 10, sd=4.0),
    "a survey of 80 groups of 8": Clinics(80, 8, survey=True),
}


def new_groups(
    model: Any, design: Clinics, x: pd.DataFrame, more: dict[str, Any], new: pd.DataFrame
) -> Figures:
    """How a fitted model's intervals hold the truth for `new` rows, and which inputs are clear."""
    table = rung.importance(model, x, more.get("sample_weight")).set_index("input")
    return judged(model, new, design.proba(new)) | {
        "a useless input is clear": float(table["clear"][SLOPES.index[SLOPES == 0]].any()),
        "the strong input is clear": float(table["clear"]["strong"]),
    }
