"""A ranking SVM's settings, and its fit: a point estimate, which stands in a posterior's place."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from rung.core.cumulative import level_proba
from rung.core.data import Data
from rung.core.features import Features
from rung.core.points import spanning, squared_distances, synthetic_points
from rung.core.posterior import Drawer, Posterior
from rung.core.soundness import FINITE, POSITIVE, check_array, check_range, check_rising, require
from rung.runtime.parallel import blocks

METHODS = ("fixed_margin", "explicit", "implicit")
# The values of C to try, and those of gamma times the total variance of the columns.
COSTS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
GAMMAS = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
MOST_TUNING_ROWS = 2000
CACHE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class SVMSettings:
    """A `cost` (C) or `gamma` of None is chosen by cross-validation."""

    method: str
    cost: float | None
    gamma: float | None
    n_folds: int
    n_jobs: int | None = None


def _kernel(a: np.ndarray, b: np.ndarray, gamma: float) -> np.ndarray:
    return np.exp(np.maximum(-gamma * squared_distances(a, b), -60))


def scores(x: np.ndarray, support: np.ndarray, coef: np.ndarray, gamma: float) -> np.ndarray:
    out = np.empty(len(x))
    for part in blocks(len(x), len(support), cells=2**19):
        out[part] = _kernel(x[part], support, gamma) @ coef
    return out


@dataclass(frozen=True)
class SVMPredictor(Posterior):
    """P(y <= r) is the logistic function of `cuts[r] - slope * (score - mean threshold)`.

    If `at_rows`, the `support` is of training rows.
    """

    features: Features
    support: np.ndarray
    coef: np.ndarray
    gamma: float
    cost: float
    thresholds: np.ndarray
    cuts: np.ndarray
    slope: float
    at_rows: bool = True

    @property
    def has_draws(self) -> bool:
        return False

    @property
    def holds_rows(self) -> bool:
        return self.at_rows

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> "SVMPredictor":
        """The score's projection on made-up points: a reduced set (Burges, 1996)."""
        offered = synthetic_points(rng, self.features(data.x), data.group, size)
        points, whiten = spanning(offered, partial(_kernel, gamma=self.gamma))
        coef = whiten @ (scores(points, self.support, self.coef, self.gamma) @ whiten)
        return replace(self, support=points, coef=coef, at_rows=False)

    @property
    def shape(self) -> tuple[int, int]:
        return 1, 1

    def proba(self, x: np.ndarray) -> np.ndarray:
        score = scores(self.features(x), self.support, self.coef, self.gamma)
        score -= self.thresholds.mean()
        return level_proba(expit(self.cuts - self.slope * score[:, None]))

    def drawer(self) -> Drawer:
        return lambda x: self.proba(x)[None, None]

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.features.check(n_levels)
        check_range("the support vectors' weights", self.coef)
        check_array("the support vectors", self.support, (len(self.coef), len(self.features)))
        check_range("gamma", self.gamma, POSITIVE, FINITE)
        check_range("C", self.cost, POSITIVE, FINITE)
        require(0 < len(self.thresholds) < n_classes, "the thresholds do not match the labels")
        check_range("the thresholds", self.thresholds)
        check_rising("the cut points", self.cuts, (n_classes - 1,))
        check_range("the slope", self.slope)
