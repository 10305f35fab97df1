"""An estimator's options, as the plain values that a model file holds."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from rung.errors import RungError
from rung.modelfile.saved import Recipe
from rung.tables.costs import as_mapping


def released_class(kind: type) -> type | None:
    """The class of Rung's own that `kind` is, or is derived from."""
    return next((k for k in kind.__mro__ if k.__module__.startswith("rung.estimators.")), None)


def recipe_of(estimator: BaseEstimator) -> Recipe:
    """A user's subclass is saved as the class that it extends."""
    kind = released_class(type(estimator))
    if kind is None:
        raise RungError(f"A {type(estimator).__name__} cannot be saved. Give Rung estimators.")
    options = {
        name: getattr(estimator, name) for name in sorted(inspect.signature(kind).parameters)
    }
    if "checkpoint" in options:  # The path may be private, and is of no use after the fit.
        options["checkpoint"] = None
    if not isinstance(options["costs"], str | None):
        options["costs"] = dict(as_mapping(options["costs"]))
    plain = {name: _plain(value) for name, value in options.items()}
    return Recipe(kind.__name__, converted(plain, BaseEstimator, recipe_of))


def converted(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """`value` with each `kind` in it converted, however deep: a stack's options hold estimators."""
    if isinstance(value, Mapping):
        return {key: converted(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(converted(item, kind, convert) for item in value)
    return convert(value) if isinstance(value, kind) else value


def _plain(option: Any) -> Any:
    if isinstance(option, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(option, np.ndarray | pd.Series | pd.Index):
        return option.tolist()
    if np.iterable(option) and not isinstance(option, str | tuple | list | Mapping):
        return list(option)
    return option
