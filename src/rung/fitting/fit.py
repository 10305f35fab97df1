"""A fit from top to bottom: encode the table, fit the model, score held-out rows, and sum up."""

import math
import os
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

from rung.core.data import Data
from rung.core.model import Fit, HeldOut, Model, Partitioned
from rung.core.posterior import Posterior, mean_proba, traced_at
from rung.core.ranges import within
from rung.core.reference import Reference
from rung.errors import ConvergenceWarning, RungError, warn
from rung.fitted import Fitted, OwnScores
from rung.fitting import options
from rung.fitting.memory import check_memory
from rung.fitting.off_rows import off_rows_if_alike
from rung.formulas.model import FormulaModel, asked_by, needed
from rung.models.prepared.model import PreparedModel
from rung.models.regression.posterior import RegressionPosterior
from rung.registry import Recipe
from rung.runtime import checkpoints, deadline, progress
from rung.runtime.parallel import one_blas_thread
from rung.tables.costs import cost_matrix
from rung.tables.frames import as_table, check_in_step, is_dask
from rung.tables.labels import Labels
from rung.tables.monotone import against_directions, directions_of
from rung.tables.partitions import scan
from rung.tables.schema import Schema
from rung.tables.studies import NO_STUDY, StudyColumns, among_inputs
from rung.tables.training import Training, encode_training, weighting_of_whole
from rung.validation.held_out import held_out_scores
from rung.version import __version__

# Under a time budget, held-out scores may take this share of it more, or at least these seconds.
_SHARE_OF_BUDGET = 0.15
_LEAST_SECONDS = 1.0
# These options may change between two tries at one fit, since no draw depends on them.
_INCIDENTAL = ("checkpoint", "costs", "max_seconds", "n_jobs", "progress")
# Raise this whenever a sampler changes what it saves, so that older checkpoints are not resumed.
_CHECKPOINT_LAYOUT = 6


class Encoded(NamedTuple):
    """A table as arrays. Of a Dask DataFrame, `training` has a sample, and `partitions` has all."""

    training: Training
    partitions: Partitioned | None = None


def fit_table(
    recipe: Recipe, X: Any, y: Any, weight: Any, groups: Any, study: StudyColumns = NO_STUDY
) -> Fitted:
    """The whole of an estimator's `fit`."""
    start = deadline.CLOCK.now()
    with progress.shown(options.progress(recipe.options["progress"])):
        encoded = encode(recipe, X, y, weight, groups, study)
        return fit_encoded(recipe, encoded, seconds_spent=deadline.CLOCK.now() - start)


def fit_encoded(recipe: Recipe, encoded: Encoded, seconds_spent: float = 0.0) -> Fitted:
    """The steps after encoding. `seconds_spent` on that count towards `max_seconds`."""
    training, partitions = encoded
    data = training.data
    model = model_for(recipe, training.labels, training.schema)
    rng = options.generator(recipe.options["random_state"])
    budget = options.seconds(recipe.options.get("max_seconds")) or math.inf
    checkpoint = _Checkpoint.of(recipe, training)

    # Fit the model.
    if partitions is None:
        check_memory(recipe.estimator, model, data, recipe.ordered)
        with deadline.within(budget - seconds_spent), checkpoint.resuming(rng) as rng:
            fit = model.fit(rng, data)
    else:
        fit = model.fit_partitions(rng, partitions)

    # Score rows as if they had been held out. Ctrl-C here keeps the fit, as an interrupted one.
    held_out = None
    data = _with_drawn_labels(fit.posterior, data)
    diagnostics = fit.diagnostics
    if not diagnostics.interrupted:
        try:
            held_out = _held_out(model, fit, data, max(_SHARE_OF_BUDGET * budget, _LEAST_SECONDS))
        except KeyboardInterrupt:
            diagnostics = replace(diagnostics, interrupted=True)

    # Keep what later predictions need of the training rows, and none of the rows themselves.
    posterior = off_rows_if_alike(fit.posterior, data)
    if data.group is None and isinstance(own := posterior.unwrapped(), RegressionPosterior):
        data = replace(data, group=own.terms.sampling_groups(data.x))
    conformal = None if held_out is None else held_out.conformal
    reference = Reference.of(data, training.is_sample, training.schema.rare, posterior, conformal)
    if held_out is not None:
        reference = replace(reference, scores=held_out.scores(recipe.ordered))
    with one_blas_thread():
        diagnostics = traced_at(diagnostics, posterior, reference.background)
    if not diagnostics.interrupted:
        checkpoint.discard()

    notes = (*diagnostics.notes, *filter(None, [training.origin.weights_in_words]))
    return Fitted(
        recipe=recipe,
        schema=training.schema,
        labels=training.labels,
        origin=training.origin,
        posterior=posterior,
        diagnostics=replace(diagnostics, notes=notes),
        reference=reference,
        own_scores=OwnScores.of(held_out, training.data) if training.data.ranges is None else None,
    )


def encode(
    recipe: Recipe, X: Any, y: Any, weight: Any, groups: Any, study: StudyColumns = NO_STUDY
) -> Encoded:
    """Learns the table's columns and labels, and warns of anything doubtful in them."""
    model = recipe.model()
    order = recipe.options.get("order")
    weighting = options.weighting(recipe.options["weighting"])
    partitions = None
    if is_dask(X):
        if not model.fits_partitions:
            raise RungError(
                "Only OrdinalLinear, and OrdinalHME with linear or RBF Laplace gates, fit a Dask "
                "DataFrame. Use one of those, or collect the rows first with X.compute()."
            )
        partitions = scan(X, y, weight, groups, order, weighting)
        training = partitions.training
    elif isinstance(model, FormulaModel):  # It takes only the columns that its formulas name.
        strata, upper, _ = study
        check_in_step(X, y=y, sample_weight=weight, groups=groups, strata=strata, y_upper=upper)
        study, table = among_inputs(study, as_table(X))
        formulas = model.texts.read(table.names_or_places)
        training = encode_training(
            needed(table, formulas),
            y,
            weight,
            order,
            recipe.ordered,
            groups,
            weighting_of_whole(table, y, weight, weighting),
            asked_by(formulas),
            study,
        )
    else:
        check_in_step(X, y=y, sample_weight=weight, groups=groups)
        training = encode_training(X, y, weight, order, recipe.ordered, groups, weighting)
    cost_matrix(recipe.options["costs"], training.labels)  # A mistake is found before long work.
    notices = training.origin.notices + against_directions(recipe.options.get("monotone"), training)
    for notice in notices:
        warn(notice)
    return Encoded(replace(training, origin=replace(training.origin, notices=notices)), partitions)


def _with_drawn_labels(posterior: Posterior, data: Data) -> Data:
    """Each case that has a range gets a label in it, as likely as the `posterior` makes that."""
    if data.ranges is None:
        return data
    vague = data.ranges[:, 0] < data.ranges[:, 1]
    own, rows = data.take(vague), replace(data, ranges=None, bounds=None)
    p = within(mean_proba(posterior.portion(0, 8), own.x, 1), data.ranges[vague])
    n_cases = np.ceil(own.cases).astype(int)
    counts = np.random.default_rng(0).multinomial(n_cases, p)
    row, label = np.nonzero(counts)
    drawn = rows.take(np.append(np.flatnonzero(vague)[row], np.flatnonzero(~vague)))
    drawn.y[: len(row)] = label
    drawn.weight[: len(row)] *= counts[row, label] / n_cases[row]
    return drawn.merged()


def model_for(recipe: Recipe, labels: Labels, schema: Schema) -> Model:
    """The recipe's model, ready for rows that are encoded by `schema` and have these `labels`."""
    directions = directions_of(recipe.options.get("monotone"), schema, labels)
    model = recipe.model().for_labels(labels.values)
    if isinstance(model, FormulaModel):  # It pools categories itself.
        return replace(model, schema=schema)
    return PreparedModel(model, labels.ordered, directions)


def warn_of_diagnostics(fitted: Fitted) -> None:
    """Warns if the fit has not converged, or else of any notes on it but that on weights."""
    diagnostics = fitted.diagnostics
    notes = tuple(note for note in diagnostics.notes if note != fitted.origin.weights_in_words)
    if not diagnostics.converged:
        warn(str(replace(diagnostics, notes=notes)), ConvergenceWarning)
    elif notes:
        warn(" ".join(notes))


def _held_out(model: Model, fit: Fit, data: Data, seconds: float) -> HeldOut | None:
    """None if a refit fails or is cut short, since its scores would be of another model."""
    with (
        suppress(RungError),
        deadline.optional(),
        deadline.within(seconds),
        deadline.watched() as cut,
        progress.task("Scoring left-out rows"),
        one_blas_thread(),
    ):
        scores = held_out_scores(model, fit, data)
        return None if cut.is_set() else scores
    return None


class _Checkpoint(NamedTuple):
    """Where a fit saves its chains, if anywhere. The `key` hashes all that the draws depend on."""

    folder: Path | None = None
    key: str = ""

    @classmethod
    def of(cls, recipe: Recipe, training: Training) -> "_Checkpoint":
        if (folder := recipe.options.get("checkpoint")) is None or training.is_sample:
            return cls()
        if not isinstance(folder, str | os.PathLike):
            raise RungError(f"checkpoint cannot be {folder!r}. Give the path of a folder, or None.")
        settings = {name: v for name, v in recipe.options.items() if name not in _INCIDENTAL}
        if not isinstance(settings["random_state"], Integral):
            del settings["random_state"]
        data = training.data
        rows = (data.x, data.y, data.weight, data.n_levels, data.group, data.n_bands)
        version = (__version__, _CHECKPOINT_LAYOUT)
        key = joblib.hash((version, recipe.estimator, settings, rows, training.labels.values))
        return cls(Path(folder), str(key)[:16])

    def resuming(self, rng: np.random.Generator) -> AbstractContextManager[np.random.Generator]:
        """Gives the generator to fit with: `rng`, or that of the same fit if it was killed."""
        if self.folder is None:
            return nullcontext(rng)
        return checkpoints.kept_in(self.folder, self.key, rng)

    def discard(self) -> None:
        if self.folder is not None:
            checkpoints.discard(self.folder, self.key)
