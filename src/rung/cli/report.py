"""`rung report`."""

from pathlib import Path
from typing import Any

import pandas as pd

import rung
from rung.cli.arguments import check_output
from rung.cli.messages import show
from rung.cli.problem import Problem, labelled, read_labels
from rung.core.errors import RungError, listed
from rung.tables.options import ReadOptions
from rung.tables.reading import Reader, find_column, need_column
from rung.tables.schema import as_text


def run(
    model_path: Path,
    data: Path,
    reading: ReadOptions,
    out: Path,
    target: str | None,
    weight: str | None,
    group: str | None,
) -> None:
    check_output(out, data, model_path)
    model = rung.load(model_path)
    reader, origin = Reader(data, reading, model._schema.names), model._origin
    raw = reader.whole()
    target = column_named(target, origin.target, raw)
    if target is None:
        raise RungError(f"A report needs true labels. Name their column in {data} with --target.")
    weight, group = column_named(weight, origin.weight, raw), column_named(group, origin.group, raw)
    y = true_labels(model, reader, raw[target])
    unknown = y[y.notna() & ~y.isin(model._labels.values)]
    if len(unknown):
        raise RungError(
            f"Line {unknown.index[0]} has the label {listed(unknown[:1])}, which the model does "
            f"not know; it has {listed(model._labels.values)}. Correct it, or fit again with it."
        )
    x = reader.inputs_of(model._schema, raw[y.notna()], besides=[target, weight, group])
    write(model, labelled(reader, raw, x, y, weight, group), out)


def column_named(given: str | None, remembered: str | None, raw: pd.DataFrame) -> str | None:
    """The column that the user names, or else the one that played this part in fitting, if any."""
    if given is not None:
        return need_column(given, raw.columns)
    return remembered and find_column(remembered, raw.columns)


def true_labels(model: Any, reader: Reader, raw: pd.Series) -> pd.Series:
    """The model's own labels where the file's match them, whatever their type there."""
    known = {as_text(label): label for label in model._labels.values}
    y = read_labels(reader, raw, list(known))
    return y.astype(object).map(lambda label: known.get(as_text(label), label), na_action="ignore")


def write(model: Any, problem: Problem, out: Path) -> None:
    given: dict[str, Any] = {
        "sample_weight": problem.weight,
        "groups": problem.groups,
        "notes": problem.notes,
    }
    show("")
    for finding in rung.write_report(model, problem.x, problem.y, out, **given):
        show(f"{finding.question} {finding.answer}")
    show(f"Wrote {out}.")
