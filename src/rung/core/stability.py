"""Whether new rows are spread as the training rows were."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, chdtri

from rung.core.bins import MISSING, N_BINS, NEW, Bins
from rung.core.data import Data, effective_size
from rung.core.soundness import POSITIVE, check_array, check_range

# A change counts if it is this large, and if chance would give any as clear this seldom.
_LEAST_INDEX, _LEAST_CHANGE, _LEVEL = 0.1, 0.05, 0.04
# Any more cases than this settle the question no better.
_MOST_TESTED = 2000
_CONFIDENCE = 0.9


@dataclass(frozen=True)
class Profile:
    """The training cases' (input, bin) `shares`, and each level's mean probability, `predicted`.

    `lone` has the shares of categories that were seen once, and so says how often a fresh case has
    a new one (Good, 1953). `design` is how many of the `n_cases` are worth one independent case,
    for each input. That is 1 without groups.
    """

    bins: Bins
    shares: np.ndarray
    lone: np.ndarray
    predicted: np.ndarray
    n_cases: float
    design: np.ndarray

    @classmethod
    def of(cls, cases: Data, predicted: np.ndarray, n_cases: float) -> "Profile":
        bins, total = Bins.of(cases.x, cases.weight, cases.n_levels), cases.weight.sum()
        shares = bins.counts(cases.x, cases.weight) / total
        lone, design = np.zeros(shares.shape), np.ones(len(shares))
        for source in np.flatnonzero(cases.n_levels).tolist():
            codes = bins.codes(source, cases.x[:, source])
            lone[source] = np.bincount(codes, cases.weight * _is_lone(cases, source), N_BINS)
        if cases.group is not None:
            design[:] = [_design(cases, bins.codes(i, each)) for i, each in enumerate(cases.x.T)]
        return cls(bins, shares, lone / total, predicted, n_cases, design)

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.bins.check(n_levels)
        check_array("the bins' shares", self.shares, (len(n_levels), N_BINS), 0, 1.001)
        check_array("the shares of lone categories", self.lone, self.shares.shape, 0, 1.001)
        check_array("the mean probabilities", self.predicted, (n_classes,), 0, 1.001)
        check_range("the number of cases", self.n_cases, POSITIVE)
        check_array("the design effects", self.design, (len(n_levels),), 1)


def _is_lone(cases: Data, source: int) -> np.ndarray:
    """Which rows have a category that no other case, or no other group, has."""
    values = cases.x[:, source]
    codes = np.unique(values, return_inverse=True)[1]
    holders = np.bincount(codes, cases.weight)
    if cases.group is not None:
        holders = np.bincount(np.unique([codes, cases.group], axis=1)[0])
    return (holders[codes] <= 1) & ~np.isnan(values)


def _design(cases: Data, codes: np.ndarray) -> float:
    """An upper bound on how far the groups inflate the variance of any bin's share (Kish, 1965)."""
    assert cases.group is not None
    group, total = np.unique(cases.group, return_inverse=True)[1], cases.weight.sum()
    counts = np.bincount(group * N_BINS + codes, cases.weight, (group.max() + 1) * N_BINS)
    by_group = counts.reshape(-1, N_BINS)
    by_group = np.hstack([by_group, np.cumsum(by_group, axis=1)[:, :-1]])
    share, n_groups = by_group.sum(axis=0) / total, effective_size(cases.weight, group)
    gaps = by_group - np.bincount(group, cases.weight)[:, None] * share
    found = np.max(np.sum(gaps**2, axis=0) / np.maximum(total * share * (1 - share), 1e-6))
    bound = found * n_groups / chdtri(max(n_groups - 1, 0.1), _CONFIDENCE)
    if n_groups <= 1 or np.ptp(codes) == 0:  # Nothing shows that it does not go by group.
        bound = np.inf
    return float(max(min(bound, total / n_groups), 1))


class Shift(NamedTuple):
    """One input's, or the predictions', population stability index, and which changes count."""

    psi: float
    spread_moved: bool
    missing_moved: bool = False
    many_new: bool = False


class Census:
    """Adds up new rows, given in any number of parts, and sets them against a `Profile`."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.n_cases = profile, 0.0
        self.counts = np.zeros(profile.shares.shape)
        self.predicted = np.zeros(len(profile.predicted))

    def add(self, x: np.ndarray, new: np.ndarray, p: np.ndarray, weight: np.ndarray) -> None:
        """`new` is each input's weight of new categories, which `x` has as missing."""
        self.n_cases += float(weight.sum())
        self.counts += self.profile.bins.counts(x, weight)
        self.counts[:, MISSING] = np.maximum(self.counts[:, MISSING] - new, 0)
        self.counts[:, NEW] += new
        self.predicted += weight @ p

    def of_input(self, source: int) -> Shift:
        profile, design = self.profile, self.profile.design[source]
        then, now = profile.shares[source], self.counts[source] / self.n_cases
        lone, gaps = profile.lone[source].sum(), then[MISSING]
        missing_moved = abs(now[MISSING] - gaps) >= _LEAST_CHANGE
        missing_moved = missing_moved and self._is_clear(gaps, now[MISSING], design)
        many_new = now[NEW] - lone >= _LEAST_CHANGE and self._is_clear(lone, now[NEW], design)
        if lone and not many_new:  # New categories as expected stand in for the lone ones.
            now += now[NEW] / lone * profile.lone[source]
            now[NEW] = 0
        ordered = not profile.bins.of_categories[source]
        return Shift(*self._spread(then, now, ordered, design), missing_moved, many_new)

    def of_predictions(self, ordered: bool) -> Shift:
        then, now = self.profile.predicted, self.predicted / self.n_cases
        return Shift(*self._spread(then, now, ordered, self.profile.design.max()))

    def _spread(
        self, then: np.ndarray, now: np.ndarray, ordered: bool, design: float
    ) -> tuple[float, bool]:
        used = (then > 0) | (now > 0)
        then, now = then[used], now[used]
        # An empty bin gets half a case, or the other side's share if that is less.
        old = np.maximum(then, np.minimum(0.5 / self.profile.n_cases, now))
        new = np.maximum(now, np.minimum(0.5 / self.n_cases, then))
        psi = float((new - old) @ np.log(new / old))
        if ordered:  # A shift shows best in the shares below each edge.
            then, now = (np.append(each, np.cumsum(each)[1:-2]) for each in (then, now))
        return psi, psi >= _LEAST_INDEX and self._is_clear(then, now, design)

    def _is_clear(self, before: np.ndarray, after: np.ndarray, design: float) -> bool:
        """Whether any share has moved, by Fisher's exact test with Bonferroni's correction."""
        size = int(np.clip(self.n_cases / design, 1, _MOST_TESTED))
        then, now = (np.clip(np.append(s, 1 - s), 0, 1)[:, None] for s in (before, after))
        k, n_then = np.arange(size + 1), min(self.profile.n_cases / design, 1e6)
        a, b = then * n_then + 1, (1 - then) * n_then + 1e-9
        log_mass = betaln(k + a, size - k + b) - betaln(a, b) - betaln(k + 1, size - k + 1)
        tail = np.sum(np.exp(log_mass) / (size + 1) * (k > now * size - 1 + 1e-6), axis=1)
        n_questions = 3 * len(self.counts) + 1
        return bool(tail.min() < _LEVEL / n_questions / len(tail))
