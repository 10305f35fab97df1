"""A regression's priors, the arrays that its kernels read, and the order of its parameters.

A position has the shared parameters first: cut points, effects, nominal effects, scale effects,
the groups' standard deviations, and their correlations. Each group's own coordinates follow.

A group term, such as `(visit | patient)`, has one or more correlated components. Each is an effect
that varies between the term's groups: its intercept, or a slope.

Of a continuous outcome, the cut points in a position are the knots of `continuous.py`. The gaps
between all the others have coordinates of their own, which are held apart from it.
"""

from collections.abc import Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rung.core.cumulative import first_cuts
from rung.core.groups import GROUP_SD_MEAN
from rung.core.links import Link
from rung.core.ranges import level_mass
from rung.models.regression.rules import NO_RULES, SlopeRules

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
    """Standardised (row, column) designs, and ranks `y` of which every one is possible.

    With `highest`, a row's rank lies from `y` to that. A continuous outcome has the `starts` of its
    stretches, as `stretch_starts` gives them.
    """

    y: np.ndarray
    weight: np.ndarray
    effects: np.ndarray
    nominal: np.ndarray
    scale: np.ndarray
    group_terms: Sequence[GroupTerm]
    highest: np.ndarray | None = None
    starts: np.ndarray | None = None

    @property
    def ranges(self) -> np.ndarray:
        return np.column_stack([self.y, self.y if self.highest is None else self.highest])

    def take(self, rows: np.ndarray) -> "RegressionRows":
        terms = [GroupTerm(term.group[rows], term.loadings[rows]) for term in self.group_terms]
        arrays = (self.y, self.weight, self.effects, self.nominal, self.scale)
        highest = None if self.highest is None else self.highest[rows]
        return RegressionRows._make([*(each[rows] for each in arrays), terms, highest, self.starts])


class FineLevels(NamedTuple):
    """The levels of a continuous outcome. For any other, these arrays are empty.

    The levels in a stretch share its width in proportion to the exponentials of their coordinates.
    Those shares have a Dirichlet prior with this `concentration`.
    """

    starts: np.ndarray = np.zeros(1, np.int64)
    # (2, row): the cut points below and above each row, of which 0 is that below the lowest level.
    ends: np.ndarray = np.zeros((2, 0), np.uint32)
    concentration: np.ndarray = np.zeros(0)
    # The rest only help the sampler. The weight of rows that have just this level, and that of
    # each stretch; a typical coordinate; and how far a unit of momentum moves it.
    exact: np.ndarray = np.zeros(0)
    stretch_count: np.ndarray = np.zeros(0)
    typical: np.ndarray = np.zeros(0)
    pace: np.ndarray = np.zeros(0)

    @classmethod
    def of(cls, rows: RegressionRows, mass: np.ndarray, link: Link) -> "FineLevels":
        assert rows.starts is not None
        low, high = rows.ranges.T
        starts, sizes = rows.starts[:-1], np.diff(rows.starts)
        count = np.bincount(low, rows.weight * (low == high), len(mass))
        # A level of less than one case could otherwise be narrower than a number's last digit.
        concentration = np.maximum(PRIOR_CASES / len(mass), 1 - count)
        shape = count + concentration
        middle = (np.cumsum(mass) - mass / 2 + 0.5) / (mass.sum() + 1)
        gaps = shape * np.exp(-link.log_density(link.quantile(middle))[0])
        gaps *= np.repeat(np.add.reduceat(shape, starts) / np.add.reduceat(gaps, starts), sizes)
        return cls(
            rows.starts.astype(np.int64),
            np.array([low, high + 1], np.uint32),
            concentration,
            count,
            np.add.reduceat(count, starts),
            np.log(gaps),
            # Levels of a large stretch move slowly, so that steps need not shorten with the rows.
            np.repeat(sizes**-0.25, sizes) / np.sqrt(shape),
        )


class RegressionProblem(NamedTuple):
    """Designs are (column, row). The rows come in runs, which share a lowest and highest rank."""

    link_code: int
    run_start: np.ndarray  # The first row of each run, and then the number of rows.
    run_ranks: np.ndarray  # (run, 2)
    first_cuts: np.ndarray
    fine: FineLevels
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
    # That of the exponential prior of each component's SD.
    sd_rate: np.ndarray
    rules: SlopeRules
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
        return len(self.first_cuts)

    @property
    def size(self) -> int:
        return self.n_shared + len(self.information)


class DensityWorkspace(NamedTuple):
    """One chain's scratch arrays. After an evaluation they describe its position."""

    gradient: np.ndarray
    cuts: np.ndarray
    cut_gradient: np.ndarray
    # The slopes and SDs that a position stands for, at the same places, and the terms with priors.
    slopes: np.ndarray
    stated: np.ndarray
    # The coordinates of `FineLevels`, which the caller sets, and the cut points that they give.
    fine: np.ndarray
    fine_gradient: np.ndarray
    fine_gap: np.ndarray
    fine_cuts: np.ndarray
    fine_cut_gradient: np.ndarray
    stretch_total: np.ndarray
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
        n_fine = len(problem.fine.typical)
        shapes |= {"slopes": problem.n_shared, "stated": len(problem.rules.mean)}
        shapes |= dict.fromkeys(["fine", "fine_gradient", "fine_gap"], n_fine)
        shapes |= dict.fromkeys(["fine_cuts", "fine_cut_gradient"], n_fine + 1)
        shapes["stretch_total"] = len(problem.fine.stretch_count)
        n_effects = len(problem.information)
        work = cls(*(padded_zeros(shapes.get(name, n_effects)) for name in cls._fields))
        work.fine[:] = problem.fine.typical
        return work


def problem_of(
    rows: RegressionRows, link: Link, prior_scale: float, rules: SlopeRules = NO_RULES
) -> RegressionProblem:
    """`rows` must be sorted by their ranges, and their group terms from few groups to many."""
    ranges = rows.ranges
    mass = level_mass(ranges, rows.weight, ranges.max() + 1)
    fine = FineLevels()
    if rows.starts is not None:
        fine = FineLevels.of(rows, mass, link)
        mass, ranges = np.add.reduceat(mass, rows.starts[:-1]), np.zeros((1, 2), np.int64)
    run_start = np.flatnonzero(np.diff(ranges, axis=0, prepend=-1).any(axis=1))
    n_cuts = len(mass) - 1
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
    rates = np.append(prior_sd**-2.0, np.full(len(term), 1 / GROUP_SD_MEAN))
    steps = (np.arange(first, stop - 1) for first, stop in rules.monotone)
    rates[np.concatenate([rules.replaced, rules.offsets, *steps])] = 0
    below = np.cumsum(mass)[:-1] / rows.weight.sum()
    anchor = int(np.argmin(np.abs(below - 0.5)))
    numeric = np.flatnonzero([len(np.unique(each)) > FEW_VALUES for each in rows.effects.T])
    centred = rows.effects[:, numeric]
    squares = (centred.T * rows.weight.astype(centred.dtype)) @ centred
    del centred
    nominal = np.ascontiguousarray(rows.nominal.T, np.float32)
    return RegressionProblem(
        link_code=link.code,
        run_start=np.append(run_start, n_rows),
        run_ranks=ranges[run_start].astype(np.int64),
        first_cuts=first_cuts(link, mass),
        fine=fine,
        weight=np.array(rows.weight, dtype=float),
        effects=np.ascontiguousarray(rows.effects.T, np.float32),
        nominal=nominal,
        scale=np.ascontiguousarray(rows.scale.T, np.float32),
        patterns=np.unique(nominal.T, axis=0).astype(float) if len(nominal) else np.empty((0, 0)),
        anchor=anchor,
        to_log_odds=link.log_odds_slope(float(np.clip(below[anchor], 1e-12, 1 - 1e-12))),
        noise_variance=link.variance,
        numeric=numeric,
        numeric_covariance=np.asarray(squares, float) / rows.weight.sum(),
        precision=rates[: len(prior_sd)],
        sd_rate=rates[len(prior_sd) :],
        rules=rules,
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


def without_rows(problem: RegressionProblem) -> RegressionProblem:
    """Its density is the prior of the shared parameters, and a position has only those."""
    nothing = np.zeros(len(problem.start), np.int64)
    return problem._replace(
        run_start=problem.run_start[:1],
        fine=FineLevels(),
        start=nothing,
        n_groups=nothing,
        information=np.zeros(0),
    )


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
