"""The rows of a spreadsheet."""

import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from rung.errors import RungError, no_such
from rung.reading.cells import is_blank
from rung.reading.notes import Notes
from rung.reading.packing import MAX_UNPACKED_BYTES
from rung.reading.rows import Block
from rung.reading.sheet_details import Merged, add_details, column_number
from rung.tables.text import key

MAX_SHEET_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]{0,80}?\br="([A-Z]{1,3})(\d{1,9})"[^>/]*>')


class Sheet:
    """The sheet called `wanted`, or else the visible one that has the `expected` columns.

    The workbook is at `path`, and messages call it `name`.
    """

    def __init__(
        self, path: Path, name: str, wanted: str | None, expected: Collection[str], notes: Notes
    ) -> None:
        try:
            _check_size(path, name)
            chosen, self.rows, merged = _read(path, wanted, expected, notes)
            details = add_details(path, chosen, self.rows)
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

    def blocks(self, n_rows: int) -> Iterator[Block]:
        for start in range(0, len(self.rows), n_rows):
            rows = self.rows[start : start + n_rows]
            yield range(start + 1, start + 1 + len(rows)), rows


def _read(
    path: Path, wanted: str | None, expected: Collection[str], notes: Notes
) -> tuple[str, list[list[Any]], Merged | None]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        names = book.sheet_names
        if wanted is None:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            choices = shown or names
        elif not (choices := [name for name in names if key(name) == key(wanted)]):
            raise no_such("sheet", wanted, names)
        sheets = {name: book.get_sheet_by_name(name) for name in choices}
        chosen = max(sheets, key=lambda name: _promise(sheets[name], expected))
        if wanted is None and len(names) > 1:
            hidden = f", {len(names) - len(choices)} of them hidden" * (choices != names)
            notes.add(
                f"Read the sheet {chosen!r}, one of {len(names)}{hidden}; --sheet picks another."
            )
        sheet = sheets[chosen]
        return chosen, sheet.to_python(skip_empty_area=False), sheet.merged_cell_ranges


def _fill_down(rows: list[list[Any]], merged: Merged) -> int:
    tall = [
        (top, left, bottom) for (top, left), (bottom, _) in merged if top < min(bottom, len(rows))
    ]
    for top, left, bottom in tall:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return len(tall)


def _promise(sheet: Any, expected: Collection[str]) -> tuple[int, int]:
    top = sheet.to_python(nrows=50)
    texts = {key(cell) for row in top for cell in row if isinstance(cell, str)}
    filled = sum(sum(not is_blank(cell) for cell in row) > 1 for row in top)
    return sum(key(name) in texts for name in expected), min(filled, 20)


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
                    n_columns = max(n_columns, *(column_number(x.decode()) for x in set(letters)))
                    if n_rows * n_columns > MAX_SHEET_CELLS:
                        raise RungError(
                            f"A sheet of {name} spans {n_rows:,} rows by {n_columns:,} columns; "
                            f"the limit is {MAX_SHEET_CELLS:,} cells. Clear stray cells, or save "
                            "as CSV."
                        )
