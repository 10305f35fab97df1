"""Estimators to and from model files. docs/model-file.md describes the format."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

import rung
from rung.core import archive
from rung.core.files import PathLike
from rung.core.posterior import Fit
from rung.estimators.base import Classifier
from rung.tables.costs import as_mapping

# The only classes that a file can name. Their names and fields are the format: to change one,
# raise archive.FORMAT_VERSION and convert the old fields here.
_RECORDS = {
    "core.diagnostics": ("Diagnostics",),
    "core.features": ("Features",),
    "estimators.saving": ("Recipe",),
    "gp.posterior": ("GPPosterior",),
    "linear.basis": ("LinearBasis", "RadialBasis"),
    "linear.gate": ("GaussianGate",),
    "linear.gate_sampler": ("SampledGate",),
    "linear.ordinal": ("LinearPosterior",),
    "mars.draws": ("Draws",),
    "mars.inputs": ("Number", "Category"),
    "mars.posterior": ("MarsPosterior",),
    "stack.fit": ("StackPosterior", "Standing"),
    "stack.neighbours": ("NeighbourPosterior",),
    "svm.fit": ("SVMPredictor",),
    "tables.labels": ("Labels",),
    "tables.origin": ("Origin",),
    "tables.schema": ("Schema", "Column"),
    "tree.posterior": ("TreePosterior",),
    "tree.rich_gates": ("ModelGate", "RawInputs"),
}


@dataclass(frozen=True)
class Recipe:
    """An estimator before fitting."""

    estimator: str
    options: Mapping[str, Any]


def save(model: Classifier, path: PathLike) -> None:
    content = {
        "recipe": _recipe(model),
        "schema": model._schema,
        "labels": model._labels,
        "origin": model._origin,
        "posterior": model._posterior,
        "diagnostics": model.diagnostics_,
    }
    archive.write(path, content)


def load(path: PathLike) -> Classifier:
    """Opens a model written by `save` or `rung fit`. No code in the file is ever run."""
    model: Classifier = archive.read(path, _record_class, _assemble)
    return model


def _record_class(name: str) -> Callable[..., Any]:
    module = {record: module for module, records in _RECORDS.items() for record in records}[name]
    return getattr(import_module(f"rung.{module}"), name)


def _assemble(content: Mapping[str, Any]) -> Classifier:
    model = _estimator(content["recipe"])
    model._origin = content["origin"]
    model._adopt(
        content["schema"], content["labels"], Fit(content["posterior"], content["diagnostics"])
    )
    return model


def _estimator(recipe: Recipe) -> Classifier:
    kind = getattr(rung, recipe.estimator) if recipe.estimator in rung.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, Classifier)):
        raise ValueError(f"unknown estimator {recipe.estimator!r}")
    return kind(**_mapped(recipe.options, Recipe, _estimator))


def _recipe(model: Classifier) -> Recipe:
    kind = next(k for k in type(model).__mro__ if k.__module__.startswith("rung.estimators"))
    options = {name: getattr(model, name) for name in kind._get_param_names()}  # type: ignore[attr-defined]
    if not isinstance(options["costs"], str | None):
        options["costs"] = dict(as_mapping(options["costs"]))
    plain = {name: _plain(value) for name, value in options.items()}
    return Recipe(kind.__name__, _mapped(plain, Classifier, _recipe))


def _mapped(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """`value` with each `kind` in it converted, however deep: a stack's options hold estimators."""
    if isinstance(value, Mapping):
        return {key: _mapped(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, kind, convert) for item in value)
    return convert(value) if isinstance(value, kind) else value


def _plain(option: Any) -> Any:
    if isinstance(option, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(option, os.PathLike):
        return os.fspath(option)
    if isinstance(option, np.ndarray | pd.Series | pd.Index):
        return option.tolist()
    if np.iterable(option) and not isinstance(option, str | tuple | list | Mapping):
        return list(option)
    return option
