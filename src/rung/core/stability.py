"""Drift: whether new rows are distributed as the training rows were.

A `Profile` keeps the training rows' shares in a few `Bins` of each input, and a `DriftTally` sets
new rows against it. A change counts if its population stability index is large, and a test shows
that chance would seldom give it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, chdtri, gammaln, logit, logsumexp, ndtri, rel_entr, softmax

from rung.core.data import FEWEST_HOLDERS, Data, effective_size
from rung.core.soundness import POSITIVE, check_array, check_range, check_shape, require

# A number has at most two edges for each tenth, and one beyond each end of its range.
MOST_EDGES = 20
NEW = 21
MISSING = 22
N_BINS = 23
_TENTHS = np.arange(1, 10) / 10

# A bin's count is followed over so many values each side of its mean, which span eight deviations.
_REACH = 32
_STEPS_A_DEVIATION = 4
_TILTS = np.geomspace(1e-3, 0.49, 30)

# A change counts if it is this large, and if chance would give any as clear this seldom.
_LEAST_INDEX = 0.1
_LEAST_CHANGE = 0.05
_LEVEL = 0.04
# The same for a predicted rate, whose change is in log odds.
_LEAST_LOG_ODDS = 0.2
_RATES_LEVEL = 0.01
# The training rows' mean prediction is of at most so many of them, and of only some draws. For the
# draws' error, a rate is taken to have at least this share of the variance of its label.
PREDICTED_ROWS = 1000
_LEAST_VARIANCE = 0.05
# Any more cases than this settle the question no better.
_MOST_TESTED = 2000
_CONFIDENCE = 0.9
# Groups put cases in clumps. A design effect allows for that only in bins of so many clumps.
_CLUMPS_A_BIN = 4


@dataclass(frozen=True)
class Bins:
    """Each input's values in a few bins: a number's tenths, or its categories.

    `edges` is (input, MOST_EDGES), padded with NaN.

    Many categories share the bins in turn. Picking the commonest would pick some for their luck,
    and their fall in a fresh sample would look like a change. Drift also counts them one by one.
    """

    edges: np.ndarray
    of_categories: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, weight: np.ndarray, n_levels: np.ndarray) -> "Bins":
        edges = np.full((x.shape[1], MOST_EDGES), np.nan)
        for source in np.flatnonzero(n_levels == 0):
            known = ~np.isnan(x[:, source])
            distinct, which = np.unique(x[known, source], return_inverse=True)
            if len(distinct):
                found = _edges(distinct, np.bincount(which, weight[known]))
                edges[source, : len(found)] = found
        return cls(edges, n_levels > 0)

    def codes(self, source: int, values: np.ndarray) -> np.ndarray:
        """The bin of each of one input's values."""
        if self.of_categories[source]:
            codes = np.nan_to_num(values).astype(int) % NEW
        else:
            codes = np.searchsorted(self.edges[source], values)  # NaN sorts last.
        return np.where(np.isnan(values), MISSING, codes)

    def counts(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(input, bin)."""
        found = [np.bincount(self.codes(i, values), weight, N_BINS) for i, values in enumerate(x.T)]
        return np.array(found, float)

    def check(self, n_levels: np.ndarray) -> None:
        check_shape("the inputs' bins", self.edges, (len(n_levels), MOST_EDGES))
        require(np.array_equal(self.of_categories, n_levels > 0), "bins are of the wrong kind")
        in_order = np.array_equal(np.sort(self.edges), self.edges, equal_nan=True)
        require(in_order, "the edges of bins are out of order")


def _edges(distinct: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Edges midway between values, where rounding cannot cross them. A common value gets a bin."""
    at = np.searchsorted(np.cumsum(mass), _TENTHS * mass.sum())
    after = np.union1d(at, at[mass[at] >= mass.sum() / 10] - 1)
    after = after[(after >= 0) & (after < len(distinct) - 1)]
    low = float(distinct[0])
    high = float(distinct[-1])
    margin = high / 100 - low / 100 + 1e-6 * max(-low, high) + 1e-300
    return np.array([low - margin, *(distinct[after] / 2 + distinct[after + 1] / 2), high + margin])


def index_terms(then: np.ndarray, now: np.ndarray, n_then: float, n_now: float) -> np.ndarray:
    """Each bin's part of the population stability index, from its shares of the two samples.

    An empty bin gets half a case, or the other side's share if that is less.
    """
    old = np.maximum(then, np.minimum(0.5 / n_then, now)).clip(1e-300)
    new = np.maximum(now, np.minimum(0.5 / n_now, then)).clip(1e-300)
    return (new - old) * np.log(new / old)


class TwoSamples:
    """Whether two samples share out their cases among the same bins alike, however sparse.

    If both come from one population, each bin's cases fall in the second sample as by tosses of one
    coin. That gives the index that chance would give, and a test of all the bins at once.

    `then` and `now` count independent cases in each bin, and are rounded.
    Categories have a bin only if `then` has the `fewest` cases of them. If that is given, the last
    bin is of all the others, and counts only towards the samples' sizes.
    """

    def __init__(self, then: np.ndarray, now: np.ndarray, fewest: int = 0) -> None:
        then = np.round(then)
        now = np.round(now)
        self.sizes = max(then.sum(), 1), max(now.sum(), 1)
        self.coin = self.sizes[1] / sum(self.sizes)
        used = np.append(then[:-1] >= fewest, False) if fewest else then + now > 0
        self.now = now[used]
        self.total = (then + now)[used]
        # The arrays below are (distinct total, value): what `now` could be, and how probably.
        totals, self.which, self.repeats = np.unique(
            self.total, return_inverse=True, return_counts=True
        )
        self.totals = totals[:, None]
        mean = self.totals * self.coin
        step = np.ceil(np.sqrt(mean * (1 - self.coin)) / _STEPS_A_DEVIATION)
        values = np.maximum(np.round(mean) - _REACH * step, 0) + step * np.arange(2 * _REACH + 1)
        self.values = np.minimum(values, self.totals - fewest)
        log_odds = np.log(self.sizes[1] / self.sizes[0])
        log_mass = values * log_odds - gammaln(values + 1) - gammaln(self.totals - self.values + 1)
        self.mass = softmax(np.where(values == self.values, log_mass, -np.inf), axis=1)

    def index(self) -> float:
        return float(self._index(self.now, self.total).sum())

    def chance_index(self) -> float:
        """The mean of the index, were both samples from one population."""
        return float(self.repeats @ self._mean(self._index(self.values, self.totals)))

    def p_value(self) -> float:
        """Chernoff's upper bound on the chance of so large a deviance.

        The coin lets the second sample's size vary, where in truth it is fixed. So the part of the
        deviance that goes with that size is taken out.
        """
        means = self._mean(self.values)
        gaps = self.values - means[:, None]
        deviance = self._deviance(self.values, self.totals)
        variance = max(self.repeats @ self._mean(gaps**2), 1e-12)
        slope = self.repeats @ self._mean(deviance * gaps) / variance
        found = self._deviance(self.now, self.total) - slope * (self.now - means[self.which])
        log_bounds = [
            self.repeats @ logsumexp(tilt * (deviance - slope * gaps), axis=1, b=self.mass)
            - tilt * found.sum()
            for tilt in _TILTS
        ]
        return float(np.exp(min(*log_bounds, 0)))

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return np.sum(self.mass * values, axis=1)

    def _index(self, now: np.ndarray, total: np.ndarray) -> np.ndarray:
        return index_terms((total - now) / self.sizes[0], now / self.sizes[1], *self.sizes)

    def _deviance(self, now: np.ndarray, total: np.ndarray) -> np.ndarray:
        expected = total * self.coin
        return 2 * (rel_entr(now, expected) + rel_entr(total - now, total - expected))


@dataclass(frozen=True)
class Profile:
    """The training cases' (input, bin) `shares`, and each level's mean probability, `predicted`.

    `lone` has the shares of categories that were seen once, and so says how often a fresh case has
    a new one (Good, 1953). `design` is how many of the `n_cases` are worth one independent case,
    for each input. That is 1 without groups.

    `category_counts` has each input's cases by category, or nothing if its bins tell them apart.
    `rate_variances` are those of the cases' `rates_of`. `predicted_left_out` is `predicted` as
    for fresh rows, of which a flexible model is less sure. Files of format 7 lack these three.
    """

    bins: Bins
    shares: np.ndarray
    lone: np.ndarray
    predicted: np.ndarray
    n_cases: float
    design: np.ndarray
    category_counts: tuple[np.ndarray, ...] | None = None
    rate_variances: np.ndarray | None = None
    predicted_left_out: np.ndarray | None = None

    @classmethod
    def of(cls, cases: Data, predicted: np.ndarray, n_cases: float) -> "Profile":
        bins = Bins.of(cases.x, cases.weight, cases.n_levels)
        total = cases.weight.sum()
        shares = bins.counts(cases.x, cases.weight) / total
        lone = np.zeros(shares.shape)
        design = np.ones(len(shares))
        for source in np.flatnonzero(cases.n_levels).tolist():
            codes = bins.codes(source, cases.x[:, source])
            lone[source] = np.bincount(codes, cases.weight * _is_lone(cases, source), N_BINS)
        if cases.group is not None:
            design[:] = [_design(cases, bins.codes(i, each)) for i, each in enumerate(cases.x.T)]
        return cls(bins, shares, lone / total, predicted, n_cases, design)

    def expecting(self, rare: np.ndarray, n_levels: np.ndarray) -> "Profile":
        """For inputs with a last, rare category, in which fresh cases have a `rare` share.

        New categories cannot be told from those, so drift takes both as new. Training has fewer
        of them, and the rest are counted against the other categories.
        """
        lone = self.lone.copy()
        for source in np.flatnonzero(rare):
            shares = self.shares[source, :NEW].copy()
            own = (n_levels[source] - 1) % NEW
            expected = rare[source] * shares.sum()
            in_own = min(shares[own], expected)
            shares[own] -= in_own
            lone[source, :NEW] = shares * (expected - in_own) / max(shares.sum(), 1e-300)
            lone[source, own] += in_own
        return replace(self, lone=lone)

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.bins.check(n_levels)
        check_array("the bins' shares", self.shares, (len(n_levels), N_BINS), 0, 1.001)
        check_array("the shares of lone categories", self.lone, self.shares.shape, 0, 1.001)
        check_array("the mean probabilities", self.predicted, (n_classes,), 0, 1.001)
        check_range("the number of cases", self.n_cases, POSITIVE)
        check_array("the design effects", self.design, (len(n_levels),), 1)
        if self.category_counts is not None:
            require(len(self.category_counts) == len(n_levels), "an input lacks its counts")
            for counts, size in zip(self.category_counts, n_levels * (n_levels > NEW), strict=True):
                check_array("the categories' counts", counts, (size,), 0)
        if self.rate_variances is not None:
            check_array("the rates' variances", self.rate_variances, (2 * n_classes,), 0, 1.001)
        if self.predicted_left_out is not None:
            check_array("the left-out means", self.predicted_left_out, (n_classes,), 0, 1.001)


def category_counts(cases: Data, n_cases: float) -> tuple[np.ndarray, ...]:
    """As in `Profile`, where the `cases` are worth `n_cases` in all."""
    weight = cases.weight * (n_cases / cases.weight.sum())
    return tuple(
        _tally(values, weight, size) if size > NEW else np.zeros(0)
        for values, size in zip(cases.x.T, cases.n_levels, strict=True)
    )


def rates_of(p: np.ndarray) -> np.ndarray:
    """Along the last axis: each level's probability, and then that of each level or a higher."""
    return np.concatenate([p, np.cumsum(p[..., ::-1], axis=-1)[..., ::-1]], axis=-1)


def _tally(codes: np.ndarray, weight: np.ndarray, size: int) -> np.ndarray:
    known = ~np.isnan(codes)
    return np.bincount(codes[known].astype(int), weight[known], size).astype(float)


def _is_lone(cases: Data, source: int) -> np.ndarray:
    """Which rows have a category that no other case, or no other group, has."""
    values = cases.x[:, source]
    codes = np.unique(values, return_inverse=True)[1]
    return (cases.holders(codes)[codes] <= 1) & ~np.isnan(values)


def _design(cases: Data, codes: np.ndarray) -> float:
    """An upper bound on how far the groups inflate the variance of any bin's share (Kish, 1965)."""
    assert cases.group is not None
    group = np.unique(cases.group, return_inverse=True)[1]
    total = cases.weight.sum()
    counts = np.bincount(group * N_BINS + codes, cases.weight, (group.max() + 1) * N_BINS)
    by_group = counts.reshape(-1, N_BINS)
    by_group = np.hstack([by_group, np.cumsum(by_group, axis=1)[:, :-1]])
    share = by_group.sum(axis=0) / total
    n_groups = effective_size(cases.weight, group)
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


class DriftCounts:
    """Adds up new rows, given in any number of parts, and sets them against a `Profile`.

    `rare_codes` has the code of the rare category, for each input that has one.
    """

    def __init__(self, profile: Profile, rare_codes: Mapping[int, int]) -> None:
        self.profile = profile
        self.rare_codes = rare_codes
        self.n_cases = 0.0
        self.counts = np.zeros(profile.shares.shape)
        self.predicted = np.zeros(len(profile.predicted))
        # The rates' squared distances from their means in training.
        self.squares = np.zeros(2 * len(profile.predicted))
        self.trained_counts = {
            source: counts
            for source, counts in enumerate(profile.category_counts or ())
            if counts.any()
        }
        self.category_counts = {
            source: np.zeros(len(counts)) for source, counts in self.trained_counts.items()
        }
        # Each input is asked three questions, and the predictions one.
        self.level = _LEVEL / (3 * len(self.counts) + 1)

    def add(self, x: np.ndarray, new: np.ndarray, p: np.ndarray, weight: np.ndarray) -> None:
        """`new` is each input's weight of new or rare categories, which `x` has as missing."""
        self.n_cases += float(weight.sum())
        self.counts += self.profile.bins.counts(x, weight)
        self.counts[:, MISSING] = np.maximum(self.counts[:, MISSING] - new, 0)
        self.counts[:, NEW] += new
        self.predicted += weight @ p
        self.squares += weight @ rates_of(p - self.profile.predicted) ** 2
        for source, counts in self.category_counts.items():
            counts += _tally(x[:, source], weight, len(counts))

    def of_input(self, source: int) -> Shift:
        profile = self.profile
        design = self.profile.design[source]
        then = profile.shares[source]
        now = self.counts[source] / self.n_cases
        lone = profile.lone[source].sum()
        gaps = then[MISSING]
        missing_moved = abs(now[MISSING] - gaps) >= _LEAST_CHANGE
        missing_moved = missing_moved and self._is_clear(gaps, now[MISSING], design)
        many_new = now[NEW] - lone >= _LEAST_CHANGE
        many_new = many_new and self._is_clear(lone, now[NEW], design, self._lone_error(source))
        if lone and not many_new:  # New categories as expected stand in for the lone ones.
            now += now[NEW] / lone * profile.lone[source]
            now[NEW] = 0
        ordered = not profile.bins.of_categories[source]
        psi, spread_moved = self._spread(then, now, ordered, design)
        if source in self.category_counts:
            net_index, moved = self._by_category(source, design)
            psi = max(psi, net_index)
            spread_moved = spread_moved or moved
        return Shift(psi, spread_moved, missing_moved, many_new)

    def of_predictions(self, ordered: bool) -> Shift:
        then = self.profile.predicted
        now = self.predicted / self.n_cases
        return Shift(*self._spread(then, now, ordered, self.profile.design.max()))

    def moved_rate(self, ordered: bool) -> int | None:
        """The place in `rates_of` of the predicted rate that has moved most clearly, if any has.

        A rate must lie beyond both what the training rows get and what they get when left out.
        Both sides are given the larger of their variances, which keeps the test safe where a few
        rows hold most of a rate.
        """
        profile = self.profile
        design = self.profile.design.max()
        usual = [p for p in (profile.predicted, profile.predicted_left_out) if p is not None]
        usual_rates = rates_of(np.array(usual)).clip(1e-12, 1 - 1e-12)
        now = rates_of(self.predicted / self.n_cases).clip(1e-12, 1 - 1e-12)
        then = now.clip(usual_rates.min(axis=0), usual_rates.max(axis=0))
        of_labels = then * (1 - then)
        trained = of_labels if profile.rate_variances is None else profile.rate_variances
        variance = np.max([trained, self.squares / self.n_cases, _LEAST_VARIANCE * of_labels], 0)
        of_then = (design - 1) / profile.n_cases + 1 / min(profile.n_cases, PREDICTED_ROWS)
        errors = np.abs(now - then) / np.sqrt(variance * (of_then + design / self.n_cases))
        n_levels = len(profile.predicted)
        # Of two labels, and of the ends of a scale, the other rates say the same as these.
        asked = np.arange(n_levels) if n_levels > 2 else np.array([np.argmax((now - then)[:2])])
        if ordered:
            asked = np.append(asked, np.arange(n_levels + 2, 2 * n_levels - 1))
        is_clear = errors[asked] > -ndtri(_RATES_LEVEL / 2 / len(asked))
        # Nothing in a file of format 7 says how much surer its model is of training rows.
        least = _LEAST_LOG_ODDS * (2 if profile.rate_variances is None else 1)
        moved = asked[is_clear & (np.abs(logit(now) - logit(then))[asked] >= least)]
        return int(moved[np.argmax(errors[moved])]) if len(moved) else None

    def category_shares(self, source: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Each category's share of the cases then and now, unless the profile lacks them."""
        then = self.profile.shares[source]
        now = self.counts[source] / self.n_cases
        if source in self.category_counts:
            trained = self.trained_counts[source]
            then = (1 - then[MISSING]) * trained / trained.sum()
            now = self.category_counts[source] / self.n_cases
        elif self.profile.category_counts is None:
            return None
        else:
            then = then[:NEW]
            now = now[:NEW]
        return then[: self.rare_codes.get(source)], now[: self.rare_codes.get(source)]

    def _fewest(self, source: int) -> int:
        """The fewest training cases that a listed category has."""
        return FEWEST_HOLDERS if source in self.rare_codes else 1

    def _lone_error(self, source: int) -> float:
        """How many times a share's variance the forecast of new categories has (Esty, 1983)."""
        if (counts := self.trained_counts.get(source)) is None:
            return 1.0
        lone = self.profile.lone[source].sum()
        design = self.profile.design[source]
        k = self._fewest(source)
        n_just_above = np.sum(np.round(counts / design) == k + 1)
        return 1 + k * (k + 1) * n_just_above * design / counts.sum() / max(
            lone * (1 - lone), _LEAST_CHANGE
        )

    def _by_category(self, source: int, design: float) -> tuple[float, bool]:
        """The index over single categories, net of chance, and whether it counts.

        Where cases come in groups, the categories share as many bins as the groups can fill.
        """
        then = self.trained_counts[source] / design
        now = self.category_counts[source] / design
        if not now.any():
            return 0.0, False
        new = self.counts[source, NEW] / design
        end = self.rare_codes.get(source, len(then))
        then, now, unlisted = then[:end], now[:end], then[end:].sum()
        if design > 1:
            new = max(new - unlisted * (now.sum() + new) / (then.sum() + unlisted), 0)
            n_bins = max(int(min(then.sum(), now.sum()) / _CLUMPS_A_BIN), 1)
            bins = np.arange(len(then)) % n_bins
            # Training overstates each category about equally, by what new ones take in all.
            now += new * (then > 0) / np.count_nonzero(then)
            samples = TwoSamples(np.bincount(bins, then), np.bincount(bins, now))
        else:
            samples = TwoSamples(
                np.append(then, unlisted), np.append(now, new), self._fewest(source)
            )
        net_index = samples.index() - samples.chance_index()
        return net_index, net_index >= _LEAST_INDEX and samples.p_value() < self.level

    def _spread(
        self, then: np.ndarray, now: np.ndarray, ordered: bool, design: float
    ) -> tuple[float, bool]:
        used = (then > 0) | (now > 0)
        sizes = (self.profile.n_cases, self.n_cases)
        then = then[used]
        now = now[used]
        psi = float(index_terms(then, now, *sizes).sum())
        if psi < _LEAST_INDEX:
            return psi, False
        chance = TwoSamples(then * sizes[0] / design, now * sizes[1] / design).chance_index()
        if ordered:  # A shift shows best in the shares below each edge.
            then, now = (np.append(each, np.cumsum(each)[1:-2]) for each in (then, now))
        return psi, psi - chance >= _LEAST_INDEX and self._is_clear(then, now, design)

    def _is_clear(
        self, before: np.ndarray, after: np.ndarray, design: float, doubt: float = 1.0
    ) -> bool:
        """Whether any share has moved, by Fisher's exact test with Bonferroni's correction.

        `doubt` multiplies the variance of the shares `before`.
        """
        size = int(np.clip(self.n_cases / design, 1, _MOST_TESTED))
        then, now = (np.clip(np.append(s, 1 - s), 0, 1)[:, None] for s in (before, after))
        k = np.arange(size + 1)
        n_then = min(self.profile.n_cases / design / doubt, 1e6)
        a = then * n_then + 1
        b = (1 - then) * n_then + 1e-9
        log_mass = betaln(k + a, size - k + b) - betaln(a, b) - betaln(k + 1, size - k + 1)
        tail = np.sum(np.exp(log_mass) / (size + 1) * (k > now * size - 1 + 1e-6), axis=1)
        return bool(tail.min() < self.level / len(tail))
