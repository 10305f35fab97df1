"""Format 2: what it adds to format 1, whose rules hold here too."""

from rung.modelfile import format_1 as earlier
from rung.modelfile.codecs import COUNT, NUMBER, TRUTH, Coded, OneOf, Record, TupleOf
from rung.modelfile.format_1 import MATRIX, VECTOR
from rung.models.gp.posterior import UnsureCutsPosterior
from rung.models.linear.posterior import LinearPosterior
from rung.models.prepared.posterior import PooledInput, PooledPosterior, UnseenLevels

# fmt: off

COLUMN = earlier.COLUMN.with_fields({"ordered": TRUTH, "complete": TRUTH})
SCHEMA = earlier.SCHEMA.with_fields({"columns": TupleOf(COLUMN)})
ORIGIN = earlier.ORIGIN.with_fields({
    "weighting": Coded({"none": None, "counts": "counts", "sampling": "sampling"}),
    "n_rows": COUNT, "n_groups": COUNT,
})

# Format 1's linear record stays, for a model of that format that is saved again.
POSTERIOR: OneOf = OneOf(lambda: (
    earlier.LINEAR, earlier.GP, earlier.SVM, earlier.MARS, earlier.TREE, earlier.NEIGHBOURS,
    LINEAR, GP, STACK, POOLED, UNSEEN,
))
LINEAR: Record = Record("CheckedLinearPosterior", LinearPosterior, {
    **earlier.LINEAR.fields, "prior_scale": NUMBER, "sampled": MATRIX,
})
GP: Record = Record("UnsureCutsGPPosterior", UnsureCutsPosterior, {
    **earlier.GP.fields, "cut_root": MATRIX,
})
STACK: Record = earlier.STACK.with_fields({"members": TupleOf(POSTERIOR)})
_POOLED_INPUT = Record("PooledInput", PooledInput, {
    "source": COUNT, "effect": MATRIX, "sd": MATRIX,
})
POOLED: Record = Record("PooledPosterior", PooledPosterior, {
    "inner": POSTERIOR, "inputs": TupleOf(_POOLED_INPUT), "n_inputs": COUNT, "n_classes": COUNT,
})
UNSEEN: Record = Record("UnseenLevels", UnseenLevels, {"inner": POSTERIOR, "class_weight": VECTOR})

CONTENT = earlier.CONTENT.with_fields({
    "schema": SCHEMA, "origin": ORIGIN, "posterior": POSTERIOR,
})
