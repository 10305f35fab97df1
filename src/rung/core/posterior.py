"""What every fitted model can do, and its means, intervals and draws in bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import fields, replace
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np

from rung.core.data import Data
from rung.core.diagnostics import Diagnostics, likeliest
from rung.core.links import LOGIT, Link
from rung.core.parts import Coefficients, MarsTerms, MemberScore, Node, Pair
from rung.errors import RungError
from rung.inference.importance import Loo, by_importance
from rung.runtime import parallel
from rung.runtime.parallel import blocks

# From encoded rows to draws of their probabilities.
Drawer = Callable[[np.ndarray], np.ndarray]
Portions = Callable[[list[np.ndarray]], list[np.ndarray]]
Kept = TypeVar("Kept")

_ROWS_A_BLOCK = 4096
_MOST_DRAWN_CELLS = 10**9
_DRAWS_FOR_OTHER_LABELS = 125


class Posterior(ABC):
    """Frozen arrays that predict. They know nothing of training, and are what gets saved."""

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the fields, and nothing that was only kept to make scoring quicker."""
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]

    def remembered(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What `make` gave when it was first asked for. Threads that race only repeat the work."""
        kept = vars(self).setdefault("_remembered", {})
        return kept[key] if key in kept else kept.setdefault(key, make())

    @property
    def has_draws(self) -> bool:
        """False for a point estimate, whose one "draw" is the estimate itself."""
        return True

    @property
    def holds_rows(self) -> bool:
        """Whether its arrays may hold a training row, as a kernel's points can."""
        return False

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> "Posterior":
        """With `size` made-up points in place of any rows of `data`. It may predict otherwise."""
        return self

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""

    @abstractmethod
    def proba(self, x: np.ndarray) -> np.ndarray:
        """Mean probabilities, (row, class)."""

    @abstractmethod
    def drawer(self) -> Drawer:
        """`draws` as a function, with the work done that is the same for every block of rows."""

    def own_drawer(self) -> Drawer:
        """As `drawer`, without what pooled categories and unseen levels add to the method's."""
        return self.drawer()

    def draws(self, x: np.ndarray) -> np.ndarray:
        """Probabilities, (chain, draw, row, class). A row's draws do not depend on other rows."""
        return self.drawer()(x)

    @abstractmethod
    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        """Raises `Unsound` unless it can predict so many classes from inputs as in `Data`."""

    def portion(self, index: int, n_portions: int) -> "Posterior":
        """One with a share of the draws, if that is quicker. It need give only `proba`.

        The portions' probabilities average to about those of the whole.
        """
        return self

    def in_portions(self, n_portions: int) -> Portions:
        """From some rows for each `portion` to their probabilities by it."""
        portions = [self.portion(index, n_portions) for index in range(n_portions)]
        if portions[0] is not self:
            return lambda xs: [each.proba(x) for each, x in zip(portions, xs, strict=True)]
        return partial(all_at_once, self)

    def lightened(self, most_numbers: float, fewest_draws: float) -> "Posterior":
        """One whose sampled terms have about `most_numbers` coefficients, if it has more now."""
        return self

    def unwrapped(self) -> "Posterior":
        """The method's own posterior, without any that only prepare its inputs or results."""
        return self

    def latent_link(self) -> Link:
        """The link on whose scale a model of ordered labels adds up its inputs' effects."""
        return LOGIT

    def describe_coefficients(self, pair: Pair | None = None) -> Coefficients | None:
        """Those of a linear model. One of unordered labels has them only for a `pair`."""
        return None

    def describe_members(self) -> tuple[MemberScore, ...]:
        """Those of a stack."""
        return ()

    def describe_terms(self) -> list[MarsTerms]:
        """Those of a MARS model, or of each MARS gate."""
        return []

    def describe_tree(self) -> dict[Node, float]:
        """The gates of the most probable tree, parents first, with each split's probability."""
        return {}


def portion_of(n_draws: int, index: int, n_portions: int) -> slice:
    """The draws of `Posterior.portion`. It has at least one."""
    return slice(index % n_draws, None, n_portions)


def spread_drawer(posterior: Posterior, which: np.ndarray, n_all: int, own: bool = False) -> Drawer:
    """Gives (draw, row, class): the draws numbered `which`, of `n_all` spread over the chains."""
    draw = posterior.own_drawer() if own else posterior.drawer()
    n_own = prod(posterior.shape)
    places = which * n_own // n_all

    def chosen(x: np.ndarray) -> np.ndarray:
        draws = draw(x)
        return draws.reshape(n_own, *draws.shape[2:]).take(places, axis=0)

    return chosen


def with_mean(draws: np.ndarray, mean: np.ndarray, n_rounds: int) -> np.ndarray:
    """Scales (chain, draw, row, class) so that their mean comes near the (row, class) `mean`.

    Each round scales the classes to that mean, and then each draw to a sum of 1.
    """
    n_draws = draws.shape[0] * draws.shape[1]
    table = np.maximum(draws.reshape(n_draws, *mean.shape).transpose(1, 2, 0), 1e-16, order="C")
    totals = n_draws * np.maximum(mean, 1e-16)[:, None]
    by_draw = np.ones((len(mean), 1, n_draws))
    for _ in range(n_rounds):
        by_class = totals / (by_draw @ table.transpose(0, 2, 1))
        by_draw = 1 / (by_class @ table)
    table *= by_draw * by_class.transpose(0, 2, 1)
    return table.transpose(2, 0, 1).reshape(draws.shape)


def sampled_loo(posterior: Posterior, data: Data) -> Loo:
    """Leave-one-out scores of the training rows, by importance sampling."""
    draw = posterior.drawer()
    n_draws = prod(posterior.shape)
    others = np.empty((len(data.y), data.n_classes)) if data.n_classes > 2 else None
    unit = data.unit
    thinned = slice(None, None, max(n_draws // _DRAWS_FOR_OTHER_LABELS, 1))

    def own_proba(part: slice) -> np.ndarray:
        y = data.y[part]
        draws = draw(data.x[part]).reshape(n_draws, len(y), -1)
        own = draws[:, np.arange(len(y)), y]
        if others is not None:
            ratio = np.maximum(own[thinned], 1e-100) ** -unit[part]
            others[part] = np.einsum("dr,drc->rc", ratio, draws[thinned])
        return own

    return by_importance(own_proba, unit, n_draws * data.n_classes)._replace(others=others)


def traced_at(verdict: Diagnostics, posterior: Posterior, x: np.ndarray) -> Diagnostics:
    """With the draws for the made-up rows `x` as its trace of probability.

    A row can be worked out from its draws, and the rows that a sampler watches are nearly real.
    """
    if not posterior.has_draws:
        return verdict
    trace = likeliest(posterior.draws(x)).astype(np.float32)
    return replace(verdict, traces={**verdict.traces, "probability": trace})


def mean_proba(posterior: Posterior, x: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """(row, class)."""
    parts = list(blocks(len(x), 1, _ROWS_A_BLOCK)) or [slice(0, 0)]
    return np.concatenate(parallel.each(lambda part: posterior.proba(x[part]), parts, n_jobs))


def all_at_once(posterior: Posterior, xs: list[np.ndarray]) -> list[np.ndarray]:
    """The probabilities of each set of rows."""
    ends = np.cumsum([len(x) for x in xs])
    return np.split(mean_proba(posterior, np.concatenate(xs), 1), ends[:-1])


def intervals(
    posterior: Posterior, x: np.ndarray, mean: np.ndarray, share: float, n_jobs: int | None
) -> np.ndarray:
    """(2, row, class): central intervals, widened where skewed draws leave the mean outside."""
    out = np.empty((2, *mean.shape))
    n_draws = prod(posterior.shape)
    ends = np.array([1 - share, 1 + share]) / 2 * (n_draws - 1)
    below, above = np.floor(ends).astype(int), np.ceil(ends).astype(int)

    with parallel.one_blas_thread():
        draw = posterior.remembered("drawer", posterior.drawer)

    def fill(part: slice) -> None:
        draws = draw(x[part]).reshape(n_draws, -1).T.copy()
        draws.sort(axis=1)
        bounds = draws[:, below] + (ends - below) * (draws[:, above] - draws[:, below])
        low, high = bounds.T.reshape(2, -1, mean.shape[1])
        out[:, part] = np.minimum(low, mean[part]), np.maximum(high, mean[part])

    rows = max(64, 2**21 // (n_draws * mean.shape[1]) // 64 * 64)
    parallel.each(fill, list(blocks(len(x), 1, rows)), n_jobs, "Scoring")
    return out


def posterior_draws(posterior: Posterior, x: np.ndarray, n_classes: int) -> np.ndarray:
    """(chain, draw, row, class)."""
    per_row = prod(posterior.shape) * n_classes
    if per_row * len(x) > _MOST_DRAWN_CELLS:
        raise RungError(
            f"The draws for {len(x):,} rows would take {per_row * len(x) * 8e-9:.0f} GB. Pass at "
            f"most {_MOST_DRAWN_CELLS // per_row:,} rows at a time, or use predict_table."
        )
    out = np.empty((*posterior.shape, len(x), n_classes))
    with parallel.one_blas_thread():
        draw = posterior.remembered("drawer", posterior.drawer)
        for part in blocks(len(x), per_row):
            out[:, :, part] = draw(x[part])
    return out
