"""One input column: its kind, its categories or range, and how its values are encoded."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from rung.core.soundness import FINITE, check_range, require
from rung.errors import Doubt, RungError, listed
from rung.tables.spellings import as_known, is_among, value_key
from rung.tables.text import key
from rung.tables.values import as_days, as_numbers, factorized, holds_numbers
from rung.tables.written import Written

MAX_CATEGORIES = 100_000
RARE = "(rare)"
# No date that can be encoded is this many days from 1970.
_MOST_DAYS = 2e11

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

    def _positions(self, values: pd.Series) -> tuple[np.ndarray, list[str]]:
        codes, texts = factorized(values, self.name)
        texts = as_known(texts, self.categories, not holds_numbers(values), f"Column {self.name!r}")
        place = pd.Index(self.categories, dtype=object).get_indexer(pd.Index(texts, dtype=object))
        new = place < 0
        encoded = np.where(new, len(self.categories) - 1.0 if self.rare else np.nan, place)
        gaps = np.flatnonzero(new)[self._are_marks([texts[at] for at in np.flatnonzero(new)])]
        encoded[gaps], new[gaps] = np.nan, False
        return np.append(encoded, np.nan)[codes], [texts[at] for at in np.flatnonzero(new)]

    def _are_marks(self, texts: list[str]) -> np.ndarray:
        marks = {value_key(mark) or mark for mark in self.written.missing}
        return np.array([bool(marks) and (value_key(t) or key(t)) in marks for t in texts], bool)

    def is_new(self, unlisted: pd.Series) -> np.ndarray:
        """Which of these values are categories, and not gaps."""
        codes, texts = factorized(unlisted, self.name)
        return np.append(~self._are_marks(texts), False)[codes]

    def joined(self, other: "Column") -> "Column":
        """What would be learnt from the rows of both.

        Where the two have read their text in different ways, it `is_undecided`.
        """
        complete = self.complete and other.complete
        if "empty" in (self.kind, other.kind):
            return replace(other if self.kind == "empty" else self, complete=False)
        ours, theirs = self.written, other.written
        differ = ours.unit != theirs.unit or {ours.decimal, theirs.decimal} == {".", ","}
        if self.kind != other.kind or differ or self.is_undecided or other.is_undecided:
            return Column(self.name, "category")
        if self.kind == "category" and (self.categories, self.ordered) != (
            other.categories,
            other.ordered,
        ):
            either = tuple(sorted({*self.categories, *other.categories}))
            return check_size(Column(self.name, "category", either, complete=complete))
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
        """A value that is not missing."""
        if self.kind == "category":
            return self.categories[int(encoded)]
        return str(np.datetime64(int(encoded), "D")) if self.kind == "date" else f"{encoded:.6g}"

    def doubts(self, values: pd.Series, encoded: np.ndarray, new: list[str]) -> Iterator[Doubt]:
        """Signs that the values are not as those of training were. `new` ones are not listed."""
        name, (low, high) = self.name, self.span
        unseen = f"Column {name!r} has categories not seen in training"
        if new and not self.rare:
            yield Doubt("new", name, f"{unseen}, which count as missing: {listed(new, 5)}.")
        # Where training had rare values, some are expected.
        most_rare = min(2 * self.rare, (1 + self.rare) / 2)
        if new and self.rare and np.mean(encoded == len(self.categories) - 1) > most_rare:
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


def check_size(column: Column) -> Column:
    if len(column.categories) > MAX_CATEGORIES:
        raise RungError(
            f"Column {column.name!r} has {len(column.categories):,} categories; the limit is "
            f"{MAX_CATEGORIES:,}. It is probably an identifier or free text: drop it."
        )
    return column
