"""The marks that stand for a missing value, beyond the usual ones."""

import datetime
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from rung.errors import option
from rung.reading import cells
from rung.reading.notes import Notes
from rung.tables.moments import moment
from rung.tables.numerals import number
from rung.tables.spellings import TRUTHS, value_key
from rung.tables.text import as_text, clean, key


def by_column(
    groups: Sequence[Sequence[str]], names: Collection[str], notes: Notes
) -> dict[str | None, list[str]]:
    """The marks of `--missing`, by the `key` of their column, or under None if they are for all."""
    keys = set(map(key, names))
    found: dict[str | None, list[str]] = {}
    for group in groups:
        column = None
        for item in group:
            splits = [(item[:at], item[at + 1 :]) for at, c in enumerate(item) if c == "=" and at]
            if named := [(key(name), mark) for name, mark in splits if key(name) in keys]:
                column, item = named[-1]
            elif splits and re.match(r"\w", item):
                notes.add(
                    f"{option('missing', item)} names no column, so all of it was taken as a mark. "
                    "Check its spelling."
                )
                found.setdefault(None, []).append(item)
                column = splits[0][0]  # The marks that follow must not be taken as for all.
                continue
            found.setdefault(column, []).append(item)
    return found


def all_texts(groups: Sequence[Sequence[str]]) -> set[str]:
    """Every mark of `--missing`, for use before the columns are known."""
    return {key(text) for group in groups for item in group for text in (item, item.split("=")[-1])}


@dataclass(frozen=True)
class Marks:
    """`texts` are in lower case. Numbers and dates also match any other way to write them."""

    texts: frozenset[str]

    @classmethod
    @lru_cache(maxsize=64)
    def of(cls, *texts: str) -> "Marks":
        return cls(frozenset(clean(text).lower() for text in texts))

    @cached_property
    def values(self) -> set[str]:
        """The `value_key` of those that are the same under either decimal mark, unlike 9.999."""
        readings = (cells.in_either_mark(TRUTHS.get(text, text)) for text in self.texts)
        return {value_key(as_text(min(each))) or "" for each in readings if len(each) == 1}

    def numbers(self, decimal: str) -> list[float]:
        return [value for text in self.texts if (value := _number(text, decimal)) is not None]

    def dates(self, order: str) -> np.ndarray:
        return np.array([date for text in self.texts if (date := _date(text, order))], "M8[us]")

    def to_remember(self, decimal: str, order: str) -> tuple[str, ...]:
        """With each number and date written so that it means the same in any file."""
        found = set()
        for text in self.texts:
            if (value := _number(text, decimal)) is not None:
                text = as_text(value)
                text += "0" * (len(cells.in_either_mark(text)) > 1)
            elif date := _date(text, order):
                text = cells.as_seen(date)
            found.add(text)
        return tuple(sorted(found))


def _number(text: str, decimal: str) -> float | None:
    if not (values := cells.in_either_mark(TRUTHS.get(text, text))):
        return None
    found = number(text, decimal or ".")
    return found[0] if found else values.pop()


def _date(text: str, order: str) -> datetime.datetime | None:
    found, month_first = moment(text.upper()), order == "month-first"
    return None if found.short_year else found.in_utc(month_first) or found.in_utc(not month_first)
