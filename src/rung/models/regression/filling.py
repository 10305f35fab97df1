"""Predicting rows with gaps: as a mixture over the values that their other inputs make likely."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from rung.core.soundness import FINITE, check_array, check_range, require
from rung.models.regression.design import Variable

# A row with several gaps gets so many completions, each after so many rounds over its gaps.
_N_COMPLETIONS, _N_ROUNDS = 32, 3
_NEGLIGIBLE = 1e-4
# A row's completions are averaged within bands of so many log odds. That moves a probability by
# about 0.001.
_BAND = 0.5


@dataclass(frozen=True)
class Filler:
    """The input numbered `source` takes one of the `values`, overall with these `shares`.

    Their log probabilities in one row are, but for a constant, the (value, column) `weights` times
    1 and the columns of the `predictors`. An input that belongs to the groups of the grouping
    numbered `grouping` has `of_groups`, with a value for each known group that had a gap and NaN
    for the others. That is otherwise empty.
    """

    source: int
    values: np.ndarray
    shares: np.ndarray
    predictors: tuple[Variable, ...]
    weights: np.ndarray
    grouping: int
    of_groups: np.ndarray

    def proba(self, x: np.ndarray) -> np.ndarray:
        """(row, value)."""
        columns = np.hstack([np.ones((len(x), 1)), *(each(x) for each in self.predictors)])
        with np.errstate(over="ignore", invalid="ignore"):
            scores = np.clip(np.nan_to_num(columns @ self.weights.T), -1e300, 1e300)
        return np.asarray(softmax(scores, axis=1))

    def check(self, n_inputs: int, n_groups: Sequence[int]) -> None:
        require(self.source < n_inputs, "a gap is filled in an input that there is not")
        for each in self.predictors:
            each.check(n_inputs)
        n_values, width = len(self.values), 1 + sum(len(each.fill) for each in self.predictors)
        require(n_values > 0, "a gap has no values to be filled with")
        kept = self.of_groups[~np.isnan(self.of_groups)]
        check_range("a value for a gap", np.append(self.values, kept), -FINITE, FINITE)
        check_array("the shares of values for a gap", self.shares, (n_values,), 0, 1)
        check_array("the weights for a gap", self.weights, (n_values, width), -FINITE, FINITE)
        if len(self.of_groups):
            matches = list(n_groups[self.grouping :][:1]) == [len(self.of_groups)]
            require(matches, "the values for gaps do not match the groups")


class Completed(NamedTuple):
    """Rows `x` without gaps, in order of the `row` that each stands for, with this `share`."""

    x: np.ndarray
    row: np.ndarray
    share: np.ndarray


def completed(fillers: Sequence[Filler], x: np.ndarray) -> Completed:
    """A row's completions do not depend on the other rows."""
    gaps = np.isnan(x[:, [each.source for each in fillers]])
    n_gaps = gaps.sum(axis=1)
    whole, several = np.flatnonzero(n_gaps == 0), np.flatnonzero(n_gaps > 1)
    parts = [Completed(x[whole], whole, np.ones(len(whole)))]
    for filler, missing in zip(fillers, gaps.T, strict=True):
        if len(rows := np.flatnonzero(missing & (n_gaps == 1))):
            parts.append(_with_each_value(filler, x, rows))
    if len(several):
        parts.append(_with_drawn_values(fillers, x, several))
    found = Completed(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(found.row, kind="stable")
    return Completed(*(each[order] for each in found))


def condensed(found: Completed, columns: np.ndarray, score: np.ndarray) -> Completed:
    """A few rows of `columns` for each row: the means of its completions of like `score`."""
    order = np.lexsort([score, found.row])
    row, share = found.row, found.share[order]
    band = np.round((score[order] - np.bincount(row, found.share * score)[row]) / _BAND)
    starts = np.flatnonzero(np.diff([row, band], prepend=-1).any(axis=0))
    total = np.add.reduceat(share, starts)
    means = np.add.reduceat(share[:, None] * columns[order], starts) / total[:, None]
    return Completed(means, row[starts], total)


def _with_each_value(filler: Filler, x: np.ndarray, rows: np.ndarray) -> Completed:
    p = filler.proba(x[rows])
    which, value = np.nonzero(p > _NEGLIGIBLE)
    filled, share = x[rows[which]], p[which, value]
    filled[:, filler.source] = filler.values[value]
    return Completed(filled, rows[which], share / np.bincount(which, share)[which])


def _with_drawn_values(fillers: Sequence[Filler], x: np.ndarray, rows: np.ndarray) -> Completed:
    """By Gibbs sampling, with the same evenly spread random numbers for every row."""
    rng, row = np.random.default_rng(0), np.repeat(rows, _N_COMPLETIONS)
    filled = x[row]
    gaps = np.isnan(filled)
    for done in range(_N_ROUNDS):
        for filler in fillers:
            uniforms = (rng.permutation(_N_COMPLETIONS) + 0.5) / _N_COMPLETIONS
            if len(own := np.flatnonzero(gaps[:, filler.source])):
                p = filler.proba(filled[own]) if done else filler.shares[None]
                above = np.cumsum(p, axis=1)[:, :-1] < uniforms[own % _N_COMPLETIONS, None]
                filled[own, filler.source] = filler.values[above.sum(axis=1)]
    return Completed(filled, row, np.full(len(row), 1 / _N_COMPLETIONS))
