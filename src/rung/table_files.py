"""Reading a user's table from Python."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rung.errors import RungError, warn
from rung.reading.options import ReadOptions
from rung.reading.reader import Reader, need_column
from rung.runtime.files import PathLike
from rung.tables.schema import Schema
from rung.tables.text import as_text

if TYPE_CHECKING:
    from rung.estimators.base import Classifier


def read_table(
    path: PathLike,
    *,
    model: "Classifier | None" = None,
    sheet: str | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Collection[str] = (),
    text: Collection[str] = (),
) -> pd.DataFrame:
    r"""Reads a CSV, TSV, Excel, OpenDocument or Parquet file as people really save them.

    Titles, totals and footnotes are skipped, and numbers may have currency signs, percent signs
    or decimal commas. An option that is None is guessed. Every guess is warned about, and listed
    in the frame's ``attrs["notes"]``.

    Parameters
    ----------
    path : path
        The file. Its content decides the format, not its name.
    model : fitted Rung estimator, default=None
        Its columns are then read with the types and spellings that it knows.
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
    missing : list of str, default=()
        Marks for a missing value, besides an empty cell, "?", "NA" and the like.
    text : list of str, default=()
        Columns to keep as labels, exactly as written.

    Returns
    -------
    pandas.DataFrame
        A row for each case, with each column as numbers, dates or labels.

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
    missing, text = _texts(missing), _texts(text)
    sheet = None if sheet is None else str(sheet)
    options = ReadOptions(sheet, header_row, separator, encoding, decimal, dates, missing, text)
    schema = None if model is None else _schema_of(model)
    reader = Reader(path, options, [] if schema is None else schema.names)
    raw = reader.whole()
    for name in text:
        need_column(name, raw.columns)
    trained = {} if schema is None else reader.columns_of(schema, raw)
    table = reader.typed(raw, trained).rename(columns={name: c.name for name, c in trained.items()})
    table = table.reset_index(drop=True)
    for name, order in reader.orders.items():
        if name in table and table[name].dropna().isin(order).all():
            table[name] = pd.Categorical(table[name], order, ordered=True)
    table.attrs["notes"] = tuple(reader.notes)
    if reader.notes:
        warn(f"{Path(path).name}: {' '.join(reader.notes)}")
    return table


def _schema_of(model: object) -> Schema:
    # Imported only now, since scikit-learn is slow to import and most calls give no model.
    from sklearn.exceptions import NotFittedError

    from rung.estimators.base import Classifier, fitted_of

    if not isinstance(model, Classifier):
        raise RungError(
            f"model must be a fitted Rung model, not a {type(model).__name__}. Only that knows the "
            "types of the file's columns; the last step of a Pipeline does not. Leave it out."
        )
    try:
        return fitted_of(model).schema
    except NotFittedError:
        raise RungError(
            "model must be a fitted Rung model. Fit it first, or leave it out."
        ) from None


def _texts(given: Any) -> list[str]:
    """One value, or a collection of them, as a list of texts."""
    return [as_text(item) for item in ([given] if np.isscalar(given) else given)]
