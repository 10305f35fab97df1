"""The section "Drift from the training rows", which a page of new rows has."""

import numpy as np
import pandas as pd
from markupsafe import Markup

from rung.analysis.drift import LARGE_INDEX, PREDICTIONS, drift_table
from rung.analysis.evaluation import Evaluation
from rung.analysis.explainer import LabelledTable
from rung.report.parts import TOO_FEW, Finding, PageTable, render

_QUESTION = "Have the rows changed since training?"
_MOST_ROWS = 30
_MOST_NAMED = 5
_NOTE = (
    "A population stability index (PSI) below 0.1 is usually read as stable, and one above 0.25 as "
    "a large shift. Few rows give a large index by chance, so “drifted” also needs a change that "
    "is too clear for chance. The predictions have also drifted if the odds of a label’s mean "
    "probability have clearly moved by a fifth or so, which can leave the index small."
)


def section(table: LabelledTable, evaluation: Evaluation) -> tuple[Markup, list[Finding]]:
    """With a finding for the opening if there is drift. A model from an old file cannot tell."""
    if evaluation.new is None or table.fitted.reference is None:
        return Markup(), []
    counts = np.zeros(len(table.given.kept))
    counts[table.given.kept] = table.given.data.cases * evaluation.new
    indices = drift_table(table.fitted, table.X, counts, table.x)
    finding = _finding(indices)
    html = render("drift", answer=finding.answer, part=_table(indices))
    return html, [finding] if finding.good is False else []


def _table(table: pd.DataFrame) -> PageTable:
    """`table` is that of `rung.drift`."""

    def percent(name: str) -> pd.Series:
        return table[name].map("{:.1%}".format, na_action="ignore").fillna("")

    shown = {
        "input": table["input"],
        "PSI": table["psi"].map("{:.2f}".format),
        "drifted": table["drifted"].map({True: "yes", False: ""}),
        "missing in training": percent("missing_before"),
        "missing now": percent("missing_now"),
        "change": table["change"],
    }
    more = f" These are the first {_MOST_ROWS} of {len(table):,}." * (len(table) > _MOST_ROWS)
    return PageTable("Drift", pd.DataFrame(shown)[:_MOST_ROWS], _NOTE + more)


def _finding(table: pd.DataFrame) -> Finding:
    names = [
        name.replace(PREDICTIONS, "the predictions") for name in table.query("drifted")["input"]
    ]
    if not names and table["psi"].max() >= LARGE_INDEX:
        detail = "Some index is large, but chance could give that in so few cases or groups."
        return Finding(_QUESTION, TOO_FEW, detail, None)
    if not names:
        detail = "No input, and not the mix of predictions, has moved both far and clearly."
        return Finding(_QUESTION, "No drift was found.", detail, None)
    others = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    detail = "The scores on this page say how well the model does in spite of that."
    answer = f"Drift was found in: {', '.join(names[:_MOST_NAMED])}{others}."
    return Finding(_QUESTION, answer, detail, False)
