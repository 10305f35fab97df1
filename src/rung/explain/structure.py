"""The insides of a model in words: MARS terms, and the gates of a tree."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from rung.core.errors import RungError
from rung.explain.inputs import MISSING, decoded
from rung.mars import state
from rung.mars.inputs import Category, Input
from rung.mars.posterior import MarsPosterior
from rung.stack.fit import StackPosterior
from rung.tables.schema import Column, as_text
from rung.tree.posterior import TreePosterior
from rung.tree.rich_gates import ModelGate


def mars_terms(model: Any, n_terms: int = 20) -> pd.DataFrame:
    """The kinds of term that carry most of a MARS model, in the columns' own units.

    Terms come and go between draws, so those that differ only in their knots are one kind, shown
    at its median knots. `inclusion` is the share of draws that hold the kind, and `coefficient`
    its mean total in those draws, on the scale of `score`.
    """
    tables = [_terms(model, posterior, label) for posterior, label in _mars_posteriors(model)]
    if not tables:
        raise RungError(f"This {type(model).__name__} has no MARS terms. Use rung.effects instead.")
    table = pd.concat(tables).sort_values("size", ascending=False, kind="stable")[:n_terms]
    rows = [(row.score, *_spelled(model, row), row.inclusion) for row in table.itertuples()]
    return pd.DataFrame(rows, columns=["score", "term", "coefficient", "inclusion"])


def gate_tree(model: Any) -> pd.DataFrame:
    """The gates of the most probable tree, parents first.

    `probability` is that of the gate's split, among the ways to split its levels.
    """
    tree = tree_of(model)
    if tree is None:
        raise RungError(
            f"This {type(model).__name__} has no tree of gates. Use rung.effects instead."
        )
    levels, share = (
        model._labels.values,
        dict(zip(map(tuple, tree.nodes.tolist()), tree.share, strict=True)),
    )
    nodes, depth = tree.likeliest_tree(), {(0, tree.n_ranks): 0}
    for node in nodes:
        depth[node[:2]] = depth[node[1:]] = depth[node.low, node.high] + 1
    rows = [
        (depth[n.low, n.high], levels[n.low : n.split], levels[n.split : n.high], share[n])
        for n in nodes
    ]
    return pd.DataFrame(rows, columns=["depth", "left", "right", "probability"])


def tree_of(model: Any) -> TreePosterior | None:
    return next((part for part in _parts(model) if isinstance(part, TreePosterior)), None)


def has_terms(model: Any) -> bool:
    return any(_mars_posteriors(model))


def _parts(model: Any) -> list[Any]:
    """The model's posterior, or those of its members, heaviest first."""
    check_is_fitted(model)
    posterior = model._posterior
    if not isinstance(posterior, StackPosterior):
        return [posterior]
    weights = [standing.weight for standing in posterior.standings if standing.weight]
    return [posterior.members[index] for index in np.argsort(weights)[::-1]]


def _mars_posteriors(model: Any) -> Iterator[tuple[MarsPosterior, list[str]]]:
    """Each with a name for each of its scores."""
    texts, parts = [as_text(label) for label in model._labels.values], _parts(model)
    for part in parts:
        if isinstance(part, MarsPosterior):
            n_scores = part.stored.intercept.shape[1]
            yield part, ["higher level"] if model._ordered else texts[-n_scores:]
            return
    for tree in (part for part in parts if isinstance(part, TreePosterior)):
        for (low, split, high), gate in zip(tree.nodes, tree.gates, strict=True):
            if isinstance(gate, ModelGate) and isinstance(gate.model, MarsPosterior):
                yield (
                    gate.model,
                    [f"{'/'.join(texts[split:high])} over {'/'.join(texts[low:split])}"],
                )


def _terms(model: Any, posterior: MarsPosterior, scores: list[str]) -> pd.DataFrame:
    stored = posterior.stored
    factors, width = _canonical(stored.factors), stored.coef.shape[1]
    blank = factors.copy()
    blank["knot"][np.isin(blank["kind"], (state.ABOVE, state.BELOW))] = 0
    kind = np.unique(
        blank.view(f"V{blank.itemsize * blank.shape[1]}").ravel(), return_inverse=True
    )[1]
    draw, block = np.divmod(
        np.repeat(np.arange(stored.count.size), stored.count.ravel()), stored.count.shape[1]
    )
    entries = pd.DataFrame(
        {"kind": kind[stored.term], "block": block, "draw": draw, "term": stored.term}
    )
    entries[list(range(width))] = stored.coef.astype(float)
    groups = entries.groupby(["kind", "block"])
    held, totals = groups["draw"].nunique(), groups[list(range(width))].sum()
    sizes = totals.abs().mul(held / len(stored) ** 2, axis=0).stack().nlargest(100)
    rows = []
    for (which, in_block, member), size in sizes.items():
        alike = factors[groups.get_group((which, in_block))["term"]]
        typical = alike[0].copy()
        typical["knot"] = np.quantile(alike["knot"], 0.5, axis=0, method="lower")
        n_held = held[which, in_block]
        coefficient = totals.loc[(which, in_block), member] / n_held
        rows.append(
            (
                scores[in_block * width + member],
                typical,
                posterior.inputs,
                coefficient,
                n_held / len(stored),
                size,
            )
        )
    return pd.DataFrame(
        rows, columns=["score", "factors", "inputs", "coefficient", "inclusion", "size"]
    )


def _canonical(factors: np.ndarray) -> np.ndarray:
    """With what makes no difference cleared, and each term's factors in one order."""
    factors = factors.copy()
    hinge = np.isin(factors["kind"], (state.ABOVE, state.BELOW))
    factors["position"] = factors["if_missing"][factors["kind"] >= state.LEVEL] = 0
    single = (factors["kind"] == state.LEVEL) & (factors["knot"] < state.SUBSET_BITS - 1)
    factors["kind"][single] = state.SUBSET
    factors["subset"][single] = 1 << factors["knot"][single].astype(np.int64)
    factors["kind"][hinge & (factors["degree"] == state.STRAIGHT)] = state.ABOVE
    factors["knot"][factors["kind"] == state.SUBSET] = factors["degree"][~hinge] = 0
    factors[factors["kind"] == state.UNUSED] = np.zeros((), state.FACTOR)
    return np.sort(factors, axis=1, order=["input", "kind", "subset", "knot"])


def _spelled(model: Any, row: Any) -> tuple[str, float]:
    texts, coefficient = [], row.coefficient
    for factor in row.factors[row.factors["kind"] != state.UNUSED]:
        each = row.inputs[factor["input"]]
        text, unit = _factor(factor, each, model._schema.columns[each.source])
        texts.append(text)
        coefficient /= unit
    return " × ".join(texts), coefficient


def _factor(factor: Any, each: Input, column: Column) -> tuple[str, float]:
    """The factor in words, and how many of their units make one of the sampler's."""
    name, kind, degree = column.name, factor["kind"], int(factor["degree"])
    if isinstance(each, Category):
        codes = np.nan_to_num(each.recode, nan=-1).astype(int)
        inside = factor["subset"] >> np.clip(codes, 0, state.SUBSET_BITS - 1) & 1
        inside = (codes == factor["knot"]) if kind == state.LEVEL else (inside == 1) & (codes >= 0)
        levels = [
            level for level, yes in zip((*column.categories, MISSING), inside, strict=True) if yes
        ]
        more = f" or {len(levels) - 5} more" if len(levels) > 5 else ""
        return f"[{name} is {' or '.join(levels[:5])}{more}]", 1.0
    if kind == state.KNOWN:
        return f"[{name} is {'known' if factor['knot'] else 'missing'}]", 1.0
    value = each.original(0.0 if degree == state.STRAIGHT else factor["knot"])
    knot = f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"
    knot = str(decoded(column, np.array([value]))[0])[:10] if column.kind == "date" else knot
    gaps = " or missing" if factor["if_missing"] else ""
    if degree == 0:
        return f"[{name} {'>' if kind == state.ABOVE else '<'} {knot}{gaps}]", 1.0
    unit = each.scale
    if each.ranks.size:  # Standardised ranks: without ties, one unit is 28.9 percentage points.
        name, knot, unit = f"percentile({name})", f"percentile({knot})", 100 / 12**0.5
    text = f"{name} − {knot}".replace("− -", "+ ") if kind == state.ABOVE else f"{knot} − {name}"
    text = (
        f"({text})"
        if degree == state.STRAIGHT
        else f"max(0, {text})" + (f"^{degree}" if degree > 1 else "")
    )
    return text + (f" ({unit ** abs(degree):.3g} if missing)" if gaps else ""), unit ** abs(degree)
