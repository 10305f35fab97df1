"""A table's cells before they are given a meaning."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from rung.io.cells import as_seen, is_blank, is_number
from rung.tables.column import Column
from rung.tables.no_answers import is_no_answer
from rung.tables.numerals import FILLERS, MISSING_MARKS
from rung.tables.spellings import as_text, by_value, clean, key, label_key, value_key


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


# --------------------------------------------------------------------------------------------------
# The columns of some lines of a text file that are all cases, as pandas parses them.

# Among lines of plain numbers, a mark that cannot be one of thousands.
SURELY_DECIMAL = re.compile(r"[.,](?!\d{3}$)|^[-+]?(0\d*|\d{4,})?[.,]", re.MULTILINE)
_PADDED = re.compile(rb"0(?<![-\w.:/]0)\d++(?![-\w.:/])")
_FIRST_ROWS = 12
_READ_SINGLY = 4
_BLOCK = 2**16
# Earlier versions are exact to the last digit only if they are asked.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT: dict[str, Any] = {} if _IS_EXACT else {"float_precision": "round_trip"}


class CaseLines:
    def __init__(self, lines: bytes, separator: str) -> None:
        self.lines, self.separator = lines, separator
        self._texts: dict[int, np.ndarray] = {}

    def columns(self) -> list[Stored]:
        """Numbers that can mean nothing else are `Parsed`, and all other columns are text."""
        text = io.TextIOWrapper(io.BytesIO(self.lines), "utf-8", newline="")
        rows = csv.reader(text, delimiter=self.separator, skipinitialspace=True)
        starts = list(map("\n".join, zip(*islice(rows, _FIRST_ROWS), strict=True)))
        frame = self._read(na_values=["", "NA"], keep_default_na=False)
        kinds = [dtype.kind for dtype in frame.dtypes.tolist()]
        columns: dict[int, Stored] = dict(self._numbers(frame, kinds, starts))
        for place in (place for place, kind in enumerate(kinds) if kind == "O"):
            cells = frame[place].array
            if infer_dtype(cells) == "string" and not cells.isna().any():
                columns[place] = cells
        if others := [place for place in range(len(kinds)) if place not in columns]:
            columns |= self._as_text(others)
        return [columns[place] for place in range(len(kinds))]

    def _numbers(self, frame: pd.DataFrame, kinds: list[str], starts: list[str]) -> Any:
        """Each such column with its place. 007 may be a name, and 1.234 may be thousands."""
        proved = {p for p, k in enumerate(kinds) if k == "f" and SURELY_DECIMAL.search(starts[p])}
        whole_kinds = "i" if b"." in self.lines else "if"
        whole = [place for place, kind in enumerate(kinds) if kind in whole_kinds]
        places = sorted({*proved, *(whole if whole and not self._has_padded() else ())})
        numbers = (frame[places] if len(places) < len(kinds) else frame).to_numpy(float).T
        # NaN for a column of gaps. Longer whole numbers are names.
        largest = np.fmax(np.fmax.reduce(numbers, axis=1), -np.fmin.reduce(numbers, axis=1))
        for place, own, size in zip(places, numbers, largest.tolist(), strict=True):
            if size < 1e15:
                texts = partial(self._text_of, place)
                yield place, Parsed(own, kinds[place] == "i", place in proved, texts)

    def _has_padded(self) -> bool:
        """The pattern is slow, so it searches only if some zero may start a number."""
        for start in range(0, len(self.lines), _BLOCK):
            part = np.frombuffer(self.lines[start : start + _BLOCK + 2], np.uint8)
            follows = (part[:-2] < ord("-")) | (part[:-2] == ord(self.separator))
            if (follows & (part[1:-1] == ord("0")) & (part[2:] >= ord("0"))).any():
                return bool(_PADDED.search(self.lines))
        return bool(_PADDED.match(self.lines))

    def _text_of(self, place: int) -> np.ndarray:
        """A target and a group are wanted alone. If more columns are, probably all will be."""
        if place not in self._texts:
            self._texts |= self._as_text([place] if len(self._texts) < _READ_SINGLY else None)
        return self._texts[place]

    def _as_text(self, places: Sequence[int] | None) -> dict[int, Any]:
        frame = self._read(usecols=places, dtype=object, na_filter=False)
        return dict(zip(frame.columns, frame.to_numpy(object).T, strict=True))

    def _read(self, **options: Any) -> pd.DataFrame:
        options |= {"sep": self.separator, "skipinitialspace": True, "skip_blank_lines": False}
        options |= {"low_memory": len(self.lines) > 2**24}
        # A column of mixed types is read again, as text.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(io.BytesIO(self.lines), header=None, **options, **_EXACT)


# --------------------------------------------------------------------------------------------------
# The rows of a text file or a sheet, and what is known of the table before it is found.

Row = tuple[int, list[Any]]
# The line on which each row starts, and the rows: as lists of cells, or packed.
Block = tuple[Sequence[int], Any]


class Plain(NamedTuple):
    """How to tell that rows are cases without looking into each.

    They lie beneath the first `n_above` lines and have `width` cells. Those whose first cell is an
    `odd_start` must pass `is_case`.
    """

    n_above: int
    width: int
    odd_start: re.Pattern[str]
    is_case: Callable[[list[Any]], bool]


class RawRows(Protocol):
    def blocks(self, n_rows: int, plain: Plain | None = None) -> Iterator[Block]:
        """From the top. A block of `plain` rows may come packed, as bytes."""

    def packed(self, rows: list[list[Any]]) -> Any:
        """Cases, in the form in which they wait for `columns`."""

    def columns(self, parts: list[Any]) -> list[Stored]: ...


@dataclass(frozen=True)
class Expected:
    """`names` help to find the header. `trained` has a model's columns, by the `key` of each name.

    `marks` are all those given for a missing value, in lower case.
    """

    names: Collection[str] = ()
    trained: Mapping[str, Column] = field(default_factory=dict)
    marks: Collection[str] = ()

    @property
    def scoring(self) -> bool:
        return bool(self.trained)

    @property
    def sheet(self) -> str:
        return next(filter(None, (column.written.sheet for column in self.trained.values())), "")

    def is_gap(self, cell: Any) -> bool:
        """Whether a case may have this cell in place of a value."""
        text = key(as_text(cell))
        known = text in MISSING_MARKS or text in FILLERS or text in self.marks
        return known or is_no_answer(text)

    def fits(self, name: str, cell: Any) -> bool:
        """Whether the model's column of that name, if it has one, could hold this value."""
        column = self.trained.get(key(name))
        if column is None or column.kind == "empty":
            return False
        if column.kind == "category":
            text = as_seen(cell)
            known = column.categories
            return label_key(text) in map(label_key, known) or value_key(text) in by_value(known)
        return not isinstance(cell, str) or is_number(cell) or clean(cell)[:1].isdigit()


def is_empty_line(row: list[Any]) -> bool:
    """One with no separator on it. The fence around a table copied from a page counts too."""
    return not row or (len(row) == 1 and (is_blank(row[0]) or str(row[0]).startswith("```")))


def is_blank_row(row: list[Any]) -> bool:
    return is_empty_line(row) or all(map(is_blank, row))


def words_of(row: list[Any]) -> str:
    return " ".join(as_text(cell) for cell in row if not is_blank(cell))


def texts_of(row: list[Any], width: int) -> list[str]:
    """Exactly `width` cells, as names would be spelt."""
    texts = [" ".join(clean(c if isinstance(c, str) else as_text(c)).split()) for c in row]
    return (texts + [""] * width)[:width]
