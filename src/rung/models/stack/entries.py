"""Fitting and scoring a stack's members side by side, in the time there is."""

from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rung.core.data import Data
from rung.core.model import Fit, Model
from rung.inference.importance import Loo
from rung.runtime import cluster, deadline, parallel
from rung.validation.held_out import REFIT_EFFORT, checked_loo

# Of a member's time, the rest is for its left-out scores.
_FITTING_SHARE = 0.65


@dataclass(frozen=True)
class MemberFit:
    """A member's fit and left-out scores, and what a budget cost it."""

    fit: Fit
    loo: Loo
    cut_short: bool = False
    fewer_rows: bool = False


@dataclass(frozen=True)
class MemberFits:
    """The entries' scores are of the rows of `scored`.

    Those that were `dropped` after a trial get no weight. Those `left_out` did not finish in time.
    """

    entries: Mapping[str, MemberFit]
    scored: Data
    left_out: list[str]
    dropped: Collection[str] = ()

    @classmethod
    def of(
        cls,
        names: Collection[str],
        found: Mapping[str, MemberFit],
        scored: Data,
        dropped: Collection[str] = (),
    ) -> "MemberFits":
        entries = {name: found[name] for name in names if name in found}
        return cls(entries, scored, [name for name in names if name not in found], dropped)


def fit_member(member: Model, rng: np.random.Generator, data: Data) -> Fit:
    fit = member.fit(rng, data)
    if fit.diagnostics.interrupted:
        raise KeyboardInterrupt
    return fit


def scored_on_every_row(data: Data, member: Model, rng: np.random.Generator) -> MemberFit:
    with deadline.share(_FITTING_SHARE):
        fit = fit_member(member, rng, data)
    loo = checked_loo(rng, data, fit, member.quicker(REFIT_EFFORT))
    return MemberFit(Fit(fit.posterior, fit.diagnostics), loo)


def fit_in_turn(
    work: Callable[[parallel.Item], MemberFit],
    tasks: Mapping[str, parallel.Item],
    priorities: Mapping[str, float],
    n_jobs: int | None,
    title: str,
    needed: str | None = None,
) -> dict[str, MemberFit]:
    """The entries that finish. Under a deadline they start in the order of `priorities`.

    Each may then take its claim's share of the time left, and at least half. Without a deadline
    they start in reverse, so that the slow ones come first and the threads finish together.
    The `needed` one is never given up: it stops early if it can, and otherwise overruns.
    """
    names = list(priorities)
    threads = parallel.n_threads(n_jobs)
    if not deadline.is_set():
        entries = cluster.spread(work, [tasks[name] for name in names[::-1]], n_jobs, title)
        return dict(zip(names, entries[::-1], strict=True))
    turns = []
    for place, name in enumerate(names):
        waiting = sum(priorities[later] for later in names[place + threads :]) / threads
        share = max(priorities[name] / (priorities[name] + waiting), 0.5)
        turns.append((tasks[name], share, name == needed))
    found = parallel.each(partial(_in_time, work), turns, n_jobs, title)
    return {name: entry for name, entry in zip(names, found, strict=True) if entry}


def _in_time(
    work: Callable[[parallel.Item], MemberFit], turn: tuple[parallel.Item, float, bool]
) -> MemberFit | None:
    task, share, is_needed = turn
    may_be_given_up = nullcontext() if is_needed else deadline.optional()
    with deadline.share(share), deadline.watched() as cut, may_be_given_up:
        deadline.check()
        return replace(work(task), cut_short=cut.is_set())
    return None
