"""The records that the kernels work on.

A *score* is one latent function. A *block* is a set of terms with the scores that they feed:
one block per score, or a single block when terms are shared. A block's first slots are *fixed*:
the intercept, and then any linear part. The slot after the last term holds the term being proposed.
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

# The priors of a term's coefficient. See laws.py.
NORMAL, LAPLACE = range(2)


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
    directions: np.ndarray  # Of each input: 1 or -1 if it may move the score only so, else 0.
    monotone: bool  # Whether any input has a direction.
    degrees: np.ndarray
    concentration: np.ndarray  # Of each option in `State.choices`.
    law: int
    rate_shape: float
    rate_rate: float
    scale_penalty: float  # The rate's gamma density is multiplied by exp(-scale_penalty scale^2).
    n_fixed: int
    fixed_signs: np.ndarray  # (fixed slot,). A coefficient of the opposite sign counts as 0.
    linear_shape: float  # Of the gamma prior on the linear part's precision.
    linear_rate: float
    noise_weight: float  # The share of noisy labels is Beta(1, noise_weight), or 0 if that is 0.
    noise_shares: np.ndarray  # The classes' probabilities for a noisy label.
    count_base: float  # p(K + 1) / p(K) = (count_base + count_slope K) / (K + 1)
    count_slope: float
    max_terms: int
    intercept_precision: float
    cut_precision: float
    gap_powers: np.ndarray  # For each class: the gap around it, to this power, is a prior factor.
    strict_terms: bool  # A term's inputs are distinct, and its column is not constant.
    centred: bool
    scale_power: float  # A column is divided by (variance + scale_floor) ** scale_power.
    scale_floor: float


class State(NamedTuple):
    """The terms and the hyperparameters."""

    size: np.ndarray  # (block,), the fixed slots included.
    factors: np.ndarray  # (block, slot, factor)
    columns: np.ndarray  # (block, slot, row), centred and scaled.
    shift_scale: np.ndarray  # (block, slot, 2)
    term_id: np.ndarray  # (block, slot); -1 until a draw holds the term.
    rate: np.ndarray  # (1,)
    linear_precision: np.ndarray  # (1,)
    noise: np.ndarray  # (1,)
    cuts: np.ndarray
    choices: np.ndarray  # Cumulative probabilities of inputs, then of sizes, then of degrees.


class Point(NamedTuple):
    """Coefficients and what follows from them."""

    coef: np.ndarray  # (score, slot)
    eta: np.ndarray  # (score, row)
    slope: np.ndarray  # (score, row), of the log likelihood in eta.
    gradient: np.ndarray  # (score, slot), of the log likelihood in coef.


class Setup(NamedTuple):
    """What the likelihood needs for each row beside its score. See likelihood.py."""

    lower: np.ndarray  # The cut point below a rank. Without ranks, 1 in the class and -1 outside.
    upper: np.ndarray  # The cut point above. Without ranks, the log-sum-exp of the other scores.
    floor: np.ndarray  # What label noise adds to the row's probability.


class DrawBuffer(NamedTuple):
    """Room for draws. Coefficients are stored for the raw terms, before centring and scaling."""

    cursor: np.ndarray  # See the indices below.
    factors: np.ndarray  # (new term, factor)
    term: np.ndarray  # (entry,)
    coef: np.ndarray  # (entry, score of the block)
    n_entries: np.ndarray  # (draw, block), of entries.
    intercept: np.ndarray  # (draw, score)
    cuts: np.ndarray  # (draw, cut)
    trace: np.ndarray  # (draw, 2): log likelihood and rate.
    noise: np.ndarray  # (draw,)


N_DRAWS, N_ENTRIES, N_NEW_TERMS, FIRST_ID, SWEEPS, NEXT_DRAW, THIN = range(7)
