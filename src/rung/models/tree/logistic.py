"""The logistic likelihood of a gate, and its Laplace fits. They see rows only through sums."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from rung.core.data import Data, blocks
from rung.core.laplace import PUBLISHED_PRIOR, LaplaceFit, PrecisionPrior, fit_laplace
from rung.core.newton import Expansion, rows_a_pass
from rung.core.parts import Node

# A gate, and the weights around which its log likelihood is wanted.
Question = tuple[Node, np.ndarray]


def logistic_sums(phi: np.ndarray, n_left: int, weight: np.ndarray, w: np.ndarray) -> Expansion:
    """The log likelihood around `w`, where the first `n_left` rows go left and the rest right."""
    value, gradient, curvature = 0.0, np.zeros(len(w)), np.zeros((len(w), len(w)))
    for part in blocks(len(phi), 1, rows_a_pass(len(w))):
        sign = np.where(np.arange(part.start, part.stop) < n_left, -1.0, 1.0)
        margin = sign * (phi[part] @ w)
        tail = np.exp(-np.abs(margin))
        value -= weight[part] @ (np.log1p(tail) - np.minimum(margin, 0))
        gradient += (sign * weight[part] * np.where(margin > 0, tail, 1) / (1 + tail)) @ phi[part]
        scaled = phi[part] * (np.sqrt(weight[part] * tail) / (1 + tail))[:, None]
        curvature += scaled.T @ scaled
    return Expansion(value, gradient, curvature)


def rows_under(node: Node, phi: np.ndarray, data: Data) -> tuple[np.ndarray, int, np.ndarray]:
    """A gate's rows, how many of them go left, and their weights."""
    start, split, stop = data.class_start[list(node)]
    return phi[start:stop], split - start, data.weight[start:stop]


def gate_sums(phi: np.ndarray, data: Data, question: Question) -> Expansion:
    node, weights = question
    return logistic_sums(*rows_under(node, phi, data), weights)


def families(nodes: Sequence[Node]) -> list[list[Node]]:
    """Groups the gates that share their lowest rank and their split.

    Within a group each has one rank more than the last, whose fit is a good place to start.
    """
    found: dict[tuple[int, int], list[Node]] = {}
    for node in sorted(nodes):
        found.setdefault(node[:2], []).append(node)
    return list(found.values())


def fit_family(
    size: int, prior: PrecisionPrior, nodes: list[Node], sums_of: Callable[[Question], Expansion]
) -> dict[Node, LaplaceFit]:
    """Fits the `size` weights of each gate in one of the `families`."""

    def sums(node: Node, weights: np.ndarray) -> Expansion:
        return sums_of((node, weights))

    fits, near = {}, None
    for node in nodes:
        fits[node] = fit_laplace(partial(sums, node), size, prior, near)
        # The published update can run off to infinity, which is no place to start from.
        near = None if prior == PUBLISHED_PRIOR else fits[node]
    return fits
