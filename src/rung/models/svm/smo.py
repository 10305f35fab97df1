"""Sequential minimal optimisation for all three duals.

There is a variable for each pair of a row and a threshold that it must stay clear of. It lies in
[0, C w] if the row belongs above the threshold, and in [-C w, 0] if below; a row's coefficient is
the sum of its variables. A step raises one variable and lowers another by as much. The two share
a threshold, unless thresholds are `ordered`: then they may differ, and the multipliers of the
order constraints take up the difference. See docs/svm.md.
"""

import math
from typing import NamedTuple

import numpy as np

from rung.runtime.compiled import compiled, inner

TOLERANCE = 1e-3
_STEPS_BETWEEN_SCANS = 100


class Dual(NamedTuple):
    """Variables are sorted by threshold; those of threshold j start at `start[j]`."""

    row: np.ndarray
    side: np.ndarray
    low: np.ndarray
    high: np.ndarray
    start: np.ndarray
    ordered: bool
    value: np.ndarray
    multiplier: np.ndarray  # (threshold,), of "this one is at most the next".
    score: np.ndarray  # (row,)


class KernelCache(NamedTuple):
    """A fixed number of kernel rows, replaced in turn."""

    x: np.ndarray  # (column, row), scaled so that the kernel is exp(-distance^2).
    rows: np.ndarray  # (slot, row)
    slot_of: np.ndarray  # (row,), -1 if absent.
    owner: np.ndarray  # (slot,)
    next_slot: np.ndarray  # (1,)
    distances: np.ndarray  # (row,)


class SolverMemory(NamedTuple):
    active: np.ndarray  # The variables worth looking at.
    start: np.ndarray
    bounds: np.ndarray  # (2, threshold): the least and most that each threshold may be.
    ends: np.ndarray  # (2, threshold): the variable that sets the most, and the threshold's reach.


@compiled
def optimise(dual: Dual, cache: KernelCache, work: SolverMemory, n_scans: int) -> bool:
    """True once optimal, and then `work.bounds` is up to date. Call again to go on."""
    for _ in range(n_scans):
        for v in range(len(dual.row)):
            work.active[v] = v
        for j in range(len(dual.start)):
            work.start[j] = dual.start[j]
        if _worst_threshold(dual, work) < 0:
            return True
        _shrink(dual, work)
        for _ in range(_STEPS_BETWEEN_SCANS):
            threshold = _worst_threshold(dual, work)
            if threshold < 0:
                break
            _step(dual, cache, work, threshold)
    return False


@inner
def _worst_threshold(dual: Dual, work: SolverMemory) -> int:
    """The threshold whose bounds cross furthest, or -1 if none crosses."""
    n_thresholds = len(dual.multiplier)
    least = work.bounds[0]
    most = work.bounds[1]
    setter = work.ends[0]
    reach = work.ends[1]
    for j in range(n_thresholds):
        at_least = -np.inf
        at_most = np.inf
        chosen = 0
        for v in work.active[work.start[j] : work.start[j + 1]]:
            gradient = dual.score[dual.row[v]] - dual.side[v]
            if gradient < at_most and dual.value[v] < dual.high[v]:
                at_most = gradient
                chosen = v
            if gradient > at_least and dual.value[v] > dual.low[v]:
                at_least = gradient
        least[j] = max(at_least, least[j - 1]) if dual.ordered and j else at_least
        most[j] = at_most
        setter[j] = chosen
    worst = -1
    worst_gap = TOLERANCE
    for j in range(n_thresholds - 1, -1, -1):
        reach[j] = reach[j + 1] if dual.multiplier[j] > 0 else j
        least[j] = least[reach[j]]
        if least[j] - most[j] > worst_gap:
            worst = j
            worst_gap = least[j] - most[j]
    for j in range(n_thresholds - 2 if dual.ordered else -1, -1, -1):
        most[j] = min(most[j], most[j + 1])
    for j in range(1, n_thresholds):
        if dual.multiplier[j - 1] > 0:
            most[j] = most[j - 1]
    return worst


@inner
def _shrink(dual: Dual, work: SolverMemory) -> None:
    """Keeps only the variables that could now take part in a step."""
    size = 0
    for j in range(len(dual.multiplier)):
        work.start[j] = size
        for v in range(dual.start[j], dual.start[j + 1]):
            gradient = dual.score[dual.row[v]] - dual.side[v]
            can_rise = dual.value[v] < dual.high[v]
            can_fall = dual.value[v] > dual.low[v]
            if (can_rise and gradient <= work.bounds[0, j]) or (
                can_fall and gradient >= work.bounds[1, j]
            ):
                work.active[size] = v
                size += 1
    work.start[len(dual.multiplier)] = size


@inner
def _step(dual: Dual, cache: KernelCache, work: SolverMemory, j: int) -> None:
    """Raises threshold j's worst variable, and lowers the partner that gains most."""
    up = work.ends[0, j]
    slot = _slot(cache, dual.row[up], -1)
    near = cache.rows[slot]
    up_gradient = dual.score[dual.row[up]] - dual.side[up]
    down = 0
    k = 0
    best = -1.0
    size = 0.0
    for other in range(0 if dual.ordered else j, work.ends[1, j] + 1):
        for v in work.active[work.start[other] : work.start[other + 1]]:
            gap = dual.score[dual.row[v]] - dual.side[v] - up_gradient
            if gap > 0 and dual.value[v] > dual.low[v]:
                curvature = max(2.0 - 2.0 * near[dual.row[v]], 1e-9)
                if gap * gap > best * curvature:
                    down = v
                    k = other
                    best = gap * gap / curvature
                    size = gap / curvature
    up_room = dual.high[up] - dual.value[up]
    down_room = dual.value[down] - dual.low[down]
    size = min(size, min(up_room, down_room))
    for between in range(j, k):
        size = min(size, dual.multiplier[between])
    for between in range(min(j, k), max(j, k)):
        dual.multiplier[between] += size if k < j else -size
    dual.value[up] = dual.high[up] if size == up_room else dual.value[up] + size
    dual.value[down] = dual.low[down] if size == down_room else dual.value[down] - size
    far = cache.rows[_slot(cache, dual.row[down], slot)]
    for i in range(len(dual.score)):
        dual.score[i] += size * (np.float64(near[i]) - np.float64(far[i]))


@inner
def _slot(cache: KernelCache, row: int, in_use: int) -> int:
    """Where the kernel row is, after computing it if need be. Never takes the slot `in_use`."""
    if cache.slot_of[row] >= 0:
        return cache.slot_of[row]
    slot = (cache.next_slot[0] + (cache.next_slot[0] == in_use)) % len(cache.owner)
    cache.next_slot[0] = (slot + 1) % len(cache.owner)
    if cache.owner[slot] >= 0:
        cache.slot_of[cache.owner[slot]] = -1
    cache.owner[slot] = row
    cache.slot_of[row] = slot
    distances = cache.distances
    distances[:] = 0.0
    for column in range(len(cache.x)):
        values = cache.x[column]
        own = cache.x[column, row]
        for i in range(len(distances)):
            distances[i] += (values[i] - own) * (values[i] - own)
    for i in range(len(distances)):
        cache.rows[slot, i] = math.exp(-min(distances[i], 60.0))
    return slot
