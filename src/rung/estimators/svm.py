"""The ranking SVM as an estimator."""

from typing import Any, ClassVar

import numpy as np

from rung.core.data import Data
from rung.core.errors import RungError
from rung.core.posterior import Fit
from rung.estimators import options
from rung.estimators.base import Classifier
from rung.svm.fit import SVMPredictor, SVMSettings, fit_svm, svm_bytes
from rung.svm.machine import METHODS
from rung.tables.labels import Labels, Order
from rung.tables.schema import Schema

MAX_ROWS = 100_000


class OrdinalSVM(Classifier):
    """A ranking SVM with a Gaussian kernel (Shashua and Levin, 2003; Chu and Keerthi, 2007).

    It has no posterior, and so no intervals. Its probabilities come from a proportional-odds fit
    to its cross-validated scores. A saved model contains training rows.

    Parameters
    ----------
    order : list of labels from low to high, "sorted", or None for numbers and ordered categoricals
    method : "fixed_margin", "explicit" or "implicit"
    C, gamma : the price of a margin error, and the kernel's exp(-gamma distance^2) on
        standardised inputs; "auto" chooses by cross-validation
    n_folds : the number of inner folds; 0 solves once, and calibrates on the training rows
    costs, random_state, n_jobs, progress : as for every Rung estimator; see docs/reference.md

    Attributes
    ----------
    C_, gamma_ : the values used
    thresholds_ : on the kernel score, between the levels seen in training
    """

    _has_draws: ClassVar[bool] = False

    def __init__(
        self,
        *,
        order: Order = None,
        method: str = "fixed_margin",
        C: float | str = "auto",
        gamma: float | str = "auto",
        n_folds: int = 5,
        costs: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.order = order
        self.method = method
        self.C = C
        self.gamma = gamma
        self.n_folds = n_folds
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _settings(self) -> SVMSettings:
        settings = SVMSettings(
            method=options.one_of("method", self.method, *METHODS),
            cost=options.positive_or_auto("C", self.C),
            gamma=options.positive_or_auto("gamma", self.gamma),
            n_folds=0 if self.n_folds == 0 else options.whole("n_folds", self.n_folds, 2, 100),
            n_jobs=self.n_jobs,
        )
        if not settings.n_folds and not (settings.cost and settings.gamma):
            raise RungError(
                "n_folds=0 leaves no folds to tune on. Give both C and gamma, or raise n_folds."
            )
        return settings

    def _bytes(self, data: Data, labels: Labels) -> float:
        return svm_bytes(data, self._settings())

    def _fit(self, rng: np.random.Generator, data: Data, labels: Labels) -> Fit:
        if data.y[0] == data.y[-1]:
            raise RungError("A fold has only one class, which an SVM cannot fit. Leave it out.")
        if len(data.y) > MAX_ROWS:
            raise RungError(
                f"OrdinalSVM takes at most {MAX_ROWS:,} distinct rows, as its time grows with "
                f"their square; this table has {len(data.y):,}. Use OrdinalMARS or OrdinalHME."
            )
        return fit_svm(rng, data, self._settings())

    def _adopt(self, schema: Schema, labels: Labels, fit: Fit) -> None:
        super()._adopt(schema, labels, fit)
        assert isinstance(fit.posterior, SVMPredictor)
        self.C_, self.gamma_ = fit.posterior.cost, fit.posterior.gamma
        self.thresholds_ = fit.posterior.thresholds
