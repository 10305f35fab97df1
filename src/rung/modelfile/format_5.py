"""Format 5: MARS with label noise, and its terms stored by field. The rules of format 1 hold."""

from typing import Any

import numpy as np

from rung.core.soundness import require
from rung.modelfile import format_1, format_2
from rung.modelfile import format_4 as earlier
from rung.modelfile.archive import Archive, Arrays
from rung.modelfile.codecs import TEXT, Array, Codec, DictOf, OneOf, Record, TupleOf, Verbatim
from rung.modelfile.format_1 import FACTOR, VECTOR, read_factors, stored_factors

_FIELDS = ("subset", "input", "knot", "if_missing", "degree")


class FactorsByField(Codec):
    """The kinds as (term, factor), and each of `_FIELDS` as a vector over the factors in use.

    Like values then stand together, and compress well. Only a running chain needs the position.
    """

    def write(self, value: np.ndarray, arrays: Arrays) -> Any:
        factors = stored_factors(value)
        kinds = factors["kind"].astype(np.int8)
        parts = {"kind": kinds} | {name: factors[name][kinds != 0] for name in _FIELDS}
        stored = self.packed(parts).items()
        return {"dict": [[name, {"array": arrays.add(part)}] for name, part in stored]}

    def packed(self, parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return parts

    def unpacked(self, parts: dict[str, Any], file: Archive, where: str) -> dict[str, np.ndarray]:
        """From the header's entries to an array for each field."""
        require(set(parts) <= {"kind", *_FIELDS}, f"{where} has a field that no factor has")
        return {
            name: (Array("i1", 2) if name == "kind" else Array(FACTOR[name], 1)).read(
                entry, file, f"{where}.{name}"
            )
            for name, entry in parts.items()
        }

    def read(self, entry: Any, file: Archive, where: str) -> np.ndarray:
        parts = self.unpacked(DictOf(TEXT, Verbatim()).read(entry, file, where), file, where)
        require(set(parts) == {"kind", *_FIELDS}, f"{where} does not have the fields of a factor")
        kinds = parts["kind"]
        factors = np.zeros(kinds.shape, FACTOR)
        factors["kind"] = kinds
        for name in _FIELDS:
            fits = len(parts[name]) == np.count_nonzero(kinds)
            require(fits, f"{where}.{name} has the wrong length")
            factors[name][kinds != 0] = parts[name]
        return read_factors(factors)


# fmt: off

DRAWS = format_1.DRAWS.with_fields({"factors": FactorsByField(), "noise": VECTOR})
MARS = format_1.MARS.with_fields({"stored": DRAWS, "noise_shares": VECTOR})

# All else is as before, but that whatever can hold a MARS model holds this one.
_INNER: OneOf = OneOf(lambda: (
    format_1.LINEAR, format_1.GP, format_1.SVM, format_1.NEIGHBOURS, format_2.LINEAR, format_2.GP,
    MARS, TREE, STACK, POOLED, format_2.UNSEEN.with_fields({"inner": _INNER}),
))
_GATES = (*format_1.GATES, format_1.MODEL_GATE.with_fields({"model": _INNER}))
TREE: Record = format_1.TREE.with_fields({"gates": TupleOf(OneOf(lambda: _GATES))})
STACK: Record = format_2.STACK.with_fields({"members": TupleOf(_INNER)})
POOLED: Record = format_2.POOLED.with_fields({"inner": _INNER})
_POSTERIOR: OneOf = OneOf(lambda: (*_INNER.records(), earlier.REGRESSION, UNSEEN))
UNSEEN: Record = earlier.UNSEEN.with_fields({"inner": _POSTERIOR})

CONTENT = earlier.CONTENT.with_fields({"posterior": _POSTERIOR})
