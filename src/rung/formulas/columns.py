"""The part of a user's table that formulas need."""

from dataclasses import replace

import pandas as pd

from rung.formulas.terms import Formulas
from rung.tables.frames import Table
from rung.tables.personal import Asked
from rung.tables.schema import Schema
from rung.tables.values import factorized


def needed(table: Table, formulas: Formulas) -> Table:
    """Its columns that the formulas use, with the codes of groups and levels as categories.

    Columns without names all stay, since they are matched by their places.
    """
    wanted = formulas.columns if table.names is not None else set()
    labels = formulas.label_columns
    pairs = [
        (name, _as_categories(name, values) if name in labels else values)
        for name, values in zip(table.names_or_places, table.columns, strict=True)
        if name in wanted or not wanted
    ]
    names = None if table.names is None else [name for name, _ in pairs]
    return replace(table, columns=[values for _, values in pairs], names=names)


def _as_categories(name: str, values: pd.Series) -> pd.Series:
    if values.dtype == "category" or values.dtype.kind in "mM":
        return values
    codes, texts = factorized(values, name)
    return pd.Series(pd.Categorical([*texts, None])[codes], values.index)


def asked_by(*formulas: Formulas) -> Asked:
    groups = {name for each in formulas for name in each.grouping_columns}
    return Asked(groups, {name for each in formulas for name in each.columns - each.implied})


def with_groupings(schema: Schema, formulas: Formulas) -> Schema:
    """Marks the columns that only name groups, and so may have any value in new rows."""
    names = formulas.grouping_columns - {factor.column for factor in formulas.factors}
    columns = [replace(each, grouping=each.name in names) for each in schema.columns]
    return replace(schema, columns=tuple(columns))
