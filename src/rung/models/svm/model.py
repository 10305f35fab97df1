"""The ranking SVM as a model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rung.core.data import Data
from rung.core.features import n_features
from rung.core.model import Fit, Model
from rung.errors import RungError
from rung.models.svm.posterior import CACHE_BYTES, GAMMAS, MOST_TUNING_ROWS, SVMSettings
from rung.runtime.parallel import n_threads

MAX_ROWS = 100_000


@dataclass(frozen=True)
class SVMModel(Model):
    settings: SVMSettings

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        from rung.models.svm.fit import fit_svm  # Only now, since it imports Numba.

        if data.y[0] == data.y[-1]:
            raise RungError("A fold has only one class, which an SVM cannot fit. Leave it out.")
        if len(data.y) > MAX_ROWS:
            raise RungError(
                f"OrdinalSVM takes at most {MAX_ROWS:,} distinct rows, as its time grows with "
                f"their square; this table has {len(data.y):,}. Use OrdinalMARS or OrdinalHME."
            )
        return fit_svm(rng, data, self.settings)

    def memory(self, data: Data) -> float:
        settings = self.settings

        def machine(n_rows: int) -> float:
            variables = n_rows * (data.n_classes if settings.method == "implicit" else 2)
            cache = min(CACHE_BYTES, 4 * n_rows**2)
            return cache + 24.0 * n_rows * n_features(data) + 80 * variables

        at_once = settings.n_folds * min(n_threads(settings.n_jobs), len(GAMMAS))
        return max(machine(len(data.y)), at_once * machine(min(len(data.y), MOST_TUNING_ROWS)))

    def with_threads(self, n_jobs: int | None) -> Self:
        return replace(self, settings=replace(self.settings, n_jobs=n_jobs))
