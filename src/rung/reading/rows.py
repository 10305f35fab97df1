"""The rows of a text file or a sheet, and what is known of the table before it is found."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from rung.reading.cells import as_seen, is_blank, is_number
from rung.reading.raw import Stored
from rung.tables.column import Column
from rung.tables.no_answers import is_no_answer
from rung.tables.numerals import FILLERS, MISSING_MARKS
from rung.tables.spellings import by_value, value_key
from rung.tables.text import as_text, clean, key, label_key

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


class Rows(Protocol):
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
            text, known = as_seen(cell), column.categories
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
