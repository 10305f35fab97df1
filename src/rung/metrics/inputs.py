"""From the labels and probabilities that a user gives a score, to checked codes."""

from typing import Any

import numpy as np
import pandas as pd

from rung.core import scoring
from rung.errors import RungError
from rung.tables.frames import as_series, as_table
from rung.tables.labels import Labels, Order, learn_labels
from rung.tables.text import as_text
from rung.tables.training import as_weights


def _labels(y: pd.Series, others: Any, order: Order) -> Labels:
    """The scale that holds both the true labels and `others`."""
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


def confusion_counts(
    y_true: Any, y_pred: Any, order: Order, sample_weight: Any
) -> tuple[Labels, np.ndarray]:
    """The labels, and the number of cases by (true, predicted) rank."""
    predicted = as_series(y_pred, "y")
    y, weight = _truth(y_true, len(predicted), sample_weight)
    labels = _labels(y, predicted, order)
    return labels, scoring.confusion(
        labels.encode(y), labels.encode(predicted), weight, len(labels.values)
    )


def coded_proba(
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
