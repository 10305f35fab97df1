"""Models by their short names, as stacks, comparisons and the command line take them."""

from collections.abc import Mapping
from typing import Any

import rung
from rung.core.errors import RungError, no_such
from rung.estimators.base import Classifier

ORDERED: dict[str, tuple[str, dict[str, Any]]] = {
    "auto": ("OrdinalStack", {}),
    "stack": ("OrdinalStack", {}),
    "linear": ("OrdinalLinear", {}),
    "hme": ("OrdinalHME", {}),
    "hme-rbf": ("OrdinalHME", {"gate": "rbf"}),
    "hme-gp": ("OrdinalHME", {"gate": "gp"}),
    "hme-mars": ("OrdinalHME", {"gate": "mars"}),
    "mars": ("OrdinalMARS", {}),
    "gp": ("OrdinalGP", {}),
    "svm": ("OrdinalSVM", {}),
}


def by_name(name: str, ordered: bool) -> Any:
    if name not in ORDERED:
        raise no_such("model", name, ORDERED)
    if ordered:
        kind, options = ORDERED[name]
        return getattr(rung, kind)(**options)
    if name not in ("auto", "mars"):
        raise RungError(
            f"The model {name!r} needs ordered labels. List them from low to high with --order "
            "(order= in Python), or use the model 'mars'."
        )
    return rung.MARSClassifier()


def resolve(models: Any, ordered: bool) -> dict[str, Any]:
    """Named estimators, from a dictionary or a list of names, estimators or pairs of both."""
    items = list(models.items()) if isinstance(models, Mapping) else models
    items = [items] if isinstance(items, str) else items
    if not isinstance(items, list | tuple) or not items:
        raise RungError(f"models cannot be {models!r}. Give a list of names or of Rung estimators.")
    named: dict[str, Any] = {}
    for item in items:
        pair = isinstance(item, tuple | list) and len(item) == 2
        name, model = (
            item if pair else (item if isinstance(item, str) else type(item).__name__, item)
        )
        model = by_name(model, ordered) if isinstance(model, str) else model
        if not isinstance(model, Classifier):
            raise RungError(
                f"models holds {model!r}. Give names such as 'mars', or Rung estimators."
            )
        if model._ordered and not ordered:
            raise RungError(f"{name} needs ordered labels. List them from low to high with order=.")
        named[str(name) if name not in named else f"{name} {len(named) + 1}"] = model
    return named
