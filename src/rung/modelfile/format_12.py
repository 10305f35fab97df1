"""Format 12: a model's held-out scores, and recalibration. Format 1's rules hold."""

from rung.core.scoring import HeldOutScores
from rung.modelfile import format_11 as earlier
from rung.modelfile.codecs import NUMBER, TEXT, TRUTH, DictOf, Maybe, OneOf, Record
from rung.modelfile.format_1 import MATRIX, VECTOR
from rung.modelfile.format_8 import REFERENCE as EARLIER_REFERENCE
from rung.models.recalibration import Adjustment, RecalibratedPosterior

# fmt: off

REFERENCE = EARLIER_REFERENCE.with_fields({
    "scores": Maybe(Record("HeldOutScores", HeldOutScores, {
        "means": DictOf(TEXT, NUMBER), "n_cases": NUMBER, "n_independent": NUMBER,
    })),
})

ORIGIN = earlier.ORIGIN.with_fields({"recent": Maybe(earlier.ORIGIN)})

POSTERIOR: OneOf = OneOf(lambda: (*earlier.POSTERIOR.records(), RECALIBRATED))
RECALIBRATED: Record = Record("RecalibratedPosterior", RecalibratedPosterior, {
    "inner": POSTERIOR,
    "adjustment": Record("Adjustment", Adjustment, {
        "cuts": VECTOR, "mean": VECTOR, "root": MATRIX, "rates": VECTOR, "n_cases": NUMBER,
    }),
    "is_monotone": TRUTH,
})

CONTENT = earlier.CONTENT.with_fields({
    "origin": ORIGIN, "posterior": POSTERIOR, "reference": Maybe(REFERENCE),
})
