"""`rung predict`."""

import sys
from contextlib import nullcontext
from pathlib import Path

import rung
from rung.cli.arguments import check_output
from rung.cli.messages import tell
from rung.core.files import atomic_write
from rung.tables.reading import read_table
from rung.tables.writing import to_csv


def run(model_path: Path, data: Path, out: Path | None, interval: float) -> None:
    if out is not None:
        check_output(out, data, model_path)
    model = rung.load(model_path)
    text = [column.name for column in model._schema.columns if column.kind == "category"]
    table = model.predict_table(read_table(data, text), interval)
    with nullcontext(sys.stdout.buffer) if out is None else atomic_write(out) as file:
        file.write(to_csv(table))
        file.flush()
    if out is not None:
        tell(f"Wrote {len(table):,} rows to {out}.")
