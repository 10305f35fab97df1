"""Which formats of Stata, SPSS and SAS make a number a date or a duration, and how it counts."""

import re
from typing import NamedTuple

import numpy as np

_DAY = 86_400.0
_MOST_SECONDS = 1e12
_FIRST, _LAST = np.datetime64("0001-01-01", "us"), np.datetime64("10000-01-01", "us")


class Calendar(NamedTuple):
    """A number counts steps of so many `seconds` from `zero`, or `in_a_year` to the year."""

    zero: str | None  # None for a duration.
    seconds: float = 1.0
    in_a_year: int = 0

    def times(self, numbers: np.ndarray) -> np.ndarray:
        """NaT where no date can be meant."""
        seconds = numbers * self.seconds
        fits = np.abs(seconds) < _MOST_SECONDS
        fraction, whole = np.modf(np.where(fits, seconds, 0))
        times = whole.astype("m8[s]") + np.rint(fraction * 1e6).astype("m8[us]")
        if self.zero is None:
            return np.where(fits, times, np.timedelta64("NaT", "us"))
        dates = np.datetime64(self.zero, "us") + times
        if self.in_a_year:
            years, part = np.divmod(np.where(fits, numbers, 0).astype(int), self.in_a_year)
            months, weeks = 12 * years + 12 // self.in_a_year * part, part * (self.in_a_year == 52)
            dates = np.datetime64(self.zero, "M") + months.astype("m8[M]")
            dates = dates.astype("M8[us]") + weeks.astype("m8[W]")
        return np.where(
            fits & (dates >= _FIRST) & (dates < _LAST), dates, np.datetime64("NaT", "us")
        )


_STATA = {
    r"%-?t[cC][HhMSsAaPpm:._ ]*[Hh][Hh][HhMSsAaPpm:._ ]*": Calendar(None, 0.001),
    r"%-?t[cC].*": Calendar("1960", 0.001),
    r"%-?t?d.*": Calendar("1960", _DAY),
    **{
        rf"%-?t{letter}.*": Calendar("1960", 365 * _DAY / n, n)
        for letter, n in {"w": 52, "m": 12, "q": 4, "h": 2}.items()
    },
}
_SPSS = {
    r"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*": Calendar("1582-10-14"),
    r"[DM]?TIME[\d.]*": Calendar(None),
}
_SAS = {
    r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(E|B|IS)8601(D[TNXZ]|LX)|NLDATM\w*"
    r"|\w{3}DFDT)[\d.]*": Calendar("1960"),
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|JULIAN"
    r"|JULDAY|DAY|DOWNAME|WEEKDAY|WEEK[UVW]|MONNAME|MONTH|QTRR?|YEAR|(E|B|IS)8601DA|NLDATE\w*"
    r"|\w{3}DF(DD|DE|MY|WDX|WKX)|MINGUO|NENGO)[\d.]*": Calendar("1960", _DAY),
    r"(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(E|B|IS)8601(TM|TZ|LZ)|NLTIM\w*)[\d.]*": Calendar(None),
}


def calendar_of(kind: str, shown_as: str) -> Calendar | None:
    """For a `kind` of file, as pyreadstat names it, and the format of a column of numbers."""
    formats = {"dta": _STATA, "sav": _SPSS, "por": _SPSS}.get(kind, _SAS)
    shown_as = shown_as if kind == "dta" else shown_as.upper()
    return next((each for code, each in formats.items() if re.fullmatch(code, shown_as)), None)
