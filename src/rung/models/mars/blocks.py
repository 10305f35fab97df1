"""Where the scores and terms of a block lie."""

import numpy as np

from rung.runtime.compiled import inlined


@inlined
def scores_of(count: np.ndarray, coef: np.ndarray, block: int) -> tuple[int, int]:
    """The first score of `block`, and one past its last."""
    width = len(coef) // len(count)
    return block * width, (block + 1) * width


@inlined
def total_terms(count: np.ndarray, n_fixed: int) -> int:
    """In all blocks, without the fixed slots."""
    total = 0
    for block in range(len(count)):
        total += count[block] - n_fixed
    return total
