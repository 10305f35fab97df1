"""The report's opening, in plain words."""

from dataclasses import replace
from typing import Any

import pandas as pd

from rung.analysis.evaluation import Evaluation, from_the_fit, held_out
from rung.analysis.importance import members_of
from rung.analysis.proportional import failing_inputs
from rung.analysis.study import Effects, Study
from rung.fitted import Fitted
from rung.models.recalibration import layers
from rung.report.calibration import calibration
from rung.report.parts import Finding, in_a_row
from rung.report.quality import failed_periods, quality
from rung.tables.training import GivenRows

_MOST_DRIVERS = 3


def evaluate(
    fitted: Fitted, X: Any, given: GivenRows, time: Any = None, every_row: bool = False
) -> Evaluation:
    """The held-out predictions that the verdicts rest on. Those of the fit come first.

    Leaving a case out lowers the probability of its own label, and the fit's own scores only
    approximate by how much. Where probabilities hardly differ, that alone can rank the cases
    backwards, and make a sound model look useless or miscalibrated. So bad news is left to refits.
    So is a question that stays open only because the fit held out too small a part of the table.
    """
    own = from_the_fit(fitted, given.data) if time is None else None
    if own is not None and not (every_row and own.by_row is None):
        answers = (quality(own, fitted.labels), calibration(own.cases, fitted.labels))
        accepted = (True,) if own.is_scant else (True, None)
        if all(finding.good in accepted for finding in answers):
            return own
    return held_out(fitted, X, given, time, every_row)


def findings(
    fitted: Fitted,
    evaluation: Evaluation | None,
    importance: pd.DataFrame,
    effects: Effects,
) -> list[Finding]:
    """There is no `evaluation` of labels that are ranges."""
    if evaluation is None:
        detail = (
            "Some labels are only ranges. Scoring just the exact ones would mislead, since a range "
            "hides some levels more often than others. See the predictive check instead."
        )
        return [
            Finding("How good is it?", "Not scored.", detail, None),
            _convergence(fitted, effects.study),
            _drivers(importance, True, effects.model_ignores_groups),
        ]
    falls = failed_periods(evaluation)
    worth = quality(evaluation, fitted.labels, falls)
    calibrated = calibration(evaluation.cases, fitted.labels)
    if falls and falls[-1].is_late:
        late = calibration(evaluation.cases.take(falls[-1].rows), fitted.labels)
        if late.good is False or calibrated.good is not False:
            calibrated = late._replace(
                detail=f"This is about the latest period, {falls[-1].name}. {late.detail}"
            )
    better = falls[-1].usual.better if falls else bool(worth.good)
    return [
        qualified(worth, evaluation),
        _convergence(fitted, effects.study),
        qualified(calibrated, evaluation),
        _drivers(importance, better, effects.model_ignores_groups),
    ]


def qualified(finding: Finding, evaluation: Evaluation) -> Finding:
    """A verdict on the first fit must not pass for one on the recalibrated model."""
    if not evaluation.of_first_fit:
        return finding
    answer = f"Before recalibration: {finding.answer[:1].lower()}{finding.answer[1:]}"
    return finding._replace(answer=answer, good=None if finding.good else finding.good)


def _convergence(fitted: Fitted, study: Study | None) -> Finding:
    """Yes only if all that the page rests on has converged."""
    question = "Did the fit converge?"
    verdict = fitted.diagnostics
    detail = str(verdict).split(": ", 1)[-1]
    detail = detail[:1].upper() + detail[1:]
    if not verdict.converged:
        return Finding(question, "No.", detail, False)
    if study is not None and not (refit := study.explainer.fitted.diagnostics).converged:
        detail = f"{detail} The regression behind the effects: {refit.verdict}"
        return Finding(question, "The model did, but not the fit of its effects.", detail, False)
    return Finding(question, "Yes.", detail, True)


def _drivers(importance: pd.DataFrame, better: bool, grouped: bool) -> Finding:
    """`better` is whether the model is clearly better than the baseline."""
    question = "What drives it?"
    members = members_of(importance)
    groups = importance.drop_duplicates("group").set_index("group")
    sizes = groups["importance"][groups["clear"]]
    top = sizes[sizes >= sizes.max() / 5][:_MOST_DRIVERS]
    if top.empty:
        detail = (
            "Allowing for how many are tested, none has an effect that is clear of chance, alone "
            "or with the inputs that go with it."
        )
        return Finding(question, "No single input stands out.", detail, None)
    together = [len(members[name]) > 1 for name in top.index]
    names = [in_a_row(members[name]) for name in top.index]
    comma = "; " if any(together) else ", "
    moves = comma.join(f"{name}: {100 * size:.1f}" for name, size in zip(names, top, strict=True))
    detail = (
        "Changing one of these moves this many percentage points "
        f"of probability, on average. {moves}."
    )
    detail += " Inputs that go together were changed together." * any(together)
    # The largest figure can be the least sure, and the answer must not pass over it in silence.
    if len(larger := groups.index[groups["importance"] > top.iloc[0]]):
        unsure = in_a_row([name for group in larger for name in members[group]])
        detail += f" The figure is larger for {unsure}, but is not clear of chance."
    if not better:
        detail += " The model is not shown to beat the baseline, so this may be chance."
    elif "low" not in importance:
        detail += " This model has no posterior, so a lesser one may be chance."
    elif grouped:
        detail += " This takes rows as independent, so with groups a lesser one may be chance."
    answer = comma.join(
        name + ", which go together" * many for name, many in zip(names, together, strict=True)
    )
    return Finding(question, answer + ".", detail, None)


def proportional_odds(fitted: Fitted, given: GivenRows, evaluation: Evaluation) -> list[Finding]:
    """A finding only if some inputs' effects differ along the scale."""
    if evaluation.of_first_fit:
        fitted = replace(fitted, posterior=layers(fitted.posterior)[0].inner)
    failures = failing_inputs(fitted, given.data)
    if failures is None or failures.empty:
        return []
    names = list(failures["input"])
    worst = failures.iloc[0]
    quoted = " + ".join(
        name if name.replace(":", "_").isidentifier() else f"`{name}`" for name in names[:5]
    )
    option = "scale" if fitted.labels.continuous else "nominal"
    otherwise = ", or predict with the default stack" * (not fitted.labels.continuous)
    detail = (
        f"The model gives an input one effect at every cut point, but that of {worst['term']} "
        f"differs between them by about {worst['spread']:.1f} in log odds. Its one figure is a "
        "compromise, and some levels' probabilities are off. Free it, in OrdinalRegression with "
        f'{option}="{quoted}" (--{option}){otherwise}.'
    )
    more = f" and {len(names) - 5} more" * (len(names) > 5)
    answer = f"Not for {', '.join(names[:5])}{more}."
    return [Finding("Do proportional odds hold?", answer, detail, False)]
