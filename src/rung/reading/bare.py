"""The quick way to read a column of a text file that holds nothing but bare numbers.

It takes only those columns for which `numbers.Numbers` would do nothing more.
"""

import re
from dataclasses import dataclass

import numpy as np

from rung.reading.conventions import Context
from rung.reading.numbers import SURELY_DECIMAL, narrowed
from rung.reading.raw import Raw
from rung.tables.written import Written

_IN_NUMBERS = b"-+0123456789eE.\n"
_PADDED = re.compile(r"\n0\d")
_BLOCK = 2**16


@dataclass
class BareNumbers:
    name: str
    numbers: np.ndarray
    has_point: bool
    remembered: Written
    context: Context
    unproven = False

    @classmethod
    def of(
        cls, raw: Raw, name: str, codes: list[float], remembered: Written, context: Context
    ) -> "BareNumbers | None":
        """`codes` are the numbers that stand for a missing value."""
        text = raw.columns[name]
        if not isinstance(text, str) or remembered.unit in ("percent", "duration"):
            return None
        if context.forms.get(name, set()) - {""} or not _is_bare(text):
            return None
        fixed = context.options.decimal or context.decimals.by_column.get(name)
        if has_point := "." in text:
            if not (fixed == "." if fixed else SURELY_DECIMAL.search(text)):
                return None
        elif _PADDED.search(f"\n{text}"):
            return None
        try:
            numbers = _parsed(text)[raw.kept]
        except ValueError:
            return None
        # NaN if there is no number. Longer whole numbers are names.
        largest = np.fmax.reduce(np.abs(numbers), initial=np.nan)
        if not largest < 1e15 or (codes and np.isin(numbers, codes).any()):
            return None
        if largest:
            context.forms[name] = {""}
        return cls(name, numbers, has_point, remembered, context)

    def show(self) -> None:
        if self.has_point:
            self.context.decimals.add(self.name, ".", self.remembered.decimal)

    def values(self) -> np.ndarray:
        self.context.learn(self.name, decimal=self.context.decimal_of(self.name), unit="plain")
        return narrowed(self.numbers)


def _is_bare(text: str) -> bool:
    """R writes NA for a gap. With other letters, `float` would take such as 1_000 and inf."""
    return text.isascii() and not text.encode().translate(None, _IN_NUMBERS).replace(b"NA", b"")


def _parsed(text: str) -> np.ndarray:
    """A block at a time, so that the texts of the numbers never fill the memory."""
    parts, start = [], 0
    while start <= len(text):
        end = text.find("\n", start + _BLOCK)
        end = len(text) if end < 0 else end
        block = f"\n{text[start:end]}\n".replace("\nNA", "\nnan")
        # One pass fills only every other gap of a run.
        cells = block.replace("\n\n", "\nnan\n").replace("\n\n", "\nnan\n")[1:-1].split("\n")
        parts.append(np.fromiter(map(float, cells), float, len(cells)))
        start = end + 1
    return np.concatenate(parts)
