"""The files of SPSS, Stata and SAS, through pyreadstat."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import count
from math import ceil, floor
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from rung.errors import RungError
from rung.reading.declared import Declared, check_size, no_rows
from rung.reading.notes import Notes
from rung.reading.raw import Raw
from rung.tables.text import as_text, clean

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
_MOST_CODES = 30


def kind_of(start: bytes) -> str | None:
    return next((kind for kind, pattern in _STARTS.items() if pattern.match(start)), None)


class Statistical:
    """A file of that `kind` at `path`, which messages call `name`."""

    def __init__(self, path: Path, name: str, kind: str, whole: bool, encoding: str | None) -> None:
        self.path, self.name, self.kind, self.whole = path, name, kind, whole
        self.options = {"encoding": encoding} if encoding and kind != "por" else {}
        self.repeats: dict[str, str] = {}
        self.ranged: list[str] = []
        _, about = self._read(metadataonly=True, **self._for_labels())
        self.names, self.n_rows = list(about.column_names), max(about.number_rows or 0, 0)
        check_size(name, self.n_rows * whole, len(self.names))
        self.declared = Declared(typed=True)
        for column in self.names:
            self._declare(column, about)

    def chunks(self, n_cells: int, notes: Notes) -> Iterator[Raw]:
        size = max(100, _LARGER_BY * n_cells // max(len(self.names), 1))
        size = max(size, self.n_rows) if self.whole else size
        for done in count(0, size):
            rows = {"row_offset": done, "row_limit": size}
            frame, _ = self._read(**rows)
            if len(frame):
                check_size(self.name, (done + len(frame)) * self.whole, len(self.names))
                frame = frame.assign(**self._durations(frame, rows))
                if self.whole and self.ranged:
                    self._declare_codes_in_use(frame, rows)
                texts = {name: object for name, kind in frame.dtypes.items() if kind.kind == "O"}
                yield Raw.of_columns(dict(frame.astype(texts).items()), done, len(frame))
            elif not done:
                raise no_rows(self.name)
            if len(frame) < size or done + len(frame) == self.n_rows:
                return

    def _durations(self, frame: pd.DataFrame, rows: dict[str, int]) -> dict[str, pd.Series]:
        """pyreadstat makes these times of day, which would turn 30 hours into 6."""
        times = [name for name in frame if infer_dtype(frame[name]) == "time"]
        if not times or self.kind == "dta":
            return {}
        seconds, _ = self._read(usecols=times, disable_datetime_conversion=True, **rows)
        return {
            name: pd.to_timedelta(seconds[name].astype(float), "s").dt.round("us") for name in times
        }

    def _declare_codes_in_use(self, frame: pd.DataFrame, rows: dict[str, int]) -> None:
        """A model remembers single codes, so those that lie in a range are looked up."""
        stored, _ = self._read(usecols=self.ranged, user_missing=True, **rows)
        for name in self.ranged:
            codes = stored[name][frame[name].isna()].value_counts().index[:_MOST_CODES]
            self.declared.missing.setdefault(name, []).extend(map(as_text, codes))

    def _for_labels(self) -> dict[str, Any]:
        """SPSS tells its missing values only if asked to keep them. SAS keeps labels apart."""
        if self.kind == "sav":
            return {"user_missing": True}
        beside = (self.path.with_suffix(".sas7bcat"), self.path.with_name("formats.sas7bcat"))
        catalogue = next(filter(Path.is_file, beside), None) if self.kind == "sas7bdat" else None
        return {"catalog_file": str(catalogue)} if catalogue else {}

    def _declare(self, column: str, about: Any) -> None:
        ranges = [(each["lo"], each["hi"]) for each in about.missing_ranges.get(column, ())]
        is_text = about.readstat_variable_types.get(column) == "string"
        # A label for a letter, in a column of numbers, is that of a missing value such as .a.
        labels = {
            code: clean(label) or as_text(code)
            for code, label in about.variable_value_labels.get(column, {}).items()
            if isinstance(code, str) == is_text and code == code
        }
        gaps = [code for code in labels if any(low <= code <= high for low, high in ranges)]
        marks = [*(low for low, high in ranges if low == high), *gaps, *map(labels.get, gaps)]
        for low, high in ranges:
            if low != high and not is_text:
                self.ranged.append(column)
                marks += range(ceil(low), floor(high) + 1) if high - low < _MOST_CODES else ()
        if marks:
            self.declared.missing[column] = list(dict.fromkeys(map(as_text, marks)))
        labels = {code: labels[code] for code in sorted(labels) if code not in gaps}
        uses = Counter(labels.values())
        if labels:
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
            frame, about = read(str(self.path), **self.options, **options)
        except MemoryError:
            raise
        except Exception as error:  # Not every version makes its own exceptions public.
            raise RungError(
                f"{self.name} cannot be read ({str(error)[:100]}). Save it again without a "
                "password, or name the encoding of its text with --encoding."
            ) from None
        return frame, about
