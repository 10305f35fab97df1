"""The rows of a CSV or TSV file, whatever its encoding and separator."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rung.core.errors import RungError
from rung.tables.options import ReadOptions

MAX_LINE_CHARACTERS = 2**24
_BLOCK = 2**22
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Windows' code pages. Asked to choose among all encodings, a detector picks exotic ones.
_LEGACY = [
    "cp1252",
    "cp1250",
    "cp1251",
    "cp1253",
    "cp1255",
    "cp1256",
    "cp932",
    "gb18030",
    "cp949",
    "big5",
]


def open_delimited(
    path: Path, options: ReadOptions, notes: list[str]
) -> tuple[Iterator[tuple[int, list[str]]], str]:
    """Each row with the line it starts on, and the separator."""
    encoding = options.encoding or _encoding(path, notes)
    head = list(islice(_lines(path, encoding), 200))
    declared = re.fullmatch(r'\ufeff?"?sep=(.)"?\s*', head[0]) if head else None
    separator = options.separator or (declared[1] if declared else _separator(head))
    if not options.separator and separator != ("\t" if path.suffix.lower() == ".tsv" else ","):
        notes.append(f"Fields are separated by {separator!r}.")
    return _rows(path, encoding, separator, skip_first=bool(declared)), separator


def _encoding(path: Path, notes: list[str]) -> str:
    with path.open("rb") as file:
        block = file.read(_BLOCK)
        for mark, name in _MARKS:
            if block.startswith(mark):
                return name
        for offset, name in ((1, "utf-16-le"), (0, "utf-16-be")):
            if (
                block[offset:2000:2].count(0)
                > len(block[:2000]) / 4
                > 4 * block[1 - offset : 2000 : 2].count(0)
            ):
                notes.append(f"The encoding looks like {name}.")
                return name
        if len(re.findall(rb"[\x00-\x08\x0e-\x19]", block[:4000])) > 2 + len(block[:4000]) / 20:
            raise RungError(
                f"{path} is not text. Give a CSV, TSV, Excel or Parquet file, unpacked."
            )
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while block:
                decoder.decode(block)
                block = file.read(_BLOCK)
            return "utf-8"
        except UnicodeDecodeError:
            name = _legacy_encoding(block)
    notes.append(f"The file is not UTF-8, so it was read as {name}; --encoding sets another.")
    return name


def _legacy_encoding(block: bytes) -> str:
    from charset_normalizer import from_bytes

    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", block[: 2**20])]
    # Western text has an accent here and there; other scripts have whole words of high bytes.
    if sum(runs) <= 1.5 * len(runs) and not re.search(rb"[\x81\x8d\x8f\x90\x9d]", block):
        return "cp1252"
    words = re.findall(rb"[^,;\t\r\n]{0,40}[\x80-\xff][^,;\t\r\n]*", block[: 2**18])
    best = from_bytes(b"\n".join(words[:2000]), cp_isolation=_LEGACY).best()
    return best.encoding if best else "latin-1"


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            while line := file.readline(MAX_LINE_CHARACTERS):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise RungError(
                        f"{path} has a line of more than {MAX_LINE_CHARACTERS:,} characters, "
                        "which is the limit. Give a table with one row on each line."
                    )
                yield line
    except UnicodeError:
        raise RungError(
            f"{path} is not valid {encoding}. Name its encoding with --encoding."
        ) from None


def _separator(head: list[str]) -> str:
    """The one that gives most rows the same number of fields. A comma may be a decimal mark."""

    def regularity(separator: str) -> int:
        try:
            rows = csv.reader(head, delimiter=separator, skipinitialspace=True)
            widths = Counter(len(row) for row in rows if len(row) > 1)
        except csv.Error:
            return 0
        return max(widths.values(), default=0)

    body = [line for line in head[1:] if line.strip()]
    if body and "," not in head[0] and all(re.fullmatch(r"-?\d+(,\d+)?\s*", line) for line in body):
        return ";"  # One column, with decimal commas.
    best = max("\t;|,", key=regularity)
    return best if 2 * regularity(best) >= regularity(",") + 1 else ","


def _rows(
    path: Path, encoding: str, separator: str, skip_first: bool
) -> Iterator[tuple[int, list[str]]]:
    # Strict reading is what catches an open quote, but it would refuse a space after a closed one.
    mark = re.escape(separator)
    padding = re.compile(rf'(?<=[^"{mark} ]") +(?={mark}|\r?$)')
    lines = (padding.sub("", text) if '" ' in text else text for text in _lines(path, encoding))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            fence = len(row) == 1 and row[0].startswith("```")
            if not (fence or (skip_first and line == 1)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise RungError(
            f"Line {line} of {path} cannot be split into fields ({error}). Look for a quotation "
            'mark that is not closed; inside quotes, write one as "".'
        ) from None
