"""Why a model gave each row its prediction, in figures and in words."""

from collections.abc import Mapping, Sequence

import numpy as np

from rung.core.data import evenly
from rung.core.reference import Predicted, typical_rows
from rung.core.shapley import Shapley
from rung.core.stability import Bins
from rung.errors import RungError, listed
from rung.fitted import Fitted
from rung.tables.labels import Labels
from rung.tables.spellings import as_text

MAX_INPUTS = 1000
_MOST_BACKGROUND = 100
_POOL = 5000
# A contribution is told from this size or, for a rare label, from this share of its baseline.
_LEAST_TOLD = 0.0005
_LEAST_SHARE = 0.01
# Below this share of a row's contributions, a sampled one may have the wrong sign.
_LEAST_SAMPLED = 0.01


class Reasoner:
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
        if background is None:
            cure = ", or give rung.reasons some typical rows as background"
            background = fitted.reference_for("reasons: they need a background", cure).background
        p = fitted.proba(background)
        self.fitted = fitted
        self.mean_proba = p.mean(axis=0)
        self.label = label
        if len(background) > _MOST_BACKGROUND:
            some = evenly(np.ones(len(p)), min(len(p), _POOL))
            rows = Predicted(background[some], p[some])
            weight = np.ones(len(some))
            bins = Bins.of(rows.x, weight, fitted.schema.n_levels)
            background = typical_rows(rows, rows, weight, bins, _MOST_BACKGROUND)
        self.shapley = Shapley(fitted.posterior, background)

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


class Wording:
    """Each row's strongest reasons, as text. Given `towards`, only those that push that way."""

    def __init__(self, fitted: Fitted, n_reasons: int, towards: str | None) -> None:
        labels = fitted.labels
        code = None if towards is None else _code_towards(labels, towards)
        self.labels = labels
        self.n_reasons = n_reasons
        by_rank = labels.ordered and len(labels.values) > 2
        self.reasoner = Reasoner(fitted, label=None if by_rank else code)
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
        names = self.reasoner.fitted.schema.names
        baseline, contributions = self.reasoner.figures(x, p)
        codes = self.reasoner.explained(p)
        sizes = self.sign * contributions if self.sign else np.abs(contributions)
        strongest = np.argsort(-sizes, axis=1, kind="stable")[:, : self.n_reasons]
        ends = (1, p.shape[1]) if codes is None else (0, 1)
        room = np.minimum(baseline - ends[0], ends[1] - baseline)
        least = np.clip(_LEAST_SHARE * room, 1e-9, _LEAST_TOLD)
        if not self.reasoner.shapley.is_exact:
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
            return f"towards {as_text(values[-1 if contribution > 0 else 0])}"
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
