"""Which inputs are judged as one.

Inputs that go together share their credit, so that each may be unclear although they plainly
matter. Near copies are therefore swapped as one. So are related inputs that are clear only
together, and an unclear input with a clear one that may have taken its credit. A member leaves
its group if the model is sure that it adds little.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from rung.explain.association import ALIKE, NEAR_COPY, RELATED, SAME, association
from rung.explain.swaps import Group, Swaps

_MOST_GROUPED = 200
# A member may leave if it surely moves less than this share of what its group does,
_MINOR_SHARE = 0.5
# and if the rest then move as much as the whole, to within this share.
_SAME_SIZE = 0.15


def groups_to_judge(swaps: Swaps) -> list[Group]:
    """Every input is in one group. Each has its members in the order of what they move alone."""
    ranked = np.argsort(-swaps.alone, kind="stable").tolist()
    top = ranked[:_MOST_GROUPED]
    explains = association(swaps.scene, top)
    strength, mutual = np.maximum(explains, explains.T), np.minimum(explains, explains.T)
    same = _clusters(top, top, mutual, SAME, "single")
    groups: list[Group] = []
    for cluster in _clusters(top, top, strength, NEAR_COPY, "single"):
        parts = [part for part in same if part[0] in cluster]
        groups += parts if _offset_each_other(swaps, parts) else _pruned(swaps, parts)
    unclear = {group[0]: group for group in groups if not swaps.figure(group).clear}
    for cluster in _clusters(top, sorted(unclear, key=top.index), strength, RELATED, "average"):
        parts = [unclear[leader] for leader in cluster]
        if swaps.figure(_joined(swaps, parts)).clear:
            groups = [group for group in groups if group not in parts] + _pruned(swaps, parts)
    for group in [group for group in groups if not swaps.figure(group).clear]:
        alike = dict(zip(top, strength[top.index(group[0])], strict=True))
        rivals = [other for other in groups if _may_stand_for(swaps, other, group, alike[other[0]])]
        if rivals:
            parts = [group, max(rivals, key=lambda other: alike[other[0]])]
            if swaps.figure(both := _joined(swaps, parts)).clear:
                groups = [*(other for other in groups if other not in parts), both]
    return groups + [(index,) for index in ranked[_MOST_GROUPED:]]


def _may_stand_for(swaps: Swaps, rival: Group, unclear: Group, correlation: float) -> bool:
    """Whether the `rival` is clear, and yet the `unclear` group could be the stronger."""
    figure = swaps.figure(rival)
    return correlation >= ALIKE and figure.clear and swaps.figure(unclear).most > figure.size


def _clusters(
    top: list[int], inputs: list[int], strength: np.ndarray, least: float, method: str
) -> list[Group]:
    """Clusters of `inputs`, each in their order. `strength` is between all of `top`."""
    if len(inputs) < 2:
        return [(index,) for index in inputs]
    places = [top.index(index) for index in inputs]
    distance = squareform(1 - strength[np.ix_(places, places)], checks=False)
    labels = fcluster(linkage(distance, method), 1 - least, "distance")
    return [tuple(np.array(inputs)[labels == label].tolist()) for label in np.unique(labels)]


def _joined(swaps: Swaps, parts: list[Group]) -> Group:
    inputs = [index for part in parts for index in part]
    return tuple(sorted(inputs, key=lambda index: (-swaps.alone[index], index)))


def _offset_each_other(swaps: Swaps, parts: list[Group]) -> bool:
    """Whether the data tell them apart, as with debt and income where their ratio matters."""
    whole, _ = swaps.moved(_joined(swaps, parts))
    figures = [swaps.figure(part) for part in parts]
    sure = swaps.scene.fitted.posterior.has_draws and all(figure.clear for figure in figures)
    return sure and whole < max(figure.size for figure in figures)


def _pruned(swaps: Swaps, parts: list[Group]) -> list[Group]:
    """The parts as one group, and apart from it any that add nothing."""
    whole = swaps.figure(_joined(swaps, parts))
    kept = list(parts)
    for part in sorted(parts, key=lambda part: swaps.figure(part).size) if whole.clear else ():
        figure = swaps.figure(part)
        rest = [other for other in kept if other != part]
        if rest and not figure.clear and figure.most < _MINOR_SHARE * whole.size:
            without, _ = swaps.moved(_joined(swaps, rest))
            kept = rest if abs(without - whole.size) < _SAME_SIZE * whole.size else kept
    if not swaps.figure(_joined(swaps, kept)).clear:
        kept = parts
    return [_joined(swaps, kept), *(part for part in parts if part not in kept)]
