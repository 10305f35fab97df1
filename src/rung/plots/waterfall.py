"""Drawing one row's contributions as steps from the baseline to the prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from rung.decisions.reasons import rounded, setting
from rung.io.cells import as_seen
from rung.plots import ticks
from rung.plots.drawing import text
from rung.tables.column import Column
from rung.tables.frames import Table
from rung.tables.schema import Schema

_MOST_STEPS = 10
# A longer number was computed, not typed, and is rounded.
_LONGEST_NUMBER = 12
_UP, _DOWN, _GREY = "#c2622d", "#2b6a99", "#7d8b96"


def captions_of(schema: Schema, table: Table, x: np.ndarray) -> list[str]:
    """Each input with its value, for a `table` of one row that is encoded as `x`."""
    cells = [values.iloc[0] for values in schema.matched(table, "the model")]
    texts = map(_as_given, schema.columns, cells)
    return list(
        map(setting, schema.names, texts, np.isnan(x[0]), schema.new_categories(table, x)[0])
    )


def _as_given(column: Column, cell: Any) -> str:
    if pd.isna(cell):
        return ""
    if column.kind != "number" or not isinstance(cell, float | np.floating):
        return as_seen(cell)
    if column.written.unit == "percent":
        return f"{100 * cell:.6g}%"
    if len(whole := as_seen(cell)) <= _LONGEST_NUMBER:
        return whole
    return f"{cell:.0f}" if 1e6 <= abs(float(cell)) < 1e15 else f"{cell:.6g}"


def waterfall(
    ax: Axes,
    names: Sequence[str],
    contributions: np.ndarray,
    baseline: float,
    levels: Sequence[Any] = (),
    label: Any = None,
) -> Axes:
    """Of the expected rank among `levels`, or else of the probability of `label`."""
    order = np.argsort(-np.abs(contributions), kind="stable")
    n_own = len(order) if len(order) <= _MOST_STEPS else _MOST_STEPS - 1
    captions = [text(names[i], 36) for i in order[:n_own]]
    steps = contributions[order[:n_own]]
    if n_own < len(order):
        captions.append(f"{len(order) - n_own:,} other inputs")
        steps = np.append(steps, contributions[order[n_own:]].sum())
    ends = baseline + np.cumsum(steps)
    places = np.arange(1, len(steps) + 1)
    ax.barh(places, steps, 0.6, ends - steps, color=np.where(steps > 0, _UP, _DOWN).tolist())
    for place, step, end in zip(places.tolist(), steps, ends, strict=True):
        figure = f" {'-' if step < 0 else '+'}{_figure(abs(step))}"
        ax.text(max(end, end - step), place, figure, va="center", fontsize="small")
    stops = np.append(baseline, ends)
    ax.vlines(stops, np.arange(len(stops)), np.arange(len(stops)) + 1, color=_GREY, linewidth=0.8)
    ax.plot([baseline, ends[-1]], [0, len(stops)], "o", color="#1d2730")
    captions = [f"Baseline: {_figure(baseline)}", *captions, f"This row: {_figure(ends[-1])}"]
    ax.set_yticks(range(len(captions)), captions)
    ax.set_ylim(len(stops) + 0.6, -0.6)
    span = max(float(np.ptp(stops)), min(0.05, max(baseline, 1e-4)))
    low = stops.min() - 0.06 * span
    high = stops.max() + 0.18 * span
    ax.set_xlim(low, high)
    ranks = [rank for rank in range(1, len(levels) + 1) if low <= rank <= high]
    if ranks:
        ranks = ranks[:: 1 + len(ranks) // 9]
        top = ax.secondary_xaxis("top")
        top.set_xticks(ranks, [text(levels[rank - 1], 12) for rank in ranks])
        ticks.space(top.xaxis)
    ticks.space(ax.xaxis)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel("Expected rank" if len(levels) else f"Probability of {text(label)}")
    return ax


def _figure(size: float) -> str:
    return rounded(size) if size >= 5e-5 else "0.00"
