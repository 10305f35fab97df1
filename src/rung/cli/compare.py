"""`rung compare`."""

from pathlib import Path

import pandas as pd

from rung.cli.arguments import check_output, costs_file
from rung.cli.cases import Request, load_cases
from rung.cli.messages import show, show_frame, tell
from rung.estimators.compare import BASELINE, compare
from rung.io.writing import table_output
from rung.tables.frames import as_table
from rung.tables.training import weighting_of_whole
from rung.tables.weights import WeightTotals


def run(request: Request, models: list[str], n_folds: int, out: Path | None) -> None:
    if out is not None:
        check_output(out, request.data, costs_file(request.costs), table=True)
    cases, options = load_cases(request)
    table = compare(
        cases.x,
        cases.y,
        models=models or "auto",
        cv=n_folds,
        groups=cases.groups,
        time=cases.time,
        sample_weight=cases.weight,
        unordered="order" not in options,
        **options,
    )
    show_scores(table)
    if cases.weight is not None:
        weighting = weighting_of_whole(
            as_table(cases.x), cases.y, cases.weight, options["weighting"]
        )
        kind = WeightTotals.of(cases.weight[cases.weight > 0].to_numpy(float)).kind(
            weighting, cases.weight.name
        )
        tell(f"The weights were taken as {'counts' if kind == 'counts' else 'sampling weights'}.")
    show("\nHeld-out means with standard errors; lower is better. The baseline ignores the inputs.")
    if cases.time is not None:
        show(
            f"All but the earliest rows by {cases.time.name!r} were scored by fits to earlier rows."
        )
        show(_of_late(table))
    if out is not None:
        with table_output(out) as write:
            write(table, pd.DataFrame())
        tell(f"Wrote {out}.")


def _of_late(table: pd.DataFrame) -> str:
    losses = table.set_index("model")["last_log_loss"]
    words = f"last_log_loss is that of the latest period, {table['last_period'].iloc[0]}."
    if behind := list(losses.index[losses > losses[BASELINE]]):
        words += f" There the baseline scored better than {', '.join(behind)}."
    return words


def show_scores(table: pd.DataFrame) -> None:
    names = [name for name in table if f"{name}_se" in table]
    pairs = {n: [f"{a:.3f} ({b:.3f})" for a, b in table[[n, f"{n}_se"]].to_numpy()] for n in names}
    show_frame(table[["model"]].assign(**pairs))
