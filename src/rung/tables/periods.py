"""Reading a column that says when each row is from, and gathering its times into periods."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from rung.errors import RungError, cure, listed
from rung.tables.frames import as_series, check_length
from rung.tables.quantities import as_days
from rung.tables.schema import learn_column
from rung.tables.spellings import as_text
from rung.tables.written import Written

# Quarters, halves, months and weeks, by the number in a year.
_PARTS = {"Q": 4, "H": 2, "M": 12, "W": 53}
_YEAR_AND_PART = [
    re.compile(r"(?P<year>\d{4}) (?P<unit>[QHMW]) (?P<part>\d\d?)"),
    re.compile(r"(?P<unit>[QHMW]) (?P<part>\d\d?) (?P<year>\d{4})"),
    re.compile(r"(?P<unit>[QH]) (?P<part>\d) (?P<year>\d\d)"),
    re.compile(r"(?P<year>\d\d) (?P<unit>[QH]) (?P<part>\d)"),
    re.compile(r"(?P<part>\d) (?P<unit>[QH]) (?P<year>\d\d|\d{4})"),
]
_MONTHS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B")

_FEWEST = 4
_MOST = 24
_CALENDAR = ("D", "M", "Q", "Y")


def time_order(time: Any, kept: np.ndarray) -> np.ndarray:
    """Numbers that rise with the times of the rows that are `kept`."""
    return read_times(time, kept)[1]


def read_times(time: Any, kept: np.ndarray) -> tuple[pd.Series, np.ndarray, bool]:
    """The times as given, their `time_order`, and whether that counts days since 1970."""
    values = as_series(time, "time")
    check_length(len(kept), len(values), "time")
    name = values.name if isinstance(values.name, str) and values.name else "time"
    if (gaps := values.isna().to_numpy() & kept).any():
        raise RungError(
            f"Row {gaps.argmax() + 1} has no {name!r}, so it cannot be placed in time. Fill it in, "
            "or leave such rows out."
        )
    given = values = values[kept]
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    column = learn_column(name, values, Written())
    if column.kind == "category" and not column.ordered:
        starts = _starts_of_periods(column.categories)
        if unknown := [text for text, start in starts.items() if start is None]:
            ordering = cure("an ordered categorical", f"list them in order: --order {name}=A,B,C")
            raise RungError(
                f"{name!r} has the text {listed(unknown[:1])}, whose place in time is not known. "
                f"Give dates, numbers such as years, or {ordering}."
            )
        days = as_days(pd.Series(list(starts.values())), name)
        return given, days[column.encode(values)[0].astype(int)], True
    times = column.encode(values)[0]
    if column.kind == "number" and _are_years_and_months(times):
        raise RungError(
            f"{name!r} seems to hold a year, a point and a month, and as a number 2020.11 comes "
            "before 2020.2. Write it as 2020-11, or give dates."
        )
    return given, times, column.kind == "date"


def _are_years_and_months(times: np.ndarray) -> bool:
    hundredths = set(np.round(times % 1 * 100, 6).tolist())
    early = set(range(20, 100, 10))
    late = {11, 12}
    return hundredths <= {10, *early, *late} and bool(hundredths & early and hundredths & late)


def _starts_of_periods(texts: Sequence[str]) -> dict[str, datetime | None]:
    """Of such as 2018 Q1 and Feb-2018. None for text that may not sort as it reads."""
    spans = [re.fullmatch(r"(?:FY ?)?([12]\d{3})[-/–](?:\d\d)?(\d\d)", text) for text in texts]
    if all(span and (int(span[1]) + 1) % 100 == int(span[2]) for span in spans):  # As 2018-19.
        return {span[0]: datetime(int(span[1]), 1, 1) for span in spans if span}
    starts = {text: _start(text) for text in texts}
    if any(starts.values()):
        return starts
    # A spreadsheet shows months as Feb-18. Were those days of a month, they would lie years apart.
    starts = {text: _start(text, ("%b %y",)) for text in texts}
    months = sorted(12 * start.year + start.month for start in starts.values() if start)
    return starts if len(months) > 1 and np.median(np.diff(months)) <= 3 else dict.fromkeys(texts)


def _start(text: str, formats: Sequence[str] = _MONTHS) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text).replace(tzinfo=None)
    words = " ".join(re.findall(r"\d+|[^\W\d_]+", text.upper().replace("FY", "")))
    words = words.replace("SEPT ", "SEP ")
    if found := next(filter(None, (each.fullmatch(words) for each in _YEAR_AND_PART)), None):
        year = int(found["year"])
        n_parts = _PARTS[found["unit"]]
        part = int(found["part"]) - 1
        year += 0 if len(found["year"]) == 4 else 2000 if year < 70 else 1900
        if not (year and 0 <= part < n_parts):
            return None
        if found["unit"] == "W":
            return datetime.fromisocalendar(year, 1, 1) + timedelta(weeks=part)
        return datetime(year, 1 + 12 // n_parts * part, 1)
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(words, each)
    return None


@dataclass(frozen=True)
class Timeline:
    """`moment` numbers each row's time from 0, the earliest.

    `written` has each moment as the user gave it, and `dates` has it as a date, if it is one.
    """

    moment: np.ndarray
    written: pd.Series
    dates: pd.DatetimeIndex | None

    @classmethod
    def of(cls, time: Any, kept: np.ndarray) -> "Timeline":
        """Of the rows that are `kept`."""
        values, order, dated = read_times(time, kept)
        distinct, first, moment = np.unique(order, return_index=True, return_inverse=True)
        dates = pd.DatetimeIndex((distinct * 86_400).round().astype("M8[s]")) if dated else None
        return cls(moment, values.iloc[first], dates)

    def periods(self, moment: np.ndarray) -> "Periods":
        """For cases at these moments: each moment if they are few, or else the finest calendar
        unit of which there are few. Failing that, each period has a like number of units.
        """
        moments, place = np.unique(moment, return_inverse=True)
        written = pd.Index(self.written.iloc[moments])
        units = written
        for frequency in _CALENDAR if self.dates is not None else ():
            assert self.dates is not None
            coarser = self.dates[moments].to_period(frequency)
            if units.nunique() > _MOST and coarser.nunique() >= _FEWEST:
                units = coarser
        unit = pd.factorize(units)[0]
        step = -(-(unit[-1] + 1) // _MOST)
        # Counted from the end, so that any short period is the first.
        from_end = (unit[-1] - unit) // step
        starts = np.flatnonzero(np.diff(from_end, prepend=from_end[0] + 1))
        return Periods(place, np.append(starts, len(moments)), units, written)


@dataclass(frozen=True)
class Periods:
    """`moment` numbers each case's time from 0. A period runs from one of `edges` to the next.

    `units` has each moment's calendar unit, and `written` has it as the user gave it.
    """

    moment: np.ndarray
    edges: np.ndarray
    units: pd.Index
    written: pd.Index

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Each period's first moment, and the one after its last."""
        return list(zip(self.edges[:-1].tolist(), self.edges[1:].tolist(), strict=True))

    def within(self, start: int, stop: int) -> np.ndarray:
        """Which cases lie in these moments."""
        return (start <= self.moment) & (self.moment < stop)

    def name(self, start: int, stop: int) -> str:
        names = self.units if start in self.edges else self.written
        return " to ".join(dict.fromkeys(_in_words(names[each]) for each in (start, stop - 1)))


def _in_words(time: Any) -> str:
    if isinstance(time, pd.Timestamp):
        return time.tz_localize(None).isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return as_text(round(time, 4) if isinstance(time, float) else time)
