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


def convergence(setup: Setup) -> None:
    """Whether default MARS fits converge, and whether they warn when they do not."""
    jobs = []
    for folder, model in (("nominal", "mars"), ("ordinal", "ordinal-mars")):
        sets = [
            name
            for name in datasets.names(setup.data, folder)
            if datasets.n_rows(setup.data, name) <= 5000
        ]
        jobs += setup.jobs(sets, [model], 1)
    results = setup.run(jobs).set_index("set")
    results = results.assign(
        role=results.index.map(datasets.role), warned=results["converged"].eq(False)
    )
    show("R-hat of test probabilities", results[["role", "rhat", "warned", "seconds"]])
    late = results["rhat"] > 1.05
    print(f"\nAt most 1.05 on {(~late).sum()} of {len(late)} sets.", end=" ")
    print(f"Warned on {results['warned'][late].sum()} of the other {late.sum()}.")


def speed(setup: Setup) -> None:
    """Effective draws per CPU second, against bartz, stochtree and Holmes's sampler."""
    from benchmarks import speed

    results = setup.run(speed.jobs(setup.quick), speed.work, "speed.jsonl", workers=1)
    figures = ["ess_per_s", "rhat", "log_loss", "cpu_s", "compile_s"]
    means = results.groupby(["set", "model"], sort=False)[figures].mean()
    show("Sampling efficiency", means)
    rates = means["ess_per_s"].unstack()
    ratios = rates["rung"] / rates[["bartz", "stochtree"]].max(axis=1)
    ratios["geometric mean"] = np.exp(np.log(ratios).mean())
    holmes = means.loc["friedman"].filter(like="holmes", axis=0).query("rhat <= 1.05")
    ratios["friedman, over Holmes"] = rates.loc["friedman", "rung"] / holmes["ess_per_s"].max()
    show("Rung over the best peer", ratios.rename("ratio").to_frame(), 1)


def mixing(setup: Setup) -> None:
    """Effective draws, R-hat and the gap between seeds of MARS, on easy and hard problems."""
    from benchmarks import mixing

    jobs = mixing.jobs(setup.quick, setup.partitions)
    problems = setup.run(jobs, mixing.work, "mixing.jsonl").groupby("set", sort=False)
    figures = ["ess_per_s", "worst_ess_per_s", "rhat", "converged", "log_loss", "coverage", "cpu_s"]
    show("Means over the seeds", problems[[*figures, "scoring_s", "file_mb"]].mean())
    gaps = problems["proba"].apply(mixing.gaps).unstack()
    show("Gaps between seeds, in points", gaps.join(problems[["said_50", "said_95"]].mean()), 2)


def coverage(setup: Setup) -> None:
    """How often 90% intervals hold the true probability, on generated problems."""
    from benchmarks import coverage

    seeds = range(1 if setup.quick else setup.partitions or 5)
    jobs = [Job(p, seed, m) for seed in seeds for p in coverage.PROBLEMS for m in coverage.KINDS]
    results = setup.run(jobs, coverage.work, "coverage.jsonl")
    show("Coverage, %", results.pivot_table("coverage", "model", "set"))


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


ALL = (core, convergence, speed, mixing, coverage, table1, rivals)
