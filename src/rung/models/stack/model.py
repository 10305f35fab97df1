"""The stack as a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any, Self

import numpy as np

from rung.core.data import Data
from rung.core.model import Fit, Model
from rung.models.stack.large import is_large, results_on_large_table
from rung.models.stack.members import (
    Member,
    MemberFits,
    cheapest_first,
    default_members,
    finished,
    fit_in_turn,
    surest,
    tried_on_every_row,
)
from rung.models.stack.mixture import mixed, pilots_shares
from rung.runtime import deadline, parallel

# The default members' draws keep so many coefficients, each of which takes about 7 bytes in a file.
_NUMBERS_A_ROW = 130
_FEW_ROWS = 2000


@dataclass(frozen=True)
class StackModel(Model):
    """Without `members`, it takes those that suit the table. `effort` multiplies each one's."""

    ordered: bool
    members: Mapping[str, Model] | None = None
    effort: float = 1.0
    max_seconds: float | None = None
    n_jobs: int | None = None

    @property
    def keeps_directions(self) -> bool:
        return all(member.keeps_directions for member in (self.members or {}).values())

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        with deadline.within(self.max_seconds):
            members = self._members(data)
            if is_large(data):
                results = results_on_large_table(rng, data, members, self.n_jobs)
            else:
                results = self._results(rng, data, members)
        room = np.inf if self.members else _NUMBERS_A_ROW * max(len(data.y), _FEW_ROWS)
        return mixed(data, results, members, room * max(self.effort, 1))

    def memory(self, data: Data) -> float:
        large = is_large(data)
        members = self._members(data).values()
        strides = [max(int(len(data.y) / each.most_rows), 1) if large else 1 for each in members]
        each = sorted(
            member.model.memory(data.take(slice(None, None, stride)))
            for member, stride in zip(members, strides, strict=True)
        )
        return float(sum(each[-parallel.n_threads(self.n_jobs) :]) + 2 * large * data.x.nbytes)

    def for_labels(self, labels: Sequence[Any]) -> Self:
        if self.members is None:
            return self
        members = {name: each.for_labels(labels) for name, each in self.members.items()}
        return replace(self, members=members)

    def with_threads(self, n_jobs: int | None) -> Self:
        return replace(self, n_jobs=n_jobs)

    def with_effort(self, factor: float) -> Self:
        return replace(self, effort=self.effort * factor)

    def _results(
        self, rng: np.random.Generator, data: Data, members: Mapping[str, Member]
    ) -> MemberFits:
        """Slow members first have a pilot. Only those that show promise by it go on."""
        rngs = {name: member.generators(rng) for name, member in members.items()}
        tasks = {n: partial(tried_on_every_row, data, members[n], rngs[n][0]) for n in members}
        order = cheapest_first(members)
        found = fit_in_turn(call, tasks, order, self.n_jobs, "Trying the members", surest(members))
        pilots = [name for name in found if found[name].is_pilot]
        shares = pilots_shares(MemberFits.of(members, found, data), members)
        tasks = {
            name: partial(finished, data, members[name].model, rngs[name][1], found[name], share)
            for name, share in shares.items()
        }
        found |= {name: replace(found[name], cut_short=True) for name in shares}  # Unless it ends.
        found |= fit_in_turn(call, tasks, shares, self.n_jobs, "Fitting the members")
        return MemberFits.of(members, found, data, set(pilots) - set(shares))

    def _members(self, data: Data) -> dict[str, Member]:
        given = {name: Member(model, seeded=True) for name, model in (self.members or {}).items()}
        members = given or default_members(data, self.ordered, is_large(data))
        return {
            name: each._replace(model=each.model.with_threads(self.n_jobs).with_effort(self.effort))
            for name, each in members.items()
        }
