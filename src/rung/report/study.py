"""The section "How large are the effects?", with priors and methods that a paper could quote."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from rung.analysis.coefficients import (
    INTERVAL,
    PosteriorSummary,
    included_terms,
    named_parameters,
    regression_of,
)
from rung.analysis.study import Effects, Study
from rung.core.groups import GROUP_SD_MEAN
from rung.formulas.model import GIVEN_GROUPS
from rung.models.regression.posterior import Parameter, RegressionPosterior
from rung.models.regression.problem import LKJ_SHAPE, SCALE_SD
from rung.plots import drawing
from rung.report.parts import Finding, PageTable, Picture, picture, readable, render
from rung.tables.spellings import as_text
from rung.version import __version__

_MODELS = {
    "logit": "cumulative logit",
    "probit": "cumulative probit",
    "cloglog": "cumulative complementary log-log",
}
_MOST_NAMED = 30
_MOST_ROWS = 200
_MOST_IN_FOREST = 25
_INCLUDES = " †"


class _Regression(NamedTuple):
    """What the section says of a regression."""

    lead: str
    warnings: tuple[str, ...]
    tables: list[PageTable]
    pictures: list[Picture]
    priors: list[str]
    methods: str


def section(effects: Effects) -> tuple[Markup, list[Finding]]:
    """With a finding for the opening if a contrast was asked for."""
    asked = [] if effects.contrast is None else [_contrast(*effects.contrast)]
    name = None if effects.contrast is None else effects.contrast[0]
    regression = None if effects.study is None else _regression(effects.study, name)
    html = render("study", study=regression, contrast=[table for table, _ in asked])
    return html, [finding for _, finding in asked]


def _regression(study: Study, contrast: str | None) -> _Regression:
    """`contrast` is the name of the input for which one was asked."""
    fitted = study.explainer.fitted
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
    plots = [_forest(effects[:_MOST_IN_FOREST], on_odds, len(effects))] if len(effects) else []
    return _Regression(lead, warnings, tables, plots, priors(posterior), _methods(study, contrast))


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
    return pd.DataFrame(
        {"term": names} | PosteriorSummary.of(np.transpose(draws), INTERVAL)._asdict()
    )


def _step(parameter: Parameter) -> tuple[float, str]:
    """A power of ten in which a number's effect can be read."""
    if 0.1 <= parameter.spread < 5:
        return 1.0, ""
    step = 10.0 ** np.floor(np.log10(2 * parameter.spread))
    return step, f", per {step:,.15g}"


def _chance(p: float) -> str:
    """The draws cannot tell smaller chances apart."""
    if p > 0.995:
        return "over 99.5%"
    if p < 0.005:
        return "under 0.5%"
    return f"{p:.0%}" if 0.1 < p < 0.9 else f"{p:.1%}"


def _forest(effects: pd.DataFrame, on_odds: bool, n_all: int) -> Picture:
    some = f" These are the first {len(effects)} of {n_all:,}." * (n_all > len(effects))
    return picture(
        f"Each effect with its 95% interval. The dashed line is no effect.{some}",
        partial(drawing.forest, table=effects, on_odds=on_odds),
        size=(6.5, max(1.8, 0.9 + 0.26 * len(effects))),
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
                estimate, _, low, high, _ = PosteriorSummary.of(
                    step * each.draws.reshape(-1, 1), INTERVAL
                )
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


def _contrast_rows(table: pd.DataFrame) -> pd.DataFrame:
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


def _contrast(column: str, table: pd.DataFrame, shrunk: bool) -> tuple[PageTable, Finding]:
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
    ranks = table[table["quantity"] == "expected_rank"]
    if len(ranks):
        note += (
            " Superiority is the chance that a row with the one value ranks above a row with the "
            "other, with ties as half; a rise is above 0.5."
        )
    part = PageTable(
        f"The contrast of {column}, with 95% intervals", _contrast_rows(table), note + caution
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


def _cut_prior(posterior: RegressionPosterior) -> str:
    if posterior.prior_cases is None:
        return "Cut points had ordered normal priors with mean 0 and SD 10, at the inputs' means."
    noise = ", for logistic noise scaled to the link at the middle cut point"
    return (
        "Cut points had the prior under which the levels' probabilities are Dirichlet, with "
        f"concentration {posterior.prior_cases:g}/{posterior.seen.sum()} for each"
        f"{noise * (not posterior.link.on_log_odds)}. The noise was widened by the variance "
        "that numeric inputs and any groups explain, and other inputs were at their means."
    )


def priors(posterior: RegressionPosterior) -> list[str]:
    terms, sd = posterior.terms, posterior.prior_scale
    found = [
        f"Effects had normal priors with mean 0, and SD {sd:g} for one standard deviation of a "
        f"number or {2 * sd:g} for a change of category.",
        _cut_prior(posterior),
    ]
    if len(terms.nominal):
        found.append(
            "Nominal effects had the prior of effects, confined to cut points that are in order "
            "for every row."
        )
    if len(terms.scale):
        found.append(
            f"Effects on the log scale had normal priors with mean 0, and SD {SCALE_SD:g} or "
            f"{2 * SCALE_SD:g} in the same way."
        )
    if terms.groupings:
        found.append(
            "The groups' effects were normal, and their SDs had exponential priors with mean "
            f"{GROUP_SD_MEAN:g}."
        )
    if any(len(each.design) > 1 for each in terms.groupings):
        found.append(f"Their correlations had an LKJ prior with shape {LKJ_SHAPE:g}.")
    return found


def _methods(study: Study, contrast: str | None) -> str:
    fitted = study.explainer.fitted
    posterior = regression_of(fitted)
    origin = fitted.origin
    verdict = fitted.diagnostics
    assert posterior is not None
    terms = posterior.terms
    sampling = origin.weighting == "sampling"
    levels = " < ".join(map(as_text, fitted.labels.values))
    cases = f"{origin.n_rows if sampling else origin.n_cases:,.0f} observations"
    if sizes := {each.name: len(each.keys) or origin.n_groups for each in terms.groupings}:
        cases += ", in " + " and ".join(
            f"{n:,} groups" + f" of {name}" * (name != GIVEN_GROUPS) for name, n in sizes.items()
        )
    sentences = [
        f"We analysed {origin.target or 'the outcome'} ({levels}) with a Bayesian "
        f"{_MODELS[posterior.link.name]} model (McCullagh, 1980), fitted to {cases}.",
        _terms(study),
        *priors(posterior),
        f"We sampled the posterior by Hamiltonian Monte Carlo in Rung {__version__}, with "
        f"{posterior.shape[0]} chains of {verdict.n_sweeps:,} draws after {verdict.n_warmup:,} of "
        f"warm-up. The largest R-hat was {verdict.rhat.get('parameters', float('nan')):.3f}, and "
        f"the least effective sample size {verdict.ess.get('parameters', 0):,.0f}"
        f"{'' if verdict.converged else ', so the chains had not converged'}.",
    ]
    if sampling:
        sentences.append(
            "Observations were weighted by their sampling weights, and the draws were rescaled to "
            "the design-based sandwich covariance (Binder, 1983), without strata."
        )
    if posterior.fillers:
        sentences.append(_imputation(study))
    designs = (terms.effects, terms.nominal, terms.scale)
    if any("[(missing)]" in name for design in designs for name in design.names):
        sentences.append("An input that was not imputed had an indicator of being missing.")
    scale = ", with odds ratios as their exponentials" * posterior.link.on_log_odds
    sentences.append(f"We report posterior means and central 95% credible intervals{scale}.")
    if contrast is not None:
        sentences.append(
            f"The contrast of {contrast} averages the predicted probabilities over the "
            "observations, with that input set to each value in turn."
        )
    return " ".join(sentences)


def _imputation(study: Study) -> str:
    fitted = study.explainer.fitted
    posterior = regression_of(fitted)
    assert posterior is not None
    names = [fitted.schema.names[each.source] for each in posterior.fillers]
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return (
        f"Missing values of {', '.join(names[:_MOST_NAMED])}{more} were assumed to be missing at "
        "random, given the outcome and the observed inputs in the formula. No observation was "
        "dropped. They were imputed within the sampler, compatibly with this model (Bartlett and "
        "others, 2015), from a semiparametric model of each input given the others (Chen, Xie and "
        "Qian, 2011), so the intervals include their uncertainty."
    )


def _terms(study: Study) -> str:
    """The formulas as given, with what a `.` stood for."""
    texts, names = study.texts, study.explainer.fitted.schema.names
    parts = [f"Its formula was “{texts.formula or '.'}”"]
    if implied := sorted(texts.read(names, whole=False).implied, key=names.index):
        more = f" and {len(implied) - _MOST_NAMED:,} more" * (len(implied) > _MOST_NAMED)
        parts.append(f"where the dot stands for {', '.join(implied[:_MOST_NAMED])}{more}")
    posterior = regression_of(study.explainer.fitted)
    if posterior is not None and not all(each.sources for each in posterior.terms.groupings):
        parts.append("with an intercept for each group")
    if texts.nominal:
        parts.append(f"with separate effects at each cut point for “{texts.nominal}”")
    if texts.scale:
        parts.append(f"with effects on the scale for “{texts.scale}”")
    return ", ".join(parts) + "."
