"""Format 7: monotone models, and the reference for reasons, sets and drift.

Format 1's rules hold.
"""

import numpy as np

from rung.core.reference import Reference
from rung.core.sets import ConformalScores
from rung.core.stability import Bins, Profile
from rung.modelfile import format_3
from rung.modelfile import format_6 as earlier
from rung.modelfile.codecs import NUMBER, TEXT_OR_NONE, Array, Maybe, OneOf, Record
from rung.modelfile.format_1 import MATRIX, VECTOR
from rung.models.prepared.posterior import MonotonePooledPosterior

# fmt: off

ORIGIN = format_3.ORIGIN.with_fields({"time": TEXT_OR_NONE})

PROFILE = Record("Profile", Profile, {
    "bins": Record("Bins", Bins, {"edges": MATRIX, "of_categories": Array(np.bool_, 1)}),
    "shares": MATRIX, "lone": MATRIX, "predicted": VECTOR, "n_cases": NUMBER, "design": VECTOR,
})
_LEFT_OUT = Record("LeftOutScores", ConformalScores, {
    "proba": VECTOR, "below": VECTOR, "n_units": NUMBER,
})
REFERENCE = Record("Reference", Reference, {
    "background": MATRIX, "profile": PROFILE, "left_out": Maybe(_LEFT_OUT),
}, renamed={"left_out": "conformal"})

MONOTONE_POOLED = Record("MonotonePooledPosterior", MonotonePooledPosterior, earlier.POOLED.fields)
_POSTERIOR: OneOf = OneOf(lambda: (*earlier.POSTERIOR.records(), MONOTONE_POOLED, UNSEEN))
UNSEEN: Record = earlier.UNSEEN.with_fields({"inner": _POSTERIOR})

CONTENT = earlier.CONTENT.with_fields({
    "origin": ORIGIN, "posterior": _POSTERIOR, "reference": Maybe(REFERENCE),
})
