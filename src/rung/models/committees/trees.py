"""Decision trees as plain arrays, and committees of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rung.core.posterior import Portions, all_at_once
from rung.core.soundness import LARGE, POSITIVE, check_array, check_range, require
from rung.models.committees.committee import Committee

LEAF = -1


@dataclass(frozen=True)
class Trees:
    """The nodes of many trees, each tree starting at one of `roots`.

    A row whose `feature` is at most `threshold` goes on to the next node, and any other to `right`.
    A leaf has the entries from `first[node]` to `first[node + 1]`, each a `value` for one `label`.
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    right: np.ndarray
    first: np.ndarray
    label: np.ndarray
    value: np.ndarray

    @classmethod
    def one(
        cls, feature: np.ndarray, threshold: np.ndarray, right: np.ndarray, values: np.ndarray
    ) -> "Trees":
        """From nodes in depth-first order. `values` is (node, class), and counts only at leaves."""
        leaf = feature < 0
        node, label = np.nonzero(values * leaf[:, None])
        # Rounded down, so that every single-precision number stays on its side.
        rounded = threshold.astype(np.float32)
        rounded = np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded)
        return cls(
            np.zeros(1, np.int32),
            np.where(leaf, LEAF, feature).astype(np.int32),
            np.where(leaf, np.float32(0), rounded),
            np.where(leaf, 0, right).astype(np.int32),
            np.searchsorted(node, np.arange(len(feature) + 1)).astype(np.int32),
            label.astype(np.int32),
            values[node, label].astype(np.float32),
        )

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> "Trees":
        nodes = np.cumsum([0, *(len(part.feature) for part in parts)], dtype=np.int32)
        entries = np.cumsum([0, *(len(part.label) for part in parts)], dtype=np.int32)
        return cls(
            np.concatenate([part.roots + nodes[i] for i, part in enumerate(parts)]),
            np.concatenate([part.feature for part in parts]),
            np.concatenate([part.threshold for part in parts]),
            np.concatenate([(p.right + nodes[i]) * (p.feature >= 0) for i, p in enumerate(parts)]),
            np.concatenate(
                [*(p.first[:-1] + entries[i] for i, p in enumerate(parts)), entries[-1:]]
            ),
            np.concatenate([part.label for part in parts]),
            np.concatenate([part.value for part in parts]),
        )

    def sums(self, phi: np.ndarray, n_classes: int) -> np.ndarray:
        """(row, class): the total of the leaves that each row reaches."""
        from rung.models.committees.walk import add_leaves  # Only now, since it imports Numba.

        out = np.zeros((len(phi), n_classes))
        nodes = (self.roots, self.feature, self.threshold, self.right, self.first)
        rows = np.ascontiguousarray(phi, np.float32)
        work = np.empty((2, 256), np.uint32)
        add_leaves(rows, *nodes, self.label, self.value, work, out)
        return out

    def check(self, n_features: int, n_classes: int) -> None:
        n_nodes = len(self.feature)
        n_entries = len(self.label)
        check_range("a tree's root", self.roots, 0, n_nodes - 1)
        check_range("a node's feature", self.feature, LEAF, n_features - 1)
        check_array("the nodes' thresholds", self.threshold, (n_nodes,))
        check_array("the nodes' children", self.right, (n_nodes,), 0, n_nodes - 1)
        splits = np.flatnonzero(self.feature >= 0)
        require((self.right[splits] > splits).all(), "a node's child comes before it")
        check_array("the leaves' places", self.first, (n_nodes + 1,), 0, n_entries)
        check_range("a leaf's class", self.label, 0, n_classes - 1)
        check_array("the leaves' values", self.value, (n_entries,))


@dataclass(frozen=True)
class BoostedPosterior(Committee):
    """A fold's vote is its row of `base`, which is (fold, class), plus its `trees`."""

    base: np.ndarray
    trees: tuple[Trees, ...]

    def votes(self, phi: np.ndarray) -> np.ndarray:
        sums = [each.sums(phi, self.base.shape[1]) for each in self.trees]
        return self.base[:, None] + np.array(sums)

    def in_portions(self, n_portions: int) -> Portions:
        """The folds take turns. No one of them is near enough to the whole to be a `portion`."""
        n_folds = len(self.trees)
        if n_portions < 2 * n_folds:
            return super().in_portions(n_portions)
        folds = [replace(self, base=self.base[[f]], trees=(self.trees[f],)) for f in range(n_folds)]

        def by_folds(xs: list[np.ndarray]) -> list[np.ndarray]:
            found = list(xs)
            for place, fold in enumerate(folds):
                found[place::n_folds] = all_at_once(fold, xs[place::n_folds])
            return found

        return by_folds

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        self.features.check(n_levels)
        require(len(self.trees) > 0, "a committee has no trees")
        check_array("the trees' starting values", self.base, (len(self.trees), n_classes))
        for each in self.trees:
            each.check(len(self.features), n_classes)


@dataclass(frozen=True)
class ForestPosterior(BoostedPosterior):
    """Its votes are shares. They are spread over the classes by `blur`, and raised to `power`.

    In files of formats 6 to 8 it is `at_rows`: a leaf may stand for one row.
    """

    blur: np.ndarray
    power: float
    at_rows: bool = True

    @property
    def holds_rows(self) -> bool:
        return self.at_rows

    def votes(self, phi: np.ndarray) -> np.ndarray:
        """Refined leaves can add up to less than nothing."""
        return np.maximum(super().votes(phi), self.base[:, None])

    def logits(self, votes: np.ndarray) -> np.ndarray:
        return self.power * np.log(votes @ self.blur)

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        super().check(n_levels, n_classes)
        for each in self.trees if self.at_rows else ():
            check_range("a leaf's share", each.value, 0)
        check_range("a forest's least share", self.base, 1 / LARGE)
        check_array("the forest's blur", self.blur, (n_classes, n_classes), 0, 1)
        check_range("what a class keeps of its share", np.diag(self.blur), 1 / LARGE)
        check_range("the forest's power", self.power, POSITIVE)
