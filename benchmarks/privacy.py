"""The size of default model files, and what a file can tell of a later table."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

import rung
from benchmarks import contestants, datasets
from benchmarks.runner import Job, Result
from benchmarks.setup import Setup, show
from rung.core.data import Data
from rung.tables.origin import Fingerprint, Overlap, RowHashes

STACKS = ("stack", "unordered-stack")
KERNELS = ("gp-laplace", "svm", "hme-gp", "hme-rbf", "paquet-rbf")
# Each table's training rows and new rows, for a model of 2,000.
TABLES = ((0, 30), (0, 1000), (1, 0), (30, 0), (100, 0), (300, 0), (100, 900), (500, 500))
N_TRIALS = 1000


def privacy(setup: Setup) -> None:
    """File sizes, how often a kernel can be saved without rows, and the fingerprint's errors."""
    classes = (5,) if setup.quick else (2, 5, 10)
    tables = [f"{truth}/{n}" for truth in ("friedman", "bumps") for n in classes]
    results = setup.run([Job(t, 0, m) for t in tables for m in STACKS], size, "sizes.jsonl")
    show("MB for 2,000 rows by 20 inputs", results.pivot_table("mb", "set", "model"), 2)
    sets = datasets.names(setup.data, "chu", "ordinal")
    sets = [name for name in sets if not setup.quick or datasets.n_rows(setup.data, name) < 600]
    results = setup.run(setup.jobs(sets, KERNELS, 1), saving, "saving.jsonl")
    show("Sets saved without rows", results.groupby("model")["saved"].agg(["sum", "size"]), 0)
    jobs = [Job(f"{old} old, {new} new", 0, "fingerprint") for old, new in TABLES]
    results = setup.run(jobs, recognition, "recognition.jsonl").set_index("set")
    show("What the report says, %", results[["holds", "cannot_tell", "new", "understated"]], 1)


def size(data: Path, job: Job) -> Result:
    """On "bumps", the kernels and trees get weight too."""
    truth, n_classes = job.set.split("/")
    split = datasets.friedman(2000, 0, 20, int(n_classes))
    x, y = split.x_train, split.y_train
    if truth == "bumps":
        rng = np.random.default_rng(0)
        bump = rng.integers(150, size=len(y))
        x, y = x / 2 + rng.random((150, 20))[bump], np.where(rng.random(len(y)) < 0.5, y, y[bump])
    return _saved(contestants.build(job.model, split.n_classes, 0), x, y)


def saving(data: Path, job: Job) -> Result:
    split = datasets.load(data, job.set, job.partition)
    return _saved(contestants.build(job.model, split.n_classes, 0), split.x_train, split.y_train)


def _saved(model: rung.OrdinalStack, x: object, y: np.ndarray) -> Result:
    warnings.simplefilter("ignore")
    model.fit(x, y)
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save(path := Path(folder, "m.rung"))
        except rung.RungError:
            return {"saved": 0}
        return {"saved": 1, "mb": path.stat().st_size / 1e6}


def recognition(data: Path, job: Job) -> Result:
    """A table is `understated` if it has more training rows than the report says it could."""
    n_old, n_new = (int(part.split()[0]) for part in job.set.split(", "))
    rng, found = np.random.default_rng(0), []
    for _ in range(N_TRIALS):
        n = 2000 + n_new
        rows = Data(rng.random((n, 2)), np.zeros(n, int), np.ones(n), np.zeros(2, int), 2)
        overlap = Overlap(Fingerprint.of(RowHashes.of(rows.take(slice(2000)))), None, 0, 2000)
        overlap.add(rows.take(slice(2000 - n_old, None)))
        found.append(overlap.recognition())
    holds, unnoticed = np.array(found).T
    missed = holds == 0
    shares = {
        "holds": holds,
        "cannot_tell": missed & (unnoticed >= 1),
        "new": missed & (unnoticed < 1),
        "understated": missed & (unnoticed < n_old / (n_old + n_new)),
    }
    return {name: float(100 * each.mean()) for name, each in shares.items()}
