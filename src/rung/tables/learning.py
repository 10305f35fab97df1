"""What a column of a training table holds: numbers, dates or categories."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api import types

from rung.errors import RungError, listed
from rung.tables import no_answers, numerals
from rung.tables.column import Column
from rung.tables.spellings import TRUTHS, without_point_zero
from rung.tables.text import key
from rung.tables.values import (
    Quantities,
    as_labels_by,
    days_in,
    factorized,
    holds_numbers,
    holds_times,
    is_gap,
    numbers_in,
    texts_of,
)
from rung.tables.written import Written

_ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d")
_PROBE = 30
# Among so few values, 1.1 beside 1.10 shows that they are names, such as versions.
_FEW_VALUES = 20


def learn_column(
    name: str, values: pd.Series, written: Written, as_labels: bool = False, whole: bool = True
) -> Column:
    """Text is read as a file's would be, unless it is taken `as_labels` or is categorical.

    In rows that are not the `whole` table, text that leaves any doubt stays labels for now.
    """
    if types.is_complex_dtype(values):
        raise RungError(f"Complex data not supported: column {name!r}. Give real numbers.")
    gaps = values.isna()
    if gaps.all():
        return Column(name, "empty", written=written)
    column = Column(name, "category", written=written, complete=not gaps.any())
    if getattr(values.dtype, "ordered", False):
        return _scale(column, values, as_labels)
    inferred = types.infer_dtype(values[~gaps]) if values.dtype == object else ""
    if values.dtype.kind == "M" or inferred in ("date", "datetime"):
        column = replace(column, kind="date")
    elif holds_times(values):
        column = replace(column, kind="number", written=replace(written, unit="duration"))
    elif values.dtype != "category" and holds_numbers(values):
        column = replace(column, kind="number")
    else:
        codes, texts = factorized(values, name)
        is_unsure = not whole and len(texts) <= _FEW_VALUES
        if as_labels or is_unsure or values.dtype == "category" or written.codes:
            return _with_categories(column, texts)
        try:
            return of_texts(column, texts, np.bincount(codes[codes >= 0]))
        except RungError:
            if whole:
                raise
            return _with_categories(column, texts)
    return _with_span(column, column.quantities(values))


def of_texts(column: Column, texts: list[str], counts: np.ndarray) -> Column:
    """`column`, as the kind that its distinct `texts` show. `counts` has the rows of each."""
    given = np.array([not is_gap(text) for text in texts])
    found = _quantities(column, texts, [t.strip() for t, g in zip(texts, given, strict=True) if g])
    if found is not None and not found[1].unread.any():
        quantities, (values, _, written) = found
        if quantities.kind == "number" and (longer := _with_another_zero(texts)):
            raise RungError(
                f"Column {column.name!r} has both {listed([longer[:-1], longer])}, which as "
                "numbers would become one. If they are one, spell them alike. If they are codes, "
                f"say so with {as_labels_by()}."
            )
        complete = column.complete and bool(given.all())
        return _with_span(replace(quantities, written=written, complete=complete), values)
    if found and numerals.are_mistakes(found[1].unread[given], counts[given]):
        words = [text for text, unread in zip(texts, found[1].unread, strict=True) if unread]
        raise RungError(
            f"Column {column.name!r} has {listed(words, 5)} among {found[0].kind}s that are held "
            "as text. Correct those, or make them missing. If all its values are labels, "
            f"say so with {as_labels_by()}."
        )
    known = set(texts)
    texts = [t for t in texts if (bare := without_point_zero(t)) == t or bare not in known]
    return _with_categories(column, texts)


def may_be_quantities(texts: list[str], counts: np.ndarray) -> bool:
    """Whether a fit would take a column with these distinct texts for anything but labels."""
    try:
        some_digits = re.search(r"\d", "".join(texts[:_PROBE]))
        return (
            bool(some_digits) and of_texts(Column("", "category"), texts, counts).kind != "category"
        )
    except RungError:
        return True


def _quantities(
    column: Column, texts: list[str], given: list[str]
) -> tuple[Column, Quantities] | None:
    """The texts as dates or numbers, unless those that are `given`, and no gaps, are labels."""
    column, some = replace(column, categories=()), given[:_PROBE]
    if any(map(_ISO_DATE.match, some)):
        dates = [text if _ISO_DATE.match(text) or is_gap(text) else "x" for text in texts]
        return replace(column, kind="date"), days_in(pd.Series(dates), column.written)
    if not any(re.search(r"\d", text) or text.lower() in TRUTHS for text in some):
        return None
    if numerals.are_codes(given) or numerals.are_grades(given) or numerals.are_lists(given):
        return None
    if len(given) <= _FEW_VALUES and _with_another_zero(given):
        return None
    if numbers_in(some, column.name, replace(column.written, decimal=".")).unread.all():
        return None
    return replace(column, kind="number"), numbers_in(texts, column.name, column.written)


def _with_another_zero(texts: list[str]) -> str | None:
    """Such as 1.10, if 1.1 is there too."""
    known = set(texts)
    return next((t for t in texts if t[-1:] == "0" and t[:-1] in known and "." in t[:-2]), None)


def _with_categories(column: Column, texts: Sequence[str]) -> Column:
    """The first is the reference: by its code if a file gave it one, and else by the alphabet."""
    labels = sorted((label for _, label in column.written.codes), key=no_answers.is_no_answer)
    place = {label: at for at, label in enumerate(labels)}
    ordered = sorted(set(texts), key=lambda text: (place.get(text, len(place)), text))
    return replace(column, categories=tuple(ordered))


def _scale(column: Column, values: pd.Series, as_declared: bool) -> Column:
    """A label for no answer at an end of the scale is no step of it, and marks a gap."""
    declared = list(dict.fromkeys(texts_of(values.cat.categories)))
    # The labels of a file's codes have been judged already.
    gaps = [] if as_declared or column.written.codes else no_answers.at_the_ends(declared)
    missing = (*column.written.missing, *map(key, gaps))
    return replace(
        column,
        categories=tuple(label for label in declared if label not in gaps),
        ordered=True,
        written=replace(column.written, missing=missing),
        complete=column.complete and not values.isin(gaps).any(),
    )


def _with_span(column: Column, values: np.ndarray) -> Column:
    # The user may have changed a column since it was read, and put a missing mark to use.
    if column.kind == "number" and np.isin(values, column.written.missing_numbers).any():
        column = replace(column, written=replace(column.written, missing=()))
    values = values[np.isfinite(values)]
    return (
        replace(column, span=(float(values.min()), float(values.max()))) if len(values) else column
    )
