"""Finding the table among the rows of a text file or a sheet.

People put titles above a table, units beneath its header, and totals and footnotes at its end.
`Layout` gives the cases alone, with the help of `find_header` and `Footer`.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress, pairwise, takewhile
from math import isclose, isfinite
from typing import Any

import numpy as np

from rung.errors import RungError, listed, option
from rung.io.cells import (
    Block,
    CaseTest,
    ExpectedTable,
    RawRows,
    RawTable,
    Row,
    UncomputedFormula,
    cells_as_names,
    is_blank,
    is_blank_row,
    is_empty_line,
    is_number,
    value_of,
    words_of,
)
from rung.io.conventions import LineRanges, Notes, ReadOptions
from rung.tables.frames import check_width
from rung.tables.quantities import DASHES, MISSING_MARKS
from rung.tables.spellings import as_text, key

_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']""")
# These hold dates and numbers, so a word beneath one is its caption, in whatever language.
_QUALTRICS_COLUMNS = {"StartDate", "EndDate", "RecordedDate", "Duration (in seconds)"}
_QUESTION_TAG = re.compile(r"Q(ID)?\d\S*")
_RESPONDENT_ID = re.compile(r"respondent[ _]?id", re.IGNORECASE)
# What SurveyMonkey writes beneath a question that has only one column.
_WHOLE_ANSWERS = ("Response", "Open-Ended Response")

_MOST_TITLE_ROWS = 50
_ROWS_COMPARED = 30
_UNIT = re.compile(
    r"[%°$€£¥²³]|[(\[]\S+[)\]]|\b([kcmµμd]?[gml]|m?s|h|mmhg|k?wh?|kcal|bpm|lbs?|ft|eur|usd|gbp|"
    r"chf|(year|yr|month|week|day|hour|hr|min|minute|sec|second|point|pt|unit|count)s?|percent)\b"
    r"(?!['.])",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(19|20)\d\d")

_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|sum|summe|gesamt|итого|合计|合計) ?(:|\(.*)?"
)
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|(average|mean|median):?", re.IGNORECASE)
_NO_FIGURE = DASHES | MISSING_MARKS | {"all"}
_OPENING = re.compile(
    r"((foot)?notes?|sources?|legend|key|abbreviations|n\.?b\.?) ?(:|$)|"
    r"([*†‡§©#]+|\(\w{1,2}\)|\[\w{1,2}\]) +\w|[*†‡§©]+\w+ ",
    re.IGNORECASE,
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

    def __init__(
        self, rows: RawRows, options: ReadOptions, expected: ExpectedTable, notes: Notes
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
        self._repeated = [cells_as_names(row, self.width) for _, row in again if self.width > 1]
        self._starts = {row[0] for row in self._repeated}
        starts = "|".join(r"\s+".join(map(re.escape, start.split())) for start in self._starts)
        # The start of a row that needs a closer look: a blank, the header or a total.
        no_number = "" if re.search(r"(^|\|)\W*\d", starts) else r"(?!-?\d)"
        self._odd_start = re.compile(
            rf"{no_number}[\s\0\u200b-\u200f]{{0,99}}({starts}|{_SUMMARY.pattern}|```.*)?\s*",
            re.IGNORECASE,
        )

    def chunks(self, n_cells: int, notes: Notes) -> Iterator[RawTable]:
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

    def _raw(self, parts: list[Block]) -> RawTable:
        lines = np.fromiter(chain.from_iterable(lines for lines, _ in parts), int)
        columns = self.rows.columns([packed for _, packed in parts])
        return RawTable(dict(zip(self.header.names, columns, strict=True)), lines, slice(None))

    def captions(self) -> dict[str, tuple[str, ...]]:
        """For each column, its text in the rows skipped beneath the names, if those are words."""
        rows = [cells_as_names(row, self.width) for _, row in self.header.captions[:3]]
        rows = list(takewhile(_is_worded, rows))
        return dict(zip(self.header.names, zip(*rows, strict=True), strict=False))

    def _body(self, n_rows: int, plain: CaseTest | None = None) -> Iterator[Block]:
        for lines, rows in self.rows.blocks(n_rows, plain):
            n_above = bisect_right(lines, self.header.last_line)
            yield (lines[n_above:], rows[n_above:]) if n_above else (lines, rows)

    def _cases(self, n_rows: int, notes: Notes) -> Iterator[Block]:
        """Rows of the header's width. Those that may be a footer wait until a case follows."""
        held: list[Row] = []
        words: dict[str, int] = {}
        plain = CaseTest(self.header.last_line, self.width, self._odd_start, self._is_plain_case)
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
            footer = LineRanges(line for line, _ in held[end:])
            notes.add(f"Skipped as totals or footnotes: {footer}{start_of_it}.")
        for word, line in words.items():
            if _TOTAL.fullmatch(word) or (self.scoring and not self._is_label(word)):
                notes.add(
                    f"Rows that start with {word!r}, first in line {line}, were kept as cases. "
                    "Remove them if they are totals."
                )

    def _is_plain_case(self, row: list[Any]) -> bool:
        return not (self.footer.may_hold(row) or self._repeats_header(row))

    def _repeats_header(self, row: list[Any]) -> bool:
        starts_so = cells_as_names(row[:1], 1)[0] in self._starts
        return starts_so and cells_as_names(row, self.width) in self._repeated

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
                if case and (word := _summary_word(case)):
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


@dataclass(frozen=True)
class Header:
    """`rows` are those of the names, and then any `captions`, such as units or questions.

    `names` are distinct. `repeats` gives the file's own name for each that had to be made so.
    """

    names: list[str]
    rows: list[Row]
    captions: list[Row] = field(default_factory=list)
    repeats: dict[str, str] = field(default_factory=dict)
    from_survey: bool = False

    @property
    def line(self) -> int:
        return self.rows[0][0]

    @property
    def last_line(self) -> int:
        return self.rows[-1][0]


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"\(column \d+\)", name))


def find_header(
    head: list[Row], options: ReadOptions, expected: ExpectedTable, notes: Notes
) -> Header:
    """`head` has the first rows of the file. Whatever is skipped is recorded in `notes`."""
    filled = [row for row in head if not is_blank_row(row[1])]
    at = _position(filled, options.header_row, expected)
    line, cells = filled[at]
    check_width(len(cells))
    names = cells_as_names(cells, len(cells))
    top = [filled[at]]
    below = filled[at + 1 :]
    rows = [row for _, row in below]
    captions: list[Row] = []
    tool = ""
    if options.skip_rows is not None:
        later = [row for row in head if row[0] > line and not is_empty_line(row[1])]
        captions = later[: options.skip_rows]
    elif rows and (n_rows := _qualtrics_rows(names, rows, expected)):
        tool = "Qualtrics"
        captions = below[:n_rows]
    elif rows and (joined := _surveymonkey_names(names, rows)):
        tool = "SurveyMonkey"
        names = joined
        top = filled[at : at + 2]
    else:
        for start in (at - 1, at) if options.header_row is None else ():
            if start >= 0 and (joined := _two_row_names(filled[start:], names, expected)):
                names = joined
                top = filled[start : start + 2]
                below = filled[start + 2 :]
                at = start
                break
        captions = _captions(names, below, expected)
    if at:
        titles = LineRanges(line for line, _ in filled[:at])
        start_of_it = notes.quoting(f", from {listed([words_of(filled[0][1])])}")
        notes.add(f"The header is in line {top[0][0]}. Skipped as titles: {titles}{start_of_it}.")
    if len(top) > 1:
        notes.add(f"The column names were joined from lines {top[0][0]} and {top[1][0]}.")
    if captions:
        what = "the rest of a Qualtrics header" if tool else "units or captions"
        start_of_it = notes.quoting(f", from {listed([words_of(captions[0][1])])}")
        notes.add(f"Skipped as {what}: {LineRanges(line for line, _ in captions)}{start_of_it}.")
    names, repeats = distinct_names(names)
    if tool and repeats:  # The tool chose these names, and the user cannot be asked to mend them.
        notes.add(f"Names that repeat were numbered: {listed(repeats)}.")
    return Header(names, top + captions, captions, {} if tool else repeats, bool(tool))


def distinct_names(names: list[str]) -> tuple[list[str], dict[str, str]]:
    """Blank and repeated names get their place. The mapping is as in `Header.repeats`."""
    counts = Counter(names)
    distinct = [
        name if name and counts[name] == 1 else f"{name} (column {place})".lstrip()
        for place, name in enumerate(names, 1)
    ]
    return distinct, {
        new: old for new, old in zip(distinct, names, strict=True) if new != old != ""
    }


def _position(head: list[Row], header_row: int | None, expected: ExpectedTable) -> int:
    """Which of the file's first rows, none of them blank, is the header."""
    if not head:
        raise RungError(
            "The file is empty. Give a table with a header row and a row for each case."
        )
    if header_row is not None:
        lines = [line for line, _ in head]
        if header_row not in lines:
            raise RungError(
                f"Row {header_row} is empty or past the end. Check {option('header_row')}."
            )
        return lines.index(header_row)
    for at, (_, row) in enumerate(head[2:_MOST_TITLE_ROWS]):
        if _are_import_ids(row):
            return at
    wanted = {key(name) for name in expected.names}
    first = {key(text) for text in cells_as_names(head[0][1], len(head[0][1]))} - {""}
    complete = len(first) == max(len(row) for _, row in head)
    if complete and wanted <= first and 2 * sum(map(is_number, first)) < len(first):
        return 0  # No other row could do better, and on a wide table looking is slow.
    return _likeliest(head, wanted)


def _likeliest(head: list[Row], wanted: set[str]) -> int:
    """The row that looks most like a header. `wanted` are the keys of the names that we expect."""
    texts = [
        {key(as_text(cell)) for cell in set(row) if not is_blank(cell)}
        for _, row in head[:_MOST_TITLE_ROWS]
    ]
    filled = [len(row) - row.count("") for _, row in head]
    usual = int(np.median(filled[len(filled) // 2 :]))
    # A header has the names that we look for, fills the table's width, and holds no numbers.
    merits = [
        (len(row & wanted), size >= max(usual - 1, min(usual, 2)), _mostly_words(row))
        for row, size in zip(texts, filled, strict=False)
    ]
    at = merits.index(max(merits))
    if not merits[at][0] and any(merit[1] and not merit[2] for merit in merits[:at]):
        at = [merit[1] for merit in merits].index(True)
    if (
        not merits[at][0]
        and at
        and any(map(is_number, texts[at]))
        and merits[at - 1][2]
        and filled[at - 1] > 1
    ):
        return at - 1  # A header with several blank cells.
    while at + 2 < len(head) and at + 1 < len(merits) and merits[at + 1] == merits[at]:
        recurs = any(texts[at + 1] & later for later in texts[at + 2 :])
        if len(texts[at + 1]) <= len(texts[at]) or recurs or any(map(is_number, texts[at + 1])):
            break
        at += 1  # The row above holds group names.
    if not merits[at][0] and all(map(is_number, texts[at])):
        raise RungError(
            f"Line {head[at][0]} holds only numbers, so the table seems to have no header. Add a "
            "row of column names, or pass "
            f"{option('header_row', head[at][0])} if these are the names."
        )
    return at


def _mostly_words(texts: set[str]) -> bool:
    some = sorted(texts)[:: len(texts) // 100 + 1]
    return 2 * sum(map(is_number, some)) < len(some)


def _two_row_names(rows: list[Row], single: list[str], expected: ExpectedTable) -> list[str] | None:
    """The names from the first two rows, if neither alone names each column once.

    `single` are the names otherwise taken. A group's name is put before those that repeat.
    """
    suffices = all(single) and len(set(single)) == len(single)
    if suffices or len(rows) < 3:
        return None
    if expected.scoring and set(expected.trained) <= set(map(key, distinct_names(single)[0])):
        return None
    width = max(len(rows[0][1]), len(rows[1][1]))
    upper, lower, *body = (cells_as_names(row, width) for _, row in rows[:_ROWS_COMPARED])
    pairs = list(zip(upper, lower, strict=True))
    counts = Counter(lower)
    spans = any(low and up in ("", before) for (before, _), (up, low) in pairwise(pairs))
    lacks = any(counts[low] > 1 if low else up for up, low in pairs)
    if not (spans and lacks and sum(map(bool, upper)) > 1):
        return None
    for place, text in enumerate(lower):
        a_value = text[:1].isdigit() and not _YEAR.fullmatch(text)
        if text and (a_value or expected.is_gap(text) or any(row[place] == text for row in body)):
            return None
    names = []
    group = ""
    for up, low in pairs:
        group = up or group
        names.append(f"{group} {low}".strip() if low and counts[low] > 1 else low or up)
    return names if len(set(filter(None, names))) == sum(map(bool, names)) else None


def _captions(names: list[str], below: list[Row], expected: ExpectedTable) -> list[Row]:
    """The rows that training skipped, if they are here too, or else a row of units."""
    n_rows = 0
    while n_rows < len(below) and _as_in_training(names, below[n_rows][1], n_rows, expected):
        n_rows += 1
    rows = [row for _, row in below[:_ROWS_COMPARED]]
    return below[: n_rows or (len(rows) > 1 and _is_units_row(names, rows, expected))]


def _as_in_training(names: list[str], row: list[Any], depth: int, expected: ExpectedTable) -> bool:
    unfit = False
    for name, text in zip(names, cells_as_names(row, len(names)), strict=True):
        if (column := expected.trained.get(key(name))) and column.lists_its_values:
            if column.written.captions[depth : depth + 1] != (text,):
                return False
            unfit |= not (expected.is_gap(text) or expected.fits(name, text))
    return unfit


def _is_units_row(names: list[str], rows: list[list[Any]], expected: ExpectedTable) -> bool:
    """Whether the first row has words above the numbers, and nothing that a case would have."""
    width = len(names)
    first = rows[0]
    if width == 1:
        return False
    if all(is_blank(cell) or str(cell).strip() in DASHES for cell in first):
        return not expected.scoring or all(str(cell).strip() == "--" for cell in first)
    # In a file to be scored, words such as "pending" must not pass for units.
    if expected.scoring and not _UNIT.search(words_of(first)):
        return False
    words_over_numbers = 0
    for place, top in enumerate(first[:width] if len(rows) > 2 else []):
        if is_blank(top) or str(top).strip() in DASHES:
            continue
        rest = [row[place] for row in rows[1:] if place < len(row)]
        if not isinstance(top, str) or top in rest or re.match(r"\W*\d", top):
            return False
        if expected.is_gap(top) or expected.fits(names[place], top):
            return False
        column = expected.trained.get(key(names[place]))
        over_numbers = 2 * sum(map(is_number, rest)) > len(rest)
        over_numbers = column.kind in ("number", "date") if column else over_numbers
        if expected.scoring and not over_numbers and top.strip()[0] not in "([":
            return False  # It may be the case's name.
        words_over_numbers += over_numbers
    # One word over one number may be a case with a bad cell, unless the row has nothing else.
    alone = sum(not (is_blank(cell) or str(cell).strip() in DASHES) for cell in first) == 1
    return words_over_numbers > 1 or (
        bool(words_over_numbers) and alone and not re.search(r"\d", words_of(first))
    )


def _are_import_ids(row: list[Any]) -> bool:
    """Whether this is the row of JSON that Qualtrics writes beneath its questions."""
    return any(isinstance(cell, str) and _IMPORT_ID.match(cell) for cell in row[:5])


def _qualtrics_rows(names: list[str], below: list[list[Any]], expected: ExpectedTable) -> int:
    """How many rows beneath the names belong to the header. A workbook has no row of import ids."""
    for n_rows, row in enumerate(below[:2], 1):
        if _are_import_ids(row):
            return n_rows
    captions = cells_as_names(below[0], len(names))
    pairs = list(zip(names, captions, strict=True))
    n_tags = sum(map(bool, map(_QUESTION_TAG.fullmatch, names)))
    fixed = [(name, text) for name, text in pairs if name in _QUALTRICS_COLUMNS]
    if any(name.replace(" ", "") == text.replace(" ", "") for name, text in fixed):
        return 1
    if not fixed and 2 * n_tags <= len(names):
        return 0
    if any(map(expected.fits, names, captions)) or not all(captions):
        return 0
    if any(map(is_number, captions)) or any(re.search(r"\d", text) for _, text in fixed):
        return 0
    columns = zip(*(cells_as_names(row, len(names)) for row in below[:30]), strict=True)
    if any(top in rest or expected.is_gap(top) for top, *rest in columns):
        return 0
    if fixed:
        return int(bool(n_tags) or "ResponseId" in names)
    return int(any(text.endswith(("?", ":")) for text in captions))


def _surveymonkey_names(questions: list[str], below: list[list[Any]]) -> list[str] | None:
    """The names, if the next row holds the choices. A question stands over the first of its own."""
    choices = cells_as_names(below[0], len(questions))
    pairs = list(zip(questions, choices, strict=True))
    no_respondent = any(_RESPONDENT_ID.fullmatch(q) and not choice for q, choice in pairs)
    continued = any(choice and not question for question, choice in pairs[1:])
    # In a trial's table "Response" may be a label, but then it recurs.
    whole = [place for place, choice in enumerate(choices) if choice in _WHOLE_ANSWERS]
    recurs = any(
        cells_as_names(row[p : p + 1], 1) == [choices[p]] for p in whole for row in below[1:]
    )
    signs = no_respondent + continued + (bool(whole) and not recurs)
    signs += 1 < len(whole) == sum(map(bool, choices)) and not recurs and len(below) > 1
    if signs < 2 and _WHOLE_ANSWERS[1] not in choices:
        return None
    names = []
    question = ""
    for above, choice in pairs:
        question = above or (question if choice else "")
        alone = choice in _WHOLE_ANSWERS or key(choice) == key(question)
        names.append(question if alone else f"{question} {choice}".strip())
    return names


def _summary_word(row: list[Any]) -> str:
    """The word, such as "total", that starts a row of nothing else but numbers. Else empty."""
    filled = (cell for cell in row if not is_blank(cell))
    first = next(filled, None)
    word = first.strip().lower() if isinstance(first, str) else ""
    if not _SUMMARY.fullmatch(word):
        return ""
    rest = [cell for cell in filled if key(as_text(cell)) not in _NO_FIGURE]
    numbers = all(is_number(cell) or isinstance(cell, UncomputedFormula) for cell in rest)
    return word if rest and numbers else ""


class Footer:
    """Judges a table's last rows. `sample` has some of its first, and `body` reads them all."""

    def __init__(
        self,
        names: list[str],
        sample: list[list[Any]],
        expected: ExpectedTable,
        body: Callable[[], Iterator[Block]],
    ) -> None:
        self.names = names
        self.expected = expected
        self.body = body
        self.sample = [row for row in sample if not self.may_hold(row)]

    def may_hold(self, row: list[Any]) -> bool:
        """Whether the row could be part of a footer. The test is quick, and ordinary cases fail."""
        if len(self.names) == 1:
            return False
        if len(row) != len(self.names) or len(row) - row.count("") <= 1:
            return True
        return bool(_summary_word(row) or self._opens_a_note(row) or is_blank_row(row))

    def start(self, last: list[Row], words_of_cases: Collection[str]) -> int:
        """Where the footer starts among the `last` rows, each of which it `may_hold`.

        `words_of_cases` are those such as "average" with which earlier rows start.
        """
        start = len(last)
        for place in reversed(range(len(last))):
            line, row = last[place]
            if is_blank_row(row):
                continue
            if word := _summary_word(row):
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
            true = sums[place, mark] / (1 if _TOTAL.fullmatch(word) else n_rows)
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
            cases = [row for row in cases if not _summary_word(row)]
            for place, mark in sums:
                for cell, n_rows in Counter(r[place] for r in cases if place < len(r)).items():
                    if isfinite(value := value_of(cell, mark)[0]):
                        sums[place, mark] += n_rows * value
                        counts[place, mark] += n_rows
        return sums, counts
