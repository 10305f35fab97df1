"""`rung fit`."""

import time
from dataclasses import replace
from pathlib import Path

import typer

from rung.cli import report
from rung.cli.arguments import check_output, model_options
from rung.cli.messages import show, show_members
from rung.cli.problem import Request, load_problem
from rung.core.errors import RungError
from rung.estimators.catalogue import by_name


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
    problem, options = load_problem(request)
    model = by_name(model_name, "order" in options).set_params(**options)
    model.set_params(**model_options(settings, model.get_params(deep=False)))
    if checkpoint is not None:
        if not hasattr(model, "checkpoint"):
            raise RungError(f"The model {model_name!r} does not sample. Leave --checkpoint out.")
        model.checkpoint = checkpoint
    start = time.monotonic()
    model.fit(problem.x, problem.y, sample_weight=problem.weight)
    model._origin = replace(model._origin, group=request.group, command=command)
    model.save(out)
    show(
        f"Fitted {type(model).__name__} to {len(problem.y):,} rows and {problem.x.shape[1]} "
        f"inputs in {time.monotonic() - start:.1f} s."
    )
    show_members(model)
    if model.diagnostics_.converged:
        show(model.diagnostics_.verdict)
    show(f"Saved {out}.")
    if model.diagnostics_.interrupted:
        raise typer.Exit(130)
    if page is not None:
        report.write(model, problem, page)
