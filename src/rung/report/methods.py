"""A regression's priors and methods, in words that a paper could quote."""

from rung.analysis.coefficients import (
    regression_of,
)
from rung.analysis.study import Study
from rung.core.groups import GROUP_SD_MEAN
from rung.formulas.model import GIVEN_GROUPS
from rung.models.regression.posterior import RegressionPosterior
from rung.models.regression.problem import LKJ_SHAPE, SCALE_SD
from rung.tables.spellings import as_text
from rung.version import __version__

_MODELS = {
    "logit": "cumulative logit",
    "probit": "cumulative probit",
    "cloglog": "cumulative complementary log-log",
}
_MOST_NAMED = 30


def _cut_prior(posterior: RegressionPosterior) -> str:
    if posterior.prior_cases is None:
        return "Cut points had ordered normal priors with mean 0 and SD 10, at the inputs' means."
    noise = ", for logistic noise scaled to the link at the middle cut point"
    start, parts, n_parts = "", "levels", int(posterior.seen.sum())
    if (fine := posterior.continuum) is not None:
        parts, n_parts = "stretches", fine.n_stretches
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


def methods_of(study: Study, contrast: str | None, with_other_priors: bool) -> str:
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
