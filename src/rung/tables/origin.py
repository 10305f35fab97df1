"""What a model remembers of its training table: enough to know it again, and to repeat the fit.

Scores on training rows would flatter a model, so it must be able to tell them from new ones. While
it is in memory it has the rows' hashes. Its file has only a `Fingerprint`, which reveals no row.
"""

import re
import shlex
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc, stdtrit

from rung.core.data import Data, row_hashes
from rung.core.soundness import POSITIVE, check_array, check_range, require
from rung.runtime.parallel import blocks
from rung.tables.weights import WeightKind, share_with_other_labels
from rung.tables.written import Written, written_in

MOST_HASHES = 1_000_000
_ROWS_A_SUM = 8
# How sure a fingerprint must be to say that a table holds training rows, or holds at most so many.
_CONFIDENCE = 0.99
# How sure it must be for a table to be refused on that ground.
SURE = 0.9999

_FREQUENCIES_FROM = 0.1

_WITHOUT_VALUE = ("--unordered", "--keep-rows")
_OF_FILES = ("--out", "--report", "--costs")
_OF_PLACES = ("--checkpoint", "--scheduler")


class RowHashes(NamedTuple):
    """The distinct hashes of some rows, with their cases. Only the lowest MOST_HASHES are kept.

    They confirm a guessed row, so they are never saved.
    """

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, data: Data) -> "RowHashes":
        return cls._counted(case_hashes(data), data.cases)

    def joined(self, *others: "RowHashes") -> "RowHashes":
        return self._counted(*map(np.concatenate, zip(self, *others, strict=True)))

    def below(self, ceiling: int) -> "RowHashes":
        end = np.searchsorted(self.values.astype(np.int64), ceiling)
        return RowHashes(self.values[:end], self.counts[:end])

    @property
    def ceiling(self) -> int:
        """No hash below this was left out. It is round, and so is no row's hash."""
        return 2**32 if len(self.values) < MOST_HASHES else int(self.values[-1]) >> 16 << 16

    @property
    def digest(self) -> int:
        """A checksum of the table. Its 16 bits are too few to confirm one guess among many."""
        content = self.values.astype("<u4").tobytes() + self.counts.astype("<f4").tobytes()
        return zlib.crc32(content) >> 16

    def sums(self, size: int, weight: np.ndarray | float) -> np.ndarray:
        """Each row adds its `weight` to one sum or takes it away, as its hash decides."""
        signs = 1.0 - 2 * (self.values & 1)
        return np.bincount((self.values >> 1) % max(size, 1), signs * weight, size)[:size]

    @classmethod
    def _counted(cls, hashes: np.ndarray, weight: np.ndarray) -> "RowHashes":
        values, which = np.unique(hashes, return_inverse=True)
        return cls(values[:MOST_HASHES].copy(), np.bincount(which, weight)[:MOST_HASHES].copy())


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
    def of(cls, hashes: RowHashes) -> "Fingerprint":
        kept = hashes.below(hashes.ceiling)
        sums = kept.sums(len(kept.values) // _ROWS_A_SUM, 1.0)
        return cls(kept.digest, sums.clip(-127, 127).astype(np.int8), hashes.ceiling)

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
    """Tells whether a table, added in any number of parts, holds training rows.

    `hashes` are those of the training rows, or None for a model from a file.

    In a table of a few categories, new cases often equal old ones. So matches count only when they
    are well above `repeats`, the rate of twins among the `n_trained` cases.
    """

    def __init__(
        self, fingerprint: Fingerprint, hashes: RowHashes | None, repeats: float, n_trained: float
    ) -> None:
        self.fingerprint = fingerprint
        self.hashes = hashes
        self.repeats = repeats
        self.n_trained = n_trained
        self.parts = [RowHashes(np.zeros(0, np.uint32), np.zeros(0))]

    def add(self, rows: Data) -> None:
        self.parts.append(RowHashes.of(rows))
        # Joining sorts them all, so it waits until the later parts are as long as the first.
        first, *later = self.parts
        if sum(len(part.values) for part in later) >= len(first.values):
            self.parts = [RowHashes.joined(*self.parts)]

    def may_be_trained_on(self, rows: Data) -> np.ndarray:
        """Which rows equal a training row, or cannot be told from one."""
        if self.hashes is None:
            return np.ones(len(rows.y), dtype=bool)
        hashes = case_hashes(rows)
        return np.isin(hashes, self.hashes.values) | (hashes >= np.int64(self.fingerprint.ceiling))

    def recognition(self, confidence: float | None = None) -> Recognition:
        """Unless a `confidence` is asked for, any match counts where training rows had no twins."""
        given = RowHashes.joined(*self.parts).below(self.fingerprint.ceiling)
        if not (total := given.counts.sum()) or given.digest == self.fingerprint.digest:
            return Recognition(True)
        repeats = self.repeats
        of_chance = np.sqrt(repeats * (1 - repeats) * (1 / total + 2 / self.n_trained))
        if self.hashes is not None:
            return Recognition(self._holds_by_hashes(given, repeats + 3 * of_chance, confidence))
        share, error = self.fingerprint.matching(given)
        n_errors = stdtrit(max(len(self.fingerprint.sums) - 1, 1), confidence or _CONFIDENCE)
        margin = n_errors * np.hypot(error, of_chance)
        most = (max(share - repeats, 0) + margin) / max(1 - repeats, 1e-9)
        return Recognition(bool(share - repeats > margin), float(min(most, 1)))

    def _holds_by_hashes(
        self, given: RowHashes, most_by_chance: float, confidence: float | None
    ) -> bool:
        """Whether more cases match than by chance, or one table could be a part of the other."""
        assert self.hashes is not None
        known = self.hashes.below(self.fingerprint.ceiling)
        _, ours, theirs = np.intersect1d(known.values, given.values, True, return_indices=True)
        matched = np.bincount(ours, given.counts[theirs], len(known.values))
        share = matched.sum() / given.counts.sum()
        inside = share > 1 - 1e-9 and (matched <= 1.0001 * known.counts).all()
        around = (matched >= 0.9999 * known.counts).all()
        # If the rows are new, a pair that matches is as likely to be any pair as any other.
        n_given, half = len(given.values), len(known.values) / 2
        chance = betainc(max(len(ours), 1), self.repeats * half + 1, n_given / (n_given + half))
        is_many = share > most_by_chance and (confidence is None or chance < 1 - confidence)
        return bool(is_many or inside or around)


def case_hashes(data: Data) -> np.ndarray:
    """A hash of each row and its label, in single precision, which a text file keeps."""
    hashes = np.empty(len(data.y), np.uint32)
    for part in blocks(len(hashes), data.x.shape[1], cells=2**18):
        with np.errstate(over="ignore"):
            rows = np.column_stack([data.x[part], data.y[part]]).astype(np.float32)
        hashes[part] = row_hashes(rows.astype(float)) >> np.uint64(32)
    return hashes


@dataclass(frozen=True)
class Origin:
    """The `fingerprint` and the `hashes` are of the training rows. The hashes are not saved.

    `repeats` is the share of cases that have a twin, and so how often a fresh case would match a
    training row by chance. `target`, `weight` and `group` are the names of those columns, and
    `written` says how a file wrote the first two. `command` and the name of the `time` column are
    set by the command line.

    `class_weight` is in the units of the fit, so for sampling weights it adds up to the effective
    size. `n_rows` and `n_groups` are 0 where they are not known. Unless `groups_are_modelled`,
    as in files of formats 1 to 10, any groups served only to hold rows out. `recent` is of any rows
    that the model was recalibrated to. `strata` and `upper` name those columns of a study, in which
    the outcomes of `n_in_ranges` cases were not known exactly.
    """

    target: str | None
    weight: str | None
    class_weight: np.ndarray
    fingerprint: Fingerprint
    repeats: float
    notices: tuple[str, ...]
    group: str | None = None
    command: str = ""
    weighting: WeightKind = None
    n_rows: int = 0
    n_groups: int = 0
    written: Mapping[str, Written] = field(default_factory=dict)
    time: str | None = None
    hashes: RowHashes | None = None
    groups_are_modelled: bool = False
    recent: "Origin | None" = None
    strata: str | None = None
    upper: str | None = None
    n_in_ranges: float = 0.0

    def __getstate__(self) -> dict[str, Any]:
        """A pickle gets no hashes either."""
        return vars(self) | {"hashes": None}

    def overlap(self) -> Overlap:
        return Overlap(self.fingerprint, self.hashes, self.repeats, self.n_cases)

    def is_among(self, rows: Data, confidence: float = _CONFIDENCE) -> bool:
        """Whether more of these rows equal training rows than chance explains."""
        overlap = self.overlap()
        overlap.add(rows)
        return overlap.recognition(confidence).holds

    def was_adjusted_to(self, rows: Data) -> bool:
        """Whether these rows surely include some that the model was recalibrated to."""
        return self.recent is not None and self.recent.is_among(rows, SURE)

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
        return replace(self, group=_name_of(groups), n_groups=n_groups, groups_are_modelled=True)

    def of_study(self, strata: Any, upper: Any, n_in_ranges: float) -> "Origin":
        names = {"strata": _name_of(strata), "upper": _name_of(upper)}
        # A column that was made from the labels may well have kept their name.
        strata, upper = (None if name == self.target else name for name in names.values())
        return replace(self, strata=strata, upper=upper, n_in_ranges=n_in_ranges)

    def check(self, n_classes: int) -> None:
        check_array("the labels' numbers of cases", self.class_weight, (n_classes,), 0)
        check_range("the number of cases", self.n_cases, POSITIVE)
        self.fingerprint.check()
        check_range("the share of repeated rows", self.repeats, 0, 1)
        if self.recent is not None:
            self.recent.check(n_classes)


def origin_of(
    hashes: RowHashes,
    class_weight: np.ndarray,
    y: Any,
    weight: Any,
    notices: tuple[str, ...],
    weighting: WeightKind,
    n_rows: int,
) -> Origin:
    """`y` and `weight` give only their names and how they were written, if they have those."""
    written = {
        name: replace(written_in(series)[name], captions=())
        for series in (y, weight)
        if (name := _name_of(series)) and name in written_in(series)
    }
    return Origin(
        _name_of(y),
        _name_of(weight),
        class_weight,
        Fingerprint.of(hashes),
        _repeats(hashes.counts),
        notices,
        weighting=weighting,
        n_rows=n_rows,
        written=written,
        hashes=hashes,
    )


def _repeats(counts: np.ndarray) -> float:
    """The share of cases that equal another. It is 0 for fractional counts, which do not say."""
    return 0.0 if (counts % 1).any() else float(counts[counts > 1].sum() / counts.sum())


def _name_of(series: Any) -> str | None:
    name = getattr(series, "name", None)
    return name if isinstance(name, str) and name else None


def without_places(command: str) -> str:
    """A command line without its folders and addresses, which may be private. Files keep names."""
    try:
        words = iter(shlex.split(command))
    except ValueError:
        return ""
    kept: list[str] = []
    for word in words:
        if not word.startswith("--") or word in ("--", *_WITHOUT_VALUE):
            kept.append(_file_name(word))
            continue
        flag, equals, value = word.partition("=")
        value = value if equals else next(words, "")
        if flag in _OF_PLACES or (flag == "--set" and re.match(r"\s*checkpoint\s*=", value)):
            continue
        lists_prices = flag == "--costs" and re.fullmatch(r".*=[\s\d.eE+-]+", value)
        value = _file_name(value) if flag in _OF_FILES and not lists_prices else value
        kept += [f"{flag}={value}"] if equals else [flag, value]
    return shlex.join(kept)


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]
