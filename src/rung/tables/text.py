"""Names and labels as text: their spelling, and when two spellings are one."""

import re
import unicodedata
from typing import Any

import numpy as np

_INVISIBLE = re.compile("[\x00\u200b\u200e\u200f\ufeff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def as_text(value: Any) -> str:
    """One spelling for a value whatever its type: 3, 3.0 and "3" are one category."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def clean(text: str) -> str:
    if text.isascii() and "\0" not in text:
        return text.strip()
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).strip()


def key(text: str) -> str:
    """What two spellings of one name or label share: they differ in case, width or spacing."""
    return " ".join(unicodedata.normalize("NFKC", clean(text)).casefold().split())


def label_key(text: str) -> str:
    """As `key`, but also the same for "yes" and "yes.", and for "3" and "3.0"."""
    folded = key(text)
    whole, point, fraction = folded.partition(".")
    return (
        whole if point and whole and fraction == "0" * len(fraction) * whole.isdigit() else folded
    )


def printable(text: str) -> str:
    """`text` with the characters that would command a terminal spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
