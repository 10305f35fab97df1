"""The values of terms on rows."""

from typing import Any

import numpy as np

from rung.core.vector_math import ONE, ZERO, larger
from rung.models.mars.algebra import fill, row_dot
from rung.models.mars.state import (
    ABOVE,
    BELOW,
    KNOWN,
    STRAIGHT,
    SUBSET,
    SUBSET_BITS,
    UNUSED,
    Prior,
    Rows,
    State,
)
from rung.runtime.compiled import compiled, inner


@inner
def size_of(term: np.ndarray) -> int:
    size = 0
    while size < len(term) and term[size]["kind"] != UNUSED:
        size += 1
    return size


@inner
def multiply_by(factor: Any, x: np.ndarray, out: np.ndarray) -> None:
    """Multiplies `out` by the factor's value on the input's values `x`."""
    kind, knot, if_missing = factor["kind"], factor["knot"], factor["if_missing"]
    side = ONE if kind == ABOVE else -ONE
    if kind <= BELOW and factor["degree"] == STRAIGHT:
        for i in range(len(out)):
            out[i] *= x[i] if x[i] == x[i] else if_missing
    elif kind <= BELOW and factor["degree"]:
        for _ in range(factor["degree"]):
            for i in range(len(out)):
                out[i] *= larger(side * (x[i] - knot), ZERO) if x[i] == x[i] else if_missing
    elif kind <= BELOW:
        for i in range(len(out)):
            out[i] *= (ONE if side * (x[i] - knot) > ZERO else ZERO) if x[i] == x[i] else if_missing
    elif kind == SUBSET:
        subset, last = factor["subset"], np.float32(SUBSET_BITS - 1)
        for i in range(len(out)):
            bit = (subset >> np.int32(x[i] if x[i] < last else last)) & 1
            out[i] *= (ONE if bit else ZERO) if x[i] == x[i] else if_missing
    else:
        same, other = (knot, knot) if kind == KNOWN else (ONE, ZERO)
        for i in range(len(out)):
            out[i] *= (same if x[i] == knot else other) if x[i] == x[i] else if_missing


@inner
def raw_column(term: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Overwrites `out` with the product of the term's factors on `x`, which is (input, row)."""
    fill(out, 1.0, len(out))
    for index in range(size_of(term)):
        multiply_by(term[index], x[term[index]["input"]], out)


@inner
def build_column(rows: Rows, prior: Prior, state: State, block: int, slot: int) -> bool:
    """Computes the column of the term in `slot`. False if the prior excludes that term."""
    column, share = state.columns[block, slot], rows.share
    raw_column(state.factors[block, slot], rows.x, column)
    mean = np.float32(row_dot(column, share))
    variance = ZERO
    for i in range(len(column)):
        variance += share[i] * (column[i] - mean) * (column[i] - mean)
    if not variance < 1e30 or (prior.strict_terms and variance <= 1e-10 * mean * mean):
        return False
    shift = mean if prior.centred else ZERO
    scale = np.float32((variance + prior.scale_floor) ** -prior.scale_power)
    _standardise(column, shift, scale)
    state.shift_scale[block, slot, 0], state.shift_scale[block, slot, 1] = shift, scale
    state.term_id[block, slot] = -1
    return True


@compiled
def build_columns(rows: Rows, prior: Prior, state: State) -> bool:
    """`build_column` for every term. False if the prior excludes any."""
    allowed = True
    for block in range(len(state.size)):
        for slot in range(1, state.size[block]):
            allowed &= build_column(rows, prior, state, block, slot)
    return allowed


@compiled
def restore_columns(x: np.ndarray, state: State) -> None:
    """Computes every column again, to the last bit, by its stored shift and scale."""
    for block in range(len(state.size)):
        for slot in range(1, state.size[block]):
            column, both = state.columns[block, slot], state.shift_scale[block, slot]
            raw_column(state.factors[block, slot], x, column)
            _standardise(column, np.float32(both[0]), np.float32(both[1]))


@inner
def _standardise(column: np.ndarray, shift: Any, scale: Any) -> None:
    for i in range(len(column)):
        column[i] = (column[i] - shift) * scale
