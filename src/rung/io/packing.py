"""From a pipe, standard input or a compressed file to a plain file that can be read twice."""

import bz2
import gzip
import lzma
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import IO, Any

from rung.errors import RungError, listed
from rung.runtime.files import naming_a_full_disk, scratch_folder

STANDARD_INPUT = Path("-")
MAX_UNPACKED_BYTES = 2**30
COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_STARTS = {".gz": rb"\x1f\x8b", ".bz2": rb"BZh\d1AY", ".xz": rb"\xfd7zXZ\0"}
_WORKBOOK_PARTS = {"[Content_Types].xml", "content.xml"}
_DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def unpacked_name(path: Path) -> Path:
    """t.csv for t.csv.gz."""
    return path.with_suffix("") if path.suffix.lower() in (*COMPRESSIONS, ".zip") else path


@contextmanager
def plain_file(path: Path) -> Iterator[Path]:
    """`path` itself, or a temporary file of its contents."""
    name = name_of(path)
    with ExitStack() as stack:
        source = stack.enter_context(_opened(path))
        if path == STANDARD_INPUT or path.is_fifo():
            path = stack.enter_context(scratch_folder()) / "piped"
            place = f"a copy of {name} in {path.parents[1]}"
            with naming_a_full_disk(place), path.open("wb") as copy:
                shutil.copyfileobj(source, copy)
        elif not path.is_file():
            raise RungError(f"{path} is a device. Give a file, or pipe one in.")
        if opener := _unpacker(path, name):
            path = stack.enter_context(scratch_folder()) / "unpacked"
            _unpack(opener, path, name)
        yield path


def _opened(path: Path) -> AbstractContextManager[IO[bytes]]:
    if path == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
        raise RungError("- stands for standard input. Pipe a table in, or name a file.")
    try:
        return nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb")
    except OSError as error:
        raise RungError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _unpacker(path: Path, name: str) -> Callable[[], IO[bytes]] | None:
    with path.open("rb") as file:
        start = file.read(8)
    for suffix, starts in _STARTS.items():
        if re.match(starts, start):
            return lambda: COMPRESSIONS[suffix](path)
    if not start.startswith(b"PK"):
        return None
    try:
        with zipfile.ZipFile(path) as zipped:
            members = {member.filename: member.file_size for member in zipped.infolist()}
    except (*_DAMAGED, ValueError):
        return None
    if _WORKBOOK_PARTS & set(members):
        return None
    # macOS adds files of its own, whose names start with a dot.
    files = [m for m in members if not (m.endswith("/") or PurePosixPath(m).name.startswith("."))]
    if len(files) != 1:
        raise RungError(
            f"{name} holds {len(files)} files: {listed(files, 5)}. Unpack it, and give the one "
            "with the table."
        )
    _check_size(members[files[0]], name)
    return lambda: zipfile.ZipFile(path).open(files[0])


def _check_size(n_bytes: int, name: str) -> None:
    if n_bytes > MAX_UNPACKED_BYTES:
        raise RungError(
            f"{name} would unpack to more than {MAX_UNPACKED_BYTES // 2**30} GiB, which is the "
            "limit. Unpack it first."
        )


def _unpack(opener: Callable[[], IO[bytes]], target: Path, name: str) -> None:
    place = f"the contents of {name} in {target.parents[1]}"
    try:
        with naming_a_full_disk(place), opener() as source, target.open("wb") as file:
            while block := source.read(2**20):
                _check_size(file.tell() + len(block), name)
                file.write(block)
    except RungError:
        raise
    except _DAMAGED as error:
        raise RungError(
            f"{name} cannot be unpacked ({str(error)[:100]}). Copy it again, or pack it without "
            "a password."
        ) from None
