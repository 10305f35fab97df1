"""Growing one regression tree of a gradient booster, from histograms of binned features.

Each row has a gradient g and a curvature h of the loss. A leaf whose rows sum to G and H takes the
Newton step -G / (H + ridge), which lowers the loss by half of G² / (H + ridge) (Chen and Guestrin,
2016). The tree grows by splitting the leaf whose split lowers the loss most. A leaf's best split is
read from its sums in each bin of each feature. Only the smaller child of a split is summed again,
since the larger has the rest of its parent's sums (Ke and others, 2017).

No library serves: scikit-learn's booster has no public way to its trees, and LightGBM's wheels need
an OpenMP library from the system, which macOS and slim Linux images lack.
"""

from typing import NamedTuple

import numpy as np

from rung.models.committees.trees import LEAF, Trees
from rung.runtime.compiled import compiled, inner

_MOST_BINS = 255
_RIDGE = 1.0
# A leaf of less curvature than this is already fitted, but for rounding.
_LEAST_CURVATURE = 1e-3
# A histogram is one flat array, with these three sums for each bin in turn. The places are
# unsigned, so that Numba does not test each index for its sign.
_GRADIENT, _CURVATURE, _COUNT, _SUMS_A_BIN = np.arange(4, dtype=np.uint64)


class BinnedFeatures(NamedTuple):
    """`codes` is (row, feature): the bin of each value, counted from its feature's first.

    The bins of all features are numbered in one run. Those of feature f start at `first[f]`, and
    each bin holds the values up to its entry of `edges`.
    """

    codes: np.ndarray
    first: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, phi: np.ndarray) -> "BinnedFeatures":
        """A bin for each distinct value, or bins of equal size if there are too many."""
        codes = np.empty(phi.shape, np.uint8)
        edges = []
        for feature, column in enumerate(phi.T):
            values = np.unique(column).astype(float)
            ends = (values[:-1] + values[1:]) / 2
            if len(values) > _MOST_BINS:
                shares = np.arange(1, _MOST_BINS) / _MOST_BINS
                ends = np.unique(np.quantile(column, shares, method="midpoint"))
            codes[:, feature] = np.searchsorted(ends, column)
            edges.append(np.append(ends, np.inf))
        first = np.cumsum([0, *map(len, edges)], dtype=np.uint32)
        return cls(codes, first, np.concatenate([[], *edges]))


class TreeSettings(NamedTuple):
    """`feature_share` of the features are drawn at each node, and only those may split it."""

    learning_rate: float
    most_leaves: int
    fewest_rows: int
    feature_share: float


class _Nodes(NamedTuple):
    """One entry for each node, in the order of their making."""

    start: np.ndarray  # The node's rows are those of `_Workspace.rows` from `start` to `stop`.
    stop: np.ndarray
    histogram: np.ndarray  # Which of `_Workspace.histograms` is the node's, while it is a leaf.
    value: np.ndarray
    gain: np.ndarray  # Of its best split. It is 0 if there is none, or once that is made.
    feature: np.ndarray
    last_bin: np.ndarray  # The last that the best split sends to the left.
    right: np.ndarray  # The right child, which is 0 at a leaf. The left was made just before it.


class _Workspace(NamedTuple):
    rows: np.ndarray  # All rows, with those of each node together.
    spare_rows: np.ndarray
    histograms: np.ndarray  # One for each leaf. A last, extra bin has the sums of all its rows.
    candidates: np.ndarray  # (node, candidate): the features that may split each node.


class TreeGrower:
    """Grows one tree after another on the `rows` that are true, in the same memory."""

    def __init__(self, binned: BinnedFeatures, settings: TreeSettings, rows: np.ndarray) -> None:
        self.binned = binned._replace(codes=binned.codes[rows])
        self.settings = settings
        n_rows, n_features = self.binned.codes.shape
        most_nodes = 2 * settings.most_leaves - 1
        self.nodes = _Nodes(
            *np.zeros((3, most_nodes), np.int64),
            *np.zeros((2, most_nodes)),
            *np.zeros((3, most_nodes), np.int64),
        )
        self.all_features = np.tile(np.arange(n_features), (most_nodes, 1))
        self.n_candidates = int(np.ceil(settings.feature_share * n_features))
        self.work = _Workspace(
            rows=np.empty(n_rows, np.uint32),
            spare_rows=np.empty(n_rows, np.uint32),
            histograms=np.empty((settings.most_leaves, 3 * (len(binned.edges) + 1))),
            candidates=self.all_features[:, : self.n_candidates].copy(),
        )

    def grow(
        self,
        rng: np.random.Generator,
        gradient: np.ndarray,
        curvature: np.ndarray,
        logit: np.ndarray,
        label: int,
    ) -> Trees:
        """A tree for the class `label`. Adds each row's leaf to its `logit`."""
        if self.settings.feature_share < 1:
            shuffled = rng.permuted(self.all_features, axis=1)
            self.work.candidates[:] = shuffled[:, : self.n_candidates]
        nodes = self.nodes
        n_nodes = _grow(self.binned, self.settings, gradient, curvature, nodes, self.work, logit)
        # A left child starts at the same row as its parent, so this order is depth first.
        order = np.argsort(nodes.start[:n_nodes], kind="stable")
        splits = nodes.right[order] > 0
        threshold = np.zeros(n_nodes)
        threshold[splits] = self.binned.edges[nodes.last_bin[order[splits]]]
        feature = np.where(splits, nodes.feature[order], LEAF)
        right = np.argsort(order)[nodes.right[order]]
        values = np.zeros((n_nodes, label + 1))
        values[:, label] = nodes.value[order]
        return Trees.one(feature, threshold, right, values)


@compiled
def _grow(
    binned: BinnedFeatures,
    settings: TreeSettings,
    gradient: np.ndarray,
    curvature: np.ndarray,
    nodes: _Nodes,
    work: _Workspace,
    logit: np.ndarray,
) -> int:
    """Fills `nodes`, and returns how many there are."""
    rows = work.rows
    for row in range(len(rows)):
        rows[row] = row
    _sum_rows(binned, rows, gradient, curvature, work.histograms[0])
    _add_leaf(binned, settings, nodes, work, 0, 0, len(rows), 0)
    n_nodes = 1
    for new in range(1, settings.most_leaves):
        parent = 0
        for node in range(n_nodes):
            if nodes.gain[node] > nodes.gain[parent]:
                parent = node
        if nodes.gain[parent] <= 0:
            break
        start = nodes.start[parent]
        stop = nodes.stop[parent]
        feature = nodes.feature[parent]
        last_code = nodes.last_bin[parent] - binned.first[feature]
        middle = start + _partition(binned.codes[:, feature], last_code, rows[start:stop], work)

        # The smaller child gets a new histogram, and the larger what is left of its parent's.
        old = nodes.histogram[parent]
        left_is_smaller = middle - start < stop - middle
        smaller = rows[start:middle] if left_is_smaller else rows[middle:stop]
        _sum_rows(binned, smaller, gradient, curvature, work.histograms[new])
        _subtract(work.histograms[old], work.histograms[new])
        left, right = (new, old) if left_is_smaller else (old, new)
        _add_leaf(binned, settings, nodes, work, n_nodes, start, middle, left)
        _add_leaf(binned, settings, nodes, work, n_nodes + 1, middle, stop, right)
        nodes.gain[parent] = 0
        nodes.right[parent] = n_nodes + 1
        n_nodes += 2
    for node in range(n_nodes):
        if not nodes.right[node]:
            for row in rows[nodes.start[node] : nodes.stop[node]]:
                logit[row] += nodes.value[node]
    return n_nodes


@inner
def _sum_rows(
    binned: BinnedFeatures,
    rows: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
    histogram: np.ndarray,
) -> None:
    for place in range(len(histogram)):
        histogram[place] = 0
    total_gradient = total_curvature = 0.0
    for row in rows:
        own_gradient = gradient[row]
        own_curvature = curvature[row]
        codes = binned.codes[row]
        for feature in range(len(codes)):
            place = _SUMS_A_BIN * (binned.first[feature] + codes[feature])
            histogram[place + _GRADIENT] += own_gradient
            histogram[place + _CURVATURE] += own_curvature
            histogram[place + _COUNT] += 1
        total_gradient += own_gradient
        total_curvature += own_curvature
    totals = histogram[-3:]
    totals[_GRADIENT] = total_gradient
    totals[_CURVATURE] = total_curvature
    totals[_COUNT] = len(rows)


@inner
def _subtract(histogram: np.ndarray, part: np.ndarray) -> None:
    for place in range(len(histogram)):
        histogram[place] -= part[place]


@inner
def _partition(codes: np.ndarray, last_code: int, rows: np.ndarray, work: _Workspace) -> int:
    """Puts the `rows` that go left first, and returns their number. Each side keeps its order."""
    n_left = 0
    for place in range(len(rows)):
        # Each row is written to both sides, which is faster than an unpredictable branch.
        row = rows[place]
        rows[n_left] = row
        work.spare_rows[place - n_left] = row
        n_left += codes[row] <= last_code
    for place in range(len(rows) - n_left):
        rows[n_left + place] = work.spare_rows[place]
    return n_left


@inner
def _add_leaf(
    binned: BinnedFeatures,
    settings: TreeSettings,
    nodes: _Nodes,
    work: _Workspace,
    node: int,
    start: int,
    stop: int,
    which_histogram: int,
) -> None:
    """Records a new leaf, with its value and its best split."""
    histogram = work.histograms[which_histogram]
    totals = histogram[-3:]
    gradient = totals[_GRADIENT]
    curvature = totals[_CURVATURE]
    nodes.start[node] = start
    nodes.stop[node] = stop
    nodes.histogram[node] = which_histogram
    nodes.value[node] = -settings.learning_rate * gradient / (curvature + _RIDGE)
    nodes.right[node] = 0
    nodes.gain[node] = 0
    if stop - start < 2 * settings.fewest_rows:
        return
    unsplit = gradient**2 / (curvature + _RIDGE)
    best = unsplit
    for feature in work.candidates[node]:
        left_gradient = left_curvature = n_left = 0.0
        for last_bin in range(binned.first[feature], binned.first[feature + 1]):
            place = _SUMS_A_BIN * np.uint64(last_bin)
            left_gradient += histogram[place + _GRADIENT]
            left_curvature += histogram[place + _CURVATURE]
            n_left += histogram[place + _COUNT]
            right_curvature = curvature - left_curvature
            # The two sides' quotients are put over one denominator, since division is slow.
            numerator = left_gradient**2 * (right_curvature + _RIDGE)
            numerator += (gradient - left_gradient) ** 2 * (left_curvature + _RIDGE)
            denominator = (left_curvature + _RIDGE) * (right_curvature + _RIDGE)
            if (
                numerator > best * denominator
                and histogram[place + _COUNT]
                and min(n_left, stop - start - n_left) >= settings.fewest_rows
                and min(left_curvature, right_curvature) >= _LEAST_CURVATURE
            ):
                best = numerator / denominator
                nodes.gain[node] = best - unsplit
                nodes.feature[node] = feature
                nodes.last_bin[node] = last_bin
    if nodes.gain[node] > 0:  # Any empty bins between the two sides are shared evenly.
        counts = histogram[_COUNT::_SUMS_A_BIN]
        n_empty = 0
        while not counts[nodes.last_bin[node] + n_empty + 1]:
            n_empty += 1
        nodes.last_bin[node] += n_empty // 2
