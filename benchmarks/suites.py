"""Each suite lists its jobs, and prints its results as Markdown."""

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.runner import Job, limit_to_one_thread
from benchmarks.setup import Setup, show

# The paper's columns, and the models that stand for them.
TABLE_COLUMNS = {
    "svm": "svm",
    "gp_map": "gp-laplace",
    "gp_ep": "gp-ep",
    "hme_linear": "paquet-linear",
    "hme_rbf": "paquet-rbf",
}
ADDED = ["hme-linear", "hme-rbf"]
# These take longer, so by default they run on two partitions.
SLOW = ["hme-gp", "hme-linear-mcmc", "hme-mars", "ordinal-mars"]


def core(setup: Setup) -> None:
    """The two core methods against their published forms."""
    models = ["paquet-linear", "hme-linear", "paquet-rbf", "hme-rbf"]
    results = setup.run(setup.jobs(datasets.PAPER_SETS, models, 20))
    means = results.groupby("model")[["error", "log_loss", "seconds"]].mean()
    show("The paper's 12 sets", means.loc[models])
    jobs = [Job("nominal/synth", 0, "bayes_mars_class"), Job("nominal/synth", 0, "mars")]
    results = setup.run([*jobs, Job("nominal/vowel", 0, "mars")])
    show("Bayesian MARS", results.set_index(["set", "model"])[["error", "log_loss"]])


def speed(setup: Setup) -> None:
    """Effective draws per CPU second, against bartz, stochtree and Holmes's sampler."""
    from benchmarks import speed

    results = setup.run(speed.jobs(setup.quick), speed.work, "speed.jsonl", workers=1, fresh=True)
    figures = ["ess_per_s", "rhat", "log_loss", "cpu_s", "compile_s"]
    means = results.groupby(["set", "model"], sort=False)[figures].mean()
    show("Sampling efficiency", means)
    rates = results.pivot_table("ess_per_s", ["set", "partition"], "model")
    by_seed = np.log(rates["rung"] / rates["bartz"]).dropna().groupby("set", sort=False)
    ratios = np.exp(by_seed.agg(["mean", "min", "max"]))
    ratios.loc["geometric mean", "mean"] = np.exp(by_seed.mean().mean())
    holmes = means.loc["friedman"].filter(like="holmes", axis=0).query("rhat <= 1.05")
    ours = means["ess_per_s"]["friedman", "rung"]
    ratios.loc["friedman, over Holmes", "mean"] = ours / holmes["ess_per_s"].max()
    show("Rung over bartz, by seed", ratios, 1)


def table1(setup: Setup) -> None:
    """Table 1 of Paquet, Holden and Naish-Guzman (2005), and the models that we add to it."""
    published = pd.read_csv(setup.data / "published/table1.csv")
    published = published.pivot(index="set", columns="method", values="error_percent")
    jobs = setup.jobs(datasets.PAPER_SETS, [*TABLE_COLUMNS.values(), *ADDED], 20)
    results = setup.run(jobs + setup.jobs(datasets.PAPER_SETS, SLOW, setup.partitions or 2))
    results["set"] = results["set"].str.removeprefix("chu/")
    sets = [name.removeprefix("chu/") for name in datasets.PAPER_SETS]
    errors = results.pivot_table("error", "set", "model").reindex(sets)
    for table in (published, errors):
        table.loc["mean"] = table.loc[sets].mean(skipna=False)
        table.loc["mean without diabetes10"] = table.loc[sets].drop("diabetes10").mean(skipna=False)
    beside = {
        ours: [
            f"{errors.loc[row, ours]:.1f} ({published.loc[row, theirs]:.1f})"
            for row in errors.index
        ]
        for theirs, ours in TABLE_COLUMNS.items()
    }
    show("Test error in %, with the published figure", pd.DataFrame(beside, errors.index))
    show("Test error in % of the added models", errors[ADDED], 1)
    results = results.query("set != 'diabetes10'")
    shared = results["partition"].isin(results.loc[results["model"].isin(SLOW), "partition"])
    parts = {
        "all partitions": ~results["model"].isin(SLOW),
        "the slower models' partitions": shared,
    }
    for title, rows in parts.items():
        means = results[rows].groupby("model")[["error", "mae", "log_loss", "seconds"]].mean()
        show(f"Means without diabetes10, on {title}", means.sort_values("error"))


def rivals(setup: Setup) -> None:
    """The speed of the GP, SVM, linear gates and stack beside other libraries'."""
    from benchmarks import rivals

    limit_to_one_thread()
    results = setup.run(rivals.JOBS, rivals.work, "rivals.jsonl", workers=1, fresh=True)
    show(
        "Side by side",
        results.set_index(["set", "model"])[["seconds", "log_loss", "error", "peak_mb"]],
    )


ALL = (core, speed, table1, rivals)
