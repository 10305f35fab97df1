"""What every model can do before it is fitted. Stacks, folds and gates ask for no more."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.core.features import Summary
from rung.core.posterior import Posterior, sampled_loo
from rung.core.scoring import HeldOutScores, Predictions
from rung.core.sets import ConformalScores
from rung.inference.chains import RunSettings
from rung.inference.importance import Loo
from rung.inference.newton import Expansion
from rung.runtime import progress
from rung.runtime.parallel import one_blas_thread

_USUAL_PASSES = 10
# A fit that is only scored may be as rough as one that has this share of a mixture.
_ROUGH_SHARE = 0.3


@dataclass(frozen=True)
class HeldOut:
    """How a fit does on training rows that are treated as if it had not seen them.

    `conformal` calibrates prediction sets. There are `predictions` too where they are fit to judge
    the model by. They may be of only some of the rows. `rough` ones serve only for mean scores.
    """

    conformal: ConformalScores
    predictions: Predictions | None = None
    rough: Predictions | None = None

    @classmethod
    def of(cls, rows: Data, loo: Loo) -> "HeldOut":
        predictions = Predictions.of(rows, loo.proba(rows.y))
        return cls(ConformalScores.of(rows, loo.log_score), predictions)

    def as_rough(self) -> "HeldOut":
        return HeldOut(self.conformal, None, self.predictions or self.rough)

    def scores(self, ordered: bool) -> HeldOutScores | None:
        cases = self.predictions or self.rough
        return None if cases is None else HeldOutScores.of(cases, ordered)


@dataclass(frozen=True)
class Fit:
    """What fitting a model gives. A subclass keeps what its model needs to score its own rows.

    The methods take the `data` that was fitted. `validation/held_out.py` calls them, and refits
    the model where they give nothing.
    """

    posterior: Posterior
    diagnostics: Diagnostics

    @property
    def leaves_groups_out(self) -> bool:
        """Whether `leave_one_out` leaves out the rest of a row's group with it."""
        return False

    def leave_one_out(self, data: Data) -> Loo | None:
        """Every row's score, if there is a way to it without refitting."""
        return None

    def held_out(self, data: Data) -> HeldOut | None:
        """Only for a model that has a better way than `leave_one_out` and refits."""
        return None


class SampledFit(Fit):
    """One whose draws give its leave-one-out scores, by importance sampling."""

    def leave_one_out(self, data: Data) -> Loo:
        return sampled_loo(self.posterior, data)


class Partitioned(Protocol):
    """A table too large for memory, which a model sees through sums over its partitions."""

    @property
    def sample(self) -> Data:
        """Some rows of each class, weighted to stand for all of it."""

    @property
    def sample_is_whole(self) -> bool:
        """Whether the sample has every distinct row."""

    @property
    def summaries(self) -> list[Summary]:
        """Of each input, over all rows."""

    def summed(self, sums: Callable[[Data], list[Expansion]]) -> list[Expansion]:
        """Makes one pass. `sums` gets each partition's rows, sorted by class."""


class Model(ABC):
    """A method with its settings. It is frozen, so fitting it changes nothing in it."""

    # Whether a deadline ends its fit with a result, and not with `OutOfTime`.
    stops_early: ClassVar[bool] = False

    @property
    def keeps_directions(self) -> bool:
        """Whether every draw is monotone in the inputs that `Data.directions` names."""
        return False

    @property
    def fits_partitions(self) -> bool:
        """Whether it has `fit_partitions`."""
        return False

    @abstractmethod
    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        """The result depends on `rng` and `data`, and on the clock only under a deadline."""

    @abstractmethod
    def memory(self, data: Data) -> float:
        """About how many bytes `fit` takes."""

    def fit_partitions(self, rng: np.random.Generator, table: Partitioned) -> Fit:
        """As `fit`, for the models that need only sums over the rows."""
        raise NotImplementedError

    def for_labels(self, labels: Sequence[Any]) -> Self:
        """A copy in which any setting that names labels has their places among these instead."""
        return self

    def with_threads(self, n_jobs: int | None) -> Self:
        return self

    def with_effort(self, factor: float) -> Self:
        """A copy whose samplers may do `factor` times as much work."""
        return self

    def quicker(self, factor: float) -> Self:
        """As `with_effort`, for a fit that need give only mean probabilities, and no verdict."""
        return self.with_effort(factor)

    def piloted(self, data: Data) -> Self:
        """A copy whose fit is only good enough to score it by. This one, if that is no quicker."""
        return self

    def fit_after_pilot(
        self, rng: np.random.Generator, data: Data, pilot: Fit, share: float
    ) -> Fit:
        """As `fit`, for that `share` of a mixture. It may go on from the fit of `piloted`."""
        return self.fit(rng, data)

    def keeping_fewer_draws(self) -> Self:
        """A copy that thins its draws by itself, where it had been told how many to keep."""
        return self


@dataclass(frozen=True)
class SamplingModel(Model):
    """A model that may run chains."""

    run: RunSettings

    def with_threads(self, n_jobs: int | None) -> Self:
        return replace(self, run=replace(self.run, n_jobs=n_jobs))

    def with_effort(self, factor: float) -> Self:
        return replace(self, run=replace(self.run, effort=self.run.effort * factor))

    def quicker(self, factor: float) -> Self:
        run = replace(self.run, n_chains=1, share=_ROUGH_SHARE * self.run.share)
        return replace(self, run=run).with_effort(factor)

    def keeping_fewer_draws(self) -> Self:
        return replace(self, run=replace(self.run, thin=None))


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
