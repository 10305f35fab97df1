"""Newton's method with its sums taken over partitions. It makes the steps of a fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count

import numpy as np

from rung.core import progress
from rung.core.cumulative import cumulative_sums, with_unseen_levels
from rung.core.data import Data
from rung.core.features import features_of
from rung.core.lockstep import in_lockstep
from rung.core.newton import Expansion
from rung.core.parallel import one_blas_thread
from rung.core.posterior import Fit
from rung.linear.gate import LaplaceFit, logistic_sums
from rung.linear.ordinal import fit_from_sums
from rung.partitioned.table import Scanned
from rung.tree import laplace
from rung.tree.shapes import Node

_USUAL_PASSES = 10

Pass = Callable[[Callable[[Data], list[Expansion]]], list[Expansion]]


def fit_linear(
    rng: np.random.Generator, table: Scanned, link: str, prior_scale: float | None
) -> Fit:
    sample, features = table.training.data, features_of(table.summaries)
    rows = with_unseen_levels(features(sample.x), sample.y, sample.weight, sample.n_classes)
    phi, y, weight = (array[len(sample.y) :] for array in rows)

    with _passes(table) as summed:

        def sums(point: np.ndarray) -> Expansion:
            (total,) = summed(
                lambda d: [cumulative_sums(link, features(d.x), d.y, d.weight, point)]
            )
            return total.plus(cumulative_sums(link, phi, y, weight, point))

        return fit_from_sums(rng, sample, features, sums, link, prior_scale)


def fit_tree(rng: np.random.Generator, table: Scanned, settings: laplace.TreeSettings) -> Fit:
    sample = table.training.data
    with _passes(table) as summed:
        basis = settings.basis(rng, sample, features_of(table.summaries, settings.reach))
        size = basis(sample.x[:1]).shape[1]

        def fit_all(nodes: Sequence[Node]) -> dict[Node, LaplaceFit]:
            searches = [
                partial(laplace.fit_family, size, settings.prior(size), family)
                for family in laplace.families(nodes)
            ]
            fitted = in_lockstep(searches, lambda asked: summed(partial(_gate_sums, basis, asked)))
            return {node: fit for family in fitted for node, fit in family.items()}

        tree = laplace.weigh_trees(basis, fit_all, sample.n_classes, settings)
        return laplace.with_laplace_gates(rng, sample, tree)


def _gate_sums(
    basis: laplace.Basis, asked: list[tuple[Node, np.ndarray]], data: Data
) -> list[Expansion]:
    phi = basis(data.x)
    return [logistic_sums(*laplace.rows_under(node, phi, data), w) for node, w in asked]


@contextmanager
def _passes(table: Scanned) -> Iterator[Pass]:
    """`table.summed`, with progress shown. How many passes it will take is not known."""
    done = count()
    with one_blas_thread(), progress.task("Summing over the partitions") as update:

        def summed(sums: Callable[[Data], list[Expansion]]) -> list[Expansion]:
            update(1 - np.exp(-next(done) / _USUAL_PASSES))
            return table.summed(sums)

        yield summed
