"""Format 8: more of the profile for drift, and a regression's fillers and ties.

Format 1's rules hold.
"""

from rung.modelfile import format_4
from rung.modelfile import format_7 as earlier
from rung.modelfile.codecs import COUNT, Maybe, OneOf, Record, TupleOf
from rung.modelfile.format_1 import MATRIX, VECTOR
from rung.models.regression.filling import Filler

# fmt: off

PROFILE = earlier.PROFILE.with_fields({
    "category_counts": Maybe(TupleOf(VECTOR)), "rate_variances": Maybe(VECTOR),
    "predicted_left_out": Maybe(VECTOR),
})
REFERENCE = earlier.REFERENCE.with_fields({"profile": PROFILE})

_FILLER = Record("Filler", Filler, {
    "source": COUNT, "values": VECTOR, "shares": VECTOR, "predictors": TupleOf(format_4.VARIABLE),
    "weights": MATRIX, "grouping": COUNT, "of_groups": VECTOR,
})
REGRESSION = format_4.REGRESSION.with_fields({
    "terms": format_4.TERMS.with_fields({"ties": TupleOf(format_4.DESIGN)}),
    "fillers": TupleOf(_FILLER),
})
POSTERIOR: OneOf = OneOf(lambda: (*earlier.POSTERIOR.records(), REGRESSION, UNSEEN))
UNSEEN: Record = earlier.UNSEEN.with_fields({"inner": POSTERIOR})

CONTENT = earlier.CONTENT.with_fields({"posterior": POSTERIOR, "reference": Maybe(REFERENCE)})
