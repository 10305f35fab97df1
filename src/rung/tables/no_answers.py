"""Codes and words that surveys use for a question that was not answered."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from rung.errors import listed
from rung.tables.text import as_text, key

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
_WORDS = re.compile(
    r"(i )?(don['’]?t|do not) know.*|(i )?prefer not to .*|refus(ed|al).*|declined to .*|dk|"
    r"no answer|not (applicable|answered|asked|stated|known|recorded|available)|unknown|missing"
)
_FEWEST_OTHERS = 2


def is_no_answer(text: str) -> bool:
    return bool(_WORDS.fullmatch(key(text)))


def likely_codes(values: np.ndarray, span: tuple[float, float] | None = None) -> list[float]:
    """Those such as -9 or 999 that stand well apart from the other values, or from `span`."""
    values = values[~np.isnan(values)]
    if not len(values) or not np.isin([values.min(), values.max()], _CODES).any():
        return []
    distinct = np.unique(values)
    is_code = np.isin(distinct, _CODES)
    if span is None:
        # A code next to the other values, as -1 is to 0, belongs to them.
        others = distinct[~is_code]
        a_scale = not np.diff(distinct, 2).any() or np.array_equal(distinct, -distinct[::-1])
        if len(others) < _FEWEST_OTHERS or a_scale:
            return []
        low, high = others[0], others[-1]
        while low - 1 in distinct:
            low -= 1
        while high + 1 in distinct:
            high += 1
        span = low, high
    (low, high), codes = span, distinct[is_code]
    apart = max(high - low, 2)
    below = (codes <= low - apart) | ((codes <= low - 2) & (codes < 0) & (low >= 0))
    return codes[(below & (codes < 0)) | ((codes >= high + apart) & (codes > 0))].tolist()


def notice(column: str, marks: Sequence[Any]) -> str:
    return (
        f"Column {column!r} has {listed(map(as_text, marks), 5)}, which may stand for no answer "
        f"but is taken as a real value. If so, mark it as missing: {flags(column, marks)}."
    )


def flags(column: str, marks: Sequence[Any]) -> str:
    """What to type so that these are missing in that column."""
    return " ".join(f"--missing {_quoted(f'{column}={as_text(mark)}')}" for mark in marks[:5])


def _quoted(text: str) -> str:
    """For a shell, and before that as an item of a list."""
    if "," in text or '"' in text:
        return shlex.quote('"' + text.replace('"', '""') + '"')
    return f'"{text}"' if re.fullmatch(r"[\w=. ?-]*'[\w=. ?'-]*", text) else shlex.quote(text)
