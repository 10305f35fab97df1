"""Scoring estimators that are not yet fitted: by cross-validation, and by leave-one-out."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

import numpy as np
import pandas as pd

from rung.analysis.cross_validation import (
    ForwardFolds,
    cross_predict,
    forward_folds,
    latest,
    rows_to_score,
)
from rung.analysis.foreign import ForeignModel, check_classifier
from rung.core.data import mean_and_error
from rung.core.scoring import Predictions
from rung.errors import ConvergenceWarning, RungError, warn
from rung.estimators.base import Classifier, recipe_of
from rung.estimators.catalogue import resolve
from rung.fitted import as_fitted
from rung.fitting import options
from rung.fitting.fit import model_for
from rung.fitting.memory import check_memory
from rung.formulas.model import FormulaModel, asked_by
from rung.helptext import documented
from rung.registry import Recipe
from rung.runtime import parallel
from rung.runtime.progress import shown
from rung.tables.costs import Costs, cost_matrix
from rung.tables.frames import as_table, check_in_step, summary_like
from rung.tables.labels import Order
from rung.tables.monotone import Monotone, directions_of
from rung.tables.personal import FormulaColumns
from rung.tables.studies import StudyColumns
from rung.validation.folds import Folds
from rung.validation.held_out import checked_loo

BASELINE = "baseline"
_MOST_SVM_ROWS = 10_000


@documented
def compare(
    X: Any,
    y: Any,
    *,
    order: Order = None,
    models: Any = "auto",
    cv: int = 5,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    weighting: str = "auto",
    costs: Costs = None,
    monotone: Monotone = None,
    unordered: bool = False,
    random_state: options.Seed = 0,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> Any:
    """Cross-validated scores of several models, best first, beside the majority-class baseline.

    Without `time`, folds are shuffled and stratified. They split a count of 2 as they would two
    rows, and keep a row with a sampling weight whole.

    Parameters
    ----------
    $training_X
    $y
    $order
    models : "auto", list or dict, default="auto"
        "auto" is all that apply. Otherwise give Rung estimators, or the names "stack", "linear",
        "hme", "hme-rbf", "hme-gp", "hme-mars", "mars", "gp" and "svm". To name them yourself, give
        (name, estimator) pairs or a dictionary. Any scikit-learn classifier or pipeline with
        `predict_proba` may be among them. It gets the same folds, and the rows as `X` has them.
    cv : int, default=5
        The number of folds.
    $groups
    $time
    $sample_weight
    $weighting
    $costs
    monotone : dict, default=None
        Given to each of Rung's models, as in `OrdinalStack`. "auto" is then the models that
        can keep to it.
    unordered : bool, default=False
        Whether the labels have no order. Text labels need this or `order`.
    random_state : int, Generator or RandomState, default=0
        Seeds the folds and the fits.
    $jobs

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with each `model`, its `log_loss`, `error` and `seconds`.
        Ordered labels add `mae`, of the median, and `rps`. `costs` adds `cost`. Each score has its
        standard error beside it, as in `log_loss_se`. With `time`, these are over all periods;
        `last_period` names the latest, and `last_log_loss` is the score there, which says most
        about the next one.

    Examples
    --------
    $data
    >>> rung.compare(X, y, order=order, models=["linear"])["model"].tolist()
    ['linear', 'baseline']
    """
    rng = options.generator(random_state)
    n_jobs = options.jobs(n_jobs)
    progress = options.progress(progress)
    ordered = not unordered
    check_in_step(X, time=time)
    given_models = {} if options.is_auto(models) else resolve(models, ordered, anyones=True)
    foreign = [name for name, each in given_models.items() if not isinstance(each, Classifier)]
    for name in foreign:
        check_classifier(name, given_models[name])
    asked = _asked_of((recipe_of(m) for n, m in given_models.items() if n not in foreign), X)
    schema, labels, given = rows_to_score(
        X, y, sample_weight, order, ordered, groups, weighting, asked
    )
    monotone = monotone if directions_of(monotone, schema, labels) else None
    prices = None if costs is None else cost_matrix(costs, labels)
    n_folds = options.whole("cv", cv, 2, 1000)
    if foreign:  # Rows that are equal to Rung may differ to them, so each gets its own number.
        numbered = np.column_stack([given.data.x, np.flatnonzero(given.kept)])
        given = replace(given, data=replace(given.data, x=numbered))
    if time is None:
        folds = Folds.deal(rng, given.data.merged(), n_folds)
    else:
        folds = forward_folds(given, time, n_folds)
    del given  # The folds have their own copy of the rows.
    if options.is_auto(models):
        svm = ["svm"] if len(folds.data.y) <= _MOST_SVM_ROWS else []
        models = [
            "stack",
            "mars",
            *(["gp", *svm, "hme"] if ordered and not monotone else []),
            "linear",
        ]
    # All options are checked before any long work.
    named = {
        name: ForeignModel(name, each, X, labels)
        if name in foreign
        else model_for(_with_monotone(name, recipe_of(each), monotone), labels, schema)
        for name, each in resolve(models, ordered, anyones=True).items()
    }

    def scores(cases: Predictions) -> dict[str, Any]:
        found: dict[str, Any] = cases.scores(ordered, prices)
        if isinstance(folds, ForwardFolds):
            periods = folds.periods
            last = latest(cases, periods)
            late = cases.take(periods.within(*last)).scores(False, None)
            found["last_period"] = periods.name(*last)
            found |= {f"last_{name}": late[name] for name in ("log_loss", "log_loss_se")}
        return found

    rows = [{"model": BASELINE, **scores(folds.predictions(folds.baseline())), "seconds": 0.0}]
    for name, model in named.items():
        start = monotonic()
        columns = slice(-1, None) if name in foreign else slice(len(schema.columns))
        own = (
            replace(
                folds, data=replace(folds.data, x=np.ascontiguousarray(folds.data.x[:, columns]))
            )
            if foreign
            else folds
        )
        with shown(progress):
            cases, converged = cross_predict(rng, name, model, own, ordered, n_jobs)
        if not converged:
            message = f"{name} did not converge on every fold; a longer run might score better."
            warn(message, ConvergenceWarning)
        seconds = monotonic() - start
        rows.append({"model": name, **scores(cases), "seconds": seconds})
    table = pd.DataFrame(rows).sort_values("log_loss", kind="stable", ignore_index=True)
    return summary_like(X, table)


@dataclass(frozen=True)
class LeaveOneOut:
    """The result of `leave_one_out`, whose help describes it."""

    log_loss: float
    log_loss_se: float
    method: str
    unreliable: float
    log_scores: np.ndarray


@documented
def leave_one_out(
    model: Classifier, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
) -> LeaveOneOut:
    """Fits a copy of `model`, and scores each row as if one of its cases had been left out.

    Sampled models use importance sampling and the others a closed form. Where more than a tenth
    of those scores are unreliable, or given `groups`, K-fold refits replace them. The
    model's `weighting` says whether a row is one case or several.

    Parameters
    ----------
    model : Rung estimator
        It need not be fitted, and is not changed.
    $training_X
    $y
    $later_weight
    $groups

    Returns
    -------
    LeaveOneOut
        Its `log_loss`, with the standard error `log_loss_se`, is minus the mean of `log_scores`:
        the log probability of each row's label, or NaN for a row of weight 0. `method` says how
        they were found. `unreliable` is the share of the weight whose scores were kept though the
        approximation was in doubt.

    References
    ----------
    Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC.

    Examples
    --------
    $data
    >>> result = rung.leave_one_out(rung.OrdinalLinear(order=order), X, y)
    >>> round(result.log_loss, 1), result.log_scores.shape
    (0.5, (200,))
    """
    if not isinstance(model, Classifier):
        raise RungError(
            f"model must be a Rung estimator, not a {type(model).__name__}. These scores come from "
            "one fit, so no row can be left out of a Pipeline's other steps. For a Pipeline, use "
            "rung.compare."
        )
    recipe = recipe_of(model)
    strata = None
    if hasattr(model, "classes_"):
        fitted = as_fitted(model)
        sample_weight = fitted.weights_of(X, sample_weight)
        if fitted.origin.n_in_ranges:
            raise RungError(
                "The model was fitted to ranges of labels, which cannot be scored. Use "
                "rung.predictive_check or, for rows with exact labels, an unfitted copy."
            )
        strata = None if sample_weight is None else as_table(X).find(fitted.origin.strata)
    study = None
    if isinstance(own := recipe.model(), FormulaModel):
        study = StudyColumns(strata, None, own.is_measured)
    order = recipe.options.get("order")
    schema, labels, given = rows_to_score(
        X,
        y,
        sample_weight,
        order,
        recipe.ordered,
        groups,
        model.weighting,
        _asked_of([recipe], X),
        study,
    )
    data = given.data.merged()
    # A copy, so that a generator given as the seed is left as it was.
    rng = options.generator(deepcopy(recipe.options["random_state"]))
    method = model_for(recipe, labels, schema)
    check_memory(recipe.estimator, method, data, labels.ordered)
    with shown(options.progress(recipe.options["progress"])), parallel.one_blas_thread():
        fit = method.fit(rng, data)
        loo = checked_loo(rng, data, fit, method)
    if not fit.diagnostics.converged:
        warn(str(fit.diagnostics), ConvergenceWarning)
    log_scores = np.full(len(given.kept), np.nan)
    log_scores[given.kept] = loo.log_score[given.data.places_when_merged()]
    log_loss, error = mean_and_error(-loo.log_score, data.weight, data.clusters)
    unreliable = float(np.average(~loo.reliable, weights=data.weight))
    return LeaveOneOut(log_loss, error, loo.method, unreliable, log_scores)


def _with_monotone(name: str, recipe: Recipe, monotone: Monotone) -> Recipe:
    if not monotone:
        return recipe
    if "monotone" not in recipe.options:
        raise RungError(
            f"The model {name!r} cannot keep to monotone. 'stack', 'mars' and 'linear' can."
        )
    if recipe.options["monotone"] not in (None, monotone):
        raise RungError(f"The model {name!r} has another monotone of its own. Give only one.")
    return Recipe(recipe.estimator, {**recipe.options, "monotone": monotone})


def _asked_of(recipes: Iterable[Recipe], X: Any) -> FormulaColumns:
    """What the formulas of any regressions among them ask of the columns of `X`."""
    models = [recipe.model() for recipe in recipes]
    texts = [model.texts for model in models if isinstance(model, FormulaModel)]
    return asked_by(*(each.read(as_table(X).names_or_places) for each in texts))
