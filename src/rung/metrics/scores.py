"""Scores of predicted labels, and of probabilities."""

from typing import Any

import numpy as np

from rung.core import scoring
from rung.helptext import documented
from rung.metrics.inputs import coded_proba, confusion_counts
from rung.tables.costs import Costs, cost_matrix
from rung.tables.labels import Order


@documented
def ranked_probability_score(
    y_true: Any, proba: Any, *, order: Order = None, labels: Any = None, sample_weight: Any = None
) -> float:
    """The squared error of the cumulative probabilities, averaged over the cuts between levels.

    Parameters
    ----------
    $proba

    Returns
    -------
    float
        From 0, which is perfect, to 1.

    References
    ----------
    Epstein (1969). A scoring system for probability forecasts of ranked categories.

    Examples
    --------
    >>> from rung import metrics
    >>> metrics.ranked_probability_score([1], [[0.5, 0.5, 0.0]], labels=[1, 2, 3])
    0.125
    """
    y, p, weight = coded_proba(y_true, proba, order, labels, sample_weight)
    return float(np.average(scoring.ranked_probability(y, p), weights=weight))


@documented
def calibration_error(
    y_true: Any, proba: Any, *, order: Order = None, labels: Any = None, sample_weight: Any = None
) -> float:
    """The mean gap between P(y <= r) and how often that was true, in ten bins for each cut.

    Chance alone leaves a gap, which is wider the fewer the rows.

    Parameters
    ----------
    $proba

    Returns
    -------
    float
        From 0, which is perfect, to 1.

    Examples
    --------
    >>> from rung import metrics
    >>> metrics.calibration_error([1, 2], [[0.75, 0.25], [0.75, 0.25]])
    0.25
    """
    y, p, weight = coded_proba(y_true, proba, order, labels, sample_weight)
    return scoring.calibration_error(y, p, weight, ordered=True)


@documented
def mean_absolute_error(
    y_true: Any, y_pred: Any, *, order: Order = None, sample_weight: Any = None
) -> float:
    """By how many ranks predictions miss. The median is the prediction that makes this least.

    Parameters
    ----------
    $y_pred
    $order
    $sample_weight

    Returns
    -------
    float
        The mean distance in ranks.

    Examples
    --------
    >>> from rung import metrics
    >>> metrics.mean_absolute_error([1, 1, 1, 3], [1, 1, 1, 1], order=[1, 2, 3])
    0.5
    """
    _, counts = confusion_counts(y_true, y_pred, order, sample_weight)
    return float(np.sum(counts * _distances(counts)) / counts.sum())


@documented
def macro_mean_absolute_error(
    y_true: Any, y_pred: Any, *, order: Order = None, sample_weight: Any = None
) -> float:
    """`mean_absolute_error` within each true class, averaged so that rare classes count alike.

    Parameters
    ----------
    $y_pred
    $order
    $sample_weight

    Returns
    -------
    float
        The mean over the classes that occur in `y_true`.

    References
    ----------
    Baccianella, Esuli and Sebastiani (2009). Evaluation measures for ordinal regression.

    Examples
    --------
    >>> from rung import metrics
    >>> metrics.macro_mean_absolute_error([1, 1, 1, 3], [1, 1, 1, 1], order=[1, 2, 3])
    1.0
    """
    _, counts = confusion_counts(y_true, y_pred, order, sample_weight)
    totals = counts.sum(axis=1)
    missed = np.sum(counts * _distances(counts), axis=1)
    return float(np.mean(missed[totals > 0] / totals[totals > 0]))


@documented
def quadratic_kappa(
    y_true: Any, y_pred: Any, *, order: Order = None, sample_weight: Any = None
) -> float:
    """Cohen's kappa, with disagreements weighted by their squared distance in ranks.

    Parameters
    ----------
    $y_pred
    $order
    $sample_weight

    Returns
    -------
    float
        1 is perfect, and 0 is no better than chance.

    References
    ----------
    Cohen (1968). Weighted kappa: nominal scale agreement with provision for scaled disagreement
    or partial credit.

    Examples
    --------
    >>> from rung import metrics
    >>> round(metrics.quadratic_kappa([1, 2, 3], [1, 2, 2]), 3)
    0.667
    """
    _, counts = confusion_counts(y_true, y_pred, order, sample_weight)
    by_chance = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    seen, expected = (np.sum(table * _distances(counts) ** 2) for table in (counts, by_chance))
    return float(1 - seen / expected) if expected else 1.0


@documented
def expected_cost(
    y_true: Any, y_pred: Any, costs: Costs, *, order: Order = None, sample_weight: Any = None
) -> float:
    """The mean price of the predictions.

    Parameters
    ----------
    $y_pred
    costs : dict, DataFrame, "absolute" or "squared"
        The prices of mistakes: ``{true: price}``, ``{true: {predicted: price}}``, a frame with
        the true labels as rows, or the distance in ranks or its square. Others cost 1.
    order : list or "sorted", default=None
        The labels from low to high. Text needs it only for "absolute" and "squared".
    $sample_weight

    Returns
    -------
    float
        The mean price of a case.

    Examples
    --------
    >>> from rung import metrics
    >>> metrics.expected_cost(["bad", "good"], ["good", "good"], {"bad": 5})
    2.5
    """
    if order is None and not isinstance(costs, str):
        order = "sorted"
    labels, counts = confusion_counts(y_true, y_pred, order, sample_weight)
    return float(np.sum(counts * cost_matrix(costs, labels)) / counts.sum())


def _distances(counts: np.ndarray) -> np.ndarray:
    ranks = np.arange(len(counts))
    return np.abs(ranks[:, None] - ranks)
