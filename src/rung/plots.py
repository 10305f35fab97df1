"""Plots of a fitted model. Each takes Matplotlib axes, or makes them, and returns them."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from sklearn.utils.validation import check_is_fitted

from rung.core.errors import RungError, no_such
from rung.core.mixing import rhat_and_ess
from rung.explain import checks, drawing, inputs, structure
from rung.explain.drawing import text
from rung.tables.frames import as_pandas, as_series

__all__ = [
    "calibration",
    "confusion",
    "effects",
    "gate_tree",
    "importance",
    "interactions",
    "mars_terms",
    "rank_maps",
    "traces",
]

_MOST_BARS = 15


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def importance(model: Any, X: Any, sample_weight: Any = None, *, ax: Axes | None = None) -> Axes:
    """The top of `rung.importance`."""
    return drawing.importance(_axes(ax), as_pandas(inputs.importance(model, X, sample_weight)))


def effects(
    model: Any,
    X: Any,
    column: Any,
    interval: float = 0.9,
    sample_weight: Any = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """`rung.effects` for one input, with credible bands."""
    rows, _ = inputs.cases(model, X, sample_weight, inputs.N_FOR_GRID)
    table = inputs.effects_of(model, rows, inputs.position(model, column), interval)
    return drawing.effects(_axes(ax), table, model._ordered)


def interactions(model: Any, X: Any, sample_weight: Any = None, *, ax: Axes | None = None) -> Axes:
    """The top of `rung.interactions`."""
    table = as_pandas(inputs.interactions(model, X, sample_weight))[:8]
    names = [
        f"{text(a, 16)} × {text(b, 16)}"
        for a, b in zip(table["first"], table["second"], strict=True)
    ]
    return drawing.bars(_axes(ax), names, table["strength"], "Strength, as probability")


def mars_terms(model: Any, *, ax: Axes | None = None) -> Axes:
    """How many draws hold each of the top kinds of `rung.mars_terms`."""
    table = structure.mars_terms(model, _MOST_BARS)
    scored = table["score"].nunique() > 1
    names = [
        text(f"{row.score}: " * scored + f"{row.coefficient:+.3g} {row.term}", 60)
        for row in table.itertuples()
    ]
    return drawing.bars(_axes(ax), names, table["inclusion"], "Share of draws")


def gate_tree(model: Any, *, ax: Axes | None = None) -> Axes:
    """`rung.gate_tree`, with the labels as leaves."""
    return drawing.tree(_axes(ax), structure.gate_tree(model))


def calibration(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """`rung.calibration`, less bins of under five cases. Give rows that the model did not see."""
    return drawing.calibration(
        _axes(ax), checks.calibration(model, X, y, sample_weight), model._ordered
    )


def confusion(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """`rung.confusion`, shaded by the share of each true label."""
    return drawing.confusion(_axes(ax), checks.confusion(model, X, y, sample_weight))


def traces(model: Any, quantity: str = "probability", *, ax: Axes | None = None) -> Axes:
    """Each chain's draws of one of `diagnostics_.traces`; of probability, the worst row's."""
    check_is_fitted(model)
    known = model.diagnostics_.traces
    if not known:
        raise RungError(f"{type(model).__name__} has no posterior, and so no draws to trace.")
    if quantity not in known:
        raise no_such("trace", quantity, known)
    trace = known[quantity]
    if trace.ndim == 3:
        return drawing.traces(
            _axes(ax), trace[:, :, rhat_and_ess(trace)[0].argmax()], "Probability, worst row"
        )
    return drawing.traces(_axes(ax), trace, quantity.replace("_", " "))


def rank_maps(
    model: Any, X: Any, columns: Any = (0, 1), y: Any = None, *, axes: Any = None
) -> np.ndarray:
    """Maps over two inputs: expected rank, most probable rank, and each rank's probability.

    This is the figure of Paquet, Holden and Naish-Guzman (2005). `columns` are names or places.
    Other inputs are held at their median or commonest value in `X`. With `y`, the rows are drawn
    too. `axes` must number two more than the levels.
    """
    rows, _ = inputs.cases(model, X, None, inputs.N_FOR_GRID)
    pair = [inputs.position(model, column) for column in np.atleast_1d(np.array(columns, object))]
    if not model._ordered or len(pair) != 2 or pair[0] == pair[1]:
        raise RungError(
            "rank_maps needs an ordinal model and two different inputs: columns=(a, b)."
        )
    levels, schema = model._labels.values, model._schema.columns
    grids = [inputs.grid(schema[i], rows[:, i], 100, tails=0) for i in pair]
    if not all(map(len, grids)):
        raise RungError("One of those inputs has no values in X. Choose another.")
    points = np.tile(
        [inputs.typical(c, v) for c, v in zip(schema, rows.T, strict=True)],
        (grids[0].size * grids[1].size, 1),
    )
    points[:, pair] = np.column_stack([each.ravel() for each in np.meshgrid(*grids)])
    p = model._proba(points).reshape(len(grids[1]), len(grids[0]), -1)
    palette = ListedColormap(drawing.colours(len(levels), ordered=True))
    maps = [
        ("Expected rank", p @ np.arange(1, len(levels) + 1), "viridis", (1, len(levels))),
        ("Most probable", p.argmax(axis=2), palette, (-0.5, len(levels) - 0.5)),
        *((f"P({text(level, 20)})", p[:, :, r], "Blues", (0, 1)) for r, level in enumerate(levels)),
    ]
    axes = _panels(len(maps)) if axes is None else np.ravel(axes)
    if len(axes) < len(maps):
        raise RungError(f"rank_maps draws {len(maps)} maps, but was given {len(axes)} axes.")
    for ax, (title, values, colours, (low, high)) in zip(axes, maps, strict=False):
        places = [
            _map_axis(axis, schema[i], grid)
            for axis, i, grid in zip((ax.xaxis, ax.yaxis), pair, grids, strict=True)
        ]
        mesh = ax.pcolormesh(
            *places, values, cmap=colours, vmin=low, vmax=high, shading="nearest", rasterized=True
        )
        bar = ax.figure.colorbar(mesh, ax=ax)
        if colours is palette:
            bar.set_ticks(range(len(levels)), labels=[text(level, 12) for level in levels])
        ax.set_title(title)
    if y is not None and all(schema[i].kind == "number" for i in pair):
        shades = palette(model._labels.encode(as_series(y, "y")))
        axes[1].scatter(
            *model._encode(X)[:, pair].T, c=shades, s=10, edgecolors="white", linewidths=0.5
        )
    return axes[: len(maps)]


def _panels(count: int) -> np.ndarray:
    from matplotlib import pyplot

    n_rows = -(-count // 3)
    figure = pyplot.figure(figsize=(11.5, 3.2 * n_rows), layout="constrained")
    return np.array([figure.add_subplot(n_rows, 3, place + 1) for place in range(count)])


def _map_axis(axis: Any, column: Any, grid: np.ndarray) -> Any:
    axis.set_label_text(text(column.name))
    if column.kind != "category":
        return pd.Index(inputs.decoded(column, grid))
    axis.set_ticks(range(len(grid)), [text(name, 12) for name in inputs.decoded(column, grid)])
    return np.arange(len(grid))
