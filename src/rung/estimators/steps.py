"""A scikit-learn pipeline's transformers, as a part of a posterior or of a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from rung.core.data import Data
from rung.core.links import Link
from rung.core.model import Fit, Model
from rung.core.posterior import Drawer, Posterior
from rung.errors import RungError
from rung.formulas.model import FormulaModel, asked_by, for_columns
from rung.models.prepared.model import PreparedModel
from rung.tables.frames import as_table
from rung.tables.labels import Labels
from rung.tables.personal import screened_rows
from rung.tables.schema import Schema, learn_schema

# From encoded rows to a table of the kind that the user gives the pipeline.
Decoder = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Steps:
    """The fitted transformers before a pipeline's last step, in order."""

    transformers: Sequence[Any]

    def transform(self, X: Any, what: str) -> Any:
        """`what` says which rows these are, for the message if a step fails."""
        for step in self.transformers:
            with _blaming(step, f"on {what}"):
                X = step.transform(X)
        return X

    def refitted(self, X: Any, y: np.ndarray) -> tuple["Steps", Any]:
        """Copies of the steps fitted to these rows, and the rows as the model would get them."""
        copies = [clone(step) for step in self.transformers]
        for step in copies:
            with _blaming(
                step, f"when it was fitted again on {len(y):,} rows, for held-out scores"
            ):
                X = step.fit_transform(X, y)
        return Steps(copies), X


@contextmanager
def _blaming(step: Any, when: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise RungError(
            f"The pipeline's {type(step).__name__} failed {when} ({str(error)[:300]}). Mend that, "
            "or give the last step alone, with the rows that pipeline[:-1].transform(X) gives."
        ) from error


@dataclass(frozen=True)
class AfterSteps(Posterior):
    """A `posterior` over the columns in `schema`, which `steps` make from the user's."""

    decode: Decoder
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

    decode: Decoder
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
        model = for_columns(self.model, schema)
        if isinstance(model, PreparedModel):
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
