"""`rung report`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from rung.cli.arguments import (
    check_output,
    check_share,
    check_weighting,
    parse_contrast,
    parse_orders,
)
from rung.cli.cases import FileCases, column_named, labelled, true_labels
from rung.cli.messages import show_findings
from rung.errors import RungError, listed
from rung.estimators.base import Classifier, load
from rung.fitted import as_fitted
from rung.io.conventions import ReadOptions
from rung.io.reader import Reader
from rung.report.page import write_report


class Columns(NamedTuple):
    """The flags that name columns, and the kind of the weights."""

    target: str | None
    weight: str | None
    weighting: str | None
    group: str | None
    time: str | None
    contrast: str | None
    order: list[str]


def run(
    model_path: Path,
    data: Path,
    reading: ReadOptions,
    out: Path,
    interval: float,
    columns: Columns,
) -> None:
    target, weight, weighting, group, time, contrast, order = columns
    check_share(interval)
    check_output(out, data, model_path)
    model = load(model_path)
    fitted = as_fitted(model)
    origin = fitted.origin
    reader = Reader(data, reading, schema=fitted.schema, others=origin.written)
    raw = reader.whole()
    target = column_named(target, origin.target, reader)
    if target is None:
        raise RungError(
            f"A report needs true labels. Name their column in {reader.name} with --target."
        )
    each_once = weight == "1" and not reader.names.find(weight)
    weight = None if each_once else column_named(weight, origin.weight, reader)
    group = column_named(group, origin.group, reader)
    time = column_named(time, origin.time, reader)
    check_weighting(weighting, weight)
    if weighting is not None:
        model.set_params(weighting=weighting)
    y = true_labels(fitted.labels, reader, raw, target)
    unknown = y[y.notna() & ~y.isin(fitted.labels.values)]
    if len(unknown):
        raise RungError(
            f"Line {unknown.index[0]} has the label {listed(unknown[:1])}, which the model does "
            f"not know; it has {listed(fitted.labels.values)}. Correct it, mark it as missing with "
            "--missing, or fit again with it."
        )
    x = reader.inputs_of(fitted.schema, raw.where(y.notna()), besides=[target, weight, group, time])
    orders = parse_orders(order, reader.names, time or target)
    if orders.keys() - {time}:
        raise RungError(
            "The model has the order of its labels and inputs. Here --order is for --time."
        )
    cases = labelled(reader, raw, x, y, weight, group, time, orders.get(time or ""))
    if each_once:
        cases = replace(cases, weight=pd.Series(1.0, cases.y.index))
    write(model, cases, out, interval, parse_contrast(contrast, fitted.schema.names))


def write(
    model: Classifier, cases: FileCases, out: Path, interval: float = 0.9, contrast: Any = None
) -> None:
    verdict = write_report(
        model,
        cases.x,
        cases.y,
        out,
        sample_weight=cases.weight,
        groups=cases.groups,
        time=cases.time,
        notes=cases.notes,
        interval=interval,
        contrast=contrast,
    )
    show_findings(verdict, out)
