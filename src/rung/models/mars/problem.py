"""From data and options to the rows and the prior that the kernels take."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rung.core.data import Data
from rung.core.links import LOGIT, PROBIT, Link
from rung.models.mars.inputs import Input, knot_table, learn_inputs, transform
from rung.models.mars.state import ORDINAL_LOGIT, ORDINAL_PROBIT, SOFTMAX, STRAIGHT, Prior, Rows

FAMILIES: dict[Link | None, int] = {None: SOFTMAX, LOGIT: ORDINAL_LOGIT, PROBIT: ORDINAL_PROBIT}
# Whole vector registers, four at a time, so that no loop over rows has a slow remainder.
ROW_MULTIPLE = 32
MAX_INTERACTION = 3
# Dirichlet concentrations: of one factor, two, and so on; of each degree; and of all inputs.
_SIZE_WEIGHTS = (6.0, 6.0, 2.0)
_DEGREE_WEIGHTS = {STRAIGHT: 2.0, 0: 3.0, 1: 5.0}
_INPUT_WEIGHT, _LEAST_INPUT_WEIGHT = 15.0, 0.5
# A normal prior mixes faster. From this many rows on, heavier tails predict enough better to pay.
_LAPLACE_FROM_ROWS = 2000


@dataclass(frozen=True)
class MarsSettings:
    """The form of the model and its prior. Without a `link`, the classes are unordered.

    Any other None is filled in from the default prior, or with `holmes` from Holmes's program.
    """

    link: Link | None = None
    holmes: bool = False
    max_interaction: int | None = None
    degrees: tuple[int, ...] | None = None
    laplace: bool | None = None
    shared_terms: bool = False
    max_terms: int | None = None
    standardize: bool = True


@dataclass(frozen=True)
class Problem:
    """All that a chain is given: the transformed rows, the prior and the sizes of its arrays."""

    inputs: tuple[Input, ...]
    rows: Rows
    prior: Prior
    n_scores: int
    n_blocks: int
    max_interaction: int
    first_rate: float

    def on_every(self, stride: int) -> "Problem":
        """With every `stride`-th row of each class. Their order within a class is random."""
        rows = self.rows
        parts = [np.arange(a, b, stride) for a, b in pairwise(rows.class_start)]
        kept = np.concatenate(parts)
        kept = kept[rows.weight[kept] > 0]
        x = rows.x[:, np.pad(kept, (0, -len(kept) % ROW_MULTIPLE), "edge")]
        y, weight = rows.label[kept].astype(int), rows.weight[kept].astype(float)
        few = Data(x.T, y, weight, self.prior.n_levels, len(rows.class_weight))
        return replace(self, rows=_rows(few, np.ascontiguousarray(x), rows.family, rows.reference))


def build_problem(data: Data, settings: MarsSettings) -> Problem:
    holmes = settings.holmes
    inputs = learn_inputs(data, settings.standardize, robust=not holmes)
    unordered = settings.link is None
    reference = int(unordered and (holmes or data.n_classes == 2))
    rows = _rows(data, transform(inputs, data.x, ROW_MULTIPLE), FAMILIES[settings.link], reference)
    n_scores = data.n_classes - reference if unordered else 1
    n_blocks = 1 if settings.shared_terms else n_scores
    max_interaction = settings.max_interaction or (2 if holmes else MAX_INTERACTION)
    if holmes:
        max_interaction = max(1, min(max_interaction, len(inputs)))
    degrees = settings.degrees or ((1,) if holmes else tuple(_DEGREE_WEIGHTS))
    laplace = settings.laplace
    if laplace is None:
        laplace = holmes or bool(data.weight.sum() >= _LAPLACE_FROM_ROWS)
    n_choices = len(inputs) + max_interaction + len(degrees)
    prior = Prior(
        knots=knot_table(inputs, rows.x, data.weight, at_rows=holmes),
        n_levels=np.array([each.n_levels for each in inputs], int),
        has_missing=np.isnan(rows.x).any(axis=1),
        degrees=np.array(degrees),
        concentration=np.zeros(n_choices),
        laplace=laplace,
        rate_shape=0.1,
        rate_rate=0.001,
        count_base=1.0,
        count_slope=1.0,
        max_terms=(settings.max_terms or 500) if inputs else 0,
        intercept_precision=1e-4,
        cut_precision=1 / 30**2,
        strict_terms=True,
        centred=settings.standardize,
        scale_power=0.5 * settings.standardize,
        scale_floor=0.0,
    )
    if not holmes:
        prior = _default_prior(prior, settings, data, n_blocks, max_interaction)
    first_rate = 10.0 if holmes else 3.0
    return Problem(inputs, rows, prior, n_scores, n_blocks, max_interaction, first_rate)


def expected_terms(data: Data, n_inputs: int) -> float:
    """The prior mean for one score. Many small terms mix best, but their columns take memory."""
    wanted = 2.2 * (min(data.weight.sum(), 10_000) * min(n_inputs, 100)) ** (1 / 3)
    return float(np.clip(wanted, 12, max(40, 5e6 / len(data.y))))


def most_terms(data: Data) -> int:
    """The default limit for one score, which bounds the memory of a large table's columns."""
    return int(np.clip(5e7 / len(data.y), 100, 500))


def _default_prior(
    prior: Prior, settings: MarsSettings, data: Data, n_blocks: int, max_interaction: int
) -> Prior:
    n_inputs = len(prior.knots)
    expected, shape = n_blocks * expected_terms(data, n_inputs), 50 * n_blocks
    slope = expected / (expected + shape)
    concentration = [
        *[max(_LEAST_INPUT_WEIGHT, _INPUT_WEIGHT / max(n_inputs, 1))] * n_inputs,
        *(*_SIZE_WEIGHTS, *[1.0] * max_interaction)[:max_interaction],
        *(_DEGREE_WEIGHTS.get(degree, 2.0) for degree in prior.degrees),
    ]
    return prior._replace(
        concentration=np.array(concentration),
        rate_shape=2.0,
        rate_rate=0.5,
        count_base=float(shape * slope),
        count_slope=float(slope),
        max_terms=(settings.max_terms or most_terms(data) * n_blocks) if n_inputs else 0,
        intercept_precision=0.01,
        strict_terms=False,
        scale_power=0.25 * settings.standardize,
        scale_floor=1e-3,
    )


def _rows(data: Data, x: np.ndarray, family: int, reference: int) -> Rows:
    def padded(values: np.ndarray) -> np.ndarray:
        return np.pad(values, (0, x.shape[1] - len(values))).astype(np.float32)

    class_start = np.append(data.class_start[:-1], x.shape[1])
    weight, share = padded(data.weight), padded(data.weight / data.weight.sum())
    return Rows(x, weight, share, padded(data.y), class_start, data.class_weight, family, reference)
