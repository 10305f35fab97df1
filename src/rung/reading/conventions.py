"""What one file has shown of how it is written, beside what a model remembers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rung.reading.declared import Declared
from rung.reading.notes import Notes
from rung.reading.options import ReadOptions


def fullest(readings: Mapping[str, np.ndarray]) -> list[str]:
    """The ways under which most of a column's values are read, and so are not NaN or NaT."""
    sizes = {way: np.sum(~np.isnan(values)) for way, values in readings.items()}
    return [way for way, size in sizes.items() if size == max(sizes.values())]


class Proofs:
    """The decimal mark, or the order of dates, that each column has proved by its values."""

    def __init__(self) -> None:
        self.by_column: dict[str, str] = {}
        self._with_training: set[tuple[str, str]] = set()

    def add(self, name: str, way: str, in_training: str) -> None:
        """A column's first proof stands. A later value that contradicts it is an error."""
        if name not in self.by_column:
            self.by_column[name] = way
            self._with_training.add((way, in_training))

    def of_file(self, in_training: str = "") -> set[str]:
        """The ways that the file shows, for a column that proves none and had `in_training`.

        Training may itself have mixed them, so columns that are as they were bring no news.
        """
        pairs = self._with_training
        if in_training and pairs and all(way in (in_training, before) for way, before in pairs):
            return {in_training}
        return {way for way, _ in pairs}


@dataclass
class Context:
    """`learnt` has the fields of each column's `Written`.

    `forms` has what each column has held so far, such as its units, for later chunks to match.
    """

    options: ReadOptions
    notes: Notes = field(default_factory=Notes)
    separator: str = ""
    sheet: str = ""
    declared: Declared = field(default_factory=Declared)
    decimals: Proofs = field(default_factory=Proofs)
    dates: Proofs = field(default_factory=Proofs)
    learnt: dict[str, dict[str, Any]] = field(default_factory=dict)
    forms: dict[str, set[str]] = field(default_factory=dict)

    def decimal_of(self, name: str) -> str:
        """A column that proves no mark, such as one of whole numbers, takes that of its file."""
        shown = self.decimals.of_file()
        known = self.options.decimal or self.decimals.by_column.get(name)
        return known or (shown.pop() if len(shown) == 1 else "")

    def learn(self, name: str, **fields: Any) -> None:
        self.learnt.setdefault(name, {}).update(fields)
