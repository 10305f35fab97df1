"""Format 4: the regression for studies. The rules of format 1 hold here too."""

import numpy as np

from rung.modelfile import format_1, format_2
from rung.modelfile import format_3 as earlier
from rung.modelfile.codecs import (
    COUNT,
    NUMBER,
    TEXT,
    TRUTH,
    Array,
    Codec,
    OneOf,
    Record,
    TupleOf,
)
from rung.modelfile.format_1 import MATRIX, VECTOR
from rung.modelfile.format_3 import words
from rung.models.regression.design import Design, Step, Variable
from rung.models.regression.posterior import (
    GroupDraws,
    Grouping,
    RegressionPosterior,
    RegressionTerms,
)

# fmt: off

COLUMN = earlier.COLUMN.with_fields({"grouping": TRUTH})
SCHEMA = earlier.SCHEMA.with_fields({"columns": TupleOf(COLUMN)})

STEP = Record("Step", Step, {
    "operation": words("add", "multiply", "power", "log", "exp", "abs"), "constant": NUMBER,
})
VARIABLE = Record("Variable", Variable, {
    "name": TEXT, "source": COUNT, "steps": TupleOf(STEP),
    "basis": words("powers", "natural", "bspline", "levels", "missing"),
    "points": VECTOR, "fill": VECTOR,
})
DESIGN = Record("Design", Design, {
    "variables": TupleOf(VARIABLE), "factors": Array(np.int64, 2), "names": TupleOf(TEXT),
    "centre": VECTOR, "transform": MATRIX,
})
GROUPING = Record("Grouping", Grouping, {
    "name": TEXT, "sources": TupleOf(COUNT), "keys": MATRIX, "design": DESIGN,
})
TERMS = Record("Terms", RegressionTerms, {
    "effects": DESIGN, "nominal": DESIGN, "scale": DESIGN, "groupings": TupleOf(GROUPING),
})
_GROUP_DRAWS = Record("GroupDraws", GroupDraws, {
    "root": Array(np.float64, 4), "effects": Array(np.float32, 3),
})
REGRESSION = Record("RegressionPosterior", RegressionPosterior, {
    "link": format_1.LINEAR.fields["link"], "terms": TERMS, "seen": Array(np.bool_, 1),
    "cuts": Array(np.float64, 3), "slopes": Array(np.float64, 3), "groups": TupleOf(_GROUP_DRAWS),
    "kept": Array(np.int64, 1), "prior_scale": NUMBER,
})

# A regression stands alone, or inside the wrapper for unseen levels.
_POSTERIOR: Codec = OneOf(lambda: (*format_2.POSTERIOR.records(), REGRESSION, UNSEEN))
UNSEEN: Record = format_2.UNSEEN.with_fields({"inner": _POSTERIOR})

CONTENT = earlier.CONTENT.with_fields({"schema": SCHEMA, "posterior": _POSTERIOR})
