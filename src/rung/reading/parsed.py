"""The columns of some lines of a text file that are all cases, as pandas parses them."""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from rung.reading.raw import Parsed, Stored

# Among lines of plain numbers, a mark that cannot be one of thousands.
SURELY_DECIMAL = re.compile(r"[.,](?!\d{3}$)|^[-+]?(0\d*|\d{4,})?[.,]", re.MULTILINE)
_PADDED = re.compile(rb"0(?<![-\w.:/]0)\d++(?![-\w.:/])")
_FIRST_ROWS, _READ_SINGLY, _BLOCK = 12, 4, 2**16
# Earlier versions are exact to the last digit only if they are asked.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT: dict[str, Any] = {} if _IS_EXACT else {"float_precision": "round_trip"}


class CaseLines:
    def __init__(self, lines: bytes, separator: str) -> None:
        self.lines, self.separator = lines, separator
        self._texts: dict[int, np.ndarray] = {}

    def columns(self) -> list[Stored]:
        """Numbers that can mean nothing else are `Parsed`, and all other columns are text."""
        text = io.TextIOWrapper(io.BytesIO(self.lines), "utf-8", newline="")
        rows = csv.reader(text, delimiter=self.separator, skipinitialspace=True)
        starts = list(map("\n".join, zip(*islice(rows, _FIRST_ROWS), strict=True)))
        frame = self._read(na_values=["", "NA"], keep_default_na=False)
        kinds = [dtype.kind for dtype in frame.dtypes.tolist()]
        columns: dict[int, Stored] = dict(self._numbers(frame, kinds, starts))
        for place in (place for place, kind in enumerate(kinds) if kind == "O"):
            cells = frame[place].array
            if infer_dtype(cells) == "string" and not cells.isna().any():
                columns[place] = cells
        if others := [place for place in range(len(kinds)) if place not in columns]:
            columns |= self._as_text(others)
        return [columns[place] for place in range(len(kinds))]

    def _numbers(self, frame: pd.DataFrame, kinds: list[str], starts: list[str]) -> Any:
        """Each such column with its place. 007 may be a name, and 1.234 may be thousands."""
        proved = {p for p, k in enumerate(kinds) if k == "f" and SURELY_DECIMAL.search(starts[p])}
        whole_kinds = "i" if b"." in self.lines else "if"
        whole = [place for place, kind in enumerate(kinds) if kind in whole_kinds]
        places = sorted({*proved, *(whole if whole and not self._has_padded() else ())})
        numbers = (frame[places] if len(places) < len(kinds) else frame).to_numpy(float).T
        # NaN for a column of gaps. Longer whole numbers are names.
        largest = np.fmax(np.fmax.reduce(numbers, axis=1), -np.fmin.reduce(numbers, axis=1))
        for place, own, size in zip(places, numbers, largest.tolist(), strict=True):
            if size < 1e15:
                texts = partial(self._text_of, place)
                yield place, Parsed(own, kinds[place] == "i", place in proved, texts)

    def _has_padded(self) -> bool:
        """The pattern is slow, so it searches only if some zero may start a number."""
        for start in range(0, len(self.lines), _BLOCK):
            part = np.frombuffer(self.lines[start : start + _BLOCK + 2], np.uint8)
            follows = (part[:-2] < ord("-")) | (part[:-2] == ord(self.separator))
            if (follows & (part[1:-1] == ord("0")) & (part[2:] >= ord("0"))).any():
                return bool(_PADDED.search(self.lines))
        return bool(_PADDED.match(self.lines))

    def _text_of(self, place: int) -> np.ndarray:
        """A target and a group are wanted alone. If more columns are, probably all will be."""
        if place not in self._texts:
            self._texts |= self._as_text([place] if len(self._texts) < _READ_SINGLY else None)
        return self._texts[place]

    def _as_text(self, places: Sequence[int] | None) -> dict[int, Any]:
        frame = self._read(usecols=places, dtype=object, na_filter=False)
        return dict(zip(frame.columns, frame.to_numpy(object).T, strict=True))

    def _read(self, **options: Any) -> pd.DataFrame:
        options |= {"sep": self.separator, "skipinitialspace": True, "skip_blank_lines": False}
        options |= {"low_memory": len(self.lines) > 2**24}
        # A column of mixed types is read again, as text.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(io.BytesIO(self.lines), header=None, **options, **_EXACT)
