"""The insides of a model in words: MARS terms, and the gates of a tree."""

import numpy as np
import pandas as pd

from rung.analysis.explainer import MISSING
from rung.core.parts import Factor, Node, TermKind
from rung.errors import RungError, warn
from rung.fitted import Explainable, Fitted, as_fitted
from rung.helptext import documented
from rung.tables.labels import Labels
from rung.tables.schema import Column
from rung.tables.spellings import as_text

_MOST_LEVELS_NAMED = 5


@documented
def mars_terms(model: Explainable, n_terms: int = 20) -> pd.DataFrame:
    """The kinds of term that carry most of a MARS model, in the columns' own units.

    Terms come and go between draws, so those that differ only in their knots are one kind, shown
    at its median knots. The linear part is in every draw, so a term of it is shown only if 95% of
    them agree on its sign. A stack gives those of its heaviest MARS member. A pipeline's terms are
    over the columns that its steps make, which a warning says.

    Parameters
    ----------
    $model
    n_terms : int, default=20
        The most kinds to give. No more than 100 are known for each MARS model or gate.

    Returns
    -------
    pandas.DataFrame
        `term` is the kind in words, where square brackets are 1 when true and 0 when not.
        `inclusion` is the share of draws that hold it, and `coefficient` its mean total in those
        draws. `score` names what a positive coefficient makes more likely.

    Examples
    --------
    $with_terms
    >>> top = rung.mars_terms(model).iloc[0]
    >>> top["score"], "debt" in top["term"]
    ('higher level', True)
    """
    fitted = as_fitted(model)
    if not fitted.posterior.describe_terms():
        raise RungError(f"This {fitted.name} has no MARS terms. Use rung.effects instead.")
    if fitted.steps is not None:
        warn("These terms are over the columns that the pipeline's steps make, in their units.")
    return term_table(fitted, n_terms)


@documented
def gate_tree(model: Explainable) -> pd.DataFrame:
    """The gates of the most probable tree, parents first.

    A stack gives that of its heaviest member with a tree.

    Parameters
    ----------
    $model

    Returns
    -------
    pandas.DataFrame
        Each gate's `depth` from 0, and the labels that it sends `left` and `right`. `probability`
        is that of its split, among the ways to split those labels.

    Examples
    --------
    $with_tree
    >>> rung.gate_tree(model)
       depth    left        right  probability
    0      0  (low,)  (mid, high)          1.0
    1      1  (mid,)      (high,)          1.0
    """
    fitted = as_fitted(model)
    table = tree_table(fitted)
    if table.empty:
        raise RungError(f"This {fitted.name} has no tree of gates. Use rung.effects instead.")
    return table


def tree_table(fitted: Fitted) -> pd.DataFrame:
    """It has no rows for a model without a tree."""
    levels = fitted.labels.values
    depth_of_ranks = {(0, len(levels)): 0}
    rows = []
    for (low, split, high), share in fitted.posterior.describe_tree().items():
        depth = depth_of_ranks[low, high]
        depth_of_ranks |= {(low, split): depth + 1, (split, high): depth + 1}
        rows.append((depth, levels[low:split], levels[split:high], share))
    return pd.DataFrame(rows, columns=["depth", "left", "right", "probability"])


def term_table(fitted: Fitted, n_terms: int) -> pd.DataFrame:
    """It has no rows for a model without terms."""
    described = fitted.posterior.describe_terms()
    kinds = [(kind, terms.gate) for terms in described for kind in terms.kinds()]
    kinds.sort(key=lambda pair: -pair[0].size)
    rows = []
    for kind, gate in kinds[:n_terms]:
        words = [
            _in_words(each, fitted.schema.columns[each.source], fitted.labels)
            for each in kind.factors
        ]
        score = _score_name(kind, gate, fitted.labels)
        rows.append((score, " × ".join(words), kind.coefficient, kind.inclusion))
    return pd.DataFrame(rows, columns=["score", "term", "coefficient", "inclusion"])


def _score_name(kind: TermKind, gate: Node | None, labels: Labels) -> str:
    texts = [as_text(label) for label in labels.values]
    if gate is not None:
        low, split, high = gate
        return f"{'/'.join(texts[split:high])} over {'/'.join(texts[low:split])}"
    return "higher level" if labels.ordered else texts[kind.score]


def _in_words(factor: Factor, column: Column, labels: Labels) -> str:
    name = column.name
    if factor.pooled_for is not None:
        on = "" if labels.ordered else f" on {as_text(labels.values[factor.pooled_for])}"
        name = f"effect of {name}{on}"
    if factor.kind in ("known", "missing"):
        return f"[{name} is {factor.kind}]"
    if factor.kind == "levels":
        levels = [(*column.categories, MISSING)[code] for code in factor.levels]
        n_more = len(levels) - _MOST_LEVELS_NAMED
        more = f" or {n_more} more" if n_more > 0 else ""
        return f"[{name} is {' or '.join(levels[:_MOST_LEVELS_NAMED])}{more}]"
    knot = _knot_in_words(factor.knot, column)
    gaps = " or missing" if factor.if_missing else ""
    if column.ordered and factor.kind == "step":
        band = column.categories[int(np.clip(factor.knot, 0, len(column.categories) - 1))]
        return f"[{name} is {'above' if factor.above else 'at most'} {band}{gaps}]"
    if column.ordered:
        name = f"rank of {name}"
        knot = f"{factor.knot + 1:.4g}"
    if factor.kind == "step":
        return f"[{name} {'>' if factor.above else '<'} {knot}{gaps}]"
    if factor.on_percentiles:
        name, knot = f"percentile({name})", f"percentile({knot})"
    distance = f"{name} − {knot}".replace("− -", "+ ") if factor.above else f"{knot} − {name}"
    power = f"^{factor.degree}" if factor.degree > 1 else ""
    words = f"({distance})" if factor.kind == "straight" else f"max(0, {distance}){power}"
    return words + (f" ({factor.if_missing:.3g} if missing)" if factor.if_missing else "")


def _knot_in_words(knot: float, column: Column) -> str:
    if column.kind == "date":
        day = np.floor(np.clip(knot, *column.span).round(4))
        return str(np.datetime64(int(day), "D"))
    return f"{knot:.4g}" if abs(knot) < 1e4 else f"{knot:.0f}"
