"""Finding the table among a file's rows: its header, and the rows that are not cases."""

import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from rung.errors import RungError, listed
from rung.reading.cells import DASHES, MISSING_MARKS, is_blank, is_number
from rung.tables.schema import MAX_COLUMNS
from rung.tables.text import as_text, clean, key

Row = tuple[int, list[Any]]
_LOOK_AHEAD, _MOST_TITLE_ROWS, _MOST_FOOTER_ROWS = 200, 50, 8
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|sum|summe|gesamt|итого|合计|合計) ?(:|\(.*)?"
)
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|(average|mean|median):?")


def raw_chunks(
    rows: Iterable[Row],
    header_row: int | None,
    expected: Collection[str],
    notes: list[str],
    cells: int,
) -> Iterator[pd.DataFrame]:
    """The cases, in frames of about `cells` untouched cells, indexed by line number."""
    body = _without_blanks(rows, notes)
    head = list(islice(body, _LOOK_AHEAD + (header_row or 0)))
    at = _header_position(head, header_row, expected)
    (line, header), first = head[at], head[at + 1 :]
    if at:
        above = listed([_text(head[0][1])])
        notes.append(
            f"The header is in line {line}; {at} title row(s) above it, from {above}, were skipped."
        )
    names = _names(header, line)
    if _is_units_row([row for _, row in first], len(names)):
        notes.append(
            f"Line {first[0][0]} holds units, not a case, and was "
            f"skipped: {listed([_text(first[0][1])])}."
        )
        first = first[1:]
    cases = _cases(chain(first, body), header, line, notes)
    n_chunks = 0
    while chunk := list(islice(cases, max(100, cells // len(names)))):
        n_chunks += 1
        grid = np.empty((len(chunk), len(names)), dtype=object)
        grid[:] = [row for _, row in chunk]
        yield pd.DataFrame(grid, [number for number, _ in chunk], names, dtype=object, copy=False)
    if not n_chunks:
        raise RungError(
            f"The table has a header in line {line} but no rows. Give a file with cases."
        )


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"\(column \d+\)", name))


def _text(row: list[Any]) -> str:
    return " ".join(as_text(cell) for cell in row if not is_blank(cell))


def _without_blanks(rows: Iterable[Row], notes: list[str]) -> Iterator[Row]:
    n_blank = waiting = 0
    started = False
    for line, row in rows:
        if all(map(is_blank, row)):
            waiting += started
        else:
            n_blank, waiting, started = n_blank + waiting, 0, True
            yield line, row
    if n_blank:
        notes.append(f"{n_blank:,} empty row(s) were skipped.")


def _header_position(head: list[Row], header_row: int | None, expected: Collection[str]) -> int:
    if not head:
        raise RungError(
            "The file is empty. Give a table with a header row and a row for each case."
        )
    if header_row is not None:
        lines = [line for line, _ in head]
        if header_row not in lines:
            raise RungError(f"Row {header_row} is empty or past the end. Check --header-row.")
        return lines.index(header_row)
    texts = [
        {key(as_text(cell)) for cell in row if not is_blank(cell)}
        for _, row in head[:_MOST_TITLE_ROWS]
    ]
    wanted = {key(name) for name in expected}
    filled = [sum(not is_blank(cell) for cell in row) for _, row in head]
    usual = int(np.median(filled[len(filled) // 2 :]))
    # A header has the names that we look for, fills the table's width, and holds no numbers.
    merits = [
        (
            len(row & wanted),
            size >= max(usual - 1, min(usual, 2)),
            2 * sum(map(is_number, row)) < len(row),
        )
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
            f"row of column names, or pass --header-row {head[at][0]} if these are the names."
        )
    return at


def _names(header: list[Any], line: int) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise RungError(
            f"The table has {len(header):,} columns; the limit is {MAX_COLUMNS:,}. Drop some."
        )
    names = [
        f"(column {place})" if is_blank(cell) else " ".join(clean(as_text(cell)).split())
        for place, cell in enumerate(header, 1)
    ]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise RungError(
            f"The header in line {line} names {listed(repeated)} more than once. Rename those "
            "columns, or if the header is in another row, say which with --header-row."
        )
    return names


def _is_units_row(rows: list[list[Any]], width: int) -> bool:
    """Whether the first row has words above the numbers, and nothing that recurs below."""
    columns = list(
        zip(*(row[:width] + [""] * (width - len(row)) for row in rows[:30]), strict=True)
    )
    if len(rows) > 1 and all(is_blank(cell) or str(cell).strip() in DASHES for cell in rows[0]):
        return width > 1
    words_over_numbers = 0
    for top, *rest in columns if len(rows) > 2 and width > 1 else []:
        if is_blank(top) or key(as_text(top)) in MISSING_MARKS | DASHES:
            continue
        if not isinstance(top, str) or top in rest or re.match(r"\W*\d", top):
            return False
        words_over_numbers += 2 * sum(map(is_number, rest)) > len(rest)
    # One word over one number may be a case with a bad cell, unless the row has nothing else.
    alone = sum(not is_blank(cell) for cell in rows[0]) == 1 if words_over_numbers else False
    return words_over_numbers > 1 or (alone and not re.search(r"\d", _text(rows[0])))


def _cases(
    rows: Iterable[Row], header: list[Any], header_line: int, notes: list[str]
) -> Iterator[Row]:
    """Rows of the header's width. The last few are held back, as possible totals or notes."""
    width, held, n_headers = len(header), deque[Row](), 0
    named = max(place for place, cell in enumerate(header, 1) if not is_blank(cell))
    before = (header_line, header)
    kept_words: dict[str, int] = {}

    def fitted(line: int, row: list[Any]) -> Row:
        if len(row) == width:
            return line, row
        if len(row) < named or not all(map(is_blank, row[width:])):
            raise RungError(
                f"Line {line} has {len(row)} fields, but the header in line {header_line} has "
                f"{width}: {listed([_text(row)])}. Mend that line, or "
                "set --separator or --header-row."
            )
        return line, (row + [""] * width)[:width]

    def kept(line: int, row: list[Any]) -> Row:
        if word := _summary_word(row):
            kept_words.setdefault(word, line)
        return fitted(line, row)

    for line, row in rows:
        if width > 1 and row == header:
            n_headers += 1
            continue
        held.append((line, row))
        if len(held) > _MOST_FOOTER_ROWS:
            before = held.popleft()
            yield kept(*before)
    last = [before, *held]
    end = _end_of_cases(last, width, kept_words)
    yield from (kept(*row) for row in last[1:end])
    for line, row in last[end:]:
        notes.append(
            f"Line {line} is a total or a footnote, and was skipped: {listed([_text(row)])}."
        )
    for word, line in kept_words.items():
        if _TOTAL.fullmatch(word):
            notes.append(
                f"Rows that start with {word!r}, first in line {line}, were kept as "
                "cases. Remove them if they are subtotals."
            )
    if n_headers:
        notes.append(f"{n_headers:,} repeat(s) of the header were skipped.")


def _end_of_cases(last: list[Row], width: int, kept_words: Collection[str]) -> int:
    """Where the totals and footnotes start.

    A row that starts with a word such as "average" is no total if cases start with it too.
    """
    end = len(last)
    while end > 2 and (_is_remark(last[end - 1][1], width) or _summary_word(last[end - 1][1])):
        end -= 1
    labels = {*kept_words, *(_summary_word(row) for _, row in last[1:end])}
    for place in range(end, len(last)):
        (line, row), word = last[place], _summary_word(last[place][1])
        set_apart = line > last[place - 1][0] + 1 or len(row) < width or ": " in _text(row)
        if word not in labels if word else set_apart:
            return place
    return len(last)


def _summary_word(row: list[Any]) -> str:
    """Such as "total", if the row starts with that and goes on with nothing but numbers."""
    if isinstance(row[0], str) and row[0][:1].isdigit():
        return ""
    first, *rest = (cell for cell in row if not is_blank(cell))
    word = first.strip().lower() if isinstance(first, str) else ""
    return word if _SUMMARY.fullmatch(word) and rest and all(map(is_number, rest)) else ""


def _is_remark(row: list[Any], width: int) -> bool:
    filled = [cell for cell in row if not is_blank(cell)]
    return (
        width > 1 and len(filled) == 1 and isinstance(filled[0], str) and " " in filled[0].strip()
    )
