"""Format 1: every stored name and code, and what it is today.

Released files hold these names and codes, so nothing that is stored may change. When the code
changes, change what they map to: a constructor, `renamed`, or the meaning of a code.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rung.core import features, links
from rung.core.diagnostics import Diagnostics
from rung.core.links import LOGIT_CODE, PROBIT_CODE
from rung.core.parts import MemberScore
from rung.core.posterior import Posterior
from rung.core.soundness import POSITIVE, check_array, check_range, require
from rung.fitted import Fitted
from rung.modelfile.archive import Archive, Arrays
from rung.modelfile.codecs import (
    COUNT,
    NUMBER,
    RECIPE,
    TEXT,
    TEXT_OR_NONE,
    TRUTH,
    Array,
    Codec,
    Coded,
    DictOf,
    OneOf,
    Record,
    Scalar,
    TupleOf,
    Verbatim,
    marked,
)
from rung.models.gp.posterior import GPPosterior
from rung.models.linear.posterior import SharedSpreadPosterior
from rung.models.mars import state
from rung.models.mars.inputs import Category, Number
from rung.models.mars.posterior import Draws, MarsPosterior
from rung.models.stack.posterior import NeighbourPosterior, StackPosterior
from rung.models.svm.posterior import SVMPredictor
from rung.models.tree.posterior import (
    BinaryPosterior,
    GaussianWeights,
    LinearBasis,
    RadialBasis,
    RawInputs,
    SampledWeights,
    TreePosterior,
)
from rung.tables.labels import Labels
from rung.tables.origin import Fingerprint, Origin, RowHashes, without_places
from rung.tables.schema import Column, Schema
from rung.tables.written import Written

# Codes

_LINKS = Coded({"logit": links.LOGIT, "probit": links.PROBIT, "cloglog": links.CLOGLOG})
_COLUMN_KINDS = Coded({kind: kind for kind in ("number", "date", "category", "empty")})
_WRITTEN = Coded(
    {
        "": Written(),
        "percent": Written(unit="percent"),
        "day-first": Written(dates="day-first"),
        "month-first": Written(dates="month-first"),
    }
)
_FAMILIES = Coded({0: state.SOFTMAX, 1: LOGIT_CODE, 2: PROBIT_CODE})
# From 0 up, a feature's level is a category, and a factor's degree is a power. Only format 2 and
# later write the level -3.
_FEATURE_LEVELS = {-1: features.NUMBER, -2: features.MISSING, -3: features.STEP}
_DEGREES = {-1: state.STRAIGHT}
_FACTOR_KINDS = {
    0: state.UNUSED,
    1: state.ABOVE,
    2: state.BELOW,
    3: state.KNOWN,
    4: state.LEVEL,
    5: state.SUBSET,
}
# A subset has 48 bits, of which the last stands for all later categories.
FACTOR = np.dtype(
    [
        ("subset", "<i8"),
        ("input", "<i4"),
        ("position", "<i4"),
        ("knot", "<f4"),
        ("if_missing", "<f4"),
        ("kind", "<i4"),
        ("degree", "<i4"),
    ]
)


def _recoded(values: np.ndarray, codes: Mapping[int, int], backwards: bool) -> np.ndarray:
    out = values.copy()
    for stored, present in codes.items():
        out[values == (present if backwards else stored)] = stored if backwards else present
    return out


def _copied_factors(factors: np.ndarray, dtype: np.dtype[Any], backwards: bool) -> np.ndarray:
    out = np.zeros(factors.shape, dtype)
    for name in ("subset", "input", "position", "knot", "if_missing"):
        out[name] = factors[name]
    out["kind"] = _recoded(factors["kind"], _FACTOR_KINDS, backwards)
    out["degree"] = _recoded(factors["degree"], _DEGREES, backwards)
    return out


def stored_factors(factors: np.ndarray) -> np.ndarray:
    return _copied_factors(factors, FACTOR, backwards=True)


def read_factors(factors: np.ndarray) -> np.ndarray:
    require(np.isin(factors["kind"], list(_FACTOR_KINDS)).all(), "a factor is of no known kind")
    return _copied_factors(factors, state.FACTOR, backwards=False)


class _Trace(Codec):
    """An array of numbers, whose type and axes depend on what it is the trace of."""

    def write(self, value: np.ndarray, arrays: Arrays) -> Any:
        return {"array": arrays.add(value)}

    def read(self, entry: Any, file: Archive, where: str) -> np.ndarray:
        trace = file.array(marked(entry, "array", str, where))
        require(trace.dtype.kind in "if", f"{where} has the wrong type")
        return trace


class _Content(Record):
    """The outermost entry. It is a dictionary, and not marked as a record."""

    def write(self, value: Any, arrays: Arrays) -> Any:
        return DictOf(TEXT, Verbatim()).write(self.write_fields(value, arrays), arrays)

    def read(self, entry: Any, file: Archive, where: str) -> Any:
        return self.read_fields(DictOf(TEXT, Verbatim()).read(entry, file, where), file, where)


def _origin(marks: np.ndarray, counts: np.ndarray, command: str, **others: Any) -> Origin:
    """Up to format 8, a file has its rows' hashes, and its command with any folders."""
    require(len(marks) > 0, "there are no hashes of training rows")
    require((marks[1:] > marks[:-1]).all(), "the rows' hashes are out of order")
    check_array("the weights of the training rows", counts, marks.shape, 0)
    check_range("the weight of all training rows", counts.sum(dtype=float), POSITIVE)
    rows = RowHashes(marks, counts.astype(float))
    command = without_places(command)
    return Origin(fingerprint=Fingerprint.of(rows), hashes=rows, command=command, **others)


VECTOR = Array("f8", 1)
MATRIX = Array("f8", 2)
_RANGE = TupleOf(NUMBER, length=2)
_FIGURES = DictOf(TEXT, NUMBER)
_LEVELS = Array(
    "i8",
    1,
    to_stored=lambda levels: _recoded(levels, _FEATURE_LEVELS, backwards=True),
    from_stored=lambda levels: _recoded(levels, _FEATURE_LEVELS, backwards=False),
)
_FACTORS = Array(FACTOR, 2, to_stored=stored_factors, from_stored=read_factors)


# Records
def _stack(
    scores: tuple[MemberScore, ...], members: tuple[Posterior, ...], source: np.ndarray
) -> StackPosterior:
    """Until format 11, each draw came wholly from one member, its `source`."""
    check_range("the member of a draw", source, 0, len(members) - 1)
    return StackPosterior(scores, members, 1.0 * (source[..., None] == np.arange(len(members))))


# fmt: off

COLUMN = Record("Column", Column, {
    "name": TEXT, "kind": _COLUMN_KINDS, "categories": TupleOf(TEXT), "span": _RANGE,
    "written": _WRITTEN,
})
SCHEMA = Record("Schema", Schema, {"columns": TupleOf(COLUMN), "named": TRUTH})
LABELS = Record("Labels", Labels, {
    "values": TupleOf(Scalar("text or a number", (str, int, float, bool))),
    "seen": TupleOf(TRUTH), "ordered": TRUTH,
})
ORIGIN = Record("Origin", _origin, {
    "target": TEXT_OR_NONE, "weight": TEXT_OR_NONE, "class_weight": VECTOR,
    "marks": Array("u4", 1), "counts": Array("f4", 1), "repeats": NUMBER,
    "notices": TupleOf(TEXT), "group": TEXT_OR_NONE, "command": TEXT,
})
_DIAGNOSTICS = Record("Diagnostics", Diagnostics, {
    "converged": TRUTH, "verdict": TEXT, "notes": TupleOf(TEXT),
    "rhat": _FIGURES, "ess": _FIGURES, "acceptance": _FIGURES, "traces": DictOf(TEXT, _Trace()),
    "n_warmup": COUNT, "n_sweeps": COUNT, "interrupted": TRUTH,
})
_FEATURES = Record("Features", features.Features, {
    "source": Array("i8", 1), "level": _LEVELS,
    "centre": VECTOR, "scale": VECTOR, "low": VECTOR, "high": VECTOR,
})
_POSTERIOR: Codec = OneOf(lambda: (LINEAR, GP, SVM, MARS, TREE, NEIGHBOURS, STACK))

LINEAR: Record = Record("LinearPosterior", SharedSpreadPosterior, {
    "features": _FEATURES, "link": _LINKS, "mean": VECTOR, "root": MATRIX, "seed": COUNT,
})
GP: Record = Record("GPPosterior", GPPosterior, {
    "features": _FEATURES, "scale": VECTOR, "amplitude": NUMBER, "cuts": VECTOR,
    "points": MATRIX, "whiten": MATRIX, "mean": VECTOR, "root": MATRIX,
    "log_evidence": NUMBER, "seed": COUNT,
})
SVM: Record = Record("SVMPredictor", SVMPredictor, {
    "features": _FEATURES, "support": MATRIX, "coef": VECTOR, "gamma": NUMBER, "cost": NUMBER,
    "thresholds": VECTOR, "cuts": VECTOR, "slope": NUMBER,
})

_MARS_INPUTS = (
    Record("Number", Number, {
        "source": COUNT, "centre": NUMBER, "scale": NUMBER, "bounds": _RANGE, "fill": NUMBER,
        "ranks": MATRIX,
    }),
    Record("Category", Category, {"source": COUNT, "recode": VECTOR, "shares": VECTOR}),
)
DRAWS = Record("Draws", Draws, {
    "factors": _FACTORS, "term": Array("i4", 1), "coef": Array("f4", 2), "count": Array("i4", 2),
    "intercept": MATRIX, "cuts": MATRIX, "trace": MATRIX,
})
MARS: Record = Record("MarsPosterior", MarsPosterior, {
    "inputs": TupleOf(OneOf(lambda: _MARS_INPUTS)), "stored": DRAWS, "family": _FAMILIES,
    "n_classes": COUNT, "n_chains": COUNT,
})

RADIAL = Record("RadialBasis", RadialBasis, {
    "features": _FEATURES, "centres": MATRIX, "width": NUMBER,
})
BASES = (
    Record("LinearBasis", LinearBasis, {"features": _FEATURES}), RADIAL,
    Record("RawInputs", RawInputs, {}),
)
GATES = (
    Record("GaussianGate", GaussianWeights, {"mean": VECTOR, "root": MATRIX, "seed": COUNT}),
    Record("SampledGate", SampledWeights, {"weights": MATRIX}),
)
MODEL_GATE = Record("ModelGate", BinaryPosterior, {"model": _POSTERIOR, "n_tree_draws": COUNT},
                    renamed={"model": "posterior"})
TREE: Record = Record("TreePosterior", TreePosterior, {
    "basis": OneOf(lambda: BASES), "gates": TupleOf(OneOf(lambda: (*GATES, MODEL_GATE))),
    "nodes": Array("i8", 2), "share": VECTOR, "holds": Array(bool, 3), "log_evidence": NUMBER,
})

NEIGHBOURS: Record = Record("NeighbourPosterior", NeighbourPosterior, {
    "features": _FEATURES, "points": MATRIX, "votes": MATRIX, "width": NUMBER, "power": NUMBER,
    "prior": VECTOR, "seed": COUNT,
})
_STANDING = Record("Standing", MemberScore, {
    "name": TEXT, "weight": NUMBER, "log_loss": NUMBER, "log_loss_se": NUMBER, "method": TEXT,
    "converged": TRUTH,
})
STACK: Record = Record("StackPosterior", _stack, {
    "standings": TupleOf(_STANDING), "members": TupleOf(_POSTERIOR), "source": Array("i8", 2),
}, renamed={"standings": "scores"})

CONTENT = _Content("content", Fitted, {
    "recipe": RECIPE, "schema": SCHEMA, "labels": LABELS, "origin": ORIGIN,
    "posterior": _POSTERIOR, "diagnostics": _DIAGNOSTICS,
})
