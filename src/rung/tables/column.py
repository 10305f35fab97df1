"""One input column: its kind, its categories or range, and how its values are encoded."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from rung.core.soundness import FINITE, check_range, require
from rung.errors import RungError, listed, warn
from rung.tables import no_answers
from rung.tables.text import as_text
from rung.tables.values import as_days, as_numbers, factorized, holds_times
from rung.tables.written import Written

MAX_CATEGORIES = 100_000
RARE = "(rare)"
# No date that can be encoded is this many days from 1970.
_MOST_DAYS = 2e11
_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}

Kind = Literal["number", "date", "category", "empty"]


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
        """For a column of numbers or dates."""
        return as_days(values, self.name) if self.kind == "date" else as_numbers(values, self.name)

    def encode(self, values: pd.Series) -> tuple[np.ndarray, list[str]]:
        """The values as floats with NaN for missing ones, and any categories not listed."""
        if self.kind == "empty":
            return np.full(len(values), np.nan), []
        if self.kind == "category":
            codes, texts = factorized(values, self.name)
            known = pd.Index(self.categories, dtype=object).get_indexer(
                pd.Index(texts, dtype=object)
            )
            unlisted = len(self.categories) - 1 if self.rare else np.nan
            encoded = np.append(np.where(known < 0, unlisted, known), np.nan)[codes]
            return encoded, [text for text, code in zip(texts, known, strict=True) if code < 0]
        encoded = self.quantities(values)
        if self.kind == "number" and (codes_for_gaps := self.written.missing_numbers):
            encoded = np.where(np.isin(encoded, codes_for_gaps), np.nan, encoded)
        infinite = np.isinf(encoded)
        if infinite.any():
            raise RungError(
                f"Column {self.name!r} has an infinite value in row {infinite.argmax() + 1}. "
                "Replace it with a number, or leave it empty (NaN) to mark it as missing."
            )
        return encoded, []

    def joined(self, other: "Column") -> "Column":
        """What would be learnt from the rows of both."""
        complete = self.complete and other.complete
        if "empty" in (self.kind, other.kind):
            return replace(other if self.kind == "empty" else self, complete=False)
        if self.kind != other.kind:
            raise RungError(
                f"Column {self.name!r} holds a {self.kind} in some partitions and a {other.kind} "
                "in others. Give it one type with astype."
            )
        if self.kind == "category" and (self.categories, self.ordered) != (
            other.categories,
            other.ordered,
        ):
            either = tuple(sorted({*self.categories, *other.categories}))
            return check_size(Column(self.name, "category", either, complete=complete))
        span = min(self.span + other.span), max(self.span + other.span)
        return replace(self, span=span, complete=complete)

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
        """A value that is not missing."""
        if self.kind == "category":
            return self.categories[int(encoded)]
        return str(np.datetime64(int(encoded), "D")) if self.kind == "date" else f"{encoded:.6g}"

    def warn_of_unlisted(self, names: list[str], encoded: np.ndarray) -> None:
        """Where training had rare values, some are expected."""
        if not self.rare:
            warn(
                f"Column {self.name!r} has categories not seen in training, "
                f"which count as missing: {listed(names, 5)}."
            )
        elif np.mean(encoded == len(self.categories) - 1) > min(2 * self.rare, (1 + self.rare) / 2):
            warn(
                f"Column {self.name!r} has categories not seen in training, or rare there, in more "
                f"rows than expected. They count as one rare category: {listed(names, 5)}."
            )

    def warn_if_unlike_training(self, values: pd.Series, encoded: np.ndarray) -> None:
        low, high = self.span
        inside = (encoded >= low) & (encoded <= high) if self.kind != "category" else encoded >= 0
        if inside.all():
            return
        if self.complete and values.isna().any():
            warn(
                f"Column {self.name!r} has missing values, but had none in training. They "
                "are taken to be typical, and the intervals do not allow for the guess."
            )
        if self.is_far(encoded):
            warn(
                f"Most values of column {self.name!r} lie far outside its range in "
                "training. Check that its units are the same."
            )
        elif self.kind == "number" and (codes := no_answers.likely_codes(encoded, self.span)):
            warn(no_answers.notice(self.name, codes))

    def is_far(self, encoded: np.ndarray) -> bool:
        """Whether most values lie more than three times the training range outside it."""
        low, high = self.span
        margin = 3 * (high - low)
        far = np.sum((encoded < low - margin) | (encoded > high + margin))
        return bool(margin and 2 * far > np.sum(~np.isnan(encoded)))


def learn_column(name: str, values: pd.Series, written: Written) -> Column:
    column = _of_its_kind(name, values)
    written = _still_true(written, column, values)
    return replace(column, written=written, complete=not values.isna().any())


def _still_true(written: Written, column: Column, values: pd.Series) -> Written:
    """The user may have changed a column since it was read, and put a missing mark to use."""
    if column.kind != "number":
        return written
    if holds_times(values):
        return replace(written, unit="duration")
    if (codes := written.missing_numbers) and values.isin(codes).any():
        return replace(written, missing=())
    return written


def _of_its_kind(name: str, values: pd.Series) -> Column:
    if types.is_complex_dtype(values):
        raise RungError(f"Complex data not supported: column {name!r}. Give real numbers.")
    if values.isna().all():
        return Column(name, "empty")
    if getattr(values.dtype, "ordered", False):
        declared = tuple(dict.fromkeys(map(as_text, values.cat.categories)))
        return Column(name, "category", declared, ordered=True)
    inferred = types.infer_dtype(values.dropna()) if values.dtype == object else ""
    if types.is_datetime64_any_dtype(values) or inferred in ("date", "datetime"):
        return _with_span(Column(name, "date"), values)
    if types.is_numeric_dtype(values) or inferred in _NUMERIC or holds_times(values):
        return _with_span(Column(name, "number"), values)
    return Column(name, "category", tuple(sorted(set(factorized(values, name)[1]))))


def check_size(column: Column) -> Column:
    if len(column.categories) > MAX_CATEGORIES:
        raise RungError(
            f"Column {column.name!r} has {len(column.categories):,} categories; the limit is "
            f"{MAX_CATEGORIES:,}. It is probably an identifier or free text: drop it."
        )
    return column


def _with_span(column: Column, values: pd.Series) -> Column:
    numbers = column.quantities(values)
    numbers = numbers[np.isfinite(numbers)]
    return (
        replace(column, span=(float(numbers.min()), float(numbers.max())))
        if len(numbers)
        else column
    )
