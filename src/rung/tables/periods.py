"""Rows' times, gathered into periods that have names."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.tables.text import as_text
from rung.tables.times import read_times

_FEWEST, _MOST = 4, 24
_CALENDAR = ("D", "M", "Q", "Y")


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
