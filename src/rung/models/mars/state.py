"""The records that the kernels work on.

A *score* is one latent function. A *block* is a set of terms with the scores that they feed:
one block per score, or a single block when terms are shared. Slot 0 of a block is the intercept,
and the slot after the last term holds the term being proposed.
"""

from typing import NamedTuple

import numpy as np

SOFTMAX, ORDINAL_LOGIT, ORDINAL_PROBIT = range(3)

# ABOVE and BELOW are hinges or steps at `knot`. KNOWN is `knot` wherever there is a value.
# LEVEL marks the category `knot`, and SUBSET the categories whose bits are set.
UNUSED, ABOVE, BELOW, KNOWN, LEVEL, SUBSET = range(6)
# A term of this "degree" takes its numeric inputs as they are, with no knot.
STRAIGHT = -1
MAX_DEGREE = 5
# Categories are numbered by falling frequency; the rarest share the last bit.
SUBSET_BITS = 48
FACTOR = np.dtype(
    [
        ("subset", "<i8"),
        ("input", "<i4"),
        ("position", "<i4"),
        ("knot", "<f4"),
        ("if_missing", "<f4"),
        ("kind", "<i4"),
        ("degree", "<i4"),
    ]
)

MOVES = (
    *("birth", "death", "replace", "nudge", "redraw_factor", "add_factor", "drop_factor"),
    *("coefficients", "rescale", "stretch", "cut_points"),
)
BIRTH, DEATH, REPLACE, NUDGE, REDRAW, GROW, SHRINK, COEFFICIENTS, RESCALE, STRETCH, CUTS = range(11)


class Rows(NamedTuple):
    """The data, sorted by class and padded with rows of weight 0."""

    x: np.ndarray  # (input, row)
    weight: np.ndarray
    share: np.ndarray  # The weights as fractions, by which terms are centred and scaled.
    label: np.ndarray
    class_start: np.ndarray
    class_weight: np.ndarray
    family: int
    reference: int  # 1 if class 0 has the fixed score 0, else 0.


class Prior(NamedTuple):
    """See docs/mars.md. A concentration of 0 means equal, fixed probabilities."""

    knots: np.ndarray  # (input, position); every position is equally probable.
    n_levels: np.ndarray
    has_missing: np.ndarray
    degrees: np.ndarray
    concentration: np.ndarray  # Of each option in `State.choices`.
    laplace: bool
    rate_shape: float
    rate_rate: float
    count_base: float  # p(K + 1) / p(K) = (count_base + count_slope K) / (K + 1)
    count_slope: float
    max_terms: int
    intercept_precision: float
    cut_precision: float
    strict_terms: bool  # A term's inputs are distinct, and its column is not constant.
    centred: bool
    scale_power: float  # A column is divided by (variance + scale_floor) ** scale_power.
    scale_floor: float


class State(NamedTuple):
    """The terms and the hyperparameters."""

    size: np.ndarray  # (block,), the intercept included.
    factors: np.ndarray  # (block, slot, factor)
    columns: np.ndarray  # (block, slot, row), centred and scaled.
    shift_scale: np.ndarray  # (block, slot, 2)
    term_id: np.ndarray  # (block, slot); -1 until a draw holds the term.
    precision: np.ndarray  # (score, slot)
    rate: np.ndarray  # (1,)
    cuts: np.ndarray
    choices: np.ndarray  # Cumulative probabilities of inputs, then of sizes, then of degrees.


class Point(NamedTuple):
    """Coefficients and what follows from them."""

    coef: np.ndarray  # (score, slot)
    eta: np.ndarray  # (score, row)
    slope: np.ndarray  # (score, row), of the log likelihood in eta.
    gradient: np.ndarray  # (score, slot), of the log likelihood in coef.


class Guide(NamedTuple):
    """The Gaussian surrogate. Its row arrays are frozen after warm-up."""

    curvature: np.ndarray  # (score, row): W.
    response: np.ndarray  # (score, row): W eta + slope.
    gram: np.ndarray  # (score, slot, slot): B'WB.
    pull: np.ndarray  # (score, slot): B' response.
    covariance: np.ndarray  # (score, slot, slot): the inverse of gram + diag(precision).
    factor: np.ndarray  # (2, score, slot, slot): Cholesky factors, current and proposed.


class Scratch(NamedTuple):
    rows: np.ndarray  # (3, row); the first two set up the likelihood, see likelihood.py.
    slots: np.ndarray  # (3, score, slot)
    plans: np.ndarray  # (score, 4)
    tally: np.ndarray  # As `State.choices`.


class Tuning(NamedTuple):
    """What warm-up adapts, and the counts behind the acceptance rates."""

    step: np.ndarray  # (move, block or cut point)
    n_jumps: np.ndarray  # (block,), in a sweep.
    jump_kinds: np.ndarray  # Cumulative probabilities.
    gain: np.ndarray  # (1,), of adaptation; 0 after warm-up.
    row_sums: np.ndarray  # (2, score, row): running sums of curvature and response.
    outcomes: np.ndarray  # (move, 2): tried and accepted.


class Record(NamedTuple):
    """Room for draws. Coefficients are stored for the raw terms, before centring and scaling."""

    cursor: np.ndarray  # See the indices below.
    factors: np.ndarray  # (new term, factor)
    term: np.ndarray  # (entry,)
    coef: np.ndarray  # (entry, score of the block)
    n_entries: np.ndarray  # (draw, block), of entries.
    intercept: np.ndarray  # (draw, score)
    cuts: np.ndarray  # (draw, cut)
    trace: np.ndarray  # (draw, 2): log likelihood and rate.


N_DRAWS, N_ENTRIES, N_NEW_TERMS, FIRST_ID, SWEEPS, NEXT_DRAW, THIN = range(7)
