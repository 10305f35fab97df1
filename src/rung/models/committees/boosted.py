"""Gradient-boosted trees (Friedman, 2001), grown by scikit-learn and kept as plain arrays."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from rung.core.data import Data
from rung.core.features import learn_features, n_features
from rung.core.model import Fit, Model
from rung.models.committees.committee import Folds
from rung.models.committees.trees import LEAF, BoostedPosterior, Trees
from rung.runtime import deadline, parallel
from rung.runtime.parallel import one_openmp_thread

# --------------------------------------------------------------------------------------------------
# All that we use of scikit-learn's booster. It has no public way to its trees.

_N_BINS = 255


class Enough(Exception):
    """Ends the growth."""


class InputBins(NamedTuple):
    """Features as (row, feature) `codes`. Bin b of feature f ends at `edges[f, b]`.

    The booster would bin them again for each fold, and given weights that takes seconds.
    """

    codes: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, phi: np.ndarray) -> "InputBins":
        codes = np.empty(phi.shape, np.uint8)
        edges = np.zeros((phi.shape[1], _N_BINS))
        for feature, column in enumerate(phi.T):
            values = np.unique(column).astype(float)
            ends = (values[:-1] + values[1:]) / 2
            if len(values) > _N_BINS:
                shares = np.arange(1, _N_BINS) / _N_BINS
                ends = np.unique(np.quantile(column, shares, method="midpoint"))
            codes[:, feature] = np.searchsorted(ends, column)
            edges[feature, : len(ends)] = ends
        return cls(codes, edges)


def grow(
    bins: InputBins,
    data: Data,
    weight: np.ndarray,
    after_round: Callable[[np.ndarray, Trees], None],
    settings: Mapping[str, Any],
) -> Any:
    """Gives `after_round` the starting logits and each round's trees. Returns the booster."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    # A class that has no row gets a slight one, so that every class has its logit.
    absent = np.flatnonzero(np.bincount(data.y, weight, data.n_classes) == 0)
    rows = np.flatnonzero(weight)
    rows = np.append(rows, np.resize(rows, len(absent)))
    y = np.append(data.y[weight > 0], absent)
    weight = np.append(weight[weight > 0], np.full(len(absent), 0.1))

    def pass_on(booster: Any, *rows: Any, **weights: Any) -> float:
        if rounds := booster._predictors:
            base = np.ravel(booster._baseline_prediction)
            # Two classes have one logit, which is the second's.
            skipped = data.n_classes - len(base)
            labels = np.eye(data.n_classes)[skipped:]
            trees = [_tree(t.nodes, bins, own) for t, own in zip(rounds[-1], labels, strict=True)]
            after_round(np.pad(base, (skipped, 0)), Trees.joined(trees))
        return len(rounds)  # A score that always rises, so that stopping is left to us.

    booster = HistGradientBoostingClassifier(
        early_stopping=True, validation_fraction=None, scoring=pass_on, **settings
    )
    with one_openmp_thread():
        return booster.fit(bins.codes[rows], y, weight)


def _tree(nodes: np.ndarray, bins: InputBins, label: np.ndarray) -> Trees:
    feature = np.where(nodes["is_leaf"], LEAF, nodes["feature_idx"])
    threshold = bins.edges[feature, np.clip(nodes["num_threshold"], 0, _N_BINS - 1).astype(int)]
    return Trees.one(feature, threshold, nodes["right"], nodes["value"][:, None] * label)


@cache
def can_be_read() -> bool:
    """Whether this version's trees, as we read them, give the booster's own logits."""
    phi = np.arange(24, dtype=np.float32).reshape(12, 2) % 7
    y = np.arange(12) % 3
    data = Data(phi, y, np.ones(12), np.zeros(2, int), 3)
    rounds = []
    bins = InputBins.of(phi)
    try:
        settings = {"max_iter": 2, "min_samples_leaf": 1}
        booster = grow(bins, data, data.weight, lambda *each: rounds.append(each), settings)
        ours = rounds[0][0] + Trees.joined([trees for _, trees in rounds]).sums(phi, 3)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        return False
    return bool(np.allclose(ours, booster.decision_function(bins.codes), atol=1e-5))


# --------------------------------------------------------------------------------------------------
# Gradient-boosted trees (Friedman, 2001), grown by scikit-learn and kept as plain arrays.

_FEWEST_ROUNDS = 50
_MOST_ROUNDS = 500
_MOST_TREES = 1500
_MANY_ROWS = 10_000
# Growth is judged after so many rounds, and ends after so many judgements without a gain.
_STRIDE = 5
_PATIENCE = 4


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
        features = learn_features(data)
        folds = Folds.deal(rng, data)
        phi = features(data.x).astype(np.float32)
        n_folds = len(folds.held)
        tasks = list(enumerate(rng.integers(2**31, size=n_folds).tolist()))
        seconds = deadline.left() / -(-n_folds // parallel.n_threads(self.n_jobs))
        work = partial(self._grow, folds, phi, InputBins.of(phi), seconds)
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
        self, folds: Folds, phi: np.ndarray, bins: InputBins, seconds: float, task: tuple[int, int]
    ) -> _Grown:
        (fold, seed), data = task, folds.data
        held = folds.held[fold]
        kept = folds.kept(fold)
        phi_held, weight_held = phi[held > 0], held[held > 0]
        grown = _Grown(np.log(folds.class_shares(fold)), [], [])
        logits = np.zeros((len(phi_held), data.n_classes))
        totals = []
        waiting = []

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
