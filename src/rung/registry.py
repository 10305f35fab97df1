"""The one list of Rung's models, and `Recipe`, which names one of them with its options.

The list holds only names. So the command line and the model file can read it without importing
scikit-learn, and an estimator's module is imported only when that estimator is needed.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

from rung.errors import RungError, listed


class Entry(NamedTuple):
    """`posterior` names the class that a fit gives, and `ordered` is whether its labels are.

    `short_names` are those that stacks, `rung.compare` and `--model` take, each with the options
    that it sets.
    """

    posterior: str
    ordered: bool
    short_names: Mapping[str, Mapping[str, Any]]


_GATES = {f"hme-{gate}": {"gate": gate} for gate in ("rbf", "gp", "mars")}

# By the name of the estimator in `rung`.
ESTIMATORS: Mapping[str, Entry] = {
    "OrdinalStack": Entry("StackPosterior", True, {"auto": {}, "stack": {}}),
    "OrdinalLinear": Entry("LinearPosterior", True, {"linear": {}}),
    "OrdinalHME": Entry("TreePosterior", True, {"hme": {}, **_GATES}),
    "OrdinalMARS": Entry("MarsPosterior", True, {"mars": {}}),
    "OrdinalGP": Entry("GPPosterior", True, {"gp": {}}),
    "OrdinalSVM": Entry("SVMPredictor", True, {"svm": {}}),
    "OrdinalRegression": Entry("RegressionPosterior", True, {"regression": {}}),
    "StackClassifier": Entry("StackPosterior", False, {"auto": {}, "stack": {}}),
    "LinearClassifier": Entry("MultinomialPosterior", False, {"linear": {}}),
    "MARSClassifier": Entry("MarsPosterior", False, {"mars": {}}),
}


@dataclass(frozen=True)
class Recipe:
    """One of `ESTIMATORS` with its options. One that is absent has its default.

    In a model file the options are plain values, and a stack's members are recipes themselves.
    """

    estimator: str
    options: Mapping[str, Any]

    @property
    def ordered(self) -> bool:
        return ESTIMATORS[self.estimator].ordered

    def unfitted(self) -> Any:
        """The estimator."""
        kind = getattr(import_module("rung"), self.estimator)
        if unknown := self.options.keys() - inspect.signature(kind).parameters.keys():
            raise RungError(
                f"{self.estimator} has no option {listed(sorted(map(str, unknown)))}. If a newer "
                "Rung saved this model, upgrade Rung. If not, its file is damaged: copy it again."
            )
        return kind(**converted(self.options, Recipe, Recipe.unfitted))

    def model(self) -> Any:
        """The `Model` that the options describe. This checks them."""
        return self.unfitted().__rung_model__()


def short_names(ordered: bool) -> dict[str, Recipe]:
    """The models for ordered labels, or those for unordered ones."""
    return {
        name: Recipe(estimator, options)
        for estimator, entry in ESTIMATORS.items()
        if entry.ordered == ordered
        for name, options in entry.short_names.items()
    }


def converted(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """`value` with each `kind` in it converted, however deep: a stack's options hold estimators."""
    if isinstance(value, Mapping):
        return {key: converted(item, kind, convert) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(converted(item, kind, convert) for item in value)
    return convert(value) if isinstance(value, kind) else value
