"""The call of Chris Holmes's MATLAB program, kept for those who move from it."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from rung.errors import RungError, listed
from rung.estimators.base import recipe_of
from rung.estimators.mars import MARSClassifier
from rung.fitted import Fitted
from rung.fitting import options
from rung.fitting.fit import Encoded, encode, fit_encoded, warn_of_diagnostics
from rung.registry import Recipe
from rung.runtime import progress
from rung.tables.frames import as_table
from rung.tables.labels import MAX_LEVELS, Labels


def bayes_mars_class(
    data: Any,
    test: Any,
    q: int | None = None,
    costs: Any = None,
    interaction: int = 2,
    orders: Any = (1,),
    SUR: int = 1,
    LAP: int = 1,
    **others: Any,
) -> np.ndarray:
    """Fits `MARSClassifier.holmes` and scores test rows, in the call of Holmes's MATLAB program.

    Parameters
    ----------
    data : array-like of shape (n_rows, 1 + n_inputs)
        The training rows. The first column is the label, counted from 0 or from 1.
    test : array-like of shape (n_test, 1 + n_inputs)
        The rows to score, likewise. If their labels are real, the test error is logged at level
        INFO to the logger "rung".
    q : int, default=None
        The number of classes. None takes it from the largest label.
    costs : array-like of shape (q,), default=None
        The price of missing each true class. As in the program, it enters only the test error.
    interaction : int, default=2
        The most factors in a term.
    orders : array-like of int, default=(1,)
        The powers that a term may have: 0 is a step, and 1 a hinge.
    SUR : int, default=1
        1 gives each class its own terms, and 0 shares them.
    LAP : int, default=1
        1 is a Laplace prior on the coefficients, and 0 a normal one.
    **others : dict
        Options of `MARSClassifier`, such as `random_state`.

    Returns
    -------
    ndarray of shape (n_test, q)
        The posterior mean probabilities.

    References
    ----------
    Denison, Holmes, Mallick and Smith (2002). Bayesian Methods for Nonlinear Classification and
    Regression.

    Examples
    --------
    >>> import numpy as np, rung
    >>> x = np.linspace(-1, 1, 200)
    >>> data = np.column_stack([x + np.sin(99 * x) > 0, x])
    >>> test = [[0, -0.9], [1, 0.9]]
    >>> p = rung.bayes_mars_class(data, test, n_draws=2 * 10**6, random_state=0)
    >>> p.argmax(axis=1)
    array([0, 1])
    """
    data, test = _matrix(data, "data"), _matrix(test, "test")
    if data.shape[1] != test.shape[1]:
        raise RungError(
            f"data has {data.shape[1]} columns but test has {test.shape[1]}. "
            "Give both the label and then the same inputs."
        )
    known = ~np.isnan(test[:, 0])
    labels = np.concatenate([data[:, 0], test[known, 0]])
    # Test labels may be mere placeholders, so only the training labels say where counting starts.
    first = 0 if data[:, 0].min() == 0 else 1
    q = options.whole("q", int(np.nanmax(labels)) + 1 - first if q is None else q, 2, MAX_LEVELS)
    if first and data[:, 0].max() < q and labels.min() == 0 and labels[len(data) :].max() > 0:
        first = 0
    if not np.isin(data[:, 0] - first, np.arange(q)).all():
        raise RungError(
            f"With q={q}, the first column must hold whole labels from 0 to {q - 1} or from 1 to "
            f"{q}, but it holds {listed(np.unique(data[:, 0]))}."
        )
    prices = np.ones(q) if costs is None or np.size(costs) == 0 else np.ravel(costs).astype(float)
    if len(prices) != q or not (prices >= 0).all():
        raise RungError(f"costs must hold {q} prices of 0 or more, one for each class.")
    model = MARSClassifier.holmes(
        max_interaction=interaction,
        degrees=tuple(int(o) if float(o).is_integer() else o for o in np.ravel(orders)),
        shared_terms=not SUR,
        coef_prior="laplace" if LAP else "normal",
        **others,
    )
    fitted = _fit_all_classes(recipe_of(model), data[:, 1:], data[:, 0].astype(int) - first, q)
    p = fitted.proba(fitted.schema.encode(as_table(test[:, 1:])))
    truth = test[:, 0] - first
    if len(test) and np.isin(truth, np.arange(q)).all():
        wrong = (p * prices).argmax(axis=1) != truth
        logging.getLogger("rung").info(
            "Test error: %.4f", np.mean(wrong * prices[truth.astype(int)])
        )
    return p


def _fit_all_classes(recipe: Recipe, x: np.ndarray, y: np.ndarray, n_classes: int) -> Fitted:
    """Fits the classes from 0 to `n_classes` - 1, whether or not each occurs in `y`."""
    training = encode(recipe, x, y, None, None).training
    training = replace(
        training,
        labels=Labels(tuple(range(n_classes)), (True,) * n_classes, ordered=False),
        data=replace(training.data, y=training.labels.levels[training.data.y], n_classes=n_classes),
    )
    with progress.shown(options.progress(recipe.options["progress"])):
        fitted = fit_encoded(recipe, Encoded(training))
    warn_of_diagnostics(fitted)
    return fitted


def _matrix(values: Any, name: str) -> np.ndarray:
    try:
        matrix = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise RungError(f"{name} must hold only numbers. For text, use MARSClassifier.") from None
    if matrix.ndim != 2 or matrix.shape[1] < 2 or (name == "data" and not len(matrix)):
        raise RungError(f"{name} must be a matrix: the label, and then at least one input.")
    return matrix
