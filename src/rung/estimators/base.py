"""What all estimators share: validating, encoding, seeding and deciding."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from rung.core import progress
from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.errors import ConvergenceWarning, RungError, RungWarning
from rung.core.files import PathLike
from rung.core.posterior import Fit
from rung.core.scoring import median
from rung.core.summaries import intervals, mean_proba, posterior_draws
from rung.estimators import options
from rung.estimators.resuming import fit_resumably
from rung.estimators.sizing import check_memory
from rung.partitioned import scoring as lazily
from rung.partitioned.table import Scanned, scan
from rung.tables.costs import cost_matrix
from rung.tables.frames import as_table, frame_like, is_dask
from rung.tables.labels import Labels
from rung.tables.schema import Schema, as_text
from rung.tables.training import Training, encode_training

if TYPE_CHECKING:
    import xarray


class Classifier(ClassifierMixin, BaseEstimator):
    """A subclass takes its options in `__init__`, and calls its model in `_fit`."""

    _ordered: ClassVar[bool] = True
    _has_draws: ClassVar[bool] = True
    costs: Any
    random_state: Any
    n_jobs: int | None
    progress: bool | str

    def _fit(self, rng: np.random.Generator, data: Data, labels: Labels) -> Fit:
        raise NotImplementedError

    def _bytes(self, data: Data, labels: Labels) -> float:
        """About how much memory `_fit` takes."""
        raise NotImplementedError

    def _partitioned_fitter(self) -> Callable[[np.random.Generator, Scanned], Fit]:
        raise RungError(
            "Only OrdinalLinear, and OrdinalHME with linear or RBF Laplace gates, fit a Dask "
            "DataFrame. Use one of those, or collect the rows first with X.compute()."
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the model.

        `X` is an array or a pandas or Polars frame, and may hold numbers, text, categories,
        booleans, dates and missing values. Weights are counts: 2 is the row twice, 0 is no row.
        docs/scale.md says which models take a Dask DataFrame.
        """
        options.jobs(self.n_jobs)
        options.one_of("progress", self.progress, "auto", True, False)
        rng = options.generator(self.random_state)
        order = getattr(self, "order", None)
        with progress.shown(self.progress):
            if is_dask(X):
                fitter, table = self._partitioned_fitter(), scan(X, y, sample_weight, order)
                training = self._checked(table.training)
                fit = fitter(rng, table)
            else:
                training = self._checked(encode_training(X, y, sample_weight, order, self._ordered))
                check_memory(self, training.data, training.labels)
                fit = fit_resumably(self, rng, training)
        self._origin = training.origin
        self._adopt(training.schema, training.labels, fit)
        if not fit.diagnostics.converged:
            warnings.warn(str(fit.diagnostics), ConvergenceWarning, stacklevel=2)
        elif fit.diagnostics.notes:
            warnings.warn(" ".join(fit.diagnostics.notes), RungWarning, stacklevel=2)
        return self

    def _checked(self, training: Training) -> Training:
        cost_matrix(self.costs, training.labels)
        for notice in training.origin.notices:
            warnings.warn(notice, RungWarning, stacklevel=3)
        return training

    def _adopt(self, schema: Schema, labels: Labels, fit: Fit) -> None:
        self._schema, self._labels, self._posterior = schema, labels, fit.posterior
        self.diagnostics_: Diagnostics = fit.diagnostics
        self.classes_ = labels.levels[labels.class_codes]
        self.n_features_in_ = len(schema.columns)
        if labels.ordered:
            self.levels_ = labels.levels
        if schema.named:
            self.feature_names_in_ = np.array(schema.names, dtype=object)
        else:
            self.__dict__.pop("feature_names_in_", None)

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._schema.encode(as_table(X), type(self).__name__)

    def _proba(self, x: np.ndarray) -> np.ndarray:
        """(row, level), with the levels in rank order and unseen ones included."""
        return mean_proba(self._posterior, x, self.n_jobs)

    def _by_class(self, p: np.ndarray) -> np.ndarray:
        """From a last axis of levels to one of `classes_`."""
        codes = self._labels.class_codes
        if np.array_equal(codes, np.arange(p.shape[-1])):
            return p
        p = p[..., codes] + 1e-300
        return np.divide(p, p.sum(axis=-1, keepdims=True), out=p)

    def _decide(self, p: np.ndarray) -> np.ndarray:
        codes = self._labels.class_codes
        if self.costs is None:
            return self.classes_[self._by_class(p).argmax(axis=1)]
        return self.classes_[(p @ cost_matrix(self.costs, self._labels)[:, codes]).argmin(axis=1)]

    def predict_proba(self, X: Any) -> Any:
        """Probabilities, (row, class), with columns in the order of `classes_`, which is sorted."""
        if is_dask(X):
            return lazily.predict_proba(self, X)
        return self._by_class(self._proba(self._encode(X)))

    def predict(self, X: Any) -> Any:
        """The most probable of `classes_` or, given `costs`, the one of least expected cost."""
        if is_dask(X):
            return lazily.predict(self, X)
        return self._decide(self._proba(self._encode(X)))

    def predict_table(self, X: Any, interval: float = 0.9) -> Any:
        """A frame of predictions, and of each level's probability with its credible interval.

        The columns are `prediction`, then `p_<label>`, `low_<label>` and `high_<label>` for each
        level in rank order. Ordinal models add `median` and `expected_rank`, counted from 1.
        """
        options.share("interval", interval)
        if is_dask(X):
            return lazily.predict_table(self, X, interval)
        x = self._encode(X)
        p = self._proba(x)
        parts = {"p": p}
        if self._has_draws:
            parts["low"], parts["high"] = intervals(self._posterior, x, p, interval, self.n_jobs)
        columns = {"prediction": self._decide(p)}
        for code, label in enumerate(self._labels.values):
            columns |= {f"{name}_{as_text(label)}": part[:, code] for name, part in parts.items()}
        if self._ordered:
            columns["median"] = self.levels_[median(p)]
            columns["expected_rank"] = p @ np.arange(1, p.shape[1] + 1)
        return frame_like(X, columns)

    def save(self, path: PathLike) -> None:
        """Writes the fitted model to one file, whole or not at all. `rung.load` reads it."""
        from rung.estimators.saving import save

        check_is_fitted(self)
        save(self, path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """As `rung.load`, but only for a model of this class."""
        from rung.estimators.saving import load

        model = load(path)
        if not isinstance(model, cls):
            raise RungError(f"{path} holds a {type(model).__name__}. Open it with rung.load.")
        return model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class BayesianClassifier(Classifier):
    """A classifier with a posterior to draw from."""

    def sample_proba(self, X: Any) -> np.ndarray:
        """Posterior draws of `predict_proba`, (chain, draw, row, class), in the order sampled."""
        x = self._encode(X)
        return self._by_class(posterior_draws(self._posterior, x, len(self._labels.values)))

    def to_arviz(self, X: Any = None) -> "xarray.DataTree":
        """The traces behind `diagnostics_`, as a tree that ArviZ accepts.

        `probability` is that of the most probable class, on rows made up to watch the chains.
        Given `X`, it is that of every class on those rows.
        """
        import xarray

        check_is_fitted(self)
        traces = dict(self.diagnostics_.traces)
        if X is not None:
            traces["probability"] = self.sample_proba(X)
        axes = ("chain", "draw", "row", "class")
        posterior = xarray.Dataset({name: (axes[: t.ndim], t) for name, t in traces.items()})
        coords = {axis: np.arange(size) for axis, size in posterior.sizes.items()}
        if X is not None:
            coords["class"] = self.classes_
        posterior = posterior.assign_coords(coords).assign_attrs(inference_library="rung")
        return xarray.DataTree.from_dict({"posterior": posterior})
