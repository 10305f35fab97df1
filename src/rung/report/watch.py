"""The section of a model in use: whether it has decayed, its segments, and a model against it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rung.analysis.decay import decay_of
from rung.analysis.evaluation import Evaluation
from rung.analysis.explainer import LabelledTable
from rung.analysis.foreign import foreign_proba, own_columns
from rung.analysis.performance import aligned, performance_table, was_fitted_on
from rung.analysis.segments import ALL, Segments
from rung.core.data import FEWEST_HOLDERS, Data
from rung.core.scoring import Predictions
from rung.errors import RungError, cure, listed
from rung.fitted import Fitted, as_fitted, is_ours, steps_of
from rung.report.parts import SCORE_NAMES, TOO_FEW, Finding, PageTable, in_a_row, with_error
from rung.report.quality import lack
from rung.tables.labels import Labels
from rung.tables.spellings import as_text

_OURS, _THEIRS = "this model", "the other model"
_MOST_SHOWN = 60


class Challenger(NamedTuple):
    """Another model's probabilities for all the table's rows, by the codes of this one's labels."""

    name: str
    proba: np.ndarray
    fitted: Fitted | None = None
    x: np.ndarray | None = None

    @classmethod
    def of(cls, model: Any, X: Any, by: Any, labels: Labels) -> "Challenger":
        X = own_columns(model, X, by)
        name = " + ".join(type(step).__name__ for _, step in steps_of(model))
        if not is_ours(model):
            return cls(name, foreign_proba(_THEIRS, model, X, labels))
        fitted = as_fitted(model)
        x = fitted.encode(X)
        return cls(name, aligned(fitted, fitted.proba(x), labels, _THEIRS), fitted, x)

    def check(self, table: LabelledTable, evaluation: Evaluation) -> None:
        """Stops unless the scored rows are new to both models."""
        is_seen = evaluation.new is None or table.fitted.origin.was_adjusted_to(table.given.data)
        whose = _OURS if is_seen else ""
        if evaluation.new is not None and self.fitted is not None and self.x is not None:
            rows = replace(table.given.data, x=self.x[table.given.kept]).take(evaluation.new)
            if was_fitted_on(self.fitted, rows, table.fitted.labels):
                whose = _THEIRS
        if whose:
            raise RungError(
                f"This table holds training rows of {whose}, or rows that it was recalibrated to, "
                "which would flatter it. Give rows that are new to both, or cross-validate with "
                f"{cure('rung.compare', '`rung compare`')}."
            )


def parts_of(
    table: LabelledTable,
    rows: Data,
    evaluation: Evaluation,
    segments: Segments | None,
    challenger: Challenger | None,
) -> tuple[dict[str, PageTable], list[Finding]]:
    """Tables by their headings, and findings. `rows` are those of the table, in their groups."""
    fitted, labels = table.fitted, table.fitted.labels
    findings = []
    decay = None if evaluation.new is None else decay_of(fitted, evaluation.cases)
    if decay is not None and decay.is_clear:
        findings.append(Finding("Has it decayed?", "Yes, clearly.", decay.words, False))
    if challenger is not None:
        challenger.check(table, evaluation)
    if segments is None and challenger is None:
        return {}, findings
    assert evaluation.by_row is not None
    scored, proba = evaluation.by_row
    places = np.flatnonzero(table.given.kept)[scored]
    models = {_OURS: Predictions.of(rows.take(scored), proba)}
    if challenger is not None:
        models[_THEIRS] = replace(models[_OURS], proba=challenger.proba[places])
    segments = segments and segments.take(places)
    found = performance_table(models, segments, labels, fitted.prices).set_index("segment")
    ours, theirs = (found[found["model"] == name] for name in (_OURS, _THEIRS))
    sections = {}
    if challenger is not None:
        findings.append(_which_is_better(theirs, models[_OURS]))
        sections["Against the other model"] = _differences(ours, theirs, challenger.name)
    if segments is not None:
        findings.append(_holds_in_segments(ours.drop(ALL), segments.column, labels))
        sections[f"By {segments.column}"] = _by_segment(ours, theirs, labels)
    return sections, findings


def _which_is_better(theirs: pd.DataFrame, cases: Predictions) -> Finding:
    question = "Is the other model better?"
    if needed := lack(cases):
        return Finding(question, TOO_FEW, f"A verdict needs {needed}.", None)
    whole = theirs.loc[ALL]
    gap, way = whole["log_loss_difference"], whole["against_first"]
    detail = (
        f"On the same cases, its log loss is {abs(gap):.3f} {'lower' if gap < 0 else 'higher'} "
        f"than this model's, with a standard error of {whole['log_loss_difference_se']:.3f}."
    )
    for each in {"better", "worse"} - {way}:
        if names := list(theirs.index[theirs["against_first"] == each]):
            detail += f" It is clearly {each} in {in_a_row(names)}."
    answers = {"better": "Yes.", "worse": "No, it is worse.", "": "Neither is clearly better."}
    return Finding(question, answers[way], detail, way == "worse" if way else None)


def _differences(ours: pd.DataFrame, theirs: pd.DataFrame, its_name: str) -> PageTable:
    own, other = ours.loc[ALL], theirs.loc[ALL]
    rows = [
        [
            title,
            with_error(own, name),
            with_error(other, name),
            with_error(other, f"{name}_difference", "+"),
        ]
        for name, title in SCORE_NAMES.items()
        if name in own
    ]
    frame = pd.DataFrame(rows, columns=["Score", "This model", "The other", "The other less this"])
    note = (
        f"The other model is {its_name}. The differences are paired case by case, and have "
        "standard errors of their own."
    )
    return PageTable("On the same cases", frame, note)


def _holds_in_segments(ours: pd.DataFrame, column: str, labels: Labels) -> Finding:
    question = f"Is it calibrated for each {column}?"
    marked = ours[ours["miscalibrated"]]
    if marked.empty:
        detail = (
            f"Allowing for their number, none of the {len(ours):,} segments differs from its "
            "probabilities beyond chance. A small one could be off without showing it."
        )
        return Finding(question, "No segment is clearly off.", detail, None)
    sizes = marked.apply(lambda row: _largest_gap(row, labels)[0], axis=1) * marked["cases"]
    names = list(sizes.sort_values(ascending=False).index)
    _, worst = _largest_gap(marked.loc[names[0]], labels)
    detail = (
        f"Allowing for their number, {len(marked):,} of {len(ours):,} segments differ from their "
        f"probabilities beyond chance. In {names[0]}, the label is {worst}."
    )
    return Finding(question, f"Not for {in_a_row(names)}.", detail, False)


def _largest_gap(row: pd.Series, labels: Labels) -> tuple[float, str]:
    """Between a label's observed and expected rates. Of two labels, it is for the second."""
    texts = [as_text(label) for label in labels.values][len(labels.values) == 2 :]
    gaps = [abs(row[f"observed_{text}"] - row[f"expected_{text}"]) for text in texts]
    text = texts[int(np.argmax(gaps))]
    names = ("observed", "low", "high", "expected")
    rates = "{:.1%} ({:.1%} to {:.1%}), expected {:.1%}".format(
        *(row[f"{n}_{text}"] for n in names)
    )
    return max(gaps), f"{listed([text])} in {rates}"


def _by_segment(ours: pd.DataFrame, theirs: pd.DataFrame, labels: Labels) -> PageTable:
    """A segment of so few cases that it may be one person is not named."""
    named = ours[ours["cases"] >= FEWEST_HOLDERS]
    kept = named.sort_values(["miscalibrated", "cases"], ascending=False).index[:_MOST_SHOWN]
    rows = []
    for name, row in named[named.index.isin([ALL, *kept])].iterrows():
        cells = {"Segment": name, "Cases": f"{row['cases']:,.0f}"}
        cells |= {
            "Log loss": with_error(row, "log_loss"),
            "Baseline's": f"{row['baseline_log_loss']:.3f}",
        }
        if "somers_d" in row:
            cells["Somers' D"] = with_error(row, "somers_d")
        if len(theirs):
            other = theirs.loc[name]
            gap = with_error(other, "log_loss_difference", "+")
            cells["The other less this"] = f"{gap} {other['against_first']}"
        cells["Largest gap in a rate"] = _largest_gap(row, labels)[1]
        cells["Miscalibrated"] = "yes" if row["miscalibrated"] and name != ALL else ""
        rows.append(cells)
    note = (
        "Scores have standard errors, and observed rates have 90% intervals. Here the baseline "
        "gives the labels' shares among all these cases. A mark allows for the number of segments, "
        "and can also be for probabilities that are too sure or too unsure."
    )
    if n_others := len(ours) - len(rows):
        note += f" The {n_others:,} smallest segments are not listed."
    return PageTable("Scores and rates", pd.DataFrame(rows), note)
