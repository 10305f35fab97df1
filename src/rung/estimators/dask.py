"""Predictions for a Dask DataFrame, with its partitions and index. Dask is imported only in use."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from rung.fitted import Fitted


def predict_table(fitted: Fitted, X: Any, interval: float) -> Any:
    return _mapped(_table, fitted, X, interval)


def predict(fitted: Fitted, X: Any) -> Any:
    return _mapped(_prediction, fitted, X)


def predict_proba(fitted: Fitted, X: Any) -> Any:
    return _mapped(_proba, fitted, X).to_dask_array()


def predict_set(fitted: Fitted, X: Any, threshold: float) -> Any:
    return _mapped(_sets, fitted, X, threshold).to_dask_array()


def _mapped(function: Callable[..., Any], fitted: Fitted, X: Any, *more: Any) -> Any:
    import dask
    from dask.dataframe.utils import make_meta

    fitted = fitted.with_options(n_jobs=1)
    meta = function(make_meta(X), fitted, *more)
    shared = dask.delayed(fitted, traverse=False)
    return X.map_partitions(function, shared, *more, meta=meta, enforce_metadata=False)


def _table(part: pd.DataFrame, fitted: Fitted, interval: float) -> pd.DataFrame:
    x = fitted.encode(part)
    columns = fitted.table(x, fitted.proba(x), interval)
    return pd.DataFrame({name: _typed(values) for name, values in columns.items()}, part.index)


def _prediction(part: pd.DataFrame, fitted: Fitted) -> pd.Series:
    labels = fitted.predict(fitted.encode(part))
    return pd.Series(_typed(labels), part.index, name="prediction")


def _proba(part: pd.DataFrame, fitted: Fitted) -> pd.DataFrame:
    return pd.DataFrame(fitted.by_class(fitted.proba(fitted.encode(part))), part.index)


def _sets(part: pd.DataFrame, fitted: Fitted, threshold: float) -> pd.DataFrame:
    inside = fitted.sets(fitted.proba(fitted.encode(part)), threshold)
    return pd.DataFrame(inside[:, fitted.labels.class_codes], part.index)


def _typed(values: np.ndarray) -> Any:
    """Text is declared as such, since Dask takes each column's type from a frame of no rows."""
    return pd.array(values, dtype="string") if values.dtype == object else values
