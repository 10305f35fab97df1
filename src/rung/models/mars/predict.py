"""Kernels that turn stored draws into probabilities, for one tile of rows.

Successive draws share most of their terms. So a term's column is computed once, when a draw first
holds it, and keeps its place in memory until the last draw that holds it.
"""

import math
from typing import NamedTuple

import numpy as np

from rung.core.links import PROBIT_CODE
from rung.core.vector_math import HALF, ONE, ZERO, exp_negative, larger, scaled_normal_tail
from rung.models.mars.algebra import fill
from rung.models.mars.state import NORMAL_SDS, NORMAL_SHARES, SOFTMAX, DrawArrays
from rung.models.mars.terms import raw_column
from rung.runtime.compiled import compiled, inlined, inner

_LEAST_PROBABILITY = np.float32(1e-15)


class Places(NamedTuple):
    place: np.ndarray  # (entry,): where its column lies in `Tile.columns`.
    fresh: np.ndarray  # (entry,): whether that column must first be computed.


class Tile(NamedTuple):
    x: np.ndarray  # (input, row)
    columns: np.ndarray  # (place, row)
    work: np.ndarray  # (2 class + 2, row): the scores, and scratch space.
    # (row,), in double precision. So a score does not depend on the order in which its terms are
    # added, and `flat.py` gets the same.
    total: np.ndarray


def places_of(term: np.ndarray, n_entries: np.ndarray) -> Places:
    """The places for entries of these terms. `n_entries` is (draw, block)."""
    n_terms = int(term.max(initial=0)) + 1
    last = np.zeros(n_terms, int)
    last[term] = np.arange(len(term))
    places = Places(np.empty(len(term), np.uint32), np.empty(len(term), bool))
    ends = np.cumsum(n_entries.sum(axis=1))
    _assign_places(term, ends, last, np.full(n_terms, -1), np.arange(n_terms)[::-1].copy(), places)
    return places


@compiled
def _assign_places(
    term: np.ndarray,
    ends: np.ndarray,  # (draw,): one past its last entry.
    last: np.ndarray,  # (term,): its last entry.
    where: np.ndarray,  # (term,): its place, which is -1 at first.
    free: np.ndarray,  # A stack of the places that are not in use.
    places: Places,
) -> None:
    place, fresh = places
    n_free = len(free)
    start = 0
    for end in ends:
        for entry in range(start, end):
            fresh[entry] = where[term[entry]] < 0
            if fresh[entry]:
                n_free -= 1
                where[term[entry]] = free[n_free]
            place[entry] = where[term[entry]]
        for entry in range(start, end):
            if last[term[entry]] == entry:
                free[n_free] = place[entry]
                n_free += 1
        start = end


@compiled
def add_probabilities(
    draws: DrawArrays, family: int, places: Places, nodes: np.ndarray, tile: Tile, out: np.ndarray
) -> None:
    """Adds each draw's probabilities to `out`, which is (draw, class, row) or (1, class, row).

    They are first multiplied by the draw's `trust`, the share of labels that are not noise.
    Several scores are averaged over their groups' intercepts on the `normal_nodes`.
    """
    place, fresh = places
    x, columns, work, total = tile
    width = draws.coef.shape[1]
    n_classes = out.shape[1]
    n_scores = draws.intercept.shape[1]
    entry = 0
    for draw in range(len(draws.n_entries)):
        for block in range(draws.n_entries.shape[1]):
            k = draws.n_entries[draw, block]
            for each in range(entry, entry + k):
                if fresh[each]:
                    raw_column(draws.factors[draws.term[each]], x, columns[place[each]])
            for member in range(width):
                score = block * width + member
                eta = work[n_classes - n_scores + score]
                fill(total, draws.intercept[draw, score], len(total))
                _add_columns(columns, place[entry:], draws.coef[entry:, member], k, total)
                for i in range(len(eta)):
                    eta[i] = total[i]
            entry += k
        target = out[draw if len(out) > 1 else 0]
        trust = np.float32(1 - draws.noise[draw])
        cuts = draws.cuts[draw]
        sd = draws.group_sd[draw]
        if family == SOFTMAX and (n_scores > 1 or not sd):
            _exponentiate(work, n_classes, n_scores)
            if sd:
                _average_over_intercepts(work, n_classes, sd, nodes[draw % len(nodes)])
            _add_shares(work, trust, target)
        elif family == PROBIT_CODE:
            _add_ordinal(work, cuts, math.sqrt(1 + sd * sd), trust, target)
        elif sd:
            for part in range(len(NORMAL_SDS)):
                spread = math.sqrt(NORMAL_SDS[part] ** 2 + sd * sd)
                _add_ordinal(work, cuts, spread, np.float32(NORMAL_SHARES[part] * trust), target)
        else:
            _add_ordinal(work, cuts, 0.0, trust, target)


@inner
def _add_columns(
    columns: np.ndarray, place: np.ndarray, coef: np.ndarray, k: int, out: np.ndarray
) -> None:
    for j in range(0, k - 3, 4):
        a = columns[place[j]]
        b = columns[place[j + 1]]
        c = columns[place[j + 2]]
        d = columns[place[j + 3]]
        ca = np.float64(coef[j])
        cb = np.float64(coef[j + 1])
        cc = np.float64(coef[j + 2])
        cd = np.float64(coef[j + 3])
        for i in range(len(out)):
            out[i] += ca * a[i] + cb * b[i] + cc * c[i] + cd * d[i]
    for j in range(k - k % 4, k):
        a = columns[place[j]]
        ca = np.float64(coef[j])
        for i in range(len(out)):
            out[i] += ca * a[i]


@inner
def _exponentiate(work: np.ndarray, n_classes: int, n_scores: int) -> None:
    """Turns the scores into numbers that are in proportion to the probabilities."""
    top = work[n_classes]
    size = len(top)
    if n_scores < n_classes:
        fill(work[0], 0.0, size)
    fill(top, -np.inf, size)
    for c in range(n_classes):
        for i in range(size):
            top[i] = larger(top[i], work[c, i])
    for c in range(n_classes):
        values = work[c]
        for i in range(size):
            values[i] = exp_negative(values[i] - top[i])


@inner
def _average_over_intercepts(
    work: np.ndarray, n_classes: int, sd: float, nodes: np.ndarray
) -> None:
    """Keeps those numbers in proportion to the probabilities, for (node, score) intercepts."""
    total = work[n_classes]
    sums = work[n_classes + 2 :]
    size = len(total)
    first = n_classes - nodes.shape[1]
    for c in range(n_classes):
        fill(sums[c], 0.0, size)
    for node in range(len(nodes)):
        fill(total, 0.0, size)
        for c in range(n_classes):
            factor = _factor(sd, nodes[node], c - first)
            values = work[c]
            for i in range(size):
                total[i] += factor * values[i]
        for i in range(size):
            total[i] = ONE / total[i]
        for c in range(n_classes):
            factor = _factor(sd, nodes[node], c - first)
            own = sums[c]
            for i in range(size):
                own[i] += factor * total[i]
    for c in range(n_classes):
        for i in range(size):
            work[c, i] *= sums[c, i]


@inlined
def _factor(sd: float, node: np.ndarray, score: int) -> np.float32:
    """What an intercept multiplies a class's odds by. A reference class has none."""
    return np.float32(math.exp(min(max(sd * node[score], -30), 30)) if score >= 0 else 1.0)


@inner
def _add_shares(work: np.ndarray, trust: np.float32, out: np.ndarray) -> None:
    n_classes = len(out)
    total = work[n_classes]
    shares = work[n_classes + 1]
    size = len(total)
    fill(total, 0.0, size)
    for c in range(n_classes):
        for i in range(size):
            total[i] += work[c, i]
    for c in range(n_classes):
        for i in range(size):
            shares[i] = trust * work[c, i] / total[i]
        _add(shares, out[c])


@inlined
def _add(shares: np.ndarray, out: np.ndarray) -> None:
    """The rows of `shares` that only pad the tile are left out."""
    for i in range(len(out)):
        out[i] += shares[i]


@inner
def _add_ordinal(
    work: np.ndarray, cuts: np.ndarray, normal_sd: float, trust: np.float32, out: np.ndarray
) -> None:
    """The noise is logistic if `normal_sd` is 0. Two classes without `cuts` are cut at 0.

    Each cumulative probability is split into 0 or 1 and a small tail, so that neither end rounds.
    """
    n_classes = len(out)
    size = work.shape[1]
    eta = work[n_classes - 1]
    tail = work[0]
    whole_before = work[n_classes]
    tail_before = work[n_classes + 1]
    fill(whole_before, 0.0, size)
    fill(tail_before, 0.0, size)
    for rank in range(n_classes):
        cut = np.float32(1e18 if rank == n_classes - 1 else cuts[rank] if len(cuts) else 0.0)
        if normal_sd:
            scale = np.float32(1 / normal_sd)
            for i in range(size):
                z = scale * (cut - eta[i])
                tail[i] = exp_negative(-HALF * z * z) * scaled_normal_tail(abs(z))
        else:
            for i in range(size):
                odds = exp_negative(-abs(cut - eta[i]))
                tail[i] = odds / (ONE + odds)
        for i in range(size):
            whole, signed = (ONE, -tail[i]) if cut > eta[i] else (ZERO, tail[i])
            between = signed - tail_before[i]
            between += ONE if whole > whole_before[i] else ZERO
            tail[i] = trust * larger(between, _LEAST_PROBABILITY)
            whole_before[i] = whole
            tail_before[i] = signed
        _add(tail, out[rank])
