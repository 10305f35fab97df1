"""The Metropolis decision, and the *dial* on which a move keeps its step size and its counts."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from rung.runtime.compiled import inner

RANDOM_WALK_TARGET = 0.44
# `gain` is how fast the step adapts, and is 0 after warm-up.
DIAL = np.dtype(
    [("name", "S16"), ("step", "f8"), ("gain", "f8"), ("tried", "i8"), ("accepted", "i8")]
)


def dials(*names: str, step: float = 0.1, gain: float = 1.2) -> np.ndarray:
    """One for each name. Those of one name are reported together."""
    return np.array([(name, step, gain, 0, 0) for name in names], DIAL)


def acceptance_rates(dials: np.ndarray) -> dict[str, float]:
    """Of each kind of move that was tried."""
    used = dials[dials["tried"] > 0]
    by_name = {name.decode(): used[used["name"] == name] for name in used["name"]}
    return {
        name: float(own["accepted"].sum() / own["tried"].sum()) for name, own in by_name.items()
    }


@inner
def passes(rng: Generator, log_ratio: float) -> bool:
    """True with probability min(1, exp(log_ratio)); never for NaN."""
    return log_ratio >= 0 or rng.random() < math.exp(log_ratio)


@inner
def decide(rng: Generator, dial: Any, log_accept: float, target: float) -> bool:
    """Accepts or not. In warm-up, moves the step size towards the `target` acceptance rate."""
    accepted = passes(rng, log_accept)
    chance = math.exp(min(log_accept, 0.0)) if log_accept == log_accept else 0.0
    count(dial, accepted, chance - target)
    return accepted


@inner
def count(dial: Any, accepted: bool, surplus: float) -> None:
    """Counts a try. In warm-up, a `surplus` of acceptance over its target lengthens the step."""
    dial["tried"] += 1
    dial["accepted"] += accepted
    if dial["gain"]:
        change = dial["gain"] * surplus / math.sqrt(dial["tried"] + 1)
        dial["step"] = min(max(dial["step"] * math.exp(change), 1e-6), 10.0)
