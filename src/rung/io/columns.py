"""Giving a file's column its type: numbers, dates, durations or labels.

`choose_parser` goes by a column's own values, and `parser_as_trained` by a model's training table.
A value such as 1.234 or 01/02/2024 can be read in two ways, and another column may show which is
meant. So all parsers first record their evidence, and only then are asked for their values.
"""

import datetime
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, filterfalse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rung.errors import Doubt, RungError, listed, option
from rung.io.cells import (
    SURELY_DECIMAL,
    FormattedNumber,
    MissingMarks,
    ParsedNumbers,
    RawTable,
    UncomputedFormula,
    as_seen,
    in_either_mark,
    is_number,
    value_of,
)
from rung.io.conventions import ReadContext, fullest
from rung.tables.quantities import (
    FILLERS,
    LETTERED_GAPS,
    MISSING_MARKS,
    NO_DATE,
    are_codes,
    are_grades,
    are_lists,
    are_mistakes,
    as_duration,
    parse_date,
    parse_duration,
    parse_number,
    zone_called,
)
from rung.tables.schema import Column, may_be_quantities
from rung.tables.spellings import (
    TRUTHS,
    as_known,
    as_text,
    clean,
    is_among,
    label_key,
    value_key,
    widened,
)
from rung.tables.written import Written

PROBE = 30
_OTHER = {".": ",", ",": "."}
_PLAIN = {mark: re.compile(rf"[-+0-9eE{mark}\n]+") for mark in ".,"}

_ORDERS = ("day-first", "month-first")
_NO_DATE = np.datetime64("NaT", "us")
_SERIAL_ZERO = np.datetime64("1899-12-30", "us")
_ISO_LINES = re.compile(r"(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?Z?)?\n)*+")
# As in spreadsheets.
_USUAL_FIRST_YEAR = 1930


class ColumnParser:
    """Reads one column as one type."""

    @property
    def unproven(self) -> bool:
        """Whether the values have two meanings, and the column has not yet proved which."""
        return False

    def record_evidence(self) -> None:
        """Tells the context what the column proves of how the file is written, if anything."""

    def values(self) -> np.ndarray | pd.Series | pd.Categorical:
        raise NotImplementedError


class RawColumn:
    """One column's cells, as the distinct `values` that are not missing.

    A parser works on those alone, and `spread` then gives each row its result.

    Parameters
    ----------
    raw, name
        The table, and the column in it.
    marks
        Those for a missing value in this column, besides the usual ones.
    remembered
        How the training file wrote the column.
    labels
        Texts that are never marks for a gap.
    exact
        Whether text is taken as it is written, so that "NA" is a label.
    """

    def __init__(
        self,
        raw: RawTable,
        name: str,
        context: ReadContext,
        marks: MissingMarks,
        remembered: Written,
        labels: Collection[str] = (),
        exact: bool = False,
    ) -> None:
        self.name = name
        self.lines = raw.lines
        self.context = context
        self.remembered = remembered
        self.exact = exact
        self.code_labels = context.declared.labels.get(self.name) or dict(remembered.codes)
        self.marks = _with_codes(marks, self.code_labels)
        gaps = self.marks.texts | ({""} if exact else MISSING_MARKS)
        gaps -= {label.lower() for label in labels} - {""}
        stored = raw.cells(name)
        is_text = isinstance(stored.dtype, pd.StringDtype)
        stored = widened(np.asarray(stored)) if stored.dtype.name == "float32" else stored
        self.codes, distinct = pd.factorize(stored if is_text else np.asarray(stored, object))
        untouched = exact and context.declared.typed
        values, self.all_text = _cleaned(np.asarray(distinct).tolist(), untouched)
        texts = map(str.lower, values if self.all_text else map(str, values))
        is_gap = np.fromiter(map(gaps.__contains__, texts), bool, len(values))
        for place, value in enumerate(values) if self.marks.values else ():
            if value_key(as_text(value)) in self.marks.values and value not in labels:
                is_gap[place] |= len(in_either_mark(value)) < 2
        self.known = ~is_gap
        self.gaps = list(dict.fromkeys(map(values.__getitem__, np.flatnonzero(is_gap).tolist())))
        self.values = list(compress(values, self.known.tolist())) if self.gaps else values
        for value in () if self.all_text else self.values:
            if isinstance(value, UncomputedFormula):
                raise value.error(self.name)
        if any(_is_among(gap, remembered) for gap in self.gaps if gap != ""):
            before = "As in training, the marks for a missing value in"
            context.notes.on_column(before, name, f"are {listed(remembered.missing, 5)}.")

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.known) + 1)[1:][self.known]

    @cached_property
    def is_filler(self) -> np.ndarray:
        return np.fromiter(map(FILLERS.__contains__, self.values), bool, len(self.values))

    @cached_property
    def joined(self) -> str:
        """A line for each value, for patterns to search at once. Empty unless all are text."""
        with suppress(TypeError):
            joined = "\n".join(self.values)
            return joined if joined.count("\n") == len(self.values) - 1 else ""
        return ""

    def spread(self, values: np.ndarray, gap: Any) -> np.ndarray:
        full = np.full(len(self.known) + 1, gap, dtype=values.dtype)
        full[:-1][self.known] = values
        return full[self.codes]

    def mostly(self, read: np.ndarray) -> bool:
        """Whether the values that were not `read` are few enough to be mistakes."""
        if read.all():
            return True
        return are_mistakes(~read[~self.is_filler], self.counts[~self.is_filler])

    def check(self, unread: np.ndarray, kind: str, trained: bool) -> None:
        """Stops at the first value that could not be read as that `kind`, unless it is a filler."""
        if not unread.any():
            return
        if lettered := [v for v in compress(self.values, unread) if v in LETTERED_GAPS]:
            self.context.notes.on_column(
                f"Codes such as {lettered[0]!r} count as missing in", self.name, "."
            )
        if (unread := unread & ~self.is_filler).any():
            index = int(unread.argmax())
            as_labels = option("text", [self.name])
            cure = "" if trained else f", or read the column as labels with {as_labels}"
            if self.codes[0] == np.flatnonzero(self.known)[index]:
                cure += f". If the first row is not a case, give {option('skip_rows')}"
            raise RungError(
                f"{self.place(index)} is not {kind}, as "
                f"{'in training' if trained else 'the rest are'}. Correct it, mark it as missing "
                f"with {option('missing', [as_text(self.values[index])])}{cure}."
            )

    def place(self, index: int) -> str:
        line = self.lines[np.argmax(self.codes == np.flatnonzero(self.known)[index])]
        return f"In line {line}, {listed([self.values[index]])} in column {self.name!r}"

    def labels(self, known: Iterable[str] = ()) -> np.ndarray:
        """Spellings that differ only in case or spacing become the known or the commonest one."""
        known = list(known)
        notes = self.context.notes
        as_is = set(known)
        plain = (
            self.all_text and not self.code_labels and bool(self.context.separator or self.exact)
        )
        texts = self.values if plain else [self._label(value, as_is) for value in self.values]
        worded = [gap for gap in self.gaps if str(gap).isalpha()]
        if worded := [gap for gap in worded if str(gap).lower() not in self.marks.texts]:
            notes.on_column(
                f"{listed(worded)} in", self.name, f"counts as missing; {option('text')} keeps it."
            )
        if known:
            texts = self._as_known(texts, known)
        if not as_is.issuperset(texts):
            commonest = [] if self.exact else np.argsort(-self.counts, kind="stable").tolist()
            keys = list(map(label_key, texts))
            spelling = {keys[index]: texts[index] for index in reversed(commonest)}
            spelling |= {label_key(text): text for text in reversed(known)}
            merged = [
                text if text in as_is else spelling.get(key, text)
                for text, key in zip(texts, keys, strict=True)
            ]
            if changed := [f"{a} = {b}" for a, b in zip(texts, merged, strict=True) if a != b]:
                some = notes.quoting(f": {listed(changed, 3)}")
                notes.on_column("Spellings in", self.name, f"were taken as one{some}.")
            texts = merged
        if not self.code_labels and all(text.lower() in TRUTHS for text in texts):
            self.code_labels = {str(TRUTHS[text.lower()]): text for text in texts}
        # A code that is another code's label would be ambiguous in a file that has lost its labels.
        if all(self.code_labels.get(label, label) == label for label in self.code_labels.values()):
            self.context.learn(self.name, codes=tuple(self.code_labels.items()))
        return self.spread(np.array(texts, dtype=object), None)

    def _as_known(self, texts: list[str], known: list[str]) -> list[str]:
        """A spreadsheet makes 7 of 007. A column that still has such a spelling has lost none."""
        forms = self.context.forms.setdefault(self.name, set())
        if any(value_key(text) not in (None, text) for text in set(texts) & set(known)):
            forms.add("spelt")
        exact = "spelt" in forms or (self.exact and self.all_text)
        return as_known(texts, known, exact, f"Column {self.name!r}")

    def _label(self, value: Any, known: Collection[str]) -> str:
        """Its code's label, its look in a sheet or its plain text: the first that is `known`."""
        plain = as_text(value)
        seen = as_seen(value)
        labelled = self.code_labels.get(label_key(plain), self.code_labels.get(plain, seen))
        return next((text for text in (labelled, seen, plain) if text in known), labelled)


def _cleaned(values: list[Any], untouched: bool) -> tuple[list[Any], bool]:
    """With text trimmed, unless it must be `untouched`; and whether all are text."""
    with suppress(TypeError):
        joined = "".join(values)
        if untouched:
            return [text if text.strip() else "" for text in values], True
        trim = str.strip if joined.isascii() and "\0" not in joined else clean
        return list(map(trim, values)), True
    return [clean(str(v)) if isinstance(v, str | bool) else v for v in values], False


def _with_codes(marks: MissingMarks, code_labels: dict[str, str]) -> MissingMarks:
    """A label that is marked as missing marks its code too, and the other way round."""
    pairs = [pair for pair in code_labels.items() if MissingMarks.of(*pair).texts & marks.texts]
    return MissingMarks.of(*marks.texts, *chain(*pairs)) if pairs else marks


def _is_among(gap: Any, remembered: Written) -> bool:
    numbers = remembered.missing and in_either_mark(gap) & set(remembered.missing_numbers)
    return bool(numbers) or str(gap).lower() in remembered.missing


def parser_as_trained(column: RawColumn, trained: Column) -> ColumnParser:
    if trained.kind in ("category", "empty"):
        return LabelParser(column, trained.categories)
    if trained.kind == "date":
        return DateParser(column, trained)
    some = column.values[:PROBE]
    if trained.written.unit == "duration" and not all(map(is_number, some)):
        return DurationParser(column, trained)
    stored = not column.all_text and any(seconds_in(v) is not None for v in some)
    return DurationParser(column, trained) if stored else NumberParser(column, trained)


def choose_parser(column: RawColumn) -> ColumnParser:
    """By the column's values. A few that misfit are errors, and do not make all of them labels."""
    values = column.values
    notes = column.context.notes
    if not values:
        return NumberParser(column)
    if column.name in column.context.declared.labels:
        return _coded(column)
    some = [value for value in values[:PROBE] if value not in FILLERS]
    believed = column.context.declared.typed and isinstance(values[0], str)
    texts = values if column.all_text else list(map(as_text, values))
    coded = are_codes(texts) and any(isinstance(value, str) for value in values)
    if believed or coded or (not some and column.is_filler.all()):
        return LabelParser(column)
    if are_grades(texts):
        notes.on_column("Values such as 2 and 2- in", column.name, "were read as labels.")
        return LabelParser(column)
    in_survey = column.context.declared.survey and column.context.options.decimal != ","
    if are_lists(texts, 2 if in_survey else 3):
        otherwise = f"are labels; {option('decimal', ',')} says otherwise."
        notes.on_column("Lists such as 1,3 in", column.name, otherwise)
        return LabelParser(column)
    if any(map(looks_dated, some)) and column.mostly((dates := DateParser(column)).read):
        return dates
    numbers = NumberParser(column) if any(map(is_number, some)) else None
    if numbers and column.mostly(numbers.read):
        return numbers
    if any(seconds_in(value) is not None for value in some):
        # Beside 1:02:03, 59:30 may be minutes and seconds.
        one_form = len({v.count(":") for v in values if isinstance(v, str)} - {0}) < 2
        if one_form and column.mostly((durations := DurationParser(column)).read):
            return durations
    if numbers and 2 * numbers.read.sum() > len(values):
        words = listed(filterfalse(is_number, values), 3) or "both decimal marks"
        holds = notes.quoting(f"holds {words} among", "holds other values among")
        message = f"Column {column.name!r} {holds} numbers, so all are labels. "
        message += f"To make a word a gap, give it to {option('missing')}."
        notes.doubt(Doubt("words", column.name, message))
    return LabelParser(column)


def _coded(column: RawColumn) -> ColumnParser:
    """For codes with labels. If only some have one, such as a scale's ends, all stay numbers."""
    texts = list(map(as_text, column.values))
    labelled = [
        f"{text} = {column.code_labels[text]}" for text in texts if text in column.code_labels
    ]
    if len(labelled) == len(texts) or isinstance(column.values[0], str):
        return LabelParser(column)
    if labelled:
        message = (
            f"Column {column.name!r} has labels for only some values ({listed(labelled, 3)}), so "
            f"it was read as numbers. Give any that mean no answer to {option('missing')}."
        )
        column.context.notes.doubt(Doubt("some labels", column.name, message))
    return NumberParser(column)


@dataclass
class LabelParser(ColumnParser):
    column: RawColumn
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
class BareNumberParser(ColumnParser):
    """A text file's bare numbers, where `NumberParser` would do nothing more to them."""

    name: str
    parsed: ParsedNumbers
    kept: np.ndarray | slice
    remembered: Written
    context: ReadContext

    def suffices(self, marks: MissingMarks) -> bool:
        """Whether no unit, missing mark or decimal comma could change the numbers."""
        context = self.context
        numbers, _, have_point, _ = self.parsed
        fixed = context.options.decimal or context.decimals.by_column.get(self.name)
        has_units = self.remembered.unit in ("percent", "duration")
        has_units |= any(context.forms.get(self.name, ()))
        has_gaps = marks.texts and is_among(numbers, marks.numbers(".")).any()
        return not (has_units or has_gaps or (have_point and fixed == ","))

    def record_evidence(self) -> None:
        if abs(self.parsed.numbers[0]) > 0 or (np.abs(self.parsed.numbers) > 0).any():
            self.context.forms[self.name] = {""}
        if self.parsed.have_point:
            self.context.decimals.add(self.name, ".", self.remembered.decimal)

    def values(self) -> np.ndarray:
        self.context.learn(self.name, decimal=self.context.decimal_of(self.name), unit="plain")
        numbers = self.parsed.numbers[self.kept]
        return numbers.astype(np.int64) if self.parsed.are_whole else narrowed(numbers)


@dataclass
class StoredValueParser(ColumnParser):
    """The numbers, dates or durations of a typed file."""

    stored: pd.Series
    marks: MissingMarks
    trained: Column | None
    context: ReadContext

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


class _NumberReading(NamedTuple):
    """NaN where a value is no number. `signs` such as % are "" for a bare one, or empty for all."""

    values: np.ndarray
    signs: list[str]


class _QuantityParser(ColumnParser):
    """For numbers, dates or durations. `trained` is the model's column, if the file is scored."""

    def __init__(self, column: RawColumn, trained: Column | None) -> None:
        self.column = column
        self.trained = trained
        self.context = column.context
        self.name = column.name
        self.remembered = column.remembered


class NumberParser(_QuantityParser):
    """`readings` has the values under each decimal mark, of those that parse the most of them."""

    def __init__(self, column: RawColumn, trained: Column | None = None) -> None:
        super().__init__(column, trained)
        text = column.joined or "".join(v for v in column.values if isinstance(v, str))
        self.has_marks = "." in text or "," in text
        fixed = self.context.options.decimal or self.context.decimals.by_column.get(self.name)
        self.readings = self._plain(fixed) or self._best([fixed] if fixed else [".", ","])
        first, *others = (reading.values for reading in self.readings.values())
        self.read = ~np.isnan(first)
        self.in_doubt = bool(others) and not np.array_equal(first, others[0], equal_nan=True)

    def record_evidence(self) -> None:
        """Tells the context of a decimal mark that the column proves."""
        if self.has_marks and len(self.readings) == 1 and self.read.any():
            self.context.decimals.add(self.name, next(iter(self.readings)), self.remembered.decimal)

    @property
    def unproven(self) -> bool:
        return self.in_doubt and self.name not in self.context.decimals.by_column

    def values(self) -> np.ndarray:
        mark = self._decimal() if self.in_doubt else next(iter(self.readings))
        values = self.readings[mark].values.copy()
        signs = self.readings[mark].signs
        for index in np.flatnonzero(np.isnan(values)) if self.trained else []:
            values[index] = TRUTHS.get(str(self.column.values[index]).lower(), np.nan)
        self._check_one_mark(values, mark)
        self.column.check(~np.isfinite(values), "a finite number", self.trained is not None)
        if codes := self.column.marks.numbers(mark):
            values[is_among(values, codes) & ("%" not in signs)] = np.nan
        values, unit = self._scaled(values, signs)
        self._remember(mark, unit)
        return narrowed(self.column.spread(values, np.nan))

    def _plain(self, fixed: str | None) -> dict[str, _NumberReading] | None:
        """The quick way, for bare numbers that leave no doubt."""
        text = self.column.joined
        mark = "," if "," in text else "."
        if not _PLAIN[mark].fullmatch(text):
            return None
        if self.has_marks and not (mark == fixed if fixed else SURELY_DECIMAL.search(text)):
            return None
        texts = text.replace(",", ".").split("\n") if mark == "," else self.column.values
        with suppress(ValueError):
            return {mark: _NumberReading(np.fromiter(map(float, texts), float, len(texts)), [])}
        return None

    def _best(self, marks: list[str]) -> dict[str, _NumberReading]:
        readings = {mark: self._under(mark) for mark in (marks if self.has_marks else marks[:1])}
        best = fullest({mark: reading.values for mark, reading in readings.items()})
        return {mark: readings[mark] for mark in best}

    def _under(self, decimal: str) -> _NumberReading:
        values = self.column.values
        # A sheet stores a percentage as a fraction, and so it does where a cell lacks the format.
        sign = "%" * any(isinstance(v, FormattedNumber) and "%" in v.text for v in values)
        pairs = [value_of(value, decimal, sign) for value in values]
        return _NumberReading(
            np.array([pair[0] for pair in pairs], float), [pair[1] for pair in pairs]
        )

    def _decimal(self) -> str:
        """For values such as 1.234: the column's proof, the file's, or else the model's memory."""
        proofs = self.context.decimals
        separator = self.context.separator
        if self.name in proofs.by_column:
            return proofs.by_column[self.name]
        point = self.readings["."].values
        comma = self.readings[","].values
        differ = (point < comma) | (point > comma)
        index = int(differ.argmax())
        has_comma = "," in self.column.values[index]
        known = self.remembered.decimal
        shown = proofs.of_file(known)
        # In a comma-separated file, "1,2" is as likely a list as a number, and proves little.
        doubtful = separator == "," and "," in shown and known != ","
        if len(shown) == 1 and not doubtful:
            return shown.pop()
        usual = "" if doubtful or separator == ";" or (has_comma and separator != ",") else "."
        mark = "" if known and shown else self._likeliest(known, usual, differ)
        if not mark:
            raise RungError(
                f"{self.column.place(index)} may have a decimal mark or a thousands mark. "
                f"Name the decimal mark: {option('decimal', '.')} or {option('decimal', ',')}"
            )
        if mark == "." and has_comma:
            how = f"were read as thousands marks; {option('decimal', ',')} says otherwise."
            self.context.notes.on_column("Commas in", self.name, how)
        return mark

    def _likeliest(self, known: str, usual: str, differ: np.ndarray) -> str:
        """The `known` mark, or else the `usual` one, unless there is reason to doubt it."""
        mark = known or usual
        if not mark:
            return ""
        shares = {
            each: _share_like(self.trained, reading.values[differ])
            for each, reading in self.readings.items()
        }
        if shares[mark] != shares[_OTHER[mark]]:
            return mark if shares[mark] > shares[_OTHER[mark]] else ""
        as_before = self.remembered.separator == self.context.separator
        as_before &= self.remembered.thousands in ("", _OTHER[mark])
        return mark if mark == usual or as_before else ""

    def _check_one_mark(self, values: np.ndarray, mark: str) -> None:
        for index in np.flatnonzero(np.isnan(values))[:PROBE]:
            value = self.column.values[index]
            if isinstance(value, str) and parse_number(value, _OTHER[mark]):
                raise RungError(
                    f"{self.column.place(int(index))} is not a number with the decimal mark "
                    f"{mark!r}, which the column has. Use one mark in all rows, or give the right "
                    f"one with {option('decimal')}, or read the column as labels with "
                    f"{option('text', [self.name])}."
                )

    def _scaled(self, values: np.ndarray, signs: list[str]) -> tuple[np.ndarray, str]:
        """On the scale of training, with the unit to remember. `values` has 5% as 0.05."""
        notes = self.context.notes
        forms = self.context.forms.setdefault(self.name, set())
        given = np.abs(values) > 0  # A bare zero goes with any unit.
        first = not forms
        forms.update((np.array(signs)[given].tolist() if signs else [""]) if given.any() else [])
        kinds = forms - {""}
        if len(kinds) > 1 or forms == {"", "%"}:
            raise RungError(
                f"Column {self.name!r} mixes units: {listed(sorted(forms))}. Use one for all rows."
            )
        if "%" not in kinds:
            if kinds:
                notes.on_column(f"The sign {listed(kinds)} in", self.name, "was dropped.")
            if first and self.trained:
                check_bare_scale(self.trained, values, self.context)
            return values, "plain"
        points = np.array([float(f"{100 * value:.15g}") for value in values])
        as_fractions = _wants_fractions(self.trained, stored=not self.column.all_text)
        chosen, other = (values, points) if as_fractions else (points, values)
        if first and self.remembered.unit != "percent" and _is_off(self.trained, chosen, other):
            raise _off_scale(self.name, "has percentages, but had bare numbers", self.trained)
        meaning = "fractions: 5% is 0.05" if as_fractions else "in training: 5% is 5"
        notes.on_column("Percentages in", self.name, f"were read as {meaning}.")
        return chosen, "percent" if as_fractions else "plain"

    def _remember(self, mark: str, unit: str) -> None:
        context = self.context
        thousands = ""
        mark = mark if self.in_doubt else context.decimal_of(self.name)
        if self.has_marks and mark == "," and not context.options.decimal:
            how = ", as in training" if self.unproven and self.remembered.decimal == "," else ""
            context.notes.on_column(
                "Numbers in", self.name, f"have a decimal comma{how}: 1,5 is 1.5."
            )
        if mark and not self.trained:
            grouped = (each for each in f"{_OTHER[mark]}' " if each in self.column.joined)
            pattern = "|".join(rf"(?<=\d){re.escape(each)}(?=\d{{3}})" for each in grouped)
            thousands = (
                found[0] if pattern and (found := re.search(pattern, self.column.joined)) else ""
            )
        context.learn(self.name, decimal=mark, thousands=thousands, unit=unit)


def narrowed(values: np.ndarray) -> np.ndarray:
    """As integers, if all are."""
    whole = (values == np.rint(values)).all() and (np.abs(values) < 2**53).all()
    return values.astype(np.int64) if whole else values


def check_bare_scale(trained: Column, values: np.ndarray, context: ReadContext) -> None:
    """Stops if bare numbers are percentages on another scale than that of training."""
    if trained.written.unit == "percent" and _is_off(trained, values, values / 100):
        raise _off_scale(trained.name, "has bare numbers, but had percentages", trained)
    if context.declared.hides_formats and _is_off(trained, values, values * 100):
        raise _off_scale(trained.name, "may have percentages, but had bare numbers", trained)


def _off_scale(name: str, change: str, trained: Column | None) -> RungError:
    assert trained is not None
    percent = trained.written.unit == "percent"
    return RungError(
        f"Column {name!r} {change} in training, where it ran from {trained.summary()}"
        f"{' (5% is 0.05)' * percent}. Its values do not fit that scale. Write them "
        f"{'with a percent sign, or ' * percent}as bare numbers on that scale."
    )


def _wants_fractions(trained: Column | None, stored: bool) -> bool:
    """Whether 5% is 0.05. It is 5 only for a model that was fitted on larger bare numbers.

    A model that does not know its unit may have been fitted on a sheet's `stored` fractions.
    """
    if trained is None or trained.written.unit == "percent":
        return True
    return max(map(abs, trained.span)) <= (10 if stored and not trained.written.unit else 1.5)


def _is_off(trained: Column | None, chosen: np.ndarray, other: np.ndarray) -> bool:
    return _share_like(trained, chosen) < 0.5 < _share_like(trained, other)


def _share_like(trained: Column | None, values: np.ndarray) -> float:
    """The share of the values whose size is within three times those of training."""
    sizes = np.abs(values[np.abs(values) > 0])
    if trained is None or not len(sizes):
        return 1.0
    low, high = trained.span
    least = 0 if low <= 0 <= high else min(abs(low), abs(high))
    return float(np.mean((sizes >= least / 3) & (sizes <= 3 * max(abs(low), abs(high)))))


def looks_dated(value: Any) -> bool:
    return parse_date(_text(value)) != NO_DATE


class DateParser(_QuantityParser):
    """`readings` has the times in UTC, or NaT, under each order that parses the most of them."""

    def __init__(self, column: RawColumn, trained: Column | None = None) -> None:
        super().__init__(column, trained)
        self.marks: set[str] = set()
        self.remarks: list[tuple[str, str]] = []
        fixed = self.context.options.dates or self.context.dates.by_column.get(self.name)
        self.readings = self._plain() or self._best([fixed] if fixed else list(_ORDERS))
        first, *others = self.readings.values()
        self.read = ~np.isnat(first)
        self.in_doubt = bool(others) and not np.array_equal(first, others[0], equal_nan=True)
        self.dotted = self.marks == {"."}

    def record_evidence(self) -> None:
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
        moments = [parse_date(_text(value)) for value in self.column.values]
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
        """The values as a spreadsheet's serial dates, which count days from the end of 1899."""
        days = np.array([min(in_either_mark(v), default=np.nan) for v in self.column.values])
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


class DurationParser(_QuantityParser):
    """Reads durations, and times of day as the time since midnight."""

    def __init__(self, column: RawColumn, trained: Column | None = None) -> None:
        super().__init__(column, trained)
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
    return parse_duration(value) if isinstance(value, str) else None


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
