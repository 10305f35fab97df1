"""A model file's members, and every small edit that can be made to them."""

import io
import json
import zipfile
from functools import partial

import numpy as np

HEADER = "header.json"
WRONG_VALUES = [None, "x", -1, 0, 10**6, 1e300, {"float": "nan"}, {"float": "inf"}, True, [], {}]


def members_of(path):
    with zipfile.ZipFile(path) as zipped:
        return {
            name: json.loads(zipped.read(name)) if name == HEADER else np.load(zipped.open(name))
            for name in zipped.namelist()
        }


def rewritten(path, change, target):
    """Writes to `target` a copy of the file, after `change` has edited its members."""
    members = members_of(path)
    change(members)
    with zipfile.ZipFile(target, "w") as zipped:
        zipped.writestr(HEADER, json.dumps(members.pop(HEADER)))
        for name, array in members.items():
            content = io.BytesIO()
            np.save(content, array)
            zipped.writestr(name, content.getvalue())
    return target


def edits_of(path):
    """Each edit's description, and a function that makes it to the members."""
    members = members_of(path)
    parts = members[HEADER]["content"]["dict"]
    for keys, entry in _entries(parts, (HEADER, "content", "dict")):
        where = "/".join([parts[keys[3]][0], *(str(key) for key in keys[5:] if key != "fields")])
        yield f"{where} removed", partial(_remove, keys)
        for value in WRONG_VALUES:
            yield f"{where} = {value}", partial(_put, keys, value)
        if isinstance(entry, list) and entry:
            yield f"{where} longer", partial(_put, keys, [*entry, entry[0]])
            yield f"{where} reversed", partial(_put, keys, entry[::-1])
        if keys[-1] == "array":
            yield f"{where} absent", partial(_remove, [entry])
            for how, array in _wrong_arrays(members[entry]):
                yield f"{where} {how}", partial(_put, [entry], array)


def _entries(value, keys):
    """Every entry at any depth. Of a long list, the first few stand for the rest."""
    inside = value.items() if isinstance(value, dict) else ()
    for key, entry in enumerate(value[:6]) if isinstance(value, list) else inside:
        yield (*keys, key), entry
        yield from _entries(entry, (*keys, key))


def _holder(members, keys):
    for key in keys[:-1]:
        members = members[key]
    return members


def _put(keys, value, members):
    _holder(members, keys)[keys[-1]] = value


def _remove(keys, members):
    del _holder(members, keys)[keys[-1]]


def _wrong_arrays(array):
    yield "with another axis", array[None]
    yield "flat", array.ravel()
    yield "transposed", array.T
    yield "as text", np.full(array.shape, "x")
    yield "zeros", np.zeros_like(array)
    for axis in range(array.ndim):
        yield f"cut on axis {axis}", np.delete(array, np.s_[:1], axis)
        yield f"empty on axis {axis}", np.delete(array, np.s_[:], axis)
        yield f"doubled on axis {axis}", np.repeat(array, 2, axis)
        yield f"reversed on axis {axis}", np.flip(array, axis)
    for field in array.dtype.names or [...]:
        for value in _wrong_numbers(array[field].dtype):
            for part, cells in (("first", np.s_[:1]), ("all", np.s_[:])):
                changed = array.copy()
                with np.errstate(over="ignore"):  # In half precision, a large value is infinite.
                    changed[field].flat[cells] = value
                yield f"{'' if field is ... else field} {part} set to {value}".lstrip(), changed


def _wrong_numbers(dtype):
    if dtype.kind == "f":
        return [np.nan, np.inf, -1, 1e-30, 1e25, np.finfo(dtype).max]
    return [True] if dtype.kind == "b" else [np.iinfo(dtype).min, 7, np.iinfo(dtype).max]
