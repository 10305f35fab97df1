"""Whether new rows are still like the training rows."""

from typing import Any

import numpy as np
import pandas as pd

from rung.decisions.drift import Watch
from rung.errors import RungError
from rung.estimators import options
from rung.estimators.pipelines import Explainable, Subject
from rung.helptext import documented
from rung.tables.frames import as_table, check_in_step, summary_like
from rung.tables.weights import Totals, as_weights


@documented
def drift(model: Explainable, X: Any, sample_weight: Any = None) -> Any:
    """How far each input, and the predictions, have moved from training.

    The population stability index (PSI) compares the shares of a number's tenths, of the
    categories, or of the labels as predicted. Below 0.1 is usually read as stable, and above 0.25
    as a large shift. A small table has a large index by chance, which `drifted` allows for. The
    index of an input with over 21 categories is given net of chance.

    Drift is a reason to check a model, and not proof that it is wrong. Nor can it show that the
    same inputs now lead to other labels: that takes true labels, and `write_report`.

    Parameters
    ----------
    $model
    $X
    sample_weight : array-like of shape (n_rows,), default=None
        Counts are repeats of rows. With sampling weights each row counts once, as it does in what
        the model keeps of its training rows.

    Returns
    -------
    DataFrame
        The same kind of frame as `X`. Its first `input` is "(predictions)", and the inputs follow,
        those that moved most first; for a pipeline, they are the columns that its steps make.
        Beside `psi` are the shares `missing_before`, `missing_now` and in `new_categories`, and the
        `change` in words. `drifted` marks an index that is 0.1 above what chance gives, a change of
        five points in one of those shares, or one of 0.2 in the log odds of a label's mean
        predicted rate, if it is too clear for chance. Fewer than one in twenty fresh samples from
        the training population have any row so marked.

    Examples
    --------
    $fitted
    >>> table = rung.drift(model, X.assign(age=X["age"] + 1))
    >>> table.loc[table["drifted"], "input"].tolist()
    ['age']
    """
    check_in_step(X, sample_weight=sample_weight)
    subject = Subject.of(model)
    return summary_like(X, drift_table(subject, X, _counts(subject, X, sample_weight)))


def _counts(subject: Subject, X: Any, sample_weight: Any) -> np.ndarray | None:
    """Weights are of the kind that the fit had or, if it had none, would have taken them for."""
    if subject.fitted.origin.weighting == "counts":
        sample_weight = subject.weights(X, sample_weight)
    if sample_weight is None or not (n_rows := as_table(X).n_rows):
        return None
    weight = as_weights(sample_weight, n_rows)
    weighting = subject.fitted.origin.weighting or options.weighting(subject.estimator.weighting)
    kind = Totals.of(weight[weight > 0]).kind(weighting, getattr(sample_weight, "name", None))
    return weight if kind == "counts" else 1.0 * (weight > 0)


def drift_table(subject: Subject, X: Any, counts: Any, x: np.ndarray | None = None) -> pd.DataFrame:
    """`x` is `X` encoded, if it has been. The table says what encoding would warn of."""
    fitted = subject.fitted
    watch = Watch(subject.fitted)
    table = as_table(X if subject.steps is None else subject.steps.transform(X, "X"))
    if not table.n_rows:
        raise RungError("X has no rows. Give the rows to set against the training rows.")
    x = fitted.schema.encode(table, fitted.name, quiet=True) if x is None else x
    watch.add(table, x, fitted.proba(x), as_weights(counts, len(x)))
    return watch.table()
