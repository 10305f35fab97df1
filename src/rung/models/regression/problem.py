"""A regression's priors, the arrays that its kernels read, and the order of its parameters.

A position has the shared parameters first: cut points, effects, nominal effects, scale effects,
the groups' standard deviations, and their correlations. Each group's own coordinates follow.

A group term, such as `(visit | patient)`, has one or more correlated components. Each is an effect
that varies between the term's groups: its intercept, or a slope.
"""

from collections.abc import Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rung.core.groups import GROUP_SD_MEAN
from rung.core.links import Link

# The priors are fixed and weak. They are on the link's scale, for standardised inputs.
# These are standard deviations of normal ones. A change of category counts as two of an input's.
EFFECT_SD = 2.5
SCALE_SD = 0.5
# The levels' shares have a Dirichlet prior, worth so many cases in all. They are averages over the
# groups and the numeric inputs, at the means of inputs that have only so few values.
PRIOR_CASES = 3.0
FEW_VALUES = 7
# The SDs in the model of an input with gaps: of its values' constants, and of its slopes.
INPUT_CONSTANT_SD = 100.0
INPUT_SLOPE_SD = 2.5
# Of the prior of correlations (Lewandowski, Kurowicka and Joe, 2009).
LKJ_SHAPE = 2.0


ROWS_A_BLOCK = 512
_PADDING_BYTES = 512


class GroupTerm(NamedTuple):
    """Each row's `group`, and the (row, component) `loadings` that multiply the group's effects."""

    group: np.ndarray
    loadings: np.ndarray


class RegressionRows(NamedTuple):
    """Standardised (row, column) designs, and ranks `y` of which every one occurs."""

    y: np.ndarray
    weight: np.ndarray
    effects: np.ndarray
    nominal: np.ndarray
    scale: np.ndarray
    group_terms: Sequence[GroupTerm]

    def take(self, rows: np.ndarray) -> "RegressionRows":
        terms = [GroupTerm(term.group[rows], term.loadings[rows]) for term in self.group_terms]
        arrays = (self.y, self.weight, self.effects, self.nominal, self.scale)
        return RegressionRows._make([*(array[rows] for array in arrays), terms])


class RegressionProblem(NamedTuple):
    """Rows are sorted by rank, and designs are (column, row)."""

    link_code: int
    rank_start: np.ndarray  # The first row of each rank, and then the number of rows.
    weight: np.ndarray
    effects: np.ndarray
    nominal: np.ndarray
    scale: np.ndarray
    # The distinct (row, column) nominal inputs, at each of which the cut points must be in order.
    patterns: np.ndarray
    # The cut point that is a parameter itself. The others are log gaps, outwards from it.
    anchor: int
    # The cut points' prior is on them times this, which turns steps at the anchor into log odds.
    to_log_odds: float
    # That prior widens as the groups and the `numeric` effects add to the link's variance.
    noise_variance: float
    numeric: np.ndarray
    numeric_covariance: np.ndarray
    # 0 for each cut point, and then that of the normal priors of the three kinds of effect.
    precision: np.ndarray
    n_shared: int
    # (component, row): the index of the row's group among all groups' effects, and its loading.
    member: np.ndarray
    loading: np.ndarray
    # For each component: the index of its first group, its number of groups, its term's first
    # component and number of components, and the index of its first correlation.
    start: np.ndarray
    n_groups: np.ndarray
    term_start: np.ndarray
    term_size: np.ndarray
    correlation_start: np.ndarray
    # The rest only choose coordinates: any values give the same posterior.
    # The index of the intercept of the group that each group lies within, or else -1.
    parent: np.ndarray
    # An SD is linear in its parameter above `softness`, and exponential below.
    softness: np.ndarray
    # How much each group's rows say about its effect, as a precision.
    information: np.ndarray

    @property
    def n_cuts(self) -> int:
        return len(self.rank_start) - 2

    @property
    def size(self) -> int:
        return self.n_shared + len(self.information)


class DensityWorkspace(NamedTuple):
    """One chain's scratch arrays. After an evaluation they describe its position."""

    gradient: np.ndarray
    cuts: np.ndarray
    cut_gradient: np.ndarray
    # Of each numeric column with the score that those columns give.
    covariance: np.ndarray
    # The lower root of the components' covariance.
    root: np.ndarray
    root_gradient: np.ndarray
    # For each group and component, as `density.py` defines them.
    effect: np.ndarray
    effect_gradient: np.ndarray
    innovation: np.ndarray
    innovation_gradient: np.ndarray
    expected: np.ndarray
    offset: np.ndarray
    offset_gradient: np.ndarray
    shrinkage: np.ndarray
    # Only after a full evaluation: the log density's terms, and its slope in each row's score.
    group_log_prior: np.ndarray
    row_log_likelihood: np.ndarray
    row_slope: np.ndarray
    # For one block of rows, as in `core.cumulative.Interval`.
    upper: np.ndarray
    lower: np.ndarray
    at_upper: np.ndarray
    at_lower: np.ndarray
    inverse_scale: np.ndarray
    score: np.ndarray

    @classmethod
    def of(cls, problem: RegressionProblem) -> "DensityWorkspace":
        shapes: dict[str, int | tuple[int, int]] = {"gradient": problem.size}
        shapes["covariance"] = len(problem.numeric)
        shapes |= dict.fromkeys(["cuts", "cut_gradient"], problem.n_cuts)
        shapes |= dict.fromkeys(["root", "root_gradient"], (len(problem.start), len(problem.start)))
        shapes |= dict.fromkeys(["row_log_likelihood", "row_slope"], len(problem.weight))
        shapes |= dict.fromkeys(cls._fields[cls._fields.index("upper") :], ROWS_A_BLOCK)
        n_effects = len(problem.information)
        return cls(*(padded_zeros(shapes.get(name, n_effects)) for name in cls._fields))


def problem_of(rows: RegressionRows, link: Link, prior_scale: float) -> RegressionProblem:
    """`rows` must be sorted by rank, and their group terms from few groups to many."""
    n_cuts = int(rows.y.max())
    n_rows = len(rows.y)
    n_slopes = rows.effects.shape[1] + n_cuts * rows.nominal.shape[1]
    prior_sd = np.repeat([np.inf, prior_scale, SCALE_SD], [n_cuts, n_slopes, rows.scale.shape[1]])
    sizes = np.array([each.loadings.shape[1] for each in rows.group_terms], dtype=np.int64)
    term = np.repeat(np.arange(len(sizes)), sizes).tolist()  # Of each component.
    term_start = (np.cumsum(sizes) - sizes)[term]
    n_earlier = np.arange(len(term)) - term_start
    n_groups = np.array([rows.group_terms[each].group.max() + 1 for each in term], dtype=np.int64)
    # Small groups and slopes come first. Eliminated in that order, nested ones leave no fill-in.
    order = np.lexsort([-np.arange(len(term)), -n_groups])
    start = np.empty_like(n_groups)
    start[order] = np.cumsum(n_groups[order]) - n_groups[order]
    member = np.empty((len(term), n_rows), np.uint32)
    loading = np.empty((len(term), n_rows), np.float32)
    for component, each in enumerate(term):
        member[component] = start[component] + rows.group_terms[each].group
        loading[component] = rows.group_terms[each].loadings[:, n_earlier[component]]
    below = np.cumsum(np.bincount(rows.y, rows.weight))[:-1] / rows.weight.sum()
    anchor = int(np.argmin(np.abs(below - 0.5)))
    numeric = np.flatnonzero([len(np.unique(each)) > FEW_VALUES for each in rows.effects.T])
    centred = rows.effects[:, numeric]
    squares = (centred.T * rows.weight.astype(centred.dtype)) @ centred
    del centred
    nominal = np.ascontiguousarray(rows.nominal.T, np.float32)
    return RegressionProblem(
        link_code=link.code,
        rank_start=np.searchsorted(rows.y, np.arange(n_cuts + 2)),
        weight=np.array(rows.weight, dtype=float),
        effects=np.ascontiguousarray(rows.effects.T, np.float32),
        nominal=nominal,
        scale=np.ascontiguousarray(rows.scale.T, np.float32),
        patterns=np.unique(nominal.T, axis=0).astype(float) if len(nominal) else np.empty((0, 0)),
        anchor=anchor,
        to_log_odds=link.log_odds_slope(below[anchor]),
        noise_variance=link.variance,
        numeric=numeric,
        numeric_covariance=np.asarray(squares, float) / rows.weight.sum(),
        precision=prior_sd**-2.0,
        n_shared=int(len(prior_sd) + len(term) + n_earlier.sum()),
        member=member,
        loading=loading,
        start=start,
        n_groups=n_groups,
        term_start=term_start,
        term_size=sizes[term],
        correlation_start=len(prior_sd) + len(term) + np.cumsum(n_earlier) - n_earlier,
        parent=_parents(member, loading, int(n_groups.sum())),
        softness=np.full(len(term), GROUP_SD_MEAN),
        information=np.ones(n_groups.sum()),
    )


def with_designs(problem: RegressionProblem, columns: np.ndarray) -> RegressionProblem:
    """Its effects, nominal and scale columns and its loadings become views of the `columns`."""
    ends = np.cumsum([len(problem.effects), len(problem.nominal), len(problem.scale)])
    effects, nominal, scale, loading = np.split(columns, ends)
    return problem._replace(effects=effects, nominal=nominal, scale=scale, loading=loading)


def lies_within(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Whether rows that share a code of `inner` always share one of `outer`."""
    outer_of = np.zeros(inner.max() + 1, outer.dtype)
    outer_of[inner] = outer
    return bool((outer_of[inner] == outer).all())


def _parents(member: np.ndarray, loading: np.ndarray, n_effects: int) -> np.ndarray:
    parent = np.full(n_effects, -1)
    intercepts = member[(loading == 1).all(axis=1)]
    for outer, inner in combinations(intercepts, 2):
        if lies_within(inner, outer):
            parent[inner] = outer
    return parent


def padded_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    """Zeros with padding on either side, for a kernel to write to.

    A compiled loop is not vectorised where it finds two arrays close together in memory, and it
    then rounds differently. The draws of a seed would depend on the allocator.
    """
    size = prod(shape) if isinstance(shape, tuple) else shape
    pad = _PADDING_BYTES // np.dtype(dtype).itemsize
    return np.zeros(size + 2 * pad, dtype)[pad : pad + size].reshape(shape)


def padded_copy(array: np.ndarray) -> np.ndarray:
    out = padded_zeros(array.shape, array.dtype)
    out[:] = array
    return out
