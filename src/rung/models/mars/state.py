"""The records of arrays that the MARS kernels work on.

A *score* is one latent function of the inputs, and `eta` holds its values on the rows. A *block*
is a set of terms with the scores that they feed. There is one block for each score, or a single
block when the classes share their terms. Each term of a block has a *slot*. The first slots are
*fixed*: the intercept, and then any linear part. The slot after the last term is free for a term
that is being proposed.
"""

import math
from typing import NamedTuple

import numpy as np

# The likelihood's *family* is this for unordered classes, and for ranks the code of their link.
SOFTMAX = 0
# The priors of a term's coefficient.
NORMAL, LAPLACE = range(2)
# The logistic distribution is within 0.0002 of a mixture of normal ones, with these standard
# deviations and shares (after Monahan and Stefanski, 1992). An intercept only widens each of them.
NORMAL_SDS = (1.1568, 1.7791, 2.6176, 3.7161)
NORMAL_SHARES = (0.31448, 0.51403, 0.16183, 0.00966)

# A term is a product of factors, which are of these kinds. ABOVE and BELOW are hinges or steps at
# `knot`. KNOWN is `knot` wherever the input has a value. LEVEL marks the category numbered `knot`,
# and SUBSET the categories whose bits are set in `subset`.
UNUSED, ABOVE, BELOW, KNOWN, LEVEL, SUBSET = range(6)
# A term of this "degree" takes its numeric inputs as they are, with no knot.
STRAIGHT = -1
MAX_DEGREE = 5
# The share of the factors on a number with gaps that only test whether it is missing.
MISSINGNESS_SHARE = 0.2
# Categories are numbered by falling frequency; the rarest share the last bit.
SUBSET_BITS = 48
FACTOR = np.dtype(
    [
        ("subset", "<i8"),
        ("input", "<i4"),
        ("position", "<i4"),  # Of the knot, in `Prior.knots`.
        ("knot", "<f4"),
        ("if_missing", "<f4"),  # The factor's value where the input is missing.
        ("kind", "<i4"),
        ("degree", "<i4"),
    ]
)
_LIBRARY_ENTRIES = 512
COUNTERS = np.dtype(
    [
        ("sweeps", "i8"),
        ("thin", "i8"),  # The number of sweeps from one draw to the next.
        ("next_draw", "i8"),  # The sweep after which it is due.
        ("earlier_terms", "i8"),  # How many terms were stored before the present segment.
        ("terms", "i8"),  # This and the next two count what the present segment has stored.
        ("entries", "i8"),
        ("draws", "i8"),
    ]
)


class Rows(NamedTuple):
    """The data, sorted by class and padded with rows of weight 0.

    After the last class comes a row for each of any groups, as groups.py explains.
    """

    x: np.ndarray  # (input, row)
    weight: np.ndarray  # (row,)
    share: np.ndarray  # (row,): the weights as fractions, by which terms are centred and scaled.
    label: np.ndarray  # (row,)
    class_start: np.ndarray  # (class + 1,): the first row of each class, and then the end.
    class_weight: np.ndarray  # (class,)
    family: int
    reference: int  # 1 if class 0 has the fixed score 0, else 0.
    group: np.ndarray  # (row,), or empty. Padding is in group 0.
    n_groups: int


class Prior(NamedTuple):
    """The prior that docs/mars.md states."""

    knots: np.ndarray  # (input, position); every position is equally probable.
    n_levels: np.ndarray  # (input,); 0 for a number.
    has_missing: np.ndarray  # (input,)
    directions: np.ndarray  # (input,): 1 if it may only raise the score, -1 only lower it, else 0.
    monotone: bool  # Whether any input has a direction.
    degrees: np.ndarray  # Those that a term may have.
    concentration: np.ndarray  # Dirichlet weights for `State.choices`; 0 holds the choices equal.
    coef_prior: int  # NORMAL or LAPLACE.
    rate_shape: float  # This and the next are the parameters of the gamma prior on `State.rate`.
    rate_rate: float
    scale_penalty: float  # That gamma density is multiplied by exp(-scale_penalty scale^2).
    n_fixed: int  # The number of fixed slots in a block.
    fixed_signs: np.ndarray  # (fixed slot,). A coefficient of the opposite sign counts as 0.
    linear_shape: float  # This and the next are those of the gamma prior on `linear_precision`.
    linear_rate: float
    noise_weight: float  # The share of noisy labels is Beta(1, noise_weight), or 0 if that is 0.
    noise_shares: np.ndarray  # (class,): the probabilities of a noisy label.
    count_base: float  # For K terms, p(K + 1) / p(K) = (count_base + count_slope K) / (K + 1).
    count_slope: float
    max_terms: int  # In all blocks together.
    intercept_precision: float
    cut_precision: float
    gap_powers: np.ndarray  # (class,): the gap between its cut points enters to this power.
    strict_terms: bool  # Whether a term's inputs must be distinct, and its column not constant.
    centred: bool  # Whether a term's column has its mean taken off.
    scale_power: float  # A column is divided by (variance + scale_floor) ** scale_power.
    scale_floor: float


class Library(NamedTuple):
    """Terms to propose, as library.py explains."""

    factors: np.ndarray  # (block, entry, factor)
    windows: (
        np.ndarray
    )  # (block, entry, factor, 2): a knot's first position, and one past its last.
    keys: np.ndarray  # (block, entry), by which those that may hold a term are quickly found.
    is_stocked: np.ndarray  # (1,)

    @classmethod
    def empty(cls, n_blocks: int, n_factors: int) -> "Library":
        shape = (n_blocks, _LIBRARY_ENTRIES, n_factors)
        windows, keys = np.zeros((*shape, 2), int), np.zeros(shape[:2], int)
        return cls(np.zeros(shape, FACTOR), windows, keys, np.zeros(1, bool))


class State(NamedTuple):
    """The terms, and all parameters but the coefficients."""

    size: np.ndarray  # (block,): the slots in use, the fixed ones included.
    factors: np.ndarray  # (block, slot, factor)
    columns: np.ndarray  # (block, slot, row): the terms' values, centred and scaled.
    shift_scale: np.ndarray  # (block, slot, 2): what was taken off each column, and its multiplier.
    term_id: np.ndarray  # (block, slot): the number of the stored term; -1 until a draw holds it.
    rate: np.ndarray  # (1,), of the prior on the terms' coefficients. See priors.py.
    linear_precision: np.ndarray  # (1,), of the normal prior on the linear part.
    noise: np.ndarray  # (1,): the share of noisy labels.
    cuts: np.ndarray  # (cut,)
    # Cumulative probabilities for a new term: of its inputs, then of its sizes, then of degrees.
    choices: np.ndarray
    # (block, labelled row): its weight in what each column has taken off in its group, or empty.
    mean_share: np.ndarray
    library: Library


class Point(NamedTuple):
    """Coefficients and what follows from them."""

    coef: np.ndarray  # (score, slot)
    eta: np.ndarray  # (score, row)
    slope: np.ndarray  # (score, row), of the log likelihood in eta.
    gradient: np.ndarray  # (score, slot), of the log likelihood in coef.
    log_likelihood: np.ndarray  # (1,), up to what the block that is being moved cannot change.


class RowConstants(NamedTuple):
    """What the likelihood needs beside the coefficients that are being moved, mostly by row."""

    lower: np.ndarray  # The cut point below a rank. Without ranks, 1 in the class and -1 outside.
    upper: np.ndarray  # The cut point above. Without ranks, the log-sum-exp of the other scores.
    floor: np.ndarray  # What label noise adds to the row's probability.
    by_row: np.ndarray  # Where the likelihood leaves each row's part of its log.
    offset: np.ndarray  # (score, row): what a score has beside its columns. Empty without groups.
    group_sd: np.ndarray  # (1,), of the groups' intercepts. It is 0 without groups.


class Workspace(NamedTuple):
    """What every move of a chain works on. Chains share the rows and the prior."""

    rows: Rows
    prior: Prior
    state: State
    current: Point
    proposed: Point
    constants: RowConstants


class DrawArrays(NamedTuple):
    """The arrays of `posterior.Draws`, in the form that a kernel can take."""

    factors: np.ndarray
    term: np.ndarray
    coef: np.ndarray
    n_entries: np.ndarray
    intercept: np.ndarray
    cuts: np.ndarray
    trace: np.ndarray
    noise: np.ndarray
    group_sd: np.ndarray


class Segment(NamedTuple):
    """The sweeps that one call of a sampler's kernel is asked to make."""

    counters: np.ndarray  # (1,) of COUNTERS.
    draws: DrawArrays  # Empty arrays for its draws. It ends early when they are full.
    growth: np.ndarray  # (block,): the most terms that a sweep can add.
    until: int  # The count of sweeps at which it ends.
    stop: np.ndarray  # (1,), which another thread may set to end it at once.


def aligned(*shape: int) -> np.ndarray:
    """Single-precision zeros that start on a cache line, so that no vector load spans two."""
    size = math.prod(shape)
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)
