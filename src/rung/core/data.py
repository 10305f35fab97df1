"""Training data as arrays, in one canonical order."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rung.core.ranges import level_mass
from rung.runtime.parallel import blocks

# What fewer cases or groups than this have in common is personal, and is not kept.
FEWEST_HOLDERS = 3


@dataclass(frozen=True)
class Data:
    """Rows with positive weights. Those that a model is fitted on are `merged`.

    `x` is (row, input), with NaN for missing values and codes from 0 for categories.
    `n_levels` is each input's number of unordered categories, 0 for a number. An input with
    ordered categories is a number, their position, and `n_bands` gives how many it has.
    `y` holds codes below `n_classes`, some of which may not occur.

    Weights are counts of cases unless `sampling`, where each row is one case whatever its weight.
    Rows of one `group` are not independent, and so are left out together.

    `directions` has 1 for an input that may only raise the class, and -1 for one that may only
    lower it. A model that cannot keep to them must not be given any.

    Only a regression is given the last three, which are (row, 2). `ranges` has the lowest and the
    highest class that a row can be in, and `y` is then only the lowest. `bounds` has those ends as
    values of a continuous outcome, whose classes are bands. `strata` has each row's stratum, and
    how many sampling units of that have no row here.
    """

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    n_levels: np.ndarray
    n_classes: int
    sampling: bool = False
    group: np.ndarray | None = None
    n_bands: Mapping[int, int] = field(default_factory=dict)
    directions: Mapping[int, int] = field(default_factory=dict)
    ranges: np.ndarray | None = None
    bounds: np.ndarray | None = None
    strata: np.ndarray | None = None

    @property
    def class_start(self) -> np.ndarray:
        """Class c has the rows from `class_start[c]` up to `class_start[c + 1]`."""
        return np.searchsorted(self.y, np.arange(self.n_classes + 1))

    @property
    def class_weight(self) -> np.ndarray:
        if self.ranges is None:
            return np.bincount(self.y, self.weight, self.n_classes)
        return level_mass(self.ranges, self.weight, self.n_classes)

    @property
    def cases(self) -> np.ndarray:
        """How many cases each row holds."""
        return np.ones(len(self.y)) if self.sampling else self.weight

    @property
    def unit(self) -> np.ndarray:
        """The weight of one case of each row, which is what leave-one-out removes."""
        return self.weight if self.sampling else np.minimum(self.weight, 1)

    @property
    def clusters(self) -> np.ndarray | None:
        """Numbers the independent sets of rows. None if every counted case is independent."""
        return np.arange(len(self.y)) if self.sampling and self.group is None else self.group

    @property
    def checksum(self) -> int:
        """Two `merged` tables have the same one if their rows, weights and groups are the same."""
        total = int(self.sampling)
        for array in (self.x, self.y, self.weight, *self._optional.values()):
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
        return total

    def holders(self, codes: np.ndarray, n_codes: int = 0) -> np.ndarray:
        """How many cases have each code, or how many groups if there are any. One code a row."""
        if self.group is None:
            return np.bincount(codes, self.cases, n_codes)
        n_groups = self.group.max(initial=0) + 1
        return np.bincount(np.unique(codes * n_groups + self.group) // n_groups, None, n_codes)

    def merged(self) -> "Data":
        """Sorts the rows and merges equal ones, so that neither order nor repetition matters.

        Rows of different groups stay apart, and so do all rows with sampling weights.
        """
        order, first = self._runs()
        starts = np.flatnonzero(first)
        return replace(self.take(order[starts]), weight=np.add.reduceat(self.weight[order], starts))

    def places_when_merged(self) -> np.ndarray:
        """Which row of `merged` each row goes to."""
        order, first = self._runs()
        places = np.empty(len(order), int)
        places[order] = np.cumsum(first) - 1
        return places

    def reweighted(self, weight: np.ndarray) -> "Data":
        """The same rows with other weights, less those of weight 0."""
        return replace(self, weight=weight).take(weight > 0)

    def take(self, rows: np.ndarray | slice) -> "Data":
        others: dict[str, Any] = {name: each[rows] for name, each in self._optional.items()}
        return replace(self, x=self.x[rows], y=self.y[rows], weight=self.weight[rows], **others)

    @property
    def _optional(self) -> dict[str, np.ndarray]:
        """Those of its other arrays with an entry for each row that it has."""
        names = ("group", "ranges", "bounds", "strata")
        return {name: each for name in names if (each := getattr(self, name)) is not None}

    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The canonical order of the rows, and in that order which of them start a merged row."""
        keys = [key for each in self._optional.values() for key in np.atleast_2d(each.T)]
        keys += [row_hashes(self.x), self.y]
        first = np.ones(len(self.y), dtype=bool)
        if self.sampling:
            return np.lexsort([self.weight, *keys]), first
        order = np.lexsort(keys)
        alike = np.all([key[order[1:]] == key[order[:-1]] for key in keys], axis=0)
        suspects = 1 + np.flatnonzero(alike)
        for part in blocks(len(suspects), self.x.shape[1]):
            this = self.x[order[suspects[part]]]
            before = self.x[order[suspects[part] - 1]]
            same = (this == before) | (np.isnan(this) & np.isnan(before))
            first[suspects[part]] = ~same.all(axis=1)
        return order, first


def merged(
    x: np.ndarray, y: np.ndarray, weight: np.ndarray, n_levels: np.ndarray, n_classes: int
) -> Data:
    """Independent rows whose weights are counts, ready to be fitted."""
    return Data(x, y, weight, n_levels, n_classes).merged()


def row_hashes(x: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row, the same on every machine."""
    hashes = np.zeros(len(x), dtype=np.uint64)
    for part in blocks(len(x), x.shape[1], cells=2**17):
        mixed = hashes[part]
        # Adding 0.0 turns -0.0 into 0.0, and NaN has many bit patterns.
        for column in np.where(np.isnan(x[part]), np.inf, x[part] + 0.0).T:
            mixed ^= column.view(np.uint64)
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
                mixed ^= mixed >> np.uint64(31)
                mixed *= np.uint64(multiplier)
                mixed += np.uint64(1)
    return hashes


def weighted_quantiles(values: np.ndarray, weight: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The values below which `shares` of the weight lies."""
    order = np.argsort(values)
    total = np.cumsum(weight[order])
    return values[order[np.minimum(np.searchsorted(total, shares * total[-1]), len(order) - 1)]]


def weighted_moments(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Mean and standard deviation, without overflow for any finite values."""
    low, high = values.min(), values.max()
    if low == high:
        return float(low), 0.0
    size = max(-low, high)
    mean = np.average(values / size, weights=weight)
    spread = np.sqrt(np.average((values / size - mean) ** 2, weights=weight))
    return float(mean * size), float(spread * size)


def mean_and_error(
    values: np.ndarray, weight: np.ndarray, group: np.ndarray | None = None
) -> tuple[float, float]:
    """The mean of cases counted by `weight`, and its standard error, clustered by `group`."""
    mean = np.average(values, weights=weight)
    total = weight.sum()
    if group is None:
        n = total
        squares = weight @ (values - mean) ** 2
    else:
        n = len(np.unique(group))
        squares = np.sum(np.bincount(group, weight * (values - mean)) ** 2)
    return float(mean), float(np.sqrt(squares * n / max(n - 1, 1e-9)) / total)


def effective_size(weight: np.ndarray, group: np.ndarray | None) -> float:
    """How many independent, equally weighted cases or groups these are worth (Kish, 1965)."""
    if group is None:
        return float(weight.sum())
    totals = np.bincount(group, weight)
    return float(totals.sum() ** 2 / (totals @ totals))


def subsample(rng: np.random.Generator, data: Data, n_rows: int) -> Data:
    """About `n_rows` of the rows, with their own weights, and at least one of every class."""
    if len(data.y) <= n_rows:
        return data
    weight = np.zeros(len(data.y))
    for start, stop in zip(data.class_start[:-1], data.class_start[1:], strict=True):
        size = -(-(stop - start) * n_rows // len(data.y))
        rows = start + rng.choice(stop - start, size, replace=False)
        weight[rows] = data.weight[rows]
    return data.reweighted(weight)


def representative(data: Data, size: int) -> Data:
    """All the rows if they are few, or else `size` counted cases, taken evenly by weight."""
    if len(data.y) <= size:
        return data
    counts = np.bincount(evenly(data.weight, size), minlength=len(data.y))
    return replace(data, sampling=False).reweighted(1.0 * counts)


def evenly(weight: np.ndarray, size: int) -> np.ndarray:
    """The places of a systematic sample, in which a row can come up in proportion to its weight."""
    total = np.cumsum(weight / weight.max())
    return np.searchsorted(total, (np.arange(size) + 0.5) / size * total[-1])
