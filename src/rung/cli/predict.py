"""`rung predict`. It holds one chunk of the file at a time.

It works on the `Fitted` in the model file, and not on an estimator, since importing scikit-learn
would take longer than all the rest for a small file.
"""

from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rung import modelfile
from rung.cli.arguments import check_interval, check_output
from rung.cli.cases import column_named, read_weights, true_labels
from rung.cli.messages import tell
from rung.cli.writing import table_output
from rung.core import scoring
from rung.errors import RungError, listed
from rung.fitted import Fitted
from rung.reading.options import ReadOptions
from rung.reading.packing import STANDARD_INPUT
from rung.reading.raw import Raw
from rung.reading.reader import Reader
from rung.runtime import progress
from rung.tables.origin import Overlap
from rung.tables.text import as_text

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
    line_numbers: bool,
) -> None:
    out = None if out == STANDARD_INPUT else out
    if out is not None:
        check_output(out, data, model_path, table=True)
    check_interval(interval)
    fitted = modelfile.read(model_path).fitted
    reader = Reader(data, reading, schema=fitted.schema, others=fitted.origin.written)
    tally = Tally(fitted)
    groupings = [column.grouping for column in fitted.schema.columns]
    n_rows = n_in_new_groups = 0
    with (
        table_output(out, lambda: reader.context.declared.arrow_types) as write,
        progress.task("Scoring") as update,
        closing(reader.chunks()) as chunks,
    ):
        for raw in chunks:
            truth = column_named(target, fitted.origin.target, reader)
            kept = _kept(reader, raw, keep)
            x = fitted.encode(reader.inputs_of(fitted.schema, raw, besides=[truth, *kept]))
            p = fitted.proba(x)
            lines = {"line": raw.lines} if line_numbers else {}
            table = pd.DataFrame(lines | fitted.table(x, p, interval), copy=False)
            if clash := set(kept) & set(table):
                raise RungError(f"--keep names {listed(clash)}, as the output does too. Rename it.")
            write(table, kept)
            n_rows += len(raw)
            n_in_new_groups += np.isnan(x[:, groupings]).any(axis=1).sum()
            update(reader.share_read(n_rows))
            if truth is not None:
                tally.add(reader, raw, truth, x, p)
    for note in reader.notes:
        tell(note)
    if not line_numbers and any(note.startswith("Skipped") for note in reader.notes):
        tell("To match each prediction to its line of the file, give --line-numbers.")
    tell(f"Scored {n_rows:,} rows{'' if out is None else f' into {out}'}.")
    if n_in_new_groups:
        tell(
            f"For {n_in_new_groups:,} of these rows the group is new or missing, so they get the "
            "average over groups. The others get their group's own effect."
        )
    tally.tell(n_rows)


def _kept(reader: Reader, raw: Raw, keep: list[str]) -> pd.DataFrame:
    """A code that has a label comes out as that label."""
    kept = {name: raw.series(name) for name in map(reader.names.need, keep)}
    for name, labels in reader.context.declared.labels.items():
        if name in kept:
            texts = kept[name].astype(object).map(as_text, na_action="ignore")
            kept[name] = texts.map(labels).astype(object).where(texts.isin(labels), texts)
    return pd.DataFrame(kept)


@dataclass
class Tally:
    """Running totals of the losses, for a file that holds the target."""

    fitted: Fitted
    n_rows: int = 0
    n_unknown: int = 0
    weight: float = 0.0
    trouble: str = ""
    reader: Reader | None = None
    totals: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.overlap = Overlap(self.fitted.origin)

    def add(self, reader: Reader, raw: Raw, truth: str, x: np.ndarray, p: np.ndarray) -> None:
        """`x` has the rows of `raw`, encoded, and `p` their probabilities."""
        labels = self.fitted.labels
        reader = self.reader = self.reader or reader.aside()
        try:
            weight = column_named(None, self.fitted.origin.weight, reader)
            y = true_labels(labels, reader, raw, truth)
            known = y.isin(labels.values).to_numpy()
            weights = (
                np.ones(known.sum())
                if weight is None
                else read_weights(reader, raw.where(known), weight)
            )
        except RungError as error:  # The predictions do not depend on these columns.
            self.trouble = str(error)
            return
        self.n_rows += known.sum()
        self.n_unknown += (y.notna() & ~known).sum()
        if not np.any(weights):
            return
        codes, sampling = labels.encode(y[known]), self.fitted.origin.weighting == "sampling"
        rows = self.fitted.schema.data(x[known], codes, np.asarray(weights, float), p.shape[1])
        self.overlap.add(replace(rows, sampling=sampling).take(rows.weight > 0))
        self.weight += rows.weight.sum()
        scores = scoring.row_scores(rows.y, p[known], labels.ordered, self.fitted.prices)
        for name, losses in scores.items():
            self.totals[name] = self.totals.get(name, 0.0) + float(rows.weight @ losses)

    def tell(self, n_all: int) -> None:
        if self.trouble:
            tell(f"No scores are given. {self.trouble}")
        elif self.n_unknown and not self.totals:
            tell("No scores are given, since none of the true labels is one that the model knows.")
        elif self.totals:
            scores = ", ".join(
                f"{_NAMES[name]} {total / self.weight:.3f}" for name, total in self.totals.items()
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
