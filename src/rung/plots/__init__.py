"""Plots of a fitted model. Each takes Matplotlib axes, or makes them, and returns them.

Examples
--------
>>> import rung
>>> X, y = [[1, 5], [2, 3], [3, 8], [4, 1], [5, 9], [6, 2]], [1, 1, 2, 2, 3, 3]
>>> model = rung.OrdinalLinear().fit(X, y)
>>> rung.plots.importance(model, X).figure.savefig("importance.png")
"""

from rung.plots.maps import rank_maps
from rung.plots.tables import (
    calibration,
    confusion,
    effects,
    gate_tree,
    importance,
    interactions,
    mars_terms,
    predictive_check,
    reasons,
    traces,
)

__all__ = [
    "calibration",
    "confusion",
    "effects",
    "gate_tree",
    "importance",
    "interactions",
    "mars_terms",
    "predictive_check",
    "rank_maps",
    "reasons",
    "traces",
]
