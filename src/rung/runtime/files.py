"""Writing a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rung.errors import RungError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raises now what writing to `path` would raise after a long fit."""
    path = Path(path)
    if path.is_dir():
        raise RungError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise RungError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it.")
    if not os.access(path if _is_stream(path) else path.parent, os.W_OK):
        raise RungError(f"Cannot write {path}: permission denied. Choose another folder.")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` only if the block ends without an error."""
    check_writable(path)
    if _is_stream(Path(path)):
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """Devices and pipes must be written to, never replaced."""
    return path.exists() and not path.is_file()
