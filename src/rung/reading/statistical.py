"""The files of SPSS, Stata and SAS, through pyreadstat."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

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


def kind_of(start: bytes) -> str | None:
    return next((kind for kind, pattern in _STARTS.items() if pattern.match(start)), None)


class Statistical:
    """A file of that `kind` at `path`, which messages call `name`."""

    def __init__(self, path: Path, name: str, kind: str, whole: bool, encoding: str | None) -> None:
        self.path, self.name, self.kind, self.whole = path, name, kind, whole
        self.options = {"encoding": encoding} if encoding and kind != "por" else {}
        self.repeats: dict[str, str] = {}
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
            frame, _ = self._read(row_offset=done, row_limit=size)
            if len(frame):
                check_size(self.name, (done + len(frame)) * self.whole, len(self.names))
                texts = {name: object for name, kind in frame.dtypes.items() if kind.kind == "O"}
                yield Raw.of_columns(dict(frame.astype(texts).items()), done, len(frame))
            elif not done:
                raise no_rows(self.name)
            if len(frame) < size or done + len(frame) == self.n_rows:
                return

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
        except (
            pyreadstat.ReadstatError,
            pyreadstat.PyreadstatError,
            ValueError,
            OverflowError,
        ) as e:
            raise RungError(
                f"{self.name} cannot be read ({str(e)[:100]}). Save it again without a password, "
                "or name the encoding of its text with --encoding."
            ) from None
        return frame, about
