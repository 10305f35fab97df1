"""The regression whose effects a report quotes: the model itself, or one for what that ignores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from rung.analysis.coefficients import INTERVAL, regression_of
from rung.analysis.contrasts import contrast_table, warn_of_gaps
from rung.analysis.explainer import Explainer, LabelledTable
from rung.core.data import Data
from rung.core.parts import Pair
from rung.errors import RungError, warn
from rung.fitted import Fitted
from rung.fitting import options
from rung.fitting.fit import model_for
from rung.formulas.model import FormulaModel, allows_for_groups, imputed_inputs
from rung.formulas.terms import Texts
from rung.inference.chains import RunSettings
from rung.models.regression.problem import EFFECT_SD, lies_within
from rung.registry import Recipe
from rung.tables.frames import as_series
from rung.tables.origin import Fingerprint, RowHashes
from rung.tables.schema import Schema
from rung.tables.training import GivenRows

_GROUPS = "the groups"
_GAPS = "the missing values"
_LARGE = "large effects"


@dataclass(frozen=True)
class Study:
    """A regression with the user's rows. Unless it is the user's own model, it was fitted to them,
    and `allows_for` names what that model does not. It has its `rows` if they are known to be
    those that it was fitted to.
    """

    explainer: Explainer
    model: FormulaModel
    rows: Data | None
    allows_for: str = ""


@dataclass(frozen=True)
class Effects:
    """`contrast` has an input's name, its table, and whether the model behind it shrinks effects.

    `troubles` say why there is no `study`, where one was due, or how it departs from the model.
    """

    study: Study | None
    contrast: tuple[str, pd.DataFrame, bool] | None
    troubles: tuple[str, ...]
    model_ignores_groups: bool
    exceeds: float | None = None


def effects_of(table: LabelledTable, contrast: Any, exceeds: float | None = None) -> Effects:
    """`contrast` and `exceeds` are as `write_report` takes them."""
    exceeds = options.finite_or_none("exceeds", exceeds)
    fitted = table.fitted
    explainer = table.explainer
    given = table.given
    ignores_groups = _ignores_groups(fitted, given.data)
    troubles: tuple[str, ...] = ()
    if contrast is not None:
        if isinstance(contrast, Mapping) and len(contrast) != 1:
            raise RungError("contrast takes one input. For more, call rung.contrast for each.")
        ((column, values),) = (
            contrast.items() if isinstance(contrast, Mapping) else [(contrast, None)]
        )
        name = explainer.fitted.schema.names[explainer.position(column)]
    study = None
    need = _need_of_a_regression(fitted, given.data)
    if contrast is not None and fitted.steps is None and not need:
        need = _LARGE * _is_shrunk_regression(fitted)
    try:
        study = _study_of(fitted, given, table.groups, need)
    except RungError as error:
        trouble = (
            f"No effects are quoted, since a regression that allows for {need} could not be "
            f"fitted. {error}"
        )
        warn(trouble)
        return Effects(None, None, (trouble,), ignores_groups)
    if study is not None and fitted.recipe.options.get("monotone"):
        troubles = (
            f"The effects and any contrast come from a regression that allows for {need}. "
            "Unlike the model that predicts, it does not keep to monotone.",
        )
    if contrast is None:
        return Effects(study, None, troubles, ignores_groups, exceeds)
    if study is not None and fitted.steps is None and name in study.explainer.fitted.schema.names:
        explainer = study.explainer
    shrunk = regression_of(fitted) is None and regression_of(explainer.fitted) is None
    troubles += warn_of_gaps(explainer, name)
    figures = contrast_table(explainer, name, values, INTERVAL)
    return Effects(study, (name, figures, shrunk), troubles, ignores_groups, exceeds)


def _ignores_groups(fitted: Fitted, rows: Data) -> bool:
    """Whether the rows come in groups, and the model was fitted as if they did not."""
    if rows.group is None or fitted.origin.groups_are_modelled:
        return False
    if (posterior := regression_of(fitted)) is None:
        return True
    clustered = fitted.origin.weighting == "sampling" and fitted.origin.n_groups
    return not clustered and not allows_for_groups(posterior.terms, rows)


def _need_of_a_regression(fitted: Fitted, rows: Data) -> str:
    """What the rows have that a regression allows for, and the model does not."""
    grouped = _ignores_groups(fitted, rows)
    if regression_of(fitted) is not None:
        return _GROUPS * grouped
    if not fitted.labels.ordered and rows.n_classes > 2:
        return ""
    gaps = (
        imputed_inputs(Texts().read(fitted.schema.names), fitted.schema, rows)
        if np.isnan(rows.x).any()
        else []
    )
    return " and ".join([_GROUPS] * grouped + [_GAPS] * bool(gaps))


def _is_shrunk_regression(fitted: Fitted) -> bool:
    """Whether it is a cumulative linear model, or one of two labels, whose prior was learnt."""
    pair = None if fitted.labels.ordered else Pair(1, 0)
    if pair and len(fitted.labels.values) > 2:
        return False
    coefficients = fitted.posterior.describe_coefficients(pair)
    return coefficients is not None and coefficients.unshrunk


def _study_of(fitted: Fitted, given: GivenRows, groups: Any, need: str) -> Study | None:
    """None if the model is no regression, and there is no `need` of one."""
    rows = given.data
    schema = fitted.schema
    posterior = regression_of(fitted)
    if posterior is None:
        if not need:
            return None
        run = RunSettings(n_jobs=fitted.n_jobs)
        model = FormulaModel(run, Texts(), fitted.posterior.latent_link(), EFFECT_SD)
    else:
        own = model_for(fitted.recipe, fitted.labels, schema)
        assert isinstance(own, FormulaModel)
        if not need:
            explainer = Explainer(replace(fitted, steps=None), rows.x, rows.weight)
            return Study(explainer, own, rows.merged() if _was_fitted_to(fitted, rows) else None)
        model = own
    if posterior is None and rows.group is not None:
        kept = ~_names_of_groups(schema, rows, as_series(groups, "groups")[given.kept])
        schema = Schema(tuple(compress(schema.columns, kept)), named=True)
        rows = replace(rows, x=rows.x[:, kept], n_levels=schema.n_levels, n_bands={})
    model = replace(model, schema=schema)
    fit = model.fit(np.random.default_rng(0), merged := rows.merged())
    origin = replace(fitted.origin, class_weight=rows.class_weight, n_rows=len(rows.y))
    origin = replace(origin, weighting=given.weighting)
    if rows.group is not None:
        origin = origin.in_groups(groups, len(np.unique(rows.group)))
    recipe = Recipe("OrdinalRegression", {} if posterior is None else fitted.recipe.options)
    refit = Fitted(recipe, schema, fitted.labels, origin, fit.posterior, fit.diagnostics)
    return Study(Explainer(refit, rows.x, rows.weight), model, merged, need)


def _was_fitted_to(fitted: Fitted, rows: Data) -> bool:
    """Whether these are the training rows, with the same weights, groups and strata."""
    origin = fitted.origin
    n_groups = 0 if rows.group is None else len(np.unique(rows.group))
    return (
        Fingerprint.of(RowHashes.of(rows)).digest == origin.fingerprint.digest
        and np.allclose(rows.class_weight, origin.class_weight)
        and n_groups == origin.n_groups
        and (rows.strata is None) == (fitted.regression.survey is None)
    )


def _names_of_groups(schema: Schema, rows: Data, groups: pd.Series) -> np.ndarray:
    """Which inputs only say what group a row is in."""
    assert rows.group is not None
    numbers = pd.to_numeric(groups.astype(object), errors="coerce").to_numpy(float)
    found = (rows.x == numbers[:, None]).all(axis=0)
    for source in np.flatnonzero(schema.n_levels):
        codes = np.unique(rows.x[:, source], return_inverse=True)[1]
        found[source] = lies_within(codes, rows.group) and lies_within(rows.group, codes)
    return found
