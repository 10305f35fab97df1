"""Reading a user's table: CSV, TSV, a spreadsheet or Parquet."""

import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from rung.errors import RungError, listed, no_such
from rung.reading.cells import is_blank
from rung.reading.columns import Cells, Context
from rung.reading.delimited import open_delimited
from rung.reading.layout import is_unnamed, raw_chunks
from rung.reading.options import ReadOptions
from rung.reading.parquet import parquet_chunks
from rung.reading.workbooks import open_workbook
from rung.runtime.files import PathLike
from rung.tables.schema import Column, Schema
from rung.tables.text import key

# This bounds what is read whole. Scoring reads a chunk at a time, and has no such limit.
MAX_FILE_BYTES = 2**30
CHUNK_CELLS = 500_000


def find_column(name: str, names: Iterable[str]) -> str | None:
    """The column called `name`, if need be in another letter case or spacing."""
    names = list(names)
    alike = [name] if name in names else [each for each in names if key(each) == key(name)]
    return alike[0] if len(alike) == 1 else None


def need_column(name: str, names: Collection[str]) -> str:
    found = find_column(name, names)
    if found is None:
        raise no_such("column", name, names)
    return found


class Reader:
    """One file. `expected` column names help to find its header and its sheet."""

    def __init__(
        self, path: PathLike, options: ReadOptions, expected: Collection[str] = ()
    ) -> None:
        self.path, self.options, self.expected = Path(path), options, expected
        self.notes: list[str] = []
        self.orders: dict[str, list[str]] = {}
        self._n_lines: float | None = None
        self.context = Context(options, None, self.notes)

    def chunks(self, whole: bool = False) -> Iterator[pd.DataFrame]:
        """Frames of raw cells, indexed by line number."""
        with _seekable(self.path) as path:
            if whole and path.stat().st_size > MAX_FILE_BYTES:
                raise RungError(
                    f"{self.path} is larger than {MAX_FILE_BYTES // 2**30} GiB, the limit for a "
                    "file that is read whole. Fit on a sample, or pass a frame from Python."
                )
            with path.open("rb") as file:
                magic = file.read(4)
            if magic == b"PAR1":
                yield from parquet_chunks(path, whole, self.orders, CHUNK_CELLS)
                return
            rows: Iterator[tuple[int, list[Any]]]
            if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                rows = open_workbook(path, self.options.sheet, self.expected, self.notes)
            else:
                rows, self.context.separator = open_delimited(path, self.options, self.notes)
            yield from raw_chunks(
                rows, self.options.header_row, self.expected, self.notes, CHUNK_CELLS
            )

    def whole(self) -> pd.DataFrame:
        raw = pd.concat(self.chunks(whole=True))
        return raw[
            [name for name in raw if not (is_unnamed(name) and raw[name].map(is_blank).all())]
        ]

    def share_read(self, n_rows: int) -> float:
        """Roughly what share of the file `n_rows` are, for progress bars."""
        if self._n_lines is None and self.context.separator and self.path.is_file():
            with self.path.open("rb") as file:
                start = file.read(2**20)
            self._n_lines = self.path.stat().st_size * (start.count(b"\n") + 1) / len(start)
        return n_rows / (self._n_lines or n_rows + 10**6)

    def inputs_of(
        self, schema: Schema, raw: pd.DataFrame, besides: Collection[str | None]
    ) -> pd.DataFrame:
        """The model's columns, with its names and types. `besides` are known not to be inputs."""
        trained = self.columns_of(schema, raw, besides)
        return self.typed(raw[list(trained)], trained).set_axis(schema.names, axis=1)

    def columns_of(
        self, schema: Schema, raw: pd.DataFrame, besides: Collection[str | None] = ()
    ) -> dict[str, Column]:
        """The model's columns, by their names in this file."""
        found = [find_column(name, raw.columns) for name in schema.names]
        if not schema.named and None in found:
            found = [name for name in raw if not is_unnamed(name) and name not in besides]
            if len(found) != len(schema.columns):
                raise RungError(
                    f"The model was fitted on {len(schema.columns)} unnamed columns, but the table "
                    f"has {len(found)}. Give just those, in their order."
                )
        absent = [name for name, there in zip(schema.names, found, strict=True) if there is None]
        if absent:
            raise RungError(
                f"{self.path} lacks columns that the model was fitted on: {listed(absent)}. "
                f"It has {listed(raw.columns)}. Add or rename them; they may be empty."
            )
        return dict(zip(map(str, found), schema.columns, strict=True))

    def typed(self, raw: pd.DataFrame, trained: Mapping[str, Column] | None = None) -> pd.DataFrame:
        """Every column of `raw` as numbers, dates or labels: as `trained` says, or as it looks."""
        trained = trained or {}
        as_written = {find_column(name, raw.columns) for name in self.options.text}
        known = {name: column.categories for name, column in trained.items() if column.categories}
        unread = {
            name: Cells(values, self.context, known.get(name, ()), exact=name in as_written)
            for name, values in raw.items()
            if values.dtype == object
            or name in known
            or name in as_written
            or (self.options.missing and values.dtype.kind in "iuf")
        }
        for name, column in unread.items():
            if name not in as_written and (name not in trained or trained[name].kind != "category"):
                column.show_conventions()
        out = {}
        for name, values in raw.items():
            if name not in unread:
                out[name] = values
            elif name in trained:
                out[name] = unread.pop(name).like(trained[name])
            elif name in as_written:
                out[name] = unread.pop(name).labels()
            else:
                out[name] = unread.pop(name).inferred()
        table = pd.DataFrame(out, index=raw.index)
        table.attrs["written"] = dict(self.context.written)
        return table


@contextmanager
def _seekable(path: Path) -> Iterator[Path]:
    """`path` itself, or a copy if it is a pipe, which can be read only once."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise RungError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    with file:
        if path.is_file():
            yield path
        elif path.is_fifo():
            with tempfile.TemporaryDirectory() as folder:
                with (copy := Path(folder) / "piped").open("wb") as target:
                    shutil.copyfileobj(file, target)
                yield copy
        else:
            raise RungError(f"{path} is a device. Give a file, or pipe one in.")
