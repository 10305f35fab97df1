"""The rows of a spreadsheet."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineWorkbook, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from rung.errors import RungError, no_such, option
from rung.reading.cells import is_blank
from rung.reading.notes import Notes
from rung.reading.packing import MAX_UNPACKED_BYTES
from rung.reading.raw import Stored
from rung.reading.rows import Block, Expected, Plain
from rung.reading.sheet_details import Merged, add_details
from rung.tables.text import key

MAX_SHEET_CELLS = 50_000_000
_ABOUT_CASES = re.compile(r".*(code ?book|dictionary|lookup).*|variables|read ?me|notes|metadata")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]{0,80}?\br="([A-Z]{1,3})(\d{1,9})"[^>/]*>')


class Sheet:
    """The sheet called `wanted`, or else the one that most looks like the `expected` cases.

    The workbook is at `path`, and messages call it `name`.
    """

    def __init__(
        self, path: Path, name: str, wanted: str | None, expected: Expected, notes: Notes
    ) -> None:
        try:
            _check_size(path, name)
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
                sheet = _chosen(book, wanted, expected, notes)
                self.choice = sheet.name * (len(book.sheet_names) > 1)
            self.rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
            merged = sheet.merged_cell_ranges
            details = add_details(path, sheet.name, self.rows)
        except (RungError, KeyboardInterrupt, MemoryError):
            raise
        except BaseException as error:  # A panic in the reader is not an Exception.
            raise RungError(
                f"{name} cannot be read as a workbook ({str(error)[:100]}). "
                "Save it again as .xlsx or CSV, without a password."
            ) from None
        self.hides_formats = details is None
        if merged is None and details is None and any("" in row for row in self.rows):
            notes.add(
                "Merged cells cannot be seen in an .xlsb file, so all but the first of each count "
                "as empty. If it has any, save it as .xlsx."
            )
        merged = merged or details or []
        self.merged_across = sorted({top + 1 for (top, left), (_, right) in merged if left < right})
        if n_merged := _fill_down(self.rows, merged):
            notes.add(
                f"{n_merged:,} cell(s) merged over several rows count for each of those rows."
            )

    def blocks(self, n_rows: int, plain: Plain | None = None) -> Iterator[Block]:
        for start in range(0, len(self.rows), n_rows):
            rows = self.rows[start : start + n_rows]
            yield range(start + 1, start + 1 + len(rows)), rows

    def packed(self, rows: list[list[Any]]) -> list[list[Any]]:
        return rows

    def columns(self, parts: list[Any]) -> list[Stored]:
        return [np.array(cells, object) for cells in zip(*chain(*parts), strict=True)]


def _chosen(book: Any, wanted: str | None, expected: Expected, notes: Notes) -> Any:
    names = book.sheet_names
    shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    choices = [name for name in names if name in shown or name == expected.sheet] or names
    if wanted is not None and not (choices := [n for n in names if key(n) == key(wanted)]):
        raise no_such("sheet", wanted, names)
    sheets = {name: book.get_sheet_by_name(name) for name in choices}
    chosen = _of_cases({name: each.to_python(nrows=50) for name, each in sheets.items()}, expected)
    if wanted is None and len(names) > 1:
        n_hidden = len(names) - len(shown)
        among = f"one of {len(names)}" + f", {n_hidden} of them hidden" * bool(n_hidden)
        notes.add(f"Read the sheet {chosen!r}, {among}; {option('sheet')} picks another.")
    return sheets[chosen]


def _fill_down(rows: list[list[Any]], merged: Merged) -> int:
    tall = [
        (top, left, bottom) for (top, left), (bottom, _) in merged if top < min(bottom, len(rows))
    ]
    for top, left, bottom in tall:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return len(tall)


def _of_cases(tops: Mapping[str, list[list[Any]]], expected: Expected) -> str:
    """The sheet that has the columns in its header, and is no codebook. `tops` are first rows."""
    wanted = set(map(key, expected.names))
    heads = {name: _possible_headers(top) for name, top in tops.items()}

    def merit(name: str) -> tuple[int, bool, bool, int]:
        # A codebook lists downwards, once each, the names that another sheet has across.
        down = (list(filter(None, map(_key, cells))) for cells in zip(*tops[name], strict=True))
        lists = [set(texts) for texts in islice(down, 4) if len(set(texts)) == len(texts)]
        across = [head for other in heads if other != name for head in heads[other]]
        is_codebook = any(2 * len(a & b) > np.clip(len(a), 2, 40) for a in across for b in lists)
        is_codebook |= bool(_ABOUT_CASES.fullmatch(key(name)))
        n_found = max((len(head & wanted) for head in heads[name]), default=0)
        n_filled = sum(sum(not is_blank(cell) for cell in row) > 1 for row in tops[name])
        return n_found, name == expected.sheet, not is_codebook, min(n_filled, 20)

    return max(tops, key=merit)


def _possible_headers(top: list[list[Any]]) -> list[set[str]]:
    """The texts of each row that does not lie beneath several as full as itself."""
    sizes = [sum(not is_blank(cell) for cell in row) for row in top]
    rows = (row for at, row in enumerate(top) if sum(s >= sizes[at] for s in sizes[:at]) < 3)
    return [set(map(_key, row)) - {""} for row in rows]


def _key(cell: Any) -> str:
    return key(cell) if isinstance(cell, str) else ""


def _check_size(path: Path, name: str) -> None:
    """The reader allocates every cell up to the last filled one, so that must be checked first."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as zipped:
        size = sum(member.file_size for member in zipped.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise RungError(
                f"{name} would unpack to {size / 2**30:.1f} GiB; the limit for a workbook is "
                f"{MAX_UNPACKED_BYTES // 2**30} GiB. Save the table as CSV or Parquet."
            )
        for part in filter(lambda part: part.endswith(".xml"), zipped.namelist()):
            n_rows, n_columns, block = 0, 0, b""
            with zipped.open(part) as member:
                while more := member.read(2**22):
                    block = block[-200:] + more
                    letters, rows = zip(*_FILLED_CELL.findall(block), (b"A", b"1"), strict=True)
                    n_rows = max(n_rows, *map(int, set(rows)))
                    last = max(set(letters), key=lambda each: (len(each), each)).decode()
                    n_columns = max(n_columns, xl_cell_to_rowcol(f"{last}1")[1] + 1)
                    if n_rows * n_columns > MAX_SHEET_CELLS:
                        raise RungError(
                            f"A sheet of {name} spans {n_rows:,} rows by {n_columns:,} columns; "
                            f"the limit is {MAX_SHEET_CELLS:,} cells. Clear stray cells, or save "
                            "as CSV."
                        )
