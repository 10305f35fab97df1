"""What a formula's factor becomes on the training rows: its levels, knots and constants."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from rung.core.data import Data, blocks, weighted_moments, weighted_quantiles
from rung.errors import RungError, no_such
from rung.formulas.factors import Factor
from rung.models.regression.design import Step, Variable
from rung.tables.column import RARE, Column
from rung.tables.schema import Schema
from rung.tables.spellings import spelt_as
from rung.tables.text import as_text

MOST_COLUMNS = 500
_NONE = np.zeros(0)


class Learnt(NamedTuple):
    """A variable with a name for each of its columns. The first of "levels" is the reference."""

    variable: Variable
    names: list[str]

    @property
    def has_levels(self) -> bool:
        return self.variable.basis == "levels"


def learn_variable(factor: Factor, schema: Schema, data: Data) -> Learnt:
    source = schema.names.index(factor.column)
    column = schema.columns[source]
    if column.kind == "category" and factor.needs_numbers:
        raise RungError(
            f"{factor.name} needs numbers, but column {column.name!r} holds categories "
            f"({column.summary()}). Name the column alone, or give it numbers."
        )
    plain = Variable(factor.name, source, (), "powers", np.ones(1), np.zeros(1))
    if factor.shape == "missing":
        return Learnt(replace(plain, basis="missing", points=_NONE), [factor.name])
    if column.kind == "category" or factor.shape == "levels":
        variable, labels = _levels(plain, column, factor.reference, data.x[:, source])
    else:
        variable, labels = _curve(plain, factor, column, data)
    variable = replace(variable, fill=np.zeros(len(labels)))
    names = [f"{factor.name}[{label}]" if label else factor.name for label in labels]
    return Learnt(replace(variable, fill=_means(variable, data)), names)


def level_name(column: Column, value: float) -> str:
    """Of a level or a group, as it is encoded."""
    if np.isnan(value):
        return "(missing)"
    if column.kind == "category":
        return column.categories[int(value)]
    return column.in_words(value) if column.kind == "date" else as_text(value)


def levels_in_order(column: Column, values: np.ndarray) -> np.ndarray:
    """The distinct encoded values, with NaN last. Categories that are numbers go by size."""
    levels = np.unique(values)
    known = levels[~np.isnan(levels)]
    if column.kind == "category" and not column.ordered:
        texts = [column.categories[int(code)] for code in known]
        numbers = pd.to_numeric(["inf" if t == RARE else t for t in texts], errors="coerce")
        if not np.isnan(numbers).any():
            known[:] = known[np.argsort(numbers, kind="stable")]
    return np.append(known, levels[len(known) :])


def _levels(
    plain: Variable, column: Column, reference: str | None, values: np.ndarray
) -> tuple[Variable, list[str]]:
    levels = levels_in_order(column, values)
    if len(levels) > MOST_COLUMNS:
        raise RungError(
            f"Column {column.name!r} has {len(levels):,} categories, too many for an effect each. "
            f"Make them groups, with (1 | `{column.name}`), or leave the column out."
        )
    labels = [level_name(column, level) for level in levels]
    if reference is not None:
        # A fold may lack a category that the whole table has.
        known = column.categories or labels
        if (chosen := spelt_as(reference, known, f"ref= for {column.name!r}")) is None:
            raise no_such(f"level of {column.name!r} called", reference, known)
        order = sorted(range(len(labels)), key=lambda place: labels[place] != chosen)
        levels, labels = levels[order], [labels[place] for place in order]
    return replace(plain, basis="levels", points=levels), [label or '""' for label in labels]


def _curve(
    plain: Variable, factor: Factor, column: Column, data: Data
) -> tuple[Variable, list[str]]:
    known = ~np.isnan(data.x[:, plain.source])
    if not known.any():
        return plain, [""]
    x, weight, variable = (
        data.x[known, plain.source, None],
        data.weight[known],
        replace(plain, source=0),
    )
    standardising = (Step("center"), Step("scale")) if factor.shape == "powers" else ()
    for step in factor.steps + standardising:
        if step.operation in ("center", "scale"):
            mean, sd = weighted_moments(variable.values(x), weight)
            step = (
                Step("add", -mean)
                if step.operation == "center"
                else Step("multiply", 1 / (sd or 1))
            )
        variable = replace(variable, steps=(*variable.steps, step))
    values, variable = variable.values(x), replace(variable, source=plain.source)
    numbered = [str(k + 1) for k in range(factor.size)]
    if factor.shape == "powers":
        return replace(variable, points=np.arange(1.0, factor.size + 1)), [
            f"z^{k}" for k in numbered
        ]
    if factor.shape == "plain" or values.min() == values.max():
        return variable, [""]
    n_knots = factor.size + (1 if factor.shape == "natural" else -1)
    inner = weighted_quantiles(values, weight, np.linspace(0, 1, n_knots)[1:-1])
    knots = np.unique([values.min(), *inner, values.max()])
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9 * np.ptp(knots)]
    if factor.shape == "bspline":
        return replace(variable, basis="bspline", points=knots), numbered[: len(knots) + 1]
    in_words = "{:.6g}".format if factor.steps else column.in_words
    labels = [f"{in_words(knot)} vs {in_words(knots[0])}" for knot in knots[1:]]
    return replace(variable, basis="natural", points=knots), labels


def _means(variable: Variable, data: Data) -> np.ndarray:
    """Of its columns, over the rows that have a value."""
    known = variable.basis == "levels" or ~np.isnan(data.x[:, variable.source])
    share = data.weight * known / (np.sum(data.weight * known) or 1)
    parts = blocks(len(share), len(variable.fill))
    return np.sum([share[part] @ variable(data.x[part]) for part in parts], axis=0)
