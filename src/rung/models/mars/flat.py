"""The stored draws as flat tables, for scoring one row at a time.

The kernels of `predict.py` take one term after another, and are quick for many rows. For one row it
is quicker to take all terms at once: each distinct factor, then their products, then the sums.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rung.models.mars import state
from rung.models.mars.inputs import Input

_ENDLESS = np.finfo(np.float32).max


class Ramps(NamedTuple):
    """Factors on numbers: `slope` * (value - `knot`), held within `low` and `high`.

    That is a hinge or a straight line. With an endless slope, it is a step.
    """

    input: np.ndarray
    knot: np.ndarray
    slope: np.ndarray
    low: np.ndarray
    high: np.ndarray
    if_missing: np.ndarray


class Lookups(NamedTuple):
    """Factors on categories: `table[start + code]`, where a missing value has the code -1."""

    input: np.ndarray
    start: np.ndarray
    table: np.ndarray


class FlatDraws(NamedTuple):
    """`slots` is (slot, term). It numbers the ramps, then the lookups, and then the constant 1.

    `coef` is (draw and score, term).
    """

    ramps: Ramps
    lookups: Lookups
    slots: np.ndarray
    coef: sparse.csr_array

    @classmethod
    def of(cls, draws: state.DrawArrays, inputs: tuple[Input, ...]) -> "FlatDraws":
        factors = draws.factors
        is_hinge = np.isin(factors["kind"], (state.ABOVE, state.BELOW))
        # A power takes a slot for each time that it multiplies.
        powers = np.where(is_hinge, factors["degree"].clip(1), factors["kind"] != state.UNUSED)
        used = np.repeat(factors.ravel(), powers.ravel())
        used["position"] = 0
        distinct, which = np.unique(used.view(f"V{used.itemsize}"), return_inverse=True)
        distinct = distinct.view(used.dtype)
        of_categories = distinct["kind"] >= state.LEVEL
        numbers = np.argsort(np.argsort(of_categories, kind="stable"))
        sizes = powers.sum(axis=1)
        slots = np.full((len(factors), sizes.max(initial=1)), len(distinct))
        slots[np.arange(slots.shape[1]) < sizes[:, None]] = numbers[which]
        ramps, lookups = _ramps(distinct[~of_categories]), _lookups(distinct[of_categories], inputs)
        return cls(ramps, lookups, np.ascontiguousarray(slots.T), _coefficients(draws))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each draw's scores without their intercepts, for one row's transformed inputs."""
        ramps, lookups = self.ramps, self.lookups
        own = values.take(ramps.input)
        with np.errstate(over="ignore"):
            ramped = np.minimum(np.maximum(ramps.slope * (own - ramps.knot), ramps.low), ramps.high)
        codes = np.where(np.isnan(values), -1, values).take(lookups.input).astype(int)
        parts = [
            np.where(np.isnan(own), ramps.if_missing, ramped),
            lookups.table.take(lookups.start + codes),
            np.ones(1, np.float32),
        ]
        return self.coef @ np.concatenate(parts).take(self.slots).prod(axis=0).astype(float)


def _ramps(factors: np.ndarray) -> Ramps:
    knot = factors["knot"]
    side = np.where(factors["kind"] == state.ABOVE, 1, -1)
    # The first that holds counts, and any other factor is a hinge.
    kinds = [
        factors["kind"] == state.KNOWN,
        factors["degree"] == state.STRAIGHT,
        factors["degree"] == 0,
    ]
    columns = (
        np.select(kinds[:2], [0, 0], knot),
        np.select(kinds, [0, 1, side * float(_ENDLESS)], side),
        np.select(kinds[:2], [knot, -_ENDLESS], 0),
        np.select(kinds, [knot, _ENDLESS, 1], _ENDLESS),
        factors["if_missing"],
    )
    return Ramps(factors["input"].astype(int), *(each.astype(np.float32) for each in columns))


def _lookups(factors: np.ndarray, inputs: tuple[Input, ...]) -> Lookups:
    sizes = np.array([each.n_levels + 1 for each in inputs], int)[factors["input"]]
    start = np.cumsum(sizes) - sizes + 1
    own = np.repeat(factors, sizes)
    code = np.arange(len(own)) - np.repeat(start, sizes)
    bit = own["subset"] >> code.clip(0, state.SUBSET_BITS - 1) & 1
    inside = np.where(own["kind"] == state.SUBSET, bit, code == own["knot"])
    table = np.where(code < 0, own["if_missing"], inside).astype(np.float32)
    return Lookups(factors["input"].astype(int), start, table)


def _coefficients(draws: state.DrawArrays) -> sparse.csr_array:
    width = draws.coef.shape[1]
    block = np.repeat(np.arange(draws.n_entries.size), draws.n_entries.ravel())
    places = (np.add.outer(block * width, np.arange(width)).ravel(), np.repeat(draws.term, width))
    shape = (draws.intercept.size, len(draws.factors))
    return sparse.csr_array((draws.coef.ravel().astype(float), places), shape)
