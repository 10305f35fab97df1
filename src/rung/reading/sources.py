"""Opening a file as whatever its content shows it to be."""

from pathlib import Path

from rung.reading import statistical
from rung.reading.conventions import Context
from rung.reading.delimited import ROW_NAMES, Delimited
from rung.reading.layout import Layout
from rung.reading.packing import name_of, unpacked_name
from rung.reading.parquet import Parquet
from rung.reading.rows import Expected

# Each can be read any number of times, in `chunks`, and has `repeats` as a `Header` does.
Source = Layout | Parquet | statistical.Statistical


def open_source(
    path: Path, given: Path, whole: bool, expected: Expected, context: Context
) -> Source:
    """`path` has the contents of the file that was `given`. Tells `context` what it declares."""
    name, options, notes = name_of(given), context.options, context.notes
    with path.open("rb") as file:
        start = file.read(100)
    typed: Parquet | statistical.Statistical | None = None
    if start.startswith(b"PAR1"):
        typed = Parquet(path, name, whole, notes)
    elif kind := statistical.kind_of(start):
        typed = statistical.Statistical(path, name, kind, whole, options.encoding or "", expected)
    if typed:
        context.declared = typed.declared
        return typed
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from rung.reading.workbooks import Sheet  # Only now, since its libraries load slowly.

        sheet = Sheet(path, name, options.sheet, expected, notes)
        context.declared.hides_formats, context.sheet = sheet.hides_formats, sheet.choice
        layout = Layout(sheet, options, expected, notes)
        notes.on_lines(
            "A cell merged across columns counts only for the first of them, in",
            [line for line in sheet.merged_across if line > layout.header.last_line],
        )
    else:
        usual = "\t" if unpacked_name(given).suffix.lower() == ".tsv" else ","
        text = Delimited(path, name, usual, options, notes)
        context.separator = text.separator
        context.declared.index = [ROW_NAMES] * text.has_row_names
        layout = Layout(text, options, expected, notes)
    context.declared.survey = layout.header.from_survey
    return layout
