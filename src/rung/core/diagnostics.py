"""Whether a fit can be trusted, in figures and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rung.core.data import Data
from rung.core.soundness import check_array, check_shape, require
from rung.inference.mixing import rhat_and_ess

# Chains have converged if another seed would move a probability by at most the first figure. Where
# the posterior is wide, that rises to this share of its standard deviation, up to the second.
_TOLERATED = (0.03, 0.05)
_TOLERATED_SHARE = 1 / 3
# A sampler aims lower, in the same way.
_GOAL = (0.008, 0.025)
_GOAL_SHARE = 0.3
# The ends of an interval rest on few of the draws, and may move this many times as far. Those of a
# wide interval may also move by this share of the posterior's standard deviation.
_ENDS_FACTOR = 2.0
_ENDS_SHARE = 0.5
_FEWEST_DRAWS = 16
_MOST_WATCHED = 400
_MOST_WATCHED_CELLS = 3200
_MOST_TRACED = 64
# Inputs are tied from this partial correlation, or from this variance inflation. Ties are looked
# for among so many inputs at most, in so many rows.
_TIED_CORRELATION = 0.7
_TIED_INFLATION = 10.0
_MOST_TIED_INPUTS = 500
_MOST_TIED_ROWS = 5000


@dataclass(frozen=True)
class Diagnostics:
    """The verdict on a fit, and the figures behind it. Print it to read the verdict.

    Attributes
    ----------
    converged : bool
        Whether another seed would give nearly the same probabilities and intervals or, for a
        model that does not sample, whether its search settled.
    verdict : str
        The same in words, with the cure if there is one.
    notes : tuple of str
        Other things to know about the fit.
    rhat, ess : dict of str to float
        R-hat and the effective sample size of each trace. For "probability" they are the 95th
        and the 5th percentile over the rows that were watched. Empty without sampling.
    acceptance : dict of str to float
        The share of each kind of move that the sampler accepted.
    traces : dict of str to ndarray
        (chain, draw) arrays, with a further axis of rows for "probability". Those are the 32
        made-up rows that the model keeps, and not those that were watched. A model that does not
        sample has only that trace, of independent draws.
    n_warmup, n_sweeps : int
        The sweeps of each chain in warm-up, and after it.
    interrupted : bool
        Whether Ctrl-C ended the sampling.
    """

    converged: bool
    verdict: str
    notes: tuple[str, ...] = ()
    rhat: Mapping[str, float] = field(default_factory=dict)
    ess: Mapping[str, float] = field(default_factory=dict)
    acceptance: Mapping[str, float] = field(default_factory=dict)
    traces: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    n_warmup: int = 0
    n_sweeps: int = 0
    interrupted: bool = False

    def __str__(self) -> str:
        return " ".join((self.verdict, *self.notes))

    def check(self, shape: tuple[int, int]) -> None:
        """Raises `Unsound` unless the traces have `shape`, the posterior's chains and draws."""
        require(bool(self.verdict.strip()), "the verdict is empty")
        require("probability" in self.traces or not self.rhat, "the probabilities have no trace")
        for name, trace in self.traces.items():
            if name == "probability":
                require(trace.ndim == 3 and trace.size > 0, "the trace of probability has no rows")
                check_array("the trace of probability", trace, (*shape, trace.shape[2]), 0, 1.001)
            else:
                require(name not in ("chain", "draw", "row"), f"a trace cannot be called {name!r}")
                check_shape(f"the trace of {name}", trace, shape)


def optimised(converged: bool, what: str, notes: tuple[str, ...] = ()) -> Diagnostics:
    """The verdict on a fit that searches for `what` in place of sampling."""
    if converged:
        return Diagnostics(True, f"Converged: the search for {what} settled.", notes)
    verdict = (
        f"Not converged: the search for {what} stopped before it had settled. "
        "Check the scores on held-out rows, or try another model."
    )
    return Diagnostics(False, verdict, notes)


class SeedGap(NamedTuple):
    """How far a run with another seed would move a row's probability that moves most.

    That is for a `typical` row, and for the `worst` hundredth of rows. `ends` is the same for the
    likeliest label's 90% interval, in the worst twentieth. `spread` is the posterior's standard
    deviation in the widest twentieth.
    """

    typical: float
    worst: float
    ends: float
    spread: float

    @classmethod
    def of(cls, draws: np.ndarray) -> "SeedGap":
        """From (chain, draw, row, class), by setting half of the draws against the other half.

        Independent chains then differ by the root of 2 times as much as two whole runs, however
        slowly they mix. Earlier draws are set against later ones too, which shows any drift.
        """
        n_chains, n_draws = draws.shape[:2]
        if n_draws < _FEWEST_DRAWS:
            return _UNKNOWN
        pieces = draws[:, n_draws % 2 :].reshape(2 * n_chains, n_draws // 2, *draws.shape[2:])
        means = pieces.mean(axis=1)
        own = likeliest(pieces).astype(np.float32).transpose(2, 0, 1)
        chain, later = np.divmod(np.arange(2 * n_chains), 2)
        halves = [(chain + turn) % n_chains < n_chains // 2 for turn in range(n_chains // 2)]
        halves += [chain % 2 == 0] * (n_chains > 2)

        def ends(half: np.ndarray) -> np.ndarray:
            ordered = np.sort(own[:, half].reshape(len(own), -1), axis=1)
            return ordered[:, [ordered.shape[1] // 20, -1 - ordered.shape[1] // 20]]

        def gaps(halves: list[np.ndarray]) -> list[float]:
            of_means = [np.abs(means[h].mean(axis=0) - means[~h].mean(axis=0)) for h in halves]
            of_ends = [np.abs(ends(h) - ends(~h)) for h in halves]
            typical, worst = np.quantile(np.max(of_means, axis=2), [0.5, 0.99])
            return [typical, worst, float(np.quantile(np.max(of_ends, axis=2), 0.95))]

        found = [gaps(each) for each in (halves, [later == 1]) if each]
        typical, worst, moved = np.max(found, axis=0) / np.sqrt(2)
        spread = np.quantile(own.std(axis=(1, 2)), 0.95)
        return cls(float(typical), float(worst), float(moved), float(spread))

    @classmethod
    def of_mixture(cls, gaps: Sequence["SeedGap"], weights: Sequence[float]) -> "SeedGap":
        """Its members run independently, so their gaps add in squares."""
        if _UNKNOWN in gaps:
            return _UNKNOWN
        typical, worst, ends = np.linalg.norm(np.transpose(gaps)[:3] * weights, axis=1)
        return cls(typical, worst, ends, np.average([gap.spread for gap in gaps], weights=weights))

    @property
    def excess(self) -> float:
        """Its size over that at which chains have converged."""
        return self._over(np.clip(_TOLERATED_SHARE * self.spread, *_TOLERATED))

    @property
    def shortfall(self) -> float:
        """Its size over that at which a sampler stops."""
        return self._over(np.clip(_GOAL_SHARE * self.spread, *_GOAL))

    def _over(self, limit: float) -> float:
        of_ends = max(_ENDS_FACTOR * limit, _ENDS_SHARE * self.spread)
        return float(max(self.worst / limit, self.ends / of_ends))

    def in_words(self) -> str:
        if self == _UNKNOWN:
            return "there are too few draws to tell how far another seed would move them"
        typical, worst, ends = (_in_points(gap) for gap in self[:3])
        return (
            f"another seed would move a typical prediction by {typical} points of probability, "
            f"the worst hundredth by {worst}, and the ends of the least steady intervals by {ends}"
        )


_UNKNOWN = SeedGap(1.0, 1.0, 1.0, 0.0)


def _in_points(gap: float) -> str:
    return "under 0.1" if gap < 5e-4 else f"about {100 * gap:.{int(gap < 0.0995)}f}"


def sampled(
    draws: np.ndarray,
    cure: str,
    traces: Mapping[str, np.ndarray] | None = None,
    gap: SeedGap | None = None,
) -> Diagnostics:
    """The verdict on chains, from their (chain, draw, row, class) `draws` for `watched_rows`.

    It rests on what the user takes away. R-hat is only recorded, as for any other `traces`.
    Give the `gap` if the draws are not those of the chains themselves.
    """
    traces = {"probability": likeliest(draws)[:, :, :_MOST_TRACED], **(traces or {})}
    rhat = {}
    ess = {}
    for name, trace in traces.items():
        of_each = rhat_and_ess(np.atleast_3d(trace))
        rhat[name] = float(np.quantile(of_each[0], 0.95, method="higher"))
        ess[name] = float(np.quantile(of_each[1], 0.05))
    gap = gap or SeedGap.of(draws)
    if gap.excess <= 1:
        return Diagnostics(True, f"Converged: {gap.in_words()}.", (), rhat, ess, traces=traces)
    verdict = f"Not converged: the predicted probabilities are not steady; {gap.in_words()}. {cure}"
    return Diagnostics(False, verdict, (), rhat, ess, traces=traces)


def watched_rows(data: Data, size: int | None = None) -> np.ndarray:
    """Stand-ins for new rows: training rows with a tenth of their cells taken from others.

    Training rows themselves are pinned by their labels, and would flatter the chains. The
    rows depend on the table alone, so a stack is judged on those by which its members stopped.
    """
    rng = np.random.default_rng(0)
    size = size or min(
        max(_MOST_WATCHED_CELLS // data.n_classes, _MOST_WATCHED // 8), _MOST_WATCHED
    )
    rows, others = (data.x[rng.integers(len(data.y), size=size)] for _ in range(2))
    taken = rng.random(rows.shape) < 0.1
    return np.where(taken[:, _tied_inputs(data)], others, rows)


def _tied_inputs(data: Data) -> np.ndarray:
    """For each input, the first of those whose cells must change with it for a row to be real.

    Such are the indicators of one category, and near-copies. Two inputs are tied if they go closely
    together given the rest, and an input that the rest nearly fix is tied to its closest.
    """
    from scipy.sparse.csgraph import connected_components  # `rung predict` does not need it.

    n_rows, n_inputs = data.x.shape
    if not 1 < n_inputs <= _MOST_TIED_INPUTS:
        return np.arange(n_inputs)
    z = np.nan_to_num(data.x[:: 1 + n_rows // _MOST_TIED_ROWS]).astype(float)
    z /= np.maximum(np.abs(z).max(axis=0), 1e-300)
    z -= z.mean(axis=0)
    z /= np.maximum(np.linalg.norm(z, axis=0), 1e-12)
    precision = np.linalg.inv(z.T @ z + 1e-3 * np.eye(n_inputs))
    inflation = np.diag(precision)
    partial = np.abs(precision - np.diag(inflation)) / np.sqrt(np.outer(inflation, inflation))
    closest = (partial == partial.max(axis=0)) & (partial > 0) & (inflation > _TIED_INFLATION)
    unit = connected_components((partial > _TIED_CORRELATION) | closest, directed=False)[1]
    return np.unique(unit, return_index=True)[1][unit]


def likeliest(draws: np.ndarray) -> np.ndarray:
    """From (chain, draw, row, class) to (chain, draw, row), by each row's most probable class."""
    best = draws.mean(axis=(0, 1)).argmax(axis=1)
    return draws[:, :, np.arange(len(best)), best]
