"""The plots of the page, each with its caption."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rung.analysis.association import followers
from rung.analysis.checks import calibration_table, confusion_table
from rung.analysis.effects import effect_tables
from rung.analysis.explainer import MISSING, Explainer
from rung.analysis.importance import members_of
from rung.analysis.structure import tree_table
from rung.core.scoring import Predictions
from rung.fitted import Fitted
from rung.plots import drawing
from rung.runtime import progress
from rung.tables.schema import Schema

# Effects are drawn for the inputs that clearly matter, within these numbers.
_FEWEST_EFFECTS = 2
_MOST_EFFECTS = 6


class Picture(NamedTuple):
    """`address` is a data URL, which holds the whole image."""

    caption: str
    address: str


def checks(fitted: Fitted, held_out: Predictions) -> Iterator[Picture]:
    table = calibration_table(held_out, fitted.labels)
    yield _picture(
        "Calibration on held-out rows, with 90% intervals. Points on the dashed line mean that a "
        "probability comes true as often as it says.",
        partial(drawing.calibration, table=table, ordered=fitted.labels.ordered),
    )
    counts = confusion_table(held_out, fitted) * (held_out.n_cases / held_out.weight.sum())
    yield _picture(
        f"Held-out cases by true and predicted label{', weighted' * held_out.sampling}.",
        partial(drawing.confusion, table=counts),
    )


def drivers(
    explainer: Explainer,
    nameable: Schema,
    importance: pd.DataFrame,
    pairs: pd.DataFrame,
    interval: float,
    update: progress.Update,
) -> Iterator[Picture]:
    has_draws = explainer.fitted.posterior.has_draws
    bands = f", with {100 * interval:g}% credible intervals" if has_draws else ""
    unsure = "" if has_draws else " This model has no posterior to tell that from chance."
    members = members_of(importance)
    if importance["importance"].max() > drawing.NOTHING:
        yield _picture(
            f"How much probability moves when an input takes another row's value{bands}.{unsure}",
            partial(drawing.importance, table=importance, members=members),
        )
    if pairs["clear"].any():
        yield _picture(
            f"How much two inputs together differ from the sum of each alone{bands}.{unsure}",
            partial(drawing.interactions, table=pairs, members=members),
        )
    groups = importance.drop_duplicates("group").query(f"importance > {drawing.NOTHING}")
    n_shown = np.clip(groups["clear"].sum(), _FEWEST_EFFECTS, _MOST_EFFECTS)
    leading = groups.sort_values("clear", ascending=False, kind="stable")["group"][:n_shown]
    top = [_fullest(explainer, members[name]) for name in leading]
    top = [place for place in top if not nameable.columns[place].left_out]
    for done, table in enumerate(effect_tables(explainer, top, interval, importance), start=1):
        if (column := nameable.columns[top[done - 1]]).rare:
            table = table[table["value"].isin([*column.categories, MISSING])]
        if table.empty:
            continue
        name, copies = table[["input", "moved_with"]].iloc[0]
        along = f", and {copies} with it" * bool(copies)
        yield _picture(
            f"Each label's probability as {name} changes{along}{bands}.",
            partial(drawing.effects, table=table, ordered=explainer.fitted.labels.ordered),
        )
        update(done / len(top))


def _fullest(explainer: Explainer, members: list[str]) -> int:
    """The place of the member that most others follow, whose effect is nearest to the group's."""
    places = list(map(explainer.position, members))
    if len(places) == 1:
        return places[0]
    copies = followers(explainer, places)
    return max(places, key=lambda place: len(set(copies[place]) & set(places)))


def insides(fitted: Fitted) -> Iterator[Picture]:
    gates = tree_table(fitted)
    if len(gates) > 1:
        yield _picture(
            "The most probable tree of gates, with the probability of each split.",
            partial(drawing.tree, table=gates),
        )
    if fitted.diagnostics.rhat:
        trace = fitted.diagnostics.traces["probability"]
        yield _picture(
            "The chains' draws for the made-up row that mixed worst. They should overlap, with no "
            "drift.",
            partial(drawing.traces, trace=trace, quantity="probability"),
        )


def forest(effects: pd.DataFrame, on_odds: bool, n_all: int) -> Picture:
    some = f" These are the first {len(effects)} of {n_all:,}." * (n_all > len(effects))
    return _picture(
        f"Each effect with its 95% interval. The dashed line is no effect.{some}",
        partial(drawing.forest, table=effects, on_odds=on_odds),
        size=(6.5, max(1.8, 0.9 + 0.26 * len(effects))),
    )


def _picture(
    caption: str, draw: Callable[[Axes], Axes], size: tuple[float, float] = (5, 3.3)
) -> Picture:
    """As SVG inside an image, where no script can run. Its text is left to the browser."""
    style: Any = {
        "svg.fonttype": "none",
        "svg.hashsalt": "rung",
        "text.usetex": False,
        "text.parse_math": True,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently|constrained_layout")
        figure = Figure(size, layout="constrained")
        out = io.BytesIO()
        draw(figure.add_subplot())
        figure.savefig(
            out, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"])
        )
    return Picture(
        caption, "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()
    )
