"""Fitting a MARS model, and the memory that takes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rung.core import diagnostics
from rung.core.data import Data
from rung.core.model import Fit, SampledFit, SamplingModel
from rung.inference.chains import RunSettings
from rung.models.mars.posterior import MOST_DRAWS
from rung.models.mars.problem import (
    MAX_INTERACTION,
    MarsSettings,
    build_problem,
    expected_terms,
    linear_inputs,
    most_terms,
)
from rung.models.mars.state import FACTOR
from rung.runtime import deadline, progress
from rung.runtime.checkpoints import Arrays
from rung.runtime.parallel import one_blas_thread


@dataclass(frozen=True)
class _PilotFit(SampledFit):
    """`chains` is where the warm-up stands."""

    chains: Arrays


@dataclass(frozen=True)
class MarsModel(SamplingModel):
    stops_early = True

    settings: MarsSettings

    @property
    def keeps_directions(self) -> bool:
        return not self.settings.holmes and self.run.sampler != "surrogate"

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        return self._fit(rng, data, self.run, None)

    def piloted(self, data: Data) -> Self:
        return replace(self, run=self.run.piloted())

    def fit_after_pilot(
        self, rng: np.random.Generator, data: Data, pilot: Fit, share: float
    ) -> Fit:
        assert isinstance(pilot, _PilotFit)
        return self._fit(rng, data, replace(self.run, share=share), pilot.chains)

    def _fit(
        self, rng: np.random.Generator, data: Data, run: RunSettings, start: Arrays | None
    ) -> Fit:
        from rung.models.mars.schedule import Schedule  # Only now, since it imports Numba.

        with one_blas_thread():
            problem = build_problem(data, self.settings)
            schedule = Schedule(rng, problem, diagnostics.watched_rows(data), run, start)
            with deadline.within(self.run.max_seconds), progress.task("Sampling") as update:
                fit = schedule.finish(update)
        if self.run.pilot:
            return _PilotFit(fit.posterior, fit.diagnostics, schedule.driver.snapshot())
        return SampledFit(fit.posterior, fit.diagnostics)

    def memory(self, data: Data) -> float:
        """For four times as many terms as the prior expects."""
        settings, run = self.settings, self.run
        n_rows, n_inputs = data.x.shape
        n_scores = data.n_classes if settings.link is None and data.n_classes > 2 else 1
        n_blocks = 1 if settings.shared_terms else n_scores
        most = settings.max_terms / n_blocks if settings.max_terms else most_terms(data)
        k = min(4 * expected_terms(data, n_inputs), most)
        k += len(linear_inputs(data.n_levels, n_rows, settings))
        chain = 4 * n_rows * (n_blocks * k + 10 * n_scores + 3) + 32 * n_scores * (2.5 * k) ** 2
        n_draws: float = MOST_DRAWS
        # Beside max_seconds, a vast n_draws only means "until the time is up".
        if run.n_draws and run.thin and not run.max_seconds:
            n_draws = run.n_draws / run.thin
        term = FACTOR.itemsize * (settings.max_interaction or MAX_INTERACTION)
        # Draws are held three times over while they are pooled, and a chain twice while it grows.
        draws = 3 * n_draws * n_blocks * k / 2 * term
        return 4 * n_rows * (n_inputs + 3) + (run.n_chains + 1) * chain + run.n_chains * draws
