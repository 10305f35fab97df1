"""How a regression's effects move when its priors are narrower or wider."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from rung.analysis.coefficients import named_parameters
from rung.analysis.study import Study
from rung.core.data import evenly
from rung.fitted import Fitted
from rung.models.regression.posterior import Parameter

# The priors' SDs are multiplied by these.
FACTORS = (0.5, 2.0)
# Reweighted draws must be worth this share of them.
_LEAST_SHARE = 0.6


def under_other_priors(study: Study, factor: float) -> list[Parameter] | None:
    """Its parameters with the SD of each stated prior, or else of the default ones, times `factor`.

    The draws are reweighted if that is reliable, and otherwise the model is fitted again. None if
    that is needed, and the study does not have its training rows.
    """
    fitted = study.explainer.fitted
    found = named_parameters(fitted)
    weight = softmax((1 - factor**-2) * _squares(fitted, found) / 2)
    if 1 / (weight @ weight) >= _LEAST_SHARE * len(weight):
        chosen = evenly(weight, 4 * len(weight))
        return [each._replace(draws=each.draws.ravel()[chosen]) for each in found]
    if study.rows is None:
        return None
    model = study.model
    stated = tuple(replace(each, sd=factor * each.sd) for each in fitted.regression.priors)
    scale = fitted.regression.prior_scale * (1 if stated else factor)
    fit = replace(model, priors=stated, prior_scale=scale).fit(np.random.default_rng(0), study.rows)
    if not fit.diagnostics.converged:
        return None
    return named_parameters(replace(fitted, posterior=fit.posterior))


def _squares(fitted: Fitted, found: list[Parameter]) -> np.ndarray:
    """For each draw, the sum of the squared distances from those priors' means, in their SDs."""
    posterior = fitted.regression
    if posterior.priors:
        draws = {each.term: each.draws.ravel() for each in reversed(found)}
        return np.sum([((draws[p.term] - p.mean) / p.sd) ** 2 for p in posterior.priors], axis=0)
    design = posterior.terms.effects
    effects, nominal, _ = posterior.split(np.concatenate(posterior.slopes) / posterior.prior_scale)
    others = [*design.columns_of("offset"), *(own[:-1] for own in design.columns_of("ordered"))]
    effects = np.delete(effects, [k for own in others for k in own], axis=1)
    return np.asarray(np.sum(effects**2, axis=1) + np.sum(nominal**2, axis=(1, 2)))
