"""What estimators with a posterior add."""

from typing import Any

import numpy as np

from rung.estimators.base import Classifier, fitted_of
from rung.helptext import documented


class BayesianClassifier(Classifier):
    """A classifier with a posterior to draw from."""

    @documented
    def sample_proba(self, X: Any) -> np.ndarray:
        """Posterior draws of `predict_proba`.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_chains, n_draws, n_rows, n_classes)
            The draws in the order sampled, with the classes in the order of `classes_`.

        Examples
        --------
        $fitted
        >>> model.sample_proba(X[:5]).shape
        (1, 1000, 5, 3)
        """
        fitted = fitted_of(self)
        return fitted.by_class(fitted.draws(fitted.encode(X)))

    @documented
    def to_arviz(self, X: Any = None, y: Any = None) -> Any:
        """The posterior's draws, as a tree that ArviZ accepts.

        Parameters
        ----------
        X : array or DataFrame of shape (n_rows, n_inputs), default=None
            The rows whose probabilities are wanted.
        y : array-like of shape (n_rows,), default=None
            Their labels. Give the training rows and labels for `arviz.loo`, which counts each
            row once, whatever its weight in the fit.

        Returns
        -------
        xarray.DataTree
            Its `posterior` has the traces of `diagnostics_`, and for `OrdinalLinear` each
            `coefficient` and `cut_point` in the inputs' own units. `LinearClassifier` has each
            label's `coefficient` and `intercept` against the first. `OrdinalRegression` adds
            the other kinds of its `summary`. Without `X`, `probability` is
            that of the likeliest class on the eight watched rows that mixed worst. With `X`
            alone, it is that of every class on those rows. With `y` too, those go to the group
            `predictions`, beside `log_likelihood` and `observed_data`. Where ArviZ 0.x is
            installed, the tree is converted to its `InferenceData`.

        Examples
        --------
        $fitted
        >>> tree = model.to_arviz(X, y)
        >>> tree["log_likelihood"]["y"].shape
        (1, 1000, 200)
        >>> tree["posterior"]["term"].values.tolist()
        ['debt', 'age']
        """
        from rung.estimators.inference_data import data_tree  # Only now, since xarray is slow.

        return data_tree(fitted_of(self), X, y)
