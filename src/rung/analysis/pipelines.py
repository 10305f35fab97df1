"""A scikit-learn pipeline's transformers, as a part of a posterior or of a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rung.core.data import Data
from rung.core.links import Link
from rung.core.model import Fit, Model
from rung.core.posterior import Drawer, Posterior
from rung.fitted import Fitted
from rung.fitting.fit import model_for
from rung.formulas.model import FormulaModel, asked_by
from rung.models.prepared.model import PreparedModel
from rung.tables.frames import as_table
from rung.tables.labels import Labels
from rung.tables.monotone import directions_of
from rung.tables.origin import case_hashes
from rung.tables.personal import screened_rows
from rung.tables.schema import Schema, learn_schema
from rung.tables.steps import Decoder, Steps, table_like
from rung.tables.training import GivenRows

# From encoded rows to a table of the kind that the user gives the pipeline.
Decode = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Refit:
    """What cross-validation needs: a `model`, and the `rows` in the form that it takes.

    `knows_its_rows` is False if the fitted model could not recognise its training rows.
    """

    model: Model
    rows: GivenRows
    knows_its_rows: bool = True


def over_given_columns(fitted: Fitted, X: Any, x: np.ndarray) -> tuple[Fitted, np.ndarray]:
    """The whole pipeline as a model of the columns of `X`, and the rows as that takes them.

    `x` is what `fitted.encode` made of `X`. A model without steps is already such a model.
    """
    if fitted.steps is None:
        return fitted, x
    table = as_table(X)
    # The steps must get text back as text, whatever it holds.
    schema = learn_schema(table, np.ones(table.n_rows, dtype=bool), set(table.names_or_places))
    given = schema.encode(table, quiet=True)
    decode = Decoder(X, table, schema, given)
    posterior = AfterSteps(decode, fitted.steps, fitted.schema, fitted.posterior)
    whole = replace(fitted, schema=schema, posterior=posterior, steps=None)
    # One thread, since scikit-learn's settings belong to the thread that made them.
    return whole.with_options(n_jobs=1), given


def refit_of(fitted: Fitted, X: Any, rows: GivenRows) -> Refit:
    """`rows` are those of `X`, from `fitted.labelled`."""
    schema = fitted.schema
    labels = fitted.labels
    model = model_for(fitted.recipe, labels, schema)
    if fitted.steps is None:
        return Refit(model, rows)
    table = as_table(X)

    def rows_numbered(numbers: np.ndarray) -> Any:
        chosen = numbers[:, 0].astype(int)
        return table_like(X, table, [column.iloc[chosen] for column in table.columns])

    # Folds deal out the rows' numbers, so that the steps get the user's rows as they are.
    numbers = np.flatnonzero(rows.kept)[:, None].astype(float)
    numbered = replace(rows.data, x=numbers, n_levels=np.zeros(1, int), n_bands={})
    directions = directions_of(fitted.recipe.options.get("monotone"), schema, labels)
    by_name = {schema.names[source]: way for source, way in directions.items()}
    whole = ModelAfterSteps(rows_numbered, fitted.steps, labels, model, by_name)
    return Refit(whole, replace(rows, data=numbered), _treats_rows_alike(whole, numbered))


@dataclass(frozen=True)
class AfterSteps(Posterior):
    """A `posterior` over the columns in `schema`, which `steps` make from the user's."""

    decode: Decode
    steps: Steps
    schema: Schema
    posterior: Posterior

    @property
    def has_draws(self) -> bool:
        return self.posterior.has_draws

    @property
    def shape(self) -> tuple[int, int]:
        return self.posterior.shape

    def proba(self, x: np.ndarray) -> np.ndarray:
        return self.posterior.proba(self._passed(x))

    def drawer(self) -> Drawer:
        draw = self.posterior.drawer()
        return lambda x: draw(self._passed(x))

    def own_drawer(self) -> Drawer:
        draw = self.posterior.own_drawer()
        return lambda x: draw(self._passed(x))

    def latent_link(self) -> Link:
        return self.posterior.latent_link()

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.posterior.check(self.schema.n_levels, n_classes)

    def _passed(self, x: np.ndarray) -> np.ndarray:
        made = self.steps.transform(self.decode(x), "rows that Rung put together from those of X")
        return self.schema.encode(as_table(made), quiet=True)


@dataclass(frozen=True)
class ModelAfterSteps(Model):
    """Fits the `steps` afresh and then the `model`, so that held-out rows inform neither."""

    decode: Decode
    steps: Steps
    labels: Labels
    model: Model
    directions: Mapping[str, int]  # By the names of the columns that the steps make.

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        steps, made = self.steps.refitted(self.decode(data.x), self.labels.levels[data.y])
        table = as_table(made)
        schema = learn_schema(table, np.ones(table.n_rows, dtype=bool))
        rows = schema.data(schema.encode(table, quiet=True), data.y, data.weight, data.n_classes)
        rows = replace(rows, sampling=data.sampling, group=data.group)
        formulas = (
            [self.model.texts.read(schema.names)] if isinstance(self.model, FormulaModel) else []
        )
        (schema, _), rows = screened_rows(schema, rows, asked_by(*formulas))
        model = self.model
        if isinstance(model, FormulaModel):
            model = replace(model, schema=schema)
        elif isinstance(model, PreparedModel):
            ways = {i: self.directions.get(name, 0) for i, name in enumerate(schema.names)}
            model = replace(model, directions={i: way for i, way in ways.items() if way})
        fit = model.fit(rng, rows.merged())
        return Fit(AfterSteps(self.decode, steps, schema, fit.posterior), fit.diagnostics)

    def memory(self, data: Data) -> float:
        """A lower bound, since the steps have yet to make their columns."""
        return self.model.memory(data)

    def with_threads(self, n_jobs: int | None) -> Self:
        return replace(self, model=self.model.with_threads(n_jobs))

    def with_effort(self, factor: float) -> Self:
        return replace(self, model=self.model.with_effort(factor))


def _treats_rows_alike(whole: ModelAfterSteps, data: Data) -> bool:
    """Whether the steps make the same of a row in fitting as they do later, among other rows.

    If they do not, as `TargetEncoder` does not, a training row that comes back looks new.
    """
    steps, in_fitting = whole.steps.refitted(whole.decode(data.x), whole.labels.levels[data.y])
    first = as_table(in_fitting)
    later = as_table(steps.transform(whole.decode(data.x[::2]), "X"))
    schema = learn_schema(first, np.ones(first.n_rows, dtype=bool))
    marks = [
        case_hashes(replace(data, x=x, y=data.y[::2]))
        for x in (schema.encode(first, quiet=True)[::2], schema.encode(later, quiet=True))
    ]
    return np.array_equal(marks[0], marks[1])
