"""Predictions against true labels."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from rung.core import scoring
from rung.core.scoring import Predictions
from rung.fitted import Explainable, Fitted, as_fitted
from rung.helptext import documented
from rung.tables.frames import as_series, check_in_step, check_length
from rung.tables.labels import Labels
from rung.tables.weights import as_weights


@documented
def calibration(
    model: Explainable, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
) -> pd.DataFrame:
    """How often each level came true, against the probability that it was given.

    Give rows that the model did not see, since its training rows flatter it.

    Parameters
    ----------
    $model
    $X
    $y
    $later_weight
    groups : array-like of shape (n_rows,), default=None
        Rows that share a value, such as one patient's visits, are not taken as independent.

    Returns
    -------
    pandas.DataFrame
        A row for each `level` and each tenth of the range of its probability that has `cases`.
        `predicted` is their mean probability, and `observed` the share that had the level. `low`
        and `high` are a 90% Jeffreys interval of that share, which allows for weights and groups.

    Examples
    --------
    $held_out
    >>> table = rung.calibration(model, X[100:], y[100:])
    >>> table.groupby("level")["cases"].sum().tolist()
    [100.0, 100.0, 100.0]
    """
    fitted = as_fitted(model)
    x = fitted.encode(X)
    rows = fitted.labelled(X, x, y, sample_weight, groups).data
    return calibration_table(Predictions.of(rows, fitted.proba(rows.x)), fitted.labels)


@documented
def confusion(model: Explainable, X: Any, y: Any, sample_weight: Any = None) -> pd.DataFrame:
    """The number of cases with each true label and each prediction.

    Give rows that the model did not see, since its training rows flatter it.

    Parameters
    ----------
    $model
    $X
    $y
    $later_weight

    Returns
    -------
    pandas.DataFrame
        The true labels are its rows, and those of `predict` its columns, both in rank order.

    Examples
    --------
    $held_out
    >>> table = rung.confusion(model, X[100:], y[100:])
    >>> table.index.tolist(), float(table.to_numpy().sum())
    (['low', 'mid', 'high'], 100.0)
    """
    fitted = as_fitted(model)
    check_in_step(X, y=y, sample_weight=sample_weight)
    labels = as_series(y, "y")
    p = fitted.proba(fitted.encode(X))
    check_length(len(p), len(labels), "y")
    weight = as_weights(fitted.weights_of(X, sample_weight), len(p))
    cases = Predictions(fitted.labels.encode(labels), weight, p)
    return confusion_table(cases, fitted)


def calibration_table(cases: Predictions, labels: Labels) -> pd.DataFrame:
    codes, figures = [], []
    for code, said in enumerate(cases.proba.T):
        bins = scoring.bin_of(said)
        for each in np.unique(bins):
            codes.append(code)
            figures.append((*observed_rate(some := cases.take(bins == each), code), some.n_cases))
    columns = ["predicted", "observed", "low", "high", "cases"]
    table = pd.DataFrame(figures, columns=columns, dtype=float)
    table.insert(0, "level", labels.levels[codes])
    return table


def observed_rate(cases: Predictions, code: int) -> tuple[float, ...]:
    """A label's mean probability, its share of the cases, and a 90% interval of that share."""
    observed = np.average(cases.y == code, weights=cases.weight)
    size = cases.worth(cases.y == code)
    low, high = betaincinv(size * observed + 0.5, size * abs(1 - observed) + 0.5, [0.05, 0.95])
    predicted = np.average(cases.proba[:, code], weights=cases.weight)
    return predicted, observed, min(low, observed), max(high, observed)


def confusion_table(cases: Predictions, fitted: Fitted) -> pd.DataFrame:
    levels = fitted.labels.levels
    counts = scoring.confusion(cases.y, fitted.decide(cases.proba), cases.weight, len(levels))
    return pd.DataFrame(counts, pd.Index(levels, name="true"), pd.Index(levels, name="predicted"))
