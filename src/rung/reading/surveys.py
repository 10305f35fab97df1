"""The headers of Qualtrics and SurveyMonkey exports, known by what those tools always write."""

import re
from typing import Any

from rung.reading.cells import is_number
from rung.reading.rows import Expected, texts_of
from rung.tables.text import key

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
    fixed = [text for name, text in zip(names, captions, strict=True) if name in _QUALTRICS_COLUMNS]
    if not fixed and 2 * sum(map(bool, map(_QUESTION_TAG.fullmatch, names))) <= len(names):
        return 0
    if any(map(expected.fits, names, captions)) or not all(captions):
        return 0
    if any(re.search(r"\d", text) or expected.is_gap(text) for text in fixed):
        return 0
    if fixed:
        return int(not any(map(is_number, captions)))
    later = [texts_of(row, len(names)) for row in below[1:30]]
    recurs = any(a == b for row in later for a, b in zip(captions, row, strict=True))
    sentences = sum(text.endswith("?") or text.count(" ") > 1 for text in captions)
    return int(not recurs and not any(map(is_number, captions)) and 2 * sentences >= len(names))


def surveymonkey_names(questions: list[str], below: list[list[Any]]) -> list[str] | None:
    """The names, if the next row holds the choices. A question stands over the first of its own."""
    choices = texts_of(below[0], len(questions))
    pairs = list(zip(questions, choices, strict=True))
    no_respondent = any(_RESPONDENT_ID.fullmatch(q) and not choice for q, choice in pairs)
    continued = any(choice and not question for question, choice in pairs[1:])
    # In a trial's table "Response" may be a label, but then it recurs.
    whole = [place for place, choice in enumerate(choices) if choice in _WHOLE_ANSWERS]
    recurs = any(texts_of(row[p : p + 1], 1) == [choices[p]] for p in whole for row in below[1:])
    has_numbers = any(is_number(choice) for question, choice in pairs if question)
    signs = no_respondent + continued + (bool(whole) and not recurs)
    signs += len(whole) > 1 and not recurs and not has_numbers and len(below) > 1
    if signs < 2 and _WHOLE_ANSWERS[1] not in choices:
        return None
    names, question = [], ""
    for above, choice in pairs:
        question = above or (question if choice else "")
        alone = choice in _WHOLE_ANSWERS or key(choice) == key(question)
        names.append(question if alone else f"{question} {choice}".strip())
    return names
