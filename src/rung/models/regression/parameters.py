"""A regression's draws in the inputs' own units, where every raw column is 0."""

from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from rung.models.regression.design import Design
from rung.models.regression.posterior import Grouping, RegressionPosterior

Kind = Literal["effect", "cut", "nominal", "scale", "group_sd", "group_correlation"]
INTERCEPT = "1"


class Parameter(NamedTuple):
    """`draws` is (chain, draw). A cut point or a nominal effect lies `between` two ranks.

    `spread` is the change of the term's raw column that the prior counts as a standard deviation.
    """

    kind: Kind
    term: str
    draws: np.ndarray
    between: tuple[int, ...] = ()
    spread: float = 0.5


def parameters(posterior: RegressionPosterior) -> list[Parameter]:
    terms, unit = posterior.terms, noise_unit(posterior)[..., None]
    effects, nominal, scale = posterior.split(posterior.slopes)
    effects, nominal = effects @ terms.effects.transform.T, nominal @ terms.nominal.transform.T
    shift = (effects @ terms.effects.centre)[..., None] - nominal @ terms.nominal.centre
    cuts, ranks = (posterior.cuts + shift) * unit, np.flatnonzero(posterior.seen).tolist()
    pairs = list(zip(ranks[:-1], ranks[1:], strict=True))
    found = _named("effect", terms.effects, effects * unit)
    found += [Parameter("cut", "", cuts[..., r], pair) for r, pair in enumerate(pairs)]
    for grouping, drawn in zip(terms.groupings, posterior.groups, strict=True):
        found += _spreads(grouping, grouping.design.transform @ drawn.root * unit[..., None])
    by_cut = [
        _named("nominal", terms.nominal, nominal[:, :, r] * unit, pair)
        for r, pair in enumerate(pairs)
    ]
    found += [each for column in zip(*by_cut, strict=True) for each in column]
    return found + _named("scale", terms.scale, scale @ terms.scale.transform.T)


def own_effects(posterior: RegressionPosterior, index: int, groups: slice) -> np.ndarray:
    """(draw, column, group), for some groups of the grouping numbered `index`."""
    transform = posterior.terms.groupings[index].design.transform
    unit = noise_unit(posterior)[:, posterior.kept].reshape(-1, 1, 1)
    return transform @ posterior.groups[index].effects[:, :, groups] * unit


def noise_unit(posterior: RegressionPosterior) -> np.ndarray:
    """(chain, draw): the noise of a typical row, over that where the scale's columns are 0."""
    design, scale = posterior.terms.scale, posterior.split(posterior.slopes)[2]
    return np.exp(np.clip(scale @ design.transform.T @ design.centre, -100, 100))


def _named(
    kind: Kind, design: Design, draws: np.ndarray, between: tuple[int, ...] = ()
) -> list[Parameter]:
    return [
        Parameter(kind, name, draws[..., k], between, 1 / max(abs(design.transform[k, k]), 1e-300))
        for k, name in enumerate(design.names)
    ]


def _spreads(grouping: Grouping, root: np.ndarray) -> list[Parameter]:
    names, sd = grouping.design.names, np.linalg.norm(root, axis=-1)
    found = [
        Parameter("group_sd", f"{name} | " * (name != INTERCEPT) + grouping.name, sd[..., k])
        for k, name in enumerate(names)
    ]
    unit = root / np.maximum(sd[..., None], 1e-300)
    for a, b in combinations(range(len(names)), 2):
        correlation = np.sum(unit[..., a, :] * unit[..., b, :], axis=-1)
        term = f"{names[a]}, {names[b]} | {grouping.name}"
        found.append(Parameter("group_correlation", term, correlation))
    return found
