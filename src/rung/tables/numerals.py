"""Numbers as people write them, in files and in frames, and digits that are no numbers."""

import re
import string
import unicodedata
from collections.abc import Sequence

import numpy as np

MISSING_MARKS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "nat", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
DASHES = frozenset({"-", "--", "\u2013", "\u2014", "."})
# Stata's and SAS's kinds of missing value, .a to .z and ._
LETTERED_GAPS = frozenset(f".{letter}" for letter in f"{string.ascii_letters}_")
# Among labels these may mean something; among numbers or dates they can only be gaps.
FILLERS = DASHES | LETTERED_GAPS

# Ł, Ј and ฃ are the pound sign, in a file with too few letters to tell its code page by.
_CURRENCY = r"[A-Z]{0,2}[$€£ŁЈฃ¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|kr\.?|zł|Kč"
_NUMBER = re.compile(
    rf"(?P<a>[-+(]?) ?(?P<before>{_CURRENCY})? ?(?P<b>[-+(]?)(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)"
    rf"(?P<power>[eE][-+]?\d+)? ?(?P<after>%|{_CURRENCY})?(?P<c>[-)]?)",
    re.ASCII,
)
_GRAMMARS = {
    mark: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<group>[{other}' ])(?:\d{{2,3}}(?P=group))*\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?"
    )
    for mark, other in (".,", ",.")
}
_CODE = re.compile(r"0\d\d|\d{16}")
_LIST = re.compile(r"[1-9]\d?(,[1-9]\d?)*")
_GRADE = re.compile(r"(10|\d)([-+]?)")


def number(text: str, decimal: str) -> tuple[float, str] | None:
    """The value of `text` with this decimal mark, and its percent or currency sign, if any."""
    if len(text) > 60:
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(str.maketrans("−–’", "--'"))
    parts = _NUMBER.fullmatch(text)
    digits = parts and _GRAMMARS[decimal].fullmatch(parts["digits"])
    if not parts or not digits or (parts["before"] and parts["after"]):
        return None
    signs = parts["a"] + parts["b"] + parts["c"]
    if signs not in ("", "+", "-", "()"):
        return None
    whole = re.sub(r"\D", "", digits["whole"])
    value = float(f"0{whole}.{digits['fraction'] or 0}{parts['power'] or ''}")
    return -value if signs in ("-", "()") else value, parts["before"] or parts["after"] or ""


def amount(text: str, decimal: str) -> tuple[float, str]:
    """As `number`, but 5% is 0.05, and what is no number is NaN."""
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return np.inf, ""
    value, sign = number(text, decimal) or (np.nan, "")
    return float(f"{value / 100:.15g}") if sign == "%" else value, sign


def are_mistakes(unread: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the `unread` among a column's distinct values are too few to make them all labels."""
    n_unread = unread.sum()
    share = 1 - counts[unread].sum() / counts.sum()
    few = n_unread <= max(3, len(unread) / 10)
    stray = counts[unread].sum() == 1 or len(unread) - n_unread > 10
    return bool(share >= 0.95 or (few and stray and share >= 0.7))


def are_codes(texts: Sequence[str]) -> bool:
    """Whether digits are names: 007, or more of them than a float can tell apart."""
    return all(text.isdigit() or text in DASHES for text in texts) and any(map(_CODE.match, texts))


def are_grades(texts: Sequence[str]) -> bool:
    """Such as 1, 1-, 2+ and 2, in which a last minus sign is not an accountant's."""
    grades = [_GRADE.fullmatch(text) for text in texts[:41] if text not in FILLERS]
    bare = {grade[1] for grade in grades if grade and not grade[2]}
    return all(grades) and any(grade and grade[2] and grade[1] in bare for grade in grades)


def are_lists(texts: Sequence[str], fewest: int = 3) -> bool:
    """The codes of ticked choices, of which some row has the `fewest`. Two could be one number."""
    most = 0
    for text in texts:
        codes = list(map(int, text.split(","))) if _LIST.fullmatch(text) else []
        if not codes or codes != sorted(set(codes)):
            return False
        most = max(most, len(codes))
    return most >= fewest
