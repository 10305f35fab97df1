"""The cases among the rows of a text file or a sheet, without the totals and notes beneath."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import chain, compress, takewhile
from math import isclose, isfinite
from typing import Any

import numpy as np

from rung.errors import RungError, listed, option
from rung.io.cells import Uncomputed, is_blank, is_number, value_of
from rung.io.conventions import ReadOptions
from rung.io.header import find_header, is_unnamed
from rung.io.notes import Lines, Notes
from rung.io.raw import (
    Block,
    Expected,
    Plain,
    Raw,
    RawRows,
    Row,
    is_blank_row,
    is_empty_line,
    texts_of,
    words_of,
)
from rung.tables.numerals import DASHES, MISSING_MARKS
from rung.tables.spellings import as_text, key

# --------------------------------------------------------------------------------------------------
# The totals and footnotes beneath a table.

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
        self.names = names
        self.expected = expected
        self.body = body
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
            value = value_of(figures[place], mark)[0]
            n_rows = counts[place, mark]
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


# --------------------------------------------------------------------------------------------------
# The cases among the rows of a text file or a sheet.

_LOOK_AHEAD = 120
# Larger blocks are slower, since the garbage collector keeps searching their lists.
_MOST_BLOCK_ROWS = 500
# A chunk costs time for each column, so a wider table's chunks have as many rows as at this width.
_WIDE = 500
_MOST_HELD_CELLS = 100_000


class Layout:
    """A table's header, and its cases in chunks.

    In a file to be scored, every row that could be a case is one, even with no values in it.
    """

    def __init__(
        self, rows: RawRows, options: ReadOptions, expected: Expected, notes: Notes
    ) -> None:
        self.rows = rows
        self.expected = expected
        self.scoring = expected.scoring
        head = _head(rows, _LOOK_AHEAD + (options.header_row or 0))
        self.header = header = find_header(head, options, expected, notes)
        self.repeats = header.repeats
        self.width = len(header.names)
        self.n_named = max(
            (i for i, n in enumerate(header.names, 1) if not is_unnamed(n)), default=1
        )
        sample = [row for line, row in head if line > header.last_line]
        self.footer = Footer(header.names, sample, expected, lambda: self._body(_MOST_BLOCK_ROWS))
        # A caption is not looked for again if a case could equal it.
        again = [row for row in header.rows if options.skip_rows is None or row[0] == header.line]
        self._repeated = [texts_of(row, self.width) for _, row in again if self.width > 1]
        self._starts = {row[0] for row in self._repeated}
        starts = "|".join(r"\s+".join(map(re.escape, start.split())) for start in self._starts)
        # The start of a row that needs a closer look: a blank, the header or a total.
        no_number = "" if re.search(r"(^|\|)\W*\d", starts) else r"(?!-?\d)"
        self._odd_start = re.compile(
            rf"{no_number}[\s\0\u200b-\u200f]{{0,99}}({starts}|{SUMMARY.pattern}|```.*)?\s*",
            re.IGNORECASE,
        )

    def chunks(self, n_cells: int, notes: Notes) -> Iterator[Raw]:
        size = max(100, n_cells // min(self.width, _WIDE))
        parts: list[Block] = []
        n_rows = 0
        for lines, rows in self._cases(min(size, _MOST_BLOCK_ROWS), notes):
            if n_rows >= size and rows:
                yield self._raw(parts)
                parts = []
                n_rows = 0
            if rows:
                parts.append((lines, rows if isinstance(rows, bytes) else self.rows.packed(rows)))
                n_rows += len(lines)
        if not parts:
            raise RungError(
                f"The table has a header in line {self.header.line} but no rows. "
                "Give a file with cases."
            )
        yield self._raw(parts)

    def _raw(self, parts: list[Block]) -> Raw:
        lines = np.fromiter(chain.from_iterable(lines for lines, _ in parts), int)
        columns = self.rows.columns([packed for _, packed in parts])
        return Raw(dict(zip(self.header.names, columns, strict=True)), lines, slice(None))

    def captions(self) -> dict[str, tuple[str, ...]]:
        """For each column, its text in the rows skipped beneath the names, if those are words."""
        rows = [texts_of(row, self.width) for _, row in self.header.captions[:3]]
        rows = list(takewhile(_is_worded, rows))
        return dict(zip(self.header.names, zip(*rows, strict=True), strict=False))

    def _body(self, n_rows: int, plain: Plain | None = None) -> Iterator[Block]:
        for lines, rows in self.rows.blocks(n_rows, plain):
            n_above = bisect_right(lines, self.header.last_line)
            yield (lines[n_above:], rows[n_above:]) if n_above else (lines, rows)

    def _cases(self, n_rows: int, notes: Notes) -> Iterator[Block]:
        """Rows of the header's width. Those that may be a footer wait until a case follows."""
        held: list[Row] = []
        words: dict[str, int] = {}
        plain = Plain(self.header.last_line, self.width, self._odd_start, self._is_plain_case)
        for lines, rows in self._body(n_rows, plain if self.width > 1 else None):
            if isinstance(rows, bytes):
                yield from (self._sifted(_as_block(held), words, notes), (lines, rows))
                held = []
                continue
            end = len(rows)
            while end and self.footer.may_hold(rows[end - 1]):
                end -= 1
            if end or len(held) * self.width > _MOST_HELD_CELLS:
                yield self._sifted(_as_block(held), words, notes)
                yield self._sifted((lines[:end], rows[:end]), words, notes)
                held = []
            held.extend(zip(lines[end:], rows[end:], strict=True))
        end = self.footer.start(held, words)
        skipped = [(line, row) for line, row in held[end:] if not is_blank_row(row)]
        # Blank rows that lead to a footer belong to it. At the very end they may be cases.
        while end and (is_blank_row if skipped or not self.scoring else is_empty_line)(
            held[end - 1][1]
        ):
            end -= 1
        yield self._sifted(_as_block(held[:end]), words, notes)
        if skipped:
            start_of_it = notes.quoting(f", from {listed([words_of(skipped[0][1])])}")
            footer = Lines(line for line, _ in held[end:])
            notes.add(f"Skipped as totals or footnotes: {footer}{start_of_it}.")
        for word, line in words.items():
            if TOTAL.fullmatch(word) or (self.scoring and not self._is_label(word)):
                notes.add(
                    f"Rows that start with {word!r}, first in line {line}, were kept as cases. "
                    "Remove them if they are totals."
                )

    def _is_plain_case(self, row: list[Any]) -> bool:
        return not (self.footer.may_hold(row) or self._repeats_header(row))

    def _repeats_header(self, row: list[Any]) -> bool:
        starts_so = texts_of(row[:1], 1)[0] in self._starts
        return starts_so and texts_of(row, self.width) in self._repeated

    def _is_label(self, word: str) -> bool:
        return any(self.expected.fits(name, word) for name in self.header.names)

    def _sifted(self, block: Block, words: dict[str, int], notes: Notes) -> Block:
        """Without the rows that are not cases. Adds to `words` any such as "total" that stay."""
        lines, rows = block
        starts = {row[0] for row in rows if row}
        texts = [start for start in starts if isinstance(start, str)]
        odd_starts = {*filter(self._odd_start.fullmatch, texts), *(starts & self._starts)}
        if not odd_starts and set(map(len, rows)) <= {self.width}:
            return block
        kept = [True] * len(rows)
        for place, (line, row) in enumerate(zip(lines, rows, strict=True)):
            if len(row) != self.width or row[0] in odd_starts:
                case = self._as_case(line, row, notes)
                kept[place] = case is not None
                rows[place] = case or row
                if case and (word := summary_word(case)):
                    words.setdefault(word, line)
        return list(compress(lines, kept)), list(compress(rows, kept))

    def _as_case(self, line: int, row: list[Any], notes: Notes) -> list[Any] | None:
        if is_blank_row(row):
            if self.scoring and (self.width == 1 or not is_empty_line(row)):
                notes.on_lines("Rows with no values were kept as cases:", [line])
                return [""] * self.width
            notes.on_lines("Skipped as empty:", [line])
            return None
        if self._repeats_header(row):
            notes.on_lines("Skipped as repeats of the header:", [line])
            return None
        if len(row) < self.n_named or not all(map(is_blank, row[self.width :])):
            raise RungError(
                f"Line {line} has {len(row)} fields, but the header in line {self.header.line} has "
                f"{self.width}: {listed([words_of(row)])}. Mend that line, or "
                f"set {option('separator')} or {option('header_row')}."
            )
        return (row + [""] * self.width)[: self.width]


def _head(rows: RawRows, n_rows: int) -> list[Row]:
    """The rows up to the `n_rows`-th that is not blank, less long runs of blank ones."""
    head: list[Row] = []
    n_filled = 0
    for block in rows.blocks(20):
        for line, row in zip(*block, strict=True):
            blank = is_blank_row(row)
            n_filled += not blank
            if not blank or len(head) < 2 * n_rows:
                head.append((line, row))
        if n_filled >= n_rows:
            break
    return head


def _is_worded(texts: list[str]) -> bool:
    return 2 * sum(text[:1].isdigit() for text in texts) < sum(map(bool, texts))


def _as_block(rows: list[Row]) -> Block:
    return [line for line, _ in rows], [row for _, row in rows]
