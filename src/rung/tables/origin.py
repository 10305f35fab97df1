"""What a model remembers of its training table: enough to know it again, and to repeat the fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rung.core.data import Data, blocks, row_hashes


@dataclass(frozen=True)
class Origin:
    """`marks` are sorted 32-bit hashes of the training rows; `counts` are their weights.

    `repeats` is the share of cases that have a twin, and so how often a fresh case would match a
    training row by chance. `command` and `group` are set by the command line.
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

    @property
    def n_cases(self) -> float:
        return float(self.class_weight.sum())


class Overlap:
    """Tells whether rows, given in any number of parts, include a model's training rows."""

    def __init__(self, origin: Origin) -> None:
        self.origin, self.n_cases, self.matched = origin, 0.0, np.zeros(len(origin.marks))

    def add(self, rows: Data) -> np.ndarray:
        """Returns which of these rows equal a training row."""
        marks, known = _marks(rows), self.origin.marks
        at = np.minimum(np.searchsorted(known, marks), len(known) - 1)
        matches = known[at] == marks
        np.add.at(self.matched, at[matches], rows.weight[matches])
        self.n_cases += float(rows.weight.sum())
        return matches

    @property
    def holds_training_rows(self) -> bool:
        """In a table of a few categories, new cases often equal old ones. So matches count only
        when they are well above the training table's own rate of repeats, or when one of the two
        tables could be a part of the other.
        """
        origin, share = self.origin, self.matched.sum() / self.n_cases
        error = np.sqrt(
            origin.repeats * (1 - origin.repeats) * (1 / self.n_cases + 2 / origin.n_cases)
        )
        inside = share > 1 - 1e-9 and (self.matched <= 1.0001 * origin.counts).all()
        around = (self.matched >= 0.9999 * origin.counts).all()
        return bool(share > origin.repeats + 3 * error or inside or around)


def origin_of(
    data: Data, y: pd.Series, weight: pd.Series | None, notices: tuple[str, ...]
) -> Origin:
    marks, which = np.unique(_marks(data), return_inverse=True)
    counts = np.bincount(which, data.weight)
    # Fractional weights are not counts of twins.
    repeats = float(counts[counts > 1].sum() / counts.sum()) if not (counts % 1).any() else 0.0
    names = (
        s.name if s is not None and isinstance(s.name, str) and s.name else None
        for s in (y, weight)
    )
    return Origin(
        next(names),
        next(names),
        data.class_weight,
        marks,
        counts.astype(np.float32),
        repeats,
        notices,
    )


def _marks(data: Data) -> np.ndarray:
    """Of inputs and label, in single precision, so that a trip through a text file changes none."""
    marks = np.empty(len(data.y), np.uint32)
    for part in blocks(len(marks), data.x.shape[1], cells=2**18):
        with np.errstate(over="ignore"):
            rows = np.column_stack([data.x[part], data.y[part]]).astype(np.float32)
        marks[part] = row_hashes(rows.astype(float)) >> np.uint64(32)
    return marks
