"""Whether a column holds numbers, dates, durations or labels."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse
from typing import Protocol

import numpy as np
import pandas as pd

from rung.errors import listed
from rung.reading import cells
from rung.reading.columns import Cells
from rung.reading.conventions import Context
from rung.reading.dates import Dates, Durations, looks_dated, seconds_in
from rung.reading.marks import Marks
from rung.reading.numbers import PROBE, Numbers, check_bare_scale
from rung.tables.column import Column
from rung.tables.text import as_text

_CODE = re.compile(r"0\d\d|\d{16}")
_LIST = re.compile(r"[1-9]\d?(,[1-9]\d?)*")
_GRADE = re.compile(r"(10|\d)([-+]?)")


class Kind(Protocol):
    """A column, as one kind. Every column of a file is shown before the values of any are taken."""

    @property
    def unproven(self) -> bool:
        """Whether the values have two meanings, and the column has not yet proved which."""

    def show(self) -> None: ...

    def values(self) -> np.ndarray | pd.Series: ...


@dataclass
class AsLabels:
    column: Cells
    known: Iterable[str] = ()
    unproven = False

    def show(self) -> None:
        """Labels prove nothing about numbers or dates."""

    def values(self) -> np.ndarray:
        return self.column.labels(self.known)


@dataclass
class AsStored:
    """The numbers, dates or durations of a typed file."""

    stored: pd.Series
    marks: Marks
    trained: Column | None
    context: Context
    unproven = False

    def show(self) -> None:
        """They prove nothing about text."""

    def values(self) -> pd.Series:
        values, name, kind = self.stored, str(self.stored.name), self.stored.dtype.kind
        if kind == "M" and len(dates := self.marks.dates("")):
            return values.mask(np.isin(values.dt.tz_localize(None).to_numpy("M8[us]"), dates))
        if kind in "mM":
            return values
        if codes := self.marks.numbers("."):
            values = values.mask(
                values.isin(np.array(codes, values.dtype if kind == "f" else float))
            )
        if self.trained and name not in self.context.forms and values.notna().any():
            self.context.forms[name] = {""}
            check_bare_scale(self.trained, values.to_numpy(float), self.context)
        return values


def as_trained(column: Cells, trained: Column) -> Kind:
    if trained.kind in ("category", "empty"):
        return AsLabels(column, trained.categories)
    if trained.kind == "date":
        return Dates(column, trained)
    some = column.values[:PROBE]
    if trained.written.unit == "duration" and not all(map(cells.is_number, some)):
        return Durations(column, trained)
    stored = not column.all_text and any(seconds_in(v) is not None for v in some)
    return Durations(column, trained) if stored else Numbers(column, trained)


def as_it_looks(column: Cells) -> Kind:
    """A few values that do not fit the others are an error, and do not make all of them labels."""
    values, notes = column.values, column.context.notes
    if not values:
        return Numbers(column)
    if column.name in column.context.declared.labels:
        return _coded(column)
    some = [value for value in values[:PROBE] if value not in cells.FILLERS]
    believed = column.context.declared.typed and isinstance(values[0], str)
    if believed or (not some and column.is_filler.all()) or _holds_codes(column):
        return AsLabels(column)
    if _holds_grades(column):
        notes.on_column("Values such as 2 and 2- in", column.name, "were read as labels.")
        return AsLabels(column)
    if _holds_lists(column):
        notes.on_column(
            "Lists such as 1,3 in", column.name, "are labels; --decimal , says otherwise."
        )
        return AsLabels(column)
    numbers = Numbers(column) if any(map(cells.is_number, some)) else None
    if numbers and column.mostly(numbers.read):
        return numbers
    if any(map(looks_dated, some)) and column.mostly((dates := Dates(column)).read):
        return dates
    if any(seconds_in(value) is not None for value in some):
        # Beside 1:02:03, 59:30 may be minutes and seconds.
        one_form = len({v.count(":") for v in values if isinstance(v, str)} - {0}) < 2
        if one_form and column.mostly((durations := Durations(column)).read):
            return durations
    if numbers and 2 * numbers.read.sum() > len(values):
        words = listed(filterfalse(cells.is_number, values), 3) or "both decimal marks"
        holds = notes.quoting(f"holds {words} among", "holds other values among")
        notes.add(
            f"Column {column.name!r} {holds} numbers, so all are labels. "
            "To make a word a gap, give it to --missing."
        )
    return AsLabels(column)


def _coded(column: Cells) -> Kind:
    """A scale on which only some points have labels, such as its ends, stays numbers."""
    texts = list(map(as_text, column.values))
    labelled = [
        f"{text} = {column.code_labels[text]}" for text in texts if text in column.code_labels
    ]
    if len(labelled) == len(texts) or isinstance(column.values[0], str):
        return AsLabels(column)
    if labelled:
        column.context.notes.add(
            f"Column {column.name!r} has labels for only some values ({listed(labelled, 3)}), "
            "so it was read as numbers. Give any that mean no answer to --missing."
        )
    return Numbers(column)


def _holds_codes(column: Cells) -> bool:
    """Whether digits are names: 007, or more of them than a float can tell apart."""
    has_code = False
    for value in column.values[:10_000]:
        if value not in cells.DASHES and not as_text(value).isdigit():
            return False
        has_code |= isinstance(value, str) and bool(_CODE.match(value))
    return has_code


def _holds_grades(column: Cells) -> bool:
    """Such as 1, 1-, 2+ and 2, in which a last minus sign is not an accountant's."""
    if len(column.values) > 40:
        return False
    grades = [_GRADE.fullmatch(as_text(v)) for v in column.values if v not in cells.FILLERS]
    bare = {grade[1] for grade in grades if grade and not grade[2]}
    return all(grades) and any(grade and grade[2] and grade[1] in bare for grade in grades)


def _holds_lists(column: Cells) -> bool:
    """The codes of several ticked choices. Outside a survey's export, two could be one number."""
    most = 0
    for text in map(as_text, column.values):
        codes = list(map(int, text.split(","))) if _LIST.fullmatch(text) else []
        if not codes or codes != sorted(set(codes)):
            return False
        most = max(most, len(codes))
    context = column.context
    return most > (1 if context.declared.survey and context.options.decimal != "," else 2)
