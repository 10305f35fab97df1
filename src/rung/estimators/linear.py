"""The proportional-odds model as an estimator."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from rung.core.cumulative import LINKS
from rung.core.data import Data
from rung.core.features import MISSING, NUMBER, Features
from rung.core.posterior import Fit
from rung.estimators import options
from rung.estimators.base import BayesianClassifier
from rung.linear.ordinal import LinearPosterior, fit_linear, linear_bytes
from rung.partitioned import fit as partitioned
from rung.partitioned.table import Scanned
from rung.tables.labels import Labels, Order
from rung.tables.schema import Schema


class OrdinalLinear(BayesianClassifier):
    """Bayesian proportional odds: P(y <= r) = F(cut_r - a linear score).

    Parameters
    ----------
    order : list of labels from low to high, "sorted", or None for numbers and ordered categoricals
    link : "logit", "probit" or "cloglog"
    prior_scale : the prior standard deviation of the slope of a standardised input; "auto" takes
        it from the evidence, and a large one gives the maximum-likelihood fit
    costs, random_state, n_jobs, progress : as for every Rung estimator; see docs/reference.md
    """

    def __init__(
        self,
        *,
        order: Order = None,
        link: str = "logit",
        prior_scale: float | str = "auto",
        costs: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.order = order
        self.link = link
        self.prior_scale = prior_scale
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _settings(self) -> tuple[str, float | None]:
        link = options.one_of("link", self.link, *LINKS)
        return link, options.positive_or_auto("prior_scale", self.prior_scale)

    def _fit(self, rng: np.random.Generator, data: Data, labels: Labels) -> Fit:
        return fit_linear(rng, data, *self._settings())

    def _bytes(self, data: Data, labels: Labels) -> float:
        return linear_bytes(data)

    def _partitioned_fitter(self) -> Callable[[np.random.Generator, Scanned], Fit]:
        settings = self._settings()
        return lambda rng, table: partitioned.fit_linear(rng, table, *settings)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # scikit-learn's three blobs do not lie along a line, so no one linear score can rank them.
        tags.classifier_tags.poor_score = True
        return tags

    def odds_ratios(self, interval: float = 0.9) -> pd.DataFrame:
        """How each input moves the odds of a higher level, with credible intervals.

        A number's figure is for one more of its own units, and a category's is against the first
        category of its column. Links other than "logit" have no odds ratios, and give only the
        coefficient columns.
        """
        check_is_fitted(self)
        posterior, half_width = (
            self._posterior,
            ndtri((1 + options.share("interval", interval)) / 2),
        )
        assert isinstance(posterior, LinearPosterior)
        rows = []
        for name, change, contrast in _contrasts(self._schema, posterior.features):
            mean = contrast @ posterior.mean[posterior.n_cuts :]
            error = np.linalg.norm(contrast @ posterior.root[posterior.n_cuts :])
            rows.append(
                (name, change, mean, error, mean - half_width * error, mean + half_width * error)
            )
        figures = ["coefficient", "sd", "coefficient_low", "coefficient_high"]
        table = pd.DataFrame(rows, columns=["input", "change", *figures])
        if posterior.link == "logit":
            with np.errstate(over="ignore"):
                ratios = np.exp(table[[figures[0], *figures[2:]]].to_numpy(float))
            table[["odds_ratio", "low", "high"]] = ratios
            table = table[["input", "change", "odds_ratio", "low", "high", *figures]]
        return table


def _contrasts(schema: Schema, features: Features) -> Iterator[tuple[str, str, np.ndarray]]:
    for index, (source, level) in enumerate(zip(features.source, features.level, strict=True)):
        column, contrast = schema.columns[source], np.zeros(len(features.source))
        contrast[index] = 1 / features.scale[index]
        first = int(np.argmax(features.source == source))
        if level == NUMBER:
            yield column.name, "+1 day" if column.kind == "date" else "+1", contrast
        elif level == MISSING:
            yield column.name, "missing vs average", contrast
        elif index != first:
            contrast[first] = -1
            reference = column.categories[features.level[first]]
            yield column.name, f"{column.categories[level]} vs {reference}", contrast
