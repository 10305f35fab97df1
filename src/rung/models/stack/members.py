"""The members of the default stack."""

import numpy as np

from rung.core.data import Data
from rung.core.links import LOGIT
from rung.core.model import Model
from rung.models.gp.inference import laplace, propagate
from rung.models.gp.model import GPModel
from rung.models.linear.model import LinearModel
from rung.models.mars.model import MarsModel
from rung.models.mars.problem import MarsSettings
from rung.models.mars.state import LAPLACE
from rung.models.stack.neighbours import NeighbourModel
from rung.models.tree.laplace_gates import RadialGate
from rung.models.tree.model import TreeModel
from rung.models.tree.rich_gates import MarsGate
from rung.runtime.chains import RunSettings

# With fewer cases than this for each level, a tree's deep gates score better than they predict.
_CASES_PER_LEVEL_FOR_GATES = 25
_MOST_ROWS = {
    "rules": 150,
    "ep": 400,
    "exact gp": 700,
    "neighbours": 3000,
    "gp": 100_000,
    "hme-mars": 100_000,
}
_RULES = MarsSettings(LOGIT, degrees=(0,), max_terms=8, max_interaction=2, law=LAPLACE, plain=True)


def default_members(data: Data) -> dict[str, Model]:
    """Those that suit the table's size. The slowest come first, so that threads finish together."""
    fits = {name: len(data.y) <= most for name, most in _MOST_ROWS.items()}
    gates = data.weight.sum() >= _CASES_PER_LEVEL_FOR_GATES * data.n_classes
    # A mixture needs less of each sampler than a sampler alone does.
    effort = float(np.clip(len(data.y) / 2e4, 0.2, 1))
    members: dict[str, Model] = {"mars": MarsModel(RunSettings(effort=effort), MarsSettings(LOGIT))}
    if gates and fits["hme-mars"] and data.n_classes > 2:
        members["hme-mars"] = TreeModel(RunSettings(effort=effort / 4), MarsGate())
    if fits["gp"]:
        inference = propagate if fits["ep"] else laplace
        members["gp"] = GPModel(inference, n_inducing=None if fits["exact gp"] else 300)
    if fits["rules"]:
        # So few rows make no term strong, and a second sampler would have to be compiled.
        members["rules"] = MarsModel(RunSettings("crossing", effort=0.2), _RULES)
    if gates:
        members["hme-rbf"] = TreeModel(RunSettings(), RadialGate())
    members["linear"] = LinearModel()
    if fits["neighbours"]:
        members["neighbours"] = NeighbourModel()
    return members
