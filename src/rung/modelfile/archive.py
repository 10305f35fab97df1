"""The container of a model file: a zip of one JSON header and NumPy arrays, never a pickle."""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from rung.core.soundness import Unsound, require
from rung.errors import RungError
from rung.runtime.files import PathLike, atomic_write
from rung.version import __version__

MAX_UNPACKED_BYTES = 4 * 2**30
MAX_HEADER_BYTES = 256 * 2**20
# Each stack within a stack adds about ten levels.
MAX_NESTING = 200
_HEADER = "header.json"


@dataclass
class Arrays:
    """The arrays of a file that is being written. One that is added twice is stored once."""

    by_identity: dict[int, tuple[str, np.ndarray]] = field(default_factory=dict)

    def add(self, array: np.ndarray) -> str:
        """Gives its name in the file."""
        name = f"{len(self.by_identity)}.npy"
        return self.by_identity.setdefault(id(array), (name, array))[0]


@dataclass
class Archive:
    """A file that is open. Its `content` is JSON that nothing has checked yet."""

    version: int
    content: Any
    zipped: zipfile.ZipFile
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def array(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            self.arrays[name] = _read_array(self.zipped, name)
        return self.arrays[name]


def write(path: PathLike, version: int, content: Any, arrays: Arrays) -> None:
    header = {"format": "rung", "version": version, "written_by": __version__, "content": content}
    with (
        atomic_write(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=4) as zipped,
    ):
        zipped.writestr(_HEADER, json.dumps(header, allow_nan=False))
        for name, array in arrays.by_identity.values():
            with zipped.open(name, "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


@contextmanager
def opened(path: PathLike, newest: int) -> Iterator[Archive]:
    """Raises `RungError` for a file that is not ours to read, and `Unsound` for a damaged one."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115  Only this call's errors are about opening.
    except OSError as error:
        raise RungError(
            f"Cannot open the model {path}: {error.strerror}. Check the path."
        ) from None
    with file:
        if file.read(2) != b"PK":
            raise _foreign(path)
        with _decoding("it is cut short, or is not a whole zip file"):
            zipped = zipfile.ZipFile(file)
        with zipped:
            header = _header(path, zipped)
            yield Archive(_version(path, header, newest), header.get("content"), zipped)


@contextmanager
def _decoding(fault: str) -> Iterator[None]:
    """For calls into zipfile, json and NumPy, which raise a dozen kinds of error on bad bytes."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise Unsound(f"{fault} ({error})") from error


def _foreign(path: PathLike) -> RungError:
    return RungError(
        f"{path} is not a Rung model file. Give a file written by `rung fit` or save()."
    )


def _header(path: PathLike, zipped: zipfile.ZipFile) -> dict[str, Any]:
    if _HEADER not in zipped.namelist():
        raise _foreign(path)
    size = sum(member.file_size for member in zipped.infolist())
    if size > MAX_UNPACKED_BYTES or zipped.getinfo(_HEADER).file_size > MAX_HEADER_BYTES:
        raise RungError(
            f"{path} would unpack to {size / 2**30:.1f} GiB; the limit for a model is "
            f"{MAX_UNPACKED_BYTES // 2**30} GiB, and {MAX_HEADER_BYTES // 2**20} MiB for its "
            "header. Fit it again with fewer draws."
        )
    with _decoding("its header cannot be read"):
        header = json.loads(zipped.read(_HEADER))
    if not isinstance(header, dict) or header.get("format") != "rung":
        raise _foreign(path)
    _check_nesting(header)
    return header


def _check_nesting(header: dict[str, Any]) -> None:
    """Reading is recursive, and must not reach Python's limit."""
    level: list[Any] = [header]
    for _ in range(MAX_NESTING):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
    require(not level, f"its header is nested more than {MAX_NESTING} deep")


def _version(path: PathLike, header: dict[str, Any], newest: int) -> int:
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise Unsound("it has no format version")
    if version > newest:
        raise RungError(
            f"{path} has format version {version}, from a newer Rung; this one reads up "
            f"to version {newest}. Upgrade Rung."
        )
    return version


def _read_array(zipped: zipfile.ZipFile, name: str) -> np.ndarray:
    fault = f"its array {name!r} cannot be read"
    with _decoding(fault), zipped.open(name) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_1_0(member)
        size = zipped.getinfo(name).file_size - member.tell()
    # Checked before any memory is taken. It also means that reading ends at the checksum.
    require(math.prod(shape) * dtype.itemsize == size, f"its array {name!r} has the wrong size")
    # An array with an axis of 0 takes no bytes, however long its other axes are.
    require(max(shape, default=0) <= MAX_UNPACKED_BYTES, f"its array {name!r} is too long")
    with _decoding(fault), zipped.open(name) as member:
        return npy.read_array(member, allow_pickle=False)
