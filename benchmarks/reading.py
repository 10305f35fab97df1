"""What the reader's care costs: its time beside pandas, and its memory while scoring."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks.runner import Job, Result
from rung.io.conventions import ReadOptions
from rung.io.reader import Reader
from rung.tables.frames import as_table
from rung.tables.schema import Schema, learn_schema

N_ROUNDS = 3
OUTPUTS = (".csv", ".parquet")
STREAMED_ROWS = (250_000, 1_000_000, 4_000_000)


def decimals(rng: np.random.Generator, n_rows: int, place: int) -> np.ndarray:
    return rng.normal(size=n_rows).round(4)


def ratings(rng: np.random.Generator, n_rows: int, place: int) -> np.ndarray:
    return rng.integers(1, 6, n_rows)


def mixed(rng: np.random.Generator, n_rows: int, place: int) -> np.ndarray:
    """In turn: full-length decimals, whole numbers, labels, amounts with gaps, and dates."""
    return (
        lambda: rng.normal(size=n_rows),
        lambda: rng.integers(18, 90, n_rows),
        lambda: rng.choice(["north", "south", "east", "west"], n_rows),
        lambda: np.where(rng.random(n_rows) < 0.1, np.nan, rng.lognormal(8, 1, n_rows).round(2)),
        lambda: np.datetime64("2020-01-01") + rng.integers(0, 2000, n_rows),
    )[place % 5]()


SHAPES = {
    "250 by 2,000 decimals": (250, 2000, decimals),
    "250 by 2,000 ratings": (250, 2000, ratings),
    "250 by 2,000 mixed": (250, 2000, mixed),
    "5,000 by 2,000 decimals": (5000, 2000, decimals),
    "1,000,000 by 10 decimals": (1_000_000, 10, decimals),
    "1,000,000 by 10 ratings": (1_000_000, 10, ratings),
    "1,000,000 by 10 mixed": (1_000_000, 10, mixed),
}


def _table(n_rows: int, n_columns: int, column: Callable[..., np.ndarray]) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame({f"c{place}": column(rng, n_rows, place) for place in range(n_columns)})


def timed(data: Path, job: Job) -> Result:
    """Scoring is all that `rung predict` does before the model: read each chunk, and encode it."""
    warnings.simplefilter("ignore", rung.RungWarning)
    with tempfile.TemporaryDirectory() as folder:
        _table(*SHAPES[job.model]).to_csv(path := Path(folder, "table.csv"), index=False)
        table = as_table(rung.read_table(path))
        schema = learn_schema(table, np.ones(table.n_rows, bool))
        del table
        ways = (pd.read_csv, rung.read_table, lambda path: _for_scoring(path, schema))
        times = [[_seconds(way, path) for way in ways] for _ in range(N_ROUNDS)]
    pandas, read, scoring = np.median(times, axis=0).tolist()
    ratios = {"read_ratio": read / pandas, "scoring_ratio": scoring / pandas}
    return {"pandas_s": pandas, "read_s": read, "scoring_s": scoring} | ratios


def _for_scoring(path: Path, schema: Schema) -> None:
    reader = Reader(path, ReadOptions(), schema=schema)
    for raw in reader.chunks():
        schema.encode(as_table(reader.inputs_of(schema, raw, ())))


def _seconds(way: Callable[[Path], object], path: Path) -> float:
    start = time.process_time()
    way(path)
    return time.process_time() - start


def streamed(data: Path, job: Job) -> Result:
    """The peak resident memory of the command, on `job.model` rows of ten mixed columns."""
    n_rows = int(job.model)
    part = _table(min(n_rows, 50_000), 10, mixed)
    with tempfile.TemporaryDirectory() as folder:
        model, path = Path(folder, "m.rung"), Path(folder, "table.csv")
        labels = np.random.default_rng(1).integers(0, 3, len(part))
        rung.OrdinalLinear(random_state=0).fit(part[:5000], labels[:5000]).save(model)
        header, _, body = part.to_csv(index=False).partition("\n")
        with path.open("w") as file:
            file.writelines([header + "\n", *[body] * (n_rows // len(part))])
        command = ["-m", "rung", "predict", model, path, "--out", Path(folder, f"out{job.set}")]
        # A child's peak starts at its parent's size, so the parent must be a small process.
        peak = subprocess.run(
            [sys.executable, "-c", _PEAK_OF_CHILD, sys.executable, *map(os.fspath, command)],
            capture_output=True,
            check=True,
        )
    return {"mb": int(peak.stdout) / 1024}


_PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
