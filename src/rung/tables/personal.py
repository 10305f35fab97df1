"""Keeping what belongs to one person out of a model's columns, and so out of its file."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rung.core.data import FEWEST_HOLDERS, Data
from rung.errors import Doubt, listed, together
from rung.tables.schema import RARE, Column, Schema, check_categories
from rung.tables.spellings import label_key
from rung.tables.written import Written

# A column of so few categories is a list of options, but for any that is as long as a sentence.
_FEW_CATEGORIES = 10
_LONGEST_OPTION = 40
# A column is left out if rare values have this share of its cases.
_MOSTLY = 0.9
_FEWEST_NUMBERS = 20
_LONGEST_SCALE = 30
NAMED_LIKE_AN_ID = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|key|no\.?)|index|\(column 1\)|unnamed: 0)|.*[a-z]I[dD]"
)
_NUMERIC = re.compile(r"\W*\d[\d\W]*")


class FormulaColumns(NamedTuple):
    """The columns that formulas name: as `groups`, which keep every value, and as `terms`.

    Those that are `only_groups` have no effect of their own, and so may have any value in new rows.
    """

    groups: Collection[str] = ()
    terms: Collection[str] = ()
    only_groups: Collection[str] = ()


NO_FORMULA = FormulaColumns()


class ValueCounts(NamedTuple):
    """For each of a column's values: its cases, and how many cases or groups hold it."""

    cases: np.ndarray
    holders: np.ndarray


class Screened(NamedTuple):
    schema: Schema
    notices: tuple[str, ...]


def screened_rows(schema: Schema, data: Data, asked: FormulaColumns) -> tuple[Screened, Data]:
    """Screens the schema by the rows of `data`, and encodes those again for the result."""
    counts = [
        _counts(column, data, values)
        for column, values in zip(schema.columns, data.x.T, strict=True)
    ]
    found = screened(schema, counts, asked, data.group is not None)
    x = data.x
    for source, (before, after) in enumerate(
        zip(schema.columns, found.schema.columns, strict=True)
    ):
        if after.left_out or after.categories != before.categories:
            x = x.copy(order="K") if x is data.x else x
            places = {text: code for code, text in enumerate(after.categories)}
            codes = np.array([places.get(text, len(places) - 1) for text in before.categories])
            known = ~np.isnan(x[:, source])
            x[known, source] = np.nan if after.left_out else codes[x[known, source].astype(int)]
    rows = found.schema.data(x, data.y, data.weight, data.n_classes)
    return found, replace(data, x=x, n_levels=rows.n_levels, n_bands=rows.n_bands)


def screened(
    schema: Schema, counts: Sequence[ValueCounts | None], asked: FormulaColumns, grouped: bool
) -> Screened:
    """With each column's rare values as one category, and identifiers and free text left out."""
    columns = [
        _screened(column, own, asked) for column, own in zip(schema.columns, counts, strict=True)
    ]
    lost = [old for old, new in zip(schema.columns, columns, strict=True) if new.left_out]
    found = without_skipped_cases(Schema(tuple(columns), schema.named, screened=True))
    said = {column.name: _notice(column, grouped) for column in lost}
    doubts = (Doubt(text.replace(repr(name), ""), name, text) for name, text in said.items())
    return Screened(found, together(doubts))


def _notice(column: Column, grouped: bool) -> str:
    """Says why a column is left out. Free text is told from identifiers by its number of words."""
    if 2 * sum(len(text.split()) > 3 for text in column.categories) > len(column.categories):
        return (
            f"Column {column.name!r} looks like free text, and is left out. To learn from its "
            "words, put a TfidfVectorizer before the model in a scikit-learn pipeline, as under "
            "“Free text” in docs/privacy.md."
        )
    start = (
        f"Column {column.name!r} looks like an identifier, and is left out: nearly all its values"
    )
    if grouped:
        return (
            f"{start} lie within one group or two, so {column.name!r} says nothing of a new group. "
            "To predict more rows of the same groups, fit without groups."
        )
    return (
        f"{start} are in only one row or two. If it marks repeated measures, use it as the group."
    )


def _counts(column: Column, data: Data, values: np.ndarray) -> ValueCounts | None:
    """Of the categories, or of the distinct numbers of a column that may be an identifier."""
    if column.kind not in ("category", "number"):
        return None
    if column.kind == "number" and not NAMED_LIKE_AN_ID.fullmatch(column.name):
        return None
    known = ~np.isnan(values)
    if column.kind == "category":
        codes = values[known].astype(int)
        size = len(column.categories)
    else:
        distinct, codes = np.unique(values[known], return_inverse=True)
        if (size := len(distinct)) < _FEWEST_NUMBERS or (distinct % 1).any():
            return None
    rows = replace(data, x=data.x[:, :0]).take(known)
    return ValueCounts(np.bincount(codes, rows.cases, size), rows.holders(codes, size))


def _screened(column: Column, counts: ValueCounts | None, asked: FormulaColumns) -> Column:
    if column.name in asked.groups:
        return check_categories(replace(column, names_groups=True))
    is_term = column.name in asked.terms
    if counts is None or (column.kind == "number" and is_term):
        return check_categories(column)
    rare = counts.holders < FEWEST_HOLDERS
    seen = counts.cases > 0
    is_many = seen.sum() > _FEW_CATEGORIES or len(rare) > _LONGEST_SCALE
    if not is_many:
        rare &= [len(text) > _LONGEST_OPTION and not column.ordered for text in column.categories]
    total = counts.cases.sum()
    if counts.cases[rare].sum() >= _MOSTLY * total:
        if is_term and counts.cases[counts.cases < FEWEST_HOLDERS].sum() < _MOSTLY * total:
            return check_categories(replace(column, names_groups=True))
        written = Written(column.written.separator)
        return Column(column.name, "empty", written=written, left_out=True)
    if column.ordered and _is_a_scale(column, rare):
        return check_categories(column)
    if column.kind == "category" and rare.any():
        kept = [t for t, r in zip(column.categories, rare, strict=True) if not r and t != RARE]
        # A fresh case is outside the list as often as a training case would be, if left out.
        outside = rare | (is_many & (counts.holders < FEWEST_HOLDERS + 1))
        share = float(counts.cases[outside].sum() / total) if seen[rare].any() else 0.0
        column = replace(
            column, categories=(*kept, *[RARE] * bool(share)), rare=share, ordered=False
        )
    if column.rare or len(column.written.codes) > _FEW_CATEGORIES:
        labels = set(column.categories)
        codes = tuple(pair for pair in column.written.codes if pair[1] in labels)
        column = replace(column, written=replace(column.written, codes=codes))
    return check_categories(column)


def _is_a_scale(column: Column, rare: np.ndarray) -> bool:
    """Stata gives any list of names an order. A long true scale is of numbers, bands or dates."""
    numbered = [bool(re.search(r"\d", text)) for text in column.categories]
    return len(rare) <= _LONGEST_SCALE or not (rare & ~np.array(numbered)).any()


def without_skipped_cases(schema: Schema) -> Schema:
    """Forgets the text of any row skipped beneath the header that may have been a person's."""
    depths = (
        depth
        for column in schema.columns
        for depth, text in enumerate(column.written.captions)
        if _could_hold(column, text)
    )
    n_rows = min(depths, default=None)
    columns = [
        replace(each, written=replace(each.written, captions=each.written.captions[:n_rows]))
        if each.lists_its_values
        else replace(each, written=replace(each.written, captions=()))
        for each in schema.columns
    ]
    return replace(schema, columns=tuple(columns))


def _could_hold(column: Column, text: str) -> bool:
    if column.kind == "category":
        return label_key(text) in map(label_key, column.categories)
    return bool(_NUMERIC.fullmatch(text))


def names_kept(schema: Schema) -> list[str]:
    """What a user should know of the names in a model file, beyond the promise."""
    found = []
    if groups := [each.name for each in schema.columns if each.grouping or each.names_groups]:
        found.append(
            f"The file holds every value of {listed(groups)}, since the formula names those "
            "groups: each with its effect, and any input of its own that some of its rows lacked. "
            "If they are people, send it only where their data may go."
        )
    unsure = [
        column.name
        for column, size in zip(schema.columns, schema.n_levels, strict=True)
        if size > _FEW_CATEGORIES and column.name not in groups
    ]
    if unsure and not schema.screened:
        found.append(
            f"This model was fitted by an earlier Rung, which kept every value of "
            f"{listed(unsure)}, however rare. The file still holds them. To be rid of them, fit "
            "it again."
        )
    return found
