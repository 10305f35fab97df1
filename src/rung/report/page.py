"""Putting the page together. Each section has a module and a template of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

from rung.analysis.coefficients import regression_of
from rung.analysis.explainer import LabelledTable
from rung.analysis.foreign import own_columns
from rung.analysis.segments import Segments
from rung.analysis.study import Effects, effects_of
from rung.errors import RungError, warn
from rung.fitted import Explainable, as_fitted
from rung.fitting import options
from rung.helptext import documented
from rung.report import (
    drift,
    drivers,
    insides,
    performance,
    predictive,
    provenance,
    study,
    verdict,
    watch,
)
from rung.report.parts import Finding, render
from rung.runtime import progress
from rung.runtime.files import PathLike, atomic_write, check_writable
from rung.tables.frames import check_in_step
from rung.tables.labels import Labels
from rung.tables.spellings import as_text
from rung.tables.studies import StudyColumns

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
    by: Any = None,
    against: Any = None,
    strata: Any = None,
    y_upper: Any = None,
    exceeds: float | None = None,
) -> list[Finding]:
    """Writes one HTML page about a model, which needs no other file.

    New rows are scored as they are, and checked for drift and decay. Training rows are recognised.
    They get the held-out scores that `fit` worked out, if the model still has those and they will
    do. Otherwise it is refitted on folds of them, with all the steps of a pipeline. Those steps
    are refitted without weights. The model's `weighting` says what `sample_weight` means.
    Given `time`, each period's scores are shown, and a failure in the latest decides the verdict.

    The page of an `OrdinalRegression` has a predictive check, and its effects, priors and methods,
    with 95% intervals. If some labels are ranges, it has no held-out scores. Any other model of
    ordered labels, or of two, gets the effects of a regression on these rows, if they have missing
    values, or `groups` that it was not fitted with.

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
    $by
    against : fitted classifier, default=None
        Another model, Rung's or anyone's, which is scored on the same rows. They must be new to
        both, and `X` must have the columns of both.
    $strata
    $y_upper
    exceeds : float, default=None
        A size on the link's scale. The page gives each effect's probability of being above it.

    Returns
    -------
    list of Finding
        The page's opening verdict. Each has a `question`, its `answer`, the `detail` behind that,
        and whether the answer is `good`, which is None where it is neither. A contrast, a
        failure of proportional odds or of the predictive check, decay, `against`, `by` and drift
        each add one to the usual four.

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
    segments = None if by is None else Segments.of(by, X, y, fitted)
    challenger = None if against is None else watch.Challenger.of(against, X, by, fitted.labels)
    if fitted.steps is not None or not fitted.schema.named:
        X = own_columns(model, X, by)
    table = LabelledTable.of(fitted, X, y, sample_weight, groups, StudyColumns(strata, y_upper))
    with progress.shown(options.progress(fitted.recipe.options["progress"])):
        effects = effects_of(table, contrast, exceeds)
        return write_page(model, table, effects, path, time, notes, interval, segments, challenger)


def write_page(
    model: Explainable,
    table: LabelledTable,
    effects: Effects,
    path: PathLike,
    time: Any,
    notes: Sequence[str],
    interval: float,
    segments: Segments | None = None,
    challenger: watch.Challenger | None = None,
) -> list[Finding]:
    """The rest of `write_report`, for a caller that has the `effects` already."""
    fitted = table.fitted
    cautions = _cautions(table)
    for caution in cautions:
        warn(caution)
    given = fitted.in_its_groups(table.X, table.given)
    evaluation = None
    if given.data.ranges is None:
        evaluation = verdict.evaluate(fitted, table.X, given, time, every_row=segments is not None)
        watch_parts, watched = watch.parts_of(table, given.data, evaluation, segments, challenger)
    elif time is not None or challenger is not None or regression_of(fitted) is None:
        raise RungError(
            "Labels that are ranges cannot be scored. They are only for the report of an "
            "OrdinalRegression, without a time or another model."
        )
    with progress.task("Drawing the report") as update:
        importance = drivers.importance_of(table, interval)
        study_section, contrast = study.section(effects)
        check_section, misfit = predictive.section(table, effects, segments)
        sections = [study_section, check_section]
        findings = [*verdict.findings(fitted, evaluation, importance, effects), *contrast, *misfit]
        if evaluation is not None:
            drift_section, drifted = drift.section(table, evaluation)
            sections += [
                performance.section(fitted, evaluation, given, effects),
                render("watch", parts=watch_parts),
                drift_section,
            ]
            findings += [
                *verdict.proportional_odds(fitted, given, evaluation),
                *(verdict.qualified(each, evaluation) for each in watched),
                *drifted,
            ]
        sections += [
            drivers.section(table, importance, interval, update),
            insides.section(fitted, interval, with_effects=effects.study is None),
            provenance.section(model, table, notes),
        ]
    unchecked = [_UNCHECKED] if evaluation is not None and evaluation.unchecked else []
    steps = () if fitted.steps is None else fitted.steps.transformers
    page = render(
        "page",
        name=fitted.name,
        steps=[type(step).__name__ for step in steps],
        origin=fitted.origin,
        n_inputs=len(fitted.schema.columns),
        levels=_levels(fitted.labels),
        verdict=findings,
        warnings=dict.fromkeys([*fitted.origin.notices, *cautions, *effects.troubles, *unchecked]),
        sections=sections,
    )
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))
    return findings


def _levels(labels: Labels) -> str:
    listed = (" < " if labels.ordered else ", ").join(map(as_text, labels.values))
    if not labels.continuous:
        return listed
    return (
        "The outcome is continuous. The effects and any contrast use every value. Elsewhere, a "
        f"label or level is one of these bands, each named by its upper end: {listed}"
    )


def _cautions(table: LabelledTable) -> list[str]:
    """Reasons to doubt the held-out scores, which lie in how the rows were given."""
    found = list(table.given.doubts)
    grouped = table.groups is not None or regression_of(table.fitted) is not None
    if table.fitted.origin.n_groups and not grouped:
        found.append(
            "The model was fitted with groups, but the report was given none. It takes rows as "
            "independent, so its scores may flatter the model. Give it the groups too."
        )
    posterior = regression_of(table.fitted)
    if posterior is not None and posterior.survey and table.given.data.strata is None:
        found.append(
            "The model was fitted with strata, but the report was given none. The effects allow "
            "for them, and the scores and checks do not. Give it the strata too."
        )
    if table.fitted.origin.was_adjusted_to(table.given.data):
        found.append(
            "The model was recalibrated to some of these rows, so it is bound to look calibrated "
            "on them. For a true check, give later rows."
        )
    return found
