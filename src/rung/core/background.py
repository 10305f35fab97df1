"""A few rows that stand for many, as the background of Shapley contributions."""

import numpy as np

from rung.core.bins import N_BINS, Bins

_MOST_INPUTS, _N_PASSES = 200, 3
# How much more a gap in the mean predictions counts than one in a bin's share.
_PREDICTION_WEIGHT = 10.0


def typical_rows(
    x: np.ndarray, weight: np.ndarray, p: np.ndarray, bins: Bins, size: int
) -> np.ndarray:
    """`size` of the rows, with about the same spread of each input and the same mean `p` as all.

    Each place in turn gets the row that best closes the gaps, as in herding (Welling, 2009).
    """
    parts = [_PREDICTION_WEIGHT * np.cumsum(p, axis=1)]
    for source, values in enumerate(x.T[:_MOST_INPUTS]):
        codes = bins.codes(source, values)
        used = np.flatnonzero(np.bincount(codes, minlength=N_BINS))
        compare = np.equal if bins.of_categories[source] else np.less_equal
        parts.append(compare(codes[:, None], used))
    traits = np.hstack(parts)
    traits -= np.average(traits, axis=0, weights=weight)
    half_squares = np.sum(traits**2, axis=1) / 2
    chosen, gap = np.zeros(size, int), np.zeros(traits.shape[1])
    for turn in range(_N_PASSES * size):
        place = turn % size
        if turn >= size:
            gap -= traits[chosen[place]]
        chosen[place] = np.argmin(np.round(traits @ gap + half_squares, 9))
        gap += traits[chosen[place]]
    return np.ascontiguousarray(x[chosen])
