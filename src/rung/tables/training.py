"""From what the user passes to `fit`, to checked arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rung.core.data import Data, merged
from rung.errors import RungError, cure, listed
from rung.runtime import memory
from rung.tables import studies
from rung.tables.frames import Table, as_series, as_table, check_length, factorized, holds_numbers
from rung.tables.labels import Labels, Order, learn_labels
from rung.tables.origin import Origin, RowHashes, origin_of
from rung.tables.personal import NO_FORMULA, FormulaColumns, screened_rows
from rung.tables.schema import Schema, learn_schema
from rung.tables.spellings import clashing, without_point_zero
from rung.tables.studies import NO_STUDY, Ends, StudyColumns
from rung.tables.suspects import guesses, notices, unanswered_labels
from rung.tables.weights import (
    Weighting,
    WeightKind,
    WeightTotals,
    as_sampling_weights,
    as_weights,
    lists_frequencies,
    taken_as_sampling,
)


@dataclass(frozen=True)
class Training:
    """If it `is_sample`, `data` has only some rows of a larger table, weighted to stand for it."""

    schema: Schema
    labels: Labels
    data: Data
    origin: Origin
    is_sample: bool = False


@dataclass(frozen=True)
class GivenRows:
    """`data` has the user's rows in the user's order, less those of weight 0.

    `kept` says which rows those are. `doubts` are notices about what the weights, and any
    columns learnt from these rows, were taken as.
    """

    data: Data
    kept: np.ndarray
    weighting: WeightKind = None
    doubts: tuple[str, ...] = ()


def encode_training(
    X: Any,
    y: Any,
    weight: Any,
    order: Order,
    ordered: bool,
    groups: Any = None,
    weighting: Weighting = "auto",
    asked: FormulaColumns = NO_FORMULA,
    study: StudyColumns | None = None,
) -> Training:
    """Encodes the table, merges its equal rows, and gathers the notices about it."""
    target = _target(y)
    schema, labels, rows = learn_rows(
        X, target, weight, order, ordered, groups, weighting, asked, study
    )
    columns = (replace(each, grouping=each.name in asked.only_groups) for each in schema.columns)
    schema = replace(schema, columns=tuple(columns))
    kind = rows.weighting
    n_rows = len(rows.data.y)
    found = rows.doubts
    data = rows.data.merged()
    plain = data if weight is None and groups is None else _unweighted(rows.data)
    del rows  # Its copy of the table is not needed again.
    found += notices(schema, labels, data, plain)
    found += unanswered_labels(labels, target.name) + studies.notices(labels, data, target.name)
    series = None if weight is None or np.isscalar(weight) else as_series(weight, "sample_weight")
    origin = origin_of(RowHashes.of(data), data.class_weight, target, series, found, kind, n_rows)
    origin = origin.with_repeats_of(plain)
    if data.group is not None:
        origin = origin.in_groups(as_series(groups, "groups"), len(np.unique(data.group)))
    if study is not None:
        origin = origin.of_study(study.strata, study.upper, studies.n_in_ranges(data))
    return Training(schema, labels, data, origin)


def learn_rows(
    X: Any,
    y: Any,
    weight: Any,
    order: Order,
    ordered: bool,
    groups: Any = None,
    weighting: Weighting = "auto",
    asked: FormulaColumns = NO_FORMULA,
    study: StudyColumns | None = None,
) -> tuple[Schema, Labels, GivenRows]:
    """Learns the columns and the labels from a table, and encodes it by them.

    Only the outcome of a `study` may be continuous.
    """
    target = _target(y)
    table = as_table(X)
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
    if study is None:
        labels = learn_labels(target[kept], order, ordered)
    else:
        ends = Ends.of(target, study.upper, kept)
        labels = ends.learn_labels(weights[kept], order, study.is_measured)
    schema = learn_schema(table, kept)
    x = schema.encode(table, quiet=True)
    rows = given_rows(schema, labels, x, target, weight, groups, weighting, study or NO_STUDY)
    found, data = screened_rows(schema, rows.data, asked)
    doubts = rows.doubts + guesses(schema, table) + found.notices
    return found.schema, labels, replace(rows, data=data, doubts=doubts)


def given_rows(
    schema: Schema,
    labels: Labels,
    x: np.ndarray,
    y: Any,
    weight: Any,
    groups: Any = None,
    weighting: Weighting = "auto",
    study: StudyColumns = NO_STUDY,
) -> GivenRows:
    """Adds the user's labels, weights and groups to `x`, the rows as `schema` encodes them."""
    target = as_series(y, "y")
    check_length(len(x), len(target), "y")
    weights = as_weights(weight, len(x))
    kept = weights > 0
    codes, ranges, bounds = Ends.of(target, study.upper, kept).encoded(labels)
    data = schema.data(x if kept.all() else x[kept], codes, weights[kept], len(labels.values))
    data = replace(data, ranges=ranges, bounds=bounds)
    if study.strata is not None:
        _check_weights_for_strata(weight, weighting)
        weighting = "sampling"
    kind: WeightKind = None
    found: tuple[str, ...] = ()
    if weight is not None and len(x):
        kind = WeightTotals.of(data.weight).kind(weighting, getattr(weight, "name", None))
        if kind is None:
            kind = "counts" if lists_frequencies(_unweighted(data)) else "sampling"
            found = (taken_as_sampling(),) * (kind == "sampling" and not np.isscalar(weight))
        if kind == "sampling":
            scaled = as_sampling_weights(data.weight)
            # Equal sampling weights are no weights at all.
            data = replace(data, weight=scaled, sampling=bool((scaled != 1).any()))
    if study.strata is not None:
        stratum = _group_codes(study.strata, kept, "strata")
        unit = np.arange(len(x)) if groups is None else _group_codes(groups, kept)
        known = (stratum >= 0) & (unit >= 0)
        data = studies.in_strata(data, stratum[known], unit[known], kept[known])
    elif groups is not None:
        group = np.unique(_group_codes(groups, kept)[kept], return_inverse=True)[1]
        if (np.bincount(group, data.cases) > 1).any():
            data = replace(data, group=group)
    return GivenRows(data, kept, kind, found)


def _check_weights_for_strata(weight: Any, weighting: Weighting) -> None:
    if weight is None or weighting == "counts":
        raise RungError(
            "Strata are those of a survey, and need its sampling weights"
            f"{', which are not counts' * (weighting == 'counts')}. Give them as "
            f"{cure('sample_weight', '--weight COLUMN')}. To adjust for a trial's strata, make "
            "them a term of the formula instead."
        )


def weighting_of_whole(table: Table, y: Any, weight: Any, weighting: Weighting) -> Weighting:
    """Chooses counts if the whole table lists frequencies, which a formula's columns may hide."""
    if weighting != "auto" or weight is None:
        return weighting
    target = _target(y)
    weights = as_weights(weight, table.n_rows)
    check_length(table.n_rows, len(target), "y")
    kept = weights > 0
    own = [getattr(each, "name", None) for each in (y, weight)]
    if not kept.any() or WeightTotals.of(weights[kept]).kind(weighting, own[1]) is not None:
        return weighting
    inputs = [c for n, c in zip(table.names_or_places, table.columns, strict=True) if n not in own]
    codes = np.column_stack([pd.factorize(each.astype(str))[0][kept] for each in (target, *inputs)])
    x = codes[:, 1:].astype(float)
    labels = np.unique(codes[:, 0], return_inverse=True)[1]
    rows = merged(x, labels, np.ones(len(x)), np.zeros(x.shape[1], int), labels.max() + 1)
    return "counts" if lists_frequencies(rows) else weighting


def _unweighted(rows: Data) -> Data:
    """The user's rows, each counted once, and merged."""
    return replace(
        rows, weight=np.ones(len(rows.y)), sampling=False, group=None, strata=None
    ).merged()


def _target(y: Any) -> pd.Series:
    if y is None:
        raise RungError("fit requires y to be passed, but the target y is None.")
    return as_series(y, "y")


def _group_codes(groups: Any, kept: np.ndarray, what: str = "groups") -> np.ndarray:
    """Of all rows. One that is not `kept` may have none, and then gets -1."""
    one = "group" if what == "groups" else "stratum"
    if isinstance(groups, str):
        raise RungError(f"{what} takes a value for each row, not a name. Give X[{groups!r}].")
    names = as_series(groups, what)
    check_length(len(kept), len(names), what)
    if names[kept].isna().any():
        raise RungError(f"Some rows have no {one}. Give each a {one}, if only one of its own.")
    codes, texts = factorized(names, what)
    if names.dtype != "category":
        texts = list(map(without_point_zero, texts))
        used = {texts[code] for code in np.unique(codes[kept])}
        if not holds_numbers(names) and (alike := clashing(used)):
            raise RungError(
                f"The {what} {listed(sorted(alike), 3)} may be one {one}, written in several ways. "
                "If so, spell them alike. If not, keep them apart with "
                f"""{cure(f'{what}.astype("category")', f"--text {names.name!r}")}."""
            )
    return np.append(pd.factorize(np.array(texts, dtype=object), sort=True)[0], -1)[codes]
