"""A member that lets nearby training rows vote.

Smooth models cannot say that equal or nearly equal rows share a label more often than their
surroundings explain, which is common where cases repeat. A heavy-tailed kernel can.
"""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from rung.core.centres import squared_distances
from rung.core.data import Data, blocks
from rung.core.diagnostics import optimised
from rung.core.features import Features, learn_features
from rung.core.loo import Loo
from rung.core.model import Fit, Model
from rung.core.posterior import Drawer, Posterior
from rung.core.soundness import LARGE, POSITIVE, check_array, check_range

N_DRAWS = 250
# Widths are shares of the usual squared distance to the nearest row, and prior masses are in
# votes of such a row.
_WIDTHS = (0.02, 0.3, 3.0)
_POWERS = (2, 4, 8)
_PRIOR_VOTES = (0.3, 2.0)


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


@dataclass(frozen=True)
class NeighbourModel(Model):
    """Takes the setting with the best exact leave-one-out score. Time grows with rows squared."""

    def memory(self, data: Data) -> float:
        return 8.0 * 3 * len(data.y) ** 2

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        features = learn_features(data)
        points, rows = features(data.x), np.arange(len(data.y))
        distances = squared_distances(points, points)
        nearest = np.where(distances > 1e-9, distances, np.inf).min(axis=1)
        usual = float(np.median(nearest)) if np.isfinite(nearest).all() else 1.0
        own = np.eye(data.n_classes)[data.y]
        votes = own * data.weight[:, None]
        # A row's other cases vote on the one left out, unless they leave with it, as a group.
        group = rows if data.group is None else data.group
        twins = own * (data.weight - data.unit)[:, None] * (data.group is None)
        together = group[:, None] == group
        distances[together] = np.inf
        shares = _shares(data.class_weight)
        shares_without = _shares(data.class_weight - together @ votes + twins)
        trials = []
        for width, power in product(_WIDTHS, _POWERS):
            others = (1 + distances / (width * usual)) ** -power @ votes + twins
            for prior_votes in _PRIOR_VOTES:
                mass = prior_votes * (1 + 1 / width) ** -power
                tally = others + mass * shares_without
                log_score = np.log(tally[rows, data.y] / tally.sum(axis=1))
                trials.append((log_score, width * usual, power, mass * shares))
        log_score, width, power, prior = max(trials, key=lambda trial: data.weight @ trial[0])
        posterior = NeighbourPosterior(
            features, points, votes, width, power, prior, int(rng.integers(2**32))
        )
        loo = partial(Loo, log_score, np.ones(len(rows), dtype=bool), "exact")
        return Fit(posterior, optimised(True, "the kernel"), loo, leaves_groups_out=True)


def _shares(class_weight: np.ndarray) -> np.ndarray:
    return (class_weight + 0.5) / (class_weight + 0.5).sum(axis=-1, keepdims=True)
