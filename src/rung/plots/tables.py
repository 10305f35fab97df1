"""A plot for each of the explaining tables, and for the sampler's traces."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from rung.analysis import checks, structure
from rung.analysis.effects import effect_tables
from rung.analysis.explainer import Explainer
from rung.analysis.importance import importance_table, interaction_table, members_of
from rung.analysis.predictive import checked
from rung.analysis.reasons import prepared
from rung.errors import RungError, no_such
from rung.fitted import Explainable, as_fitted
from rung.helptext import documented
from rung.plots import drawing
from rung.plots.drawing import captions_of, waterfall
from rung.tables.frames import as_table
from rung.tables.studies import StudyColumns


@documented
def importance(
    model: Explainable, X: Any, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Up to fifteen inputs or groups of `rung.importance`, with 90% intervals. Unclear is grey.

    Parameters
    ----------
    $model
    $X
    $later_weight
    $ax

    Examples
    --------
    $fitted
    >>> rung.plots.importance(model, X).get_xlabel()
    'Probability moved'
    """
    table = importance_table(Explainer.of(model, X, sample_weight))
    return drawing.importance(_axes(ax), table, members_of(table))


@documented
def effects(
    model: Explainable,
    X: Any,
    column: str | int,
    interval: float = 0.9,
    sample_weight: Any = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """`rung.effects` for one input: each level's probability, with its credible band.

    Parameters
    ----------
    $model
    $X
    column : str or int
        The input's name or place.
    $interval
    $later_weight
    $ax

    Examples
    --------
    $fitted
    >>> rung.plots.effects(model, X, "debt").get_xlabel()
    'debt'
    """
    explainer = Explainer.of(model, X, sample_weight)
    (table,) = effect_tables(explainer, [explainer.position(column)], interval)
    return drawing.effects(_axes(ax), table, explainer.fitted.labels.ordered)


@documented
def interactions(
    model: Explainable, X: Any, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Up to eight pairs of `rung.interactions`, with 90% intervals. Unclear is grey.

    Parameters
    ----------
    $model
    $X
    $later_weight
    $ax

    Examples
    --------
    $fitted
    >>> print(rung.plots.interactions(model, X).texts[0].get_text())
    No pair has an effect that
    can be told from nothing.
    """
    explainer = Explainer.of(model, X, sample_weight)
    importances = importance_table(explainer)
    table = interaction_table(explainer, importances)
    return drawing.interactions(_axes(ax), table, members_of(importances))


@documented
def reasons(
    model: Explainable, X: Any, background: Any = None, label: Any = None, *, ax: Axes | None = None
) -> Axes:
    """`rung.reasons` for one row: the steps from the baseline to its prediction.

    Parameters
    ----------
    $model
    X : array or DataFrame of shape (1, n_inputs)
        The row, such as ``table.iloc[[0]]``.
    $background
    $label
    $ax

    Examples
    --------
    $fitted
    >>> rung.plots.reasons(model, X[:1]).get_xlabel()
    'Expected rank'
    """
    X = X.to_frame().T.infer_objects() if isinstance(X, pd.Series) else X
    attribution, x = prepared(model, X, background, label)
    if len(x) != 1:
        raise RungError(f"This plot is of one row, and X has {len(x):,}. Give one, as in X[:1].")
    fitted = attribution.fitted
    p = attribution.fitted.proba(x)
    (baseline,), (contributions,) = attribution.figures(x, p)
    names = captions_of(fitted.schema, as_table(X), x)
    if (codes := attribution.explained(p)) is None:
        return waterfall(_axes(ax), names, contributions, baseline, levels=fitted.labels.values)
    label = fitted.labels.values[codes[0]]
    return waterfall(_axes(ax), names, contributions, baseline, label=label)


@documented
def mars_terms(model: Explainable, *, ax: Axes | None = None) -> Axes:
    """The share of draws that hold each of the first fifteen kinds of `rung.mars_terms`.

    Parameters
    ----------
    $model
    $ax

    Examples
    --------
    $with_terms
    >>> rung.plots.mars_terms(model).get_xlabel()
    'Share of draws'
    """
    table = structure.mars_terms(model, drawing.MOST_BARS)
    return drawing.terms(_axes(ax), table)


@documented
def gate_tree(model: Explainable, *, ax: Axes | None = None) -> Axes:
    """`rung.gate_tree`, with the labels as leaves and each split's probability on its gate.

    Parameters
    ----------
    $model
    $ax

    Examples
    --------
    $with_tree
    >>> [leaf.get_text() for leaf in rung.plots.gate_tree(model).get_xticklabels()]
    ['low', 'mid', 'high']
    """
    table = structure.gate_tree(model)
    return drawing.tree(_axes(ax), table)


@documented
def calibration(
    model: Explainable, X: Any, y: Any, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """`rung.calibration`, less bins of under five cases. Give rows that the model did not see.

    Parameters
    ----------
    $model
    $X
    $y
    $later_weight
    $ax

    Examples
    --------
    $held_out
    >>> rung.plots.calibration(model, X[100:], y[100:]).get_xlabel()
    'Predicted probability'
    """
    table = checks.calibration(model, X, y, sample_weight)
    return drawing.calibration(_axes(ax), table, as_fitted(model).labels.ordered)


@documented
def predictive_check(
    model: Explainable,
    X: Any,
    y: Any,
    by: Any = None,
    interval: float = 0.95,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    strata: Any = None,
    y_upper: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """`rung.predictive_check`, for up to eight segments. A share that is marked gets a red cross.

    Parameters
    ----------
    $model
    $X
    $y
    $by
    interval : float, default=0.95
        The share of the simulated tables that each bar holds.
    $later_weight
    groups : array-like of shape (n_rows,), default=None
        Rows that share a value are related.
    $strata
    $y_upper
    $ax

    Examples
    --------
    $trial
    >>> rung.plots.predictive_check(model, X, y, by="arm").get_ylabel()
    'Share of cases'
    """
    table = checked(model, X, y, by, interval, sample_weight, groups, StudyColumns(strata, y_upper))
    return drawing.predictive_check(_axes(ax), table)


@documented
def confusion(
    model: Explainable, X: Any, y: Any, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """`rung.confusion`, shaded by the share of each true label.

    Parameters
    ----------
    $model
    $X
    $y
    $later_weight
    $ax

    Examples
    --------
    $held_out
    >>> rung.plots.confusion(model, X[100:], y[100:]).get_ylabel()
    'True'
    """
    table = checks.confusion(model, X, y, sample_weight)
    return drawing.confusion(_axes(ax), table)


@documented
def traces(model: Explainable, quantity: str = "probability", *, ax: Axes | None = None) -> Axes:
    """Each chain's draws of one quantity. The chains should overlap, with no drift.

    Parameters
    ----------
    $model
    quantity : str, default="probability"
        A key of `diagnostics_.traces`. Of "probability", the row that mixed worst is drawn.
    $ax

    Examples
    --------
    $with_terms
    >>> len(rung.plots.traces(model).lines)
    4
    """
    fitted = as_fitted(model)
    known = fitted.diagnostics.traces
    if not known:
        raise RungError(f"{fitted.name} has no posterior, and so no draws to trace.")
    if quantity not in known:
        raise no_such("trace", quantity, known)
    return drawing.traces(_axes(ax), known[quantity], quantity)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Only now, since it picks a backend.

    return pyplot.subplots(layout="constrained")[1]
