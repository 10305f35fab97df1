"""Why a model gave each row its prediction: Shapley contributions, in figures and in words."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import comb
from typing import Any

import numpy as np

from rung.core.data import evenly, row_hashes
from rung.core.posterior import Posterior, all_at_once
from rung.core.reference import Predicted, typical_rows
from rung.core.stability import Bins
from rung.errors import RungError, listed
from rung.fitted import Explainable, Fitted, as_fitted
from rung.helptext import documented
from rung.runtime import parallel
from rung.runtime.parallel import blocks
from rung.tables.frames import as_table, frame_like, joined_rows
from rung.tables.labels import Labels
from rung.tables.spellings import as_text

# --------------------------------------------------------------------------------------------------
# Shapley (1953) contributions of the inputs to a weighted sum of a row's probabilities.
# A coalition's worth is the mean prediction when its inputs have the row's values, and the others
# those of a background row (Lundberg and Lee, 2017).

# Every coalition is tried for so many inputs, or while that takes so few predictions for a row.
_EXACT_INPUTS = 6
_EXACT_PREDICTIONS = 2048
_FEWEST_ORDERS = 32
# For each background row.
_PREDICTIONS_A_BLOCK = 2048


class Shapley:
    """Tries every coalition of few inputs. For more, each background row has orders of its own.

    An order and its reverse are exact for the effects of single inputs and of pairs. Each row also
    has its own portion of the posterior's draws, so that together they cost what one would. All
    have every draw only where every coalition is tried, in at most `most_whole` predictions.
    """

    def __init__(self, posterior: Posterior, background: np.ndarray, most_whole: float) -> None:
        self.background = background
        n_rows, n_inputs = background.shape
        self.is_exact = n_inputs <= _EXACT_INPUTS or n_rows * 2**n_inputs <= _EXACT_PREDICTIONS
        is_whole = self.is_exact and n_rows * 2**n_inputs <= most_whole
        self.proba = partial(all_at_once, posterior) if is_whole else posterior.in_portions(n_rows)
        # By a Latin hypercube, so that each input comes early as often as late.
        rng = np.random.default_rng(0)
        n_orders = n_rows * -(-_FEWEST_ORDERS // n_rows)
        times = rng.permuted(np.tile(np.arange(n_orders), (n_inputs, 1)), axis=1).T
        places = np.argsort(np.argsort(times + rng.random(times.shape)))
        places = places.reshape(n_rows, -1, 1, n_inputs)
        # (background row, order, 1, input), with the reverses of a row's orders after them.
        self.places = np.concatenate([places, n_inputs - 1 - places], axis=1)

    def contributions(
        self, x: np.ndarray, worth: np.ndarray, total: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        """(row, input), for (row, class) `worth`. Each row's add up to its `total`.

        What sampling leaves over is shared among them by their sizes, so that a zero stays zero.
        """
        width = len(self._coalitions(0)) * max(x.shape[1] // 16, 1)
        parts = list(blocks(len(x), width, _PREDICTIONS_A_BLOCK))
        found = parallel.each(lambda part: self._of_block(x[part], worth[part]), parts, n_jobs)
        out = np.concatenate([x[:0], *found])
        sizes = np.abs(out) / np.maximum(np.abs(out).sum(axis=1, keepdims=True), 1e-300)
        return out + (total - out.sum(axis=1))[:, None] * sizes

    def _of_block(self, x: np.ndarray, worth: np.ndarray) -> np.ndarray:
        """The mean of the contributions against each background row."""
        mixed, copies = [], []
        for index, other in enumerate(self.background):
            rows = np.where(self._coalitions(index), x[:, None], other).reshape(-1, x.shape[1])
            first = which = np.arange(len(rows))
            if len(x) > 1:  # Equal mixed rows are predicted once, if there may be many.
                _, first, which = np.unique(
                    row_hashes(rows), return_index=True, return_inverse=True
                )
            mixed.append(rows[first])
            copies.append(which.reshape(len(x), -1))
        found = enumerate(zip(self.proba(mixed), copies, strict=True))
        return np.mean(
            [np.einsum("rck,rk->rc", p[at], worth) @ self._credit(i) for i, (p, at) in found],
            axis=0,
        )

    def _coalitions(self, index: int) -> np.ndarray:
        """(coalition, input): who is in each."""
        n_inputs = self.background.shape[1]
        if self.is_exact:
            return (np.arange(2**n_inputs)[:, None] >> np.arange(n_inputs)) % 2 == 1
        return (self.places[index] < np.arange(n_inputs + 1)[:, None]).reshape(-1, n_inputs)

    def _credit(self, index: int) -> np.ndarray:
        """(coalition, input): the weight of each one's worth in each contribution."""
        n_inputs = self.background.shape[1]
        if self.is_exact:
            inside = self._coalitions(index)
            chance = np.array([1 / n_inputs / comb(n_inputs - 1, k) for k in range(n_inputs)])
            n_others = inside.sum(axis=1, keepdims=True) - inside
            return np.where(inside, 1, -1) * chance[n_others]
        places = self.places[index]
        n_inside = np.arange(n_inputs + 1)[:, None]
        credit = (1.0 * (places == n_inside - 1) - (places == n_inside)) / len(places)
        return credit.reshape(-1, n_inputs)


# --------------------------------------------------------------------------------------------------
# A model's contributions, and the strongest of them in words.

MAX_INPUTS = 1000
_MOST_BACKGROUND = 100
_POOL = 5000
# A model's own background serves live requests, which have time for so many whole predictions.
_MOST_WHOLE = 256
# A contribution is told from this size or, for a rare label, from this share of its baseline.
_LEAST_TOLD = 0.0005
_LEAST_SHARE = 0.01
# Below this share of a row's contributions, a sampled one may have the wrong sign.
_LEAST_SAMPLED = 0.01


class Attribution:
    """Explains the probability of the label whose code is `label`. None is as in `rung.reasons`.

    `background` has encoded rows. None takes those that the model keeps.
    """

    def __init__(
        self, fitted: Fitted, background: np.ndarray | None = None, label: int | None = None
    ) -> None:
        if (n_inputs := len(fitted.schema.columns)) > MAX_INPUTS:
            raise RungError(
                f"Reasons take at most {MAX_INPUTS:,} inputs, and this model has {n_inputs:,}. Fit "
                "one with the inputs that matter."
            )
        self.fitted = fitted
        self.label = label
        if background is None:
            cure = ", or give rung.reasons some typical rows as background"
            own = fitted.reference_for("reasons: they need a background", cure).background
            found = fitted.posterior.remembered(
                own.tobytes(), partial(self._against, own, _MOST_WHOLE)
            )
        else:
            found = self._against(background, np.inf)
        self.mean_proba, self.shapley = found

    def _against(self, background: np.ndarray, most_whole: float) -> tuple[np.ndarray, Shapley]:
        fitted = self.fitted
        p = fitted.proba(background)
        if len(background) > _MOST_BACKGROUND:
            some = evenly(np.ones(len(p)), min(len(p), _POOL))
            rows = Predicted(background[some], p[some])
            weight = np.ones(len(some))
            bins = Bins.of(rows.x, weight, fitted.schema.n_levels)
            background = typical_rows(rows, rows, weight, bins, _MOST_BACKGROUND)
        return p.mean(axis=0), Shapley(fitted.posterior, background, most_whole)

    def explained(self, p: np.ndarray) -> np.ndarray | None:
        """The code of the label whose probability each row explains. None is the expected rank."""
        labels = self.fitted.labels
        if self.label is not None:
            return np.full(len(p), self.label)
        if len(labels.values) == 2:
            return np.full(len(p), labels.class_codes[-1])
        return None if labels.ordered else self.fitted.decide(p)

    def figures(self, x: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's baseline, and (row, input) contributions. `p` is the `proba` of `x`."""
        n_levels = p.shape[1]
        if (codes := self.explained(p)) is None:
            worth = np.broadcast_to(np.arange(1.0, n_levels + 1), p.shape)
        else:
            worth = np.eye(n_levels)[codes]
        baseline = worth @ self.mean_proba
        total = np.sum(worth * p, axis=1) - baseline
        return baseline, self.shapley.contributions(x, worth, total, self.fitted.n_jobs)


class ReasonCodes:
    """Each row's strongest reasons, as text. Given `towards`, only those that push that way."""

    def __init__(self, fitted: Fitted, n_reasons: int, towards: str | None) -> None:
        labels = fitted.labels
        code = None if towards is None else _code_towards(labels, towards)
        self.labels = labels
        self.n_reasons = n_reasons
        by_rank = labels.ordered and len(labels.values) > 2
        self.attribution = Attribution(fitted, label=None if by_rank else code)
        # The sign of the contributions that are wanted, or 0 for both.
        self.sign = 0 if code is None else -1 if by_rank and code == 0 else 1

    def columns(
        self,
        x: np.ndarray,
        p: np.ndarray,
        cells: Mapping[str, Sequence[str | None]],
        new: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """`reason_1` and on. `cells` has each input's text, and `new` marks new categories."""
        names = self.attribution.fitted.schema.names
        baseline, contributions = self.attribution.figures(x, p)
        codes = self.attribution.explained(p)
        sizes = self.sign * contributions if self.sign else np.abs(contributions)
        strongest = np.argsort(-sizes, axis=1, kind="stable")[:, : self.n_reasons]
        ends = (1, p.shape[1]) if codes is None else (0, 1)
        room = np.minimum(baseline - ends[0], ends[1] - baseline)
        least = np.clip(_LEAST_SHARE * room, 1e-9, _LEAST_TOLD)
        if not self.attribution.shapley.is_exact:
            least = np.maximum(least, _LEAST_SAMPLED * np.abs(contributions).sum(axis=1))
        texts = np.full((len(x), self.n_reasons), "", dtype=object)
        for row, place in np.ndindex(strongest.shape):
            source = int(strongest[row, place])
            if (size := sizes[row, source]) >= least[row]:
                is_gap = bool(np.isnan(x[row, source]))
                value = setting(names[source], cells[names[source]][row], is_gap, new[row, source])
                way = self._way(None if codes is None else codes[row], contributions[row, source])
                texts[row, place] = f"{value}: {way} by {rounded(size)}"
        return {f"reason_{place + 1}": texts[:, place] for place in range(self.n_reasons)}

    def _way(self, code: int | None, contribution: float) -> str:
        values = self.labels.values
        if code is None:
            ends = ("lower", "higher") if self.labels.continuous else values
            return f"towards {as_text(ends[-1 if contribution > 0 else 0])}"
        if contribution > 0:
            return f"towards {as_text(values[code])}"
        if len(values) == 2:
            return f"towards {as_text(values[1 - code])}"
        return f"away from {as_text(values[code])}"


def _code_towards(labels: Labels, towards: str) -> int:
    code = labels.code_of(towards, "--towards")
    if labels.ordered and 0 < code < len(labels.values) - 1:
        raise RungError(
            f"--towards names {listed([labels.values[code]])}, which is inside the scale. Name one "
            f"of its ends: {listed(labels.values[:1])} or {listed(labels.values[-1:])}."
        )
    return code


def setting(name: str, text: str | None, is_gap: bool, is_new: bool) -> str:
    """Such as "debt = 0.61". A value that the model takes as missing is marked."""
    mark = "(a new category)" if is_new else "(missing)" if is_gap else ""
    return f"{name} = " + f"{(text or '').strip()} {mark}".strip()


def rounded(size: float) -> str:
    """With two decimals, or as many as show two digits."""
    decimals = 1 - int(np.floor(np.log10(1.005 * size))) if size >= 1e-9 else 2
    return f"{size:.{max(decimals, 2)}f}"


# --------------------------------------------------------------------------------------------------
# The public function.

BASELINE = "(baseline)"


@documented
def reasons(model: Explainable, X: Any, background: Any = None, label: Any = None) -> Any:
    """Splits each row's prediction into a baseline, and a Shapley contribution of each input.

    A row adds up to its expected rank, or to the probability of one `label`. A positive
    contribution is towards the last of the ordered labels, or towards that label. It says what the
    row's value does to the model's prediction, in place of the background's values. It is not a
    cause, and inputs that go together share credit.

    Up to three inputs, or six given a `background`, the contributions are exact. For more they come
    from portions of the model's draws and, beyond six, from sampled orders of the inputs. Those are
    the same for every row, and they still add up exactly.

    Parameters
    ----------
    $model
    $X
    $background
    $label

    Returns
    -------
    DataFrame
        The same kind of frame as `X`. `(baseline)` is the mean prediction over the background, and
        each input has a column under its own name.

    References
    ----------
    Lundberg and Lee (2017). A unified approach to interpreting model predictions.

    Examples
    --------
    $fitted
    $new
    >>> table = rung.reasons(model, new)
    >>> table["debt"].round().tolist(), table.sum(axis=1).round(1).tolist()
    ([-1.0, 1.0], [1.0, 3.0])
    >>> (rung.reasons(model, new, label="low")["debt"] > 0).tolist()
    [True, False]
    """
    attribution, x = prepared(model, X, background, label)
    names = attribution.fitted.schema.names
    if BASELINE in names:
        raise RungError(f"An input is called {BASELINE!r}, as the first column is. Rename it.")
    baseline, contributions = attribution.figures(x, attribution.fitted.proba(x))
    return frame_like(X, {BASELINE: baseline} | dict(zip(names, contributions.T, strict=True)))


def prepared(
    model: Explainable, X: Any, background: Any, label: Any
) -> tuple[Attribution, np.ndarray]:
    """With the rows of `X` as it takes them."""
    fitted = as_fitted(model)
    code = None if label is None else fitted.labels.code_of(label, "label")
    x = fitted.encode(X)
    if background is None:
        if fitted.steps is not None:
            raise RungError(
                "A pipeline's last step keeps rows only as the steps made them. Give background: "
                "some typical rows with the columns of X, such as the training table."
            )
        return Attribution(fitted, None, code), x
    if not as_table(background).n_rows:
        raise RungError("background has no rows. Give some typical rows, or leave it out.")
    others = fitted.encode(background)
    if fitted.steps is None:
        return Attribution(fitted, others, code), x
    from rung.analysis.pipelines import over_given_columns  # `rung predict` does without it.

    fitted, both = over_given_columns(fitted, joined_rows(X, background), np.vstack([x, others]))
    return Attribution(fitted, both[len(x) :], code), both[: len(x)]
