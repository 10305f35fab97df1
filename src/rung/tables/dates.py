"""The parts of a date, a time stamp or a duration. dateutil and pandas read all that is plain."""

import datetime
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pandas as pd
from dateutil import parser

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


class Moment(NamedTuple):
    """`year` is as written. If `mark` is not empty, the month and the day may be the other way.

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


NO_MOMENT = Moment(0, 0, 0)


def moment(text: str) -> Moment:
    stamp = _STAMP.fullmatch(text if text.isascii() else unicodedata.normalize("NFKC", text))
    if not stamp or not (day := _day(stamp[1])):
        return NO_MOMENT
    clock = _clock(stamp[2]) if stamp[2] else (0.0, "")
    return Moment(*day, *clock) if clock else NO_MOMENT


@lru_cache(maxsize=256)
def zone_called(name: str) -> ZoneInfo | None:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    return None


def duration(text: str) -> float | None:
    """In seconds, for such as 1:30, 36:00:05, 2:15 PM and 1 days 02:00:00."""
    text = unicodedata.normalize("NFKC", text[:60])
    with suppress(ValueError):
        if _DURATION.fullmatch(text):
            whole = text.replace(",", "." if "day" not in text else "")
            return pd.Timedelta(whole + ":00" * (text.count(":") == 1)).total_seconds()
    clock = re.fullmatch(r"(?i)\d\d?:[\d:.,]+ ?[ap]\.?m\.?", text) and _clock(text)
    return clock[0] if clock else None


@lru_cache(maxsize=2**16)
def _day(text: str) -> tuple[int, int, int, bool, str] | None:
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
    """As the last two fields of a `Moment`."""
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
