"""Predictions beside true labels, and their scores. Labels are codes, which are in rank order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rung.core.data import Data, effective_size, mean_and_error
from rung.core.soundness import POSITIVE, check_range, require

N_BINS = 10


@dataclass(frozen=True)
class Predictions:
    """True labels and predicted probabilities. Rows of one `group` are not independent.

    With `sampling` weights, each row is one case, and one that is in no group is a group itself.
    """

    y: np.ndarray
    weight: np.ndarray
    proba: np.ndarray
    group: np.ndarray | None = None
    sampling: bool = False

    @classmethod
    def of(cls, rows: Data, proba: np.ndarray) -> "Predictions":
        return cls(rows.y, rows.weight, proba, rows.clusters, rows.sampling)

    def take(self, rows: np.ndarray) -> "Predictions":
        group = None if self.group is None else self.group[rows]
        return Predictions(self.y[rows], self.weight[rows], self.proba[rows], group, self.sampling)

    @property
    def n_cases(self) -> float:
        return len(self.y) if self.sampling else float(self.weight.sum())

    @property
    def n_effective(self) -> float:
        """How many cases of equal weight these are worth, were they independent."""
        return effective_size(self.weight, np.arange(len(self.y)) if self.sampling else None)

    @property
    def n_independent(self) -> float:
        """How many independent cases or groups, of equal weight, these are worth."""
        return effective_size(self.weight, self.group)

    def worth(self, happened: np.ndarray) -> float:
        """How many independent cases would give a rate as surely, but no fewer than the groups."""
        if self.group is None:
            return self.n_effective
        rate, error = mean_and_error(1.0 * happened, self.weight, self.group)
        size = rate * (1 - rate) / error**2 if error > 1e-9 else 0.0
        return min(self.n_effective, max(size, self.n_independent))

    def scores(self, ordered: bool, costs: np.ndarray | None) -> dict[str, float]:
        return self.means(row_scores(self.y, self.proba, ordered, costs))

    def means(self, by_row: Mapping[str, np.ndarray]) -> dict[str, float]:
        """The mean of each, and under `<name>_se` its standard error."""
        out = {}
        for name, values in by_row.items():
            out[name], out[f"{name}_se"] = mean_and_error(values, self.weight, self.group)
        return out

    def somers_d(self) -> np.ndarray:
        """How well the expected rank orders the cases (Somers, 1962), as a score for each row.

        Among pairs of cases with different labels, it is the share that are in the right order less
        the share in the wrong one. For two labels, that is the Gini coefficient, 2 AUC - 1.
        Each row has that plus its influence on it, so their mean has the right standard error.
        """
        ranks = np.arange(self.proba.shape[1])
        place = np.unique(np.round(self.proba @ ranks, 12), return_inverse=True)[1]
        net = np.zeros(len(self.y))
        pairs = np.zeros(len(self.y))
        for rank in np.unique(self.y):
            mass = np.bincount(place, self.weight * (self.y == rank))
            lower_less_higher = 2 * np.cumsum(mass) - mass - mass.sum()
            net += np.sign(self.y - rank) * lower_less_higher[place]
            pairs += (self.y != rank) * mass.sum()
        if not (usual := np.average(pairs, weights=self.weight)):
            return np.full(len(self.y), np.nan)
        mean = np.average(net, weights=self.weight) / usual
        return np.asarray(mean + 2 * (net - mean * pairs) / usual)

    def all_row_scores(self, ordered: bool, costs: np.ndarray | None) -> dict[str, np.ndarray]:
        """`row_scores`, and `somers_d` for labels that are ordered or two."""
        ranking = {"somers_d": self.somers_d()} if ordered or self.proba.shape[1] == 2 else {}
        return row_scores(self.y, self.proba, ordered, costs) | ranking

    def all_scores(self, ordered: bool, costs: np.ndarray | None) -> dict[str, float]:
        return self.means(self.all_row_scores(ordered, costs))


@dataclass(frozen=True)
class HeldOutScores:
    """What a model remembers of its held-out cases: the `means` of `Predictions.all_scores`."""

    means: Mapping[str, float]
    n_cases: float
    n_independent: float

    @classmethod
    def of(cls, cases: Predictions, ordered: bool) -> "HeldOutScores":
        """They are rounded, so that they cannot confirm a guessed row."""
        found = cases.all_scores(ordered, None).items()
        means = {
            name: float(f"{value:.3g}") if name.endswith("_se") else round(value, 4)
            for name, value in found
            if np.isfinite(value)
        }
        return cls(means, float(cases.n_cases), cases.n_independent)

    def log_loss_alone(self) -> "HeldOutScores":
        return replace(self, means={name: self.means[name] for name in ("log_loss", "log_loss_se")})

    def check(self) -> None:
        require({"log_loss", "log_loss_se"} <= set(self.means), "the held-out log loss is missing")
        check_range("a held-out score", np.array(list(self.means.values())), -1.001)
        check_range(
            "the number of held-out cases", np.array([self.n_cases, self.n_independent]), POSITIVE
        )


def median(p: np.ndarray) -> np.ndarray:
    return (np.cumsum(p[:, :-1], axis=1) < 0.5).sum(axis=1)


def ranked_probability(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    said, happened = events(y, p, ordered=True)
    return np.sum((said - happened) ** 2, axis=1) / max(said.shape[1], 1)


def row_scores(
    y: np.ndarray, p: np.ndarray, ordered: bool, costs: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Each row's losses. Each uses the decision that suits it: the mode, median or cheapest."""
    scores = {
        "log_loss": -np.log(np.maximum(p[np.arange(len(y)), y], 1e-15)),
        "error": 1.0 * (p.argmax(axis=1) != y),
    }
    if ordered:
        scores |= {"mae": 1.0 * np.abs(median(p) - y), "rps": ranked_probability(y, p)}
    if costs is not None:
        scores["cost"] = costs[y, (p @ costs).argmin(axis=1)]
    return scores


def confusion(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray, size: int) -> np.ndarray:
    """(true, predicted)."""
    return np.bincount(y * size + predicted, weight, size * size).reshape(size, size)


def events(y: np.ndarray, p: np.ndarray, ordered: bool) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of "y <= r", or unordered of "y = c", and whether each came true."""
    if ordered:
        return np.cumsum(p[:, :-1], axis=1), y[:, None] <= np.arange(p.shape[1] - 1)
    return p, y[:, None] == np.arange(p.shape[1])


def bin_of(said: np.ndarray) -> np.ndarray:
    """Which of `N_BINS` equal ranges each probability is in."""
    return np.clip((said * N_BINS).astype(int), 0, N_BINS - 1)


def binned(said: np.ndarray, happened: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(3, event, bin): the total weight, and the weighted sums of `said` and of `happened`."""
    n_events = said.shape[1]
    cells = bin_of(said) + N_BINS * np.arange(n_events)
    sums = [
        np.bincount(cells.ravel(), (values * weight[:, None]).ravel(), n_events * N_BINS)
        for values in (np.ones_like(said), said, happened)
    ]
    return np.reshape(sums, (3, n_events, N_BINS))


def calibration_error(y: np.ndarray, p: np.ndarray, weight: np.ndarray, ordered: bool) -> float:
    total, said, happened = binned(*events(y, p, ordered), weight)
    return float(np.abs(said - happened).sum() / (total.sum() or 1))
