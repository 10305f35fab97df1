"""A table's cells as they come from a file, before their columns have a type.

Every kind of file gives its cells in these records. The functions say what one cell or row can be.
"""

import datetime
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd

from rung.errors import RungError, option
from rung.io.conventions import Notes
from rung.tables.no_answers import is_no_answer
from rung.tables.quantities import FILLERS, MISSING_MARKS, parse_amount, parse_date, parse_number
from rung.tables.schema import Column
from rung.tables.spellings import TRUTHS, as_text, by_value, clean, key, label_key, value_key

# Among lines of plain numbers, a mark that cannot be one of thousands.
SURELY_DECIMAL = re.compile(r"[.,](?!\d{3}$)|^[-+]?(0\d*|\d{4,})?[.,]", re.MULTILINE)

Row = tuple[int, list[Any]]
# The line on which each row starts, and the rows: as lists of cells, or packed.
Block = tuple[Sequence[int], Any]


class ParsedNumbers(NamedTuple):
    """A text file's column of bare numbers. Their `texts` are slow to make, and seldom needed."""

    numbers: np.ndarray
    are_whole: bool
    have_point: bool
    texts: Callable[[], np.ndarray]


# An array holds the cells of a text file or a sheet, and a series those of a typed file.
StoredColumn: TypeAlias = ParsedNumbers | np.ndarray | pd.api.extensions.ExtensionArray | pd.Series


@dataclass(frozen=True)
class RawTable:
    """Columns of cells. `all_lines` has each row's line, and `kept` says which rows count."""

    columns: dict[str, StoredColumn]
    all_lines: np.ndarray
    kept: np.ndarray | slice

    @classmethod
    def of_columns(cls, columns: dict[str, StoredColumn], n_before: int, n_rows: int) -> "RawTable":
        return cls(columns, np.arange(n_before + 1, n_before + n_rows + 1), slice(None))

    @classmethod
    def joined(cls, parts: list["RawTable"]) -> "RawTable":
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
        return (stored.texts() if isinstance(stored, ParsedNumbers) else stored)[self.kept]

    def series(self, name: str) -> pd.Series:
        """Indexed by line."""
        cells = self.cells(name)
        is_object = cells.dtype.kind == "O"
        return pd.Series(cells, self.lines, object if is_object else None, name, copy=False)

    def only(self, names: Iterable[str]) -> "RawTable":
        return replace(self, columns={name: self.columns[name] for name in names})

    def where(self, kept: Any) -> "RawTable":
        """With only the rows for which `kept` is true."""
        places = np.arange(len(self.all_lines))[self.kept]
        return replace(self, kept=places[np.asarray(kept, bool)])


class CaseTest(NamedTuple):
    """How to tell that rows are cases without looking into each.

    They lie beneath the first `n_above` lines and have `width` cells. Those whose first cell is an
    `odd_start` must pass `is_case`.
    """

    n_above: int
    width: int
    odd_start: re.Pattern[str]
    is_case: Callable[[list[Any]], bool]


class RawRows(Protocol):
    """The rows of a text file or a sheet, among which the table has yet to be found."""

    def blocks(self, n_rows: int, plain: CaseTest | None = None) -> Iterator[Block]:
        """From the top. A block of `plain` rows may come packed, as bytes."""

    def packed(self, rows: list[list[Any]]) -> Any:
        """Cases, in the form in which they wait for `columns`."""

    def columns(self, parts: list[Any]) -> list[StoredColumn]: ...


@dataclass(frozen=True)
class ExpectedTable:
    """What is known of a table before it is found in its file.

    `names` help to find the header. `trained` has a model's columns, by the `key` of each name.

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


def cells_as_names(row: list[Any], width: int) -> list[str]:
    """Exactly `width` cells, as names would be spelt."""
    texts = [" ".join(clean(c if isinstance(c, str) else as_text(c)).split()) for c in row]
    return (texts + [""] * width)[:width]


class FormattedNumber(float):
    """A number in a sheet, with the `text` that its format shows. 70% has the value 0.7."""

    text: str

    @classmethod
    def of(cls, value: float, text: str) -> "FormattedNumber":
        cell = cls(value)
        cell.text = text
        return cell


@dataclass(frozen=True)
class UncomputedFormula:
    """A formula whose result the workbook does not hold. `place` is such as B7."""

    place: str

    def error(self, column: str) -> RungError:
        return RungError(
            f"Cell {self.place}, in column {column!r}, has a formula but not its result. Open the "
            "workbook in a spreadsheet program and save it, which stores the results."
        )


def as_seen(cell: Any) -> str:
    """The cell as its program shows it."""
    if isinstance(cell, FormattedNumber):
        return cell.text
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time() and not cell.tzinfo:
        return as_text(cell.date())
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(abs(cell).total_seconds(), 60)
        clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".rstrip("0").rstrip(
            "."
        )
        return "-" * (cell.days < 0) + clock
    return as_text(cell)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not clean(cell))


def is_number(cell: Any) -> bool:
    if not isinstance(cell, str):
        return isinstance(cell, int | float | Decimal)
    text = clean(cell)
    return bool(parse_number(text, ".") or ("," in text or "." in text) and parse_number(text, ","))


def value_of(cell: Any, decimal: str, stored_sign: str = "") -> tuple[float, str]:
    """As `parse_amount`, for any cell. One that holds a number has the `stored_sign`."""
    if isinstance(cell, str):
        return parse_amount(clean(cell), decimal)
    return (float(cell), stored_sign) if is_number(cell) else (float("nan"), "")


def in_either_mark(cell: Any) -> set[float]:
    """The values that a cell may have, whichever is the decimal mark. A percentage has none."""
    if not isinstance(cell, str):
        return {float(cell)} if is_number(cell) and not isinstance(cell, bool) else set()
    return {found[0] for mark in ".," if (found := parse_number(cell, mark)) and found[1] != "%"}


def marks_by_column(
    groups: Sequence[Sequence[str]], names: Collection[str], notes: Notes
) -> dict[str | None, list[str]]:
    """The marks of `--missing`, by the `key` of their column, or under None if they are for all."""
    keys = set(map(key, names))
    found: dict[str | None, list[str]] = {}
    for group in groups:
        column = None
        for item in group:
            splits = [(item[:at], item[at + 1 :]) for at, c in enumerate(item) if c == "=" and at]
            if named := [(key(name), mark) for name, mark in splits if key(name) in keys]:
                column, item = named[-1]
            elif splits and re.match(r"\w", item):
                notes.add(
                    f"{option('missing', item)} names no column, so all of it was taken as a mark. "
                    "Check its spelling."
                )
                found.setdefault(None, []).append(item)
                column = splits[0][0]  # The marks that follow must not be taken as for all.
                continue
            found.setdefault(column, []).append(item)
    return found


def all_marks(groups: Sequence[Sequence[str]]) -> set[str]:
    """Every mark of `--missing`, for use before the columns are known."""
    return {key(text) for group in groups for item in group for text in (item, item.split("=")[-1])}


@dataclass(frozen=True)
class MissingMarks:
    """`texts` are in lower case. Numbers and dates also match any other way to write them."""

    texts: frozenset[str]

    @classmethod
    @lru_cache(maxsize=64)
    def of(cls, *texts: str) -> "MissingMarks":
        return cls(frozenset(clean(text).lower() for text in texts))

    @cached_property
    def values(self) -> set[str]:
        """The `value_key` of those that are the same under either decimal mark, unlike 9.999."""
        readings = (in_either_mark(TRUTHS.get(text, text)) for text in self.texts)
        return {value_key(as_text(min(each))) or "" for each in readings if len(each) == 1}

    def numbers(self, decimal: str) -> list[float]:
        return [value for text in self.texts if (value := _number(text, decimal)) is not None]

    def dates(self, order: str) -> np.ndarray:
        return np.array([date for text in self.texts if (date := _date(text, order))], "M8[us]")

    def to_remember(self, decimal: str, order: str) -> tuple[str, ...]:
        """With each number and date written so that it means the same in any file."""
        found = set()
        for text in self.texts:
            if (value := _number(text, decimal)) is not None:
                text = as_text(value)
                text += "0" * (len(in_either_mark(text)) > 1)
            elif date := _date(text, order):
                text = as_seen(date)
            found.add(text)
        return tuple(sorted(found))


def _number(text: str, decimal: str) -> float | None:
    if not (values := in_either_mark(TRUTHS.get(text, text))):
        return None
    found = parse_number(text, decimal or ".")
    return found[0] if found else values.pop()


def _date(text: str, order: str) -> datetime.datetime | None:
    found = parse_date(text.upper())
    month_first = order == "month-first"
    return None if found.short_year else found.in_utc(month_first) or found.in_utc(not month_first)
