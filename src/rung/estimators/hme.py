"""The tree of gates as an estimator."""

from typing import Any, Self

import numpy as np

from rung.core.data import Data
from rung.core.posterior import Fit
from rung.estimators import options
from rung.estimators.base import BayesianClassifier
from rung.tables.labels import Labels, Order
from rung.tables.schema import Schema
from rung.tree import shapes
from rung.tree.fit import TreeSettings, fit_tree
from rung.tree.posterior import TreePosterior


class OrdinalHME(BayesianClassifier):
    """Ordinal regression by a tree of Bayesian gates (Paquet, Holden and Naish-Guzman, 2005).

    Parameters
    ----------
    order : list of labels from low to high, "sorted", or None for numbers and ordered categoricals
    gate : "linear" or "rbf"
    tree : "average" over all trees, the "best" one, "balanced", or nested pairs of labels
    inference : "laplace"
    prior : "auto", or "paquet" for the published one
    costs, random_state, n_jobs, progress : as for every Rung estimator; see docs/reference.md

    Attributes
    ----------
    tree_ : the most probable tree, as nested pairs of labels
    log_evidence_ : the Laplace approximation to the log marginal likelihood
    """

    def __init__(
        self,
        *,
        order: Order = None,
        gate: str = "linear",
        tree: Any = "average",
        inference: str = "laplace",
        prior: str = "auto",
        costs: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.order = order
        self.gate = gate
        self.tree = tree
        self.inference = inference
        self.prior = prior
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    @classmethod
    def paquet(cls, gate: str = "linear", **others: Any) -> Self:
        """The method as published: a balanced tree, and one prior for all of a gate's weights."""
        published: dict[str, Any] = {"gate": gate, "tree": "balanced", "prior": "paquet"}
        return cls(**published | others)

    def _fit(self, rng: np.random.Generator, data: Data, labels: Labels) -> Fit:
        options.one_of("inference", self.inference, "laplace")
        if isinstance(self.tree, tuple | list):
            tree = shapes.from_nested(self.tree, labels.values)
        else:
            tree = options.one_of("tree", self.tree, "average", "best", "balanced")
        settings = TreeSettings(
            gate=options.one_of("gate", self.gate, "linear", "rbf"),
            tree=tree,
            published=options.one_of("prior", self.prior, "auto", "paquet") == "paquet",
            n_jobs=self.n_jobs,
        )
        return fit_tree(rng, data, settings)

    def _adopt(self, schema: Schema, labels: Labels, fit: Fit) -> None:
        super()._adopt(schema, labels, fit)
        assert isinstance(fit.posterior, TreePosterior)
        self.tree_ = shapes.to_nested(fit.posterior.likeliest_tree(), labels.values)
        self.log_evidence_ = fit.posterior.log_evidence
