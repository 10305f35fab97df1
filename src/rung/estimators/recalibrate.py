"""`rung.recalibrate`."""

from copy import deepcopy
from typing import Any

from rung.errors import RungError, cure
from rung.estimators.base import holding
from rung.fitted import Explainable, as_fitted, steps_of
from rung.fitting.recalibrate import to_rates, to_rows
from rung.helptext import documented


@documented
def recalibrate(
    model: Explainable,
    X: Any = None,
    y: Any = None,
    rates: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
) -> Explainable:
    """A new model, adjusted to recent outcomes or to stated rates.

    Recent rows set how common each label is, and how sure the model may be. The doubt that they
    leave widens its intervals. They also renew its prediction sets and its held-out scores, and
    replace any recent rows of an earlier call. No adjustment learns a new effect of an input: that
    takes a new fit.

    Stated rates undo oversampling, or follow a change of base rate, by Bayes's rule. They take the
    inputs to be spread within each label as they were in training.

    Parameters
    ----------
    $model
    X : array or DataFrame of shape (n_rows, n_inputs), default=None
        Recent rows, at least 20, that the model was not fitted on.
    y : array-like of shape (n_rows,), default=None
        Their true labels.
    rates : dict, default=None
        In place of rows: each label's share of the population, as in ``{"bad": 0.02}``. Labels that
        are left out share the rest as they did before.
    $later_weight
    $later_groups

    Returns
    -------
    fitted Rung estimator or Pipeline
        Of the same class as `model`, which is not changed. It keeps any monotone directions, and
        saves, exports and explains as any other. Its coefficients, terms and members are those of
        the first fit, and fitting it again drops the adjustment.

    References
    ----------
    Platt (1999). Probabilistic outputs for support vector machines.

    Saerens, Latinne and Decaestecker (2002). Adjusting the outputs of a classifier to new a priori
    probabilities.

    Examples
    --------
    $held_out
    >>> rarer = rung.recalibrate(model, rates={"high": 0.05})
    >>> bool(rarer.predict_table(X)["p_high"].mean() < model.predict_table(X)["p_high"].mean())
    True
    >>> rung.recalibrate(model, X[100:], y[100:]).predict(X[:2]).tolist()
    ['mid', 'mid']
    """
    fitted = as_fitted(model)
    if fitted.labels.continuous:
        raise RungError("A model of a continuous outcome cannot be recalibrated. Fit it again.")
    if (X is None) != (y is None) or (X is None) == (rates is None):
        raise RungError(
            f"Give either recent rows with their true labels ({cure('X and y', 'DATA')}), or "
            f"{cure('rates', '--rates')}."
        )
    if rates is not None:
        if sample_weight is not None or groups is not None:
            raise RungError("Weights and groups are for recent rows. With rates, leave them out.")
        adjusted = to_rates(fitted, rates)
    else:
        given = fitted.labelled(X, fitted.encode(X), y, sample_weight, fitted.groups_of(X, groups))
        adjusted = to_rows(fitted, fitted.in_its_groups(X, given).data)
    _, last = steps_of(model)[-1]
    # A pipeline is copied around its new last step.
    return deepcopy(model, {id(last): holding(last, adjusted)})
