"""Rank-normalised split R-hat and bulk effective sample size (Vehtari and others, 2021).

The stopping rule calls these often and on many rows, so they work on all rows at once.
"""

import numpy as np
from scipy.special import ndtri

_FEWEST_DRAWS = 8


def rhat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both figures for each quantity of (chain, draw, quantity)."""
    _, n_draws, n_quantities = draws.shape
    if n_draws < _FEWEST_DRAWS:
        return np.full(n_quantities, np.inf), np.zeros(n_quantities)
    half = n_draws // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]]).transpose(2, 0, 1).copy()
    rhat = np.ones(n_quantities)
    ess = np.full(n_quantities, float(split[0].size))
    varies = split.max(axis=(1, 2)) > split.min(axis=(1, 2))
    if varies.any():
        bulk, median = _normal_scores(split[varies])
        tails, _ = _normal_scores(np.abs(split[varies] - median[:, None, None]))
        rhat[varies] = np.maximum(_rhat(bulk), _rhat(tails))
        ess[varies] = _ess(bulk)
    return rhat, ess


def _normal_scores(split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normal score of each draw's rank, and each quantity's median. Ties share a rank."""
    flat = split.reshape(len(split), -1)
    size = flat.shape[1]
    order = np.argsort(flat, axis=1)
    order += size * np.arange(len(flat))[:, None]
    ordered = flat.ravel()[order]
    starts_run = np.ones(flat.shape, dtype=bool)
    starts_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(starts_run)
    lengths = np.diff(starts, append=flat.size)
    score_of_half_rank = ndtri((np.arange(2 * size) / 2 + 0.625) / (size + 0.25)).astype(np.float32)
    run_scores = score_of_half_rank[2 * (starts % size) + lengths - 1]
    scores = np.empty(flat.size, dtype=np.float32)
    scores[order.ravel()] = np.repeat(run_scores, lengths)
    return scores.reshape(split.shape), (ordered[:, size // 2 - 1] + ordered[:, size // 2]) / 2


def _variances(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and the estimate that adds their disagreement."""
    n = scores.shape[2]
    within = np.maximum(scores.var(axis=2, ddof=1).mean(axis=1), 1e-12)
    return within, within * (n - 1) / n + scores.mean(axis=2).var(axis=1, ddof=1)


def _rhat(scores: np.ndarray) -> np.ndarray:
    within, pooled = _variances(scores)
    return np.sqrt(pooled / within)


def _ess(scores: np.ndarray) -> np.ndarray:
    from scipy import fft  # Only now, since `rung predict` does not need it.

    _, n_chains, n = scores.shape
    length = fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(scores - scores.mean(axis=2, keepdims=True), length)
    autocovariance = fft.irfft((np.abs(spectrum) ** 2).mean(axis=1), length)[:, :n] / n
    within, pooled = _variances(scores)
    correlation = 1 - (within[:, None] - autocovariance) / pooled[:, None]
    correlation[:, 0] = 1
    pairs = correlation[:, : n // 2 * 2].reshape(len(scores), -1, 2).sum(axis=2)
    # Geyer's initial monotone sequence: the sum ends at the first pair that is not positive.
    time = 2 * np.minimum.accumulate(np.maximum(pairs, 0), axis=1).sum(axis=1) - 1
    return n_chains * n / np.maximum(time, 1 / np.log10(n_chains * n))
