"""The `checkpoint` option."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path

import joblib
import numpy as np
from sklearn.base import BaseEstimator

from rung.core.model import Fit, Model
from rung.errors import RungError
from rung.runtime import checkpoints
from rung.runtime.files import PathLike
from rung.tables.training import Training
from rung.version import __version__

# These may change between two tries at one fit, since no draw depends on them.
_INCIDENTAL = ("checkpoint", "costs", "max_seconds", "n_jobs", "progress")
# Raise this whenever a sampler changes what it saves, so that older checkpoints are not resumed.
_LAYOUT = 3


@contextmanager
def fit_resumably(
    estimator: BaseEstimator,
    folder: PathLike,
    model: Model,
    rng: np.random.Generator,
    training: Training,
) -> Iterator[Fit]:
    """Fits the `model` of `estimator`, or goes on with the same fit if `folder` holds one.

    The folder keeps it until the caller has finished with it.
    """
    if not isinstance(folder, str | os.PathLike):
        raise RungError(f"checkpoint cannot be {folder!r}. Give the path of a folder, or None.")
    key = _key(estimator, training)
    with checkpoints.kept_in(Path(folder), key, rng) as first_rng:
        fit = model.fit(first_rng, training.data)
    yield fit
    if not fit.diagnostics.interrupted:
        checkpoints.discard(Path(folder), key)


def _key(estimator: BaseEstimator, training: Training) -> str:
    """A hash of all that the draws depend on."""
    options = {
        n: value for n, value in estimator.get_params(deep=False).items() if n not in _INCIDENTAL
    }
    if not isinstance(options["random_state"], Integral):
        del options["random_state"]
    data = training.data
    rows = (
        data.x,
        data.y,
        data.weight,
        data.n_levels,
        data.group,
        data.n_bands,
        training.labels.values,
    )
    return str(joblib.hash((__version__, _LAYOUT, type(estimator).__name__, options, rows)))[:16]
