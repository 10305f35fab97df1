"""A fitted model as the rest of Rung sees it. It needs no scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rung.core.diagnostics import Diagnostics
from rung.core.posterior import Posterior, intervals, mean_proba, posterior_draws
from rung.core.reference import Reference
from rung.core.scoring import median
from rung.core.sets import label_sets
from rung.errors import ConvergenceWarning, RungError, listed, warn
from rung.tables.costs import Costs, cost_matrix
from rung.tables.frames import as_table
from rung.tables.labels import Labels
from rung.tables.origin import Origin
from rung.tables.schema import Schema
from rung.tables.spellings import as_text


@dataclass(frozen=True)
class Fitted:
    """Encodes, predicts and decides. Only `encode` takes a user's table, so that is done once.

    `name` is the estimator's, for messages. Probabilities have a last axis of all the levels, in
    rank order and with unseen ones included, until `by_class` puts them in scikit-learn's form.
    """

    name: str
    schema: Schema
    labels: Labels
    posterior: Posterior
    diagnostics: Diagnostics
    origin: Origin
    reference: Reference | None = None  # Files of formats 1 to 6 have none.
    costs: Costs = None
    n_jobs: int | None = None

    @property
    def prices(self) -> np.ndarray | None:
        """`costs` as a (true, predicted) matrix."""
        return None if self.costs is None else cost_matrix(self.costs, self.labels)

    def encode(self, X: Any) -> np.ndarray:
        self.warn_if_unconverged()
        return self.schema.encode(as_table(X), self.name)

    def warn_if_unconverged(self) -> None:
        if not self.diagnostics.converged:
            warn(
                f"{self.diagnostics} Until it is fitted again, treat its results with care.",
                ConvergenceWarning,
            )

    def proba(self, x: np.ndarray) -> np.ndarray:
        """(row, level)."""
        return mean_proba(self.posterior, x, self.n_jobs)

    def draws(self, x: np.ndarray) -> np.ndarray:
        """(chain, draw, row, level)."""
        return posterior_draws(self.posterior, x, len(self.labels.values))

    def by_class(self, p: np.ndarray) -> np.ndarray:
        """From a last axis of levels to one of the labels seen, sorted."""
        codes = self.labels.class_codes
        if np.array_equal(codes, np.arange(p.shape[-1])):
            return p
        p = p[..., codes] + 1e-300
        return np.divide(p, p.sum(axis=-1, keepdims=True), out=p)

    def decide(self, p: np.ndarray) -> np.ndarray:
        """The code of each row's most probable label or, given costs, of its cheapest."""
        codes, prices = self.labels.class_codes, self.prices
        if prices is None:
            return codes[self.by_class(p).argmax(axis=1)]
        return codes[(p @ prices[:, codes]).argmin(axis=1)]

    def table(self, x: np.ndarray, p: np.ndarray, interval: float) -> dict[str, np.ndarray]:
        """The columns of `predict_table`, for rows `x` whose `proba` is `p`."""
        parts = {"p": p}
        if self.posterior.has_draws:
            bounds = intervals(self.posterior, x, p, interval, self.n_jobs)
            parts["low"], parts["high"] = bounds
        levels = self.labels.levels
        columns = {"prediction": levels[self.decide(p)]}
        for code, label in enumerate(self.labels.values):
            columns |= {f"{name}_{as_text(label)}": part[:, code] for name, part in parts.items()}
        if self.labels.ordered:
            columns["median"] = levels[median(p)]
            columns["expected_rank"] = p @ np.arange(1, p.shape[1] + 1)
        return columns

    def reference_for(self, purpose: str, other_cure: str = "") -> Reference:
        if self.reference is None:
            raise RungError(
                f"This model was saved by an earlier version of Rung, which kept nothing for "
                f"{purpose}. Fit it again{other_cure}."
            )
        return self.reference

    def set_threshold(self, coverage: float) -> float:
        left_out = self.reference_for("prediction sets: they need left-out scores").left_out
        if left_out is None:
            raise RungError(
                "Prediction sets need left-out scores, and this fit has none: it was interrupted "
                "or reached max_seconds, a fold of its table could not be fitted, or it is an SVM "
                "with n_folds=0. Fit it again, with more time, rows or folds."
            )
        self._warn_of_unseen_levels(coverage)
        return left_out.threshold(coverage)

    def _warn_of_unseen_levels(self, coverage: float) -> None:
        """New cases have one about as often as training cases had a level to themselves."""
        counts = self.origin.class_weight
        share = (counts[counts <= 1].sum() + 0.5) / counts.sum()
        if not counts.all() and share > (1 - coverage) / 2:
            warn(
                f"No set can hold the levels that training never saw: "
                f"{listed(self.labels.levels[counts == 0])}. About {min(share, 1):.1%} of new "
                f"cases may have one, so the sets may cover less than {100 * coverage:g}%."
            )

    def sets(self, p: np.ndarray, threshold: float) -> np.ndarray:
        """(row, level). A level that was never seen is in none."""
        seen = np.sort(self.labels.class_codes)
        inside = np.zeros(p.shape, dtype=bool)
        own = p[:, seen] / p[:, seen].sum(axis=1, keepdims=True)
        inside[:, seen] = label_sets(own, threshold, self.labels.ordered)
        return inside

    def check(self) -> None:
        """Raises `Unsound` unless every part is sound, and fits the others."""
        n_classes = len(self.labels.values)
        self.schema.check()
        self.labels.check()
        self.origin.check(n_classes)
        self.posterior.check(self.schema.n_levels, n_classes)
        self.diagnostics.check(self.posterior.shape)
        if self.reference is not None:
            self.reference.check(self.schema.n_levels, n_classes)
