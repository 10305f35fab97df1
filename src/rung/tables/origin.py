"""What a model remembers of its training table: enough to know it again, and to repeat the fit."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rung.core.data import Data
from rung.core.soundness import POSITIVE, check_array, check_range
from rung.tables.overlap import Fingerprint, Overlap, RowHashes
from rung.tables.weights import WeightKind, share_with_other_labels
from rung.tables.written import Written, written_in

# --------------------------------------------------------------------------------------------------
# A command line as a model remembers it.

_WITHOUT_VALUE = ("--unordered", "--keep-rows")
_OF_FILES = ("--out", "--report", "--costs")
_OF_PLACES = ("--checkpoint", "--scheduler")


def without_places(command: str) -> str:
    """With files by their names alone, and without folders and addresses, which may be private."""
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


# --------------------------------------------------------------------------------------------------
# What a model remembers of its training table: enough to know it again, and to repeat the fit.

_FREQUENCIES_FROM = 0.1


@dataclass(frozen=True)
class Origin:
    """The `fingerprint` is of the training rows. Their `marks` tell them better, but are not saved.

    `repeats` is the share of cases that have a twin, and so how often a fresh case would match a
    training row by chance. `target`, `weight` and `group` are the names of those columns, and
    `written` says how a file wrote the first two. `command` and the name of the `time` column are
    set by the command line.

    `class_weight` is in the units of the fit, so for sampling weights it adds up to the effective
    size. `n_rows` and `n_groups` are 0 where they are not known.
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
    marks: RowHashes | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle gets no marks either."""
        return vars(self) | {"marks": None}

    def overlap(self) -> Overlap:
        return Overlap(self.fingerprint, self.marks, self.repeats, self.n_cases)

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
        self.fingerprint.check()
        check_range("the share of repeated rows", self.repeats, 0, 1)


def origin_of(
    marks: RowHashes,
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
        Fingerprint.of(marks),
        _repeats(marks.counts),
        notices,
        weighting=weighting,
        n_rows=n_rows,
        written=written,
        marks=marks,
    )


def _repeats(counts: np.ndarray) -> float:
    """Fractional counts are not numbers of twins."""
    return 0.0 if (counts % 1).any() else float(counts[counts > 1].sum() / counts.sum())


def _name_of(series: Any) -> str | None:
    name = getattr(series, "name", None)
    return name if isinstance(name, str) and name else None
