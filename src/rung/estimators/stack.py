"""The stacks as estimators."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from rung.errors import RungError
from rung.estimators.base import BayesianClassifier, Classifier, parts_that_may_hold_rows, recipe_of
from rung.estimators.catalogue import resolve
from rung.estimators.regression import OrdinalRegression
from rung.fitted import Fitted
from rung.fitting import options
from rung.helptext import documented
from rung.models.stack.model import StackModel
from rung.runtime.files import PathLike
from rung.tables.costs import Costs
from rung.tables.labels import Order
from rung.tables.monotone import Monotone


class _Stack(BayesianClassifier):
    models: Any
    effort: float
    max_seconds: float | None
    monotone: Monotone

    def _model(self) -> StackModel:
        effort = options.positive("effort", self.effort)
        ordered = recipe_of(self).ordered
        stack = StackModel(ordered, None, effort, options.seconds(self.max_seconds))
        if options.is_auto(self.models):
            return stack
        members = self._members()
        if any(isinstance(each, OrdinalRegression) for each in members.values()):
            raise RungError(
                "OrdinalRegression cannot be a member of a stack, which prepares the columns in "
                "its own way. Use 'linear' there, or set the two side by side with rung.compare."
            )
        models = {name: each.__rung_model__() for name, each in members.items()}
        for name, each in members.items():
            if (own := getattr(each, "monotone", None)) and own != self.monotone:
                raise RungError(
                    f"The member {name!r} has a monotone of its own, which the other members would "
                    "undo. Give monotone to the stack, which passes it on."
                )
            if self.monotone and not models[name].keeps_directions:
                raise RungError(
                    f"The member {name!r} cannot keep to monotone. Leave it out, or leave models "
                    "at \"auto\". 'linear', 'mars' and 'hme-mars' can."
                )
        return replace(stack, members=models)

    def _parts_that_may_hold_rows(self, n_rows: int) -> list[Classifier]:
        members = self._members().values()
        return [part for each in members for part in parts_that_may_hold_rows(each, n_rows)]

    def _members(self) -> dict[str, Classifier]:
        """Those that the user chose, if any."""
        return {} if options.is_auto(self.models) else resolve(self.models, recipe_of(self).ordered)

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        scores = fitted.posterior.describe_members()
        self.members_ = pd.DataFrame([asdict(score) for score in scores])
        self.weights_ = {score.name: score.weight for score in scores}


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class OrdinalStack(_Stack):
    """Several ordinal models, mixed with the weights that best predict left-out rows.

    This is the default choice for ordered labels. Each posterior draw is a weighted mean of the
    members' draws.

    Parameters
    ----------
    $order
    models : "auto", list or dict, default="auto"
        "auto" picks members that suit the table's size. Otherwise give Rung estimators, or the
        names "linear", "hme", "hme-rbf", "hme-gp", "hme-mars", "mars", "gp" and "svm". To name
        them yourself, give (name, estimator) pairs or a dictionary.
    $stacking
    $monotone
    $common

    Attributes
    ----------
    $members
    $ordinal_attributes

    References
    ----------
    $stack_references

    Examples
    --------
    $data
    $new
    >>> model = rung.OrdinalStack(order=order, models=["linear", "gp"], random_state=0).fit(X, y)
    >>> list(model.weights_), model.predict(new).tolist()
    (['linear', 'gp'], ['low', 'high'])
    """

    order: Order = None
    models: Any = "auto"
    effort: float = 1.0
    max_seconds: float | None = None
    checkpoint: PathLike | None = None
    monotone: Monotone = None
    weighting: str = "auto"
    costs: Costs = None
    random_state: options.Seed = None
    n_jobs: int | None = None
    progress: bool | str = "auto"


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class StackClassifier(_Stack):
    """Several classifiers, mixed with the weights that best predict left-out rows.

    This is the default choice for binary and unordered labels. Each draw is a weighted mean of the
    members' draws.

    Parameters
    ----------
    models : "auto", list or dict, default="auto"
        "auto" is MARS, the linear model, a kernel model, a forest and boosted trees, as far as
        they suit the table. Otherwise give Rung estimators of unordered labels, or the names
        "linear" and "mars". To name them yourself, give (name, estimator) pairs or a dictionary.
    $stacking
    $monotone
    $common

    Attributes
    ----------
    $members
    $attributes

    References
    ----------
    $stack_references

    Examples
    --------
    $data
    $new
    >>> model = rung.StackClassifier(random_state=0).fit(X, y == "high")
    >>> model.predict(new).tolist(), round(sum(model.weights_.values()))
    ([False, True], 1)
    """

    models: Any = "auto"
    effort: float = 1.0
    max_seconds: float | None = None
    checkpoint: PathLike | None = None
    monotone: Monotone = None
    weighting: str = "auto"
    costs: Costs = None
    random_state: options.Seed = None
    n_jobs: int | None = None
    progress: bool | str = "auto"
