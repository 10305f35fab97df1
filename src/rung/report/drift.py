"""The part of the page that sets new rows against the training rows."""

import pandas as pd

from rung.analysis.drift import LARGE_INDEX, PREDICTIONS
from rung.report.finding import TOO_FEW, Finding
from rung.report.tables import PageTable

_QUESTION = "Have the rows changed since training?"
_MOST_ROWS = 30
_MOST_NAMED = 5
_NOTE = (
    "A population stability index (PSI) below 0.1 is usually read as stable, and one above 0.25 as "
    "a large shift. Few rows give a large index by chance, so “drifted” also needs a change that "
    "is too clear for chance. The predictions have also drifted if the odds of a label’s mean "
    "probability have clearly moved by a fifth or so, which can leave the index small."
)


def drift_part(table: pd.DataFrame) -> tuple[PageTable, Finding]:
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
    part = PageTable("Drift", pd.DataFrame(shown)[:_MOST_ROWS], _NOTE + more)
    names = [
        name.replace(PREDICTIONS, "the predictions") for name in table.query("drifted")["input"]
    ]
    if not names and table["psi"].max() >= LARGE_INDEX:
        detail = "Some index is large, but chance could give that in so few cases or groups."
        return part, Finding(_QUESTION, TOO_FEW, detail, None)
    if not names:
        detail = "No input, and not the mix of predictions, has moved both far and clearly."
        return part, Finding(_QUESTION, "No drift was found.", detail, None)
    others = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    detail = "The scores on this page say how well the model does in spite of that."
    answer = f"Drift was found in: {', '.join(names[:_MOST_NAMED])}{others}."
    return part, Finding(_QUESTION, answer, detail, False)
