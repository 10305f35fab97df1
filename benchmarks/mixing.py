"""How well default MARS fits mix, on problems that are hard in different ways.

Each problem is one table, fitted with several seeds. Effective sample sizes and R-hat are those of
the likeliest class's probability on test rows. A gap is the largest difference, over the classes,
between two seeds' probabilities for a row. `said_50` and `said_95` are what the verdict says of it,
without a second run.
"""

import re
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import expit, ndtr

import rung
from benchmarks import coverage, datasets
from benchmarks.datasets import Split
from benchmarks.runner import Job, Result
from benchmarks.scoring import scores

N_TEST, N_WATCHED = 2000, 200
_SAID = re.compile(r"by (?:about|under) (\d+(?:\.\d)?)")
Truth = Callable[[np.ndarray], np.ndarray]


def _by_rules(conditions: list[np.ndarray], labels: list[int], otherwise: np.ndarray) -> np.ndarray:
    """The first rule that holds sets the label, but for one row in 200."""
    n_classes = otherwise.shape[1]
    sure = 0.995 * np.eye(n_classes) + 0.005 / n_classes
    return np.select([each[:, None] for each in conditions], list(sure[labels]), otherwise)


def rules(x: np.ndarray) -> np.ndarray:
    """Two classes. Rules decide four rows in five, and a steep score the others."""
    flag, p = x[:, 0] > 0.5, expit(12 * x[:, 4] - 8 * x[:, 5] - 2)
    conditions = [flag & (x[:, 1] < 0.55), x[:, 3] > 0.7, (x[:, 6] < 0.3) & (x[:, 1] > 0.4)]
    return _by_rules([*conditions, x[:, 7] < 0.5], [1, 0, 1, 0], np.column_stack([1 - p, p]))


def tiers(x: np.ndarray) -> np.ndarray:
    """Four ranks, of which rules decide three rows in four."""
    flag, score = x[:, 0] > 0.5, 10 * x[:, 4] - 5
    conditions = [flag & (x[:, 1] < 0.55), x[:, 3] > 0.7, ~flag & (x[:, 1] > 0.6), x[:, 6] < 0.3]
    graded = np.diff(expit(np.array([-4, 0, 4]) - score[:, None]), prepend=0, append=1)
    return _by_rules(conditions, [3, 0, 1, 2], graded)


def routes(x: np.ndarray) -> np.ndarray:
    """Three unordered classes, which rules decide for every row."""
    flag = x[:, 0] > 0.5
    conditions = [flag & (x[:, 1] < 0.55), (x[:, 3] > 0.6) & (x[:, 4] > 0.3), x[:, 1] > 0.8]
    last = [x[:, 5] + x[:, 6] < 0.7, np.ones(len(x), bool)]
    return _by_rules(conditions + last, [2, 1, 2, 1, 0], np.zeros((len(x), 3)))


def _friedman(x: np.ndarray) -> np.ndarray:
    p = ndtr(datasets.friedman_score(x))
    return np.column_stack([1 - p, p])


# Training rows, inputs, and the true probabilities.
GENERATED: dict[str, tuple[int, int, Truth]] = {
    "friedman": (1000, 10, _friedman),
    "five ranks": coverage.PROBLEMS["five ranks"],
    "rules": (1500, 8, rules),
    "tiers": (1000, 8, tiers),
    "routes": (1200, 8, routes),
    "friedman 20,000": (20_000, 10, _friedman),
    "friedman 100,000": (100_000, 10, _friedman),
}
ORDERED, RULE_LIKE = {"five ranks", "tiers"}, {"rules", "tiers", "routes"}
QUICK = ("nominal/pima", *list(GENERATED)[:6], "nominal/segment", "nominal/spambase")
LARGE = ("nominal/adult", "friedman 100,000")


def jobs(quick: bool, n_seeds: int | None) -> list[Job]:
    """A job's partition is the seed of its fit."""
    names, usual = (QUICK, 2) if quick else (QUICK + LARGE, 3)
    return [Job(name, seed, "mars") for seed in range(n_seeds or usual) for name in names]


def generate(name: str, table: int = 0) -> Split:
    """On a rule-like table, the first input is a flag and the third is nearly the second."""
    n_rows, n_inputs, truth = GENERATED[name]
    rng = np.random.default_rng(table)
    x = rng.random((n_rows + N_TEST, n_inputs))
    if name in RULE_LIKE:
        x[:, 0], x[:, 2] = x[:, 0] < 0.4, x[:, 1] + 0.01 * rng.normal(size=len(x))
    p = truth(x)
    y, frame = rng.multinomial(1, p).argmax(axis=1), pd.DataFrame(x).add_prefix("x")
    return Split(frame[:n_rows], y[:n_rows], frame[n_rows:], y[n_rows:], p.shape[1])


def work(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore")
    split = generate(job.set) if job.set in GENERATED else datasets.load(data, job.set, 0)
    kind = rung.OrdinalMARS if job.set in ORDERED else rung.MARSClassifier
    build = partial(kind, random_state=job.partition, n_jobs=1)
    build(n_warmup=2, n_draws=2).fit(split.x_train, split.y_train)  # Loads the kernels.
    start = time.process_time()
    model = build().fit(split.x_train, split.y_train)
    seconds = time.process_time() - start
    new = split.x_test[:N_TEST]
    draws = model.sample_proba(new[:N_WATCHED])
    start = time.process_time()
    p = model.predict_proba(new)
    scoring = time.process_time() - start
    draws = draws[:, :, np.arange(draws.shape[2]), p[:N_WATCHED].argmax(axis=1)]
    ess = array_stats.ess(draws, chain_axis=0, draw_axis=1)
    result = {
        "ess_per_s": float(np.median(ess)) / seconds,
        "worst_ess_per_s": float(np.quantile(ess, 0.05)) / seconds,
        "rhat": float(np.quantile(array_stats.rhat(draws, chain_axis=0, draw_axis=1), 0.95)),
        "converged": model.diagnostics_.converged,
        "log_loss": scores(split.y_test, model.predict_proba(split.x_test))["log_loss"],
        "coverage": np.nan,  # Only generated tables have a known truth.
        "cpu_s": seconds,
        "scoring_s": scoring,
        "file_mb": _megabytes(model),
        "proba": p.round(5).tolist(),
    }
    result["said_50"], result["said_95"] = map(float, _SAID.findall(model.diagnostics_.verdict))
    if job.set in GENERATED:
        result["coverage"] = coverage.covered(model, new, GENERATED[job.set][2](new.to_numpy()))
    return result


def _megabytes(model: rung.MARSClassifier | rung.OrdinalMARS) -> float:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.rung")
        return path.stat().st_size / 1e6


def gaps(probabilities: pd.Series) -> pd.Series:
    """Percentiles of the rows' gaps, in points, as a mean over the pairs of seeds."""
    pairs = combinations(map(np.array, probabilities), 2)
    found = [np.percentile(100 * np.abs(a - b).max(axis=1), [50, 95, 99]) for a, b in pairs]
    return pd.Series(np.mean(found, axis=0), ["gap_50", "gap_95", "gap_99"])
