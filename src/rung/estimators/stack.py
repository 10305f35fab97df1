"""The stack as an estimator."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from rung.core.data import Data
from rung.core.posterior import Fit
from rung.estimators import catalogue, options
from rung.estimators.base import BayesianClassifier
from rung.estimators.gp import OrdinalGP
from rung.stack.fit import Member, StackPosterior, fit_stack
from rung.tables.labels import Labels, Order
from rung.tables.schema import Schema

# A mixture needs less of each sampler than a sampler alone does.
_MEMBER_EFFORT = 0.06
_MOST_EP_ROWS, _MOST_EXACT_ROWS, _MOST_ROWS_FOR_ALL = 400, 700, 100_000


class OrdinalStack(BayesianClassifier):
    """Several ordinal models, mixed with the weights that best predict left-out rows.

    This is the default choice for ordered labels. A saved stack with a Gaussian-process member
    contains training rows.

    Parameters
    ----------
    order : list of labels from low to high, "sorted", or None for numbers and ordered categoricals
    models : "auto" picks members that suit the table's size; or a list of names such as "linear",
        "hme", "gp" and "mars", of Rung estimators, or of (name, estimator) pairs
    effort : multiplies the limit of work of the members that sample
    costs, random_state, n_jobs, progress : as for every Rung estimator; see docs/reference.md

    Attributes
    ----------
    members_ : a frame of each member's weight and leave-one-out log loss
    weights_ : each member's weight, by name
    """

    def __init__(
        self,
        *,
        order: Order = None,
        models: Any = "auto",
        effort: float = 1.0,
        costs: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.order = order
        self.models = models
        self.effort = effort
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _fit(self, rng: np.random.Generator, data: Data, labels: Labels) -> Fit:
        effort, models = options.positive("effort", self.effort), self.models
        if options.is_auto(models):
            models, effort = _suited(data), effort * max(_MEMBER_EFFORT, min(len(data.y) / 2e4, 1))
        members = {}
        for name, model in catalogue.resolve(models, ordered=True).items():
            full, quick = (self._prepared(model, effort * share) for share in (1, 0.2))
            members[name] = Member(*(partial(m._fit, labels=labels) for m in (full, quick)))
        return fit_stack(rng, data, members, self.n_jobs)

    def _prepared(self, model: Any, effort: float) -> Any:
        model = clone(model).set_params(n_jobs=self.n_jobs)
        return model.set_params(effort=model.effort * effort) if hasattr(model, "effort") else model

    def _adopt(self, schema: Schema, labels: Labels, fit: Fit) -> None:
        super()._adopt(schema, labels, fit)
        assert isinstance(fit.posterior, StackPosterior)
        self.members_ = pd.DataFrame([asdict(standing) for standing in fit.posterior.standings])
        self.weights_ = {standing.name: standing.weight for standing in fit.posterior.standings}


def _suited(data: Data) -> dict[str, Any]:
    """The dearest come first, so that the threads finish together."""
    n_rows = len(data.y)
    members: dict[str, Any] = {"mars": "mars"}
    if data.n_classes > 2 and n_rows <= _MOST_ROWS_FOR_ALL:
        members["hme-mars"] = "hme-mars"
    if n_rows <= _MOST_ROWS_FOR_ALL:
        members["gp"] = OrdinalGP(
            inference="ep" if n_rows <= _MOST_EP_ROWS else "laplace",
            n_inducing="auto" if n_rows <= _MOST_EXACT_ROWS else 300,
        )
    return members | {"hme-rbf": "hme-rbf", "linear": "linear"}
