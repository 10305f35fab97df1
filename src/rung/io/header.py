"""Finding a table's column names, and the rows beneath them that are not cases."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from rung.errors import RungError, listed, option
from rung.io.cells import is_blank, is_number
from rung.io.conventions import ReadOptions
from rung.io.notes import Lines, Notes
from rung.io.raw import Expected, Row, is_blank_row, is_empty_line, texts_of, words_of
from rung.tables.frames import MAX_COLUMNS
from rung.tables.numerals import DASHES
from rung.tables.spellings import as_text, key

# --------------------------------------------------------------------------------------------------
# The headers of Qualtrics and SurveyMonkey exports, known by what those tools always write.

_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']""")
# These hold dates and numbers, so a word beneath one is its caption, in whatever language.
_QUALTRICS_COLUMNS = {"StartDate", "EndDate", "RecordedDate", "Duration (in seconds)"}
_QUESTION_TAG = re.compile(r"Q(ID)?\d\S*")
_RESPONDENT_ID = re.compile(r"respondent[ _]?id", re.IGNORECASE)
# What SurveyMonkey writes beneath a question that has only one column.
_WHOLE_ANSWERS = ("Response", "Open-Ended Response")


def are_import_ids(row: list[Any]) -> bool:
    return any(isinstance(cell, str) and _IMPORT_ID.match(cell) for cell in row[:5])


def qualtrics_rows(names: list[str], below: list[list[Any]], expected: Expected) -> int:
    """How many rows beneath the names belong to the header. A workbook has no row of import ids."""
    for n_rows, row in enumerate(below[:2], 1):
        if are_import_ids(row):
            return n_rows
    captions = texts_of(below[0], len(names))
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
    columns = zip(*(texts_of(row, len(names)) for row in below[:30]), strict=True)
    if any(top in rest or expected.is_gap(top) for top, *rest in columns):
        return 0
    if fixed:
        return int(bool(n_tags) or "ResponseId" in names)
    return int(any(text.endswith(("?", ":")) for text in captions))


def surveymonkey_names(questions: list[str], below: list[list[Any]]) -> list[str] | None:
    """The names, if the next row holds the choices. A question stands over the first of its own."""
    choices = texts_of(below[0], len(questions))
    pairs = list(zip(questions, choices, strict=True))
    no_respondent = any(_RESPONDENT_ID.fullmatch(q) and not choice for q, choice in pairs)
    continued = any(choice and not question for question, choice in pairs[1:])
    # In a trial's table "Response" may be a label, but then it recurs.
    whole = [place for place, choice in enumerate(choices) if choice in _WHOLE_ANSWERS]
    recurs = any(texts_of(row[p : p + 1], 1) == [choices[p]] for p in whole for row in below[1:])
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


# --------------------------------------------------------------------------------------------------
# Finding a table's column names, and the rows beneath them that are not cases.

_MOST_TITLE_ROWS = 50
_ROWS_COMPARED = 30
_UNIT = re.compile(
    r"[%°$€£¥²³]|[(\[]\S+[)\]]|\b([kcmµμd]?[gml]|m?s|h|mmhg|k?wh?|kcal|bpm|lbs?|ft|eur|usd|gbp|"
    r"chf|(year|yr|month|week|day|hour|hr|min|minute|sec|second|point|pt|unit|count)s?|percent)\b"
    r"(?!['.])",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(19|20)\d\d")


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


def find_header(head: list[Row], options: ReadOptions, expected: Expected, notes: Notes) -> Header:
    """`head` is the start of the file."""
    filled = [row for row in head if not is_blank_row(row[1])]
    at = _position(filled, options.header_row, expected)
    line, cells = filled[at]
    if len(cells) > MAX_COLUMNS:
        raise RungError(
            f"The table has {len(cells):,} columns; the limit is {MAX_COLUMNS:,}. Drop some."
        )
    names = texts_of(cells, len(cells))
    top = [filled[at]]
    below = filled[at + 1 :]
    rows = [row for _, row in below]
    captions: list[Row] = []
    tool = ""
    if options.skip_rows is not None:
        later = [row for row in head if row[0] > line and not is_empty_line(row[1])]
        captions = later[: options.skip_rows]
    elif rows and (n_rows := qualtrics_rows(names, rows, expected)):
        tool = "Qualtrics"
        captions = below[:n_rows]
    elif rows and (joined := surveymonkey_names(names, rows)):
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
        titles = Lines(line for line, _ in filled[:at])
        start_of_it = notes.quoting(f", from {listed([words_of(filled[0][1])])}")
        notes.add(f"The header is in line {top[0][0]}. Skipped as titles: {titles}{start_of_it}.")
    if len(top) > 1:
        notes.add(f"The column names were joined from lines {top[0][0]} and {top[1][0]}.")
    if captions:
        what = "the rest of a Qualtrics header" if tool else "units or captions"
        start_of_it = notes.quoting(f", from {listed([words_of(captions[0][1])])}")
        notes.add(f"Skipped as {what}: {Lines(line for line, _ in captions)}{start_of_it}.")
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


def _position(head: list[Row], header_row: int | None, expected: Expected) -> int:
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
        if are_import_ids(row):
            return at
    wanted = {key(name) for name in expected.names}
    first = {key(text) for text in texts_of(head[0][1], len(head[0][1]))} - {""}
    complete = len(first) == max(len(row) for _, row in head)
    if complete and wanted <= first and 2 * sum(map(is_number, first)) < len(first):
        return 0  # No other row could do better, and on a wide table looking is slow.
    return _likeliest(head, wanted)


def _likeliest(head: list[Row], wanted: set[str]) -> int:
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


def _two_row_names(rows: list[Row], single: list[str], expected: Expected) -> list[str] | None:
    """The names from the first two rows, if neither alone names each column once.

    `single` are the names otherwise taken. A group's name is put before those that repeat.
    """
    suffices = all(single) and len(set(single)) == len(single)
    if suffices or len(rows) < 3:
        return None
    if expected.scoring and set(expected.trained) <= set(map(key, distinct_names(single)[0])):
        return None
    width = max(len(rows[0][1]), len(rows[1][1]))
    upper, lower, *body = (texts_of(row, width) for _, row in rows[:_ROWS_COMPARED])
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


def _captions(names: list[str], below: list[Row], expected: Expected) -> list[Row]:
    """The rows that training skipped, if they are here too, or else a row of units."""
    n_rows = 0
    while n_rows < len(below) and _as_in_training(names, below[n_rows][1], n_rows, expected):
        n_rows += 1
    rows = [row for _, row in below[:_ROWS_COMPARED]]
    return below[: n_rows or (len(rows) > 1 and _is_units_row(names, rows, expected))]


def _as_in_training(names: list[str], row: list[Any], depth: int, expected: Expected) -> bool:
    unfit = False
    for name, text in zip(names, texts_of(row, len(names)), strict=True):
        if (column := expected.trained.get(key(name))) and column.lists_its_values:
            if column.written.captions[depth : depth + 1] != (text,):
                return False
            unfit |= not (expected.is_gap(text) or expected.fits(name, text))
    return unfit


def _is_units_row(names: list[str], rows: list[list[Any]], expected: Expected) -> bool:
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
