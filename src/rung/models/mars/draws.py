"""Sampled terms and coefficients, stored compactly."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

# An automatic run keeps at most so many draws of each chain.
MOST_DRAWS = 500


@dataclass(frozen=True)
class Draws:
    """Entries run draw by draw and, within a draw, block by block. A term is stored once."""

    factors: np.ndarray  # (term, factor)
    term: np.ndarray  # (entry,)
    coef: np.ndarray  # (entry, score of the block)
    count: np.ndarray  # (draw, block), of entries.
    intercept: np.ndarray  # (draw, score)
    cuts: np.ndarray  # (draw, cut)
    trace: np.ndarray  # (draw, 2): log likelihood and rate.
    # (draw,): the share of noisy labels. Files of formats 1 to 4 leave it empty.
    noise: np.ndarray = field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.count)

    def take(self, which: slice | np.ndarray) -> "Draws":
        """Some draws, with all the terms."""
        kept = np.zeros(len(self), dtype=bool)
        kept[which] = True
        entries = np.repeat(kept, self.count.sum(axis=1))
        per_draw = (self.count, self.intercept, self.cuts, self.trace, self.noise)
        taken = (array[kept] for array in per_draw)
        return Draws(self.factors, self.term[entries], self.coef[entries], *taken)

    def used_terms(self) -> np.ndarray:
        used = np.zeros(len(self.factors), dtype=bool)
        used[self.term] = True
        return used

    def renumbered(self, used: np.ndarray, first: int = 0) -> "Draws":
        """With only the `used` terms, numbered from `first`."""
        numbers = np.cumsum(used, dtype=np.int32) + np.int32(first - 1)
        return replace(self, factors=self.factors[used], term=numbers[self.term])


def concatenate(parts: Sequence[Draws]) -> Draws:
    """Joins parts that already share one numbering of terms."""
    if len(parts) == 1:
        return parts[0]
    return Draws(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Draws)))


def pool(chains: Sequence[Draws]) -> Draws:
    """Joins chains, one after another, and drops the terms that no draw holds."""
    parts, first = [], 0
    for chain in chains:
        parts.append(chain.renumbered(chain.used_terms(), first))
        first += len(parts[-1].factors)
    return concatenate(parts)
