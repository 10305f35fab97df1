"""All that we use of scikit-learn's booster. It has no public way to its trees."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rung.core.data import Data
from rung.models.committees.trees import LEAF, Trees
from rung.runtime.parallel import one_openmp_thread

_N_BINS = 255


class Enough(Exception):
    """Ends the growth."""


class Bins(NamedTuple):
    """Features as (row, feature) `codes`. Bin b of feature f ends at `edges[f, b]`.

    The booster would bin them again for each fold, and given weights that takes seconds.
    """

    codes: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, phi: np.ndarray) -> "Bins":
        codes, edges = np.empty(phi.shape, np.uint8), np.zeros((phi.shape[1], _N_BINS))
        for feature, column in enumerate(phi.T):
            values = np.unique(column).astype(float)
            ends = (values[:-1] + values[1:]) / 2
            if len(values) > _N_BINS:
                shares = np.arange(1, _N_BINS) / _N_BINS
                ends = np.unique(np.quantile(column, shares, method="midpoint"))
            codes[:, feature], edges[feature, : len(ends)] = np.searchsorted(ends, column), ends
        return cls(codes, edges)


def grow(
    bins: Bins,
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


def _tree(nodes: np.ndarray, bins: Bins, label: np.ndarray) -> Trees:
    feature = np.where(nodes["is_leaf"], LEAF, nodes["feature_idx"])
    threshold = bins.edges[feature, np.clip(nodes["num_threshold"], 0, _N_BINS - 1).astype(int)]
    return Trees.one(feature, threshold, nodes["right"], nodes["value"][:, None] * label)


@cache
def can_be_read() -> bool:
    """Whether this version's trees, as we read them, give the booster's own logits."""
    phi, y = np.arange(24, dtype=np.float32).reshape(12, 2) % 7, np.arange(12) % 3
    data, rounds = Data(phi, y, np.ones(12), np.zeros(2, int), 3), []
    bins = Bins.of(phi)
    try:
        settings = {"max_iter": 2, "min_samples_leaf": 1}
        booster = grow(bins, data, data.weight, lambda *each: rounds.append(each), settings)
        ours = rounds[0][0] + Trees.joined([trees for _, trees in rounds]).sums(phi, 3)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        return False
    return bool(np.allclose(ours, booster.decision_function(bins.codes), atol=1e-5))
