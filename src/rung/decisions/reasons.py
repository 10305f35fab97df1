"""Why a model gave each row its prediction, in figures and in words."""

import numpy as np

from rung.core.background import Predicted, typical_rows
from rung.core.bins import Bins
from rung.core.folds import evenly
from rung.core.shapley import Shapley
from rung.errors import RungError, listed
from rung.fitted import Fitted
from rung.tables.column import Column

MAX_INPUTS = 1000
_MOST_BACKGROUND, _POOL = 100, 5000
# A smaller contribution would be written as 0.
_LEAST_TOLD = 0.0005


class Reasoner:
    """Of a row's expected rank or, for unordered labels, the probability of its predicted label.

    `background` has encoded rows. None takes those that the model keeps.
    """

    def __init__(self, fitted: Fitted, background: np.ndarray | None = None) -> None:
        if (n_inputs := len(fitted.schema.columns)) > MAX_INPUTS:
            raise RungError(
                f"Reasons take at most {MAX_INPUTS:,} inputs, and this model has {n_inputs:,}. Fit "
                "one with the inputs that matter."
            )
        if background is None:
            cure = ", or give rung.reasons some typical rows as background"
            background = fitted.reference_for("reasons: they need a background", cure).background
        p = fitted.proba(background)
        self.fitted, self.mean_proba = fitted, p.mean(axis=0)
        if len(background) > _MOST_BACKGROUND:
            some = evenly(np.ones(len(p)), min(len(p), _POOL))
            rows, weight = Predicted(background[some], p[some]), np.ones(len(some))
            bins = Bins.of(rows.x, weight, fitted.schema.n_levels)
            background = typical_rows(rows, rows, weight, bins, _MOST_BACKGROUND)
        self.shapley = Shapley(fitted.posterior, background)

    def figures(self, x: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's baseline, and (row, input) contributions. `p` is the `proba` of `x`."""
        fitted, n_levels = self.fitted, p.shape[1]
        if fitted.labels.ordered:
            worth = np.broadcast_to(np.arange(1.0, n_levels + 1), p.shape)
        else:
            worth = np.eye(n_levels)[fitted.decide(p)]
        baseline = worth @ self.mean_proba
        total = np.sum(worth * p, axis=1) - baseline
        return baseline, self.shapley.contributions(x, worth, total, fitted.n_jobs)

    def words(
        self, x: np.ndarray, p: np.ndarray, new: np.ndarray, n_reasons: int
    ) -> dict[str, np.ndarray]:
        """The columns `reason_1` and on, strongest first. `new` marks new categories in `x`."""
        fitted, contributions = self.fitted, self.figures(x, p)[1]
        strongest = np.argsort(-np.abs(contributions), axis=1, kind="stable")[:, :n_reasons]
        texts = np.full((len(x), n_reasons), "", dtype=object)
        for row, label in enumerate(fitted.labels.levels[fitted.decide(p)]):
            what = f"the probability of {listed([label])}"
            what = f"the {fitted.origin.target or 'rank'}" if fitted.labels.ordered else what
            for place, source in enumerate(strongest[row]):
                size = contributions[row, source]
                if abs(size) >= _LEAST_TOLD:
                    value = setting(fitted.schema.columns[source], x[row, source], new[row, source])
                    way = "raises" if size > 0 else "lowers"
                    texts[row, place] = f"{value} {way} {what} by {rounded(abs(size))}"
        return {f"reason_{place + 1}": texts[:, place] for place in range(n_reasons)}


def setting(column: Column, value: float, is_new: bool) -> str:
    """Such as "debt = 0.61"."""
    if np.isnan(value):
        return f"{column.name} = {'(a new category)' if is_new else '(missing)'}"
    if column.kind == "number" and 1e6 <= abs(value) < 1e15:
        return f"{column.name} = {value:.0f}"
    return f"{column.name} = {column.in_words(value)}"


def rounded(size: float) -> str:
    return f"{size:.{2 if abs(size) >= 0.095 else 3}f}"
