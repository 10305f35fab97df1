"""What the text of one cell can mean."""

import datetime
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rung.errors import RungError
from rung.tables.numerals import amount, number
from rung.tables.text import as_text, clean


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
