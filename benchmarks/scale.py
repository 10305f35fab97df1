"""The suites on large tables. Each job has a process of its own, so that memory is its own."""

from benchmarks.setup import Setup, show


def growth(setup: Setup) -> None:
    """Time and memory of every model, by rows, inputs and classes."""
    from benchmarks import growth

    results = setup.run(growth.jobs(setup.quick), growth.work, "growth.jsonl", fresh=True)
    cell = "{0[seconds]:.1f} s, {0[mb]:.0f} ({0[expected_mb]:.0f}) MB".format
    results = results.assign(cell=results.apply(cell, axis=1))
    for title, figure in (
        ("CPU time, and memory used (expected)", "cell"),
        ("Log loss", "log_loss"),
    ):
        table = results.pivot(index="model", columns="set", values=figure)
        show(title, table.loc[results["model"].unique(), results["set"].unique()])


def million(setup: Setup) -> None:
    """A million rows beside LightGBM, and Adult beside bartz."""
    from benchmarks import million

    alone = {"workers": 1, "fresh": True}
    results = setup.run(million.jobs(setup.quick), million.work, "million.jsonl", **alone)
    figures = ["seconds", "peak_mb", "log_loss", "converged", "scoring_s", "scoring_mb"]
    show("Side by side", results.set_index(["set", "model"])[figures], 4)
    results = setup.run(
        million.sweep_jobs(setup.quick), million.sweep_work, "sweeps.jsonl", **alone
    )
    show("Time per sweep and term", results.groupby(["model", "set"])[["terms", "ms"]].median())


def out_of_memory(setup: Setup) -> None:
    """Dask fits of twice the workers' memory, and `rung predict` on a large file."""
    from benchmarks import out_of_memory as suite

    results = setup.run(suite.jobs(setup.quick), suite.work, "beyond.jsonl", workers=1, fresh=True)
    figures = ["data_mb", "seconds", "peak_mb", "restarts", "difference"]
    show("Beyond memory", results.set_index(["model", "rows"])[figures], 0)


ALL = (growth, million, out_of_memory)
