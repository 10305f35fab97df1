"""What a model remembers of its training table: enough to know it again, and to repeat the fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rung.core.data import Data, blocks, row_hashes
from rung.core.soundness import POSITIVE, check_array, check_range, require
from rung.tables.weights import WeightKind, share_with_other_labels
from rung.tables.written import Written, written_in

MOST_MARKS = 1_000_000
_FREQUENCIES_FROM = 0.1


@dataclass(frozen=True)
class Origin:
    """`marks` are sorted 32-bit hashes of the training rows; `counts` are their numbers of cases.

    Of more than MOST_MARKS, only the lowest are kept. `repeats` is the share of cases that have a
    twin, and so how often a fresh case would match a training row by chance. `target`, `weight` and
    `group` are the names of those columns, and `written` says how a file wrote the first two.
    `command` and the name of the `time` column are set by the command line.

    `class_weight` is in the units of the fit, so for sampling weights it adds up to the effective
    size. `n_rows` and `n_groups` are 0 where they are not known.
    """

    target: str | None
    weight: str | None
    class_weight: np.ndarray
    marks: np.ndarray
    counts: np.ndarray
    repeats: float
    notices: tuple[str, ...]
    group: str | None = None
    command: str = ""
    weighting: WeightKind = None
    n_rows: int = 0
    n_groups: int = 0
    written: Mapping[str, Written] = field(default_factory=dict)
    time: str | None = None

    @property
    def n_cases(self) -> float:
        return float(self.class_weight.sum())

    @property
    def is_weighted(self) -> bool:
        """Whether the rows' weights made a difference."""
        return self.weighting is not None and abs(self.n_cases - self.n_rows) > 1e-6 * self.n_rows

    @property
    def weights_in_words(self) -> str:
        """What the weights were taken as. Empty if there were none."""
        if self.weighting == "sampling":
            return (
                f"The weights were taken as sampling weights: {self.n_rows:,} cases, worth "
                f"{self.n_cases:,.0f} of equal weight."
            )
        if self.weighting == "counts":
            return (
                f"The weights were taken as counts: {self.n_cases:,.0f} cases in "
                f"{self.n_rows:,} rows."
            )
        return ""

    def with_repeats_of(self, unweighted: Data) -> "Origin":
        """Counts tell how often cases match by chance only in a table of frequencies."""
        if self.weighting != "counts" or share_with_other_labels(unweighted) >= _FREQUENCIES_FROM:
            return self
        return replace(self, repeats=_repeats(unweighted.weight))

    def in_groups(self, groups: Any, n_groups: int) -> "Origin":
        return replace(self, group=_name_of(groups), n_groups=n_groups)

    def check(self, n_classes: int) -> None:
        check_array("the labels' numbers of cases", self.class_weight, (n_classes,), 0)
        check_range("the number of cases", self.n_cases, POSITIVE)
        require(len(self.marks) > 0, "there are no hashes of training rows")
        require((self.marks[1:] > self.marks[:-1]).all(), "the rows' hashes are out of order")
        check_array("the weights of the training rows", self.counts, self.marks.shape, 0)
        check_range("the weight of all training rows", self.counts.sum(dtype=float), POSITIVE)
        check_range("the share of repeated rows", self.repeats, 0, 1)


class Overlap:
    """Tells whether rows, given in any number of parts, include a model's training rows."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.matched = np.zeros(len(origin.marks))
        self.n_checked = 0.0

    def add(self, rows: Data) -> np.ndarray:
        """Returns which of these rows equal a training row, or have a hash too high to be kept."""
        marks, known = row_marks(rows), self.origin.marks
        at = np.minimum(np.searchsorted(known, marks), len(known) - 1)
        matches = known[at] == marks
        np.add.at(self.matched, at[matches], rows.cases[matches])
        unknown = (marks > known[-1]) & (len(known) >= MOST_MARKS)
        self.n_checked += float(rows.cases[~unknown].sum())
        return matches | unknown

    @property
    def holds_training_rows(self) -> bool:
        """In a table of a few categories, new cases often equal old ones. So matches count only
        when they are well above the training table's own rate of repeats, or when one of the two
        tables could be a part of the other.
        """
        if not self.n_checked:
            return True
        origin, share = self.origin, self.matched.sum() / self.n_checked
        error = np.sqrt(
            origin.repeats * (1 - origin.repeats) * (1 / self.n_checked + 2 / origin.counts.sum())
        )
        inside = share > 1 - 1e-9 and (self.matched <= 1.0001 * origin.counts).all()
        around = (self.matched >= 0.9999 * origin.counts).all()
        return bool(share > origin.repeats + 3 * error or inside or around)


class Marks(NamedTuple):
    """The distinct hashes of some rows, with their weights. Only the lowest MOST_MARKS are kept."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, data: Data) -> "Marks":
        return cls._counted(row_marks(data), data.cases)

    def joined(self, other: "Marks") -> "Marks":
        return self._counted(*map(np.concatenate, zip(self, other, strict=True)))

    @classmethod
    def _counted(cls, marks: np.ndarray, weight: np.ndarray) -> "Marks":
        values, which = np.unique(marks, return_inverse=True)
        return cls(values[:MOST_MARKS].copy(), np.bincount(which, weight)[:MOST_MARKS].copy())


def origin_of(
    marks: Marks,
    class_weight: np.ndarray,
    y: Any,
    weight: Any,
    notices: tuple[str, ...],
    weighting: WeightKind,
    n_rows: int,
) -> Origin:
    """`y` and `weight` give only their names and how they were written, if they have those."""
    counts = marks.counts
    written = {
        name: written_in(series)[name]
        for series in (y, weight)
        if (name := _name_of(series)) and name in written_in(series)
    }
    return Origin(
        _name_of(y),
        _name_of(weight),
        class_weight,
        marks.values,
        counts.astype(np.float32),
        _repeats(counts),
        notices,
        weighting=weighting,
        n_rows=n_rows,
        written=written,
    )


def _repeats(counts: np.ndarray) -> float:
    """Fractional counts are not numbers of twins."""
    return 0.0 if (counts % 1).any() else float(counts[counts > 1].sum() / counts.sum())


def _name_of(series: Any) -> str | None:
    name = getattr(series, "name", None)
    return name if isinstance(name, str) and name else None


def row_marks(data: Data) -> np.ndarray:
    """A hash of each row and its label, in single precision, which a text file keeps."""
    marks = np.empty(len(data.y), np.uint32)
    for part in blocks(len(marks), data.x.shape[1], cells=2**18):
        with np.errstate(over="ignore"):
            rows = np.column_stack([data.x[part], data.y[part]]).astype(np.float32)
        marks[part] = row_hashes(rows.astype(float)) >> np.uint64(32)
    return marks
