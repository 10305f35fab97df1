"""Notices about a training table, such as columns that give the label away. None stops a fit."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rung.core.data import FEWEST_HOLDERS, Data, row_hashes
from rung.core.features import Limits, learn_limits
from rung.errors import Doubt, cure, listed, together
from rung.tables import no_answers
from rung.tables.frames import Table, holds_numbers, holds_times
from rung.tables.labels import Labels
from rung.tables.personal import NAMED_LIKE_AN_ID
from rung.tables.quantities import as_labels_by
from rung.tables.schema import Column, Schema
from rung.tables.spellings import clashing, key

_MOST_ROWS = 5000
_FEWEST_ROWS = 20
# Such a name is worth a notice, though it is too weak a sign to leave its column out.
_MAY_BE_AN_ID = re.compile(rf"{NAMED_LIKE_AN_ID.pattern}|(?i:.*[\W_]index)")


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
    if not labels.ordered or labels.continuous:
        return ()
    seen = [label for label, seen in zip(labels.values, labels.seen, strict=True) if seen]
    marks: list[Any] = no_answers.at_the_ends(seen)
    if not isinstance(seen[0], str):
        marks = no_answers.likely_codes(np.array(seen, dtype=float))
    name = target if isinstance(target, str) else "y"
    return no_answers.notices({name: marks} if marks else {}, of_target=True)


def extreme_values(schema: Schema, x: np.ndarray, limits: Sequence[Limits]) -> tuple[str, ...]:
    """Values far from the rest, and codes for no answer, which may be too common to be that."""
    found = []
    unanswered = {}
    for column, values, (low, high) in zip(schema.columns, x.T, limits, strict=True):
        codes = no_answers.likely_codes(values) if column.kind == "number" else []
        if any(low <= code <= high for code in codes):
            unanswered[column.name] = codes
        if np.isinf([low, high]).all():
            continue
        extreme, counts = np.unique(values[(values < low) | (values > high)], return_counts=True)
        # The notice is saved, so it names only the ends of the range and values that many have.
        shown = extreme[(counts >= FEWEST_HOLDERS) | np.isin(extreme, column.span)]
        shown = shown[np.argsort(-np.abs(shown), kind="stable")[:5]]
        named = ", ".join(map(column.in_words, shown))
        more = f" and {len(extreme) - len(shown):,} more" * (len(extreme) > len(shown))
        usual = np.clip(column.span, low, high)
        marking = no_answers.as_missing({column.name: codes}) if codes else ""
        message = (
            f"Column {column.name!r} has extreme values: {named}{more}, where the rest run from "
            f"{' to '.join(map(column.in_words, usual))}. MARS and OrdinalRegression take them "
            "as they are, and the other models as the nearer end of that range. If one is a "
            "mistake or a code, correct it, or "
            f"{marking or 'mark it as missing ' + cure('(NaN)', 'with --missing')}."
        )
        found.append(Doubt("extreme", column.name, message))
    return (*no_answers.notices(unanswered), *together(found))


def guesses(schema: Schema, table: Table) -> tuple[str, ...]:
    """What was made of values that could mean something else."""
    found = []
    for column, values in zip(schema.columns, table.columns, strict=True):
        name = column.name
        marks = column.written.missing
        if column.kind == "number" and not (holds_numbers(values) or holds_times(values)):
            if values.dropna()[:1000].astype(str).str.isdigit().all():
                message = (
                    f"Column {name!r} holds whole numbers as text, and is taken as numbers. If "
                    f"they are codes, say so with {as_labels_by()}."
                )
                found.append(Doubt("digits", name, message))
        elif column.ordered and marks and values.dtype == "category":
            if gaps := [text for text in values.dropna().unique() if key(str(text)) in marks]:
                message = f"In column {name!r}, {listed(gaps)} is no step of the scale, "
                message += "and counts as missing. If it is a true step, give it another name."
                found.append(Doubt("no answer", name, message))
        elif 0 < len(column.categories) <= _FEWEST_ROWS and (alike := clashing(column.categories)):
            message = (
                f"Column {name!r} has {listed(alike, 3)}, which are kept apart. If they are one "
                "value, spell them alike."
            )
            found.append(Doubt("alike", name, message))
    return together(found)


def suspects(schema: Schema, data: Data) -> tuple[str, ...]:
    """The notices that a sample of the rows is enough for. Its weights must count rows."""
    found = []
    rows = slice(None, None, -(-len(data.y) // _MOST_ROWS))
    y = data.y[rows]
    weight = data.weight[rows]
    for column, values in zip(schema.columns, data.x[rows].T, strict=True):
        if weight.sum() < _FEWEST_ROWS:
            break
        if column.grouping:
            continue
        if _gives_away(column, values, y, weight):
            message = (
                f"Column {column.name!r} gives the target away: it sorts the rows into their "
                "labels almost perfectly. Unless it is known before the label is, drop it."
            )
            found.append(Doubt("leak", column.name, message))
        elif _is_identifier(column, values, weight):
            message = (
                f"Column {column.name!r} looks like an identifier, which says nothing about new "
                "cases, and a model file would hold its values. Drop it or, if it marks repeated "
                "measures, use it as the group."
            )
            found.append(Doubt("identifier", column.name, message))
    return together(found)


def _is_identifier(column: Column, values: np.ndarray, weight: np.ndarray) -> bool:
    distinct = np.unique(values[~np.isnan(values)])
    if column.kind == "date" or len(distinct) < _FEWEST_ROWS or (distinct % 1).any():
        return False
    unique = len(distinct) >= 0.9 * weight.sum()
    numbered = column.kind == "category" or np.ptp(distinct) < 1.05 * len(distinct)
    return bool(_MAY_BE_AN_ID.fullmatch(column.name) or (unique and numbered))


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
    empty = []
    constant = []
    repeated = []
    earlier: dict[int, list[int]] = {}
    for i, (name, digest) in enumerate(zip(schema.names, row_hashes(sample.T), strict=True)):
        alike = earlier.setdefault(int(digest), [])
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
