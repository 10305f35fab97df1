"""What the text of one cell can mean."""

import datetime
import re
import string
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rung.errors import RungError
from rung.tables.text import as_text, clean

MISSING_MARKS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "nat", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
DASHES = frozenset({"-", "--", "\u2013", "\u2014", "."})
# Stata's and SAS's kinds of missing value, .a to .z and ._
LETTERED_GAPS = frozenset(f".{letter}" for letter in f"{string.ascii_letters}_")
# Among labels these may mean something; among numbers or dates they can only be gaps.
FILLERS = DASHES | LETTERED_GAPS

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|kr\.?|zł|Kč"
_NUMBER = re.compile(
    rf"(?P<a>[-+(]?) ?(?P<before>{_CURRENCY})? ?(?P<b>[-+(]?)(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)"
    rf"(?P<power>[eE][-+]?\d+)? ?(?P<after>%|{_CURRENCY})?(?P<c>[-)]?)",
    re.ASCII,
)
_GRAMMARS = {
    mark: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<group>[{other}' ])(?:\d{{2,3}}(?P=group))*\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?"
    )
    for mark, other in (".,", ",.")
}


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


def number(text: str, decimal: str) -> tuple[float, str] | None:
    """The value of `text` with this decimal mark, and its percent or currency sign, if any."""
    if len(text) > 60:
        return None
    text = unicodedata.normalize("NFKC", text).translate({0x2212: "-", 0x2013: "-", 0x2019: "'"})
    parts = _NUMBER.fullmatch(text)
    digits = parts and _GRAMMARS[decimal].fullmatch(parts["digits"])
    if not parts or not digits or (parts["before"] and parts["after"]):
        return None
    signs = parts["a"] + parts["b"] + parts["c"]
    if signs not in ("", "+", "-", "()"):
        return None
    whole = re.sub(r"\D", "", digits["whole"])
    value = float(f"0{whole}.{digits['fraction'] or 0}{parts['power'] or ''}")
    return -value if signs in ("-", "()") else value, parts["before"] or parts["after"] or ""


def is_number(cell: Any) -> bool:
    if not isinstance(cell, str):
        return isinstance(cell, int | float | Decimal)
    text = clean(cell)
    if text.isascii() and not _NUMBER.fullmatch(text[:61]):
        return False
    return bool(number(text, ".") or number(text, ","))


def in_either_mark(cell: Any) -> set[float]:
    """The values that a cell may have, whichever is the decimal mark. A percentage has none."""
    if not isinstance(cell, str):
        return {float(cell)} if is_number(cell) and not isinstance(cell, bool) else set()
    return {found[0] for mark in ".," if (found := number(cell, mark)) and found[1] != "%"}
