"""The stack as an estimator."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from rung.core.data import Data
from rung.core.files import PathLike
from rung.core.parallel import n_threads
from rung.core.posterior import Fit
from rung.estimators import catalogue, options
from rung.estimators.base import BayesianClassifier
from rung.estimators.gp import OrdinalGP
from rung.estimators.hme import OrdinalHME
from rung.estimators.linear import OrdinalLinear
from rung.estimators.mars import OrdinalMARS
from rung.stack.fit import Member, StackPosterior, fit_stack
from rung.stack.neighbours import fit_neighbours
from rung.tables.labels import Labels, Order
from rung.tables.schema import Schema

# Fewer cases than this for each level leave a tree's deep gates guessing, yet looking good.
_CASES_PER_LEVEL_FOR_GATES = 25
_MOST_ROWS = {
    "rules": 150,
    "ep": 400,
    "exact gp": 700,
    "neighbours": 3000,
    "gp": 100_000,
    "hme-mars": 100_000,
}
# K-fold refits give only mean probabilities, which need far less sampling than intervals do.
_REFIT_EFFORT = 0.1


class OrdinalStack(BayesianClassifier):
    """Several ordinal models, mixed with the weights that best predict left-out rows.

    This is the default choice for ordered labels. A saved stack contains training rows.

    Parameters
    ----------
    order : list of labels from low to high, "sorted", or None for numbers and ordered categoricals
    models : "auto" picks members that suit the table's size; or a list of names such as "linear",
        "hme", "gp" and "mars", of Rung estimators, or of (name, estimator) pairs
    effort : multiplies the limit of work of the members that sample
    checkpoint : a folder where sampling is saved as it goes, so that a killed fit can resume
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
        checkpoint: PathLike | None = None,
        costs: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.order = order
        self.models = models
        self.effort = effort
        self.checkpoint = checkpoint
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _fit(self, rng: np.random.Generator, data: Data, labels: Labels) -> Fit:
        effort, auto = options.positive("effort", self.effort), options.is_auto(self.models)
        members = {}
        for name, model in self._models(data).items():
            full, quick = (self._prepared(model, effort * share) for share in (1, _REFIT_EFFORT))
            if hasattr(quick, "n_chains"):
                quick.n_chains = 1
            members[name] = Member(*(partial(m._fit, labels=labels) for m in (full, quick)))
        if auto and len(data.y) <= _MOST_ROWS["neighbours"]:
            members["neighbours"] = Member(fit_neighbours, fit_neighbours)
        return fit_stack(rng, data, members, self.n_jobs)

    def _models(self, data: Data) -> dict[str, Any]:
        auto = options.is_auto(self.models)
        return catalogue.resolve(_suited(data) if auto else self.models, ordered=True)

    def _bytes(self, data: Data, labels: Labels) -> float:
        each = sorted(
            self._prepared(m, 1)._bytes(data, labels) for m in self._models(data).values()
        )
        return float(sum(each[-n_threads(self.n_jobs) :]))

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
    fits = {name: len(data.y) <= most for name, most in _MOST_ROWS.items()}
    gates = bool(data.weight.sum() >= _CASES_PER_LEVEL_FOR_GATES * data.n_classes)
    # A mixture needs less of each sampler than a sampler alone does.
    effort = float(np.clip(len(data.y) / 2e4, 0.2, 1))
    members = {
        "mars": OrdinalMARS(effort=effort),
        "hme-mars": gates
        and fits["hme-mars"]
        and data.n_classes > 2
        and OrdinalHME(gate="mars", effort=effort / 4),
        "gp": fits["gp"]
        and OrdinalGP(
            inference="ep" if fits["ep"] else "laplace",
            n_inducing="auto" if fits["exact gp"] else 300,
        ),
        "rules": fits["rules"]
        and OrdinalMARS(
            degrees=0, max_terms=8, max_interaction=2, coef_prior="laplace", effort=0.05
        ),
        "hme-rbf": gates and OrdinalHME(gate="rbf"),
        "linear": OrdinalLinear(),
    }
    return {name: model for name, model in members.items() if model is not False}
