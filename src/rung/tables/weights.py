"""The user's weights: reading them, and telling counts from sampling weights."""

import math
import re
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from rung.core.data import Data, row_hashes
from rung.errors import RungError, listed, option
from rung.tables.frames import as_series, check_length

Weighting = Literal["auto", "counts", "sampling"]
# What a table's weights were taken as. None means that it had none.
WeightKind = Literal["counts", "sampling"] | None

# Beyond these totals, weights cannot be counts of rows and single precision loses them.
_COUNT_RANGE = (1e-6, 1e12)
# What tools call the column of counts when they make a table of frequencies.
_NAME_OF_COUNTS = re.compile(r"n|_?freq(uency)?_?|counts?|(n_?)?cases", re.IGNORECASE)
# A longer table is one of frequencies only if a sample would so seldom look like it.
_SHORT_TABLE = 20
_BY_CHANCE = 0.01
_BITS_KEPT = 24


def taken_as_sampling() -> str:
    return (
        "The weights are whole numbers, but the table is not plainly one of frequencies. So they "
        "are taken as sampling weights, which gives the wider intervals. If each counts identical "
        f"cases, pass {option('weighting', 'counts')}; {option('weighting', 'sampling')} confirms "
        "this choice."
    )


def read_weights(weight: Any, n_rows: int) -> np.ndarray:
    if weight is None:
        return np.ones(n_rows)
    given = as_series([weight] * n_rows if np.isscalar(weight) else weight, "sample_weight")
    check_length(n_rows, len(given), "sample_weight")
    values = pd.to_numeric(given, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    bad = ~(np.isfinite(values) & (values >= 0))
    if bad.any():
        raise RungError(
            f"The weight in row {bad.argmax() + 1} is {listed([given.iloc[int(bad.argmax())]])}. "
            "Give each row a finite number, 0 or more."
        )
    return values


def as_weights(weight: Any, n_rows: int) -> np.ndarray:
    """Weights for an average, for which their kind and scale do not matter."""
    values = read_weights(weight, n_rows)
    if n_rows and not values.any():
        raise RungError("Every weight is zero. Give a positive weight to at least two classes.")
    return values


class WeightTotals(NamedTuple):
    """What decides the kind and the scale of some weights above 0. Those of parts can be joined.

    `total` and `squares` are sums of the weights over the `largest`, and so cannot overflow.
    """

    n_rows: int
    whole: bool
    largest: float
    total: float
    squares: float

    @classmethod
    def of(cls, weight: np.ndarray) -> "WeightTotals":
        shares = weight / weight.max()
        whole = not (weight % 1).any()
        return cls(len(weight), whole, weight.max(), shares.sum(), shares @ shares)

    def joined(self, other: "WeightTotals") -> "WeightTotals":
        large, small = (self, other) if self.largest >= other.largest else (other, self)
        ratio = small.largest / large.largest
        return WeightTotals(
            self.n_rows + other.n_rows,
            self.whole and other.whole,
            large.largest,
            large.total + ratio * small.total,
            large.squares + ratio**2 * small.squares,
        )

    def kind(self, weighting: Weighting, name: object) -> WeightKind:
        """For weights with this `name`. None where that is left to `lists_frequencies`."""
        if weighting == "sampling" or (weighting == "auto" and not self.whole):
            return "sampling"
        if weighting == "auto" and self.largest > 1 and not _NAME_OF_COUNTS.fullmatch(str(name)):
            return None if self.largest <= _COUNT_RANGE[1] / self.n_rows else "sampling"
        if not _COUNT_RANGE[0] <= self.largest <= _COUNT_RANGE[1] / self.n_rows:
            raise RungError(
                f"The largest weight is {self.largest:g}, which cannot be a count of rows. If the "
                f"weights are a survey's, pass {option('weighting', 'sampling')}."
            )
        return "counts"

    def scaled(self, weight: np.ndarray) -> np.ndarray:
        """Sampling weights, scaled so that all of them add up to Kish's effective size."""
        return weight / self.largest * (self.total / self.squares)


def as_sampling_weights(weight: np.ndarray) -> np.ndarray:
    """As `WeightTotals.scaled`, but the same to the last bit for any scale or order of the weights.

    A sampler would make a visible difference out of one in the last bit.
    """
    fraction, exponent = np.frexp(np.maximum(weight / weight.max(), 1e-30))
    shares = np.ldexp(np.round(fraction * 2**_BITS_KEPT), exponent - _BITS_KEPT)
    return shares * (math.fsum(shares) / math.fsum(shares**2))


def share_with_other_labels(rows: Data) -> float:
    """The share of merged rows whose inputs also occur with another label."""
    n_labels = np.unique(row_hashes(rows.x), return_counts=True)[1]
    return float(n_labels[n_labels > 1].sum() / len(rows.y))


def lists_frequencies(rows: Data) -> bool:
    """Whether the table is plainly one of frequencies. `rows` are merged without their weights.

    Such a table has most of its inputs with several labels, yet no row twice. In a sample of
    cases, some that share their inputs would share their label too.
    """
    if rows.weight.max() > 1 or share_with_other_labels(rows) < 0.5:
        return False
    n_labels = np.unique(row_hashes(rows.x), return_counts=True)[1]
    differ = 1 - np.sum((rows.class_weight / len(rows.y)) ** 2)
    n_pairs = np.sum(n_labels * (n_labels - 1)) / 2
    return len(rows.y) <= _SHORT_TABLE or bool(differ**n_pairs < _BY_CHANCE)
