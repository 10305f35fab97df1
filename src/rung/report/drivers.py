"""The section "What drives it": how much each input matters, alone and in pairs, and how."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from markupsafe import Markup

from rung.analysis.association import followers
from rung.analysis.effects import effect_tables
from rung.analysis.explainer import MISSING, Explainer, LabelledTable
from rung.analysis.importance import importance_table, interaction_table, members_of
from rung.plots import drawing
from rung.report.parts import PageTable, Picture, in_a_row, picture, render
from rung.runtime import progress
from rung.tables.personal import NO_FORMULA, screened_rows
from rung.tables.schema import Schema

# Effects are drawn for the inputs that clearly matter, within these numbers.
_FEWEST_EFFECTS = 2
_MOST_EFFECTS = 6


def importance_of(table: LabelledTable, interval: float) -> pd.DataFrame:
    """The spread between groups has a table of its own, and a column that is left out has none."""
    importance = importance_table(table.explainer, interval)
    names = [each.name for each in table.fitted.schema.columns if each.grouping or each.left_out]
    inputs = importance[~importance["input"].isin(names)]
    return inputs.reset_index(drop=True) if len(inputs) else importance


def section(
    table: LabelledTable, importance: pd.DataFrame, interval: float, update: progress.Update
) -> Markup:
    pairs = interaction_table(table.explainer, importance, interval)
    drawn = _pictures(table.explainer, _nameable(table), importance, pairs, interval, update)
    return render(
        "drivers",
        drawn=list(drawn),
        no_pair_is_clear=len(pairs) and not pairs["clear"].any(),
        inputs=list(_inputs(importance, interval)),
    )


def _nameable(table: LabelledTable) -> Schema:
    """The columns with the values that a page may name. A pipeline's have not been screened."""
    schema = table.explainer.fitted.schema
    if table.fitted.steps is None:
        return schema
    rows = replace(table.given.data, x=table.explainer.x[table.given.kept])
    return screened_rows(schema, rows, NO_FORMULA)[0].schema


def _pictures(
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
        yield picture(
            f"How much probability moves when an input takes another row's value{bands}.{unsure}",
            partial(drawing.importance, table=importance, members=members),
        )
    if pairs["clear"].any():
        yield picture(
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
        yield picture(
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


def _inputs(importance: pd.DataFrame, interval: float) -> Iterator[PageTable]:
    """Every input's figure: those that are clear, and apart from them the others."""
    members = members_of(importance)
    points = importance.select_dtypes(float).map(lambda size: f"{100 * size:.2f}")
    shown = pd.DataFrame({"input": importance["input"], "points moved": points["importance"]})
    note = "The percentage points of probability that move when an input takes another row's value."
    if "low" in points:
        shown[f"{100 * interval:g}% interval"] = points["low"] + " to " + points["high"]
    if len(members) < len(importance):
        shown["changed with"] = [
            in_a_row([other for other in members[group] if other != name] or [""])
            for name, group in importance[["input", "group"]].to_numpy()
        ]
        shown["changed alone"] = points["alone"]
    if (clear := importance["clear"]).any():
        # Without a posterior, nothing tells an input's use from chance.
        title = "Inputs that clearly matter" if "low" in points else "Inputs that the model uses"
        yield PageTable(title, shown[clear], note)
    if not clear.all():
        doubt = "These may be chance, which does not show that they have no effect."
        yield PageTable(
            "Inputs that are not clear", shown[~clear], doubt if clear.any() else f"{note} {doubt}"
        )
