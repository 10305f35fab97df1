"""A fitted model as the rest of Rung sees it. It needs no scikit-learn.

A fit ends in a `Fitted`, a model file holds one, and analysis, plots and the report are functions
of one. `as_fitted` gets it from the estimator or pipeline that a user gives.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.model import HeldOut
from rung.core.posterior import Posterior, intervals, mean_proba, posterior_draws
from rung.core.reference import Reference
from rung.core.scoring import HeldOutScores, Predictions, median
from rung.core.sets import label_sets
from rung.core.soundness import require
from rung.errors import RungError, cure, listed, warn
from rung.models.recalibration import RecalibratedPosterior
from rung.models.regression.continuous import BEST, HIGHEST, LOWEST, Continuum, Wanted
from rung.models.regression.posterior import RegressionPosterior
from rung.registry import ESTIMATORS, Recipe
from rung.runtime import parallel
from rung.tables.costs import cost_matrix
from rung.tables.frames import Table, as_table, check_in_step
from rung.tables.labels import Labels
from rung.tables.origin import SURE, Origin
from rung.tables.schema import Schema
from rung.tables.spellings import as_text
from rung.tables.steps import Steps
from rung.tables.studies import NO_STUDY, StudyColumns
from rung.tables.training import GivenRows, given_rows
from rung.tables.weights import as_weights

# A fitted Rung estimator, or a scikit-learn Pipeline that ends in one.
Explainable: TypeAlias = Any


class OwnScores(NamedTuple):
    """A fit's held-out `predictions` for the table that has this `checksum`."""

    predictions: Predictions
    checksum: int

    @classmethod
    def of(cls, held_out: HeldOut | None, data: Data) -> "OwnScores | None":
        if held_out is None or held_out.predictions is None:
            return None
        return cls(held_out.predictions, data.checksum)


@dataclass(frozen=True)
class Fitted:
    """Encodes, predicts and decides. Only `encode` takes a user's table, so that is done once.

    Probabilities have a last axis of all the levels, in rank order and with unseen ones included,
    until `by_class` puts them in scikit-learn's form.
    """

    recipe: Recipe
    schema: Schema
    labels: Labels
    origin: Origin
    posterior: Posterior
    diagnostics: Diagnostics
    reference: Reference | None = None  # Files of formats 1 to 6 have none.
    own_scores: OwnScores | None = None  # They tell of single rows, so no file holds them.
    steps: Steps | None = None  # Those of a pipeline, which make the columns of `schema`.

    def __getstate__(self) -> dict[str, Any]:
        """Nor does a pickle hold `own_scores`."""
        return vars(self) | {"own_scores": None}

    @property
    def name(self) -> str:
        """The estimator's."""
        return self.recipe.estimator

    @property
    def n_jobs(self) -> int | None:
        return self.recipe.options.get("n_jobs")

    @property
    def prices(self) -> np.ndarray | None:
        """The option `costs` as a (true, predicted) matrix."""
        costs = self.recipe.options.get("costs")
        return None if costs is None else cost_matrix(costs, self.labels)

    @property
    def rates(self) -> np.ndarray:
        """Each level's share of the population that it predicts for, with half a case more."""
        if isinstance(self.posterior, RecalibratedPosterior):
            return self.posterior.adjustment.rates
        counts = self.origin.class_weight + 0.5
        return counts / counts.sum()

    @property
    def held_out_scores(self) -> HeldOutScores | None:
        """An older file has only what its prediction sets tell of the log loss."""
        if (reference := self.reference) is None or reference.conformal is None:
            return None
        return reference.scores or reference.conformal.log_loss()

    @property
    def wanted(self) -> Wanted:
        """What is told of a continuous outcome."""
        tops, given = self.labels.values, self.recipe.options
        return Wanted.of(given.get("quantiles"), given.get("above"), tops[len(tops) // 2 - 1])

    @property
    def regression(self) -> RegressionPosterior:
        """For a model that is known to be one."""
        posterior = self.posterior.unwrapped()
        assert isinstance(posterior, RegressionPosterior)
        return posterior

    @property
    def continuum(self) -> Continuum:
        """For a model whose labels are continuous."""
        assert self.regression.continuum is not None
        return self.regression.continuum

    def figures(self, p: np.ndarray, reading: int = BEST) -> np.ndarray:
        """(..., figure): those `wanted`, from the probabilities of the `continuum`'s stretches."""
        return self.continuum.figures(p, self.regression.link, self.wanted, reading)

    def with_options(self, **options: Any) -> "Fitted":
        return replace(self, recipe=Recipe(self.name, {**self.recipe.options, **options}))

    def inputs(self, X: Any) -> Table:
        """The user's table with the columns of `schema`."""
        return as_table(X if self.steps is None else self.steps.transform(X, "X"))

    def encode(self, X: Any) -> np.ndarray:
        return self.schema.encode(self.inputs(X), self.name)

    def weights_of(self, X: Any, given: Any) -> Any:
        """Those `given`, or else the column of `X` that had the weights in fitting."""
        origin = self.origin
        if given is not None or not origin.is_weighted:
            return given
        if (column := as_table(X).find(origin.weight)) is not None:
            return column
        raise RungError(
            f"The model was fitted with weights{f' ({origin.weight!r})' * bool(origin.weight)}, "
            "and an average without them would be for another population. Give these rows' "
            f"weights as {cure('sample_weight', '--weight COLUMN')}, or "
            f"{cure('sample_weight=1', '--weight 1')} if each row counts once."
        )

    def groups_of(self, X: Any, given: Any) -> Any:
        """Those `given`, or else the column of `X` that had the groups in fitting, if any."""
        if given is not None or not self.origin.n_groups:
            return given
        if (column := as_table(X).find(self.origin.group)) is not None:
            return column
        if not isinstance(self.posterior.unwrapped(), RegressionPosterior):
            warn(
                "The model was fitted with groups, but these rows were given none. They are taken "
                f"as independent, so errors may be too small. Give {cure('groups', '--group')}."
            )
        return None

    def in_its_groups(self, X: Any, given: GivenRows) -> GivenRows:
        """Where no groups were given, those of a regression's formula hold rows together.

        So do groups that are new to the model, which `given` has as missing and `X` by name.
        """
        posterior = self.posterior.unwrapped()
        if given.data.group is not None or not isinstance(posterior, RegressionPosterior):
            return given
        x = given.data.x.copy()
        names = self.schema.matched(self.inputs(X), self.name)
        for source in {source for each in posterior.terms.groupings for source in each.sources}:
            code = pd.factorize(names[source])[0][given.kept]
            is_new = np.isnan(x[:, source]) & (code >= 0)
            x[is_new, source] = -1 - code[is_new]
        group = posterior.terms.sampling_groups(x)
        if group is None or not group.any():
            return given
        return replace(given, data=replace(given.data, group=group))

    def labelled(self, X: Any, x: np.ndarray, y: Any, weight: Any, groups: Any) -> GivenRows:
        """`in_study`, for a purpose that needs every row's own label."""
        given = self.in_study(X, x, y, weight, groups)
        if given.data.ranges is not None:
            raise RungError(
                f"Some of these labels are only ranges, up to {self.origin.upper!r}, so they "
                "cannot be scored. A predictive check and the report do take ranges."
            )
        return given

    def in_study(
        self,
        X: Any,
        x: np.ndarray,
        y: Any,
        weight: Any,
        groups: Any,
        study: StudyColumns = NO_STUDY,
    ) -> GivenRows:
        """`x` is what `encode` made of `X`. Weights are of the kind that the model had.

        Unless they are given, strata and upper ends are the columns of `X` that had them.
        """
        origin = self.origin
        strata, upper = (
            as_table(X).find(name) if given is None and name else given
            for given, name in ((study.strata, origin.strata), (study.upper, origin.upper))
        )
        check_in_step(X, y=y, sample_weight=weight, groups=groups, strata=strata, y_upper=upper)
        weighting = self.recipe.options.get("weighting", "auto")
        weight = self.weights_of(X, weight)
        if weighting == "auto" and weight is not None and self.origin.is_weighted:
            whole = not (as_weights(weight, len(x)) % 1).any()
            weighting = "counts" if whole and self.origin.weighting == "counts" else "sampling"
        if strata is not None and weight is None and origin.weighting == "sampling":
            weight = 1.0  # Those of the fit were all equal.
        study = StudyColumns(strata, upper)
        rows = given_rows(self.schema, self.labels, x, y, weight, groups, weighting, study)
        if upper is None and origin.n_in_ranges and origin.is_among(rows.data, SURE):
            raise RungError(
                "These are training rows, and some of their labels were only the lower ends of "
                f"ranges. Give the upper ends too, as {cure('y_upper', '--upper')} of a report or "
                "a predictive check. Other scores need rows with exact labels."
            )
        return rows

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
        codes = self.labels.class_codes
        prices = self.prices
        if prices is None:
            return codes[self.by_class(p).argmax(axis=1)]
        return codes[(p @ prices[:, codes]).argmin(axis=1)]

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The label that is decided on, or the mean of a continuous outcome."""
        if not self.labels.continuous:
            return np.asarray(self.labels.levels[self.decide(self.proba(x))])
        p = mean_proba(self.regression.in_stretches, x, self.n_jobs)
        return self.continuum.figures(p, self.regression.link, Wanted((), ()))[:, 0]

    def _continuous_table(self, x: np.ndarray, interval: float) -> dict[str, np.ndarray]:
        """A quantile is that of a new outcome, and its interval is for the true quantile."""
        own = self.regression
        draw, n_draws = own.in_stretches.drawer(), prod(own.shape)
        figure_names = self.continuum.names(self.wanted)
        out = np.empty((3, len(x), len(figure_names)))

        def fill(part: slice) -> None:
            p = draw(x[part]).reshape(n_draws, part.stop - part.start, -1)
            ends = [
                np.quantile(
                    self.figures(p, reading), (1 + side * interval) / 2, 0, method="nearest"
                )
                for reading, side in ((LOWEST, -1), (HIGHEST, 1))
            ]
            mean = self.figures(p.mean(axis=0))
            out[:, part] = mean, np.minimum(ends[0], mean), np.maximum(ends[1], mean)

        parallel.each(fill, list(parallel.blocks(len(x), 1, 32)), self.n_jobs, "Scoring")
        columns = {"prediction": out[0, :, 0]}
        for k, name in enumerate(figure_names):
            own_name = name.removeprefix("p_")
            names = (name, f"low_{own_name}", f"high_{own_name}")
            columns |= dict(zip(names, out[:, :, k], strict=True))
        return columns

    def table(self, x: np.ndarray, p: np.ndarray, interval: float) -> dict[str, np.ndarray]:
        """The columns of `predict_table`, for rows `x` whose `proba` is `p`."""
        if self.labels.continuous:
            return self._continuous_table(x, interval)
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
        conformal = self.reference_for("prediction sets: they need left-out scores").conformal
        if conformal is None:
            raise RungError(
                "Prediction sets need left-out scores, and this fit has none: it was interrupted "
                "or reached max_seconds, a fold of its table could not be fitted, or it is an SVM "
                "with n_folds=0. Fit it again, with more time, rows or folds."
            )
        self._warn_of_unseen_levels(coverage)
        return conformal.threshold(coverage)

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
        kinds = [kind.__name__ for kind in type(self.posterior.unwrapped()).__mro__]
        entry = ESTIMATORS[self.name]
        require(entry.posterior in kinds, "the posterior is not of the estimator's kind")
        require(entry.ordered == self.labels.ordered, "the labels are not of the estimator's kind")
        n_classes = len(self.labels.values)
        self.schema.check()
        self.labels.check()
        self.origin.check(n_classes)
        self.posterior.check(self.schema.n_levels, n_classes)
        is_measured = getattr(self.posterior, "continuum", None) is not None
        require(is_measured == self.labels.continuous, "the labels are not of the posterior's kind")
        self.diagnostics.check(self.posterior.shape)
        if self.reference is not None:
            self.reference.check(self.schema.n_levels, n_classes)


def as_fitted(model: Explainable) -> Fitted:
    """The model's `Fitted`, with its options as they are now, and the steps of any pipeline."""
    *before, last = (step for _, step in steps_of(model))
    if not hasattr(last, "__rung_fitted__"):
        raise RungError(
            "model must be a fitted Rung model, or a Pipeline that ends in one, not a "
            f"{type(last).__name__}. For a search over options, give its best_estimator_."
        )
    steps = Steps.of(before) if before else None
    return replace(last.__rung_fitted__(), steps=steps)


def is_ours(model: Any) -> bool:
    """Whether it is a Rung estimator, or a pipeline that ends in one."""
    return hasattr(steps_of(model)[-1][1], "__rung_fitted__")


def steps_of(model: Any, prefix: str = "") -> list[tuple[str, Any]]:
    """Those of a pipeline and of any that it ends in, each with the prefix of its arguments.

    Any other model is its own one step.
    """
    if not hasattr(model, "named_steps"):
        return [(prefix, model)]
    *before, last = ((f"{prefix}{name}__", step) for name, step in model.steps)
    return [each for each in before if each[1] not in (None, "passthrough")] + steps_of(*last[::-1])
