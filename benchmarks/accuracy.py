"""The defaults against every peer, on every set."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks import datasets, peers, runner, scoring
from benchmarks.setup import Setup, show

PEER_SCORES = Path(__file__).with_name("peer_scores.jsonl").resolve()
PEER_CAP = 600
FIGURES = ["error", "mae", "log_loss", "rps", "seconds"]
_SLOWEST = ("nominal/letter", "nominal/adult", "nominal/satellite")


def accuracy(setup: Setup) -> None:
    """OrdinalStack against the peers, whose stored scores are reused."""
    ordered = _results(
        setup, datasets.names(setup.data, "chu", "ordinal"), "stack", list(peers.ORDERED)
    )
    _report("Ordered labels", ordered, "stack", FIGURES)


def paper(setup: Setup) -> None:
    """OrdinalStack's error on the sets of Paquet, Holden and Naish-Guzman (2005)."""
    results = setup.run(
        setup.jobs([s for s in datasets.PAPER_SETS if s != "chu/diabetes10"], ["stack"], 20)
    )
    by_set = results.groupby("set")
    means = by_set[["error", "mae", "log_loss", "seconds"]].mean()
    means.loc["mean"] = means.mean()
    show("The stack on the paper's sets", means.assign(partitions=by_set.size()))
    by_partition = results.groupby("partition")["error"].mean()
    print(f"\nMean error: {by_partition.mean():.2f}%, standard error {by_partition.sem():.2f}.")


def unordered(setup: Setup) -> None:
    """StackClassifier against the peers, whose stored scores are reused."""
    sets = [s for s in datasets.names(setup.data, "nominal") if not (setup.quick and s in _SLOWEST)]
    results = _results(setup, sets, "unordered-stack", list(peers.UNORDERED))
    _report("Unordered labels", results, "unordered-stack", ["error", "log_loss", "seconds"])


def _results(setup: Setup, sets: list[str], ours: str, others: list[str]) -> pd.DataFrame:
    partitions = setup.partitions or 5
    # EBM takes minutes a fit. It runs on the first partition, and on others where stored.
    jobs = setup.jobs(sets, others, partitions)
    stored = {(r["set"], r["partition"]) for r in runner.read(PEER_SCORES) if r["model"] == "ebm"}
    if setup.partitions is None:
        jobs = [
            j for j in jobs if j.model != "ebm" or not j.partition or (j.set, j.partition) in stored
        ]
    theirs = replace(setup, cap=PEER_CAP).run(jobs, scoring.score_peer, PEER_SCORES)
    return pd.concat([setup.run(setup.jobs(sets, [ours], partitions)), theirs])


def _by_set(results: pd.DataFrame, ours: str, figure: str) -> pd.DataFrame:
    """(set, model) means. A peer that lacks partitions is placed by its paired difference."""
    table = results.pivot_table(figure, ["set", "partition"], "model").dropna(subset=ours)
    if figure == "seconds":
        return table.groupby("set").mean()
    differences = table.sub(table[ours], axis=0).groupby("set").mean()
    return differences.add(table[ours].groupby("set").mean(), axis=0)


def _report(title: str, results: pd.DataFrame, ours: str, figures: list[str]) -> None:
    tables = {figure: _by_set(results, ours, figure) for figure in figures}
    summary = {f"rank: {f}": t.rank(axis=1).mean() for f, t in tables.items() if f != "seconds"}
    summary |= {figure: table.mean() for figure, table in tables.items()}
    summary["fits"] = results.groupby("model").size()
    show(f"{title}: means over sets", pd.DataFrame(summary).sort_values("rank: log_loss"))
    losses = tables["log_loss"]
    others = losses.drop(columns=ours)
    table = pd.DataFrame(
        {
            "role": losses.index.map(datasets.role),
            "partitions": results[results["model"] == ours].groupby("set").size(),
            ours: losses[ours],
            "best peer": others.min(axis=1),
            "which": others.idxmin(axis=1),
        }
    )
    table["ratio"] = table[ours] / table["best peer"]
    gap = table[ours] - table["best peer"]
    table["result"] = "win"
    table.loc[gap >= 0, "result"] = "loss"
    table.loc[(gap > 0.02) & (gap > 0.1 * table["best peer"]), "result"] = "**heavy loss**"
    show(f"{title}: log loss by set", table)
    weights = results.query("model == @ours").set_index("set")["weights"].apply(pd.Series)
    weights = weights.fillna(0).groupby("set").mean()
    show(f"{title}: the members' weights", weights.agg(["mean", "max"]), 2)
    for role, rows in (("all", table), *table.groupby("role")):
        print(f"\nWins on {role} sets: {(rows['result'] == 'win').sum()} of {len(rows)}.")


ALL = (accuracy, paper, unordered)
