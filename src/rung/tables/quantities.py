"""Numbers, dates and durations as people write them, and digits that are no numbers.

The first functions turn a frame's whole column into floats. Those after them parse one text, and
serve the reader of files too. dateutil and pandas parse the dates and times that are unambiguous.
"""

import datetime
import re
import string
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from dateutil import parser
from pandas.api import types

from rung.errors import RungError, cure, listed
from rung.tables.frames import factorized, holds_numbers, holds_times
from rung.tables.spellings import TRUTHS
from rung.tables.written import Written

MISSING_MARKS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "nat", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
DASHES = frozenset({"-", "--", "\u2013", "\u2014", "."})
# Stata's and SAS's kinds of missing value, .a to .z and ._
LETTERED_GAPS = frozenset(f".{letter}" for letter in f"{string.ascii_letters}_")
# Among labels these may mean something; among numbers or dates they can only be gaps.
FILLERS = DASHES | LETTERED_GAPS
_GAPS = MISSING_MARKS | FILLERS | {"none"}  # `astype(str)` makes a word of None.

# Ł, Ј and ฃ are the pound sign, in a file with too few letters to tell its code page by.
_CURRENCY = r"[A-Z]{0,2}[$€£ŁЈฃ¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|kr\.?|zł|Kč"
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
_CODE = re.compile(r"0\d\d|\d{16}")
_LIST = re.compile(r"[1-9]\d?(,[1-9]\d?)*")
_GRADE = re.compile(r"(10|\d)([-+]?)")

_STAMP = re.compile(r"(.{5,40}?\d)(?:(?:[T :]|, | at )(\d\d?:\d\d.{0,50}))?")
_EITHER_WAY = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)", re.ASCII)
# dateutil would find a date in almost anything, so it gets only these.
_ONE_WAY = re.compile(r"\d{4}([-/.])\w+\1\d\d?|.*[A-Za-z]{3}.*\d\d")
_ZONE = re.compile(r" ?[\[(]?(?!M$|[AP]M$)([A-Z]{1,5}|[A-Z][A-Za-z]+(?:/[\w+-]+)+)[\])]?$")
_ISO_CLOCK = re.compile(r"\d\d:[\d:.]+([-+]\d\d(:?\d\d)?)?")
_DURATION = re.compile(r"(-?\d{1,5} days?,? \+?)?-?\d{1,6}(:[0-5]\d){1,2}([.,]\d+)?|PT\d+H.*S")
# Hours ahead of UTC. Names with several meanings, such as CST and IST, are left out.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2} | {
    **{"EET": 2, "EEST": 3, "MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10},
    **{"AEDT": 11, "NZST": 12, "NZDT": 13, "EDT": -4, "EST": -5, "MDT": -6, "MST": -7},
    **{"PDT": -7, "PST": -8, "AKDT": -8, "AKST": -9, "HST": -10},
}
_DEFAULTS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 2))


class Quantities(NamedTuple):
    """Texts as numbers or days. Gaps are NaN, and so are the texts that are `unread`."""

    values: np.ndarray
    unread: np.ndarray
    written: Written


def as_labels_by() -> str:
    """For messages: how a user keeps a column's text as labels, whatever it holds."""
    return cure('astype("category")', "--text")


def is_gap(text: str) -> bool:
    """Whether, in a column of numbers or dates, this text stands for a missing value."""
    return text.strip().lower() in _GAPS


def as_numbers(values: pd.Series, name: str, written: Written) -> np.ndarray:
    if holds_times(values):
        if values.dtype == object:
            values = pd.to_timedelta(values.map(as_duration, na_action="ignore"))
        values = values / pd.Timedelta(days=1)
    if values.dtype.kind in "biuf":
        if isinstance(values.dtype, np.dtype):  # Far quicker, where there can be no pandas.NA.
            return values.to_numpy(dtype=float)
        return values.to_numpy(dtype=float, na_value=np.nan)
    if holds_numbers(values):
        return values.astype(object).to_numpy(dtype=float, na_value=np.nan)
    codes, texts = factorized(values, name)
    # Only a model that was fitted on percentages knows their scale.
    found = numbers_in(texts, name, replace(written, unit=written.unit or "plain"))
    _check_read(values, np.append(found.unread, False)[codes], name, "a number")
    return np.append(found.values, np.nan)[codes]


def numbers_in(texts: Sequence[str], name: str, written: Written) -> Quantities:
    """As a file's numbers are read. `written` says how training wrote them, if that is known."""
    texts = [text.strip() for text in texts]
    marks = ".," if written.decimal == "," or "," in "".join(texts) else "."
    readings = {mark: _under(mark, texts, written) for mark in marks}
    fewest = min(reading.unread.sum() for reading in readings.values())
    best = {mark: each for mark, each in readings.items() if each.unread.sum() == fewest}
    first, *others = best.values()
    differ = np.abs(np.nan_to_num(first.values) - np.nan_to_num(others[0].values)) if others else 0
    if not np.any(differ):
        return first
    # Where prices have these signs, a comma marks thousands.
    if not (written.decimal or fewest or set("$£¥₹") & set("".join(texts))):
        raise RungError(
            f"Column {name!r} has {listed([texts[np.flatnonzero(differ)[0]]])}, whose comma may "
            "mark decimals or thousands. Convert it to numbers or, if these are labels, with "
            f"{as_labels_by()}."
        )
    return best[written.decimal or "."]


def _under(mark: str, texts: list[str], written: Written) -> Quantities:
    # `float` alone is far quicker, but it would also take 1_000.
    if mark == "." and written.unit != "duration" and "_" not in (joined := "".join(texts)):
        with suppress(ValueError):
            values = np.fromiter(map(float, texts), float, len(texts))
            known = replace(written, decimal="." if "." in joined else written.decimal)
            return Quantities(values, np.zeros(len(texts), bool), known)
    pairs = [_amount_or_time(text, mark) for text in texts]
    signs = {sign for value, sign in pairs if value == value and value}
    unit = written.unit or ("percent" if "%" in signs else "duration" if ":" in signs else "")
    # A bare number goes with a currency, or with the unit of training.
    allowed = {"percent": {"%"}, "duration": {":"}}.get(unit, set(sorted(signs - {*"%:", ""})[:1]))
    allowed |= {""} if written.unit or not unit else set()
    values = np.array([v if sign in allowed or not v else np.nan for v, sign in pairs], float)
    unread = np.isnan(values) & ~np.array(list(map(is_gap, texts)), bool)
    decimal = mark if set(".,") & set("".join(texts)) else written.decimal
    return Quantities(values, unread, replace(written, decimal=decimal, unit=unit))


def _amount_or_time(text: str, mark: str) -> tuple[float, str]:
    """With ":" as the sign of a time, which is counted in days."""
    if text.count(":") == 2 and (seconds := parse_duration(text)) is not None:
        return seconds / 86_400, ":"
    return (TRUTHS[text.lower()], "") if text.lower() in TRUTHS else parse_amount(text, mark)


def as_duration(time: datetime.time | datetime.timedelta) -> datetime.timedelta:
    """A time of day is the time since midnight."""
    if isinstance(time, datetime.time):
        return datetime.timedelta(
            hours=time.hour, minutes=time.minute, seconds=time.second, microseconds=time.microsecond
        )
    return time


def as_days(values: pd.Series, name: str) -> np.ndarray:
    days, unread, _ = days_in(values, Written())
    _check_read(values, unread, name, "a date")
    return days


def days_in(values: pd.Series, written: Written) -> Quantities:
    """The dates as days since 1970. Text must be a date that can be read only one way."""
    unread = np.zeros(len(values), bool)
    dates = values
    if not types.is_datetime64_dtype(values.dtype):
        dates = pd.to_datetime(values, errors="coerce", utc=True, format="ISO8601")
        unread = np.array(dates.isna() & values.notna())
        dates = dates.dt.tz_localize(None)
    times = np.array(dates.to_numpy("M8[ms]"))
    for place in np.flatnonzero(unread):  # Before version 3, pandas ends at the year 2262.
        found = parse_date(text := str(values.iloc[place]).strip())
        times[place] = None if found.mark or found.short_year else found.in_utc()
        unread[place] = np.isnat(times[place]) and not is_gap(text)
    return Quantities((times - np.datetime64(0, "ms")) / np.timedelta64(1, "D"), unread, written)


def _check_read(values: pd.Series, unread: np.ndarray, name: str, kind: str) -> None:
    if unread.any():
        row = int(unread.argmax())
        raise RungError(
            f"Column {name!r} must hold {kind}, as in training, but row {row + 1} has "
            f"{listed([values.iloc[row]])}. Correct it, or leave it empty to mark it as missing."
        )


def parse_number(text: str, decimal: str) -> tuple[float, str] | None:
    """The value of `text` with this decimal mark, and its percent or currency sign, if any."""
    if len(text) > 60:
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(str.maketrans("−–’", "--'"))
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


def parse_amount(text: str, decimal: str) -> tuple[float, str]:
    """As `parse_number`, but 5% is 0.05, and what is no number is NaN."""
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return np.inf, ""
    value, sign = parse_number(text, decimal) or (np.nan, "")
    return float(f"{value / 100:.15g}") if sign == "%" else value, sign


def are_mistakes(unread: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the `unread` among a column's distinct values are too few to make them all labels."""
    n_unread = unread.sum()
    share = 1 - counts[unread].sum() / counts.sum()
    few = n_unread <= max(3, len(unread) / 10)
    stray = counts[unread].sum() == 1 or len(unread) - n_unread > 10
    return bool(share >= 0.95 or (few and stray and share >= 0.7))


def are_codes(texts: Sequence[str]) -> bool:
    """Whether digits are names: 007, or more of them than a float can tell apart."""
    return all(text.isdigit() or text in DASHES for text in texts) and any(map(_CODE.match, texts))


def are_grades(texts: Sequence[str]) -> bool:
    """Such as 1, 1-, 2+ and 2, in which a last minus sign is not an accountant's."""
    grades = [_GRADE.fullmatch(text) for text in texts[:41] if text not in FILLERS]
    bare = {grade[1] for grade in grades if grade and not grade[2]}
    return all(grades) and any(grade and grade[2] and grade[1] in bare for grade in grades)


def are_lists(texts: Sequence[str], fewest: int = 3) -> bool:
    """The codes of ticked choices, of which some row has the `fewest`. Two could be one number."""
    most = 0
    for text in texts:
        codes = list(map(int, text.split(","))) if _LIST.fullmatch(text) else []
        if not codes or codes != sorted(set(codes)):
            return False
        most = max(most, len(codes))
    return most >= fewest


class DateParts(NamedTuple):
    """A date as it was written. `mark` separates the parts of one such as 01/02/2024, whose month
    and day may be the other way round. It is empty for any other.

    `seconds` are from that day's midnight in UTC or, if there is a `zone`, in that zone.
    """

    year: int
    month: int
    day: int
    short_year: bool = False
    mark: str = ""
    seconds: float = 0.0
    zone: str = ""

    def in_utc(self, month_first: bool = False) -> datetime.datetime | None:
        """None if there is no such day. In an unknown zone, the time stays as it is written."""
        swapped = month_first and self.mark
        month, day = (self.day, self.month) if swapped else (self.month, self.day)
        try:
            time = datetime.datetime(self.year, month, day) + datetime.timedelta(0, self.seconds)
            zone = zone_called(self.zone) if self.zone else None
            return time - (zone.utcoffset(time) or datetime.timedelta()) if zone else time
        except (ValueError, OverflowError):
            return None


NO_DATE = DateParts(0, 0, 0)


def parse_date(text: str) -> DateParts:
    stamp = _STAMP.fullmatch(text if text.isascii() else unicodedata.normalize("NFKC", text))
    if not stamp or not (day := _calendar_day(stamp[1])):
        return NO_DATE
    clock = _clock(stamp[2]) if stamp[2] else (0.0, "")
    return DateParts(*day, *clock) if clock else NO_DATE


@lru_cache(maxsize=256)
def zone_called(name: str) -> ZoneInfo | None:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    return None


def parse_duration(text: str) -> float | None:
    """The seconds in a text such as 1:30, 36:00:05, 2:15 PM and 1 days 02:00:00."""
    text = unicodedata.normalize("NFKC", text[:60])
    with suppress(ValueError):
        if _DURATION.fullmatch(text):
            whole = text.replace(",", "." if "day" not in text else "")
            return pd.Timedelta(whole + ":00" * (text.count(":") == 1)).total_seconds()
    clock = re.fullmatch(r"(?i)\d\d?:[\d:.,]+ ?[ap]\.?m\.?", text) and _clock(text)
    return clock[0] if clock else None


@lru_cache(maxsize=2**16)
def _calendar_day(text: str) -> tuple[int, int, int, bool, str] | None:
    if found := _EITHER_WAY.fullmatch(text):
        day, mark, month, year = found.groups()
        is_version = mark == "." and len(text) < 8  # Such as 1.2.10.
        return None if is_version else (int(year), int(month), int(day), len(year) == 2, mark)
    with suppress(ValueError, ArithmeticError):
        if _ONE_WAY.fullmatch(text):
            # What the text lacks is taken from the default, so two defaults show that it is whole.
            one, other = (parser.parse(text, default=each, ignoretz=True) for each in _DEFAULTS)
            short = not re.search(r"\d{4}", text)
            return (one.year, one.month, one.day, short, "") if one == other else None
    return None


@lru_cache(maxsize=2**17)
def _clock(text: str) -> tuple[float, str] | None:
    """As the last two fields of a `DateParts`."""
    found = _ZONE.search(text) if "/" in text or not text[-1].isdigit() else None
    zone = found[1] if found else ""
    # dateutil takes GMT+2 to be two hours behind, and does not know 24:00.
    text = (text[: found.start()] if found else text).replace("UTC", "").replace("GMT", "")
    text, n_days = ("00:00", 1) if text in ("24:00", "24:00:00") else (text, 0)
    try:
        if _ISO_CLOCK.fullmatch(text):  # dateutil is far slower.
            time = datetime.datetime.fromisoformat(f"2000-01-01T{text}")
        else:
            time = parser.parse(text, default=_DEFAULTS[0], tzinfos=lambda _, offset: offset)
        offset = time.utcoffset()
    except (ValueError, ArithmeticError):
        return None
    seconds = (time.replace(tzinfo=None) - _DEFAULTS[0]).total_seconds() + 86_400 * n_days
    if offset is not None:
        return seconds - offset.total_seconds(), ""
    return seconds - 3600 * _ZONES.get(zone, 0), "" if zone in _ZONES else zone
