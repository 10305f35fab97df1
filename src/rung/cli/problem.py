"""From a file and the flags that describe it, to inputs, labels and weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from rung.cli.arguments import as_list, parse_costs
from rung.cli.messages import tell
from rung.core.errors import RungError, listed, no_such
from rung.tables.labels import learn_labels
from rung.tables.reading import read_table
from rung.tables.schema import as_text


@dataclass(frozen=True)
class Request:
    data: Path
    target: str
    order: str | None
    unordered: bool
    drop: list[str]
    weight: str | None
    costs: str | None
    seed: int
    group: str | None


@dataclass(frozen=True)
class Problem:
    x: pd.DataFrame
    y: pd.Series
    weight: pd.Series | None
    groups: pd.Series | None
    ordered: bool
    options: dict[str, Any]


def load_problem(request: Request) -> Problem:
    if request.order is not None and request.unordered:
        raise RungError("--order and --unordered contradict each other. Give one of them.")
    table = read_table(request.data)
    dropped = [name for names in request.drop for name in as_list(names)]
    for name in filter(None, [request.target, request.weight, request.group, *dropped]):
        if name not in table:
            raise no_such("column", name, table.columns)
    labelled = table[request.target].notna()
    if not labelled.all():
        tell(f"{(~labelled).sum():,} rows have no {request.target!r} and are left out.")
    table = table[labelled]
    y = table[request.target]
    numeric = y.dtype.kind in "iuf"
    if numeric and (y % 1 == 0).all():
        y = y.astype(int)
    ordered = request.order is not None or (numeric and not request.unordered)
    order = None if request.order is None else _order(request.order, y)
    labels = learn_labels(y, order, ordered)
    if ordered:
        tell(f"{request.target!r} is ordered: {' < '.join(map(as_text, labels.values))}.")
    else:
        tell(
            f"{request.target!r} is unordered: {listed(labels.values)}. To rank them, give --order."
        )
    options = {"costs": parse_costs(request.costs), "random_state": request.seed}
    return Problem(
        table.drop(
            columns=[*filter(None, [request.target, request.weight, request.group]), *dropped]
        ),
        y,
        table[request.weight] if request.weight else None,
        table[request.group] if request.group else None,
        ordered,
        options | ({"order": list(labels.values)} if ordered else {}),
    )


def _order(text: str, y: pd.Series) -> list[Any]:
    order: list[Any] = as_list(text)
    if y.dtype.kind in "iuf":
        try:
            order = [int(n) if n.is_integer() else n for n in map(float, order)]
        except ValueError:
            raise RungError(
                f"--order has text, but the target holds numbers: {listed(sorted(y.unique()))}."
            ) from None
    outside = [label for label in y.unique() if label not in order]
    if outside:
        raise RungError(f"--order leaves out the labels {listed(outside)}. List every label.")
    return order
