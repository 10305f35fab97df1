"""The section "How large are the effects?", with priors and methods that a paper could quote."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from rung.analysis.coefficients import (
    INTERVAL,
    PosteriorSummary,
    freedom_of,
    included_terms,
    named_parameters,
    regression_of,
)
from rung.analysis.sensitivity import FACTORS, under_other_priors
from rung.analysis.study import Effects, Study
from rung.fitted import Fitted
from rung.models.regression.posterior import Parameter
from rung.plots import drawing
from rung.report.contrast import contrast_parts
from rung.report.methods import methods_of, priors
from rung.report.parts import Finding, PageTable, Picture, chance, picture, readable, render
from rung.tables.spellings import as_text

_MOST_ROWS = 200
_MOST_IN_FOREST = 25
_MOST_SENSITIVE = 5
_INCLUDES = " †"


class _Regression(NamedTuple):
    """What the section says of a regression."""

    lead: str
    warnings: tuple[str, ...]
    tables: list[PageTable]
    pictures: list[Picture]
    priors: list[str]
    sensitivity: list[PageTable]
    methods: str


def section(effects: Effects) -> tuple[Markup, list[Finding]]:
    """With a finding for the opening if a contrast was asked for."""
    asked = [] if effects.contrast is None else [contrast_parts(*effects.contrast)]
    name = None if effects.contrast is None else effects.contrast[0]
    regression = (
        None if effects.study is None else _regression(effects.study, name, effects.exceeds)
    )
    html = render("study", study=regression, contrast=[t for tables, _ in asked for t in tables])
    return html, [finding for _, finding in asked]


def _regression(study: Study, contrast: str | None, exceeds: float | None) -> _Regression:
    """`contrast` is the name of the input for which one was asked."""
    fitted = study.explainer.fitted
    posterior = regression_of(fitted)
    assert posterior is not None
    found = named_parameters(fitted)
    on_odds = posterior.link.on_log_odds
    effects = _effects(fitted, found, exceeds)
    top = "larger values" if fitted.labels.continuous else as_text(fitted.labels.values[-1])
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
    tables = [*_effect_table(effects, on_odds, exceeds), *_spread_tables(found, freedom_of(fitted))]
    plots = [_forest(effects[:_MOST_IN_FOREST], on_odds, len(effects))] if len(effects) else []
    moved = list(_sensitivity(study, effects, contrast))
    methods = methods_of(study, contrast, bool(moved))
    return _Regression(lead, warnings, tables, plots, priors(posterior), moved, methods)


def _sensitivity(study: Study, effects: pd.DataFrame, contrast: str | None) -> Iterator[PageTable]:
    """For the effects that have stated priors or belong to the contrast, or else the first few."""
    if effects.empty:
        return
    fitted = study.explainer.fitted
    posterior = fitted.regression
    is_own = effects["name"].isin([each.term for each in posterior.priors])
    of_contrast = effects["name"].str.partition("[")[0].isin([contrast, f"mo({contrast})"])
    others = effects["name"]
    if (of_contrast | is_own).any():
        others = others[of_contrast & ~is_own]
    names = [*effects["name"][is_own], *others[:_MOST_SENSITIVE]]
    narrower, wider = (under_other_priors(study, factor) for factor in FACTORS)
    versions = {
        "half as wide": None if narrower is None else _effects(fitted, narrower),
        "as fitted": effects,
        "twice as wide": None if wider is None else _effects(fitted, wider),
    }
    on_odds = posterior.link.on_log_odds
    rows = [
        [row.term, version, *_figures(row, on_odds), chance(row.p_positive)]
        for name in names
        for version, table in versions.items()
        if table is not None
        for row in table[table["name"] == name].itertuples()
    ]
    which = "each stated prior" if posterior.priors else "the effects' priors"
    note = f"The same analysis, with the SD of {which} halved and doubled."
    if absent := [version for version, table in versions.items() if table is None]:
        note += f" Priors {' or '.join(absent)} change too much to tell from these draws. "
        note += "A refit did not converge." if study.rows else "Give the report the training table."
    headings = ["term", "prior", _size_name(on_odds), "low", "high", "probability higher"]
    yield PageTable("Under other priors", pd.DataFrame(rows, columns=headings), note)


def _figures(row: Any, on_odds: bool) -> list[str]:
    return readable(np.array([row.estimate, row.low, row.high]), on_odds)


def _size_name(on_odds: bool) -> str:
    return "odds ratio" if on_odds else "coefficient"


def _effects(fitted: Fitted, found: list[Parameter], exceeds: float | None = None) -> pd.DataFrame:
    """Nominal effects too, with their sign turned so that all are effects on a higher level.

    `name` is the term as a summary has it, and `term` as the page does.
    """
    included, freedom = included_terms(fitted), freedom_of(fitted)
    own = [each for each in found if each.kind in ("effect", "nominal")]
    if not own:
        return pd.DataFrame()
    steps, words = zip(*map(_step, own), strict=True)
    draws = np.transpose(
        [each.draws.ravel() * (1 if each.kind == "effect" else -1) for each in own]
    )
    names = [each.term for each in own]
    marks = [_INCLUDES * (name.partition(" @ ")[0] in included) for name in names]
    table = pd.DataFrame(PosteriorSummary.of(draws * steps, INTERVAL, freedom)._asdict())
    beyond = PosteriorSummary.of(draws * steps - (exceeds or 0), INTERVAL, freedom).p_positive
    terms = list(map("".join, zip(names, words, marks, strict=True)))
    return table.assign(name=names, term=terms, p_exceeds=beyond)


def _step(parameter: Parameter) -> tuple[float, str]:
    """A power of ten in which a number's effect can be read."""
    if 0.1 <= parameter.spread < 5:
        return 1.0, ""
    step = 10.0 ** np.floor(np.log10(2 * parameter.spread))
    return step, f", per {step:,.15g}"


def _forest(effects: pd.DataFrame, on_odds: bool, n_all: int) -> Picture:
    some = f" These are the first {len(effects)} of {n_all:,}." * (n_all > len(effects))
    return picture(
        f"Each effect with its 95% interval. The dashed line is no effect.{some}",
        partial(drawing.forest, table=effects, on_odds=on_odds),
        size=(6.5, max(1.8, 0.9 + 0.26 * len(effects))),
    )


def _effect_table(
    effects: pd.DataFrame, on_odds: bool, exceeds: float | None
) -> Iterator[PageTable]:
    if effects.empty:
        return
    rows = [
        [
            row.term,
            *_figures(row, on_odds),
            chance(row.p_positive),
            chance(1 - row.p_positive),
            *[chance(row.p_exceeds)] * (exceeds is not None),
        ]
        for row in effects[:_MOST_ROWS].itertuples()
    ]
    name = _size_name(on_odds)
    headings = ["term", name, "low", "high", "probability higher", "probability lower"]
    if exceeds is not None:
        headings.append(f"probability above {np.exp(min(exceeds, 99)) if on_odds else exceeds:.3g}")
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


def _spread_tables(found: list[Parameter], freedom: int | None) -> Iterator[PageTable]:
    def rows(kinds: dict[str, str], as_ratio: bool) -> Iterator[list[str]]:
        for each in found:
            if each.kind in kinds:
                step, words = _step(each)
                estimate, _, low, high, _ = PosteriorSummary.of(
                    step * each.draws.reshape(-1, 1), INTERVAL, freedom
                ).within_bounds([each.kind])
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
