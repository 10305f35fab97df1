"""A linear model's coefficients under the user's column names."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from rung.core.parts import Change, Coefficients, Pair
from rung.fitted import Fitted
from rung.tables.schema import Schema

# Where the draws' mean is this many standard deviations from the mode, they give the interval.
_MOST_SKEW = 0.5
# So they do where all have one sign though the mean is this near 0, as under `monotone`.
_NEAR_ZERO = 2.4


def by_class(fitted: Fitted, reference: int = 0) -> list[tuple[Any, Coefficients]]:
    """Each other label with its coefficients against the reference, if the model has such."""
    others = [] if fitted.labels.ordered else enumerate(fitted.labels.values)
    describe = fitted.posterior.describe_coefficients
    found = [(label, describe(Pair(i, reference))) for i, label in others if i != reference]
    return [(label, each) for label, each in found if each is not None]


def coefficient_table(schema: Schema, coefficients: Coefficients, interval: float) -> pd.DataFrame:
    """The table of `OrdinalLinear.odds_ratios`."""
    words = [change_in_words(schema, change) for change in coefficients.changes]
    mean, sd = coefficients.mean, coefficients.sd
    half_width = ndtri((1 + interval) / 2) * sd
    low = mean - half_width
    high = mean + half_width
    draws, _ = coefficients.draws()
    skewed = np.abs(draws.mean(axis=0) - mean) > _MOST_SKEW * sd
    near_zero = np.abs(mean) < np.maximum(_NEAR_ZERO * sd, half_width)
    skewed |= near_zero & (np.ptp(np.sign(draws), axis=0) == 0)
    skewed &= not coefficients.unshrunk
    ends = np.quantile(draws[:, skewed], [(1 - interval) / 2, (1 + interval) / 2], axis=0)
    low[skewed], high[skewed] = np.minimum(ends[0], mean[skewed]), np.maximum(ends[1], mean[skewed])
    figures = {"coefficient": mean, "sd": sd, "coefficient_low": low, "coefficient_high": high}
    if coefficients.link.on_log_odds:
        with np.errstate(over="ignore"):
            figures = {
                "odds_ratio": np.exp(mean),
                "low": np.exp(low),
                "high": np.exp(high),
            } | figures
    return pd.DataFrame(words, columns=["input", "change"]).assign(**figures)


def change_in_words(schema: Schema, change: Change) -> tuple[str, str]:
    """The input's name, and how it changes."""
    column = schema.columns[change.source]
    if change.kind == "unit":
        unit = " day" if column.in_days else " level" if column.ordered else ""
        return column.name, f"+1{unit}"
    if change.kind == "pooled":
        return column.name, f"{column.categories[change.level]} vs typical"
    if change.kind == "missing":
        return column.name, "missing vs average"
    return (
        column.name,
        f"{column.categories[change.level]} vs {column.categories[change.reference]}",
    )
