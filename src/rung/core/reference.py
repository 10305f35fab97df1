"""What a model keeps of its training rows, to explain, calibrate and watch later predictions."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rung.core.data import FEWEST_HOLDERS, Data, effective_size, representative, row_hashes
from rung.core.posterior import Posterior
from rung.core.scoring import HeldOutScores
from rung.core.sets import ConformalScores
from rung.core.soundness import require
from rung.core.stability import N_BINS, PREDICTED_ROWS, Bins, Profile, category_counts, rates_of
from rung.runtime.parallel import one_blas_thread

# --------------------------------------------------------------------------------------------------
# A few rows that stand for many, as the background of Shapley contributions.

_MOST_INPUTS = 200
_N_PASSES = 3
# How much more a gap in the mean predictions counts than one in a bin's share.
_PREDICTION_WEIGHT = 10.0
_N_BANDS = 10
_FEWEST_IN_BAND = 10


class Predicted(NamedTuple):
    """Encoded rows, and their probabilities."""

    x: np.ndarray
    p: np.ndarray


def made_up(rows: Predicted) -> np.ndarray:
    """As many rows, each with its values from different ones of like prediction.

    So the inputs that matter still go together.
    """
    (x, p), rng = rows, np.random.default_rng(0)
    order = np.argsort(np.round(p @ np.arange(p.shape[1]), 9), kind="stable")
    sources = np.arange(x.shape[1])
    mixed = []
    for band in np.array_split(order, np.clip(len(x) // _FEWEST_IN_BAND, 1, _N_BANDS)):
        donors = rng.permutation(band)[(np.arange(len(band))[:, None] + sources) % len(band)]
        mixed.append(x[donors, sources])
    return np.concatenate(mixed)


def off_rare_values(x: np.ndarray, rows: Data) -> np.ndarray:
    """`x`, whose values are those of `rows`, with each number that few hold moved off it.

    It goes halfway to the next one towards the median.
    """
    out = x.copy()
    for source in np.flatnonzero(rows.n_levels == 0):
        distinct, codes = np.unique(rows.x[:, source], return_inverse=True)
        n_known = np.count_nonzero(~np.isnan(distinct))
        if n_known > 1 and source not in rows.n_bands:
            rare = (rows.holders(codes) < FEWEST_HOLDERS) & ~np.isnan(distinct)
            at = np.searchsorted(distinct, x[:, source])
            moving = at[rare[at]]
            beside = np.where(moving < n_known // 2, moving + 1, moving - 1)
            out[rare[at], source] = distinct[moving] / 2 + distinct[beside] / 2
    return out


def no_ones(x: np.ndarray, rows: Data) -> np.ndarray:
    """Those of `x` that equal none of the `rows` that few share. At worst, one row of gaps."""
    # Halved and signed, since the `isin` of NumPy 2.0 overflows on larger numbers.
    ours, theirs = ((row_hashes(each) >> np.uint64(1)).astype(np.int64) for each in (x, rows.x))
    equal = np.isin(theirs, ours)
    hashes, codes = np.unique(theirs[equal], return_inverse=True)
    kept = x[~np.isin(ours, hashes[rows.take(equal).holders(codes) < FEWEST_HOLDERS])]
    return kept if len(kept) else np.full((1, x.shape[1]), np.nan)


def typical_rows(
    offered: Predicted, whole: Predicted, weight: np.ndarray, bins: Bins, size: int
) -> np.ndarray:
    """`size` of those `offered`, with the spread of inputs and mean prediction of the `whole`.

    Each place in turn gets the row that best closes the gaps, as in herding (Welling, 2009).
    """
    both = _traits(Predicted(*map(np.concatenate, zip(offered, whole, strict=True))), bins)
    traits = both[: len(offered.x)] - np.average(both[len(offered.x) :], axis=0, weights=weight)
    half_squares = np.sum(traits**2, axis=1) / 2
    chosen = np.zeros(size, int)
    gap = np.zeros(traits.shape[1])
    for turn in range(_N_PASSES * size):
        place = turn % size
        if turn >= size:
            gap -= traits[chosen[place]]
        chosen[place] = np.argmin(np.round(traits @ gap + half_squares, 9))
        gap += traits[chosen[place]]
    return np.ascontiguousarray(offered.x[chosen])


def _traits(rows: Predicted, bins: Bins) -> np.ndarray:
    """(row, trait): the prediction, and whether each value is in a category or below an edge."""
    parts = [_PREDICTION_WEIGHT * np.cumsum(rows.p, axis=1)]
    for source, values in enumerate(rows.x.T[:_MOST_INPUTS]):
        codes = bins.codes(source, values)
        used = np.flatnonzero(np.bincount(codes, minlength=N_BINS))
        compare = np.equal if bins.of_categories[source] else np.less_equal
        parts.append(compare(codes[:, None], used))
    return np.hstack(parts)


# --------------------------------------------------------------------------------------------------
# The reference as a whole.

N_BACKGROUND = 32
# Means over many rows need only this part of the draws.
_PORTIONS = 8
_PROFILED_CELLS = 400_000
_FEWEST_PROFILED = 2000


@dataclass(frozen=True)
class Reference:
    """`background` has encoded rows, `made_up`. A fit that was cut short may lack `conformal`.

    It then lacks `scores` too, as do files of formats 7 to 11.
    """

    background: np.ndarray
    profile: Profile
    conformal: ConformalScores | None
    scores: HeldOutScores | None = None

    @classmethod
    def of(
        cls,
        data: Data,
        is_sample: bool,
        rare: np.ndarray,
        posterior: Posterior,
        conformal: ConformalScores | None,
    ) -> "Reference":
        """If `data` `is_sample`, its weights say how many rows of a larger table each stands for.

        The background stands for the population. The profile is of the cases, as a new file is.
        `rare` is as in `Profile.expecting`.
        """
        cases = replace(data, weight=data.weight if is_sample else data.cases, sampling=False)
        n_cases = effective_size(cases.weight, np.arange(len(data.y)) if is_sample else None)
        with one_blas_thread():
            posterior = posterior.portion(0, _PORTIONS)
            pool = few = representative(data, PREDICTED_ROWS)
            p = p_few = posterior.proba(pool.x)
            if data.sampling:
                few = representative(cases, PREDICTED_ROWS)
                p_few = posterior.proba(few.x)
            mean = np.average(p_few, axis=0, weights=few.weight)
            profile = replace(
                _profile(cases, mean, n_cases).expecting(rare, data.n_levels),
                category_counts=category_counts(cases, n_cases),
                rate_variances=np.average(rates_of(p_few - mean) ** 2, axis=0, weights=few.weight),
                predicted_left_out=_mean_if_left_out(few, p_few, conformal),
            )
            real = Predicted(pool.x, p)
            # The weights of a sample do not say how many share a value.
            counted = pool if pool is data and not is_sample else replace(pool, sampling=True)
            mixed = no_ones(
                off_rare_values(made_up(real), counted),
                replace(data, sampling=data.sampling or is_sample),
            )
            offered = Predicted(mixed, posterior.proba(mixed))
            background = typical_rows(offered, real, pool.weight, profile.bins, N_BACKGROUND)
        return cls(background, profile, conformal)

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        """The background goes to kernels, which trust the codes of categories."""
        rows = self.background
        require(len(rows) > 0 and rows.shape[1] == len(n_levels), "the background's shape is wrong")
        require(not np.isinf(rows).any(), "a background value is infinite")
        codes = np.nan_to_num(rows[:, n_levels > 0])
        most = n_levels[n_levels > 0]
        known = (codes >= 0) & (codes < most) & (codes % 1 == 0)
        require(known.all(), "a background row has no such category")
        self.profile.check(n_levels, n_classes)
        if self.conformal is not None:
            self.conformal.check()
        if self.scores is not None:
            self.scores.check()


def _mean_if_left_out(
    rows: Data, p: np.ndarray, conformal: ConformalScores | None
) -> np.ndarray | None:
    """The mean of `p`, had each true label only the probability that it gets when left out.

    The other labels share the rest as they do in `p`.
    """
    if conformal is None or conformal.by_label is None:
        return None
    totals = np.zeros((rows.n_classes, rows.n_classes))  # (true label, label)
    np.add.at(totals, rows.y, rows.weight[:, None] * p)
    own = np.where(
        np.isnan(conformal.by_label), totals.diagonal(), conformal.by_label * rows.class_weight
    )
    others = (totals + 1e-300) * (1 - np.eye(rows.n_classes))
    rest = np.maximum(rows.class_weight - own, 0) @ (others / others.sum(axis=1, keepdims=True))
    return (own + rest) / rows.weight.sum()


def _profile(cases: Data, predicted: np.ndarray, n_cases: float) -> Profile:
    """Of a large table, it takes a sample. Its groups are thinner, but not those of a new file."""
    rows = representative(cases, max(_PROFILED_CELLS // cases.x.shape[1], _FEWEST_PROFILED))
    profile = Profile.of(rows, predicted, min(n_cases, rows.weight.sum()))
    if rows is cases or cases.group is None:
        return profile
    thinning = cases.weight.sum() / rows.weight.sum()
    largest = max(cases.weight.sum() / effective_size(cases.weight, cases.group), 1)
    design = np.minimum(profile.design * thinning, largest)
    return replace(profile, n_cases=n_cases, design=design)
