"""Putting the page together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup
from sklearn import clone, config_context
from sklearn.base import BaseEstimator

from rung.analysis.coefficients import regression_of
from rung.analysis.drift import drift_table
from rung.analysis.evaluation import Evaluation, held_out
from rung.analysis.explainer import Explainer
from rung.analysis.importance import importance_table, interaction_table
from rung.analysis.proportional import failing_inputs
from rung.analysis.study import effects_of
from rung.errors import warn
from rung.fitted import Explainable, Fitted, as_fitted
from rung.fitting import options
from rung.formulas.model import sampling_groups
from rung.helptext import documented
from rung.registry import converted
from rung.report import pictures, study, tables
from rung.report.drift import drift_part
from rung.report.finding import Finding
from rung.report.quality import period_table
from rung.report.tables import PageTable
from rung.report.verdict import findings
from rung.runtime import progress
from rung.runtime.files import PathLike, atomic_write, check_writable
from rung.tables.frames import check_in_step
from rung.tables.origin import Origin
from rung.tables.personal import NOTHING_ASKED, screened_rows
from rung.tables.schema import Schema
from rung.tables.spellings import as_text, printable
from rung.tables.training import GivenRows
from rung.version import __version__

_UNCHECKED = (
    "The model's file cannot tell whether these are training rows, since they are too few or too "
    "much alike. If they are, the scores flatter the model. Then give the whole training table, or "
    "rows that you know to be new."
)


@documented
def write_report(
    model: Explainable,
    X: Any,
    y: Any,
    path: PathLike,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    notes: Sequence[str] = (),
    interval: float = 0.9,
    contrast: str | Mapping[str, Sequence[Any]] | None = None,
) -> list[Finding]:
    """Writes one HTML page about a model, which needs no other file.

    New rows are scored as they are, and checked for `rung.drift`. Training rows are recognised,
    and the model is then refitted on folds of them, with all the steps of a pipeline. Those steps
    are refitted without weights. The model's `weighting` says what `sample_weight` means.
    Given `time`, each period's scores are shown, and a failure in the latest decides the verdict.

    The page of an `OrdinalRegression` has its effects, priors and methods, with 95% intervals.
    Given `groups`, so has that of any other model of ordered labels, or of two: they come from a
    regression on the same inputs with an intercept for each group, fitted to these rows.

    Parameters
    ----------
    $model
    $X
    $y
    path : path
        Where to write. A file that is there is replaced.
    $later_weight
    $groups
    $time
    notes : list of str, default=()
        Sentences for the page on how the table was read.
    $interval
    contrast : str or dict, default=None
        An input whose `rung.contrast` the page shows, or ``{input: values}``.

    Returns
    -------
    list of Finding
        The page's opening verdict. Each has a `question`, its `answer`, the `detail` behind that,
        and whether the answer is `good`, which is None where it is neither. A contrast, a
        failure of proportional odds, and drift each add one to the usual four.

    Examples
    --------
    $held_out
    >>> findings = rung.write_report(model, X[100:], y[100:], "risk.html")
    >>> findings[0].question, findings[0].answer
    ('How good is it?', 'Much better than the baseline.')
    """
    fitted = as_fitted(model)
    options.share("interval", interval)
    check_writable(path)
    check_in_step(X, time=time)
    x = fitted.encode(X)
    given = fitted.labelled(X, x, y, sample_weight, groups)
    cautions = _cautions(
        fitted.origin, given, groups is not None or regression_of(fitted) is not None
    )
    for caution in cautions:
        warn(caution)
    explainer = Explainer.of_encoded(fitted, X, x, sample_weight)
    with progress.shown(options.progress(fitted.recipe.options["progress"])):
        effects = effects_of(fitted, explainer, given, groups, contrast)
        ignores_groups = given.data.group is not None and not effects.of_model_itself
        given = _in_formulas_groups(fitted, given)
        evaluation = held_out(fitted, X, given, time)
        with progress.task("Drawing the report") as update:
            importance = _of_inputs(importance_table(explainer, interval), fitted)
            pairs = interaction_table(explainer, importance, interval)
            drivers = list(
                pictures.drivers(
                    explainer,
                    _nameable(fitted, explainer, given),
                    importance,
                    pairs,
                    interval,
                    update,
                )
            )
    verdict = findings(fitted, evaluation, importance, ignores_groups, effects.study)
    asked = [] if effects.contrast is None else [study.contrast_part(*effects.contrast)]
    verdict += [finding for _, finding in asked]
    if (failed := failing_inputs(fitted, given.data)) is not None and len(failed):
        verdict.append(study.assumption(failed))
    moved = _drift(fitted, X, x, given, evaluation)
    verdict += [finding for _, finding in moved if finding.good is False]
    steps = [] if fitted.steps is None else fitted.steps.transformers
    page = _template().render(
        name=fitted.name,
        steps=[type(step).__name__ for step in steps],
        origin=fitted.origin,
        levels=(" < " if fitted.labels.ordered else ", ").join(map(as_text, fitted.labels.values)),
        verdict=verdict,
        warnings=dict.fromkeys(
            [
                *fitted.origin.notices,
                *cautions,
                *effects.troubles,
                *[_UNCHECKED] * evaluation.unchecked,
            ]
        ),
        study=effects.study
        and study.section(effects.study, effects.contrast and effects.contrast[0]),
        contrast=[table for table, _ in asked],
        drift=moved,
        scores=tables.scores(fitted, evaluation),
        counts=tables.counts(fitted, evaluation),
        periods=list(period_table(evaluation)),
        weighting=given.weighting,
        independence=_independence(given, ignores_groups, effects.study is not None),
        source=evaluation.source,
        checks=list(pictures.checks(fitted, evaluation.cases)),
        drivers=drivers,
        no_pair_is_clear=len(pairs) and not pairs["clear"].any(),
        inputs=list(tables.inputs(importance, interval)),
        insides=list(pictures.insides(fitted)),
        tables=list(tables.insides(fitted, interval, effects.study is None)),
        notes=[
            *notes,
            *(X.attrs.get("notes_without_cells", ()) if isinstance(X, pd.DataFrame) else ()),
        ],
        columns=fitted.schema.columns,
        settings=_settings(model, fitted),
        seeded=fitted.recipe.options["random_state"] is not None,
        version=__version__,
    )
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))
    return verdict


def _drift(
    fitted: Fitted, X: Any, x: np.ndarray, given: GivenRows, evaluation: Evaluation
) -> list[tuple[PageTable, Finding]]:
    """Nothing unless there are new rows, and the model keeps what they are set against."""
    if evaluation.new is None or fitted.reference is None:
        return []
    counts = np.zeros(len(given.kept))
    counts[given.kept] = given.data.cases * evaluation.new
    return [drift_part(drift_table(fitted, X, counts, x))]


def _nameable(fitted: Fitted, explainer: Explainer, given: GivenRows) -> Schema:
    """The columns with the values that a page may name. A pipeline's have not been screened."""
    schema = explainer.fitted.schema
    if fitted.steps is None:
        return schema
    rows = replace(given.data, x=explainer.x[given.kept])
    return screened_rows(schema, rows, NOTHING_ASKED)[0].schema


def _template() -> jinja2.Template:
    def plain(value: object) -> str:
        if isinstance(value, Markup):  # From the template's own macros.
            return value
        return f"{value:.3g}" if isinstance(value, float) else printable(str(value))

    environment = jinja2.Environment(
        autoescape=True, finalize=plain, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(files("rung.report").joinpath("page.html").read_text("utf-8"))


def _settings(model: Explainable, fitted: Fitted) -> str:
    """The call that makes the model, with its defaults, since those may change."""
    unfitted = _without_folders(clone(model))
    with config_context(print_changed_only=False):
        call: str = unfitted.__repr__(
            10**5
        )  # The most characters, beyond which it leaves some out.
    return f"rung.{call}" if fitted.steps is None and not hasattr(model, "steps") else call


def _without_folders(model: Any) -> Any:
    """Changes `model`, and every estimator within it. A checkpoint's path may be private."""
    for name, value in model.get_params(deep=False).items():
        converted(value, BaseEstimator, _without_folders)
        if name == "checkpoint":
            model.set_params(checkpoint=None)
    return model


def _cautions(origin: Origin, given: GivenRows, grouped: bool) -> list[str]:
    """Reasons to doubt the held-out scores, which lie in how the rows were given."""
    found = list(given.doubts)
    if origin.n_groups and not grouped:
        found.append(
            "The model was fitted with groups, but the report was given none. It takes rows as "
            "independent, so its scores may flatter the model. Give it the groups too."
        )
    return found


def _in_formulas_groups(fitted: Fitted, given: GivenRows) -> GivenRows:
    """Where no groups were given, those of a regression's formula are held out together."""
    if given.data.group is not None or (posterior := regression_of(fitted)) is None:
        return given
    group = sampling_groups(posterior.terms, given.data.x)
    if group is None or not group.any():
        return given
    return replace(given, data=replace(given.data, group=group))


def _of_inputs(importance: pd.DataFrame, fitted: Fitted) -> pd.DataFrame:
    """The spread between groups has a table of its own, and a column that is left out has none."""
    names = [each.name for each in fitted.schema.columns if each.grouping or each.left_out]
    inputs = importance[~importance["input"].isin(names)]
    return inputs.reset_index(drop=True) if len(inputs) else importance


def _independence(given: GivenRows, ignores_groups: bool, has_study: bool) -> str:
    """Which intervals take rows as independent."""
    if given.data.group is None:
        return (
            "Every interval and verdict here takes rows as independent. If several come from one "
            "person or place, give groups (--group)."
        )
    if not ignores_groups:
        return "The intervals and verdicts allow for the groups."
    return (
        f"The verdicts on quality and calibration, {'the effects above, ' * has_study}and the "
        "errors in this section allow for the groups. The model's own intervals, for what drives "
        "it and for predictions, take rows as independent, and so can be too narrow."
    )
