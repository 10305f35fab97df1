"""The changes of one input that a linear model's coefficients are quoted for."""

from collections.abc import Iterator

import numpy as np

from rung.core.features import MISSING, NUMBER, STEP, Features
from rung.core.parts import Change


def changes_of(features: Features) -> tuple[tuple[Change, ...], np.ndarray]:
    """Each change, and (change, feature): what it adds to the features."""
    found = list(_contrasts(features))
    contrasts = np.reshape([contrast for _, contrast in found], (len(found), len(features)))
    return tuple(change for change, _ in found), contrasts


def _reference_of(features: Features, source: int) -> int:
    """The feature that marks an input's first category."""
    return int(np.argmax((features.source == source) & (features.level >= 0)))


def _contrasts(features: Features) -> Iterator[tuple[Change, np.ndarray]]:
    """Each change of one input, and what it adds to the features."""
    pairs = zip(features.source.tolist(), features.level.tolist(), strict=True)
    for index, (source, level) in enumerate(pairs):
        contrast = np.zeros(len(features))
        contrast[index] = 1 / features.scale[index]
        steps = np.flatnonzero((features.source == source) & (features.level == STEP))
        if level == NUMBER and len(steps):
            # Each ordered category differs from the first by the trend, and by the steps below it.
            for band in range(1, len(steps) + 1):
                total = band * contrast
                total[steps[:band]] = 1 / features.scale[steps[:band]]
                yield Change(source, "category", band), total
        elif level == NUMBER:
            yield Change(source, "unit", spread=float(features.scale[index])), contrast
        elif level == MISSING:
            yield Change(source, "missing"), contrast
        elif level >= 0 and index != (reference := _reference_of(features, source)):
            contrast[reference] = -1
            yield Change(source, "category", level, int(features.level[reference])), contrast


def reference_row(features: Features) -> np.ndarray:
    """The features, unbounded, where every number is 0 and every category is its first."""
    values = np.zeros(len(features))
    for source in np.unique(features.source[features.level >= 0]):
        values[_reference_of(features, source)] = 1
    return np.where(
        features.level == STEP, features.low, (values - features.centre) / features.scale
    )
