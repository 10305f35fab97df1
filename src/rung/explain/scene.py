"""A model with the rows to explain it on, and the values that its inputs are tried at."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.core.data import row_hashes
from rung.errors import RungError, no_such
from rung.estimators.pipelines import Explainable, Subject
from rung.fitted import Fitted
from rung.tables.schema import Column
from rung.tables.training import as_weights

MISSING = "(missing)"
ROWS_FOR_GRID = 2000
_MOST_VALUES = 12


@dataclass(frozen=True)
class Scene:
    """`x` has the user's rows, encoded for `fitted`, whose inputs are the user's own columns."""

    fitted: Fitted
    x: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, model: Explainable, X: Any, sample_weight: Any) -> "Scene":
        subject = Subject.of(model)
        return cls.of_encoded(subject, X, subject.encode(X), sample_weight)

    @classmethod
    def of_encoded(cls, subject: Subject, X: Any, x: np.ndarray, sample_weight: Any) -> "Scene":
        """`x` is what `subject.encode` made of `X`."""
        if not len(x):
            raise RungError("X has no rows. Give the rows to explain the model on.")
        return cls(*subject.over_given_columns(X, x), as_weights(sample_weight, len(x)))

    def samples(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """One weighted sample of the rows in two shuffles, the same whatever the rows' order."""
        order = np.argsort(row_hashes(self.x))
        total = np.cumsum(self.weight[order])
        rows = self.x[order[np.searchsorted(total, (np.arange(size) + 0.5) / size * total[-1])]]
        rng = np.random.default_rng(0)
        return rng.permutation(rows), rng.permutation(rows)

    def position(self, column: str | int) -> int:
        """Where an input is, given by its name or its place."""
        names = self.fitted.schema.names
        if isinstance(column, int | np.integer) and 0 <= column < len(names):
            return int(column)
        if not isinstance(column, str) or column not in names:
            raise no_such("input", column, names)
        return names.index(column)


def grid(
    column: Column, values: np.ndarray, size: int = _MOST_VALUES, tails: float = 0.01
) -> np.ndarray:
    """Encoded values that cover an input: its commonest categories, or all but its `tails`."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if column.kind == "category":
        return np.sort(distinct[np.argsort(-counts, kind="stable")[:size]])
    if len(distinct) <= size:
        return distinct
    low, high = np.nanquantile(values, [tails, 1 - tails])
    if low == high:
        low, high = distinct[0], distinct[-1]
    return np.linspace(low, high, size)


def typical(column: Column, values: np.ndarray) -> float:
    """The commonest category, or the median."""
    if np.isnan(values).all():
        return np.nan
    return float(grid(column, values, 1)[0] if column.kind == "category" else np.nanmedian(values))


def decoded(column: Column, values: np.ndarray) -> np.ndarray:
    """Encoded values as the categories, dates or numbers that they stand for."""
    if column.kind == "category":
        names = [MISSING if np.isnan(code) else column.categories[int(code)] for code in values]
        return np.array(names, object)
    if column.kind == "date":
        return np.asarray(pd.to_datetime(values, unit="D").round("s"))
    return values
