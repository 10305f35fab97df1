"""Format 8: more of the profile for drift, a regression's fillers, ties and prior of cut points,
and a linear model's unshrunk coefficients.

Format 1's rules hold.
"""

import numpy as np

from rung.modelfile import format_2, format_4, format_6
from rung.modelfile import format_7 as earlier
from rung.modelfile.codecs import COUNT, NUMBER, Array, Maybe, OneOf, Record, TupleOf
from rung.modelfile.format_1 import MATRIX, VECTOR
from rung.models.linear.coefficients import Unshrunk
from rung.models.regression.posterior import Filler

# fmt: off

PROFILE = earlier.PROFILE.with_fields({
    "category_counts": Maybe(TupleOf(VECTOR)), "rate_variances": Maybe(VECTOR),
    "predicted_left_out": Maybe(VECTOR),
})
REFERENCE = earlier.REFERENCE.with_fields({"profile": PROFILE})

FILLER = Record("Filler", Filler, {
    "source": COUNT, "values": VECTOR, "shares": VECTOR, "predictors": TupleOf(format_4.VARIABLE),
    "weights": MATRIX, "grouping": COUNT, "of_groups": VECTOR,
})
REGRESSION = format_4.REGRESSION.with_fields({
    "terms": format_4.TERMS.with_fields({"ties": TupleOf(format_4.DESIGN)}),
    "fillers": TupleOf(FILLER), "prior_cases": Maybe(NUMBER),
})
_UNSHRUNK = Maybe(Record("Unshrunk", Unshrunk, {
    "mean": MATRIX, "covariance": Array(np.float64, 3),
}))
LINEAR = format_2.LINEAR.with_fields({"unshrunk": _UNSHRUNK})
MULTINOMIAL = format_6.MULTINOMIAL.with_fields({"unshrunk": _UNSHRUNK})

# Of two records with one name, the later counts.
INNER: OneOf = OneOf(lambda: (
    *format_6.INNER.records(), LINEAR, MULTINOMIAL, STACK, POOLED,
    earlier.UNSEEN.with_fields({"inner": INNER}),
))
STACK: Record = format_6.STACK.with_fields({"members": TupleOf(INNER)})
POOLED: Record = format_6.POOLED.with_fields({"inner": INNER})
POSTERIOR: OneOf = OneOf(lambda: (
    *INNER.records(), earlier.MONOTONE_POOLED.with_fields({"inner": INNER}), REGRESSION, UNSEEN,
))
UNSEEN: Record = earlier.UNSEEN.with_fields({"inner": POSTERIOR})

CONTENT = earlier.CONTENT.with_fields({"posterior": POSTERIOR, "reference": Maybe(REFERENCE)})
