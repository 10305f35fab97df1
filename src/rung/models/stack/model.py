"""The stack as a model."""

import math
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
from rung.models.stack.mixture import mixed, weights_of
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
        return mixed(rng, data, results, members, room * max(self.effort, 1))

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
        """Samplers first make a pilot run. Only those that earn weight by it go on."""
        rngs = {name: rng.spawn(2) for name in members}
        tasks = {
            name: partial(tried_on_every_row, data, member.model, rngs[name][0])
            for name, member in members.items()
        }
        order = cheapest_first(members)
        found = fit_in_turn(call, tasks, order, self.n_jobs, "Trying the members", surest(members))
        weights = weights_of(MemberFits.of(members, found, data), members)
        dropped = [name for name in found if found[name].is_pilot and not weights[name]]
        shares = {name: weights[name] for name in found if found[name].is_pilot and weights[name]}
        # Their errors are independent, and so add in squares.
        tasks = {
            name: partial(
                finished,
                data,
                members[name].model,
                rngs[name][1],
                found[name],
                math.sqrt(share * sum(shares.values())),
            )
            for name, share in shares.items()
        }
        found |= {name: replace(found[name], cut_short=True) for name in shares}
        found |= fit_in_turn(call, tasks, shares, self.n_jobs, "Sampling")
        return MemberFits.of(members, found, data, dropped)

    def _members(self, data: Data) -> dict[str, Member]:
        given = {name: Member(model) for name, model in (self.members or {}).items()}
        members = given or default_members(data, self.ordered, is_large(data))
        return {
            name: each._replace(model=each.model.with_threads(self.n_jobs).with_effort(self.effort))
            for name, each in members.items()
        }
