"""A column as numbers: its decimal mark, its signs and its scale."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rung.errors import RungError, listed, option
from rung.io import cells
from rung.io.columns import Cells, Kind
from rung.io.conventions import Context, fullest
from rung.io.raw import SURELY_DECIMAL
from rung.tables.column import Column
from rung.tables.numerals import number
from rung.tables.spellings import TRUTHS, is_among

PROBE = 30
_OTHER = {".": ",", ",": "."}
_PLAIN = {mark: re.compile(rf"[-+0-9eE{mark}\n]+") for mark in ".,"}


class Reading(NamedTuple):
    """NaN where a value is no number. `signs` such as % are "" for a bare one, or empty for all."""

    values: np.ndarray
    signs: list[str]


class Numbers(Kind):
    """`readings` are those under each decimal mark that reads most values."""

    def __init__(self, column: Cells, trained: Column | None = None) -> None:
        self.column = column
        self.trained = trained
        self.context = column.context
        self.name, self.remembered = column.name, column.remembered
        text = column.joined or "".join(v for v in column.values if isinstance(v, str))
        self.has_marks = "." in text or "," in text
        fixed = self.context.options.decimal or self.context.decimals.by_column.get(self.name)
        self.readings = self._plain(fixed) or self._best([fixed] if fixed else [".", ","])
        first, *others = (reading.values for reading in self.readings.values())
        self.read = ~np.isnan(first)
        self.in_doubt = bool(others) and not np.array_equal(first, others[0], equal_nan=True)

    def show(self) -> None:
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

    def _plain(self, fixed: str | None) -> dict[str, Reading] | None:
        """The quick way, for bare numbers that leave no doubt."""
        text = self.column.joined
        mark = "," if "," in text else "."
        if not _PLAIN[mark].fullmatch(text):
            return None
        if self.has_marks and not (mark == fixed if fixed else SURELY_DECIMAL.search(text)):
            return None
        texts = text.replace(",", ".").split("\n") if mark == "," else self.column.values
        with suppress(ValueError):
            return {mark: Reading(np.fromiter(map(float, texts), float, len(texts)), [])}
        return None

    def _best(self, marks: list[str]) -> dict[str, Reading]:
        readings = {mark: self._under(mark) for mark in (marks if self.has_marks else marks[:1])}
        best = fullest({mark: reading.values for mark, reading in readings.items()})
        return {mark: readings[mark] for mark in best}

    def _under(self, decimal: str) -> Reading:
        values = self.column.values
        # A sheet stores a percentage as a fraction, and so it does where a cell lacks the format.
        sign = "%" * any(isinstance(v, cells.Formatted) and "%" in v.text for v in values)
        pairs = [cells.value_of(value, decimal, sign) for value in values]
        return Reading(np.array([pair[0] for pair in pairs], float), [pair[1] for pair in pairs])

    def _decimal(self) -> str:
        """For values such as 1.234: the column's proof, the file's, or else the model's memory."""
        proofs, separator = self.context.decimals, self.context.separator
        if self.name in proofs.by_column:
            return proofs.by_column[self.name]
        point, comma = self.readings["."].values, self.readings[","].values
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
            if isinstance(value, str) and number(value, _OTHER[mark]):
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


def check_bare_scale(trained: Column, values: np.ndarray, context: Context) -> None:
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
