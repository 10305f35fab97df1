"""The tree of gates as an estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from rung.core.data import Data
from rung.core.errors import RungError
from rung.core.files import PathLike
from rung.core.posterior import Fit
from rung.estimators import options
from rung.estimators.base import BayesianClassifier
from rung.partitioned import fit as partitioned
from rung.partitioned.table import Scanned
from rung.tables.labels import Labels, Order
from rung.tables.schema import Schema
from rung.tree import shapes
from rung.tree.fit import fit_tree, tree_bytes
from rung.tree.laplace import TreeSettings
from rung.tree.posterior import TreePosterior

_MEANINGLESS = {
    ("mars", "laplace"): "a model whose terms come and go has no one mode to expand around",
    ("gp", "mcmc"): "a Gaussian-process gate is fitted by its evidence, and has no sampler",
}


class OrdinalHME(BayesianClassifier):
    """Ordinal regression by a tree of Bayesian gates (Paquet, Holden and Naish-Guzman, 2005).

    Parameters
    ----------
    order : list of labels from low to high, "sorted", or None for numbers and ordered categoricals
    gate : "linear", "rbf", "gp" (a Gaussian process) or "mars"
    tree : "average" over all trees, the "best" one, "balanced", or nested pairs of labels
    inference : "laplace" or "mcmc"; "auto" is "mcmc" for MARS gates and "laplace" for the others
    prior : "auto", or "paquet" for the published one
    n_chains, n_warmup, n_draws, thin, effort : as for `MARSClassifier`, where gates are sampled
    checkpoint : a folder where sampling is saved as it goes, so that a killed fit can resume
    costs, random_state, n_jobs, progress : as for every Rung estimator; see docs/reference.md

    Attributes
    ----------
    tree_ : the most probable tree, as nested pairs of labels
    log_evidence_ : the Laplace approximation to the log marginal likelihood; where gates are
        sampled or Gaussian processes, that of the Laplace gates which chose the tree
    """

    def __init__(
        self,
        *,
        order: Order = None,
        gate: str = "linear",
        tree: Any = "average",
        inference: str = "auto",
        prior: str = "auto",
        n_chains: int = 4,
        n_warmup: int | str = "auto",
        n_draws: int | str = "auto",
        thin: int | str = "auto",
        effort: float = 1.0,
        checkpoint: PathLike | None = None,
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
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.thin = thin
        self.effort = effort
        self.checkpoint = checkpoint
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
        return fit_tree(rng, data, self._settings(labels))

    def _bytes(self, data: Data, labels: Labels) -> float:
        return tree_bytes(data, self._settings(labels))

    def _partitioned_fitter(self) -> Callable[[np.random.Generator, Scanned], Fit]:
        if self.gate in ("gp", "mars") or self.inference == "mcmc":
            return super()._partitioned_fitter()
        return lambda rng, table: partitioned.fit_tree(
            rng, table, self._settings(table.training.labels)
        )

    def _settings(self, labels: Labels) -> TreeSettings:
        gate = options.one_of("gate", self.gate, "linear", "rbf", "gp", "mars")
        inference = options.one_of("inference", self.inference, "auto", "laplace", "mcmc")
        published = options.one_of("prior", self.prior, "auto", "paquet") == "paquet"
        sampled = inference == "mcmc" or gate == "mars"
        if (gate, inference) in _MEANINGLESS:
            raise RungError(
                f"gate={gate!r} cannot take inference={inference!r}: "
                f'{_MEANINGLESS[gate, inference]}. Leave inference at "auto".'
            )
        if published and (sampled or gate == "gp"):
            raise RungError(
                'prior="paquet" is a rule for Laplace gates that are linear or RBF, and not a '
                'distribution that can be sampled. Use prior="auto", or another gate or inference.'
            )
        if isinstance(self.tree, tuple | list):
            tree = shapes.from_nested(self.tree, labels.values)
        else:
            tree = options.one_of("tree", self.tree, "average", "best", "balanced")
        return TreeSettings(gate, tree, sampled, published, options.run(self))

    def _adopt(self, schema: Schema, labels: Labels, fit: Fit) -> None:
        super()._adopt(schema, labels, fit)
        assert isinstance(fit.posterior, TreePosterior)
        self.tree_ = shapes.to_nested(fit.posterior.likeliest_tree(), labels.values)
        self.log_evidence_ = fit.posterior.log_evidence
