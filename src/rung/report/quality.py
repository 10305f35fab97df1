"""Whether a model is better than the baseline, which ignores the inputs."""

import numpy as np
from scipy.special import stdtrit
from sklearn.metrics import roc_auc_score

from rung.core import scoring
from rung.core.data import mean_and_error, weighted_quantiles
from rung.errors import listed
from rung.report.evidence import Evidence
from rung.report.finding import TOO_FEW, Finding
from rung.tables.labels import Labels
from rung.validation.folds import Cases

_QUESTION = "How good is it?"
_FEWEST_CASES = 30
_FEWEST_GROUPS = 5
# Of cases that do not have the commonest label.
_FEWEST_OTHERS = 5
_CONFIDENCE = 0.975
# A smaller share of the baseline's log loss is no gain or loss, however surely it is measured.
_NEGLIGIBLE = 0.005
_MANY_RANKS = 5


def quality(evidence: Evidence, labels: Labels) -> Finding:
    """Rests on a t test of the gain in log loss, by cases or by groups."""
    cases, source = evidence.cases, f"This was measured on {evidence.source}."
    if lack := _lack(cases):
        return Finding(_QUESTION, TOO_FEW, f"A verdict needs {lack}. {source}", None)
    ours, base = (
        scoring.row_scores(c.y, c.proba, False, None)["log_loss"]
        for c in (cases, evidence.baseline)
    )
    gain, error = mean_and_error(base - ours, cases.weight, cases.group)
    share = gain / np.average(base, weights=cases.weight)
    margin = stdtrit(cases.n_independent - 1, _CONFIDENCE) * error
    loss = (
        f"The penalty on its probabilities (log loss) is {abs(share):.{int(abs(share) < 0.1)}%} "
        f"{'lower' if gain > 0 else 'higher'} than that of the baseline, which ignores the inputs"
    )
    clear = abs(gain) > margin and abs(share) > _NEGLIGIBLE
    better = bool(clear and gain > 0)
    if better:
        answer = "Much better" if share > 0.3 else "Better" if share > 0.1 else "A little better"
    elif clear:
        answer = "Worse"
    else:
        answer = "Not clearly better"
        loss += ", a gap that chance could give" if abs(gain) <= margin else ""
    if len(labels.values) == 2:
        detail = f"{_ranking(cases, labels)} {loss}."
    else:
        detail = f"{loss}. {_hits(evidence, labels, better)}"
    return Finding(_QUESTION, f"{answer} than the baseline.", f"{detail} {source}", better)


def _lack(cases: Cases) -> str:
    """What a verdict needs and these cases do not have."""
    if cases.n_effective < _FEWEST_CASES - 1e-6:
        equal = ", counted as if of equal weight" if cases.sampling else ""
        return f"{_FEWEST_CASES} held-out cases{equal}"
    if cases.n_independent < _FEWEST_GROUPS - 0.5:
        return f"{_FEWEST_GROUPS} held-out groups of like size"
    others = cases.y != np.bincount(cases.y, cases.weight).argmax()
    if not others.any() or cases.take(others).n_effective < _FEWEST_OTHERS - 1e-6:
        return f"{_FEWEST_OTHERS} held-out cases that do not have the commonest label"
    return ""


def _ranking(cases: Cases, labels: Labels) -> str:
    """The AUC, and the lift for the rarer of two labels."""
    rare = 1 - int(np.bincount(cases.y, cases.weight).argmax())
    said, happened, weight = cases.proba[:, rare], cases.y == rare, cases.weight
    auc = roc_auc_score(happened, said, sample_weight=weight)
    edge = weighted_quantiles(said, weight, np.array([0.9]))[0]
    above, tied, tenth = said > edge, said == edge, weight.sum() / 10
    # Cases that tie at the edge share what is left of the tenth.
    top = weight * (above + tied * (tenth - weight[above].sum()) / weight[tied].sum())
    rate, overall = top @ happened / tenth, np.average(happened, weights=weight)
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
