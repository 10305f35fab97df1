"""The rows of a CSV or TSV file, whatever its encoding and separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from rung.errors import RungError, listed
from rung.reading.options import ReadOptions

MAX_LINE_CHARACTERS = 2**24
_BLOCK = 1024
_BLOCKS_SAMPLED = 128
# Unicode and Windows' code pages. Given every encoding, a detector picks exotic ones.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "gb18030", "cp949", "big5"),
]


def open_delimited(
    path: Path, options: ReadOptions, notes: list[str]
) -> tuple[Iterator[tuple[int, list[str]]], str]:
    """Each row with the line it starts on, and the separator."""
    encoding = options.encoding or _encoding(path, notes)
    head = list(islice(_lines(path, encoding), 200))
    declared = re.fullmatch(r'\ufeff?"?sep=(.)"?\s*', head[0]) if head else None
    separator = options.separator or (declared[1] if declared else find_separator(head))
    if not options.separator and separator != ("\t" if path.suffix.lower() == ".tsv" else ","):
        notes.append(f"Fields are separated by {separator!r}.")
    return _rows(path, encoding, separator, skip_first=bool(declared)), separator


def _encoding(path: Path, notes: list[str]) -> str:
    with path.open("rb") as file:
        blocks = iter(partial(file.read, _BLOCK), b"")
        # Plain ASCII says nothing about the encoding, so the sample is of the other blocks.
        telling = (block for block in blocks if not block.isascii() or b"\0" in block)
        sample = b"".join(islice(telling, _BLOCKS_SAMPLED))
    if not sample:
        return "utf-8"
    import chardet  # Only now, since it takes longer than scoring a small file.

    name = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if name is None:  # Reading it will say whether it is text.
        return "utf-8"
    if not name.startswith("utf-8"):
        words = re.findall(r"\w{0,20}[^\0-\x7f]\w{0,20}", sample.decode(name, "ignore"))
        shown = f", which gives {listed(list(dict.fromkeys(words))[:3])}" if words else ""
        notes.append(
            f"The file is not UTF-8, so it was read as {name}{shown}; --encoding sets another."
        )
    return name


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
            f"{path} is not text in {encoding}. Give a CSV, TSV, Excel or Parquet file, unpacked, "
            "or name its encoding with --encoding."
        ) from None


def find_separator(head: list[str]) -> str:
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
