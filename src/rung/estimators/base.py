"""What all estimators share: they turn options into a `Model`, and hold the `Fitted` it gives.

The functions at the end are the only way in for the layers above.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.utils import Tags

from rung import modelfile
from rung.core.model import Model
from rung.core.posterior import Posterior
from rung.errors import ConvergenceWarning, RungError, warn
from rung.estimators import options
from rung.estimators.off_rows import needs_its_rows
from rung.estimators.outcome import Outcome, outcome
from rung.estimators.predictor import Predictor
from rung.estimators.recipes import recipe_of, released_class
from rung.estimators.resuming import fit_resumably
from rung.estimators.sizing import check_memory
from rung.fitted import Fitted
from rung.formulas.model import FormulaModel, for_columns
from rung.helptext import documented
from rung.modelfile.saved import Saved
from rung.models.prepared.model import PreparedModel
from rung.runtime import progress
from rung.runtime.files import PathLike
from rung.tables.costs import cost_matrix
from rung.tables.frames import check_in_step, is_dask
from rung.tables.labels import Labels, Order
from rung.tables.monotone import Monotone, against_directions, directions_of
from rung.tables.origin import without_places
from rung.tables.partitions import scan
from rung.tables.personal import names_kept
from rung.tables.schema import Schema
from rung.tables.training import Training, encode_training

Kind = TypeVar("Kind", bound=Posterior)
Estimator = TypeVar("Estimator", bound="Classifier")


class Classifier(Predictor):
    """A subclass takes its options in `__init__`, and checks them in `_model`."""

    _ordered: ClassVar[bool] = True
    _resumable: ClassVar[bool] = False
    # Under metadata routing, groups that are meant for a splitter must not be an error here.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}
    order: Order  # If `_ordered`.
    checkpoint: PathLike | None  # If `_resumable`.
    weighting: str
    random_state: options.Seed
    progress: bool | str

    def _model(self, labels: Labels) -> Model:
        raise NotImplementedError

    def _fits_partitions(self) -> bool:
        return False

    def _parts_that_may_hold_rows(self, n_rows: int) -> list["Classifier"]:
        """Itself, or members of it, if on so many rows they are slow and their kernel has rows."""
        return []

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
            Rows that share a value, such as one patient's visits, stay together in every left-out
            score inside the fit. So they do where many categories are pooled. Otherwise the model
            and its intervals take rows as independent. For effects that allow for the groups, name
            them in the formula of an `OrdinalRegression`.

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
        options.jobs(self.n_jobs)
        rng = options.generator(self.random_state)
        with progress.shown(options.progress(self.progress)):
            fit_table = self._fit_partitions if is_dask(X) else self._fit_rows
            training, fit, reference = fit_table(rng, X, y, sample_weight, groups)
        verdict = fit.diagnostics
        notes = (*verdict.notes, *filter(None, [training.origin.weights_in_words]))
        name = type(self).__name__
        self._adopt(
            Fitted(
                name,
                training.schema,
                training.labels,
                fit.posterior,
                replace(verdict, notes=notes),
                training.origin,
                reference,
            )
        )
        if not verdict.converged:
            warn(str(verdict), ConvergenceWarning)
        elif verdict.notes:
            warn(" ".join(verdict.notes))
        return self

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
        fitted = fitted_of(self)
        if fitted.diagnostics.interrupted and Path(path).exists():
            raise RungError(
                f"The fit was interrupted, so it does not replace {path}. Save it under a new "
                "name, or fit it again to the end."
            )
        if fitted.posterior.holds_rows and not keep_rows:
            raise needs_its_rows(fitted)
        modelfile.write(path, Saved.of(recipe_of(self), fitted))
        for notice in () if keep_rows else names_kept(fitted.schema):
            warn(notice)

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
        saved = modelfile.read(path)
        if cls is not released_class(cls) or saved.recipe.estimator != cls.__name__:
            raise RungError(f"{path} holds a {saved.recipe.estimator}. Open it with rung.load.")
        return restored(cls, saved)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _fit_rows(
        self, rng: np.random.Generator, X: Any, y: Any, weight: Any, groups: Any
    ) -> Outcome:
        check_in_step(X, y=y, sample_weight=weight, groups=groups)
        training = self._checked(self._encoded(X, y, weight, groups))
        model = model_of(self, training.labels, training.schema)
        check_memory(type(self).__name__, model, training.data, training.labels.ordered)
        seconds = getattr(self, "max_seconds", None)
        if not self._resumable or self.checkpoint is None:
            return outcome(training, model.fit(rng, training.data), seconds)
        with fit_resumably(self, self.checkpoint, model, rng, training) as fit:
            return outcome(training, fit, seconds)

    def _fit_partitions(
        self, rng: np.random.Generator, X: Any, y: Any, weight: Any, groups: Any
    ) -> Outcome:
        if not self._fits_partitions():
            raise RungError(
                "Only OrdinalLinear, and OrdinalHME with linear or RBF Laplace gates, fit a Dask "
                "DataFrame. Use one of those, or collect the rows first with X.compute()."
            )
        table = scan(X, y, weight, groups, self.order, options.weighting(self.weighting))
        training = self._checked(table.training)
        model = model_of(self, training.labels, training.schema)
        return outcome(training, model.fit_partitions(rng, table), None)

    def _encoded(self, X: Any, y: Any, weight: Any, groups: Any) -> Training:
        weighting = options.weighting(self.weighting)
        return encode_training(X, y, weight, order_of(self), self._ordered, groups, weighting)

    def _checked(self, training: Training) -> Training:
        cost_matrix(self.costs, training.labels)
        notices = training.origin.notices + against_directions(monotone_of(self), training)
        for notice in notices:
            warn(notice)
        return replace(training, origin=replace(training.origin, notices=notices))

    @classmethod
    def _from_options(cls, stored: dict[str, Any]) -> Self:
        """From the options in a model file."""
        return cls(**stored)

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


def fitted_of(estimator: Classifier) -> Fitted:
    return estimator._as_set_now()


def model_of(estimator: Classifier, labels: Labels, schema: Schema, own: bool = True) -> Model:
    """The model that the estimator's options describe, for rows encoded by `schema`.

    Its `own` schema has only the columns that it uses. Any other is of the user's whole table.
    """
    directions = directions_of(monotone_of(estimator), schema, labels)
    model = member_of(estimator, labels)
    if isinstance(model, FormulaModel):  # It pools categories itself.
        return for_columns(model, schema, whole=not own)
    return PreparedModel(model, labels.ordered, directions)


def member_of(estimator: Classifier, labels: Labels) -> Model:
    """As `model_of`, for use inside a model that has prepared the rows already."""
    return estimator._model(labels).with_threads(options.jobs(estimator.n_jobs))


def parts_that_may_hold_rows(estimator: Classifier, n_rows: int) -> list[Classifier]:
    return estimator._parts_that_may_hold_rows(n_rows)


def is_ordinal(estimator: Classifier) -> bool:
    return estimator._ordered


def monotone_of(estimator: Classifier) -> Monotone:
    return getattr(estimator, "monotone", None)


def order_of(estimator: Classifier) -> Order:
    return estimator.order if estimator._ordered else None


def unfitted(kind: type[Estimator], stored: Mapping[str, Any]) -> Estimator:
    """An estimator from the options in a model file."""
    return kind._from_options(dict(stored))


def restored(kind: type[Estimator], saved: Saved) -> Estimator:
    estimator = unfitted(kind, saved.recipe.options)
    estimator._adopt(saved.fitted)
    return estimator


def record_command(
    estimator: Classifier, command: str, group: str | None, time: str | None
) -> None:
    """Makes a fitted model remember the command line that fitted it, `--group` and `--time`."""
    origin = replace(
        estimator._fitted.origin, command=without_places(command), group=group, time=time
    )
    estimator._fitted = replace(estimator._fitted, origin=origin)
