"""The last steps of a fit: moving any kernel off the rows, and gathering the `Reference`."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rung.core.model import Fit
from rung.core.posterior import traced_at
from rung.core.reference import Reference
from rung.core.sets import LeftOutScores
from rung.errors import RungError
from rung.estimators.off_rows import off_rows_if_alike
from rung.formulas.model import sampling_groups
from rung.models.regression.posterior import RegressionPosterior
from rung.runtime import deadline, progress
from rung.runtime.parallel import one_blas_thread
from rung.tables.training import Training

# Under a time budget, refits may take this share of it more, or these seconds if that is longer.
_SHARE_OF_BUDGET = 0.15
_LEAST_SECONDS = 1.0


class Outcome(NamedTuple):
    training: Training
    fit: Fit
    reference: Reference


def outcome(training: Training, fit: Fit, max_seconds: float | None) -> Outcome:
    """Ctrl-C here keeps the fit, as one that was interrupted."""
    left_out = None
    if not fit.diagnostics.interrupted:
        try:
            left_out = _left_out(fit, max_seconds)
        except KeyboardInterrupt:
            fit = replace(fit, diagnostics=replace(fit.diagnostics, interrupted=True))
    data = training.data
    fit = replace(fit, posterior=off_rows_if_alike(fit.posterior, data))
    if data.group is None and isinstance(own := fit.posterior.unwrapped(), RegressionPosterior):
        data = replace(data, group=sampling_groups(own.terms, data.x))
    reference = Reference.of(
        data, training.is_sample, training.schema.rare, fit.posterior, left_out
    )
    with one_blas_thread():
        verdict = traced_at(fit.diagnostics, fit.posterior, reference.background)
    return Outcome(training, replace(fit, diagnostics=verdict), reference)


def _left_out(fit: Fit, max_seconds: float | None) -> LeftOutScores | None:
    """None if a refit fails or is cut short, since its scores would be of another model."""
    seconds = np.inf if max_seconds is None else max(_SHARE_OF_BUDGET * max_seconds, _LEAST_SECONDS)
    assert fit.left_out is not None
    with (
        suppress(RungError),
        deadline.optional(),
        deadline.within(seconds),
        deadline.watched() as cut,
        progress.task("Scoring left-out rows"),
        one_blas_thread(),
    ):
        scores = fit.left_out()
        return None if cut.is_set() else scores
    return None
