"""What is known of how a file is written, and the notes that tell the user what was guessed.

Knowledge comes from the user's options, from what the file declares, and from its own values.
"""

import codecs
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rung.errors import Doubt, RungError, listed, option, together
from rung.tables.frames import MAX_COLUMNS
from rung.tables.no_answers import among_codes, at_the_ends

_MOST_RUNS = 50

MAX_CELLS = 200_000_000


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


@dataclass
class FileMetadata:
    """What a file declares of its columns, which is believed.

    Attributes
    ----------
    typed
        Whether text in the file is known to be text.
    hides_formats
        Whether it is a workbook in which a percentage cannot be told from a fraction.
    survey
        Whether it is the export of a survey tool.
    orders
        The labels of a column from low to high.
    nominal
        The columns with labelled codes that are said to have no order.
    labels
        The label of each code of a column, in the order of the codes.
    missing
        The codes of a column that stand for a missing value.
    index
        The columns that name the rows, and are no inputs.
    arrow_types
        The types of a Parquet file's plain columns.
    """

    typed: bool = False
    hides_formats: bool = False
    survey: bool = False
    orders: dict[str, list[str]] = field(default_factory=dict)
    nominal: set[str] = field(default_factory=set)
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    missing: dict[str, list[str]] = field(default_factory=dict)
    index: list[str] = field(default_factory=list)
    arrow_types: dict[str, Any] = field(default_factory=dict)

    def no_answers(self) -> dict[str, dict[str, str]]:
        """Each column's codes, with their labels, that are no steps of its scale."""
        found = {name: {t: t for t in at_the_ends(order)} for name, order in self.orders.items()}
        found |= {name: among_codes(labels) for name, labels in self.labels.items()}
        return {name: pairs for name, pairs in found.items() if pairs}


class LineRanges:
    """Line numbers in rising order, kept as runs."""

    def __init__(self, lines: Iterable[int] = ()) -> None:
        self.runs: list[list[int]] = []
        self.n_more = 0
        self.extend(lines)

    def extend(self, lines: Iterable[int]) -> None:
        for line in lines:
            if self.runs and line == self.runs[-1][1] + 1:
                self.runs[-1][1] = line
            elif len(self.runs) < _MOST_RUNS:
                self.runs.append([line, line])
            else:
                self.n_more += 1

    def __str__(self) -> str:
        runs = ", ".join(f"{a}" if a == b else f"{a} to {b}" for a, b in self.runs)
        more = f" and {self.n_more:,} more" if self.n_more else ""
        return f"line{'' if runs.isdigit() else 's'} {runs}{more}"


class Notes:
    """What was guessed or skipped in a file, in a few sentences however large the file is.

    Each note is said once. Those that differ only in their column or line are said together.
    """

    def __init__(self) -> None:
        self._said: dict[tuple[str, str], dict[str, None] | LineRanges | None] = {}
        self._quotes: dict[str, str] = {}
        self._doubts: dict[Doubt, None] = {}

    def quoting(self, cells: str, instead: str = "") -> str:
        """Gives back `cells`, a part of a note that a report must not repeat."""
        self._quotes[cells] = instead
        return cells

    def without_cells(self) -> list[str]:
        """The notes for a report, which may be sent where the table may not."""
        notes = list(self)
        for cells, instead in self._quotes.items():
            notes = [note.replace(cells, instead) for note in notes]
        return list(dict.fromkeys(notes))

    def add(self, message: str) -> None:
        self._said.setdefault((message, ""))

    def doubt(self, doubt: Doubt) -> None:
        self._doubts[doubt] = None

    def on_column(self, before: str, name: str, after: str) -> None:
        names = self._said.setdefault((before, after), {})
        assert isinstance(names, dict)
        names[name] = None

    def on_lines(self, before: str, lines: Iterable[int], after: str = "") -> None:
        if lines := list(lines):
            known = self._said.setdefault((before, after), LineRanges())
            assert isinstance(known, LineRanges)
            known.extend(lines)

    def __iter__(self) -> Iterator[str]:
        for (before, after), subject in self._said.items():
            if isinstance(subject, LineRanges):
                yield f"{before} {subject}. {after}".rstrip()
            elif subject:
                yield f"{before} {listed(subject)}{'' if after[0] in '.,:;' else ' '}{after}"
            else:
                yield before
        yield from together(self._doubts)


def check_size(name: str, n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        rows = f"{n_rows:,} rows by " if n_rows else ""
        raise RungError(
            f"{name} has {rows}{n_columns:,} columns; the limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS:,} cells. Fit on a sample."
        )


def no_rows(name: str) -> RungError:
    return RungError(f"{name} has no rows. Give a file with cases.")


def fullest(readings: Mapping[str, np.ndarray]) -> list[str]:
    """The conventions under which the most values could be parsed, and so are not NaN or NaT."""
    sizes = {way: np.sum(~np.isnan(values)) for way, values in readings.items()}
    return [way for way, size in sizes.items() if size == max(sizes.values())]


class Evidence:
    """The decimal mark, or the order of dates, that each column has proved by its values."""

    def __init__(self) -> None:
        self.by_column: dict[str, str] = {}
        self._with_training: set[tuple[str, str]] = set()

    def add(self, name: str, way: str, in_training: str) -> None:
        """A column's first proof stands. A later value that contradicts it is an error."""
        if name not in self.by_column:
            self.by_column[name] = way
            self._with_training.add((way, in_training))

    def of_file(self, in_training: str = "") -> set[str]:
        """The ways that the file shows, for a column that proves none and had `in_training`.

        Training may itself have mixed them, so columns that are as they were bring no news.
        """
        pairs = self._with_training
        if in_training and pairs and all(way in (in_training, before) for way, before in pairs):
            return {in_training}
        return {way for way, _ in pairs}


@dataclass
class ReadContext:
    """All that is known so far of one file, which its columns and chunks share.

    `learnt` has the fields of each column's `Written`.
    `forms` has what each column has held so far, such as its units, for later chunks to match.
    """

    options: ReadOptions
    notes: Notes = field(default_factory=Notes)
    separator: str = ""
    sheet: str = ""
    declared: FileMetadata = field(default_factory=FileMetadata)
    decimals: Evidence = field(default_factory=Evidence)
    dates: Evidence = field(default_factory=Evidence)
    learnt: dict[str, dict[str, Any]] = field(default_factory=dict)
    forms: dict[str, set[str]] = field(default_factory=dict)

    def decimal_of(self, name: str) -> str:
        """A column that proves no mark, such as one of whole numbers, takes that of its file."""
        shown = self.decimals.of_file()
        known = self.options.decimal or self.decimals.by_column.get(name)
        return known or (shown.pop() if len(shown) == 1 else "")

    def learn(self, name: str, **fields: Any) -> None:
        self.learnt.setdefault(name, {}).update(fields)
