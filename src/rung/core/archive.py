"""The container of a model file: a zip of one JSON header and NumPy arrays, never a pickle."""

import dataclasses
import json
import math
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

import rung
from rung.core.errors import RungError
from rung.core.files import PathLike, atomic_write

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 4 * 2**30
MAX_HEADER_BYTES = 256 * 2**20
_HEADER = "header.json"

Builder = Callable[[str], Callable[..., Any]]


def write(path: PathLike, content: Any) -> None:
    """`content` is made of JSON values, tuples, dictionaries, arrays and dataclasses."""
    arrays: dict[int, tuple[str, np.ndarray]] = {}
    header = {
        "format": "rung",
        "version": FORMAT_VERSION,
        "written_by": rung.__version__,
        "content": _pack(content, arrays),
    }
    with (
        atomic_write(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped,
    ):
        zipped.writestr(_HEADER, json.dumps(header, allow_nan=False))
        for name, array in arrays.values():
            with zipped.open(name, "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def read(path: PathLike, builder: Builder, finish: Callable[[Any], Any]) -> Any:
    """`finish` of the content. `builder` gives the dataclass for a name, or raises KeyError."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115  Only this call's errors are about opening.
    except OSError as error:
        raise RungError(
            f"Cannot open the model {path}: {error.strerror}. Check the path."
        ) from None
    with file:
        if file.read(2) != b"PK":
            raise _foreign(path)
        try:
            with zipfile.ZipFile(file) as zipped:
                return finish(_unpack(_header(path, zipped)["content"], zipped, builder, {}))
        except _Refused as error:
            raise RungError(str(error)) from None
        except Exception as error:
            raise RungError(
                f"The model file {path} is damaged or cut short ({str(error)[:200]}). "
                "Copy it again, or fit the model again."
            ) from error


class _Refused(RungError):
    """A sound file that is not ours to read."""


def _foreign(path: PathLike) -> _Refused:
    return _Refused(
        f"{path} is not a Rung model file. Give a file written by `rung fit` or save()."
    )


def _header(path: PathLike, zipped: zipfile.ZipFile) -> dict[str, Any]:
    if _HEADER not in zipped.namelist():
        raise _foreign(path)
    size = sum(member.file_size for member in zipped.infolist())
    if size > MAX_UNPACKED_BYTES or zipped.getinfo(_HEADER).file_size > MAX_HEADER_BYTES:
        raise _Refused(
            f"{path} would unpack to {size / 2**30:.1f} GiB; the limit for a model is "
            f"{MAX_UNPACKED_BYTES // 2**30} GiB, and {MAX_HEADER_BYTES // 2**20} MiB for its "
            "header. Fit it again with fewer draws."
        )
    header = json.loads(zipped.read(_HEADER))
    if not isinstance(header, dict) or header.get("format") != "rung":
        raise _foreign(path)
    if header["version"] > FORMAT_VERSION:
        raise _Refused(
            f"{path} has format version {header['version']}, from a newer Rung; this one reads up "
            f"to version {FORMAT_VERSION}. Upgrade Rung."
        )
    return header


def _pack(value: Any, arrays: dict[int, tuple[str, np.ndarray]]) -> Any:
    if isinstance(value, np.ndarray):
        return {"array": arrays.setdefault(id(value), (f"{len(arrays)}.npy", value))[0]}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, list):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _pack(list(value), arrays)}
    if isinstance(value, Mapping):
        return {"dict": [_pack(list(pair), arrays) for pair in value.items()]}
    if dataclasses.is_dataclass(value):
        fields = {f.name: _pack(getattr(value, f.name), arrays) for f in dataclasses.fields(value)}
        return {"record": type(value).__name__, "fields": fields}
    if isinstance(value, str | int | float | None):
        return value
    raise RungError(f"A {type(value).__name__} cannot be saved. Give options as plain values.")


def _unpack(value: Any, zipped: zipfile.ZipFile, builder: Builder, arrays: dict[str, Any]) -> Any:
    def unpack(item: Any) -> Any:
        return _unpack(item, zipped, builder, arrays)

    match value:
        case list():
            return [unpack(item) for item in value]
        case {"array": name}:
            if name not in arrays:
                arrays[name] = _read_array(zipped, name)
            return arrays[name]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(unpack(items))
        case {"dict": pairs}:
            return dict(unpack(pairs))
        case {"record": name, "fields": fields}:
            return builder(name)(**{field: unpack(item) for field, item in fields.items()})
        case dict():
            raise ValueError("an entry of unknown kind")
    return value


def _read_array(zipped: zipfile.ZipFile, name: str) -> np.ndarray:
    with zipped.open(name) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_1_0(member)
        # Checked before any memory is taken. It also means that reading ends at the checksum.
        if math.prod(shape) * dtype.itemsize != zipped.getinfo(name).file_size - member.tell():
            raise ValueError("an array of the wrong size")
    with zipped.open(name) as member:
        return npy.read_array(member, allow_pickle=False)
