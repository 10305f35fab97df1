"""From what the user passes to `fit`, to checked arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.core.data import Data
from rung.errors import RungError, listed
from rung.runtime import memory
from rung.tables.frames import as_series, as_table
from rung.tables.labels import Labels, Order, learn_labels
from rung.tables.origin import Marks, Origin, origin_of
from rung.tables.schema import Schema, learn_schema
from rung.tables.suspects import notices

# Beyond these totals, weights cannot be counts of rows and single precision loses them.
_WEIGHT_RANGE = (1e-6, 1e12)


@dataclass(frozen=True)
class Training:
    schema: Schema
    labels: Labels
    data: Data
    origin: Origin


@dataclass(frozen=True)
class GivenRows:
    """`data` has the user's rows in the user's order, less those of weight 0.

    `kept` says which rows those are. `group` numbers their groups from 0, if there are any.
    """

    data: Data
    kept: np.ndarray
    group: np.ndarray | None = None


def encode_training(X: Any, y: Any, weight: Any, order: Order, ordered: bool) -> Training:
    target = _target(y)
    schema, labels, rows = learn_rows(X, target, weight, order, ordered)
    data = rows.data.merged()
    del rows  # Its copy of the table is not needed again.
    series = None if weight is None or np.isscalar(weight) else as_series(weight, "sample_weight")
    origin = origin_of(Marks.of(data), data.class_weight, target, series, notices(schema, data))
    return Training(schema, labels, data, origin)


def learn_rows(
    X: Any, y: Any, weight: Any, order: Order, ordered: bool, groups: Any = None
) -> tuple[Schema, Labels, GivenRows]:
    """Learns the columns and the labels from a table, and encodes it by them."""
    target, table = _target(y), as_table(X)
    check_length(table.n_rows, len(target), "y")
    if table.n_rows == 0:
        raise RungError("The table has 0 rows. Give rows of at least two classes.")
    if memory.lacks(needed := table.n_rows * (16 * len(table.columns) + 100)):
        raise RungError(
            f"{memory.shortage('Encoding this table', needed)} Give fewer rows or columns, or give "
            "a Dask DataFrame to OrdinalLinear or OrdinalHME, which read a part at a time."
        )
    weights = as_weights(weight, table.n_rows)
    labels = learn_labels(target[weights > 0], order, ordered)
    schema = learn_schema(table, weights > 0)
    x = schema.encode(table, quiet=True)
    return schema, labels, given_rows(schema, labels, x, target, weights, groups)


def given_rows(
    schema: Schema, labels: Labels, x: np.ndarray, y: Any, weight: Any, groups: Any = None
) -> GivenRows:
    """Puts the user's labels, weights and groups to rows that are already encoded."""
    target = as_series(y, "y")
    check_length(len(x), len(target), "y")
    weights = as_weights(weight, len(x))
    kept = weights > 0
    codes = labels.encode(target[kept])
    data = Data(
        x if kept.all() else x[kept], codes, weights[kept], schema.n_levels, len(labels.values)
    )
    return GivenRows(data, kept, None if groups is None else _group_codes(groups, kept))


def _target(y: Any) -> pd.Series:
    if y is None:
        raise RungError("fit requires y to be passed, but the target y is None.")
    return as_series(y, "y")


def _group_codes(groups: Any, kept: np.ndarray) -> np.ndarray:
    names = as_series(groups, "groups")
    check_length(len(kept), len(names), "groups")
    if names[kept].isna().any():
        raise RungError("Some rows have no group. Give each a group, if only one of its own.")
    return pd.factorize(names[kept].astype(str), sort=True)[0]


def check_length(n_rows: int, length: int, what: str) -> None:
    if length != n_rows:
        raise RungError(
            f"X has {n_rows:,} rows but {what} has {length:,}: inconsistent numbers of samples. "
            "Give one value for each row."
        )


def as_weights(weight: Any, n_rows: int) -> np.ndarray:
    values = read_weights(weight, n_rows)
    check_weights(values.max(initial=0), n_rows)
    return values


def read_weights(weight: Any, n_rows: int) -> np.ndarray:
    if weight is None:
        return np.ones(n_rows)
    given = as_series([weight] * n_rows if np.isscalar(weight) else weight, "sample_weight")
    check_length(n_rows, len(given), "sample_weight")
    values = pd.to_numeric(given, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    bad = ~(np.isfinite(values) & (values >= 0))
    if bad.any():
        raise RungError(
            f"The weight in row {bad.argmax() + 1} is {listed([given.iloc[int(bad.argmax())]])}. "
            "Weights are counts: give each row a finite number, 0 or more."
        )
    return values


def check_weights(largest: float, n_rows: int) -> None:
    if not largest and n_rows:
        raise RungError("Every weight is zero. Give a positive weight to at least two classes.")
    if n_rows and not _WEIGHT_RANGE[0] <= largest <= _WEIGHT_RANGE[1] / n_rows:
        raise RungError(
            f"The largest weight is {largest:g}. Weights are counts of rows: "
            "rescale them to add up to the number of observations."
        )
