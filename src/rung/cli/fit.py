"""`rung fit`."""

import time
from pathlib import Path

import typer

from rung.cli.arguments import check_output, model_options
from rung.cli.cases import Request, load_cases
from rung.cli.messages import show, show_members
from rung.errors import RungError
from rung.estimators.base import fitted_of, record_command
from rung.estimators.stack import CATALOGUE


def run(
    request: Request,
    model_name: str,
    settings: list[str],
    out: Path | None,
    page: Path | None,
    checkpoint: Path | None,
    command: str,
) -> None:
    out = out or Path(f"{request.data.stem}.rung")
    check_output(out, request.data)
    if page is not None:
        check_output(page, request.data, out)
    cases, options = load_cases(request)
    model = CATALOGUE.by_name(model_name, "order" in options).set_params(**options)
    model.set_params(**model_options(settings, model.get_params(deep=False)))
    if checkpoint is not None:
        if "checkpoint" not in model.get_params(deep=False):
            raise RungError(f"The model {model_name!r} does not sample. Leave --checkpoint out.")
        model.set_params(checkpoint=checkpoint)
    start = time.monotonic()
    model.fit(cases.x, cases.y, sample_weight=cases.weight)
    record_command(model, command, request.group)
    model.save(out)
    show(
        f"Fitted {type(model).__name__} to {len(cases.y):,} rows and {cases.x.shape[1]} "
        f"inputs in {time.monotonic() - start:.1f} s."
    )
    show_members(fitted_of(model).posterior.describe_members())
    if model.diagnostics_.converged:
        show(model.diagnostics_.verdict)
    show(f"Saved {out}.")
    if model.diagnostics_.interrupted:
        raise typer.Exit(130)
    if page is not None:
        from rung.cli import report  # Only now, since Matplotlib is slow to import.

        report.write(model, cases, page)
