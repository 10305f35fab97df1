"""Trees over ranks, and the recursion that weighs them all at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from rung.core.parts import Node
from rung.errors import RungError, listed

# Up to this many ranks every tree is weighed, which takes (R^3 - R) / 6 gates.
FULL_SEARCH_RANKS = 12
NEGLIGIBLE = 1e-3


Span = tuple[int, int]


def top_down(nodes: Iterable[Node]) -> list[Node]:
    """Parents before children, and the nodes of one span together."""
    return sorted(nodes, key=lambda node: (node.low - node.high, node.low, node.split))


def by_span(nodes: Iterable[Node]) -> list[tuple[Span, list[Node]]]:
    groups = groupby(top_down(nodes), key=lambda node: (node.low, node.high))
    return [(span, list(group)) for span, group in groups]


def _reachable(n_ranks: int, splits: Callable[[int, int], Iterable[int]]) -> list[Node]:
    nodes = []
    seen = set()
    waiting = [(0, n_ranks)]
    while waiting:
        low, high = span = waiting.pop()
        if high - low > 1 and span not in seen:
            seen.add(span)
            for split in splits(low, high):
                nodes.append(Node(low, split, high))
                waiting += [(low, split), (split, high)]
    return top_down(nodes)


def balanced(n_ranks: int) -> list[Node]:
    """The complete tree. The left side takes an odd rank."""
    return _reachable(n_ranks, lambda low, high: [(low + high + 1) // 2])


def candidates(n_ranks: int) -> list[Node]:
    """The gates of every tree, or for many ranks of every tree that is nearly balanced."""

    def splits(low: int, high: int) -> Iterable[int]:
        middle = (low + high + 1) // 2
        if n_ranks <= FULL_SEARCH_RANKS or high - low <= 4:
            return range(low + 1, high)
        return range(middle - 1, middle + 2) if n_ranks <= 2 * FULL_SEARCH_RANKS else [middle]

    return _reachable(n_ranks, splits)


def from_nested(tree: Any, levels: Sequence[Any]) -> list[Node]:
    """The gates of nested pairs of labels, such as (("low", "mid"), "high")."""
    nodes: list[Node] = []
    leaves: list[Any] = []

    def walk(branch: Any) -> None:
        if not isinstance(branch, tuple | list):
            leaves.append(branch)
            return
        if len(branch) != 2:
            raise RungError(f"Each node of tree must be a pair, but {branch!r} is not. Nest it.")
        low = len(leaves)
        walk(branch[0])
        split = len(leaves)
        walk(branch[1])
        nodes.append(Node(low, split, len(leaves)))

    walk(tree)
    if leaves != list(levels):
        raise RungError(
            f"The leaves of tree are {listed(leaves, 30)}, but must be every level once, "
            f"from low to high: {listed(levels, 30)}."
        )
    return top_down(nodes)


def to_nested(nodes: Iterable[Node], levels: Sequence[Any]) -> Any:
    """The inverse of `from_nested`."""
    split_of = {(node.low, node.high): node.split for node in nodes}

    def branch(low: int, high: int) -> Any:
        if high - low == 1:
            return levels[low]
        return branch(low, split_of[low, high]), branch(split_of[low, high], high)

    return branch(0, len(levels))


def weigh(
    log_evidence: Mapping[Node, float], best: bool, least: float = NEGLIGIBLE
) -> tuple[dict[Node, float], float]:
    """Each useful gate's probability given its span, and the log evidence of the whole.

    With `best`, that is the one tree of highest evidence. Otherwise it is the average over
    trees, all equally probable beforehand, less the gates of probability below `least`.
    """
    total: dict[Span, float] = {}
    n_trees: dict[Span, float] = {}
    share: dict[Node, float] = {}
    spans = by_span(log_evidence)
    for span, nodes in reversed(spans):
        scores = np.array(
            [log_evidence[n] + total.get(n[:2], 0.0) + total.get(n[1:], 0.0) for n in nodes]
        )
        n_trees[span] = sum(n_trees.get(n[:2], 1.0) * n_trees.get(n[1:], 1.0) for n in nodes)
        total[span] = scores.max() if best else np.logaddexp.reduce(scores)
        shares = np.arange(len(nodes)) == scores.argmax() if best else np.exp(scores - total[span])
        share.update(zip(nodes, map(float, shares), strict=True))
    root = spans[0][0]
    return _pruned(share, least), float(total[root] - (0 if best else np.log(n_trees[root])))


def _pruned(share: Mapping[Node, float], least: float) -> dict[Node, float]:
    spans = by_span(share)
    reach = {spans[0][0]: 1.0}
    kept = {}
    for span, nodes in spans:
        if span not in reach:
            continue
        favourite = max(nodes, key=share.__getitem__)
        useful = [n for n in nodes if n == favourite or reach[span] * share[n] >= least]
        for node in useful:
            kept[node] = share[node] / sum(share[n] for n in useful)
            for child in (node[:2], node[1:]):
                reach[child] = reach.get(child, 0.0) + reach[span] * kept[node]
    return kept


def sample_trees(
    rng: np.random.Generator, share: Mapping[Node, float], n_draws: int
) -> dict[Node, np.ndarray]:
    """For each gate, which of `n_draws` random trees hold it."""
    spans = by_span(share)
    reached = {spans[0][0]: np.ones(n_draws, dtype=bool)}
    holds = {}
    for span, nodes in spans:
        picks = rng.choice(len(nodes), n_draws, p=[share[node] for node in nodes])
        for index, node in enumerate(nodes):
            holds[node] = reached[span] & (picks == index)
            for child in (node[:2], node[1:]):
                reached[child] = reached.get(child, False) | holds[node]
    return holds
