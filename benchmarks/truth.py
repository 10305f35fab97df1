"""Whether Rung's verdicts, intervals and left-out scores are true as often as they say."""

import warnings
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks.runner import KEY, Job, Result
from benchmarks.setup import Setup, show
from simulations import claims, verdicts
from simulations.worlds import WORLDS, World

N_TRIALS, N_QUICK_TRIALS = 200, 20
_LEVELS = ["2", "20", "100"]
_MODELS = {
    "linear": (rung.OrdinalLinear, {}),
    "hme": (rung.OrdinalHME, {}),
    "hme-rbf": (rung.OrdinalHME, {"gate": "rbf"}),
    "gp": (rung.OrdinalGP, {}),
    "mars": (rung.OrdinalMARS, {}),
    "stack": (rung.OrdinalStack, {}),
}
_DESIGNS = WORLDS | verdicts.TWINS | verdicts.HISTORIES
_DESIGNS |= {"five ranks, 40 rows": World(40, (-1.4, -0.4, 0.4, 1.4))}
_FOR_STACKS = ["80 rows", "300 rows", "40 groups"]
_DEPENDENT = ["sampling weights, 400 rows", "40 groups of 10 rows"]


def truth(setup: Setup) -> None:
    """Simulates the report's verdicts, the intervals and the left-out scores. It needs no data."""

    def trials(worlds: Iterable[str], kinds: list[str], share: float = 1.0) -> pd.DataFrame:
        n_trials = max(2, int(share * (N_QUICK_TRIALS if setup.quick else N_TRIALS)))
        jobs = [Job(w, seed, kind) for seed in range(n_trials) for w in worlds for kind in kinds]
        return setup.run(jobs, work, "truth.jsonl")

    _show_shares("The verdict on quality", trials(WORLDS, ["noise linear"]))
    _show_shares("The verdict on calibration", trials(WORLDS, ["known_errors"]))
    _show_shares("A linear model of the right form", trials(WORLDS, ["right_model linear"]))
    _show_shares(
        "Its intervals", trials(WORLDS, ["bands linear", "odds_ratios", "useless_inputs linear"])
    )
    useless = trials(["3,000 rows"], ["useless_categories linear", "useless_categories hme"], 0.25)
    _show_shares("A useless column of categories", useless, by=("model",))
    others = [
        trials(_DEPENDENT, ["noise gp"], share=0.25),
        trials(["300 rows"], ["bands gp"]),
        trials(["300 rows"], ["bands mars", "bands stack"], share=0.25),
    ]
    _show_shares("Other models", pd.concat(others), by=("model", "set"))
    levels = [
        trials(_LEVELS, ["many_levels linear", "many_levels gp"]),
        trials(_LEVELS, ["many_levels mars"], share=0.1),
    ]
    _show_shares("A slope, by the number of levels", pd.concat(levels), by=("model", "set"))
    kinds = [f"left_out_bias {name}" for name in ("linear", "hme", "hme-rbf", "gp")]
    bias = trials(["five ranks, 40 rows", "300 rows", *_DEPENDENT], kinds, share=0.25)
    figures = bias.groupby(["model", "set"], sort=False)["bias"].agg(["mean", "sem"])
    show("Left-out log loss on noise, less the true one", figures.sort_index())
    own = [
        trials(verdicts.SIGNALS, ["flattery linear"], share=0.2),
        trials(_FOR_STACKS, ["flattery stack"], share=0.06),
    ]
    by_study = pd.concat(own).groupby(["model", "set"], sort=False)
    show(
        "A fit's own scores, less the true ones", by_study[["log_loss", "rps"]].agg(["mean", "sem"])
    )
    shares = ["from the fit", "better", "miscalibrated"]
    show("Its verdicts, in % of trials", 100 * by_study[shares].mean(), 0)
    losses = trials(["600", "5000"], ["many_categories linear", "many_categories hme"], share=0.05)
    show("Many categories", losses.groupby(["model", "set"])[["pooled", "target encoding"]].mean())
    twins = trials(verdicts.TWINS, ["twins linear"], share=0.5)
    _show_shares("Inputs that go together", twins)
    twins = trials(["an exact copy", "r = 0.95"], ["twins mars"], share=0.1)
    _show_shares("The same for MARS", twins)
    _show_shares("Periods", trials(verdicts.HISTORIES, ["periods linear"]))
    _show_shares("A label of about two cases", trials(["5000"], ["tiny_label"]))


def work(data: Path, job: Job) -> Result:
    """`job.model` names a function of `claims` or `verdicts`, and then any model that it takes."""
    warnings.simplefilter("ignore", rung.RungWarning)
    claim, *names = job.model.split()
    rng = np.random.default_rng([job.partition, zlib.crc32(f"{claim} {job.set}".encode())])
    models = [kind(random_state=0, n_jobs=1, **given) for kind, given in map(_MODELS.get, names)]
    study = getattr(claims, claim, None) or getattr(verdicts, claim)
    designs = verdicts.SIGNALS if claim == "flattery" else _DESIGNS
    return study(*models, designs.get(job.set) or int(job.set), rng)


def _show_shares(title: str, results: pd.DataFrame, by: tuple[str, ...] = ("set",)) -> None:
    figures = [name for name in results if name not in (*KEY, "status")]
    show(f"{title}, in % of trials", 100 * results.groupby(list(by), sort=False)[figures].mean(), 1)
