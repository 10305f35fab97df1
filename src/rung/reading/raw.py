"""A table's cells before they are given a meaning."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

# One text with a line for each cell, which is far smaller and quicker than a text for each; or a
# sheet's cells; or a typed file's column.
Stored: TypeAlias = str | Sequence[Any] | pd.Series


@dataclass(frozen=True)
class Raw:
    """`all_lines` has the line of each stored cell. `kept` says which rows count, if not all."""

    columns: dict[str, Stored]
    all_lines: np.ndarray
    kept: np.ndarray | slice

    @classmethod
    def of_rows(cls, names: list[str], lines: Sequence[int], rows: list[list[Any]]) -> "Raw":
        columns = dict(zip(names, map(_packed, zip(*rows, strict=True)), strict=True))
        return cls(columns, np.array(lines), slice(None))

    @classmethod
    def of_columns(cls, columns: dict[str, Stored], n_before: int, n_rows: int) -> "Raw":
        return cls(columns, np.arange(n_before + 1, n_before + n_rows + 1), slice(None))

    @classmethod
    def joined(cls, parts: list["Raw"]) -> "Raw":
        if len(parts) == 1:
            return parts[0]
        columns = {name: _joined([part.columns[name] for part in parts]) for name in parts[0]}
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
        return np.fromiter(_unpacked(stored), object, len(self.all_lines))[self.kept]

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


def _packed(cells: Sequence[Any]) -> Stored:
    with suppress(TypeError):
        if (text := "\n".join(cells)).count("\n") == len(cells) - 1:
            return text
    return cells


def _unpacked(stored: Stored) -> Sequence[Any]:
    return stored.split("\n") if isinstance(stored, str) else stored


def _joined(parts: list[Any]) -> Stored:
    if isinstance(parts[0], pd.Series):
        return pd.concat(parts, ignore_index=True)
    if all(isinstance(part, str) for part in parts):
        return "\n".join(parts)
    return list(chain.from_iterable(map(_unpacked, parts)))
