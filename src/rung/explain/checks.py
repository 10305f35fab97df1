"""Predictions against true labels. Give these rows that the model did not see."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import beta

from rung.core import scoring
from rung.tables.frames import as_series
from rung.tables.labels import Labels
from rung.tables.training import as_weights, check_length
from rung.validation.folds import Cases


def calibration(model: Any, X: Any, y: Any, sample_weight: Any = None) -> pd.DataFrame:
    """For each level, and bins of its `predicted` probability, how often it was `observed`.

    `low` and `high` are a 90% interval of the observed share, from the bin's number of `cases`.
    """
    return calibration_table(cases_of(model, X, y, sample_weight), model._labels)


def confusion(model: Any, X: Any, y: Any, sample_weight: Any = None) -> pd.DataFrame:
    """The number of cases with each true label (rows) and prediction (columns), in rank order."""
    return confusion_table(cases_of(model, X, y, sample_weight), model)


def cases_of(model: Any, X: Any, y: Any, sample_weight: Any) -> Cases:
    p, labels = model._proba(model._encode(X)), as_series(y, "y")
    check_length(len(p), len(labels), "y")
    return Cases(model._labels.encode(labels), as_weights(sample_weight, len(p)), p)


def calibration_table(cases: Cases, labels: Labels) -> pd.DataFrame:
    total, said, happened = scoring.binned(
        *scoring.events(cases.y, cases.proba, False), cases.weight
    )
    used = total > 0
    total, said, happened = total[used], said[used], happened[used]
    low, high = beta.ppf([[0.05], [0.95]], happened + 0.5, np.maximum(total - happened, 0) + 0.5)
    observed = happened / total
    figures = {
        "predicted": said / total,
        "observed": observed,
        "low": np.minimum(low, observed),
        "high": np.maximum(high, observed),
    }
    return pd.DataFrame({"level": labels.levels[np.nonzero(used)[0]], **figures, "cases": total})


def confusion_table(cases: Cases, model: Any) -> pd.DataFrame:
    labels = model._labels
    predicted = labels.encode(pd.Series(model._decide(cases.proba)))
    counts = scoring.confusion(cases.y, predicted, cases.weight, len(labels.values))
    return pd.DataFrame(
        counts, pd.Index(labels.levels, name="true"), pd.Index(labels.levels, name="predicted")
    )
