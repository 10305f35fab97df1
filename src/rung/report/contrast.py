"""The tables and the finding of a contrast."""

import numpy as np
import pandas as pd

from rung.report.parts import Finding, PageTable, chance, readable
from rung.tables.spellings import as_text

_MEANS = ("mean", "restricted_mean")
# By how the name of a quantity starts. The first that fits counts.
_WORDINGS = {
    "superiority": "probability of superiority",
    "expected_rank": "change in expected rank",
    "restricted_superiority": "restricted probability of superiority",
    "restricted_mean": "change in restricted mean",
    "at_least_": "change in chance of {} or higher",
    "ratio_at_least_": "ratio of chances of {} or higher",
    "ratio_": "ratio of chances {}",
    "p_": "change in probability of {}",
    "q": "change in the {}% quantile",
    "": "change in the {}",
}


def _contrast_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The table of `rung.contrast`, in words."""
    rows = []
    is_continuous = table["quantity"].isin(_MEANS).any()
    for _, row in table.iterrows():
        quantity = row["quantity"]
        figures = row[["estimate", "low", "high"]].to_numpy(float)
        is_superiority = quantity.removeprefix("restricted_") == "superiority"
        words = _in_words(quantity, is_continuous)
        if np.isnan(figures).any():
            rows.append([_change(row), words, "not known: ranges hide it", "", "", ""])
            continue
        if quantity.startswith("ratio_"):
            texts = readable(np.log(figures), as_odds=True)
        elif is_continuous and not quantity.startswith("p_") and not is_superiority:
            texts = [f"{'+' * (text[0] != '-')}{text}" for text in readable(figures, False)]
        else:
            texts = [f"{each:{'' if is_superiority else '+'}.3f}" for each in figures]
        rows.append([_change(row), words, *texts, chance(row["p_positive"])])
    return pd.DataFrame(
        rows, columns=["contrast", "quantity", "estimate", "low", "high", "probability of a rise"]
    )


def _in_words(quantity: str, is_continuous: bool) -> str:
    wordings = _WORDINGS | ({"p_": "change in chance {}"} if is_continuous else {})
    start = next(each for each in wordings if quantity.startswith(each))
    rest = quantity.removeprefix(start)
    return wordings[start].format(rest.replace("_", " ") if is_continuous else rest)


def _change(row: pd.Series) -> str:
    to, start = (
        f"{v:.6g}" if isinstance(v, float) else as_text(v) for v in (row["to"], row["from"])
    )
    return f"{to} vs {start}"


def contrast_parts(
    column: str, table: pd.DataFrame, shrunk: bool
) -> tuple[list[PageTable], Finding]:
    """`shrunk` is whether it comes from a model that is tuned for prediction."""
    note = (
        f"The mean over this table's rows, each with its other inputs, when {column} "
        "is set to each value. It is a causal effect only if that was assigned at random, or "
        "nothing outside the model confounds it."
    )
    caution = shrunk * (
        " This model is tuned for prediction, and may understate an effect. To quote one, fit "
        "OrdinalRegression (--formula)."
    )
    question = f"What is the effect of {column}?"
    ranks = table[table["quantity"].isin(["expected_rank", *_MEANS])]
    if len(ranks):
        note += (
            " Superiority is the chance that a row with the one value ranks above a row with the "
            "other, with ties as half; a rise is above 0.5."
        )
    if table["quantity"].eq("restricted_mean").any():
        note += " A restricted figure takes an outcome beyond a limit as at that limit."
    is_cumulative = table["quantity"].str.match("(ratio_)?at_least_")
    title = f"The contrast of {column}, with 95% intervals"
    part = [PageTable(title, _contrast_rows(table[~is_cumulative]), note + caution)]
    if is_cumulative.any():
        part.append(
            PageTable("The chance of each level or higher", _contrast_rows(table[is_cumulative]))
        )
    if len(ranks) != 1:
        n_changes = table["to"].nunique()
        answer = (
            f"See the table of its {n_changes} contrasts." if n_changes > 1 else "See its table."
        )
        return part, Finding(question, answer, "No one figure sums it up." + caution, None)
    row = ranks.iloc[0]
    figures, unit, outcome = (
        [f"{row[n]:+.2f}" for n in ("estimate", "low", "high")],
        " levels",
        "level",
    )
    if row["quantity"] in _MEANS:
        figures, unit, outcome = (
            list(_contrast_rows(ranks).iloc[0, 2:5]),
            "",
            row["quantity"].replace("_", " "),
        )
    answer = f"{_change(row)}: {figures[0]}{unit} on average."
    detail = (
        f"The 95% interval is {figures[1]} to {figures[2]}. The probability that it "
        f"raises the {outcome} is {chance(row['p_positive'])}.{caution}"
    )
    return part, Finding(question, answer, detail, None)
