"""Scores that know the order of the labels, and scikit-learn scorers made from them.

`order` lists the labels from low to high; numbers and ordered categoricals need none. `proba` is
a frame from `predict_table`, or an array whose columns are `labels`: by default the sorted
labels, as from `predict_proba`. Lower is better, except for `quadratic_kappa`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.core import scoring
from rung.core.errors import RungError, no_such
from rung.tables.costs import cost_matrix
from rung.tables.frames import as_series, as_table
from rung.tables.labels import Labels, Order, learn_labels
from rung.tables.schema import as_text
from rung.tables.training import as_weights

__all__ = [
    "calibration_error",
    "expected_cost",
    "macro_mean_absolute_error",
    "make_scorer",
    "mean_absolute_error",
    "quadratic_kappa",
    "ranked_probability_score",
]


def ranked_probability_score(
    y_true: Any, proba: Any, *, order: Order = None, labels: Any = None, sample_weight: Any = None
) -> float:
    """The squared error of the cumulative probabilities, averaged over the R - 1 cuts."""
    y, p, weight = _with_proba(y_true, proba, order, labels, sample_weight)
    return float(np.average(scoring.ranked_probability(y, p), weights=weight))


def calibration_error(
    y_true: Any, proba: Any, *, order: Order = None, labels: Any = None, sample_weight: Any = None
) -> float:
    """The mean gap between P(y <= r) and how often that was true, in ten bins for each cut."""
    return scoring.calibration_error(
        *_with_proba(y_true, proba, order, labels, sample_weight), True
    )


def mean_absolute_error(
    y_true: Any, y_pred: Any, *, order: Order = None, sample_weight: Any = None
) -> float:
    """By how many ranks predictions miss. The median is the prediction that makes this least."""
    _, counts = _confusion(y_true, y_pred, order, sample_weight)
    return float(np.sum(counts * _distances(counts)) / counts.sum())


def macro_mean_absolute_error(
    y_true: Any, y_pred: Any, *, order: Order = None, sample_weight: Any = None
) -> float:
    """`mean_absolute_error` within each true class, averaged so that rare classes count alike."""
    _, counts = _confusion(y_true, y_pred, order, sample_weight)
    totals = counts.sum(axis=1)
    return float(
        np.mean(np.sum(counts * _distances(counts), axis=1)[totals > 0] / totals[totals > 0])
    )


def quadratic_kappa(
    y_true: Any, y_pred: Any, *, order: Order = None, sample_weight: Any = None
) -> float:
    """Cohen's kappa with squared rank distances: 1 is perfect, and 0 is no better than chance."""
    _, counts = _confusion(y_true, y_pred, order, sample_weight)
    by_chance = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    seen, expected = (np.sum(table * _distances(counts) ** 2) for table in (counts, by_chance))
    return float(1 - seen / expected) if expected else 1.0


def expected_cost(
    y_true: Any, y_pred: Any, costs: Any, *, order: Order = None, sample_weight: Any = None
) -> float:
    """The mean price of the predictions. `costs` takes the same forms as in the estimators."""
    if order is None and not isinstance(costs, str):
        order = "sorted"
    labels, counts = _confusion(y_true, y_pred, order, sample_weight)
    return float(np.sum(counts * cost_matrix(costs, labels)) / counts.sum())


def make_scorer(metric: Any, *, order: Order = None, costs: Any = None) -> "_Scorer":
    """A scorer for `scoring=`, from a metric above or its name. Losses are negated.

    The order comes from a Rung model by itself; pass `order` for other models.
    """
    name, known = getattr(metric, "__name__", metric), sorted(set(__all__) - {"make_scorer"})
    if name not in known:
        raise no_such("metric", name, known)
    return _Scorer(name, order, costs)


@dataclass(frozen=True)
class _Scorer:
    name: str
    order: Order
    costs: Any

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        final = estimator[-1] if hasattr(estimator, "steps") else estimator
        final, order = getattr(final, "best_estimator_", final), self.order
        if order is None and hasattr(final, "levels_"):
            order = list(final.levels_)
            if getattr(final, "order", None) is None and not isinstance(order[0], str):
                order = _widened(order, as_series(y, "y"))
        given = {"order": order, "sample_weight": sample_weight}
        metric = globals()[self.name]
        if self.name in ("ranked_probability_score", "calibration_error"):
            return -metric(y, estimator.predict_proba(X), labels=estimator.classes_, **given)
        if self.name == "expected_cost":
            given["costs"] = getattr(final, "costs", None) if self.costs is None else self.costs
        return metric(y, estimator.predict(X), **given) * (
            1 if self.name == "quadratic_kappa" else -1
        )

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask this before passing weights on."""
        return True


def _widened(levels: list[Any], y: pd.Series) -> list[Any]:
    """A rare number may be in a test fold alone. Its own value says where it belongs."""
    return sorted({*levels, *y.unique().tolist()}) if levels == sorted(levels) else levels


def _distances(counts: np.ndarray) -> np.ndarray:
    ranks = np.arange(len(counts))
    return np.abs(ranks[:, None] - ranks)


def _labels(y: pd.Series, others: Any, order: Order) -> Labels:
    if order is None and getattr(y.dtype, "ordered", False):
        order = list(y.cat.categories)
    both = pd.concat([y.astype(object), pd.Series(others, dtype=object)])
    return learn_labels(both, order, ordered=True, fewest=1)


def _truth(y_true: Any, n_predictions: int, sample_weight: Any) -> tuple[pd.Series, np.ndarray]:
    y = as_series(y_true, "y")
    if len(y) != n_predictions or not len(y):
        raise RungError(
            f"There are {len(y):,} labels and {n_predictions:,} "
            "predictions. Give one of each a row."
        )
    return y, as_weights(sample_weight, len(y))


def _confusion(
    y_true: Any, y_pred: Any, order: Order, sample_weight: Any
) -> tuple[Labels, np.ndarray]:
    predicted = as_series(y_pred, "y")
    y, weight = _truth(y_true, len(predicted), sample_weight)
    labels = _labels(y, predicted, order)
    return labels, scoring.confusion(
        labels.encode(y), labels.encode(predicted), weight, len(labels.values)
    )


def _with_proba(
    y_true: Any, proba: Any, order: Order, columns: Any, sample_weight: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Codes, probabilities with columns in rank order, and weights."""
    y, weight = _truth(y_true, len(proba), sample_weight)
    table = as_table(proba)
    names = table.names or []
    if "expected_rank" in names:
        levels = Labels(tuple(n[2:] for n in names if n.startswith("p_")), (), True)
        p = np.column_stack([table.columns[names.index(f"p_{label}")] for label in levels.values])
        return levels.encode(y.map(as_text)), p, weight
    given = np.column_stack(table.columns).astype(float)
    labels = _labels(y, [] if columns is None else list(columns), order)
    if columns is None:
        seen = labels.levels[labels.class_codes]
        columns = sorted(labels.values) if given.shape[1] == len(labels.values) else seen
    if given.shape[1] != len(columns) or not np.allclose(given.sum(axis=1), 1, atol=1e-3):
        raise RungError(
            f"proba has {given.shape[1]} columns for {len(columns)} labels, or rows that do not "
            "add up to 1. Give the result of predict_proba, with labels=model.classes_."
        )
    p = np.zeros((len(y), len(labels.values)))
    p[:, labels.encode(pd.Series(list(columns)))] = given
    return labels.encode(y), p, weight
