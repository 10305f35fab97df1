"""Telling whether a table holds a model's training rows."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from rung.core.data import Data, row_hashes
from rung.core.soundness import check_range, require
from rung.runtime.parallel import blocks

MOST_MARKS = 1_000_000
_ROWS_A_SUM = 8
# How sure a fingerprint must be to say that a table holds training rows, or holds at most so many.
_CONFIDENCE = 0.99


class RowHashes(NamedTuple):
    """The distinct hashes of some rows, with their cases. Only the lowest MOST_MARKS are kept.

    They confirm a guessed row, so they are never saved.
    """

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, data: Data) -> "RowHashes":
        return cls._counted(row_marks(data), data.cases)

    def joined(self, other: "RowHashes") -> "RowHashes":
        return self._counted(*map(np.concatenate, zip(self, other, strict=True)))

    def below(self, ceiling: int) -> "RowHashes":
        end = np.searchsorted(self.values.astype(np.int64), ceiling)
        return RowHashes(self.values[:end], self.counts[:end])

    @property
    def ceiling(self) -> int:
        """No hash below this was left out. It is round, and so is no row's hash."""
        return 2**32 if len(self.values) < MOST_MARKS else int(self.values[-1]) >> 16 << 16

    @property
    def digest(self) -> int:
        """It has 16 bits, which are too few to single out one table among many guesses."""
        content = self.values.astype("<u4").tobytes() + self.counts.astype("<f4").tobytes()
        return zlib.crc32(content) >> 16

    def sums(self, size: int, weight: np.ndarray | float) -> np.ndarray:
        """Each row adds its `weight` to one sum or takes it away, as its hash decides."""
        signs = 1.0 - 2 * (self.values & 1)
        return np.bincount((self.values >> 1) % max(size, 1), signs * weight, size)[:size]

    @classmethod
    def _counted(cls, marks: np.ndarray, weight: np.ndarray) -> "RowHashes":
        values, which = np.unique(marks, return_inverse=True)
        return cls(values[:MOST_MARKS].copy(), np.bincount(which, weight)[:MOST_MARKS].copy())


@dataclass(frozen=True)
class Fingerprint:
    """What a file keeps of the rows whose hashes are below `ceiling`.

    The `digest` knows the same table again. The `sums` are a count sketch (Charikar, Chen and
    Farach-Colton, 2002), with one for every eight distinct rows. A row's part in its sum is a third
    of the others' noise, so only many rows together can be told.
    """

    digest: int
    sums: np.ndarray
    ceiling: int

    @classmethod
    def of(cls, marks: RowHashes) -> "Fingerprint":
        kept = marks.below(marks.ceiling)
        sums = kept.sums(len(kept.values) // _ROWS_A_SUM, 1.0)
        return cls(kept.digest, sums.clip(-127, 127).astype(np.int8), marks.ceiling)

    def matching(self, given: RowHashes) -> tuple[float, float]:
        """The share of the `given` cases that equal a training row, and its standard error."""
        ours = self.sums.astype(float)
        theirs = given.sums(len(self.sums), given.counts)
        if len(ours) < 2 or not theirs.any():
            return 0.0, np.inf
        length = np.linalg.norm(theirs)
        total = given.counts.sum()
        unexplained = max(ours @ ours - (ours @ theirs / length) ** 2, 1) / (len(ours) - 1)
        return float(ours @ theirs / total), float(np.sqrt(unexplained) * length / total)

    def check(self) -> None:
        check_range("the rows' sums", self.sums, -127, 127)
        require(self.ceiling <= 2**32, "the ceiling of the rows' hashes is too high")


class Recognition(NamedTuple):
    """Whether a table `holds` training rows. If not, so large a share of it may be `unnoticed`."""

    holds: bool
    unnoticed: float = 0.0


class Overlap:
    """Takes rows in any number of parts. `marks` are those of training, where they are known.

    In a table of a few categories, new cases often equal old ones. So matches count only when they
    are well above `repeats`, the rate of twins among the `n_trained` cases.
    """

    def __init__(
        self, fingerprint: Fingerprint, marks: RowHashes | None, repeats: float, n_trained: float
    ) -> None:
        self.fingerprint, self.marks = fingerprint, marks
        self.repeats, self.n_trained = repeats, n_trained
        self.given = RowHashes(np.zeros(0, np.uint32), np.zeros(0))

    def add(self, rows: Data) -> None:
        self.given = self.given.joined(RowHashes.of(rows))

    def may_be_trained_on(self, rows: Data) -> np.ndarray:
        """Which rows equal a training row, or cannot be told from one."""
        if self.marks is None:
            return np.ones(len(rows.y), dtype=bool)
        marks = row_marks(rows)
        return np.isin(marks, self.marks.values) | (marks >= np.int64(self.fingerprint.ceiling))

    def recognition(self) -> Recognition:
        given = self.given.below(self.fingerprint.ceiling)
        if not (total := given.counts.sum()) or given.digest == self.fingerprint.digest:
            return Recognition(True)
        repeats = self.repeats
        of_chance = np.sqrt(repeats * (1 - repeats) * (1 / total + 2 / self.n_trained))
        if self.marks is not None:
            return Recognition(self._holds_by_marks(given, repeats + 3 * of_chance))
        share, error = self.fingerprint.matching(given)
        n_errors = stdtrit(max(len(self.fingerprint.sums) - 1, 1), _CONFIDENCE)
        margin = n_errors * np.hypot(error, of_chance)
        most = (max(share - repeats, 0) + margin) / max(1 - repeats, 1e-9)
        return Recognition(bool(share - repeats > margin), float(min(most, 1)))

    def _holds_by_marks(self, given: RowHashes, most_by_chance: float) -> bool:
        """It is also enough that one of the two tables could be a part of the other."""
        assert self.marks is not None
        known = self.marks.below(self.fingerprint.ceiling)
        _, ours, theirs = np.intersect1d(known.values, given.values, True, return_indices=True)
        matched = np.bincount(ours, given.counts[theirs], len(known.values))
        share = matched.sum() / given.counts.sum()
        inside = share > 1 - 1e-9 and (matched <= 1.0001 * known.counts).all()
        around = (matched >= 0.9999 * known.counts).all()
        return bool(share > most_by_chance or inside or around)


def row_marks(data: Data) -> np.ndarray:
    """A hash of each row and its label, in single precision, which a text file keeps."""
    marks = np.empty(len(data.y), np.uint32)
    for part in blocks(len(marks), data.x.shape[1], cells=2**18):
        with np.errstate(over="ignore"):
            rows = np.column_stack([data.x[part], data.y[part]]).astype(np.float32)
        marks[part] = row_hashes(rows.astype(float)) >> np.uint64(32)
    return marks
