"""Fitting a MARS model, and the memory that takes."""

from dataclasses import replace
from functools import partial

import numpy as np

from rung.core import diagnostics, progress
from rung.core.chains import RunSettings
from rung.core.data import Data
from rung.core.parallel import one_blas_thread
from rung.core.posterior import Fit, sampled_loo
from rung.mars.model import MAX_INTERACTION, ModelSettings, build_model, expected_terms, most_terms
from rung.mars.sampling import MOST_DRAWS, Sampling
from rung.mars.state import FACTOR


def fit_mars(
    rng: np.random.Generator, data: Data, settings: ModelSettings, run: RunSettings
) -> Fit:
    with one_blas_thread():
        model = build_model(data, settings)
        sampling = Sampling(rng, model, diagnostics.watched_rows(rng, data.x), run)
        with progress.task("Sampling") as update:
            fit = sampling.finish(update)
    return replace(fit, loo=partial(sampled_loo, fit.posterior, data))


def mars_bytes(data: Data, settings: ModelSettings, run: RunSettings) -> float:
    """For twice as many terms as the prior expects."""
    n_rows, n_inputs = data.x.shape
    n_scores = data.n_classes if settings.link == "softmax" and data.n_classes > 2 else 1
    n_blocks = 1 if settings.shared_terms else n_scores
    most = settings.max_terms / n_blocks if settings.max_terms else most_terms(data)
    k = min(2 * expected_terms(data, n_inputs), most)
    chain = 4 * n_rows * (n_blocks * k + 8 * n_scores + 3) + 32 * n_scores * (2.5 * k) ** 2
    # Beside max_seconds, a vast n_draws only means "until the time is up".
    n_draws = (
        MOST_DRAWS if run.max_seconds or not (run.n_draws and run.thin) else run.n_draws / run.thin
    )
    term = FACTOR.itemsize * (settings.max_interaction or MAX_INTERACTION)
    # Draws are held three times over while they are pooled, and a chain twice while it grows.
    draws = 3 * n_draws * n_blocks * k / 2 * term
    return 4 * n_rows * (n_inputs + 3) + (run.n_chains + 1) * chain + run.n_chains * draws
