"""Format 10: the sheet of a workbook that held the training table. Format 1's rules hold."""

from rung.modelfile import format_3
from rung.modelfile import format_9 as earlier
from rung.modelfile.codecs import TEXT, DictOf, TupleOf

WRITTEN = format_3.WRITTEN.with_fields({"sheet": TEXT})
COLUMN = earlier.COLUMN.with_fields({"written": WRITTEN})
SCHEMA = earlier.SCHEMA.with_fields({"columns": TupleOf(COLUMN)})
ORIGIN = earlier.ORIGIN.with_fields({"written": DictOf(TEXT, WRITTEN)})
CONTENT = earlier.CONTENT.with_fields({"schema": SCHEMA, "origin": ORIGIN})
