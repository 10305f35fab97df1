"""A frame's column as codes, numbers or days. `name` is the column's, for messages."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from rung.errors import RungError, RungTypeError, cure, listed
from rung.tables.dates import duration, moment
from rung.tables.numerals import FILLERS, MISSING_MARKS, amount
from rung.tables.spellings import TRUTHS, as_text
from rung.tables.written import Written

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}
# `astype(str)` writes None so.
_GAPS = MISSING_MARKS | FILLERS | {"none"}


class Quantities(NamedTuple):
    """Texts as numbers or days. Gaps are NaN, and so are the texts that are `unread`."""

    values: np.ndarray
    unread: np.ndarray
    written: Written


def holds_numbers(values: pd.Series) -> bool:
    if values.dtype == object:
        return types.infer_dtype(values.dropna()) in _NUMERIC
    return bool(types.is_numeric_dtype(getattr(values.dtype, "categories", values)))


def holds_times(values: pd.Series) -> bool:
    """Durations, or times of day."""
    if values.dtype == object:
        return types.infer_dtype(values.dropna()) in ("time", "timedelta")
    return bool(values.dtype.kind == "m")


def factorized(values: pd.Series, name: str) -> tuple[np.ndarray, list[str]]:
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        odd = next(value for value in values if getattr(value, "__hash__", None) is None)
        raise RungTypeError(
            f"Column {name!r} holds a {type(odd).__name__}, but each argument must be a string, "
            "a number or a date. Split the column or drop it."
        ) from None
    return codes, texts_of(distinct)


def texts_of(distinct: pd.Index) -> list[str]:
    """An index would widen single precision, and so spell 0.3 with 17 digits."""
    return [
        as_text(value) for value in (distinct if distinct.dtype.kind != "f" else distinct.array)
    ]


def as_labels_by() -> str:
    """What makes a column's text labels, whatever it holds."""
    return cure('astype("category")', "--text")


def is_gap(text: str) -> bool:
    """Among numbers or dates."""
    return text.strip().lower() in _GAPS


def as_numbers(values: pd.Series, name: str, written: Written) -> np.ndarray:
    if holds_times(values):
        if values.dtype == object:
            values = pd.to_timedelta(values.map(as_duration, na_action="ignore"))
        values = values / pd.Timedelta(days=1)
    if values.dtype.kind in "biuf":
        if isinstance(values.dtype, np.dtype):  # Far quicker, where there can be no pandas.NA.
            return values.to_numpy(dtype=float)
        return values.to_numpy(dtype=float, na_value=np.nan)
    if holds_numbers(values):
        return values.astype(object).to_numpy(dtype=float, na_value=np.nan)
    codes, texts = factorized(values, name)
    # Only a model that was fitted on percentages knows their scale.
    found = numbers_in(texts, name, replace(written, unit=written.unit or "plain"))
    _check_read(values, np.append(found.unread, False)[codes], name, "a number")
    return np.append(found.values, np.nan)[codes]


def numbers_in(texts: Sequence[str], name: str, written: Written) -> Quantities:
    """As a file's numbers are read. `written` says how training wrote them, if that is known."""
    texts = [text.strip() for text in texts]
    marks = ".," if written.decimal == "," or "," in "".join(texts) else "."
    readings = {mark: _under(mark, texts, written) for mark in marks}
    fewest = min(reading.unread.sum() for reading in readings.values())
    best = {mark: each for mark, each in readings.items() if each.unread.sum() == fewest}
    first, *others = best.values()
    differ = np.abs(np.nan_to_num(first.values) - np.nan_to_num(others[0].values)) if others else 0
    if not np.any(differ):
        return first
    # Where prices have these signs, a comma marks thousands.
    if not (written.decimal or fewest or set("$£¥₹") & set("".join(texts))):
        raise RungError(
            f"Column {name!r} has {listed([texts[np.flatnonzero(differ)[0]]])}, whose comma may "
            "mark decimals or thousands. Convert it to numbers or, if these are labels, with "
            f"{as_labels_by()}."
        )
    return best[written.decimal or "."]


def _under(mark: str, texts: list[str], written: Written) -> Quantities:
    # `float` alone is far quicker, but it would also take 1_000.
    if mark == "." and written.unit != "duration" and "_" not in (joined := "".join(texts)):
        with suppress(ValueError):
            values = np.fromiter(map(float, texts), float, len(texts))
            known = replace(written, decimal="." if "." in joined else written.decimal)
            return Quantities(values, np.zeros(len(texts), bool), known)
    pairs = [_amount(text, mark) for text in texts]
    signs = {sign for value, sign in pairs if value == value and value}
    unit = written.unit or ("percent" if "%" in signs else "duration" if ":" in signs else "")
    # A bare number goes with a currency, or with the unit of training.
    allowed = {"percent": {"%"}, "duration": {":"}}.get(unit, set(sorted(signs - {*"%:", ""})[:1]))
    allowed |= {""} if written.unit or not unit else set()
    values = np.array([v if sign in allowed or not v else np.nan for v, sign in pairs], float)
    unread = np.isnan(values) & ~np.array(list(map(is_gap, texts)), bool)
    decimal = mark if set(".,") & set("".join(texts)) else written.decimal
    return Quantities(values, unread, replace(written, decimal=decimal, unit=unit))


def _amount(text: str, mark: str) -> tuple[float, str]:
    """With ":" as the sign of a time, which is counted in days."""
    if text.count(":") == 2 and (seconds := duration(text)) is not None:
        return seconds / 86_400, ":"
    return (TRUTHS[text.lower()], "") if text.lower() in TRUTHS else amount(text, mark)


def as_duration(time: datetime.time | datetime.timedelta) -> datetime.timedelta:
    """A time of day is the time since midnight."""
    if isinstance(time, datetime.time):
        return datetime.timedelta(
            hours=time.hour, minutes=time.minute, seconds=time.second, microseconds=time.microsecond
        )
    return time


def as_days(values: pd.Series, name: str) -> np.ndarray:
    days, unread, _ = days_in(values, Written())
    _check_read(values, unread, name, "a date")
    return days


def days_in(values: pd.Series, written: Written) -> Quantities:
    """Since 1970. Text must be a date that can be read only one way."""
    unread = np.zeros(len(values), bool)
    dates = values
    if not types.is_datetime64_dtype(values.dtype):
        dates = pd.to_datetime(values, errors="coerce", utc=True, format="ISO8601")
        unread = np.array(dates.isna() & values.notna())
        dates = dates.dt.tz_localize(None)
    times = np.array(dates.to_numpy("M8[ms]"))
    for place in np.flatnonzero(unread):  # Before version 3, pandas ends at the year 2262.
        found = moment(text := str(values.iloc[place]).strip())
        times[place] = None if found.mark or found.short_year else found.in_utc()
        unread[place] = np.isnat(times[place]) and not is_gap(text)
    return Quantities((times - np.datetime64(0, "ms")) / np.timedelta64(1, "D"), unread, written)


def _check_read(values: pd.Series, unread: np.ndarray, name: str, kind: str) -> None:
    if unread.any():
        row = int(unread.argmax())
        raise RungError(
            f"Column {name!r} must hold {kind}, as in training, but row {row + 1} has "
            f"{listed([values.iloc[row]])}. Correct it, or leave it empty to mark it as missing."
        )
