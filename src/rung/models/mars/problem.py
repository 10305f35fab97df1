"""From data and options to the rows and the prior that the kernels take."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rung.core.cumulative import gap_power
from rung.core.data import Data
from rung.core.groups import with_groups
from rung.core.links import Link
from rung.models.mars.inputs import Input, Transform, knot_table, learn_inputs
from rung.models.mars.state import LAPLACE, NORMAL, SOFTMAX, STRAIGHT, Prior, Rows

# Whole vector registers, four at a time, so that no loop over rows has a slow remainder.
ROW_MULTIPLE = 32
MAX_INTERACTION = 3
# Dirichlet concentrations: of one factor, two, and so on; of each degree; and of all inputs.
_SIZE_WEIGHTS = (6.0, 6.0, 2.0)
_DEGREE_WEIGHTS = {STRAIGHT: 2.0, 0: 3.0, 1: 5.0}
_INPUT_WEIGHT = 5.0
_LEAST_INPUT_WEIGHT = 0.5
# The probabilities drift ever more slowly as terms outnumber these weights, so the weights grow
# with the expected terms.
_TERMS_PER_FORM_WEIGHT = 12
_INPUT_WEIGHT_PER_TERM = 0.7
_TERMS_FACTOR = 0.6
_COUNT_SHAPE = 2
_FEWEST_EXPECTED = 20
# The root of the summed squares of all terms' coefficients seldom lies outside these.
_LEAST_SIZE = 0.1
_MOST_SIZE = 7.0
# Rows times columns, beyond which memory bounds the expected terms and rules out a linear part.
_USUAL_CELLS = 5e6
_MOST_LINEAR_INPUTS = 100
_LINEAR_SHAPE = 1.0
_LINEAR_VARIANCE = 0.5
_NOISE_WEIGHT = 300.0
_FEWEST_IF_MONOTONE = 0.45


@dataclass(frozen=True)
class MarsSettings:
    """The form of the model and its prior. Without a `link`, the classes are unordered.

    Any other None is filled in from the default prior, or with `holmes` from Holmes's program.
    """

    link: Link | None = None
    holmes: bool = False
    max_interaction: int | None = None
    degrees: tuple[int, ...] | None = None
    coef_prior: int | None = None
    shared_terms: bool = False
    max_terms: int | None = None
    standardize: bool = True


@dataclass(frozen=True)
class Problem:
    """All that a chain is given: the transformed rows, the prior and the sizes of its arrays."""

    inputs: tuple[Input, ...]
    link: Link | None
    rows: Rows
    prior: Prior
    n_scores: int
    n_blocks: int
    max_interaction: int
    usual_terms: int  # How many terms the prior expects in a block.
    linear: tuple[int, ...]  # The inputs of the linear part.

    @property
    def n_cuts(self) -> int:
        return 0 if self.link is None else len(self.rows.class_weight) - 1

    def on_every(self, stride: int) -> "Problem":
        """With every `stride`-th row of each class. Their order within a class is random."""
        rows = self.rows
        parts = [np.arange(a, b, stride) for a, b in pairwise(rows.class_start)]
        kept = np.concatenate(parts)
        kept = kept[rows.weight[kept] > 0]
        x = rows.x[:, np.pad(kept, (0, -len(kept) % ROW_MULTIPLE), "edge")]
        y = rows.label[kept].astype(int)
        weight = rows.weight[kept].astype(float)
        few = Data(x.T, y, weight, self.prior.n_levels, len(rows.class_weight))
        few_rows = _rows(few, np.ascontiguousarray(x), rows.family, rows.reference)
        if rows.n_groups:
            of_groups = rows.weight[rows.class_start[-1] :][: rows.n_groups]
            few_rows = _with_group_rows(few_rows, rows.group[kept], of_groups)
        return replace(self, rows=few_rows)


def build_problem(data: Data, settings: MarsSettings) -> Problem:
    holmes = settings.holmes
    data, groups = with_groups(data)
    if groups:
        data = replace(data, weight=groups.row_weight)
    inputs = learn_inputs(data, settings.standardize, robust=not holmes)
    unordered = settings.link is None
    reference = int(unordered and (holmes or data.n_classes == 2))
    family = SOFTMAX if settings.link is None else settings.link.code
    rows = _rows(data, Transform(inputs)(data.x, ROW_MULTIPLE), family, reference)
    n_scores = data.n_classes - reference if unordered else 1
    n_blocks = 1 if settings.shared_terms else n_scores
    max_interaction = settings.max_interaction or (2 if holmes else MAX_INTERACTION)
    if holmes:
        max_interaction = max(1, min(max_interaction, len(inputs)))
    degrees = settings.degrees or ((1,) if holmes else tuple(_DEGREE_WEIGHTS))
    n_levels = np.array([each.n_levels for each in inputs], int)
    directions = np.array([data.directions.get(each.source, 0) for each in inputs], int)
    if directions.any():  # A straight factor changes sign, and would turn its partners round.
        degrees = tuple(degree for degree in degrees if degree != STRAIGHT)
    linear = linear_inputs(n_levels, len(data.y), settings)
    n_choices = len(inputs) + max_interaction + len(degrees)
    prior = Prior(
        knots=knot_table(inputs, rows.x, data.weight, at_rows=holmes),
        n_levels=n_levels,
        has_missing=np.isnan(rows.x).any(axis=1),
        directions=directions,
        monotone=bool(directions.any()),
        degrees=np.array(degrees),
        concentration=np.zeros(n_choices),
        coef_prior=LAPLACE if settings.coef_prior is None else settings.coef_prior,
        rate_shape=0.1,
        rate_rate=0.001,
        scale_penalty=0.0,
        n_fixed=1 + len(linear),
        fixed_signs=np.append(0, directions[list(linear)]),
        linear_shape=_LINEAR_SHAPE,
        linear_rate=_LINEAR_SHAPE * _LINEAR_VARIANCE / max(len(linear), 1),
        noise_weight=0.0,
        noise_shares=(data.class_weight + 0.5) / (data.class_weight + 0.5).sum(),
        count_base=1.0,
        count_slope=1.0,
        max_terms=(settings.max_terms or 500) if inputs else 0,
        intercept_precision=1e-4,
        cut_precision=1 / 30**2,
        # The gap of a class without rows would close, and leave it no probability.
        gap_powers=gap_power(data.n_classes) * (data.class_weight >= 1),
        strict_terms=True,
        centred=settings.standardize,
        scale_power=0.5 * settings.standardize,
        scale_floor=0.0,
    )
    if not holmes:
        prior = _default_prior(prior, settings, data, n_blocks, max_interaction)
    if groups:
        rows = _with_group_rows(rows, groups.group, groups.weight)
    usual = int(min(expected_terms(data, len(inputs)), prior.max_terms // n_blocks))
    return Problem(
        inputs, settings.link, rows, prior, n_scores, n_blocks, max_interaction, usual, linear
    )


def linear_inputs(n_levels: np.ndarray, n_rows: int, settings: MarsSettings) -> tuple[int, ...]:
    """The inputs of the linear part: all numbers, unless options shape the terms or it is big."""
    numbers = tuple(np.flatnonzero(n_levels == 0).tolist())
    shaped = settings.holmes or settings.degrees or settings.max_terms or not settings.standardize
    return (
        () if shaped or len(numbers) > min(_MOST_LINEAR_INPUTS, _USUAL_CELLS / n_rows) else numbers
    )


def expected_terms(data: Data, n_inputs: int) -> float:
    """The prior mean for one score. The prior is wide, so the rows can ask for several times it."""
    wanted = _TERMS_FACTOR * (min(data.weight.sum(), 10_000) * min(n_inputs, 100)) ** (1 / 3)
    # Monotone terms add up and never cancel, so many of them would leave the score one shape.
    wanted *= max(1 - len(data.directions) / max(n_inputs, 1), _FEWEST_IF_MONOTONE)
    return float(np.clip(wanted, _FEWEST_EXPECTED, max(40, _USUAL_CELLS / len(data.y))))


def most_terms(data: Data) -> int:
    """The default limit for one score, which bounds the memory of a large table's columns."""
    return int(np.clip(5e7 / len(data.y), 100, 500))


def _default_prior(
    prior: Prior, settings: MarsSettings, data: Data, n_blocks: int, max_interaction: int
) -> Prior:
    n_inputs = len(prior.knots)
    expected = n_blocks * expected_terms(data, n_inputs)
    shape = _COUNT_SHAPE * n_blocks
    slope = expected / (expected + shape)
    n_terms = min(expected, settings.max_terms or expected)
    prior = _with_scale_prior(prior, n_terms)
    return prior._replace(
        concentration=_concentration(prior, max_interaction, n_terms),
        count_base=float(shape * slope),
        count_slope=float(slope),
        max_terms=(settings.max_terms or most_terms(data) * n_blocks) if n_inputs else 0,
        noise_weight=_NOISE_WEIGHT,
        intercept_precision=0.01,
        strict_terms=False,
        scale_power=0.25 * settings.standardize,
        scale_floor=1e-3,
    )


def _concentration(prior: Prior, max_interaction: int, n_terms: float) -> np.ndarray:
    n_inputs = len(prior.knots)
    of_inputs = max(_INPUT_WEIGHT, _INPUT_WEIGHT_PER_TERM * n_terms)
    inputs = np.full(n_inputs, max(_LEAST_INPUT_WEIGHT, of_inputs / max(n_inputs, 1)))
    sizes = (*_SIZE_WEIGHTS, *[1.0] * max_interaction)[:max_interaction]
    degrees = [_DEGREE_WEIGHTS.get(degree, 2.0) for degree in prior.degrees]
    return np.append(inputs, max(1, n_terms / _TERMS_PER_FORM_WEIGHT) * np.append(sizes, degrees))


def _with_scale_prior(prior: Prior, n_terms: float) -> Prior:
    """Nearly flat in the log of the coefficients' total size, between its least and its most."""
    variance, power = (1, 2) if prior.coef_prior == NORMAL else (2, 1)
    size_at_one = np.sqrt(variance * n_terms)
    return prior._replace(
        rate_shape=0.2 / power,
        rate_rate=float((_LEAST_SIZE / size_at_one) ** power),
        scale_penalty=float((size_at_one / _MOST_SIZE) ** 2 / 2),
    )


def _rows(data: Data, x: np.ndarray, family: int, reference: int) -> Rows:
    def padded(values: np.ndarray) -> np.ndarray:
        return np.pad(values, (0, x.shape[1] - len(values))).astype(np.float32)

    class_start = np.append(data.class_start[:-1], x.shape[1])
    weight = padded(data.weight)
    share = padded(data.weight / data.weight.sum())
    by_row = (x, weight, share, padded(data.y))
    no_groups = (np.zeros(0, np.uint32), 0)
    return Rows(*by_row, class_start, data.class_weight, family, reference, *no_groups)


def _with_group_rows(rows: Rows, group: np.ndarray, weight: np.ndarray) -> Rows:
    """`group` is that of each labelled row, and `weight` that of each group."""
    n_groups = len(weight)
    n_more = n_groups + -n_groups % ROW_MULTIPLE
    of_rows = np.zeros(len(rows.weight) + n_more, np.uint32)
    of_rows[: len(group)] = group
    of_rows[-n_more:][:n_groups] = np.arange(n_groups)
    return rows._replace(
        x=np.pad(rows.x, ((0, 0), (0, n_more)), "edge"),
        weight=np.append(rows.weight, np.pad(weight, (0, n_more - n_groups))).astype(np.float32),
        share=np.pad(rows.share, (0, n_more)),
        label=np.pad(rows.label, (0, n_more)),
        group=of_rows,
        n_groups=n_groups,
    )
