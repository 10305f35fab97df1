"""Lazy predictions, with the partitions and index of the frame that they are of."""

import copy
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted


def predict_table(model: Any, x: Any, interval: float) -> Any:
    return _mapped(_table, model, x, interval)


def predict(model: Any, x: Any) -> Any:
    return _mapped(_prediction, model, x)


def predict_proba(model: Any, x: Any) -> Any:
    return _mapped(_proba, model, x).to_dask_array()


def _mapped(function: Any, model: Any, x: Any, *more: Any) -> Any:
    import dask

    check_is_fitted(model)
    # A copy, so that fitting the model again leaves these predictions as they are.
    model = copy.copy(model)
    model.n_jobs, model.progress = 1, False
    meta = function(x._meta, model, *more)
    shared = dask.delayed(model, traverse=False)
    return x.map_partitions(function, shared, *more, meta=meta, enforce_metadata=False)


def _table(part: pd.DataFrame, model: Any, interval: float) -> pd.DataFrame:
    return model.predict_table(part, interval)


def _prediction(part: pd.DataFrame, model: Any) -> pd.Series:
    return pd.Series(model.predict(part), part.index, name="prediction")


def _proba(part: pd.DataFrame, model: Any) -> pd.DataFrame:
    return pd.DataFrame(model.predict_proba(part), part.index)
