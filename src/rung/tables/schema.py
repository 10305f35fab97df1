"""A table's input columns: what each holds, and how its values are encoded as numbers.

`learn_schema` decides from the training table whether each column holds numbers, dates or
categories. The `Schema` then matches any table to those columns, and encodes it.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types
from scipy.special import bdtrc

from rung.core.data import Data
from rung.core.soundness import FINITE, check_range, require
from rung.errors import Doubt, RungError, listed, together, warn
from rung.tables import no_answers
from rung.tables.frames import (
    OneRow,
    Table,
    check_width,
    factorized,
    holds_numbers,
    holds_times,
    texts_of,
)
from rung.tables.quantities import (
    Quantities,
    are_codes,
    are_grades,
    are_lists,
    are_mistakes,
    as_days,
    as_labels_by,
    as_numbers,
    days_in,
    is_gap,
    numbers_in,
)
from rung.tables.spellings import TRUTHS, as_known, is_among, key, value_key, without_point_zero
from rung.tables.written import Written

MAX_CATEGORIES = 100_000
RARE = "(rare)"
# No date that can be encoded is this many days from 1970.
_MOST_DAYS = 2e11

Kind = Literal["number", "date", "category", "empty"]

_ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d")
_PROBE = 30
# Among so few values, 1.1 beside 1.10 shows that they are names, such as versions.
_FEW_VALUES = 20
_PLAIN_NUMBERS = (float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
# Rare categories are doubted only where chance would give so many of them this seldom.
_RARE_BY_CHANCE = 0.01


@dataclass(frozen=True)
class Column:
    """Dates are encoded as days since 1970, times as days, and categories by their position.

    `ordered` categories are all those declared, from low to high, whether or not they were seen.
    A `complete` column is known to have had no missing value in training. A `grouping` only names
    groups, so new and missing values are expected in it.

    If `rare` is above 0, the last category is RARE, which stands for every value not listed,
    and `rare` is the share of fresh cases to expect there. An empty column that is `left_out` held
    identifiers or free text. One that `names_groups` for a formula lists even its rare values.
    """

    name: str
    kind: Kind
    categories: tuple[str, ...] = ()
    span: tuple[float, float] = (0.0, 0.0)  # The least and greatest number or date in training.
    written: Written = Written()
    ordered: bool = False
    complete: bool = False
    grouping: bool = False
    rare: float = 0.0
    left_out: bool = False
    names_groups: bool = False

    @property
    def lists_its_values(self) -> bool:
        return not (self.rare or self.left_out)

    @property
    def in_days(self) -> bool:
        return self.kind == "date" or self.written.unit == "duration"

    def quantities(self, values: pd.Series) -> np.ndarray:
        """The values of a column of numbers or dates, as floats."""
        if self.kind == "date":
            return as_days(values, self.name)
        return as_numbers(values, self.name, self.written)

    def encode(self, values: pd.Series) -> tuple[np.ndarray, list[str]]:
        """The values as floats with NaN for missing ones, and any categories not listed."""
        if self.kind == "empty":
            return np.full(len(values), np.nan), []
        if self.kind == "category":
            return self._positions(values)
        encoded = self.quantities(values)
        if self.kind == "number" and (codes := self.written.missing_numbers):
            single = encoded.astype(np.float32) if values.dtype == np.float32 else encoded
            encoded = np.where(is_among(single, codes), np.nan, encoded)
        infinite = np.isinf(encoded)
        if infinite.any():
            raise RungError(
                f"Column {self.name!r} has an infinite value in row {infinite.argmax() + 1}. "
                "Replace it with a number, or leave it empty (NaN) to mark it as missing."
            )
        return encoded, []

    def plain_code(self, value: Any) -> float | None:
        """A quick `encode` of one value. None unless it plainly raises no error and no doubt."""
        if self.kind == "empty":
            return math.nan
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return None if self.complete else math.nan
        if self.kind == "category":
            return self._places.get(value) if isinstance(value, str) else None
        if self.kind == "date":
            code = _plain_days(value)
        else:
            code = float(value) if type(value) in _PLAIN_NUMBERS else math.nan
        low, high = self.span
        is_usual = low <= code <= high or (
            abs(code - (low + high) / 2) < 3 * (high - low) and not no_answers.is_code(code)
        )
        marks = self.written.missing_numbers
        return (
            code
            if is_usual and not any(math.isclose(code, m, rel_tol=1e-6) for m in marks)
            else None
        )

    @cached_property
    def _places(self) -> dict[str, int]:
        return {category: place for place, category in enumerate(self.categories)}

    def _positions(self, values: pd.Series) -> tuple[np.ndarray, list[str]]:
        codes, texts = factorized(values, self.name)
        texts = as_known(texts, self.categories, not holds_numbers(values), f"Column {self.name!r}")
        place = np.array([self._places.get(text, -1) for text in texts], int)
        new = place < 0
        encoded = np.where(new, len(self.categories) - 1.0 if self.rare else np.nan, place)
        gaps = np.flatnonzero(new)[self._are_marks([texts[at] for at in np.flatnonzero(new)])]
        encoded[gaps] = np.nan
        new[gaps] = False
        return np.append(encoded, np.nan)[codes], [texts[at] for at in np.flatnonzero(new)]

    def _are_marks(self, texts: list[str]) -> np.ndarray:
        """Which texts stood for a missing value in the training file."""
        marks = {value_key(mark) or mark for mark in self.written.missing}
        return np.array([bool(marks) and (value_key(t) or key(t)) in marks for t in texts], bool)

    def is_new(self, unlisted: pd.Series) -> np.ndarray:
        """Which of these values, none of them a known category, are not missing either."""
        codes, texts = factorized(unlisted, self.name)
        return np.append(~self._are_marks(texts), False)[codes]

    def joined(self, other: "Column") -> "Column":
        """The column that would be learnt from the rows of both, which are partitions of a table.

        Where the two have read their text in different ways, it `is_undecided`.
        """
        complete = self.complete and other.complete
        if "empty" in (self.kind, other.kind):
            return replace(other if self.kind == "empty" else self, complete=False)
        ours = self.written
        theirs = other.written
        differ = ours.unit != theirs.unit or {ours.decimal, theirs.decimal} == {".", ","}
        if self.kind != other.kind or differ or self.is_undecided or other.is_undecided:
            return Column(self.name, "category")
        if self.kind == "category" and (self.categories, self.ordered) != (
            other.categories,
            other.ordered,
        ):
            either = tuple(sorted({*self.categories, *other.categories}))
            return check_categories(Column(self.name, "category", either, complete=complete))
        span = min(self.span + other.span), max(self.span + other.span)
        written = ours if ours.decimal else theirs
        return replace(self, span=span, complete=complete, written=written)

    @property
    def is_undecided(self) -> bool:
        return self.kind == "category" and not self.categories

    def check(self) -> None:
        name = f"column {listed([self.name])}"
        is_category = self.kind == "category"
        require(
            bool(self.categories) == is_category, f"the categories of {name} contradict its kind"
        )
        require(len(set(self.categories)) == len(self.categories), f"{name} repeats a category")
        require(is_category or not self.ordered, f"{name} has an order but no categories")
        check_range(f"the share of rare values in {name}", self.rare, 0, 1)
        has_rare = self.categories[-1:] == (RARE,) and not self.ordered
        require(has_rare or not self.rare, f"{name} has no category for its rare values")
        require(self.kind == "empty" or not self.left_out, f"{name} is left out, but has values")
        most = _MOST_DAYS if self.kind == "date" else FINITE
        check_range(f"the range of {name}", np.array(self.span), -most, most)
        require(self.span[0] <= self.span[1], f"the range of {name} runs backwards")

    def summary(self) -> str:
        if self.kind == "empty":
            return "left out, as an identifier or free text" if self.left_out else "ignored"
        if self.rare:
            common = self.categories[:-1]
            return f"{len(common):,}, and one for all rare values: {listed(common, 6)}"
        if self.kind == "category":
            order = ", from low to high" if self.ordered else ""
            return f"{len(self.categories):,}{order}: {listed(self.categories, 6)}"
        unit = " days" * (self.written.unit == "duration")
        return " to ".join(map(self.in_words, self.span)) + unit

    def in_words(self, encoded: float) -> str:
        """An encoded value as the user would write it. It must not be missing."""
        if self.kind == "category":
            return self.categories[int(encoded)]
        return str(np.datetime64(int(encoded), "D")) if self.kind == "date" else f"{encoded:.6g}"

    def doubts(self, values: pd.Series, encoded: np.ndarray, new: list[str]) -> Iterator[Doubt]:
        """Signs that the values are not as those of training were. `new` ones are not listed."""
        name = self.name
        low, high = self.span
        unseen = f"Column {name!r} has categories not seen in training"
        if new and not self.rare:
            yield Doubt("new", name, f"{unseen}, which count as missing: {listed(new, 5)}.")
        # Where training had rare values, some are expected.
        most_rare = min(2 * self.rare, (1 + self.rare) / 2)
        n_rare = np.sum(encoded == len(self.categories) - 1) if new and self.rare else 0
        is_clear = n_rare > 1 and bdtrc(n_rare - 1, len(encoded), self.rare) < _RARE_BY_CHANCE
        if is_clear and n_rare > most_rare * len(encoded):
            yield Doubt(
                "rare",
                name,
                f"{unseen}, or rare there, in more rows than expected. They count as one rare "
                f"category: {listed(new, 5)}.",
            )
        inside = (encoded >= low) & (encoded <= high) if self.kind != "category" else encoded >= 0
        if inside.all():
            return
        if self.complete and (values.isna() if new else np.isnan(encoded)).any():
            yield Doubt(
                "gaps",
                name,
                f"Column {name!r} has missing values, but had none in training. They "
                "are taken to be typical, and the intervals do not allow for the guess.",
            )
        if self.is_far(encoded):
            yield Doubt(
                "far",
                name,
                f"Most values of column {name!r} lie far outside its range in "
                "training. Check that its units are the same.",
            )

    def is_far(self, encoded: np.ndarray) -> bool:
        """Whether most values lie more than three times the training range outside it."""
        low, high = self.span
        margin = 3 * (high - low)
        far = np.sum((encoded < low - margin) | (encoded > high + margin))
        return bool(margin and 2 * far > np.sum(~np.isnan(encoded)))


def _plain_days(value: Any) -> float:
    """As `as_days`, for a day or a time without a zone. NaN for any other value."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and _ISO_DAY.fullmatch(value):
            value = date.fromisoformat(value)
        if type(value) is date:
            return float((value - date(1970, 1, 1)).days)
        if type(value) in (datetime, pd.Timestamp) and value.tzinfo is None:
            return (value - datetime(1970, 1, 1)) // timedelta(milliseconds=1) / 86_400_000
    return math.nan


@dataclass(frozen=True)
class Schema:
    """`named` says whether the training table had column names, to match new tables by.

    It is `screened` if its columns have been rid of what belongs to one person.
    """

    columns: tuple[Column, ...]
    named: bool
    screened: bool = False

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def n_levels(self) -> np.ndarray:
        """As in `Data`, to which ordered categories are numbers."""
        return np.array([0 if c.ordered else len(c.categories) for c in self.columns])

    @property
    def rare(self) -> np.ndarray:
        return np.array([column.rare for column in self.columns])

    def data(self, x: np.ndarray, y: np.ndarray, weight: np.ndarray, n_classes: int) -> Data:
        """Independent rows `x` from `encode`, with the codes of their labels, and counts."""
        n_bands = {i: len(c.categories) for i, c in enumerate(self.columns) if c.ordered}
        return Data(x, y, weight, self.n_levels, n_classes, n_bands=n_bands)

    def check(self) -> None:
        require(bool(self.columns), "there are no columns")
        require(len(set(self.names)) == len(self.columns), "two columns have one name")
        for column in self.columns:
            column.check()

    def encode(self, table: Table, model: str = "the model", quiet: bool = False) -> np.ndarray:
        """(row, input). A category not seen in training counts as missing, or as rare.

        Unless `quiet`, it warns about that, and about other signs that the table is not as the
        training table was. `model` is the name that messages use.
        """
        x = np.empty((table.n_rows, len(self.columns)), order="F")
        places = self._places(table, model)
        row = table.columns.values if isinstance(table.columns, OneRow) else None
        if not quiet:
            self._warn_if_matched_by_place(table, model)
        doubts: list[Doubt] = []
        codes: dict[str, list[float]] = {}
        for i, (column, place) in enumerate(zip(self.columns, places, strict=True)):
            if place is None:
                x[:, i] = np.nan
                continue
            if row is not None and (code := column.plain_code(row[place])) is not None:
                x[0, i] = code
                continue
            values = table.columns[place]
            x[:, i], new = column.encode(values)
            if quiet or column.grouping:
                continue
            doubts += column.doubts(values, x[:, i], new)
            if column.kind == "number" and (found := no_answers.likely_codes(x[:, i], column.span)):
                codes |= {} if column.is_far(x[:, i]) else {column.name: found}
        for message in (*together(doubts), *no_answers.notices(codes)):
            warn(message)
        return x

    def new_categories(self, table: Table, x: np.ndarray) -> np.ndarray:
        """(row, input): which values are missing in `x`, the encoded `table`, for being new."""
        new = np.isnan(x) & [column.kind == "category" for column in self.columns]
        matched = self.matched(table, "the model")
        for source in np.flatnonzero(new.any(axis=0)):
            new[new[:, source], source] = self.columns[source].is_new(
                matched[source][new[:, source]]
            )
        return new

    def _warn_if_matched_by_place(self, table: Table, model: str) -> None:
        """Each message opens with scikit-learn's words, which users' filters may match."""
        if self.named and table.names is None:
            warn(
                f"X does not have valid feature names, but {model} was fitted with feature names. "
                f"Its columns are taken to be {listed(self.names)}, in that order."
            )
        elif self.named and not self._matches_by_name(table):
            warn(
                f"The columns of X are numbered otherwise than those that {model} was fitted on. "
                f"They are taken to be {listed(self.names)}, in that order."
            )
        elif not self.named and table.names not in (None, self.names):
            warn(
                f"X has feature names, but {model} was fitted without feature names. "
                "Its columns are taken in their order."
            )

    def _matches_by_name(self, table: Table) -> bool:
        """Columns that are merely numbered go by position, unless the numbers are the model's."""
        if not self.named or table.names is None:
            return False
        return not table.numbered or set(self.names) <= set(table.names)

    def matched(self, table: Table, model: str) -> list[pd.Series]:
        """The table's columns in training order."""
        gaps = pd.Series(np.full(table.n_rows, np.nan))
        return [gaps if at is None else table.columns[at] for at in self._places(table, model)]

    def _places(self, table: Table, model: str) -> Sequence[int | None]:
        """Where each column is: by name if both have names. One that was left out may be absent."""
        if table.names is not None and self._matches_by_name(table):
            by_name = {name: place for place, name in enumerate(table.names)}
            absent = [c.name for c in self.columns if c.name not in by_name and not c.left_out]
            if absent:
                raise RungError(
                    f"The table lacks columns that the model was fitted on: {listed(absent)}. "
                    f"It has {listed(table.names)}. Add or rename them; they may be empty."
                )
            return [by_name.get(name) for name in self.names]
        if len(table.columns) != len(self.columns):
            raise RungError(
                f"X has {len(table.columns)} features, but {model} is expecting "
                f"{len(self.columns)} features as input. Give the columns it was fitted on."
            )
        return range(len(table.columns))


def learn_schema(
    table: Table, kept: np.ndarray, as_labels: Collection[str] = (), whole: bool = True
) -> Schema:
    """The schema of the rows where `kept` is true. The options are those of `learn_column`."""
    check_width(len(table.columns))
    columns = []
    for name, given in zip(table.names_or_places, table.columns, strict=True):
        values = given if kept.all() else given[kept]
        written = table.written.get(name, Written())
        columns.append(learn_column(name, values, written, name in as_labels, whole))
    return Schema(tuple(columns), table.names is not None)


def check_categories(column: Column) -> Column:
    if len(column.categories) > MAX_CATEGORIES:
        raise RungError(
            f"Column {column.name!r} has {len(column.categories):,} categories; the limit is "
            f"{MAX_CATEGORIES:,}. It is probably an identifier or free text: drop it."
        )
    return column


def learn_column(
    name: str, values: pd.Series, written: Written, as_labels: bool = False, whole: bool = True
) -> Column:
    """Text is read as a file's would be, unless it is taken `as_labels` or is categorical.

    In rows that are not the `whole` table, text that leaves any doubt stays labels for now.
    """
    if types.is_complex_dtype(values):
        raise RungError(f"Complex data not supported: column {name!r}. Give real numbers.")
    gaps = values.isna()
    if gaps.all():
        return Column(name, "empty", written=written)
    column = Column(name, "category", written=written, complete=not gaps.any())
    if getattr(values.dtype, "ordered", False):
        return _scale(column, values, as_labels)
    inferred = types.infer_dtype(values[~gaps]) if values.dtype == object else ""
    if values.dtype.kind == "M" or inferred in ("date", "datetime"):
        column = replace(column, kind="date")
    elif holds_times(values):
        column = replace(column, kind="number", written=replace(written, unit="duration"))
    elif values.dtype != "category" and holds_numbers(values):
        column = replace(column, kind="number")
    else:
        codes, texts = factorized(values, name)
        is_unsure = not whole and len(texts) <= _FEW_VALUES
        if as_labels or is_unsure or values.dtype == "category" or written.codes:
            return _with_categories(column, texts)
        try:
            return column_of_texts(column, texts, np.bincount(codes[codes >= 0]))
        except RungError:
            if whole:
                raise
            return _with_categories(column, texts)
    return _with_span(column, column.quantities(values))


def column_of_texts(column: Column, texts: list[str], counts: np.ndarray) -> Column:
    """`column`, as the kind that its distinct `texts` show. `counts` has the rows of each."""
    given = np.array([not is_gap(text) for text in texts])
    found = _as_quantities(
        column, texts, [t.strip() for t, g in zip(texts, given, strict=True) if g]
    )
    if found is not None and not found[1].unread.any():
        quantities, (values, _, written) = found
        if quantities.kind == "number" and (longer := _with_another_zero(texts)):
            raise RungError(
                f"Column {column.name!r} has both {listed([longer[:-1], longer])}, which as "
                "numbers would become one. If they are one, spell them alike. If they are codes, "
                f"say so with {as_labels_by()}."
            )
        complete = column.complete and bool(given.all())
        return _with_span(replace(quantities, written=written, complete=complete), values)
    if found and are_mistakes(found[1].unread[given], counts[given]):
        words = [text for text, unread in zip(texts, found[1].unread, strict=True) if unread]
        raise RungError(
            f"Column {column.name!r} has {listed(words, 5)} among {found[0].kind}s that are held "
            "as text. Correct those, or make them missing. If all its values are labels, "
            f"say so with {as_labels_by()}."
        )
    known = set(texts)
    texts = [t for t in texts if (bare := without_point_zero(t)) == t or bare not in known]
    return _with_categories(column, texts)


def may_be_quantities(texts: list[str], counts: np.ndarray) -> bool:
    """Whether a fit would take a column with these distinct texts for anything but labels."""
    try:
        some_digits = re.search(r"\d", "".join(texts[:_PROBE]))
        return (
            bool(some_digits)
            and column_of_texts(Column("", "category"), texts, counts).kind != "category"
        )
    except RungError:
        return True


def _as_quantities(
    column: Column, texts: list[str], given: list[str]
) -> tuple[Column, Quantities] | None:
    """The texts as dates or numbers, or None if they are labels. `given` leaves out the gaps."""
    column = replace(column, categories=())
    some = given[:_PROBE]
    if any(map(_ISO_DATE.match, some)):
        dates = [text if _ISO_DATE.match(text) or is_gap(text) else "x" for text in texts]
        return replace(column, kind="date"), days_in(pd.Series(dates), column.written)
    if not any(re.search(r"\d", text) or text.lower() in TRUTHS for text in some):
        return None
    if are_codes(given) or are_grades(given) or are_lists(given):
        return None
    if len(given) <= _FEW_VALUES and _with_another_zero(given):
        return None
    if numbers_in(some, column.name, replace(column.written, decimal=".")).unread.all():
        return None
    return replace(column, kind="number"), numbers_in(texts, column.name, column.written)


def _with_another_zero(texts: list[str]) -> str | None:
    """A text such as 1.10, if 1.1 is among the texts too."""
    known = set(texts)
    return next((t for t in texts if t[-1:] == "0" and t[:-1] in known and "." in t[:-2]), None)


def _with_categories(column: Column, texts: Sequence[str]) -> Column:
    """The first is the reference: by its code if a file gave it one, and else by the alphabet."""
    labels = sorted((label for _, label in column.written.codes), key=no_answers.is_no_answer)
    place = {label: at for at, label in enumerate(labels)}
    ordered = sorted(set(texts), key=lambda text: (place.get(text, len(place)), text))
    return replace(column, categories=tuple(ordered))


def _scale(column: Column, values: pd.Series, as_declared: bool) -> Column:
    """From an ordered categorical. A label such as "refused" at either end counts as missing."""
    declared = list(dict.fromkeys(texts_of(values.cat.categories)))
    # The labels of a file's codes have been judged already.
    gaps = [] if as_declared or column.written.codes else no_answers.at_the_ends(declared)
    missing = (*column.written.missing, *map(key, gaps))
    return replace(
        column,
        categories=tuple(label for label in declared if label not in gaps),
        ordered=True,
        written=replace(column.written, missing=missing),
        complete=column.complete and not values.isin(gaps).any(),
    )


def _with_span(column: Column, values: np.ndarray) -> Column:
    # The user may have changed a column since it was read, and put a missing mark to use.
    if column.kind == "number" and np.isin(values, column.written.missing_numbers).any():
        column = replace(column, written=replace(column.written, missing=()))
    values = values[np.isfinite(values)]
    return (
        replace(column, span=(float(values.min()), float(values.max()))) if len(values) else column
    )
