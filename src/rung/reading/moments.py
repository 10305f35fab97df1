"""The parts of a date, a time stamp or a duration as it is written."""

import re
import unicodedata
from typing import NamedTuple

_CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?: ?([AaPp])\.?[Mm]\.?)?"
_STAMP = re.compile(
    rf"(?:[T ]|, | at ){_CLOCK}"
    r"(?: ?(?:UTC|GMT)? ?([-+])(\d\d?)(?::?(\d\d))?)?"
    r"(?: ?[\[(]?([A-Z]{1,5}|[A-Z][A-Za-z]+(?:/[\w+-]+)+)[\])]?)?$",
    re.ASCII,
)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)", re.ASCII)
_MONTH_NAMED = re.compile(
    r"(?:(\d\d?)[- ]([A-Za-z]{3,9})\.?|([A-Za-z]{3,9})\.? (\d\d?)),?[- ](\d{4}|\d\d)", re.ASCII
)
_DURATION = re.compile(
    r"(?:(-?\d{1,6}) days?,? \+?)?(-?)(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?"
    r"(?: ?([AaPp])\.?[Mm]\.?)?",
    re.ASCII,
)
_ISO_DURATION = re.compile(r"PT(\d{1,6})H(\d\d?)M(\d\d?(?:\.\d+)?)S", re.ASCII)
_MONTHS = "january february march april may june july august september october november december"
# Hours ahead of UTC. Names with several meanings, such as CST and IST, are left out.
ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2} | {
    **{"EET": 2, "EEST": 3, "MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10},
    **{"AEDT": 11, "NZST": 12, "NZDT": 13, "EDT": -4, "EST": -5, "MDT": -6, "MST": -7},
    **{"PDT": -7, "PST": -8, "AKDT": -8, "AKST": -9, "HST": -10},
}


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


NO_MOMENT = Moment(0, 0, 0)


def moment(text: str) -> Moment:
    if len(text) > 80:
        return NO_MOMENT
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    stamp = _STAMP.search(text)
    text, mark = text[: stamp.start()] if stamp else text, ""
    if found := _YEAR_FIRST.fullmatch(text):
        year, _, month, day = found.groups()
    elif found := _YEAR_LAST.fullmatch(text):
        day, mark, month, year = found.groups()
        if mark == "." and len(year) + len(day) + len(month) < 6:  # A version, such as 1.2.10.
            return NO_MOMENT
    elif found := _MONTH_NAMED.fullmatch(text):
        day, name, year = found[1] or found[4], (found[2] or found[3]).lower(), found[5]
        month = next((str(i) for i, m in enumerate(_MONTHS.split(), 1) if m.startswith(name)), "0")
    else:
        return NO_MOMENT
    date = int(year), int(month), int(day), len(year) == 2, mark
    if not stamp:
        return Moment(*date)
    hours, minutes, seconds, half, sign, hours_off, minutes_off, zone = stamp.groups("")
    time = _seconds(hours, minutes, seconds, half)
    if time is None or time > 86_400 or int(minutes) > 59:
        return NO_MOMENT
    if sign:
        return Moment(
            *date, time - int(sign + "60") * (60 * int(hours_off) + int(minutes_off or 0))
        )
    return Moment(*date, time - 3600 * ZONES.get(zone, 0), "" if zone in ZONES else zone)


def duration(text: str) -> float | None:
    """In seconds, for such as 1:30, 36:00:05, 2:15 PM and 1 days 02:00:00."""
    if iso := _ISO_DURATION.fullmatch(text[:60]):  # As OpenDocument stores those of a day or more.
        return _seconds(iso[1], iso[2], iso[3], "")
    found = _DURATION.fullmatch(unicodedata.normalize("NFKC", text[:60]))
    if not found:
        return None
    days, sign, *clock = found.groups("")
    time = _seconds(*clock)
    return None if time is None else 86_400 * int(days or 0) + (-time if sign else time)


def _seconds(hours: str, minutes: str, seconds: str, half: str) -> float | None:
    hour = int(hours)
    if half:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (half in "Pp")
    return 3600 * hour + 60 * int(minutes) + float(seconds.replace(",", ".") or 0)
