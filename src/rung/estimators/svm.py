"""The ranking SVM as an estimator."""

from dataclasses import dataclass

from rung.errors import RungError
from rung.estimators.base import Classifier
from rung.fitted import Fitted
from rung.fitting import options
from rung.helptext import documented
from rung.models.svm.model import SVMModel
from rung.models.svm.posterior import METHODS, SVMPredictor, SVMSettings
from rung.tables.costs import Costs
from rung.tables.labels import Order


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class OrdinalSVM(Classifier):
    """A ranking support vector machine with a Gaussian kernel.

    It has no posterior, and so no intervals. Its probabilities come from a proportional-odds fit
    to its cross-validated scores. It takes at most 100,000 distinct rows. Made-up points replace
    its support vectors if that keeps its probabilities within 0.01, and otherwise `save` needs
    ``keep_rows=True``.

    Parameters
    ----------
    $order
    method : {"fixed_margin", "explicit", "implicit"}, default="fixed_margin"
        "fixed_margin" keeps each threshold clear of its two adjacent ranks. "explicit" also holds
        the thresholds in order, and "implicit" keeps each clear of every row.
    C : float or "auto", default="auto"
        The price of a margin error. "auto" chooses it by cross-validation.
    gamma : float or "auto", default="auto"
        The kernel is exp(-gamma distance^2), on standardised inputs. "auto" chooses it likewise.
    n_folds : int, default=5
        The number of inner folds. 0 needs both `C` and `gamma`, and calibrates on the training
        rows, which makes the probabilities too sure.
    $common

    Attributes
    ----------
    C_, gamma_ : float
        The values used.
    thresholds_ : ndarray of shape (n_classes - 1,)
        On the kernel score, between the levels seen in training.
    $ordinal_attributes

    References
    ----------
    Shashua and Levin (2003). Ranking with large margin principle: two approaches.

    Chu and Keerthi (2007). Support vector ordinal regression.

    Examples
    --------
    $data
    $new
    >>> rung.OrdinalSVM(order=order, random_state=0).fit(X, y).predict(new).tolist()
    ['low', 'high']
    """

    order: Order = None
    method: str = "fixed_margin"
    C: float | str = "auto"
    gamma: float | str = "auto"
    n_folds: int = 5
    weighting: str = "auto"
    costs: Costs = None
    random_state: options.Seed = None
    n_jobs: int | None = None
    progress: bool | str = "auto"

    def _model(self) -> SVMModel:
        settings = SVMSettings(
            method=options.one_of("method", self.method, *METHODS),
            cost=options.positive_or_auto("C", self.C),
            gamma=options.positive_or_auto("gamma", self.gamma),
            n_folds=0 if self.n_folds == 0 else options.whole("n_folds", self.n_folds, 2, 100),
        )
        if not settings.n_folds and not (settings.cost and settings.gamma):
            raise RungError(
                "n_folds=0 leaves no folds to tune on. Give both C and gamma, or raise n_folds."
            )
        return SVMModel(settings)

    def _parts_that_may_hold_rows(self, n_rows: int) -> list[Classifier]:
        return [self]

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        predictor = self._own_posterior(SVMPredictor)
        self.C_ = predictor.cost
        self.gamma_ = predictor.gamma
        self.thresholds_ = predictor.thresholds
