"""What a model keeps of its training rows, to explain, calibrate and watch later predictions."""

from dataclasses import dataclass, replace

import numpy as np

from rung.core.background import Predicted, made_up, no_ones, off_rare_values, typical_rows
from rung.core.data import Data, effective_size
from rung.core.folds import representative
from rung.core.posterior import Posterior
from rung.core.sets import LeftOutScores
from rung.core.soundness import require
from rung.core.stability import PREDICTED_ROWS, Profile, category_counts, rates_of
from rung.runtime.parallel import one_blas_thread

N_BACKGROUND = 32
# Means over many rows need only this part of the draws.
_PORTIONS = 8
_PROFILED_CELLS, _FEWEST_PROFILED = 400_000, 2000


@dataclass(frozen=True)
class Reference:
    """`background` has encoded rows, `made_up`. A fit that was cut short may lack `left_out`."""

    background: np.ndarray
    profile: Profile
    left_out: LeftOutScores | None

    @classmethod
    def of(
        cls,
        data: Data,
        is_sample: bool,
        rare: np.ndarray,
        posterior: Posterior,
        left_out: LeftOutScores | None,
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
                predicted_left_out=_mean_if_left_out(few, p_few, left_out),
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
        return cls(background, profile, left_out)

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        """The background goes to kernels, which trust the codes of categories."""
        rows = self.background
        require(len(rows) > 0 and rows.shape[1] == len(n_levels), "the background's shape is wrong")
        require(not np.isinf(rows).any(), "a background value is infinite")
        codes, most = np.nan_to_num(rows[:, n_levels > 0]), n_levels[n_levels > 0]
        known = (codes >= 0) & (codes < most) & (codes % 1 == 0)
        require(known.all(), "a background row has no such category")
        self.profile.check(n_levels, n_classes)
        if self.left_out is not None:
            self.left_out.check()


def _mean_if_left_out(
    rows: Data, p: np.ndarray, left_out: LeftOutScores | None
) -> np.ndarray | None:
    """The mean of `p`, had each true label only the probability that it gets when left out.

    The other labels share the rest as they do in `p`.
    """
    if left_out is None or left_out.by_label is None:
        return None
    totals = np.zeros((rows.n_classes, rows.n_classes))  # (true label, label)
    np.add.at(totals, rows.y, rows.weight[:, None] * p)
    own = np.where(
        np.isnan(left_out.by_label), totals.diagonal(), left_out.by_label * rows.class_weight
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
