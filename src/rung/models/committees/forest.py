"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), grown by scikit-learn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rung.core.data import FEWEST_HOLDERS, Data
from rung.core.features import learn_features, n_features
from rung.core.model import Fit, Model
from rung.models.committees.committee import (
    CommitteeFit,
    choose_setting,
    committee_folds,
    label_scores,
)
from rung.models.committees.trees import ForestPosterior, Trees
from rung.runtime import deadline
from rung.runtime.parallel import one_blas_thread

_MOST_TREES = 200
_FEWEST_TREES = 100
# Between those, the trees of a forest hold about so many rows in all.
_ROWS_IN_TREES = 1.5e6
_REFINEMENTS = (0, 3, 20)
_POWERS = (0.5, 0.7, 1.0, 1.3, 1.7, 2.2, 3.0)
# The share of the vote that goes by the classes' sizes, and the part that goes to the next rank.
_FLOORS = (0.003, 0.03, 0.2)
_BLURS = (0.0, 0.03, 0.15, 0.5)
# A leaf's values are whole numbers of this, and so take little room in a file.
_GRAIN = 1 / 64


class _Tree(NamedTuple):
    """As `Trees.one` takes it, and the node at which each row ends."""

    feature: np.ndarray
    threshold: np.ndarray
    right: np.ndarray
    leaf: np.ndarray


class _Leaves:
    """Those of one fold's trees, whose values are means of the rows' (row, class) targets."""

    def __init__(self, trees: Sequence[_Tree], weight: np.ndarray) -> None:
        self.trees = trees
        self.weight = weight[:, None]
        self.starts = np.cumsum([0, *(len(tree.feature) for tree in trees)])
        nodes = np.column_stack([tree.leaf for tree in trees]) + self.starts[:-1]
        entries = (np.ones(nodes.size), nodes.ravel(), len(trees) * np.arange(len(nodes) + 1))
        self.reached = sparse.csr_array(entries, shape=(len(nodes), self.starts[-1]))
        self.totals = np.maximum(self.reached.T @ self.weight, 1e-300)

    def values(self, targets: np.ndarray) -> np.ndarray:
        """(node, class)."""
        return np.asarray(self.reached.T @ (self.weight * targets) / self.totals)

    def refined(self, targets: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The targets plus what the forest still misses of the `labels`: Tukey's (1977) twicing."""
        return np.asarray(targets + labels - self.reached @ self.values(targets) / len(self.trees))

    def finished(self, targets: np.ndarray) -> Trees:
        values = np.split(np.round(self.values(targets) / _GRAIN) * _GRAIN, self.starts[1:-1])
        pairs = zip(self.trees, values, strict=True)
        return Trees.joined([Trees.one(*tree[:3], own) for tree, own in pairs])


@dataclass(frozen=True)
class ForestModel(Model):
    """It stops growing at a deadline, but always has a tree for each fold.

    No leaf has fewer than three cases, which blurs fine detail. Refining the leaves' values
    together brings some back (Ren, Cao, Wei and Sun, 2015), if the held-out rows say so.
    """

    stops_early = True

    ordered: bool

    def memory(self, data: Data) -> float:
        n_rows = len(data.y)
        per_row = 12.0 * n_features(data) + 50 * _n_trees(n_rows) + 500 * data.n_classes
        return n_rows * per_row

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        features = learn_features(data)
        folds = committee_folds(data)
        phi = features(data.x).astype(np.float32)
        n_folds = len(folds)
        rounds = []
        for _ in range(_n_trees(len(phi)) // n_folds):
            rounds.append([self._tree(rng, phi, data, folds.kept(f)) for f in range(n_folds)])
            if deadline.passed():
                break
        by_fold = enumerate(zip(*rounds, strict=True))
        forests = list(_refinements([_Leaves(own, folds.kept(f)) for f, own in by_fold], data))
        shares = np.array([folds.class_shares(fold) for fold in range(n_folds)]) * len(rounds)
        blurs = _BLURS if self.ordered and data.n_classes > 2 else _BLURS[:1]
        spreads = [_blur(b, data.n_classes) for b in blurs]
        settings = list(product(range(len(forests)), _FLOORS, spreads, _POWERS))
        log_scores = []
        with one_blas_thread():
            for fold, held in enumerate(folds.held):
                sums = [each[fold].sums(phi[held > 0], data.n_classes).clip(0) for each in forests]
                logits = (p * np.log((sums[k] + f * shares[fold]) @ b) for k, f, b, p in settings)
                log_scores.append(
                    np.array([label_scores(folds, fold, each) for each in logits], "f4")
                )
        # On few rows, a power far from 1 is more likely luck than truth.
        best, log_score = choose_setting(
            folds, log_scores, -2 * np.log([s[3] for s in settings]) ** 2
        )
        place, floor, blur, power = settings[best]
        seed = int(rng.integers(2**32))
        base = floor * shares
        posterior = ForestPosterior(features, seed, base, forests[place], blur, power, False)
        return CommitteeFit.of(posterior, folds, log_score, "the forest's sharpness")

    def _tree(
        self, rng: np.random.Generator, phi: np.ndarray, data: Data, weight: np.ndarray
    ) -> _Tree:
        """Ranks are split by their cumulative shares, so that near ones count as alike."""
        from sklearn import config_context
        from sklearn.tree import ExtraTreeRegressor

        y = data.y[:, None]
        classes = np.arange(data.n_classes)
        tree = ExtraTreeRegressor(max_features=0.5, random_state=int(rng.integers(2**31)))
        if data.clusters is None and (total := weight.sum()) >= 2 * FEWEST_HOLDERS:
            tree.min_weight_fraction_leaf = (FEWEST_HOLDERS - 1e-3) / total
        else:
            tree.min_samples_leaf = FEWEST_HOLDERS
        targets = y <= classes if self.ordered else y == classes
        with config_context(assume_finite=True, skip_parameter_validation=True):
            nodes = tree.fit(phi, targets, weight, check_input=False).tree_
        # Copies, since a view would keep every node's values alive.
        parts = (nodes.feature, nodes.threshold, nodes.children_right)
        feature, threshold, right = (each.copy() for each in parts)
        return _Tree(feature, threshold, right, nodes.apply(phi).astype(np.int32))


def _refinements(folds: list[_Leaves], data: Data) -> Iterator[tuple[Trees, ...]]:
    """Every fold's trees after each of _REFINEMENTS, as far as time allows."""
    labels = np.eye(data.n_classes)[data.y]
    targets = [labels] * len(folds)
    for done in range(_REFINEMENTS[-1] + 1):
        if done in _REFINEMENTS:
            yield tuple(map(_Leaves.finished, folds, targets))
        if deadline.passed():
            return
        targets = [leaves.refined(own, labels) for leaves, own in zip(folds, targets, strict=True)]


def _n_trees(n_rows: int) -> int:
    return int(np.clip(_ROWS_IN_TREES / n_rows, _FEWEST_TREES, _MOST_TREES))


def _blur(decay: float, n_classes: int) -> np.ndarray:
    """(from, to): a rank passes on `decay` times as much with each step away."""
    ranks = np.arange(n_classes)
    passed = decay ** np.abs(ranks[:, None] - ranks)
    return passed / passed.sum(axis=1, keepdims=True)
