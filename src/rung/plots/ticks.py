"""Tick labels that do not collide, whatever their length and the size of the axes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Locator

# In units of the font's size: the height of a line, and the gap between labels in a row.
_LINE = 1.2
_GAP = 0.6
_SLANT = 45
# Names of so few characters, such as scores, are thinned out and never turned.
_SHORT = 3
# Labels of tick names and a legend leave about this share of the axes' first width.
_SHARE_LEFT = 0.6


class _Spaced(Locator):
    """Every so many of another locator's ticks: as many as have room when they are drawn."""

    def __init__(self, inner: Locator, along: Axis, angle: float) -> None:
        self.inner = inner
        self.along = along
        self.angle = angle

    def __call__(self) -> Sequence[float]:
        axis = self.along
        ticks = np.asarray(self.inner(), float)
        low, high = axis.get_transform().transform(axis.get_view_interval())
        shares = (axis.get_transform().transform(ticks) - low) / (high - low)
        shown = (shares > -1e-9) & (shares < 1 + 1e-9)
        ticks = ticks[shown]
        places = shares[shown] * _length(axis)
        for step in range(1, len(ticks)):
            sizes = self._sizes(ticks[::step].tolist())
            if (np.abs(np.diff(places[::step])) >= (sizes[1:] + sizes[:-1]) / 2).all():
                return list(ticks[::step])
        return list(ticks[:1])

    def _sizes(self, ticks: list[float]) -> np.ndarray:
        """How many points of the axis each label needs."""
        axis = self.along
        font = _font(self.along)
        if self.angle or axis is axis.axes.yaxis:
            slant = np.sin(np.radians(self.angle or 90))
            return np.full(len(ticks), _LINE * font.get_size_in_points() / slant)
        return np.array([_width(n, font) for n in axis.get_major_formatter().format_ticks(ticks)])

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        return self.inner.nonsingular(v0, v1)

    def view_limits(self, vmin: float, vmax: float) -> tuple[float, float]:
        return self.inner.view_limits(vmin, vmax)

    def set_params(self, **params: Any) -> None:
        self.inner.set_params(**params)


def space(*axes: Axis, angle: float = 0) -> None:
    """Leaves out the ticks whose labels would run into their neighbours'."""
    for axis in axes:
        if not isinstance(inner := axis.get_major_locator(), _Spaced):
            axis.set_major_locator(_Spaced(inner, axis, angle))


def name_columns(ax: Axes, names: Sequence[str]) -> None:
    """Names the places 0, 1, 2 and so on along the x axis, turned if the names are wide."""
    font = _font(ax.xaxis)
    room = _SHARE_LEFT * _length(ax.xaxis) / max(len(names), 1)
    if all(_width(name, font) <= room or len(name) <= _SHORT for name in names):
        ax.set_xticks(range(len(names)), names)
        space(ax.xaxis)
        return
    angle = _SLANT if room > 2 * font.get_size_in_points() else 90
    ax.tick_params(axis="x", labelsize="small")
    ax.set_xticks(
        range(len(names)), names, rotation=angle, ha="right", va="center", rotation_mode="anchor"
    )
    space(ax.xaxis, angle=angle)


def name_dates(axis: Axis) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))


def _font(axis: Axis) -> FontProperties:
    usual = rcParams["xtick.labelsize" if axis is axis.axes.xaxis else "ytick.labelsize"]
    return FontProperties(size=axis.get_tick_params().get("labelsize", usual))


def _length(axis: Axis) -> float:
    """In points."""
    box = axis.axes.bbox
    return float(72 * (box.width if axis is axis.axes.xaxis else box.height) / axis.axes.figure.dpi)


@lru_cache(maxsize=1000)
def _width(name: str, font: FontProperties) -> float:
    """In points, with the gap to the next label."""
    width, _, _ = text_to_path.get_text_width_height_descent(name, font, False)
    return width + _GAP * font.get_size_in_points()
