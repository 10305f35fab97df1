"""Shapley (1953) contributions of the inputs to a weighted sum of a row's probabilities.

A coalition's worth is the mean prediction when its inputs have the row's values, and the others
those of a background row (Lundberg and Lee, 2017).
"""

from functools import partial
from math import comb

import numpy as np

from rung.core.data import row_hashes
from rung.core.posterior import Posterior
from rung.runtime import parallel
from rung.runtime.parallel import blocks

# Every coalition is tried for so many inputs, or while that takes so few predictions for a row.
_EXACT_INPUTS = 6
_EXACT_PREDICTIONS = 2048
_FEWEST_ORDERS = 32
_PREDICTIONS_A_BLOCK = 8192


class Shapley:
    """Exact for few inputs. For more, each background row has orders of the inputs of its own.

    An order and its reverse are exact for the effects of single inputs and of pairs. Each row also
    has its own portion of the posterior's draws, so that together they cost what one would.
    """

    def __init__(self, posterior: Posterior, background: np.ndarray) -> None:
        self.background = background
        n_rows, n_inputs = background.shape
        self.is_exact = n_inputs <= _EXACT_INPUTS or n_rows * 2**n_inputs <= _EXACT_PREDICTIONS
        self.portions = [
            posterior if self.is_exact else posterior.portion(index, n_rows)
            for index in range(n_rows)
        ]
        # By a Latin hypercube, so that each input comes early as often as late.
        rng = np.random.default_rng(0)
        n_orders = n_rows * -(-_FEWEST_ORDERS // n_rows)
        times = rng.permuted(np.tile(np.arange(n_orders), (n_inputs, 1)), axis=1).T
        places = np.argsort(np.argsort(times + rng.random(times.shape)))
        self.places = places.reshape(n_rows, -1, n_inputs)

    def contributions(
        self, x: np.ndarray, worth: np.ndarray, total: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        """(row, input), for (row, class) `worth`. Each row's add up to its `total`.

        What sampling leaves over is shared among them by their sizes, so that a zero stays zero.
        """
        out = np.empty(x.shape)
        n_coalitions = len(self._design(0)[0])
        width = n_coalitions * max(x.shape[1] // 64, 1)
        for part in blocks(len(x), width, _PREDICTIONS_A_BLOCK):
            against = partial(self._against, x[part], worth[part])
            out[part] = np.mean(parallel.each(against, range(len(self.background)), n_jobs), axis=0)
        sizes = np.abs(out) / np.maximum(np.abs(out).sum(axis=1, keepdims=True), 1e-300)
        return out + (total - out.sum(axis=1))[:, None] * sizes

    def _against(self, x: np.ndarray, worth: np.ndarray, index: int) -> np.ndarray:
        """The contributions against one background row. Equal mixed rows are predicted once."""
        coalitions, credit = self._design(index)
        mixed = np.where(coalitions, x[:, None], self.background[index]).reshape(-1, x.shape[1])
        _, first, which = np.unique(row_hashes(mixed), return_index=True, return_inverse=True)
        p = self.portions[index].proba(mixed[first])[which].reshape(len(x), len(coalitions), -1)
        return np.einsum("rck,rk->rc", p, worth) @ credit

    def _design(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """(coalition, input): who is in each, and the weight of its worth in each contribution."""
        n_inputs = self.background.shape[1]
        if self.is_exact:
            inside = (np.arange(2**n_inputs)[:, None] >> np.arange(n_inputs)) % 2 == 1
            chance = np.array([1 / n_inputs / comb(n_inputs - 1, k) for k in range(n_inputs)])
            n_others = inside.sum(axis=1, keepdims=True) - inside
            return inside, np.where(inside, 1, -1) * chance[n_others]
        places = np.concatenate([self.places[index], n_inputs - 1 - self.places[index]])[:, None]
        n_inside = np.arange(n_inputs + 1)[:, None]
        credit = (1.0 * (places == n_inside - 1) - (places == n_inside)) / len(places)
        return (places < n_inside).reshape(-1, n_inputs), credit.reshape(-1, n_inputs)
