"""The rows of a spreadsheet."""

import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from rung.errors import RungError, no_such
from rung.reading.cells import is_blank
from rung.tables.text import key

MAX_UNPACKED_BYTES = 2**30
MAX_SHEET_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]{0,80}?\br="([A-Z]{1,3})(\d{1,9})"[^>/]*>')


def open_workbook(
    path: Path, sheet: str | None, expected: Collection[str], notes: list[str]
) -> Iterator[tuple[int, list[Any]]]:
    """Each row with its number. Without `sheet`, the one that has the `expected` columns."""
    from python_calamine import CalamineWorkbook

    try:
        _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = book.sheet_names
            wanted = [name for name in names if sheet is None or key(name) == key(sheet)]
            if not wanted:
                raise no_such("sheet", sheet, names)
            sheets = {name: book.get_sheet_by_name(name) for name in wanted}
            chosen = max(sheets, key=lambda name: _promise(sheets[name], expected))
            rows = sheets[chosen].to_python(skip_empty_area=False)
            n_merged = _fill_down(rows, sheets[chosen].merged_cell_ranges or [])
    except (RungError, KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # A panic in the reader is not an Exception.
        raise RungError(
            f"{path} cannot be read as a workbook ({str(error)[:100]}). "
            "Save it again as .xlsx or CSV, without a password."
        ) from None
    if n_merged:
        notes.append(f"{n_merged:,} cell(s) merged over several rows count for each of those rows.")
    if len(wanted) > 1:
        notes.append(f"Read the sheet {chosen!r}, one of {len(names)}; --sheet picks another.")
    return enumerate(rows, 1)


def _fill_down(rows: list[list[Any]], merged: list[Any]) -> int:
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


def _check_size(path: Path) -> None:
    """The reader allocates every cell up to the last filled one, so that must be checked first."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as zipped:
        size = sum(member.file_size for member in zipped.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise RungError(
                f"{path} would unpack to {size / 2**30:.1f} GiB; the limit for a workbook is "
                f"{MAX_UNPACKED_BYTES // 2**30} GiB. Save the table as CSV or Parquet."
            )
        for name in filter(lambda name: name.endswith(".xml"), zipped.namelist()):
            n_rows, n_columns, block = 0, 0, b""
            with zipped.open(name) as member:
                while more := member.read(2**22):
                    block = block[-200:] + more
                    letters, rows = zip(*_FILLED_CELL.findall(block), (b"A", b"1"), strict=True)
                    n_rows = max(n_rows, *map(int, set(rows)))
                    n_columns = max(n_columns, *map(_column_number, set(letters)))
                    if n_rows * n_columns > MAX_SHEET_CELLS:
                        raise RungError(
                            f"A sheet of {path} spans {n_rows:,} rows by {n_columns:,} columns; "
                            f"the limit is {MAX_SHEET_CELLS:,} cells. Clear stray cells, or save "
                            "as CSV."
                        )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
