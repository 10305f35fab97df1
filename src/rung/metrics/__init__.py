"""Scores that know the order of the labels, and scikit-learn scorers made from them.

Lower is better, except for `quadratic_kappa`.

Examples
--------
>>> from rung import metrics
>>> metrics.mean_absolute_error(["low", "high"], ["low", "low"], order=["low", "mid", "high"])
1.0
"""

from rung.metrics.scorer import make_scorer
from rung.metrics.scores import (
    calibration_error,
    expected_cost,
    macro_mean_absolute_error,
    mean_absolute_error,
    quadratic_kappa,
    ranked_probability_score,
)

__all__ = [
    "calibration_error",
    "expected_cost",
    "macro_mean_absolute_error",
    "make_scorer",
    "mean_absolute_error",
    "quadratic_kappa",
    "ranked_probability_score",
]
