"""`rung recalibrate`."""

from pathlib import Path

import pandas as pd
from scipy.stats import entropy

from rung.cli.arguments import check_output, parse_rates
from rung.cli.cases import Columns, cases_for
from rung.cli.messages import show, show_frame
from rung.core.scoring import Predictions
from rung.errors import RungError
from rung.estimators.base import load
from rung.estimators.recalibrate import recalibrate
from rung.fitted import as_fitted
from rung.io.conventions import ReadOptions
from rung.tables.spellings import as_text


def run(
    model_path: Path,
    data: Path | None,
    rates: list[str],
    reading: ReadOptions,
    out: Path,
    columns: Columns,
) -> None:
    if (data is None) == (not rates):
        raise RungError("Give either DATA, with recent rows and their true labels, or --rates.")
    check_output(out, data, model_path)
    model = load(model_path)
    if columns.weighting is not None:
        model.set_params(weighting=columns.weighting)
    before = as_fitted(model)
    if data is None:
        new = recalibrate(
            model, rates=parse_rates(rates), sample_weight=columns.weight, groups=columns.group
        )
    else:
        cases = cases_for(before, data, reading, columns)
        new = recalibrate(model, cases.x, cases.y, sample_weight=cases.weight, groups=cases.groups)
    # It holds rows only if the first file did.
    new.save(out, keep_rows=before.posterior.holds_rows)
    labels = list(map(as_text, before.labels.values))
    after = as_fitted(new)
    show_frame(
        pd.DataFrame({"label": labels, "rate before": before.rates, "rate now": after.rates})
    )
    if data is not None and (scores := after.held_out_scores):
        given = before.labelled(cases.x, before.encode(cases.x), cases.y, cases.weight, None).data
        then = Predictions.of(given, before.proba(given.x)).scores(False, None)["log_loss"]
        show(
            f"Log loss on these rows: {then:.3f} before, and {scores.means['log_loss']:.3f} now, "
            "each row being left out. The labels' shares alone give "
            f"{entropy(given.class_weight):.3f}."
        )
    show(f"Saved {out}.")
