"""Gradient-boosted trees (Friedman, 2001), grown by scikit-learn and kept as plain arrays."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from rung.core.data import Data
from rung.core.features import learn_features, n_features
from rung.core.model import Fit, Model
from rung.models.committees.booster import Bins, Enough, grow
from rung.models.committees.folds import Folds
from rung.models.committees.trees import BoostedPosterior, Trees
from rung.runtime import deadline, parallel

_FEWEST_ROUNDS, _MOST_ROUNDS, _MOST_TREES = 50, 500, 1500
_MANY_ROWS = 10_000
# Growth is judged after so many rounds, and ends after so many judgements without a gain.
_STRIDE, _PATIENCE = 5, 4


class _Grown(NamedTuple):
    """One fold's trees, a stride at a time, and the (stride, piece) scores after each."""

    base: np.ndarray
    strides: list[Trees]
    log_scores: list[np.ndarray]


@dataclass(frozen=True)
class BoostedModel(Model):
    """The held-out rows choose the number of rounds."""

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
        features, folds = learn_features(data), Folds.deal(rng, data)
        phi, n_folds = features(data.x).astype(np.float32), len(folds.held)
        tasks = list(enumerate(rng.integers(2**31, size=n_folds).tolist()))
        seconds = deadline.left() / -(-n_folds // parallel.n_threads(self.n_jobs))
        work = partial(self._grow, folds, phi, Bins.of(phi), seconds)
        grown = parallel.each(work, tasks, self.n_jobs)
        # A fold that stopped sooner keeps what it has.
        lengths = np.arange(max(len(each.strides) for each in grown))
        best, log_score = folds.choose(
            [np.take(each.log_scores, lengths, axis=0, mode="clip") for each in grown]
        )
        trees = tuple(Trees.joined(each.strides[: best + 1]) for each in grown)
        base = np.array([each.base for each in grown])
        posterior = BoostedPosterior(features, int(rng.integers(2**32)), base, trees)
        return folds.fit_of(posterior, log_score, "the number of trees")

    def _grow(
        self, folds: Folds, phi: np.ndarray, bins: Bins, seconds: float, task: tuple[int, int]
    ) -> _Grown:
        (fold, seed), data = task, folds.data
        held, kept = folds.held[fold], folds.kept(fold)
        phi_held, weight_held = phi[held > 0], held[held > 0]
        grown = _Grown(np.log(folds.class_shares(fold)), [], [])
        logits, totals, waiting = np.zeros((len(phi_held), data.n_classes)), [], []

        def after_round(base: np.ndarray, trees: Trees) -> None:
            waiting.append(trees)
            if len(waiting) < _STRIDE and not deadline.passed():
                return
            grown.base[:] = base
            grown.strides.append(Trees.joined(waiting))
            waiting.clear()
            logits[:] += grown.strides[-1].sums(phi_held, data.n_classes)
            grown.log_scores.append(folds.log_scores(fold, base + logits).astype(np.float32))
            totals.append(grown.log_scores[-1] @ weight_held)
            if deadline.passed() or len(totals) > np.argmax(totals) + _PATIENCE:
                raise Enough

        with deadline.within(seconds), suppress(Enough):
            deadline.check()
            grow(
                bins,
                data,
                kept,
                after_round,
                self._settings(data) | {"random_state": seed},
            )
        return grown

    def _settings(self, data: Data) -> dict[str, Any]:
        """Large tables bear larger trees and greedier steps, and have less time for small ones."""
        n_rows = len(data.y)
        large = n_rows >= _MANY_ROWS
        hurried = large or self.hurried
        rounds = min(_MOST_ROUNDS, max(_MOST_TREES // data.n_classes, _FEWEST_ROUNDS))
        return {
            "learning_rate": 0.2 if hurried and data.n_classes > 2 else 0.1,
            "max_iter": rounds // _STRIDE * _STRIDE,
            "max_leaf_nodes": int(np.clip(np.sqrt(n_rows) / 4, 4, 31)),
            "min_samples_leaf": 20 if large else 5,
            "l2_regularization": 1.0,
            "max_features": 1.0 if hurried else 0.3,
        }
