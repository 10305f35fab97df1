"""The effects that `rung fit` prints."""

from typing import Any

from rung.analysis.coefficients import regression_of, summary_table
from rung.analysis.explainer import Explainer
from rung.analysis.study import INTERVAL, effects_of
from rung.cli.cases import FileCases
from rung.cli.messages import show, show_frame
from rung.estimators.base import Classifier
from rung.fitted import as_fitted


def show_effects(model: Classifier, cases: FileCases, contrast: Any) -> None:
    """A regression's summary, and any model's `contrast`."""
    fitted = as_fitted(model)
    if regression_of(fitted) is not None:
        show("\nOn the link's scale, with 95% intervals. A positive effect raises the level.")
        table = summary_table(fitted, INTERVAL)
        if "nominal" in table["kind"].to_numpy():
            show("Nominal effects are added to the cut points, so a positive one lowers it.")
        figures = ["estimate", "sd", "low", "high"]
        table[figures] = table[figures].map(lambda v: f"{v:.3f}" if abs(v) >= 0.01 else f"{v:.2g}")
        show_frame(table)
    if contrast is None:
        return
    x = fitted.encode(cases.x)
    given = fitted.labelled(cases.x, x, cases.y, cases.weight, cases.groups)
    explainer = Explainer.of_encoded(fitted, cases.x, x, cases.weight)
    effects = effects_of(fitted, explainer, given, cases.groups, contrast)
    if effects.contrast is None:  # A warning has said why.
        return
    name, table, shrunk = effects.contrast
    show(f"\nThe mean effect of {name} over these rows, with 95% intervals.")
    if shrunk:
        show("This model is tuned for prediction, and may understate it. See --formula.")
    elif effects.study is not None and effects.study.allows_for:
        show(f"It is from a regression that allows for {effects.study.allows_for}.")
    values = ["from", "to"]
    table[values] = table[values].map(lambda v: f"{v:.6g}" if isinstance(v, float) else v)
    show_frame(table)
