"""The kinds of entry in a model file's header, from which each version's table is built.

A codec writes a value as JSON, and reads it back after checking its type. `where` is the entry's
path in the header, for messages.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rung.core.soundness import FINITE, Unsound, require
from rung.errors import RungError, listed
from rung.modelfile.archive import Archive, Arrays
from rung.registry import ESTIMATORS, Recipe


class Codec(ABC):
    @abstractmethod
    def write(self, value: Any, arrays: Arrays) -> Any: ...

    @abstractmethod
    def read(self, entry: Any, file: Archive, where: str) -> Any:
        """Raises `Unsound` for an entry that `write` could not have given."""


def marked(entry: Any, mark: str, kind: type, where: str) -> Any:
    """What an entry such as {"tuple": [...]} holds."""
    fits = isinstance(entry, dict) and list(entry) == [mark] and isinstance(entry[mark], kind)
    require(fits, f"{where} should be marked as {mark!r}")
    return entry[mark]


@dataclass(frozen=True)
class Scalar(Codec):
    """A value of one of the `types`. Infinities and NaN are written as {"float": "inf"}."""

    description: str
    types: tuple[type, ...]
    least: float = -math.inf
    as_float: bool = False

    def write(self, value: Any, arrays: Arrays) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        return value

    def read(self, entry: Any, file: Archive, where: str) -> Any:
        if entry in ({"float": "inf"}, {"float": "-inf"}, {"float": "nan"}):
            entry = float(entry["float"])
        fits = type(entry) in self.types
        if type(entry) is int:
            fits = fits and self.least <= entry and abs(entry) <= FINITE
        require(fits, f"{where} should be {self.description}, not {listed([entry])}")
        return float(entry) if self.as_float else entry


@dataclass(frozen=True)
class Coded(Codec):
    """One of a few values. `meanings` gives the value for each stored word or number."""

    meanings: Mapping[str | int, Any]

    def write(self, value: Any, arrays: Arrays) -> Any:
        return {meaning: code for code, meaning in self.meanings.items()}[value]

    def read(self, entry: Any, file: Archive, where: str) -> Any:
        known = type(entry) in (str, int) and entry in self.meanings
        require(known, f"{where} should be one of {listed(self.meanings)}, not {listed([entry])}")
        return self.meanings[entry]


@dataclass(frozen=True)
class Array(Codec):
    """An array with `ndim` axes, stored as `dtype` or as a narrower type of its kind.

    `to_stored` and `from_stored` translate any codes in it.
    """

    dtype: Any
    ndim: int
    to_stored: Callable[[np.ndarray], np.ndarray] = np.asarray
    from_stored: Callable[[np.ndarray], np.ndarray] = np.asarray

    def write(self, value: np.ndarray, arrays: Arrays) -> Any:
        return {"array": arrays.add(self.to_stored(value))}

    def read(self, entry: Any, file: Archive, where: str) -> np.ndarray:
        array = file.array(marked(entry, "array", str, where))
        dtype = np.dtype(self.dtype)
        same_kind = (array.dtype.kind, array.dtype.names) == (dtype.kind, dtype.names)
        require(same_kind and np.can_cast(array.dtype, dtype), f"{where} has the wrong type")
        require(array.ndim == self.ndim, f"{where} should have {self.ndim} axes, not {array.ndim}")
        return self.from_stored(array.astype(dtype, copy=False))


@dataclass(frozen=True)
class TupleOf(Codec):
    """Written as {"tuple": [...]}."""

    item: Codec
    length: int | None = None

    def write(self, value: Sequence[Any], arrays: Arrays) -> Any:
        return {"tuple": [self.item.write(each, arrays) for each in value]}

    def read(self, entry: Any, file: Archive, where: str) -> tuple[Any, ...]:
        items = marked(entry, "tuple", list, where)
        require(self.length in (None, len(items)), f"{where} should have {self.length} items")
        return tuple(self.item.read(each, file, f"{where}[{i}]") for i, each in enumerate(items))


@dataclass(frozen=True)
class DictOf(Codec):
    """Written as {"dict": [[key, value], ...]}, since JSON's own keys can only be text."""

    key: Codec
    item: Codec

    def write(self, value: Mapping[Any, Any], arrays: Arrays) -> Any:
        pairs = [[self.key.write(k, arrays), self.item.write(v, arrays)] for k, v in value.items()]
        return {"dict": pairs}

    def read(self, entry: Any, file: Archive, where: str) -> dict[Any, Any]:
        found = {}
        for pair in marked(entry, "dict", list, where):
            require(isinstance(pair, list) and len(pair) == 2, f"{where} should hold pairs")
            key = self.key.read(pair[0], file, f"a key of {where}")
            require(key not in found, f"{where} has {listed([key])} twice")
            found[key] = self.item.read(pair[1], file, f"{where}.{key}")
        return found


@dataclass(frozen=True)
class Maybe(Codec):
    """A value, or null for None."""

    codec: Codec

    def write(self, value: Any, arrays: Arrays) -> Any:
        return None if value is None else self.codec.write(value, arrays)

    def read(self, entry: Any, file: Archive, where: str) -> Any:
        return None if entry is None else self.codec.read(entry, file, where)


@dataclass(frozen=True)
class Verbatim(Codec):
    """JSON that another codec will read, or has written."""

    def write(self, value: Any, arrays: Arrays) -> Any:
        return value

    def read(self, entry: Any, file: Archive, where: str) -> Any:
        return entry


@dataclass(frozen=True)
class Record(Codec):
    """Written as {"record": name, "fields": {...}}, and read by calling `constructor`.

    `name` and the keys of `fields` are the stored names, which never change. Where the code has
    come to call a field something else, `renamed` gives the attribute for the stored name. A
    field that came after this version has the constructor's default.
    """

    name: str
    constructor: Callable[..., Any]
    fields: Mapping[str, Codec]
    renamed: Mapping[str, str] = field(default_factory=dict)

    def with_fields(self, fields: Mapping[str, Codec]) -> "Record":
        """The record of a later version, which adds or changes these."""
        return replace(self, fields={**self.fields, **fields})

    def write(self, value: Any, arrays: Arrays) -> Any:
        return {"record": self.name, "fields": self.write_fields(value, arrays)}

    def read(self, entry: Any, file: Archive, where: str) -> Any:
        name, fields = _record(entry, where)
        require(name == self.name, f"{where} should be a {self.name}, not {listed([name])}")
        return self.read_fields(fields, file, where)

    def write_fields(self, value: Any, arrays: Arrays) -> dict[str, Any]:
        return {
            name: codec.write(getattr(value, self.renamed.get(name, name)), arrays)
            for name, codec in self.fields.items()
        }

    def read_fields(self, entries: Mapping[str, Any], file: Archive, where: str) -> Any:
        absent = [name for name in self.fields if name not in entries]
        unknown = [name for name in entries if name not in self.fields]
        require(not absent, f"{where} lacks {listed(absent)}")
        require(not unknown, f"{where} has the unknown field {listed(unknown)}")
        values = {
            self.renamed.get(name, name): codec.read(entries[name], file, f"{where}.{name}")
            for name, codec in self.fields.items()
        }
        return self.constructor(**values)


@dataclass(frozen=True)
class OneOf(Codec):
    """Any of several records. They are listed by a function, so that one may hold another."""

    records: Callable[[], Sequence[Record]]

    def write(self, value: Any, arrays: Arrays) -> Any:
        by_type = {record.constructor: record for record in self.records()}
        return by_type[type(value)].write(value, arrays)

    def read(self, entry: Any, file: Archive, where: str) -> Any:
        name, fields = _record(entry, where)
        by_name = {record.name: record for record in self.records()}
        require(name in by_name, f"{where} cannot be a {listed([name])}")
        return by_name[name].read_fields(fields, file, where)


def _record(entry: Any, where: str) -> tuple[str, dict[str, Any]]:
    match entry:
        case {"record": str(name), "fields": dict(fields), **others} if not others:
            return name, fields
    raise Unsound(f"{where} should be a record")


TEXT = Scalar("text", (str,))
TEXT_OR_NONE = Scalar("text or null", (str, type(None)))
TRUTH = Scalar("true or false", (bool,))
COUNT = Scalar("a whole number, 0 or more", (int,), least=0)
NUMBER = Scalar("a number", (int, float), as_float=True)


_PLAIN = Scalar("text, a number or null", (str, int, float, bool, type(None)))


class _RecipeCodec(Codec):
    """No format lists the estimators or their options, so a new one needs no new format."""

    def write(self, value: Recipe, arrays: Arrays) -> Any:
        return _RECIPE_FIELDS.write(value, arrays)

    def read(self, entry: Any, file: Archive, where: str) -> Recipe:
        recipe: Recipe = _RECIPE_FIELDS.read(entry, file, where)
        if recipe.estimator not in ESTIMATORS:
            raise RungError(
                f"This Rung has no model called {listed([recipe.estimator])}. If a newer Rung "
                "saved it, upgrade Rung. If not, its file is damaged: copy it again."
            )
        n_jobs = recipe.options.get("n_jobs")
        require(isinstance(n_jobs, int | None), f"n_jobs in {where} should be a whole number")
        return recipe


class _Option(Codec):
    """Whatever a user may give as an option. The estimator checks it when it is used."""

    def write(self, value: Any, arrays: Arrays) -> Any:
        match value:
            case Recipe():
                return RECIPE.write(value, arrays)
            case np.ndarray():
                return {"array": arrays.add(value)}
            case list():
                return [self.write(item, arrays) for item in value]
            case tuple():
                return TupleOf(self).write(value, arrays)
            case Mapping():
                return DictOf(self, self).write(value, arrays)
        plain = value.item() if isinstance(value, np.generic) else value
        if not isinstance(plain, str | int | float | None):
            raise RungError(
                f"A {type(value).__name__} cannot be saved. Give options as plain values."
            )
        return _PLAIN.write(plain, arrays)

    def read(self, entry: Any, file: Archive, where: str) -> Any:
        match entry:
            case {"record": _}:
                return RECIPE.read(entry, file, where)
            case {"array": _}:
                return file.array(marked(entry, "array", str, where))
            case list():
                return [self.read(item, file, where) for item in entry]
            case {"tuple": _}:
                return TupleOf(self).read(entry, file, where)
            case {"dict": _}:
                return DictOf(_PLAIN, self).read(entry, file, where)
        return _PLAIN.read(entry, file, where)


RECIPE = _RecipeCodec()
_RECIPE_FIELDS = Record("Recipe", Recipe, {"estimator": TEXT, "options": DictOf(TEXT, _Option())})
