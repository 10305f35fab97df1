"""Gradient-boosted trees (Friedman, 2001), as a committee.

Each fold's logits start at the classes' shares. A round adds one tree for each class, fitted to the
gradient of the log loss. Growth ends once the fold's held-out rows stop gaining, and the held-out
rows of all folds then choose how many rounds to keep.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax

from rung.core.data import Data
from rung.core.features import learn_features, n_features
from rung.core.model import Fit, Model
from rung.models.committees.committee import (
    CommitteeFit,
    choose_setting,
    committee_folds,
    label_scores,
)
from rung.models.committees.trees import BoostedPosterior, Trees
from rung.runtime import deadline, parallel
from rung.validation.folds import Folds

if TYPE_CHECKING:
    from rung.models.committees.histogram_trees import TreeGrower

_FEWEST_ROUNDS = 50
_MOST_ROUNDS = 500
_MOST_TREES = 1500
_MANY_ROWS = 10_000
# The held-out rows are scored after each stage of so many rounds.
_ROUNDS_A_STAGE = 5
# Growth ends after so many stages without a gain.
_PATIENCE = 4


class _Stages(NamedTuple):
    """The trees of each of one fold's stages, and its held-out rows' log scores after each."""

    trees: list[Trees]
    log_scores: list[np.ndarray]


@dataclass(frozen=True)
class BoostedModel(Model):
    """If `hurried`, it takes the greedier steps that it would on a large table."""

    stops_early = True

    hurried: bool = False
    n_jobs: int | None = None

    def with_threads(self, n_jobs: int | None) -> Self:
        return replace(self, n_jobs=n_jobs)

    def quicker(self, factor: float) -> Self:
        return replace(self, hurried=True)

    def memory(self, data: Data) -> float:
        each = 20 * n_features(data) + 40 * data.n_classes + 100
        return len(data.y) * (1 + parallel.n_threads(self.n_jobs)) * float(each)

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        features = learn_features(data)
        folds = committee_folds(data)
        phi = features(data.x).astype(np.float32)
        n_folds = len(folds)
        base = np.log([folds.class_shares(fold) for fold in range(n_folds)])
        tasks = list(enumerate(rng.integers(2**31, size=n_folds).tolist()))
        seconds_each = deadline.left() / -(-n_folds // parallel.n_threads(self.n_jobs))
        work = partial(self._fit_fold, folds, phi, self._growers(phi, data), base, seconds_each)
        by_fold = parallel.each(work, tasks, self.n_jobs)
        # A fold that stopped sooner keeps its last scores.
        stages = np.arange(max(len(each.trees) for each in by_fold))
        best, log_score = choose_setting(
            folds, [np.take(each.log_scores, stages, axis=0, mode="clip") for each in by_fold]
        )
        trees = tuple(Trees.joined(each.trees[: best + 1]) for each in by_fold)
        posterior = BoostedPosterior(features, int(rng.integers(2**32)), base, trees)
        return CommitteeFit.of(posterior, folds, log_score, "the number of trees")

    def _fit_fold(
        self,
        folds: Folds,
        phi: np.ndarray,
        grower_of: Callable[[np.ndarray], "TreeGrower"],
        base: np.ndarray,
        seconds: float,
        task: tuple[int, int],
    ) -> _Stages:
        """`task` is the fold and its seed. Even without time, it grows one round."""
        fold, seed = task
        data = folds.data
        kept = folds.kept(fold)
        held = folds.held[fold]
        rng = np.random.default_rng(seed)
        rounds = boost(rng, grower_of(kept > 0), data.y[kept > 0], kept[kept > 0], base[fold])
        held_phi = phi[held > 0]
        held_logits = np.tile(base[fold], (len(held_phi), 1))
        most_rounds = np.clip(_MOST_TREES // data.n_classes, _FEWEST_ROUNDS, _MOST_ROUNDS)
        stages = _Stages([], [])
        totals = []
        with deadline.within(seconds):
            deadline.check()
            for _ in range(most_rounds // _ROUNDS_A_STAGE):
                stage = [tree for trees in islice(rounds, _ROUNDS_A_STAGE) for tree in trees]
                if not stage:
                    break
                stages.trees.append(Trees.joined(stage))
                held_logits += stages.trees[-1].sums(held_phi, data.n_classes)
                stages.log_scores.append(label_scores(folds, fold, held_logits).astype(np.float32))
                totals.append(stages.log_scores[-1] @ held[held > 0])
                if len(totals) > np.argmax(totals) + _PATIENCE:
                    break
        return stages

    def _growers(self, phi: np.ndarray, data: Data) -> Callable[[np.ndarray], "TreeGrower"]:
        """A function from some of the rows to their grower. All of them share one set of bins."""
        from rung.models.committees import histogram_trees  # Only now, since it imports Numba.

        # Large tables bear larger trees and greedier steps, and have less time for small ones.
        n_rows = len(data.y)
        large = n_rows >= _MANY_ROWS
        hurried = large or self.hurried
        settings = histogram_trees.TreeSettings(
            learning_rate=0.2 if hurried and data.n_classes > 2 else 0.1,
            most_leaves=int(np.clip(np.sqrt(n_rows) / 4, 4, 31)),
            fewest_rows=20 if large else 5,
            feature_share=1.0 if hurried else 0.3,
        )
        return partial(histogram_trees.TreeGrower, histogram_trees.BinnedFeatures.of(phi), settings)


def boost(
    rng: np.random.Generator,
    grower: "TreeGrower",
    y: np.ndarray,
    weight: np.ndarray,
    base: np.ndarray,
) -> Iterator[list[Trees]]:
    """The trees of each round, from the classes' logits `base`, until the deadline passes."""
    logits = np.repeat(base[:, None], len(y), axis=1)
    while True:
        if len(base) == 2:  # Only the difference of the two logits counts, so one of them grows.
            by_label = {1: expit(logits[1] - logits[0])}
        else:
            by_label = dict(enumerate(softmax(logits, axis=0)))
        trees = []
        for label, proba in by_label.items():
            gradient = weight * (proba - (y == label))
            curvature = weight * proba * (1 - proba)
            trees.append(grower.grow(rng, gradient, curvature, logits[label], label))
        yield trees
        if deadline.passed():
            return
