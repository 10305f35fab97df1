"""Passes over the partitions of a Dask DataFrame. Dask is imported only in use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from rung.errors import RungError
from rung.runtime.parallel import one_blas_thread
from rung.tables.frames import Table, as_series, as_table, check_length, is_dask
from rung.tables.weights import read_weights

Result = TypeVar("Result")
_JOINED_AT_ONCE = 8


class Part(NamedTuple):
    """A partition, less its rows of weight 0."""

    table: Table
    y: pd.Series
    weight: np.ndarray


@dataclass(frozen=True)
class Partitions:
    """Lazy inputs, labels and weights. Each pass reads them again, so none need stay in memory."""

    parts: list[tuple[Any, Any, Any]]

    @classmethod
    def of(cls, x: Any, y: Any, weight: Any, name_of_y: str = "y") -> "Partitions":
        if x.ndim != 2:
            raise RungError("X is a Dask Series. Give a DataFrame: X.to_frame().")
        given = {name_of_y: y} | ({} if weight is None else {"sample_weight": weight})
        for name, series in given.items():
            if not is_dask(series) or series.ndim != 1 or series.npartitions != x.npartitions:
                raise RungError(
                    f"X is a Dask DataFrame, so {name} must be a Dask Series with the same "
                    "partitions. Take both from one frame."
                )
        # Were Dask to optimise X, y and the weights apart, their partitions could differ.
        x_parts, y_parts, *weights = (
            each.to_delayed(optimize_graph=False) for each in (x, *given.values())
        )
        return cls(list(zip(x_parts, y_parts, *weights or [[None] * len(x_parts)], strict=True)))

    def reduced(
        self, function: Callable[[Part], Result], join: Callable[[Result, Result], Result]
    ) -> Result | None:
        """None if there are no rows. The order of joining is fixed, and so is the result."""
        from dask import delayed

        results = [
            delayed(partial(_apply, function, number))(*part)
            for number, part in enumerate(self.parts)
        ]
        while len(results) > 1:
            starts = range(0, len(results), _JOINED_AT_ONCE)
            results = [
                delayed(partial(_join, join))(*results[i : i + _JOINED_AT_ONCE]) for i in starts
            ]
        result: Result | None = results[0].compute()
        return result


def _apply(function: Callable[[Part], Any], number: int, x: Any, y: Any, weight: Any) -> Any:
    try:
        check_length(len(x), len(y), "y")
        if not all(s is None or s.index.equals(x.index) for s in (y, weight)):
            raise RungError("X and its labels or weights have other rows. Take all from one frame.")
        weights = read_weights(weight, len(x))
        if not (kept := weights > 0).all():
            x, y, weights = x[kept], y[kept], weights[kept]
        with one_blas_thread():
            return function(Part(as_table(x), as_series(y, "y"), weights)) if len(x) else None
    except RungError as error:
        raise RungError(f"In partition {number}: {error}") from None


def _join(join: Callable[[Any, Any], Any], *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return reduce(join, present) if present else None
