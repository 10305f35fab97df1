"""`rung report`."""

from pathlib import Path
from typing import Any, NamedTuple

from rung.analysis.explainer import LabelledTable
from rung.analysis.segments import Segments
from rung.analysis.study import effects_of
from rung.cli.arguments import check_continuous, check_output, check_share, parse_contrast
from rung.cli.cases import Columns, cases_for
from rung.cli.messages import show_findings
from rung.errors import RungError
from rung.estimators.base import load
from rung.fitted import as_fitted
from rung.io.conventions import ReadOptions
from rung.report.page import write_page
from rung.report.watch import Challenger


class Asked(NamedTuple):
    """What the page should show. `options` are the model's, for a continuous outcome."""

    interval: float
    contrast: str | None
    exceeds: float | None
    options: dict[str, Any]


def run(
    model_path: Path,
    data: Path,
    reading: ReadOptions,
    out: Path,
    columns: Columns,
    asked: Asked,
    against: list[Path],
) -> None:
    interval, contrast, exceeds, options = asked
    check_share(interval)
    if len(against) > 1:
        raise RungError(
            f"--against takes one model, not {len(against)}. Write a report for each, or compare "
            "them all with rung.performance."
        )
    check_output(out, data, model_path, *against)
    model = load(model_path)
    other = load(against[0]) if against else None
    if columns.weighting is not None:
        model.set_params(weighting=columns.weighting)
    check_continuous(options, as_fitted(model).labels.continuous)
    fitted = as_fitted(model.set_params(**options))
    cases = cases_for(fitted, data, reading, columns, None if other is None else as_fitted(other))
    segments = None if cases.by is None else Segments.of(cases.by, cases.x, cases.y, fitted)
    challenger = None
    if other is not None:
        challenger = Challenger.of(other, cases.other_x, None, fitted.labels)
        challenger = challenger._replace(name=f"{against[0].name} ({challenger.name})")
    table = LabelledTable.of(fitted, cases.x, cases.y, cases.weight, cases.groups, cases.study)
    effects = effects_of(table, parse_contrast(contrast, fitted.schema.names), exceeds)
    page = (out, cases.time, cases.notes, interval, segments, challenger)
    show_findings(write_page(model, table, effects, *page), out)
