"""The commands and their arguments. Each imports what it needs only when it runs."""

import shlex
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rung
from rung.cli.lists import as_lists
from rung.tables.options import ReadOptions

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


Data = Annotated[Path, Argument(metavar="DATA", help="A CSV, TSV, Excel or Parquet file.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by `rung fit`.")]
Target = Annotated[str, _text("COLUMN", "The column to predict.")]
OtherTarget = Annotated[str | None, _text("COLUMN", "The true labels. [default: as in fitting]")]
Order = Annotated[str | None, _text("A,B,C", "The labels from low to high.")]
Unordered = Annotated[bool, Option("--unordered", help="Treat numeric labels as having no order.")]
Drop = Annotated[list[str] | None, _text("A,B", "Columns to leave out.")]
Weight = Annotated[str | None, _text("COLUMN", "How many cases each row stands for.")]
Group = Annotated[str | None, _text("COLUMN", "Rows that share its value are held out together.")]
Costs = Annotated[
    str | None,
    _text(
        "PRICES",
        "The price of missing each label (a=1,b=5), absolute, squared, or a CSV file with a row "
        "for each true label.",
    ),
]
Scheduler = Annotated[str | None, _text("ADDRESS", "Fit on this Dask cluster.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The random seed.")]

Sheet = Annotated[str | None, _text("NAME", "Reading: the sheet of a workbook.")]
HeaderRow = Annotated[int | None, _text("N", "Reading: the line of the column names.")]
Separator = Annotated[str | None, _text("CHAR", "Reading: what separates fields, or tab.")]
Encoding = Annotated[str | None, _text("NAME", "Reading: such as utf-8 or cp1252.")]
Decimal = Annotated[str | None, _text("MARK", "Reading: the decimal mark, . or ,")]
Dates = Annotated[str | None, _text("ORDER", "Reading: day-first or month-first.")]
Missing = Annotated[list[str] | None, _text("A,B", "Reading: more marks for a missing value.")]
Text = Annotated[list[str] | None, _text("A,B", "Reading: columns that are labels, as written.")]


def _reading(context: typer.Context) -> ReadOptions:
    given = context.params
    single = {
        name: given[name]
        for name in ("sheet", "header_row", "separator", "encoding", "decimal", "dates")
    }
    return ReadOptions(
        **single, missing=as_lists(given["missing"]), text=as_lists(given.get("text"))
    )


def _request(context: typer.Context) -> Any:
    from rung.cli.problem import Request

    given = context.params
    names = ("target", "order", "unordered", "weight", "group", "costs", "seed")
    return Request(
        Path(given["data"]),
        _reading(context),
        drop=as_lists(given["drop"]),
        **{name: given[name] for name in names},
    )


def _cluster(address: str | None) -> AbstractContextManager[None]:
    from rung.core.cluster import connected

    return connected(address)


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
def demo(
    report: Annotated[Path, _text("FILE.html", "Where to write the report.")] = Path(
        "rung-demo.html"
    ),
) -> None:
    """Fit and score a small real data set, and write its report."""
    from rung.cli import demo

    demo.run(report)


@app.command()
def fit(
    context: typer.Context,
    data: Data,
    target: Target,
    order: Order = None,
    unordered: Unordered = False,
    model: Annotated[
        str,
        _text(
            "NAME",
            "auto, linear, hme, mars, gp or svm. auto is a stack of "
            "several, or mars for unordered labels.",
        ),
    ] = "auto",
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="OPTION=VALUE", help="An option of the model. May be repeated."),
    ] = None,
    drop: Drop = None,
    weight: Weight = None,
    group: Group = None,
    costs: Costs = None,
    seed: Seed = 0,
    out: Annotated[
        Path | None, _text("MODEL", "Where to save. [default: DATA's name, .rung]")
    ] = None,
    report: Annotated[Path | None, _text("FILE.html", "Also write a report.")] = None,
    checkpoint: Annotated[
        Path | None, _text("FOLDER", "Save sampling here, so that the same command resumes it.")
    ] = None,
    scheduler: Scheduler = None,
    sheet: Sheet = None,
    header_row: HeaderRow = None,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    missing: Missing = None,
    text: Text = None,
) -> None:
    """Fit a model to a table, and save it."""
    from rung.cli import fit

    command = shlex.join(["rung", *context.obj])
    with _cluster(scheduler):
        fit.run(_request(context), model, settings or [], out, report, checkpoint, command)


@app.command()
def predict(
    context: typer.Context,
    model: Model,
    data: Data,
    out: Annotated[Path | None, _text("FILE", "Where to write. [default: standard output]")] = None,
    keep: Annotated[
        list[str] | None, _text("A,B", "Columns to copy through, such as identifiers.")
    ] = None,
    interval: Annotated[float, _text("SHARE", "The credible intervals' probability.")] = 0.9,
    target: OtherTarget = None,
    sheet: Sheet = None,
    header_row: HeaderRow = None,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    missing: Missing = None,
) -> None:
    """Score the rows of a table, as CSV."""
    from rung.cli import predict

    predict.run(model, data, _reading(context), out, as_lists(keep), interval, target)


@app.command()
def compare(
    context: typer.Context,
    data: Data,
    target: Target,
    order: Order = None,
    unordered: Unordered = False,
    models: Annotated[
        list[str] | None, _text("A,B", "The models. [default: all that apply]")
    ] = None,
    folds: Annotated[int, Option(metavar="N", min=2, help="The number of folds.")] = 5,
    drop: Drop = None,
    weight: Weight = None,
    group: Group = None,
    costs: Costs = None,
    seed: Seed = 0,
    out: Annotated[Path | None, _text("FILE", "Also write the scores as CSV.")] = None,
    scheduler: Scheduler = None,
    sheet: Sheet = None,
    header_row: HeaderRow = None,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    missing: Missing = None,
    text: Text = None,
) -> None:
    """Cross-validate the models on a table."""
    from rung.cli import compare

    with _cluster(scheduler):
        compare.run(_request(context), as_lists(models), folds, out)


@app.command()
def report(
    context: typer.Context,
    model: Model,
    data: Data,
    out: Annotated[Path, _text("FILE.html", "Where to write the page.")],
    target: OtherTarget = None,
    weight: Weight = None,
    group: Group = None,
    scheduler: Scheduler = None,
    sheet: Sheet = None,
    header_row: HeaderRow = None,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    missing: Missing = None,
) -> None:
    """Write a report on a model, from a table with true labels."""
    from rung.cli import report

    with _cluster(scheduler):
        report.run(model, data, _reading(context), out, target, weight, group)
