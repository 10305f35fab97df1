"""Format 3: how the training file was written. The rules of format 1 hold here too."""

from rung.modelfile import format_2 as earlier
from rung.modelfile.codecs import TEXT, TRUTH, Coded, DictOf, Record, TupleOf
from rung.tables.written import Written


def words(*words: str) -> Coded:
    return Coded({word: word for word in words})


# fmt: off

WRITTEN = Record("Written", Written, {
    "separator": TEXT, "decimal": words("", ".", ","), "thousands": words("", ".", ",", " ", "'"),
    "unit": words("", "plain", "percent", "duration"),
    "dates": words("", "day-first", "month-first"), "dotted": TRUTH,
    "missing": TupleOf(TEXT), "codes": TupleOf(TupleOf(TEXT, 2)), "captions": TupleOf(TEXT),
})
COLUMN = earlier.COLUMN.with_fields({"written": WRITTEN})
SCHEMA = earlier.SCHEMA.with_fields({"columns": TupleOf(COLUMN)})
ORIGIN = earlier.ORIGIN.with_fields({"written": DictOf(TEXT, WRITTEN)})
CONTENT = earlier.CONTENT.with_fields({"schema": SCHEMA, "origin": ORIGIN})
