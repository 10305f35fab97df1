"""What the text of one cell can mean."""

import datetime
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from rung.errors import RungError, option
from rung.io.notes import Notes
from rung.tables.dates import moment
from rung.tables.numerals import amount, number
from rung.tables.spellings import TRUTHS, as_text, clean, key, value_key


class Formatted(float):
    """A number in a sheet, with the `text` that its format shows. 70% has the value 0.7."""

    text: str

    @classmethod
    def of(cls, value: float, text: str) -> "Formatted":
        cell = cls(value)
        cell.text = text
        return cell


@dataclass(frozen=True)
class Uncomputed:
    """A formula whose result the workbook does not hold. `place` is such as B7."""

    place: str

    def error(self, column: str) -> RungError:
        return RungError(
            f"Cell {self.place}, in column {column!r}, has a formula but not its result. Open the "
            "workbook in a spreadsheet program and save it, which stores the results."
        )


def as_seen(cell: Any) -> str:
    """The cell as its program shows it."""
    if isinstance(cell, Formatted):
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
    return bool(number(text, ".") or ("," in text or "." in text) and number(text, ","))


def value_of(cell: Any, decimal: str, stored_sign: str = "") -> tuple[float, str]:
    """As `amount`, for any cell. One that holds a number has the `stored_sign`."""
    if isinstance(cell, str):
        return amount(clean(cell), decimal)
    return (float(cell), stored_sign) if is_number(cell) else (float("nan"), "")


def in_either_mark(cell: Any) -> set[float]:
    """The values that a cell may have, whichever is the decimal mark. A percentage has none."""
    if not isinstance(cell, str):
        return {float(cell)} if is_number(cell) and not isinstance(cell, bool) else set()
    return {found[0] for mark in ".," if (found := number(cell, mark)) and found[1] != "%"}


# --------------------------------------------------------------------------------------------------
# The marks that stand for a missing value, beyond the usual ones.


def by_column(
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


def all_texts(groups: Sequence[Sequence[str]]) -> set[str]:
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
    found = number(text, decimal or ".")
    return found[0] if found else values.pop()


def _date(text: str, order: str) -> datetime.datetime | None:
    found = moment(text.upper())
    month_first = order == "month-first"
    return None if found.short_year else found.in_utc(month_first) or found.in_utc(not month_first)
