"""What the text of one cell can mean."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rung.tables.text import clean

MISSING_MARKS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "nat", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# Among labels these may mean something; among numbers or dates they can only be gaps.
DASHES = frozenset({"-", "--", "\u2013", "\u2014", "."})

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
_TIME = re.compile(
    r"(?:[T ]|, )(\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?:Z| ?[-+]\d\d:?\d\d)?)$"
)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_MONTH_NAMED = re.compile(
    r"(?:(\d\d?)[- ]([A-Za-z]{3,9})\.?|([A-Za-z]{3,9})\.? (\d\d?)),?[- ](\d{4}|\d\d)"
)
SHORT_YEAR = re.compile(r"\d\d?[-/. ]\w+[-/. ]\d\d(\D|$)")
_MONTHS = "january february march april may june july august september october november december"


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
        return isinstance(cell, int | float)
    return any(number(clean(cell), mark) for mark in ".,")


def dates(texts: Sequence[str], day_first: bool, dots_day_first: bool = True) -> np.ndarray:
    """Each text as a moment in UTC, or NaT. `day_first` settles 01/02/2024."""
    iso = pd.Series([_iso(text, day_first, dots_day_first) for text in texts], dtype=object)
    style = "mixed" if iso.str.contains(r"[AaPp][Mm]", na=False).any() else "ISO8601"
    return (
        pd.to_datetime(iso, errors="coerce", utc=True, format=style)
        .dt.tz_localize(None)
        .to_numpy("M8[us]")
    )


def _iso(text: str, day_first: bool, dots_day_first: bool) -> str | None:
    time = _TIME.search(text[:60])
    text = text[: time.start()] if time else text
    if found := _YEAR_FIRST.fullmatch(text):
        year, _, month, day = found.groups()
    elif found := _YEAR_LAST.fullmatch(text):
        day, mark, month, year = found.groups()
        if mark == "." and len(year) + len(day) + len(month) < 6:  # A version, such as 1.2.10.
            return None
        day, month = (day, month) if day_first or (mark == "." and dots_day_first) else (month, day)
    elif found := _MONTH_NAMED.fullmatch(text):
        day, name, year = found[1] or found[4], (found[2] or found[3]).lower(), found[5]
        month = next((str(i) for i, m in enumerate(_MONTHS.split(), 1) if m.startswith(name)), "0")
    else:
        return None
    if len(year) == 2:
        year = ("19" if year >= "69" else "20") + year
    return f"{year}-{month:0>2}-{day:0>2}" + (f" {time[1]}" if time else "")
