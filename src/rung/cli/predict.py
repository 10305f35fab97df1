"""`rung predict`. It holds one chunk of the file at a time."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

import rung
from rung.cli.arguments import check_output
from rung.cli.messages import tell
from rung.cli.problem import read_weights
from rung.cli.report import column_named, true_labels
from rung.core import progress, scoring
from rung.core.errors import RungError, listed
from rung.core.files import atomic_write
from rung.tables.costs import cost_matrix
from rung.tables.options import ReadOptions
from rung.tables.origin import Overlap
from rung.tables.reading import Reader, need_column
from rung.tables.schema import as_text
from rung.tables.training import unmerged
from rung.tables.writing import to_csv

_NAMES = {
    "error": "error",
    "log_loss": "log loss",
    "mae": "mean absolute error",
    "rps": "ranked probability score",
    "cost": "cost",
}


def run(
    model_path: Path,
    data: Path,
    reading: ReadOptions,
    out: Path | None,
    keep: list[str],
    interval: float,
    target: str | None,
) -> None:
    if out is not None:
        check_output(out, data, model_path)
    model = rung.load(model_path)
    reader, tally, n_rows = Reader(data, reading, model._schema.names), Tally(model), 0
    with _whole_output(out) as file, progress.task("Scoring") as update:
        for raw in reader.chunks():
            truth = column_named(target, model._origin.target, raw)
            kept = raw[[need_column(name, raw.columns) for name in keep]]
            x = reader.inputs_of(model._schema, raw, besides=[truth, *kept])
            table = model.predict_table(x, interval)
            if clash := set(kept) & set(table):
                raise RungError(f"--keep names {listed(clash)}, as the output does too. Rename it.")
            file.write(to_csv(table, kept.map(as_text, na_action="ignore"), header=not n_rows))
            n_rows += len(raw)
            update(reader.share_read(n_rows))
            if truth is not None:
                tally.add(reader, raw, truth, x, table)
    for note in reader.notes:
        tell(note)
    tell(f"Scored {n_rows:,} rows{'' if out is None else f' into {out}'}.")
    tally.tell(n_rows)


@contextmanager
def _whole_output(out: Path | None) -> Iterator[IO[bytes]]:
    """Even standard output gets nothing unless the whole file could be scored."""
    if out is not None:
        with atomic_write(out) as file:
            yield file
        return
    with tempfile.SpooledTemporaryFile(2**24) as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout.buffer)
        sys.stdout.buffer.flush()


@dataclass
class Tally:
    """Running totals of the losses, for a file that holds the target."""

    model: Any
    n_rows: int = 0
    n_unknown: int = 0
    trouble: str = ""
    totals: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.overlap = Overlap(self.model._origin)

    def add(
        self, reader: Reader, raw: pd.DataFrame, truth: str, x: pd.DataFrame, table: pd.DataFrame
    ) -> None:
        labels, weight = self.model._labels, column_named(None, self.model._origin.weight, raw)
        try:
            y = true_labels(self.model, reader, raw[truth])
            known = y.isin(labels.values)
            weights = (
                np.ones(known.sum())
                if weight is None
                else read_weights(reader, raw.loc[known, weight])
            )
        except RungError as error:  # The predictions do not depend on these columns.
            self.trouble = str(error)
            return
        self.n_rows += known.sum()
        self.n_unknown += (y.notna() & ~known).sum()
        if not np.any(weights):
            return
        rows, kept = unmerged(self.model._schema, labels, x[known], y[known], weights)
        p = table.loc[known, [f"p_{as_text(label)}" for label in labels.values]].to_numpy()[kept]
        costs = None if self.model.costs is None else cost_matrix(self.model.costs, labels)
        self.overlap.add(rows)
        for name, losses in scoring.row_scores(rows.y, p, labels.ordered, costs).items():
            self.totals[name] = self.totals.get(name, 0.0) + float(rows.weight @ losses)

    def tell(self, n_all: int) -> None:
        if self.trouble:
            tell(f"No scores are given. {self.trouble}")
        elif self.n_unknown and not self.totals:
            tell("No scores are given, since none of the true labels is one that the model knows.")
        elif self.totals:
            scores = ", ".join(
                f"{_NAMES[name]} {total / self.overlap.n_cases:.3f}"
                for name, total in self.totals.items()
            )
            others = (
                f" (the other {n_all - self.n_rows:,} have none that the model knows)"
                if n_all > self.n_rows
                else ""
            )
            tell(f"On the {self.n_rows:,} rows with a true label{others}: {scores}.")
            if self.overlap.holds_training_rows:
                tell(
                    "These include training rows, so the scores flatter the "
                    "model. `rung report` gives held-out ones."
                )
