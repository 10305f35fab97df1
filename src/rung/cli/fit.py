"""`rung fit`."""

import time
from pathlib import Path

import typer

from rung.cli.arguments import check_output, model_options
from rung.cli.messages import show, show_frame
from rung.cli.problem import Request, load_problem
from rung.estimators.catalogue import by_name


def run(request: Request, model_name: str, settings: list[str], out: Path | None) -> None:
    out = out or Path(f"{request.data.stem}.rung")
    check_output(out, request.data)
    problem = load_problem(request)
    model = by_name(model_name, problem.ordered).set_params(**problem.options)
    model.set_params(**model_options(settings, model.get_params(deep=False)))
    start = time.monotonic()
    model.fit(problem.x, problem.y, sample_weight=problem.weight)
    model.save(out)
    show(
        f"Fitted {type(model).__name__} to {len(problem.y):,} rows and {problem.x.shape[1]} "
        f"inputs in {time.monotonic() - start:.1f} s."
    )
    if hasattr(model, "members_"):
        show_frame(
            model.members_.rename(
                columns={"name": "member", "log_loss": "left-out log loss", "log_loss_se": "se"}
            )
        )
    if model.diagnostics_.converged:
        show(model.diagnostics_.verdict)
    show(f"Saved {out}.")
    if model.diagnostics_.interrupted:
        raise typer.Exit(130)
