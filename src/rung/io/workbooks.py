"""The rows of a spreadsheet."""

import posixpath
import re
import zipfile
from collections.abc import Iterator, Mapping
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from python_calamine import CalamineWorkbook, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from rung.errors import RungError, no_such, option
from rung.io.cells import (
    Block,
    CaseTest,
    ExpectedTable,
    FormattedNumber,
    StoredColumn,
    UncomputedFormula,
    is_blank,
)
from rung.io.conventions import Notes
from rung.io.packing import MAX_UNPACKED_BYTES
from rung.tables.spellings import as_text, key

# The (row, column) of the first and of the last cell of each merged area, from 0.
Merged = list[tuple[tuple[int, int], tuple[int, int]]]

_BUILT_IN_FORMATS = {"2": "0.00", "9": "0%", "10": "0.00%"}
_FORMAT_PART = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|.', re.DOTALL)
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"

MAX_SHEET_CELLS = 50_000_000
_ABOUT_CASES = re.compile(r".*(code ?book|dictionary|lookup).*|variables|read ?me|notes|metadata")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]{0,80}?\br="([A-Z]{1,3})(\d{1,9})"[^>/]*>')


def add_details(path: Path, sheet: str, rows: list[list[Any]]) -> Merged | None:
    """Puts formatted numbers and uncomputed formulas in `rows`, and returns any merged areas.

    For the binary formats, .xls and .xlsb, it does nothing and returns None.
    """
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as zipped:
        if "content.xml" in zipped.namelist():
            with zipped.open("content.xml") as content:
                return _from_ods(content, sheet, rows)
        if "xl/workbook.xml" not in zipped.namelist():
            return None
        _from_xlsx(zipped, sheet, rows)
        return []


def shown(value: float, code: str) -> str | None:
    """`value` under a format code such as 0.0% or "ID-"0000, or None for one of another kind."""
    if (parts := _format_parts(code)) is None:
        return None
    before, digits, after = parts
    whole, _, decimals = "".join(part for part in digits if part in ("0", "#", ".")).partition(".")
    is_percent = "%" in before + after
    exact = Decimal(repr(abs(value))).scaleb(2 * is_percent)
    rounded = exact.quantize(Decimal(1).scaleb(-len(decimals)), ROUND_HALF_UP, Context(prec=400))
    if rounded != exact and not is_percent:
        return None  # An identifier or an amount must not lose digits.
    text = f"{rounded:f}".zfill(whole.count("0") + bool(decimals) + len(decimals))
    if not decimals:  # Other characters may stand between the digits, as in 000-00-0000.
        left = list(text)
        placed = []
        for part in reversed(digits):
            placed.append(part if part not in ("0", "#") else left.pop() if left else "")
        text = "".join(left + placed[::-1])
    return "-" * (value < 0) + before + text + after


@lru_cache(maxsize=256)
def _format_parts(code: str) -> tuple[str, list[str], str] | None:
    """The text before the digits, the parts from the first digit to the last, and the rest."""
    parts = _FORMAT_PART.findall(code)
    parts = parts[: parts.index(";")] if ";" in parts else parts
    parts = [part for part in parts if part[0] not in "_*[" and (part != "," or "%" not in parts)]
    places = [place for place, part in enumerate(parts) if part in ("0", "#")]
    if not places or any(len(part) == 1 and (part.isalpha() or part in ",?/@") for part in parts):
        return None
    parts = [part[1:-1] if part[0] == '"' else part.removeprefix("\\") for part in parts]
    before = "".join(parts[: places[0]])
    after = "".join(parts[places[-1] + 1 :])
    if "%" in before + after and "%" not in _FORMAT_PART.findall(code):
        return None  # A percent sign in quotes does not scale the value.
    digits = parts[places[0] : places[-1] + 1]
    return None if digits == ["0"] and not before + after else (before, digits, after)


def _as_shown(value: Any, text: str | None) -> Any:
    """Digits padded with zeros are a name, as they would be in a text file."""
    if not text or type(value) not in (int, float) or text == as_text(value):
        return value
    return text if text.isdigit() else FormattedNumber.of(value, text)


def _from_xlsx(zipped: zipfile.ZipFile, sheet: str, rows: list[list[Any]]) -> None:
    book = ElementTree.fromstring(zipped.read("xl/workbook.xml"))
    part = _sheet_part(zipped, book, sheet)
    codes = _format_codes(zipped)
    with zipped.open(part) as content:
        # A block may end inside a tag, but a sheet that large has more than one formula.
        has_formulas = any(map(_FORMULA.search, iter(partial(content.read, 2**22), b"")))
    if not codes and not has_formulas:
        return
    uncomputed = []
    zeros = []
    computed = False
    with zipped.open(part) as content:
        for row, column, cell in _xlsx_cells(content):
            if has_formulas and cell.find("{*}f") is not None:
                result = cell.findtext("{*}v")
                if not result and cell.get("t") not in ("str", "inlineStr"):
                    uncomputed.append((row, column))
                elif result == "0":
                    zeros.append((row, column))
                else:
                    computed = True
            if (code := codes.get(cell.get("s", ""))) and row < len(rows) and column < len(rows[0]):
                value = rows[row][column]
                if type(value) in (int, float):
                    rows[row][column] = _as_shown(value, shown(value, code))
    # Some libraries store 0 for every formula, and ask the next program to compute them.
    if not computed and book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None:
        uncomputed += zeros
    _mark_uncomputed(rows, uncomputed)


def _sheet_part(zipped: zipfile.ZipFile, book: Element, sheet: str) -> str:
    entry = next(each for each in book.iterfind("{*}sheets/{*}sheet") if each.get("name") == sheet)
    link = next(value for name, value in entry.items() if name.endswith("}id"))
    links = ElementTree.fromstring(zipped.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _format_codes(zipped: zipfile.ZipFile) -> dict[str, str]:
    """By the number of their style, those that `shown` can apply."""
    if "xl/styles.xml" not in zipped.namelist():
        return {}
    styles = ElementTree.fromstring(zipped.read("xl/styles.xml"))
    known = dict(_BUILT_IN_FORMATS)
    for each in styles.iterfind("{*}numFmts/{*}numFmt"):
        known[each.get("numFmtId", "")] = each.get("formatCode", "")
    codes = [known.get(s.get("numFmtId", ""), "") for s in styles.iterfind("{*}cellXfs/{*}xf")]
    return {str(style): code for style, code in enumerate(codes) if _format_parts(code)}


def _xlsx_cells(content: IO[bytes]) -> Iterator[tuple[int, int, Element]]:
    """A row or a cell that does not give its place follows the one before."""
    row = 0
    for _, element in ElementTree.iterparse(content):
        if element.tag.rpartition("}")[2] == "row":
            row = int(element.get("r", row + 1))
            column = -1
            for cell in element:
                column = xl_cell_to_rowcol(cell.get("r"))[1] if cell.get("r") else column + 1
                yield row - 1, column, cell
            element.clear()


def _from_ods(content: IO[bytes], sheet: str, rows: list[list[Any]]) -> Merged:
    merged = []
    uncomputed = []
    row = 0
    inside = False
    for event, element in ElementTree.iterparse(content, ("start", "end")):
        if element.tag == f"{_TABLE}table" and event == "start":
            inside = element.get(f"{_TABLE}name") == sheet
        if element.tag != f"{_TABLE}table-row" or event == "start":
            continue
        column = 0
        height = _count(element, "rows-repeated")
        for cell in element if inside and row < len(rows) else ():
            width = _count(cell, "columns-repeated")
            kind = cell.get(_VALUE_TYPE)
            last = (
                row + _count(cell, "rows-spanned") - 1,
                column + _count(cell, "columns-spanned") - 1,
            )
            if last != (row, column):
                merged.append(((row, column), last))
            text = "".join(word for p in cell.iterfind("{*}p") for word in p.itertext())
            if cell.get(f"{_TABLE}formula") and kind is None and cell.find("{*}p") is None:
                uncomputed.append((row, column))
            elif kind == "percentage" or (kind == "float" and re.fullmatch(r"0\d+", text)):
                text = text if kind == "float" or text.endswith("%") else ""
                for cells in rows[row : row + height]:
                    cells[column : column + width] = [
                        _as_shown(value, text or shown(value or 0, "0%"))
                        for value in cells[column : column + width]
                    ]
            column += width
        row += height * inside
        element.clear()
    _mark_uncomputed(rows, uncomputed)
    return merged


def _count(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _mark_uncomputed(rows: list[list[Any]], places: list[tuple[int, int]]) -> None:
    """A row of nothing but such formulas may lie beyond those that calamine saw."""
    width = len(rows[0]) if rows else 0
    for row, column in places:
        if column < width:
            rows.extend([""] * width for _ in range(row + 1 - len(rows)))
            rows[row][column] = UncomputedFormula(xl_rowcol_to_cell(row, column))


class Sheet:
    """The sheet called `wanted`, or else the one that most looks like the `expected` cases.

    The workbook is at `path`, and messages call it `name`.
    """

    def __init__(
        self, path: Path, name: str, wanted: str | None, expected: ExpectedTable, notes: Notes
    ) -> None:
        try:
            _check_size(path, name)
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
                sheet = _chosen(book, wanted, expected, notes)
                self.choice = sheet.name * (len(book.sheet_names) > 1)
            self.rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
            merged = sheet.merged_cell_ranges
            details = add_details(path, sheet.name, self.rows)
        except (RungError, KeyboardInterrupt, MemoryError):
            raise
        except BaseException as error:  # A panic in the reader is not an Exception.
            raise RungError(
                f"{name} cannot be read as a workbook ({str(error)[:100]}). "
                "Save it again as .xlsx or CSV, without a password."
            ) from None
        self.hides_formats = details is None
        if merged is None and details is None and any("" in row for row in self.rows):
            notes.add(
                "Merged cells cannot be seen in an .xlsb file, so all but the first of each count "
                "as empty. If it has any, save it as .xlsx."
            )
        merged = merged or details or []
        self.merged_across = sorted({top + 1 for (top, left), (_, right) in merged if left < right})
        if n_merged := _fill_down(self.rows, merged):
            notes.add(
                f"{n_merged:,} cell(s) merged over several rows count for each of those rows."
            )

    def blocks(self, n_rows: int, plain: CaseTest | None = None) -> Iterator[Block]:
        for start in range(0, len(self.rows), n_rows):
            rows = self.rows[start : start + n_rows]
            yield range(start + 1, start + 1 + len(rows)), rows

    def packed(self, rows: list[list[Any]]) -> list[list[Any]]:
        return rows

    def columns(self, parts: list[Any]) -> list[StoredColumn]:
        return [np.array(cells, object) for cells in zip(*chain(*parts), strict=True)]


def _chosen(book: Any, wanted: str | None, expected: ExpectedTable, notes: Notes) -> Any:
    names = book.sheet_names
    shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    choices = [name for name in names if name in shown or name == expected.sheet] or names
    if wanted is not None and not (choices := [n for n in names if key(n) == key(wanted)]):
        raise no_such("sheet", wanted, names)
    sheets = {name: book.get_sheet_by_name(name) for name in choices}
    chosen = _of_cases({name: each.to_python(nrows=50) for name, each in sheets.items()}, expected)
    if wanted is None and len(names) > 1:
        n_hidden = len(names) - len(shown)
        among = f"one of {len(names)}" + f", {n_hidden} of them hidden" * bool(n_hidden)
        notes.add(f"Read the sheet {chosen!r}, {among}; {option('sheet')} picks another.")
    return sheets[chosen]


def _fill_down(rows: list[list[Any]], merged: Merged) -> int:
    tall = [
        (top, left, bottom) for (top, left), (bottom, _) in merged if top < min(bottom, len(rows))
    ]
    for top, left, bottom in tall:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return len(tall)


def _of_cases(tops: Mapping[str, list[list[Any]]], expected: ExpectedTable) -> str:
    """The sheet that has the columns in its header, and is no codebook. `tops` are first rows."""
    wanted = set(map(key, expected.names))
    heads = {name: _possible_headers(top) for name, top in tops.items()}

    def merit(name: str) -> tuple[int, bool, bool, int]:
        # A codebook lists downwards, once each, the names that another sheet has across.
        down = (list(filter(None, map(_key, cells))) for cells in zip(*tops[name], strict=True))
        lists = [set(texts) for texts in islice(down, 4) if len(set(texts)) == len(texts)]
        across = [head for other in heads if other != name for head in heads[other]]
        is_codebook = any(2 * len(a & b) > np.clip(len(a), 2, 40) for a in across for b in lists)
        is_codebook |= bool(_ABOUT_CASES.fullmatch(key(name)))
        n_found = max((len(head & wanted) for head in heads[name]), default=0)
        n_filled = sum(sum(not is_blank(cell) for cell in row) > 1 for row in tops[name])
        return n_found, name == expected.sheet, not is_codebook, min(n_filled, 20)

    return max(tops, key=merit)


def _possible_headers(top: list[list[Any]]) -> list[set[str]]:
    """The texts of each row that does not lie beneath several as full as itself."""
    sizes = [sum(not is_blank(cell) for cell in row) for row in top]
    rows = (row for at, row in enumerate(top) if sum(s >= sizes[at] for s in sizes[:at]) < 3)
    return [set(map(_key, row)) - {""} for row in rows]


def _key(cell: Any) -> str:
    return key(cell) if isinstance(cell, str) else ""


def _check_size(path: Path, name: str) -> None:
    """The reader allocates every cell up to the last filled one, so that must be checked first."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as zipped:
        size = sum(member.file_size for member in zipped.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise RungError(
                f"{name} would unpack to {size / 2**30:.1f} GiB; the limit for a workbook is "
                f"{MAX_UNPACKED_BYTES // 2**30} GiB. Save the table as CSV or Parquet."
            )
        for part in filter(lambda part: part.endswith(".xml"), zipped.namelist()):
            n_rows = 0
            n_columns = 0
            block = b""
            with zipped.open(part) as member:
                while more := member.read(2**22):
                    block = block[-200:] + more
                    letters, rows = zip(*_FILLED_CELL.findall(block), (b"A", b"1"), strict=True)
                    n_rows = max(n_rows, *map(int, set(rows)))
                    last = max(set(letters), key=lambda each: (len(each), each)).decode()
                    n_columns = max(n_columns, xl_cell_to_rowcol(f"{last}1")[1] + 1)
                    if n_rows * n_columns > MAX_SHEET_CELLS:
                        raise RungError(
                            f"A sheet of {name} spans {n_rows:,} rows by {n_columns:,} columns; "
                            f"the limit is {MAX_SHEET_CELLS:,} cells. Clear stray cells, or save "
                            "as CSV."
                        )
