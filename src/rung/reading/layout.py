"""The cases among the rows of a text file or a sheet."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, compress, takewhile
from typing import Any

import numpy as np

from rung.errors import RungError, listed, option
from rung.reading.cells import is_blank
from rung.reading.footer import SUMMARY, TOTAL, Footer, summary_word
from rung.reading.header import find_header, is_unnamed
from rung.reading.notes import Lines, Notes
from rung.reading.options import ReadOptions
from rung.reading.raw import Raw
from rung.reading.rows import (
    Block,
    Expected,
    Plain,
    Row,
    Rows,
    is_blank_row,
    is_empty_line,
    texts_of,
    words_of,
)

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

    def __init__(self, rows: Rows, options: ReadOptions, expected: Expected, notes: Notes) -> None:
        self.rows, self.expected, self.scoring = rows, expected, expected.scoring
        head = _head(rows, _LOOK_AHEAD + (options.header_row or 0))
        self.header = header = find_header(head, options, expected, notes)
        self.repeats, self.width = header.repeats, len(header.names)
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
                parts, n_rows = [], 0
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
                kept[place], rows[place] = case is not None, case or row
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


def _head(rows: Rows, n_rows: int) -> list[Row]:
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
