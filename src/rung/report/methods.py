"""A study's model and priors, in words that a paper could quote."""

from rung.estimators.summaries import regression_of
from rung.explain.study import Study
from rung.models.regression.posterior import RegressionPosterior
from rung.models.regression.problem import GROUP_SD_MEAN, LKJ_SHAPE, SCALE_SD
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


def paragraph(study: Study, contrast: str | None) -> str:
    fitted = study.scene.fitted
    posterior = regression_of(fitted)
    origin = fitted.origin
    verdict = fitted.diagnostics
    assert posterior is not None
    terms = posterior.terms
    sampling = origin.weighting == "sampling"
    levels = " < ".join(map(as_text, fitted.labels.values))
    cases = f"{origin.n_rows if sampling else origin.n_cases:,.0f} observations"
    if sizes := {each.name: len(each.keys) for each in terms.groupings}:
        cases += ", in " + " and ".join(f"{n:,} groups of {name}" for name, n in sizes.items())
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
    fitted = study.scene.fitted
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
    texts, names = study.texts, study.scene.fitted.schema.names
    parts = [f"Its formula was “{texts.formula or '.'}”"]
    if implied := sorted(texts.read(names, whole=False).implied, key=names.index):
        more = f" and {len(implied) - _MOST_NAMED:,} more" * (len(implied) > _MOST_NAMED)
        parts.append(f"where the dot stands for {', '.join(implied[:_MOST_NAMED])}{more}")
    if texts.nominal:
        parts.append(f"with separate effects at each cut point for “{texts.nominal}”")
    if texts.scale:
        parts.append(f"with effects on the scale for “{texts.scale}”")
    return ", ".join(parts) + "."
