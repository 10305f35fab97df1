"""The user's prices of mistakes, as a matrix."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rung.errors import RungError, listed
from rung.tables.frames import as_table
from rung.tables.labels import Labels

# None, "absolute", "squared", a mapping from true labels, or a frame of any library.
Costs = Any

_FORMS = (
    "Give {true: price}, {true: {predicted: price}}, a frame with the true labels as rows, "
    'or for ordered labels "absolute" or "squared".'
)


def cost_matrix(costs: Costs, labels: Labels) -> np.ndarray:
    """(true code, predicted code). A mistake that is not priced costs 1, and a right answer 0."""
    ranks = np.arange(len(labels.values))
    matrix = 1.0 - np.eye(len(ranks))
    if costs is None:
        return matrix
    if labels.continuous:
        raise RungError("costs price labels, and the outcome is continuous. Leave them out.")
    if isinstance(costs, str):
        if costs not in ("absolute", "squared") or not labels.ordered:
            raise RungError(f"costs={costs!r} does not apply here. {_FORMS}")
        return np.abs(ranks[:, None] - ranks) ** (1.0 if costs == "absolute" else 2.0)
    for true, prices in as_mapping(costs).items():
        row = labels.code_of(true, "costs")
        if isinstance(prices, Mapping):
            for predicted, price in prices.items():
                column = labels.code_of(predicted, "costs")
                # A matrix may leave its diagonal blank.
                if column != row or pd.isna(price) is not True:
                    matrix[row, column] = _price(price, true)
        else:
            matrix[row, ranks != row] = _price(prices, true)
    return matrix


def as_mapping(costs: Costs) -> Mapping[Any, Any]:
    if isinstance(costs, pd.DataFrame):
        if costs.index.has_duplicates or costs.empty:
            raise RungError(
                "costs must have one row for each true label, with its prices beside it."
            )
        return {true: row.to_dict() for true, row in costs.iterrows()}
    if isinstance(costs, pd.Series):
        return costs.to_dict()
    if hasattr(costs, "columns"):  # A frame without an index has the true labels first.
        first, *others = as_table(costs).columns
        return as_mapping(pd.concat(others, axis=1).set_axis(first))
    if not isinstance(costs, Mapping):
        raise RungError(f"costs must carry its labels, so that none can be mixed up. {_FORMS}")
    return costs


def _price(price: Any, label: Any) -> float:
    if not isinstance(price, Real) or not np.isfinite(float(price)) or float(price) < 0:
        raise RungError(
            f"costs gives {listed([label])} the price {price!r}. Give a finite number, 0 or more."
        )
    return float(price)
