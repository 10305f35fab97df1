"""A stack on a large table: one held-out part scores the members, and a trial picks them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rung.core.data import Data, mean_and_error, subsample
from rung.core.model import Fit
from rung.core.posterior import mean_proba
from rung.inference.importance import Loo
from rung.models.stack.members import (
    USUAL_CREDIT,
    Member,
    MemberFit,
    MemberFits,
    cheapest_first,
    fit_in_turn,
    surest,
    uninterrupted,
)
from rung.models.stack.mixture import is_missed, mixing_weights, scores_of
from rung.runtime import deadline

_FEWEST_ROWS = 10_000
_FEWEST_GROUPS = 200
# A tenth is held out, or as little as holds so many rows, and so many without the commonest label.
_MOST_HELD = 0.1
_ENOUGH_HELD = (5000, 500)
_TRIAL_ROWS = 2500
_TRIAL_EFFORT = 0.03
_TRIAL_SHARE = 0.4
# A member goes on from the trial if its loss is this near to the best, or if it would be missed.
_NEAR = 0.02
_LEAST_PRIORITY = 0.1
_FITTING_SHARE = 0.85
# A member that can stop early gets this many times the rows that its pace in the trial allows.
_SLACK = 8


def is_large(data: Data) -> bool:
    enough_groups = data.group is None or len(np.unique(data.group)) >= _FEWEST_GROUPS
    return len(data.y) >= _FEWEST_ROWS and enough_groups


def held_part(rng: np.random.Generator, data: Data) -> np.ndarray:
    """The weight of each row that is held out. No class loses all its cases."""
    n_rows = len(data.y)
    sizes = np.array([n_rows, max(n_rows - np.bincount(data.y).max(), 1)])
    share = min(_MOST_HELD, np.max(_ENOUGH_HELD / sizes))
    unit = np.arange(n_rows) if data.group is None else data.group
    if data.group is None and not data.sampling:
        cases = np.ceil(data.weight)
        held = rng.binomial(cases.astype(np.int64), share) / cases * data.weight
    else:
        units = np.unique(unit)
        size = int(max(share * len(units), _MOST_HELD * _FEWEST_GROUPS))
        held = data.weight * np.isin(unit, rng.choice(units, size, replace=False))
    lost = np.bincount(data.y, data.weight - held)[data.y] <= 0
    return held * ~np.isin(unit, unit[lost])


@dataclass(frozen=True)
class _Timed(MemberFit):
    rows_a_second: float = 0.0


@dataclass(frozen=True)
class _Task:
    """`trial` is the member's fit there, whose pace says how many rows a deadline allows."""

    member: Member
    rng: np.random.Generator
    trial: MemberFit | None = None


@dataclass(frozen=True)
class _Split:
    kept: Data
    held: Data

    def fit_and_score(self, task: _Task) -> MemberFit:
        model = task.member.model
        start = deadline.CLOCK.now()
        n_rows = wanted = min(task.member.most_rows, len(self.kept.y))
        if isinstance(task.trial, _Timed):
            pace = task.trial.rows_a_second * (_SLACK if model.stops_early else _FITTING_SHARE)
            n_rows = min(wanted, pace * deadline.left())
            if n_rows < min(wanted, 1.5 * _TRIAL_ROWS):
                raise deadline.OutOfTime
        rows = subsample(task.rng, self.kept, int(n_rows))
        with deadline.share(_FITTING_SHARE):
            fit = uninterrupted(model.fit(task.rng, rows))
        y = self.held.y
        proba = mean_proba(fit.posterior, self.held.x, 1)
        log_score = np.log(np.maximum(proba[np.arange(len(y)), y], 1e-300))
        method = f"{len(y):,} held-out rows, after a fit to {len(rows.y):,}"
        loo = Loo(log_score, np.ones(len(y), dtype=bool), method, proba)
        pace = len(rows.y) / max(deadline.CLOCK.now() - start, 1e-6)
        plain = Fit(fit.posterior, fit.diagnostics)
        return _Timed(plain, loo, fewer_rows=n_rows < wanted, rows_a_second=pace)

    def loss(self, member: MemberFit) -> float:
        return mean_and_error(-member.loo.log_score, self.held.weight)[0]


def results_on_large_table(
    rng: np.random.Generator, data: Data, members: Mapping[str, Member], n_jobs: int | None
) -> MemberFits:
    held = held_part(np.random.default_rng(0), data)
    split = _Split(data.reweighted(data.weight - held), data.reweighted(held))
    rngs = {name: member.generators(rng) for name, member in members.items()}
    trials: dict[str, MemberFit] = {}
    if deadline.is_set() or any(member.on_trial for member in members.values()):
        small = {
            name: _Task(Member(member.model.quicker(_TRIAL_EFFORT), _TRIAL_ROWS), rngs[name][0])
            for name, member in members.items()
        }
        order = cheapest_first(small)
        with deadline.share(_TRIAL_SHARE):
            trials = fit_in_turn(
                split.fit_and_score, small, order, n_jobs, "Trying the members", surest(small)
            )
    promise = _promise(split, trials)
    # Nothing is known of a member whose trial ran out of time, so it does not go on.
    going_on = [name for name in members if name in promise or not members[name].on_trial]
    going_on = [name for name in going_on if name in trials or not deadline.is_set()]
    priorities = cheapest_first(going_on)
    if deadline.is_set():
        best_first = sorted(priorities, key=lambda name: -promise.get(name, 0))
        priorities = {name: max(promise.get(name, 0), _LEAST_PRIORITY) for name in best_first}
    tasks = {name: _Task(members[name], rngs[name][1], trials.get(name)) for name in going_on}
    found = trials | fit_in_turn(
        split.fit_and_score, tasks, priorities, n_jobs, "Fitting the members"
    )
    for name in going_on if deadline.is_set() else ():
        final, trial = found[name], trials[name]
        if final is trial or (final.cut_short and split.loss(trial) < split.loss(final)):
            found[name] = replace(trial, fewer_rows=True)
    return MemberFits.of(members, found, split.held, trials.keys() - going_on)


def _promise(split: _Split, trials: Mapping[str, MemberFit]) -> dict[str, float]:
    """The weights in the trial of the members that are worth fitting to more rows."""
    if not trials:
        return {}
    log_scores = scores_of(trials)
    weight = split.held.weight
    losses = -weight @ log_scores
    shares = mixing_weights(log_scores, weight, USUAL_CREDIT)
    return {
        name: float(shares[i])
        for i, name in enumerate(trials)
        if losses[i] <= (1 + _NEAR) * losses.min() or is_missed(log_scores, weight, i)
    }
