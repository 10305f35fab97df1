"""The suites on what surrounds a fit. They need no data, and their jobs run one at a time."""

from benchmarks.runner import Job
from benchmarks.setup import Setup, show


def startup(setup: Setup) -> None:
    """A cold `rung predict` of a small file, beside importing pandas."""
    from benchmarks import startup

    results = setup.run(startup.JOBS, startup.work, "startup.jsonl", workers=1, fresh=True)
    figures = ["predict_s", "pandas_s", "ratio"]
    show("Median seconds by the clock", results.set_index(["model", "set"])[figures], 2)


def libraries(setup: Setup) -> None:
    """The routines that Rung keeps for itself, beside the usual libraries'."""
    from benchmarks import libraries

    jobs = [Job("generated", 0, routine) for routine in libraries.TIMED]
    results = setup.run(jobs, libraries.work, "libraries.jsonl", workers=1)
    figures = ["ours_s", "theirs_s", "ratio", "difference"]
    show("CPU seconds", results.set_index("model")[figures], 4)


def numba_public(setup: Setup) -> None:
    """What it costs to use only Numba's public interface, as on a version that is not tested."""
    from benchmarks import numba_public

    jobs = [Job("friedman", 0, way) for way in numba_public.WAYS]
    results = setup.run(jobs, numba_public.work, "numba.jsonl", workers=1)
    show("CPU seconds", results.set_index("model")[["compile_s", "fit_s"]], 1)


def reading(setup: Setup) -> None:
    """Reading clean files beside pandas, and the memory of `rung predict` as a file grows."""
    from benchmarks import reading

    jobs = [Job("generated", 0, shape) for shape in reading.SHAPES]
    results = setup.run(jobs, reading.timed, "reading.jsonl", workers=1)
    figures = ["pandas_s", "read_s", "read_ratio", "scoring_s", "scoring_ratio"]
    show("Median CPU seconds", results.set_index("model")[figures], 2)
    sizes = reading.STREAMED_ROWS[: 2 if setup.quick else None]
    jobs = [Job(suffix, 0, str(n)) for suffix in reading.OUTPUTS for n in sizes]
    results = setup.run(jobs, reading.streamed, "streaming.jsonl", workers=1)
    show("Peak MB of rung predict", results.pivot(index="set", columns="model", values="mb"), 0)


ALL = (startup, libraries, numba_public, reading)
