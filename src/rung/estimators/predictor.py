"""The methods with which every fitted estimator predicts."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from rung.estimators import lazy, options
from rung.fitted import Fitted
from rung.helptext import documented
from rung.tables.costs import Costs
from rung.tables.frames import as_series, check_in_step, check_length, frame_like, is_dask
from rung.tables.labels import check_present
from rung.tables.weights import as_weights


class Predictor(ClassifierMixin, BaseEstimator):
    """A subclass's `fit` sets `_fitted`."""

    _fitted: Fitted
    costs: Costs
    n_jobs: int | None

    @documented
    def predict_proba(self, X: Any) -> Any:
        """Each class's probability, averaged over the posterior.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The columns are in the order of `classes_`, which is sorted and so need not be the
            order of the ranks. For a Dask DataFrame it is a Dask array.

        Examples
        --------
        $fitted
        $new
        >>> model.classes_.tolist(), model.predict_proba(new).round(1).tolist()
        (['high', 'low', 'mid'], [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]])
        """
        fitted = self._as_set_now()
        if is_dask(X):
            return lazy.predict_proba(fitted, X)
        return fitted.by_class(fitted.proba(fitted.encode(X)))

    @documented
    def predict(self, X: Any) -> Any:
        """The most probable of `classes_` or, given `costs`, the one of least expected cost.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_rows,)
            The labels. For a Dask DataFrame it is a Dask Series.

        Examples
        --------
        $fitted
        $new
        >>> model.predict(new).tolist()
        ['low', 'high']
        """
        fitted = self._as_set_now()
        if is_dask(X):
            return lazy.predict(fitted, X)
        return fitted.labels.levels[fitted.decide(fitted.proba(fitted.encode(X)))]

    @documented
    def predict_table(self, X: Any, interval: float = 0.9) -> Any:
        """Predictions, and each level's probability with its credible interval.

        Parameters
        ----------
        $X
        $interval

        Returns
        -------
        DataFrame
            The same kind of frame as `X`, or pandas for an array. Its columns are `prediction`,
            then `p_<label>`, `low_<label>` and `high_<label>` for each level in rank order.
            Ordinal models add `median` and `expected_rank`, which counts from 1. The SVM has no
            intervals.

        Examples
        --------
        $fitted
        $new
        >>> model.predict_table(new)[["prediction", "p_high", "expected_rank"]].round(1)
          prediction  p_high  expected_rank
        0        low     0.0            1.0
        1       high     1.0            3.0
        """
        options.share("interval", interval)
        fitted = self._as_set_now()
        if is_dask(X):
            return lazy.predict_table(fitted, X, interval)
        x = fitted.encode(X)
        return frame_like(X, fitted.table(x, fitted.proba(x), interval))

    @documented
    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """For each row, the labels that hold the truth with a stated probability.

        The sets are calibrated on rows that were left out in `fit`, so they cover even where the
        model's form is wrong. That is on average over rows like the training rows: not for each
        row or each label, and not after drift. A rare label is missed more often than that.

        Parameters
        ----------
        $X
        coverage : float, default=0.9
            The least share of rows whose set holds their true label. If training had too few
            cases or groups to vouch for it, every set has every label that was seen.

        Returns
        -------
        ndarray of bool, of shape (n_rows, n_classes)
            The columns are in the order of `classes_`. A set always has the most probable label,
            and for ordered labels it has no gaps. For a Dask DataFrame it is a Dask array.

        References
        ----------
        Sadinle, Lei and Wasserman (2019). Least ambiguous set-valued classifiers with bounded
        error levels.

        Examples
        --------
        $fitted
        $new
        >>> [model.classes_[inside].tolist() for inside in model.predict_set(new)]
        [['low'], ['high']]
        """
        fitted = self._as_set_now()
        threshold = fitted.set_threshold(options.share("coverage", coverage))
        if is_dask(X):
            return lazy.predict_set(fitted, X, threshold)
        return fitted.sets(fitted.proba(fitted.encode(X)), threshold)[:, fitted.labels.class_codes]

    @documented
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted rightly.

        Parameters
        ----------
        $X
        y : array-like of shape (n_rows,)
            The true labels, which may be fractions such as half stars.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in that share.

        Returns
        -------
        float
            The accuracy.

        Examples
        --------
        $fitted
        >>> model.score(X, y) > 0.7
        True
        """
        check_in_step(X, y=y, sample_weight=sample_weight)
        predicted = np.asarray(self.predict(X))
        truth = as_series(y, "y")
        check_length(len(predicted), len(truth), "y")
        check_present(truth)
        right = self._fitted.labels.as_own(truth).to_numpy(object) == predicted.astype(object)
        return float(np.average(right, weights=as_weights(sample_weight, len(right))))

    def _as_set_now(self) -> Fitted:
        """With the options that may be changed after fitting as they are now."""
        check_is_fitted(self)
        return replace(self._fitted, costs=self.costs, n_jobs=options.jobs(self.n_jobs))
