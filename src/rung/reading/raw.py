"""A table's cells before they are given a meaning."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd


class Parsed(NamedTuple):
    """A text file's column of bare numbers. Their `texts` are slow to make, and seldom needed."""

    numbers: np.ndarray
    are_whole: bool
    have_point: bool
    texts: Callable[[], np.ndarray]


# An array holds the cells of a text file or a sheet, and a series those of a typed file.
Stored: TypeAlias = Parsed | np.ndarray | pd.api.extensions.ExtensionArray | pd.Series


@dataclass(frozen=True)
class Raw:
    """`all_lines` has the line of each stored cell. `kept` says which rows count, if not all."""

    columns: dict[str, Stored]
    all_lines: np.ndarray
    kept: np.ndarray | slice

    @classmethod
    def of_columns(cls, columns: dict[str, Stored], n_before: int, n_rows: int) -> "Raw":
        return cls(columns, np.arange(n_before + 1, n_before + n_rows + 1), slice(None))

    @classmethod
    def joined(cls, parts: list["Raw"]) -> "Raw":
        """Only a typed file comes in several parts when it is read whole."""
        if len(parts) == 1:
            return parts[0]
        columns = {n: pd.concat([p.columns[n] for p in parts], ignore_index=True) for n in parts[0]}
        return cls(columns, np.concatenate([part.all_lines for part in parts]), slice(None))

    @property
    def lines(self) -> np.ndarray:
        return self.all_lines[self.kept]

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def cells(self, name: str) -> Any:
        """An array, of NumPy's or of pandas'."""
        stored = self.columns[name]
        if isinstance(stored, pd.Series):
            return stored.array[self.kept]
        return (stored.texts() if isinstance(stored, Parsed) else stored)[self.kept]

    def series(self, name: str) -> pd.Series:
        """Indexed by line."""
        cells = self.cells(name)
        is_object = cells.dtype.kind == "O"
        return pd.Series(cells, self.lines, object if is_object else None, name, copy=False)

    def only(self, names: Iterable[str]) -> "Raw":
        return replace(self, columns={name: self.columns[name] for name in names})

    def where(self, kept: Any) -> "Raw":
        """`kept` is a truth for each row."""
        places = np.arange(len(self.all_lines))[self.kept]
        return replace(self, kept=places[np.asarray(kept, bool)])
