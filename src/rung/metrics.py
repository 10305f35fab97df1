"""Scores that know the order of the labels, and scikit-learn scorers made from them.

Lower is better, except for `quadratic_kappa`.

Examples
--------
>>> from rung import metrics
>>> metrics.mean_absolute_error(["low", "high"], ["low", "low"], order=["low", "mid", "high"])
1.0
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from rung.core import scoring
from rung.errors import RungError, listed, no_such, warn
from rung.helptext import documented
from rung.tables.costs import Costs, cost_matrix
from rung.tables.frames import as_series, as_table
from rung.tables.labels import Labels, Order, learn_labels
from rung.tables.spellings import as_text
from rung.tables.weights import as_weights

__all__ = [
    "calibration_error",
    "expected_cost",
    "macro_mean_absolute_error",
    "make_scorer",
    "mean_absolute_error",
    "quadratic_kappa",
    "ranked_probability_score",
]


# --------------------------------------------------------------------------------------------------
# From the labels and probabilities that a user gives a score, to checked codes.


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


# --------------------------------------------------------------------------------------------------
# Scores of predicted labels, and of probabilities.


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


# --------------------------------------------------------------------------------------------------
# Scores in the form that scikit-learn's searches and cross-validation take.


@dataclass(frozen=True)
class _Metric:
    score: Callable[..., float]
    takes_proba: bool = False
    takes_costs: bool = False
    is_loss: bool = True


_METRICS = {
    "calibration_error": _Metric(calibration_error, takes_proba=True),
    "expected_cost": _Metric(expected_cost, takes_costs=True),
    "macro_mean_absolute_error": _Metric(macro_mean_absolute_error),
    "mean_absolute_error": _Metric(mean_absolute_error),
    "quadratic_kappa": _Metric(quadratic_kappa, is_loss=False),
    "ranked_probability_score": _Metric(ranked_probability_score, takes_proba=True),
}


@documented
def make_scorer(
    metric: str | Callable[..., float], *, order: Order = None, costs: Costs = None
) -> "Scorer":
    """A scorer for scikit-learn's `scoring=`. Losses are negated, so that higher is better.

    Under metadata routing it asks for `sample_weight`, unless its `set_score_request` says not to.

    Parameters
    ----------
    metric : str or callable
        A score in `rung.metrics`, or its name.
    order : list or "sorted", default=None
        The labels from low to high. None takes them from a Rung model; other models need this
        for text labels.
    costs : dict, DataFrame, "absolute" or "squared", default=None
        The prices for `expected_cost`. None takes the model's own.

    Returns
    -------
    callable
        ``scorer(model, X, y, sample_weight=None)``.

    Examples
    --------
    $fitted
    >>> from sklearn.model_selection import cross_val_score
    >>> scorer = rung.metrics.make_scorer("ranked_probability_score")
    >>> float(cross_val_score(model, X, y, scoring=scorer).mean().round(1))
    -0.1
    """
    name = getattr(metric, "__name__", metric)
    if not isinstance(name, str) or name not in _METRICS:
        raise no_such("metric", name, _METRICS)
    return Scorer(name, order, costs)


@dataclass(unsafe_hash=True)
class Scorer:
    """`weight_request` is what it asks of metadata routing, in scikit-learn's terms."""

    name: str
    order: Order
    costs: Costs
    weight_request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """`estimator` may be anyone's classifier, so its attributes are looked for by name."""
        metric = _METRICS[self.name]
        final = _innermost(estimator)
        order = _order_of(final, y) if self.order is None else self.order
        given = {"order": order, "sample_weight": sample_weight}
        if metric.takes_costs:
            given["costs"] = getattr(final, "costs", None) if self.costs is None else self.costs
        if metric.takes_proba:
            score = metric.score(y, estimator.predict_proba(X), labels=estimator.classes_, **given)
        else:
            score = metric.score(y, estimator.predict(X), **given)
        return -score if metric.is_loss else score

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """As in scikit-learn: True takes the weights, False leaves them, and text is an alias."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=f"make_scorer({self.name!r})")
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """A weighted search with several scores asks this of each, and fails if one lacks it."""
        return True


def _innermost(estimator: Any) -> Any:
    """The classifier itself, inside any pipelines and searches."""
    if isinstance(estimator, Pipeline):
        return _innermost(estimator[-1])
    best = getattr(estimator, "best_estimator_", None)
    return estimator if best is None else _innermost(best)


def _order_of(classifier: Any, y: Any) -> Order:
    levels = list(getattr(classifier, "levels_", ()))
    if not levels:
        return None
    declared = getattr(classifier, "order", None) is not None
    if declared or isinstance(levels[0], str) or levels != sorted(levels):
        return levels
    # A rare number may be in a test fold alone. Its own value says where it belongs.
    return sorted({*levels, *as_series(y, "y").unique().tolist()})
