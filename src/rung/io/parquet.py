"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from rung.errors import RungError
from rung.io.cells import RawTable, StoredColumn
from rung.io.conventions import FileMetadata, Notes, check_size, no_rows
from rung.io.layout import distinct_names
from rung.tables.frames import as_series
from rung.tables.spellings import as_text


def need_pyarrow() -> None:
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError:
        raise RungError("Parquet needs PyArrow. Install it: pip install pyarrow.") from None


class ParquetSource:
    """The file at `path`, which messages call `name`. Its size is limited if it is read `whole`."""

    def __init__(self, path: Path, name: str, whole: bool, notes: Notes) -> None:
        need_pyarrow()
        self.path = path
        self.name = name
        self.declared = FileMetadata(typed=True)
        with self._opened() as file:
            n_rows = file.metadata.num_rows
            schema = file.schema_arrow
            about = schema.pandas_metadata or {}
            group = file.metadata.row_group(0) if n_rows else None
            stored = [group.column(i) for i in range(group.num_columns)] if group else []
            listed = {each.path_in_schema for each in stored if each.has_dictionary_page}
        check_size(name, n_rows * whole, len(schema))
        if not n_rows or not len(schema):
            raise no_rows(name)
        self.names, self.repeats = distinct_names([each.strip() for each in schema.names])
        # pandas stores an evenly spaced index as its two ends.
        self.ranges = {}
        for index in about.get("index_columns", ()):
            if isinstance(index, str):
                self.declared.index.append(index.strip())
            elif isinstance(index["name"], str) and index["name"] not in self.names:
                self.ranges[index["name"]] = range(index["start"], index["stop"], index["step"])
        self.ranges = {key: each for key, each in self.ranges.items() if len(each) == n_rows}
        self.declared.index += [
            *self.ranges,
            *(n for n in self.names if n.startswith("__index_level_")),
        ]
        self.declared.index = list(dict.fromkeys(self.declared.index))
        # Only text is read back as categories, and only a dictionary holds their order.
        kept = {f.name for f in schema if f.name in listed and hasattr(f.type, "ordered")}
        self.lost_orders = [
            column["field_name"].strip()
            for column in about.get("columns", ())
            if (column.get("metadata") or {}).get("ordered") and column["field_name"] not in kept
        ]
        for lost in self.lost_orders:
            notes.on_column(
                "The file has not kept the order of the categories in",
                lost,
                ". Numbers have their natural order, and text has none.",
            )

    def chunks(self, n_cells: int, notes: Notes) -> Iterator[RawTable]:
        done = 0
        with self._opened() as file:
            for batch in file.iter_batches(max(100, n_cells // len(self.names))):
                columns: dict[str, StoredColumn] = {
                    name: self._column(name, array)
                    for name, array in zip(self.names, batch.columns, strict=True)
                }
                for name, whole in self.ranges.items():
                    columns[name] = pd.Series(whole[done : done + len(batch)])
                yield RawTable.of_columns(columns, done, len(batch))
                done += len(batch)

    def _column(self, name: str, array: Any) -> pd.Series:
        from pyarrow import types

        # Whether pandas has taught PyArrow its own types depends on what else the process did.
        array = getattr(array, "storage", array)
        is_listed = types.is_dictionary(array.type)
        values = as_series(array, name) if is_listed else array.to_pandas(integer_object_nulls=True)
        if types.is_nested(array.type):
            return values.map(str, na_action="ignore").astype(object)
        if not is_listed:
            self.declared.arrow_types[name] = array.type
        elif array.type.ordered and name not in self.lost_orders:
            known = self.declared.orders.get(name, [])
            labels = map(as_text, values.cat.categories)
            self.declared.orders[name] = list(dict.fromkeys([*known, *labels]))
        return values.astype(object) if values.dtype.kind in "Ob" else values

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow
        from pyarrow.parquet import ParquetFile

        try:
            with ParquetFile(self.path, pre_buffer=False) as file:
                yield file
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise RungError(
                f"{self.name} is damaged ({str(error)[:100]}). Write it again."
            ) from None
