"""`rung fit`."""

import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

import typer

from rung.cli.arguments import (
    check_interval,
    check_output,
    costs_file,
    model_options,
    parse_contrast,
)
from rung.cli.cases import Request, load_cases
from rung.cli.messages import show, show_members, tell
from rung.errors import RungError
from rung.estimators.base import fitted_of, record_command
from rung.estimators.stack import CATALOGUE
from rung.estimators.summaries import regression_of
from rung.reading.packing import STANDARD_INPUT, unpacked_name


class Outputs(NamedTuple):
    """What is wanted of a fit. `interval` is for the `page`."""

    model: Path | None
    page: Path | None
    interval: float
    contrast: str | None


def run(
    request: Request,
    model_name: str,
    settings: list[str],
    outputs: Outputs,
    checkpoint: Path | None,
    command: str,
) -> None:
    out, page, interval, contrast = outputs
    stem = "model" if request.data == STANDARD_INPUT else unpacked_name(request.data).stem
    out, inputs = out or Path(f"{stem}.rung"), (request.data, costs_file(request.costs))
    check_interval(interval)
    check_output(out, *inputs)
    if page is not None:
        check_output(page, *inputs, out)
    if request.formulas:
        if model_name not in ("auto", "regression"):
            raise RungError(
                f"--{next(iter(request.formulas))} is for the model 'regression', and not for "
                f"{model_name!r}. Leave --model out."
            )
        model_name = "regression"
    cases, options = load_cases(request)
    asked = parse_contrast(contrast, list(cases.x))
    model = CATALOGUE.by_name(model_name, "order" in options).set_params(
        **options, **request.formulas
    )
    model.set_params(**model_options(settings, model.get_params(deep=False)))
    if checkpoint is not None:
        if "checkpoint" not in model.get_params(deep=False):
            raise RungError(
                f"The model {model_name!r} keeps no checkpoints. Leave --checkpoint out."
            )
        model.set_params(checkpoint=checkpoint)
    start = time.monotonic()
    model.fit(cases.x, cases.y, sample_weight=cases.weight, groups=cases.groups)
    record_command(model, command, request.group)
    if model.diagnostics_.interrupted and out.exists():
        tell(f"The fit was interrupted, so {out} is left as it was.")
        names = (out.with_stem(f"{out.stem}-interrupted-{number}") for number in count(1))
        out = next(name for name in names if not name.exists())
    model.save(out)
    show(
        f"Fitted {type(model).__name__} to {len(cases.y):,} rows and {model.n_features_in_} "
        f"inputs in {time.monotonic() - start:.1f} s."
    )
    if weights := fitted_of(model).origin.weights_in_words:
        show(weights)
    show_members(fitted_of(model).posterior.describe_members())
    if model.diagnostics_.converged:
        show(model.diagnostics_.verdict)
    show(f"Saved {out}.")
    if model.diagnostics_.interrupted:
        raise typer.Exit(130)
    if regression_of(fitted_of(model)) is not None or asked is not None:
        from rung.cli.effects import show_effects  # Only now, since few fits need it.

        show_effects(model, cases, asked)
    if page is not None:
        from rung.cli import report  # Only now, since Matplotlib is slow to import.

        report.write(model, cases, page, interval, asked)
