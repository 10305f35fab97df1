"""Whether a column holds numbers, dates, durations or labels."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import filterfalse

import numpy as np
import pandas as pd

from rung.errors import Doubt, listed, option
from rung.io import cells
from rung.io.cells import MissingMarks
from rung.io.columns import Cells, Kind
from rung.io.conventions import Context
from rung.io.dates import Dates, Durations, looks_dated, seconds_in
from rung.io.numbers import PROBE, Numbers, check_bare_scale, narrowed
from rung.io.raw import Parsed
from rung.tables import numerals
from rung.tables.column import Column, may_be_quantities
from rung.tables.spellings import as_text, is_among, widened
from rung.tables.written import Written


@dataclass
class AsLabels(Kind):
    column: Cells
    known: Collection[str] = ()
    is_asked_for: bool = False

    def values(self) -> np.ndarray | pd.Categorical:
        """Categorical, if a fit would otherwise take for numbers what was settled to be labels."""
        column = self.column
        labels = self.column.labels(self.known)
        settled = self.is_asked_for or not column.context.declared.typed
        settled &= not (self.known or column.code_labels)
        if settled and may_be_quantities(list(map(as_text, column.values)), column.counts):
            return pd.Categorical(labels)
        return labels


@dataclass
class AsParsed(Kind):
    """A text file's bare numbers, where `Numbers` would do nothing more to them."""

    name: str
    parsed: Parsed
    kept: np.ndarray | slice
    remembered: Written
    context: Context

    def suffices(self, marks: MissingMarks) -> bool:
        context, (numbers, _, have_point, *_) = self.context, self.parsed
        fixed = context.options.decimal or context.decimals.by_column.get(self.name)
        has_units = self.remembered.unit in ("percent", "duration")
        has_units |= any(context.forms.get(self.name, ()))
        has_gaps = marks.texts and is_among(numbers, marks.numbers(".")).any()
        return not (has_units or has_gaps or (have_point and fixed == ","))

    def show(self) -> None:
        if abs(self.parsed.numbers[0]) > 0 or (np.abs(self.parsed.numbers) > 0).any():
            self.context.forms[self.name] = {""}
        if self.parsed.have_point:
            self.context.decimals.add(self.name, ".", self.remembered.decimal)

    def values(self) -> np.ndarray:
        self.context.learn(self.name, decimal=self.context.decimal_of(self.name), unit="plain")
        numbers = self.parsed.numbers[self.kept]
        return numbers.astype(np.int64) if self.parsed.are_whole else narrowed(numbers)


@dataclass
class AsStored(Kind):
    """The numbers, dates or durations of a typed file."""

    stored: pd.Series
    marks: MissingMarks
    trained: Column | None
    context: Context

    def values(self) -> pd.Series:
        values = self.stored
        name = str(self.stored.name)
        kind = self.stored.dtype.kind
        if kind == "M" and len(dates := self.marks.dates("")):
            return values.mask(np.isin(values.dt.tz_localize(None).to_numpy("M8[us]"), dates))
        if kind == "m" and self.marks.texts:
            gaps = [seconds_in(mark.upper()) for mark in self.marks.texts]
            return values.mask(values.dt.total_seconds().isin(gaps))
        if kind in "mM":
            return values
        if codes := self.marks.numbers("."):
            values = values.mask(is_among(values.to_numpy(), codes))
        if values.dtype == np.float32:
            values = pd.Series(widened(values.to_numpy()), values.index)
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
    some = [value for value in values[:PROBE] if value not in numerals.FILLERS]
    believed = column.context.declared.typed and isinstance(values[0], str)
    texts = values if column.all_text else list(map(as_text, values))
    coded = numerals.are_codes(texts) and any(isinstance(value, str) for value in values)
    if believed or coded or (not some and column.is_filler.all()):
        return AsLabels(column)
    if numerals.are_grades(texts):
        notes.on_column("Values such as 2 and 2- in", column.name, "were read as labels.")
        return AsLabels(column)
    in_survey = column.context.declared.survey and column.context.options.decimal != ","
    if numerals.are_lists(texts, 2 if in_survey else 3):
        otherwise = f"are labels; {option('decimal', ',')} says otherwise."
        notes.on_column("Lists such as 1,3 in", column.name, otherwise)
        return AsLabels(column)
    if any(map(looks_dated, some)) and column.mostly((dates := Dates(column)).read):
        return dates
    numbers = Numbers(column) if any(map(cells.is_number, some)) else None
    if numbers and column.mostly(numbers.read):
        return numbers
    if any(seconds_in(value) is not None for value in some):
        # Beside 1:02:03, 59:30 may be minutes and seconds.
        one_form = len({v.count(":") for v in values if isinstance(v, str)} - {0}) < 2
        if one_form and column.mostly((durations := Durations(column)).read):
            return durations
    if numbers and 2 * numbers.read.sum() > len(values):
        words = listed(filterfalse(cells.is_number, values), 3) or "both decimal marks"
        holds = notes.quoting(f"holds {words} among", "holds other values among")
        message = f"Column {column.name!r} {holds} numbers, so all are labels. "
        message += f"To make a word a gap, give it to {option('missing')}."
        notes.doubt(Doubt("words", column.name, message))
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
        message = (
            f"Column {column.name!r} has labels for only some values ({listed(labelled, 3)}), so "
            f"it was read as numbers. Give any that mean no answer to {option('missing')}."
        )
        column.context.notes.doubt(Doubt("some labels", column.name, message))
    return Numbers(column)
