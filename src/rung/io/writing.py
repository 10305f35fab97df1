"""Tables as the kind of file that their name says. Users' text must stay text in a spreadsheet."""

import datetime
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import pandas as pd

from rung.errors import RungError, listed
from rung.io.cells import FormattedNumber, UncomputedFormula, as_seen
from rung.io.packing import COMPRESSIONS, unpacked_name
from rung.io.parquet import need_pyarrow
from rung.runtime.files import atomic_write, naming_a_full_disk, scratch_folder
from rung.tables.spellings import printable

# Takes the next rows: our own columns, and any of the user's raw columns to put before them.
Write = Callable[[pd.DataFrame, pd.DataFrame], None]

MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
BINARY = (".xlsx", ".parquet")
_NOT_WRITTEN = (".xls", ".xlsb", ".xlsm", ".ods", ".zip", ".json", ".feather", ".sav", ".dta")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def check_table_name(out: Path) -> None:
    suffix = out.suffix.lower()
    inner = unpacked_name(out).suffix.lower()
    if suffix in _NOT_WRITTEN or (inner != suffix and inner in BINARY + _NOT_WRITTEN):
        raise RungError(
            f"Rung cannot write {out.name}. Name it .csv, .tsv, .csv.gz, .parquet or .xlsx."
        )
    if suffix == ".parquet":
        need_pyarrow()


@contextmanager
def table_output(
    out: Path | None, arrow_types: Callable[[], Mapping[str, Any]] = dict
) -> Iterator[Write]:
    """Nothing is written, even to standard output, unless the block ends without an error.

    `arrow_types` gives those of the user's columns, which Parquet then keeps.
    """
    with _standard_output() if out is None else atomic_write(out) as file, ExitStack() as stack:
        suffix = out.suffix.lower() if out else ""
        if suffix == ".parquet":
            yield stack.enter_context(_parquet(file, arrow_types))
        elif suffix == ".xlsx":
            yield stack.enter_context(_workbook(file, str(out)))
        else:
            tabs = out is not None and unpacked_name(out).suffix.lower() == ".tsv"
            packed = suffix in COMPRESSIONS and stack.enter_context(
                COMPRESSIONS[suffix](file, "wb")
            )
            yield _text(packed or file, "\t" if tabs else ",")


def inert(value: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    formula = _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return printable("'" + value if formula else value)


def to_csv(frame: pd.DataFrame, header: bool = True, separator: str = ",") -> bytes:
    """In UTF-8, with eight significant digits."""
    columns = list(frame.items())
    # pandas' own writer formats one number at a time, which takes several times as long.
    formats = ["%.8g" if values.dtype.kind == "f" else "%s" for _, values in columns]
    cells = [
        values.tolist() if values.dtype.kind in "biuf" else _fields(values) for _, values in columns
    ]
    line = separator.join(formats) + "\n"
    top = separator.join(_field(name) for name, _ in columns) + "\n" if header else ""
    return (top + "".join([line % row for row in zip(*cells, strict=True)])).encode(
        errors="replace"
    )


def _fields(values: pd.Series) -> list[str]:
    codes, distinct = pd.factorize(values)
    texts = [*map(_field, distinct), ""]
    return [texts[code] for code in codes]


def _field(value: Any) -> str:
    text = inert(str(value))
    # Where a spreadsheet splits on semicolons, an unquoted one would start a cell of its own.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\n]', text) else text


def _cells(values: pd.Series) -> Iterator[Any]:
    """None for a gap. NumPy's own scalars print a single-precision 0.1 as that."""
    cells = values.to_numpy() if values.dtype.kind == "f" else values.tolist()
    for cell, gap in zip(cells, values.isna().tolist(), strict=True):
        if isinstance(cell, UncomputedFormula):
            raise cell.error(str(values.name))
        yield None if gap else cell


def cell_texts(values: pd.Series) -> list[str | None]:
    return [None if cell is None else as_seen(cell) or None for cell in _cells(values)]


@contextmanager
def _standard_output() -> Iterator[IO[bytes]]:
    place = f"a temporary file in {tempfile.gettempdir()}"
    with naming_a_full_disk(place), tempfile.SpooledTemporaryFile(2**24) as spool:
        yield spool
        spool.seek(0)
        with naming_a_full_disk("to standard output"):
            shutil.copyfileobj(spool, sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _text(file: IO[bytes], separator: str) -> Write:
    started = False

    def write(table: pd.DataFrame, kept: pd.DataFrame) -> None:
        nonlocal started
        texts = {name: pd.Series(cell_texts(values), dtype=object) for name, values in kept.items()}
        file.write(
            to_csv(pd.DataFrame(texts | dict(table.items()), copy=False), not started, separator)
        )
        started = True

    return write


@contextmanager
def _parquet(file: IO[bytes], arrow_types: Callable[[], Mapping[str, Any]]) -> Iterator[Write]:
    import pyarrow
    from pyarrow.parquet import ParquetWriter

    writers: list[Any] = []

    def write(table: pd.DataFrame, kept: pd.DataFrame) -> None:
        types = arrow_types()
        arrays = {
            name: pyarrow.array(values, types[name], from_pandas=True)
            if name in types
            else pyarrow.array(cell_texts(values), pyarrow.string())
            for name, values in kept.items()
        }
        part = pyarrow.table(arrays | {name: values.to_numpy() for name, values in table.items()})
        if not writers:
            writers.append(stack.enter_context(ParquetWriter(file, part.schema)))
        writers[0].write_table(part)

    with ExitStack() as stack:
        yield write


@contextmanager
def _workbook(file: IO[bytes], name: str) -> Iterator[Write]:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    n_rows = 0

    def write(table: pd.DataFrame, kept: pd.DataFrame) -> None:
        nonlocal n_rows
        columns = [_cells(values) for part in (kept, table) for _, values in part.items()]
        header = [] if n_rows else [(*kept, *table)]
        if n_rows + len(header) + len(table) > MAX_SHEET_ROWS or len(columns) > MAX_SHEET_COLUMNS:
            raise RungError(
                f"A sheet holds at most {MAX_SHEET_ROWS:,} rows and {MAX_SHEET_COLUMNS:,} columns. "
                "Write .csv or .parquet."
            )
        for row in [*header, *zip(*columns, strict=True)]:
            for place, cell in enumerate(row):
                _write_cell(sheet, n_rows, place, cell, style)
            n_rows += 1

    # The library leaves its archive open after a failure, so it is not given the real file.
    with scratch_folder() as folder:
        with naming_a_full_disk(f"the temporary files of {name} in {folder.parent}"):
            options = {"constant_memory": True, "tmpdir": str(folder), "use_zip64": True}
            book = Workbook(folder / "book.xlsx", options)
            sheet = book.add_worksheet()
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, MAX_SHEET_COLUMNS - 1, 19)  # Or a time stamp shows as ####.
            style = cache(lambda code: book.add_format({"num_format": code}))
            yield write
            try:
                book.close()
            except FileCreateError as error:
                raise error.args[0] from None
        with (folder / "book.xlsx").open("rb") as finished:
            shutil.copyfileobj(finished, file)


def _write_cell(sheet: Any, row: int, column: int, cell: Any, style: Callable[[str], Any]) -> None:
    """A sheet's numbers have 15 digits, so a longer one is written as text."""
    if cell is None:
        return
    bare = pd.api.types.is_number(cell) and not isinstance(cell, bool | FormattedNumber)
    if bare and abs(cell) < 1e15:
        sheet.write_number(row, column, float(str(cell)))
        return
    text = as_seen(cell)
    if isinstance(cell, FormattedNumber) and (found := re.fullmatch(r"-?\d+(\.\d+)?(%?)", text)):
        code = "0" + re.sub(r"\d", "0", found[1] or "") + found[2]
        sheet.write_number(row, column, float(cell), style(code))
        return
    if isinstance(cell, datetime.date) and cell.year > 1900 and not getattr(cell, "tzinfo", None):
        sheet.write_datetime(row, column, cell, style("yyyy-mm-dd" + " hh:mm:ss" * (" " in text)))
        return
    if len(text) > MAX_CELL_CHARACTERS:
        raise RungError(
            f"{listed([text])} is longer than the {MAX_CELL_CHARACTERS:,} characters that a "
            "sheet's cell can hold. Write .csv or .parquet."
        )
    if text.startswith("<r>") and text.endswith("</r>"):  # The library would take it for markup.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(row, column, text)
