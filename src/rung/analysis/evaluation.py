"""Finding predictions for rows that a model did not see, whatever rows the user gives."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rung.analysis.cross_validation import ForwardFolds, cross_predict, forward_folds
from rung.analysis.pipelines import Refit, refit_of
from rung.core import scoring
from rung.core.data import Data, effective_size
from rung.core.scoring import Predictions
from rung.fitted import Fitted
from rung.models.recalibration import layers
from rung.tables.periods import Periods, Timeline
from rung.tables.training import GivenRows
from rung.validation.folds import Folds

N_FOLDS = 5
# The verdicts need no more held-out cases, groups, and cases without the commonest label.
_ENOUGH = (2500, 100, 100)
# Folds give only mean probabilities, which need far less sampling than intervals do.
_FOLD_EFFORT = 0.2
_FEWEST_NEW_CASES = 30
_FEW_REPEATS = 0.05


@dataclass(frozen=True)
class Evaluation:
    """`source` says in a sentence where the held-out predictions come from.

    If they are the model's own, and not those of refits, `new` marks their rows. Cases that
    have times have `periods`. They are `unchecked` if all of them may be training rows.
    It `is_scant` if refits would hold out more cases, and the verdicts could use those.

    `by_row` marks the user's rows that were scored, and has their probabilities, if that is known.

    Training rows are not of the population that a model was recalibrated to. So the predictions
    for them are `of_first_fit`.
    """

    cases: Predictions
    baseline: Predictions
    source: str
    new: np.ndarray | None = None
    periods: Periods | None = None
    unchecked: bool = False
    is_scant: bool = False
    by_row: tuple[np.ndarray, np.ndarray] | None = None
    of_first_fit: bool = False

    @cached_property
    def log_losses(self) -> tuple[np.ndarray, np.ndarray]:
        """Each case's, by the model and by the baseline."""
        ours, base = (
            scoring.row_scores(each.y, each.proba, False, None)["log_loss"]
            for each in (self.cases, self.baseline)
        )
        return ours, base

    def take(self, rows: np.ndarray) -> "Evaluation":
        """Some of the cases, without their times."""
        return Evaluation(self.cases.take(rows), self.baseline.take(rows), self.source)


def from_the_fit(fitted: Fitted, rows: Data) -> Evaluation | None:
    """None unless `rows` are the training table, and the fit's own scores can judge the model.

    They cannot for a pipeline, whose earlier steps have seen every row.
    """
    own = fitted.own_scores
    if own is None or fitted.steps is not None or rows.merged().checksum != own.checksum:
        return None
    cases = own.predictions
    no_inputs = np.empty((len(cases.y), 0))
    n_classes = rows.n_classes
    scored = Data(no_inputs, cases.y, cases.weight, np.empty(0), n_classes, cases.sampling)
    scored = replace(scored, group=None if rows.group is None else cases.group)
    is_whole = np.isclose(cases.weight.sum(), rows.weight.sum())
    # A baseline without just one case would never pick that case's label among equally common ones.
    folds = Folds.deal(np.random.default_rng(0), scored, N_FOLDS)
    baseline = replace(cases, proba=folds.by_row(folds.baseline()))
    some = "" if is_whole else f" of the {rows.cases.sum():,.0f}"
    in_groups = "" if rows.group is None else " in whole groups"
    source = (
        f"{cases.n_cases:,.0f}{some} cases that the fit itself held out{in_groups}, since this "
        "table holds training rows"
    )
    found = Evaluation(cases, baseline, source, is_scant=not is_whole and _share_needed(scored) > 1)
    places = rows.places_when_merged()
    if len(cases.y) != places.max() + 1:
        return found
    return replace(found, by_row=(np.ones(len(places), bool), cases.proba[places]))


def held_out(
    fitted: Fitted, X: Any, given: GivenRows, time: Any = None, every_row: bool = False
) -> Evaluation:
    """`given` has the rows of `X`, encoded. New ones are scored directly, others by refits.

    Refits end once the verdicts have enough cases, unless `every_row` is wanted.
    """
    rows = given.data
    refit = refit_of(fitted, X, given)
    overlap = fitted.origin.overlap()
    overlap.add(rows)
    holds, unnoticed = overlap.recognition()
    if not refit.knows_its_rows:
        reason = "the pipeline's steps leave no way to tell training rows from new ones"
        return _by_refits(fitted, refit, time, every_row, reason)
    if not holds:
        source = _seemingly_new(rows.cases.sum(), unnoticed)
        if fitted.origin.n_groups or any(column.grouping for column in fitted.schema.columns):
            source += ", though any from a group that it saw will flatter it"
        found = _direct(fitted, rows, np.ones(len(rows.y), dtype=bool), source)
        found = replace(found, unchecked=unnoticed >= 1)
        if time is None:
            return found
        timeline = Timeline.of(time, given.kept)
        return replace(found, periods=timeline.periods(timeline.moment))
    matches = overlap.may_be_trained_on(rows)
    if rows.group is not None:
        matches = np.isin(rows.group, rows.group[matches])
    enough_new = rows.cases[~matches].sum() >= _FEWEST_NEW_CASES
    if fitted.origin.repeats < _FEW_REPEATS and enough_new and time is None:
        source = (
            f"the {rows.cases[~matches].sum():,.0f} new cases in this table; its other "
            f"{rows.cases[matches].sum():,.0f} are training rows"
            f"{'' if rows.group is None else ' or in their groups'}, and were not scored"
        )
        return _direct(fitted, rows, ~matches, source)
    reason = f"this table {'very likely ' * bool(unnoticed)}holds training rows"
    return _by_refits(fitted, refit, time, every_row, reason)


def _seemingly_new(n_cases: float, unnoticed: float) -> str:
    if unnoticed >= 1:
        return f"{n_cases:,.0f} cases that the model's file cannot tell from its training rows"
    if unnoticed:
        return (
            f"{n_cases:,.0f} new cases, as far as the model's file can tell (up to "
            f"{np.ceil(100 * unnoticed):.0f}% could be training rows without its noticing)"
        )
    return f"{n_cases:,.0f} new cases that the model was not fitted on"


def _direct(fitted: Fitted, all_rows: Data, new: np.ndarray, source: str) -> Evaluation:
    rows = all_rows.take(new)
    if fitted.origin.was_adjusted_to(rows):
        source = f"{rows.cases.sum():,.0f} cases, among them some that it was recalibrated to"
    cases = Predictions.of(rows, fitted.proba(rows.x))
    baseline = replace(cases, proba=np.tile(fitted.rates, (len(rows.y), 1)))
    return Evaluation(cases, baseline, source, new, by_row=(new, cases.proba))


def _by_refits(fitted: Fitted, refit: Refit, time: Any, every_row: bool, reason: str) -> Evaluation:
    rng = np.random.default_rng(0)
    folds: Folds
    periods = None
    if time is not None:
        folds = forward_folds(refit.rows, time, N_FOLDS)
        periods = folds.periods
        # A fit may serve several of the periods that the page shows.
        steps = "periods" if len(periods.spans) == len(folds) else "stages"
        each = f"{len(folds)} {steps}, each" if len(folds) > 1 else "one stage,"
        how = f"in {each} scored by a fit to the earlier rows alone"
    else:
        folds = Folds.deal(rng, refit.rows.data.merged(), N_FOLDS)
        how = f"{len(folds)}-fold cross-validation"
        n_needed = int(np.ceil(N_FOLDS * _share_needed(folds.data)))
        if n_needed < len(folds) and not every_row:
            how = f"{n_needed} of the folds of {how}"
            folds = folds.first(n_needed)
        how = f"held out by {how}{'' if folds.data.group is None else ', in whole groups'}"
    quick = refit.model.with_effort(_FOLD_EFFORT)
    cases, _ = cross_predict(rng, fitted.name, quick, folds, fitted.labels.ordered, fitted.n_jobs)
    source = f"{cases.n_cases:,.0f} cases {how}, since {reason}"
    if is_adjusted := bool(layers(fitted.posterior)):
        source += ". The refits are not recalibrated, so they do not test that: later rows would"
    if isinstance(folds, ForwardFolds):
        by_row = folds.scored, cases.proba
    else:
        by_fold = np.split(cases.proba, np.cumsum(np.count_nonzero(folds.held, axis=1))[:-1])
        places = refit.rows.data.places_when_merged()
        scored = folds.held.sum(axis=0)[places] > 0
        by_row = scored, folds.by_row(by_fold)[places[scored]]
    baseline = folds.predictions(folds.baseline())
    return Evaluation(
        cases, baseline, source, periods=periods, by_row=by_row, of_first_fit=is_adjusted
    )


def _share_needed(data: Data) -> float:
    """How much of these rows is enough for the verdicts. It can be more than 1."""
    sizes = (
        min(len(data.y), data.weight.sum()),
        effective_size(data.weight, data.group),
        max(data.weight.sum() - data.class_weight.max(), 1),
    )
    return float(np.max(np.divide(_ENOUGH, sizes)))
