"""The commands and their arguments. Each imports what it needs only when it runs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import rung

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Argument(metavar="DATA", help="A table, one row per case.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by `rung fit`.")]
Target = Annotated[str, Option(metavar="COLUMN", help="The column to predict.")]
Order = Annotated[str | None, Option(metavar="A,B,C", help="The labels from low to high.")]
Unordered = Annotated[bool, Option("--unordered", help="Treat numeric labels as having no order.")]
Drop = Annotated[list[str] | None, Option(metavar="A,B", help="Columns to leave out.")]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="How many cases each row stands for.")]
Costs = Annotated[
    str | None,
    Option(
        "--costs",
        metavar="COSTS",
        help="Prices of missing a label (a=1,b=5), absolute, squared, or a CSV file with a row "
        "for each true label.",
    ),
]
Group = Annotated[
    str | None, Option(metavar="COLUMN", help="Rows that share its value are held out together.")
]
Seed = Annotated[int, Option(metavar="N", min=0, help="The random seed.")]


def _version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"rung {rung.__version__}")
        raise typer.Exit


@app.callback()
def _rung(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Bayesian prediction of categories, above all ordered ones, from tables."""


@app.command()
def demo() -> None:
    """Fit and score a small real data set."""
    from rung.cli import demo

    demo.run()


@app.command()
def fit(
    data: Data,
    target: Target,
    order: Order = None,
    unordered: Unordered = False,
    model: Annotated[
        str,
        Option(
            metavar="NAME",
            help="auto, linear, hme, mars, gp or svm. auto is a stack of several, or mars for unordered labels.",
        ),
    ] = "auto",
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="OPTION=VALUE", help="An option of the model. May be repeated."),
    ] = None,
    drop: Drop = None,
    weight: Weight = None,
    costs: Costs = None,
    seed: Seed = 0,
    out: Annotated[
        Path | None, Option(metavar="MODEL", help="Where to save. [default: DATA's name, .rung]")
    ] = None,
) -> None:
    """Fit a model to a table, and save it."""
    from rung.cli import fit
    from rung.cli.problem import Request

    request = Request(data, target, order, unordered, drop or [], weight, costs, seed, None)
    fit.run(request, model, settings or [], out)


@app.command()
def predict(
    model: Model,
    data: Data,
    out: Annotated[Path | None, Option(metavar="FILE", help="[default: standard output]")] = None,
    interval: Annotated[float, Option(help="The credible intervals' probability.")] = 0.9,
) -> None:
    """Score the rows of a table, as CSV."""
    from rung.cli import predict

    predict.run(model, data, out, interval)


@app.command()
def compare(
    data: Data,
    target: Target,
    order: Order = None,
    unordered: Unordered = False,
    models: Annotated[str | None, Option(metavar="A,B", help="[default: all that apply]")] = None,
    folds: Annotated[int, Option(metavar="N", min=2, help="The number of folds.")] = 5,
    group: Group = None,
    drop: Drop = None,
    weight: Weight = None,
    costs: Costs = None,
    seed: Seed = 0,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the scores as CSV.")
    ] = None,
) -> None:
    """Cross-validate the models on a table."""
    from rung.cli import compare
    from rung.cli.problem import Request

    request = Request(data, target, order, unordered, drop or [], weight, costs, seed, group)
    compare.run(request, models, folds, out)
