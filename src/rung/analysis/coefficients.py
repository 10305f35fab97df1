"""The coefficients of the linear models and of the regression, under the user's names."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr, stdtrit

from rung.core.parts import Change, Coefficients, Pair
from rung.fitted import Fitted
from rung.formulas.designs import level_name
from rung.models.regression.posterior import (
    INTERCEPT,
    Parameter,
    RegressionPosterior,
    own_effects,
    parameters,
)
from rung.runtime.parallel import blocks
from rung.tables.schema import Schema
from rung.tables.spellings import as_text

# Papers quote this width, whatever that of a report's other intervals.
INTERVAL = 0.95

# --------------------------------------------------------------------------------------------------
# A linear model's coefficients under the user's column names.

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


# --------------------------------------------------------------------------------------------------
# A regression's parameters under the user's names.


class PosteriorSummary(NamedTuple):
    """Of each of some quantities, from its draws."""

    estimate: np.ndarray
    sd: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_positive: np.ndarray

    @classmethod
    def of(
        cls, draws: np.ndarray, interval: float, freedom: int | None = None
    ) -> "PosteriorSummary":
        """`draws` is (draw, quantity). A draw of exactly 0 is half positive.

        Where their spread is known with only so many degrees of `freedom`, the interval and the
        probability allow for that, as Student's t does.
        """
        upper = (1 + interval) / 2
        mean = draws.mean(axis=0)
        low, high = np.quantile(draws, [1 - upper, upper], axis=0)
        size = np.maximum(np.abs(draws).max(axis=0), 1e-300)
        sd = (draws / size).std(axis=0) * size
        positive = (1 + np.sign(draws).mean(axis=0)) / 2
        if freedom is not None:
            low, high = mean + ([low, high] - mean) * stdtrit(freedom, upper) / ndtri(upper)
            z = ndtri(positive)
            positive = stdtr(freedom, np.where(np.isinf(z), mean / np.maximum(sd, 1e-300), z))
        return cls(mean, sd, low, high, positive)

    def within_bounds(self, kinds: Sequence[str]) -> "PosteriorSummary":
        """No interval of these kinds of parameter goes where such a one cannot."""
        least = [{"group_sd": 0, "group_correlation": -1}.get(kind, -np.inf) for kind in kinds]
        most = [1 if kind == "group_correlation" else np.inf for kind in kinds]
        return self._replace(low=np.maximum(self.low, least), high=np.minimum(self.high, most))


def freedom_of(fitted: Fitted) -> int | None:
    """The degrees of freedom of a survey in strata."""
    posterior = regression_of(fitted)
    return None if posterior is None or posterior.survey is None else posterior.survey.freedom


def regression_of(fitted: Fitted) -> RegressionPosterior | None:
    posterior = fitted.posterior.unwrapped()
    return posterior if isinstance(posterior, RegressionPosterior) else None


def named_parameters(fitted: Fitted) -> list[Parameter]:
    """With the labels on either side of a cut point in its term. Empty for other models."""
    posterior = regression_of(fitted)
    named = []
    for each in [] if posterior is None else parameters(posterior):
        cut = "|".join(as_text(fitted.labels.values[rank]) for rank in each.between)
        named.append(each._replace(term=" @ ".join(filter(None, [each.term, cut]))))
    return named


def summary_table(fitted: Fitted, interval: float, exceeds: float | None = None) -> pd.DataFrame:
    found = named_parameters(fitted)
    draws = np.column_stack([each.draws.ravel() for each in found])
    figures = PosteriorSummary.of(draws, interval, freedom_of(fitted))
    figures = figures.within_bounds([each.kind for each in found])
    names = {"kind": [each.kind for each in found], "term": [each.term for each in found]}
    table = pd.DataFrame(names | figures._asdict())
    towards_higher = table["kind"].map({"effect": 1.0, "nominal": -1.0}).to_numpy(float)
    if exceeds is not None:
        beyond = PosteriorSummary.of(draws * towards_higher - exceeds, interval, freedom_of(fitted))
        table["p_exceeds"] = beyond.p_positive
    if fitted.regression.link.on_log_odds:
        with np.errstate(over="ignore"):
            odds = np.exp(towards_higher * [figures.estimate, figures.low, figures.high])
        table["odds_ratio"] = odds[0]
        table["odds_ratio_low"], table["odds_ratio_high"] = np.sort(odds[1:], axis=0)
    if included := included_terms(fitted):
        is_slope = table["kind"].isin(["effect", "nominal", "scale"])
        table["includes"] = table["term"].str.replace(r" @ .*", "", regex=True).map(included)
        table["includes"] = table["includes"].where(is_slope).fillna("")
    return table


def included_terms(fitted: Fitted) -> dict[str, str]:
    """For each term that others repeat, those others, whose effects cannot be told from its own."""
    posterior, found = regression_of(fitted), defaultdict(list)
    for ties in () if posterior is None else posterior.terms.ties:
        for kept, dropped in zip(*np.nonzero(ties.transform), strict=True):
            if ties.names[kept] != ties.names[dropped]:
                found[ties.names[kept]].append(ties.names[dropped])
    return {name: ", ".join(dict.fromkeys(others)) for name, others in found.items()}


def group_table(fitted: Fitted, interval: float) -> pd.DataFrame:
    posterior = regression_of(fitted)
    tables = []
    assert posterior is not None
    for index, grouping in enumerate(posterior.terms.groupings):
        columns = [fitted.schema.columns[source] for source in grouping.sources]
        terms = ["intercept" if name == INTERCEPT else name for name in grouping.design.names]
        for part in blocks(len(grouping.keys), len(posterior.groups[index].effects) * len(terms)):
            groups = [":".join(map(level_name, columns, key)) for key in grouping.keys[part]]
            draws = own_effects(posterior, index, part).transpose(0, 2, 1)
            names = {
                "grouping": grouping.name,
                "group": np.repeat(groups, len(terms)),
                "term": np.tile(terms, len(groups)),
            }
            figures = PosteriorSummary.of(draws.reshape(len(draws), -1), interval)
            tables.append(pd.DataFrame(names | figures._asdict()))
    if not tables:
        return pd.DataFrame(columns=["grouping", "group", "term", *PosteriorSummary._fields])
    return pd.concat(tables, ignore_index=True)
