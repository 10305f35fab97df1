"""From a formula's terms to standardised columns, without those that repeat others."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from rung.core.data import Data, blocks
from rung.errors import RungError, cure, listed
from rung.formulas.factors import Factor
from rung.formulas.terms import Term
from rung.formulas.variables import MOST_COLUMNS, Learnt
from rung.models.regression.design import Design, Variable, products
from rung.models.regression.parameters import INTERCEPT

# A column repeats earlier ones if they leave less than this share of its variance.
_ALIASED = 1e-11
# An earlier one has no part in that if it adds less than this share of its SD.
_NO_PART = 1e-5


class _Column(NamedTuple):
    """`factors` is a row of `Design.factors`. A column that is `wanted` stays, even if aliased."""

    name: str
    term: Term
    factors: tuple[int, ...]
    marks_cells: bool
    wanted: bool


class _Moments(NamedTuple):
    """Of the raw columns. `covariance` is of the columns over their `size`, and so is finite."""

    low: np.ndarray
    high: np.ndarray
    size: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


class Designer:
    """Builds the designs of one fit, and gathers `notices` about them, and `Terms.ties`."""

    def __init__(self, learnt: Mapping[Factor, Learnt], data: Data) -> None:
        self.learnt, self.data = learnt, data
        self.notices: list[str] = []
        self.ties: list[Design] = []

    def fixed(self, terms: Sequence[Term], before: Sequence[Term] = ()) -> Design:
        """Without the columns that repeat the cut points, earlier ones or the terms `before`."""
        return self._design([*before, *terms], len(before), intercept=True)

    def varying(self, terms: Sequence[Term], beside_intercept: bool) -> Design:
        """For the effects of groups. An intercept among the terms is a column of its own."""
        if terms[0]:
            return self._design(terms, 0, beside_intercept, centred=False)
        slopes = self._design(terms[1:], 0, intercept=True)
        transform = np.eye(len(slopes) + 1)
        transform[0, 1:], transform[1:, 1:] = -slopes.centre @ slopes.transform, slopes.transform
        factors, names = np.pad(slopes.factors, ((1, 0), (0, 0))), (INTERCEPT, *slopes.names)
        return Design(slopes.variables, factors, names, np.zeros(len(names)), transform)

    def _design(
        self, terms: Sequence[Term], n_before: int, intercept: bool, centred: bool = True
    ) -> Design:
        used = list(dict.fromkeys(factor for term in terms for factor in term))
        widths = [len(self.learnt[factor].names) for factor in used]
        first = dict(zip(used, 1 + np.cumsum(widths, dtype=int) - widths, strict=True))
        present = {*map(frozenset, terms), *([frozenset()] if intercept else [])}
        by_term: list[list[_Column]] = []
        for term in terms:
            by_term.append(
                self._columns(term, first, present, MOST_COLUMNS - sum(map(len, by_term)))
            )
        columns, start = [c for each in by_term for c in each], sum(map(len, by_term[:n_before]))
        factors = np.zeros((len(columns), max(map(len, terms), default=1)), dtype=np.int64)
        for row, column in zip(factors, columns, strict=True):
            row[: len(column.factors)] = column.factors
        variables = tuple(self.learnt[factor].variable for factor in used)
        moments = _moments(variables, factors, self.data, centred)
        kept = self._independent(columns, moments, start)
        if centred and (ties := _ties(variables, factors, columns, moments, np.array(kept, int))):
            self.ties.append(ties)
        kept = [k for k in kept if k >= start]
        transform = _standardising(columns, moments, kept)
        names = tuple(columns[k].name for k in kept)
        return Design(variables, factors[kept], names, moments.mean[kept], transform)

    def _columns(
        self, term: Term, first: Mapping[Factor, int], present: set[frozenset[Factor]], room: int
    ) -> list[_Column]:
        """A factor lacks its reference level if the term without that factor is present."""
        parts = [self.learnt[factor] for factor in term]
        ranges = [
            range(part.has_levels and frozenset(term) - {factor} in present, len(part.names))
            for factor, part in zip(term, parts, strict=True)
        ]
        if prod(map(len, ranges)) > room:
            raise RungError(
                f"With {':'.join(factor.name for factor in term)}, the formula has over "
                f"{MOST_COLUMNS} effects. Name fewer columns in it, make a column of many "
                "categories groups, as in (1 | site), or use "
                f"{cure('OrdinalLinear', '--model linear')}."
            )
        marks_cells = all(part.variable.basis in ("levels", "missing") for part in parts)
        wanted = marks_cells and len(term) > 1 and self._has_empty_cells(parts)
        return [
            _Column(
                ":".join(part.names[k] for part, k in zip(parts, cell, strict=True)),
                term,
                tuple(first[factor] + k for factor, k in zip(term, cell, strict=True)),
                marks_cells,
                wanted,
            )
            for cell in product(*ranges)
        ]

    def _has_empty_cells(self, parts: list[Learnt]) -> bool:
        """Their columns all stay, so that the intervals there show how little is known."""
        x = np.unique(self.data.x[:, [part.variable.source for part in parts]], axis=0)
        whole = np.zeros((len(x), self.data.x.shape[1]))
        whole[:, [part.variable.source for part in parts]] = x
        filled = set(zip(*(part.variable(whole).argmax(axis=1) for part in parts), strict=True))
        cells = product(*(range(len(part.names)) for part in parts))
        empty = [
            ":".join(part.names[k] for part, k in zip(parts, cell, strict=True))
            for cell in cells
            if cell not in filled
        ]
        if empty:
            self.notices.append(
                f"Some cells of an interaction have no rows: {listed(empty, 5)}. What is said of "
                "them rests on the prior. Merge categories, or leave the interaction out."
            )
        return bool(empty)

    def _independent(self, columns: list[_Column], moments: _Moments, start: int) -> list[int]:
        """With more columns than rows any would repeat the rest, and the prior sorts them out."""
        covariance, wide = moments.covariance, len(columns) >= len(self.data.y)
        root, kept, aliased = np.zeros(covariance.shape), [], []
        basis: list[int] = []
        for k, column in enumerate(columns):
            n = len(basis)
            known = (
                solve_triangular(root[:n, :n], covariance[basis, k], lower=True)
                if n
                else root[0, :0]
            )
            left, varies = covariance[k, k] - known @ known, covariance[k, k] > 0
            if independent := left > _ALIASED * covariance[k, k]:
                root[n, :n], root[n, n] = known, np.sqrt(left)
                basis.append(k)
            if independent or column.wanted or (wide and varies):
                kept.append(k)
            elif k >= start and (varies or len(column.term) > 1):
                aliased.append(column.name)
        if aliased:
            self.notices.append(
                f"Some terms repeat earlier ones, or the nominal ones, and are left out: "
                f"{listed(aliased)}. The effects that remain include theirs."
            )
        return kept


def _moments(
    variables: tuple[Variable, ...], factors: np.ndarray, data: Data, centred: bool
) -> _Moments:
    """If not `centred`, the mean is taken to be 0."""
    width, share = len(factors), data.weight / data.weight.sum()
    parts = list(blocks(len(share), width + len(variables)))
    low, high, mean = np.full(width, np.inf), np.full(width, -np.inf), np.zeros(width)
    with np.errstate(over="ignore", invalid="ignore"):
        for part in parts:
            raw = products(variables, factors, data.x[part])
            low, high = np.minimum(low, raw.min(axis=0)), np.maximum(high, raw.max(axis=0))
            mean += centred * (share[part] @ raw)
        if not np.isfinite(high - low).all():
            raise RungError("A term of the formula is too large to work with. Rescale its columns.")
    mean, size = np.clip(mean, low, high) * centred, np.maximum(np.maximum(-low, high), 1e-150)
    # Differences in the last digits are those of rounding.
    varies = (high - low > 1e-13 * size) | (not centred)
    covariance = np.zeros((width, width))
    for part in parts:
        raw = (products(variables, factors, data.x[part]) - mean) / size * varies
        covariance += (raw.T * share[part]) @ raw
    return _Moments(low, high, size, mean, covariance)


def _ties(
    variables: tuple[Variable, ...],
    factors: np.ndarray,
    columns: list[_Column],
    moments: _Moments,
    kept: np.ndarray,
) -> Design:
    """Each column that is not `kept`, less the sum of kept ones that it equals, in its own SDs.

    The kept ones in those sums are columns of the result too, which are always 0.
    """
    covariance, size = moments.covariance, moments.size
    dropped, sd = np.setdiff1d(np.arange(len(columns)), kept), np.sqrt(np.diag(covariance))
    transform = np.zeros(covariance.shape)
    if len(dropped):
        among, beside = covariance[np.ix_(kept, kept)], covariance[np.ix_(kept, dropped)]
        sums = np.linalg.lstsq(among, beside, rcond=1e-14)[0]
        sums *= np.abs(sums) * sd[kept, None] > _NO_PART * sd[dropped]
        transform[np.ix_(kept, dropped)], transform[dropped, dropped] = -sums, 1
        transform /= size[:, None] * np.where(sd > 0, sd, 1)
    used = np.flatnonzero(transform.any(axis=1))
    names = tuple(columns[k].name for k in used)
    return Design(
        variables, factors[used], names, moments.mean[used], transform[np.ix_(used, used)]
    )


def _standardising(columns: list[_Column], moments: _Moments, kept: list[int]) -> np.ndarray:
    """`Design.transform`. A change of category, or of a two-valued number, becomes 2.

    Any other column loses what the earlier columns of its own inputs explain, and gets an SD of 1.
    So the prior of an interaction or a curve does not depend on where a number's 0 is.
    """
    covariance, size = moments.covariance[np.ix_(kept, kept)], moments.size[kept]
    inputs = [{factor.column for factor in columns[k].term} for k in kept]
    transform = np.eye(len(kept))
    for place, k in enumerate(kept):
        own, low, high, mean = transform[:, place], moments.low[k], moments.high[k], moments.mean[k]
        if columns[k].marks_cells:
            own *= 2
            continue
        if parents := [other for other in range(place) if inputs[other] <= inputs[place]]:
            among = covariance[np.ix_(parents, parents)]
            own[parents] = -np.linalg.lstsq(among, covariance[parents, place], rcond=1e-14)[0]
        variance = max(own @ covariance @ own, _ALIASED * covariance[place, place])
        # No column varies more than one that is always at its ends.
        most = (high - mean) / size[place] * (mean - low) / size[place]
        if not parents and most > 0 and abs(variance / most - 1) < 1e-9:
            variance = ((high - low) / size[place] / 2) ** 2
        own /= np.sqrt(variance) * size
    return transform
