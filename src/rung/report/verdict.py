"""The report's opening, in plain words."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rung.core import scoring
from rung.core.data import mean_and_error
from rung.core.diagnostics import Diagnostics
from rung.fitted import Fitted
from rung.report.evidence import Evidence
from rung.validation.folds import Cases

_FEW_CASES = 100
# A gap in probability of less than this is too small to matter, however surely it is measured.
_HARMLESS_GAP = 0.02


class Finding(NamedTuple):
    """One box of the verdict. `good` is None where the answer is neither good nor bad."""

    question: str
    answer: str
    detail: str
    good: bool | None


def findings(fitted: Fitted, evidence: Evidence, importance: pd.DataFrame) -> list[Finding]:
    return [
        _quality(evidence),
        _convergence(fitted.diagnostics),
        _calibration(evidence.cases, fitted.labels.ordered),
        _drivers(importance),
    ]


def _quality(evidence: Evidence) -> Finding:
    cases = evidence.cases
    ours, base = (scoring.row_scores(c.y, c.proba, False, None) for c in (cases, evidence.baseline))
    gain, error = mean_and_error(base["log_loss"] - ours["log_loss"], cases.weight, cases.group)
    right, guessed = (1 - np.average(s["error"], weights=cases.weight) for s in (ours, base))
    share = gain / np.average(base["log_loss"], weights=cases.weight)
    if gain > 2 * error:
        answer = "Much better" if share > 0.3 else "Better" if share > 0.1 else "A little better"
    else:
        answer = "Worse" if gain < -2 * error else "Not clearly better"
    detail = (
        f"On rows it did not see, its most probable label is right {right:.0%} of the time; the "
        f"baseline, which always says the commonest label, is right {guessed:.0%} of the time. The "
        f"penalty on its probabilities (log loss) is {abs(share):.0%} "
        f"{'lower' if gain > 0 else 'higher'} "
        f"than the baseline's. This was measured on {evidence.source}."
    )
    return Finding("How good is it?", f"{answer} than the baseline.", detail, gain > 2 * error)


def _convergence(verdict: Diagnostics) -> Finding:
    detail = str(verdict).split(": ", 1)[-1]
    return Finding(
        "Did the fit converge?",
        "Yes." if verdict.converged else "No.",
        detail[:1].upper() + detail[1:],
        verdict.converged,
    )


def _calibration(cases: Cases, ordered: bool) -> Finding:
    """Sets the gap beside what it would be if labels were drawn from these very probabilities."""
    rng = np.random.default_rng(0)
    gap = scoring.calibration_error(cases.y, cases.proba, cases.weight, ordered)
    some = slice(None, None, -(-len(cases.y) // 20_000))
    p, weight = cases.proba[some] / cases.proba[some].sum(axis=1, keepdims=True), cases.weight[some]
    units, size = np.ceil(weight).astype(int), p.shape[1]
    y, repeated = np.tile(np.arange(size), len(p)), np.repeat(p, size, axis=0)
    by_chance = []
    for _ in range(60):
        counts = (rng.multinomial(units, p) * (weight / units)[:, None]).ravel()
        by_chance.append(
            scoring.calibration_error(
                y[counts > 0], repeated[counts > 0], counts[counts > 0], ordered
            )
        )
    detail = (
        f"Its probabilities differ from how often things came true by {100 * gap:.1f} percentage "
        "points on average. With this many cases, chance alone would give about "
        f"{100 * np.mean(by_chance):.1f}."
    )
    question = "Are its probabilities calibrated?"
    if gap > max(np.quantile(by_chance, 0.95), np.mean(by_chance) + _HARMLESS_GAP):
        return Finding(question, "Not well.", detail, False)
    if cases.weight.sum() < _FEW_CASES:
        return Finding(question, "Too few cases to be sure.", detail, None)
    return Finding(question, "Yes.", detail, True)


def _drivers(importance: pd.DataFrame) -> Finding:
    top = importance[importance["importance"] >= max(0.01, importance["importance"].max() / 5)][:3]
    if top.empty:
        return Finding("What drives it?", "No input matters much.", "", None)
    moves = ", ".join(f"{row.input}: {100 * row.importance:.0f}" for row in top.itertuples())
    detail = (
        "Changing one of these moves this many percentage points "
        f"of probability, on average. {moves}."
    )
    return Finding("What drives it?", ", ".join(top["input"]) + ".", detail, None)
