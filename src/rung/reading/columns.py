"""From a column of raw cells to numbers, dates or labels."""

import datetime
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, filterfalse
from typing import Any

import numpy as np
import pandas as pd

from rung.errors import RungError, listed
from rung.reading import cells
from rung.reading.options import ReadOptions
from rung.tables.schema import Column
from rung.tables.text import as_text, clean, label_key

_TRUTHS = {"true": 1.0, "false": 0.0}
_SERIAL_ZERO = np.datetime64("1899-12-30", "us")
_PROBE = 300


@dataclass
class Context:
    """What one file has shown of its conventions so far, and what has been said about it."""

    options: ReadOptions
    separator: str | None
    notes: list[str]
    decimals: set[str] = field(default_factory=set)
    day_first: set[bool] = field(default_factory=set)
    written: dict[str, str] = field(default_factory=dict)

    def note(self, message: str) -> None:
        if message not in self.notes and len(self.notes) < 200:
            self.notes.append(message)


class Cells:
    """One column. The work is done on its distinct values, and `codes` spreads the results."""

    def __init__(
        self, raw: pd.Series, context: Context, labels: Collection[str] = (), exact: bool = False
    ) -> None:
        """`labels` never count as marks for a gap, and if `exact`, no text does."""
        self.name, self.lines, self.context, self.exact = str(raw.name), raw.index, context, exact
        self.codes, distinct = pd.factorize(raw.to_numpy(object))
        given = {mark.strip().lower() for mark in context.options.missing}
        marks = given | ({""} if exact else cells.MISSING_MARKS)
        marks -= {label.lower() for label in labels} - {""}
        values = [clean(str(v)) if isinstance(v, str | bool) else v for v in distinct]
        self.known = np.array(
            [not isinstance(v, str) or v.lower() not in marks for v in values], bool
        )
        if codes := {cells.number(mark, ".") for mark in given} - {None}:
            self.known &= [cells.number(str(value), ".") not in codes for value in values]
        self.worded_gaps = [v for v in compress(values, ~self.known) if str(v).isalpha()]
        self.values = [value for value, known in zip(values, self.known, strict=True) if known]
        self.counts = np.bincount(self.codes + 1, minlength=len(values) + 1)[1:][self.known]
        self.is_dash = np.array([value in cells.DASHES for value in self.values], bool)

    def inferred(self) -> np.ndarray:
        """As the type that its values have. A few that do not fit are an error, not labels."""
        if not self.values:
            return np.full(len(self.codes), np.nan)
        if not self.is_dash.all() and not self._holds_codes():
            if self._mostly(
                self._as_numbers and ~np.isnan(next(iter(self._as_numbers.values()))[0])
            ):
                return self.numbers()
            if self._mostly(self._as_dates and ~np.isnat(next(iter(self._as_dates.values())))):
                return self.dates()
            if self._as_numbers and 2 * sum(map(cells.is_number, self.values)) > len(self.values):
                words = listed(filterfalse(cells.is_number, self.values), 3)
                self.context.note(
                    f"Column {self.name!r} holds {words} among numbers, so all are labels."
                )
        return self.labels()

    def like(self, column: Column) -> np.ndarray:
        """As the type that a model was fitted on."""
        if column.kind in ("category", "empty"):
            return self.labels(column.categories)
        return self.dates(column) if column.kind == "date" else self.numbers(column)

    def show_conventions(self) -> None:
        """Tells the context of any decimal mark or date order that this column proves."""
        if len(self._as_numbers) == 1 and not self._plain_whole_numbers():
            self.context.decimals.update(self._as_numbers)
        if len(self._as_dates) == 1:
            self.context.day_first.update(self._as_dates)

    def numbers(self, trained: Column | None = None) -> np.ndarray:
        readings = self._as_numbers or {".": self._read_numbers(".")}
        mark = self._decimal(readings)
        values, signs = readings[mark]
        values = values.copy()
        for index in np.flatnonzero(np.isnan(values)) if trained else []:
            values[index] = _TRUTHS.get(str(self.values[index]).lower(), np.nan)
        self._check(~np.isfinite(values), "a finite number", trained is not None)
        kinds = set(signs) - {""}
        if len(kinds) > 1 or (
            "%" in kinds
            and any(not s and v for s, v in zip(signs, np.nan_to_num(values), strict=True))
        ):
            raise RungError(
                f"Column {self.name!r} mixes units: "
                f"{listed(sorted(set(signs)))}. Use one for all rows."
            )
        if "%" in kinds and _are_fractions(trained):
            self.context.written[self.name] = "percent"
            values = np.array([float(f"{value / 100:.15g}") for value in values])
            self.context.note(f"Percentages in {self.name!r} were read as fractions: 5% is 0.05.")
        elif kinds:
            self.context.note(f"The sign {listed(kinds)} in {self.name!r} was dropped.")
        if mark == "," and not self.context.options.decimal and not self._plain_whole_numbers():
            self.context.note(f"Numbers in {self.name!r} have a decimal comma: 1,5 is 1.5.")
        out = self._spread(values, np.nan)
        whole = (np.abs(out) < 2**53).all() and (out % 1 == 0).all()
        return out.astype(np.int64) if whole else out

    def dates(self, trained: Column | None = None) -> np.ndarray:
        readings = self._as_dates or {True: self._read_dates(True)}
        first, (values, *others) = next(iter(readings)), readings.values()
        in_doubt = bool(others) and not np.array_equal(values, others[0], equal_nan=True)
        if in_doubt:
            remembered = {trained.written == "day-first"} if trained and trained.written else set()
            shown = self.context.day_first or remembered
            if len(shown) != 1:
                where = self._place(int(np.argmax((values != others[0]) & ~np.isnat(values))))
                raise RungError(
                    f"{where} has the day or the month first. "
                    "Say which: --dates day-first or --dates month-first."
                )
            (first,) = shown
            values = readings[first]
        if self._as_dates and (in_doubt or not others):
            self.context.written[self.name] = "day-first" if first else "month-first"
            if not self.context.options.dates:
                self.context.note(
                    f"Dates in {self.name!r} were read {self.context.written[self.name]}."
                )
        if any(cells.SHORT_YEAR.match(str(value)) for value in self.values[:_PROBE]):
            self.context.note(f"Two-digit years in {self.name!r} were read as 1969 to 2068.")
        if trained and np.isnat(values).all() and self._as_numbers:
            days = next(iter(self._as_numbers.values()))[0]
            microseconds = np.where((days > 366) & (days < 110_000), days * 864e8, np.nan)
            values = _SERIAL_ZERO + microseconds.round().astype("m8[us]")
            self.context.note(f"Numbers in {self.name!r} were read as a spreadsheet's dates.")
        self._check(np.isnat(values), "a date", trained is not None)
        return self._spread(values, np.datetime64("NaT", "us"))

    def labels(self, known: Iterable[str] = ()) -> np.ndarray:
        """Spellings that differ only in case or spacing become the known or the commonest one."""
        texts, known = [_label(value) for value in self.values], list(known)
        if self.worded_gaps and not self.context.options.missing:
            self.context.note(
                f"{listed(self.worded_gaps)} in {self.name!r} counts as missing; --text keeps it."
            )
        if not self.exact:
            commonest = [texts[i] for i in np.argsort(-self.counts, kind="stable")]
            spelling = {label_key(text): text for text in reversed(known + commonest)}
            as_is = set(known)
            merged = [text if text in as_is else spelling[label_key(text)] for text in texts]
            changed = [
                f"{old} = {new}" for old, new in zip(texts, merged, strict=True) if old != new
            ]
            if changed:
                self.context.note(
                    f"Spellings in {self.name!r} were taken as one: {listed(changed, 3)}."
                )
            texts = merged
        return self._spread(np.array(texts, dtype=object), None)

    def _spread(self, values: np.ndarray, gap: Any) -> np.ndarray:
        full = np.full(len(self.known) + 1, gap, dtype=values.dtype)
        full[:-1][self.known] = values
        return full[self.codes]

    def _holds_codes(self) -> bool:
        """Whether digits are names: 007, or more of them than a float can tell apart."""
        some = [value for value in self.values[:10_000] if value not in cells.DASHES]
        if not all(isinstance(value, str) and value.isdigit() for value in some):
            return False
        return any(len(value) > 15 or (value[0] == "0" and len(value) > 2) for value in some)

    def _plain_whole_numbers(self) -> bool:
        return not any(
            isinstance(v, str) and ("." in v or "," in v or "/" in v) for v in self.values
        )

    def _mostly(self, read: Any) -> bool:
        if not isinstance(read, np.ndarray):
            return False
        unread = ~read & ~self.is_dash
        share = 1 - self.counts[unread].sum() / self.counts[~self.is_dash].sum()
        few = unread.sum() <= max(3, len(read) / 10)
        stray = self.counts[unread].sum() == 1 or read.sum() > 10
        return bool(share >= 0.95 or (few and stray and share >= 0.7))

    @cached_property
    def _as_numbers(self) -> dict[str, tuple[np.ndarray, list[str]]]:
        """The readings under each decimal mark that reads most values; none if it is text."""
        if not any(map(cells.is_number, self.values[:_PROBE])):
            return {}
        given = self.context.options.decimal
        readings = {given or ".": self._read_numbers(given or ".")}
        if not given and all(
            cells.number(v, ",") or not cells.number(v, ".")
            for v in self.values[:_PROBE]
            if isinstance(v, str)
        ):
            readings[","] = (
                readings["."] if self._plain_whole_numbers() else self._read_numbers(",")
            )
        sizes = {mark: np.sum(~np.isnan(values)) for mark, (values, _) in readings.items()}
        return {mark: readings[mark] for mark in readings if sizes[mark] == max(sizes.values())}

    def _read_numbers(self, decimal: str) -> tuple[np.ndarray, list[str]]:
        if decimal == ".":
            with suppress(ValueError, TypeError):
                if "_" not in "".join(self.values):  # float() reads 1_2 as 12.
                    return np.array(self.values, dtype=float), [""] * len(self.values)
        pairs = [
            cells.number(v, decimal)
            if isinstance(v, str)
            else (v, "")
            if cells.is_number(v)
            else None
            for v in self.values
        ]
        return np.array([p[0] if p else np.nan for p in pairs], float), [
            p[1] if p else "" for p in pairs
        ]

    def _decimal(self, readings: dict[str, tuple[np.ndarray, list[str]]]) -> str:
        if len(readings) == 1 or np.array_equal(readings["."][0], readings[","][0], equal_nan=True):
            return next(iter(readings))
        # In a comma-separated file, "1,2" is as likely a list as a number, and proves little.
        doubtful = self.context.separator == "," and "," in self.context.decimals
        if len(self.context.decimals) == 1 and not doubtful:
            return next(iter(self.context.decimals))
        index = int(np.nanargmax(np.abs(readings["."][0] - readings[","][0]) > 0))
        if self.context.separator == "," and "," in self.values[index] and not doubtful:
            self.context.note(
                f"Commas in {self.name!r} were read as thousands marks; --decimal , says otherwise."
            )
        elif doubtful or "," in self.values[index] or self.context.separator == ";":
            raise RungError(
                f"{self._place(index)} may have a decimal mark or a thousands mark. "
                "Name the decimal mark: --decimal . or --decimal ,"
            )
        return "."

    @cached_property
    def _as_dates(self) -> dict[bool, np.ndarray]:
        """As `_as_numbers`, by whether the day comes first."""
        if all(np.isnat(self._read_dates(first, 20)).all() for first in (True, False)):
            return {}
        given = self.context.options.dates
        readings = {
            first: self._read_dates(first)
            for first in ([given == "day-first"] if given else [True, False])
        }
        sizes = {first: np.sum(~np.isnat(values)) for first, values in readings.items()}
        return {first: readings[first] for first in readings if sizes[first] == max(sizes.values())}

    def _read_dates(self, day_first: bool, most: int | None = None) -> np.ndarray:
        texts = [
            v.isoformat() if isinstance(v, datetime.date) else str(v) for v in self.values[:most]
        ]
        return cells.dates(texts, day_first, self.context.options.dates != "month-first")

    def _check(self, unread: np.ndarray, kind: str, trained: bool) -> None:
        unread = unread & ~self.is_dash
        if unread.any():
            index = int(unread.argmax())
            cure = "" if trained else f", or read the column as labels with --text {self.name!r}"
            raise RungError(
                f"{self._place(index)} is not {kind}, as "
                f"{'in training' if trained else 'the rest are'}. Correct it, mark it as missing "
                f"with --missing {listed([as_text(self.values[index])])}{cure}."
            )

    def _place(self, index: int) -> str:
        line = self.lines[np.argmax(self.codes == np.flatnonzero(self.known)[index])]
        return f"In line {line}, {listed([self.values[index]])} in column {self.name!r}"


def _label(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return as_text(value)


def _are_fractions(trained: Column | None) -> bool:
    """Whether 5% is 0.05. It is 5 only for a model that was fitted on bare numbers above 1.5."""
    return trained is None or trained.written == "percent" or max(map(abs, trained.span)) <= 1.5
