"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from rung.errors import RungError
from rung.tables.schema import MAX_COLUMNS
from rung.tables.text import as_text

MAX_CELLS = 200_000_000


def parquet_chunks(
    path: Path, whole: bool, orders: dict[str, list[str]], chunk_cells: int
) -> Iterator[pd.DataFrame]:
    """Fills `orders` with the levels of each ordered categorical."""
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise RungError("Reading Parquet needs PyArrow. Install it: pip install pyarrow.") from None
    try:
        with ParquetFile(path, pre_buffer=False) as file:
            n_rows, n_columns, done = file.metadata.num_rows, file.metadata.num_columns, 0
            if n_columns > MAX_COLUMNS or (whole and n_rows * n_columns > MAX_CELLS):
                raise RungError(
                    f"{path} has {n_rows:,} rows by {n_columns:,} columns; the limits are "
                    f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Fit on a sample."
                )
            if not n_rows or not n_columns:
                raise RungError(f"{path} has no rows. Give a file with cases.")
            names = [
                name for name in file.schema_arrow.names if not name.startswith("__index_level_")
            ]
            for batch in file.iter_batches(max(100, chunk_cells // n_columns), columns=names):
                frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
                for field in batch.schema:
                    values = frame[field.name]
                    if getattr(values.dtype, "ordered", False):
                        orders[field.name.strip()] = [as_text(c) for c in values.cat.categories]
                    if pyarrow.types.is_decimal(field.type):
                        frame[field.name] = values.astype(float)
                    elif pyarrow.types.is_nested(field.type):
                        frame[field.name] = values.map(str, na_action="ignore").astype(object)
                    elif values.dtype.kind in "Ob":
                        frame[field.name] = values.astype(object)
                frame = frame.rename(columns=str.strip)
                yield frame.set_axis(pd.RangeIndex(done + 1, (done := done + len(frame)) + 1))
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise RungError(f"{path} is damaged ({str(error)[:100]}). Write it again.") from None
