"""python -m benchmarks SUITE DATA"""

import argparse
from pathlib import Path

from benchmarks import (
    accuracy,
    decisions,
    intervals,
    large,
    overheads,
    privacy,
    production,
    protocols,
    scale,
    studies,
    suites,
    timing,
    truth,
)
from benchmarks.setup import Setup

_ALL = (
    timing.timing,
    *suites.ALL,
    *accuracy.ALL,
    truth.truth,
    *intervals.ALL,
    studies.studies,
    protocols.protocols,
    *scale.ALL,
    *overheads.ALL,
    *large.ALL,
    *decisions.ALL,
    privacy.privacy,
    *production.ALL,
)
SUITES = {suite.__name__: suite for suite in _ALL}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="\n".join(f"{name}: {suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("data", type=Path, help="the folder that holds chu/, ordinal/ and nominal/")
    parser.add_argument(
        "--quick", action="store_true", help="the tier that takes under ten minutes"
    )
    parser.add_argument("--workers", type=int, default=2, help="fits at a time, each on one thread")
    parser.add_argument("--cap", type=float, default=600, help="CPU seconds allowed for one fit")
    parser.add_argument("--partitions", type=int, help="how many of a set, or how many seeds")
    parser.add_argument(
        "--store",
        type=Path,
        default=Path("build/benchmarks"),
        help="where results are kept so that a run resumes; empty it after changing a model",
    )
    parser.add_argument("--stored", action="store_true", help="fit nothing; report what is stored")
    given = parser.parse_args()
    if not (given.data / "chu").is_dir():
        parser.error(f"{given.data} has no folder chu/. Give the folder of benchmark data.")
    tier = (given.quick, given.partitions, given.stored)
    SUITES[given.suite](Setup(given.data, given.store, given.workers, given.cap, *tier))
