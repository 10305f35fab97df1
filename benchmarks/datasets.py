"""The benchmark tables and their partitions, read from a data folder."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from simulations.truths import friedman_score

PAPER_FAMILIES = ("diabetes", "pyrimidines", "triazines", "wisconsin", "stocks", "abalone")
PAPER_SETS = [f"chu/{family}{ranks}" for ranks in (5, 10) for family in PAPER_FAMILIES]

# Defaults are chosen on these families and on generated data. The others serve final runs only.
TUNING_FAMILIES = frozenset(
    {"pyrimidines", "wisconsin", "stocks", "machine", "autompg"}
    | {"car", "LEV", "ESL", "toy", "tae", "pasture", "eucalyptus", "balance-scale"}
    | {"squash-unstored", "winequality-red"}
    | {"synth", "pima", "glass", "ionosphere", "spambase", "vowel", "vehicle"}
)


@dataclass(frozen=True)
class Split:
    """One partition. Labels are codes from 0, in rank order where there is one."""

    x_train: pd.DataFrame
    y_train: np.ndarray
    x_test: pd.DataFrame
    y_test: np.ndarray
    n_classes: int


def names(data: Path, *folders: str) -> list[str]:
    """The sets in `folders`, such as "chu/stocks5", smallest first."""
    files = [file for folder in folders for file in (data / folder).glob("*.csv")]
    if not files:
        raise SystemExit(f"No data sets in {data}: it should hold {', '.join(folders)}.")
    files.sort(key=lambda file: file.stat().st_size)
    return [f"{file.parent.name}/{file.stem}" for file in files]


def n_rows(data: Path, name: str) -> int:
    return len((data / f"{name}.csv").read_text().splitlines()) - 1


def role(name: str) -> str:
    """Whether a set was used to choose defaults."""
    return "tuning" if name.split("/")[1].rstrip("0123456789") in TUNING_FAMILIES else "final"


def partitions(data: Path, name: str) -> list[list[int]]:
    """The training rows of each partition."""
    return json.loads((data / f"{name}.splits.json").read_text())["train"]


def load(data: Path, name: str, partition: int) -> Split:
    table = pd.read_csv(data / f"{name}.csv")
    labels, y = np.unique(table.pop("y"), return_inverse=True)
    train = np.zeros(len(table), dtype=bool)
    train[partitions(data, name)[partition]] = True
    return Split(table[train], y[train], table[~train], y[~train], len(labels))


def friedman(
    n_train: int = 1000, n_test: int = 2000, n_inputs: int = 10, n_classes: int = 2, seed: int = 0
) -> Split:
    """Friedman's function plus standard normal noise, cut into classes."""
    rng = np.random.default_rng(seed)
    x = rng.random((n_train + n_test, n_inputs))
    cuts = np.linspace(-2.5, 2.5, n_classes + 1)[1:-1]
    y = np.searchsorted(cuts, friedman_score(x) + rng.standard_normal(len(x)))
    frame = pd.DataFrame(x, columns=[f"x{i + 1}" for i in range(n_inputs)], copy=False)
    return Split(frame[:n_train], y[:n_train], frame[n_train:], y[n_train:], n_classes)
