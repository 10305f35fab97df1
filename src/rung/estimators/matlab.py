"""The call of Chris Holmes's MATLAB program, kept for those who move from it."""

import logging
from typing import Any

import numpy as np

from rung.core.data import merged
from rung.core.errors import RungError, listed
from rung.estimators import options
from rung.estimators.base import BayesianClassifier
from rung.estimators.mars import MARSClassifier
from rung.tables.labels import MAX_LEVELS, Labels


class _AllClasses(MARSClassifier):
    """Fits classes 0 to `n_classes` - 1, whether or not each occurs."""

    n_classes: int

    def _fit(self, rng: Any, data: Any, labels: Labels) -> Any:
        y = np.array(labels.values)[data.y]
        return super()._fit(
            rng, merged(data.x, y, data.weight, data.n_levels, self.n_classes), labels
        )

    def _adopt(self, schema: Any, labels: Labels, fit: Any) -> None:
        every = Labels(tuple(range(self.n_classes)), (True,) * self.n_classes, ordered=False)
        BayesianClassifier._adopt(self, schema, every, fit)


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
    """The posterior mean probabilities of the test rows, one column per class.

    The first column of `data` and of `test` is the label, counted from 0 or from 1, of `q`
    classes. `costs[c]` is the price of missing a true class c. As in the program it does not
    enter the fit, only the test error, which is logged at level INFO to the logger "rung".
    Other keywords, such as `random_state`, go to `MARSClassifier.holmes`.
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
    model = _AllClasses.holmes(
        max_interaction=interaction,
        degrees=tuple(int(o) if float(o).is_integer() else o for o in np.ravel(orders)),
        shared_terms=not SUR,
        coef_prior="laplace" if LAP else "normal",
        **others,
    )
    model.n_classes = q
    p = model.fit(data[:, 1:], data[:, 0].astype(int) - first).predict_proba(test[:, 1:])
    truth = test[:, 0] - first
    if len(test) and np.isin(truth, np.arange(q)).all():
        wrong = (p * prices).argmax(axis=1) != truth
        logging.getLogger("rung").info(
            "Test error: %.4f", np.mean(wrong * prices[truth.astype(int)])
        )
    return p


def _matrix(values: Any, name: str) -> np.ndarray:
    try:
        matrix = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise RungError(f"{name} must hold only numbers. For text, use MARSClassifier.") from None
    if matrix.ndim != 2 or matrix.shape[1] < 2 or (name == "data" and not len(matrix)):
        raise RungError(f"{name} must be a matrix: the label, and then at least one input.")
    return matrix
