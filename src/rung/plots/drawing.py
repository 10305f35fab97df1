"""Drawing the tables of `analysis` on Matplotlib axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from rung.analysis.reasons import rounded, setting
from rung.inference.mixing import rhat_and_ess
from rung.io.cells import as_seen
from rung.plots import ticks
from rung.tables.frames import Table
from rung.tables.schema import Column, Schema
from rung.tables.spellings import as_text, printable

MOST_BARS = 15
_MOST_PAIRS = 8
_MOST_SEGMENTS = 8
# A probability below this is only rounding.
NOTHING = 1e-9
_MOST_IN_LEGEND = 12
_MOST_UNORDERED = 10
_INK, _GREY = "#2b6a99", "#b8c1c9"


def text(value: Any, most: int = 32) -> str:
    """A user's text, short enough for an axis, and never read as Matplotlib's mathematics."""
    line = " ".join(printable(as_text(value)).split())
    return (line if len(line) <= most else line[: most - 1] + "…").replace("$", r"\$")


def texts(values: Sequence[Any], most: int) -> list[str]:
    """`text` of each, cut in the middle if cutting the ends would make some alike."""
    cut = [text(value, most) for value in values]
    if len(set(cut)) == len(cut):
        return cut
    lines = [" ".join(printable(as_text(value)).split()) for value in values]
    half = most // 2
    return [
        text(line if len(line) <= most else f"{line[: half - 1]}…{line[half - most :]}", most)
        for line in lines
    ]


def colours(n_levels: int, ordered: bool) -> np.ndarray:
    if ordered:
        return colormaps["viridis"](np.linspace(0, 0.88, n_levels))
    palette = colormaps["tab10" if n_levels <= 10 else "tab20"]
    return palette(np.arange(n_levels) % palette.N)


def _finish(
    ax: Axes,
    handles: Sequence[Any] = (),
    labels: Sequence[Any] = (),
    key: str | None = None,
    **names: str,
) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(**names)
    ticks.space(ax.xaxis, ax.yaxis)
    if handles:
        # The colours of many levels run in order, so a few of them are key enough.
        kept = np.unique(np.linspace(0, len(handles) - 1, _MOST_IN_LEGEND).round().astype(int))
        ax.legend(
            [handles[place] for place in kept],
            texts([labels[place] for place in kept], 16),
            title=key,
            title_fontsize="small",
            frameon=False,
            fontsize="small",
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
    return ax


def _drawn_levels(sizes: pd.Series, ordered: bool) -> tuple[list[Any], str | None]:
    """The levels to draw, given each one's size, and a title for the legend if some are left out.

    Colours cannot tell many unordered labels apart.
    """
    if ordered or len(sizes) <= _MOST_UNORDERED:
        return list(sizes.index), None
    return list(sizes.nlargest(_MOST_UNORDERED).index), f"Likeliest of {len(sizes)}"


def bars(
    ax: Axes, names: Sequence[str], values: Any, xlabel: str, errors: Any = None, colour: Any = _INK
) -> Axes:
    ax.barh(range(len(names)), values, xerr=errors, color=colour, ecolor="#333")
    ax.set_yticks(range(len(names)), names)
    ax.yaxis.set_inverted(True)
    ax.locator_params(axis="x", nbins=4)
    if len(names) > _MOST_IN_LEGEND:
        ax.tick_params(axis="y", labelsize="small")
    return _finish(ax, xlabel=xlabel)


def importance(ax: Axes, table: pd.DataFrame, members: Mapping[str, list[str]]) -> Axes:
    """A bar for each group of `members`."""
    groups = table.drop_duplicates("group")
    names = _group_names(members, 26)
    named = groups.assign(name=groups["group"].map(names), size=groups["importance"])
    return _judged_bars(ax, named, MOST_BARS, "input", "Probability moved")


def interactions(ax: Axes, table: pd.DataFrame, members: Mapping[str, list[str]]) -> Axes:
    names = _group_names(members, 16)
    pairs = [f"{names[pair.first]} × {names[pair.second]}" for pair in table.itertuples()]
    named = table.assign(name=pairs, size=table["strength"])
    return _judged_bars(ax, named, _MOST_PAIRS, "pair", "Strength, as probability")


def _group_names(members: Mapping[str, list[str]], most: int) -> dict[str, str]:
    names = {}
    for (name, inputs), short in zip(members.items(), texts(list(members), most), strict=True):
        whole = " & ".join(inputs)
        if len(inputs) > 1:
            rest = f" & {len(inputs) - 1} more"
            short = text(whole, most) if len(whole) <= most else text(name, most - 6) + rest
        names[name] = short
    return names


def _judged_bars(ax: Axes, table: pd.DataFrame, most: int, noun: str, xlabel: str) -> Axes:
    """A bar of each `name` and `size`: first those that are `clear`, then the others in grey."""
    if not (table["size"] > NOTHING).any():
        message = f"No {noun} has an effect that\ncan be told from nothing."
        ax.text(0.5, 0.5, message, ha="center", va="center", transform=ax.transAxes)
        ax.set_axis_off()
        return ax
    top = table.sort_values("clear", ascending=False, kind="stable")[:most]
    colour = np.where(top["clear"], _INK, _GREY).tolist()
    bars(ax, list(top["name"]), top["size"], xlabel, _reach(top, "size"), colour)
    notes = ["Grey: not clear of chance."] * (not top["clear"].all())
    notes += [f"{len(table) - most:,} more not drawn."] * (len(table) > most)
    ax.set_title("\n".join(notes), fontsize="small", loc="right")
    ax.set_ylim(max(len(top), 3) - 0.4, -0.6)  # One bar alone would fill the axes.
    return ax


def _reach(table: pd.DataFrame, size: str) -> np.ndarray | None:
    """How far each interval runs below and above its bar's end."""
    if "low" not in table or table.empty:
        return None
    return np.array([table[size] - table["low"], table["high"] - table[size]])


def forest(ax: Axes, table: pd.DataFrame, on_odds: bool) -> Axes:
    """Each `term`'s `estimate`, from `low` to `high`. Odds ratios get a logarithmic axis."""
    figures = table[["estimate", "low", "high"]].to_numpy().T
    estimate, low, high = np.exp(np.clip(figures, -20, 20)) if on_odds else figures
    ax.axvline(float(on_odds), color="#7d8b96", linestyle="--", linewidth=1)
    ax.hlines(range(len(table)), low, high, color=_INK)
    ax.plot(estimate, range(len(table)), "s", color=_INK, markersize=5)
    ax.set_yticks(range(len(table)), [text(term, 44) for term in table["term"]])
    ax.set_ylim(len(table) - 0.4, -0.6)
    if on_odds:
        ax.set_xscale("log")
        decades = np.ptp(np.log10(ax.get_xlim()))
        steps = LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,), numticks=8)
        ax.xaxis.set_major_locator(MaxNLocator(6) if decades < 0.8 else steps)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    return _finish(ax, xlabel="Odds ratio of a higher level" if on_odds else "Coefficient")


def terms(ax: Axes, table: pd.DataFrame) -> Axes:
    several_scores = table["score"].nunique() > 1
    names = [
        text(f"{row.score}: " * several_scores + f"{row.coefficient:+.3g} {row.term}", 60)
        for row in table.itertuples()
    ]
    return bars(ax, names, table["inclusion"], "Share of draws")


def effects(ax: Axes, table: pd.DataFrame, ordered: bool) -> Axes:
    """Lines with bands for a number; points with bars for categories, and for missing values."""
    levels, key = _drawn_levels(table.groupby("level", sort=False)["probability"].max(), ordered)
    handles: list[Any] = []
    for place, (level, colour) in enumerate(
        zip(levels, colours(len(levels), ordered), strict=True)
    ):
        rows = table[table["level"] == level]
        p, values = rows["probability"].to_numpy(), rows["value"].to_numpy()
        low, high = (rows.get(end, rows["probability"]).to_numpy() for end in ("low", "high"))
        known = ~pd.isna(values)
        offset = (place - (len(levels) - 1) / 2) / len(levels)
        if values.dtype.kind in "fM" and known.sum() > 2:
            ax.fill_between(values[known], low[known], high[known], color=colour, alpha=0.2, lw=0)
            handles += ax.plot(values[known], p[known], color=colour)
            if not known.all():
                at = values[known][-1] + np.ptp(values[known]) * (0.12 + 0.08 * offset)
                ax.errorbar(
                    [at], p[-1:], [p[-1:] - low[-1:], high[-1:] - p[-1:]], fmt="o", color=colour
                )
                if not place:
                    ax.annotate(
                        "missing",
                        (at, 1),
                        xycoords=("data", "axes fraction"),
                        ha="center",
                        fontsize="small",
                    )
            if values.dtype.kind == "M":
                ticks.name_dates(ax.xaxis)
        else:
            at = np.arange(len(values))
            handles.append(
                ax.errorbar(at + 0.6 * offset, p, [p - low, high - p], fmt="o", ms=4, color=colour)
            )
            if not place:
                ticks.name_columns(
                    ax, texts(np.where(known, _as_shown(values), "missing").tolist(), 16)
                )
    ax.set_ylim(bottom=0)
    return _finish(
        ax, handles, levels, key, xlabel=text(table["input"].iloc[0], 50), ylabel="Probability"
    )


def _as_shown(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, "auto")
    return np.array([f"{v:.6g}" if isinstance(v, float) else v for v in values], object)


def calibration(ax: Axes, table: pd.DataFrame, ordered: bool) -> Axes:
    ax.plot([0, 1], [0, 1], color="#999", ls="--", lw=1)
    expected = (table["predicted"] * table["cases"]).groupby(table["level"], sort=False).sum()
    levels, key = _drawn_levels(expected, ordered)
    handles = []
    for level, colour in zip(levels, colours(len(levels), ordered), strict=True):
        rows = table[(table["level"] == level) & (table["cases"] >= min(5, table["cases"].max()))]
        reach = [rows["observed"] - rows["low"], rows["high"] - rows["observed"]]
        handles.append(
            ax.errorbar(
                rows["predicted"],
                rows["observed"],
                reach,
                fmt="o-",
                ms=3,
                lw=1,
                elinewidth=0.5,
                color=colour,
            )
        )
    return _finish(
        ax, handles, levels, key, xlabel="Predicted probability", ylabel="Share that came true"
    )


def predictive_check(ax: Axes, table: pd.DataFrame) -> Axes:
    """Each segment's levels side by side. Of many segments, any that are marked come first."""
    is_marked = table.groupby("segment", sort=False)["marked"].any()
    is_marked.iloc[0] = True
    chosen = is_marked.sort_values(ascending=False, kind="stable").index[:_MOST_SEGMENTS]
    shown = table[table["segment"].isin(chosen)]
    names, levels = shown["segment"].unique(), shown["level"].unique()
    width = 0.8 / len(levels)
    place = np.add.outer(
        range(len(names)), width * np.arange(len(levels)) - 0.4 + width / 2
    ).ravel()
    shades = np.tile(colours(len(levels), ordered=True), (len(names), 1))
    reach = shown["high"] - shown["low"]
    bands = ax.bar(place, reach, 0.85 * width, bottom=shown["low"], color=shades, alpha=0.55)
    observed, marked = shown["observed"].to_numpy(), shown["marked"].to_numpy()
    size = float(np.clip(150 / len(place), 2, 5))
    ax.plot(place[~marked], observed[~marked], "o", color="#222", markersize=size, clip_on=False)
    ax.plot(
        place[marked], observed[marked], "X", color="#b4421f", markersize=size + 3, clip_on=False
    )
    ax.set_ylim(0, 1.06 * max(observed.max(), shown["high"].max()))
    ax.yaxis.set_major_formatter("{x:.0%}")
    some = f"{len(names) - 1} of {len(is_marked) - 1} segments" * (len(names) < len(is_marked))
    _finish(
        ax,
        list(bands[: len(levels)]),
        list(levels),
        "Simulated",
        ylabel="Share of cases",
        xlabel=some,
    )
    ticks.name_columns(ax, texts(list(names), 16))
    return ax


def confusion(ax: Axes, table: pd.DataFrame) -> Axes:
    counts = table.to_numpy()
    names = texts(list(table.index), 16)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    ax.pcolormesh(*[np.arange(len(names) + 1) - 0.5] * 2, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts if len(names) <= 12 else counts[:0]):
        colour = "white" if shares[row, column] > 0.55 else "black"
        ax.text(
            column, row, f"{count:,.0f}", ha="center", va="center", color=colour, fontsize="small"
        )
    ticks.name_columns(ax, names)
    ax.set_yticks(range(len(names)), names)
    ax.yaxis.set_inverted(True)
    return _finish(ax, xlabel="Predicted", ylabel="True")


def tree(ax: Axes, table: pd.DataFrame) -> Axes:
    """Leaves lie in rank order. Each gate stands over its split, and shows its probability."""
    levels = [*table["left"].iloc[0], *table["right"].iloc[0]]
    places = {
        (level,): (float(rank), -table["depth"].max() - 1.0) for rank, level in enumerate(levels)
    }
    for gate in table[::-1].itertuples():
        here = places[gate.left + gate.right] = (levels.index(gate.right[0]) - 0.5, -gate.depth)
        for child in (gate.left, gate.right):
            ax.plot(
                [here[0], places[child][0], places[child][0]],
                [here[1], here[1], places[child][1]],
                color=_INK,
            )
        box = {"boxstyle": "round", "fc": "white", "ec": _INK}
        ax.text(
            *here, f"{gate.probability:.0%}", ha="center", va="center", bbox=box, fontsize="small"
        )
    ticks.name_columns(ax, texts(levels, 16))
    ax.set(yticks=[], ylim=(-table["depth"].max() - 1, 0.4), xlim=(-0.5, len(levels) - 0.5))
    ax.spines[:].set_visible(False)
    return ax


def traces(ax: Axes, trace: np.ndarray, quantity: str) -> Axes:
    """`trace` is (chain, draw), or (chain, draw, row) of which the worst-mixing row is drawn."""
    name = text(quantity.replace("_", " "))
    if trace.ndim == 3:
        name = "Probability, worst row"
        trace = trace[:, :, rhat_and_ess(trace)[0].argmax()]
    handles = [ax.plot(chain, lw=0.6, alpha=0.8)[0] for chain in trace]
    chains = [f"chain {index + 1}" for index in range(len(trace))]
    return _finish(ax, handles[:8], chains[:8], xlabel="Draw", ylabel=name)


# --------------------------------------------------------------------------------------------------
# Drawing one row's contributions as steps from the baseline to the prediction.

_MOST_STEPS = 10
# A longer number was computed, not typed, and is rounded.
_LONGEST_NUMBER = 12
_UP = "#c2622d"
_DOWN = "#2b6a99"
_JOIN = "#7d8b96"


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
    ax.vlines(stops, np.arange(len(stops)), np.arange(len(stops)) + 1, color=_JOIN, linewidth=0.8)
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
