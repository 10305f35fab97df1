"""Progress through the passes over a partitioned table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np

from rung.core.data import Data
from rung.core.model import Partitioned
from rung.core.newton import Expansion
from rung.runtime import progress
from rung.runtime.parallel import one_blas_thread

_USUAL_PASSES = 10

Pass = Callable[[Callable[[Data], list[Expansion]]], list[Expansion]]


@contextmanager
def shown_passes(table: Partitioned) -> Iterator[Pass]:
    """`table.summed`, with progress shown. How many passes it will take is not known."""
    done = count()
    with one_blas_thread(), progress.task("Summing over the partitions") as update:

        def summed(sums: Callable[[Data], list[Expansion]]) -> list[Expansion]:
            update(1 - np.exp(-next(done) / _USUAL_PASSES))
            return table.summed(sums)

        yield summed
