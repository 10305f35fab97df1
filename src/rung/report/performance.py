"""The section "On rows it did not see": scores, counts, periods, calibration and confusion."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from markupsafe import Markup

from rung.analysis.checks import calibration_table, confusion_table
from rung.analysis.evaluation import Evaluation
from rung.analysis.study import Effects
from rung.core.scoring import Predictions
from rung.fitted import Fitted
from rung.plots import drawing
from rung.report.calibration import label_counts
from rung.report.parts import SCORE_NAMES, Picture, picture, render, with_error
from rung.report.quality import period_table
from rung.tables.spellings import as_text
from rung.tables.training import GivenRows


def section(fitted: Fitted, evaluation: Evaluation, given: GivenRows, effects: Effects) -> Markup:
    return render(
        "performance",
        source=evaluation.source,
        weighting=given.weighting,
        independence=_independence(given, effects),
        scores=_scores(fitted, evaluation),
        counts=_counts(fitted, evaluation),
        periods=list(period_table(evaluation)),
        checks=list(_checks(fitted, evaluation.cases)),
    )


def _scores(fitted: Fitted, evaluation: Evaluation) -> pd.DataFrame:
    """New rows' scores stand beside those that the model had when it was made."""
    options = (fitted.labels.ordered, fitted.prices)
    columns = {"Model": evaluation.cases.all_scores(*options)}
    if evaluation.new is not None and (then := fitted.held_out_scores):
        columns["When it was made"] = dict(then.means)
    columns["Baseline"] = evaluation.baseline.scores(*options)
    rows = [
        [title, *(with_error(each, name) for each in columns.values())]
        for name, title in SCORE_NAMES.items()
        if name in columns["Model"]
    ]
    return pd.DataFrame(rows, columns=["Score", *columns])


def _counts(fitted: Fitted, evaluation: Evaluation) -> pd.DataFrame:
    observed, expected = label_counts(evaluation.cases)
    weighted = ", weighted" if evaluation.cases.sampling else ""
    columns = {
        "Label": list(map(as_text, fitted.labels.values)),
        f"Cases observed{weighted}": [f"{count:,.0f}" for count in observed],
        "Expected by the model": [f"{count:,.{int(count < 10)}f}" for count in expected],
    }
    return pd.DataFrame(columns)


def _checks(fitted: Fitted, held_out: Predictions) -> Iterator[Picture]:
    table = calibration_table(held_out, fitted.labels)
    yield picture(
        "Calibration on held-out rows, with 90% intervals. Points on the dashed line mean that a "
        "probability comes true as often as it says.",
        partial(drawing.calibration, table=table, ordered=fitted.labels.ordered),
    )
    counts = confusion_table(held_out, fitted) * (held_out.n_cases / held_out.weight.sum())
    yield picture(
        f"Held-out cases by true and predicted label{', weighted' * held_out.sampling}.",
        partial(drawing.confusion, table=counts),
    )


def _independence(given: GivenRows, effects: Effects) -> str:
    """Which intervals take rows as independent."""
    if given.data.group is None:
        return (
            "Every interval and verdict here takes rows as independent. If several come from one "
            "person or place, give groups (--group)."
        )
    if not effects.model_ignores_groups:
        return "The intervals and verdicts allow for the groups."
    above = "" if effects.study is None else "the effects above, "
    return (
        f"The verdicts on quality and calibration, {above}and the "
        "errors in this section allow for the groups. The model's own intervals, for what drives "
        "it and for predictions, take rows as independent, and so can be too narrow."
    )
