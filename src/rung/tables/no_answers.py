"""Codes and words that surveys use for a question that was not answered."""

import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import chain, takewhile
from typing import Any

import numpy as np

from rung.errors import cure, listed
from rung.tables.spellings import as_text, key

_CODES = np.array(
    [-1, -2, -3, -7, -8, -9, 9]
    + [
        sign * int(digits)
        for n in range(2, 10)
        for digits in ("9" * n, "9" * (n - 1) + "8", "9" * (n - 1) + "7", "8" * n, "7" * n)
        for sign in (1, -1)
    ],
    dtype=float,
)
_CODE_SET = frozenset(_CODES.tolist())
_PHRASE = (
    r"(i )?(don['’`´]?t|do not|can['’]?t|cannot) (know|remember|recall|say|choose).*|dk|rf|n/?a|"
    r"(i )?(prefer(s|red)? not|(would )?rather not|(decline|refuse)[ds]? to) .*|refus(ed|al).*|"
    r"no (answer|response|reply|opinion|data)|non-?response|unknown|skipped|"
    r"(system )?missing( data| values?)?|inapplicable|inap|iap|does not apply|"
    r"not (applicable|answered|ascertained|asked|stated|known|recorded|available|in universe)"
)
# A label may start with its code, stand in brackets, or join several phrases.
_WORDS = re.compile(rf"(-?\d+\W+)?\W*({_PHRASE})(\W+(or |and )?({_PHRASE})){{0,3}}( ?[(\[].*)?\W*")
# These are true steps of many scales.
_MAYBE = re.compile(r"(-?\d+\W+)?\W*(declined|not sure|unsure|undecided|uncertain)\W*")
_LONGEST_LABEL = 80
_FEWEST_OTHERS = 2


def is_no_answer(text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and bool(_WORDS.fullmatch(key(text)))


def is_code(value: float) -> bool:
    return value in _CODE_SET


def among_codes(labels: Mapping[str, str]) -> dict[str, str]:
    """The value labels, by code, that stand for no answer."""
    # Beside just "granted", "refused" is an outcome.
    if sorted(labels) in (["0", "1"], ["1", "2"]):
        return {}
    sure = {code for code, text in labels.items() if is_no_answer(text)}
    unsure = {code for code, text in labels.items() if _MAYBE.fullmatch(key(text[:_LONGEST_LABEL]))}
    steps = [int(code) for code in labels.keys() - sure - unsure if re.fullmatch(r"-?\d+", code)]
    sure |= unsure - {str(step + way) for step in steps for way in (-1, 1)} if steps else set()
    return {code: text for code, text in labels.items() if code in sure}


def at_the_ends(scale: Sequence[Any]) -> list[str]:
    """The labels for no answer at a scale's ends. One in the middle was put there on purpose.

    Beside a single other label, "refused" is an outcome.
    """
    texts = list(map(as_text, scale))
    ends = (takewhile(is_no_answer, way) for way in (texts, reversed(texts)))
    found = list(dict.fromkeys(chain(*ends)))
    return found if len(texts) - len(found) >= _FEWEST_OTHERS else []


def likely_codes(values: np.ndarray, span: tuple[float, float] | None = None) -> list[float]:
    """Those such as -9 or 999 that stand well apart from the other values, or from `span`."""
    values = values[~np.isnan(values)]
    if not len(values) or _CODE_SET.isdisjoint((values.min(), values.max())):
        return []
    distinct = np.unique(values)
    is_code = np.isin(distinct, _CODES)
    if span is None:
        # A code next to the other values, as -1 is to 0, belongs to them.
        others = distinct[~is_code]
        a_scale = not np.diff(distinct, 2).any() or np.array_equal(distinct, -distinct[::-1])
        if len(others) < _FEWEST_OTHERS or a_scale:
            return []
        low = others[0]
        high = others[-1]
        while low - 1 in distinct:
            low -= 1
        while high + 1 in distinct:
            high += 1
        span = low, high
    low, high = span
    codes = distinct[is_code]
    apart = max(high - low, 2)
    below = (codes <= low - apart) | ((codes <= low - 2) & (codes < 0) & (low >= 0))
    return codes[(below & (codes < 0)) | ((codes >= high + apart) & (codes > 0))].tolist()


def notices(marks: Mapping[str, Sequence[Any]], of_target: bool = False) -> tuple[str, ...]:
    """One notice about all the `marks`, which are given by column, or none if there are none."""
    if not marks:
        return ()
    values = dict.fromkeys(as_text(mark) for some in marks.values() for mark in some)
    subject = (
        f"Column {listed(marks)} has" if len(marks) == 1 else f"Columns {listed(marks, 50)} have"
    )
    return (
        f"{subject} {listed(values, 5)}, which may stand for no answer but is taken as a real "
        f"value. If so, {as_missing(marks, of_target)}.",
    )


def as_missing(marks: Mapping[str, Sequence[Any]], of_target: bool = False) -> str:
    """What to do so that these are missing in their columns."""
    pairs = [(name, mark) for name, some in list(marks.items())[:50] for mark in some[:5]]
    flags = " ".join(f"--missing {_quoted(f'{name}={as_text(mark)}')}" for name, mark in pairs)
    by_name = ", ".join(f"{name!r}: [{listed(marks[name][:5])}]" for name in dict(pairs))
    in_python = f"mark it as missing: X.replace({{{by_name}}}, np.nan)"
    return cure("remove those rows" if of_target else in_python, f"mark it as missing: {flags}")


def _quoted(text: str) -> str:
    """For a shell, and before that as an item of a list."""
    if "," in text or '"' in text:
        return shlex.quote('"' + text.replace('"', '""') + '"')
    return f'"{text}"' if re.fullmatch(r"[\w=. ?-]*'[\w=. ?'-]*", text) else shlex.quote(text)
