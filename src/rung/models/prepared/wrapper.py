"""A posterior that changes only what goes into another, or what comes out."""

from dataclasses import dataclass, replace

import numpy as np

from rung.core.data import Data
from rung.core.links import Link
from rung.core.parts import Coefficients, Node, Pair, Standing, Terms
from rung.core.posterior import Posterior


@dataclass(frozen=True)
class Wrapper(Posterior):
    inner: Posterior

    @property
    def has_draws(self) -> bool:
        return self.inner.has_draws

    @property
    def holds_rows(self) -> bool:
        return self.inner.holds_rows

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> Posterior:
        return replace(self, inner=self.inner.off_rows(rng, data, size))

    @property
    def shape(self) -> tuple[int, int]:
        return self.inner.shape

    def portion(self, index: int, n_portions: int) -> Posterior:
        return replace(self, inner=self.inner.portion(index, n_portions))

    def unwrapped(self) -> Posterior:
        return self.inner.unwrapped()

    def latent_link(self) -> Link:
        return self.inner.latent_link()

    def describe_coefficients(self, pair: Pair | None = None) -> Coefficients | None:
        return self.inner.describe_coefficients(pair)

    def describe_members(self) -> tuple[Standing, ...]:
        return self.inner.describe_members()

    def describe_terms(self) -> list[Terms]:
        return self.inner.describe_terms()

    def describe_tree(self) -> dict[Node, float]:
        return self.inner.describe_tree()
