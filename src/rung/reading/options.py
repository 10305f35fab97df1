"""What the user can say about a file, where it would otherwise be guessed."""

import codecs
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rung.errors import RungError, option


@dataclass(frozen=True)
class ReadOptions:
    """The options of `rung.read_table`, checked.

    `missing` has a list for each use of the option, in which COLUMN=MARK starts a column's marks.
    """

    sheet: str | None = None
    header_row: int | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[Sequence[str]] = ()
    text: Collection[str] = ()
    skip_rows: int | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise self._wrong("decimal", "Give '.' or ','.")
        if self.dates not in (None, "day-first", "month-first"):
            raise self._wrong("dates", "Give day-first or month-first.")
        if self.header_row is not None and not 1 <= self.header_row <= 1000:
            raise self._wrong("header_row", "It counts rows from 1. Give a number from 1 to 1000.")
        if self.skip_rows is not None and self.skip_rows not in range(101):
            raise self._wrong("skip_rows", "It counts rows below the header. Give 0 to 100.")
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise self._wrong("separator", "Give one character, or tab.")
        try:
            codecs.encode("", self.encoding or "utf-8").decode(self.encoding or "utf-8")
        except (LookupError, TypeError, AttributeError, ValueError):
            raise self._wrong("encoding", "It is unknown. Try utf-8 or cp1252.") from None

    def _wrong(self, name: str, cure: str) -> RungError:
        return RungError(f"{option(name).rstrip('=')} cannot be {getattr(self, name)!r}. {cure}")
