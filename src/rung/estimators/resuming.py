"""The `checkpoint` option."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import rung
from rung.core import checkpoints
from rung.core.errors import RungError
from rung.core.posterior import Fit
from rung.tables.training import Training

# These may change between two tries at one fit, since no draw depends on them.
_INCIDENTAL = ("checkpoint", "costs", "max_seconds", "n_jobs", "progress")


def fit_resumably(model: Any, rng: np.random.Generator, training: Training) -> Fit:
    fit: Fit
    folder = getattr(model, "checkpoint", None)
    if folder is None:
        fit = model._fit(rng, training.data, training.labels)
        return fit
    if not isinstance(folder, str | os.PathLike):
        raise RungError(f"checkpoint cannot be {folder!r}. Give the path of a folder, or None.")
    key = _key(model, training)
    with checkpoints.kept_in(Path(folder), key, rng) as first_rng:
        fit = model._fit(first_rng, training.data, training.labels)
    if not fit.diagnostics.interrupted:
        checkpoints.discard(Path(folder), key)
    return fit


def _key(model: Any, training: Training) -> str:
    options = {
        n: value for n, value in model.get_params(deep=False).items() if n not in _INCIDENTAL
    }
    if not isinstance(options["random_state"], Integral):
        del options["random_state"]
    data = training.data
    rows = (data.x, data.y, data.weight, data.n_levels, training.labels.values)
    return str(joblib.hash((rung.__version__, type(model).__name__, options, rows)))[:16]
