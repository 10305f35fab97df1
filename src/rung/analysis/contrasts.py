"""What changes, on average, when one input is set to another value."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from rung.analysis.coefficients import PosteriorSummary, freedom_of, regression_of
from rung.analysis.effects import with_value, without_gaps
from rung.analysis.explainer import MISSING, Explainer, decoded
from rung.analysis.pipelines import AfterSteps
from rung.core.data import row_hashes, weighted_quantiles
from rung.core.posterior import Posterior
from rung.errors import RungError, cure, listed, no_such, warn
from rung.fitted import Explainable, Fitted
from rung.fitting import options
from rung.formulas.designs import levels_in_order
from rung.helptext import documented
from rung.models.regression.continuous import BEST, HIGHEST, LOWEST
from rung.runtime import progress
from rung.runtime.parallel import blocks
from rung.tables.frames import as_table, summary_like
from rung.tables.spellings import as_text, spelt_as

_MOST_VALUES = 50
_MOST_SUBSETS = 1000
# A term no longer repeats others where it is so many of its SDs from them.
_BROKEN = 1e-4
_HEADINGS = ("from", "to", "quantity", *PosteriorSummary._fields)


@documented
def contrast(
    model: Explainable,
    X: Any,
    column: str | int,
    values: Sequence[Any] | None = None,
    by: str | Sequence[str] | None = None,
    interval: float = 0.95,
    *,
    sample_weight: Any = None,
) -> Any:
    """The mean effect of giving every row one value of an input in place of another.

    All rows of `X` are predicted with each value, and keep their other inputs and any groups
    that a formula names. The intervals are for the mean over just these rows. This is a causal
    effect only if the input was assigned at random, or the model holds all that confounds it.

    Only `OrdinalRegression` has priors that hardly shrink an effect. With any other model, a large
    effect may be understated. What the training rows cannot tell, such as the effect of a term
    that repeats others, is refused.

    Parameters
    ----------
    $model
    $X
    column : str or int
        The input's name or place: for a pipeline, among the columns of `X`.
    values : list, default=None
        Two or more values. Each of the others is set against the first. None takes all categories,
        with a formula's reference first, or a number's lower and upper quartile.
    by : str or list of str, default=None
        Columns of `X`. Rows that share their values get a contrast of their own.
    $wide_interval
    $later_weight

    Returns
    -------
    DataFrame
        The same kind of frame as `X`. After any `by` columns come `from`, `to` and `quantity`,
        which is the change in each level's probability, "p_<label>", and for ordered labels that in
        "expected_rank", and "superiority". That is the chance that a random row with the `to` value
        ranks above an independent one with the `from` value, where a tie counts half. Then come
        "at_least_<label>", the change in the chance of that level or a higher one, and
        "ratio_at_least_<label>", the ratio of those chances. A continuous outcome has the changes
        in its "mean", quantiles and "p_above_<value>", the "superiority", and
        "ratio_above_<value>". `estimate`, `sd`, `low` and `high` describe the posterior; a ratio's
        estimate is its geometric mean. `p_positive` is the probability of a rise: that a change is
        above 0, a ratio above 1, or the superiority above one half. A quantile or a chance that
        depends on where outcomes lie within their ranges has no figures.

    Examples
    --------
    $trial
    >>> table = rung.contrast(model, X, "arm").set_index("quantity")
    >>> table.loc["superiority", ["from", "to"]].tolist()
    ['placebo', 'drug']
    >>> print(table.loc["superiority", "estimate"].round(1))
    0.8
    """
    explainer = Explainer.of(model, X, sample_weight)
    warn_of_gaps(explainer, column)
    tables = [
        pd.concat([pd.DataFrame(key, table.index), table], axis=1)
        for key, table in _by_subset(explainer, _subsets(X, by), column, values, interval)
    ]
    table = pd.concat(tables, ignore_index=True)
    if not isinstance(X, pd.DataFrame | np.ndarray):
        # Only pandas can hold numbers and text in one column.
        mixed = [name for name in table if table[name].map(type).nunique() > 1]
        table[mixed] = table[mixed].map(as_text)
    return summary_like(X, table)


def contrast_table(
    explainer: Explainer, column: str | int, values: Sequence[Any] | None, interval: float
) -> pd.DataFrame:
    """The table of `contrast`, over all the rows."""
    found = _by_subset(explainer, [({}, np.arange(len(explainer.x)))], column, values, interval)
    return pd.concat([table for _, table in found], ignore_index=True)


def warn_of_gaps(explainer: Explainer, column: str | int) -> tuple[str, ...]:
    """Gives the warning too, if one is due."""
    gaps = np.isnan(explainer.x).any(axis=0)
    schema = explainer.fitted.schema
    gaps[explainer.position(column)] = False
    if not gaps.any() or regression_of(explainer.fitted) is not None:
        return ()
    notice = (
        f"Some rows lack {listed([schema.names[k] for k in np.flatnonzero(gaps)])}. This model "
        "takes being missing as a value, so in those rows the contrast is not adjusted for it, and "
        "is no causal effect. For ordered labels or two, OrdinalRegression does adjust."
    )
    warn(notice)
    return (notice,)


def _subsets(X: Any, by: Any) -> list[tuple[dict[str, Any], np.ndarray]]:
    """The values of the `by` columns, each with its rows."""
    table = as_table(X)
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not names:
        return [({}, np.arange(table.n_rows))]
    columns = dict(zip(table.names_or_places, table.columns, strict=True))
    for name in names:
        if not isinstance(name, str):
            raise RungError(f"by takes names of columns of X, and not a {type(name).__name__}.")
        if name not in columns:
            raise no_such("column", name, columns)
        if name in _HEADINGS:
            raise RungError(f"by names {name!r}, as the result does too. Rename that column.")
    keys = pd.DataFrame({name: columns[name].array for name in names})
    subsets = keys.groupby(list(keys), observed=True, dropna=False)
    if subsets.ngroups > _MOST_SUBSETS:
        raise RungError(
            f"by={listed(names)} makes {subsets.ngroups:,} subsets; the limit is "
            f"{_MOST_SUBSETS:,}. Cut a number into bands first."
        )
    return [
        (
            {n: MISSING if pd.isna(v) else v for n, v in zip(keys, key, strict=True)},
            rows.index.to_numpy(),
        )
        for key, rows in subsets
    ]


def _by_subset(
    explainer: Explainer,
    subsets: list[tuple[dict[str, Any], np.ndarray]],
    column: str | int,
    values: Sequence[Any] | None,
    interval: float,
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    fitted = explainer.fitted
    options.share("interval", interval)
    if not fitted.posterior.has_draws:
        raise RungError(f"{fitted.name} has no posterior, and so no intervals. Use another model.")
    index = explainer.position(column)
    chosen = values_to_set(explainer, index, values)
    shown = decoded(fitted.schema.columns[index], chosen)
    own = fitted
    if isinstance(fitted.posterior, AfterSteps):
        own = replace(fitted, posterior=fitted.posterior.posterior)
    if fitted.labels.continuous:
        finer: Posterior = own.regression.in_stretches
        if isinstance(fitted.posterior, AfterSteps):
            finer = replace(fitted.posterior, posterior=finer)
        explainer = replace(explainer, fitted=replace(fitted, posterior=finer))
    for key, rows in subsets:
        if not explainer.weight[rows].any():
            continue
        x, weight = without_gaps(fitted, explainer.x[rows], explainer.weight[rows])
        _check_estimable(fitted, x[weight > 0], index, chosen)
        first, *others = (_mean_draws(explainer, x, weight, index, value) for value in chosen)
        for to, other in zip(shown[1:], others, strict=True):
            if np.array_equal(first, other):
                where = "".join(f" where {n} is {listed([v])}" for n, v in key.items())
                raise _inestimable(
                    fitted.schema.names[index],
                    f"the model makes no use of the change from {listed(shown[:1])} to "
                    f"{listed([to])}{where}, so it would be 0 whatever the truth. Choose values "
                    "that training rows had, or fit an OrdinalRegression with that input.",
                )
            yield (
                key,
                pd.DataFrame({"from": shown[0], "to": to} | _figures(own, first, other, interval)),
            )


def values_to_set(explainer: Explainer, index: int, values: Sequence[Any] | None) -> np.ndarray:
    """Encoded, with the reference first."""
    column = explainer.fitted.schema.columns[index]
    counted = explainer.weight > 0
    if values is not None:
        given = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
        if column.kind == "category":
            given = [spelt_as(each, column.categories, "The contrast") or each for each in given]
        chosen, new = column.encode(pd.Series(given))
        if new:
            common = "common " * bool(column.rare)
            raise no_such(f"{common}category of {column.name!r} called", new[0], column.categories)
    elif (levels := _formula_levels(explainer.fitted, index)) is not None:
        chosen = levels
    elif column.kind == "category":
        chosen = np.arange(float(len(column.categories)))
        # Ordered categories are all those declared, and so include any that were never seen.
        seen = np.isin(chosen, explainer.x[:, index])
        chosen = levels_in_order(
            column, chosen[seen] if column.ordered and seen.sum() > 1 else chosen
        )
    else:
        known = counted & ~np.isnan(explainer.x[:, index])
        x = explainer.x[known, index]
        weight = explainer.weight[known]
        chosen = weighted_quantiles(x, weight, np.array([0.25, 0.75])) if len(x) else np.zeros(2)
        chosen = chosen if chosen[0] < chosen[1] else np.unique(column.span)
    if not 2 <= len(np.unique(chosen)) == len(chosen) <= _MOST_VALUES:
        raise RungError(
            f"A contrast needs from 2 to {_MOST_VALUES} different values of {column.name!r}. Give "
            "them, the reference first, as "
            f"{cure('values=[a, b]', f'--contrast {column.name}=a,b')}."
        )
    return chosen


def _formula_levels(fitted: Fitted, index: int) -> np.ndarray | None:
    if (posterior := regression_of(fitted)) is None:
        return None
    terms = posterior.terms
    for variable in (*terms.effects.variables, *terms.nominal.variables, *terms.scale.variables):
        if variable.source == index and variable.basis == "levels":
            return variable.points[~np.isnan(variable.points)]
    return None


def _inestimable(name: str, reason: str) -> RungError:
    return RungError(f"The effect of {name!r} cannot be estimated: {reason}")


def _check_estimable(fitted: Fitted, x: np.ndarray, index: int, values: np.ndarray) -> None:
    """A regression knows nothing of a level that it never saw, or of a term apart from its copy."""
    if (posterior := regression_of(fitted)) is None:
        return
    column = fitted.schema.columns[index]
    levels = _formula_levels(fitted, index)
    unseen = [] if levels is None else values[~np.isin(values, levels) & ~np.isnan(values)]
    if len(unseen):
        reason = f"no training row has {listed(decoded(column, np.array(unseen)))}."
        raise _inestimable(column.name, f"{reason} Choose other values.")
    for ties in posterior.terms.ties:
        first, *others = (ties(with_value(x, index, value)) for value in values)
        broken = np.any([np.abs(each - first).max(axis=0) > _BROKEN for each in others], axis=0)
        names = [ties.names[k] for k in np.flatnonzero(ties.transform[:, broken].any(axis=1))]
        if len(names) == 1:
            raise _inestimable(column.name, f"{listed(names)} is the same in every training row.")
        if names:
            raise _inestimable(
                column.name,
                f"in the training rows, {listed(names)} repeat each other, so no row shows what it "
                "does alone. Leave the other input out of the formula or, if that names groups "
                "such as wards, write it as (1 | ward).",
            )


def _mean_draws(
    explainer: Explainer, x: np.ndarray, weight: np.ndarray, index: int, value: float
) -> np.ndarray:
    """(draw, level): the mean probabilities of the rows `x`, with one input set."""
    x = with_value(x, index, value)
    _, first, which = np.unique(row_hashes(x), return_index=True, return_inverse=True)
    share = np.bincount(which, weight / weight.max())
    share = share / share.sum()
    totals = 0.0
    with progress.task("Averaging over the rows") as update:
        for part in blocks(len(first), len(explainer.fitted.labels.values), cells=2048):
            totals = totals + share[part] @ explainer.draws(x[first[part]])
            update(part.stop / len(first))
    return np.asarray(totals)


def _figures(
    fitted: Fitted, before: np.ndarray, after: np.ndarray, interval: float
) -> dict[str, Any]:
    """`before` and `after` are (draw, level), or (draw, stretch) for a continuous outcome."""
    change = after - before
    labels = list(map(as_text, fitted.labels.values))
    changes = {f"p_{label}": each for label, each in zip(labels, change.T, strict=False)}
    chances = {}
    # The superiority less one half, which is exactly 0 where nothing changes.
    edge = np.sum(change * (np.cumsum(before, axis=1) - before / 2), axis=1)
    superiority, untold = "superiority", []
    if fitted.labels.continuous:
        both = np.array([before, after])
        lowest, best, highest = (
            fitted.figures(both, reading) for reading in (LOWEST, BEST, HIGHEST)
        )
        pairs = dict(zip(fitted.continuum.names(fitted.wanted), best.T, strict=True))
        changes = {name: pair[:, 1] - pair[:, 0] for name, pair in pairs.items()}
        superiority = fitted.continuum.restricted(superiority)
        changes[superiority] = edge
        chances = {name[2:]: pair for name, pair in pairs.items() if name.startswith("p_")}
        # Where the outcomes lie within their ranges may matter more than all that is sampled.
        doubt = np.quantile((highest - lowest).max(axis=0), interval, axis=0, method="nearest")
        untold = list(compress(pairs, doubt > 2 * (best[1] - best[0]).std(axis=0)))
        untold = [name for name in untold if not name.endswith("mean")]
        untold += [f"ratio_{name[2:]}" for name in untold]
    elif fitted.labels.ordered:
        at_least = np.cumsum(np.array([before, after]).T[::-1], axis=0)[-2::-1]
        chances = {
            f"at_least_{name}": pair for name, pair in zip(labels[1:], at_least, strict=True)
        }
        changes |= {"expected_rank": change @ np.arange(len(labels)), "superiority": edge}
        changes |= {name: pair[:, 1] - pair[:, 0] for name, pair in chances.items()}
    logs = {f"ratio_{n}": np.diff(np.log(np.maximum(p, 1e-100)))[:, 0] for n, p in chances.items()}
    names = np.array([*changes, *logs], object)
    draws = np.column_stack([*changes.values(), *logs.values()])
    found = PosteriorSummary.of(draws, interval, freedom_of(fitted))
    ratios = slice(len(changes), None)
    found.sd[ratios] = np.exp(draws[:, ratios]).std(axis=0)
    for figure in (found.estimate, found.low, found.high):
        figure[names == superiority] += 0.5
        figure[ratios] = np.exp(figure[ratios])
    for figure in found:
        figure[np.isin(names, untold)] = np.nan
    return {"quantity": names.tolist()} | found._asdict()
