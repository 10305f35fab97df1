"""Format 6: the models of unordered labels, and committees. The rules of format 1 hold."""

import numpy as np

from rung.modelfile import format_1, format_2, format_4
from rung.modelfile import format_5 as earlier
from rung.modelfile.codecs import COUNT, NUMBER, TRUTH, Array, OneOf, Record, TupleOf
from rung.modelfile.format_1 import MATRIX, VECTOR
from rung.models.committees.kernel import KernelPosterior
from rung.models.committees.trees import BoostedPosterior, ForestPosterior, Trees
from rung.models.linear.multinomial import MultinomialPosterior

# fmt: off

_FEATURES = format_1.LINEAR.fields["features"]
MULTINOMIAL = Record("MultinomialPosterior", MultinomialPosterior, {
    "features": _FEATURES, "mean": VECTOR, "root": MATRIX, "prior_scale": NUMBER, "sampled": MATRIX,
})
_COMMITTEE = {"features": _FEATURES, "seed": COUNT, "base": MATRIX}
KERNEL = Record("KernelPosterior", KernelPosterior, {
    **_COMMITTEE, "points": MATRIX, "smooth": TRUTH, "width": NUMBER,
    "weights": Array(np.float64, 3),
})
_PLACES = Array(np.int32, 1)
_SINGLES = Array(np.float32, 1)
_TREES = Record("Trees", Trees, {
    "roots": _PLACES, "feature": _PLACES, "threshold": _SINGLES, "right": _PLACES,
    "first": _PLACES, "label": _PLACES, "value": _SINGLES,
})
BOOSTED = Record("BoostedPosterior", BoostedPosterior, {**_COMMITTEE, "trees": TupleOf(_TREES)})
FOREST = Record("ForestPosterior", ForestPosterior, {
    **BOOSTED.fields, "blur": MATRIX, "power": NUMBER,
})

# All else is as before, but that a stack and the wrappers can hold these too.
INNER: OneOf = OneOf(lambda: (
    format_1.LINEAR, format_1.GP, format_1.SVM, format_1.NEIGHBOURS, format_2.LINEAR, format_2.GP,
    earlier.MARS, earlier.TREE, MULTINOMIAL, KERNEL, BOOSTED, FOREST, STACK, POOLED,
    format_2.UNSEEN.with_fields({"inner": INNER}),
))
STACK: Record = earlier.STACK.with_fields({"members": TupleOf(INNER)})
POOLED: Record = earlier.POOLED.with_fields({"inner": INNER})
POSTERIOR: OneOf = OneOf(lambda: (*INNER.records(), format_4.REGRESSION, UNSEEN))
UNSEEN: Record = earlier.UNSEEN.with_fields({"inner": POSTERIOR})

CONTENT = earlier.CONTENT.with_fields({"posterior": POSTERIOR})
