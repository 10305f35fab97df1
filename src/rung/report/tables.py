"""The tables of the page, with their figures in a form that can be read."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from rung.analysis.coefficients import by_class, coefficient_table
from rung.analysis.evaluation import Evaluation
from rung.analysis.importance import members_of
from rung.analysis.structure import term_table
from rung.core.parts import Change, Coefficients
from rung.fitted import Fitted
from rung.models.linear.coefficients import WEAK_SCALE
from rung.report.calibration import label_counts
from rung.report.finding import in_a_row
from rung.tables.column import Column
from rung.tables.spellings import as_text

_MOST_COEFFICIENTS = 200
_MOST_CLASSES = 8
_MOST_TERMS = 12
_SCORE_NAMES = {
    "error": "Share of wrong labels",
    "log_loss": "Log loss",
    "mae": "Levels missed by the median",
    "rps": "Ranked probability score",
    "cost": "Cost per case",
}
_MEMBER_HEADINGS = {
    "name": "member",
    "weight": "weight",
    "log_loss": "left-out log loss",
    "log_loss_se": "standard error",
    "method": "found by",
}


class PageTable(NamedTuple):
    title: str
    frame: pd.DataFrame
    note: str = ""


def scores(fitted: Fitted, evaluation: Evaluation) -> pd.DataFrame:
    both = [
        cases.scores(fitted.labels.ordered, fitted.prices)
        for cases in (evaluation.cases, evaluation.baseline)
    ]
    rows = [
        [title, *(f"{each[name]:.3f} ± {each[name + '_se']:.3f}" for each in both)]
        for name, title in _SCORE_NAMES.items()
        if name in both[0]
    ]
    return pd.DataFrame(rows, columns=["Score", "Model", "Baseline"])


def counts(fitted: Fitted, evaluation: Evaluation) -> pd.DataFrame:
    observed, expected = label_counts(evaluation.cases)
    weighted = ", weighted" if evaluation.cases.sampling else ""
    columns = {
        "Label": list(map(as_text, fitted.labels.values)),
        f"Cases observed{weighted}": [f"{count:,.0f}" for count in observed],
        "Expected by the model": [f"{count:,.{int(count < 10)}f}" for count in expected],
    }
    return pd.DataFrame(columns)


def inputs(importance: pd.DataFrame, interval: float) -> Iterator[PageTable]:
    """Every input's figure: those that are clear, and apart from them the others."""
    members = members_of(importance)
    points = importance.select_dtypes(float).map(lambda size: f"{100 * size:.2f}")
    shown = pd.DataFrame({"input": importance["input"], "points moved": points["importance"]})
    note = "The percentage points of probability that move when an input takes another row's value."
    if "low" in points:
        shown[f"{100 * interval:g}% interval"] = points["low"] + " to " + points["high"]
    if len(members) < len(importance):
        shown["changed with"] = [
            in_a_row([other for other in members[group] if other != name] or [""])
            for name, group in importance[["input", "group"]].to_numpy()
        ]
        shown["changed alone"] = points["alone"]
    if (clear := importance["clear"]).any():
        # Without a posterior, nothing tells an input's use from chance.
        title = "Inputs that clearly matter" if "low" in points else "Inputs that the model uses"
        yield PageTable(title, shown[clear], note)
    if not clear.all():
        doubt = "These may be chance, which does not show that they have no effect."
        yield PageTable(
            "Inputs that are not clear", shown[~clear], doubt if clear.any() else f"{note} {doubt}"
        )


def insides(fitted: Fitted, interval: float, with_effects: bool) -> Iterator[PageTable]:
    """Whichever parts the posterior can describe."""
    if scores := fitted.posterior.describe_members():
        members = pd.DataFrame(map(asdict, scores))[list(_MEMBER_HEADINGS)]
        yield PageTable(
            "The members of the stack", members.round(3).rename(columns=_MEMBER_HEADINGS)
        )
    if with_effects and (coefficients := fitted.posterior.describe_coefficients()):
        yield _effects(fitted, coefficients, interval, "a higher level")
    for label, coefficients in by_class(fitted)[:_MOST_CLASSES] if with_effects else ():
        odds = f"{as_text(label)} against {as_text(fitted.labels.values[0])}"
        yield _effects(fitted, coefficients, interval, odds)
    terms = term_table(fitted, _MOST_TERMS)
    if len(terms):
        headings = {"score": "in the score of", "inclusion": "share of draws"}
        terms = terms.round({"inclusion": 2}).rename(columns=headings)
        yield PageTable(
            "The main MARS terms", terms, "Square brackets are 1 when true and 0 when not."
        )


def _effects(fitted: Fitted, coefficients: Coefficients, interval: float, on: str) -> PageTable:
    """Each number's effect is for a round step near its standard deviation."""
    table = coefficient_table(fitted.schema, coefficients, interval)
    on_odds = coefficients.link.on_log_odds
    rows = []
    for row, change in zip(
        table[:_MOST_COEFFICIENTS].itertuples(), coefficients.changes, strict=False
    ):
        step, words = _step(fitted.schema.columns[change.source], change, row.change)
        figures = step * np.array([row.coefficient, row.coefficient_low, row.coefficient_high])
        rows.append([row.input, words, *readable(figures, on_odds)])
    name = "odds ratio" if on_odds else "coefficient"
    note = (
        "This model's prior shrinks these towards no effect, so a large one is understated, and "
        "its interval can miss the truth. To quote an effect, fit again without prior_scale or "
        "monotone."
    )
    if coefficients.unshrunk or coefficients.prior_scale >= WEAK_SCALE - 1e-9:
        note = "The prior is wide, so these are hardly shrunk towards no effect."
    if any(change.kind == "pooled" for change in coefficients.changes):
        note += " Categories set against a typical one are shrunk towards it, whatever the prior."
    if len(table) > len(rows):
        note += f" These are the first {len(rows)} of {len(table):,}; odds_ratios() gives all."
    if not fitted.labels.ordered and len(fitted.labels.values) > _MOST_CLASSES + 1:
        note += " odds_ratios() gives the labels that are not shown."
    title = f"Effects on {on}, with {100 * interval:g}% intervals"
    return PageTable(
        title, pd.DataFrame(rows, columns=["input", "change", name, "low", "high"]), note
    )


def _step(column: Column, change: Change, words: str) -> tuple[float, str]:
    low, high = column.span
    whole = low % 1 == high % 1 == 0 and 0.01 * (high - low) < change.spread < 1.5
    if change.kind != "unit" or column.ordered or whole:
        return 1.0, words
    power = 10.0 ** np.floor(np.log10(change.spread))
    step = min(
        (power * each for each in (1, 2, 5, 10)), key=lambda s: abs(np.log(s / change.spread))
    )
    size = f"{step:,.12f}".rstrip("0").rstrip(".") if 1e-12 <= step < 1e16 else f"{step:g}"
    return step, f"+{size}" + (" day" + "s" * (size != "1") if column.in_days else "")


def readable(figures: np.ndarray, as_odds: bool) -> list[str]:
    """An estimate and its interval, with enough decimals to tell them apart."""
    values = np.exp(np.clip(figures, -20, 20)) if as_odds else figures
    least = int(np.clip(1 - np.floor(np.log10(max(np.ptp(values), 1e-9))), 0, 5))
    texts = []
    for value in values:
        if as_odds and not 1e-4 <= value <= 1e6:
            texts.append("over 1,000,000" if value > 1 else "under 0.0001")
        else:
            digits = 2 - int(np.floor(np.log10(value))) if as_odds else 2
            texts.append(f"{round(value, max(digits, least or digits)):,.{max(digits, least, 0)}f}")
    return texts
