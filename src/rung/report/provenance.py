"""The last section: how the table was read, and how to repeat the fit."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from markupsafe import Markup
from sklearn import clone, config_context
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from rung.analysis.explainer import LabelledTable
from rung.fitted import Explainable
from rung.registry import converted
from rung.report.parts import (
    render,
)
from rung.version import __version__


def section(model: Explainable, table: LabelledTable, notes: Sequence[str]) -> Markup:
    """`notes` are sentences on how the table was read, beside those that it carries itself."""
    fitted = table.fitted
    attrs = table.X.attrs if isinstance(table.X, pd.DataFrame) else {}
    return render(
        "provenance",
        notes=[*notes, *attrs.get("notes_without_cells", ())],
        columns=fitted.schema.columns,
        command=fitted.origin.command,
        settings=_settings(model),
        seeded=fitted.recipe.options["random_state"] is not None,
        version=__version__,
    )


def _settings(model: Explainable) -> str:
    """The call that makes the model, with its defaults, since those may change."""
    unfitted = _without_folders(clone(model))
    with config_context(print_changed_only=False):
        call: str = unfitted.__repr__(N_CHAR_MAX=10**5)
    return call if isinstance(model, Pipeline) else f"rung.{call}"


def _without_folders(model: Any) -> Any:
    """Changes `model`, and every estimator within it. A checkpoint's path may be private."""
    for name, value in model.get_params(deep=False).items():
        converted(value, BaseEstimator, _without_folders)
        if name == "checkpoint":
            model.set_params(checkpoint=None)
    return model
