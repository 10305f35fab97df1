"""Format 8: more of the training rows' profile, for drift. Format 1's rules hold."""

from rung.modelfile import format_7 as earlier
from rung.modelfile.codecs import Maybe, TupleOf
from rung.modelfile.format_1 import VECTOR

# fmt: off

PROFILE = earlier.PROFILE.with_fields({
    "category_counts": Maybe(TupleOf(VECTOR)), "rate_variances": Maybe(VECTOR),
    "predicted_left_out": Maybe(VECTOR),
})
REFERENCE = earlier.REFERENCE.with_fields({"profile": PROFILE})

CONTENT = earlier.CONTENT.with_fields({"reference": Maybe(REFERENCE)})
