"""The commands and their arguments. Each imports what it needs only when it runs."""

import gc
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from rung.cli import flags
from rung.cli.flags import as_list, as_lists, text_flag
from rung.errors import RungError
from rung.registry import short_names
from rung.version import __version__

if TYPE_CHECKING:
    from rung.cli.cases import Request
    from rung.io.conventions import ReadOptions

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


_FORMULAS = ("formula", "nominal", "scale")


def _reading(context: typer.Context) -> "ReadOptions":
    from rung.io.conventions import ReadOptions

    given = context.params
    single = ("sheet", "header_row", "skip_rows", "separator", "encoding", "decimal", "dates")
    return ReadOptions(
        **{name: given[name] for name in single},
        missing=[as_list(text) for text in given["missing"] or ()],
        text=as_lists(given["text"]),
    )


def _regression_flags(context: typer.Context) -> list[str]:
    """Those given that only a regression takes."""
    names = (*_FORMULAS, "prior", "strata", "upper", "above", "quantiles")
    return [name for name in names if context.params.get(name) not in (None, (), [])]


def _regression_options(context: typer.Context) -> dict[str, Any]:
    from rung.cli.arguments import parse_numbers, parse_priors

    given = context.params
    found = {name: parse_numbers(given.get(name), name) for name in ("above", "quantiles")}
    priors = parse_priors(given.get("prior") or ())
    return {name: value for name, value in (*found.items(), ("priors", priors)) if value}


def _request(context: typer.Context) -> "Request":
    from rung.cli.cases import Request

    given = context.params
    names = ("target", "unordered", "weight", "weighting", "group", "costs", "seed")
    return Request(
        Path(given["data"]),
        _reading(context),
        order=given["order"] or (),
        drop=as_lists(given["drop"]),
        time=given["time"],
        monotone=as_lists(given["monotone"]),
        by=given.get("by"),
        strata=given.get("strata"),
        upper=given.get("upper"),
        regression=_regression_options(context),
        is_regression=given.get("model") == "regression" or bool(_regression_flags(context)),
        formulas={name: given[name] for name in _FORMULAS if given.get(name) is not None},
        **{name: given[name] for name in names},
    )


def _cluster(address: str | None) -> AbstractContextManager[None]:
    from rung.runtime.cluster import connected

    return connected(address)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Hides what is imported from the garbage collector, both now and when the process ends.

    Searching those objects would take a quarter of the time of scoring a small file.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"rung {__version__}")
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
    report: Annotated[Path, text_flag("FILE.html", "Where to write the report.")] = Path(
        "rung-demo.html"
    ),
) -> None:
    """Fit and score a small real data set, and write its report."""
    from rung.cli import demo

    demo.run(report)


@app.command()
def fit(
    context: typer.Context,
    data: flags.DataFile,
    target: flags.Target,
    order: flags.Order = None,
    unordered: flags.Unordered = False,
    model: Annotated[
        str,
        text_flag(
            "NAME",
            f"One of {', '.join(short_names(ordered=True))}. auto is a stack of several, or "
            "regression given a formula.",
        ),
    ] = "auto",
    formula: flags.Formula = None,
    nominal: flags.Nominal = None,
    scale: flags.Scale = None,
    prior: flags.Prior = None,
    strata: flags.Strata = None,
    upper: flags.Upper = None,
    contrast: flags.Contrast = None,
    exceeds: flags.Exceeds = None,
    above: flags.Above = None,
    quantiles: flags.Quantiles = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="OPTION=VALUE", help="An option of the model. May be repeated."),
    ] = None,
    drop: flags.Drop = None,
    weight: flags.Weight = None,
    weighting: flags.Weighting = None,
    group: flags.Group = None,
    time: flags.Time = None,
    monotone: flags.Monotone = None,
    costs: flags.Costs = None,
    seed: flags.Seed = 0,
    out: Annotated[
        Path | None, text_flag("MODEL", "Where to save. [default: DATA's name, .rung]")
    ] = None,
    keep_rows: Annotated[
        bool, Option("--keep-rows", help="Save even a model that must hold its training rows.")
    ] = False,
    report: Annotated[Path | None, text_flag("FILE.html", "Also write a report.")] = None,
    by: flags.By = None,
    interval: flags.Interval = 0.9,
    checkpoint: Annotated[
        Path | None, text_flag("FOLDER", "Save sampling here, so that the same command resumes it.")
    ] = None,
    max_seconds: Annotated[
        float | None,
        text_flag("N", "A time budget for the fit, apart from reading and the report."),
    ] = None,
    scheduler: flags.Scheduler = None,
    sheet: flags.Sheet = None,
    header_row: flags.HeaderRow = None,
    skip_rows: flags.SkipRows = None,
    separator: flags.Separator = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    missing: flags.Missing = None,
    text: flags.Text = None,
) -> None:
    """Fit a model to a table, and save it."""
    from rung.cli import fit

    if own := _regression_flags(context):
        if model not in ("auto", "regression"):
            raise RungError(
                f"--{own[0]} is for the model 'regression', and not for {model!r}. Leave --model "
                "out."
            )
        model = "regression"
    command = shlex.join(["rung", *context.obj])
    with _cluster(scheduler):
        outputs = fit.Outputs(out, report, interval, contrast, exceeds, keep_rows)
        own_flags = {"checkpoint": checkpoint, "max_seconds": max_seconds}
        fit.run(_request(context), model, settings or [], outputs, own_flags, command)


@app.command()
def predict(
    context: typer.Context,
    model: flags.ModelFile,
    data: flags.DataFile,
    out: Annotated[
        Path | None,
        text_flag(
            "FILE", f"Where to write: {flags.TABLE_KINDS}. [default: CSV on standard output]"
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, text_flag("A,B", "Columns to copy through, such as identifiers.")
    ] = None,
    line_numbers: Annotated[
        bool, Option("--line-numbers", help="Add a column with each row's line in DATA.")
    ] = False,
    interval: flags.Interval = 0.9,
    reasons: Annotated[
        int, Option(metavar="N", min=0, max=100, help="Add each row's N strongest reasons.")
    ] = 0,
    towards: Annotated[
        str | None,
        text_flag(
            "LABEL", "List only the reasons towards this label; of ordered ones, the first or last."
        ),
    ] = None,
    coverage: Annotated[
        float | None, text_flag("SHARE", "Add the labels that hold the truth so often, as in 0.9.")
    ] = None,
    above: flags.Above = None,
    quantiles: flags.Quantiles = None,
    target: flags.OtherTarget = None,
    sheet: flags.Sheet = None,
    header_row: flags.HeaderRow = None,
    skip_rows: flags.SkipRows = None,
    separator: flags.Separator = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    missing: flags.Missing = None,
    text: flags.Text = None,
) -> None:
    """Score the rows of a table."""
    with _uncollected():
        from rung.cli import predict

    wanted = predict.Wanted(as_lists(keep), line_numbers, interval, reasons, towards, coverage)
    predict.run(model, data, _reading(context), out, wanted, target, _regression_options(context))


@app.command()
def compare(
    context: typer.Context,
    data: flags.DataFile,
    target: flags.Target,
    order: flags.Order = None,
    unordered: flags.Unordered = False,
    models: Annotated[
        list[str] | None, text_flag("A,B", "The models. [default: all that apply]")
    ] = None,
    folds: Annotated[int, Option(metavar="N", min=2, help="The number of folds.")] = 5,
    drop: flags.Drop = None,
    weight: flags.Weight = None,
    weighting: flags.Weighting = None,
    group: flags.Group = None,
    time: flags.Time = None,
    monotone: flags.Monotone = None,
    costs: flags.Costs = None,
    seed: flags.Seed = 0,
    out: Annotated[
        Path | None, text_flag("FILE", f"Also write the scores: {flags.TABLE_KINDS}.")
    ] = None,
    scheduler: flags.Scheduler = None,
    sheet: flags.Sheet = None,
    header_row: flags.HeaderRow = None,
    skip_rows: flags.SkipRows = None,
    separator: flags.Separator = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    missing: flags.Missing = None,
    text: flags.Text = None,
) -> None:
    """Cross-validate the models on a table."""
    from rung.cli import compare

    with _cluster(scheduler):
        compare.run(_request(context), as_lists(models), folds, out)


@app.command()
def report(
    context: typer.Context,
    model: flags.ModelFile,
    data: flags.DataFile,
    out: Annotated[Path, text_flag("FILE.html", "Where to write the page.")],
    interval: flags.Interval = 0.9,
    contrast: flags.Contrast = None,
    exceeds: flags.Exceeds = None,
    above: flags.Above = None,
    quantiles: flags.Quantiles = None,
    strata: flags.Strata = None,
    upper: flags.Upper = None,
    by: flags.By = None,
    against: Annotated[
        list[Path] | None, text_flag("MODEL", "Another model, to score on the same rows.")
    ] = None,
    target: flags.OtherTarget = None,
    weight: flags.Weight = None,
    weighting: flags.Weighting = None,
    group: flags.Group = None,
    time: flags.Time = None,
    order: Annotated[
        list[str] | None, text_flag("COLUMN=A,B,C", "The periods of --time, from first to last.")
    ] = None,
    scheduler: flags.Scheduler = None,
    sheet: flags.Sheet = None,
    header_row: flags.HeaderRow = None,
    skip_rows: flags.SkipRows = None,
    separator: flags.Separator = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    missing: flags.Missing = None,
    text: flags.Text = None,
) -> None:
    """Write a report on a model, from a table with true labels."""
    from rung.cli import cases, report

    with _cluster(scheduler):
        columns = cases.Columns(
            target, weight, weighting, group, time, order or [], by, strata, upper
        )
        asked = report.Asked(interval, contrast, exceeds, _regression_options(context))
        report.run(model, data, _reading(context), out, columns, asked, against or [])


@app.command()
def recalibrate(
    context: typer.Context,
    model: flags.ModelFile,
    out: Annotated[Path, text_flag("FILE", "Where to save the new model.")],
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="Recent rows, with their true labels.")
    ] = None,
    rates: Annotated[
        list[str] | None, text_flag("A=0.1,B=0.9", "In place of DATA: the labels' true shares.")
    ] = None,
    target: flags.OtherTarget = None,
    weight: flags.Weight = None,
    weighting: flags.Weighting = None,
    group: Annotated[
        str | None, text_flag("COLUMN", "Rows that share its value are related.")
    ] = None,
    sheet: flags.Sheet = None,
    header_row: flags.HeaderRow = None,
    skip_rows: flags.SkipRows = None,
    separator: flags.Separator = None,
    encoding: flags.Encoding = None,
    decimal: flags.Decimal = None,
    dates: flags.Dates = None,
    missing: flags.Missing = None,
    text: flags.Text = None,
) -> None:
    """Adjust a model to recent outcomes, or to stated rates."""
    from rung.cli import cases, recalibrate

    columns = cases.Columns(target, weight, weighting, group)
    recalibrate.run(model, data, as_lists(rates), _reading(context), out, columns)


@app.command()
def export(
    model: flags.ModelFile,
    out: Annotated[Path, text_flag("FILE.onnx", "Where to write.")],
) -> None:
    """Write a model as an ONNX file, which scores rows without Rung or Python."""
    from rung import modelfile
    from rung.cli.arguments import check_output
    from rung.cli.messages import show
    from rung.export import write_onnx

    check_output(out, model)
    gap = write_onnx(modelfile.read(model), out)
    show(f"Wrote {out}. On made-up rows, its probabilities are within {gap:.0e} of the model's.")
