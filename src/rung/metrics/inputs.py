"""From the labels and probabilities that a user gives a score, to checked codes."""

from typing import Any

import numpy as np
import pandas as pd

from rung.core import scoring
from rung.errors import RungError, listed, warn
from rung.tables.frames import as_series, as_table
from rung.tables.labels import Labels, Order, learn_labels
from rung.tables.spellings import as_text
from rung.tables.weights import as_weights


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


def _warn_if_levels_are_skipped(labels: Labels) -> None:
    numbers = np.array(labels.values, dtype=float)
    steps = np.diff(numbers)
    # Even steps of 5 or more, as in 10, 20 and 30, are a scale's own.
    uneven = not np.allclose(steps, steps[:1])
    if uneven or (not (numbers % 1).any() and ((steps > 1) & (steps < 5)).any()):
        warn(
            f"The labels {listed(labels.values)} have gaps, but count as neighbouring ranks. If "
            "the scale has levels that do not occur here, list all of its levels in order=."
        )


def confusion_counts(
    y_true: Any, y_pred: Any, order: Order, sample_weight: Any
) -> tuple[Labels, np.ndarray]:
    """The labels, and the number of cases by (true, predicted) rank."""
    predicted = as_series(y_pred, "y")
    y, weight = _truth(y_true, len(predicted), sample_weight)
    labels = _labels(y, predicted, order)
    if order is None and not getattr(y.dtype, "ordered", False):
        _warn_if_levels_are_skipped(labels)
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
