"""Each input's values in a few bins: a number's tenths, or its categories."""

from dataclasses import dataclass

import numpy as np

from rung.core.soundness import check_shape, require

# A number has at most two edges for each tenth, and one beyond each end of its range.
MOST_EDGES = 20
NEW, MISSING, N_BINS = 21, 22, 23
_TENTHS = np.arange(1, 10) / 10


@dataclass(frozen=True)
class Bins:
    """`edges` is (input, MOST_EDGES), padded with NaN.

    Many categories share the bins in turn. Picking the commonest would pick some for their luck,
    and their fall in a fresh sample would look like a change. Drift also counts them one by one.
    """

    edges: np.ndarray
    of_categories: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, weight: np.ndarray, n_levels: np.ndarray) -> "Bins":
        edges = np.full((x.shape[1], MOST_EDGES), np.nan)
        for source in np.flatnonzero(n_levels == 0):
            known = ~np.isnan(x[:, source])
            distinct, which = np.unique(x[known, source], return_inverse=True)
            if len(distinct):
                found = _edges(distinct, np.bincount(which, weight[known]))
                edges[source, : len(found)] = found
        return cls(edges, n_levels > 0)

    def codes(self, source: int, values: np.ndarray) -> np.ndarray:
        """The bin of each of one input's values."""
        if self.of_categories[source]:
            codes = np.nan_to_num(values).astype(int) % NEW
        else:
            codes = np.searchsorted(self.edges[source], values)  # NaN sorts last.
        return np.where(np.isnan(values), MISSING, codes)

    def counts(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(input, bin)."""
        found = [np.bincount(self.codes(i, values), weight, N_BINS) for i, values in enumerate(x.T)]
        return np.array(found, float)

    def check(self, n_levels: np.ndarray) -> None:
        check_shape("the inputs' bins", self.edges, (len(n_levels), MOST_EDGES))
        require(np.array_equal(self.of_categories, n_levels > 0), "bins are of the wrong kind")
        in_order = np.array_equal(np.sort(self.edges), self.edges, equal_nan=True)
        require(in_order, "the edges of bins are out of order")


def _edges(distinct: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """None is at a value, so that rounding moves none. A very common value is set apart."""
    at = np.searchsorted(np.cumsum(mass), _TENTHS * mass.sum())
    after = np.union1d(at, at[mass[at] >= mass.sum() / 10] - 1)
    after = after[(after >= 0) & (after < len(distinct) - 1)]
    low, high = float(distinct[0]), float(distinct[-1])
    margin = high / 100 - low / 100 + 1e-6 * max(-low, high) + 1e-300
    return np.array([low - margin, *(distinct[after] / 2 + distinct[after + 1] / 2), high + margin])
