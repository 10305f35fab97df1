"""What the explaining functions are given: a fitted estimator, or a pipeline that ends in one."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from sklearn.pipeline import Pipeline

from rung.core.data import Data
from rung.core.model import Model
from rung.errors import RungError, cure
from rung.estimators import options
from rung.estimators.base import Classifier, fitted_of, model_of, monotone_of
from rung.estimators.steps import AfterSteps, ModelAfterSteps, Steps
from rung.fitted import Fitted
from rung.tables.decoding import Decoder, table_like
from rung.tables.frames import as_table, check_in_step
from rung.tables.monotone import directions_of
from rung.tables.overlap import row_marks
from rung.tables.schema import learn_schema
from rung.tables.training import GivenRows, given_rows
from rung.tables.weights import as_weights

Explainable: TypeAlias = Classifier | Pipeline


@dataclass(frozen=True)
class Refit:
    """What cross-validation needs: a `model`, and the `rows` in the form that it takes.

    `knows_its_rows` is False if the fitted model could not recognise its training rows.
    """

    model: Model
    rows: GivenRows
    knows_its_rows: bool = True


@dataclass(frozen=True)
class Subject:
    """A model to explain. `fitted` is that of the `estimator`, which comes after any `steps`."""

    estimator: Classifier
    fitted: Fitted
    steps: Steps | None

    @classmethod
    def of(cls, model: Explainable) -> "Subject":
        *before, last = _flattened(model)
        if not isinstance(last, Classifier):
            raise RungError(
                "model must be a fitted Rung model, or a Pipeline that ends in one, not a "
                f"{type(last).__name__}. For a search over options, give its best_estimator_."
            )
        for step in before:
            if not hasattr(step, "transform"):
                raise RungError(
                    f"The pipeline's {type(step).__name__} has no transform, so Rung cannot follow "
                    "rows through it. Give the last step alone, with the rows that reach it."
                )
        return cls(last, fitted_of(last), Steps(before) if before else None)

    def encode(self, X: Any) -> np.ndarray:
        """The rows as `fitted` takes them."""
        return self.fitted.encode(X if self.steps is None else self.steps.transform(X, "X"))

    def weights(self, X: Any, given: Any) -> Any:
        """Those `given`, or else those of `X` that the model was fitted with."""
        origin = self.fitted.origin
        if given is not None or not origin.is_weighted:
            return given
        table = as_table(X)
        if table.names is not None and origin.weight in table.names:
            return table.columns[table.names.index(origin.weight)]
        raise RungError(
            f"The model was fitted with weights{f' ({origin.weight!r})' * bool(origin.weight)}, "
            "and an average without them would be for another population. Give these rows' "
            f"weights as {cure('sample_weight', '--weight COLUMN')}, or "
            f"{cure('sample_weight=1', '--weight 1')} if each row counts once."
        )

    def labelled(self, X: Any, x: np.ndarray, y: Any, weight: Any, groups: Any) -> GivenRows:
        """`x` is what `encode` made of `X`. Weights are of the kind that the model had."""
        check_in_step(X, y=y, sample_weight=weight, groups=groups)
        fitted = self.fitted
        weighting = options.weighting(self.estimator.weighting)
        weight = self.weights(X, weight)
        if weighting == "auto" and weight is not None and fitted.origin.is_weighted:
            whole = not (as_weights(weight, len(x)) % 1).any()
            weighting = "counts" if whole and fitted.origin.weighting == "counts" else "sampling"
        return given_rows(fitted.schema, fitted.labels, x, y, weight, groups, weighting)

    def over_given_columns(self, X: Any, x: np.ndarray) -> tuple[Fitted, np.ndarray]:
        """The whole pipeline as a model of the columns of `X`, and the rows as that takes them.

        `x` is what `encode` made of `X`.
        """
        if self.steps is None:
            return self.fitted, x
        table = as_table(X)
        # The steps must get text back as text, whatever it holds.
        schema = learn_schema(table, np.ones(table.n_rows, dtype=bool), set(table.names_or_places))
        given = schema.encode(table, quiet=True)
        decode = Decoder(X, table, schema, given)
        posterior = AfterSteps(decode, self.steps, self.fitted.schema, self.fitted.posterior)
        # One thread, since scikit-learn's settings belong to the thread that made them.
        return replace(self.fitted, schema=schema, posterior=posterior, n_jobs=1), given

    def refit(self, X: Any, rows: GivenRows) -> Refit:
        """`rows` are those of `X`, from `encode`."""
        model = model_of(self.estimator, self.fitted.labels, self.fitted.schema)
        if self.steps is None:
            return Refit(model, rows)
        table = as_table(X)

        def rows_numbered(numbers: np.ndarray) -> Any:
            chosen = numbers[:, 0].astype(int)
            return table_like(X, table, [column.iloc[chosen] for column in table.columns])

        # Folds deal out the rows' numbers, so that the steps get the user's rows as they are.
        numbers = np.flatnonzero(rows.kept)[:, None].astype(float)
        numbered = replace(rows.data, x=numbers, n_levels=np.zeros(1, int), n_bands={})
        schema, labels = self.fitted.schema, self.fitted.labels
        directions = directions_of(monotone_of(self.estimator), schema, labels)
        by_name = {schema.names[source]: way for source, way in directions.items()}
        whole = ModelAfterSteps(rows_numbered, self.steps, labels, model, by_name)
        return Refit(whole, replace(rows, data=numbered), _treats_rows_alike(whole, numbered))


def _flattened(model: Any) -> list[Any]:
    if not isinstance(model, Pipeline):
        return [model]
    *before, last = (step for _, step in model.steps)
    return [step for step in before if step not in (None, "passthrough")] + _flattened(last)


def _treats_rows_alike(whole: ModelAfterSteps, data: Data) -> bool:
    """Whether the steps make the same of a row in fitting as they do later, among other rows.

    If they do not, as `TargetEncoder` does not, a training row that comes back looks new.
    """
    steps, in_fitting = whole.steps.refitted(whole.decode(data.x), whole.labels.levels[data.y])
    first = as_table(in_fitting)
    later = as_table(steps.transform(whole.decode(data.x[::2]), "X"))
    schema = learn_schema(first, np.ones(first.n_rows, dtype=bool))
    marks = [
        row_marks(replace(data, x=x, y=data.y[::2]))
        for x in (schema.encode(first, quiet=True)[::2], schema.encode(later, quiet=True))
    ]
    return np.array_equal(marks[0], marks[1])
