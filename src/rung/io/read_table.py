"""Reading a user's table from Python."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rung.errors import RungError, warn
from rung.io.conventions import ReadOptions
from rung.io.reader import Reader
from rung.runtime.files import PathLike
from rung.tables.spellings import as_text

if TYPE_CHECKING:
    from rung.fitted import Fitted


def read_table(
    path: PathLike,
    *,
    model: Any = None,
    sheet: str | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Collection[str] | Mapping[str, Any] = (),
    text: Collection[str] = (),
    skip_rows: int | None = None,
) -> pd.DataFrame:
    r"""Reads a text, workbook, Parquet, SPSS, Stata or SAS file as people really save them.

    Titles, totals and footnotes are skipped, and numbers may have currency signs, percent signs
    or decimal commas. An option that is None is guessed. Every guess is warned about, and listed
    in the frame's ``attrs["notes"]``. A model that is fitted on the frame remembers how the file
    was written.

    Parameters
    ----------
    path : path
        The file, which may be compressed, or "-" for standard input. Its content decides the
        format, not its name.
    model : fitted Rung estimator, default=None
        Its columns are then read with the types, spellings and conventions that it knows, and no
        row that could be a case is skipped.
    sheet : str, default=None
        The sheet of a workbook.
    header_row : int, default=None
        The line or row of the column names, from 1.
    separator : str, default=None
        What separates the fields of a text file: one character, or "tab".
    encoding : str, default=None
        That of a text file, such as "utf-8" or "cp1252".
    decimal : {".", ","}, default=None
        The decimal mark.
    dates : {"day-first", "month-first"}, default=None
        How to read a date such as 01/02/2024.
    missing : list of str or dict, default=()
        Marks for a missing value, besides an empty cell, "?", "NA" and the like. A dict gives
        them by column.
    text : list of str, default=()
        Columns to keep as labels, exactly as written.
    skip_rows : int, default=None
        How many rows below the header are not cases.

    Returns
    -------
    pandas.DataFrame
        A row for each case, with each column as numbers, dates or labels. The index is the
        file's own, if it has one.

    Raises
    ------
    RungError
        If the file is ambiguous or broken. The message names the line, and the option or the
        change that settles it.

    Examples
    --------
    >>> import pathlib, rung
    >>> _ = pathlib.Path("loans.csv").write_text("debt;risk\n1,5;low\n-99;high\n")
    >>> rung.read_table("loans.csv", separator=";", decimal=",", missing=["-99"])
       debt  risk
    0   1.5   low
    1   NaN  high
    """
    if isinstance(missing, Mapping):
        marks = [[f"{name}={mark}"] for name, some in missing.items() for mark in _texts(some)]
    else:
        marks = [[mark] for mark in _texts(missing)]
    sheet = None if sheet is None else str(sheet)
    options = ReadOptions(
        sheet, header_row, separator, encoding, decimal, dates, marks, _texts(text), skip_rows
    )
    if model is None:
        reader = Reader(path, options)
        trained = {}
        raw = reader.whole()
        reader.names.check_distinct(raw.columns)
    else:
        fitted = _fitted(model)
        reader = Reader(path, options, schema=fitted.schema, others=fitted.origin.written)
        raw = reader.whole()
        trained = reader.columns_of(fitted.schema)
    for name in missing if isinstance(missing, Mapping) else ():
        reader.names.need(str(name))
    index = [name for name in reader.context.declared.index if name not in trained]
    table = reader.with_declared_orders(
        reader.typed(raw.only(n for n in raw if n not in index), trained)
    )
    attrs = reader.attrs(table.columns) | {"notes": tuple(reader.notes)}
    attrs["notes_without_cells"] = tuple(reader.notes.without_cells())
    table = table.rename(columns={name: column.name for name, column in trained.items()})
    table.index = _index([raw.series(name) for name in index]) if index else pd.RangeIndex(len(raw))
    table.attrs = attrs
    if attrs["notes"]:
        warn(f"{Path(reader.name).name}: {' '.join(attrs['notes'])}")
    return table


def _index(columns: list[pd.Series]) -> pd.Index:
    """Parquet's stand-in for the name of an index that had none is left out."""
    frame = pd.concat(columns, axis=1).infer_objects()
    index = frame.set_index(list(frame)).index
    return index.set_names([None if n.startswith("__index_level_") else n for n in index.names])


def _fitted(model: object) -> "Fitted":
    if not hasattr(model, "__rung_fitted__"):
        raise RungError(
            f"model must be a fitted Rung model, not a {type(model).__name__}. Only that knows the "
            "types of the file's columns; the last step of a Pipeline does not. Leave it out."
        )
    if not hasattr(model, "classes_"):
        raise RungError("model must be a fitted Rung model. Fit it first, or leave it out.")
    fitted: Fitted = model.__rung_fitted__()
    return fitted


def _texts(given: Any) -> list[str]:
    """One value, or a collection of them, as a list of texts."""
    return [as_text(item) for item in ([given] if np.isscalar(given) else given)]
