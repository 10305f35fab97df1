"""What a regression's draws show to be in doubt."""

from collections.abc import Iterator

import numpy as np

from rung.core.links import LOGIT
from rung.errors import listed
from rung.models.regression.parameters import noise_unit, parameters
from rung.models.regression.posterior import RegressionPosterior
from rung.models.regression.priors import PRIOR_CASES
from rung.models.regression.problem import Problem

FEW_CLUSTERS = 30
# The rows say little of an effect whose posterior SD is still this share of its prior's.
_VAGUE = 0.35
# So they do where the priors move it by this many of its posterior SDs.
_PULLED = 0.8
# An SD cannot be told from 0 if its 2.5% quantile is below this share of its median.
_NEAR_ZERO = 0.15
_UNSURE_UNIT = 0.5


def _pull(posterior: RegressionPosterior, problem: Problem) -> np.ndarray:
    """About how far each slope would move without its own prior and that of the cut points.

    That is its covariance with their log density (Giordano, Broderick and Jordan, 2018).
    """
    cuts, slopes = (np.concatenate(each) for each in (posterior.cuts, posterior.slopes))
    numeric = slopes[:, problem.numeric]
    added = np.sum(numeric @ problem.numeric_covariance * numeric, axis=1)
    added += sum(np.sum(each.root**2, axis=(2, 3)).ravel() for each in posterior.groups)
    unit = problem.to_log_odds / np.sqrt(1 + added / problem.noise_variance)
    of_cuts = LOGIT.log_density(cuts * unit[:, None])[0].sum(axis=1, keepdims=True)
    height = of_cuts * PRIOR_CASES / (cuts.shape[1] + 1) - (slopes / posterior.prior_scale) ** 2 / 2
    return np.asarray(np.abs(np.mean((slopes - slopes.mean(axis=0)) * height, axis=0)))


def notices(
    posterior: RegressionPosterior, problem: Problem, n_clusters: int | None
) -> Iterator[str]:
    """`n_clusters` is the number of independent parts of a sample with sampling weights."""
    terms, spread = posterior.terms, posterior.slopes.std(axis=(0, 1))
    pulled = _pull(posterior, problem) > _PULLED * spread
    unsettled = pulled | (spread > _VAGUE * posterior.prior_scale)
    effects, nominal, _ = posterior.split(unsettled)
    names = (*terms.effects.names, *terms.nominal.names)
    if vague := [
        n
        for n, is_vague in zip(names, np.append(effects, nominal.any(axis=0)), strict=True)
        if is_vague
    ]:
        yield (
            f"The rows do not settle the size of these effects, which rests on the prior: "
            f"{listed(vague)}. That happens when an input separates the labels, nearly repeats "
            "another, or has few rows. Quote no size for them, or merge rare categories."
        )
    small = [
        each.term
        for each in parameters(posterior)
        if each.kind == "group_sd"
        and np.quantile(each.draws, 0.025) < _NEAR_ZERO * np.median(each.draws)
    ]
    if small:
        yield (
            f"The spread between groups cannot be told from 0 for {listed(small)}. The intervals "
            "allow for that, so the term can stay."
        )
    if np.log(noise_unit(posterior)).std() > _UNSURE_UNIT:
        yield (
            "Effects are given in units of the noise where the scale's inputs are 0, and the rows "
            "say little about that, which widens every interval. Centre those inputs, as in "
            "center(age), or choose a commoner reference."
        )
    if n_clusters is not None and n_clusters < FEW_CLUSTERS:
        yield (
            f"The intervals for sampling weights rest on only {n_clusters} independent cases or "
            "groups, and may be too narrow."
        )
