"""Whether a fit can be trusted, in figures and in words."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rung.core.soundness import check_array, check_shape, require
from rung.inference.mixing import rhat_and_ess

# Stricter than the customary 1.05, since new rows can mix worse than the rows we watch.
RHAT_LIMIT = 1.03
ESS_LIMIT = 100


@dataclass(frozen=True)
class Diagnostics:
    """The verdict on a fit, and the figures behind it. Print it to read the verdict.

    Attributes
    ----------
    converged : bool
        Whether the chains agree or, for a model that does not sample, its search settled.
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


def probability_mixing(draws: np.ndarray) -> tuple[float, float]:
    """R-hat and effective sample size of (chain, draw, row), at the worst twentieth of rows."""
    rhat, ess = rhat_and_ess(draws)
    return float(np.quantile(rhat, 0.95, method="higher")), float(np.quantile(ess, 0.05))


def seed_gap(draws: np.ndarray) -> tuple[float, float]:
    """How far a run with another seed would move a typical row, and the worst twentieth of rows.

    `draws` is (chain, draw, row, class), of independent chains. Two chains then differ by the root
    of their number times as much as two whole runs do, however slowly they mix. A row moves as far
    as its class that moves most.
    """
    means = draws.mean(axis=1)
    first, second = np.triu_indices(len(means), 1)
    gaps = np.abs(means[first] - means[second]).max(axis=2) / np.sqrt(len(means))
    return float(np.median(gaps)), float(np.quantile(gaps, 0.95))


def _cost_in_words(draws: np.ndarray) -> str:
    typical, worst = (100 * gap for gap in seed_gap(draws))
    return (
        f"Another seed would move a typical prediction by {_rounded(typical)} points of "
        f"probability, and the worst twentieth by {_rounded(worst)}."
    )


def _rounded(points: float) -> str:
    return "under 0.1" if points < 0.05 else f"about {points:.{int(points < 2.95)}f}"


def sampled(
    traces: Mapping[str, np.ndarray], cure: str, draws: np.ndarray | None = None
) -> Diagnostics:
    """The verdict on chains. It rests on the probabilities, which are what the user takes away.

    Where the chains are all that a seed changes, give the `draws` that `seed_gap` takes.
    """
    worst, fewest = probability_mixing(traces["probability"])
    rhat = {"probability": worst}
    ess = {"probability": fewest}
    for name, trace in traces.items():
        if name != "probability":
            rhat[name], ess[name] = (float(each[0]) for each in rhat_and_ess(trace[:, :, None]))
    converged = worst <= RHAT_LIMIT and fewest >= ESS_LIMIT
    figures = f"R-hat {worst:.3f} and {fewest:,.0f} effective draws for the worst rows"
    cost = _cost_in_words(draws) if draws is not None and len(draws) > 1 else ""
    if converged:
        who = "chains" if len(traces["probability"]) > 1 else "two halves of the chain"
        verdict = f"Converged: the {who} agree on the predicted probabilities ({figures}). {cost}"
    else:
        cost = cost or "Another seed may give other probabilities and intervals."
        verdict = (
            f"Not converged: the predicted probabilities have {figures}; at most {RHAT_LIMIT} and "
            f"at least {ESS_LIMIT} are needed. {cost} {cure}"
        )
    return Diagnostics(converged, verdict.strip(), rhat=rhat, ess=ess, traces=traces)


def watched_rows(rng: np.random.Generator, x: np.ndarray, n_rows: int = 96) -> np.ndarray:
    """Stand-ins for new rows: training rows with a tenth of their cells taken from others.

    Training rows themselves are pinned by their labels, and would flatter the chains.
    """
    rows, others = (x[rng.integers(len(x), size=n_rows)] for _ in range(2))
    return np.where(rng.random(rows.shape) < 0.1, others, rows)


def likeliest(draws: np.ndarray) -> np.ndarray:
    """From (chain, draw, row, class) to (chain, draw, row), by each row's most probable class."""
    best = draws.mean(axis=(0, 1)).argmax(axis=1)
    return draws[:, :, np.arange(len(best)), best]
