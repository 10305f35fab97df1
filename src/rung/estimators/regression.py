"""The regression for studies as an estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import pandas as pd
from sklearn.utils import Tags

from rung.analysis.coefficients import group_table, summary_table
from rung.core.links import LINKS
from rung.estimators.base import BayesianClassifier, recipe_of
from rung.fitted import as_fitted
from rung.fitting import options
from rung.fitting.fit import fit_table, warn_of_diagnostics
from rung.formulas.model import FormulaModel
from rung.formulas.terms import Texts
from rung.helptext import documented
from rung.models.regression.continuous import Wanted
from rung.models.regression.problem import EFFECT_SD
from rung.tables.costs import Costs
from rung.tables.labels import Order
from rung.tables.studies import StudyColumns


@documented
@dataclass(eq=False, repr=False)
class OrdinalRegression(BayesianClassifier):
    """Ordinal regression for studies: formulas, group effects, and nominal and scale effects.

    P(y <= r) = F((cut_r + nominal_r - effects - the groups' own effects) / exp(scale)), as in R's
    ordinal package. The priors are weak unless stated, and the exact posterior is sampled.

    A row of a group seen in training is predicted with that group's own effect. A row whose group
    is new or missing gets the average over all the effects that a group might have. Groups
    that are given to `fit` get an intercept too, unless the formula has them, but are not kept.

    Missing inputs are sampled along with the parameters, on the assumption that they are missing
    at random, so no row is dropped and the intervals allow for them. A new row with gaps gets the
    average over the values that its other inputs make likely.

    An outcome of over 100 different numbers, or over 21 with fractions, is continuous unless it
    has an `order`: each value is a level. `predict`, `predict_table` and `rung.contrast` then give
    means, quantiles and chances of exceeding a value. All else takes it in up to ten bands, each
    named by its upper end.

    Parameters
    ----------
    formula : str, default=None
        The right-hand side, over the columns of `X`, such as ``"arm * visit + (1 | patient)"``.
        None is every column. It may hold ``+ - * : /``, ``(a + b) ** 2``, ``.`` for the other
        columns, names in backticks, ``C(arm, ref="placebo")``, the curves ``ns(x, df)``,
        ``bs(x, df)`` and ``poly(x, degree)``, and ``log``, ``log2``, ``log10``, ``log1p``,
        ``sqrt``, ``exp``, ``abs``, ``center``, ``scale`` and ``I``. Groups are written as
        ``(1 | school / class)``, ``(1 + visit | patient)`` or, without a correlation, with ``||``.
        ``poly`` gives powers of the standardised column. A spline may have ``knots=c(40, 60)``,
        ``I(x > 0)`` compares, ``offset(x)`` has an effect of 1, and ``mo(x)`` a monotone one.
        Nothing in it is run as code. Only the columns that it names become inputs.
    nominal : str, default=None
        Terms with a separate effect at each cut point, in place of proportional odds.
    scale : str, default=None
        Terms that change how widely the labels spread.
    link : {"logit", "probit", "cloglog"}, default="logit"
        F is the logistic distribution, the normal one, or 1 - exp(-exp(z)).
    $order
    prior_scale : float or "auto", default="auto"
        The prior standard deviation of the effect of a standardised number, and half that of a
        change of category. "auto" is 2.5, whatever the data.
    priors : dict, default=None
        For any `term` of `summary`, the mean and SD of a normal prior in its own units, as in
        ``{"arm[drug]": (0, 0.35)}``. Cut points and correlations take none.
    quantiles : list of float, default=None
        Those that are told of a continuous outcome. None is 0.1, 0.5 and 0.9.
    above : list of float, default=None
        Values that a continuous outcome's chance of exceeding is told for. None is one near its
        median. Both may be set after the fit. Before it, either makes any numbers continuous.
    n_chains : int, default=4
        The number of chains.
    n_warmup : int or "auto", default="auto"
        Each chain's trajectories that tune the sampler, before draws are kept.
    n_draws : int or "auto", default="auto"
        Each chain's draws. "auto" goes on until every parameter has 800 effective draws, or 300 on
        a table of over 20,000 rows and 200 on one with gaps, or until a limit of work.
    thin : int or "auto", default="auto"
        One draw in so many gives probabilities. "auto" keeps at most 1,000 in all.
    effort : float, default=1.0
        Multiplies the effective draws that are sought, and the limit of work.
    $common

    Attributes
    ----------
    $ordinal_attributes

    References
    ----------
    McCullagh (1980). Regression models for ordinal data.

    Peterson and Harrell (1990). Partial proportional odds models for ordinal response variables.

    Hedeker and Gibbons (1994). A random-effects ordinal regression model for multilevel analysis.

    Examples
    --------
    $trial
    >>> model.predict(pd.DataFrame({"arm": ["drug", "placebo"], "patient": None})).tolist()
    ['good', 'poor']
    """

    formula: str | None = None
    _: KW_ONLY
    nominal: str | None = None
    scale: str | None = None
    link: str = "logit"
    order: Order = None
    prior_scale: float | str = "auto"
    priors: Mapping[str, tuple[float, float]] | None = None
    quantiles: Sequence[float] | None = None
    above: Sequence[float] | None = None
    n_chains: int = 4
    n_warmup: int | str = "auto"
    n_draws: int | str = "auto"
    thin: int | str = "auto"
    effort: float = 1.0
    weighting: str = "auto"
    costs: Costs = None
    random_state: options.Seed = None
    n_jobs: int | None = None
    progress: bool | str = "auto"

    @documented
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        strata: Any = None,
        y_upper: Any = None,
    ) -> Self:
        """Fits the model, and warns with `ConvergenceWarning` if the result is not settled.

        Parameters
        ----------
        $training_X
        $y
        $sample_weight
        groups : array-like of shape (n_rows,), default=None
            Rows that share a value are related, and get an intercept. With sampling weights they
            are the sampling units instead. A group stays together in every left-out score.
        $strata
        $y_upper

        Returns
        -------
        self
            The estimator, fitted.

        Examples
        --------
        $trial
        >>> at_least = np.where(y == "fair", "good", y)
        >>> upper = np.where(X["patient"] < 10, at_least, y)
        >>> model.fit(X, y, y_upper=upper).diagnostics_.converged
        True
        """
        study = StudyColumns(strata, y_upper, self._model().is_measured)
        self._adopt(fit_table(recipe_of(self), X, y, sample_weight, groups, study))
        warn_of_diagnostics(self._fitted)
        return self

    @documented
    def summary(self, interval: float = 0.95, exceeds: float | None = None) -> pd.DataFrame:
        """Every parameter, on the link's scale and in the inputs' own units.

        A positive effect raises the rank, and with the logit link its exponential is an odds
        ratio. With group effects, it compares two rows of one group, or of groups with equal
        effects: `rung.contrast` gives averages. Nominal effects are added to the cut points, as in
        R, so a positive one lowers the rank. A positive scale effect spreads the labels out.

        Parameters
        ----------
        $wide_interval
        exceeds : float, default=None
            A size on the link's scale, such as ``log(1.25)`` for an odds ratio of 1.25.

        Returns
        -------
        pandas.DataFrame
            `kind` is "effect", "cut", "group_sd", "group_correlation", "nominal" or "scale".
            `term` is as in "age", "arm[drug]:visit", "low|mid", "patient", "visit | patient" and
            "arm[drug] @ low|mid". `estimate` and `sd` are the posterior's mean and standard
            deviation, `low` and `high` its interval, and `p_positive` its share above 0.
            `p_exceeds` is an effect's share above `exceeds`. With the logit link, an effect has the
            `odds_ratio` of a higher level, from `odds_ratio_low` to `odds_ratio_high`; a nominal
            effect's sign is turned for both. If a term was left out as a repeat of others, a column
            `includes` names it beside those: their figures are for it and them together.

        Examples
        --------
        $trial
        >>> table = model.summary().set_index("term")
        >>> table["kind"].to_dict()
        {'arm[drug]': 'effect', 'poor|fair': 'cut', 'fair|good': 'cut', 'patient': 'group_sd'}
        >>> print(table.loc["arm[drug]", "low"] > 1)
        True
        """
        fitted = as_fitted(self)
        share = options.share("interval", interval)
        return summary_table(fitted, share, options.finite_or_none("exceeds", exceeds))

    @documented
    def group_effects(self, interval: float = 0.95) -> pd.DataFrame:
        """How each group seen in training differs from a typical one.

        Parameters
        ----------
        $wide_interval

        Returns
        -------
        pandas.DataFrame
            A row for each `grouping`, `group` and `term`, which is "intercept" or a slope. The
            figures are as in `summary`. A group of few rows is drawn towards 0.

        Examples
        --------
        $trial
        >>> model.group_effects().iloc[0, :3].tolist()
        ['patient', '0', 'intercept']
        """
        fitted = as_fitted(self)
        share = options.share("interval", interval)
        return group_table(fitted, share)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        assert tags.classifier_tags is not None
        tags.classifier_tags.poor_score = True  # As for `OrdinalLinear`.
        return tags

    def _model(self) -> FormulaModel:
        Wanted.of(self.quantiles, self.above)  # A mistake is found before the fit.
        return FormulaModel(
            options.run(self),
            Texts(self.formula, self.nominal, self.scale),
            LINKS[options.one_of("link", self.link, *LINKS)],
            options.positive_or_auto("prior_scale", self.prior_scale) or EFFECT_SD,
            options.priors(self.priors),
            is_measured=self.quantiles is not None or self.above is not None,
        )
