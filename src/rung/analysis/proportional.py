"""Checking that each input has one effect along the whole scale."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rung.analysis.coefficients import regression_of
from rung.analysis.cross_validation import rows_to_score
from rung.core.cumulative import cumulative_sums, first_cuts
from rung.core.data import Data, subsample
from rung.core.links import LOGIT
from rung.errors import RungError
from rung.fitted import Fitted
from rung.fitting import options
from rung.formulas.model import asked_by, learn_terms, needed
from rung.formulas.terms import Texts
from rung.helptext import documented
from rung.inference.newton import find_mode
from rung.models.regression.departures import departures
from rung.models.regression.design import Design
from rung.models.regression.problem import EFFECT_SD
from rung.runtime.parallel import one_blas_thread
from rung.tables.frames import as_table, check_in_step, summary_like
from rung.tables.labels import Order
from rung.tables.schema import Schema
from rung.tables.studies import NO_STUDY
from rung.tables.training import weighting_of_whole

# The assumption fails for an input whose evidence passes all three. The first is for all inputs.
_FALSE_ALARMS = 0.01
_LEAST_FACTOR = 10
_LEAST_SPREAD = 0.2
_CUMULATIVE = ("OrdinalLinear", "OrdinalRegression", "OrdinalMARS", "OrdinalGP")
# A report examines a sample of about so many rows times columns.
_CELLS_IN_A_REPORT = 2_000_000


@documented
def proportional_odds(
    X: Any,
    y: Any,
    *,
    order: Order = None,
    formula: str | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    weighting: str = "auto",
) -> Any:
    """For each input, the evidence that its effect differs along the scale, and how much.

    All inputs are freed at once, so that none is blamed for another's fault. An effect that is
    curved, but taken as straight, can look the same: give such an input a spline in `formula`.
    A continuous outcome is taken in ten bands.

    Parameters
    ----------
    $training_X
    $y
    $order
    formula : str, default=None
        The terms, as for `OrdinalRegression`. None is every column.
    $sample_weight
    groups : array-like of shape (n_rows,), default=None
        Rows that share a value are not independent. A grouping in `formula` serves too.
    $weighting

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with the strongest evidence first. Each `input` has the
        `log_bayes_factor` for effects that differ, and the `p_value` of Brant's test. `spread` is
        how far its effects on the log odds lie apart, for a change of category or two standard
        deviations, in the `term` where that is most. Chance alone makes it one to three times its
        `spread_sd`. `fails` needs a Bayes factor over 10, a spread over 0.2, and a p-value under
        0.01 divided by the number of inputs. Few rows can hide a failure, so False proves nothing.

    References
    ----------
    Brant (1990). Assessing proportionality in the proportional odds model for ordinal logistic
    regression.

    Examples
    --------
    $data
    >>> rung.proportional_odds(X, y, order=order)["fails"].tolist()
    [False, False]
    """
    table = as_table(X)
    check_in_step(X, y=y, sample_weight=sample_weight, groups=groups)
    formulas = Texts(formula).read(table.names_or_places)
    kind = weighting_of_whole(table, y, sample_weight, options.weighting(weighting))
    schema, _, given = rows_to_score(
        needed(table, formulas),
        y,
        sample_weight,
        order,
        True,
        groups,
        kind,
        asked_by(formulas),
        NO_STUDY,
    )
    data = given.data.merged()
    with one_blas_thread():
        terms, _ = learn_terms(formulas, schema, data)
        data = replace(data, y=np.unique(data.y, return_inverse=True)[1])
        if data.group is None:
            data = replace(data, group=terms.sampling_groups(data.x))
        found = _evidence(schema, terms.effects, data, _linear_chances(terms.effects, data))
    if found is None:
        raise RungError(
            "Effects can differ along the scale only between three or more levels, and that can be "
            "told only with 10 cases in each. Give more rows, and at least one input that varies."
        )
    return summary_like(X, found)


def failing_inputs(fitted: Fitted, rows: Data) -> pd.DataFrame | None:
    """Those rows of `proportional_odds` that fail, given all that a cumulative model explains.

    None for other models, and where it cannot be told.
    """
    if fitted.name not in _CUMULATIVE or rows.n_classes < 3:
        return None
    posterior = regression_of(fitted)
    size = max(_CELLS_IN_A_REPORT // rows.x.shape[1], 10_000)
    data = subsample(np.random.default_rng(0), rows.merged(), min(size, 100_000))
    x = data.x.copy()
    with one_blas_thread():
        if posterior is None:
            try:
                terms, _ = learn_terms(Texts().read(fitted.schema.names), fitted.schema, data)
            except RungError:  # There are too many columns.
                return None
        else:
            # Each row's own label went into its group's effect, so all groups count as new.
            terms = posterior.terms
            x[:, [column.grouping for column in fitted.schema.columns]] = np.nan
        above = 1 - np.cumsum(fitted.proba(x), axis=1)
        found = _evidence(fitted.schema, terms.effects, data, above)
    return None if found is None else found[found["fails"]]


def _linear_chances(design: Design, data: Data) -> np.ndarray:
    """(row, cut): of a higher rank, under proportional odds."""
    phi = design(data.x)
    cuts = first_cuts(LOGIT, np.bincount(data.y, data.weight))
    precisions = np.repeat([np.inf, EFFECT_SD], [len(cuts), len(design)]) ** -2.0
    sums = partial(cumulative_sums, LOGIT, phi, data.y, data.weight)
    point = find_mode(sums, precisions, np.append(cuts, np.zeros(len(design)))).point
    return LOGIT.cdf((phi @ point[len(cuts) :])[:, None] - point[: len(cuts)])


def _evidence(schema: Schema, design: Design, data: Data, above: np.ndarray) -> pd.DataFrame | None:
    found = departures(data, design(data.x), above) if len(design) else None
    if found is None:
        return None
    names = [schema.names[each.source] for each in design.variables for _ in each.fill]
    inputs = [":".join(dict.fromkeys(names[k - 1] for k in row if k)) for row in design.factors]
    distinct = list(dict.fromkeys(inputs))
    table = pd.DataFrame([found.evidence(np.flatnonzero(np.array(inputs) == n)) for n in distinct])
    table["input"], table["term"] = distinct, [design.names[k] for k in table["widest"]]
    table["fails"] = (
        (table["p_value"] < _FALSE_ALARMS / len(table))
        & (table["log_bayes_factor"] > np.log(_LEAST_FACTOR))
        & (table["spread"] > _LEAST_SPREAD)
    )
    table = table.sort_values("log_bayes_factor", ascending=False, kind="stable", ignore_index=True)
    return table[["input", "fails", "log_bayes_factor", "p_value", "spread", "spread_sd", "term"]]
