"""`rung predict`. It holds one chunk of the file at a time.

It works on the `Fitted` in the model file, and not on an estimator, since importing scikit-learn
would take longer than all the rest for a small file.
"""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rung import modelfile
from rung.analysis.decay import Decay
from rung.analysis.drift import DriftMonitor
from rung.analysis.reasons import ReasonCodes
from rung.cli.arguments import check_continuous, check_output, check_share
from rung.cli.cases import column_named, read_weights, true_labels
from rung.cli.messages import tell
from rung.core import scoring
from rung.errors import RungError, listed, warn
from rung.fitted import Fitted
from rung.io.cells import RawTable
from rung.io.conventions import ReadOptions
from rung.io.packing import STANDARD_INPUT
from rung.io.reader import Reader
from rung.io.writing import cell_texts, table_output
from rung.runtime import progress
from rung.tables.frames import as_table
from rung.tables.spellings import as_text

_NAMES = {
    "error": "error",
    "log_loss": "log loss",
    "mae": "mean absolute error",
    "rps": "ranked probability score",
    "cost": "cost",
}


@dataclass
class RunningScores:
    """Running totals of the losses, for a file that holds the target."""

    fitted: Fitted
    n_rows: int = 0
    n_unknown: int = 0
    weight: float = 0.0
    trouble: str = ""
    reader: Reader | None = None
    totals: dict[str, float] = field(default_factory=dict)
    # For the log loss's standard error. Each group has its weight and its weighted total. Cases
    # that are in no group have only the (2, 2) sums of the products of those two.
    by_group: pd.DataFrame | None = None
    products: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))
    n_cases: float = 0.0

    def __post_init__(self) -> None:
        self.overlap = self.fitted.origin.overlap()
        recent = self.fitted.origin.recent
        self.recent = None if recent is None else recent.overlap()

    def add(self, reader: Reader, raw: RawTable, truth: str, x: np.ndarray, p: np.ndarray) -> None:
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
            if upper := column_named(None, self.fitted.origin.upper, reader):
                raise RungError(
                    f"With {upper!r}, labels may be ranges. `rung report` checks those."
                )
            y = true_labels(labels, reader, raw, truth)
            known = y.isin(labels.values).to_numpy()
            weights = (
                np.ones(known.sum())
                if weight is None
                else read_weights(reader, raw.where(known), weight)
            )
            group = column_named(None, self.fitted.origin.group, reader)
            groups = None if group is None else reader.cells(raw.where(known), group).labels()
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
        for overlap in filter(None, (self.overlap, self.recent)):
            overlap.add(replace(rows, sampling=sampling).take(rows.weight > 0))
        self.weight += rows.weight.sum()
        scores = scoring.row_scores(rows.y, p[known], labels.ordered, self.fitted.prices)
        for name, losses in scores.items():
            self.totals[name] = self.totals.get(name, 0.0) + float(rows.weight @ losses)
        cases = 1.0 * (rows.weight > 0) if sampling else rows.weight
        self.n_cases += cases.sum()
        sums = np.column_stack([rows.weight, rows.weight * scores["log_loss"]])
        alone = np.ones(len(sums), bool) if groups is None else pd.isna(groups)
        self.products += sums[alone].T @ (sums / np.where(cases, cases, 1)[:, None])[alone]
        if groups is not None:
            found = pd.DataFrame(sums).groupby(np.asarray(groups, object), sort=False).sum()
            self.by_group = (
                found if self.by_group is None else found.add(self.by_group, fill_value=0)
            )

    def decay(self, then: scoring.HeldOutScores) -> Decay:
        of_groups = np.zeros((0, 2)) if self.by_group is None else self.by_group.to_numpy()
        products = self.products + of_groups.T @ of_groups
        mean = self.totals["log_loss"] / self.weight
        n_units = self.weight**2 / products[0, 0]
        squares = max([-mean, 1] @ products @ [-mean, 1], 0) * n_units / max(n_units - 1, 0.1)
        return Decay.of(then, mean, np.sqrt(squares) / self.weight, self.n_cases, n_units)

    def tell(self, n_all: int) -> None:
        if self.trouble:
            tell(f"No scores are given. {self.trouble}")
        elif self.n_unknown and not self.totals:
            tell("No scores are given, since none of the true labels is one that the model knows.")
        elif self.totals:
            scores = _in_words({name: total / self.weight for name, total in self.totals.items()})
            others = (
                f" (the other {n_all - self.n_rows:,} have none that the model knows)"
                if n_all > self.n_rows
                else ""
            )
            if self.fitted.labels.continuous:
                others += f", taken in {len(self.fitted.labels.values)} bands"
            tell(f"On the {self.n_rows:,} rows with a true label{others}: {scores}.")
            holds, unnoticed = self.overlap.recognition()
            if then := self.fitted.held_out_scores:
                tell(f"On held-out rows, when the model was made: {_in_words(then.means)}.")
                if (decay := self.decay(then)).is_clear:
                    warn(f"The model has clearly decayed. {decay.words}")
            if holds:
                tell(
                    f"These {'very likely ' * bool(unnoticed)}include training rows, so the scores "
                    "flatter the model. `rung report` gives held-out ones."
                )
            elif self.recent and self.recent.recognition().holds:
                tell("The model was very likely recalibrated to these rows, which flatters it.")
            elif unnoticed >= 1:
                tell("The model's file cannot tell whether it was fitted on these rows.")


def _in_words(means: Mapping[str, float]) -> str:
    return ", ".join(f"{_NAMES[name]} {mean:.3f}" for name, mean in means.items() if name in _NAMES)


class Wanted(NamedTuple):
    """What the output has beside the predictions."""

    keep: list[str]
    line_numbers: bool
    interval: float
    n_reasons: int
    towards: str | None
    coverage: float | None


def run(
    model_path: Path,
    data: Path,
    reading: ReadOptions,
    out: Path | None,
    wanted: Wanted,
    target: str | None,
    options: dict[str, Any],
) -> None:
    """`options` are the model's, for a continuous outcome."""
    keep, line_numbers, interval, n_reasons, towards, coverage = wanted
    out = None if out == STANDARD_INPUT else out
    if out is not None:
        check_output(out, data, model_path, table=True)
    check_share(interval)
    if towards is not None and not n_reasons:
        raise RungError("--towards chooses among the reasons. Say how many, as in --reasons 3.")
    fitted = modelfile.read(model_path).with_options(**options)
    check_continuous(options, fitted.labels.continuous)
    if coverage is not None:
        check_share(coverage, "--coverage")
    threshold = None if coverage is None else fitted.set_threshold(coverage)
    reason_codes = ReasonCodes(fitted, n_reasons, towards) if n_reasons else None
    monitor = None if fitted.reference is None else DriftMonitor(fitted)
    reader = Reader(data, reading, schema=fitted.schema, others=fitted.origin.written)
    scores = RunningScores(fitted)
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
            inputs = as_table(reader.inputs_of(fitted.schema, raw, besides=[truth, *kept]))
            x = fitted.encode(inputs)
            p = fitted.proba(x)
            columns = ({"line": raw.lines} if line_numbers else {}) | fitted.table(x, p, interval)
            if threshold is not None:
                columns |= _set_columns(fitted, fitted.sets(p, threshold))
            if reason_codes is not None:
                names = reader.columns_of(fitted.schema, besides=[truth, *kept])
                cells = {c.name: cell_texts(_as_written(reader, raw, n)) for n, c in names.items()}
                columns |= reason_codes.columns(
                    x, p, cells, fitted.schema.new_categories(inputs, x)
                )
            if monitor is not None:
                monitor.add(inputs, x, p, _counts(fitted, reader, raw))
            table = pd.DataFrame(columns, copy=False)
            if clash := set(kept) & set(table):
                raise RungError(f"--keep names {listed(clash)}, as the output does too. Rename it.")
            write(table, kept)
            n_rows += len(raw)
            n_in_new_groups += np.isnan(x[:, groupings]).any(axis=1).sum()
            update(reader.share_read(n_rows))
            if truth is not None:
                scores.add(reader, raw, truth, x, p)
    for note in reader.notes:
        tell(note)
    if not line_numbers and any(note.startswith("Skipped") for note in reader.notes):
        tell("To match each prediction to its line of the file, give --line-numbers.")
    tell(f"Scored {n_rows:,} rows{'' if out is None else f' into {out}'}.")
    if reason_codes is not None and not reason_codes.attribution.shapley.is_exact:
        tell("With so many inputs, the reasons' sizes are estimates, so the least are left out.")
    if n_reasons:
        is_scale = fitted.labels.ordered and len(fitted.labels.values) > 2
        unit = "levels" if is_scale else "probability"
        if fitted.labels.continuous:
            unit = f"{unit} of the outcome's {len(fitted.labels.values)} bands"
        tell(f"The reasons' sizes are in {unit}, against typical training rows.")
    if n_in_new_groups:
        tell(
            f"For {n_in_new_groups:,} of these rows the group is new or missing, so they get the "
            "average over groups. The others get their group's own effect."
        )
    scores.tell(n_rows)
    if monitor is not None and (drifted := monitor.warning()):
        warn(drifted)


def _kept(reader: Reader, raw: RawTable, keep: list[str]) -> pd.DataFrame:
    names = map(reader.names.need, keep)
    return pd.DataFrame({name: _as_written(reader, raw, name) for name in names})


def _as_written(reader: Reader, raw: RawTable, name: str) -> pd.Series:
    """A code that has a label comes out as that label."""
    cells = raw.series(name)
    if (labels := reader.context.declared.labels.get(name)) is None:
        return cells
    texts = cells.astype(object).map(as_text, na_action="ignore")
    return texts.map(labels).astype(object).where(texts.isin(labels), texts)


def _counts(fitted: Fitted, reader: Reader, raw: RawTable) -> np.ndarray:
    """How many cases each row is, for drift. A file without usable counts has one in each."""
    if fitted.origin.weighting == "counts":
        with suppress(RungError):
            if name := column_named(None, fitted.origin.weight, reader):
                return read_weights(reader.aside(), raw, name).to_numpy(float)
    return np.ones(len(raw))


def _set_columns(fitted: Fitted, inside: np.ndarray) -> dict[str, np.ndarray]:
    """The ends of each row's range of ranks, or its labels between bars."""
    levels = fitted.labels.levels
    if fitted.labels.ordered:
        last = inside.shape[1] - 1 - inside[:, ::-1].argmax(axis=1)
        lows = highs = levels
        if fitted.labels.continuous:
            lows, highs = np.append(-np.inf, levels[:-1]), np.append(levels[:-1], np.inf)
        return {"set_low": lows[inside.argmax(axis=1)], "set_high": highs[last]}
    distinct, which = np.unique(inside, axis=0, return_inverse=True)
    texts = np.array([" | ".join(map(as_text, levels[each])) for each in distinct], dtype=object)
    return {"set": texts[which.ravel()]}
