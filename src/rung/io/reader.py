"""Reading a user's file, of any format, into typed columns.

`read_table` reads a whole file from Python. The commands use a `Reader`, which can also read a
chunk of rows at a time.
"""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from copy import copy, deepcopy
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rung.errors import RungError, listed, no_such, option, warn
from rung.io import statistical
from rung.io.cells import (
    ExpectedTable,
    MissingMarks,
    ParsedNumbers,
    RawTable,
    all_marks,
    is_blank,
    marks_by_column,
)
from rung.io.columns import (
    BareNumberParser,
    ColumnParser,
    LabelParser,
    RawColumn,
    StoredValueParser,
    choose_parser,
    parser_as_trained,
)
from rung.io.conventions import Notes, ReadContext, ReadOptions
from rung.io.delimited import ROW_NAMES, DelimitedFile
from rung.io.layout import Layout, is_unnamed
from rung.io.packing import name_of, plain_file, unpacked_name
from rung.io.parquet import ParquetSource
from rung.runtime.files import PathLike
from rung.tables.schema import Column, Schema
from rung.tables.spellings import as_text, key
from rung.tables.written import Written, as_attrs

if TYPE_CHECKING:
    from rung.fitted import Fitted


# Each can be read any number of times, in `chunks`, and has `repeats` as a `Header` does.
Source = Layout | ParquetSource | statistical.StatisticalFile

# This bounds what is read whole. Scoring reads a chunk at a time, and has no such limit.
MAX_FILE_BYTES = 2**30
CHUNK_CELLS = 500_000


def read_table(
    path: PathLike,
    *,
    model: Any = None,
    sheet: str | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Collection[str] | Mapping[str, Any] = (),
    text: Collection[str] = (),
    skip_rows: int | None = None,
) -> pd.DataFrame:
    r"""Reads a text, workbook, Parquet, SPSS, Stata or SAS file as people really save them.

    Titles, totals and footnotes are skipped, and numbers may have currency signs, percent signs
    or decimal commas. An option that is None is guessed. Every guess is warned about, and listed
    in the frame's ``attrs["notes"]``. A model that is fitted on the frame remembers how the file
    was written.

    Parameters
    ----------
    path : path
        The file, which may be compressed, or "-" for standard input. Its content decides the
        format, not its name.
    model : fitted Rung estimator, default=None
        Its columns are then read with the types, spellings and conventions that it knows, and no
        row that could be a case is skipped.
    sheet : str, default=None
        The sheet of a workbook.
    header_row : int, default=None
        The line or row of the column names, from 1.
    separator : str, default=None
        What separates the fields of a text file: one character, or "tab".
    encoding : str, default=None
        That of a text file, such as "utf-8" or "cp1252".
    decimal : {".", ","}, default=None
        The decimal mark.
    dates : {"day-first", "month-first"}, default=None
        How to read a date such as 01/02/2024.
    missing : list of str or dict, default=()
        Marks for a missing value, besides an empty cell, "?", "NA" and the like. A dict gives
        them by column.
    text : list of str, default=()
        Columns to keep as labels, exactly as written.
    skip_rows : int, default=None
        How many rows below the header are not cases.

    Returns
    -------
    pandas.DataFrame
        A row for each case, with each column as numbers, dates or labels. The index is the
        file's own, if it has one.

    Raises
    ------
    RungError
        If the file is ambiguous or broken. The message names the line, and the option or the
        change that settles it.

    Examples
    --------
    >>> import pathlib, rung
    >>> _ = pathlib.Path("loans.csv").write_text("debt;risk\n1,5;low\n-99;high\n")
    >>> rung.read_table("loans.csv", separator=";", decimal=",", missing=["-99"])
       debt  risk
    0   1.5   low
    1   NaN  high
    """
    if isinstance(missing, Mapping):
        marks = [[f"{name}={mark}"] for name, some in missing.items() for mark in _texts(some)]
    else:
        marks = [[mark] for mark in _texts(missing)]
    sheet = None if sheet is None else str(sheet)
    options = ReadOptions(
        sheet, header_row, separator, encoding, decimal, dates, marks, _texts(text), skip_rows
    )
    if model is None:
        reader = Reader(path, options)
        trained = {}
        raw = reader.whole()
        reader.names.check_distinct(raw.columns)
    else:
        fitted = _fitted(model)
        reader = Reader(path, options, schema=fitted.schema, others=fitted.origin.written)
        raw = reader.whole()
        trained = reader.columns_of(fitted.schema)
    for name in missing if isinstance(missing, Mapping) else ():
        reader.names.need(str(name))
    index = [name for name in reader.context.declared.index if name not in trained]
    table = reader.with_declared_orders(
        reader.typed(raw.only(n for n in raw if n not in index), trained)
    )
    attrs = reader.attrs(table.columns) | {"notes": tuple(reader.notes)}
    attrs["notes_without_cells"] = tuple(reader.notes.without_cells())
    table = table.rename(columns={name: column.name for name, column in trained.items()})
    table.index = _index([raw.series(name) for name in index]) if index else pd.RangeIndex(len(raw))
    table.attrs = attrs
    if attrs["notes"]:
        warn(f"{Path(reader.name).name}: {' '.join(attrs['notes'])}")
    return table


class ColumnNames:
    """A file's column names. `repeats` gives its own name for each that it has more than once.

    Such a name does no harm until it is asked for.
    """

    def __init__(self, names: list[str], repeats: Mapping[str, str]) -> None:
        self._names = dict.fromkeys(names)
        self.repeats = repeats
        self._alike: dict[str, list[str]] = {}
        for name in names:
            self._alike.setdefault(key(repeats.get(name, name)), []).append(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def without(self, names: Collection[str]) -> "ColumnNames":
        return ColumnNames([name for name in self if name not in names], self.repeats)

    def find(self, name: str) -> str | None:
        """The column called `name`, if need be in another letter case or spacing."""
        if name in self._names:
            return name
        alike = self._alike.get(key(name), [])
        self.check_distinct(alike)
        return alike[0] if len(alike) == 1 else None

    def need(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise no_such("column", name, self)
        return found

    def every(self, name: str) -> list[str]:
        """As `need`, but a repeated name gives all its columns."""
        alike = [each for each in self._alike.get(key(name), []) if each in self.repeats]
        return alike or [self.need(name)]

    def check_distinct(self, names: Collection[str]) -> None:
        if repeated := dict.fromkeys(self.repeats[n] for n in names if n in self.repeats):
            raise RungError(
                f"The header names {listed(repeated)} more than once. Rename those columns or "
                "drop them, or if the header is in another row, say which with "
                f"{option('header_row')}."
            )


def open_source(
    path: Path, given: Path, whole: bool, expected: ExpectedTable, context: ReadContext
) -> Source:
    """`path` has the contents of the file that was `given`. Tells `context` what it declares."""
    name = name_of(given)
    options = context.options
    notes = context.notes
    with path.open("rb") as file:
        start = file.read(100)
    typed: ParquetSource | statistical.StatisticalFile | None = None
    if start.startswith(b"PAR1"):
        typed = ParquetSource(path, name, whole, notes)
    elif kind := statistical.kind_of(start):
        typed = statistical.StatisticalFile(
            path, name, kind, whole, options.encoding or "", expected
        )
    if typed:
        context.declared = typed.declared
        return typed
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from rung.io.workbooks import Sheet  # Only now, since its libraries load slowly.

        sheet = Sheet(path, name, options.sheet, expected, notes)
        context.declared.hides_formats = sheet.hides_formats
        context.sheet = sheet.choice
        layout = Layout(sheet, options, expected, notes)
        notes.on_lines(
            "A cell merged across columns counts only for the first of them, in",
            [line for line in sheet.merged_across if line > layout.header.last_line],
        )
    else:
        usual = "\t" if unpacked_name(given).suffix.lower() == ".tsv" else ","
        text = DelimitedFile(path, name, usual, options, notes)
        context.separator = text.separator
        context.declared.index = [ROW_NAMES] * text.has_row_names
        layout = Layout(text, options, expected, notes)
    context.declared.survey = layout.header.from_survey
    return layout


class Reader:
    """Reads one file, as raw cells first and then as typed columns.

    Parameters
    ----------
    expected
        Column names that help to find the header and the sheet.
    schema
        That of the model that will score the file.
    others
        How the model's training file wrote the columns that are not inputs.
    """

    def __init__(
        self,
        path: PathLike,
        options: ReadOptions,
        expected: Collection[str] = (),
        schema: Schema | None = None,
        others: Mapping[str, Written] | None = None,
    ) -> None:
        self.path = Path(path)
        self.options = options
        self.context = ReadContext(options)
        self.name = name_of(self.path)
        self.notes = self.context.notes
        columns = schema.columns if schema else ()
        self._others = {key(name): written for name, written in (others or {}).items()}
        remembered = {mark for column in columns for mark in column.written.missing}
        self._expected = ExpectedTable(
            [*expected, *(column.name for column in columns)],
            {key(column.name): column for column in columns},
            all_marks(options.missing) | remembered,
        )
        self.names = ColumnNames([], {})
        self._unread: Source | None = None
        self._looked_ahead: set[str] = set()
        self._n_lines = 0.0

    def chunks(self, whole: bool = False) -> Generator[RawTable, None, None]:
        with plain_file(self.path) as path:
            if whole and path.stat().st_size > MAX_FILE_BYTES:
                raise RungError(
                    f"{self.name} is larger than {MAX_FILE_BYTES // 2**30} GiB, the limit for a "
                    "file that is read whole. Fit on a sample, or pass a frame from Python."
                )
            source = open_source(path, self.path, whole, self._expected, self.context)
            self._unread = None if whole else source
            self._n_lines = _n_lines(path) if self.context.separator else 0
            n_cells = MAX_FILE_BYTES if whole else CHUNK_CELLS
            for number, raw in enumerate(source.chunks(n_cells, self.notes)):
                if not number:
                    self._meet(list(raw), source)
                yield raw

    def whole(self) -> RawTable:
        raw = RawTable.joined(list(self.chunks(whole=True)))
        empty = {name for name in raw if is_unnamed(name) and all(map(is_blank, raw.cells(name)))}
        self.names = self.names.without(empty) if empty else self.names
        return raw.only(self.names)

    def aside(self) -> "Reader":
        """A copy whose evidence of conventions does not sway how this one reads later chunks."""
        other = copy(self)
        context = self.context
        other.context = replace(
            context, decimals=deepcopy(context.decimals), dates=deepcopy(context.dates)
        )
        return other

    def share_read(self, n_rows: int) -> float:
        """Roughly what share of the file `n_rows` are, for progress bars."""
        return n_rows / (self._n_lines or n_rows + 10**6)

    def inputs_of(
        self, schema: Schema, raw: RawTable, besides: Collection[str | None]
    ) -> pd.DataFrame:
        """The model's columns, with its names and types. `besides` are known not to be inputs."""
        trained = self.columns_of(schema, besides)
        names = [column.name for column in trained.values()]
        return self.typed(raw.only(trained), trained).set_axis(names, axis=1)

    def columns_of(self, schema: Schema, besides: Collection[str | None] = ()) -> dict[str, Column]:
        """The model's columns, by their names in this file. It may lack those left out."""
        found = [self.names.find(name) for name in schema.names]
        if not schema.named and None in found:
            besides = [*besides, *self.context.declared.index]
            found = [name for name in self.names if not is_unnamed(name) and name not in besides]
            if len(found) != len(schema.columns):
                raise RungError(
                    f"The model was fitted on {len(schema.columns)} unnamed columns, but the table "
                    f"has {len(found)}. Give just those, in their order."
                )
        pairs = list(zip(found, schema.columns, strict=True))
        absent = [column.name for name, column in pairs if name is None and not column.left_out]
        if absent:
            raise RungError(
                f"{self.name} lacks columns that the model was fitted on: {listed(absent)}. "
                f"It has {listed(self.names)}. Add or rename them; they may be empty."
            )
        return {name: column for name, column in pairs if name is not None}

    def typed(self, raw: RawTable, trained: Mapping[str, Column] | None = None) -> pd.DataFrame:
        """Every column as numbers, dates or labels: as `trained` says, or as it looks."""
        trained = trained or {}
        parsers = self._parsers(raw, trained)
        self._look_ahead(parsers, trained)
        return pd.DataFrame({name: parsers.pop(name).values() for name in raw}, raw.lines)

    def cells(
        self, raw: RawTable, name: str, trained: Column | None = None, known: Iterable[str] = ()
    ) -> RawColumn:
        """`known` labels are no marks for a gap, unless they are given for this very column."""
        own = {mark.lower() for mark in self._given.get(key(name), ())} if self._given else ()
        labels = [label for label in known if label.lower() not in own]
        a_quantity = trained is not None and trained.kind in ("number", "date")
        exact = name in self._as_written or (self.context.declared.typed and not a_quantity)
        self.keep_no_answers(name, labels)
        remembered = self._remembered(name, trained)
        gaps = self._marks(name, remembered)
        found = RawColumn(raw, name, self.context, gaps, remembered, labels, exact)
        if not self._no_answers.get(name, {}).keys().isdisjoint(map(as_text, found.gaps)):
            self.notes.on_column(self._of_no_answers, name, f". {option('text')} keeps them.")
        return found

    def keep_no_answers(self, name: str, labels: Collection[str] | None = None) -> None:
        """Takes a column's labels for no answer, or those among `labels`, as values."""
        pairs = self._no_answers.pop(name, {}).items()
        if labels is not None and pairs:
            self._no_answers[name] = dict(each for each in pairs if set(each).isdisjoint(labels))

    def take_as_labels(self, names: Iterable[str]) -> None:
        """Unlike those of the option `text`, their spellings are merged as those of any labels."""
        self._as_labels.update(names)

    def is_as_written(self, name: str) -> bool:
        return name in self._as_written

    def declared_order(self, name: str) -> list[str] | None:
        """The labels of a column from low to high, if the file has them, less any for a gap."""
        declared = self.context.declared
        gaps = self._marks(name, Written()).texts
        pairs = declared.labels.get(name) or {text: text for text in declared.orders.get(name, ())}
        order = [label for code, label in pairs.items() if not {code.lower(), label.lower()} & gaps]
        return order or None

    def with_declared_orders(self, table: pd.DataFrame) -> pd.DataFrame:
        """With categoricals for the columns of labels whose order the file gives."""
        declared = self.context.declared
        parsers = {}
        for name in table.columns.intersection([*declared.labels, *declared.orders]):
            order = self.declared_order(name)
            if order and table[name].dtype.kind == "O" and table[name].dropna().isin(order).all():
                unordered = name in declared.nominal or name in self._as_written
                parsers[name] = pd.CategoricalDtype(order, ordered=not unordered)
        return table.astype(parsers) if parsers else table

    def attrs(self, names: Iterable[str]) -> dict[str, Any]:
        """How these columns were written, in the form in which a fit takes it from a frame."""
        written = {}
        separator = self.context.separator
        sheet = self.context.sheet
        for name in names:
            learnt = self.context.learnt.get(name, {})
            missing = self._marks(name, Written()).to_remember(
                learnt.get("decimal", ""), learnt.get("dates", "")
            )
            written[name] = Written(separator, missing=missing, sheet=sheet, **learnt)
        return as_attrs(written)

    def _meet(self, names: list[str], source: Source) -> None:
        """Settles what the options and the header say of each column."""
        self.names = ColumnNames(names, source.repeats)
        self._given = marks_by_column(self.options.missing, names, self.notes)
        self._as_written = {self.names.need(name) for name in self.options.text}
        self._as_labels = set(self._as_written)
        found = self.context.declared.no_answers()
        self._no_answers = {name: found[name] for name in found.keys() - self._as_written}
        words = sorted({label for pairs in self._no_answers.values() for label in pairs.values()})
        self._of_no_answers = f"Labels for no answer ({listed(words, 5)}) count as missing in"
        for name, captions in source.captions().items() if isinstance(source, Layout) else ():
            self.context.learn(name, captions=captions)

    def _remembered(self, name: str, trained: Column | None) -> Written:
        if trained:
            return trained.written
        return self._others.get(key(name), Written()) if self._others else Written()

    def _marks(self, name: str, remembered: Written) -> MissingMarks:
        given = [*self._given.get(None, ()), *self._given.get(key(name), ())] if self._given else []
        declared = self.context.declared.missing.get(name, ())
        unanswered = chain(*self._no_answers.get(name, {}).items())
        return MissingMarks.of(*given, *declared, *unanswered, *remembered.missing)

    def _parsers(self, raw: RawTable, trained: Mapping[str, Column]) -> dict[str, ColumnParser]:
        parsers = {}
        for name in raw:
            parsers[name] = self._parser(raw, name, trained.get(name))
            parsers[name].record_evidence()
        return parsers

    def _parser(self, raw: RawTable, name: str, trained: Column | None) -> ColumnParser:
        wanted = trained.kind if trained else "category" if name in self._as_labels else None
        remembered = self._remembered(name, trained)
        gaps = self._marks(name, remembered)
        if isinstance(column := raw.columns[name], ParsedNumbers) and wanted in (None, "number"):
            parsed = BareNumberParser(name, column, raw.kept, remembered, self.context)
            if parsed.suffices(gaps):
                return parsed
        declared = self.context.declared
        if name in declared.nominal and name in self._no_answers and not trained:
            # With no scale, they are categories like any other, unless the rest are numbers.
            codes = map(as_text, raw.series(name).dropna().unique())
            self.keep_no_answers(name, None if set(codes) <= set(declared.labels[name]) else ())
        stored = getattr(column, "dtype", np.dtype(object)).kind
        as_wanted = wanted in (None, "date" if stored == "M" else "number")
        if stored in "iufmM" and as_wanted and name not in declared.labels:
            return StoredValueParser(raw.series(name), gaps, trained, self.context)
        cells = self.cells(raw, name, trained, trained.categories if trained else ())
        if trained:
            return parser_as_trained(cells, trained)
        return LabelParser(cells, is_asked_for=True) if wanted else choose_parser(cells)

    def _look_ahead(
        self, parsers: Mapping[str, ColumnParser], trained: Mapping[str, Column]
    ) -> None:
        """Seeks proof in the whole file before a doubt is settled, so that all rows read alike."""
        names = [name for name in parsers if name not in self._looked_ahead]
        if self._unread is None or not any(parsers[name].unproven for name in names):
            return
        names = [name for name in names if not isinstance(parsers[name], LabelParser)]
        self._looked_ahead.update(names)
        for raw in self._unread.chunks(CHUNK_CELLS, Notes()):
            self._parsers(raw.only(names), trained)


def _n_lines(path: Path) -> float:
    with path.open("rb") as file:
        start = file.read(2**20)
    return path.stat().st_size * (start.count(b"\n") + 1) / len(start)


def _index(columns: list[pd.Series]) -> pd.Index:
    """Parquet's stand-in for the name of an index that had none is left out."""
    frame = pd.concat(columns, axis=1).infer_objects()
    index = frame.set_index(list(frame)).index
    return index.set_names([None if n.startswith("__index_level_") else n for n in index.names])


def _fitted(model: object) -> "Fitted":
    if not hasattr(model, "__rung_fitted__"):
        raise RungError(
            f"model must be a fitted Rung model, not a {type(model).__name__}. Only that knows the "
            "types of the file's columns; the last step of a Pipeline does not. Leave it out."
        )
    if not hasattr(model, "classes_"):
        raise RungError("model must be a fitted Rung model. Fit it first, or leave it out.")
    fitted: Fitted = model.__rung_fitted__()
    return fitted


def _texts(given: Any) -> list[str]:
    """One value, or a collection of them, as a list of texts."""
    return [as_text(item) for item in ([given] if np.isscalar(given) else given)]
