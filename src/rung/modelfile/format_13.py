"""Format 13: a study's stated priors, strata, ranges and continuous outcome, and its new terms.

Format 1's rules hold.
"""

import numpy as np

from rung.modelfile import format_1, format_4, format_8, format_11
from rung.modelfile import format_12 as earlier
from rung.modelfile.codecs import (
    COUNT,
    NUMBER,
    TEXT,
    TEXT_OR_NONE,
    TRUTH,
    Array,
    Maybe,
    OneOf,
    Record,
    TupleOf,
)
from rung.modelfile.format_1 import MATRIX, VECTOR
from rung.modelfile.format_3 import words
from rung.models.regression.continuous import Continuum
from rung.models.regression.posterior import StatedPrior, SurveyDesign

# fmt: off

_STEP = format_4.STEP.with_fields({"operation": words(
    "add", "multiply", "power", "log", "exp", "abs", "above", "below", "equal",
)})
_VARIABLES = TupleOf(format_4.VARIABLE.with_fields({
    "steps": TupleOf(_STEP),
    "basis": words("powers", "natural", "bspline", "levels", "missing", "offset", "ordered"),
}))
_DESIGN = format_4.DESIGN.with_fields({"variables": _VARIABLES})
REGRESSION = format_8.REGRESSION.with_fields({
    "terms": format_4.TERMS.with_fields({
        "effects": _DESIGN, "nominal": _DESIGN, "scale": _DESIGN, "ties": TupleOf(_DESIGN),
        "groupings": TupleOf(format_4.GROUPING.with_fields({"design": _DESIGN})),
    }),
    "fillers": TupleOf(format_8.FILLER.with_fields({"predictors": _VARIABLES})),
    "priors": TupleOf(Record("StatedPrior", StatedPrior, {
        "term": TEXT, "mean": NUMBER, "sd": NUMBER,
    })),
    "continuum": Maybe(Record("Continuum", Continuum, {
        "knots": Array(np.float64, 3), "means": MATRIX, "places": VECTOR, "values": MATRIX,
        "n_levels": COUNT, "is_open": TupleOf(TRUTH, 2),
    })),
    "survey": Maybe(Record("SurveyDesign", SurveyDesign, {
        "n_strata": COUNT, "n_units": COUNT, "n_lonely": COUNT,
    })),
})

# Of two records with one name, the later counts.
POSTERIOR: OneOf = OneOf(lambda: (
    *format_11.POSTERIOR.records(), REGRESSION, format_11.UNSEEN.with_fields({"inner": POSTERIOR}),
    earlier.RECALIBRATED.with_fields({"inner": POSTERIOR}),
))

LABELS = format_1.LABELS.with_fields({"continuous": TRUTH})
ORIGIN = earlier.ORIGIN.with_fields({
    "strata": TEXT_OR_NONE, "upper": TEXT_OR_NONE, "n_in_ranges": NUMBER,
})
CONTENT = earlier.CONTENT.with_fields({"labels": LABELS, "origin": ORIGIN, "posterior": POSTERIOR})
