"""Writing a file whole or not at all, and leaving nothing behind."""

import errno
import os
import secrets
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rung.errors import RungError

PathLike = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STOPPING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_temporary: set[Path] = set()


class NoRoom(RungError, OSError):
    """A disk or a quota is full."""


def check_writable(path: PathLike) -> None:
    """Raises now what writing to `path` would raise after a long fit."""
    path = Path(path)
    if path.is_dir():
        raise RungError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise RungError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it.")
    if not os.access(path if is_stream(path) else path.resolve().parent, os.W_OK):
        raise RungError(f"Cannot write {path}: permission denied. Choose another folder.")
    # Renaming ignores the permissions of the file that it replaces, and so does `access` for root.
    if path.is_file() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise RungError(
            f"Cannot write {path}: it is read-only. Choose another name, or make it writable."
        )


@contextmanager
def atomic_write(path: PathLike, private: bool = False) -> Iterator[BinaryIO]:
    """A file that replaces `path` only if the block ends without an error.

    Only its owner can read the draft. Unless it is `private`, the result has the permissions of
    the file that it replaces, or else those of any new file.
    """
    check_writable(path)
    if is_stream(Path(path)):
        with naming_a_full_disk(path), Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    with naming_a_full_disk(path), _removed_afterwards(draft):
        # An empty file shows what the umask and the folder allow a new one.
        draft.touch(exist_ok=False)
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        draft.unlink()
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not private and mode != stat.S_IMODE(draft.stat().st_mode):
            draft.chmod(mode)
        draft.replace(target)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with naming_a_full_disk(f"a temporary file in {tempfile.gettempdir()}"):
        folder = Path(tempfile.mkdtemp(prefix="rung-"))
    with _removed_afterwards(folder):
        yield folder


@contextmanager
def naming_a_full_disk(place: PathLike) -> Iterator[None]:
    """The system's own error for a failed write does not say what was being written."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM or isinstance(error, NoRoom):
            raise
        failure = NoRoom(
            f"Cannot write {place}: {os.strerror(error.errno)}. Make room, or write elsewhere."
        )
        failure.errno = error.errno
        raise failure from None


@contextmanager
def tidy_if_terminated() -> Iterator[None]:
    """Removes every thread's part files before a signal ends the process, as it still does.

    Only the main thread can ask for this. A program's own handlers are left in place.
    """
    in_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in _STOPPING if in_main and signal.getsignal(each) == signal.SIG_DFL]
    for each in taken:
        signal.signal(each, _tidy_and_stop)
    try:
        yield
    finally:
        for each in taken:
            if signal.getsignal(each) is _tidy_and_stop:
                signal.signal(each, signal.SIG_DFL)


def _tidy_and_stop(number: int, _: object) -> None:
    for path in list(_temporary):
        _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container is not ended by the default action.


@contextmanager
def _removed_afterwards(path: Path) -> Iterator[None]:
    _temporary.add(path)
    with tidy_if_terminated():
        try:
            yield
        finally:
            _remove(path)
            _temporary.discard(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def is_stream(path: Path) -> bool:
    """Devices and pipes must be written to, never replaced."""
    return path.exists() and not path.is_file()
