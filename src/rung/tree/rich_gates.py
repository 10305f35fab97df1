"""Gates that are too dear to fit for every tree: sampled ones, Gaussian processes and MARS."""

from dataclasses import dataclass, replace

import numpy as np

from rung.core.chains import RunSettings
from rung.core.data import Data
from rung.core.posterior import Fit, Posterior, spread_draws
from rung.gp.fit import GPSettings, fit_gp
from rung.mars.fit import fit_mars
from rung.mars.model import ModelSettings
from rung.tree.shapes import Node

_SPECK = 1e-9


@dataclass(frozen=True)
class RawInputs:
    """The basis of gates that make their own features."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x


@dataclass(frozen=True)
class ModelGate:
    """Any binary posterior. The tree's draws are spread evenly over each of the gate's chains."""

    model: Posterior
    n_tree_draws: int

    def right(self, phi: np.ndarray) -> np.ndarray:
        return self.model.proba(phi)[:, 1]

    def right_draws(self, phi: np.ndarray, which: np.ndarray) -> np.ndarray:
        return spread_draws(self.model, phi, which, self.n_tree_draws)[..., 1]


def fit_model_gate(
    kind: str, data: Data, run: RunSettings, task: tuple[Node, np.random.Generator]
) -> Fit:
    (low, split, high), rng = task
    rows = slice(data.class_start[low], data.class_start[high])
    sides = (data.y[rows] >= split).astype(int)
    binary = replace(data, x=data.x[rows], y=sides, weight=data.weight[rows], n_classes=2)
    if not len(sides):  # One row of no real weight leaves the gate at its prior.
        binary = replace(binary, x=data.x[:1], y=np.zeros(1, int), weight=np.array([_SPECK]))
    if kind == "gp":
        return fit_gp(rng, binary, GPSettings())
    return fit_mars(rng, binary, ModelSettings(), run)
