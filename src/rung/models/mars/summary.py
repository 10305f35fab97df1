"""The kinds of term that carry most of a MARS posterior."""

from typing import Any

import numpy as np
import pandas as pd

from rung.core.parts import Factor, TermKind
from rung.models.mars import state
from rung.models.mars.draws import Draws
from rung.models.mars.inputs import Category, Input, Number

_MOST_KINDS = 100
_CLEAR_SIGN = 0.95
# Ranks are standardised. Without ties, one unit of them is this many percentage points.
_PERCENTILES_A_UNIT = 100 / 12**0.5


@np.errstate(all="ignore")  # A power of an input of extreme size may be 0 or infinite.
def term_kinds(draws: Draws, inputs: tuple[Input, ...], n_classes: int) -> list[TermKind]:
    """Groups the terms that differ only in their knots, and gives the largest groups first."""
    if not len(draws.term):
        return []
    factors, width = _canonical(draws.factors), draws.coef.shape[1]
    knotless = factors.copy()
    knotless["knot"][np.isin(knotless["kind"], (state.ABOVE, state.BELOW))] = 0
    as_bytes = knotless.view(f"V{knotless.itemsize * knotless.shape[1]}").ravel()
    kind_of_term = np.unique(as_bytes, return_inverse=True)[1]
    draw, block = np.divmod(
        np.repeat(np.arange(draws.count.size), draws.count.ravel()), draws.count.shape[1]
    )
    entries = pd.DataFrame(
        {"kind": kind_of_term[draws.term], "block": block, "draw": draw, "term": draws.term}
    )
    entries[list(range(width))] = draws.coef.astype(float)
    groups = entries.groupby(["kind", "block"])
    n_holding = groups["draw"].nunique()
    totals = groups[list(range(width))].sum()
    sizes = totals.abs().mul(n_holding / len(draws) ** 2, axis=0).stack()
    sizes = sizes.drop(_unclear_slopes(entries, factors, len(draws))).nlargest(_MOST_KINDS)
    first_class = n_classes - draws.intercept.shape[1]

    kinds = []
    for (kind, in_block, member), size in sizes.items():
        alike = factors[groups.get_group((kind, in_block))["term"]]
        typical = alike[0].copy()
        typical["knot"] = np.quantile(alike["knot"], 0.5, axis=0, method="lower")
        n_draws = n_holding[kind, in_block]
        coefficient = totals.loc[(kind, in_block), member] / n_draws
        described = []
        for stored in typical[typical["kind"] != state.UNUSED]:
            factor, unit = _described(stored, inputs[stored["input"]])
            described.append(factor)
            coefficient /= unit
        score = first_class + in_block * width + member
        kinds.append(TermKind(score, tuple(described), coefficient, n_draws / len(draws), size))
    return kinds


def _unclear_slopes(entries: pd.DataFrame, factors: np.ndarray, n_draws: int) -> pd.Index:
    """The (kind, block, member) of the linear part's terms whose sign is in doubt.

    Every draw holds them, so a useless input would look certain to matter.
    """
    alone = (factors["kind"] != state.UNUSED).sum(axis=1) == 1
    linear = alone & (factors["degree"] == state.STRAIGHT).any(axis=1)
    slopes = entries[linear[entries["term"]]].drop(columns="term")
    rising = (slopes.groupby(["kind", "block", "draw"]).sum() > 0).groupby(["kind", "block"])
    shares = rising.mean()[rising.size() == n_draws].stack()
    return shares.index[shares.between(1 - _CLEAR_SIGN, _CLEAR_SIGN, "neither")]


def _canonical(factors: np.ndarray) -> np.ndarray:
    """With the fields that make no difference cleared, and each term's factors in one order."""
    factors = factors.copy()
    hinge = np.isin(factors["kind"], (state.ABOVE, state.BELOW))
    factors["position"] = 0
    factors["if_missing"][factors["kind"] >= state.LEVEL] = 0
    single = (factors["kind"] == state.LEVEL) & (factors["knot"] < state.SUBSET_BITS - 1)
    factors["kind"][single] = state.SUBSET
    factors["subset"][single] = 1 << factors["knot"][single].astype(np.int64)
    factors["kind"][hinge & (factors["degree"] == state.STRAIGHT)] = state.ABOVE
    factors["knot"][factors["kind"] == state.SUBSET] = 0
    factors["degree"][~hinge] = 0
    factors[factors["kind"] == state.UNUSED] = np.zeros((), state.FACTOR)
    return np.sort(factors, axis=1, order=["input", "kind", "subset", "knot"])


def _described(factor: Any, each: Input) -> tuple[Factor, float]:
    """The factor in its input's own units, and how many of those make one of the sampler's."""
    if isinstance(each, Category):
        return _of_categories(factor, each), 1.0
    if factor["kind"] == state.KNOWN:
        return Factor(each.source, "known" if factor["knot"] else "missing"), 1.0
    return _of_numbers(factor, each)


def _of_categories(factor: Any, each: Category) -> Factor:
    codes = np.nan_to_num(each.recode, nan=-1).astype(int)
    if factor["kind"] == state.LEVEL:
        inside = codes == factor["knot"]
    else:
        bits = factor["subset"] >> np.clip(codes, 0, state.SUBSET_BITS - 1) & 1
        inside = (bits == 1) & (codes >= 0)
    return Factor(each.source, "levels", levels=tuple(np.flatnonzero(inside).tolist()))


def _of_numbers(factor: Any, each: Number) -> tuple[Factor, float]:
    degree = int(factor["degree"])
    straight = degree == state.STRAIGHT
    on_percentiles = bool(each.ranks.size)
    unit = np.float64(_PERCENTILES_A_UNIT if on_percentiles else each.scale) ** abs(degree)
    described = Factor(
        each.source,
        "straight" if straight else "hinge" if degree else "step",
        knot=each.original(0.0 if straight else factor["knot"]),
        above=bool(factor["kind"] == state.ABOVE),
        degree=abs(degree),
        on_percentiles=on_percentiles,
        if_missing=float(unit) if factor["if_missing"] else 0.0,
    )
    return described, float(unit)
