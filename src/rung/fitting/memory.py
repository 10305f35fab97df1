"""Refusing, before it starts, a fit that memory cannot hold."""

from rung.core.data import Data
from rung.core.links import LOGIT
from rung.core.model import Model
from rung.errors import RungError
from rung.inference.chains import RunSettings
from rung.models.linear.model import LinearModel
from rung.models.linear.multinomial import MultinomialModel
from rung.models.mars.model import MarsModel
from rung.models.mars.problem import MarsSettings
from rung.models.tree.gates import LinearGate
from rung.models.tree.model import TreeModel
from rung.runtime import memory

# The models to suggest, the more accurate first.
_ORDERED: dict[str, Model] = {
    "OrdinalMARS (--model mars)": MarsModel(RunSettings(), MarsSettings(LOGIT)),
    "OrdinalHME (--model hme)": TreeModel(RunSettings(), LinearGate()),
    "OrdinalLinear (--model linear)": LinearModel(),
}
_UNORDERED: dict[str, Model] = {
    "MARSClassifier(n_chains=1, shared_terms=True)": MarsModel(
        RunSettings(n_chains=1), MarsSettings(shared_terms=True)
    ),
    "LinearClassifier (--model linear)": MultinomialModel(),
}


def check_memory(name: str, model: Model, data: Data, ordered: bool, at_once: int = 1) -> None:
    """`at_once` is the number of folds that are fitted side by side."""
    needed = at_once * model.memory(data)
    if memory.lacks(needed):
        what = name + (f", on {at_once} folds at once," if at_once > 1 else "")
        shortage = memory.shortage(f"{what} on {len(data.y):,} distinct rows", needed)
        raise RungError(f"{shortage} {_cure(model, data, ordered, at_once)}")


def _cure(model: Model, data: Data, ordered: bool, at_once: int) -> str:
    if at_once > 1 and not memory.lacks(model.memory(data)):
        return "Pass n_jobs=1, to fit one fold at a time."
    thinned = {'The same with thin="auto"': model.keeping_fewer_draws()}
    for name, other in (thinned | (_ORDERED if ordered else _UNORDERED)).items():
        if not memory.lacks(n_bytes := at_once * other.memory(data)):
            return f"{name} would fit, in about {memory.size(n_bytes)}."
    if ordered:
        return "Give fewer rows or columns, or give OrdinalLinear or OrdinalHME a Dask DataFrame."
    return "Give fewer rows, or merge rare classes."
