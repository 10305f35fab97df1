"""How a training file wrote its columns, which a model keeps so as to read later files alike."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
_KEY = "written"


@dataclass(frozen=True)
class Written:
    """The conventions of one column. An empty one is not known.

    Attributes
    ----------
    separator
        That of the file's fields.
    decimal, thousands
        The marks in its numbers.
    unit
        "percent" where 5% became 0.05, "duration" where times became days, or else "plain".
    dates, dotted
        "day-first" or "month-first", and whether the dates were such as 01.02.2024.
    missing
        The marks that the user or the file declared, in lower case. Numbers have a decimal point.
    codes
        Each code of a statistics program, with its label.
    captions
        The text beneath the name, such as a unit or a question, in each row that was skipped.
    sheet
        The one that held the table, in a workbook of several.
    """

    separator: str = ""
    decimal: str = ""
    thousands: str = ""
    unit: str = ""
    dates: str = ""
    dotted: bool = False
    missing: tuple[str, ...] = ()
    codes: tuple[tuple[str, str], ...] = ()
    captions: tuple[str, ...] = ()
    sheet: str = ""

    @property
    def missing_numbers(self) -> list[float]:
        return [float(mark) for mark in self.missing if _NUMBER.fullmatch(mark)]


def as_attrs(written: Mapping[str, Written]) -> dict[str, str]:
    """For the `attrs` of a frame or a series.

    It is one string of JSON, since pandas copies `attrs` deeply at every step, and writes them to
    Parquet as JSON.
    """
    fields = {name: {k: v for k, v in vars(each).items() if v} for name, each in written.items()}
    return {_KEY: json.dumps(fields)}


def written_in(table: Any) -> Mapping[str, Written]:
    """What `as_attrs` left on a frame or a series, by column."""
    text = getattr(table, "attrs", {}).get(_KEY)
    return _parsed(text) if isinstance(text, str) else {}


@lru_cache(maxsize=4)
def _parsed(text: str) -> Mapping[str, Written]:
    try:
        return {
            name: Written(**{key: _frozen(value) for key, value in fields.items()})
            for name, fields in json.loads(text).items()
        }
    except (ValueError, TypeError, AttributeError):  # The user has another use for this key.
        return {}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
