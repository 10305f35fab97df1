"""The ordinal Gaussian process as an estimator."""

from dataclasses import dataclass

import numpy as np

from rung.estimators.base import BayesianClassifier, Classifier
from rung.fitted import Fitted
from rung.fitting import options
from rung.helptext import documented
from rung.models.gp.inference import laplace, propagate
from rung.models.gp.model import MOST_EXACT_ROWS, GPModel, Inference
from rung.models.gp.posterior import GPPosterior
from rung.tables.costs import Costs
from rung.tables.labels import Order

_INFERENCES: dict[str, Inference] = {"laplace": laplace, "ep": propagate}


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class OrdinalGP(BayesianClassifier):
    """Gaussian-process ordinal regression: a smooth score, cut into ranks.

    It suits a smooth function of few rows. An exact fit is moved onto made-up points if that keeps
    its probabilities within 0.01, and otherwise `save` needs ``keep_rows=True``.

    Parameters
    ----------
    $order
    inference : {"laplace", "ep"}, default="laplace"
        Laplace's method, or expectation propagation. The second takes about three times as long,
        and gives better probabilities where the ranks nearly separate.
    length_scale : {"shared", "per_input"}, default="shared"
        Whether all inputs have one length scale, or each has its own.
    n_inducing : int or "auto", default="auto"
        How many points stand for the rows. "auto" is exact up to 1,500 distinct rows, and takes
        400 points beyond that.
    $common

    Attributes
    ----------
    length_scale_ : ndarray of shape (n_features_in_,)
        In each input's standard deviations. It is infinite for an input that is ignored.
    noise_ : float
        The standard deviation of the noise, where the score's prior variance is 1.
    cut_points_ : ndarray of shape (n_levels - 1,)
        Between the ranks, on that same scale.
    log_evidence_ : float
        The approximate log marginal likelihood.
    $ordinal_attributes

    References
    ----------
    Chu and Ghahramani (2005). Gaussian processes for ordinal regression.

    Examples
    --------
    $data
    >>> model = rung.OrdinalGP(order=order, length_scale="per_input").fit(X, y)
    >>> print(model.feature_names_in_[model.length_scale_.argmin()])
    debt
    """

    order: Order = None
    inference: str = "laplace"
    length_scale: str = "shared"
    n_inducing: int | str = "auto"
    weighting: str = "auto"
    costs: Costs = None
    random_state: options.Seed = None
    n_jobs: int | None = None
    progress: bool | str = "auto"

    def _model(self) -> GPModel:
        scales = options.one_of("length_scale", self.length_scale, "shared", "per_input")
        return GPModel(
            inference=_INFERENCES[options.one_of("inference", self.inference, *_INFERENCES)],
            per_input=scales == "per_input",
            n_inducing=options.whole_or_auto("n_inducing", self.n_inducing, 1, 5000),
        )

    def _parts_that_may_hold_rows(self, n_rows: int) -> list[Classifier]:
        n_inducing = options.whole_or_auto("n_inducing", self.n_inducing, 1, 5000)
        return [self] if n_rows <= (n_inducing or MOST_EXACT_ROWS) else []

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        posterior = self._own_posterior(GPPosterior)
        self.length_scale_ = np.full(self.n_features_in_, np.inf)
        self.length_scale_[posterior.features.source] = 1 / posterior.scale
        self.noise_ = 1 / posterior.amplitude
        self.cut_points_ = posterior.cuts / posterior.amplitude
        self.log_evidence_ = posterior.log_evidence
