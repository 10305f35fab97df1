"""The files of SPSS, Stata and SAS, through pyreadstat."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from math import ceil, floor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rung.errors import RungError, option
from rung.io.cells import ExpectedTable, RawTable, StoredColumn, as_seen
from rung.io.conventions import FileMetadata, Notes, check_size, no_rows
from rung.tables.no_answers import is_no_answer
from rung.tables.spellings import as_text, clean, key

_DAY = 86_400.0
_MOST_SECONDS = 1e12
_FIRST = np.datetime64("0001-01-01", "us")
_LAST = np.datetime64("10000-01-01", "us")

# How each kind of file starts, by the name of pyreadstat's function for it.
_STARTS = {
    "sav": re.compile(rb"\$FL[23]@"),
    "por": re.compile(rb".{40}ASCII SPSS PORT FILE", re.DOTALL),
    "dta": re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01"),
    "sas7bdat": re.compile(rb"\0{12}\xc2\xea\x81\x60"),
    "xport": re.compile(rb"HEADER RECORD\*{7}LIB"),
}
# Each chunk is sought from the start of the file, so they are larger than those of other files.
_LARGER_BY = 4
_MOST_ROWS_UNCOUNTED = 200_000
_MOST_CODES = 30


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
            months = 12 * years + 12 // self.in_a_year * part
            weeks = part * (self.in_a_year == 52)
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


def kind_of(start: bytes) -> str | None:
    return next((kind for kind, pattern in _STARTS.items() if pattern.match(start)), None)


class StatisticalFile:
    """A file of that `kind` at `path`, which messages call `name`."""

    def __init__(
        self, path: Path, name: str, kind: str, whole: bool, encoding: str, expected: ExpectedTable
    ) -> None:
        self.path = path
        self.name = name
        self.kind = kind
        self.whole = whole
        # Dates are left to `calendars`. SPSS tells its missing codes only if asked to keep them.
        self.options: dict[str, Any] = {"disable_datetime_conversion": True}
        self.options |= {"encoding": encoding} if encoding and kind != "por" else {}
        self.options |= {"user_missing": True} if kind == "sav" else {}
        self.repeats: dict[str, str] = {}
        self.calendars: dict[str, Calendar] = {}
        _, self.about = self._read(metadataonly=True, **self._catalogue())
        self.names = self.about.column_names
        self.n_rows = max(self.about.number_rows or 0, 0)
        check_size(name, self.n_rows * whole, len(self.names))
        self.declared = FileMetadata(typed=True)
        for column in self.names:
            # A model that was fitted on the numbers behind some dates must get those again.
            trained = expected.trained.get(key(column))
            self._declare(column, not trained or trained.kind != "number" or trained.in_days)

    def chunks(self, n_cells: int, notes: Notes) -> Iterator[RawTable]:
        size = max(100, _LARGER_BY * n_cells // max(len(self.names), 1))
        size = min(size, self.n_rows or _MOST_ROWS_UNCOUNTED)
        for done in count(0, size):
            frame, _ = self._read(row_offset=done, row_limit=size)
            if len(frame):
                check_size(self.name, (done + len(frame)) * self.whole, len(self.names))
                columns = {name: self._column(name, frame[name], done, notes) for name in frame}
                yield RawTable.of_columns(columns, done, len(frame))
            elif not done:
                raise no_rows(self.name)
            if len(frame) < size or done + len(frame) == self.n_rows:
                return

    def _column(self, name: str, values: pd.Series, n_before: int, notes: Notes) -> StoredColumn:
        for each in self.about.missing_ranges.get(name, ()):
            gaps = values.between(each["lo"], each["hi"])
            # A model remembers single codes, and not ranges.
            codes = values[gaps].value_counts().index[: _MOST_CODES * self.whole]
            self.declared.missing[name] += self._as_marks(name, codes)
            values = values.mask(gaps)
        if calendar := self.calendars.get(name):
            times = pd.Series(calendar.times(values.to_numpy(float)))
            before = f"Column {name!r} has a number that can be no date, and counts as missing, in"
            notes.on_lines(before, n_before + 1 + np.flatnonzero(times.isna() & values.notna()))
            return times
        if self.about.readstat_variable_types.get(name) == "float":
            return values.astype(np.float32)
        return values.astype(object) if values.dtype.kind == "O" else values

    def _as_marks(self, column: str, codes: Iterable[Any]) -> list[str]:
        """The codes in a column of dates are dates."""
        if calendar := self.calendars.get(column):
            times = calendar.times(np.array([c for c in codes if not isinstance(c, str)], float))
            return list(map(as_seen, times[~np.isnat(times)].tolist()))
        return list(map(as_text, codes))

    def _catalogue(self) -> dict[str, str]:
        """SAS keeps its labels in a file apart."""
        beside = (self.path.with_suffix(".sas7bcat"), self.path.with_name("formats.sas7bcat"))
        found = next(filter(Path.is_file, beside), None) if self.kind == "sas7bdat" else None
        return {"catalog_file": str(found)} if found else {}

    def _declare(self, column: str, may_be_dates: bool) -> None:
        about = self.about
        ranges = [(each["lo"], each["hi"]) for each in about.missing_ranges.get(column, ())]
        is_text = about.readstat_variable_types.get(column) == "string"
        # A label for a letter, in a column of numbers, is that of a missing value such as .a.
        labels = {
            code: clean(label) or as_text(code)
            for code, label in about.variable_value_labels.get(column, {}).items()
            if isinstance(code, str) == is_text and code == code
        }
        gaps = [code for code in labels if any(low <= code <= high for low, high in ranges)]
        calendar = calendar_of(self.kind, about.original_variable_types.get(column) or "")
        if calendar and not is_text and may_be_dates:
            self.calendars[column] = calendar
            gaps += [code for code, label in labels.items() if is_no_answer(label)]
        marks = [*(low for low, high in ranges if low == high), *gaps, *map(labels.get, gaps)]
        for low, high in () if is_text else ranges:
            marks += range(ceil(low), floor(high) + 1) if high - low < _MOST_CODES else ()
        self.declared.missing[column] = self._as_marks(column, marks)
        labels = {code: labels[code] for code in sorted(labels) if code not in gaps}
        uses = Counter(labels.values())
        if labels and column not in self.calendars:
            self.declared.labels[column] = {
                as_text(code): label if uses[label] == 1 else f"{label} ({as_text(code)})"
                for code, label in labels.items()
            }
        if about.variable_measure.get(column) == "nominal":
            self.declared.nominal.add(column)

    def _read(self, **options: Any) -> tuple[pd.DataFrame, Any]:
        try:
            import pyreadstat
        except ImportError:
            raise RungError(
                f"{self.name} is a file of SPSS, Stata or SAS, which needs pyreadstat. "
                "Install it: pip install pyreadstat."
            ) from None
        read = getattr(pyreadstat, f"read_{self.kind}")
        try:
            return read(str(self.path), **self.options, **options)
        except MemoryError:
            raise
        except Exception as error:  # Not every version makes its own exceptions public.
            raise RungError(
                f"{self.name} cannot be read ({str(error)[:100]}). Save it again without a "
                f"password, or name the encoding of its text with {option('encoding')}."
            ) from None
