"""Folds of a table that never split a case or a group, and a model's predictions for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rung.core.data import Data
from rung.core.model import Model
from rung.core.posterior import mean_proba
from rung.core.scoring import Predictions
from rung.errors import RungError


@dataclass(frozen=True)
class Folds:
    """`held` is (fold, row): how much of the weight of each row of `data` each fold holds out.

    A row that counts several cases can lie in several folds. Its part in one fold is a piece.
    Pieces are in the order of their folds, and within a fold in that of their rows.
    """

    data: Data
    held: np.ndarray

    @classmethod
    def deal(
        cls, rng: np.random.Generator, data: Data, n_folds: int, stratified: bool = True
    ) -> "Folds":
        """At random. No fold is empty, so there may be fewer than `n_folds`.

        Stratified folds tell a model the classes' shares among the held-out cases. That lowers its
        log loss by about (classes - 1) / cases, and the baseline's alike.
        """
        strata = data.y if stratified else np.zeros_like(data.y)
        if data.group is None:
            held = unit_folds(rng, strata, data.cases, n_folds)
            held = held * data.weight if data.sampling else held
        elif data.group.min() == data.group.max():
            raise RungError("All rows are in one group, so none can be held out. Check the groups.")
        else:
            held = group_folds(rng, strata, data.weight, data.group, n_folds)
        return cls(data, held[held.any(axis=1)])

    def __len__(self) -> int:
        return len(self.held)

    def first(self, n_folds: int) -> Self:
        return replace(self, held=self.held[:n_folds])

    @property
    def method(self) -> str:
        """In words, for a table of scores."""
        return f"{len(self)}-fold" + ("" if self.data.group is None else ", in whole groups")

    def kept(self, fold: int) -> np.ndarray:
        """Each row's weight in the fit without this fold."""
        return np.maximum(self.data.weight - self.held[fold], 0)

    def training(self, fold: int) -> Data:
        return self.data.reweighted(self.kept(fold))

    def class_shares(self, fold: int) -> np.ndarray:
        """In the fit without this fold, with half a case more of each."""
        counts = np.bincount(self.data.y, self.kept(fold), self.data.n_classes) + 0.5
        return counts / counts.sum()

    def refit(
        self, rng: np.random.Generator, model: Model, fold: int, n_jobs: int | None = 1
    ) -> tuple[np.ndarray, bool]:
        """Its (piece, class) probabilities by a fit without it, and whether that fit converged."""
        fit = model.fit(rng, self.training(fold))
        if fit.diagnostics.interrupted:
            raise KeyboardInterrupt
        x = self.data.x[self.held[fold] > 0]
        return mean_proba(fit.posterior, x, n_jobs), fit.diagnostics.converged

    def by_row(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """From each fold's (piece, ...) values, each row's mean. One in no fold gets 0."""
        mean = np.zeros((len(self.data.y), *by_fold[0].shape[1:]))
        total = self.held.sum(axis=0)
        for held, values in zip(self.held, by_fold, strict=True):
            rows = held > 0
            mean[rows] += (values.T * (held[rows] / total[rows])).T
        return mean

    def predictions(self, by_fold: Sequence[np.ndarray]) -> Predictions:
        """From each fold's (piece, class) probabilities."""
        fold, row = np.nonzero(self.held)
        data = self.data
        group = None if (clusters := data.clusters) is None else clusters[row]
        proba = np.concatenate(by_fold)
        return Predictions(data.y[row], self.held[fold, row], proba, group, data.sampling)

    def baseline(self) -> list[np.ndarray]:
        """Each fold's (piece, class) probabilities by the baseline, which ignores the inputs."""
        sizes = np.count_nonzero(self.held, axis=1)
        return [np.tile(self.class_shares(fold), (n, 1)) for fold, n in enumerate(sizes)]


def unit_folds(
    rng: np.random.Generator, y: np.ndarray, weight: np.ndarray, n_folds: int
) -> np.ndarray:
    """`Folds.held` for independent rows whose weights are counts.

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
    """`Folds.held`, where each group goes whole to the fold that most lacks its classes."""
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
