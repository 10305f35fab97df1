"""A mixture of posteriors."""

from dataclasses import dataclass, replace

import numpy as np

from rung.core.data import Data
from rung.core.parts import MarsTerms, MemberScore, Node
from rung.core.posterior import Drawer, Posterior, spread_drawer
from rung.core.soundness import check_range, require


@dataclass(frozen=True)
class StackPosterior(Posterior):
    """Each draw comes from one member, so intervals widen where the members disagree.

    `members` are those of `standings` that have weight. `source` is (chain, draw), and gives the
    member that each draw comes from.
    """

    standings: tuple[MemberScore, ...]
    members: tuple[Posterior, ...]
    source: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape[0], self.source.shape[1]

    @property
    def holds_rows(self) -> bool:
        return any(member.holds_rows for member in self.members)

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> Posterior:
        members = tuple(each.off_rows(rng, data, size) for each in self.members)
        return replace(self, members=members)

    def proba(self, x: np.ndarray) -> np.ndarray:
        pairs = zip(self._weights, self.members, strict=True)
        return np.sum([weight * member.proba(x) for weight, member in pairs], axis=0)

    def drawer(self) -> Drawer:
        slots = [np.flatnonzero(self.source == index) for index in range(len(self.members))]
        drawers = [
            spread_drawer(member, which, self.source.size)
            for member, which in zip(self.members, slots, strict=True)
        ]
        order = np.argsort(np.concatenate(slots))

        def draws(x: np.ndarray) -> np.ndarray:
            ordered = np.concatenate([draw(x) for draw in drawers])[order]
            return ordered.reshape(*self.shape, *ordered.shape[1:])

        return draws

    def portion(self, index: int, n_portions: int) -> "StackPosterior":
        return replace(self, members=tuple(m.portion(index, n_portions) for m in self.members))

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        weights = np.array(self._weights)
        check_range("a member's weight", weights, 0, 1.001)
        require(abs(weights.sum() - 1) < 1e-6, "the members' weights do not add up to 1")
        require(len(weights) == len(self.members), "the members do not match their weights")
        require(self.source.size > 0, "the stack has no draws")
        check_range("the member of a draw", self.source, 0, len(self.members) - 1)
        shares = np.bincount(self.source.ravel(), minlength=len(weights)) / self.source.size
        require(np.abs(shares - weights).max() < 0.01, "the draws do not follow the weights")
        for member in self.members:
            member.check(n_levels, n_classes)

    def describe_members(self) -> tuple[MemberScore, ...]:
        return self.standings

    def describe_terms(self) -> list[MarsTerms]:
        """Those of the heaviest MARS member, or failing that of all MARS gates."""
        found = [terms for member in self._heaviest_first() for terms in member.describe_terms()]
        return [terms for terms in found if terms.gate is None][:1] or found

    def describe_tree(self) -> dict[Node, float]:
        """That of the heaviest member that has one."""
        trees = (member.describe_tree() for member in self._heaviest_first())
        return next(filter(None, trees), {})

    @property
    def _weights(self) -> list[float]:
        return [standing.weight for standing in self.standings if standing.weight]

    def _heaviest_first(self) -> list[Posterior]:
        return [self.members[index] for index in np.argsort(self._weights)[::-1]]
