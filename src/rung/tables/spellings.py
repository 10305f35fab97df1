"""Names, labels and values as text, and when two spellings are one value."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from rung.errors import RungError, cure, listed

_INVISIBLE = re.compile("[\x00\u200b\u200e\u200f\ufeff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

TRUTHS = {"false": 0, "true": 1}
# A comma before three digits may mark thousands.
_NUMERAL = re.compile(r"([-+]?)(?=\.?\d)(\d{0,40})(?:(?:\.|,(?!\d{3}$))(\d{0,40}))?", re.ASCII)
_POINT_ZERO = re.compile(r"(-?\d+)\.0+", re.ASCII)
_SINGLE_DIGITS = (6, 7)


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


def value_key(text: str) -> str | None:
    """What all the spellings of one number or truth share. None for any other text."""
    if not (found := _NUMERAL.fullmatch(text)):
        return str(TRUTHS[text.lower()]) if text.lower() in TRUTHS else None
    sign, whole, fraction = found.groups("")
    digits = f"{whole.lstrip('0') or 0}.{fraction}".rstrip("0").rstrip(".")
    if "." in digits and len(digits) > 8 and float(digits) < 1e6:
        single = np.format_float_positional(np.float32(digits))
        digits = single if len(single.strip("0.")) <= 8 and single[-1] != "." else digits
    return f"-{digits}" if sign == "-" and digits != "0" else digits


def without_point_zero(text: str) -> str:
    return found[1] if (found := _POINT_ZERO.fullmatch(text)) else text


def as_known(texts: Iterable[str], known: Sequence[str], exact: bool, where: str) -> list[str]:
    """Each text as the `known` one that has its value, if there is one. Stops if there are two.

    `exact` texts have kept their spelling, so that 7 is not the known 007 if 7 is known too.
    """
    as_is = set(known) if exact else ()
    respelt = list(texts)
    for place, text in enumerate(respelt):
        if text in as_is or (value := value_key(text)) is None:
            continue
        alike = by_value(tuple(known)).get(value, [text])
        if len(alike) > 1:
            raise RungError(
                f"{where} has {listed([text])}, which could be any of {listed(alike)}: training "
                "kept those apart. Give the values as text, spelt as they were in training"
                f"{cure('', '. If they are spelt so already, say that with --text')}."
            )
        respelt[place] = alike[0]
    return respelt


def spelt_as(value: object, known: Sequence[str], where: str) -> str | None:
    """The `known` text that a user means by `value`, in any spelling that fits only one."""
    (text,) = as_known([as_text(value)], known, True, where)
    alike = [each for each in known if label_key(each) == label_key(text)]
    return text if text in known else alike[0] if len(alike) == 1 else None


@lru_cache(maxsize=32)
def by_value(texts: tuple[str, ...]) -> dict[str, list[str]]:
    """Those that are numbers or truths, under their `value_key`."""
    found: dict[str, list[str]] = {}
    for text in texts:
        if (value := value_key(text)) is not None:
            found.setdefault(value, []).append(text)
    return found


def clashing(texts: Iterable[str]) -> list[str]:
    """Some of these distinct texts that have one value, if any do."""
    return next((alike for alike in by_value(tuple(texts)).values() if len(alike) > 1), [])


def widened(singles: np.ndarray) -> np.ndarray:
    """The decimals that were typed, as doubles: 0.3, and not 0.30000001192."""
    exact = singles.astype(float)
    found = exact.copy()
    with np.errstate(all="ignore"):
        size = np.floor(np.log10(np.abs(exact)))
        for digits in reversed(_SINGLE_DIGITS):
            scale = 10.0 ** np.clip(digits - 1 - size, 0, 22)
            rounded = np.rint(exact * scale) / scale
            found = np.where(rounded.astype(np.float32) == singles, rounded, found)
    return found


def is_among(values: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    """Which numbers are one of the codes, though they have been through single precision."""
    with np.errstate(over="ignore"):
        if values.dtype == np.float32:
            return np.isin(values, np.array(codes, np.float32))
    return np.isin(values, codes_as_doubles(codes))


def codes_as_doubles(codes: Sequence[float]) -> list[float]:
    """With what single precision makes of those that are fractions."""
    fractions = np.array([code for code in codes if code % 1])
    singles = fractions.astype(np.float32)
    return [*codes, *singles.tolist(), *widened(singles[singles == fractions])]
