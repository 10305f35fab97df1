"""Predictions against true labels."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from rung.core import scoring
from rung.estimators.pipelines import Explainable, Subject
from rung.fitted import Fitted
from rung.helptext import documented
from rung.tables.frames import as_series
from rung.tables.labels import Labels
from rung.tables.training import as_weights, check_length
from rung.validation.folds import Cases


@documented
def calibration(model: Explainable, X: Any, y: Any, sample_weight: Any = None) -> pd.DataFrame:
    """How often each level came true, against the probability that it was given.

    Give rows that the model did not see, since its training rows flatter it.

    Parameters
    ----------
    $model
    $X
    $y
    $sample_weight

    Returns
    -------
    pandas.DataFrame
        A row for each `level` and each tenth of the range of its probability that has `cases`.
        `predicted` is their mean probability, and `observed` the share that had the level. `low`
        and `high` are a 90% Jeffreys interval of that share.

    Examples
    --------
    $held_out
    >>> table = rung.calibration(model, X[100:], y[100:])
    >>> table.groupby("level")["cases"].sum().tolist()
    [100.0, 100.0, 100.0]
    """
    subject = Subject.of(model)
    return calibration_table(_cases(subject, X, y, sample_weight), subject.fitted.labels)


@documented
def confusion(model: Explainable, X: Any, y: Any, sample_weight: Any = None) -> pd.DataFrame:
    """The number of cases with each true label and each prediction.

    Give rows that the model did not see, since its training rows flatter it.

    Parameters
    ----------
    $model
    $X
    $y
    $sample_weight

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
    subject = Subject.of(model)
    return confusion_table(_cases(subject, X, y, sample_weight), subject.fitted)


def _cases(subject: Subject, X: Any, y: Any, sample_weight: Any) -> Cases:
    p = subject.fitted.proba(subject.encode(X))
    labels = as_series(y, "y")
    check_length(len(p), len(labels), "y")
    return Cases(subject.fitted.labels.encode(labels), as_weights(sample_weight, len(p)), p)


def calibration_table(cases: Cases, labels: Labels) -> pd.DataFrame:
    bins = scoring.binned(*scoring.events(cases.y, cases.proba, ordered=False), cases.weight)
    used = bins[0] > 0
    total, said, happened = bins[:, used]
    low, high = betaincinv(happened + 0.5, np.maximum(total - happened, 0) + 0.5, [[0.05], [0.95]])
    observed = happened / total
    figures = {
        "predicted": said / total,
        "observed": observed,
        "low": np.minimum(low, observed),
        "high": np.maximum(high, observed),
    }
    return pd.DataFrame({"level": labels.levels[np.nonzero(used)[0]], **figures, "cases": total})


def confusion_table(cases: Cases, fitted: Fitted) -> pd.DataFrame:
    levels = fitted.labels.levels
    counts = scoring.confusion(cases.y, fitted.decide(cases.proba), cases.weight, len(levels))
    return pd.DataFrame(counts, pd.Index(levels, name="true"), pd.Index(levels, name="predicted"))
