"""How far new rows have moved from those that a model was fitted on."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rung.core.data import FEWEST_HOLDERS
from rung.core.stability import MISSING, NEW, DriftCounts, index_terms, rates_of
from rung.errors import RungError, listed
from rung.fitted import Explainable, Fitted, as_fitted
from rung.helptext import documented
from rung.tables.frames import Table, as_table, check_in_step, factorized, summary_like
from rung.tables.weights import WeightTotals, as_weights

PREDICTIONS = "(predictions)"
LARGE_INDEX = 0.25
_UNCLEAR = "a large index, but too few cases or groups to rule out chance"
# Below this index, a change in the mean prediction may only be from how that was sampled.
_TOLD_INDEX = 0.01
_MUCH_OF_INDEX = 0.25
_MOST_NAMED = 5
_MOST_COUNTED = 1000


class DriftMonitor:
    """Takes rows in any number of parts."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self.profile = fitted.reference_for(
            "drift: it needs the inputs' spread in training"
        ).profile
        columns = enumerate(fitted.schema.columns)
        self.rare_codes = {i: len(column.categories) - 1 for i, column in columns if column.rare}
        self.counts = DriftCounts(self.profile, self.rare_codes)
        self.new_names: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def add(self, table: Table, x: np.ndarray, p: np.ndarray, weight: np.ndarray) -> None:
        """`x` is the `table`, encoded, and `p` its probabilities. Weights are counts."""
        schema = self.fitted.schema
        new = schema.new_categories(table, x)
        for source, code in self.rare_codes.items():
            new[:, source] = x[:, source] == code
        self.counts.add(np.where(new, np.nan, x) if self.rare_codes else x, weight @ new, p, weight)
        for source in np.flatnonzero(weight @ new).tolist():
            values = schema.matched(table, self.fitted.name)[source][new[:, source]]
            codes, texts = factorized(values, schema.names[source])
            names = self.new_names[source]
            names.update(dict(zip(texts, np.bincount(codes, weight[new[:, source]]), strict=True)))
            self.new_names[source] = Counter(dict(names.most_common(_MOST_COUNTED)))

    def table(self) -> pd.DataFrame:
        """That of `rung.drift`."""
        inputs = sorted(self._inputs(), key=lambda row: (not row["drifted"], -row["psi"]))
        frame = pd.DataFrame([self._predictions(), *inputs])
        figures = ["missing_before", "missing_now", "new_categories"]
        return frame.reindex(columns=["input", "psi", "drifted", *figures, "change"])

    def warning(self) -> str:
        """Empty unless something has drifted."""
        if not self.counts.n_cases or (drifted := self.table().query("drifted")).empty:
            return ""
        changes = [f"{listed([r.input])}: {r.change}" for r in drifted[:_MOST_NAMED].itertuples()]
        more = f" So have {len(drifted) - _MOST_NAMED:,} more." * (len(drifted) > _MOST_NAMED)
        return (
            f"These rows have drifted from the training rows. {'. '.join(changes)}.{more} The "
            "probabilities and sets may no longer hold: check them on true labels, or fit again."
        ).replace(listed([PREDICTIONS]), "The predictions")

    def _inputs(self) -> Iterator[dict]:
        counts = self.counts
        for source, column in enumerate(self.fitted.schema.columns):
            if column.grouping or column.kind == "empty":
                continue
            shift = counts.of_input(source)
            before = self.profile.shares[source]
            now = counts.counts[source] / counts.n_cases
            new = now[NEW]
            changes = []
            if shift.spread_moved:
                is_named = self.profile.bins.of_categories[source]
                how = self._of_categories(source) if is_named else _way(before, now)
                changes.append(f"PSI {shift.psi:.2f}{how}")
            elif shift.psi >= LARGE_INDEX and not any(shift[1:]):
                changes.append(_UNCLEAR)
            if shift.missing_moved:
                changes.append(f"{now[MISSING]:.0%} missing, against {before[MISSING]:.0%}")
            if new and (shift.many_new or not column.rare):
                kind = "new or rare" if column.rare else "new"
                changes.append(
                    f"{new:.{int(new < 0.1)}%} in {kind} categories{self._named(source)}"
                )
            yield {
                "input": column.name,
                "psi": shift.psi,
                "drifted": bool(any(shift[1:])),
                "missing_before": before[MISSING],
                "missing_now": now[MISSING],
                "new_categories": new,
                "change": "; ".join(changes),
            }

    def _named(self, source: int) -> str:
        """The commonest new categories, less any that so few have that it may be a person's."""
        counted = self.new_names[source].most_common()
        names = [name for name, cases in counted[:_MOST_NAMED] if cases >= FEWEST_HOLDERS]
        return f" ({listed(names)}{' and more' * (len(counted) > len(names))})" if names else ""

    def _of_categories(self, source: int) -> str:
        """The category that has much of the index, or else how many have gone."""
        if (shares := self.counts.category_shares(source)) is None:
            return ""
        categories, n_cases = self.fitted.schema.columns[source].categories, self.counts.n_cases
        before, now = (each[: len(categories)] for each in shares)
        # The last term is that of gaps and new categories.
        then_all, now_all = (np.append(each, max(1 - each.sum(), 0)) for each in (before, now))
        terms = index_terms(then_all, now_all, self.profile.n_cases, n_cases)
        most = int(np.argmax(terms[:-1]))
        if terms[most] >= _MUCH_OF_INDEX * terms.sum():
            return f", with {listed([categories[most]])} at {_against(now[most], before[most])}"
        seen = before > 0
        n_gone = np.sum(now[seen] == 0)
        by_chance = np.sum((1 - before[seen]) ** n_cases)
        if n_gone > 2 * by_chance + 1 and terms[-1] < terms.sum() / 2:
            return f", with {n_gone:,} of its {seen.sum():,} categories absent"
        return ""

    def _predictions(self) -> dict:
        labels, counts = self.fitted.labels, self.counts
        shift, rate = counts.of_predictions(labels.ordered), counts.moved_rate(labels.ordered)
        before = self.profile.predicted
        now = counts.predicted / counts.n_cases
        changes = [f"PSI {shift.psi:.2f}"] * shift.spread_moved
        is_told = rate is not None or shift.psi >= _TOLD_INDEX
        if is_told and labels.ordered and len(now) > 2:
            ranks = np.arange(1, len(now) + 1)
            changes.append(f"mean expected rank {now @ ranks:.2f}, against {before @ ranks:.2f}")
        if rate is not None or (is_told and not (labels.ordered and len(now) > 2)):
            place = int(np.argmax(now - before)) if rate is None else rate
            label = listed([labels.values[place % len(now)]]) + " or higher" * (place >= len(now))
            figures = _against(rates_of(now)[place], rates_of(before)[place])
            changes.append(f"mean probability of {label} {figures}")
        return {
            "input": PREDICTIONS,
            "psi": shift.psi,
            "drifted": shift.spread_moved or rate is not None,
            "change": "; ".join(changes),
        }


def _way(before: np.ndarray, now: np.ndarray) -> str:
    """Whether a number's known values have moved mostly one way."""
    known = [each[:NEW] for each in (before, now)]
    if not all(each.any() for each in known):
        return ""
    rise = np.cumsum(known[0] / known[0].sum() - known[1] / known[1].sum())
    if np.abs(rise).max() < 0.05 or abs(rise.sum()) < 0.8 * np.abs(rise).sum():
        return ""
    return f", with {'higher' if rise.sum() > 0 else 'lower'} values"


def _against(now: float, before: float) -> str:
    decimals = 1 if max(now, before) >= 0.01 and min(now, before) <= 0.99 else 2
    return f"{now:.{decimals}%}, against {before:.{decimals}%}"


@documented
def drift(model: Explainable, X: Any, sample_weight: Any = None) -> Any:
    """How far each input, and the predictions, have moved from training.

    The population stability index (PSI) compares the shares of a number's tenths, of the
    categories, or of the labels as predicted. Below 0.1 is usually read as stable, and above 0.25
    as a large shift. A small table has a large index by chance, which `drifted` allows for. The
    index of an input with over 21 categories is given net of chance.

    Drift is a reason to check a model, and not proof that it is wrong. Nor can it show that the
    same inputs now lead to other labels: that takes true labels, and `write_report`.

    Parameters
    ----------
    $model
    $X
    sample_weight : array-like of shape (n_rows,), default=None
        Counts are repeats of rows. With sampling weights each row counts once, as it does in what
        the model keeps of its training rows.

    Returns
    -------
    DataFrame
        The same kind of frame as `X`. Its first `input` is "(predictions)", and the inputs follow,
        those that moved most first; for a pipeline, they are the columns that its steps make.
        Beside `psi` are the shares `missing_before`, `missing_now` and in `new_categories`, and the
        `change` in words. `drifted` marks an index that is 0.1 above what chance gives, a change of
        five points in one of those shares, or one of 0.2 in the log odds of a label's mean
        predicted rate, if it is too clear for chance. Fewer than one in twenty fresh samples from
        the training population have any row so marked.

    Examples
    --------
    $fitted
    >>> table = rung.drift(model, X.assign(age=X["age"] + 1))
    >>> table.loc[table["drifted"], "input"].tolist()
    ['age']
    """
    check_in_step(X, sample_weight=sample_weight)
    fitted = as_fitted(model)
    return summary_like(X, drift_table(fitted, X, _counts(fitted, X, sample_weight)))


def _counts(fitted: Fitted, X: Any, sample_weight: Any) -> np.ndarray | None:
    """Weights are of the kind that the fit had or, if it had none, would have taken them for."""
    if fitted.origin.weighting == "counts":
        sample_weight = fitted.weights_of(X, sample_weight)
    if sample_weight is None or not (n_rows := as_table(X).n_rows):
        return None
    weight = as_weights(sample_weight, n_rows)
    weighting = fitted.origin.weighting or fitted.recipe.options["weighting"]
    kind = WeightTotals.of(weight[weight > 0]).kind(weighting, getattr(sample_weight, "name", None))
    return weight if kind == "counts" else 1.0 * (weight > 0)


def drift_table(fitted: Fitted, X: Any, counts: Any, x: np.ndarray | None = None) -> pd.DataFrame:
    """`x` is `X` encoded, if it has been. The table says what encoding would warn of."""
    monitor = DriftMonitor(fitted)
    table = fitted.inputs(X)
    if not table.n_rows:
        raise RungError("X has no rows. Give the rows to set against the training rows.")
    x = fitted.schema.encode(table, fitted.name, quiet=True) if x is None else x
    monitor.add(table, x, fitted.proba(x), as_weights(counts, len(x)))
    return monitor.table()
