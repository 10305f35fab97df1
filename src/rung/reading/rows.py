"""The rows of a text file or a sheet, and what is known of the table before it is found."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rung.reading.cells import FILLERS, MISSING_MARKS, as_seen, is_blank, is_number
from rung.tables.column import Column
from rung.tables.no_answers import is_no_answer
from rung.tables.text import as_text, clean, key, label_key

Row = tuple[int, list[Any]]
# Rows, with the line on which each starts.
Block = tuple[Sequence[int], list[list[Any]]]
# Reads from the top, in blocks of so many rows.
Blocks = Callable[[int], Iterator[Block]]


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
            return label_key(as_seen(cell)) in map(label_key, column.categories)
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
