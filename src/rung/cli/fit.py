"""`rung fit`."""

import time
from pathlib import Path

import typer

from rung.cli.arguments import check_output, estimator_class, model_options
from rung.cli.messages import show
from rung.cli.problem import Request, load_problem


def run(request: Request, model_name: str, settings: list[str], out: Path | None) -> None:
    out = out or Path(f"{request.data.stem}.rung")
    check_output(out, request.data)
    problem = load_problem(request)
    model = estimator_class(model_name, problem.ordered)(**problem.options)
    model.set_params(**model_options(settings, model.get_params(deep=False)))
    start = time.monotonic()
    model.fit(problem.x, problem.y, sample_weight=problem.weight)
    model.save(out)
    show(
        f"Fitted {type(model).__name__} to {len(problem.y):,} rows and {problem.x.shape[1]} "
        f"inputs in {time.monotonic() - start:.1f} s."
    )
    if model.diagnostics_.converged:
        show(model.diagnostics_.verdict)
    show(f"Saved {out}.")
    if model.diagnostics_.interrupted:
        raise typer.Exit(130)
