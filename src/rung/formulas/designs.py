"""From a formula's terms to a regression's columns.

Each factor learns its levels, knots and constants from the training rows. The products of those
are standardised, and any that repeats earlier ones is left out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from rung.core.data import Data, weighted_moments, weighted_quantiles
from rung.errors import RungError, cure, listed, no_such
from rung.formulas.terms import FormulaFactor, Term
from rung.models.regression.design import Design, Step, Variable, products
from rung.models.regression.posterior import INTERCEPT
from rung.runtime.parallel import blocks
from rung.tables.schema import RARE, Column, Schema
from rung.tables.spellings import as_text, spelt_as

MOST_COLUMNS = 500
_MOST_STEPS = 30
_NONE = np.zeros(0)

# A column repeats earlier ones if they leave less than this share of its variance.
_ALIASED = 1e-11
# An earlier one has no part in that if it adds less than this share of its SD.
_NO_PART = 1e-5


class NamedVariable(NamedTuple):
    """A variable with a name for each of its columns. The first of "levels" is the reference."""

    variable: Variable
    names: list[str]

    @property
    def has_levels(self) -> bool:
        return self.variable.basis == "levels"


def learn_variable(factor: FormulaFactor, schema: Schema, data: Data) -> NamedVariable:
    source = schema.names.index(factor.column)
    column = schema.columns[source]
    is_ranked = factor.shape == "ordered"
    if factor.compared_with is not None:
        factor = _with_encoded_limit(factor, column)
    elif column.kind == "category" and factor.needs_numbers and not is_ranked:
        raise RungError(
            f"{factor.name} needs numbers, but column {column.name!r} holds categories "
            f"({column.summary()}). Name the column alone, or give it numbers."
        )
    plain = Variable(factor.name, source, (), "powers", np.ones(1), np.zeros(1))
    if factor.shape == "missing":
        return NamedVariable(replace(plain, basis="missing", points=_NONE), [factor.name])
    if is_ranked:
        variable, labels = _steps(plain, column, data.x[:, source])
    elif factor.shape == "levels" or (column.kind == "category" and not factor.steps):
        variable, labels = _levels(plain, column, factor.reference, data.x[:, source])
    else:
        variable, labels = _curve(plain, factor, column, data)
    variable = replace(variable, fill=np.zeros(len(labels)))
    names = [f"{factor.name}[{label}]" if label else factor.name for label in labels]
    return NamedVariable(replace(variable, fill=_means(variable, data)), names)


def level_name(column: Column, value: float) -> str:
    """Of a level or a group, as it is encoded."""
    if np.isnan(value):
        return "(missing)"
    if column.kind == "category":
        return column.categories[int(value)]
    return column.in_words(value) if column.kind == "date" else as_text(value)


def levels_in_order(column: Column, values: np.ndarray) -> np.ndarray:
    """The distinct encoded values, with NaN last. Categories that are numbers go by size."""
    levels = np.unique(values)
    known = levels[~np.isnan(levels)]
    if column.kind == "category" and not column.ordered:
        texts = [column.categories[int(code)] for code in known]
        numbers = pd.to_numeric(["inf" if t == RARE else t for t in texts], errors="coerce")
        if not np.isnan(numbers).any():
            known[:] = known[np.argsort(numbers, kind="stable")]
    return np.append(known, levels[len(known) :])


def _levels(
    plain: Variable, column: Column, reference: str | None, values: np.ndarray
) -> tuple[Variable, list[str]]:
    levels = levels_in_order(column, values)
    if len(levels) > MOST_COLUMNS:
        raise RungError(
            f"Column {column.name!r} has {len(levels):,} categories, too many for an effect each. "
            f"Make them groups, with (1 | `{column.name}`), or leave the column out."
        )
    labels = [level_name(column, level) for level in levels]
    if reference is not None:
        # A fold may lack a category that the whole table has.
        known = column.categories or labels
        if (chosen := spelt_as(reference, known, f"ref= for {column.name!r}")) is None:
            raise no_such(f"level of {column.name!r} called", reference, known)
        order = sorted(range(len(labels)), key=lambda place: labels[place] != chosen)
        levels = levels[order]
        labels = [labels[place] for place in order]
    return replace(plain, basis="levels", points=levels), [label or '""' for label in labels]


def _check_has_order(name: str, column: Column) -> None:
    if column.kind == "category" and not column.ordered:
        raise RungError(
            f"{name} needs an order, but column {column.name!r} has none ({column.summary()}). "
            + cure("Make it an ordered Categorical.", f"Give --order {column.name}=A,B,C.")
        )


def _with_encoded_limit(factor: FormulaFactor, column: Column) -> FormulaFactor:
    """The text that its column is compared with becomes a position, or a number of days."""
    first, *rest = factor.steps
    text = str(factor.compared_with)
    if first.operation != "equal":
        _check_has_order(factor.name, column)
    if column.kind == "category":
        if (chosen := spelt_as(text, column.categories, factor.name)) is None:
            raise no_such(f"category of {column.name!r} called", text, column.categories)
        limit = column.categories.index(chosen)
    elif np.isnan(limit := column.encode(pd.Series([text]))[0][0]):
        raise RungError(f"In {factor.name}, {text!r} is no value of {column.name!r}. Give another.")
    return replace(factor, steps=(Step(first.operation, float(limit)), *rest))


def _steps(plain: Variable, column: Column, values: np.ndarray) -> tuple[Variable, list[str]]:
    """Those of `mo`. Each level is set against the lowest."""
    _check_has_order(plain.name, column)
    levels = np.unique(values[~np.isnan(values)])
    if len(levels) > _MOST_STEPS:
        raise RungError(
            f"{plain.name} has {len(levels):,} levels; the limit is {_MOST_STEPS}. Cut the column "
            "into bands, or give it a spline with ns()."
        )
    if len(levels) < 2:
        return plain, [""]
    labels = [level_name(column, level) for level in levels[1:]]
    return replace(plain, basis="ordered", points=levels), labels


def _curve(
    plain: Variable, factor: FormulaFactor, column: Column, data: Data
) -> tuple[Variable, list[str]]:
    known = ~np.isnan(data.x[:, plain.source])
    if not known.any():
        return plain, [""]
    x = data.x[known, plain.source, None]
    weight = data.weight[known]
    variable = replace(plain, source=0)
    standardising = (Step("center"), Step("scale")) if factor.shape == "powers" else ()
    for step in factor.steps + standardising:
        if step.operation in ("center", "scale"):
            mean, sd = weighted_moments(variable.values(x), weight)
            step = (
                Step("add", -mean)
                if step.operation == "center"
                else Step("multiply", 1 / (sd or 1))
            )
        variable = replace(variable, steps=(*variable.steps, step))
    values = variable.values(x)
    # A fold may lack the values around a chosen knot, which the whole table has.
    reach = np.append(values, _ends(variable, column) if factor.knots else [])
    variable = replace(variable, source=plain.source)
    if factor.shape == "offset":
        return replace(variable, basis="offset"), [""]
    numbered = [str(k + 1) for k in range(factor.size)]
    if factor.shape == "powers":
        return replace(variable, points=np.arange(1.0, factor.size + 1)), [
            f"z^{k}" for k in numbered
        ]
    if factor.shape == "plain" or values.min() == values.max():
        return variable, [""]
    n_knots = factor.size + (1 if factor.shape == "natural" else -1)
    low, high = factor.boundary or (reach.min(), reach.max())
    inside = (low <= values) & (values <= high)
    if not inside.any() or not all(reach.min() < knot < reach.max() for knot in factor.knots):
        raise RungError(
            f"{factor.name} has knots outside its values, which run from {reach.min():g} to "
            f"{reach.max():g}. Choose knots between those."
        )
    shares = np.linspace(0, 1, n_knots)[1:-1]
    inner = factor.knots or weighted_quantiles(values[inside], weight[inside], shares)
    knots = np.unique([low, *inner, high])
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9 * np.ptp(knots)]
    if factor.shape == "bspline":
        return replace(variable, basis="bspline", points=knots), numbered[: len(knots) + 1]
    in_words = "{:.6g}".format if factor.steps else column.in_words
    labels = [f"{in_words(knot)} vs {in_words(knots[0])}" for knot in knots[1:]]
    return replace(variable, basis="natural", points=knots), labels


def _ends(variable: Variable, column: Column) -> np.ndarray:
    """Its values at the ends of the column's range, if it has any there."""
    try:
        return variable.values(np.array(column.span)[:, None])
    except RungError:
        return _NONE


def _means(variable: Variable, data: Data) -> np.ndarray:
    """Of its columns, over the rows that have a value."""
    known = variable.basis == "levels" or ~np.isnan(data.x[:, variable.source])
    share = data.weight * known / (np.sum(data.weight * known) or 1)
    parts = blocks(len(share), len(variable.fill))
    return np.sum([share[part] @ variable(data.x[part]) for part in parts], axis=0)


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


class DesignBuilder:
    """Builds the designs of one fit, and gathers `notices` about them, and `Terms.ties`."""

    def __init__(self, learnt: Mapping[FormulaFactor, NamedVariable], data: Data) -> None:
        self.learnt = learnt
        self.data = data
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
        transform[0, 1:] = -slopes.centre @ slopes.transform
        transform[1:, 1:] = slopes.transform
        factors = np.pad(slopes.factors, ((1, 0), (0, 0)))
        names = (INTERCEPT, *slopes.names)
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
        columns = [c for each in by_term for c in each]
        start = sum(map(len, by_term[:n_before]))
        factors = np.zeros((len(columns), max(map(len, terms), default=1)), dtype=np.int64)
        for row, column in zip(factors, columns, strict=True):
            row[: len(column.factors)] = column.factors
        variables = tuple(self.learnt[factor].variable for factor in used)
        moments = _moments(variables, factors, self.data, centred)
        kept = self._independent(columns, moments, start)
        if centred and (ties := _ties(variables, factors, columns, moments, kept)):
            self.ties.append(ties)
        kept = [k for k in kept if k >= start]
        transform = _standardising(columns, moments, kept)
        names = tuple(columns[k].name for k in kept)
        return Design(variables, factors[kept], names, moments.mean[kept], transform)

    def _columns(
        self,
        term: Term,
        first: Mapping[FormulaFactor, int],
        present: set[frozenset[FormulaFactor]],
        room: int,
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
        marks_cells = all(part.variable.basis in ("levels", "missing", "ordered") for part in parts)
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

    def _has_empty_cells(self, parts: list[NamedVariable]) -> bool:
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
        covariance = moments.covariance
        wide = len(columns) >= len(self.data.y)
        root = np.zeros(covariance.shape)
        kept = []
        aliased = []
        basis: list[int] = []
        for k, column in enumerate(columns):
            if column.term[0].shape == "offset":  # Its effect is not estimated.
                kept.append(k)
                continue
            n = len(basis)
            known = (
                solve_triangular(root[:n, :n], covariance[basis, k], lower=True)
                if n
                else root[0, :0]
            )
            left = covariance[k, k] - known @ known
            varies = covariance[k, k] > 0
            if independent := left > _ALIASED * covariance[k, k]:
                root[n, :n] = known
                root[n, n] = np.sqrt(left)
                basis.append(k)
            if independent or column.wanted or (wide and varies):
                kept.append(k)
            elif k >= start and (varies or len(column.term) > 1):
                aliased.append(column.name)
            if column.term[0].shape == "ordered" and varies and k not in kept:
                raise RungError(
                    f"{column.term[0].name} repeats other terms, so its steps cannot be told from "
                    "theirs. Leave those terms out."
                )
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
    width = len(factors)
    share = data.weight / data.weight.sum()
    parts = list(blocks(len(share), width + len(variables)))
    low = np.full(width, np.inf)
    high = np.full(width, -np.inf)
    mean = np.zeros(width)
    with np.errstate(over="ignore", invalid="ignore"):
        for part in parts:
            raw = products(variables, factors, data.x[part])
            low = np.minimum(low, raw.min(axis=0))
            high = np.maximum(high, raw.max(axis=0))
            mean += centred * (share[part] @ raw)
        if not np.isfinite(high - low).all():
            raise RungError("A term of the formula is too large to work with. Rescale its columns.")
    mean = np.clip(mean, low, high) * centred
    size = np.maximum(np.maximum(-low, high), 1e-150)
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
    every_kept: list[int],
) -> Design:
    """Each column that is not kept, less the sum of kept ones that it equals, in its own SDs.

    The kept ones in those sums are columns of the result too, which are always 0.
    """
    covariance = moments.covariance
    size = moments.size
    dropped = np.setdiff1d(np.arange(len(columns)), every_kept)
    kept = np.array([k for k in every_kept if columns[k].term[0].shape != "offset"], int)
    sd = np.sqrt(np.diag(covariance))
    transform = np.zeros(covariance.shape)
    if len(dropped):
        among = covariance[np.ix_(kept, kept)]
        beside = covariance[np.ix_(kept, dropped)]
        sums = np.linalg.lstsq(among, beside, rcond=1e-14)[0]
        sums *= np.abs(sums) * sd[kept, None] > _NO_PART * sd[dropped]
        transform[np.ix_(kept, dropped)] = -sums
        transform[dropped, dropped] = 1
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
    covariance = moments.covariance[np.ix_(kept, kept)]
    size = moments.size[kept]
    inputs = [{factor.column for factor in columns[k].term} for k in kept]
    # The effects of offsets and of monotone terms are not free to take a part of another's.
    is_fixed = [columns[k].term[0].stands_alone for k in kept]
    transform = np.eye(len(kept))
    for place, k in enumerate(kept):
        own = transform[:, place]
        low = moments.low[k]
        high = moments.high[k]
        mean = moments.mean[k]
        if columns[k].marks_cells:
            own *= 2
            continue
        if is_fixed[place]:
            own /= np.sqrt(covariance[place, place]) * size[place] or 1
            continue
        if parents := [j for j in range(place) if inputs[j] <= inputs[place] and not is_fixed[j]]:
            among = covariance[np.ix_(parents, parents)]
            own[parents] = -np.linalg.lstsq(among, covariance[parents, place], rcond=1e-14)[0]
        variance = max(own @ covariance @ own, _ALIASED * covariance[place, place])
        # No column varies more than one that is always at its ends.
        most = (high - mean) / size[place] * (mean - low) / size[place]
        if not parents and most > 0 and abs(variance / most - 1) < 1e-9:
            variance = ((high - low) / size[place] / 2) ** 2
        own /= np.sqrt(variance) * size
    return transform
