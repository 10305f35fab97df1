"""Arrays and frames of any library as pandas columns, and results as the user's kind of frame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api import types

from rung.errors import RungError, RungTypeError, listed
from rung.runtime import memory
from rung.tables.spellings import as_text
from rung.tables.written import Written, written_in

MAX_COLUMNS = 10_000

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}


class OneRow(Sequence[pd.Series]):
    """The columns of a table of one row, which has these `values`.

    Making a Series takes longer than scoring its value, so `column` makes only those asked for.
    """

    def __init__(self, values: Sequence[Any], column: Callable[[int], pd.Series]) -> None:
        self.values = values
        self.column = column

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, place: Any) -> Any:
        return self.column(range(len(self))[place])


@dataclass(frozen=True)
class Table:
    """A table as pandas columns. `names` is None where the columns have none of their own."""

    columns: Sequence[pd.Series]
    names: list[str] | None
    n_rows: int
    written: Mapping[str, Written] = field(default_factory=dict)
    numbered: bool = False  # Whether no name was given as text.

    @property
    def names_or_places(self) -> list[str]:
        return self.names or [f"x{i}" for i in range(len(self.columns))]

    def find(self, name: str | None) -> pd.Series | None:
        """The column that has this name of its own, if any."""
        if self.names is None or name not in self.names:
            return None
        return self.columns[self.names.index(name)]


def as_table(x: Any) -> Table:
    """From a frame of any library, an array, a sparse matrix, a list of rows, or a dict."""
    if isinstance(x, Table):
        return x
    is_dict = isinstance(x, Mapping) and not hasattr(x, "toarray")  # SciPy's DOK is a dict too.
    rows = [x] if is_dict else x
    if is_dict and all(types.is_list_like(value) for value in x.values()):
        x = _from_columns(x)
    elif isinstance(rows, list | tuple) and rows and all(isinstance(r, Mapping) for r in rows):
        if len(rows) == 1 and rows[0] and all(isinstance(name, str) for name in rows[0]):
            names, values = list(rows[0]), list(rows[0].values())
            return Table(OneRow(values, lambda i: pd.Series([values[i]], name=names[i])), names, 1)
        x = pd.DataFrame([dict(row) for row in rows])
    columns: Sequence[pd.Series]
    if isinstance(x, pd.DataFrame):
        if len(x) == 1:
            columns = OneRow(x.to_numpy(object)[0], lambda i: _without_arrow(x.iloc[:, i]))
        else:
            columns = [_without_arrow(column) for _, column in x.items()]
        given = x.columns.tolist()
        numbered = not any(isinstance(name, str) for name in given)
        table = Table(columns, _names(given), len(x), written_in(x), numbered)
    elif (frame := _foreign_frame(x)) is not None:
        if len(frame) == 1:
            columns = OneRow(frame.row(0), lambda i: _from_narwhals(frame[:, i]))
        else:
            columns = [_from_narwhals(column) for column in frame.iter_columns()]
        table = Table(columns, frame.columns, len(frame))
    else:
        return _from_array(x)
    if not table.columns:
        raise RungError("X has no columns. Give at least one input column.")
    if table.names and len(set(table.names)) < len(table.names):
        repeated = pd.Index(table.names)[pd.Index(table.names).duplicated()]
        raise RungError(f"X has more than one column {listed(repeated)}. Rename them.")
    return table


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(dict(columns))
    except (ValueError, TypeError) as error:
        raise RungError(
            f"The dict X is not a table: {error}. Give one value for each column, or lists of one "
            "length."
        ) from None


def _names(columns: list[Any]) -> list[str] | None:
    """A number such as 2024 is a name, but pandas's own numbering from 0 is not."""
    if all(isinstance(name, str) for name in columns):
        return list(columns)
    names = [as_text(name) for name in columns]
    numbered = names == [str(place) for place in range(len(names))]
    return None if numbered or len(set(names)) < len(names) else names


def check_width(n_columns: int, cure: str = "Drop some.") -> None:
    if n_columns > MAX_COLUMNS:
        raise RungError(
            f"The table has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}. {cure}"
        )


def check_length(n_rows: int, length: int, what: str) -> None:
    if length != n_rows:
        raise RungError(
            f"X has {n_rows:,} rows but {what} has {length:,}: inconsistent numbers of samples. "
            "Give one value for each row."
        )


def check_in_step(X: Any, **columns: Any) -> None:
    """Rows are paired by position. Stops if a column's index says that they pair otherwise."""
    if not isinstance(X, pd.DataFrame):
        return
    for what, values in columns.items():
        if not isinstance(values, pd.Series | pd.DataFrame) or len(values) != len(X):
            continue
        index = values.index
        if index.nlevels != X.index.nlevels or index.equals(X.index):
            continue
        if index.isin(X.index).all() and X.index.isin(index).all():
            by_index = f"give {what}.loc[X.index]" if index.is_unique else "sort both in one frame"
            raise RungError(
                f"X and {what} have the same index in different orders, so their rows can be "
                f"paired in two ways. To pair them by index, {by_index}. To pair "
                f"them by position, give {what}.to_numpy()."
            )


def as_series(values: Any, what: str) -> pd.Series:
    """One column of labels or weights, given as any sequence, series or one-column table."""
    if isinstance(values, pd.Series | pd.Categorical):
        values = _without_arrow(values) if isinstance(values, pd.Series) else pd.Series(values)
        binned = isinstance(getattr(values.dtype, "categories", None), pd.IntervalIndex)
        return values.cat.rename_categories(str) if binned else values
    if type(values).__module__.startswith("pyarrow") and hasattr(values, "type"):
        return _from_arrow(values)
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _from_narwhals(series)
    if isinstance(values, pd.DataFrame) or _foreign_frame(values) is not None:
        columns = as_table(values).columns
        if len(columns) == 1:
            return columns[0]
    # NumPy would turn the numbers and NaN in a list with text into text.
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1 and what == "y":
        from sklearn.utils import column_or_1d

        array = column_or_1d(array, warn=True)
    if array.ndim != 1:
        raise RungError(
            f"{what} should be a 1d array, one value a row, but has shape {array.shape}."
        )
    return pd.Series(array).infer_objects()


def frame_like(x: Any, columns: Mapping[str, Any], by_row: bool = True) -> Any:
    """`columns` as the kind of frame that `x` is, and as pandas for an array.

    If they go `by_row` of `x`, they keep its index.
    """
    frame = None if isinstance(x, pd.DataFrame) else _foreign_frame(x)
    if frame is None:
        return pd.DataFrame(
            columns, index=x.index if by_row and isinstance(x, pd.DataFrame) else None, copy=False
        )
    plain = {
        name: [None if v != v else v for v in each] if each.dtype == object else each
        for name, each in columns.items()
    }
    return nw.from_dict(plain, backend=frame.implementation).to_native()


def joined_rows(first: Any, second: Any) -> Any:
    """The rows of two tables of one kind, with the columns of the first."""
    if isinstance(first, pd.DataFrame) and isinstance(second, pd.DataFrame):
        return pd.concat([first, second.reindex(columns=first.columns)], ignore_index=True)
    top = _foreign_frame(first)
    bottom = _foreign_frame(second)
    if top is not None and bottom is not None:
        return nw.concat([top, bottom.select(top.columns)]).to_native()
    return np.concatenate([t.toarray() if hasattr(t, "toarray") else t for t in (first, second)])


def summary_like(x: Any, table: pd.DataFrame) -> Any:
    """A `table` about `x`, as the kind of frame that `x` is."""
    return frame_like(x, {name: table[name].to_numpy() for name in table}, by_row=False)


def is_dask(x: Any) -> bool:
    """Whether `x` is a Dask DataFrame or Series, without importing Dask."""
    return type(x).__module__.startswith("dask") and hasattr(x, "map_partitions")


def _foreign_frame(x: Any) -> nw.DataFrame[Any] | None:
    frame = nw.from_native(x, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise RungError("X is a lazy frame. Collect it first, with X.collect() or X.compute().")
    return frame if isinstance(frame, nw.DataFrame) else None


def is_categorical(dtype: Any) -> bool:
    """pandas' own type, or an Arrow dictionary."""
    return hasattr(getattr(dtype, "pyarrow_dtype", dtype), "ordered")


def _from_narwhals(column: nw.Series[Any]) -> pd.Series:
    if column.implementation.is_pyarrow():
        return _from_arrow(column.to_native()).rename(column.name)
    if isinstance(column.dtype, nw.Enum | nw.Categorical):
        levels = list(column.dtype.categories) if isinstance(column.dtype, nw.Enum) else None
        values = pd.Categorical(column.to_list(), levels, ordered=levels is not None)
        return pd.Series(values, name=column.name)
    return pd.Series(column.to_numpy(), name=column.name, copy=False)


def _without_arrow(values: pd.Series) -> pd.Series:
    """pandas does not know Arrow's booleans, dates and dictionaries for what they are."""
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values
    plain = _from_arrow(values.array.__arrow_array__()).set_axis(values.index).rename(values.name)
    plain.attrs = values.attrs
    return plain


def _from_arrow(array: Any) -> pd.Series:
    """Arrow's own conversions lose the nulls of a dictionary, or fail on them."""
    if not hasattr(array.type, "ordered"):
        return array.to_pandas()
    chunks = getattr(array, "chunks", [array])
    levels = dict.fromkeys(level for chunk in chunks for level in chunk.dictionary.to_pylist())
    known = pd.Index([level for level in levels if not pd.isna(level)])
    codes = [np.zeros(0, int)]
    for chunk in chunks:
        places = np.append(known.get_indexer(chunk.dictionary.to_pylist()), -1)
        codes.append(places[chunk.indices.cast("int64").fill_null(-1).to_numpy()])
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), known, array.type.ordered))


def _from_array(x: Any) -> Table:
    from scipy import sparse
    from sklearn.utils import check_array

    if sparse.issparse(x):
        x = _dense(x)
    if isinstance(x, np.ma.MaskedArray):
        x = np.where(np.ma.getmaskarray(x), np.nan, x.data)
    if isinstance(x, list | tuple):
        x = np.array(x, dtype=object)
    try:
        array = check_array(x, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    except ValueError as error:
        raise RungError(str(error)) from None
    if len(array) == 1:
        return Table(OneRow(array[0], lambda i: pd.Series(array[:, i])), None, 1)
    return Table([pd.Series(column, copy=False) for column in array.T], None, len(array))


def _dense(x: Any) -> np.ndarray:
    """A sparse matrix with its zeros filled in, since every model works on whole columns."""
    cure = "Give fewer columns: for words, set the vectoriser's max_features."
    check_width(x.shape[-1], cure)
    if memory.lacks(needed := 8.0 * x.shape[0] * x.shape[-1]):
        raise RungError(f"{memory.shortage('Filling in this sparse table', needed)} {cure}")
    return np.asarray(x.toarray(order="F"))


def holds_numbers(values: pd.Series) -> bool:
    if values.dtype == object:
        return types.infer_dtype(values.dropna()) in _NUMERIC
    return bool(types.is_numeric_dtype(getattr(values.dtype, "categories", values)))


def holds_times(values: pd.Series) -> bool:
    """Durations, or times of day."""
    if values.dtype == object:
        return types.infer_dtype(values.dropna()) in ("time", "timedelta")
    return bool(values.dtype.kind == "m")


def factorized(values: pd.Series, name: str) -> tuple[np.ndarray, list[str]]:
    """Each row's code, which is -1 for a missing value, and the text of each code."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        odd = next(value for value in values if getattr(value, "__hash__", None) is None)
        raise RungTypeError(
            f"Column {name!r} holds a {type(odd).__name__}, but each argument must be a string, "
            "a number or a date. Split the column or drop it."
        ) from None
    return codes, texts_of(distinct)


def texts_of(distinct: pd.Index) -> list[str]:
    """Floats are taken from the array, since an index would spell a float32 0.3 with 17 digits."""
    return [
        as_text(value) for value in (distinct if distinct.dtype.kind != "f" else distinct.array)
    ]
