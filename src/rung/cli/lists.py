"""Arguments that are lists."""

import csv
from collections.abc import Iterable

from rung.errors import RungError


def as_list(text: str) -> list[str]:
    """The items of one CSV line."""
    try:
        return [item.strip() for item in next(csv.reader([text], skipinitialspace=True), [])]
    except csv.Error:
        raise RungError(f'Cannot read {text!r} as a list. Write it as a,b,"c, d".') from None


def as_lists(texts: Iterable[str] | None) -> list[str]:
    """The items of a flag that may be repeated."""
    return [item for text in texts or () for item in as_list(text)]
