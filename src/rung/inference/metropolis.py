"""The Metropolis-Hastings acceptance step of compiled samplers.

A move works out its proposal and the log of its acceptance ratio, and `accept_and_adapt` does the
rest. Each move has a *tuning* record, which holds its step size and counts its attempts.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from rung.inference.hamiltonian import acceptance_probability, adapted_step
from rung.runtime.compiled import inner

TUNING = np.dtype(
    [
        ("name", "S16"),
        ("step", "f8"),
        ("target", "f8"),  # The acceptance rate at which the step size aims.
        ("gain", "f8"),  # How fast the step size adapts. It is 0 after warm-up.
        ("tried", "i8"),
        ("accepted", "i8"),
    ]
)
_LONGEST_STEP = 10.0

inner(acceptance_probability)
inner(adapted_step)


def new_tuning(
    *names: str, step: float = 0.1, target: float = 0.44, gain: float = 1.2
) -> np.ndarray:
    """A record for each name. The default target is the best for a random walk of one number."""
    return np.array([(name, step, target, gain, 0, 0) for name in names], TUNING)


def acceptance_rates(tuning: np.ndarray) -> dict[str, float]:
    """The share of accepted attempts for each move that was tried. Records of one name add up."""
    used = tuning[tuning["tried"] > 0]
    by_name = {name.decode(): used[used["name"] == name] for name in used["name"]}
    return {
        name: float(own["accepted"].sum() / own["tried"].sum()) for name, own in by_name.items()
    }


@inner
def is_accepted(rng: Generator, log_ratio: float) -> bool:
    """True with probability min(1, exp(log_ratio)), and never for NaN."""
    return log_ratio >= 0 or rng.random() < math.exp(log_ratio)


@inner
def accept_and_adapt(rng: Generator, tuning: Any, log_ratio: float) -> bool:
    """Decides whether a proposal is accepted, and records the attempt."""
    accepted = is_accepted(rng, log_ratio)
    record_attempt(tuning, accepted, acceptance_probability(log_ratio))
    return accepted


@inner
def record_attempt(tuning: Any, accepted: bool, probability: float) -> None:
    """In warm-up, a `probability` of acceptance above the target also lengthens the step."""
    tuning["tried"] += 1
    tuning["accepted"] += accepted
    gain = tuning["gain"]
    if gain:
        surplus = probability - tuning["target"]
        tuning["step"] = adapted_step(tuning["step"], surplus, gain, tuning["tried"], _LONGEST_STEP)
