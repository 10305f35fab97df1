"""The rows of a CSV or TSV file, whatever its encoding and separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import accumulate, chain, islice
from pathlib import Path

from rung.errors import RungError, listed
from rung.reading.cells import is_number
from rung.reading.notes import Notes
from rung.reading.options import ReadOptions
from rung.reading.rows import Block

ROW_NAMES = "(row names)"
MAX_LINE_CHARACTERS = 2**24
_BLOCK = 1024
_BLOCKS_SAMPLED = 128
# Unicode and Windows' code pages. Given every encoding, a detector picks exotic ones.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "gb18030", "cp949", "big5"),
]
_LINE_END = re.compile(r"\r\n|\r|\n")
# Where files were joined, each may have begun with a byte-order mark.
_LEADING_MARK = re.compile(r"(?<![^\r\n])\ufeff")


class Delimited:
    """A text file at `path`, which messages call `name`. `usual` is the separator it promises."""

    def __init__(
        self, path: Path, name: str, usual: str, options: ReadOptions, notes: Notes
    ) -> None:
        self.path, self.name = path, name
        self.encoding = options.encoding or _encoding(path, notes)
        head = list(islice(_lines(self._texts()), 200))
        head = head[: max(20, sum(size < 2**16 for size in accumulate(map(len, head))))]
        declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0]) if head else None
        self.separator = options.separator or (declared[1] if declared else find_separator(head))
        if not options.separator and self.separator != usual:
            notes.add(f"Fields are separated by {self.separator!r}.")
        self.starts_with_declaration, self.has_row_names = bool(declared), False
        on_top = head and not declared and options.header_row in (None, 1)
        if on_top and self._has_row_names(quoted=head[0].startswith('"')):
            self.has_row_names = True
            notes.add("The header is one name short, so the first field is taken as a row name.")

    def blocks(self, n_rows: int) -> Iterator[Block]:
        # Strict reading catches an open quote, but it would refuse a space after a closed one.
        mark = re.escape(self.separator)
        padding = re.compile(rf'(?<=[^"{mark} \r\n]") +(?=[{mark}\r\n]|\Z)')
        texts = (padding.sub("", t) if '"' in t and '" ' in t else t for t in self._texts())
        reader = csv.reader(
            _lines(texts), delimiter=self.separator, skipinitialspace=True, strict=True
        )
        while True:
            first = reader.line_num + 1
            rows: list[list[str]] = []
            try:
                rows.extend(islice(reader, n_rows))
            except csv.Error as error:
                raise RungError(
                    f"Line {_starts(rows, first)[-1]} of {self.name} cannot be split into fields "
                    f"({error}). Look for a quotation mark that is not closed; inside quotes, "
                    'write one as "".'
                ) from None
            if not rows:
                return
            after = reader.line_num + 1
            lines = range(first, after) if after - first == len(rows) else _starts(rows, first)[:-1]
            if first == 1 and self.starts_with_declaration:
                rows[0] = []
            if first == 1 and self.has_row_names:
                rows[0] = [ROW_NAMES, *rows[0]]
            yield lines, rows

    def _has_row_names(self, quoted: bool) -> bool:
        """R writes no name above them. A stray comma in every row must not pass for that."""
        header, *rows = next(self.blocks(20))[1]
        rows = [row for row in rows if row]
        if len(header) < 2 or {len(row) for row in rows} != {len(header) + 1}:
            return False
        names, lasts = [row[0] for row in rows], [row[-1] for row in rows]
        if not (all(header) and all(names) and any(lasts)) or len(set(names)) < len(names):
            return False
        # The first line may be a title, above the true header.
        for top, *rest in list(zip(*rows, strict=True))[1:]:
            if top not in ("", "NA") and not is_number(top) and any(map(is_number, rest)):
                return False
        counted = [[str(n + start) for n in range(len(rows))] for start in (0, 1)]
        numbered = len(rows) > 2 and names in counted
        complete = all(lasts) and not header[0].lower().endswith("id")
        return quoted or (complete and (numbered or self.separator != ","))

    def _texts(self) -> Iterator[str]:
        """The file, in pieces that end with a line."""
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                while text := file.read(2**16):
                    rest = file.readline(MAX_LINE_CHARACTERS)
                    if len(rest) == MAX_LINE_CHARACTERS:
                        raise RungError(
                            f"{self.name} has a line of more than {MAX_LINE_CHARACTERS:,} "
                            "characters, which is the limit. Give a table with a row on each line."
                        )
                    text += rest
                    yield _LEADING_MARK.sub("", text) if "\ufeff" in text else text
        except UnicodeError:
            raise RungError(
                f"{self.name} is not text in {self.encoding}. Give a CSV, TSV, Excel, Parquet, "
                "SPSS, Stata or SAS file, or name its encoding with --encoding."
            ) from None


def _lines(texts: Iterator[str]) -> Iterator[str]:
    return chain.from_iterable(io.StringIO(text, newline="") for text in texts)


def _starts(rows: list[list[str]], first: int) -> list[int]:
    """The line of each row, and of the next. A quoted field may hold line ends."""
    heights = (1 + len(_LINE_END.findall(" ".join(row))) for row in rows)
    return list(accumulate(heights, initial=first))


def _tells_encoding(block: bytes) -> bool:
    """Plain ASCII does not."""
    return not block.isascii() or b"\0" in block


def _encoding(path: Path, notes: Notes) -> str:
    with path.open("rb") as file:
        parts = (p for p in iter(partial(file.read, 2**8 * _BLOCK), b"") if _tells_encoding(p))
        blocks = (part[at : at + _BLOCK] for part in parts for at in range(0, len(part), _BLOCK))
        sample = b"".join(islice((b for b in blocks if _tells_encoding(b)), _BLOCKS_SAMPLED))
    if not sample:
        return "utf-8"
    import chardet  # Only now, since it takes longer than scoring a small file.

    name = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if name is None:  # Reading it will say whether it is text.
        return "utf-8"
    if not name.startswith("utf-8"):
        words = re.findall(r"\w{0,20}[^\0-\x7f]\w{0,20}", sample.decode(name, "ignore"))
        shown = f", which gives {listed(list(dict.fromkeys(words))[:3])}" if words else ""
        notes.add(
            f"The file is not UTF-8, so it was read as {name}{shown}; --encoding sets another."
        )
    return name


def find_separator(head: list[str]) -> str:
    """The one that gives most rows the same number of fields. A comma may be a decimal mark."""

    @cache
    def regularity(separator: str) -> int:
        if not any(separator in line for line in head):
            return 0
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
