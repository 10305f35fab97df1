"""Whether probabilities come true as often as they say.

Each event's cases are put in four bins by its probability. Its error is the mean gap, over the
bins, between how often it was expected and how often it came. "Yes" needs an upper bound on every
event's error to be small. "Not well" needs a gap that chance cannot explain. An event of few
cases is set aside, unless it is off by many.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from rung.core.data import mean_and_error, weighted_quantiles
from rung.core.scoring import Predictions
from rung.errors import listed
from rung.report.parts import TOO_FEW, Finding, in_a_row
from rung.tables.labels import Labels

_QUESTION = "Are its probabilities calibrated?"
# The error allowed is the lesser of so much probability, and such a share of a rare event's rate.
_MOST_ERROR = 0.05
_MOST_SHARE = 0.4
_CONFIDENCE = 0.95
_FALSE_ALARMS = 0.05
# An event is set aside if fewer cases than this had it, and fewer were expected to.
_FEWEST_CASES = 30
# It still counts if it is clearly off by so many cases.
_FEWEST_MISPLACED = 10
# A yes cannot leave more than this share of the cases unchecked.
_MOST_ASIDE = 0.1
_N_BINS = 4
# The runs of bins in which a gap is looked for: all, each half, and each alone.
_RUNS = ((0, 3), (0, 1), (2, 3), (0, 0), (1, 1), (2, 2), (3, 3))


class _Gap(NamedTuple):
    """An event's rates among some cases, to which it was given probabilities within `span`."""

    weight: float
    n_cases: float
    span: tuple[float, float]
    expected: float
    observed: float
    error: float
    freedom: float

    @property
    def size(self) -> float:
        return abs(self.observed - self.expected)

    @property
    def chance(self) -> float:
        """Of so large a gap, if the probabilities are right."""
        return float(2 * stdtr(self.freedom, -self.size / self.error))


class _Event(NamedTuple):
    """`gaps` has all the cases first. `bound` is above the true error 19 times in 20."""

    name: str
    gaps: list[_Gap]
    bound: float
    allowed: float
    has_enough: bool


def calibration(cases: Predictions, labels: Labels) -> Finding:
    events = [_examined(cases, *event) for event in _events(cases, labels)]
    doubtful = [event for event in events if event.bound > event.allowed]
    limit = _FALSE_ALARMS / sum(len(event.gaps) for event in events)
    off = [
        (event, gap)
        for event in doubtful
        for gap in event.gaps
        if gap.chance < limit and (event.has_enough or gap.size * gap.n_cases >= _FEWEST_MISPLACED)
    ]
    if off:
        # The gap that misplaces most cases, and that of all cases unless another is much larger.
        event, gap = max(
            off, key=lambda o: o[1].weight * o[1].size / o[0].allowed * (1 + (o[1] is o[0].gaps[0]))
        )
        return Finding(_QUESTION, "Not well.", _what_is_off(event, gap, cases.sampling), False)
    judged = [event for event in events if event.has_enough]
    aside = [event for event in events[: len(labels.values)] if not event.has_enough]
    # Ordered labels that are set aside are still checked, within "this rank or higher".
    by_ranks = any(event.has_enough for event in events[len(labels.values) :])
    unchecked = 0 if by_ranks else sum(event.gaps[0].observed for event in aside)
    if not judged or unchecked > _MOST_ASIDE:
        detail = (
            f"A verdict needs more cases of {_named(aside)}: about {_FEWEST_CASES} at the least."
        )
        return Finding(_QUESTION, TOO_FEW, detail, None)
    apart = f" Too few cases have {_named(aside)} for a check." if aside else ""
    worst = max(judged, key=lambda event: event.bound / event.allowed)
    counts = _counts(worst.gaps[0], cases.sampling)
    if worst.bound <= worst.allowed:
        detail = (
            f"Each {'checked ' * bool(aside)}label's probability is within "
            f"{_points(max(event.bound for event in judged))} of how often it comes true, on "
            f"average and with 95% confidence. In all, {worst.name} {counts}.{apart}"
        )
        return Finding(_QUESTION, "Yes.", detail, True)
    detail = (
        f"Nothing is clearly off, but the probability of {worst.name} could be wrong by "
        f"{_points(worst.bound)} on average, in either direction, and a yes needs at most "
        f"{_points(worst.allowed)}. In all, it {counts}.{apart}"
    )
    return Finding(_QUESTION, TOO_FEW, detail, None)


def _named(events: list[_Event]) -> str:
    return in_a_row([event.name for event in events])


def label_counts(cases: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Each label's observed and expected numbers of cases. Sampling weights average 1 in them."""
    weight = cases.weight * (cases.n_cases / cases.weight.sum())
    return np.bincount(cases.y, weight, cases.proba.shape[1]), weight @ cases.proba


def _events(cases: Predictions, labels: Labels) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each one's name, probabilities and outcomes. The labels come first."""
    codes = range(len(labels.values))
    if len(codes) == 2:  # One label's gaps are the other's.
        codes = range(rare := int(np.argmin(cases.weight @ cases.proba)), rare + 1)
    for code in codes:
        yield listed([labels.values[code]]), cases.proba[:, code], cases.y == code
    # Small errors in neighbouring ranks can add up to a large one.
    for code in range(2, len(labels.values) - 1) if labels.ordered else ():
        said = cases.proba[:, code:].sum(axis=1)
        yield f"{listed([labels.values[code]])} or higher", said, cases.y >= code


def _examined(cases: Predictions, name: str, said: np.ndarray, happened: np.ndarray) -> _Event:
    said = np.clip(said, 0, 1)
    binary = Predictions(happened, cases.weight, said, cases.group, cases.sampling)
    # Bins of equal variance put a rare event's few cases in all of them, and not just in the last.
    shares = np.arange(1, _N_BINS) / _N_BINS
    edges = weighted_quantiles(said, cases.weight * (said * (1 - said) + 1e-4), shares)
    bins = np.searchsorted(edges, said)
    used = np.unique(bins)
    gaps: dict[tuple[int, ...], _Gap] = {}
    for first, last in _RUNS:
        run = tuple(used[(first <= used) & (used <= last)].tolist())
        if run and run not in gaps:
            gaps[run] = _gap(binary.take((first <= bins) & (bins <= last)))
    whole = gaps[tuple(used.tolist())]
    alone = [gaps[each,] for each in used.tolist()]
    mean_gap = sum(gap.weight * gap.size for gap in alone) / whole.weight
    by_bins = np.linalg.norm([gap.weight * gap.error for gap in alone]) / whole.weight
    bound = mean_gap + stdtrit(whole.freedom, _CONFIDENCE) * max(whole.error, by_bins)
    # A very sure model shows no variance until it misses, and 3 misses in n can go unseen.
    bound = max(bound, 3 / cases.worth(happened))
    rate = max(min(whole.expected, 1 - whole.expected), 1e-12)
    allowed = min(_MOST_ERROR, _MOST_SHARE * rate)
    n_cases = max(rate, min(whole.observed, 1 - whole.observed)) * cases.n_cases
    return _Event(name, list(gaps.values()), min(bound, 1.0), allowed, n_cases >= _FEWEST_CASES)


def _gap(cases: Predictions) -> _Gap:
    """`cases` has one event: whether it came, and its probability.

    The standard error is the larger of what the probabilities imply and what the outcomes show.
    """
    said = cases.proba
    weight = cases.weight
    total = cases.weight.sum()
    difference, shown = mean_and_error(cases.y - said, weight, cases.group)
    implied = np.sqrt((weight**2 if cases.sampling else weight) @ (said * (1 - said))) / total
    expected = weight @ said / total
    freedom = max(cases.n_independent - 1, 0.5)
    span = (said.min(), said.max())
    error = max(shown, implied, 1e-12)
    return _Gap(total, cases.n_cases, span, expected, abs(expected + difference), error, freedom)


def _what_is_off(event: _Event, gap: _Gap, sampling: bool) -> str:
    where = ""
    if gap is not event.gaps[0]:
        where = " where it gives it {:.1%} to {:.1%}".format(*gap.span)
    direction = "low" if gap.observed > gap.expected else "high"
    return (
        f"Its probability of {event.name} is too {direction}{where}: that {_counts(gap, sampling)}."
    )


def _counts(gap: _Gap, sampling: bool) -> str:
    observed, expected = gap.observed * gap.n_cases, gap.expected * gap.n_cases
    return (
        f"came true in {observed:,.0f} of {gap.n_cases:,.0f} {'weighted ' * sampling}cases, where "
        f"{expected:,.{int(expected < 10)}f} were expected"
    )


def _points(probability: float) -> str:
    digits = np.format_float_positional(100 * probability, 2, fractional=False, trim="-")
    return f"{digits} point{'s' * (digits != '1')}"
