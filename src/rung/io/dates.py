"""A column as dates, or as durations and times of day."""

import datetime
import re
from contextlib import suppress
from itertools import filterfalse
from typing import Any

import numpy as np

from rung.errors import RungError, option
from rung.io import cells
from rung.io.columns import Cells, Kind
from rung.io.conventions import fullest
from rung.tables.column import Column
from rung.tables.dates import NO_MOMENT, duration, moment, zone_called
from rung.tables.values import as_duration

_ORDERS = ("day-first", "month-first")
_NO_DATE = np.datetime64("NaT", "us")
_SERIAL_ZERO = np.datetime64("1899-12-30", "us")
_ISO_LINES = re.compile(r"(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?Z?)?\n)*+")
# As in spreadsheets.
_USUAL_FIRST_YEAR = 1930


def looks_dated(value: Any) -> bool:
    return moment(_text(value)) != NO_MOMENT


class Dates(Kind):
    """`readings` are the moments in UTC, or NaT, under each order that reads most values."""

    def __init__(self, column: Cells, trained: Column | None = None) -> None:
        self.column = column
        self.trained = trained
        self.context = column.context
        self.name, self.remembered = column.name, column.remembered
        self.marks: set[str] = set()
        self.remarks: list[tuple[str, str]] = []
        fixed = self.context.options.dates or self.context.dates.by_column.get(self.name)
        self.readings = self._plain() or self._best([fixed] if fixed else list(_ORDERS))
        first, *others = self.readings.values()
        self.read = ~np.isnat(first)
        self.in_doubt = bool(others) and not np.array_equal(first, others[0], equal_nan=True)
        self.dotted = self.marks == {"."}

    def show(self) -> None:
        """Tells the context of an order that the column proves."""
        if self.marks and len(self.readings) == 1 and self.read.any():
            order = next(iter(self.readings))
            proofs = self.context.dates
            if self.dotted:  # These may have the day first among others that do not.
                proofs.by_column.setdefault(self.name, order)
            else:
                proofs.add(self.name, order, self.remembered.dates)

    @property
    def unproven(self) -> bool:
        return self.in_doubt and self.name not in self.context.dates.by_column

    def values(self) -> np.ndarray:
        context = self.context
        order = self._order() if self.in_doubt else next(iter(self.readings))
        values = self.readings[order]
        if self.marks and (self.in_doubt or len(self.readings) == 1):
            context.learn(self.name, dates=order, dotted=self.dotted)
            if not context.options.dates and (order, self.dotted) != ("day-first", True):
                context.notes.on_column("Dates in", self.name, f"were read {order}.")
        elif context.options.dates:
            context.learn(self.name, dates=context.options.dates)
        for before, after in self.remarks:
            context.notes.on_column(before, self.name, after)
        forms = context.forms.setdefault(self.name, set())
        if self.trained and not self.read.any() and "dates" not in forms and len(values):
            values = self._serial()
        elif self.read.any():
            forms.add("dates")
        kind = f"a date ({order})" if self.marks and len(self.readings) == 1 else "a date"
        self.column.check(np.isnat(values), kind, self.trained is not None)
        values = np.where(np.isin(values, self.column.marks.dates(order)), _NO_DATE, values)
        return self.column.spread(values, _NO_DATE)

    def _plain(self) -> dict[str, np.ndarray] | None:
        """The quick way, for ISO 8601."""
        if (text := self.column.joined) and _ISO_LINES.fullmatch(text + "\n"):
            with suppress(ValueError):
                return {_ORDERS[0]: np.array(text.replace("Z", "").split("\n"), "M8[us]")}
        return None

    def _best(self, orders: list[str]) -> dict[str, np.ndarray]:
        moments = [moment(_text(value)) for value in self.column.values]
        self.marks = {each.mark for each in moments} - {""}
        if short := [each.year for each in moments if each.short_year]:
            first = _first_year(np.array(short), self.trained)
            moments = [
                m._replace(year=first + (m.year - first) % 100) if m.short_year else m
                for m in moments
            ]
            self.remarks.append(("Two-digit years in", f"were read as {first} to {first + 99}."))
        for name in filterfalse(zone_called, sorted({each.zone for each in moments} - {""})):
            remark = f"The time zone {name!r} is unknown or ambiguous, so times in"
            self.remarks.append((remark, "were taken as written."))
        readings = {
            order: np.array([each.in_utc(order == "month-first") for each in moments], "M8[us]")
            for order in (orders if self.marks else orders[:1])
        }
        return {order: readings[order] for order in fullest(readings)}

    def _order(self) -> str:
        """For dates such as 01/02/2024: the column's proof, the file's, or the model's memory."""
        proofs = self.context.dates
        if self.name in proofs.by_column:
            return proofs.by_column[self.name]
        known = self.remembered.dates if self.remembered.dotted == self.dotted else ""
        if self.dotted:
            return known or "day-first"
        shown = proofs.of_file(known) or {known} - {""}
        if len(shown) == 1:
            return shown.pop()
        first, second = self.readings.values()
        where = self.column.place(int(np.argmax((first != second) & ~np.isnat(first))))
        raise RungError(
            f"{where} has the day or the month first. "
            f"Say which: {option('dates', 'day-first')} or {option('dates', 'month-first')}."
        )

    def _serial(self) -> np.ndarray:
        days = np.array([min(cells.in_either_mark(v), default=np.nan) for v in self.column.values])
        microseconds = np.where((days > 366) & (days < 110_000), days * 864e8, np.nan)
        if not np.isnan(days).all():
            self._check_from_a_sheet(days)
            self.context.notes.on_column("Numbers in", self.name, "were read as a sheet's dates.")
        return _SERIAL_ZERO + microseconds.round().astype("m8[us]")

    def _check_from_a_sheet(self, days: np.ndarray) -> None:
        """Stata and SAS count days from 1960, and R from 1970. Training shows which is meant."""
        assert self.trained is not None
        dates = np.nanmedian(days) + np.array([-25_569, -3653, 0])
        off = np.abs(dates - np.clip(dates, *self.trained.span))
        if self.context.declared.typed or off.argmin():
            raise RungError(
                f"{self.column.place(int(np.argmax(~np.isnan(days))))} is a number where training "
                "had dates, and the day that it counts from is not known. Give the column as dates."
            )


class Durations(Kind):
    """A time of day is the time since midnight."""

    def __init__(self, column: Cells, trained: Column | None = None) -> None:
        self.column, self.trained = column, trained
        self.seconds = np.array([seconds_in(value) for value in column.values], float)
        self.read = ~np.isnan(self.seconds)

    def values(self) -> np.ndarray:
        column = self.column
        column.check(~self.read, "a time such as 1:30:00", self.trained is not None)
        texts = [v for v in column.values if isinstance(v, str) and not v[-1].isalpha()]
        if any(text.count(":") == 1 for text in texts):
            column.context.notes.on_column(
                "Times such as 1:30 in", column.name, "are hours and minutes."
            )
        column.context.learn(column.name, unit="duration")
        return column.spread(
            np.rint(self.seconds * 1e6).astype("m8[us]"), np.timedelta64("NaT", "us")
        )


def seconds_in(value: Any) -> float | None:
    if isinstance(value, datetime.time | datetime.timedelta):
        return as_duration(value).total_seconds()
    return duration(value) if isinstance(value, str) else None


def _text(value: Any) -> str:
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def _first_year(years: np.ndarray, trained: Column | None) -> int:
    """Of the hundred in which two-digit years lie: around those of training, if there was one."""
    if trained is not None:
        low, high = (1970 + int(day // 365.2425) for day in trained.span)
        return (low + high + 1) // 2 - 50 if high - low < 100 else min(high - 99, _USUAL_FIRST_YEAR)
    years = np.unique((years - _USUAL_FIRST_YEAR) % 100)
    gaps = np.diff(years, append=years[0] + 100)
    if gaps[-1] == gaps.max() or gaps[-1] > max(5, gaps.max() / 2):
        return _USUAL_FIRST_YEAR
    # The years run across the usual cut, so cut at their widest gap, and stay nearest to 2000.
    first = _USUAL_FIRST_YEAR + int(years[gaps.argmax() + 1])
    return first - 100 * round((first + (100 - gaps.max()) / 2 - 2000) / 100)
