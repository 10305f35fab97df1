"""How a model did in each period, and whether it failed in some.

A spell is a run of periods in which the model's gain on the baseline is under half of that in the
others, by more than chance can explain. Every run is a candidate, so the test allows for their
number. Runs that reach the last time matter most, and get the most of that allowance.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from rung.analysis.cross_validation import latest
from rung.report.evidence import Evidence
from rung.report.gain import Gain, lack
from rung.report.tables import PageTable
from rung.tables.periods import Periods

# The chances of a false alarm, in runs that reach the last time and in the others.
_LATE_ALARMS = 0.03
_OTHER_ALARMS = 0.015
_FEWEST_CASES = 20
_MOST_KEPT = 0.5
_MOST_SPELLS = 3
# Later cases show a recovery if they gain, and by so many standard errors more than a spell.
_RECOVERY = 2.0


class Spell(NamedTuple):
    """`rows` marks its cases, and `usual` is the gain outside all spells."""

    name: str
    rows: np.ndarray
    gain: Gain
    usual: Gain
    is_late: bool


def spells(evidence: Evidence) -> list[Spell]:
    """In the order of time. One that is not late must also be no better than the baseline."""
    periods = evidence.periods
    if periods is None:
        return []
    end = int(periods.edges[-1])
    runs = _failed_runs(evidence, periods)
    sound = ~np.any([periods.within(*run) for run in runs], axis=0)
    found = []
    for start, stop in _joined(runs):
        rows = periods.within(start, stop)
        gain = Gain.of(evidence.take(rows))
        # The first refits have few rows to learn from, so that they gain little is no failure.
        learning = start == 0 and evidence.new is None and not gain.worse
        if stop == end or not (gain.better or learning):
            usual = Gain.of(evidence.take(sound))
            found.append(Spell(periods.name(start, stop), rows, gain, usual, stop == end))
    return found


def period_table(evidence: Evidence) -> Iterator[PageTable]:
    """Nothing unless the cases have times."""
    if (periods := evidence.periods) is None:
        return
    rows = []
    failed = spells(evidence)
    for span in periods.spans:
        part = evidence.take(inside := periods.within(*span))
        gain = Gain.of(part)
        in_spell = any(spell.rows[inside].all() for spell in failed)
        judged = not lack(part.cases) or (in_spell and gain.worse)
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


def _failed_runs(evidence: Evidence, periods: Periods) -> list[tuple[int, int]]:
    """They leave some cases out. The latest cases fail too if they alone are clearly worse."""
    end = int(periods.edges[-1])
    sound = np.ones(len(periods.moment), dtype=bool)
    runs: list[tuple[int, int]] = []
    while len(runs) < _MOST_SPELLS and (run := _clearest_run(evidence, periods, sound)):
        start, stop = run
        earlier = periods.within(0, start)
        later = periods.within(stop, end)
        may_last = sound[earlier].any() and later.any() and sound[later].all()
        if may_last and not _recovered(evidence, periods.within(start, stop), later):
            stop = end
        sound &= ~periods.within(start, stop)
        runs.append((start, stop))
    last = periods.within(*(span := latest(evidence.cases, periods)))
    if sound[last].all() and (sound & ~last).any():
        now, before = (Gain.of(evidence.take(rows)) for rows in (last, sound & ~last))
        runs += [span] if now.worse and before.better else []
    return runs


def _clearest_run(
    evidence: Evidence, periods: Periods, sound: np.ndarray
) -> tuple[int, int] | None:
    """The run of `sound` cases whose fall in gain is clearest, if any is clear."""
    late, others = _runs(periods)
    found = []
    for runs, alarms in ((late, _LATE_ALARMS), (others, _OTHER_ALARMS)):
        if (run := _steepest(evidence, periods, sound, runs)) is not None:
            inside = periods.within(*run)
            fall = _fall(evidence, inside, sound & ~inside)
            freedom = max(evidence.cases.take(sound).n_independent - 2, 1)
            if fall > stdtrit(freedom, 1 - alarms / len(runs)):
                found.append(run)
    return _steepest(evidence, periods, sound, found)


def _runs(periods: Periods) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Those that reach the last time, with the last period's last half and quarter, and others."""
    *starts, end = periods.edges.tolist()
    last = end - starts[-1]
    late = sorted({*starts, end - last // 2, end - last // 4} - {0, end})
    return [(start, end) for start in late], list(combinations(starts, 2))


def _steepest(
    evidence: Evidence, periods: Periods, sound: np.ndarray, runs: list[tuple[int, int]]
) -> tuple[int, int] | None:
    """Of the `runs` that lose most of the gain, that whose fall is largest for its size."""
    cases, (ours, base) = evidence.cases, evidence.log_losses
    counts = np.ones(len(ours)) if cases.sampling else cases.weight
    parts = [counts, cases.weight, cases.weight * (base - ours), cases.weight * base]
    # (figure, moment): the totals before each moment.
    totals = np.cumsum([np.bincount(periods.moment + 1, sound * part) for part in parts], axis=1)
    taken = np.cumsum(np.bincount(periods.moment + 1, ~sound))
    heights = {}
    for start, stop in runs:
        inside = totals[:, stop] - totals[:, start]
        n_cases, weight, gain, baseline = np.transpose([inside, totals[:, -1] - inside])
        if taken[stop] == taken[start] and n_cases.min() >= _FEWEST_CASES:
            own, usual = gain / baseline
            if own < min(usual, _MOST_KEPT * usual):
                heights[start, stop] = np.diff(gain / weight)[0] / np.sqrt(np.sum(1 / weight))
    return max(heights, key=heights.__getitem__, default=None)


def _fall(evidence: Evidence, inside: np.ndarray, outside: np.ndarray) -> float:
    """By how many standard errors the gain `inside` is below that `outside`.

    A few cases can seem steadier than they are, so the smaller set is taken to vary at least as
    much as the larger does.
    """
    parts = [evidence.take(rows) for rows in (inside, outside)]
    gains = [Gain.of(part) for part in parts]
    sizes = np.array([part.cases.n_independent for part in parts])
    variances = np.array([gain.error**2 for gain in gains])
    variances = np.maximum(variances, variances[sizes.argmax()] * sizes.max() / sizes)
    return float((gains[1].mean - gains[0].mean) / max(np.sqrt(variances.sum()), 1e-12))


def _recovered(evidence: Evidence, spell: np.ndarray, later: np.ndarray) -> bool:
    return Gain.of(evidence.take(later)).mean > 0 and _fall(evidence, spell, later) > _RECOVERY


def _joined(runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """In order, with those that touch as one."""
    starts, stops = {start for start, _ in runs}, {stop for _, stop in runs}
    return list(zip(sorted(starts - stops), sorted(stops - starts), strict=True))
