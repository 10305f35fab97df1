"""A pipeline's steps, and the way back from encoded rows to the user's tables that they take."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.errors import RungError
from rung.tables.frames import Table, frame_like
from rung.tables.schema import Schema


@dataclass(frozen=True)
class Steps:
    """The fitted transformers before a pipeline's last step, in order."""

    transformers: Sequence[Any]

    @classmethod
    def of(cls, transformers: Sequence[Any]) -> "Steps":
        for step in transformers:
            if not hasattr(step, "transform"):
                raise RungError(
                    f"The pipeline's {type(step).__name__} has no transform, so Rung cannot follow "
                    "rows through it. Give the last step alone, with the rows that reach it."
                )
        return cls(transformers)

    def transform(self, X: Any, what: str) -> Any:
        """`what` says which rows these are, for the message if a step fails."""
        for step in self.transformers:
            with _blaming(step, f"on {what}"):
                X = step.transform(X)
        return X

    def refitted(self, X: Any, y: np.ndarray) -> tuple["Steps", Any]:
        """Copies of the steps fitted to these rows, and the rows as the model would get them."""
        from sklearn.base import clone  # Only now, since `rung predict` does without it.

        copies = [clone(step) for step in self.transformers]
        for step in copies:
            with _blaming(
                step, f"when it was fitted again on {len(y):,} rows, for held-out scores"
            ):
                X = step.fit_transform(X, y)
        return Steps(copies), X


@contextmanager
def blaming(who: str, when: str, cure: str) -> Iterator[None]:
    """Names the culprit of any error in code that is not Rung's."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise RungError(f"{who} failed {when} ({str(error)[:300]}). {cure}") from error


def _blaming(step: Any, when: str) -> AbstractContextManager[None]:
    cure = (
        "Mend that, or give the last step alone, with the rows that pipeline[:-1].transform(X) "
        "gives."
    )
    return blaming(f"The pipeline's {type(step).__name__}", when, cure)


class Decoder:
    """Learns from `X` what each code stands for. `x` is `table`, encoded by `schema`."""

    def __init__(self, X: Any, table: Table, schema: Schema, x: np.ndarray) -> None:
        self.X = X
        self.table = table
        self.schema = schema
        self.first_rows = [np.unique(codes, return_index=True) for codes in x.T]

    def __call__(self, x: np.ndarray) -> Any:
        columns = [self._column(index, codes) for index, codes in enumerate(x.T)]
        return table_like(self.X, self.table, columns)

    def _column(self, index: int, codes: np.ndarray) -> pd.Series:
        """The user's own values, in their own type, unless some code is not among them."""
        given = self.table.columns[index]
        (known, first_row) = self.first_rows[index]
        places = np.minimum(np.searchsorted(known, codes), len(known) - 1)
        if np.array_equal(known[places], codes, equal_nan=True):
            return given.iloc[first_row[places]]
        if given.dtype.kind == "m":
            return pd.Series(pd.to_timedelta(codes, unit="D"))
        if self.schema.columns[index].kind == "date":
            moments = pd.Series(pd.to_datetime(codes, unit="D", utc=True))
            return moments.dt.tz_convert(getattr(given.dtype, "tz", None))
        return pd.Series(codes)


def table_like(X: Any, table: Table, columns: list[pd.Series]) -> Any:
    """Other rows of the columns of `X`, which `table` holds, in the same kind of frame or array."""
    frame = pd.concat([column.reset_index(drop=True) for column in columns], axis=1)
    if isinstance(X, pd.DataFrame):
        return frame.set_axis(X.columns, axis=1)
    if table.names is None:
        return frame.to_numpy()
    return frame_like(X, {n: c.to_numpy() for n, c in zip(table.names, columns, strict=True)})
