"""Scores in the form that scikit-learn's searches and cross-validation take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from rung.errors import no_such
from rung.helptext import documented
from rung.metrics import scores
from rung.tables.costs import Costs
from rung.tables.frames import as_series
from rung.tables.labels import Order


@dataclass(frozen=True)
class _Metric:
    score: Callable[..., float]
    takes_proba: bool = False
    takes_costs: bool = False
    is_loss: bool = True


_METRICS = {
    "calibration_error": _Metric(scores.calibration_error, takes_proba=True),
    "expected_cost": _Metric(scores.expected_cost, takes_costs=True),
    "macro_mean_absolute_error": _Metric(scores.macro_mean_absolute_error),
    "mean_absolute_error": _Metric(scores.mean_absolute_error),
    "quadratic_kappa": _Metric(scores.quadratic_kappa, is_loss=False),
    "ranked_probability_score": _Metric(scores.ranked_probability_score, takes_proba=True),
}


@documented
def make_scorer(
    metric: str | Callable[..., float], *, order: Order = None, costs: Costs = None
) -> "Scorer":
    """A scorer for scikit-learn's `scoring=`. Losses are negated, so that higher is better.

    Under metadata routing it asks for `sample_weight`, unless its `set_score_request` says not to.

    Parameters
    ----------
    metric : str or callable
        A score in `rung.metrics`, or its name.
    order : list or "sorted", default=None
        The labels from low to high. None takes them from a Rung model; other models need this
        for text labels.
    costs : dict, DataFrame, "absolute" or "squared", default=None
        The prices for `expected_cost`. None takes the model's own.

    Returns
    -------
    callable
        ``scorer(model, X, y, sample_weight=None)``.

    Examples
    --------
    $fitted
    >>> from sklearn.model_selection import cross_val_score
    >>> scorer = rung.metrics.make_scorer("ranked_probability_score")
    >>> float(cross_val_score(model, X, y, scoring=scorer).mean().round(1))
    -0.1
    """
    name = getattr(metric, "__name__", metric)
    if not isinstance(name, str) or name not in _METRICS:
        raise no_such("metric", name, _METRICS)
    return Scorer(name, order, costs)


@dataclass(unsafe_hash=True)
class Scorer:
    """`weight_request` is what it asks of metadata routing, in scikit-learn's terms."""

    name: str
    order: Order
    costs: Costs
    weight_request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """`estimator` may be anyone's classifier, so its attributes are looked for by name."""
        metric = _METRICS[self.name]
        final = _innermost(estimator)
        order = _order_of(final, y) if self.order is None else self.order
        given = {"order": order, "sample_weight": sample_weight}
        if metric.takes_costs:
            given["costs"] = getattr(final, "costs", None) if self.costs is None else self.costs
        if metric.takes_proba:
            score = metric.score(y, estimator.predict_proba(X), labels=estimator.classes_, **given)
        else:
            score = metric.score(y, estimator.predict(X), **given)
        return -score if metric.is_loss else score

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """As in scikit-learn: True takes the weights, False leaves them, and text is an alias."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=f"make_scorer({self.name!r})")
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without routing, scikit-learn's searches ask this before they pass weights on."""
        return True


def _innermost(estimator: Any) -> Any:
    """The classifier itself, inside any pipelines and searches."""
    if isinstance(estimator, Pipeline):
        return _innermost(estimator[-1])
    best = getattr(estimator, "best_estimator_", None)
    return estimator if best is None else _innermost(best)


def _order_of(classifier: Any, y: Any) -> Order:
    levels = list(getattr(classifier, "levels_", ()))
    if not levels:
        return None
    declared = getattr(classifier, "order", None) is not None
    if declared or isinstance(levels[0], str) or levels != sorted(levels):
        return levels
    # A rare number may be in a test fold alone. Its own value says where it belongs.
    return sorted({*levels, *as_series(y, "y").unique().tolist()})
