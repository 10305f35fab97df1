"""The part of the page that answers a study's question: how large is the effect?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from rung.estimators.summaries import Figures, included_terms, named_parameters, regression_of
from rung.explain.study import INTERVAL, Study
from rung.models.regression.posterior import Parameter
from rung.report import methods, pictures
from rung.report.finding import Finding
from rung.report.pictures import Picture
from rung.report.tables import PageTable, readable
from rung.tables.spellings import as_text

_MOST_ROWS = 200
_MOST_IN_FOREST = 25
_INCLUDES = " †"


class Section(NamedTuple):
    lead: str
    warnings: tuple[str, ...]
    tables: list[PageTable]
    pictures: list[Picture]
    priors: list[str]
    methods: str


def section(study: Study, contrast: str | None) -> Section:
    """`contrast` is the name of the input for which one was asked."""
    fitted = study.scene.fitted
    posterior = regression_of(fitted)
    assert posterior is not None
    found = named_parameters(fitted)
    on_odds = posterior.link.on_log_odds
    effects = _effects(found, included_terms(fitted))
    top = as_text(fitted.labels.values[-1])
    lead = f"Higher means towards {top}."
    if groupings := posterior.terms.groupings:
        names = " and ".join(dict.fromkeys(each.name for each in groupings))
        lead += (
            f" These effects are conditional on {names}: they compare rows whose groups have equal "
            "effects of their own, and are larger than effects on the average over groups."
        )
    if study.allows_for:
        lead = (
            f"The effects of the model that predicts do not allow for {study.allows_for}. So this "
            f"section is from an OrdinalRegression that does, fitted to this table. {lead}"
        )
    verdict = fitted.diagnostics
    warnings = (*([] if verdict.converged else [verdict.verdict]), *verdict.notes)
    tables = [*_effect_table(effects, on_odds), *_spread_tables(found)]
    plots = (
        [pictures.forest(effects[:_MOST_IN_FOREST], on_odds, len(effects))] if len(effects) else []
    )
    return Section(
        lead, warnings, tables, plots, methods.priors(posterior), methods.paragraph(study, contrast)
    )


def _effects(found: list[Parameter], included: dict[str, str]) -> pd.DataFrame:
    """Nominal effects too, with their sign turned so that all are effects on a higher level."""
    names, draws = [], []
    for each in found:
        if each.kind in ("effect", "nominal"):
            step, words = _step(each)
            names.append(
                each.term + words + _INCLUDES * (each.term.partition(" @ ")[0] in included)
            )
            draws.append(each.draws.ravel() * (step if each.kind == "effect" else -step))
    if not names:
        return pd.DataFrame()
    return pd.DataFrame({"term": names} | Figures.of(np.transpose(draws), INTERVAL)._asdict())


def _step(parameter: Parameter) -> tuple[float, str]:
    """A power of ten in which a number's effect can be read."""
    if 0.1 <= parameter.spread < 5:
        return 1.0, ""
    step = 10.0 ** np.floor(np.log10(2 * parameter.spread))
    return step, f", per {step:,.15g}"


def _chance(p: float) -> str:
    """The draws cannot tell smaller chances apart."""
    return (
        "over 99.5%"
        if p > 0.995
        else "under 0.5%"
        if p < 0.005
        else f"{p:.0%}"
        if 0.1 < p < 0.9
        else f"{p:.1%}"
    )


def _effect_table(effects: pd.DataFrame, on_odds: bool) -> Iterator[PageTable]:
    if effects.empty:
        return
    rows = [
        [
            row.term,
            *readable(np.array([row.estimate, row.low, row.high]), on_odds),
            _chance(row.p_positive),
            _chance(1 - row.p_positive),
        ]
        for row in effects[:_MOST_ROWS].itertuples()
    ]
    name = "odds ratio" if on_odds else "coefficient"
    headings = ["term", name, "low", "high", "probability higher", "probability lower"]
    note = (
        "The probability of benefit is “probability higher” if higher levels are better, and "
        "“probability lower” if they are worse. A category is set against its column's first, or "
        "the reference chosen."
    )
    if effects["term"].str.contains(":", regex=False).any():
        note += (
            " An input that is in an interaction has its effect where the others are at 0 or at "
            "their reference."
        )
    if effects["term"].str.contains(" @ ", regex=False).any():
        note += (
            " A term with @ is nominal: its effect is on being above that cut point. summary() "
            "gives it with the opposite sign, as R does."
        )
    if effects["term"].str.endswith(_INCLUDES).any():
        note += (
            f" A term with{_INCLUDES} cannot be told from others that repeat it and were left out, "
            "so its figure is not its own effect."
        )
    if len(effects) > len(rows):
        note += f" These are the first {len(rows)} of {len(effects):,}."
    yield PageTable(
        "Effects on a higher level, with 95% intervals", pd.DataFrame(rows, columns=headings), note
    )


def _spread_tables(found: list[Parameter]) -> Iterator[PageTable]:
    def rows(kinds: dict[str, str], as_ratio: bool) -> Iterator[list[str]]:
        for each in found:
            if each.kind in kinds:
                step, words = _step(each)
                estimate, _, low, high, _ = Figures.of(step * each.draws.reshape(-1, 1), INTERVAL)
                figures = readable(np.concatenate([estimate, low, high]), as_ratio)
                yield [kinds[each.kind] + each.term + words, *figures]

    of_groups = {"group_sd": "SD of ", "group_correlation": "correlation of "}
    if groups := list(rows(of_groups, as_ratio=False)):
        yield PageTable(
            "The spread between groups, with 95% intervals",
            pd.DataFrame(groups, columns=["term", "estimate", "low", "high"]),
            "On the scale of the coefficients, which for odds ratios is their logarithm. About "
            "two thirds of the groups lie within one standard deviation (SD) of a typical one.",
        )
    if scales := list(rows({"scale": ""}, as_ratio=True)):
        yield PageTable(
            "Effects on the spread of the labels, with 95% intervals",
            pd.DataFrame(scales, columns=["term", "ratio of spreads", "low", "high"]),
            "Above 1, more cases fall at both ends of the scale. The odds then differ between "
            "rows, and the effects above are for rows where these inputs are 0 or at their "
            "reference.",
        )


def contrast_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The table of `rung.contrast`, in words."""
    names = {
        "expected_rank": "change in expected rank",
        "superiority": "probability of superiority",
    }
    rows = [
        [
            _change(row),
            names.get(row["quantity"], f"change in probability of {row['quantity'][2:]}"),
            *(
                f"{row[name]:{'' if row['quantity'] == 'superiority' else '+'}.3f}"
                for name in ("estimate", "low", "high")
            ),
            _chance(row["p_positive"]),
        ]
        for _, row in table.iterrows()
    ]
    return pd.DataFrame(
        rows, columns=["contrast", "quantity", "estimate", "low", "high", "probability of a rise"]
    )


def _change(row: pd.Series) -> str:
    to, start = (
        f"{v:.6g}" if isinstance(v, float) else as_text(v) for v in (row["to"], row["from"])
    )
    return f"{to} vs {start}"


def contrast_part(column: str, table: pd.DataFrame, shrunk: bool) -> tuple[PageTable, Finding]:
    """`shrunk` is whether it comes from a model that is tuned for prediction."""
    note = (
        f"The mean over this table's rows, each with its other inputs and its group, when {column} "
        "is set to each value. It is a causal effect only if that was assigned at random, or "
        "nothing outside the model confounds it."
    )
    caution = shrunk * (
        " This model is tuned for prediction, and may understate an effect. To quote one, fit "
        "OrdinalRegression (--formula)."
    )
    question = f"What is the effect of {column}?"
    ranks = table[table["quantity"] == "expected_rank"]
    if len(ranks):
        note += (
            " Superiority is the chance that a row with the one value ranks above a row with the "
            "other, with ties as half; a rise is above 0.5."
        )
    part = PageTable(
        f"The contrast of {column}, with 95% intervals", contrast_rows(table), note + caution
    )
    if len(ranks) != 1:
        n_changes = table["to"].nunique()
        answer = (
            f"See the table of its {n_changes} contrasts." if n_changes > 1 else "See its table."
        )
        return part, Finding(question, answer, "No one figure sums it up." + caution, None)
    row = ranks.iloc[0]
    answer = f"{_change(row)}: {row['estimate']:+.2f} levels on average."
    detail = (
        f"The 95% interval is {row['low']:+.2f} to {row['high']:+.2f}. The probability that it "
        f"raises the level is {_chance(row['p_positive'])}.{caution}"
    )
    return part, Finding(question, answer, detail, None)


def assumption(failures: pd.DataFrame) -> Finding:
    """For the inputs whose effects differ along the scale."""
    names = list(failures["input"])
    worst = failures.iloc[0]
    quoted = " + ".join(
        name if name.replace(":", "_").isidentifier() else f"`{name}`" for name in names[:5]
    )
    detail = (
        f"The model gives an input one effect at every cut point, but that of {worst['term']} "
        f"differs between them by about {worst['spread']:.1f} in log odds. Its one figure is a "
        "compromise, and some levels' probabilities are off. Free it, in OrdinalRegression with "
        f'nominal="{quoted}" (--nominal), or predict with the default stack.'
    )
    more = f" and {len(names) - 5} more" * (len(names) > 5)
    return Finding(
        "Do proportional odds hold?", f"Not for {', '.join(names[:5])}{more}.", detail, False
    )
