"""Cutting rows into segments by a column, and testing each segment's calibration."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from rung.core.data import mean_and_error
from rung.core.scoring import Predictions
from rung.errors import RungError, no_such
from rung.fitted import Fitted
from rung.tables.frames import as_series, as_table, check_in_step, check_length, factorized
from rung.tables.spellings import as_text

ALL = "(all)"
MISSING = "(missing)"
MOST_SEGMENTS = 1000
# With more distinct values than this, dates go by month and quantities by fifths.
_FEW_VALUES = 20
# Whole numbers that are no input are taken for codes, up to so many.
_MOST_CODES = 200
_N_BANDS = 5


class Segments(NamedTuple):
    """Each row's `code`, which is a place among the `names`. `column` is what they go by."""

    column: str
    names: list[str]
    code: np.ndarray

    @classmethod
    def of(cls, by: Any, X: Any, y: Any, fitted: Fitted | None) -> "Segments":
        """`by` names a column of `X`, or has a value for each row, as do the labels `y`."""
        table = as_table(X)
        if np.isscalar(by):
            if (name := as_text(by)) not in table.names_or_places:
                raise no_such("column", name, table.names_or_places)
            values = table.columns[table.names_or_places.index(name)]
        else:
            check_in_step(X, by=by)
            values = as_series(by, "by")
            if 0 < len(values) < table.n_rows and values.isin(table.names_or_places).all():
                raise RungError(
                    "by takes one column, and not a list of them. To cross several, give their "
                    """joined values, as in X[names].astype(str).agg(" / ".join, axis=1)."""
                )
            check_length(table.n_rows, len(values), "by")
            name = as_text(values.name or "segment")
        target = as_series(y, "y")
        if (
            np.array_equal(pd.factorize(values)[0], pd.factorize(target)[0])
            and values.duplicated().mean() > 0.9
            and values.nunique() > 1
        ):
            raise RungError(
                f"The segments of {name!r} are the labels themselves, so no model could be "
                "calibrated within them. Choose something that is known before the outcome."
            )
        inputs = () if fitted is None else fitted.schema.columns
        values = _coarsened(values, any(c.name == name and c.kind == "number" for c in inputs))
        codes, texts = factorized(values, name)
        if len(texts) > MOST_SEGMENTS:
            raise RungError(
                f"{name!r} has {len(texts):,} different values; the limit for segments is "
                f"{MOST_SEGMENTS:,}. Choose a column such as a region, an age band or a month."
            )
        first = values.iloc[np.unique(codes, return_index=True)[1][-len(texts) or len(codes) :]]
        in_order = first.astype(str) if first.dtype == object else first
        names = list(dict.fromkeys(texts[at] for at in in_order.array.argsort()))
        names += [MISSING] if (codes < 0).any() and MISSING not in names else []
        places = {text: place for place, text in enumerate(names)}
        code = np.array([places.get(text, -1) for text in (*texts, MISSING)])[codes]
        return cls(name, [f"{text} " if text == ALL else text for text in names], code)

    def take(self, rows: np.ndarray) -> "Segments":
        return self._replace(code=self.code[rows])

    def rows(self) -> dict[str, np.ndarray]:
        """Those of each segment that has any."""
        return {
            self.names[code]: np.flatnonzero(self.code == code) for code in np.unique(self.code)
        }


def _coarsened(values: pd.Series, is_quantity: bool) -> pd.Series:
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("date", "datetime"):
        values = pd.to_datetime(values, utc=True)
    if values.dtype.kind == "O" and values.nunique() > _FEW_VALUES:
        texts = values.dropna().astype(str)
        if texts.str.match(r"\d{4}-\d\d-\d\d($|[ T]\d\d:)").all():
            return values.astype(str).str[:7].mask(values.isna())
    if values.dtype.kind == "m" and values.nunique() > _FEW_VALUES:
        values, is_quantity = values / pd.Timedelta(days=1), True
    if values.dtype.kind not in "Miuf":
        return values
    n_distinct = values.nunique()
    if values.dtype.kind == "M":
        return values.dt.strftime("%Y-%m" if n_distinct > _FEW_VALUES else "%Y-%m-%d")
    are_codes = not is_quantity and n_distinct <= _MOST_CODES and not (values % 1).any()
    if n_distinct <= _FEW_VALUES or are_codes:
        return values
    numbers = values.astype(float)
    edges = numbers.quantile(np.arange(1, _N_BANDS) / _N_BANDS, interpolation="lower").unique()
    band = pd.Series(np.searchsorted(edges, numbers), values.index).mask(numbers.isna())
    ends = numbers.groupby(band).agg(["min", "max"]).map("{:.10g}".format)
    names = ends["min"].where(ends["min"] == ends["max"], ends["min"] + " to " + ends["max"])
    return band.map(names).astype(pd.CategoricalDtype(names.unique()))


# --------------------------------------------------------------------------------------------------
# Whether the outcomes of some cases are as their probabilities say.

# No fitted model is exactly right, so a gap counts only beyond the lesser of these shares of one
# case's standard deviation and of its variance: 1.5 points, or a tenth of a rare label's rate.
_LEAST_OF_SD = 0.03
_LEAST_OF_VARIANCE = 0.1
_LEAST_PROBABILITY = 1e-4


def correlation_in_groups(cases: Predictions) -> float:
    """That of two cases' errors in the commonest label or in rank, whichever is more."""
    n_levels = cases.proba.shape[1]
    found = [0.0]
    for worth in (np.arange(n_levels), np.arange(n_levels) == np.bincount(cases.y).argmax()):
        _, shown, variances = _gap(cases, worth)
        apart, together = (implied_error(cases, variances, each) ** 2 for each in (0, 1))
        found += [(shown**2 - apart) / (together - apart)] if together > 1.001 * apart else []
    return min(max(found), 1.0)


def implied_error(cases: Predictions, variances: np.ndarray, correlation: float) -> float:
    """Of a mean of cases with these `variances`, and that `correlation` within any groups."""
    weight = cases.weight
    total = (weight**2 if cases.sampling else weight) @ variances
    if cases.group is not None:
        together = np.sum(np.bincount(cases.group, weight * np.sqrt(variances)) ** 2)
        total += correlation * max(together - total, 0)
    return float(np.sqrt(total) / weight.sum())


def chance_if_calibrated(cases: Predictions, ordered: bool, correlation: float) -> float:
    """An upper bound on how often right probabilities would look so wrong.

    Three questions share that chance. Is the mean rank as expected? Is the log loss as the model
    itself expects, so that it is neither too sure nor too unsure (after Spiegelhalter, 1986)? And
    is each label as common as expected?
    """
    n_levels = cases.proba.shape[1]
    questions = [[np.log(cases.proba + _LEAST_PROBABILITY)]]
    if ordered or n_levels == 2:
        questions.append([np.arange(n_levels, dtype=float)])
    if n_levels > 2:
        questions.append(list(np.eye(n_levels)))
    chances = [
        len(each) * min(_chance(cases, worth, correlation) for worth in each) for each in questions
    ]
    return min(len(chances) * min(chances), 1.0)


def _gap(cases: Predictions, worth: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The true labels' mean `worth` less that expected, its error, and each case's variance."""
    worth = worth - np.sum(cases.proba * worth, axis=1, keepdims=True)
    own = worth[np.arange(len(worth)), cases.y]
    return *mean_and_error(own, cases.weight, cases.group), np.sum(cases.proba * worth**2, axis=1)


def _chance(cases: Predictions, worth: np.ndarray, correlation: float) -> float:
    """Of so large a gap.

    The standard error is the larger of what the outcomes show and what the probabilities imply.
    The first is too small where a rare label happens to be absent.
    """
    gap, shown, variances = _gap(cases, worth)
    variance = np.average(variances, weights=cases.weight)
    excess = abs(gap) - min(_LEAST_OF_SD * variance**0.5, _LEAST_OF_VARIANCE * variance)
    if (freedom := cases.n_independent - 1) < 0.5 or excess <= 0:
        return 1.0
    error = max(shown, implied_error(cases, variances, correlation), 1e-12)
    return float(2 * stdtr(freedom, -excess / error))
