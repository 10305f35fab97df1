"""The Metropolis decision, with the bookkeeping that every move shares."""

import math

from numpy.random import Generator

from rung.models.mars.state import Tuning
from rung.runtime.compiled import inner

RANDOM_WALK_TARGET = 0.44


@inner
def passes(rng: Generator, log_ratio: float) -> bool:
    """True with probability min(1, exp(log_ratio)); never for NaN."""
    return log_ratio >= 0 or rng.random() < math.exp(log_ratio)


@inner
def decide(
    rng: Generator, tuning: Tuning, log_accept: float, move: int, index: int, target: float
) -> bool:
    """Accepts or not. In warm-up, moves the step size towards the `target` acceptance rate."""
    accepted = passes(rng, log_accept)
    tuning.outcomes[move, 0] += 1
    tuning.outcomes[move, 1] += accepted
    chance = math.exp(min(log_accept, 0.0)) if log_accept == log_accept else 0.0
    step = tuning.step[move, index] * math.exp(tuning.gain[0] * (chance - target))
    tuning.step[move, index] = min(max(step, 1e-6), 10.0)
    return accepted
