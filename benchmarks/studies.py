"""`OrdinalRegression` beside R's `ordinal`, GPBoost, a second sampler, and the truth."""

import json
import shutil
import subprocess
import tempfile
import time
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import rung
from benchmarks import memory
from benchmarks.runner import KEY, Job, Result
from benchmarks.setup import Setup, show
from rung.core.links import LINKS
from simulations import effects, trials
from simulations.plain_sampler import both_samplers

N_TRIALS, N_QUICK_TRIALS = 500, 40
N_SWEEPS = 8000
N_ROUNDS = 3
N_TIMED = 20
N_A_SIDE = 100
RATES = (0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5)
CROSSED_ROWS = (75_000, 750_000)
# Each small problem's number of ranks, and the model's options.
SMALL = {
    "no groups": (5, {"formula": "arm + visit"}),
    "intercepts": (5, {"formula": "arm + visit + (1 | patient)"}),
    "intercepts, two labels": (2, {"formula": "arm + visit + (1 | patient)"}),
    "slopes, probit": (4, {"formula": "arm + visit + (visit | patient)", "link": "probit"}),
    "nested, cloglog": (4, {"formula": "arm + (1 | site / patient)", "link": "cloglog"}),
    "crossed": (4, {"formula": "arm + (1 | patient) + (1 | rater)"}),
    "nominal and scale": (4, {"formula": "(1 | patient)", "nominal": "arm", "scale": "visit"}),
}
_KINDS = {
    "effect": ("coefficients", "coefficient_se"),
    "nominal": ("nominal_effects", "nominal_se"),
    "scale": ("log_scale_effects", "log_scale_se"),
}
_CLMM = """suppressMessages(library(ordinal)); given <- commandArgs(TRUE)
table <- read.csv(given[1]); for (name in given[-(1:3)]) table[[name]] <- factor(table[[name]])
cat(system.time(clmm(as.formula(given[2]), data = table, nAGQ = as.integer(given[3])))[[3]])"""


def studies(setup: Setup) -> None:
    """OrdinalRegression: reference fits, coverage, a second sampler, and time beside its peers."""
    fits = _reference_fits(setup.data)
    found = setup.run([Job(name, 0, "reference") for name in fits], work, "studies.jsonl")
    show("Beside the reference fits", _figures(found), 2)
    n_trials = N_QUICK_TRIALS if setup.quick else N_TRIALS
    for kind, worlds in (("coverage", trials.TRIALS), ("alarms", trials.DEPARTURES)):
        names = [name for name in worlds if kind == "coverage" or len(worlds[name].cuts) > 1]
        jobs = [Job(name, seed, kind) for seed in range(n_trials) for name in names]
        found = _figures(setup.run(jobs, work, "studies.jsonl"))
        show(
            f"{kind.capitalize()}, in % of trials", 100 * found.groupby("set", sort=False).mean(), 1
        )
    jobs = [Job(name, seed, "errors") for seed in range(n_trials) for name in effects.STUDIES]
    found = _figures(setup.run(jobs, work, "studies.jsonl")).groupby("set", sort=False).mean()
    show("Bias and coverage of effects, as shares", found, 3)
    jobs = [Job(link, 0, "rare events") for link in list(LINKS)[: 1 if setup.quick else None]]
    found = _figures(setup.run(jobs, work, "studies.jsonl"))
    show("Intervals that wrongly exclude 0, in %, by the rate of events", 100 * found, 1)
    jobs = [Job(name, 0, "agreement") for name in list(SMALL)[: 2 if setup.quick else None]]
    show("Beside long MCMC", _figures(setup.run(jobs, work, "studies.jsonl")), 2)
    timed = [name for name, fit in fits.items() if "groups" in fit and fit["rows"] > 500]
    jobs = [Job(name, 0, "clmm") for name in timed[: 2 if setup.quick else None]]
    if jobs and shutil.which("Rscript"):
        found = setup.run(jobs, work, "studies.jsonl", workers=1, fresh=True)
        show("Seconds, beside clmm", _figures(found), 2)
    sizes = CROSSED_ROWS[: 1 if setup.quick else None]
    jobs = [Job(str(n), 0, who) for n in sizes for who in ("gpboost", "two labels", "five ranks")]
    found = setup.run(jobs, work, "studies.jsonl", workers=1, fresh=True)
    show(
        "Crossed groups", found.drop(columns=["partition", "status"]).set_index(["set", "model"]), 2
    )


def _figures(results: pd.DataFrame) -> pd.DataFrame:
    return results.drop(columns=[*KEY[1:], "status"]).set_index("set").dropna(axis=1, how="all")


def work(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore", rung.RungWarning)
    rng = np.random.default_rng([job.partition, zlib.crc32(f"{job.model} {job.set}".encode())])
    if job.model in ("coverage", "alarms"):
        return getattr(trials, job.model)(trials.DEPARTURES[job.set], rng)
    if job.model == "errors":
        return _errors(effects.STUDIES[job.set](rng), rng, timed=job.partition < N_TIMED)
    if job.model == "rare events":
        return _false_alarms(job.set, N_A_SIDE)
    if job.model == "agreement":
        return _agreement(job.set, rng)
    if job.model in ("reference", "clmm"):
        beside = _beside_reference if job.model == "reference" else _beside_clmm
        return beside(data, _reference_fits(data)[job.set])
    return _crossed(int(job.set), job.model)


def _errors(study: effects.Sample, rng: np.random.Generator, timed: bool) -> Result:
    """Each true term's estimate over its truth, and whether its 95% interval holds that."""

    def fitted(x: pd.DataFrame) -> tuple[rung.OrdinalRegression, float]:
        start, model = time.process_time(), rung.OrdinalRegression(study.formula, n_jobs=1)
        model.set_params(random_state=rng).fit(x, study.y, sample_weight=study.weight)
        return model, time.process_time() - start

    model, seconds = fitted(study.x)
    table, found = model.summary().set_index("term"), {}
    for role, (term, truth) in zip(("treatment", "other"), study.truth.items(), strict=False):
        found[f"{role}: bias"] = table["estimate"][term] / truth - 1
        found[f"{role}: coverage"] = float(table["low"][term] <= truth <= table["high"][term])
    found["converged"] = float(model.diagnostics_.converged)
    if timed and study.whole is not None:
        found["time over a whole table's"] = seconds / fitted(study.whole)[1]
    return found


def _false_alarms(link: str, n_a_side: int) -> Result:
    """At each of the `RATES` and with no effect, the chance that the interval excludes 0.

    Every table is counted. The arms are alike, and for a given count in one arm the interval
    excludes 0 from some count in the other on, so only that border is fitted.
    """
    excluded, border = np.zeros((n_a_side + 1, n_a_side + 1), bool), 1
    for fewer in range(n_a_side):
        border = max(border - 1, fewer + 1)
        while border <= n_a_side and not effects.excludes_zero((fewer, border), link, n_a_side):
            border += 1
        excluded[fewer, border:] = excluded[border:, fewer] = True
    chances = {rate: stats.binom.pmf(np.arange(n_a_side + 1), n_a_side, rate) for rate in RATES}
    return {f"{rate:.1%}": float(p @ excluded @ p) for rate, p in chances.items()}


def _reference_fits(data: Path) -> dict[str, Any]:
    return json.loads((data / "published/ordinal-reference.json").read_text())["fits"]


def _table_of(data: Path, fit: dict[str, Any]) -> pd.DataFrame:
    table = pd.read_csv(data / fit["table"], dtype={fit["target"]: str})
    table = table.dropna(subset=fit["target"])
    table[fit["target"]] = table[fit["target"]].str.removesuffix(".0")
    if "test" in fit["fixed_effects"]:
        table["test"] = 1 * (table["PROD"] == "Test")
    for name, kind in fit["fixed_effects"].items():
        if kind != "numeric":
            table[name] = pd.Categorical(table[name].astype(str), kind["levels"], ordered=True)
    return table


def _fitted(table: pd.DataFrame, fit: dict[str, Any], seed: int = 0) -> rung.OrdinalRegression:
    model = rung.OrdinalRegression(
        fit["formula"].partition("~")[2],
        nominal=fit.get("nominal_formula"),
        scale=fit.get("scale_formula"),
        link=fit["link"],
        order=fit["order"],
        random_state=seed,
    )
    return model.fit(table, table[fit["target"]], sample_weight=table.get(fit["weights"]))


def _beside_reference(data: Path, fit: dict[str, Any]) -> Result:
    summary = _fitted(_table_of(data, fit), fit).summary()
    as_in_r = summary["term"].str.replace(r"[\[\]]", "", regex=True)
    summary.index = [summary["kind"], as_in_r.str.replace(r"(.*) @ (.*)", r"\2.\1", regex=True)]
    distances, ratios = [], []
    for kind, (values, errors) in _KINDS.items():
        for term, value in fit.get(values, {}).items():
            distances.append(abs(summary["estimate"][kind, term] - value) / fit[errors][term])
            ratios.append(summary["sd"][kind, term] / fit[errors][term])
    spreads = [
        summary["estimate"]["group_sd", name if term == "(Intercept)" else f"{term} | {name}"] / sd
        for name, of_terms in fit.get("random_sd", {}).items()
        for term, sd in of_terms.items()
        if fit["groups"][name] >= 20
    ]
    return {
        "rows": fit["rows"],
        "on the boundary": "Boundary" in fit.get("note", ""),
        "farthest effect, in SEs": max(distances),
        "least SD ratio": min(ratios),
        "greatest SD ratio": max(ratios),
        "farthest group SD ratio": max(spreads, key=lambda r: abs(r - 1), default=float("nan")),
    }


def _beside_clmm(data: Path, fit: dict[str, Any]) -> Result:
    """Neither time has the start of its process, and Rung's kernels are compiled."""
    table, ours, theirs = _table_of(data, fit), [], []
    names = [name for grouping in fit["groups"] for name in grouping.split(":")]
    _fitted(table, fit)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        given = [file.name, fit["formula"], str(fit["quadrature_points"]), fit["target"], *names]
        for seed in range(N_ROUNDS):
            theirs.append(float(subprocess.check_output(["Rscript", "-e", _CLMM, *given])))
            start = time.perf_counter()
            _fitted(table, fit, seed).summary()
            ours.append(time.perf_counter() - start)
    clmm, own = float(np.median(theirs)), float(np.median(ours))
    return {"clmm": clmm, "rung": own, "times faster": clmm / own}


def _agreement(name: str, rng: np.random.Generator) -> Result:
    n_ranks, options = SMALL[name]
    model = rung.OrdinalRegression(**options, random_state=0, n_jobs=1)
    ours, plain = both_samplers(model, *trials.small_study(rng, n_ranks), N_SWEEPS)
    sd = plain.std(axis=(0, 1))
    ratios, error = ours.std(axis=(0, 1)) / sd, plain.mean(axis=1).std(axis=0) / len(plain) ** 0.5
    return {
        "farthest mean, in SDs": float(np.max(np.abs(ours.mean((0, 1)) - plain.mean((0, 1))) / sd)),
        "least SD ratio": float(ratios.min()),
        "greatest SD ratio": float(ratios.max()),
        "the long run's own error, in SDs": float(np.max(error / sd)),
    }


def _crossed(n_rows: int, who: str) -> Result:
    """Both may use every core. GPBoost has its defaults, and gives no standard errors here."""
    x, y = trials.crossed(n_rows)
    y, seconds = y if who == "five ranks" else 1 * (y > 2), []
    ours = rung.OrdinalRegression(". + (1 | rater) + (1 | item)", random_state=0)
    if who == "gpboost":
        import gpboost
    else:
        ours.fit(x[:500], y[:500])  # This compiles.
    for _ in range(N_ROUNDS if n_rows <= CROSSED_ROWS[0] else 1):
        start = time.perf_counter()
        if who == "gpboost":
            peer = gpboost.GPModel(group_data=x[["rater", "item"]], likelihood="bernoulli_logit")
            peer.fit(y=y, X=np.column_stack([np.ones(n_rows), x[list("abcde")]]))
            spreads = np.sqrt(np.ravel(peer.get_cov_pars()))
        else:
            spreads = ours.fit(x, y).summary().set_index("term")["estimate"][["rater", "item"]]
        seconds.append(time.perf_counter() - start)
    rater, item = map(float, spreads)
    return {
        "seconds": float(np.median(seconds)),
        "peak MB": memory.megabytes(),
        "rater SD": rater,
        "item SD": item,
    }
