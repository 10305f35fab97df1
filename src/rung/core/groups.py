"""An intercept for each group of rows: its prior, the groups' weights, and averaging over it.

The intercepts are normal around 0, with one standard deviation that is learnt. A model predicts for
a new group, so it averages its probabilities over the intercept and keeps none of them.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from rung.core.data import Data
from rung.core.links import Link

# The mean of the exponential prior of that standard deviation (Simpson and others, 2017).
GROUP_SD_MEAN = 1.0
# No fit comes near this, and a file with more is refused.
MOST_GROUP_SD = 1000.0
# From this agreement within groups, the label is taken to belong to the group.
_ONE_LABEL = 0.75
# Several intercepts are integrated on sets of so many nodes, which take turns.
N_NODES = 64
_N_NODE_SETS = 16
# The table of `averaged_cdf` has the axes z / sqrt(1 + sd^2) up to this, and sd / (1 + sd).
MOST_Z = 20.0
N_PLACES = 1601
N_SPREADS = 65
# Up to this SD the integral is over the group's effect, and above it over the link's own noise.
_NARROW = 1.0


class Groups(NamedTuple):
    """Each row's `group`, numbered from 0, and its weight `within` that. `weight` is each group's.

    Counts are all within. A sampling weight says how many groups one stands for, and not that its
    rows agree the more surely. So each group's rows are scaled to their effective number, and the
    rest is the group's weight, whose mean is 1 (Rabe-Hesketh and Skrondal, 2006).
    """

    group: np.ndarray
    within: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, data: Data) -> "Groups | None":
        """None unless there are two or more, since the constant stands for a single one."""
        if data.group is None or data.group.min() == data.group.max():
            return None
        group = np.unique(data.group, return_inverse=True)[1]
        if not data.sampling:
            return cls(group, data.weight, np.ones(group.max() + 1))
        weight = np.bincount(group, data.weight**2) / np.bincount(group, data.weight)
        return cls(group, data.weight / weight[group], weight / weight.mean())

    @property
    def row_weight(self) -> np.ndarray:
        """For a model that holds the intercepts, and raises their prior to the group's `weight`."""
        return self.within * self.weight[self.group]


def with_groups(data: Data) -> tuple[Data, Groups | None]:
    """The rows as a model should weigh them, and the groups that get an intercept.

    Where the label belongs to the group, as a diagnosis does to all of a patient's scans, the
    intercepts would be without bound. The rows are then discounted instead, by their design effect
    (Kish, 1965), so that each group counts as about one case.
    """
    if (groups := Groups.of(data)) is None:
        return data, None
    if (agreement := _agreement(data, groups.group)) < _ONE_LABEL:
        return data, groups
    size = np.bincount(groups.group, groups.within)[groups.group]
    weight = groups.row_weight / np.mean(groups.weight**2)
    weight /= 1 + agreement * np.maximum(size - 1, 0)
    return replace(data, weight=weight, sampling=False), None


def _agreement(data: Data, group: np.ndarray) -> float:
    """How often two cases of a group have the same label, beyond chance (Fleiss, 1971)."""
    cells, cell = np.unique(group * data.n_classes + data.y, return_inverse=True)
    counts = np.bincount(cell, data.cases)
    sizes = np.bincount(group, data.cases)[cells // data.n_classes]
    counts, label, sizes = (each[sizes > 1] for each in (counts, cells % data.n_classes, sizes))
    if len(np.unique(label)) < 2:
        return 0.0
    found = np.average((counts - 1) / (sizes - 1), weights=counts)
    by_chance = np.sum((np.bincount(label, counts) / counts.sum()) ** 2)
    return float((found - by_chance) / (1 - by_chance))


@cache
def normal_nodes(n_axes: int) -> np.ndarray:
    """(set, node, axis): points of equal mass that stand for a standard normal distribution.

    Each set is a Latin hypercube of opposite pairs. If they are enough, their covariance is exact.
    """
    half = N_NODES // 2
    scores = np.tile(ndtri((np.arange(half) + 0.5) / half)[:, None], (_N_NODE_SETS, 1, n_axes))
    nodes = np.random.default_rng(0).permuted(scores / scores.std(), axis=1)
    if 2 * n_axes <= half:
        left, _, right = np.linalg.svd(nodes, full_matrices=False)
        nodes = np.sqrt(half) * left @ right
    return np.concatenate([nodes, -nodes], axis=1)


def averaged_cdf(link: Link, z: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The mean of F(z + sd e) for a standard normal e, to about four decimals.

    It is read from a table, since every draw of every row needs it.
    """
    table = cdf_table(link)
    place = (np.clip(z / np.sqrt(1 + sd * sd), -MOST_Z, MOST_Z) + MOST_Z) / (2 * MOST_Z)
    place *= N_PLACES - 1.000001
    spread = sd / (1 + sd) * (N_SPREADS - 1.000001)
    column = place.astype(np.intp)
    row = spread.astype(np.intp)
    place -= column
    column += row * N_PLACES
    below, above = (
        table.take(at) * (1 - place) + table.take(at + 1) * place
        for at in (column, column + N_PLACES)
    )
    return below + (above - below) * (spread - row)


@cache
def cdf_table(link: Link) -> np.ndarray:
    places = np.linspace(-MOST_Z, MOST_Z, N_PLACES)
    shares = np.linspace(0, 1 - 1e-9, N_SPREADS)
    noise = np.arange(-24, 24.1, 0.5)
    mass = np.exp(link.log_density(noise)[0])
    noise = noise[mass > 1e-14]
    mass = mass[mass > 1e-14] / mass.sum()
    rows = []
    for sd in shares / (1 - shares):
        z = places * np.sqrt(1 + sd * sd)
        narrow = sd <= _NARROW
        rows.append(link.mean_cdf(z, sd * sd) if narrow else ndtr((z[:, None] - noise) / sd) @ mass)
    return np.minimum(np.concatenate(rows), 1)
