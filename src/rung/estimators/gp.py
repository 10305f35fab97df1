"""The ordinal Gaussian process as an estimator."""

from typing import Any

import numpy as np

from rung.core.data import Data
from rung.core.posterior import Fit
from rung.estimators import options
from rung.estimators.base import BayesianClassifier
from rung.gp.fit import GPSettings, fit_gp, gp_bytes
from rung.gp.posterior import GPPosterior
from rung.tables.labels import Labels, Order
from rung.tables.schema import Schema


class OrdinalGP(BayesianClassifier):
    """Gaussian-process ordinal regression (Chu and Ghahramani, 2005).

    A saved model contains training rows.

    Parameters
    ----------
    order : list of labels from low to high, "sorted", or None for numbers and ordered categoricals
    inference : "laplace", or "ep" for expectation propagation
    length_scale : "shared" by all inputs, or "per_input"
    n_inducing : how many points stand for the rows; "auto" is exact up to 1,500 distinct rows
    costs, random_state, n_jobs, progress : as for every Rung estimator; see docs/reference.md

    Attributes
    ----------
    length_scale_ : for each input, in its standard deviations; infinite for one that is ignored
    noise_, cut_points_ : on the scale of a latent function with prior variance 1
    log_evidence_ : the approximate log marginal likelihood
    """

    def __init__(
        self,
        *,
        order: Order = None,
        inference: str = "laplace",
        length_scale: str = "shared",
        n_inducing: int | str = "auto",
        costs: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.order = order
        self.inference = inference
        self.length_scale = length_scale
        self.n_inducing = n_inducing
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _fit(self, rng: np.random.Generator, data: Data, labels: Labels) -> Fit:
        return fit_gp(rng, data, self._settings())

    def _bytes(self, data: Data, labels: Labels) -> float:
        return gp_bytes(data, self._settings())

    def _settings(self) -> GPSettings:
        scales = options.one_of("length_scale", self.length_scale, "shared", "per_input")
        return GPSettings(
            propagate=options.one_of("inference", self.inference, "laplace", "ep") == "ep",
            per_input=scales == "per_input",
            n_inducing=options.whole_or_auto("n_inducing", self.n_inducing, 1, 5000),
        )

    def _adopt(self, schema: Schema, labels: Labels, fit: Fit) -> None:
        super()._adopt(schema, labels, fit)
        posterior = fit.posterior
        assert isinstance(posterior, GPPosterior)
        self.length_scale_ = np.full(self.n_features_in_, np.inf)
        self.length_scale_[posterior.features.source] = 1 / posterior.scale
        self.noise_, self.cut_points_ = (
            1 / posterior.amplitude,
            posterior.cuts / posterior.amplitude,
        )
        self.log_evidence_ = posterior.log_evidence
