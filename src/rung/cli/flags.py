"""The arguments that several commands share."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rung.errors import RungError


def as_list(text: str) -> list[str]:
    """The items of one CSV line."""
    try:
        return [item.strip() for item in next(csv.reader([text], skipinitialspace=True), [])]
    except csv.Error:
        raise RungError(f'Cannot read {text!r} as a list. Write it as a,b,"c, d".') from None


def as_lists(texts: Iterable[str] | None) -> list[str]:
    """The items of a flag that may be repeated."""
    return [item for text in texts or () for item in as_list(text)]


def text_flag(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


TABLE_KINDS = ".csv, .tsv, .csv.gz, .parquet or .xlsx"
DataFile = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, Excel, Parquet, SPSS, Stata or SAS file; - is standard input.",
    ),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file written by `rung fit`.")]
Target = Annotated[str, text_flag("COLUMN", "The column to predict.")]
OtherTarget = Annotated[
    str | None, text_flag("COLUMN", "The true labels. [default: as in fitting]")
]
Order = Annotated[
    list[str] | None,
    text_flag("A,B,C", "The labels from low to high. Repeat it as COLUMN=A,B,C for an input."),
]
Unordered = Annotated[bool, Option("--unordered", help="Treat numeric labels as having no order.")]
Drop = Annotated[list[str] | None, text_flag("A,B", "Columns to leave out.")]
Weight = Annotated[str | None, text_flag("COLUMN", "Each row's count, or its sampling weight.")]
Weighting = Annotated[
    str | None,
    text_flag(
        "KIND",
        "counts, sampling or auto, which takes counts only from a table of frequencies. "
        "[default: auto, or as in fitting]",
    ),
]
Interval = Annotated[float, text_flag("SHARE", "The credible intervals' probability.")]
Group = Annotated[
    str | None,
    text_flag(
        "COLUMN",
        "Rows that share its value are related. The model allows for that, and they are held out "
        "together, unless by --time.",
    ),
]
Time = Annotated[
    str | None,
    text_flag("COLUMN", "Score held-out rows by fits to earlier ones. The column is no input."),
]
Monotone = Annotated[
    list[str] | None,
    text_flag("A=+,B=-", "Inputs that may only raise (+) or only lower (-) the label."),
]
Costs = Annotated[
    str | None,
    text_flag(
        "PRICES",
        "The price of missing each label (a=1,b=5), absolute, squared, or a CSV file with a row "
        "for each true label.",
    ),
]
Formula = Annotated[
    str | None,
    text_flag("TERMS", 'Fit a regression for a study, such as "arm * visit + (1 | patient)".'),
]
Nominal = Annotated[
    str | None, text_flag("TERMS", "The regression's terms with an effect for each cut point.")
]
Scale = Annotated[
    str | None, text_flag("TERMS", "The regression's terms that change the labels' spread.")
]
Prior = Annotated[
    list[str] | None,
    text_flag("TERM=MEAN,SD", "A normal prior for one term of a regression. May be repeated."),
]
Strata = Annotated[
    str | None,
    text_flag("COLUMN", "A survey's strata, for a regression. --group is numbered within them."),
]
Upper = Annotated[
    str | None,
    text_flag("COLUMN", "For a regression: each label lies from the target's to this column's."),
]
Above = Annotated[
    str | None, text_flag("A,B", "Give a continuous outcome's chance of exceeding these values.")
]
Quantiles = Annotated[
    str | None, text_flag("A,B", "Give these quantiles of a continuous outcome, as in 0.5,0.9.")
]
Exceeds = Annotated[
    float | None,
    text_flag("SIZE", "Give each effect's probability of being above this, on the link's scale."),
]
Contrast = Annotated[
    str | None,
    text_flag("COLUMN", "Show this input's mean effect; COLUMN=A,B sets B against A."),
]
By = Annotated[
    str | None,
    text_flag("COLUMN", "Show held-out scores, and a regression's predictive check, by segment."),
]
Scheduler = Annotated[str | None, text_flag("ADDRESS", "Fit on this Dask cluster.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The random seed.")]

Sheet = Annotated[str | None, text_flag("NAME", "Reading: the sheet of a workbook.")]
HeaderRow = Annotated[int | None, text_flag("N", "Reading: the line of the column names.")]
SkipRows = Annotated[
    int | None, text_flag("N", "Reading: rows below the header that are no cases.")
]
Separator = Annotated[str | None, text_flag("CHAR", "Reading: what separates fields, or tab.")]
Encoding = Annotated[str | None, text_flag("NAME", "Reading: such as utf-8 or cp1252.")]
Decimal = Annotated[str | None, text_flag("MARK", "Reading: the decimal mark, . or ,")]
Dates = Annotated[str | None, text_flag("ORDER", "Reading: day-first or month-first.")]
Missing = Annotated[
    list[str] | None,
    text_flag("A,B", "Reading: more marks for a missing value; COLUMN=A,B for one column."),
]
Text = Annotated[
    list[str] | None, text_flag("A,B", "Reading: columns that are labels, as written.")
]
