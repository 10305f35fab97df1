"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), grown by scikit-learn."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from rung.core.data import Data
from rung.core.features import learn_features, n_features
from rung.core.model import Fit, Model
from rung.models.committees.folds import Folds
from rung.models.committees.trees import ForestPosterior, Trees
from rung.runtime import deadline
from rung.runtime.parallel import one_blas_thread

_MOST_TREES, _FEWEST_TREES = 400, 100
# Between those, the trees of a forest hold about so many rows in all.
_ROWS_IN_TREES = 1.5e6
_POWERS = (0.5, 0.7, 1.0, 1.3, 1.7, 2.2, 3.0)
# The share of the vote that goes by the classes' sizes, and the part that goes to the next rank.
_FLOORS = (0.003, 0.03, 0.2)
_BLURS = (0.0, 0.03, 0.15, 0.5)


@dataclass(frozen=True)
class ForestModel(Model):
    """It stops growing at a deadline, but always has a tree for each fold."""

    stops_early = True

    ordered: bool

    def memory(self, data: Data) -> float:
        n_rows = len(data.y)
        return n_rows * (12.0 * n_features(data) + 70 * _n_trees(n_rows) + 64 * data.n_classes)

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        features, folds = learn_features(data), Folds.deal(rng, data)
        phi, n_folds = features(data.x).astype(np.float32), len(folds.held)
        rounds = []
        for _ in range(_n_trees(len(phi)) // n_folds):
            rounds.append([self._tree(rng, phi, data, folds.kept(f)) for f in range(n_folds)])
            if deadline.passed():
                break
        trees = tuple(Trees.joined(each) for each in zip(*rounds, strict=True))
        shares = np.array([folds.class_shares(fold) for fold in range(n_folds)]) * len(rounds)
        blurs = _BLURS if self.ordered and data.n_classes > 2 else _BLURS[:1]
        settings = list(product(_FLOORS, [_blur(b, data.n_classes) for b in blurs], _POWERS))
        log_scores = []
        with one_blas_thread():
            for fold, held in enumerate(folds.held):
                sums = trees[fold].sums(phi[held > 0], data.n_classes)
                logits = (p * np.log((sums + f * shares[fold]) @ b) for f, b, p in settings)
                log_scores.append(np.array([folds.log_scores(fold, each) for each in logits]))
        # On few rows, a power far from 1 is more likely luck than truth.
        best, log_score = folds.choose(log_scores, -2 * np.log([s[2] for s in settings]) ** 2)
        floor, blur, power = settings[best]
        seed = int(rng.integers(2**32))
        posterior = ForestPosterior(features, seed, floor * shares, trees, blur, power)
        return folds.fit_of(posterior, log_score, "the forest's sharpness")

    def _tree(
        self, rng: np.random.Generator, phi: np.ndarray, data: Data, weight: np.ndarray
    ) -> Trees:
        """Ranks are split by their cumulative shares, so that near ones count as alike."""
        from sklearn import config_context
        from sklearn.tree import ExtraTreeRegressor

        y, classes = data.y[:, None], np.arange(data.n_classes)
        tree = ExtraTreeRegressor(max_features=0.5, random_state=int(rng.integers(2**31)))
        targets = y <= classes if self.ordered else y == classes
        with config_context(assume_finite=True, skip_parameter_validation=True):
            nodes = tree.fit(phi, targets, weight, check_input=False).tree_
        values = nodes.value[:, :, 0]
        values = np.diff(values, prepend=0) if self.ordered else values
        return Trees.one(
            nodes.feature, nodes.threshold, nodes.children_right, values * (values > 1e-9)
        )


def _n_trees(n_rows: int) -> int:
    return int(np.clip(_ROWS_IN_TREES / n_rows, _FEWEST_TREES, _MOST_TREES))


def _blur(decay: float, n_classes: int) -> np.ndarray:
    """(from, to): a rank passes on `decay` times as much with each step away."""
    ranks = np.arange(n_classes)
    passed = decay ** np.abs(ranks[:, None] - ranks)
    return passed / passed.sum(axis=1, keepdims=True)
