"""The stack as an estimator."""

from dataclasses import asdict
from typing import Any, Self

import pandas as pd

from rung.errors import RungError
from rung.estimators import options
from rung.estimators.base import member_of
from rung.estimators.bayesian import BayesianClassifier
from rung.estimators.catalogue import Catalogue
from rung.estimators.recipes import converted
from rung.estimators.regression import OrdinalRegression
from rung.fitted import Fitted
from rung.helptext import documented
from rung.modelfile.saved import Recipe
from rung.models.stack.model import StackModel
from rung.runtime.files import PathLike
from rung.tables.costs import Costs
from rung.tables.labels import Labels, Order


@documented
class OrdinalStack(BayesianClassifier):
    """Several ordinal models, mixed with the weights that best predict left-out rows.

    This is the default choice for ordered labels. Each posterior draw comes from one member, so
    intervals widen where the members disagree. A saved stack contains training rows.

    Parameters
    ----------
    $order
    models : "auto", list or dict, default="auto"
        "auto" picks members that suit the table's size. Otherwise give Rung estimators, or the
        names "linear", "hme", "hme-rbf", "hme-gp", "hme-mars", "mars", "gp" and "svm". To name
        them yourself, give (name, estimator) pairs or a dictionary.
    effort : float, default=1.0
        Multiplies the limit of work of the members that sample.
    $checkpoint
    $common

    Attributes
    ----------
    members_ : pandas.DataFrame
        Each member's `name`, `weight`, left-out `log_loss` with its `log_loss_se` and `method`,
        and whether it `converged`.
    weights_ : dict of str to float
        Each member's weight, by name.
    $ordinal_attributes

    References
    ----------
    Yao, Vehtari, Simpson and Gelman (2018). Using stacking to average Bayesian predictive
    distributions.

    Examples
    --------
    $data
    $new
    >>> model = rung.OrdinalStack(order=order, models=["linear", "gp"], random_state=0).fit(X, y)
    >>> list(model.weights_), model.predict(new).tolist()
    (['linear', 'gp'], ['low', 'high'])
    """

    _resumable = True

    def __init__(
        self,
        *,
        order: Order = None,
        models: Any = "auto",
        effort: float = 1.0,
        checkpoint: PathLike | None = None,
        weighting: str = "auto",
        costs: Costs = None,
        random_state: options.Seed = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.order = order
        self.models = models
        self.effort = effort
        self.checkpoint = checkpoint
        self.weighting = weighting
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _model(self, labels: Labels) -> StackModel:
        effort = options.positive("effort", self.effort)
        if options.is_auto(self.models):
            return StackModel(effort=effort)
        members = CATALOGUE.resolve(self.models, ordered=True)
        if any(isinstance(each, OrdinalRegression) for each in members.values()):
            raise RungError(
                "OrdinalRegression cannot be a member of a stack, which prepares the columns in "
                "its own way. Use 'linear' there, or set the two side by side with rung.compare."
            )
        return StackModel({name: member_of(each, labels) for name, each in members.items()}, effort)

    @classmethod
    def _from_options(cls, stored: dict[str, Any]) -> Self:
        return cls(**converted(stored, Recipe, CATALOGUE.by_recipe))

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        standings = fitted.posterior.describe_members()
        self.members_ = pd.DataFrame([asdict(standing) for standing in standings])
        self.weights_ = {standing.name: standing.weight for standing in standings}


CATALOGUE = Catalogue(OrdinalStack)
