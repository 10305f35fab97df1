"""What only a regression takes beside its rows: strata, ranges of labels, and measurements."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rung.core.data import Data
from rung.core.ranges import Levels, band_tops
from rung.errors import RungError, cure, listed
from rung.tables import no_answers
from rung.tables.frames import Table, as_series, check_length, holds_numbers
from rung.tables.labels import (
    Labels,
    Order,
    as_measurements,
    check_present,
    learn_labels,
    looks_continuous,
)

_MOST_BANDS = 10
_ROWS_A_BAND = 5


class StudyColumns(NamedTuple):
    """Each row's stratum and the upper end of its label, as the user gave them, or None.

    If the outcome `is_measured`, it is continuous however few values it has.
    """

    strata: Any = None
    upper: Any = None
    is_measured: bool = False


NO_STUDY = StudyColumns()


def among_inputs(study: StudyColumns, table: Table) -> tuple[StudyColumns, Table]:
    """Names the study's columns after those of the `table` with their values, to find them again.

    The upper ends are a part of the outcome, and so leave the table.
    """
    if table.names is None:
        return study, table
    strata, upper = (
        _named_as_in(table, given, what)
        for given, what in ((study.strata, "strata"), (study.upper, "y_upper"))
    )
    if isinstance(upper, pd.Series) and upper.name in table.names:
        kept = [place for place, name in enumerate(table.names) if name != upper.name]
        names, columns = [table.names[k] for k in kept], [table.columns[k] for k in kept]
        table = replace(table, names=names, columns=columns)
    return study._replace(strata=strata, upper=upper), table


def _named_as_in(table: Table, given: Any, what: str) -> Any:
    """One that was worked out from a column keeps that name, but is not that column."""
    if given is None or isinstance(given, str):
        return given
    own = as_series(given, what)
    check_length(table.n_rows, len(own), what)
    known = own.notna().to_numpy()
    values = own.to_numpy(object)[known]
    for name, column in zip(table.names_or_places, table.columns, strict=True):
        has_same_gaps = known.any() and np.array_equal(column.notna().to_numpy(), known)
        if has_same_gaps and np.array_equal(column.to_numpy(object)[known], values):
            return own.rename(name)
    return own.rename(None) if own.name in table.names_or_places else own


class Ends(NamedTuple):
    """The `low` and `high` end of each row's outcome. One that is open is NaN.

    `high` is None if no upper ends were given. `is_blank` marks the rows that were given none.
    """

    low: pd.Series
    high: pd.Series | None = None
    is_blank: np.ndarray | None = None

    @classmethod
    def of(cls, y: pd.Series, upper: Any, kept: np.ndarray) -> "Ends":
        """Of the rows that are `kept`. A blank upper end is the label itself."""
        if upper is None:
            check_present(y, kept)
            return cls(y[kept])
        high = as_series(upper, "y_upper")
        check_length(len(y), len(high), "y_upper")
        is_blank = high.isna().to_numpy()
        check_present(y, kept & is_blank)
        high = high.astype(object).set_axis(y.index).where(~is_blank, y.astype(object))
        low, high = y.mask(y.isin([-np.inf])), high.mask(high.isin([np.inf])).infer_objects()
        return cls(low[kept], high[kept], is_blank[kept])

    def learn_labels(self, weight: np.ndarray, order: Order, is_measured: bool) -> Labels:
        low, high, _ = self
        known = low.dropna()
        if high is not None:
            known = pd.concat([known.astype(object), high.dropna().astype(object)]).infer_objects()
            if order is None and getattr(low.dtype, "ordered", False):
                declared = low.cat.categories
                order = list(declared.difference(no_answers.at_the_ends(declared), sort=False))
            elif low.dtype.kind in "iu" and known.dtype.kind == "f" and not (known % 1).any():
                known = known.astype(np.int64)
        are_numbers = holds_numbers(known) and known.dtype != "category"
        is_free = are_numbers and order is None
        if is_measured and not is_free:
            raise RungError(
                "quantiles and above are for an outcome of numbers, without an order. Leave them "
                "out: a contrast gives the chance of each level or higher."
            )
        can_be_measured = is_free and known.nunique() > 1
        if can_be_measured and (
            is_measured or looks_continuous(known, len(low)) or self._are_brackets(known)
        ):
            return self._bands(weight)
        labels = learn_labels(known, order, ordered=True)
        if high is None:
            return labels
        first, last = self.codes(labels).T
        levels = np.arange(len(labels.values))
        seen = [bool(np.any((first <= level) & (level <= last))) for level in levels]
        return replace(labels, seen=tuple(seen))

    def _are_brackets(self, known: pd.Series) -> bool:
        """Whether the ends are no scale of whole steps, and no row is exact where two ranges meet.

        So it is with 0 to 20 and 20 to 40, or with 0 to 19 and 20 to 39.
        """
        if self.high is None or (np.diff(np.unique(known)) == 1).all():
            return False
        is_exact = self.low == self.high
        meets = self.low.isin(self.high[~is_exact].dropna()) & ~self.low.isin(self.low[is_exact])
        return bool(meets.any() or not is_exact.any())

    def _bands(self, weight: np.ndarray) -> Labels:
        levels = Levels.of(self.bounds(), weight)
        if len(levels.mass) < 2:
            raise RungError("All the ranges overlap, so no row is known to lie above another.")
        tops = band_tops(levels, int(np.clip(len(weight) // _ROWS_A_BAND, 2, _MOST_BANDS)))
        return Labels(tuple(tops), (True,) * len(tops), ordered=True, continuous=True)

    def bounds(self) -> np.ndarray:
        """(row, 2), as numbers. A range that starts where another ends lies above that value."""
        high = self.low if self.high is None else self.high
        found = np.column_stack([as_measurements(self.low), as_measurements(high)])
        found = self._checked(np.where(np.isnan(found), [-np.inf, np.inf], found))
        is_range = found[:, 0] < found[:, 1]
        meets = is_range & np.isin(found[:, 0], found[is_range, 1])
        found[meets, 0] = np.nextafter(found[meets, 0], np.inf)
        return found

    def codes(self, labels: Labels) -> np.ndarray:
        """(row, 2). The labels must not be bands."""
        found = np.tile([0, len(labels.values) - 1], (len(self.low), 1))
        assert self.high is not None
        for out, end in zip(found.T, (self.low, self.high), strict=True):
            known = end.notna().to_numpy()
            out[known] = labels.encode(end[known])
        return self._checked(found)

    def _checked(self, ends: np.ndarray) -> np.ndarray:
        if self.high is None or self.is_blank is None:
            return ends
        name = cure("y_upper", "--upper")
        if len(crossed := np.flatnonzero(ends[:, 0] > ends[:, 1])):
            at = crossed[0]
            raise RungError(
                f"The ends of the range cross in {len(crossed):,} rows, first in the "
                f"{cure('row with the index', 'line')} {self.low.index[at]}, where the label is "
                f"{listed([self.low.iloc[at]])} and {name} is {listed([self.high.iloc[at]])}. "
                f"The label is the lower end, and {name} the higher."
            )
        repeats = ~self.is_blank & (ends[:, 0] == ends[:, 1]) & (ends[:, 1] < ends.max())
        if self.is_blank.any() and repeats.any():
            raise RungError(
                f"{name} repeats the label in some rows and is blank in others, so a blank may "
                "mean an exact label, or no upper limit. Fill in the blanks: with the label itself "
                "if it is exact, and otherwise with the highest level, or inf."
            )
        return ends

    def encoded(self, labels: Labels) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        """The `y`, `ranges` and `bounds` of `Data`."""
        if self.high is None and not labels.continuous:
            return labels.encode(self.low), None, None
        bounds = self.bounds() if labels.continuous else None
        ranges = self.codes(labels) if bounds is None else labels.band_of(bounds)
        return ranges[:, 0].copy(), ranges if np.diff(ranges).any() else None, bounds


def n_in_ranges(data: Data) -> float:
    """The number of cases whose outcome is not known exactly."""
    ends = data.ranges if data.bounds is None else data.bounds
    return 0.0 if ends is None else float(data.cases @ (ends[:, 0] < ends[:, 1]))


def notices(labels: Labels, data: Data, target: object) -> tuple[str, ...]:
    """Of what the ranges leave open, and of measurements that may stand for no answer."""
    if data.bounds is not None:
        exact = data.bounds[data.bounds[:, 0] == data.bounds[:, 1], 0]
        codes = no_answers.likely_codes(exact)
        name = target if isinstance(target, str) else "y"
        unanswered = no_answers.notices({name: codes} if codes else {}, of_target=True)
        return (*unanswered, *_beyond_the_ends(data.bounds, data.weight))
    if data.ranges is None:
        return ()
    alone = np.isin(np.arange(data.n_classes), data.y[data.y == data.ranges[:, 1]])
    if not (hidden := np.array(labels.seen) & ~alone).any():
        return ()
    return (
        f"Some levels occur only within ranges: {listed(labels.levels[hidden])}. Their own "
        "probabilities rest largely on the prior, and the effects hardly do.",
    )


def _beyond_the_ends(bounds: np.ndarray, weight: np.ndarray) -> list[str]:
    if np.isfinite(bounds).all():
        return []
    levels = Levels.of(bounds, weight)
    outer = levels.with_outer_ranges(bounds)
    sides = (("below", outer.low[0], levels.high[0]), ("above", outer.high[-1], levels.low[-1]))
    return [
        f"Nothing tells how far {side} {limit:g} an outcome lies, so means are restricted: they "
        "take such a one as at the limit. The effects do not depend on that."
        for side, furthest, limit in sides
        if np.isinf(furthest)
    ]


def in_strata(data: Data, stratum: np.ndarray, unit: np.ndarray, kept: np.ndarray) -> Data:
    """`stratum` and `unit` are codes for all the user's rows, of which `data` has those `kept`.

    A unit whose rows all have weight 0 was sampled too, and so counts towards the variances.
    """
    units, unit = np.unique(np.column_stack([stratum, unit]), axis=0, return_inverse=True)
    unit = unit.ravel()
    is_empty = np.bincount(unit, kept) == 0
    n_empty = np.bincount(units[:, 0], is_empty).astype(int)
    group = np.unique(unit[kept], return_inverse=True)[1]
    return replace(
        data,
        sampling=True,
        group=group if group.max() + 1 < len(group) else None,
        strata=np.column_stack([stratum, n_empty[stratum]])[kept],
    )
