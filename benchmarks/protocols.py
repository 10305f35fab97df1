"""What a protocol can ask of `OrdinalRegression`: simulations, and surveys and times beside R."""

import io
import shutil
import subprocess
import tempfile
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks import memory
from benchmarks.runner import KEY, Job, Result
from benchmarks.setup import Setup, show
from simulations import protocols as simulated

N_STUDIES, N_QUICK_STUDIES = 700, 30
N_CHECKS = 300
N_ROUNDS = 5
N_VALUES = (1000, 10_000, 100_000)
_CHECKED = simulated.RIGHT_MODELS | simulated.WRONG_MODELS
# R code that makes a table `d` from data that the package survey ships, and the formula.
_SURVEYS = {
    "NHANES, 31 units in 15 strata": (
        "data(nhanes); d <- with(na.omit(nhanes), data.frame(y=as.integer(agecat), HI_CHOL, "
        "RIAGENDR, race=factor(race), s=SDMVSTRA, u=SDMVPSU, w=WTMEC2YR))",
        "HI_CHOL + RIAGENDR + race",
    ),
    "200 schools in 3 strata": (
        "data(api); d <- with(apistrat, data.frame(y=findInterval(api00, c(550, 650, 750)), "
        "meals, ell, stype, s=stype, u=snum, w=pw))",
        "meals + ell + stype",
    ),
}
_SVYOLR = """suppressMessages(library(survey)); {make}; d$y <- factor(d$y)
write.csv(d, "{file}", row.names=FALSE)
f <- svyolr(y ~ {formula}, svydesign(~u, strata=~s, weights=~w, nest=TRUE, data=d))
write.csv(data.frame(estimate=coef(f), se=SE(f)))"""
_ORM = """suppressMessages(library(rms)); d <- read.csv("{file}"); f <- y ~ a + b + c + d + e
first <- orm(f, data=d[1:100, ])
cat(median(replicate({n_rounds}, system.time(orm(f, data=d))[[3]])))"""


def protocols(setup: Setup) -> None:
    """OrdinalRegression's priors, strata, ranges, continuous outcomes and predictive checks."""
    seeds = range(setup.partitions or (N_QUICK_STUDIES if setup.quick else N_STUDIES))
    jobs = [Job(name, seed, "errors") for seed in seeds for name in simulated.STUDIES]
    means = _means(setup.run(jobs, work, "protocols.jsonl"))
    show("Converged, in % of studies", 100 * means[["converged"]], 1)
    means = means.drop(columns="converged")
    means.columns = means.columns.str.split(": ", expand=True)
    found = pd.concat({name: means[name].stack() for name in means.columns.levels[0]}, axis=1)
    found = found.dropna().assign(bias=found["estimate"] / found["truth"] - 1)
    show("Bias and coverage, in %", 100 * found[["bias", "covered"]], 1)
    jobs = [Job(name, seed, "marks") for seed in seeds[:N_CHECKS] for name in _CHECKED]
    found = _means(setup.run(jobs, work, "protocols.jsonl"))
    show("Predictive checks with any mark, in % of studies", 100 * found, 1)
    alone = {"store": "protocols.jsonl", "workers": 1, "fresh": True}
    jobs = [Job(str(n), 0, "time") for n in N_VALUES[: 2 if setup.quick else None]]
    show("Distinct values: seconds and memory", _means(setup.run(jobs, work, **alone)), 2)
    if shutil.which("Rscript"):
        jobs = [Job(name, 0, "svyolr") for name in _SURVEYS]
        show("Beside svyolr", _means(setup.run(jobs, work, **alone)), 3)


def _means(results: pd.DataFrame) -> pd.DataFrame:
    figures = results.drop(columns=[*KEY[1:], "status"]).dropna(axis=1, how="all")
    return figures.groupby("set", sort=False).mean()


def work(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore", rung.RungWarning)
    rng = np.random.default_rng([job.partition, zlib.crc32(f"{job.model} {job.set}".encode())])
    if job.model == "errors":
        return simulated.errors(simulated.STUDIES[job.set], rng)
    if job.model == "marks":
        return simulated.marks(_CHECKED[job.set], rng)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        if job.model == "time":
            return _beside_orm(int(job.set), file.name, rng)
        return _beside_svyolr(*_SURVEYS[job.set], file.name)


def _in_r(code: str) -> str:
    return subprocess.check_output(["Rscript", "-e", code], text=True)


def _beside_orm(n_rows: int, file: str, rng: np.random.Generator) -> Result:
    """Neither time has the start of its process, and Rung's kernels are compiled."""
    x = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=list("abcde"))
    y = np.exp((x.sum(axis=1) / 2 + rng.logistic(size=n_rows)) / 4)
    rung.OrdinalRegression(random_state=0).fit(x[:100], y[:100])
    found, seconds = {}, {1: [], None: []}
    for n_jobs in [*seconds] * N_ROUNDS:
        start = time.perf_counter()
        rung.OrdinalRegression(random_state=rng, n_jobs=n_jobs).fit(x, y).summary()
        seconds[n_jobs].append(time.perf_counter() - start)
    found = {"rung": np.median(seconds[None]), "on one core": np.median(seconds[1])}
    found["peak MB"] = memory.megabytes()
    if shutil.which("Rscript"):
        x.assign(y=y).to_csv(file, index=False)
        found["orm"] = float(_in_r(_ORM.format(file=file, n_rounds=N_ROUNDS)))
        found["times orm's"] = found["rung"] / found["orm"]
    return found


def _beside_svyolr(make: str, formula: str, file: str) -> Result:
    """Over the effects and the cut points."""
    code = _SVYOLR.format(make=make, formula=formula, file=file)
    theirs = pd.read_csv(io.StringIO(_in_r(code)))
    table = pd.read_csv(file, dtype={"race": "category"})
    model = rung.OrdinalRegression(formula, random_state=0)
    ours = model.fit(table, table["y"], table["w"], table["u"], table["s"]).summary()
    ratios = ours["sd"] / theirs["se"]
    distances = (ours["estimate"] - theirs["estimate"]) / theirs["se"]
    return {
        "farthest estimate, in SEs": distances.abs().max(),
        "least SD ratio": ratios.min(),
        "greatest SD ratio": ratios.max(),
    }
