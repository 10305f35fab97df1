"""Effective draws per CPU second, against other Bayesian classifiers, in one run.

The measure is the median, over 200 test rows, of the bulk effective sample size of the predicted
probability across four chains, per CPU second of fitting, warm-up included. Every contestant
first fits once unmeasured, so that compilation is left out; `compile_s` is what that cost more.
Each has its default threads, but for stochtree.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import ndtr

import rung
from benchmarks import datasets
from benchmarks.datasets import Split
from benchmarks.runner import Job, Result
from benchmarks.scoring import scores

SETS = ("nominal/pima", "friedman", "nominal/spambase")
N_CHAINS = 4
# The peers' options that set how long they run. bartz has its defaults.
BARTZ_RUN: dict[str, int] = {}
STOCHTREE_RUN = {"num_gfr": 10, "num_burnin": 100, "num_mcmc": 500}
HOLMES_STEPS = (0.025, 0.05, 0.1, 0.2)
HOLMES_LENGTHS = 100_000 * 2 ** np.arange(6)

# Fits, and returns a function from inputs to (chain, draw, row) probabilities of class 1.
Contestant = Callable[[np.ndarray, np.ndarray, int], Callable[[np.ndarray], np.ndarray]]


def ours(x: np.ndarray, y: np.ndarray, seed: int, **options: Any) -> Any:
    model = rung.MARSClassifier(random_state=seed, **options).fit(x, y)
    return lambda new: model.sample_proba(new)[..., 1]


def bartz(x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    from bartz import Bart

    model = Bart(
        x.T, y.astype("f4"), outcome_type="binary", printevery=None, seed=seed, **BARTZ_RUN
    )
    model.varcount_mean.block_until_ready()

    def draws(new: np.ndarray) -> np.ndarray:
        return np.reshape(model.predict(new.T, kind="mean_samples"), (N_CHAINS, -1, len(new)))

    return draws


def stochtree(x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    from stochtree import BARTModel, OutcomeModel

    general = {
        "outcome_model": OutcomeModel(outcome="binary", link="probit"),
        "sample_sigma2_global": False,
        "num_chains": N_CHAINS,
        "num_threads": 1,
        "random_seed": seed,
    }
    model = BARTModel()
    model.sample(x, y, general_params=general, **STOCHTREE_RUN)
    return lambda new: ndtr(model.predict(new, terms="y_hat").T).reshape(N_CHAINS, -1, len(new))


CONTESTANTS: dict[str, Contestant] = {"rung": ours, "bartz": bartz, "stochtree": stochtree}


def jobs(quick: bool) -> list[Job]:
    """A job's partition is the seed of its fit, and of a generated table."""
    fits = [(model, seed) for seed in range(1 if quick else 3) for model in ("rung", "bartz")]
    fits.append(("stochtree", 0))
    listed = [Job(name, seed, model) for name in SETS[: 2 if quick else 3] for model, seed in fits]
    return listed + [Job("friedman", 0, f"holmes {step}") for step in HOLMES_STEPS]


def work(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore")
    generated = job.set == "friedman"
    split = datasets.friedman(seed=job.partition) if generated else datasets.load(data, job.set, 0)
    if job.model.startswith("holmes"):
        return _holmes(split, float(job.model.split()[1]))
    contestant = CONTESTANTS[job.model]
    result = _measure(contestant, split, job.partition)
    if job.model == "stochtree":  # It ships compiled.
        return result
    again = _measure(contestant, split, job.partition)
    return again | {"compile_s": max(result["cpu_s"] - again["cpu_s"], 0.0)}


def _holmes(split: Split, step: float) -> Result:
    """The default posterior, sampled for twice as long each time until R-hat is 1.05."""
    options = {"sampler": "holmes", "step_size": step}
    ours(split.x_train.to_numpy(), split.y_train, 0, n_warmup=1, n_draws=10, **options)
    for steps in HOLMES_LENGTHS:
        contestant = partial(ours, n_warmup=int(steps) // 10, n_draws=int(steps), **options)
        result = _measure(contestant, split, 0)
        if result["rhat"] <= 1.05:
            break
    return result


def _measure(contestant: Contestant, split: Split, seed: int) -> Result:
    x_train, x_test = np.array(split.x_train, float), np.array(split.x_test, float)
    cpu, wall = time.process_time(), time.perf_counter()
    draws_of = contestant(x_train, split.y_train, seed)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    draws = np.asarray(draws_of(x_test), dtype=float)
    p = draws.mean(axis=(0, 1))
    watched = draws[:, :, np.random.default_rng(0).permutation(len(p))[:200]]
    ess = float(np.median(array_stats.ess(watched, chain_axis=0, draw_axis=1)))
    return {
        "ess_per_s": ess / cpu,
        "rhat": float(np.quantile(array_stats.rhat(watched, chain_axis=0, draw_axis=1), 0.95)),
        "log_loss": scores(split.y_test, np.column_stack([1 - p, p]))["log_loss"],
        "cpu_s": cpu,
        "wall_s": wall,
    }
