"""Passages that many docstrings share, so that each name's `help()` is whole by itself."""

import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Documented = TypeVar("Documented", bound=Callable[..., Any])

_PASSAGES = {
    "order": """
        order : list or "sorted", default=None
            The labels from low to high, with any that never occur. Numbers and ordered
            categoricals have an order of their own, but text needs this.
        """,
    "costs": """
        costs : dict, DataFrame, "absolute" or "squared", default=None
            The prices of mistakes: ``{true: price}``, ``{true: {predicted: price}}``, a frame
            with the true labels as rows or, for ordered labels, the distance in ranks or its
            square. A mistake without a price costs 1. Costs never change the probabilities.
        """,
    "jobs": """
        n_jobs : int, default=None
            The number of threads. None follows `joblib.parallel_config` if that sets a number,
            and is otherwise every core.
        progress : bool or "auto", default="auto"
            Whether to show progress on standard error. "auto" does in a terminal or notebook.
        """,
    "weighting": """
        weighting : {"auto", "counts", "sampling"}, default="auto"
            What weights mean. A count of 2 is the row twice. A sampling weight says how much of a
            population one case stands for, so its scale changes nothing. "auto" takes counts
            only where the table is plainly one of frequencies, and otherwise sampling weights.
        """,
    "common": """
        $weighting
        $costs
        random_state : int, Generator or RandomState, default=None
            A seed gives one result, whatever `n_jobs` or the order of the rows.
        $jobs
        """,
    "monotone": """
        monotone : dict, default=None
            Inputs that may move the label only one way, as in ``{"debt": 1, "income": -1}``. With
            1, more of the input never lowers the probability of any rank or higher, in any row or
            draw. Of two unordered labels, the higher is the second of `classes_`. Give numbers or
            ordered categories, by name or place. A warning says if the data plainly disagree.
        """,
    "checkpoint": """
        checkpoint : path, default=None
            A folder where sampling is saved as it goes. The same fit, run again, resumes from it.
        """,
    "stacking": """
        effort : float, default=1.0
            Multiplies the limit of work of the members that sample.
        max_seconds : float, default=None
            A budget for `fit` by the clock, apart from compiling. Members are stopped early, given
            fewer rows or left out to keep to it, and a warning says which. One is always fitted,
            however short the budget. The result depends on the machine and its load.
        $checkpoint
        """,
    "members": """
        members_ : pandas.DataFrame
            Each member's `name`, `weight`, left-out `log_loss` with its `log_loss_se` and `method`,
            and whether it `converged`.
        weights_ : dict of str to float
            Each member's weight, by name.
        """,
    "stack_references": """
        Yao, Vehtari, Simpson and Gelman (2018). Using stacking to average Bayesian predictive
        distributions.
        """,
    "prior_scale": """
        prior_scale : float or "auto", default="auto"
            The prior standard deviation of the slope of a standardised input. "auto" takes it from
            the evidence, and a large one gives the maximum-likelihood fit.
        """,
    "terms": """
        max_interaction : int or "auto", default="auto"
            The most factors in a term. 1 gives an additive model, and "auto" is 3.
        degrees : int, tuple of int or "auto", default="auto"
            The powers that a term may have, from 0 to 5: 0 is a step, and 1 a hinge. "auto" has
            both, and straight terms with no knot. With this and `max_terms` at "auto", the score
            also has a linear part.
        coef_prior : {"auto", "laplace", "normal"}, default="auto"
            The coefficients' prior. "auto" is Laplace.
        max_terms : int or "auto", default="auto"
            The limit on terms, over all classes. "auto" is 500 for each score, or fewer on
            tables of over 100,000 rows.
        standardize : bool, default=True
            Whether inputs and terms are centred and scaled.
        """,
    "sampling": """
        sampler : {"auto", "crossing", "surrogate", "holmes"}, default="auto"
            All have one posterior. "crossing" renews many terms along each Hamiltonian path.
            "surrogate" guides its moves by a Gaussian approximation. "auto" is the first with
            `monotone`, and up to 6,000 cases with several classes or many inputs.
            "holmes" is the random walk of Holmes's program, for which a sweep is a single move.
        step_size : float or "auto", default="auto"
            The step of Holmes's sampler. "auto" tunes it to accept a fifth of the moves.
        n_chains : int, default=4
            The number of chains.
        n_warmup : int or "auto", default="auto"
            Each chain's sweeps before draws are kept. "auto" goes on until the chains meet.
        n_draws : int or "auto", default="auto"
            Each chain's sweeps after warm-up. "auto" goes on until another seed would hardly move
            the probabilities and their intervals, or until a limit of work.
        thin : int or "auto", default="auto"
            One draw is kept in so many sweeps. "auto" keeps at most 500 of each chain.
        effort : float, default=1.0
            Multiplies the limit of work, which is a minute or two of one core.
        max_seconds : float, default=None
            Stops sampling by the clock, so that the result depends on the machine's load.
        $checkpoint
        """,
    "attributes": """
        classes_ : ndarray of shape (n_classes,)
            The labels seen in training, sorted. They name the columns of `predict_proba`.
        diagnostics_ : Diagnostics
            Print it for the verdict on the fit. It holds `converged`, `rhat`, `ess` and `traces`.
        weighting_ : {"counts", "sampling"} or None
            What the weights were taken as. None if there were none.
        n_features_in_ : int
            The number of input columns.
        feature_names_in_ : ndarray of shape (n_features_in_,)
            Their names, if the training table had any.
        """,
    "ordinal_attributes": """
        levels_ : ndarray of shape (n_levels,)
            The labels in rank order, with any in `order` that were never seen.
        $attributes
        """,
    "mars_references": """
        Denison, Holmes, Mallick and Smith (2002). Bayesian Methods for Nonlinear Classification
        and Regression.

        Friedman (1991). Multivariate adaptive regression splines.

        Green (1995). Reversible jump Markov chain Monte Carlo computation and Bayesian model
        determination.
        """,
    "model": """
        model : fitted Rung estimator or Pipeline
            The model, or a scikit-learn pipeline that ends in one.
        """,
    "X": """
        X : array or DataFrame of shape (n_rows, n_inputs)
            The rows. Columns are matched by name if both they and the model have names. A dict
            with one value for each column is one row.
        """,
    "training_X": """
        X : array or DataFrame of shape (n_rows, n_inputs)
            A pandas, Polars or PyArrow table, or a list of dicts, may hold numbers, text,
            categories, booleans, dates, durations and missing values. Text that holds only
            numbers or dates is read as those.
        """,
    "y": """
        y : array-like of shape (n_rows,)
            The true labels.
        """,
    "sample_weight": """
        sample_weight : array-like of shape (n_rows,), default=None
            Counts, where 2 is the row twice, or a survey's sampling weights. 0 is no row.
        """,
    "later_weight": """
        sample_weight : array-like of shape (n_rows,), default=None
            The rows' weights. A model that was fitted with weights needs them, unless `X` has the
            column that they came from. Give 1 for rows that each count once.
        """,
    "groups": """
        groups : array-like of shape (n_rows,), default=None
            Rows that share a value, such as one patient's visits, are held out together.
        """,
    "strata": """
        strata : array-like of shape (n_rows,), default=None
            Each row's stratum in a survey, which needs sampling weights. Any `groups` are then its
            sampling units, and need only be numbered within a stratum.
        """,
    "y_upper": """
        y_upper : array-like of shape (n_rows,), default=None
            Each row's label lies from `y` to this, both included. `inf` here is no upper limit,
            and a gap or `-inf` in `y` is no lower one. A gap here means that `y` is exact.
        """,
    "by": """
        by : str or array-like of shape (n_rows,), default=None
            A column of `X`, which need not be an input, or each row's segment. With over 20
            distinct values, dates go by month, and quantities by fifths of the rows.
        """,
    "later_groups": """
        groups : array-like of shape (n_rows,), default=None
            Rows that share a value, such as one patient's visits, are not taken as independent.
            None takes the column that had the groups in fitting, if `X` has it.
        """,
    "time": """
        time : array-like of shape (n_rows,), default=None
            When each row is from: dates, numbers or ordered categories. The rows are cut into
            periods of like size, and each but the first is scored by a fit to all earlier ones.
            Any `groups` then serve the standard errors, and may have rows on both sides.
        """,
    "background": """
        background : array or DataFrame, default=None
            The rows to compare with. None takes the 32 that the model keeps, which stand for its
            training rows. Of more than 100, a typical 100 are used. A pipeline needs it.
        """,
    "label": """
        label : label, default=None
            Explains the probability of this label. With two labels, None takes the second of
            `classes_`, in every row. With more, it explains the expected rank if they are ordered,
            and otherwise the probability of each row's predicted label.
        """,
    "interval": """
        interval : float, default=0.9
            The probability of each central credible interval.
        """,
    "wide_interval": """
        interval : float, default=0.95
            The probability of each central credible interval.
        """,
    "ax": """
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """,
    "data": """
        >>> import numpy as np, pandas as pd, rung
        >>> rng = np.random.default_rng(0)
        >>> X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["debt", "age"])
        >>> order = ["low", "mid", "high"]
        >>> y = np.take(order, np.digitize(3 * X["debt"] + rng.logistic(size=200), [-2, 2]))
        """,
    "fitted": """
        $data
        >>> model = rung.OrdinalLinear(order=order, random_state=0).fit(X, y)
        """,
    "held_out": """
        $data
        >>> model = rung.OrdinalLinear(order=order, random_state=0).fit(X[:100], y[:100])
        """,
    "with_terms": """
        $data
        >>> model = rung.OrdinalMARS(order=order, max_interaction=1, random_state=0).fit(X, y)
        """,
    "with_tree": """
        $data
        >>> model = rung.OrdinalHME(order=order, tree=("low", ("mid", "high"))).fit(X, y)
        """,
    "trial": """
        >>> import numpy as np, pandas as pd, rung
        >>> rng = np.random.default_rng(0)
        >>> patient = np.repeat(np.arange(80), 4)
        >>> X = pd.DataFrame({"arm": np.take(["placebo", "drug"], patient % 2), "patient": patient})
        >>> health = 3 * (patient % 2) + 1.5 * rng.normal(size=80)[patient] + rng.logistic(size=320)
        >>> order = ["poor", "fair", "good"]
        >>> y = np.take(order, np.digitize(health, [0.5, 2.5]))
        >>> formula = "C(arm, ref='placebo') + (1 | patient)"
        >>> model = rung.OrdinalRegression(formula, order=order, random_state=0).fit(X, y)
        """,
    "y_true": """
        y_true : array-like of shape (n_rows,)
            The true labels.
        """,
    "y_pred": """
        $y_true
        y_pred : array-like of shape (n_rows,)
            The predicted labels.
        """,
    "proba": """
        $y_true
        proba : array or DataFrame of shape (n_rows, n_classes)
            The result of `predict_proba` or of `predict_table`.
        $order
        labels : array-like of shape (n_classes,), default=None
            The label of each column of an array, such as `model.classes_`. None is sorted order.
        $sample_weight
        """,
    "new": """
        >>> new = pd.DataFrame({"debt": [-2.0, 2.0], "age": [0.0, 0.0]})
        """,
}


def documented(target: Documented) -> Documented:
    """Replaces each line such as `$costs` in the docstring by that passage."""
    if target.__doc__:  # `python -OO` removes docstrings.
        target.__doc__ = _filled(target.__doc__)
    return target


def _filled(text: str) -> str:
    def passage(line: re.Match[str]) -> str:
        return textwrap.indent(_filled(textwrap.dedent(_PASSAGES[line[2]]).strip()), line[1])

    return re.sub(r"^( *)\$(\w+)$", passage, text, flags=re.MULTILINE)
