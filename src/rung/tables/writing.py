"""Users' text on its way to a terminal or a spreadsheet, where it must stay text."""

import re
from typing import Any

import pandas as pd

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def printable(text: str) -> str:
    """`text` with the characters that would command a terminal spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def inert(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    formula = _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return printable("'" + value if formula else value)


def to_csv(frame: pd.DataFrame, header: bool = True) -> bytes:
    """The frame in UTF-8, with eight significant digits in its numbers."""
    columns = {}
    for position, (_, values) in enumerate(frame.items()):
        if values.dtype.kind not in "biufM":
            values = values.map({value: inert(value) for value in values.dropna().unique()})
        columns[position] = values
    names = [inert(name) for name in frame.columns] if header else False
    text = pd.DataFrame(columns).to_csv(
        index=False, header=names, float_format="%.8g", lineterminator="\n"
    )
    return str(text).encode()
