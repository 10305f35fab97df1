"""Format 11: the spread between groups, and a stack whose draws blend those of its members.

A regression may also have a grouping without inputs or keys. Format 1's rules hold.
"""

import numpy as np

from rung.modelfile import format_1, format_7, format_8, format_9
from rung.modelfile import format_10 as earlier
from rung.modelfile.codecs import TRUTH, Array, Maybe, OneOf, Record, TupleOf
from rung.modelfile.format_1 import MATRIX, VECTOR
from rung.models.stack.posterior import StackPosterior

# fmt: off

ORIGIN = earlier.ORIGIN.with_fields({"groups_are_modelled": TRUTH})

_GROUP_SD = {"group_sd": VECTOR}
LINEAR = format_8.LINEAR.with_fields(_GROUP_SD)
MULTINOMIAL = format_8.MULTINOMIAL.with_fields(_GROUP_SD)
MARS = format_9.MARS.with_fields({"stored": format_9.DRAWS.with_fields(_GROUP_SD)})

# Of two records with one name, the later counts.
INNER: OneOf = OneOf(lambda: (
    *format_9.INNER.records(), LINEAR, MULTINOMIAL, MARS, TREE, STACK, POOLED,
    format_8.UNSEEN.with_fields({"inner": INNER}),
))
_GATES = (
    *format_9.GATES, format_1.MODEL_GATE.with_fields({"model": INNER}),
    format_1.GATES[0].with_fields({"shared": Maybe(MATRIX)}),
)
TREE: Record = format_9.TREE.with_fields({"gates": TupleOf(OneOf(lambda: _GATES))})
STACK: Record = Record("StackPosterior", StackPosterior, {
    "standings": format_1.STACK.fields["standings"], "members": TupleOf(INNER),
    "blend": Array(np.float64, 3),
}, renamed={"standings": "scores"})
POOLED: Record = format_9.POOLED.with_fields({"inner": INNER})
POSTERIOR: OneOf = OneOf(lambda: (
    *INNER.records(), format_7.MONOTONE_POOLED.with_fields({"inner": INNER}), format_8.REGRESSION,
    UNSEEN,
))
UNSEEN: Record = format_9.UNSEEN.with_fields({"inner": POSTERIOR})

CONTENT = earlier.CONTENT.with_fields({"origin": ORIGIN, "posterior": POSTERIOR})
