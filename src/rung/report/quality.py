"""Whether a model is better than the baseline, which ignores the inputs."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from rung.analysis.cross_validation import Cases, latest
from rung.core.data import weighted_quantiles
from rung.errors import listed
from rung.report.evidence import Evidence
from rung.report.finding import TOO_FEW, Finding, in_a_row
from rung.report.gain import Gain, lack
from rung.report.periods import Spell
from rung.tables.labels import Labels

_QUESTION = "How good is it?"
_MANY_RANKS = 5


def quality(evidence: Evidence, labels: Labels, spells: Sequence[Spell] = ()) -> Finding:
    """Rests on a t test of the gain in log loss, by cases or by groups.

    A late one of the `spells` decides the answer, and any other is named in it.
    """
    cases = evidence.cases
    source = f"This was measured on {evidence.source}."
    if needed := lack(cases):
        return Finding(_QUESTION, TOO_FEW, f"A verdict needs {needed}. {source}", None)
    gain = Gain.of(evidence)
    loss = (
        f"The penalty on its probabilities (log loss) is {gain.figure} than that of the baseline, "
        "which ignores the inputs"
    )
    loss += ", a gap that chance could give" if abs(gain.mean) <= gain.margin else ""
    if len(labels.values) == 2:
        detail = f"{_ranking(cases, labels)} {loss}."
    else:
        detail = f"{loss}. {_hits(evidence, labels, gain.better)}"
    if not spells:
        answer = f"{gain.words} than the baseline."
        return Finding(_QUESTION, answer, f"{detail} {_of_late(evidence)}{source}", gain.better)
    last = spells[-1]
    names = in_a_row([spell.name for spell in spells])
    falls = in_a_row([f"{spell.gain.figure} in {spell.name}" for spell in spells])
    detail = (
        f"Against the baseline's, its log loss is {falls}, and {last.usual.figure} at other times: "
        f"a fall that chance cannot explain. Over all periods together: {detail} {source}"
    )
    if last.is_late:
        answer = f"{last.gain.words} than the baseline in the latest period, {last.name}"
        answer += ", but much weaker than before." if last.gain.better else "."
        return Finding(_QUESTION, answer, detail, None if last.gain.better else False)
    if not last.usual.better:
        return Finding(
            _QUESTION, f"{gain.words} than the baseline, and worst in {names}.", detail, False
        )
    return Finding(
        _QUESTION, f"{last.usual.words} than the baseline, except in {names}.", detail, None
    )


def _of_late(evidence: Evidence) -> str:
    """A sentence on the latest cases, if there are earlier ones."""
    if evidence.periods is None:
        return ""
    span = latest(evidence.cases, evidence.periods)
    name, rows = evidence.periods.name(*span), evidence.periods.within(*span)
    if rows.all():
        return ""
    return f"In the latest period, {name}, its log loss is {Gain.of(evidence.take(rows)).figure}. "


def _ranking(cases: Cases, labels: Labels) -> str:
    """The AUC, and the lift for the rarer of two labels."""
    rare = 1 - int(np.bincount(cases.y, cases.weight).argmax())
    said = cases.proba[:, rare]
    happened = cases.y == rare
    weight = cases.weight
    auc = roc_auc_score(happened, said, sample_weight=weight)
    edge = weighted_quantiles(said, weight, np.array([0.9]))[0]
    above = said > edge
    tied = said == edge
    tenth = weight.sum() / 10
    # Cases that tie at the edge share what is left of the tenth.
    top = weight * (above + tied * (tenth - weight[above].sum()) / weight[tied].sum())
    rate = top @ happened / tenth
    overall = np.average(happened, weights=weight)
    return (
        f"Its AUC is {auc:.2f}, where guessing gives 0.50 and a perfect ranking 1. In the tenth of "
        f"cases that it rates likeliest to be {listed([labels.values[rare]])}, {rate:.1%} are, "
        f"against {overall:.1%} of all: a lift of {rate / overall:.1f}."
    )


def _hits(evidence: Evidence, labels: Labels, better: bool) -> str:
    """How often the most probable label is right, in words that agree with the verdict."""
    misses = [np.abs(c.proba.argmax(axis=1) - c.y) for c in (evidence.cases, evidence.baseline)]
    right, guessed = (np.average(each == 0, weights=evidence.cases.weight) for each in misses)
    words = f"Its most probable label is right {right:.0%} of the time"
    if labels.ordered and len(labels.values) >= _MANY_RANKS:
        near = np.average(misses[0] <= 1, weights=evidence.cases.weight)
        words += f", and within one rank {near:.0%} of the time"
    if better == (round(right, 2) > round(guessed, 2)):
        return f"{words}. Always saying the commonest label is right {guessed:.0%} of the time."
    if better:
        return f"{words}. Its gain is in the probabilities, and not in picking one label."
    return f"{words}, but the verdict rests on the probabilities."
