"""From what the user passes to `fit`, to checked arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.core import memory
from rung.core.data import Data, merged
from rung.core.errors import RungError, listed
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


def encode_training(x: Any, y: Any, weight: Any, order: Order, ordered: bool) -> Training:
    if y is None:
        raise RungError("fit requires y to be passed, but the target y is None.")
    table, target = as_table(x), as_series(y, "y")
    check_length(table.n_rows, len(target), "y")
    if table.n_rows == 0:
        raise RungError("The table has 0 rows. Give rows of at least two classes.")
    if memory.lacks(needed := table.n_rows * (16 * len(table.columns) + 100)):
        raise RungError(
            f"{memory.shortage('Encoding this table', needed)} Give fewer rows or columns, or give "
            "a Dask DataFrame to OrdinalLinear or OrdinalHME, which read a part at a time."
        )
    weights = as_weights(weight, table.n_rows)
    kept = weights > 0
    labels = learn_labels(target[kept], order, ordered)
    schema = learn_schema(table, kept)
    encoded = schema.encode(table, warn=False)
    data = merged(
        encoded if kept.all() else encoded[kept],
        labels.encode(target[kept]),
        weights[kept],
        schema.n_levels,
        len(labels.values),
    )
    series = None if weight is None or np.isscalar(weight) else as_series(weight, "sample_weight")
    origin = origin_of(Marks.of(data), data.class_weight, target, series, notices(schema, data))
    return Training(schema, labels, data, origin)


def unmerged(
    schema: Schema, labels: Labels, X: Any, y: Any, sample_weight: Any
) -> tuple[Data, np.ndarray]:
    """The rows of positive weight in the user's own order, and which those are."""
    x, target = schema.encode(as_table(X), warn=False), as_series(y, "y")
    check_length(len(x), len(target), "y")
    weight = as_weights(sample_weight, len(x))
    kept = weight > 0
    return Data(
        x[kept], labels.encode(target[kept]), weight[kept], schema.n_levels, len(labels.values)
    ), kept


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
