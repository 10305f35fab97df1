"""From what the user passes to `fit`, to checked arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.core.data import Data, merged, row_hashes
from rung.core.errors import RungError, listed
from rung.tables.frames import as_series, as_table
from rung.tables.labels import Labels, Order, learn_labels
from rung.tables.schema import Schema, learn_schema

# Beyond these totals, weights cannot be counts of rows and single precision loses them.
_WEIGHT_RANGE = (1e-6, 1e12)


@dataclass(frozen=True)
class Training:
    schema: Schema
    labels: Labels
    data: Data
    notices: tuple[str, ...]


def encode_training(x: Any, y: Any, weight: Any, order: Order, ordered: bool) -> Training:
    if y is None:
        raise RungError("fit requires y to be passed, but the target y is None.")
    table, target = as_table(x), as_series(y, "y")
    check_length(table.n_rows, len(target), "y")
    if table.n_rows == 0:
        raise RungError("The table has 0 rows. Give rows of at least two classes.")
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
    return Training(schema, labels, data, _notices(schema, data))


def check_length(n_rows: int, length: int, what: str) -> None:
    if length != n_rows:
        raise RungError(
            f"X has {n_rows:,} rows but {what} has {length:,}: inconsistent numbers of samples. "
            "Give one value for each row."
        )


def as_weights(weight: Any, n_rows: int) -> np.ndarray:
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
    if not values.any():
        raise RungError("Every weight is zero. Give a positive weight to at least two classes.")
    if not _WEIGHT_RANGE[0] <= values.max() <= _WEIGHT_RANGE[1] / n_rows:
        raise RungError(
            f"The largest weight is {values.max():g}. Weights are counts of rows: "
            "rescale them to add up to the number of observations."
        )
    return values


def _notices(schema: Schema, data: Data) -> tuple[str, ...]:
    """Columns that cannot help. None of them stops a fit."""
    x = data.x
    sample = x[:: max(1, len(x) // 200)]
    empty, constant, repeated = [], [], []
    earlier: dict[int, list[int]] = {}
    for i, (name, key) in enumerate(zip(schema.names, row_hashes(sample.T), strict=True)):
        alike = earlier.setdefault(int(key), [])
        if np.isnan(sample[:, i]).all() and np.isnan(x[:, i]).all():
            empty.append(name)
        elif (sample[:, i] == x[0, i]).all() and (x[:, i] == x[0, i]).all():
            constant.append(name)
        elif any(np.array_equal(x[:, i], x[:, j], equal_nan=True) for j in alike):
            repeated.append(name)
        else:
            alike.append(i)
    found = {
        "Columns with no values are ignored": empty,
        "Columns with a single value are ignored": constant,
        "Columns that repeat an earlier one share its effect": repeated,
    }
    notices = [f"{text}: {listed(names)}." for text, names in found.items() if names]
    if x.shape[1] > data.weight.sum():
        notices.append(
            f"There are more columns ({x.shape[1]:,}) than rows ({data.weight.sum():,.0f}), "
            "so the prior matters: expect wide intervals."
        )
    return tuple(notices)
