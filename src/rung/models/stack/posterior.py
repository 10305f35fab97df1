"""A mixture of posteriors."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from rung.core.data import Data
from rung.core.features import Features
from rung.core.parts import MarsTerms, MemberScore, Node
from rung.core.points import squared_distances
from rung.core.posterior import Drawer, Portions, Posterior, spread_drawer
from rung.core.soundness import LARGE, POSITIVE, check_array, check_range, require
from rung.runtime.parallel import blocks


@dataclass(frozen=True)
class StackPosterior(Posterior):
    """Each draw is a weighted mean of one draw from every member.

    `members` are those of `scores` that have weight. `blend` is (chain, draw, member), and gives
    each draw's weights, which vary around the members' own as far as those are in doubt.
    """

    scores: tuple[MemberScore, ...]
    members: tuple[Posterior, ...]
    blend: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.blend.shape[0], self.blend.shape[1]

    @property
    def holds_rows(self) -> bool:
        return any(member.holds_rows for member in self.members)

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> Posterior:
        members = tuple(each.off_rows(rng, data, size) for each in self.members)
        return replace(self, members=members)

    def proba(self, x: np.ndarray) -> np.ndarray:
        pairs = zip(self.weights, self.members, strict=True)
        return np.sum([weight * member.proba(x) for weight, member in pairs], axis=0)

    def drawer(self) -> Drawer:
        blend = self.blend.reshape(-1, len(self.members))
        slots = np.arange(len(blend))
        drawers = [spread_drawer(member, slots, len(slots)) for member in self.members]

        def draws(x: np.ndarray) -> np.ndarray:
            parts = zip(drawers, blend.T, strict=True)
            total = reduce(np.add, (draw(x) * weights[:, None, None] for draw, weights in parts))
            return total.reshape(*self.shape, *total.shape[1:])

        return draws

    def portion(self, index: int, n_portions: int) -> "StackPosterior":
        return replace(self, members=tuple(m.portion(index, n_portions) for m in self.members))

    def in_portions(self, n_portions: int) -> Portions:
        members = [member.in_portions(n_portions) for member in self.members]

        def mixed(xs: list[np.ndarray]) -> list[np.ndarray]:
            by_portion = zip(*(member(xs) for member in members), strict=True)
            return [np.tensordot(self.weights, each, 1) for each in by_portion]

        return mixed

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        weights = np.array(self.weights)
        check_range("a member's weight", weights, 0, 1.001)
        require(abs(weights.sum() - 1) < 1e-6, "the members' weights do not add up to 1")
        require(len(weights) == len(self.members), "the members do not match their weights")
        require(self.blend.size > 0, "the stack has no draws")
        check_array("the weights of a draw", self.blend, (*self.shape, len(weights)), 0, 1.001)
        require(np.abs(self.blend.sum(axis=2) - 1).max() < 1e-6, "a draw's weights do not add up")
        follows = np.abs(self.blend.mean(axis=(0, 1)) - weights).max() < 0.01
        require(follows, "the draws do not follow the weights")
        for member in self.members:
            member.check(n_levels, n_classes)

    def describe_members(self) -> tuple[MemberScore, ...]:
        return self.scores

    def describe_terms(self) -> list[MarsTerms]:
        """Those of the heaviest MARS member, or failing that of all MARS gates."""
        found = [terms for member in self._heaviest_first() for terms in member.describe_terms()]
        return [terms for terms in found if terms.gate is None][:1] or found

    def describe_tree(self) -> dict[Node, float]:
        """That of the heaviest member that has one."""
        trees = (member.describe_tree() for member in self._heaviest_first())
        return next(filter(None, trees), {})

    @property
    def weights(self) -> list[float]:
        return [score.weight for score in self.scores if score.weight]

    def _heaviest_first(self) -> list[Posterior]:
        return [self.members[index] for index in np.argsort(self.weights)[::-1]]


# --------------------------------------------------------------------------------------------------
# A member that lets nearby training rows vote. Only files of formats 1 to 8 have it.

N_DRAWS = 250


@dataclass(frozen=True)
class NeighbourPosterior(Posterior):
    """A row's vote is its weight times (1 + distance^2 / width)^-power. `prior` adds to each class.

    Draws reweight the training rows by the Bayesian bootstrap (Rubin, 1981).
    """

    features: Features
    points: np.ndarray
    votes: np.ndarray  # (row, class)
    width: float
    power: float
    prior: np.ndarray
    seed: int

    @property
    def shape(self) -> tuple[int, int]:
        return 1, N_DRAWS

    @property
    def holds_rows(self) -> bool:
        return True

    def _nearness(self, x: np.ndarray) -> np.ndarray:
        return (1 + squared_distances(self.features(x), self.points) / self.width) ** -self.power

    def proba(self, x: np.ndarray) -> np.ndarray:
        out = np.empty((len(x), len(self.prior)))
        for part in blocks(len(x), len(self.points)):
            out[part] = self._nearness(x[part]) @ self.votes + self.prior
        return out / out.sum(axis=1, keepdims=True)

    def drawer(self) -> Drawer:
        weight = self.votes.sum(axis=1)
        rng = np.random.default_rng(self.seed)
        bootstrap_weights = rng.gamma(weight, 1 / weight, (N_DRAWS, len(weight)))
        by_class = [(v > 0, bootstrap_weights[:, v > 0] * v[v > 0]) for v in self.votes.T]

        def draws(x: np.ndarray) -> np.ndarray:
            nearness = self._nearness(x)
            sums = [votes @ nearness[:, rows].T for rows, votes in by_class]
            out = np.stack(sums, axis=-1) + self.prior
            return (out / out.sum(axis=-1, keepdims=True))[None]

        return draws

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.features.check(n_levels)
        n_rows = len(self.points)
        check_array("the neighbours", self.points, (n_rows, len(self.features)))
        check_array("the neighbours' votes", self.votes, (n_rows, n_classes), 0)
        check_range("a neighbour's weight", self.votes.sum(axis=1), 1e-300)
        check_range("the kernel's width", self.width, 1 / LARGE)
        check_range("the kernel's power", self.power, POSITIVE)
        check_array("the prior votes", self.prior, (n_classes,), POSITIVE)
