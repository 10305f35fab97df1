"""A fitted model, adjusted to recent outcomes or to stated rates, with its reference renewed."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import log_expit, logit

from rung.core.data import Data, mean_and_error
from rung.core.model import HeldOut
from rung.core.reference import Reference
from rung.core.scoring import HeldOutScores, Predictions
from rung.core.sets import ConformalScores
from rung.core.stability import rates_of
from rung.errors import RungError, cure, listed, warn
from rung.fitted import Fitted
from rung.inference.importance import Loo
from rung.models import recalibration
from rung.models.recalibration import Adjustment, RecalibratedPosterior
from rung.runtime.parallel import one_blas_thread
from rung.tables.origin import SURE, RowHashes, origin_of

FEWEST_CASES = 20
# Made-up cases vouch for a set's coverage no better than so many real ones would, and the log odds
# of their true labels may be off by so much.
_WORTH_OF_STAND_INS = 100
_ERROR_OF_STAND_INS = 0.15
_NOTICE = "This model was recalibrated to"


def to_rows(fitted: Fitted, rows: Data) -> Fitted:
    """An adjustment to earlier recent rows is replaced, with any since, so that none pile up."""
    _check_rows(fitted, rows)
    if earlier := [
        each for each in recalibration.layers(fitted.posterior) if each.adjustment.n_cases
    ]:
        fitted = replace(fitted, posterior=earlier[0].inner)
    cases = Predictions.of(rows, fitted.proba(rows.x))
    with one_blas_thread():
        adjustment, log_score = recalibration.to_cases(cases, fitted.labels.ordered)
    cases = replace(cases, proba=adjustment(cases.proba))
    _warn_if_useless(rows, log_score)
    held_out = HeldOut.of(rows, Loo(log_score, np.ones(len(rows.y), bool), "", cases.proba))
    new = _adjusted(fitted, adjustment, f"{cases.n_cases:,.0f} recent cases")
    recent = origin_of(RowHashes.of(rows), rows.class_weight, None, None, (), None, len(rows.y))
    new = replace(new, origin=replace(new.origin, recent=recent))
    return _with_reference(new, cases, held_out.conformal, held_out.scores(fitted.labels.ordered))


def to_rates(fitted: Fitted, given: Any) -> Fitted:
    """Within each label, the inputs are taken to be spread as they were."""
    labels, before = fitted.labels, fitted.rates * fitted.labels.seen
    before /= before.sum()
    rates = _rates(fitted, given, before)
    exact = adjustment = recalibration.to_rates(before, rates)
    if fitted.recipe.options.get("monotone") and len(rates) > 2:
        background = fitted.reference_for("recalibration: it needs typical rows").background
        adjustment = recalibration.by_cut_points(exact, fitted.proba(background))
    shares = (
        f"{listed([label])} {rate:.3g}" for label, rate in zip(labels.values, rates, strict=True)
    )
    new = _adjusted(fitted, adjustment, f"stated rates: {', '.join(shares)}")
    if (reference := fitted.reference) is None or (scores := reference.conformal) is None:
        return new
    cases = recalibration.stand_ins(scores, fitted.proba(reference.background), before)
    factors = np.divide(rates, before, out=np.zeros(len(rates)), where=before > 0)
    n_units = scores.n_units / max(rates @ factors, 1)
    weight = cases.weight * factors[cases.y]
    cases = Predictions(cases.y, weight * n_units / weight.sum(), adjustment(cases.proba))
    rows = Data(np.empty((len(weight), 0)), cases.y, cases.weight, np.empty(0), len(rates))
    own = logit(cases.proba[np.arange(len(weight)), cases.y].clip(1e-300, 1))
    scores = ConformalScores.of(rows, log_expit(own - _ERROR_OF_STAND_INS))
    scores = replace(scores, n_units=1 / (1 / n_units + 1 / _WORTH_OF_STAND_INS))
    rough = replace(cases, weight=cases.weight * scores.n_units / n_units)
    return _with_reference(
        new, cases, scores, HeldOutScores.of(rough, labels.ordered).log_loss_alone()
    )


def _adjusted(fitted: Fitted, adjustment: Adjustment, to_what: str) -> Fitted:
    is_monotone = bool(fitted.recipe.options.get("monotone"))
    notice = (
        f"{_NOTICE} {to_what}. Its probabilities, intervals, sets and reasons follow that. Any "
        "coefficients, terms and members are those of the first fit."
    )
    others = (each for each in fitted.origin.notices if not each.startswith(_NOTICE))
    return replace(
        fitted,
        posterior=RecalibratedPosterior(fitted.posterior, adjustment, is_monotone),
        origin=replace(fitted.origin, notices=(*others, notice)),
        own_scores=None,
    )


def _with_reference(
    fitted: Fitted, cases: Predictions, conformal: ConformalScores, scores: HeldOutScores | None
) -> Fitted:
    """Inputs still drift from the training rows, but predictions from those of the `cases`."""
    if (reference := fitted.reference) is None:
        return fitted
    mean = np.average(cases.proba, axis=0, weights=cases.weight)
    profile = replace(
        reference.profile,
        predicted=mean,
        predicted_left_out=fitted.proba(reference.background).mean(axis=0),
        rate_variances=np.average(rates_of(cases.proba - mean) ** 2, axis=0, weights=cases.weight),
    )
    return replace(fitted, reference=Reference(reference.background, profile, conformal, scores))


def _check_rows(fitted: Fitted, rows: Data) -> None:
    if (n_cases := rows.cases.sum()) < FEWEST_CASES or np.count_nonzero(rows.class_weight) < 2:
        raise RungError(
            f"Recalibration needs at least {FEWEST_CASES} cases, of two labels or more. These are "
            f"{n_cases:,.0f}, of {listed(fitted.labels.levels[rows.class_weight > 0]) or 'none'}. "
            f"Wait for more outcomes, or state the {cure('rates', '--rates')}."
        )
    if (unseen := (rows.class_weight > 0) & ~np.array(fitted.labels.seen)).any():
        raise RungError(
            f"These rows have {listed(fitted.labels.levels[unseen])}, which training never saw, so "
            "the model cannot say where it occurs. Fit it again, with such rows."
        )
    if rows.group is not None and len(np.unique(rows.group)) < 2:
        raise RungError(
            "These rows are all of one group, whose luck would be taken for a change in all. Give "
            "rows of several groups."
        )
    if fitted.origin.is_among(rows, SURE):
        raise RungError(
            "These rows include training rows, of which the model is too sure, so it would be made "
            "surer still. Give only rows that it was not fitted on."
        )
    if fitted.origin.is_among(rows):
        warn("These rows may include training rows, which would make the model too sure. Check.")


def _warn_if_useless(rows: Data, log_score: np.ndarray) -> None:
    """Probabilities that no longer tell the labels apart are flattened, which hides that."""
    baseline = np.log(rows.class_weight[rows.y] / rows.weight.sum())
    # The baseline has seen these rows, and gains a unit of log score from each share that it fits.
    flattery = (np.count_nonzero(rows.class_weight) - 1) / rows.weight.sum()
    gain, error = mean_and_error(log_score - baseline, rows.weight, rows.group)
    if gain + flattery < error:
        warn(
            "Even adjusted, the model does no better on these rows than always giving the labels' "
            "shares, as far as they can show. Check that the columns still mean what they did. "
            "If so, and the rows are many, fit it again."
        )


def _rates(fitted: Fitted, given: Any, before: np.ndarray) -> np.ndarray:
    """By level. Labels that are not named share the rest as they did before."""
    name = cure("rates", "--rates")
    given = given.to_dict() if hasattr(given, "to_dict") else given
    if not isinstance(given, Mapping) or not given:
        raise RungError(
            f"{name} cannot be {given!r}. Give each label's share, as in {{'bad': 0.1}}."
        )
    rates = np.full(len(before), np.nan)
    for label, rate in given.items():
        code = fitted.labels.code_of(label, name)
        if not np.isnan(rates[code]):
            raise RungError(f"{name} names {listed([label])} twice. Give each label one share.")
        if not isinstance(rate, Real) or not (
            1e-9 <= float(rate) < 1 if before[code] else rate == 0
        ):
            wanted = "a share above 0 and below 1" if before[code] else "0: training never saw it"
            raise RungError(f"{name} gives {listed([label])} the rate {rate!r}. Give {wanted}.")
        rates[code] = rate
    rest, left = np.isnan(rates) * before, 1 - np.nansum(rates)
    if left < 1e-9 if rest.any() else abs(left) > 0.011:
        raise RungError(
            f"{name} add up to {1 - left:.3g}. They must add up to 1, or leave something for the "
            "labels that they do not name."
        )
    rates = np.nan_to_num(rates) + left * rest / (rest.sum() or 1)
    return rates / rates.sum()
