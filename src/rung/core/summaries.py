"""Means, intervals and draws of any posterior, in blocks of rows so that memory stays bounded."""

from math import prod

import numpy as np

from rung.core.data import blocks
from rung.core.posterior import Posterior
from rung.errors import RungError
from rung.runtime import parallel

_ROWS_A_BLOCK = 4096
_MOST_DRAWN_CELLS = 10**9


def mean_proba(posterior: Posterior, x: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """(row, class)."""
    parts = list(blocks(len(x), 1, _ROWS_A_BLOCK)) or [slice(0, 0)]
    return np.concatenate(parallel.each(lambda part: posterior.proba(x[part]), parts, n_jobs))


def intervals(
    posterior: Posterior, x: np.ndarray, mean: np.ndarray, share: float, n_jobs: int | None
) -> np.ndarray:
    """(2, row, class): central intervals, widened where skewed draws leave the mean outside."""
    out = np.empty((2, *mean.shape))
    n_draws = prod(posterior.shape)
    ends = np.array([1 - share, 1 + share]) / 2 * (n_draws - 1)
    below, above = np.floor(ends).astype(int), np.ceil(ends).astype(int)

    with parallel.one_blas_thread():
        draw = posterior.drawer()

    def fill(part: slice) -> None:
        draws = draw(x[part]).reshape(n_draws, -1).T.copy()
        draws.sort(axis=1)
        bounds = draws[:, below] + (ends - below) * (draws[:, above] - draws[:, below])
        low, high = bounds.T.reshape(2, -1, mean.shape[1])
        out[:, part] = np.minimum(low, mean[part]), np.maximum(high, mean[part])

    rows = max(64, 2**21 // (n_draws * mean.shape[1]) // 64 * 64)
    parallel.each(fill, list(blocks(len(x), 1, rows)), n_jobs, "Scoring")
    return out


def posterior_draws(posterior: Posterior, x: np.ndarray, n_classes: int) -> np.ndarray:
    """(chain, draw, row, class)."""
    per_row = prod(posterior.shape) * n_classes
    if per_row * len(x) > _MOST_DRAWN_CELLS:
        raise RungError(
            f"The draws for {len(x):,} rows would take {per_row * len(x) * 8e-9:.0f} GB. Pass at "
            f"most {_MOST_DRAWN_CELLS // per_row:,} rows at a time, or use predict_table."
        )
    out = np.empty((*posterior.shape, len(x), n_classes))
    with parallel.one_blas_thread():
        draw = posterior.drawer()
        for part in blocks(len(x), per_row):
            out[:, :, part] = draw(x[part])
    return out
