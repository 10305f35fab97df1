"""A model with the rows to explain it on, and the values that its inputs are tried at."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from rung.analysis.pipelines import over_given_columns
from rung.core.data import evenly, row_hashes
from rung.core.features import usual_range
from rung.core.posterior import Drawer, spread_drawer
from rung.errors import RungError, no_such
from rung.fitted import Explainable, Fitted, as_fitted
from rung.runtime.parallel import blocks, one_blas_thread
from rung.tables.frames import check_in_step
from rung.tables.schema import Column
from rung.tables.studies import NO_STUDY, StudyColumns
from rung.tables.training import GivenRows
from rung.tables.weights import as_weights

MISSING = "(missing)"
ROWS_FOR_GRID = 2000
_MOST_VALUES = 12
_MOST_DRAWS = 1000


@dataclass(frozen=True)
class Explainer:
    """`x` has the user's rows, encoded for `fitted`, whose inputs are the user's own columns."""

    fitted: Fitted
    x: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, model: Explainable, X: Any, sample_weight: Any) -> "Explainer":
        fitted = as_fitted(model)
        check_in_step(X, sample_weight=sample_weight)
        return cls.of_encoded(fitted, X, fitted.encode(X), sample_weight)

    @classmethod
    def of_encoded(cls, fitted: Fitted, X: Any, x: np.ndarray, sample_weight: Any) -> "Explainer":
        """`x` is what `fitted.encode` made of `X`."""
        if not len(x):
            raise RungError("X has no rows. Give the rows to explain the model on.")
        weight = as_weights(fitted.weights_of(X, sample_weight), len(x))
        return cls(*over_given_columns(fitted, X, x), weight)

    def samples(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """One weighted sample of the rows in two shuffles, the same whatever the rows' order."""
        rows = self.x[self.order[evenly(self.weight[self.order], size)]]
        rng = np.random.default_rng(0)
        return rng.permutation(rows), rng.permutation(rows)

    @cached_property
    def order(self) -> np.ndarray:
        """A shuffle of the rows that depends on neither their order nor that of the columns."""
        parts = blocks(len(self.x), self.x.shape[1])
        unordered = np.concatenate([row_hashes(np.sort(self.x[part], axis=1)) for part in parts])
        return np.lexsort([row_hashes(self.x), unordered])

    @cached_property
    def draws(self) -> Drawer:
        """From encoded rows to (draw, row, level), for at most a thousand of the draws."""
        return self._drawer(own=False)

    @cached_property
    def own_draws(self) -> Drawer:
        """As `draws`, by `Posterior.own_drawer`."""
        return self._drawer(own=True)

    def _drawer(self, own: bool) -> Drawer:
        posterior = self.fitted.posterior
        n_all = prod(posterior.shape)
        n_kept = min(n_all, _MOST_DRAWS)
        width = n_all * len(self.fitted.labels.values)
        with one_blas_thread():
            draw = spread_drawer(posterior, np.arange(n_kept), n_kept, own)

        def draws(x: np.ndarray) -> np.ndarray:
            with one_blas_thread():
                return np.concatenate([draw(x[part]) for part in blocks(len(x), width)], axis=1)

        return draws

    def position(self, column: str | int) -> int:
        """Where an input is, given by its name or its place."""
        names = self.fitted.schema.names
        if isinstance(column, int | np.integer) and 0 <= column < len(names):
            return int(column)
        if not isinstance(column, str) or column not in names:
            raise no_such("input", column, names)
        return names.index(column)


@dataclass(frozen=True)
class LabelledTable:
    """A model with a user's table of true labels, in each form that a report needs.

    `X` and `groups` are as the user gave them. `x` is `X` encoded, and `given` adds the labels,
    weights and groups to that.
    """

    fitted: Fitted
    X: Any
    groups: Any
    x: np.ndarray
    given: GivenRows
    explainer: Explainer

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        X: Any,
        y: Any,
        weight: Any,
        groups: Any,
        study: StudyColumns = NO_STUDY,
    ) -> "LabelledTable":
        x = fitted.encode(X)
        given = fitted.in_study(X, x, y, weight, groups, study)
        return cls(fitted, X, groups, x, given, Explainer.of_encoded(fitted, X, x, weight))


def bounds(
    estimate: np.ndarray, draws: np.ndarray, error: np.ndarray, interval: float
) -> tuple[np.ndarray, np.ndarray]:
    """The central interval of `draws`, widened by the standard `error` of averaging over rows."""
    low, high = np.quantile(draws, [(1 - interval) / 2, (1 + interval) / 2], axis=0)
    margin = ndtri((1 + interval) / 2) * error
    return (
        estimate - np.hypot(np.maximum(estimate - low, 0), margin),
        estimate + np.hypot(np.maximum(high - estimate, 0), margin),
    )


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
    if tails:
        low, high = np.clip([low, high], *usual_range(distinct, counts))
    if low == high:
        low = distinct[0]
        high = distinct[-1]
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
