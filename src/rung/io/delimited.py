"""The rows of a CSV or TSV file, whatever its encoding and separator."""

import codecs
import csv
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from rung.errors import RungError, listed, option
from rung.io.cells import SURELY_DECIMAL, Block, CaseTest, ParsedNumbers, StoredColumn, is_number
from rung.io.conventions import Notes, ReadOptions

ROW_NAMES = "(row names)"
MAX_LINE_CHARACTERS = 2**24
_MOST_BYTES_DETECTED = 2**25
_NUMBERS_TO_SPACES = bytes.maketrans(b"0123456789.,;-", b" " * 14)
_PADDED = re.compile(rb"0(?<![-\w.:/]0)\d++(?![-\w.:/])")
_FIRST_ROWS = 12
_READ_SINGLY = 4
_BLOCK = 2**16
# Earlier versions are exact to the last digit only if they are asked.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT: dict[str, Any] = {} if _IS_EXACT else {"float_precision": "round_trip"}


class DelimitedFile:
    """A text file at `path`, which messages call `name`. `usual` is the separator it promises."""

    def __init__(
        self, path: Path, name: str, usual: str, options: ReadOptions, notes: Notes
    ) -> None:
        self.path = path
        self.name = name
        self.encoding = options.encoding or _encoding(path, notes)
        head = list(islice(self._lines(), 200))
        head = head[: max(20, sum(size < 2**16 for size in accumulate(map(len, head))))]
        declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0]) if head else None
        self.separator = options.separator or (declared[1] if declared else _separator(head))
        if not options.separator and self.separator != usual:
            notes.add(f"Fields are separated by {self.separator!r}.")
        # pandas splits quickly only at these.
        self._in_packed = self.separator if self.separator in ",;\t|" else ","
        self.starts_with_declaration = bool(declared)
        self.has_row_names = False
        on_top = head and not declared and options.header_row in (None, 1)
        if on_top and self._has_row_names(quoted=head[0].startswith('"')):
            self.has_row_names = True
            notes.add("The header is one name short, so the first field is taken as a row name.")

    def blocks(self, n_rows: int, plain: CaseTest | None = None) -> Iterator[Block]:
        source = self._lines()
        done = 0
        while some := list(islice(source, plain.n_above if plain and not done else n_rows)):
            if plain and done and (packed := self._if_plain(some, plain)):
                yield range(done + 1, done + len(some) + 1), packed
                done += len(some)
                continue
            reader = self._split(chain(some, source))
            lines = []
            rows = []
            try:
                while reader.line_num < len(some):  # A quoted field may go on beyond them.
                    lines.append(done + reader.line_num + 1)
                    rows.append(next(reader))
            except csv.Error as error:
                raise RungError(
                    f"Line {lines[-1]} of {self.name} cannot be split into fields ({error}). Look "
                    'for a quotation mark that is not closed; inside quotes, write one as "".'
                ) from None
            if not done and self.starts_with_declaration:
                rows[0] = []
            if not done and self.has_row_names:
                rows[0] = [ROW_NAMES, *rows[0]]
            done += reader.line_num
            yield lines, rows

    def packed(self, rows: list[list[Any]]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self._in_packed, quoting=csv.QUOTE_ALL).writerows(rows)
        return text.getvalue().replace("\0", "").encode()

    def columns(self, parts: list[bytes]) -> list[StoredColumn]:
        return CaseLines(b"".join(parts), self._in_packed).columns()

    def _split(self, lines: Iterator[str]) -> Any:
        # Strict reading catches an open quote, but it would refuse a space after a closed one.
        mark = re.escape(self.separator)
        padding = re.compile(rf'(?<=[^"{mark} \r\n]") +(?=[{mark}\r\n]|\Z)')
        lines = (padding.sub("", line) if '" ' in line else line for line in lines)
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)

    def _if_plain(self, lines: list[str], plain: CaseTest) -> bytes | None:
        """The lines, packed, if each is one case. Splitting them here would be slow."""
        packed = (text := "".join(lines)).encode()
        mark = re.escape(self.separator)
        field = rf'"(?<![^{mark}\n]")[^"\r\n]*+(?:""[^"\r\n]*+)*+"(?=[{mark}\r\n])'
        unquoted = re.sub(field, "", text).encode() if '"' in text else packed
        others = bytes(range(1, 256)).translate(None, f'"\n{self._in_packed}'.encode())
        outline = f"{self.separator * (plain.width - 1)}\n" * len(lines)
        if unquoted.translate(None, others) != outline.encode():
            return None
        pattern = rf'(?i)\n("?+(?:{plain.odd_start.pattern})"?{mark}.*)'
        odd = (found[1] for found in re.finditer(pattern, f"\n{text}"))
        with suppress(csv.Error):
            return packed if all(map(plain.is_case, self._split(chain(odd, lines[-1:])))) else None
        return None

    def _has_row_names(self, quoted: bool) -> bool:
        """R writes no name above them. A stray comma in every row must not pass for that."""
        header, *rows = next(self.blocks(20))[1]
        rows = [row for row in rows if row]
        if len(header) < 2 or {len(row) for row in rows} != {len(header) + 1}:
            return False
        names = [row[0] for row in rows]
        lasts = [row[-1] for row in rows]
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

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                while line := file.readline(MAX_LINE_CHARACTERS):
                    if len(line) == MAX_LINE_CHARACTERS:
                        raise RungError(
                            f"{self.name} has a line of more than {MAX_LINE_CHARACTERS:,} "
                            "characters, which is the limit. Give a table with a row on each line."
                        )
                    # Where files were joined, each may have begun with a byte-order mark.
                    yield line.removeprefix("\ufeff") or "\n"
        except UnicodeError:
            raise RungError(
                f"{self.name} is not text in {self.encoding}. Give a CSV, TSV, Excel, Parquet, "
                f"SPSS, Stata or SAS file, or name its encoding with {option('encoding')}."
            ) from None


def _encoding(path: Path, notes: Notes) -> str:
    """From the distinct words. Among a table's numbers, chardet would take "Köln" for Chinese."""
    with path.open("rb") as file:
        start = file.read(_MOST_BYTES_DETECTED).translate(_NUMBERS_TO_SPACES)
    # In parts that end with a whole word, since a list of all the words would be large.
    parts = re.finditer(rb"(?s).{1,1000000}\S*", start)
    text = b" ".join(dict.fromkeys(chain.from_iterable(part[0].split() for part in parts)))
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(text, encoding_era=era, max_bytes=len(text) + 1)["encoding"]
    name = "utf-8" if found in (None, "ascii") else codecs.lookup(found or "").name
    if not name.startswith("utf-8"):
        note = f"The file is not UTF-8, so it was read as {name}"
        words = re.findall(r"\w{0,20}[^\0-\x7f]\w{0,20}", text[: 2**18].decode(name, "ignore"))
        if words and not name.startswith("utf"):
            note += notes.quoting(f", which gives {listed(list(dict.fromkeys(words))[:3])}")
        notes.add(f"{note}; {option('encoding')} sets another.")
    return name


def _separator(head: list[str]) -> str:
    text = "".join(head)
    body = [line for line in head[1:] if line.strip()]
    if body and "," not in head[0] and all(re.fullmatch(r"-?\d+(,\d+)?\s*", line) for line in body):
        return ";"  # One column, with decimal commas.
    if len(marks := [mark for mark in ",;\t|" if mark in text]) < 2:
        return "".join(marks) or ","
    import clevercsv  # Only now, since it takes longer than scoring a small file.

    dialect = clevercsv.Detector().detect(text, marks)
    return (dialect and dialect.delimiter) or marks[0]


class CaseLines:
    """Lines of a text file that are all cases, which pandas can therefore parse at once."""

    def __init__(self, lines: bytes, separator: str) -> None:
        self.lines = lines
        self.separator = separator
        self._texts: dict[int, np.ndarray] = {}

    def columns(self) -> list[StoredColumn]:
        """Numbers that can mean nothing else are parsed, and all other columns are text."""
        text = io.TextIOWrapper(io.BytesIO(self.lines), "utf-8", newline="")
        rows = csv.reader(text, delimiter=self.separator, skipinitialspace=True)
        starts = list(map("\n".join, zip(*islice(rows, _FIRST_ROWS), strict=True)))
        frame = self._read(na_values=["", "NA"], keep_default_na=False)
        kinds = [dtype.kind for dtype in frame.dtypes.tolist()]
        columns: dict[int, StoredColumn] = dict(self._numbers(frame, kinds, starts))
        for place in (place for place, kind in enumerate(kinds) if kind == "O"):
            cells = frame[place].array
            if infer_dtype(cells) == "string" and not cells.isna().any():
                columns[place] = cells
        if others := [place for place in range(len(kinds)) if place not in columns]:
            columns |= self._as_text(others)
        return [columns[place] for place in range(len(kinds))]

    def _numbers(self, frame: pd.DataFrame, kinds: list[str], starts: list[str]) -> Any:
        """Each such column with its place. 007 may be a name, and 1.234 may be thousands."""
        proved = {p for p, k in enumerate(kinds) if k == "f" and SURELY_DECIMAL.search(starts[p])}
        whole_kinds = "i" if b"." in self.lines else "if"
        whole = [place for place, kind in enumerate(kinds) if kind in whole_kinds]
        places = sorted({*proved, *(whole if whole and not self._has_padded() else ())})
        numbers = (frame[places] if len(places) < len(kinds) else frame).to_numpy(float).T
        # NaN for a column of gaps. Longer whole numbers are names.
        largest = np.fmax(np.fmax.reduce(numbers, axis=1), -np.fmin.reduce(numbers, axis=1))
        for place, own, size in zip(places, numbers, largest.tolist(), strict=True):
            if size < 1e15:
                texts = partial(self._text_of, place)
                yield place, ParsedNumbers(own, kinds[place] == "i", place in proved, texts)

    def _has_padded(self) -> bool:
        """The pattern is slow, so it searches only if some zero may start a number."""
        for start in range(0, len(self.lines), _BLOCK):
            part = np.frombuffer(self.lines[start : start + _BLOCK + 2], np.uint8)
            follows = (part[:-2] < ord("-")) | (part[:-2] == ord(self.separator))
            if (follows & (part[1:-1] == ord("0")) & (part[2:] >= ord("0"))).any():
                return bool(_PADDED.search(self.lines))
        return bool(_PADDED.match(self.lines))

    def _text_of(self, place: int) -> np.ndarray:
        """A target and a group are wanted alone. If more columns are, probably all will be."""
        if place not in self._texts:
            self._texts |= self._as_text([place] if len(self._texts) < _READ_SINGLY else None)
        return self._texts[place]

    def _as_text(self, places: Sequence[int] | None) -> dict[int, Any]:
        frame = self._read(usecols=places, dtype=object, na_filter=False)
        return dict(zip(frame.columns, frame.to_numpy(object).T, strict=True))

    def _read(self, **options: Any) -> pd.DataFrame:
        options |= {"sep": self.separator, "skipinitialspace": True, "skip_blank_lines": False}
        options |= {"low_memory": len(self.lines) > 2**24}
        # A column of mixed types is read again, as text.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(io.BytesIO(self.lines), header=None, **options, **_EXACT)
