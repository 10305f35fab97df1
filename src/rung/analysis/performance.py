"""Fitted models on rows with true labels: by segment, and against each other."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from rung.analysis.checks import observed_rate
from rung.analysis.decay import decay_of
from rung.analysis.foreign import foreign_proba, own_columns
from rung.analysis.segments import (
    ALL,
    Segments,
    chance_if_calibrated,
    correlation_in_groups,
    implied_error,
)
from rung.core import scoring
from rung.core.data import Data
from rung.core.scoring import Predictions
from rung.errors import RungError, listed, warn
from rung.fitted import Fitted, as_fitted, is_ours
from rung.helptext import documented
from rung.tables.frames import as_series, as_table, check_in_step, summary_like
from rung.tables.labels import Labels, learn_labels
from rung.tables.origin import SURE
from rung.tables.schema import learn_schema
from rung.tables.spellings import as_text
from rung.tables.training import GivenRows, given_rows

# The chance that a table has any false mark of miscalibration, or any false winner.
FALSE_ALARMS = 0.04


class _Scored(NamedTuple):
    cases: Predictions
    by_row: dict[str, np.ndarray]


def performance_table(
    models: Mapping[str, Predictions],
    segments: Segments | None,
    labels: Labels,
    prices: np.ndarray | None,
) -> pd.DataFrame:
    """That of `rung.performance`, from each model's predictions for the same cases."""
    first = next(iter(models.values()))
    counts = np.bincount(first.y, first.weight, len(labels.values))
    baseline = replace(first, proba=np.broadcast_to(counts / counts.sum(), first.proba.shape))
    parts = {ALL: np.arange(len(first.y))} | ({} if segments is None else segments.rows())
    of_baseline = {
        segment: baseline.take(rows).scores(labels.ordered, prices)
        for segment, rows in parts.items()
    }
    of_first: dict[str, _Scored] = {}
    found = []
    for name, all_cases in models.items():
        correlation = correlation_in_groups(all_cases)
        for segment, rows in parts.items():
            cases = all_cases.take(rows)
            chance = chance_if_calibrated(cases, labels.ordered, correlation)
            scored = _Scored(cases, cases.all_row_scores(labels.ordered, prices))
            figures = cases.means(scored.by_row)
            for score, value in of_baseline[segment].items():
                figures[f"baseline_{score}"] = value
            row: dict[str, Any] = {"model": name, "segment": segment, "cases": cases.n_cases}
            row |= figures | {"miscalibrated": chance < FALSE_ALARMS / len(parts) / len(models)}
            row["calibration_error"] = scoring.calibration_error(
                cases.y, cases.proba, cases.weight, labels.ordered
            )
            if len(models) > 1:
                level = FALSE_ALARMS / len(parts) / (len(models) - 1)
                row |= _against(scored, of_first.setdefault(segment, scored), level)
            if cases.n_independent < 1.5:  # One case or group shows nothing of their spread.
                row |= {column: np.nan for column in row if column.endswith("_se")}
            found.append(row | _rates(cases, labels))
    return pd.DataFrame(found)


def _against(scored: _Scored, of_first: _Scored, level: float) -> dict[str, Any]:
    """Paired differences, and which way that in log loss goes if chance gives it below `level`."""
    (cases, ours), (first, theirs) = scored, of_first
    out = cases.means({f"{name}_difference": ours[name] - theirs[name] for name in ours})
    gap = out["log_loss_difference"]
    # A difference can come from a rare outcome that these cases happen to lack. So its variance is
    # at least what the models' probabilities imply.
    ratios = np.log(np.maximum(first.proba, 1e-15) / np.maximum(cases.proba, 1e-15))
    between = (cases.proba + first.proba) / 2
    variances = np.sum(between * ratios**2, axis=1) - np.sum(between * ratios, axis=1) ** 2
    error = max(out["log_loss_difference_se"], implied_error(cases, variances.clip(0), 0), 1e-9)
    is_clear = abs(gap) > stdtrit(max(cases.n_independent - 1, 0.1), 1 - level / 2) * error
    return out | {"against_first": ("worse" if gap > 0 else "better") if is_clear else ""}


def _rates(cases: Predictions, labels: Labels) -> dict[str, float]:
    out: dict[str, float] = {}
    for code, label in enumerate(labels.values):
        names = (f"{each}_{as_text(label)}" for each in ("expected", "observed", "low", "high"))
        out |= dict(zip(names, observed_rate(cases, code), strict=True))
    return out


def aligned(fitted: Fitted, p: np.ndarray, labels: Labels, name: str) -> np.ndarray:
    """The probabilities `p` of the model of this `name`, by the codes of another's `labels`."""
    own = [as_text(label) for label in fitted.labels.values]
    wanted = [as_text(label) for label in labels.values]
    if set(own) != set(wanted):
        raise RungError(
            f"The model {name!r} has the labels {listed(own)}, and the one that it is set against "
            f"has {listed(wanted)}. Compare models of one target."
        )
    return p[:, [own.index(label) for label in wanted]]


def was_fitted_on(fitted: Fitted, rows: Data, labels: Labels) -> bool:
    """Whether it surely saw some of the `rows`, which have its inputs and the codes of `labels`."""
    codes = fitted.labels.encode(pd.Series(labels.levels))
    rows = replace(rows, y=codes[rows.y])
    return fitted.origin.is_among(rows, SURE) or fitted.origin.was_adjusted_to(rows)


@documented
def performance(
    models: Any, X: Any, y: Any, by: Any = None, sample_weight: Any = None, groups: Any = None
) -> Any:
    """Scores, calibration and observed against expected rates, for each model and segment.

    Give rows that no model was fitted on. The marks allow for the number of segments and models,
    for weights and for groups: if all is well, fewer than one table in twenty has any.

    Parameters
    ----------
    models : fitted classifier, or dict of them by name
        Rung's, or any with `predict_proba` and `classes_`, or pipelines. The first is the one that
        the others are set against. The first of Rung's gives the labels' order, the costs and the
        kind of the weights. Without one, numbers and ordered categoricals count as ordered.
    $X
    $y
    $by
    $later_weight
    $later_groups

    Returns
    -------
    DataFrame
        The same kind of frame as `X`, with a row for each `model` and `segment`, "(all)" first. It
        has their `cases`, `log_loss` and `error`; `mae` and `rps` for ordered labels; and `cost`
        given costs. Each has its standard error, as in `log_loss_se`, and the score of always
        giving the labels' shares among all these rows, as in `baseline_log_loss`. For ordered
        labels, or two, `somers_d` (Gini) is 1 if the expected rank puts all cases in order, and 0
        for a guess.

        `miscalibrated` marks outcomes that differ from the probabilities beyond chance, and
        `calibration_error` is their mean gap. Each label has its `expected_<label>` and
        `observed_<label>` rate, with a 90% interval of the latter from `low_<label>` to
        `high_<label>`.

        With several models, `log_loss_difference` and the like are paired differences from the
        first, and `against_first` is "better" or "worse" where that in log loss is beyond chance.
        In the row "(all)" of a Rung model, `held_out_log_loss` is what it had when it was made, and
        `decayed` says whether it is now clearly worse.

    References
    ----------
    Somers (1962). A new asymmetric measure of association for ordinal variables.

    Examples
    --------
    $held_out
    >>> table = rung.performance(model, X[100:], y[100:], by=np.where(X["age"][100:] > 0, "b", "a"))
    >>> table["segment"].tolist(), table["miscalibrated"].tolist()
    (['(all)', 'a', 'b'], [False, False, False])
    """
    named = dict(models) if isinstance(models, Mapping) else {type(models).__name__: models}
    if not named or isinstance(models, list | tuple):
        raise RungError("models must be a fitted classifier, or a dict of them by name.")
    if not as_table(X).n_rows:
        raise RungError("X has no rows. Give rows with true labels.")
    ours = {name: as_fitted(model) for name, model in named.items() if is_ours(model)}
    lead = next(iter(ours.values()), None)
    segments = None if by is None else Segments.of(by, X, y, lead)
    encoded = {name: each.encode(own_columns(named[name], X, by)) for name, each in ours.items()}
    if lead is None:
        labels, given = _without_a_model_of_ours(named, X, y, sample_weight, groups)
    else:
        x, own = next(iter(encoded.values())), own_columns(named[next(iter(ours))], X, by)
        given = lead.labelled(X, x, y, sample_weight, lead.groups_of(X, groups))
        labels, given = lead.labels, lead.in_its_groups(own, given)
    for doubt in given.doubts:
        warn(doubt)
    predictions = {}
    for name, model in named.items():
        if (fitted := ours.get(name)) is None:
            p = foreign_proba(name, model, own_columns(model, X, by), labels)[given.kept]
        else:
            x = encoded[name][given.kept]
            p = aligned(fitted, fitted.proba(x), labels, name)
            if was_fitted_on(fitted, replace(given.data, x=x), labels):
                warn(
                    f"These rows include training rows of {name!r}, or rows that it was "
                    "recalibrated to, so its scores flatter it. Give other rows. For held-out "
                    "scores of a training table, by segment too, use write_report."
                )
        predictions[name] = Predictions.of(given.data, p)
    prices = None if lead is None else lead.prices
    table = performance_table(predictions, segments and segments.take(given.kept), labels, prices)
    decays = {name: decay_of(fitted, predictions[name]) for name, fitted in ours.items()}
    rows = zip(table["model"], table["segment"], strict=True)
    found = [decays.get(name) if segment == ALL else None for name, segment in rows]
    table["held_out_log_loss"] = [each.then if each else np.nan for each in found]
    table["decayed"] = [bool(each and each.is_clear) for each in found]
    return summary_like(X, table)


def _without_a_model_of_ours(
    named: Mapping[str, Any], X: Any, y: Any, weight: Any, groups: Any
) -> tuple[Labels, GivenRows]:
    check_in_step(X, y=y, sample_weight=weight, groups=groups)
    target = as_series(y, "y")
    if getattr(target.dtype, "ordered", False):
        labels = learn_labels(target, None, True, fewest=1)
    else:
        known = [each for model in named.values() for each in getattr(model, "classes_", ())]
        values = pd.Series(known or target.tolist(), dtype=object)
        labels = learn_labels(values, None, not isinstance(values[0], str), 1, len(target))
    # The inputs serve only to tell a table of frequencies, whose weights are counts.
    table = as_table(X if weight is not None else np.zeros((as_table(X).n_rows, 1)))
    schema = learn_schema(table, np.ones(table.n_rows, bool), table.names_or_places)
    x = schema.encode(table, quiet=True)
    return labels, given_rows(schema, labels, x, target, weight, groups)
