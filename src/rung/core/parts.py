"""The parts of a posterior that can be shown to a user, by the numbers of inputs and ranks.

A posterior describes itself in these records. The layers above put the user's names to them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rung.core.links import Link


class Node(NamedTuple):
    """A gate's place in a tree.

    Ranks from `low` up to `split` go left, and those from `split` up to `high` go right.
    """

    low: int
    split: int
    high: int


@dataclass(frozen=True)
class MemberScore:
    """A member of a stack: its weight, and its left-out log loss with the method that gave it."""

    name: str
    weight: float
    log_loss: float
    log_loss_se: float
    method: str
    converged: bool


class Change(NamedTuple):
    """What a coefficient is the effect of, in the input numbered `source`.

    That is one more "unit", a "missing" value, or the "category" `level` in place of `reference`.
    A "pooled" category is set against a typical one. `spread` is a number's standard deviation.
    """

    source: int
    kind: Literal["unit", "missing", "category", "pooled"]
    level: int = 0
    reference: int = 0
    spread: float = 1.0


class Pair(NamedTuple):
    """Two unordered classes. An effect is on the log odds of `label` against `reference`."""

    label: int
    reference: int


@dataclass(frozen=True)
class Coefficients:
    """The slopes of a linear score in the inputs' own units, one for each of `changes`.

    `mean` and `sd` are those of the Laplace approximation. `prior_scale` is the prior standard
    deviation of a standardised input's slope, or 0 if that is not known. If they are `unshrunk`,
    they are for a weaker prior than that, which the `draws` have.

    `draws` gives (draw, change) slopes and (draw, cut) cut points: those behind the posterior's
    draws of probabilities. The score is 0 where numbers are 0 and categories are the reference.
    For a `Pair`, the one cut point is minus the intercept.
    """

    link: Link
    changes: tuple[Change, ...]
    mean: np.ndarray
    sd: np.ndarray
    draws: Callable[[], tuple[np.ndarray, np.ndarray]]
    prior_scale: float
    unshrunk: bool = False


@dataclass(frozen=True)
class Factor:
    """One factor of a MARS term, on the input numbered `source`, in that input's own units.

    A "step" or "hinge" is active `above` its `knot` or else below it, and a "straight" factor is
    the distance from `knot`. `if_missing` is their value where the input is missing. With
    `on_percentiles`, distances are between percentiles of the training values.

    "levels" is 1 for the categories in `levels`, where the code after the last category stands
    for a missing value. "known" and "missing" are 1 where the input is so.

    A factor on partially pooled categories is on their effect, in log odds. `pooled_for` is the
    class that this is the effect on, or the top rank for ordered labels.
    """

    source: int
    kind: Literal["step", "hinge", "straight", "levels", "known", "missing"]
    knot: float = 0.0
    above: bool = True
    degree: int = 1
    on_percentiles: bool = False
    if_missing: float = 0.0
    levels: tuple[int, ...] = ()
    pooled_for: int | None = None


@dataclass(frozen=True)
class TermKind:
    """MARS terms that differ only in their knots, at the median knots.

    `score` is the class whose score they enter, or the top rank for an ordinal score. `inclusion`
    is the share of draws that hold one, and `coefficient` their mean total in those draws. `size`
    says how much they matter, on a scale that all terms share.
    """

    score: int
    factors: tuple[Factor, ...]
    coefficient: float
    inclusion: float
    size: float


@dataclass(frozen=True)
class MarsTerms:
    """The terms of one MARS model, which may be the `gate` of a tree. `kinds` takes some time."""

    kinds: Callable[[], list[TermKind]]
    gate: Node | None = None
