"""Leave-one-out scores for the rows as the user gave them."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from rung.analysis.cross_validation import rows_to_score
from rung.core.data import mean_and_error
from rung.errors import ConvergenceWarning, RungError, warn
from rung.estimators import options
from rung.estimators.base import Classifier, is_ordinal, model_of, order_of
from rung.estimators.pipelines import Subject
from rung.estimators.regression import asked_of
from rung.estimators.sizing import check_memory
from rung.helptext import documented
from rung.runtime import parallel
from rung.runtime.progress import shown
from rung.validation.held_out import checked_loo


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
            "scikit-learn's cross_val_score."
        )
    if hasattr(model, "classes_"):
        sample_weight = Subject.of(model).weights(X, sample_weight)
    asked = asked_of([model], X)
    schema, labels, given = rows_to_score(
        X, y, sample_weight, order_of(model), is_ordinal(model), groups, model.weighting, asked
    )
    data = given.data.merged()
    # A copy, so that a generator given as the seed is left as it was.
    rng = options.generator(deepcopy(model.random_state))
    method = model_of(model, labels, schema, own=False)
    check_memory(type(model).__name__, method, data, labels.ordered)
    with shown(options.progress(model.progress)), parallel.one_blas_thread():
        fit = method.fit(rng, data)
        loo = checked_loo(rng, data, fit, method)
    if not fit.diagnostics.converged:
        warn(str(fit.diagnostics), ConvergenceWarning)
    log_scores = np.full(len(given.kept), np.nan)
    log_scores[given.kept] = loo.log_score[given.data.places_when_merged()]
    log_loss, error = mean_and_error(-loo.log_score, data.weight, data.clusters)
    unreliable = float(np.average(~loo.reliable, weights=data.weight))
    return LeaveOneOut(log_loss, error, loo.method, unreliable, log_scores)
