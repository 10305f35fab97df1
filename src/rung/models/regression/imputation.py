"""Sampling the missing inputs along with the parameters.

Between a chain's trajectories, each input with gaps has its turn. Its `InputModel` moves, and then
its missing values are drawn in proportion to that model times the regression's own likelihood
(Bartlett and others, 2015). So they agree with the outcome, and with any curves, interactions and
groups. An input that is constant within groups is drawn once for each group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from rung.core.data import Data
from rung.models.regression.candidates import Trial, choose
from rung.models.regression.filling import Filler
from rung.models.regression.gaps import Gaps, Layout, standardised
from rung.models.regression.input_model import Cases
from rung.models.regression.input_sampler import Walker, move, propose
from rung.models.regression.posterior import Terms
from rung.models.regression.problem import Problem, spaced, with_designs

_N_CANDIDATES = 5
# Rows that count many cases are split, into at most about so many.
_MOST_SPLIT = 20_000
_CASES_FOR_FILLERS = 20_000


def one_case_a_row(data: Data, sources: Sequence[int]) -> Data:
    """Cases that are counted in one row differ in what they lack, so each gets a row."""
    cases = data.cases * np.isnan(data.x[:, sources]).any(axis=1)
    each = max(cases.sum() / max(_MOST_SPLIT, np.count_nonzero(cases)), 1)
    times = np.maximum(np.ceil(cases / each - 1e-9), 1).astype(int)
    return replace(data, weight=data.weight / times).take(np.repeat(np.arange(len(times)), times))


@dataclass
class _Input:
    """One chain's `place` of each unit among an input's values, and its means to move them.

    For an input of groups, `traits` sums those of each missing one over `n_turns`.
    """

    gaps: Gaps
    place: np.ndarray
    walker: Walker
    trial: Trial
    traits: np.ndarray
    angle: float = 1.0
    n_turns: int = 0


class Completion:
    """One chain's values for the gaps: raw in its `table`, and in the designs of its `problem`."""

    def __init__(
        self,
        problem: Problem,
        layout: Layout,
        table: np.ndarray,
        starts: Sequence[tuple[Gaps, np.ndarray, Walker]],
    ) -> None:
        self.layout, self.table, self.inputs = layout, spaced(table.shape), []
        self.table[:] = table
        self.columns = spaced((len(layout.centre), table.shape[1]), np.float32)
        self.columns[:] = layout.designs(table)
        self.problem, self.n_updates = with_designs(problem, self.columns), 0
        for gaps, place, walker in starts:
            trial = Trial.of(problem, gaps.reach, min(_N_CANDIDATES, len(gaps.support.values)))
            self.inputs.append(_Input(gaps, place.copy(), walker.copy(), trial, np.zeros(1)))

    @classmethod
    def first(
        cls,
        rng: np.random.Generator,
        problem: Problem,
        terms: Terms,
        x: np.ndarray,
        sources: Sequence[int],
    ) -> "Completion":
        """`x` has the problem's rows. These values take no account of the outcome yet."""
        layout, x = Layout.of(terms), x.copy()
        inputs = [Gaps(source, x[:, source], problem, layout) for source in sources]
        for gaps in inputs:
            any_value = rng.choice(gaps.values[gaps.known], len(gaps.values))
            x[:, gaps.source] = np.where(gaps.known, gaps.values, any_value)[gaps.unit]
        table = np.vstack([np.ones(len(x)), *(each(x).T for each in layout.variables)])
        others, starts = standardised(table), []
        for gaps in inputs:
            gaps.choose_predictors(others, table)
            place = gaps.place.copy()
            place[gaps.missing] = rng.choice(place[gaps.known], len(gaps.missing))
            cases, reach = gaps.cases(table, place), gaps.reach
            point = gaps.model.mode(Cases(*(each[..., gaps.known] for each in cases)))
            p = softmax(gaps.model.scores(point, cases.predictors[:, gaps.missing]), axis=0)
            drawn = np.sum(np.cumsum(p, axis=0)[:-1] < rng.random(len(gaps.missing)), axis=0)
            cases.place[gaps.missing] = drawn
            table[np.ix_(gaps.own, reach.rows)] = reach.at_values[:, drawn[reach.unit]]
            starts.append((gaps, cases.place, Walker.of(gaps.model, cases, point)))
        return cls(problem, layout, table, starts)

    def copy(self) -> "Completion":
        starts = [(each.gaps, each.place, each.walker) for each in self.inputs]
        return Completion(self.problem, self.layout, self.table, starts)

    @property
    def largest_share(self) -> float:
        """Of units that lack one input."""
        return max(each.gaps.share for each in self.inputs)

    @property
    def work(self) -> float:
        """Of one `update`, in rows' gradients."""
        return sum((15 * len(each.place) + 3e4) / each.gaps.wait for each in self.inputs)

    def update(self, rng: np.random.Generator, position: np.ndarray, tuning: bool = False) -> None:
        """Draws the missing values anew, and with them moves the groups in `position`."""
        self.n_updates += 1
        for own in self.inputs:
            gaps = own.gaps
            if not len(gaps.missing) or (self.n_updates % gaps.wait and not tuning):
                continue
            cases = gaps.cases(self.table, own.place)
            momentum = rng.standard_normal(out=spaced(len(own.walker.point)))
            chance = move(own.walker, cases, own.angle, momentum, rng.random())
            if tuning:
                own.angle = float(min(own.angle * np.exp(0.6 * (chance - 0.7)), np.pi / 2))
            shape = own.trial.scores.shape
            candidates, heights, uniforms = np.empty(shape, int), np.empty(shape), rng.random(shape)
            candidates[0], predictors = own.place[gaps.missing], cases.predictors
            propose(own.walker, predictors.take(gaps.missing, 1), uniforms, candidates, heights)
            arrays = (self.table, self.columns, position, np.empty(shape[1], int))
            choose(gaps.reach, own.trial, candidates, heights, uniforms, *arrays)
            own.place[gaps.missing] = candidates[0]
            if gaps.grouping is not None:
                own.traits = own.traits + gaps.model.traits[candidates[0]]
                own.n_turns += 1


def fillers_of(chains: Sequence[Completion], originals: Sequence[np.ndarray]) -> Iterator[Filler]:
    """From the chains' last tables. `originals` has each grouping's codes of its known groups.

    A new row comes alone, so these models are fitted to rows, and without their neighbours.
    """
    weight, layout = chains[0].problem.weight, chains[0].layout
    rows = np.arange(0, len(weight), -(-len(weight) * len(chains) // _CASES_FOR_FILLERS))
    table = np.hstack([each.table[:, rows] for each in chains])
    weight = np.tile(weight[rows] * weight.sum() / (weight[rows].sum() * len(chains)), len(chains))
    for inputs in zip(*(each.inputs for each in chains), strict=True):
        gaps = inputs[0].gaps
        place = np.concatenate([each.place[gaps.unit[rows]] for each in inputs])
        constants, slopes = gaps.model.split(
            gaps.model.mode(Cases(gaps.predictors(table), place, weight))
        )
        columns, centre, spread = gaps.predictors
        weights = np.zeros((len(constants), len(layout.owner)))
        weights[:, columns] = slopes / spread
        weights[:, 0] = constants - weights[:, columns] @ centre
        used, totals = np.unique(layout.owner[columns]), np.bincount(place, weight, len(weights))
        grouped = gaps.grouping is not None
        yield Filler(
            gaps.source,
            gaps.support.values,
            totals / totals.sum(),
            tuple(layout.variables[k] for k in used),
            np.ascontiguousarray(weights[:, np.isin(layout.owner, [-1, *used])]),
            gaps.grouping or 0,
            _typical_values(inputs)[originals[gaps.grouping or 0]] if grouped else np.zeros(0),
        )


def _typical_values(inputs: Sequence[_Input]) -> np.ndarray:
    """Of each group with a gap: its own value, or the nearest to those that the chains gave it.

    The other groups get NaN, since the model has no need to keep their values beside their names.
    """
    gaps = inputs[0].gaps
    values = np.where(gaps.has_gap, gaps.values, np.nan)
    if len(gaps.missing):
        mean = np.mean([each.traits / each.n_turns for each in inputs], axis=0)
        distance = np.sum((mean[:, None] - gaps.model.traits) ** 2, axis=2)
        values[gaps.missing] = gaps.support.values[distance.argmin(axis=1)]
    return values
