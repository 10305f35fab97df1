"""The codec of an estimator's name and options."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rung.core.soundness import require
from rung.errors import RungError, listed
from rung.modelfile.archive import Archive, Arrays
from rung.modelfile.codecs import TEXT, Codec, DictOf, Record, Scalar, TupleOf, marked
from rung.modelfile.saved import Recipe

_PLAIN = Scalar("text, a number or null", (str, int, float, bool, type(None)))


@dataclass(frozen=True)
class Recipes(Codec):
    """`options` lists those that each estimator may have. One that is absent has its default."""

    options: Mapping[str, Collection[str]]

    def write(self, value: Recipe, arrays: Arrays) -> Any:
        if unknown := self._unknown(value):
            raise RuntimeError(f"The format has no place for {listed(unknown)}.")
        return self._record.write(value, arrays)

    def read(self, entry: Any, file: Archive, where: str) -> Recipe:
        recipe: Recipe = self._record.read(entry, file, where)
        unknown = self._unknown(recipe)
        require(not unknown, f"{where} names {listed(unknown)}, which this format does not have")
        n_jobs = recipe.options.get("n_jobs")
        require(isinstance(n_jobs, int | None), f"n_jobs in {where} should be a whole number")
        return recipe

    def _unknown(self, recipe: Recipe) -> list[str]:
        if recipe.estimator not in self.options:
            return [recipe.estimator]
        return [name for name in recipe.options if name not in self.options[recipe.estimator]]

    @property
    def _record(self) -> Record:
        return Record("Recipe", Recipe, {"estimator": TEXT, "options": DictOf(TEXT, _Option(self))})


@dataclass(frozen=True)
class _Option(Codec):
    """Whatever a user may give as an option. The estimator checks it when it is used."""

    recipes: Recipes

    def write(self, value: Any, arrays: Arrays) -> Any:
        match value:
            case Recipe():
                return self.recipes.write(value, arrays)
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
                return self.recipes.read(entry, file, where)
            case {"array": _}:
                return file.array(marked(entry, "array", str, where))
            case list():
                return [self.read(item, file, where) for item in entry]
            case {"tuple": _}:
                return TupleOf(self).read(entry, file, where)
            case {"dict": _}:
                return DictOf(_PLAIN, self).read(entry, file, where)
        return _PLAIN.read(entry, file, where)
