"""One column's raw cells: its distinct values, its gaps, and how they read as labels."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
import pandas as pd

from rung.errors import RungError, listed, option
from rung.io import cells
from rung.io.cells import MissingMarks
from rung.io.conventions import Context
from rung.io.raw import Raw
from rung.tables import numerals
from rung.tables.spellings import TRUTHS, as_known, as_text, clean, label_key, value_key, widened
from rung.tables.written import Written


class Kind:
    """A column, as one kind. Every column of a file is shown before the values of any are taken."""

    @property
    def unproven(self) -> bool:
        """Whether the values have two meanings, and the column has not yet proved which."""
        return False

    def show(self) -> None:
        """Tells the context what the column proves of how the file is written, if anything."""

    def values(self) -> np.ndarray | pd.Series | pd.Categorical:
        raise NotImplementedError


class Cells:
    """The work is done on the distinct `values` that are not gaps, and `spread` to the rows.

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
        raw: Raw,
        name: str,
        context: Context,
        marks: MissingMarks,
        remembered: Written,
        labels: Collection[str] = (),
        exact: bool = False,
    ) -> None:
        self.name = name
        self.lines = raw.lines
        self.context = context
        self.remembered, self.exact = remembered, exact
        self.code_labels = context.declared.labels.get(self.name) or dict(remembered.codes)
        self.marks = _with_codes(marks, self.code_labels)
        gaps = self.marks.texts | ({""} if exact else numerals.MISSING_MARKS)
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
                is_gap[place] |= len(cells.in_either_mark(value)) < 2
        self.known = ~is_gap
        self.gaps = list(dict.fromkeys(map(values.__getitem__, np.flatnonzero(is_gap).tolist())))
        self.values = list(compress(values, self.known.tolist())) if self.gaps else values
        for value in () if self.all_text else self.values:
            if isinstance(value, cells.Uncomputed):
                raise value.error(self.name)
        if any(_is_among(gap, remembered) for gap in self.gaps if gap != ""):
            before = "As in training, the marks for a missing value in"
            context.notes.on_column(before, name, f"are {listed(remembered.missing, 5)}.")

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.known) + 1)[1:][self.known]

    @cached_property
    def is_filler(self) -> np.ndarray:
        return np.fromiter(map(numerals.FILLERS.__contains__, self.values), bool, len(self.values))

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
        return numerals.are_mistakes(~read[~self.is_filler], self.counts[~self.is_filler])

    def check(self, unread: np.ndarray, kind: str, trained: bool) -> None:
        if not unread.any():
            return
        if lettered := [v for v in compress(self.values, unread) if v in numerals.LETTERED_GAPS]:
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
        seen = cells.as_seen(value)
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
    numbers = remembered.missing and cells.in_either_mark(gap) & set(remembered.missing_numbers)
    return bool(numbers) or str(gap).lower() in remembered.missing
