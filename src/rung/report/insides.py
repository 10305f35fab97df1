"""The section "Inside the model": whichever of its parts the posterior can describe."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
from markupsafe import Markup

from rung.analysis.coefficients import by_class, coefficient_table
from rung.analysis.structure import term_table, tree_table
from rung.core.parts import Change, Coefficients
from rung.fitted import Fitted
from rung.models.linear.coefficients import WEAK_SCALE
from rung.plots import drawing
from rung.report.parts import PageTable, Picture, picture, readable, render
from rung.tables.schema import Column
from rung.tables.spellings import as_text

_MOST_COEFFICIENTS = 200
_MOST_CLASSES = 8
_MOST_TERMS = 12
_MEMBER_HEADINGS = {
    "name": "member",
    "weight": "weight",
    "log_loss": "left-out log loss",
    "log_loss_se": "standard error",
    "method": "found by",
}


def section(fitted: Fitted, interval: float, with_effects: bool) -> Markup:
    """It is `with_effects` unless another section has those."""
    tables = list(_tables(fitted, interval, with_effects))
    return render("insides", drawn=list(_pictures(fitted)), tables=tables)


def _pictures(fitted: Fitted) -> Iterator[Picture]:
    gates = tree_table(fitted)
    if len(gates) > 1:
        yield picture(
            "The most probable tree of gates, with the probability of each split.",
            partial(drawing.tree, table=gates),
        )
    if fitted.diagnostics.rhat:
        trace = fitted.diagnostics.traces["probability"]
        yield picture(
            "The chains' draws for the made-up row that mixed worst. They should overlap, with no "
            "drift.",
            partial(drawing.traces, trace=trace, quantity="probability"),
        )


def _tables(fitted: Fitted, interval: float, with_effects: bool) -> Iterator[PageTable]:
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
    if fitted.origin.groups_are_modelled:
        note += " They allow for the groups, and compare two rows of one group."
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
