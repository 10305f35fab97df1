"""Whether new rows are spread as the training rows were."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from rung.core.bins import MISSING, N_BINS, OTHER, Bins
from rung.core.data import Data
from rung.core.soundness import POSITIVE, check_array, check_range

# A change counts if it is this large, and if chance would give any as clear this seldom.
LEAST_INDEX, LEAST_CHANGE, _LEVEL = 0.1, 0.05, 0.04
# Any more cases than this settle the question no better.
_MOST_TESTED = 2000


@dataclass(frozen=True)
class Profile:
    """The training cases' (input, bin) `shares`, and each level's mean probability, `predicted`.

    `lone` is each input's share of cases whose category was seen once, and so how often a fresh
    case has a new one (Good, 1953). The cases were worth `n_units` independent ones, and came in
    groups of about `group_size`.
    """

    bins: Bins
    shares: np.ndarray
    lone: np.ndarray
    predicted: np.ndarray
    n_units: float
    group_size: float

    @classmethod
    def of(cls, cases: Data, predicted: np.ndarray, n_units: float, group_size: float) -> "Profile":
        total = cases.weight.sum()
        bins = Bins.of(cases.x, cases.weight * (n_units / total), cases.n_levels)
        lone = np.array(
            [_lone(cases, i) / total if n else 0.0 for i, n in enumerate(cases.n_levels)]
        )
        shares = bins.counts(cases.x, cases.weight) / total
        return cls(bins, shares, lone, predicted, n_units, max(group_size, 1.0))

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.bins.check(n_levels)
        check_array("the bins' shares", self.shares, (len(n_levels), N_BINS), 0, 1.001)
        check_array("the shares of lone categories", self.lone, (len(n_levels),), 0, 1.001)
        check_array("the mean probabilities", self.predicted, (n_classes,), 0, 1.001)
        check_range("the number of cases", self.n_units, POSITIVE)
        check_range("the size of a group", self.group_size, 1)


def _lone(cases: Data, source: int) -> float:
    """The weight of an input's categories that only one case, or only one group, has."""
    known = ~np.isnan(cases.x[:, source])
    codes = cases.x[known, source].astype(int)
    seen = holders = np.bincount(codes, cases.weight[known])
    if cases.group is not None:
        holders = np.bincount(np.unique([codes, cases.group[known]], axis=1)[0])
    return float(seen[holders <= 1].sum())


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
        self.counts, self.new = np.zeros(profile.shares.shape), np.zeros(len(profile.lone))
        self.predicted = np.zeros(len(profile.predicted))

    def add(self, x: np.ndarray, new: np.ndarray, p: np.ndarray, weight: np.ndarray) -> None:
        """`new` is each input's weight of new categories, which `x` has as missing."""
        self.n_cases += float(weight.sum())
        self.counts += self.profile.bins.counts(x, weight)
        self.counts[:, MISSING] = np.maximum(self.counts[:, MISSING] - new, 0)
        self.counts[:, OTHER] += new
        self.new += new
        self.predicted += weight @ p

    def of_input(self, source: int) -> Shift:
        profile = self.profile
        then, now = profile.shares[source], self.counts[source] / self.n_cases
        lone, new = profile.lone[source], self.new[source] / self.n_cases
        gaps = abs(now[MISSING] - then[MISSING]) >= LEAST_CHANGE
        return Shift(
            *self._spread(then, now, ordered=not profile.bins.of_categories[source]),
            gaps and self._is_clear(then[[MISSING]], now[[MISSING]]),
            new - lone >= LEAST_CHANGE and self._is_clear(np.array([lone]), np.array([new])),
        )

    def of_predictions(self, ordered: bool) -> Shift:
        return Shift(*self._spread(self.profile.predicted, self.predicted / self.n_cases, ordered))

    def _spread(self, then: np.ndarray, now: np.ndarray, ordered: bool) -> tuple[float, bool]:
        used = (then > 0) | (now > 0)
        then, now = then[used], now[used]
        # An empty bin gets half a case, or the other side's share if that is less.
        n_then = self.profile.n_units * self.profile.group_size
        old = np.maximum(then, np.minimum(0.5 / n_then, now))
        new = np.maximum(now, np.minimum(0.5 / self.n_cases, then))
        psi = float((new - old) @ np.log(new / old))
        if ordered:  # A shift shows best in the shares below each edge.
            then, now = (np.append(each, np.cumsum(each)[1:-2]) for each in (then, now))
        return psi, psi >= LEAST_INDEX and self._is_clear(then, now)

    def _is_clear(self, then: np.ndarray, now: np.ndarray) -> bool:
        """Whether any share has moved, by Fisher's exact test with Bonferroni's correction."""
        profile = self.profile
        size = int(np.clip(self.n_cases / profile.group_size, 1, _MOST_TESTED))
        # Each input has three questions, and each share can move in two ways.
        level = _LEVEL / (3 * len(profile.lone) + 1) / (2 * len(then))
        then, now = (np.clip(np.append(each, 1 - each), 0, 1)[:, None] for each in (then, now))
        k, n_then = np.arange(size + 1), min(profile.n_units, 1e6)
        a, b = then * n_then + 1, (1 - then) * n_then + 1e-9
        log_mass = betaln(k + a, size - k + b) - betaln(a, b) - betaln(k + 1, size - k + 1)
        tail = np.sum(np.exp(log_mass) / (size + 1) * (k > now * size - 1 + 1e-6), axis=1)
        return bool(tail.min() < level)
