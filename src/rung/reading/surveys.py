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
    names, question = [], ""
    for above, choice in pairs:
        question = above or (question if choice else "")
        alone = choice in _WHOLE_ANSWERS or key(choice) == key(question)
        names.append(question if alone else f"{question} {choice}".strip())
    return names
