"""Which inputs go together, and what value one takes when another is set."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.stats import rankdata

from rung.analysis.explainer import ROWS_FOR_GRID, Explainer, typical
from rung.tables.schema import Column

# Correlations from which two inputs are the same, are near copies, can pass for each other, and
# can hide each other.
SAME, NEAR_COPY, ALIKE, RELATED = 0.99, 0.9, 0.7, 0.5
_MOST_CATEGORIES = 32
# A curve through fewer distinct values would fit almost anything.
_FEWEST_FOR_CURVE = 20
# Being missing is so many standard deviations from the other values. Then inputs that are often
# missing together are related, but that alone never makes them near copies.
_GAP_DISTANCE = 1.8
# A follower's value comes from this share of the rows: those nearest to the leader's value.
_NEAREST_SHARE = 0.2


def association(
    explainer: Explainer, inputs: Sequence[int], others: Sequence[int] | None = None
) -> np.ndarray:
    """(input, other): the multiple correlation with which each input explains each other one.

    Numbers count by their ranks, and categories by their indicators. What chance would explain is
    taken off. A column that only names groups goes with nothing.
    """
    rows, _ = explainer.samples(ROWS_FOR_GRID)
    columns = explainer.fitted.schema.columns
    others = inputs if others is None else others
    parts = [_features(columns[index], rows[:, index])[0] for index in others]
    targets = np.hstack(parts)
    owner = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    total = np.maximum(np.bincount(owner, np.sum(targets**2, axis=0)), 1e-9)
    size = min(_n_independent(explainer), len(rows))
    shares = np.zeros((len(inputs), len(others)))
    for place, index in enumerate(inputs):
        basis = orth(_features(columns[index], rows[:, index])[1], 1e-8)
        if (freedom := size - 1 - basis.shape[1]) >= 1:
            explained = np.bincount(owner, np.sum((basis.T @ targets) ** 2, axis=0))
            shares[place] = 1 - (1 - explained / total) * (size - 1) / freedom
    return np.sqrt(np.clip(shares, 0, 1))


def followers(explainer: Explainer, leaders: Sequence[int]) -> dict[int, list[int]]:
    """For each leader, the other inputs whose values all but follow from its own."""
    rows, _ = explainer.samples(ROWS_FOR_GRID)
    columns = explainer.fitted.schema.columns
    follows = association(explainer, leaders, range(len(columns))) >= NEAR_COPY
    # A number's bands explain it well, although a curve in the number does not explain them.
    n_values = np.array([len(np.unique(values)) for values in rows.T])
    bands = [index for index, column in enumerate(columns) if column.kind == "category"]
    coarser = n_values[bands] <= n_values[leaders, None]
    follows[:, bands] |= coarser & (association(explainer, bands, leaders).T >= NEAR_COPY)
    follows[np.arange(len(leaders)), leaders] = False
    return {a: np.flatnonzero(row).tolist() for a, row in zip(leaders, follows, strict=True)}


def value_with(
    column: Column, own: np.ndarray, leader: Column, leading: np.ndarray, value: float
) -> float:
    """The usual value of `column` in rows where the `leader` has `value`.

    `own` and `leading` are the two inputs' values in a sample of rows.
    """
    equal = np.isnan(leading) if np.isnan(value) else leading == value
    known = ~np.isnan(leading) & ~np.isnan(own)
    few_values = leader.kind == "category" or len(np.unique(leading)) < _FEWEST_FOR_CURVE
    if np.isnan(value) or (equal.any() and few_values) or not known.any():
        return _usual(column, own[equal])
    own = own[known]
    offset = leading[known] / 2 - value / 2
    if column.kind == "category" or len(np.unique(own)) < _FEWEST_FOR_CURVE:
        return _usual(column, own[np.abs(offset) == np.abs(offset).min()])
    near = np.abs(offset) <= np.quantile(np.abs(offset), _NEAREST_SHARE)
    design = np.vander(offset[near] / (np.abs(offset[near]).max() or 1), 2)
    return float(np.clip(np.linalg.lstsq(design, own[near])[0][-1], own.min(), own.max()))


def _usual(column: Column, values: np.ndarray) -> float:
    return np.nan if 2 * np.isnan(values).sum() > len(values) else typical(column, values)


def _features(column: Column, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(row, feature) twice: what there is to explain, and what to explain others with."""
    if column.grouping:
        return np.zeros((len(values), 1)), np.zeros((len(values), 1))
    if column.kind == "category" and not column.ordered:
        # Numbered as they come, so that copies keep the same categories where counts tie.
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        commonest = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_CATEGORIES]
        target = basis = 1.0 * (codes[:, None] == commonest)
    else:
        gaps = np.isnan(values)
        rank = np.zeros(len(values))
        if not gaps.all():
            centred = rankdata(values[~gaps]) - ((~gaps).sum() + 1) / 2
            rank[~gaps] = centred / (centred.std() or 1)
        target = basis = np.column_stack([rank, _GAP_DISTANCE * gaps])
        if len(np.unique(values)) >= _FEWEST_FOR_CURVE:
            basis = np.column_stack([target, rank**2])
    return target - target.mean(axis=0), basis - basis.mean(axis=0)


def _n_independent(explainer: Explainer) -> float:
    """How many equally weighted rows the explainer's are worth."""
    weight = explainer.weight / explainer.weight.max()
    n_rows = weight.sum() ** 2 / (weight @ weight)
    counted = explainer.fitted.origin.weighting == "counts"
    return float(max(n_rows, counted * explainer.weight.sum()))
