"""The scores that `rung predict` gives for a file that holds the true labels."""

from dataclasses import dataclass, field, replace

import numpy as np

from rung.cli.cases import column_named, read_weights, true_labels
from rung.cli.messages import tell
from rung.core import scoring
from rung.errors import RungError
from rung.fitted import Fitted
from rung.io.raw import Raw
from rung.io.reader import Reader

_NAMES = {
    "error": "error",
    "log_loss": "log loss",
    "mae": "mean absolute error",
    "rps": "ranked probability score",
    "cost": "cost",
}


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
        self.overlap = self.fitted.origin.overlap()

    def add(self, reader: Reader, raw: Raw, truth: str, x: np.ndarray, p: np.ndarray) -> None:
        """`x` has the rows of `raw`, encoded, and `p` their probabilities."""
        labels = self.fitted.labels
        reader = self.reader = self.reader or reader.aside()
        try:
            weight = column_named(None, self.fitted.origin.weight, reader)
            if weight is None and self.fitted.origin.is_weighted:
                raise RungError(
                    "The model was fitted with weights, which the file lacks. For scores, use "
                    "`rung report` with --weight COLUMN, or --weight 1 if each row counts once."
                )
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
        codes = labels.encode(y[known])
        sampling = self.fitted.origin.weighting == "sampling"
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
            holds, unnoticed = self.overlap.recognition()
            if holds:
                tell(
                    f"These {'very likely ' * bool(unnoticed)}include training rows, so the scores "
                    "flatter the model. `rung report` gives held-out ones."
                )
            elif unnoticed >= 1:
                tell("The model's file cannot tell whether it was fitted on these rows.")
