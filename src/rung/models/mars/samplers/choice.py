"""Which sampler a fit uses."""

from rung.models.mars.problem import Problem
from rung.models.mars.samplers.base import Sampler
from rung.models.mars.samplers.crossing import CrossingSampler
from rung.models.mars.samplers.holmes import HolmesSampler
from rung.models.mars.samplers.surrogate import SurrogateSampler

SAMPLERS: dict[str, type[Sampler]] = {
    kind.name: kind for kind in (CrossingSampler, SurrogateSampler, HolmesSampler)
}
# Paths take more leaps as rows grow in number, while the surrogate comes nearer to the truth.
_MOST_ROWS_FOR_CROSSING = 6000


def choose_sampler(name: str, problem: Problem) -> type[Sampler]:
    if name != "auto":
        return SAMPLERS[name]
    if problem.prior.monotone:  # The surrogate's Gaussian moves would change coefficients' signs.
        return CrossingSampler
    size = max(problem.rows.class_weight.sum(), len(problem.rows.weight))
    shared = problem.n_blocks < problem.n_scores
    # Where a limit leaves only strong terms, none comes near zero.
    limited = 0 < problem.prior.max_terms < (problem.usual_terms + 1) * problem.n_blocks
    suits = size <= _MOST_ROWS_FOR_CROSSING and not shared and not limited
    return CrossingSampler if suits else SurrogateSampler
