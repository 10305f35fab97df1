"""Estimators by their short names, as stacks, comparisons and the command line take them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rung.errors import RungError, no_such, option
from rung.estimators.base import Classifier, is_ordinal, unfitted
from rung.estimators.gp import OrdinalGP
from rung.estimators.hme import OrdinalHME
from rung.estimators.linear import LinearClassifier, OrdinalLinear
from rung.estimators.mars import MARSClassifier, OrdinalMARS
from rung.estimators.regression import OrdinalRegression
from rung.estimators.svm import OrdinalSVM
from rung.modelfile.saved import Recipe


class Catalogue:
    """The stacks are passed in, since they are both in the catalogue and users of it."""

    def __init__(self, stack: type[Classifier], unordered_stack: type[Classifier]) -> None:
        kinds = (
            stack,
            unordered_stack,
            LinearClassifier,
            MARSClassifier,
            OrdinalGP,
            OrdinalHME,
            OrdinalLinear,
            OrdinalMARS,
            OrdinalRegression,
            OrdinalSVM,
        )
        self.classes: dict[str, type[Classifier]] = {kind.__name__: kind for kind in kinds}
        self.ordered: dict[str, Callable[[], Classifier]] = {
            "auto": stack,
            "stack": stack,
            "linear": OrdinalLinear,
            "hme": OrdinalHME,
            "hme-rbf": partial(OrdinalHME, gate="rbf"),
            "hme-gp": partial(OrdinalHME, gate="gp"),
            "hme-mars": partial(OrdinalHME, gate="mars"),
            "mars": OrdinalMARS,
            "gp": OrdinalGP,
            "svm": OrdinalSVM,
            "regression": OrdinalRegression,
        }
        self.unordered: dict[str, Callable[[], Classifier]] = {
            "auto": unordered_stack,
            "stack": unordered_stack,
            "linear": LinearClassifier,
            "mars": MARSClassifier,
        }

    def by_name(self, name: str, ordered: bool) -> Classifier:
        if name not in self.ordered:
            raise no_such("model", name, self.ordered)
        if not ordered and name not in self.unordered:
            raise RungError(
                f"The model {name!r} needs ordered labels. List them from low to high with "
                f"{option('order')}, or use 'stack', 'mars' or 'linear'."
            )
        return (self.ordered if ordered else self.unordered)[name]()

    def by_recipe(self, recipe: Recipe) -> Classifier:
        return unfitted(self.classes[recipe.estimator], recipe.options)

    def resolve(self, models: Any, ordered: bool) -> dict[str, Classifier]:
        """Named estimators, from a dictionary or a list of names, estimators or pairs of both."""
        items = list(models.items()) if isinstance(models, Mapping) else models
        items = [items] if isinstance(items, str) else items
        if not isinstance(items, list | tuple) or not items:
            raise RungError(
                f"models cannot be {models!r}. Give a list of names or of Rung estimators."
            )
        named: dict[str, Classifier] = {}
        for item in items:
            if isinstance(item, tuple | list) and len(item) == 2:
                name = str(item[0])
                model = item[1]
            else:
                name = item if isinstance(item, str) else type(item).__name__
                model = item
            model = self.by_name(model, ordered) if isinstance(model, str) else model
            if not isinstance(model, Classifier):
                raise RungError(
                    f"models holds {model!r}. Give names such as 'mars', or Rung estimators."
                )
            if is_ordinal(model) and not ordered:
                raise RungError(
                    f"{name} needs ordered labels. List them from low to high with order=."
                )
            named[name if name not in named else f"{name} {len(named) + 1}"] = model
        return named
