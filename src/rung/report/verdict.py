"""The report's opening, in plain words."""

import pandas as pd

from rung.core.diagnostics import Diagnostics
from rung.fitted import Fitted
from rung.report.calibration import calibration
from rung.report.evidence import Evidence
from rung.report.finding import Finding
from rung.report.quality import quality

_MOST_DRIVERS = 3


def findings(
    fitted: Fitted, evidence: Evidence, importance: pd.DataFrame, ignores_groups: bool
) -> list[Finding]:
    worth = quality(evidence, fitted.labels)
    return [
        worth,
        _convergence(fitted.diagnostics),
        calibration(evidence.cases, fitted.labels),
        _drivers(importance, bool(worth.good), ignores_groups),
    ]


def _convergence(verdict: Diagnostics) -> Finding:
    detail = str(verdict).split(": ", 1)[-1]
    return Finding(
        "Did the fit converge?",
        "Yes." if verdict.converged else "No.",
        detail[:1].upper() + detail[1:],
        verdict.converged,
    )


def _drivers(importance: pd.DataFrame, better: bool, grouped: bool) -> Finding:
    """`better` is whether the model is clearly better than the baseline."""
    question, shown = "What drives it?", importance[importance["clear"]]
    top = shown[shown["importance"] >= shown["importance"].max() / 5][:_MOST_DRIVERS]
    if top.empty:
        detail = "Allowing for how many are tested, none has an effect that is clear of chance."
        detail += " Inputs that go together can hide each other." * better
        return Finding(question, "No single input stands out.", detail, None)
    moves = ", ".join(f"{row.input}: {100 * row.importance:.1f}" for row in top.itertuples())
    detail = (
        "Changing one of these moves this many percentage points "
        f"of probability, on average. {moves}."
    )
    if not better:
        detail += " The model is not shown to beat the baseline, so this may be chance."
    elif grouped:
        detail += " This takes rows as independent, so with groups a lesser one may be chance."
    return Finding(question, ", ".join(top["input"]) + ".", detail, None)
