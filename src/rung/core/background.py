"""A few rows that stand for many, as the background of Shapley contributions."""

from typing import NamedTuple

import numpy as np

from rung.core.bins import N_BINS, Bins
from rung.core.data import FEWEST_HOLDERS, Data, row_hashes

_MOST_INPUTS, _N_PASSES = 200, 3
# How much more a gap in the mean predictions counts than one in a bin's share.
_PREDICTION_WEIGHT = 10.0
_N_BANDS, _FEWEST_IN_BAND = 10, 10


class Predicted(NamedTuple):
    """Encoded rows, and their probabilities."""

    x: np.ndarray
    p: np.ndarray


def made_up(rows: Predicted) -> np.ndarray:
    """As many rows, each with its values from different ones of like prediction.

    So the inputs that matter still go together.
    """
    (x, p), rng = rows, np.random.default_rng(0)
    order = np.argsort(np.round(p @ np.arange(p.shape[1]), 9), kind="stable")
    sources, mixed = np.arange(x.shape[1]), []
    for band in np.array_split(order, np.clip(len(x) // _FEWEST_IN_BAND, 1, _N_BANDS)):
        donors = rng.permutation(band)[(np.arange(len(band))[:, None] + sources) % len(band)]
        mixed.append(x[donors, sources])
    return np.concatenate(mixed)


def off_rare_values(x: np.ndarray, rows: Data) -> np.ndarray:
    """`x`, whose values are those of `rows`, with each number that few hold moved off it.

    It goes halfway to the next one towards the median.
    """
    out = x.copy()
    for source in np.flatnonzero(rows.n_levels == 0):
        distinct, codes = np.unique(rows.x[:, source], return_inverse=True)
        n_known = np.count_nonzero(~np.isnan(distinct))
        if n_known > 1 and source not in rows.n_bands:
            rare = (rows.holders(codes) < FEWEST_HOLDERS) & ~np.isnan(distinct)
            at = np.searchsorted(distinct, x[:, source])
            moving = at[rare[at]]
            beside = np.where(moving < n_known // 2, moving + 1, moving - 1)
            out[rare[at], source] = distinct[moving] / 2 + distinct[beside] / 2
    return out


def no_ones(x: np.ndarray, rows: Data) -> np.ndarray:
    """Those of `x` that equal none of the `rows` that few share. At worst, one row of gaps."""
    # Halved and signed, since the `isin` of NumPy 2.0 overflows on larger numbers.
    ours, theirs = ((row_hashes(each) >> np.uint64(1)).astype(np.int64) for each in (x, rows.x))
    equal = np.isin(theirs, ours)
    hashes, codes = np.unique(theirs[equal], return_inverse=True)
    kept = x[~np.isin(ours, hashes[rows.take(equal).holders(codes) < FEWEST_HOLDERS])]
    return kept if len(kept) else np.full((1, x.shape[1]), np.nan)


def typical_rows(
    offered: Predicted, whole: Predicted, weight: np.ndarray, bins: Bins, size: int
) -> np.ndarray:
    """`size` of those `offered`, with the spread of inputs and mean prediction of the `whole`.

    Each place in turn gets the row that best closes the gaps, as in herding (Welling, 2009).
    """
    both = _traits(Predicted(*map(np.concatenate, zip(offered, whole, strict=True))), bins)
    traits = both[: len(offered.x)] - np.average(both[len(offered.x) :], axis=0, weights=weight)
    half_squares = np.sum(traits**2, axis=1) / 2
    chosen, gap = np.zeros(size, int), np.zeros(traits.shape[1])
    for turn in range(_N_PASSES * size):
        place = turn % size
        if turn >= size:
            gap -= traits[chosen[place]]
        chosen[place] = np.argmin(np.round(traits @ gap + half_squares, 9))
        gap += traits[chosen[place]]
    return np.ascontiguousarray(offered.x[chosen])


def _traits(rows: Predicted, bins: Bins) -> np.ndarray:
    """(row, trait): the prediction, and whether each value is in a category or below an edge."""
    parts = [_PREDICTION_WEIGHT * np.cumsum(rows.p, axis=1)]
    for source, values in enumerate(rows.x.T[:_MOST_INPUTS]):
        codes = bins.codes(source, values)
        used = np.flatnonzero(np.bincount(codes, minlength=N_BINS))
        compare = np.equal if bins.of_categories[source] else np.less_equal
        parts.append(compare(codes[:, None], used))
    return np.hstack(parts)
