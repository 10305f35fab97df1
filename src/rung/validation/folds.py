"""Folds and subsamples that never split a case, or a group."""

import numpy as np

from rung.core.data import Data
from rung.errors import RungError


def deal_folds(
    rng: np.random.Generator, data: Data, n_folds: int, stratified: bool = True
) -> np.ndarray:
    """(fold, row): the weight of each row that each fold holds out. No fold is empty.

    Stratified folds tell a model the classes' shares among the held-out cases. That lowers its log
    loss by about (classes - 1) / cases, and the baseline's alike.
    """
    strata = data.y if stratified else np.zeros_like(data.y)
    if data.group is None:
        held = unit_folds(rng, strata, data.cases, n_folds)
        held = held * data.weight if data.sampling else held
    elif data.group.min() == data.group.max():
        raise RungError("All rows are in one group, so none can be held out. Check the groups.")
    else:
        held = group_folds(rng, strata, data.weight, data.group, n_folds)
    return held[held.any(axis=1)]


def unit_folds(
    rng: np.random.Generator, y: np.ndarray, weight: np.ndarray, n_folds: int
) -> np.ndarray:
    """`deal_folds` for independent rows whose weights are counts.

    A row of weight 3 is three cases, which may fall in three folds. Cases are dealt out in turn,
    class by class, so that every fold gets its share of even a rare class.
    """
    order = np.lexsort((rng.random(len(y)), y))
    units = np.ceil(weight[order] - 1e-9).clip(1).astype(np.int64)
    turn = (np.arange(n_folds)[:, None] - (np.cumsum(units) - units)) % n_folds
    held = np.empty((n_folds, len(y)))
    held[:, order] = (units + n_folds - 1 - turn) // n_folds / units * weight[order]
    return held


def group_folds(
    rng: np.random.Generator, y: np.ndarray, weight: np.ndarray, group: np.ndarray, n_folds: int
) -> np.ndarray:
    """`deal_folds` where each group goes whole to the fold that most lacks its classes."""
    group = np.unique(group, return_inverse=True)[1]
    counts = np.zeros((group.max() + 1, y.max() + 1))
    np.add.at(counts, (group, y), weight)
    order = np.lexsort((rng.random(len(counts)), -counts.sum(axis=1)))
    counts /= np.maximum(counts.sum(axis=0), 1e-300)
    filled = np.zeros((n_folds, counts.shape[1]))
    fold_of = np.empty(len(counts), dtype=int)
    for each in order:
        fold_of[each] = np.argmin(filled @ (counts[each] + 1e-9))
        filled[fold_of[each]] += counts[each]
    return (fold_of[group] == np.arange(n_folds)[:, None]) * weight
