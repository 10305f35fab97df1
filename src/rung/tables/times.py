"""A column that says when each row is from."""

import re
from typing import Any

import numpy as np
import pandas as pd

from rung.errors import RungError, listed
from rung.tables.column import learn_column
from rung.tables.frames import as_series, check_length
from rung.tables.written import Written


def time_order(time: Any, kept: np.ndarray) -> np.ndarray:
    """Numbers that rise with the times of the rows that are `kept`."""
    return read_times(time, kept)[1]


def read_times(time: Any, kept: np.ndarray) -> tuple[pd.Series, np.ndarray, bool]:
    """The times as given, their `time_order`, and whether that counts days since 1970."""
    values = as_series(time, "time")
    check_length(len(kept), len(values), "time")
    name = values.name if isinstance(values.name, str) and values.name else "time"
    if (gaps := values.isna().to_numpy() & kept).any():
        raise RungError(
            f"Row {gaps.argmax() + 1} has no {name!r}, so it cannot be placed in time. Fill it in, "
            "or leave such rows out."
        )
    given = values = values[kept]
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    column = learn_column(name, values, Written())
    if column.kind == "category" and not column.ordered:
        # Text such as 2024-03 or 2024Q1 has one meaning. Any other may not sort as it reads.
        text = values.astype(str).str.replace(r"^(\d{4})[- ]?Q([1-4])$", _quarter, regex=True)
        dates = pd.to_datetime(text, errors="coerce", utc=True, format="ISO8601")
        if dates.isna().any():
            raise RungError(
                f"{name!r} has the text {listed(values[dates.isna()][:1])}, whose place in time is "
                "not known. Give dates, numbers such as years, or an ordered categorical."
            )
        days = (dates - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
        return given, days.to_numpy(float), True
    times = column.encode(values)[0]
    if column.kind == "number" and _are_years_and_months(times):
        raise RungError(
            f"{name!r} seems to hold a year, a point and a month, and as a number 2020.11 comes "
            "before 2020.2. Write it as 2020-11, or give dates."
        )
    return given, times, column.kind == "date"


def _are_years_and_months(times: np.ndarray) -> bool:
    hundredths = set(np.round(times % 1 * 100, 6).tolist())
    early, late = set(range(20, 100, 10)), {11, 12}
    return hundredths <= {10, *early, *late} and bool(hundredths & early and hundredths & late)


def _quarter(found: re.Match[str]) -> str:
    return f"{found[1]}-{3 * int(found[2]) - 2:02}"
