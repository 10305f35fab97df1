"""A tree's leave-one-out scores, from those of its gates."""

from collections.abc import Callable, Mapping

import numpy as np

from rung.core.data import Data
from rung.core.loo import Loo
from rung.core.parts import Node


def tree_loo(data: Data, share: Mapping[Node, float], of_gate: Callable[[Node], Loo]) -> Loo:
    """Leaving a row out also changes each tree's weight, by one over that tree's score for it.

    So the score of the average is the harmonic mean of the trees' scores, and the usual recursion
    gives it when a gate passes on one over its probability. `share` lists parents first.
    """
    start, n_rows = data.class_start, len(data.y)
    log_mass = {(0, data.n_classes): np.zeros(n_rows)}
    reach, doubt, method = {(0, data.n_classes): 1.0}, np.zeros(n_rows), ""
    for node, probability in share.items():
        span, rows = (node.low, node.high), slice(start[node.low], start[node.high])
        passed = np.empty(0)
        if rows.stop > rows.start:
            log_score, reliable, method = of_gate(node)
            passed = log_mass[span] + np.log(probability) - log_score
            doubt[rows] += reach[span] * probability * ~reliable
        sides = np.split(passed, [start[node.split] - rows.start])
        for child, side in zip((node[:2], node[1:]), sides, strict=True):
            log_mass[child] = np.logaddexp(log_mass.get(child, -np.inf), side)
            reach[child] = reach.get(child, 0.0) + reach[span] * probability
    leaves = [log_mass[rank, rank + 1] for rank in range(data.n_classes)]
    return Loo(-np.concatenate(leaves), doubt < 0.5, method)
