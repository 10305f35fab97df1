"""What all estimators share. They hold options, and after `fit` the `Fitted` that those gave."""

import inspect
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rung import modelfile
from rung.core.model import Model
from rung.core.posterior import Posterior
from rung.errors import RungError, warn
from rung.estimators import dask
from rung.fitted import Fitted
from rung.fitting import options
from rung.fitting.fit import fit_table, warn_of_diagnostics
from rung.fitting.off_rows import needs_its_rows
from rung.helptext import documented
from rung.registry import ESTIMATORS, Recipe, converted
from rung.runtime.files import PathLike
from rung.tables.costs import as_mapping
from rung.tables.frames import as_series, check_in_step, check_length, frame_like, is_dask
from rung.tables.labels import as_measurements, check_present
from rung.tables.origin import without_places
from rung.tables.personal import names_kept
from rung.tables.weights import as_weights

Kind = TypeVar("Kind", bound=Posterior)


class Classifier(ClassifierMixin, BaseEstimator):
    """A subclass is a dataclass whose fields are its options. It checks them in `_model`."""

    # Under metadata routing, groups that are meant for a splitter must not be an error here.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}
    _fitted: Fitted
    n_jobs: int | None
    weighting: str

    @documented
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fits the model, and warns with `ConvergenceWarning` if the result is not settled.

        `OrdinalLinear`, and `OrdinalHME` with linear or RBF Laplace gates, also take a Dask
        DataFrame, with labels and weights that are Series of the same frame.

        Parameters
        ----------
        $training_X
        $y
        $sample_weight
        groups : array-like of shape (n_rows,), default=None
            Rows that share a value, such as one patient's visits, are related. The model and its
            intervals allow for that, and predictions are for rows of a new group. A group also
            stays together in every left-out score.

        Returns
        -------
        self
            The estimator, fitted.

        Examples
        --------
        $fitted
        >>> model.levels_.tolist(), model.diagnostics_.converged
        (['low', 'mid', 'high'], True)
        """
        self._adopt(fit_table(recipe_of(self), X, y, sample_weight, groups))
        warn_of_diagnostics(self._fitted)
        return self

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
        fitted = self.__rung_fitted__()
        if is_dask(X):
            return dask.predict_proba(fitted, X)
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
            The labels, or the means of a continuous outcome.
            For a Dask DataFrame it is a Dask Series.

        Examples
        --------
        $fitted
        $new
        >>> model.predict(new).tolist()
        ['low', 'high']
        """
        fitted = self.__rung_fitted__()
        if is_dask(X):
            return dask.predict(fitted, X)
        return fitted.predict(fitted.encode(X))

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
            intervals. A continuous outcome has its `mean`, quantiles such as `median` and `q90`,
            and `p_above_<value>`, each with a `low_` and a `high_` column. If some outcomes
            were only known to lie beyond a limit, the first is a `restricted_mean`.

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
        fitted = self.__rung_fitted__()
        if is_dask(X):
            return dask.predict_table(fitted, X, interval)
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
        fitted = self.__rung_fitted__()
        threshold = fitted.set_threshold(options.share("coverage", coverage))
        if is_dask(X):
            return dask.predict_set(fitted, X, threshold)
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
            The accuracy, or R² for a continuous outcome.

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
        if self._fitted.labels.continuous:
            weight = as_weights(sample_weight, len(truth))
            return float(r2_score(as_measurements(truth), predicted, sample_weight=weight))
        right = self._fitted.labels.as_own(truth).to_numpy(object) == predicted.astype(object)
        return float(np.average(right, weights=as_weights(sample_weight, len(right))))

    @documented
    def save(self, path: PathLike, keep_rows: bool = False) -> None:
        """Writes the fitted model to one file, which every later release of Rung can open.

        The file is written whole or not at all, and holds no pickle. It holds no training row,
        nothing that confirms a guessed row, and no text that belongs to one person. It does hold
        summaries, such as ranges, quantiles and common categories, and any groups that a formula
        names. This is not differential privacy.

        Parameters
        ----------
        path : path
            Where to write. A file that is there is replaced, unless the fit was interrupted.
        keep_rows : bool, default=False
            Whether to save a model that cannot do without its training rows, as a GP or an SVM
            that was asked for by name may not. Any other model's file is the same either way.

        Examples
        --------
        $fitted
        >>> model.save("risk.rung")
        >>> rung.load("risk.rung").order
        ['low', 'mid', 'high']
        """
        fitted = self.__rung_fitted__()
        if fitted.diagnostics.interrupted and Path(path).exists():
            raise RungError(
                f"The fit was interrupted, so it does not replace {path}. Save it under a new "
                "name, or fit it again to the end."
            )
        if fitted.posterior.holds_rows and not keep_rows:
            raise needs_its_rows(fitted)
        modelfile.write(path, replace(fitted, recipe=_stored_recipe(self)))
        for notice in () if keep_rows else names_kept(fitted.schema):
            warn(notice)

    @documented
    def to_onnx(self, path: PathLike) -> None:
        """Writes one file that ONNX Runtime scores without Rung. It needs the extra `onnx`.

        The file has an input for each column, under its name and of shape (n_rows, 1). A number, a
        boolean or a date is a double, with NaN for a gap and dates as days since 1970. A category
        is a string, which is empty for a gap. The output `probabilities` has the `p_` columns of
        `predict_table`, within 0.0001, and `prediction` has the label under the model's costs. The
        metadata lists the `labels`.

        That is checked on made-up rows before anything is written. The file holds nothing that the
        model's own file would not. `OrdinalGP` and `OrdinalSVM` cannot be exported.

        Parameters
        ----------
        path : path
            Where to write. A file that is there is replaced.

        Examples
        --------
        $fitted
        >>> import onnxruntime
        >>> model.to_onnx("risk.onnx")
        >>> session = onnxruntime.InferenceSession("risk.onnx")
        >>> row = {"debt": np.array([[2.0]]), "age": np.array([[0.0]])}
        >>> session.run(["prediction"], row)[0].tolist()
        ['high']
        """
        from rung.export import write_onnx

        write_onnx(self.__rung_fitted__(), path)

    @classmethod
    @documented
    def load(cls, path: PathLike) -> Self:
        """As `rung.load`, but only for a model of this class.

        Parameters
        ----------
        path : path
            A file written by `save` or `rung fit`.

        Returns
        -------
        estimator
            The fitted model.

        Examples
        --------
        $fitted
        >>> model.save("risk.rung")
        >>> rung.OrdinalLinear.load("risk.rung").n_features_in_
        2
        """
        estimator = load(path)
        if type(estimator) is not cls:
            raise RungError(f"{path} holds a {type(estimator).__name__}. Open it with rung.load.")
        return estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def __rung_model__(self) -> Model:
        """What `Recipe.model` gives."""
        return self._model().with_threads(options.jobs(self.n_jobs))

    def __rung_fitted__(self) -> Fitted:
        """What `as_fitted` gives. Options such as `costs` may have been changed since the fit."""
        check_is_fitted(self)
        return replace(self._fitted, recipe=recipe_of(self)).with_options(
            n_jobs=options.jobs(self.n_jobs), weighting=options.weighting(self.weighting)
        )

    def _model(self) -> Model:
        raise NotImplementedError

    def _parts_that_may_hold_rows(self, n_rows: int) -> list["Classifier"]:
        """Itself, or members of it, if on so many rows they are slow and their kernel has rows."""
        return []

    def _adopt(self, fitted: Fitted) -> None:
        """Sets the public attributes. A subclass adds its own."""
        self._fitted = fitted
        self.diagnostics_ = fitted.diagnostics
        self.weighting_ = fitted.origin.weighting
        self.classes_ = fitted.labels.classes
        self.n_features_in_ = len(fitted.schema.columns)
        if fitted.labels.ordered:
            self.levels_ = fitted.labels.levels
        if fitted.schema.named:
            self.feature_names_in_ = np.array(fitted.schema.names, dtype=object)
        else:
            self.__dict__.pop("feature_names_in_", None)

    def _own_posterior(self, kind: type[Kind]) -> Kind:
        """The posterior, typed as what this estimator's model gives."""
        posterior = self._fitted.posterior.unwrapped()
        assert isinstance(posterior, kind)
        return posterior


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
        fitted = self.__rung_fitted__()
        return fitted.by_class(fitted.draws(fitted.encode(X)))

    @documented
    def to_arviz(self, X: Any = None, y: Any = None, y_upper: Any = None) -> Any:
        """The posterior's draws, as a tree that ArviZ accepts.

        Parameters
        ----------
        X : array or DataFrame of shape (n_rows, n_inputs), default=None
            The rows whose probabilities are wanted.
        y : array-like of shape (n_rows,), default=None
            Their labels. Give the training rows and labels for `arviz.loo`, which counts each
            row once, whatever its weight in the fit.
        $y_upper

        Returns
        -------
        xarray.DataTree
            Its `posterior` has the traces of `diagnostics_`, and for `OrdinalLinear` each
            `coefficient` and `cut_point` in the inputs' own units. `LinearClassifier` has each
            label's `coefficient` and `intercept` against the first. `OrdinalRegression` adds
            the other kinds of its `summary`. Without `X`, `probability` is
            that of the likeliest class on the eight watched rows that mixed worst. With `X`
            alone, it is that of every class on those rows. With `y` too, those go to the group
            `predictions`, beside `log_likelihood`, `observed_data` and `posterior_predictive`.
            The last two have `y` and, for ArviZ's plots of text labels, its `code` from 0. Where
            ArviZ 0.x is installed, the tree is converted to its `InferenceData`.

        Examples
        --------
        $fitted
        >>> tree = model.to_arviz(X, y)
        >>> tree["log_likelihood"]["y"].shape
        (1, 1000, 200)
        >>> tree["posterior"]["term"].values.tolist()
        ['debt', 'age']
        """
        from rung.analysis.arviz import data_tree  # Only now, since xarray is slow.

        return data_tree(self.__rung_fitted__(), X, y, y_upper)


@documented
def load(path: PathLike) -> Classifier:
    """Opens a model file of this or any earlier release. No code in the file is ever run.

    Parameters
    ----------
    path : path
        A file written by an estimator's `save`, or by `rung fit`.

    Returns
    -------
    estimator
        The fitted model, of the class that was saved.

    Raises
    ------
    RungError
        If the file is damaged, is not a model, or comes from a newer release.

    Examples
    --------
    $fitted
    >>> model.save("risk.rung")
    >>> rung.load("risk.rung")
    OrdinalLinear(order=['low', 'mid', 'high'], random_state=0)
    """
    fitted = modelfile.read(path)
    estimator: Classifier = fitted.recipe.unfitted()
    estimator._adopt(fitted)
    return estimator


def holding(estimator: Classifier, fitted: Fitted) -> Classifier:
    """A copy of a fitted estimator, with another `Fitted`."""
    other = copy(estimator)
    other._adopt(replace(fitted, recipe=estimator._fitted.recipe, steps=None))
    return other


def recipe_of(estimator: BaseEstimator) -> Recipe:
    """A user's subclass counts as the estimator that it extends."""
    kind: type = type(estimator)
    name, option_names = _registered(kind)
    return Recipe(name, {each: getattr(estimator, each) for each in option_names})


def parts_that_may_hold_rows(estimator: Classifier, n_rows: int) -> list[Classifier]:
    return estimator._parts_that_may_hold_rows(n_rows)


def record_command(
    estimator: Classifier, command: str, group: str | None, time: str | None
) -> None:
    """Makes a fitted model remember the command line that fitted it, `--group` and `--time`."""
    origin = replace(
        estimator._fitted.origin, command=without_places(command), group=group, time=time
    )
    estimator._fitted = replace(estimator._fitted, origin=origin)


@cache
def _registered(kind: type) -> tuple[str, list[str]]:
    """The name of Rung's own estimator that `kind` is or extends, and the names of its options."""
    for base in kind.__mro__:
        if base.__name__ in ESTIMATORS and base.__module__.startswith("rung."):
            return base.__name__, sorted(inspect.signature(base).parameters)
    raise RungError(f"A {kind.__name__} cannot be saved. Give Rung estimators.")


def _stored_recipe(estimator: BaseEstimator) -> Recipe:
    """With its options as the plain values that a model file holds."""
    recipe = recipe_of(estimator)
    given = dict(recipe.options)
    if "checkpoint" in given:  # The path may be private, and is of no use after the fit.
        given["checkpoint"] = None
    if not isinstance(given["costs"], str | None):
        given["costs"] = dict(as_mapping(given["costs"]))
    plain = {name: _plain(value) for name, value in given.items()}
    return Recipe(recipe.estimator, converted(plain, BaseEstimator, _stored_recipe))


def _plain(option: Any) -> Any:
    if isinstance(option, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(option, np.ndarray | pd.Series | pd.Index):
        return option.tolist()
    if np.iterable(option) and not isinstance(option, str | tuple | list | Mapping):
        return list(option)
    return option
