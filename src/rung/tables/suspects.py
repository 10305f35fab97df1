"""Notices about a training table, such as columns that give the label away. None stops a fit."""

from collections.abc import Sequence
from itertools import chain, takewhile
from typing import Any

import numpy as np
import pandas as pd

from rung.core.data import FEWEST_HOLDERS, Data, row_hashes
from rung.core.features import Limits, learn_limits
from rung.errors import listed
from rung.tables import no_answers
from rung.tables.column import Column
from rung.tables.frames import Table
from rung.tables.labels import Labels
from rung.tables.personal import NAMED_LIKE_AN_ID
from rung.tables.schema import Schema

_MOST_ROWS = 5000
_FEWEST_ROWS = 20
_MOST_CODES = 10


def notices(schema: Schema, labels: Labels, data: Data, unweighted: Data) -> tuple[str, ...]:
    """`unweighted` counts each of the user's rows once."""
    found = [
        f"{text}: {listed(names)}." for text, names in _useless(schema, data.x).items() if names
    ]
    if data.x.shape[1] > data.cases.sum():
        found.append(
            f"There are more columns ({data.x.shape[1]:,}) than rows ({data.cases.sum():,.0f}), "
            "so the prior matters: expect wide intervals."
        )
    extreme = extreme_values(schema, data.x, learn_limits(data))
    return (*found, *unseen_levels(labels), *extreme, *suspects(schema, unweighted))


def unseen_levels(labels: Labels) -> tuple[str, ...]:
    unseen = [label for label, seen in zip(labels.values, labels.seen, strict=True) if not seen]
    if not unseen:
        return ()
    return (
        f"Some declared levels never occur: {listed(unseen)}. Nothing can be learnt of them, so "
        "they get only a small probability. Check their spelling.",
    )


def unanswered_labels(labels: Labels, target: object) -> tuple[str, ...]:
    """Those that seem to stand for no answer, and so have no place among ranks."""
    if not labels.ordered:
        return ()
    seen = [label for label, seen in zip(labels.values, labels.seen, strict=True) if seen]
    if isinstance(seen[0], str):
        # In the middle of a scale, "don't know" was put there on purpose.
        ends = (takewhile(no_answers.is_no_answer, way) for way in (seen, reversed(seen)))
        marks: list[Any] = list(dict.fromkeys(chain(*ends)))
    else:
        marks = no_answers.likely_codes(np.array(seen, dtype=float))
    return (no_answers.notice(target if isinstance(target, str) else "y", marks),) if marks else ()


def extreme_values(schema: Schema, x: np.ndarray, limits: Sequence[Limits]) -> tuple[str, ...]:
    """Values far from the rest, and codes for no answer, which may be too common to be that."""
    found = []
    for column, values, (low, high) in zip(schema.columns, x.T, limits, strict=True):
        codes = no_answers.likely_codes(values) if column.kind == "number" else []
        if any(low <= code <= high for code in codes):
            found.append(no_answers.notice(column.name, codes))
        if np.isinf([low, high]).all():
            continue
        extreme, counts = np.unique(values[(values < low) | (values > high)], return_counts=True)
        # The notice is saved, so it names only the ends of the range and values that many have.
        shown = extreme[(counts >= FEWEST_HOLDERS) | np.isin(extreme, column.span)]
        shown = shown[np.argsort(-np.abs(shown), kind="stable")[:5]]
        named = ", ".join(map(column.in_words, shown))
        more = f" and {len(extreme) - len(shown):,} more" * (len(extreme) > len(shown))
        usual = np.clip(column.span, low, high)
        found.append(
            f"Column {column.name!r} has extreme values: {named}{more}, where the rest run from "
            f"{' to '.join(map(column.in_words, usual))}. MARS and OrdinalRegression take them "
            "as they are, and the other models as the nearer end of that range. If they are "
            "mistakes or codes, correct them, or mark them "
            f"as missing ({no_answers.flags(column.name, codes) or '--missing'})."
        )
    return tuple(found)


def numbers_held_as_text(schema: Schema, table: Table) -> tuple[str, ...]:
    """A column typed as a category is believed, and so are a few whole numbers, as codes."""
    names = []
    for column, values in zip(schema.columns, table.columns, strict=True):
        if column.kind == "category" and values.dtype != "category":
            numbers = pd.to_numeric(pd.Series(column.categories), errors="coerce").astype(float)
            numbers = numbers[np.isfinite(numbers)]
            varied = len(numbers) > _MOST_CODES or (numbers % 1).any()
            if varied and len(numbers) >= 0.8 * len(column.categories):
                names.append(column.name)
    if not names:
        return ()
    return (
        f"Columns that hold numbers as text are taken as unordered categories, or left out if "
        f"nearly all differ: {listed(names)}. "
        'Convert them with pandas.to_numeric or, if they are codes, with astype("category").',
    )


def suspects(schema: Schema, data: Data) -> tuple[str, ...]:
    """The notices that a sample of the rows is enough for. Its weights must count rows."""
    found = []
    rows = slice(None, None, -(-len(data.y) // _MOST_ROWS))
    y, weight = data.y[rows], data.weight[rows]
    for column, values in zip(schema.columns, data.x[rows].T, strict=True):
        if weight.sum() < _FEWEST_ROWS:
            break
        if column.grouping:
            continue
        if _gives_away(column, values, y, weight):
            found.append(
                f"Column {column.name!r} gives the target away: it sorts the rows into their "
                "labels almost perfectly. Unless it is known before the label is, drop it."
            )
        elif _is_identifier(column, values, weight):
            found.append(
                f"Column {column.name!r} looks like an identifier, which says nothing about new "
                "cases, and a model file would hold its values. Drop it or, if it marks repeated "
                "measures, use it as the group."
            )
    return tuple(found)


def _is_identifier(column: Column, values: np.ndarray, weight: np.ndarray) -> bool:
    distinct = np.unique(values[~np.isnan(values)])
    if column.kind == "date" or len(distinct) < _FEWEST_ROWS or (distinct % 1).any():
        return False
    unique = len(distinct) >= 0.9 * weight.sum()
    numbered = column.kind == "category" or np.ptp(distinct) < 1.05 * len(distinct)
    return bool(NAMED_LIKE_AN_ID.fullmatch(column.name) or (unique and numbered))


def _gives_away(column: Column, values: np.ndarray, y: np.ndarray, weight: np.ndarray) -> bool:
    """Whether the column's nearest value predicts a row's label with hardly a mistake."""
    distinct, which = np.unique(values, return_inverse=True)
    n_classes = y.max() + 1
    counts = np.bincount(which * n_classes + y, weight, len(distinct) * n_classes).reshape(
        -1, n_classes
    )
    wrong = weight.sum() - counts.max(axis=1).sum()
    if column.kind == "category":
        wrong += np.sum(counts.sum(axis=1) <= 1)
    else:
        wrong += np.count_nonzero(np.diff(counts.argmax(axis=1))) + 1 - len(np.unique(y))
    guessing = weight.sum() - counts.sum(axis=0).max()
    return bool(guessing >= 10 and wrong <= 0.02 * guessing)


def _useless(schema: Schema, x: np.ndarray) -> dict[str, list[str]]:
    sample = x[:: max(1, len(x) // 200)]
    empty, constant, repeated = [], [], []
    earlier: dict[int, list[int]] = {}
    for i, (name, key) in enumerate(zip(schema.names, row_hashes(sample.T), strict=True)):
        alike = earlier.setdefault(int(key), [])
        if np.isnan(sample[:, i]).all() and np.isnan(x[:, i]).all():
            empty += [name] * (not schema.columns[i].left_out)
        elif (sample[:, i] == x[0, i]).all() and (x[:, i] == x[0, i]).all():
            constant.append(name)
        elif any(np.array_equal(x[:, i], x[:, j], equal_nan=True) for j in alike):
            repeated.append(name)
        else:
            alike.append(i)
    return {
        "Columns with no values are ignored": empty,
        "Columns with a single value are ignored": constant,
        "Columns that repeat an earlier one share its effect": repeated,
    }
