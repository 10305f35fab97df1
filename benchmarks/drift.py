"""How often `rung.drift` marks anything, with and without a real change."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks.runner import Job, Result

# Training rows, and the rows in each group.
WORLDS = {"60 rows": (60, 1), "500 rows": (500, 1), "5,000 rows": (5000, 1), "groups": (500, 10)}
SIZES = (1, 5, 20, 100, 1000)
N_FITS, N_FILES = 50, 8


def table(rng: np.random.Generator, n_rows: int, group_size: int) -> pd.DataFrame:
    """Ten inputs of awkward kinds. The rows of a group share most of them."""
    n = -(-n_rows // group_size)
    columns = {
        "normal": rng.normal(size=n),
        "skewed": rng.lognormal(0, 2, n),
        "zeros": rng.exponential(size=n) * (rng.random(n) < 0.3),
        "count": rng.poisson(2, n),
        "rare": rng.random(n) < 0.03,
        "gaps": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
        "few": rng.choice(list("abcd"), n, p=[0.6, 0.3, 0.08, 0.02]),
        "many": rng.integers(80, size=n).astype(str),
        "tail": np.char.add("c", np.minimum(rng.zipf(1.5, n), 10**6).astype(str)),
    }
    rows = pd.DataFrame(columns).iloc[np.arange(n_rows) // group_size].reset_index(drop=True)
    return rows.assign(own=rng.normal(size=n_rows))


def work(data: Path, job: Job) -> Result:
    """The % of files marked. The change moves one input by half a standard deviation."""
    warnings.simplefilter("ignore")
    rng, (n_rows, group_size) = np.random.default_rng(job.partition), WORLDS[job.set]
    marked: dict[str, list[bool]] = {}
    for _ in range(N_FITS):
        x = table(rng, n_rows, group_size)
        y = np.digitize(x["normal"] + x["own"] + rng.logistic(size=n_rows), [-1, 1])
        groups = np.arange(n_rows) // group_size
        model = rung.OrdinalLinear(n_jobs=1).fit(x, y, groups=groups)
        for size in np.repeat(SIZES, N_FILES):
            new = table(rng, size, group_size)
            marked.setdefault(f"fresh {size}", []).append(rung.drift(model, new)["drifted"].any())
        for size in SIZES[-2:]:
            new = table(rng, size, group_size).eval("normal = normal + 0.5")
            marked.setdefault(f"moved {size}", []).append(rung.drift(model, new)["drifted"].any())
    return {name: float(100 * np.mean(each)) for name, each in marked.items()}
