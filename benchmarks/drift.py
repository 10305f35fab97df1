"""How often `rung.drift` marks anything, with and without a real change."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import rung
from benchmarks.runner import Job, Result

Labelled = tuple[pd.DataFrame, pd.Series]
# Training rows, and the rows in each group.
WORLDS = {"60 rows": (60, 1), "500 rows": (500, 1), "5,000 rows": (5000, 1), "groups": (500, 10)}
SIZES = (1, 5, 20, 100, 1000)
N_FITS, N_FILES = 50, 8
# The rows on each side, for one change at a time, and the share of N_FITS that a stack gets.
CHANGE_ROWS, STACK_SHARE = (300, 3000), 0.2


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
    return _percentages(marked)


def shops(n_shops: int, rng: np.random.Generator, n_rows: int, changed: bool) -> Labelled:
    """Equally common categories, half of which vanish."""
    codes = rng.integers(n_shops // 2 if changed else n_shops, size=n_rows)
    x = pd.DataFrame({"shop": [f"s{code:03}" for code in codes], "a": rng.normal(size=n_rows)})
    return x, x["a"] + rng.logistic(size=n_rows) > 0


def risks(
    cut: float, shift: float, noise: float, rng: np.random.Generator, n_rows: int, changed: bool
) -> Labelled:
    """Four inputs each move by `shift` standard deviations, too little to be marked alone."""
    x = pd.DataFrame(rng.normal(shift * changed, 1, (n_rows, 4)), columns=list("abcd"))
    return x, x.sum(axis=1) + noise * rng.logistic(size=n_rows) > cut


def wide(rng: np.random.Generator, n_rows: int, changed: bool) -> Labelled:
    """A hundred inputs, of which 20 have 40 categories. Half of one's categories vanish."""
    x = pd.DataFrame(rng.normal(size=(n_rows, 80))).add_prefix("v")
    codes = rng.integers([20 if changed else 40] + [40] * 19, size=(n_rows, 20))
    x = x.join(pd.DataFrame(np.char.add("c", codes.astype(str))).add_prefix("c"))
    return x, x["v0"] + rng.logistic(size=n_rows) > 0


CHANGES: dict[str, Callable[[np.random.Generator, int, bool], Labelled]] = {
    "half of 50 categories": partial(shops, 50),
    "half of 500 categories": partial(shops, 500),
    "100 inputs": wide,
    "rate 15% to 22%": partial(risks, 2.8, 0.19, 1),
    "rate 2% to 4%": partial(risks, 5.6, 0.21, 1),
    "rate 15% to 22%, survey": partial(risks, 2.8, 0.19, 1),
    "rate 5% to 10%, stack": partial(risks, 3.3, 0.19, 0.1),
}


def changes(data: Path, job: Job) -> Result:
    """The % of files marked, with and without one of `CHANGES`."""
    warnings.simplefilter("ignore")
    rng, draw = np.random.default_rng(job.partition), CHANGES[job.set]
    is_stack = "stack" in job.set
    marked: dict[str, list[bool]] = {}

    def weights(n_rows: int) -> np.ndarray | None:
        return 100 * rng.lognormal(size=n_rows) if "survey" in job.set else None

    for n_rows in CHANGE_ROWS * int(np.ceil(N_FITS * (STACK_SHARE if is_stack else 1))):
        kind = partial(rung.StackClassifier, effort=0.01) if is_stack else rung.OrdinalLinear
        model = kind(random_state=0, n_jobs=1).fit(*draw(rng, n_rows, False), weights(n_rows))
        for name in ("fresh", "fresh", "fresh", "fresh", "moved"):
            found = rung.drift(model, draw(rng, n_rows, name == "moved")[0], weights(n_rows))
            marked.setdefault(f"{name} {n_rows}", []).append(found["drifted"].any())
    return _percentages(marked)


def _percentages(marked: dict[str, list[bool]]) -> Result:
    return {name: float(100 * np.mean(each)) for name, each in marked.items()}
