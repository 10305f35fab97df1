"""The stacks as estimators."""

from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rung.errors import RungError
from rung.estimators import options
from rung.estimators.base import Classifier, member_of, monotone_of, parts_that_may_hold_rows
from rung.estimators.bayesian import BayesianClassifier
from rung.estimators.catalogue import Catalogue
from rung.estimators.outcome import Outcome
from rung.estimators.recipes import converted
from rung.estimators.regression import OrdinalRegression
from rung.fitted import Fitted
from rung.helptext import documented
from rung.modelfile.saved import Recipe
from rung.models.stack.model import StackModel
from rung.runtime import deadline
from rung.runtime.files import PathLike
from rung.tables.costs import Costs
from rung.tables.labels import Labels, Order
from rung.tables.monotone import Monotone


class _Stack(BayesianClassifier):
    _resumable = True
    models: Any
    effort: float
    max_seconds: float | None
    monotone: Monotone

    def _fit_rows(
        self, rng: np.random.Generator, X: Any, y: Any, weight: Any, groups: Any
    ) -> Outcome:
        """The budget includes encoding the table."""
        with deadline.within(options.seconds(self.max_seconds)):
            return super()._fit_rows(rng, X, y, weight, groups)

    def _model(self, labels: Labels) -> StackModel:
        effort = options.positive("effort", self.effort)
        stack = StackModel(self._ordered, None, effort, options.seconds(self.max_seconds))
        if options.is_auto(self.models):
            return stack
        members = CATALOGUE.resolve(self.models, self._ordered)
        if any(isinstance(each, OrdinalRegression) for each in members.values()):
            raise RungError(
                "OrdinalRegression cannot be a member of a stack, which prepares the columns in "
                "its own way. Use 'linear' there, or set the two side by side with rung.compare."
            )
        models = {name: member_of(each, labels) for name, each in members.items()}
        for name, each in members.items():
            if monotone_of(each) and monotone_of(each) != self.monotone:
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
        named = (
            {} if options.is_auto(self.models) else CATALOGUE.resolve(self.models, self._ordered)
        )
        return [part for each in named.values() for part in parts_that_may_hold_rows(each, n_rows)]

    @classmethod
    def _from_options(cls, stored: dict[str, Any]) -> Self:
        return cls(**converted(stored, Recipe, CATALOGUE.by_recipe))

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        standings = fitted.posterior.describe_members()
        self.members_ = pd.DataFrame([asdict(standing) for standing in standings])
        self.weights_ = {standing.name: standing.weight for standing in standings}


@documented
class OrdinalStack(_Stack):
    """Several ordinal models, mixed with the weights that best predict left-out rows.

    This is the default choice for ordered labels. Each posterior draw comes from one member, so
    intervals widen where the members disagree.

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

    def __init__(
        self,
        *,
        order: Order = None,
        models: Any = "auto",
        effort: float = 1.0,
        max_seconds: float | None = None,
        checkpoint: PathLike | None = None,
        monotone: Monotone = None,
        weighting: str = "auto",
        costs: Costs = None,
        random_state: options.Seed = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.order = order
        self.models = models
        self.effort = effort
        self.max_seconds = max_seconds
        self.checkpoint = checkpoint
        self.monotone = monotone
        self.weighting = weighting
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress


@documented
class StackClassifier(_Stack):
    """Several classifiers, mixed with the weights that best predict left-out rows.

    This is the default choice for binary and unordered labels. Each draw comes from one member, so
    intervals widen where the members disagree.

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

    _ordered = False

    def __init__(
        self,
        *,
        models: Any = "auto",
        effort: float = 1.0,
        max_seconds: float | None = None,
        checkpoint: PathLike | None = None,
        monotone: Monotone = None,
        weighting: str = "auto",
        costs: Costs = None,
        random_state: options.Seed = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.models = models
        self.effort = effort
        self.max_seconds = max_seconds
        self.checkpoint = checkpoint
        self.monotone = monotone
        self.weighting = weighting
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress


CATALOGUE = Catalogue(OrdinalStack, StackClassifier)
