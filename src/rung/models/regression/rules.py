"""What a protocol says of single parameters: priors of their own, offsets, and monotone effects.

Kernels read these as `SlopeRules`, whose indices are those of a position.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rung.errors import RungError, no_such
from rung.models.regression.posterior import RegressionTerms, StatedPrior, sd_name


class Priors(NamedTuple):
    """The `scale` of the default priors, and those `stated`. `cut_names` are as in "low|mid"."""

    scale: float
    stated: tuple[StatedPrior, ...] = ()
    cut_names: tuple[str, ...] = ()


class SlopeRules(NamedTuple):
    """Each row of `monotone` has the start and the stop of one `mo` term's effects.

    The effects numbered `offsets` are fixed at `offset_slopes`, in the units of a summary. The log
    of those units is `log_unit` times the slopes.

    Each row of `stated`, times the slopes and SDs, is a term with a normal prior of this `mean` and
    `sd`, in those units if it is `in_units`. That takes the place of the default prior of the
    parameter that is `replaced`.
    """

    monotone: np.ndarray = np.zeros((0, 2), np.int64)
    offsets: np.ndarray = np.zeros(0, np.int64)
    offset_slopes: np.ndarray = np.zeros(0)
    log_unit: np.ndarray = np.zeros(0)
    stated: np.ndarray = np.zeros((0, 0))
    mean: np.ndarray = np.zeros(0)
    sd: np.ndarray = np.zeros(0)
    in_units: np.ndarray = np.zeros(0)
    replaced: np.ndarray = np.zeros(0, np.int64)


NO_RULES = SlopeRules()


class _Term(NamedTuple):
    """A term of a summary is these `factors` times the parameters from `start` on.

    If it can have no prior of its own, `fault` says why.
    """

    start: int
    place: int
    factors: np.ndarray
    in_units: bool = True
    fault: str = ""


def rules_of(terms: RegressionTerms, n_cuts: int, given: Priors) -> SlopeRules:
    _, priors, cut_names = given
    effects, scale = terms.effects, terms.scale
    first_scale = n_cuts + len(effects) + n_cuts * len(terms.nominal)
    size = first_scale + len(scale) + sum(len(each.design) for each in terms.groupings)
    found = _terms(terms, n_cuts, cut_names)
    chosen = [_chosen(found, each.term) for each in priors]
    stated = np.zeros((len(chosen), size))
    for row, term in zip(stated, chosen, strict=True):
        row[term.start : term.start + len(term.factors)] = term.factors
    offsets = np.concatenate([np.zeros(0, np.int64), *effects.columns_of("offset")])
    spans = [(each[0], each[-1] + 1) for each in effects.columns_of("ordered")]
    return SlopeRules(
        monotone=n_cuts + np.array(spans, np.int64).reshape(-1, 2),
        offsets=n_cuts + offsets,
        offset_slopes=1 / effects.transform[offsets, offsets],
        log_unit=np.append(np.zeros(first_scale), scale.transform.T @ scale.centre),
        stated=stated,
        mean=np.array([each.mean for each in priors], float),
        sd=np.array([each.sd for each in priors], float),
        in_units=np.array([each.in_units for each in chosen], float),
        replaced=np.array([each.start + each.place for each in chosen], np.int64),
    )


def terms_with_priors(terms: RegressionTerms, cut_names: Sequence[str]) -> list[str]:
    """Those that can have one of their own."""
    return [n for n, each in _terms(terms, len(cut_names), cut_names).items() if not each.fault]


def _chosen(found: Mapping[str, _Term], name: str) -> _Term:
    if name not in found:
        known = [each for each, term in found.items() if not term.fault]
        raise no_such("term for a prior called", name, known)
    if fault := found[name].fault:
        raise RungError(f"The term {name!r} can have no prior of its own. {fault}")
    return found[name]


def _terms(terms: RegressionTerms, n_cuts: int, cut_names: Sequence[str]) -> dict[str, _Term]:
    """Of two with one name, such as an effect and an effect on the scale, the first counts."""
    found: dict[str, _Term] = {}
    for name, term in _each_term(terms, n_cuts, cut_names):
        found.setdefault(name, term)
    return found


def _each_term(
    terms: RegressionTerms, n_cuts: int, cut_names: Sequence[str]
) -> Iterator[tuple[str, _Term]]:
    effects, nominal, scale = terms.effects, terms.nominal, terms.scale
    faults = {own[0]: "An offset's effect is 1." for own in effects.columns_of("offset")}
    for *steps, last in effects.columns_of("ordered"):
        faults |= dict.fromkeys(steps, f"Give one to the whole rise, {effects.names[last]!r}.")
    for k, name in enumerate(effects.names):
        yield name, _Term(n_cuts, k, effects.transform[k], fault=faults.get(k, ""))
    start = n_cuts + len(effects)
    for r, cut in enumerate(cut_names):
        yield cut, _Term(0, r, np.zeros(0), fault="The cut points have one prior together.")
        for k, name in enumerate(nominal.names):
            yield f"{name} @ {cut}", _Term(start + r * len(nominal), k, nominal.transform[k])
    start += n_cuts * len(nominal)
    for k, name in enumerate(scale.names):
        yield name, _Term(start, k, scale.transform[k], in_units=False)
    start += len(scale)
    for grouping in terms.groupings:
        for k, row in enumerate(grouping.design.transform):
            fault = "It depends on the correlated slopes. Write || for |." * (
                int(np.count_nonzero(row)) > 1
            )
            yield sd_name(grouping, k), _Term(start, k, np.abs(row), fault=fault)
        start += len(grouping.design)
