"""A frame's column as codes, numbers or days. `name` is the column's, for messages."""

import datetime

import numpy as np
import pandas as pd
from pandas.api import types

from rung.errors import RungError, RungTypeError, listed
from rung.tables.text import as_text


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
    return codes, [as_text(value) for value in distinct]


def as_numbers(values: pd.Series, name: str) -> np.ndarray:
    if holds_times(values):
        if values.dtype == object:
            values = pd.to_timedelta(values.map(as_duration, na_action="ignore"))
        values = values / pd.Timedelta(days=1)
    if values.dtype.kind not in "biuf":
        values = values.astype(object)
        values = _all_read(values, pd.to_numeric(values, errors="coerce"), name, "a number")
    if isinstance(values.dtype, np.dtype):  # Far quicker, where there can be no pandas.NA.
        return values.to_numpy(dtype=float)
    return values.to_numpy(dtype=float, na_value=np.nan)


def as_duration(time: datetime.time | datetime.timedelta) -> datetime.timedelta:
    """A time of day is the time since midnight."""
    if isinstance(time, datetime.time):
        return datetime.timedelta(
            hours=time.hour, minutes=time.minute, seconds=time.second, microseconds=time.microsecond
        )
    return time


def as_days(values: pd.Series, name: str) -> np.ndarray:
    if not types.is_datetime64_dtype(values.dtype):
        dates = pd.to_datetime(values, errors="coerce", utc=True, format="ISO8601")
        values = _all_read(values, dates, name, "a date").dt.tz_localize(None)
    moments = values.to_numpy("M8[ms]")
    return (moments - np.datetime64(0, "ms")) / np.timedelta64(1, "D")


def _all_read(values: pd.Series, parsed: pd.Series, name: str, kind: str) -> pd.Series:
    unread = (parsed.isna() & values.notna()).to_numpy()
    if unread.any():
        row = int(unread.argmax())
        raise RungError(
            f"Column {name!r} must hold {kind}, as in training, but row {row + 1} has "
            f"{listed([values.iloc[row]])}. Correct it, or leave it empty to mark it as missing."
        )
    return parsed
