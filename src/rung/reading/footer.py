"""The totals and footnotes beneath a table."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from math import isclose, isfinite
from typing import Any

from rung.reading.cells import Uncomputed, is_blank, is_number, value_of
from rung.reading.rows import Block, Expected, Row, is_blank_row
from rung.tables.numerals import DASHES, MISSING_MARKS
from rung.tables.text import as_text, key

TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|sum|summe|gesamt|итого|合计|合計) ?(:|\(.*)?"
)
SUMMARY = re.compile(rf"{TOTAL.pattern}|(average|mean|median):?", re.IGNORECASE)
_NO_FIGURE = DASHES | MISSING_MARKS | {"all"}
_OPENING = re.compile(
    r"((foot)?notes?|sources?|legend|key|abbreviations|n\.?b\.?) ?(:|$)|"
    r"([*†‡§©#]+|\(\w{1,2}\)|\[\w{1,2}\]) +\w|[*†‡§©]+\w+ ",
    re.IGNORECASE,
)


def summary_word(row: list[Any]) -> str:
    """Such as "total", if the row starts with that and goes on with nothing but numbers."""
    filled = (cell for cell in row if not is_blank(cell))
    first = next(filled, None)
    word = first.strip().lower() if isinstance(first, str) else ""
    if not SUMMARY.fullmatch(word):
        return ""
    rest = [cell for cell in filled if key(as_text(cell)) not in _NO_FIGURE]
    numbers = all(is_number(cell) or isinstance(cell, Uncomputed) for cell in rest)
    return word if rest and numbers else ""


class Footer:
    """Judges a table's last rows. `sample` has some of its first, and `body` reads them all."""

    def __init__(
        self,
        names: list[str],
        sample: list[list[Any]],
        expected: Expected,
        body: Callable[[], Iterator[Block]],
    ) -> None:
        self.names, self.expected, self.body = names, expected, body
        self.sample = [row for row in sample if not self.may_hold(row)]

    def may_hold(self, row: list[Any]) -> bool:
        """A quick test, which no plain case passes."""
        if len(self.names) == 1:
            return False
        if len(row) != len(self.names) or len(row) - row.count("") <= 1:
            return True
        return bool(summary_word(row) or self._opens_a_note(row) or is_blank_row(row))

    def start(self, last: list[Row], words_of_cases: Collection[str]) -> int:
        """Where the footer starts among the `last` rows, each of which it `may_hold`.

        `words_of_cases` are those such as "average" with which earlier rows start.
        """
        start = len(last)
        for place in reversed(range(len(last))):
            line, row = last[place]
            if is_blank_row(row):
                continue
            if word := summary_word(row):
                if word in words_of_cases or not self._is_total(word, line, row):
                    break
                start = place
            elif self._is_note(row, set_apart=place > 0 and is_blank_row(last[place - 1][1])):
                start = place
            elif not self._is_text(row):
                break
        return start

    def _is_text(self, row: list[Any]) -> bool:
        """Whether the row could go on with a note that began above it."""
        filled = [cell for cell in row if not is_blank(cell)]
        alone = len(filled) == 1 or (len(row) != len(self.names) and " " in str(filled[0]))
        return alone and isinstance(filled[0], str) and not is_number(filled[0])

    def _opens_a_note(self, row: list[Any]) -> bool:
        """Such as "Source: ...". Its commas may have split it into as many fields as a case has."""
        if not (isinstance(row[0], str) and _OPENING.match(row[0].strip())):
            return False
        one_text = len(row) != len(self.names) or all(map(is_blank, row[1:]))
        return one_text or (":" in row[0] and not any(map(is_number, row[1:])))

    def _is_note(self, row: list[Any], set_apart: bool) -> bool:
        place, cell = next((i, cell) for i, cell in enumerate(row) if not is_blank(cell))
        if place >= len(self.names) or not isinstance(cell, str) or self.expected.is_gap(cell):
            return False
        column = self.expected.trained.get(key(self.names[place]))
        if column and column.kind == "category" and self.expected.fits(self.names[place], cell):
            return False
        others = [as_text(r[place]) for r in self.sample if not is_blank(r[place])]
        if self._opens_a_note(row):
            return not any(_OPENING.match(text) for text in others)
        if not self._is_text(row):
            return False
        n_words = len(cell.split())
        if len(row) == 1 and (set_apart or n_words > 1):
            return True
        if any(not is_blank(cell) for each in self.sample for cell in each[:place]):
            return False  # A note starts in the table's first column.
        if self._holds_quantities(place):
            wordy = len(re.findall(r"[^\W\d]{2,}", cell)) > (0 if set_apart else 1)
            return wordy and (set_apart or n_words > 2) and n_words >= self._most_words(others)
        # Beside names or identifiers, it must be a sentence, and longer than they are.
        sentence = n_words > self._most_words(others) and re.search(r" [a-z]|: ", cell)
        return bool(sentence) and (set_apart or len(row) != len(self.names) or ": " in cell)

    @staticmethod
    def _most_words(texts: list[str]) -> int:
        return max((len(text.split()) for text in texts), default=0)

    def _holds_quantities(self, place: int) -> bool:
        if column := self.expected.trained.get(key(self.names[place])):
            return column.kind in ("number", "date")
        cells = [row[place] for row in self.sample if not is_blank(row[place])]
        return bool(cells) and all(is_number(c) or not isinstance(c, str) for c in cells)

    def _is_total(self, word: str, line: int, row: list[Any]) -> bool:
        """In a file to be scored, a case may be called Total. There its numbers must prove it."""
        place = next(i for i, cell in enumerate(row) if not is_blank(cell))
        if not self.expected.scoring or len(row) < len(self.names):
            return True
        if self.expected.fits(self.names[min(place, len(self.names) - 1)], row[place]):
            return False
        column = self.expected.trained.get(key(self.names[min(place, len(self.names) - 1)]))
        if column and column.kind in ("number", "date"):
            return True
        figures = {i: cell for i, cell in enumerate(row) if is_number(cell)}
        if not figures:  # They are formulas.
            return True
        sums, counts = self._sums(figures, line)

        def agrees(place: int, mark: str) -> bool:
            value, n_rows = value_of(figures[place], mark)[0], counts[place, mark]
            if not isfinite(value) or n_rows < 2:
                return False
            true = sums[place, mark] / (1 if TOTAL.fullmatch(word) else n_rows)
            n_decimals = len(as_text(value).partition(".")[2])
            return isclose(value, true, rel_tol=1e-3, abs_tol=0.5001 * 10.0**-n_decimals)

        return any(all(agrees(place, mark) for place in figures) for mark in ".,")

    def _sums(
        self, places: Collection[int], before: int
    ) -> tuple[dict[tuple[int, str], float], Counter[tuple[int, str]]]:
        """The sum and the count of each column's numbers, under each decimal mark."""
        sums = {(place, mark): 0.0 for place in places for mark in ".,"}
        counts: Counter[tuple[int, str]] = Counter()
        for lines, rows in self.body():
            cases = [r for n, r in zip(lines, rows, strict=True) if n < before]
            cases = [row for row in cases if not summary_word(row)]
            for place, mark in sums:
                for cell, n_rows in Counter(r[place] for r in cases if place < len(r)).items():
                    if isfinite(value := value_of(cell, mark)[0]):
                        sums[place, mark] += n_rows * value
                        counts[place, mark] += n_rows
        return sums, counts
