"""Format 9: a fingerprint in place of the rows' hashes, rare categories, whether a kernel rests on
rows, gates that ignore the inputs, and trees and terms that take less room.

Format 1's rules hold.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rung.core.soundness import check_range, require
from rung.modelfile import format_1, format_2, format_4, format_5, format_6, format_7
from rung.modelfile import format_8 as earlier
from rung.modelfile.archive import Archive, Arrays
from rung.modelfile.codecs import COUNT, NUMBER, TRUTH, Array, OneOf, Record, TupleOf
from rung.models.committees.trees import LEAF, Trees
from rung.models.tree.posterior import BlindGate
from rung.tables.origin import Fingerprint, Origin


def _narrowed(whole: np.ndarray) -> np.ndarray:
    return whole.astype(np.min_scalar_type(-1 - int(np.abs(whole).max(initial=0))))


def _halved(singles: np.ndarray) -> np.ndarray:
    """In half precision, if that loses nothing."""
    with np.errstate(over="ignore"):
        halves = singles.astype(np.float16)
    return halves if np.array_equal(halves, singles) else singles


class _PackedFactors(format_5.FactorsByField):
    """Each distinct knot is stored once, in `knots`, and a factor has its `place` among them."""

    def packed(self, parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        parts["knots"], parts["place"] = np.unique(parts.pop("knot"), return_inverse=True)
        return parts | {name: _narrowed(parts[name]) for name in ("place", "input", "degree")}

    def unpacked(self, parts: dict[str, Any], file: Archive, where: str) -> dict[str, np.ndarray]:
        require({"knots", "place"} <= set(parts), f"{where} lacks its knots")
        knots = Array(np.float32, 1).read(parts.pop("knots"), file, f"{where}.knots")
        place = Array(np.int64, 1).read(parts.pop("place"), file, f"{where}.place")
        check_range("a knot's place", place, 0, len(knots) - 1)
        return super().unpacked(parts, file, where) | {"knot": knots[place]}


class _PackedTrees(Record):
    """`right` is stored as steps from each node, and `first` as steps from the entry before."""

    def write_fields(self, value: Trees, arrays: Arrays) -> dict[str, Any]:
        right = (value.right - np.arange(len(value.right))) * (value.feature != LEAF)
        steps = replace(value, right=right, first=np.diff(value.first, prepend=0))
        return super().write_fields(steps, arrays)

    def read_fields(self, entries: Any, file: Archive, where: str) -> Trees:
        steps: Trees = super().read_fields(entries, file, where)
        require(steps.right.shape == steps.feature.shape, f"{where} lacks some children")
        right = (steps.right + np.arange(len(steps.right), dtype=np.int32)) * (
            steps.feature != LEAF
        )
        return replace(steps, right=right, first=np.cumsum(steps.first, dtype=np.int32))


# fmt: off

COLUMN = format_4.COLUMN.with_fields({"rare": NUMBER, "left_out": TRUTH, "names_groups": TRUTH})
SCHEMA = format_4.SCHEMA.with_fields({"columns": TupleOf(COLUMN), "screened": TRUTH})
_HASHES = ("marks", "counts")
ORIGIN = Record("Origin", Origin, {
    **{name: each for name, each in format_7.ORIGIN.fields.items() if name not in _HASHES},
    "fingerprint": Record("Fingerprint", Fingerprint, {
        "digest": COUNT, "sums": Array(np.int8, 1), "ceiling": COUNT,
    }),
})

_AT_ROWS = {"at_rows": TRUTH}
_KERNELS = [
    each.with_fields(_AT_ROWS) for each in (format_1.GP, format_2.GP, format_1.SVM, format_6.KERNEL)
]
_WHOLE = Array(np.int32, 1, to_stored=_narrowed)
_TREES = TupleOf(_PackedTrees("Trees", Trees, {
    "roots": _WHOLE, "feature": _WHOLE, "threshold": Array(np.float32, 1), "right": _WHOLE,
    "first": _WHOLE, "label": _WHOLE, "value": Array(np.float32, 1, to_stored=_halved),
}))
BOOSTED = format_6.BOOSTED.with_fields({"trees": _TREES})
FOREST = format_6.FOREST.with_fields({"trees": _TREES, **_AT_ROWS})
DRAWS = format_5.DRAWS.with_fields({
    "factors": _PackedFactors(), "coef": Array(np.float32, 2, to_stored=_halved),
})
MARS = format_5.MARS.with_fields({"stored": DRAWS})
_BASES = (*format_1.BASES, format_1.RADIAL.with_fields(_AT_ROWS))

# Of two records with one name, the later counts.
INNER: OneOf = OneOf(lambda: (
    *earlier.INNER.records(), *_KERNELS, BOOSTED, FOREST, MARS, TREE, STACK, POOLED,
    earlier.UNSEEN.with_fields({"inner": INNER}),
))
GATES = (
    *format_1.GATES, format_1.MODEL_GATE.with_fields({"model": INNER}),
    Record("BlindGate", BlindGate, {"sides": format_1.VECTOR, "seed": COUNT}),
)
TREE: Record = format_5.TREE.with_fields({
    "basis": OneOf(lambda: _BASES), "gates": TupleOf(OneOf(lambda: GATES)),
})
STACK: Record = earlier.STACK.with_fields({"members": TupleOf(INNER)})
POOLED: Record = earlier.POOLED.with_fields({"inner": INNER})
POSTERIOR: OneOf = OneOf(lambda: (
    *INNER.records(), format_7.MONOTONE_POOLED.with_fields({"inner": INNER}), earlier.REGRESSION,
    UNSEEN,
))
UNSEEN: Record = earlier.UNSEEN.with_fields({"inner": POSTERIOR})

CONTENT = earlier.CONTENT.with_fields({"schema": SCHEMA, "origin": ORIGIN, "posterior": POSTERIOR})
