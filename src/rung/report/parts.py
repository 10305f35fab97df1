"""What the sections of the page are made of: findings, tables, pictures and templates."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from rung.errors import joined
from rung.tables.spellings import printable

TOO_FEW = "Too few cases to tell."
SCORE_NAMES = {
    "error": "Share of wrong labels",
    "log_loss": "Log loss",
    "mae": "Levels missed by the median",
    "rps": "Ranked probability score",
    "cost": "Cost per case",
    "somers_d": "Somers' D (Gini); higher is better",
}


class Finding(NamedTuple):
    """One box of the verdict. `good` is None where the answer is neither good nor bad."""

    question: str
    answer: str
    detail: str
    good: bool | None


class PageTable(NamedTuple):
    title: str
    frame: pd.DataFrame
    note: str = ""


class Picture(NamedTuple):
    """`address` is a data URL, which holds the whole image."""

    caption: str
    address: str


def render(template: str, **values: Any) -> Markup:
    """Fills in one of the files in `templates`. Users' text is escaped, and so stays text."""
    return Markup(_templates().get_template(f"{template}.html").render(values))


def picture(
    caption: str, draw: Callable[[Axes], Axes], size: tuple[float, float] = (5, 3.3)
) -> Picture:
    """As SVG inside an image, where no script can run. Its text is left to the browser."""
    style: Any = {
        "svg.fonttype": "none",
        "svg.hashsalt": "rung",
        "text.usetex": False,
        "text.parse_math": True,
        "figure.autolayout": False,
        "figure.constrained_layout.use": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently|constrained_layout")
        layout = ConstrainedLayoutEngine()
        figure = Figure(size, dpi=72, layout=layout)
        FigureCanvasSVG(figure)
        draw(figure.add_subplot())
        # If saving did the layout, it would draw the whole figure twice.
        layout.execute(figure)
        figure.set_layout_engine(None)
        out = io.BytesIO()
        figure.savefig(
            out, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"])
        )
    return Picture(
        caption, "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()
    )


def in_a_row(names: Sequence[str], most: int = 4) -> str:
    """As in "a, b and c", cut short if they are many."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return joined(names)


def with_error(row: Any, name: str, sign: str = "") -> str:
    """The score of this `name` in the `row`, and its standard error, as far as either is known."""
    value, error = row.get(name, np.nan), row.get(f"{name}_se", np.nan)
    return (
        ""
        if np.isnan(value)
        else f"{value:{sign}.3f}" + f"\u00a0±\u00a0{error:.3f}" * bool(error >= 0)
    )


def chance(p: float) -> str:
    """The draws cannot tell smaller chances apart."""
    if p > 0.995:
        return "over 99.5%"
    if p < 0.005:
        return "under 0.5%"
    return f"{p:.0%}" if 0.1 < p < 0.9 else f"{p:.1%}"


def readable(figures: np.ndarray, as_odds: bool) -> list[str]:
    """An estimate and its interval, with enough decimals to tell them apart."""
    values = np.exp(np.clip(figures, -20, 20)) if as_odds else figures
    least = int(np.clip(1 - np.floor(np.log10(max(np.ptp(values), 1e-9))), 0, 5))
    texts = []
    for value in values:
        if as_odds and not 1e-4 <= value <= 1e6:
            texts.append("over 1,000,000" if value > 1 else "under 0.0001")
        else:
            digits = 2 - int(np.floor(np.log10(value))) if as_odds else 2
            texts.append(f"{round(value, max(digits, least or digits)):,.{max(digits, least, 0)}f}")
    return texts


@cache
def _templates() -> jinja2.Environment:
    def plain(value: object) -> str:
        if isinstance(value, Markup):  # From a macro, or a section that is already filled in.
            return value
        return f"{value:.3g}" if isinstance(value, float) else printable(str(value))

    return jinja2.Environment(
        loader=jinja2.PackageLoader("rung.report"),
        autoescape=True,
        finalize=plain,
        undefined=jinja2.StrictUndefined,
    )
