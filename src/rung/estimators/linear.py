"""The linear models as estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from rung.analysis.coefficients import by_class, coefficient_table
from rung.core.links import LINKS
from rung.errors import RungError, listed
from rung.estimators.base import BayesianClassifier
from rung.fitted import as_fitted
from rung.fitting import options
from rung.helptext import documented
from rung.models.linear.model import LinearModel
from rung.models.linear.multinomial import MultinomialModel
from rung.tables.costs import Costs
from rung.tables.labels import Order
from rung.tables.monotone import Monotone


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class OrdinalLinear(BayesianClassifier):
    """Bayesian proportional odds: P(y <= r) = F(cut_r - a linear score).

    It fits quickly and gives odds ratios. The posterior is the Laplace approximation where that is
    accurate. Otherwise, as on small or nearly separable tables, it is sampled.

    Parameters
    ----------
    $order
    link : {"logit", "probit", "cloglog"}, default="logit"
        F is the logistic distribution, the normal one, or 1 - exp(-exp(z)).
    $prior_scale
    $monotone
    $common

    Attributes
    ----------
    $ordinal_attributes

    References
    ----------
    McCullagh (1980). Regression models for ordinal data.

    MacKay (1992). The evidence framework applied to classification networks.

    Examples
    --------
    $fitted
    $new
    >>> model.predict(new).tolist()
    ['low', 'high']
    """

    order: Order = None
    link: str = "logit"
    prior_scale: float | str = "auto"
    monotone: Monotone = None
    weighting: str = "auto"
    costs: Costs = None
    random_state: options.Seed = None
    n_jobs: int | None = None
    progress: bool | str = "auto"

    @documented
    def odds_ratios(self, interval: float = 0.9) -> pd.DataFrame:
        """How each input moves the odds of a higher level, with credible intervals.

        A number's figure is for one more of its own units, and a category's is against the first
        category of its column. Predictions shrink the slopes, the more so the more inputs are
        useless. These figures do not: they are for a weak prior, unless `prior_scale` or `monotone`
        was given. With groups, they compare two rows of one group.

        Parameters
        ----------
        $interval

        Returns
        -------
        pandas.DataFrame
            `input` and its `change`; `odds_ratio` with `low` and `high`; and on the link's scale
            `coefficient`, `sd`, `coefficient_low` and `coefficient_high`. Links other than
            "logit" have no odds ratios, and so lack those three columns. `coefficient` is the
            posterior's mode, or with `monotone` its mean, and `sd` comes from its curvature.

        Examples
        --------
        $fitted
        >>> table = model.odds_ratios().set_index("input")
        >>> print(table.loc["debt", "low"] > 5, table.loc["age", "low"] > 5)
        True False
        """
        fitted = as_fitted(self)
        share = options.share("interval", interval)
        coefficients = fitted.posterior.describe_coefficients()
        assert coefficients is not None
        return coefficient_table(fitted.schema, coefficients, share)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        assert tags.classifier_tags is not None
        # scikit-learn's three blobs do not lie along a line, so no one linear score can rank them.
        tags.classifier_tags.poor_score = True
        return tags

    def _model(self) -> LinearModel:
        link = LINKS[options.one_of("link", self.link, *LINKS)]
        return LinearModel(link, options.positive_or_auto("prior_scale", self.prior_scale))


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class LinearClassifier(BayesianClassifier):
    """Bayesian multinomial regression: the log odds of any two classes are linear in the inputs.

    It fits quickly and gives odds ratios. The prior treats all classes alike, so no prediction
    depends on a reference class. The posterior is the Laplace approximation where that is accurate.
    Otherwise, as on small or nearly separable tables, it is sampled.

    Parameters
    ----------
    $prior_scale
    $monotone
    $common

    Attributes
    ----------
    $attributes

    References
    ----------
    MacKay (1992). The evidence framework applied to classification networks.

    Examples
    --------
    $data
    $new
    >>> rung.LinearClassifier().fit(X, y).predict(new).tolist()
    ['low', 'high']
    """

    prior_scale: float | str = "auto"
    monotone: Monotone = None
    weighting: str = "auto"
    costs: Costs = None
    random_state: options.Seed = None
    n_jobs: int | None = None
    progress: bool | str = "auto"

    @documented
    def odds_ratios(self, interval: float = 0.9, reference: Any = None) -> pd.DataFrame:
        """How each input moves the odds of each class against another, with credible intervals.

        A number's figure is for one more of its own units, and a category's is against the first
        category of its column. As in `OrdinalLinear.odds_ratios`, they are for a weak prior.

        Parameters
        ----------
        $interval
        reference : label, default=None
            The class that the others are set against. None is the first of `classes_`.

        Returns
        -------
        pandas.DataFrame
            Each `label` and its `reference`, then the columns of `OrdinalLinear.odds_ratios`.

        Examples
        --------
        $data
        >>> table = rung.LinearClassifier().fit(X, y).odds_ratios(reference="low")
        >>> table.loc[table["low"] > 2, ["label", "reference", "input"]]
          label reference input
        0  high       low  debt
        2   mid       low  debt
        """
        fitted = as_fitted(self)
        share = options.share("interval", interval)
        labels = list(fitted.labels.values)
        if reference is not None and (np.ndim(reference) or reference not in labels):
            raise RungError(f"reference cannot be {reference!r}. Choose from {listed(labels)}.")
        against = 0 if reference is None else labels.index(reference)
        tables = []
        for label, coefficients in by_class(fitted, against):
            tables.append(coefficient_table(fitted.schema, coefficients, share))
            tables[-1].insert(0, "reference", labels[against])
            tables[-1].insert(0, "label", label)
        return pd.concat(tables, ignore_index=True)

    def _model(self) -> MultinomialModel:
        return MultinomialModel(options.positive_or_auto("prior_scale", self.prior_scale))
