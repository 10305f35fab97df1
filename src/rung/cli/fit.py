"""`rung fit`."""

import time
import warnings
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import typer
from sklearn.base import clone

from rung.analysis.coefficients import INTERVAL, regression_of, summary_table
from rung.analysis.segments import Segments
from rung.cli.arguments import (
    check_output,
    check_share,
    costs_file,
    model_options,
    parse_contrast,
)
from rung.cli.cases import FileCases, Request, load_cases
from rung.cli.messages import show, show_findings, show_frame, show_members, tell
from rung.errors import RungError
from rung.estimators.base import (
    Classifier,
    parts_that_may_hold_rows,
    record_command,
)
from rung.estimators.catalogue import by_name
from rung.fitted import Fitted, as_fitted
from rung.fitting.off_rows import needs_its_rows
from rung.fitting.options import finite_or_none
from rung.io.packing import STANDARD_INPUT, unpacked_name
from rung.tables.spellings import as_text

if TYPE_CHECKING:
    from rung.analysis.explainer import LabelledTable
    from rung.analysis.study import Effects

# A trial takes a quarter of the rows, within these limits.
_TRIAL_ROWS = (500, 1500)
_LACKS = {
    "checkpoint": "keeps no checkpoints.",
    "max_seconds": "takes no time budget; the stack and MARS do.",
}


class Outputs(NamedTuple):
    """What is wanted of a fit. `interval` is for the `page`."""

    model: Path | None
    page: Path | None
    interval: float
    contrast: str | None
    exceeds: float | None
    keep_rows: bool


def run(
    request: Request,
    model_name: str,
    settings: list[str],
    outputs: Outputs,
    flags: dict[str, Any],
    command: str,
) -> None:
    """`flags` are the model's options that have a flag of their own, and None if not given."""
    out, page, interval, contrast, exceeds, keep_rows = outputs
    stem = "model" if request.data == STANDARD_INPUT else unpacked_name(request.data).stem
    out = out or Path(f"{stem}.rung")
    inputs = (request.data, costs_file(request.costs))
    check_share(interval)
    finite_or_none("--exceeds", exceeds)
    check_output(out, *inputs)
    if page is not None:
        check_output(page, *inputs, out)
    cases, options = load_cases(request)
    asked = parse_contrast(contrast, list(cases.x))
    model = _model(
        model_name, {**options, **request.formulas, **request.regression}, settings, flags
    )
    if cases.by is not None:  # A mistake is found before long work.
        Segments.of(cases.by, cases.x, cases.y, None)
    if not keep_rows:
        _check_that_rows_can_go(model, cases)
    start = time.monotonic()
    study = (
        {"strata": cases.study.strata, "y_upper": cases.study.upper}
        if request.is_regression
        else {}
    )
    model.fit(cases.x, cases.y, sample_weight=cases.weight, groups=cases.groups, **study)
    record_command(model, command, request.group, request.time)
    if model.diagnostics_.interrupted and out.exists():
        tell(f"The fit was interrupted, so {out} is left as it was.")
        names = (out.with_stem(f"{out.stem}-interrupted-{number}") for number in count(1))
        out = next(name for name in names if not name.exists())
    model.save(out, keep_rows)
    show(
        f"Fitted {type(model).__name__} to {len(cases.y):,} rows and {model.n_features_in_} "
        f"inputs in {time.monotonic() - start:.1f} s."
    )
    fitted = as_fitted(model)
    if weights := fitted.origin.weights_in_words:
        show(weights)
    show_members(fitted.posterior.describe_members())
    if model.diagnostics_.converged:
        show(model.diagnostics_.verdict)
    show(f"Saved {out}.")
    if model.diagnostics_.interrupted:
        raise typer.Exit(130)
    if regression_of(fitted) is not None:
        _show_summary(fitted, exceeds)
    if asked is None and page is None and cases.by is None:
        return
    # These are imported only now, since few fits need them, and Matplotlib is slow to import.
    from rung.analysis.explainer import LabelledTable
    from rung.analysis.study import effects_of

    table = LabelledTable.of(fitted, cases.x, cases.y, cases.weight, cases.groups, cases.study)
    segments = None if cases.by is None else Segments.of(cases.by, cases.x, cases.y, fitted)
    if page is None and segments is not None:
        if regression_of(fitted) is not None:
            _show_check(table, segments)
        if table.given.data.ranges is None:
            _show_segments(table, segments, cases)
    if asked is None and page is None:
        return
    effects = effects_of(table, asked, exceeds)
    _show_contrast(effects)
    if page is not None:
        from rung.report.page import write_page

        found = write_page(model, table, effects, page, cases.time, cases.notes, interval, segments)
        show_findings(found, page)


def _show_segments(table: "LabelledTable", segments: Segments, cases: FileCases) -> None:
    from rung.report import verdict, watch

    given = table.fitted.in_its_groups(table.X, table.given)
    evaluation = verdict.evaluate(table.fitted, table.X, given, cases.time, every_row=True)
    parts, findings = watch.parts_of(table, given.data, evaluation, segments, None)
    for title, part in parts.items():
        show(f"\n{title}, on {evaluation.source}. {part.note}")
        show_frame(part.frame.replace("\u00a0", " ", regex=True))
    for finding in findings:
        show(f"{finding.question} {finding.answer}")


def _show_check(table: "LabelledTable", segments: Segments) -> None:
    from rung.analysis.predictive import check_table
    from rung.report.predictive import finding

    found = check_table(table, segments, INTERVAL)
    show("\nEach level's share, beside the interval that holds 95% of the simulated ones.")
    show_frame(
        found.assign(cases=found["cases"].round().astype(int), level=found["level"].map(as_text))
    )
    verdict = finding(found, segments)
    show(f"{verdict.question} {verdict.answer}")


def _show_summary(fitted: Fitted, exceeds: float | None) -> None:
    show("\nOn the link's scale, with 95% intervals. A positive effect raises the level.")
    table = summary_table(fitted, INTERVAL, exceeds)
    if "nominal" in table["kind"].to_numpy():
        show("Nominal effects are added to the cut points, so a positive one lowers it.")
    figures = ["estimate", "sd", "low", "high"]
    table[figures] = table[figures].map(lambda v: f"{v:.3f}" if abs(v) >= 0.01 else f"{v:.2g}")
    odds = table.filter(like="odds_ratio").map("{:.3g}".format, na_action="ignore")
    table = table.drop(columns=odds.columns)
    if len(odds.columns):
        table["odds ratio"] = odds.agg(
            lambda row: "{} ({} to {})".format(*row) if row.notna().all() else "", axis=1
        )
    show_frame(table)


def _show_contrast(effects: "Effects") -> None:
    if effects.contrast is None:  # None was asked for, or a warning has said why there is none.
        return
    name, table, shrunk = effects.contrast
    show(f"\nThe mean effect of {name} over these rows, with 95% intervals.")
    if shrunk:
        show("This model is tuned for prediction, and may understate it. See --formula.")
    elif effects.study is not None and effects.study.allows_for:
        show(f"It is from a regression that allows for {effects.study.allows_for}.")
    values = ["from", "to"]
    texts = table[values].map(lambda v: f"{v:.6g}" if isinstance(v, float) else v)
    show_frame(table.assign(**texts))


def _check_that_rows_can_go(model: Classifier, cases: FileCases) -> None:
    """Tries a sample first, so that a long fit does not end in a model that cannot be saved."""
    size = int(np.clip(len(cases.y) // 4, *_TRIAL_ROWS))
    if len(cases.y) <= 1.5 * size:
        return
    rows = np.sort(np.random.default_rng(0).choice(len(cases.y), size, replace=False))
    weight, groups = (None if s is None else s.iloc[rows] for s in (cases.weight, cases.groups))
    for part in parts_that_may_hold_rows(model, len(cases.y)):
        trial = clone(part).set_params(order=model.get_params()["order"], random_state=0)
        try:
            with warnings.catch_warnings(action="ignore"):
                trial.fit(cases.x.iloc[rows], cases.y.iloc[rows], weight, groups)
        except RungError:  # It may be the sample's fault. If not, the whole fit will say so.
            continue
        if as_fitted(trial).posterior.holds_rows:
            tell(f"Before the whole fit, {size:,} of the rows were tried.")
            raise needs_its_rows(as_fitted(trial))


def _model(
    name: str, options: dict[str, Any], settings: list[str], flags: dict[str, Any]
) -> Classifier:
    model = by_name(name, "order" in options)
    known = model.get_params(deep=False)
    if "monotone" in options and "monotone" not in known:
        raise RungError(
            f"The model {name!r} cannot keep to --monotone. Use 'linear', 'mars' or the default."
        )
    if name == "auto":
        of_mars = by_name("mars", "order" in options).get_params()
        if own := [each for each in model_options(settings, known | of_mars) if each not in known]:
            raise RungError(
                f"{own[0]} is an option of MARS, and not of the stack. Add --model mars."
            )
    model.set_params(**options | model_options(settings, known))
    for option, lack in _LACKS.items():
        if flags[option] is not None:
            if option not in known:
                raise RungError(
                    f"The model {name!r} {lack} Leave --{option.replace('_', '-')} out."
                )
            model.set_params(**{option: flags[option]})
    return model
