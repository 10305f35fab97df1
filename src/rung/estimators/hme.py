"""The tree of gates as an estimator."""

from dataclasses import dataclass
from typing import Any, Self

from rung.errors import RungError
from rung.estimators.base import BayesianClassifier, Classifier
from rung.fitted import Fitted
from rung.fitting import options
from rung.helptext import documented
from rung.models.tree import shapes
from rung.models.tree.gates import Gate, LaplaceGate, LinearGate, RadialGate
from rung.models.tree.model import TreeModel
from rung.models.tree.posterior import TreePosterior
from rung.models.tree.rich_gates import GPGate, MarsGate, SampledGate
from rung.runtime.files import PathLike
from rung.tables.costs import Costs
from rung.tables.labels import Order

_LAPLACE_GATES: dict[str, type[LaplaceGate]] = {"linear": LinearGate, "rbf": RadialGate}
_MODEL_GATES: dict[str, Gate] = {"gp": GPGate(), "mars": MarsGate()}
_MEANINGLESS = {
    ("mars", "laplace"): "a model whose terms come and go has no one mode to expand around",
    ("gp", "mcmc"): "a Gaussian-process gate is fitted by its evidence, and has no sampler",
}


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class OrdinalHME(BayesianClassifier):
    """Ordinal regression by a tree of Bayesian gates: a hierarchical mixture of experts.

    The ranks are the leaves of a binary tree, in order. Each inner node is a gate, a binary model
    of "left or right?". So an input may matter at one end of the scale and not at the other.

    Parameters
    ----------
    $order
    gate : {"linear", "rbf", "gp", "mars"}, default="linear"
        Logistic regression on the inputs or on radial basis functions, a Gaussian process, or
        Bayesian MARS.
    tree : {"average", "best", "balanced"} or nested tuple, default="average"
        The average over all trees, the one of highest evidence, the balanced one, or one given
        as pairs of labels, such as ``(("low", "mid"), "high")``.
    inference : {"auto", "laplace", "mcmc"}, default="auto"
        "auto" samples MARS gates, and takes the Laplace approximation for the others.
    prior : {"auto", "paquet"}, default="auto"
        "paquet" is the published prior, for linear or RBF Laplace gates.
    n_chains : int, default=4
        The number of chains, where gates are sampled.
    n_warmup : int or "auto", default="auto"
        Each chain's sweeps before draws are kept. "auto" is 150, or for MARS gates as needed.
    n_draws : int or "auto", default="auto"
        Each chain's sweeps after warm-up. "auto" is 500, or for MARS gates as needed.
    thin : int or "auto", default="auto"
        One draw is kept in so many sweeps. "auto" keeps at most 1,000 of each chain.
    effort : float, default=1.0
        Multiplies the limit of work that MARS gates share.
    $checkpoint
    $common

    Attributes
    ----------
    tree_ : nested tuple
        The most probable tree, as pairs of labels.
    log_evidence_ : float
        The Laplace approximation to the log marginal likelihood. Where gates are sampled or are
        Gaussian processes, it is that of the Laplace gates which chose the tree.
    $ordinal_attributes

    References
    ----------
    Paquet, Holden and Naish-Guzman (2005). Bayesian hierarchical ordinal regression.

    Examples
    --------
    $data
    >>> rung.OrdinalHME(order=order, tree="balanced").fit(X, y).tree_
    (('low', 'mid'), 'high')
    """

    order: Order = None
    gate: str = "linear"
    tree: Any = "average"
    inference: str = "auto"
    prior: str = "auto"
    n_chains: int = 4
    n_warmup: int | str = "auto"
    n_draws: int | str = "auto"
    thin: int | str = "auto"
    effort: float = 1.0
    checkpoint: PathLike | None = None
    weighting: str = "auto"
    costs: Costs = None
    random_state: options.Seed = None
    n_jobs: int | None = None
    progress: bool | str = "auto"

    @classmethod
    def paquet(cls, gate: str = "linear", **others: Any) -> Self:
        """The method as published: a balanced tree, and one prior for all of a gate's weights.

        Parameters
        ----------
        gate : {"linear", "rbf"}, default="linear"
            The kind of gate.
        **others : dict
            Any other options of `OrdinalHME`.

        Returns
        -------
        OrdinalHME
            An estimator that is not yet fitted.

        Examples
        --------
        >>> import rung
        >>> rung.OrdinalHME.paquet("rbf")
        OrdinalHME(gate='rbf', prior='paquet', tree='balanced')
        """
        published: dict[str, Any] = {"gate": gate, "tree": "balanced", "prior": "paquet"}
        return cls(**published | others)

    def _model(self) -> TreeModel:
        gate = self._gate()
        run = options.run(self)
        if isinstance(self.tree, tuple | list):
            return TreeModel(run, gate, nested=self.tree)
        return TreeModel(
            run, gate, options.one_of("tree", self.tree, "average", "best", "balanced")
        )

    def _gate(self) -> Gate:
        gate = options.one_of("gate", self.gate, *_LAPLACE_GATES, *_MODEL_GATES)
        inference = options.one_of("inference", self.inference, "auto", "laplace", "mcmc")
        published = options.one_of("prior", self.prior, "auto", "paquet") == "paquet"
        if (gate, inference) in _MEANINGLESS:
            raise RungError(
                f"gate={gate!r} cannot take inference={inference!r}: "
                f'{_MEANINGLESS[gate, inference]}. Leave inference at "auto".'
            )
        if published and (inference == "mcmc" or gate in _MODEL_GATES):
            raise RungError(
                'prior="paquet" is a rule for Laplace gates that are linear or RBF, and not a '
                'distribution that can be sampled. Use prior="auto", or another gate or inference.'
            )
        if gate in _MODEL_GATES:
            return _MODEL_GATES[gate]
        laplace = _LAPLACE_GATES[gate](published)
        return SampledGate(laplace) if inference == "mcmc" else laplace

    def _parts_that_may_hold_rows(self, n_rows: int) -> list[Classifier]:
        return [self] if self.gate == "gp" else []

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        self.tree_ = shapes.to_nested(fitted.posterior.describe_tree(), fitted.labels.values)
        self.log_evidence_ = self._own_posterior(TreePosterior).log_evidence
