"""The `monotone` option: which inputs may move the label only one way."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

from rung.core.contradictions import Contradiction, contradictions
from rung.errors import RungError, cure, listed, no_such
from rung.runtime.parallel import one_blas_thread
from rung.tables.labels import Labels
from rung.tables.schema import Schema
from rung.tables.text import as_text
from rung.tables.training import Training
from rung.tables.weights import as_sampling_weights

Monotone = Mapping[Any, int] | None


def directions_of(monotone: Any, schema: Schema, labels: Labels) -> dict[int, int]:
    """As in `Data`. An input is given by its name or its place, and 0 leaves it free."""
    if monotone is None:
        return {}
    if not isinstance(monotone, Mapping):
        raise RungError(
            f"monotone cannot be {listed([monotone])}. Give a dictionary of inputs and "
            'directions, such as {"debt": 1, "income": -1}.'
        )
    given: dict[int, int] = {}
    for key, sign in monotone.items():
        place = _place(key, schema)
        column = schema.columns[place]
        if isinstance(sign, bool) or not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise RungError(
                f"monotone gives {column.name!r} the direction {listed([sign])}. Give 1 if more of "
                "it may only raise the label, or -1 if it may only lower it."
            )
        if place in given:
            raise RungError(f"monotone names {column.name!r} twice. Name it once.")
        if sign and column.kind == "category" and not column.ordered:
            example = shlex.quote(f"{column.name}=LOWEST,...,HIGHEST")
            raise RungError(
                f"monotone names {column.name!r}, whose categories have no order. "
                + cure(
                    "Give it as numbers, or as an ordered categorical from low to high.",
                    f"List them from low to high, as in --order {example}.",
                )
            )
        given[place] = int(float(sign))
    directions = {place: sign for place, sign in sorted(given.items()) if sign}
    if directions and not labels.ordered and len(labels.values) > 2:
        raise RungError(
            f"monotone needs ordered labels, or only two, but these {len(labels.values)} have no "
            f"order. Rank them with {cure('an Ordinal model', '--order')}, or leave monotone out."
        )
    return directions


def _place(key: Any, schema: Schema) -> int:
    """A frame's own name for a column comes before a place."""
    if as_text(key) in schema.names:
        return schema.names.index(as_text(key))
    if isinstance(key, Integral) and 0 <= int(key) < len(schema.columns):
        return int(key)
    raise no_such("input for monotone called", key, schema.names)


def against_directions(monotone: Any, training: Training) -> tuple[str, ...]:
    """A notice for each declared direction that the rows plainly contradict."""
    schema, labels, data = training.schema, training.labels, training.data
    if not (directions := directions_of(monotone, schema, labels)):
        return ()
    rows = replace(data, directions=directions)
    if training.is_sample:
        rows = replace(rows, weight=as_sampling_weights(rows.weight), sampling=True)
    with one_blas_thread():
        found = contradictions(rows)
    return tuple(_in_words(each, directions[each.source], schema, labels) for each in found)


def _in_words(found: Contradiction, sign: int, schema: Schema, labels: Labels) -> str:
    column = schema.columns[found.source]
    low, high = (column.in_words(value) for value in (found.low, found.high))
    declared, seen = (listed([labels.values[end]]) for end in (-1, 0)[::sign])
    return (
        f"The data contradict monotone for {column.name!r}. More of it may only move the label "
        f"towards {declared}, but from {low} to {high} it plainly moves it towards {seen}, by "
        f"{found.size:.1f} in log odds with the other inputs held. The model keeps to the declared "
        "direction. Check the sign, and the labels' order."
    )
