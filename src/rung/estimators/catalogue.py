"""Estimators by their short names, as stacks, comparisons and the command line take them."""

from collections.abc import Mapping
from typing import Any

from rung.errors import RungError, no_such, option
from rung.estimators.base import Classifier, recipe_of
from rung.registry import short_names


def by_name(name: str, ordered: bool) -> Classifier:
    if name in (recipes := short_names(ordered)):
        return recipes[name].unfitted()
    if name in short_names(ordered=True):
        raise RungError(
            f"The model {name!r} needs ordered labels. List them from low to high with "
            f"{option('order')}, or use 'stack', 'mars' or 'linear'."
        )
    raise no_such("model", name, short_names(ordered=True))


def resolve(models: Any, ordered: bool, anyones: bool = False) -> dict[str, Any]:
    """Named estimators, from a dictionary or a list of names, estimators or pairs of both.

    They must be Rung's, unless `anyones` will do.
    """
    items = list(models.items()) if isinstance(models, Mapping) else models
    items = [items] if isinstance(items, str) else items
    if not isinstance(items, list | tuple) or not items:
        raise RungError(f"models cannot be {models!r}. Give a list of names or of Rung estimators.")
    named: dict[str, Any] = {}
    for item in items:
        if isinstance(item, tuple | list) and len(item) == 2:
            name = str(item[0])
            model = item[1]
        else:
            name = item if isinstance(item, str) else type(item).__name__
            model = item
        model = by_name(model, ordered) if isinstance(model, str) else model
        is_foreign = not isinstance(model, Classifier)
        if is_foreign and not (anyones and hasattr(model, "fit")):
            raise RungError(
                f"models holds {model!r}. Give names such as 'mars', or Rung estimators."
            )
        if not is_foreign and recipe_of(model).ordered and not ordered:
            raise RungError(f"{name} needs ordered labels. List them from low to high with order=.")
        named[name if name not in named else f"{name} {len(named) + 1}"] = model
    return named
