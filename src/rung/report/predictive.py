"""The section "Does it simulate tables like this one?", for a regression."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
from markupsafe import Markup

from rung.analysis.coefficients import INTERVAL, regression_of
from rung.analysis.explainer import LabelledTable, decoded
from rung.analysis.predictive import check_table
from rung.analysis.segments import ALL, Segments
from rung.analysis.study import Effects
from rung.errors import RungError
from rung.plots import drawing
from rung.report.parts import Finding, PageTable, in_a_row, picture, render
from rung.tables.spellings import as_text

_MOST_ROWS = 60
_MOST_OWN_SEGMENTS = 20


def section(
    table: LabelledTable, effects: Effects, segments: Segments | None
) -> tuple[Markup, list[Finding]]:
    """With a finding for the opening if any share is marked."""
    if regression_of(table.fitted) is None:
        return Markup(), []
    segments = segments or _of_an_input(table, effects)
    found = check_table(table, segments, INTERVAL)
    by = "" if segments is None else f", overall and by {segments.column}"
    drawn = picture(
        f"Observed shares as dots, and bars that hold 95% of the simulated ones{by}.",
        partial(drawing.predictive_check, table=found),
        size=(7, 3.3),
    )
    verdict = finding(found, segments)
    html = render("predictive", verdict=verdict, drawn=[drawn], part=_table(found, by))
    return html, [verdict] * (verdict.good is False)


def finding(found: pd.DataFrame, segments: Segments | None) -> Finding:
    question = "Does it simulate tables like this one?"
    marked = found[found["marked"]]
    if marked.empty:
        detail = "No share is further from the simulated ones than chance explains."
        return Finding(question, "Yes, as far as this check can tell.", detail, True)
    worst = marked.loc[(marked["observed"] - marked["expected"]).abs().idxmax()]
    names = [name for name in marked["segment"].unique() if name != ALL]
    where = f"where {segments.column} is {in_a_row(names)}" if segments and names else "overall"
    detail = (
        f"In {worst['segment']}, {as_text(worst['level'])} has {worst['observed']:.1%} of the "
        f"cases, and {worst['low']:.1%} to {worst['high']:.1%} in simulated tables. A term, a "
        "curve, an interaction, or a nominal or scale effect may be missing."
    )
    return Finding(question, f"Not {where}.", detail, False)


def _of_an_input(table: LabelledTable, effects: Effects) -> Segments | None:
    """That of the contrast, or else the first with an effect. Rare categories stay unnamed."""
    fitted = table.fitted
    variables = fitted.regression.terms.effects.variables
    if not variables or fitted.steps is not None:
        return None
    source = variables[0].source
    if effects.contrast is not None:
        source = fitted.schema.names.index(effects.contrast[0])
    column = fitted.schema.columns[source]
    values = pd.Series(decoded(column, table.x[:, source]), name=column.name)
    if column.ordered:
        values = values.astype(pd.CategoricalDtype(dict.fromkeys([*column.categories, *values])))
    with suppress(RungError):  # It has too many values.
        found = Segments.of(values, table.x, np.arange(len(values)), fitted)
        return found if len(found.names) <= _MOST_OWN_SEGMENTS else None
    return None


def _table(found: pd.DataFrame, by: str) -> PageTable:
    note = (
        "Each posterior draw gave every row a new label. Some shares fall outside their interval "
        "by chance. One that is marked is too far out for that, allowing for how many there are."
    )
    shown = found.sort_values("marked", ascending=False, kind="stable")[:_MOST_ROWS].sort_index()
    if len(shown) < len(found):
        note += f" These are {len(shown)} of {len(found):,}, with any that are marked."
    shares = shown[["observed", "expected", "low", "high"]].map("{:.1%}".format)
    columns = {
        "segment": shown["segment"],
        "level": shown["level"].map(as_text),
        "observed": shares["observed"],
        "simulated": shares["expected"],
        "95% interval": shares["low"] + " to " + shares["high"],
        "": shown["marked"].map({True: "marked", False: ""}),
    }
    return PageTable(f"Each level's share{by}", pd.DataFrame(columns), note)
