"""Whether a model is better than the baseline, which ignores the inputs, and in which periods."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.metrics import roc_auc_score

from rung.analysis.cross_validation import latest
from rung.analysis.evaluation import Evaluation
from rung.core.data import mean_and_error, weighted_quantiles
from rung.core.scoring import Predictions
from rung.errors import listed
from rung.report.parts import TOO_FEW, Finding, PageTable, in_a_row
from rung.tables.labels import Labels
from rung.tables.periods import Periods

# --------------------------------------------------------------------------------------------------
# How much lower a model's log loss is than that of the baseline, which ignores the inputs.

_FEWEST_CASES = 30
_FEWEST_GROUPS = 5
# Of cases that do not have the commonest label.
_FEWEST_OTHERS = 5
_CONFIDENCE = 0.975
# A smaller share of the baseline's log loss is no gain or loss, however surely it is measured.
_NEGLIGIBLE = 0.005


class Gain(NamedTuple):
    """A `mean` gain on the `baseline` log loss. By a t test, chance could give up to `margin`."""

    mean: float
    error: float
    margin: float
    baseline: float

    @classmethod
    def of(cls, evaluation: Evaluation) -> "Gain":
        cases, (ours, base) = evaluation.cases, evaluation.log_losses
        mean, error = mean_and_error(base - ours, cases.weight, cases.group)
        freedom = cases.n_independent - 1
        margin = stdtrit(freedom, _CONFIDENCE) * error if freedom > 0.1 else np.inf
        return cls(mean, error, float(margin), float(np.average(base, weights=cases.weight)))

    @property
    def share(self) -> float:
        return self.mean / self.baseline

    @property
    def better(self) -> bool:
        return self.mean > self.margin and self.share > _NEGLIGIBLE

    @property
    def worse(self) -> bool:
        return -self.mean > self.margin and -self.share > _NEGLIGIBLE

    @property
    def words(self) -> str:
        if not self.better:
            return "Worse" if self.worse else "Not clearly better"
        share = self.share
        return "Much better" if share > 0.3 else "Better" if share > 0.1 else "A little better"

    @property
    def figure(self) -> str:
        """The log loss against the baseline's, as in "12% lower"."""
        size = abs(self.share)
        return f"{size:.{int(size < 0.1)}%} {'lower' if self.mean > 0 else 'higher'}"


def lack(cases: Predictions) -> str:
    """What a verdict needs and these cases do not have."""
    if cases.n_effective < _FEWEST_CASES - 1e-6:
        equal = ", counted as if of equal weight" if cases.sampling else ""
        return f"{_FEWEST_CASES} held-out cases{equal}"
    if cases.n_independent < _FEWEST_GROUPS - 0.5:
        return f"{_FEWEST_GROUPS} held-out groups of like size"
    others = cases.y != np.bincount(cases.y, cases.weight).argmax()
    if not others.any() or cases.take(others).n_effective < _FEWEST_OTHERS - 1e-6:
        return f"{_FEWEST_OTHERS} held-out cases that do not have the commonest label"
    return ""


# --------------------------------------------------------------------------------------------------
# How a model did in each period, and whether it failed in some.
# A failure is a run of periods in which the gain on the baseline is under half of that in the
# others, by more than chance can explain. Every run is a candidate, so the test allows for their
# number. Runs that reach the last time matter most, and get the most of that allowance.

# The chances of a false alarm, in runs that reach the last time and in the others.
_LATE_ALARMS = 0.03
_OTHER_ALARMS = 0.015
_FEWEST_IN_RUN = 20
_MOST_KEPT = 0.5
_MOST_FAILURES = 3
# Later cases show a recovery if they gain, and by so many standard errors more than a failure.
_RECOVERY = 2.0


class Failure(NamedTuple):
    """`rows` marks its cases, and `usual` is the gain outside all failures."""

    name: str
    rows: np.ndarray
    gain: Gain
    usual: Gain
    is_late: bool


def failed_periods(evaluation: Evaluation) -> list[Failure]:
    """In the order of time. One that is not late must also be no better than the baseline."""
    periods = evaluation.periods
    if periods is None:
        return []
    end = int(periods.edges[-1])
    runs = _failed_runs(evaluation, periods)
    sound = ~np.any([periods.within(*run) for run in runs], axis=0)
    found = []
    for start, stop in _joined(runs):
        rows = periods.within(start, stop)
        gain = Gain.of(evaluation.take(rows))
        # The first refits have few rows to learn from, so that they gain little is no failure.
        learning = start == 0 and evaluation.new is None and not gain.worse
        if stop == end or not (gain.better or learning):
            usual = Gain.of(evaluation.take(sound))
            found.append(Failure(periods.name(start, stop), rows, gain, usual, stop == end))
    return found


def period_table(evaluation: Evaluation) -> Iterator[PageTable]:
    """Nothing unless the cases have times."""
    if (periods := evaluation.periods) is None:
        return
    rows = []
    failed = failed_periods(evaluation)
    for span in periods.spans:
        part = evaluation.take(inside := periods.within(*span))
        gain = Gain.of(part)
        has_failed = any(failure.rows[inside].all() for failure in failed)
        judged = not lack(part.cases) or (has_failed and gain.worse)
        rows.append(
            {
                "Period": periods.name(*span),
                "Cases": f"{part.cases.n_cases:,.0f}",
                "Log loss": f"{gain.baseline - gain.mean:.3f}",
                "Baseline's": f"{gain.baseline:.3f}",
                "Gain": f"{gain.mean:+.3f}" + f" ± {gain.error:.3f}" * judged,
                "Against the baseline": gain.words.lower() if judged else "too few cases to tell",
            }
        )
    note = (
        "The gain is how much lower the model's log loss is, with its standard error. Here each "
        "period is judged by itself; the verdict allows for how many there are."
    )
    yield PageTable("By period", pd.DataFrame(rows), note)


def _failed_runs(evaluation: Evaluation, periods: Periods) -> list[tuple[int, int]]:
    """They leave some cases out. The latest cases fail too if they alone are clearly worse."""
    end = int(periods.edges[-1])
    sound = np.ones(len(periods.moment), dtype=bool)
    runs: list[tuple[int, int]] = []
    while len(runs) < _MOST_FAILURES and (run := _clearest_run(evaluation, periods, sound)):
        start, stop = run
        earlier = periods.within(0, start)
        later = periods.within(stop, end)
        may_last = sound[earlier].any() and later.any() and sound[later].all()
        if may_last and not _recovered(evaluation, periods.within(start, stop), later):
            stop = end
        sound &= ~periods.within(start, stop)
        runs.append((start, stop))
    last = periods.within(*(span := latest(evaluation.cases, periods)))
    if sound[last].all() and (sound & ~last).any():
        now, before = (Gain.of(evaluation.take(rows)) for rows in (last, sound & ~last))
        runs += [span] if now.worse and before.better else []
    return runs


def _clearest_run(
    evaluation: Evaluation, periods: Periods, sound: np.ndarray
) -> tuple[int, int] | None:
    """The run of `sound` cases whose fall in gain is clearest, if any is clear."""
    late, others = _runs(periods)
    found = []
    for runs, alarms in ((late, _LATE_ALARMS), (others, _OTHER_ALARMS)):
        if (run := _steepest(evaluation, periods, sound, runs)) is not None:
            inside = periods.within(*run)
            fall = _fall(evaluation, inside, sound & ~inside)
            freedom = max(evaluation.cases.take(sound).n_independent - 2, 1)
            if fall > stdtrit(freedom, 1 - alarms / len(runs)):
                found.append(run)
    return _steepest(evaluation, periods, sound, found)


def _runs(periods: Periods) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Those that reach the last time, with the last period's last half and quarter, and others."""
    *starts, end = periods.edges.tolist()
    last = end - starts[-1]
    late = sorted({*starts, end - last // 2, end - last // 4} - {0, end})
    return [(start, end) for start in late], list(combinations(starts, 2))


def _steepest(
    evaluation: Evaluation, periods: Periods, sound: np.ndarray, runs: list[tuple[int, int]]
) -> tuple[int, int] | None:
    """Of the `runs` that lose most of the gain, that whose fall is largest for its size."""
    cases, (ours, base) = evaluation.cases, evaluation.log_losses
    counts = np.ones(len(ours)) if cases.sampling else cases.weight
    parts = [counts, cases.weight, cases.weight * (base - ours), cases.weight * base]
    # (figure, moment): the totals before each moment.
    totals = np.cumsum([np.bincount(periods.moment + 1, sound * part) for part in parts], axis=1)
    taken = np.cumsum(np.bincount(periods.moment + 1, ~sound))
    steepness = {}
    for start, stop in runs:
        inside = totals[:, stop] - totals[:, start]
        n_cases, weight, gain, baseline = np.transpose([inside, totals[:, -1] - inside])
        if taken[stop] == taken[start] and n_cases.min() >= _FEWEST_IN_RUN:
            own, usual = gain / baseline
            if own < min(usual, _MOST_KEPT * usual):
                steepness[start, stop] = np.diff(gain / weight)[0] / np.sqrt(np.sum(1 / weight))
    return max(steepness, key=steepness.__getitem__, default=None)


def _fall(evaluation: Evaluation, inside: np.ndarray, outside: np.ndarray) -> float:
    """By how many standard errors the gain `inside` is below that `outside`.

    A few cases can seem steadier than they are, so the smaller set is taken to vary at least as
    much as the larger does.
    """
    parts = [evaluation.take(rows) for rows in (inside, outside)]
    gains = [Gain.of(part) for part in parts]
    sizes = np.array([part.cases.n_independent for part in parts])
    variances = np.array([gain.error**2 for gain in gains])
    variances = np.maximum(variances, variances[sizes.argmax()] * sizes.max() / sizes)
    return float((gains[1].mean - gains[0].mean) / max(np.sqrt(variances.sum()), 1e-12))


def _recovered(evaluation: Evaluation, failure: np.ndarray, later: np.ndarray) -> bool:
    return (
        Gain.of(evaluation.take(later)).mean > 0 and _fall(evaluation, failure, later) > _RECOVERY
    )


def _joined(runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """In order, with those that touch as one."""
    starts, stops = {start for start, _ in runs}, {stop for _, stop in runs}
    return list(zip(sorted(starts - stops), sorted(stops - starts), strict=True))


# --------------------------------------------------------------------------------------------------
# The answer to "How good is it?".

_QUESTION = "How good is it?"
_MANY_RANKS = 5


def quality(evaluation: Evaluation, labels: Labels, failures: Sequence[Failure] = ()) -> Finding:
    """Rests on a t test of the gain in log loss, by cases or by groups.

    A late one of the `failures` decides the answer, and any other is named in it.
    """
    cases = evaluation.cases
    source = f"This was measured on {evaluation.source}."
    if needed := lack(cases):
        return Finding(_QUESTION, TOO_FEW, f"A verdict needs {needed}. {source}", None)
    gain = Gain.of(evaluation)
    loss = (
        f"The penalty on its probabilities (log loss) is {gain.figure} than that of the baseline, "
        "which ignores the inputs"
    )
    loss += ", a gap that chance could give" if abs(gain.mean) <= gain.margin else ""
    if len(labels.values) == 2:
        detail = f"{_ranking(cases, labels)} {loss}."
    else:
        detail = f"{loss}. {_hits(evaluation, labels, gain.better)}"
    if not failures:
        answer = f"{gain.words} than the baseline."
        return Finding(_QUESTION, answer, f"{detail} {_of_late(evaluation)}{source}", gain.better)
    last = failures[-1]
    names = in_a_row([failure.name for failure in failures])
    falls = in_a_row([f"{failure.gain.figure} in {failure.name}" for failure in failures])
    detail = (
        f"Against the baseline's, its log loss is {falls}, and {last.usual.figure} at other times: "
        f"a fall that chance cannot explain. Over all periods together: {detail} {source}"
    )
    if last.is_late:
        answer = f"{last.gain.words} than the baseline in the latest period, {last.name}"
        answer += ", but much weaker than before." if last.gain.better else "."
        return Finding(_QUESTION, answer, detail, None if last.gain.better else False)
    if not last.usual.better:
        return Finding(
            _QUESTION, f"{gain.words} than the baseline, and worst in {names}.", detail, False
        )
    return Finding(
        _QUESTION, f"{last.usual.words} than the baseline, except in {names}.", detail, None
    )


def _of_late(evaluation: Evaluation) -> str:
    """A sentence on the latest cases, if there are earlier ones."""
    if evaluation.periods is None:
        return ""
    span = latest(evaluation.cases, evaluation.periods)
    name, rows = evaluation.periods.name(*span), evaluation.periods.within(*span)
    if rows.all():
        return ""
    return (
        f"In the latest period, {name}, its log loss is {Gain.of(evaluation.take(rows)).figure}. "
    )


def _ranking(cases: Predictions, labels: Labels) -> str:
    """The AUC, and the lift for the rarer of two labels."""
    rare = 1 - int(np.bincount(cases.y, cases.weight).argmax())
    said = cases.proba[:, rare]
    happened = cases.y == rare
    weight = cases.weight
    auc = roc_auc_score(happened, said, sample_weight=weight)
    edge = weighted_quantiles(said, weight, np.array([0.9]))[0]
    above = said > edge
    tied = said == edge
    tenth = weight.sum() / 10
    # Cases that tie at the edge share what is left of the tenth.
    top = weight * (above + tied * (tenth - weight[above].sum()) / weight[tied].sum())
    rate = top @ happened / tenth
    overall = np.average(happened, weights=weight)
    return (
        f"Its AUC is {auc:.2f}, where guessing gives 0.50 and a perfect ranking 1. In the tenth of "
        f"cases that it rates likeliest to be {listed([labels.values[rare]])}, {rate:.1%} are, "
        f"against {overall:.1%} of all: a lift of {rate / overall:.1f}."
    )


def _hits(evaluation: Evaluation, labels: Labels, better: bool) -> str:
    """How often the most probable label is right, in words that agree with the verdict."""
    misses = [np.abs(c.proba.argmax(axis=1) - c.y) for c in (evaluation.cases, evaluation.baseline)]
    right, guessed = (np.average(each == 0, weights=evaluation.cases.weight) for each in misses)
    words = f"Its most probable label is right {right:.0%} of the time"
    if labels.ordered and len(labels.values) >= _MANY_RANKS:
        near = np.average(misses[0] <= 1, weights=evaluation.cases.weight)
        words += f", and within one rank {near:.0%} of the time"
    if better == (round(right, 2) > round(guessed, 2)):
        return f"{words}. Always saying the commonest label is right {guessed:.0%} of the time."
    if better:
        return f"{words}. Its gain is in the probabilities, and not in picking one label."
    return f"{words}, but the verdict rests on the probabilities."
