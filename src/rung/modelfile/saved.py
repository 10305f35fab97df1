"""What a model file holds, whatever its version."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rung.core.diagnostics import Diagnostics
from rung.core.posterior import Posterior, traced_at
from rung.core.reference import Reference
from rung.core.soundness import require
from rung.fitted import Fitted
from rung.models.gp.posterior import GPPosterior
from rung.models.linear.multinomial import MultinomialPosterior
from rung.models.linear.posterior import LinearPosterior
from rung.models.mars.posterior import MarsPosterior
from rung.models.regression.posterior import RegressionPosterior
from rung.models.stack.posterior import StackPosterior
from rung.models.svm.posterior import SVMPredictor
from rung.models.tree.posterior import TreePosterior
from rung.tables.labels import Labels
from rung.tables.origin import Origin
from rung.tables.personal import without_skipped_cases
from rung.tables.schema import Schema

# For each estimator, its posterior and whether its labels are ordered.
_ESTIMATORS: Mapping[str, tuple[type[Posterior], bool]] = {
    "LinearClassifier": (MultinomialPosterior, False),
    "MARSClassifier": (MarsPosterior, False),
    "OrdinalGP": (GPPosterior, True),
    "OrdinalHME": (TreePosterior, True),
    "OrdinalLinear": (LinearPosterior, True),
    "OrdinalMARS": (MarsPosterior, True),
    "OrdinalRegression": (RegressionPosterior, True),
    "OrdinalSVM": (SVMPredictor, True),
    "OrdinalStack": (StackPosterior, True),
    "StackClassifier": (StackPosterior, False),
}


@dataclass(frozen=True)
class Recipe:
    """An estimator before fitting. Its options are plain values, and a stack's hold recipes."""

    estimator: str
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Saved:
    recipe: Recipe
    schema: Schema
    labels: Labels
    origin: Origin
    posterior: Posterior
    diagnostics: Diagnostics
    reference: Reference | None = None

    @classmethod
    def of(cls, recipe: Recipe, fitted: Fitted) -> "Saved":
        """A model from an older file also loses here what it can without predicting otherwise."""
        origin, reference = fitted.origin, fitted.reference
        written = {name: replace(each, captions=()) for name, each in origin.written.items()}
        if reference is not None and reference.left_out is not None:
            reference = replace(reference, left_out=reference.left_out.rounded())
        verdict = fitted.diagnostics
        if not fitted.schema.screened:
            gaps = np.full((1, len(fitted.schema.columns)), np.nan)
            verdict = traced_at(
                verdict, fitted.posterior, reference.background if reference else gaps
            )
        return cls(
            recipe,
            without_skipped_cases(fitted.schema),
            fitted.labels,
            replace(origin, written=written),
            fitted.posterior,
            verdict,
            reference,
        )

    @property
    def fitted(self) -> Fitted:
        options = self.recipe.options
        return Fitted(
            self.recipe.estimator,
            self.schema,
            self.labels,
            self.posterior,
            self.diagnostics,
            self.origin,
            self.reference,
            options.get("costs"),
            options.get("n_jobs"),
        )

    def check(self) -> None:
        kind, ordered = _ESTIMATORS[self.recipe.estimator]
        require(
            isinstance(self.posterior.unwrapped(), kind),
            "the posterior is not of the estimator's kind",
        )
        require(self.labels.ordered == ordered, "the labels are not of the estimator's kind")
        self.fitted.check()
