"""A linear model's coefficients under the user's column names."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from rung.core.parts import Change, Coefficients
from rung.tables.schema import Schema


def coefficient_table(schema: Schema, coefficients: Coefficients, interval: float) -> pd.DataFrame:
    """The table of `OrdinalLinear.odds_ratios`."""
    words = [change_in_words(schema, change) for change in coefficients.changes]
    mean, sd = coefficients.mean, coefficients.sd
    half_width = ndtri((1 + interval) / 2) * sd
    low, high = mean - half_width, mean + half_width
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
        return column.name, "+1 day" if column.kind == "date" else "+1"
    if change.kind == "missing":
        return column.name, "missing vs average"
    return (
        column.name,
        f"{column.categories[change.level]} vs {column.categories[change.reference]}",
    )
