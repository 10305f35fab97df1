"""Each input's values in a few bins: a number's tenths, or the commonest categories."""

from dataclasses import dataclass

import numpy as np

from rung.core.soundness import check_shape, require

# A number has at most two edges for each tenth. OTHER is for the categories without a bin.
OTHER, MISSING, N_BINS = 19, 20, 21
_TENTHS = np.arange(1, 10) / 10
# The cases that earn a category a bin. Among many, one with fewer may stand out only by luck.
_FEW_CATEGORIES, _CASES_AMONG_FEW, _CASES_AMONG_MANY = 10, 3, 25


@dataclass(frozen=True)
class Bins:
    """`marks` is (input, OTHER), padded with NaN: a number's rising edges, or categories' codes."""

    marks: np.ndarray
    of_categories: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, weight: np.ndarray, n_levels: np.ndarray) -> "Bins":
        """`weight` counts independent cases."""
        marks = np.full((x.shape[1], OTHER), np.nan)
        for own, values, n_categories in zip(marks, x.T, n_levels, strict=True):
            known = ~np.isnan(values)
            distinct, which = np.unique(values[known], return_inverse=True)
            if len(distinct):
                mass = np.bincount(which, weight[known])
                found = _commonest(distinct, mass) if n_categories else _edges(distinct, mass)
                own[: len(found)] = found
        return cls(marks, n_levels > 0)

    def codes(self, source: int, values: np.ndarray) -> np.ndarray:
        """The bin of each of one input's values."""
        marks = self.marks[source][~np.isnan(self.marks[source])]
        codes = np.searchsorted(marks, values)
        if self.of_categories[source]:
            codes[np.append(marks, np.nan)[codes] != values] = OTHER
        codes[np.isnan(values)] = MISSING
        return codes

    def counts(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(input, bin)."""
        return np.array([np.bincount(self.codes(i, v), weight, N_BINS) for i, v in enumerate(x.T)])

    def check(self, n_levels: np.ndarray) -> None:
        check_shape("the inputs' bins", self.marks, (len(n_levels), OTHER))
        require(np.array_equal(self.of_categories, n_levels > 0), "bins are of the wrong kind")
        require(not (self.marks[:, 1:] < self.marks[:, :-1]).any(), "bins are out of order")


def _edges(distinct: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Midway between values, so that rounding moves none. A very common value is set apart."""
    at = np.searchsorted(np.cumsum(mass), _TENTHS * mass.sum())
    after = np.union1d(at, at[mass[at] >= mass.sum() / 10] - 1)
    after = after[(after >= 0) & (after < len(distinct) - 1)]
    return distinct[after] / 2 + distinct[after + 1] / 2


def _commonest(distinct: np.ndarray, mass: np.ndarray) -> np.ndarray:
    first = np.argsort(-mass, kind="stable")[:OTHER]
    least = _CASES_AMONG_FEW if len(distinct) <= _FEW_CATEGORIES else _CASES_AMONG_MANY
    return np.sort(distinct[first[mass[first] >= least]])
