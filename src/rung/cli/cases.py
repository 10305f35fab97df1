"""From a file and the flags that describe it, to inputs, labels and weights."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rung.cli.arguments import check_weighting, parse_costs, parse_monotone, parse_orders
from rung.cli.messages import tell
from rung.errors import RungError, listed
from rung.fitted import Fitted
from rung.io import cells
from rung.io.cells import RawTable
from rung.io.columns import NumberParser, choose_parser
from rung.io.conventions import LineRanges, ReadOptions
from rung.io.reader import Reader
from rung.tables import no_answers
from rung.tables.labels import Labels, learn_labels
from rung.tables.periods import time_order
from rung.tables.quantities import parse_number
from rung.tables.spellings import as_text
from rung.tables.studies import NO_STUDY, Ends, StudyColumns

_NO_AND_YES = (["false", "true"], ["f", "t"], ["no", "yes"], ["n", "y"])
_BARE_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)?([.,]\d+)?")


@dataclass(frozen=True)
class Request:
    data: Path
    reading: ReadOptions
    target: str
    order: Sequence[str]
    unordered: bool
    drop: list[str]
    weight: str | None
    weighting: str | None
    group: str | None
    costs: str | None
    seed: int
    time: str | None = None
    monotone: Sequence[str] = ()
    formulas: Mapping[str, str] = field(default_factory=dict)
    by: str | None = None
    strata: str | None = None
    upper: str | None = None
    # The other options that only a regression has.
    regression: Mapping[str, Any] = field(default_factory=dict)
    is_regression: bool = False


class Columns(NamedTuple):
    """The flags that name columns of a file for a fitted model, and the kind of the weights."""

    target: str | None
    weight: str | None
    weighting: str | None
    group: str | None
    time: str | None = None
    order: Sequence[str] = ()
    by: str | None = None
    strata: str | None = None
    upper: str | None = None


@dataclass(frozen=True)
class FileCases:
    """The labelled rows of a file. The `notes` for a report account for rows and for guesses.

    `other_x` has the inputs of a second model.
    """

    x: pd.DataFrame
    y: pd.Series
    weight: pd.Series | None
    groups: pd.Series | None
    notes: list[str]
    time: pd.Series | None = None
    by: pd.Series | None = None
    other_x: pd.DataFrame | None = None
    study: StudyColumns = NO_STUDY


def load_cases(request: Request) -> tuple[FileCases, dict[str, Any]]:
    """The cases, and the estimator options that the flags set; `order` only if it is ordered."""
    check_weighting(request.weighting, request.weight)
    costs = parse_costs(request.costs)
    reader = Reader(request.data, request.reading, [request.target, *request.drop])
    raw = reader.whole()
    target = reader.names.need(request.target)
    parts = (request.weight, request.group, request.time, request.strata, request.upper)
    weight, group, time, strata, upper = (column_named(name, None, reader) for name in parts)
    dropped = [each for name in request.drop for each in reader.names.every(name)]
    others = {target, weight, group, time, strata, upper, *dropped, *reader.context.declared.index}
    inputs = [name for name in raw if name not in others]
    as_labels: list[str] = []
    if request.formulas:
        inputs, as_labels = _in_formulas(request.formulas, inputs, [group, strata])
    reader.names.check_distinct(inputs)
    if not inputs:
        raise RungError(
            f"No input columns are left beside {target!r}. Check --drop and --separator."
        )
    orders = parse_orders(request.order, reader.names, target)
    order = orders.pop(target, None)
    if order is not None and request.unordered:
        raise RungError("--order and --unordered contradict each other. Give one of them.")
    if idle := orders.keys() - {*inputs, time}:
        raise RungError(f"--order names {listed(idle)}, which is no input. Leave it out.")
    if request.unordered:
        reader.keep_no_answers(target)
    y = _read_end(reader, raw, target, order, upper and "-")
    declared = reader.declared_order(target)
    if order is None and not request.unordered and declared and y.dropna().isin(declared).all():
        order = declared
    y, high = _with_upper_ends(reader, raw, y, upper, order)
    used = raw.where(y.notna())
    scales = {
        name: _in_order(reader, used, name, orders[name]) for name in inputs if name in orders
    }
    reader.take_as_labels(as_labels)
    x = _with_categories(reader.typed(used.only(n for n in inputs if n not in scales)), reader)
    x = x.assign(**scales)[inputs] if scales else x
    study = StudyColumns(_read_groups(reader, used, strata), high)
    cases = labelled(reader, raw, x, y, weight, group, time, orders.get(time or ""))
    cases = replace(cases, by=_segments(reader, used, x, request.by), study=study)
    for part in (cases.x, cases.y, cases.weight):
        if part is not None:
            part.attrs = reader.attrs(inputs if part is cases.x else [part.name])
    ordered = order is not None or (cases.y.dtype.kind in "if" and not request.unordered)
    levels = order and _checked_order(order, cases.y)
    if ordered and request.is_regression:
        ends = Ends.of(cases.y, high, np.ones(len(cases.y), bool))
        is_measured = bool({"above", "quantiles"} & request.regression.keys())
        labels = ends.learn_labels(np.ones(len(cases.y)), levels, is_measured)
    else:
        labels = learn_labels(cases.y, levels, ordered)
    if labels.continuous:
        tell(f"{target!r} is continuous: each of its values is a level.")
    elif ordered:
        tell(f"{target!r} is ordered: {' < '.join(map(as_text, labels.values))}.")
    else:
        tell(f"{target!r} is unordered: {listed(labels.values)}. To rank the labels, give --order.")
    options: dict[str, Any] = {
        "costs": costs,
        "random_state": request.seed,
        "weighting": request.weighting or "auto",
    }
    if request.monotone:
        options["monotone"] = parse_monotone(request.monotone, inputs)
        _put_yes_above_no(cases.x, options["monotone"])
        if ordered or len(labels.values) == 2:
            tell(_in_words(options["monotone"], labels))
    if ordered:
        options["order"] = None if labels.continuous else list(labels.values)
    return cases, options


def cases_for(
    fitted: Fitted, data: Path, reading: ReadOptions, columns: Columns, other: Fitted | None = None
) -> FileCases:
    """The labelled rows of a file, as a fitted model and any `other` one read them."""
    target, weight, weighting, group, time, order, by, strata, upper = columns
    origin = fitted.origin
    reader = Reader(data, reading, schema=fitted.schema, others=origin.written)
    raw = reader.whole()
    target = column_named(target, origin.target, reader)
    if target is None:
        raise RungError(
            f"True labels are needed. Name their column in {reader.name} with --target."
        )
    each_once = weight == "1" and not reader.names.find(weight)
    weight = None if each_once else column_named(weight, origin.weight, reader)
    group = column_named(group, origin.group, reader)
    time = column_named(time, origin.time, reader)
    check_weighting(weighting, weight)
    strata = column_named(strata, origin.strata, reader)
    upper = column_named(upper, origin.upper, reader)
    labels = fitted.labels
    known = None if labels.continuous else list(map(as_text, labels.values))
    y = _read_end(reader, raw, target, known, upper and "-")
    y = y if labels.continuous else labels.as_own(y)
    unknown = y[y.notna() & ~y.isin([*labels.values, -np.inf])]
    if len(unknown) and not labels.continuous:
        raise RungError(
            f"Line {unknown.index[0]} has the label {listed(unknown[:1])}, which the model does "
            f"not know; it has {listed(fitted.labels.values)}. Correct it, mark it as missing with "
            "--missing, or fit again with it."
        )
    y, high = _with_upper_ends(reader, raw, y, upper, known)
    used, besides = raw.where(y.notna()), [target, weight, group, time, strata, upper]
    if by is not None and reader.names.need(by) not in map(reader.names.find, fitted.schema.names):
        besides.append(reader.names.need(by))
    other_x = None if other is None else reader.aside().inputs_of(other.schema, used, besides)
    x = reader.inputs_of(fitted.schema, used, besides)
    orders = parse_orders(order, reader.names, time or target)
    if orders.keys() - {time}:
        raise RungError(
            "The model has the order of its labels and inputs. Here --order is for --time."
        )
    study = StudyColumns(_read_groups(reader, used, strata), high)
    cases = labelled(reader, raw, x, y, weight, group, time, orders.get(time or ""))
    cases = replace(cases, by=_segments(reader, used, x, by), other_x=other_x, study=study)
    if each_once:
        cases = replace(cases, weight=pd.Series(1.0, cases.y.index))
    return cases


def _read_end(
    reader: Reader, raw: RawTable, name: str, known: list[str] | None, sign: str | None
) -> pd.Series:
    """As `read_labels`. Given a `sign`, a cell may be that infinity, for a range's open end."""
    if sign is None:
        return read_labels(reader, raw, name, known)
    words = raw.series(name).astype(str).str.strip().str.lower()
    is_open = words.str.fullmatch(("-" if sign == "-" else r"\+?") + "(inf|infinity|∞)", na=False)
    found = read_labels(reader, raw.where(~is_open), name, known).reindex(raw.lines)
    found = found if found.dtype.kind in "if" or not is_open.any() else found.astype(object)
    return found.mask(is_open, float(f"{sign}inf"))


def _with_upper_ends(
    reader: Reader, raw: RawTable, y: pd.Series, name: str | None, order: list[str] | None
) -> tuple[pd.Series, pd.Series | None]:
    """A row that has only an upper end is kept, and may lie anywhere below that."""
    if name is None:
        return y, None
    high = _read_end(reader, raw, name, order, "+")
    is_number = y.dtype.kind in "if" or order is None
    y = y.mask(y.isna() & high.notna(), -np.inf if is_number or not order else order[0])
    return y, high[y.notna()]


def _read_groups(reader: Reader, raw: RawTable, name: str | None) -> pd.Series | None:
    if name is None:
        return None
    reader.keep_no_answers(name)
    groups = pd.Series(reader.cells(raw, name).labels(), raw.lines, name=name)
    return groups.astype("category") if reader.is_as_written(name) else groups


def _segments(reader: Reader, raw: RawTable, x: pd.DataFrame, name: str | None) -> pd.Series | None:
    """The column of --by, which may be among the inputs `x`."""
    if name is None:
        return None
    name = reader.names.need(name)
    reader = reader.aside()
    return (
        x[name] if name in x else reader.with_declared_orders(reader.typed(raw.only([name])))[name]
    )


def _in_order(reader: Reader, raw: RawTable, name: str, order: list[str]) -> pd.Series:
    labels = pd.Series(reader.cells(raw, name, known=order).labels(order), raw.lines, name=name)
    _checked_order(order, labels.dropna())
    if not reader.context.learnt.get(name, {}).get("codes"):  # So that a fit keeps every step.
        reader.context.learn(name, codes=tuple(zip(order, order, strict=True)))
    return labels.astype(pd.CategoricalDtype(order, ordered=True))


def _put_yes_above_no(x: pd.DataFrame, names: Iterable[str]) -> None:
    """Such a column needs no --order."""
    for name in names:
        if x[name].dtype == "category" or x[name].dtype.kind == "O":
            words = sorted(x[name].dropna().unique(), key=lambda word: str(word).casefold())
            if [str(word).casefold() for word in words] in _NO_AND_YES:
                x[name] = x[name].astype(object).astype(pd.CategoricalDtype(words, ordered=True))


def _in_words(monotone: Mapping[str, int], labels: Labels) -> str:
    """Says which end is up, since a sign is easily given the wrong way round."""
    ends = {way: listed([labels.values[end]]) for way, end in ((1, -1), (-1, 0))}
    names = {way: [name for name in monotone if monotone[name] == way] for way in ends}
    return " ".join(
        f"More of {listed(names[way])} may only move the label towards {end}."
        for way, end in ends.items()
        if names[way]
    )


def _in_formulas(
    given: Mapping[str, str], inputs: list[str], of_design: list[str | None]
) -> tuple[list[str], list[str]]:
    """The columns that the formulas use, and those of them that are read as labels.

    Those `of_design`, which are the groups and the strata, are inputs only if they are named.
    """
    from rung.formulas.terms import Texts  # Only now, since `rung predict` does not need it.

    columns = [*inputs, *filter(None, of_design)]
    formulas = Texts(**given).read(columns)
    used = (formulas.columns - (formulas.implied & {*of_design})) | formulas.removed
    return [name for name in columns if name in used] or inputs, sorted(formulas.label_columns)


def read_labels(reader: Reader, raw: RawTable, name: str, known: list[str] | None) -> pd.Series:
    """Labels as numbers if they are, else as text in the `known` spellings. Gaps stay gaps."""
    column = reader.cells(raw, name, known=known or ())
    as_numbers = known and all(_BARE_NUMBER.fullmatch(label) for label in known)
    as_numbers = as_numbers and not set(known or ()) <= set(column.code_labels.values())
    graded = any(str(value).endswith("-") and cells.is_number(value) for value in column.values)
    if reader.is_as_written(column.name) or graded or (known and not as_numbers):
        return pd.Series(column.labels(known or ()), raw.lines, name=name)
    kind = NumberParser(column) if as_numbers and column.code_labels else choose_parser(column)
    if not isinstance(kind, NumberParser):
        return pd.Series(column.labels(known or ()), raw.lines, name=name)
    kind.record_evidence()
    return pd.Series(kind.values(), raw.lines, name=name)


def column_named(given: str | None, remembered: str | None, reader: Reader) -> str | None:
    """The column that the user names, or else the one that played this part in fitting, if any."""
    if given is not None:
        return reader.names.need(given)
    return remembered and reader.names.find(remembered)


def true_labels(labels: Labels, reader: Reader, raw: RawTable, name: str) -> pd.Series:
    """The model's own labels where the file's match them, whatever their type there."""
    known = None if labels.continuous else list(map(as_text, labels.values))
    return labels.as_own(read_labels(reader, raw, name, known))


def labelled(
    reader: Reader,
    raw: RawTable,
    x: pd.DataFrame,
    y: pd.Series,
    weight: str | None,
    group: str | None,
    time: str | None,
    periods: list[str] | None,
) -> FileCases:
    """Keeps the rows that have a label, as `x` already does, and says so.

    `periods` are the values of `time` from first to last, if the user has listed them.
    """
    lines = y.index[y.isna()]
    if len(lines) == len(y):
        raise RungError(f"Column {y.name!r} has no labels. Choose another target.")
    used = raw.where(y.notna())
    y = y.dropna()
    y = (
        y.astype(np.int64)
        if y.dtype.kind == "f" and (y % 1 == 0).all() and y.abs().max() < 2**53
        else y
    )
    account = f"{len(raw):,} rows were read from {Path(reader.name).name}"
    if len(lines):
        account += f": {len(y):,} are used, and {len(lines):,} left out for having no "
        account += f"{y.name!r} ({LineRanges(lines)})"
    weights = None if weight is None else read_weights(reader, used, weight)
    groups = _read_groups(reader, used, group)
    times = None if time is None else _read_times(reader, used, time, periods)
    zeros = []
    if weights is not None and not weights.all():
        zeros.append(f"{(weights == 0).sum():,} rows have weight 0, and count for nothing.")
    for note in (f"{account}.", *reader.notes, *zeros):
        tell(note)
    notes = [f"{account}.", *reader.notes.without_cells(), *zeros]
    return FileCases(x, y, weights, groups, notes, times)


def read_weights(reader: Reader, raw: RawTable, name: str) -> pd.Series:
    weights = pd.to_numeric(reader.typed(raw.only([name]))[name], errors="coerce")
    bad = weights.index[~(weights >= 0)]
    if len(bad):
        raise RungError(
            f"In line {bad[0]}, the weight {name!r} is {listed([raw.series(name)[bad[0]]])}. "
            "Give each row a number, 0 or more."
        )
    return weights


def _read_times(reader: Reader, raw: RawTable, name: str, periods: list[str] | None) -> pd.Series:
    if periods:
        times = _in_order(reader, raw, name, periods)
    else:
        times = reader.with_declared_orders(reader.typed(raw.only([name])))[name]
    if times.isna().any():
        raise RungError(
            f"Line {times.index[times.isna()][0]} has no {name!r}, so it cannot be placed in time. "
            "Fill it in, or leave such rows out."
        )
    time_order(times, np.ones(len(times), dtype=bool))  # A mistake is found before any long work.
    return times


def _with_categories(x: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Marks the columns read as labels as categories, so that none is doubted for its digits.

    Text that a typed file declares has been through no such test, and is left to it.
    """
    x = reader.with_declared_orders(x)
    texts = [name for name, kind in x.dtypes.items() if kind.kind == "O" and kind != "category"]
    if reader.context.declared.typed:
        texts = list(filter(reader.is_as_written, texts))
    return x.astype(dict.fromkeys(texts, "category")) if texts else x


def _checked_order(order: list[Any], y: pd.Series) -> list[Any]:
    if y.dtype.kind in "if":
        numbers = [
            (parse_number(text, ".") or parse_number(text, ",") or (np.nan,))[0] for text in order
        ]
        order = [int(n) if n % 1 == 0 else n for n in numbers]
    outside = y[~y.isin([*order, -np.inf])]
    if len(outside):
        raise RungError(
            f"--order leaves out the labels {listed(outside.unique())} of {y.name!r}, first in "
            f"line {outside.index[0]}. List every label, or correct the file. If one stands for "
            f"no answer, {no_answers.as_missing({str(y.name): outside.unique()[:1]})}."
        )
    return order
