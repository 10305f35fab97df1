"""A stack's members: which the default stacks have, and fitting them side by side."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rung.core.data import Data
from rung.core.features import learn_features
from rung.core.links import LOGIT
from rung.core.model import Fit, Model
from rung.inference.chains import RunSettings
from rung.inference.importance import Loo
from rung.models.committees.boosted import BoostedModel
from rung.models.committees.forest import ForestModel
from rung.models.committees.kernel import KernelModel
from rung.models.gp.inference import laplace, propagate
from rung.models.gp.model import GPModel
from rung.models.linear.model import LinearModel
from rung.models.linear.multinomial import MultinomialModel, n_parameters
from rung.models.mars.model import MarsModel
from rung.models.mars.problem import MarsSettings
from rung.models.tree.model import TreeModel
from rung.models.tree.rich_gates import MarsGate
from rung.runtime import cluster, deadline, parallel
from rung.validation.held_out import REFIT_EFFORT, checked_loo, own_loo

# With fewer cases than this for each level, a tree's deep gates score better than they predict.
_CASES_PER_LEVEL_FOR_GATES = 25
_UP_TO_ROWS = {"ep": 400, "fewer points": 700}
_MOST_LINEAR_PARAMETERS = 1000
# Rows times classes. Beyond that, sampling a table that nearly separates can take minutes.
_MOST_SAMPLED_LINEAR_CELLS = 3000
_CHEAPEST_FIRST = (
    "forest",
    "linear",
    "hme",
    "hme-rbf",
    "kernel",
    "gp",
    "boosted",
    "hme-mars",
    "mars",
)
# These are quick, or can stop at any time.
_SUREST_FIRST = ("forest", "linear", "mars")
# Of a member's time, the rest is for its left-out scores.
_FITTING_SHARE = 0.65
USUAL_CREDIT = 0.5


class Member(NamedTuple):
    """On a large table, it gets at most `most_rows`, and if `on_trial` must first show promise.

    Before any row is scored, it has the `credit` of so many, which evens the weights on few rows.
    MARS has more: on small tables, others beat its scores more often than its predictions. One that
    is `dear` goes on from its pilot only if the mixture would clearly be worse without it.

    Only the `seeded` take the user's seed. Other members' folds, trees and points depend on the
    table alone, so that a seed cannot tip the weights.
    """

    model: Model
    most_rows: float = math.inf
    on_trial: bool = False
    credit: float = USUAL_CREDIT
    dear: bool = False
    seeded: bool = False

    def generators(self, rng: np.random.Generator) -> list[np.random.Generator]:
        """For a first try, and for the fit that is kept."""
        return (rng if self.seeded else np.random.default_rng(0)).spawn(2)


def cheapest_first(names: Iterable[str]) -> dict[str, float]:
    """With equal priority for a budget. A member of another name is taken to be slow."""
    places = {name: place for place, name in enumerate(_CHEAPEST_FIRST)}
    return dict.fromkeys(sorted(names, key=lambda name: places.get(name, len(places))), 1.0)


def surest(names: Collection[str]) -> str:
    """The member that is fitted whatever the budget, since it is likely to overrun least."""
    return next(name for name in (*_SUREST_FIRST, *cheapest_first(names)) if name in names)


def default_members(data: Data, ordered: bool, large: bool) -> dict[str, Member]:
    """Those that suit the table's size, and can keep to its directions. None holds a row."""
    n_rows = len(data.y)
    n_scores = 1 if data.n_classes == 2 else data.n_classes
    # A mixture needs less of each sampler than a sampler alone does.
    effort = float(np.clip(n_rows / 2e4, 0.2, 1))
    members = dict(
        _ordinal(data, effort, large) if ordered else _multinomial(data, effort, n_scores)
    )
    if data.directions:
        return {name: each for name, each in members.items() if each.model.keeps_directions}
    if len(learn_features(data.take(slice(None, None, 1 + n_rows // 10_000)))):
        members["forest"] = Member(ForestModel(ordered), 30_000, on_trial=True)
        if not ordered:
            members["kernel"] = Member(KernelModel(), 30_000, on_trial=True)
        # It gains more from rows than any other, so a trial says too little of it.
        members["boosted"] = Member(BoostedModel(), min(5e5, 1e6 / n_scores))
    return members


def _ordinal(data: Data, effort: float, large: bool) -> Iterator[tuple[str, Member]]:
    fits = {name: len(data.y) <= most for name, most in _UP_TO_ROWS.items()}
    gates = data.weight.sum() >= _CASES_PER_LEVEL_FOR_GATES * data.n_classes
    mars = MarsModel(RunSettings(effort=effort), MarsSettings(LOGIT))
    yield "mars", Member(mars, 300_000, on_trial=True, credit=3, seeded=True)
    if gates and data.n_classes > 2:
        # On a large table every gate makes its shortest run, so only fewer chains save time.
        run = RunSettings(n_chains=2, effort=effort / 4) if large else RunSettings(effort=effort)
        tree = TreeModel(run, MarsGate())
        yield "hme-mars", Member(tree, 30_000, on_trial=True, dear=True, seeded=True)
    n_points = 200 if fits["fewer points"] else 300
    gp = GPModel(propagate if fits["ep"] else laplace, n_inducing=n_points, may_be_exact=False)
    yield "gp", Member(gp, 100_000, on_trial=True)
    yield "linear", Member(LinearModel(), on_trial=True)


def _multinomial(data: Data, effort: float, n_scores: int) -> Iterator[tuple[str, Member]]:
    mars = MarsModel(RunSettings(effort=effort), MarsSettings())
    yield (
        "mars",
        Member(mars, max(300_000 / n_scores, 20_000), on_trial=True, credit=8, seeded=True),
    )
    if n_parameters(data) <= _MOST_LINEAR_PARAMETERS:
        may_sample = len(data.y) * data.n_classes <= _MOST_SAMPLED_LINEAR_CELLS
        yield "linear", Member(MultinomialModel(may_sample=may_sample), on_trial=True)


# --------------------------------------------------------------------------------------------------
# Fitting and scoring the members side by side, in the time there is.


@dataclass(frozen=True)
class MemberFit:
    """A member's fit and left-out scores, and what a budget cost it.

    If it `is_pilot`, it is only good enough to be scored.
    """

    fit: Fit
    loo: Loo
    cut_short: bool = False
    fewer_rows: bool = False
    is_pilot: bool = False


@dataclass(frozen=True)
class MemberFits:
    """The scores of the `fits` are of the rows of `scored`.

    Those that were `dropped` after a trial get no weight. The `unfinished` ran out of time.
    """

    fits: Mapping[str, MemberFit]
    scored: Data
    unfinished: list[str]
    dropped: Collection[str] = ()

    @classmethod
    def of(
        cls,
        names: Collection[str],
        found: Mapping[str, MemberFit],
        scored: Data,
        dropped: Collection[str] = (),
    ) -> "MemberFits":
        fits = {name: found[name] for name in names if name in found}
        return cls(fits, scored, [name for name in names if name not in found], dropped)


def uninterrupted(fit: Fit) -> Fit:
    if fit.diagnostics.interrupted:
        raise KeyboardInterrupt
    return fit


def tried_on_every_row(data: Data, member: Member, rng: np.random.Generator) -> MemberFit:
    """By its pilot, if it has one."""
    pilot = member.model.piloted(data)
    with deadline.share(_FITTING_SHARE):
        fit = uninterrupted(pilot.fit(rng, data))
    if pilot == member.model:
        return MemberFit(Fit(fit.posterior, fit.diagnostics), _checked(data, fit, pilot))
    # Unreliable scores flatter, so a dear member that fails by them needs no refits.
    if member.dear and (loo := own_loo(data, fit)).method:
        return MemberFit(fit, loo, is_pilot=True)
    return MemberFit(fit, _checked(data, fit, pilot), is_pilot=True)


def finished(
    data: Data, model: Model, rng: np.random.Generator, pilot: MemberFit, share: float
) -> MemberFit:
    """For that `share` of the mixture. Any refits of the pilot serve again."""
    with deadline.share(_FITTING_SHARE):
        fit = uninterrupted(model.fit_after_pilot(rng, data, pilot.fit, share))
    if pilot.loo.reliable.all():
        loo = own_loo(data, fit).or_else(pilot.loo)
    else:
        loo = _checked(data, fit, model.piloted(data))
    return MemberFit(Fit(fit.posterior, fit.diagnostics), loo)


def _checked(data: Data, fit: Fit, model: Model) -> Loo:
    return checked_loo(np.random.default_rng(0), data, fit, model.quicker(REFIT_EFFORT))


def fit_in_turn(
    work: Callable[[parallel.Item], MemberFit],
    tasks: Mapping[str, parallel.Item],
    priorities: Mapping[str, float],
    n_jobs: int | None,
    title: str,
    needed: str | None = None,
) -> dict[str, MemberFit]:
    """The fits that finish. Under a deadline they start in the order of `priorities`.

    Each may then take its priority's share of the time left, and at least half. Without a
    deadline they start in reverse, so that slow ones come first and the threads finish together.
    The `needed` one is never given up: it stops early if it can, and otherwise overruns.
    """
    names = list(priorities)
    threads = parallel.n_threads(n_jobs)
    if not deadline.is_set():
        fits = cluster.spread(work, [tasks[name] for name in names[::-1]], n_jobs, title)
        return dict(zip(names, fits[::-1], strict=True))
    turns = []
    for place, name in enumerate(names):
        waiting = sum(priorities[later] for later in names[place + threads :]) / threads
        share = max(priorities[name] / (priorities[name] + waiting), 0.5)
        turns.append((tasks[name], share, name == needed))
    found = parallel.each(partial(_in_time, work), turns, n_jobs, title)
    return {name: member for name, member in zip(names, found, strict=True) if member}


def _in_time(
    work: Callable[[parallel.Item], MemberFit], turn: tuple[parallel.Item, float, bool]
) -> MemberFit | None:
    task, share, is_needed = turn
    may_be_given_up = nullcontext() if is_needed else deadline.optional()
    with deadline.share(share), deadline.watched() as cut, may_be_given_up:
        deadline.check()
        return replace(work(task), cut_short=cut.is_set())
    return None
