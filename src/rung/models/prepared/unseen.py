"""Ordered levels that no training row had."""

from dataclasses import dataclass
from math import prod

import numpy as np

from rung.core.posterior import Drawer
from rung.core.soundness import check_array, require
from rung.models.prepared.wrapper import Wrapper

_PSEUDO_COUNT = 0.5


@dataclass(frozen=True)
class UnseenLevels(Wrapper):
    """Nothing says where an unseen level lies, so a model must not make it likely anywhere.

    What `inner` gives it goes to the nearest seen level on each side. Those then share their
    probability with it, as if it had had half a case. `class_weight` is that of training.
    """

    class_weight: np.ndarray

    def proba(self, x: np.ndarray) -> np.ndarray:
        nearest, counts = self._sharing()
        return self.inner.proba(x) @ (nearest @ (counts / counts.sum(axis=1, keepdims=True)))

    def drawer(self) -> Drawer:
        if not self.has_draws:
            return lambda x: self.proba(x)[None, None]
        nearest, counts = self._sharing()
        shares = np.random.default_rng(0).gamma(counts, size=(prod(self.shape), *counts.shape))
        shares /= shares.sum(axis=2, keepdims=True)
        # A higher seen level must not pass on more to the low levels than a lower one does.
        below = -np.sort(-np.cumsum(shares, axis=2), axis=1)
        shares = np.maximum(np.diff(below, prepend=0), 0)
        draw, by_draw = self.inner.drawer(), shares.reshape(*self.shape, *counts.shape)
        return lambda x: np.maximum(draw(x) @ nearest @ by_draw, 1e-16)

    def own_drawer(self) -> Drawer:
        return self.inner.own_drawer()

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        check_array("the levels' numbers of cases", self.class_weight, (n_classes,), 0)
        require(self.class_weight.any(), "no level was seen")
        self.inner.check(n_levels, n_classes)

    def _sharing(self) -> tuple[np.ndarray, np.ndarray]:
        """(level, seen level) shares, and the (seen level, level) counts of a Dirichlet."""
        seen, levels = np.flatnonzero(self.class_weight), np.arange(len(self.class_weight))
        nearest = np.zeros((len(levels), len(seen)))
        for place in (np.searchsorted(seen, levels, "right") - 1, np.searchsorted(seen, levels)):
            nearest[levels, np.clip(place, 0, len(seen) - 1)] += 0.5
        return nearest, nearest.T * (self.class_weight + _PSEUDO_COUNT)
