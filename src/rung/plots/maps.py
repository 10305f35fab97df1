"""Maps of the predictions over two inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap

from rung.analysis.explainer import ROWS_FOR_GRID, Explainer, decoded, grid, typical
from rung.errors import RungError
from rung.fitted import Explainable
from rung.helptext import documented
from rung.plots import ticks
from rung.plots.drawing import colours, text, texts
from rung.tables.frames import as_series
from rung.tables.schema import Column

_POINTS_A_SIDE = 100


@documented
def rank_maps(
    model: Explainable,
    X: Any,
    columns: Sequence[str | int] = (0, 1),
    y: Any = None,
    *,
    axes: Any = None,
) -> np.ndarray:
    """Maps over two inputs: expected rank, most probable rank, and each rank's probability.

    Other inputs are held at their median or commonest value in `X`.

    Parameters
    ----------
    $model
    $X
    columns : pair of str or int, default=(0, 1)
        The names or places of the two inputs.
    y : array-like of shape (n_rows,), default=None
        The true labels. With them the rows are drawn too, if both inputs are numbers.
    axes : array of matplotlib.axes.Axes, default=None
        Where to draw: two more axes than there are levels. None makes a new figure.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        The axes drawn on.

    References
    ----------
    Paquet, Holden and Naish-Guzman (2005). Bayesian hierarchical ordinal regression.

    Examples
    --------
    $fitted
    >>> [ax.get_title() for ax in rung.plots.rank_maps(model, X, ("debt", "age"), y)]
    ['Expected rank', 'Most probable', 'P(low)', 'P(mid)', 'P(high)']
    """
    explainer = Explainer.of(model, X, 1)
    labels = explainer.fitted.labels
    pair = [explainer.position(column) for column in np.atleast_1d(np.array(columns, object))]
    if not labels.ordered or len(pair) != 2 or pair[0] == pair[1]:
        raise RungError(
            "rank_maps needs an ordinal model and two different inputs: columns=(a, b)."
        )
    levels = labels.values
    sides = [explainer.fitted.schema.columns[index] for index in pair]
    grids, p = _probabilities(explainer, pair)
    palette = ListedColormap(colours(len(levels), ordered=True))
    maps = [
        ("Expected rank", p @ np.arange(1, len(levels) + 1), "viridis", (1, len(levels))),
        ("Most probable", p.argmax(axis=2), palette, (-0.5, len(levels) - 0.5)),
        *((f"P({text(level, 20)})", p[:, :, r], "Blues", (0, 1)) for r, level in enumerate(levels)),
    ]
    axes = _panels(len(maps)) if axes is None else np.ravel(axes)
    if len(axes) < len(maps):
        raise RungError(f"rank_maps draws {len(maps)} maps, but was given {len(axes)} axes.")
    for ax, (title, values, shades, (low, high)) in zip(axes, maps, strict=False):
        places = map(_labelled_axis, (ax.xaxis, ax.yaxis), sides, grids)
        mesh = ax.pcolormesh(
            *places, values, cmap=shades, vmin=low, vmax=high, shading="nearest", rasterized=True
        )
        bar = ax.figure.colorbar(mesh, ax=ax)
        if shades is palette:
            bar.set_ticks(range(len(levels)), labels=texts(levels, 12))
            ticks.space(bar.ax.yaxis)
        ax.set_title(title)
        ticks.space(ax.xaxis, ax.yaxis)
    if y is not None and all(side.kind == "number" for side in sides):
        fills = palette(labels.encode(as_series(y, "y")))
        axes[1].scatter(*explainer.x[:, pair].T, c=fills, s=10, edgecolors="white", linewidths=0.5)
    return axes[: len(maps)]


def _probabilities(explainer: Explainer, pair: list[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """The values of each of the two inputs, and the (second, first, level) probabilities."""
    columns = explainer.fitted.schema.columns
    rows, _ = explainer.samples(ROWS_FOR_GRID)
    grids = [grid(columns[index], rows[:, index], _POINTS_A_SIDE, tails=0) for index in pair]
    if not all(map(len, grids)):
        raise RungError("One of those inputs has no values in X. Choose another.")
    points = np.tile(list(map(typical, columns, rows.T)), (grids[0].size * grids[1].size, 1))
    points[:, pair] = np.column_stack([each.ravel() for each in np.meshgrid(*grids)])
    return grids, explainer.fitted.proba(points).reshape(len(grids[1]), len(grids[0]), -1)


def _panels(count: int) -> np.ndarray:
    from matplotlib import pyplot  # Only now, since it picks a backend.

    n_rows = -(-count // 3)
    figure = pyplot.figure(figsize=(11.5, 3.2 * n_rows), layout="constrained")
    return np.array([figure.add_subplot(n_rows, 3, place + 1) for place in range(count)])


def _labelled_axis(axis: Axis, column: Column, values: np.ndarray) -> pd.Index | np.ndarray:
    """Names the axis, and gives the places of the encoded `values` along it."""
    axis.set_label_text(text(column.name))
    if column.kind == "date":
        ticks.name_dates(axis)
    if column.kind != "category":
        return pd.Index(decoded(column, values))
    names = texts(list(decoded(column, values)), 12)
    if axis is axis.axes.xaxis:
        ticks.name_columns(axis.axes, names)
    else:
        axis.set_ticks(range(len(values)), names)
    return np.arange(len(values))
