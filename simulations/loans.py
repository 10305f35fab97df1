"""A book of loans, with columns of every kind and graded by a known rule."""

import numpy as np
import pandas as pd
from scipy.special import expit

GRADES = list("ABCDEFG")
REGIONS = ["north", "south", "east", "west", "coast", "hills", "lakes", "plains"]
_CUTS = np.array([-3.0, -1.7, -0.6, 0.5, 1.6, 2.9])


def loans(rng: np.random.Generator, n_rows: int) -> pd.DataFrame:
    """Twenty inputs: numbers, some skewed or with gaps, categories, booleans and a date."""
    x = pd.DataFrame({f"ratio_{i}": rng.normal(size=n_rows).round(3) for i in range(7)})
    x["income"] = rng.lognormal(10.5, 0.8, n_rows).round()
    x["amount"] = rng.lognormal(9, 1, n_rows).round(-1)
    x["debt"] = rng.beta(2, 4, n_rows).round(3)
    x["age"] = rng.integers(19, 75, n_rows)
    x["arrears"] = rng.poisson(0.5, n_rows)
    x["years_employed"] = np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(0, 30, n_rows))
    x["region"] = rng.choice(REGIONS, n_rows)
    x["purpose"] = rng.choice(["car", "home", "study", "business", "other"], n_rows)
    x["housing"] = rng.choice(["own", "rent", "family"], n_rows)
    x["channel"] = rng.choice(["branch", "web", "broker"], n_rows)
    x["secured"] = rng.random(n_rows) < 0.4
    x["returning"] = rng.random(n_rows) < 0.3
    x["opened"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D")
    return x


def true_proba(x: pd.DataFrame, shift: float | np.ndarray = 0.0, slope: float = 1.0) -> np.ndarray:
    """(row, grade). The score is multiplied by `slope`, and then moved up by `shift`."""
    score = (
        5 * (x["debt"] - 0.33)
        - 0.9 * (np.log(x["income"]) - 10.5)
        + 0.9 * np.minimum(x["arrears"], 2)
        + 0.7 * np.abs(x["ratio_0"])
        + 0.6 * x["ratio_1"] * x["ratio_2"]
        + 0.8 * (x["age"] < 27)
        + 0.7 * (x["purpose"] == "business")
        - 0.8 * x["secured"]
        + 0.5 * x["years_employed"].isna()
        - 1.0
    )
    below = expit(_CUTS - (slope * score + shift).to_numpy(float)[:, None])
    return np.diff(below, prepend=0, append=1)


def drawn(rng: np.random.Generator, proba: np.ndarray) -> np.ndarray:
    """A code for each row of (row, level) probabilities."""
    return (np.cumsum(proba[:, :-1], axis=1) < rng.random((len(proba), 1))).sum(axis=1)
