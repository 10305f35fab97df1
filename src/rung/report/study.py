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
from rung.core.groups import GROUP_SD_MEAN
from rung.fitted import Fitted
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
_MOST_SENSITIVE = 5
_INCLUDES = " †"
_MEANS = ("mean", "restricted_mean")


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
    asked = [] if effects.contrast is None else [_contrast(*effects.contrast)]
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
    methods = _methods(study, contrast, bool(moved))
    return _Regression(lead, warnings, tables, plots, priors(posterior), moved, methods)


def _sensitivity(study: Study, effects: pd.DataFrame, contrast: str | None) -> Iterator[PageTable]:
    """For the effects that have stated priors or belong to the contrast, or else the first few."""
    if effects.empty:
        return
    fitted = study.explainer.fitted
    posterior = fitted.regression
    is_own = effects["name"].isin([each.term for each in posterior.priors])
    of_contrast = effects["name"].str.partition("[")[0].isin([contrast, f"mo({contrast})"])
    others = effects["name"][of_contrast & ~is_own if (of_contrast | is_own).any() else slice(None)]
    names = [*effects["name"][is_own], *others[:_MOST_SENSITIVE]]
    narrower, wider = (under_other_priors(study, factor) for factor in FACTORS)
    versions = {
        "half as wide": None if narrower is None else _effects(fitted, narrower),
        "as fitted": effects,
        "twice as wide": None if wider is None else _effects(fitted, wider),
    }
    on_odds = posterior.link.on_log_odds
    rows = [
        [row.term, version, *_figures(row, on_odds), _chance(row.p_positive)]
        for name in names
        for version, table in versions.items()
        if table is not None
        for row in table[table["name"] == name].itertuples()
    ]
    which = "each stated prior" if posterior.priors else "the effects' priors"
    note = f"The same analysis, with the SD of {which} halved and doubled."
    if absent := [version for version, table in versions.items() if table is None]:
        note += (
            f" Priors {' or '.join(absent)} change the result too much to tell it from these draws"
            + (
                ". Give the report the training table."
                if study.rows is None
                else ", and a fit with them did not converge."
            )
        )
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


def _effect_table(
    effects: pd.DataFrame, on_odds: bool, exceeds: float | None
) -> Iterator[PageTable]:
    if effects.empty:
        return
    rows = [
        [
            row.term,
            *_figures(row, on_odds),
            _chance(row.p_positive),
            _chance(1 - row.p_positive),
            *[_chance(row.p_exceeds)] * (exceeds is not None),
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
    rows = []
    is_continuous = table["quantity"].isin(_MEANS).any()
    for _, row in table.iterrows():
        quantity = row["quantity"]
        figures = row[["estimate", "low", "high"]].to_numpy(float)
        words = _in_words(quantity, is_continuous)
        if np.isnan(figures).any():
            rows.append([_change(row), words, "not known: it may lie beyond a limit", "", "", ""])
            continue
        if quantity.startswith("ratio_"):
            texts = readable(np.log(figures), as_odds=True)
        elif is_continuous and not quantity.startswith(("p_", "superiority")):
            texts = [f"{'+' * (text[0] != '-')}{text}" for text in readable(figures, False)]
        else:
            texts = [f"{each:{'' if quantity == 'superiority' else '+'}.3f}" for each in figures]
        rows.append([_change(row), words, *texts, _chance(row["p_positive"])])
    return pd.DataFrame(
        rows, columns=["contrast", "quantity", "estimate", "low", "high", "probability of a rise"]
    )


def _in_words(quantity: str, is_continuous: bool) -> str:
    wordings = {
        "superiority": "probability of superiority",
        "expected_rank": "change in expected rank",
        "restricted_mean": "change in the mean, with outcomes beyond a limit taken as at it",
        "at_least_": "change in chance of {} or higher",
        "ratio_at_least_": "ratio of chances of {} or higher",
        "ratio_above_": "ratio of chances above {}",
        "p_above_" if is_continuous else "p_": (
            "change in chance above {}" if is_continuous else "change in probability of {}"
        ),
        "q": "change in the {}% quantile",
        "": "change in the {}",
    }
    start = next(each for each in wordings if quantity.startswith(each))
    return wordings[start].format(quantity.removeprefix(start))


def _change(row: pd.Series) -> str:
    to, start = (
        f"{v:.6g}" if isinstance(v, float) else as_text(v) for v in (row["to"], row["from"])
    )
    return f"{to} vs {start}"


def _contrast(column: str, table: pd.DataFrame, shrunk: bool) -> tuple[list[PageTable], Finding]:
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
        f"raises the {outcome} is {_chance(row['p_positive'])}.{caution}"
    )
    return part, Finding(question, answer, detail, None)


def _cut_prior(posterior: RegressionPosterior) -> str:
    if posterior.prior_cases is None:
        return "Cut points had ordered normal priors with mean 0 and SD 10, at the inputs' means."
    noise = ", for logistic noise scaled to the link at the middle cut point"
    start, parts, n_parts = "", "levels", int(posterior.seen.sum())
    if (fine := posterior.continuum) is not None:
        parts, n_parts = "stretches", len(fine.means)
        start = (
            f"The {fine.n_levels:,} levels were taken in {n_parts} stretches, within which the "
            "gaps between cut points had Dirichlet shares. "
        )
    return (
        f"{start}Cut points had the prior under which the {parts}' probabilities are Dirichlet, "
        f"with concentration {posterior.prior_cases:g}/{n_parts} for each"
        f"{noise * (not posterior.link.on_log_odds)}. The noise was widened by the variance "
        "that numeric inputs and any groups explain, and other inputs were at their means."
    )


def priors(posterior: RegressionPosterior) -> list[str]:
    terms, sd = posterior.terms, posterior.prior_scale
    found = [
        f"The term {each.term} had a normal prior with mean {each.mean:g} and SD {each.sd:g}."
        for each in posterior.priors
    ]
    found += [
        f"{'Other effects' if found else 'Effects'} had normal priors with mean 0, and SD {sd:g} "
        f"for one standard deviation of a number or {2 * sd:g} for a change of category.",
        _cut_prior(posterior),
    ]
    if terms.effects.columns_of("ordered"):
        found.append(
            "A monotone effect had that prior for its whole rise, and a uniform Dirichlet prior "
            "for the shares of its steps (Bürkner and Charpentier, 2020)."
        )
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


def _methods(study: Study, contrast: str | None, with_other_priors: bool) -> str:
    fitted = study.explainer.fitted
    posterior = regression_of(fitted)
    origin = fitted.origin
    verdict = fitted.diagnostics
    assert posterior is not None
    terms = posterior.terms
    sampling = origin.weighting == "sampling"
    levels = " < ".join(map(as_text, fitted.labels.values))
    if fitted.labels.continuous:
        levels = "continuous, with each distinct value a level; Liu and others, 2017"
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
    if origin.n_in_ranges:
        sentences.append(
            f"The outcomes of {origin.n_in_ranges:,.0f} observations were known only to lie in a "
            "range. Each contributed the probability of its range, which assumes coarsening at "
            "random (Heitjan and Rubin, 1991)."
        )
    if sampling:
        sentences.append(_survey(posterior))
    if posterior.fillers:
        sentences.append(_imputation(study))
    designs = (terms.effects, terms.nominal, terms.scale)
    if any("[(missing)]" in name for design in designs for name in design.names):
        sentences.append("An input that was not imputed had an indicator of being missing.")
    scale = ", with odds ratios as their exponentials" * posterior.link.on_log_odds
    sentences.append(f"We report posterior means and central 95% credible intervals{scale}.")
    if with_other_priors:
        which = "stated" if posterior.priors else "effects'"
        sentences.append(
            f"To test sensitivity, we halved and doubled the SDs of the {which} priors."
        )
    if not study.allows_for:
        sentences.append("We checked the levels' shares against posterior predictive simulations.")
    if contrast is not None:
        sentences.append(
            f"The contrast of {contrast} averages the predicted probabilities over the "
            "observations, with that input set to each value in turn."
        )
    return " ".join(sentences)


def _survey(posterior: RegressionPosterior) -> str:
    text = (
        "Observations were weighted by their sampling weights, and the draws were rescaled to the "
        "design-based sandwich covariance (Binder, 1983)"
    )
    if (design := posterior.survey) is None:
        text += ", without strata."
    else:
        text += (
            f", for {design.n_units:,} sampling units in {design.n_strata:,} strata, taken with "
            f"replacement. Intervals were widened as by Student's t with {design.freedom:,} "
            "degrees of freedom."
        )
        if design.n_lonely:
            text += f" In {design.n_lonely:,} strata, the only unit was centred at the grand mean."
    return text + " Stated priors then updated those draws as normal ones." * bool(posterior.priors)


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
    texts, names = study.model.texts, study.explainer.fitted.schema.names
    parts = [f"Its formula was “{texts.formula or '.'}”"]
    if implied := sorted(texts.read(names, whole=False).implied, key=names.index):
        more = f" and {len(implied) - _MOST_NAMED:,} more" * (len(implied) > _MOST_NAMED)
        parts.append(f"where the dot stands for {', '.join(implied[:_MOST_NAMED])}{more}")
    posterior = regression_of(study.explainer.fitted)
    if posterior is not None and not all(each.sources for each in posterior.terms.groupings):
        parts.append("with an intercept for each group")
    if posterior is not None and posterior.terms.effects.columns_of("offset"):
        parts.append("in which an offset has its effect fixed at 1")
    if texts.nominal:
        parts.append(f"with separate effects at each cut point for “{texts.nominal}”")
    if texts.scale:
        parts.append(f"with effects on the scale for “{texts.scale}”")
    return ", ".join(parts) + "."
