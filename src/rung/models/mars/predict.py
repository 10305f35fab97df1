"""Kernels that turn stored draws into probabilities, for one tile of rows."""

import numpy as np

from rung.core.vector_math import HALF, ONE, ZERO, exp_negative, larger, scaled_normal_tail
from rung.models.mars.algebra import fill
from rung.models.mars.state import ORDINAL_PROBIT, SOFTMAX
from rung.models.mars.terms import raw_column
from rung.runtime.compiled import compiled, inner

_LEAST = np.float32(1e-15)


@compiled
def place_terms(
    term: np.ndarray,
    ends: np.ndarray,
    last: np.ndarray,
    where: np.ndarray,
    free: np.ndarray,
    place: np.ndarray,
    fresh: np.ndarray,
) -> None:
    """Gives each entry a `place` among the columns, and marks as `fresh` the first of each term.

    A term keeps its place until its `last` entry, and so is computed only once. `ends` are those
    of the draws. `where` must be -1 for every term, and `free` list the places.
    """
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
def replay(
    x: np.ndarray,
    factors: np.ndarray,
    term: np.ndarray,
    coef: np.ndarray,
    count: np.ndarray,
    intercept: np.ndarray,
    cuts: np.ndarray,
    trust: np.ndarray,
    family: int,
    place: np.ndarray,
    fresh: np.ndarray,
    columns: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds each draw's probabilities to `out`, which is (draw, class, row) or (1, class, row).

    Each draw's are multiplied by its `trust`, the share of labels that are not noise.
    `coef` is (score of the block, entry). `place` and `fresh` are from `place_terms`.
    """
    width = len(coef)
    n_classes = out.shape[1]
    entry = 0
    n_scores = intercept.shape[1]
    for draw in range(len(count)):
        for block in range(count.shape[1]):
            k = count[draw, block]
            for each in range(entry, entry + k):
                if fresh[each]:
                    raw_column(factors[term[each]], x, columns[place[each]])
            for member in range(width):
                score = block * width + member
                eta = work[n_classes - n_scores + score]
                fill(eta, np.float32(intercept[draw, score]), len(eta))
                _add_columns(columns, place[entry:], coef[member, entry:], k, eta)
            entry += k
        target = out[draw if len(out) > 1 else 0]
        if family == SOFTMAX:
            _add_softmax(work, n_scores, trust[draw], target)
        else:
            _add_ordinal(work, cuts[draw], family == ORDINAL_PROBIT, trust[draw], target)


@inner
def _add_columns(
    columns: np.ndarray, place: np.ndarray, coef: np.ndarray, k: int, out: np.ndarray
) -> None:
    for j in range(0, k - 3, 4):
        a = columns[place[j]]
        b = columns[place[j + 1]]
        c, d = columns[place[j + 2]], columns[place[j + 3]]
        ca = coef[j]
        cb = coef[j + 1]
        cc = coef[j + 2]
        cd = coef[j + 3]
        for i in range(len(out)):
            out[i] += ca * a[i] + cb * b[i] + cc * c[i] + cd * d[i]
    for j in range(k - k % 4, k):
        a = columns[place[j]]
        ca = coef[j]
        for i in range(len(out)):
            out[i] += ca * a[i]


@inner
def _add_softmax(work: np.ndarray, n_scores: int, trust: np.float32, out: np.ndarray) -> None:
    n_classes, size = out.shape
    top = work[n_classes]
    total = work[n_classes + 1]
    if n_scores < n_classes:
        fill(work[0], 0.0, size)
    fill(top, -np.inf, size)
    fill(total, 0.0, size)
    for c in range(n_classes):
        for i in range(size):
            top[i] = larger(top[i], work[c, i])
    for c in range(n_classes):
        values = work[c]
        for i in range(size):
            values[i] = exp_negative(values[i] - top[i])
            total[i] += values[i]
    for c in range(n_classes):
        for i in range(size):
            out[c, i] += trust * work[c, i] / total[i]


@inner
def _add_ordinal(
    work: np.ndarray, cuts: np.ndarray, probit: bool, trust: np.float32, out: np.ndarray
) -> None:
    """Each cumulative probability is split into 0 or 1 and a small tail, so neither end rounds."""
    n_classes, size = out.shape
    eta = work[n_classes - 1]
    tail = work[0]
    whole_before = work[n_classes]
    tail_before = work[n_classes + 1]
    fill(whole_before, 0.0, size)
    fill(tail_before, 0.0, size)
    for rank in range(n_classes):
        cut = np.float32(cuts[rank] if rank < len(cuts) else 1e18)
        if probit:
            for i in range(size):
                z = cut - eta[i]
                tail[i] = exp_negative(-HALF * z * z) * scaled_normal_tail(abs(z))
        else:
            for i in range(size):
                odds = exp_negative(-abs(cut - eta[i]))
                tail[i] = odds / (ONE + odds)
        target = out[rank]
        for i in range(size):
            whole, signed = (ONE, -tail[i]) if cut > eta[i] else (ZERO, tail[i])
            between = signed - tail_before[i]
            between += ONE if whole > whole_before[i] else ZERO
            target[i] += trust * larger(between, _LEAST)
            whole_before[i], tail_before[i] = whole, signed
