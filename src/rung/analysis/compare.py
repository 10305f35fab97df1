"""Cross-validated scores of several models."""

from time import monotonic
from typing import Any

import pandas as pd
from sklearn.base import clone

from rung.analysis.cross_validation import (
    Cases,
    cross_predict,
    forward_folds,
    latest,
    make_folds,
    rows_to_score,
)
from rung.errors import ConvergenceWarning, RungError, warn
from rung.estimators import options
from rung.estimators.base import Classifier, model_of, monotone_of
from rung.estimators.regression import asked_of
from rung.estimators.stack import CATALOGUE
from rung.helptext import documented
from rung.runtime.progress import shown
from rung.tables.costs import Costs, cost_matrix
from rung.tables.frames import check_in_step, summary_like
from rung.tables.labels import Order
from rung.tables.monotone import Monotone, directions_of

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
        (name, estimator) pairs or a dictionary.
    cv : int, default=5
        The number of folds.
    $groups
    $time
    $sample_weight
    $weighting
    $costs
    monotone : dict, default=None
        Given to every model, as in `OrdinalStack`. "auto" is then the models that can keep to it.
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
    given_models = {} if options.is_auto(models) else CATALOGUE.resolve(models, ordered)
    asked = asked_of(given_models.values(), X)
    schema, labels, given = rows_to_score(
        X, y, sample_weight, order, ordered, groups, weighting, asked
    )
    monotone = monotone if directions_of(monotone, schema, labels) else None
    prices = None if costs is None else cost_matrix(costs, labels)
    n_folds = options.whole("cv", cv, 2, 1000)
    folds = make_folds(rng, given, n_folds) if time is None else forward_folds(given, time, n_folds)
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
        name: model_of(_with_monotone(name, each, monotone), labels, schema, own=False)
        for name, each in CATALOGUE.resolve(models, ordered).items()
    }

    def scores(cases: Cases) -> dict[str, Any]:
        found: dict[str, Any] = cases.scores(ordered, prices)
        if (periods := folds.periods) is not None:
            last = latest(cases, periods)
            late = cases.take(periods.within(*last)).scores(False, None)
            found["last_period"] = periods.name(*last)
            found |= {f"last_{name}": late[name] for name in ("log_loss", "log_loss_se")}
        return found

    rows = [{"model": BASELINE, **scores(folds.baseline()), "seconds": 0.0}]
    for name, model in named.items():
        start = monotonic()
        with shown(progress):
            cases, converged = cross_predict(rng, name, model, folds, ordered, n_jobs)
        if not converged:
            message = f"{name} did not converge on every fold; a longer run might score better."
            warn(message, ConvergenceWarning)
        seconds = monotonic() - start
        rows.append({"model": name, **scores(cases), "seconds": seconds})
    table = pd.DataFrame(rows).sort_values("log_loss", kind="stable", ignore_index=True)
    return summary_like(X, table)


def _with_monotone(name: str, model: Classifier, monotone: Monotone) -> Classifier:
    if not monotone:
        return model
    if "monotone" not in model.get_params(deep=False):
        raise RungError(
            f"The model {name!r} cannot keep to monotone. 'stack', 'mars' and 'linear' can."
        )
    if monotone_of(model) not in (None, monotone):
        raise RungError(f"The model {name!r} has another monotone of its own. Give only one.")
    return clone(model).set_params(monotone=monotone)
