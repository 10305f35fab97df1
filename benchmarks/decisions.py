"""The suites for monotone effects, reasons, prediction sets and drift."""

from benchmarks import datasets
from benchmarks.runner import Job
from benchmarks.setup import Setup, show


def monotone(setup: Setup) -> None:
    """Monotone fits beside unconstrained ones and constrained LightGBM."""
    from benchmarks import monotone

    seeds = range(1 if setup.quick else setup.partitions or 2)
    jobs = monotone.jobs(seeds, monotone.SIZES[: 2 if setup.quick else None])
    results = setup.run(jobs, monotone.work, "monotone.jsonl")
    results[["truth", "labels", "rows"]] = results["set"].str.split("/", expand=True)
    peer = results.query("model == 'lightgbm'").set_index(["set", "partition"])["monotone"]
    ours = results.query("model != 'lightgbm'").join(peer.rename("lightgbm"), on=peer.index.names)
    ours["times"] = ours["monotone_s"] / ours["free_s"]
    for part in ("rows", "truth"):
        groups = ours.groupby(["model", part], sort=False)
        means = groups[["free", "monotone", "lightgbm", "times", "monotone_converged"]].mean()
        show(f"Log loss by {part}", means.assign(most_times=groups["times"].max()).sort_index(), 4)


def reasons(setup: Setup) -> None:
    """The time and memory of reasons, beside shap's permutation explainer at equal error."""
    from benchmarks import reasons

    jobs = [Job("friedman", seed, "stack") for seed in range(setup.partitions or 1)]
    results = setup.run(jobs, reasons.work, "reasons.jsonl")
    show("Reasons", results.drop(columns=["set", "model", "status"]).set_index("partition"), 4)
    jobs = [Job("arrears", 0, name) for name in reasons.CLASSIFIERS]
    results = setup.run(jobs, reasons.signs, "reasons-signs.jsonl")
    show("Rows whose arrears count against them, %", results.set_index("model")[["adverse"]], 0)


def sets(setup: Setup) -> None:
    """The coverage and size of 90% sets, beside MAPIE's around tuned LightGBM."""
    from benchmarks import sets

    most = 2000 if setup.quick else float("inf")
    names = datasets.names(setup.data, "chu", "ordinal", "nominal")
    names = [n for n in names if sets.FEWEST_ROWS <= datasets.n_rows(setup.data, n) <= most]
    results = [
        setup.run(setup.jobs(names, [name], setup.partitions or 1), sets.work, f"sets-{name}.jsonl")
        for name in ("rung", sets.PEER)
    ]
    figures = ["coverage", "size", "size_if_never_empty"]
    ours, peer = (each.groupby("set", sort=False)[figures].mean() for each in results)
    table = ours[figures[:2]].join(peer.add_prefix("mapie_"), how="inner")
    table.loc["mean"] = table.mean()
    show("90% sets", table, 2)


def drift(setup: Setup) -> None:
    """How often drift is reported, of fresh samples and of changed ones."""
    from benchmarks import drift

    results = setup.run([Job(w, 0, "linear") for w in drift.WORLDS], drift.work, "drift.jsonl")
    show("Files marked, %", results.set_index("set").filter(regex="fresh|moved"), 1)
    jobs = [Job(change, 0, "linear") for change in drift.CHANGES]
    results = setup.run(jobs, drift.changes, "drift-changes.jsonl")
    show("Files marked, by change, %", results.set_index("set").filter(regex="fresh|moved"), 1)


ALL = (monotone, reasons, sets, drift)
