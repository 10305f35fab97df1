"""Tables as CSV, in which users' text must stay text when a spreadsheet opens it."""

import re
from typing import Any

import pandas as pd

from rung.tables.text import printable

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def inert(value: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    formula = _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return printable("'" + value if formula else value)


def to_csv(frame: pd.DataFrame, before: pd.DataFrame | None = None, header: bool = True) -> bytes:
    """The columns of `before` and then of `frame` in UTF-8, with eight significant digits."""
    columns = [pair for part in (before, frame) if part is not None for pair in part.items()]
    # pandas' own writer formats one number at a time, which takes several times as long.
    formats = ["%.8g" if values.dtype.kind == "f" else "%s" for _, values in columns]
    cells = [
        values.tolist() if values.dtype.kind in "biuf" else _fields(values) for _, values in columns
    ]
    line = ",".join(formats) + "\n"
    top = ",".join(_field(name) for name, _ in columns) + "\n" if header else ""
    return (top + "".join([line % row for row in zip(*cells, strict=True)])).encode(
        errors="replace"
    )


def _fields(values: pd.Series) -> list[str]:
    codes, distinct = pd.factorize(values)
    texts = [*map(_field, distinct), ""]
    return [texts[code] for code in codes]


def _field(value: Any) -> str:
    text = inert(str(value))
    # Where a spreadsheet splits on semicolons, an unquoted one would start a cell of its own.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\n]', text) else text
