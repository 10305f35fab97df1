"""Checks of estimator options. Each returns the value in the form that the models take."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Protocol, TypeVar, cast, get_args

import numpy as np

from rung.errors import RungError, listed
from rung.inference.chains import RunSettings
from rung.models.regression.posterior import StatedPrior
from rung.runtime.parallel import configured_jobs
from rung.tables.weights import Weighting

Choice = TypeVar("Choice", str, bool)
Seed = int | np.random.Generator | np.random.RandomState | None


class ChainOptions(Protocol):
    """The options that every estimator with chains has."""

    n_chains: int
    n_warmup: int | str
    n_draws: int | str
    thin: int | str
    effort: float


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def one_of(name: str, value: Any, *allowed: Choice) -> Choice:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in allowed:
        raise RungError(f"{name} cannot be {value!r}. Choose from {listed(allowed)}.")
    return allowed[allowed.index(value)]


def whole(name: str, value: Any, low: int, high: int = 10**9) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise RungError(f"{name} cannot be {value!r}. Give a whole number from {low} to {high:,}.")
    return int(value)


def whole_or_auto(name: str, value: Any, low: int, high: int = 10**9) -> int | None:
    return None if is_auto(value) else whole(name, value, low, high)


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise RungError(f"{name} cannot be {value!r}. Give a finite number above 0.")
    return float(value)


def finite_or_none(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and np.isfinite(float(value))):
        raise RungError(f"{name} cannot be {value!r}. Give a finite number.")
    return None if value is None else float(value)


def positive_or_auto(name: str, value: Any) -> float | None:
    return None if is_auto(value) else positive(name, value)


def seconds(value: Any) -> float | None:
    return None if value is None else positive("max_seconds", value)


def share(name: str, value: Any) -> float:
    if positive(name, value) >= 1:
        raise RungError(f"{name} cannot be {value!r}. Give a share below 1, such as 0.9.")
    return float(value)


def weighting(value: Any) -> Weighting:
    return cast(Weighting, one_of("weighting", value, *get_args(Weighting)))


def jobs(value: Any) -> int | None:
    if value is not None and (not isinstance(value, Integral) or value == 0):
        raise RungError(
            f"n_jobs cannot be {value!r}. Give a number of threads, or None for all cores."
        )
    return configured_jobs(None if value is None else int(value))


def progress(value: Any) -> bool | str:
    if is_auto(value) or isinstance(value, bool | np.bool_):
        return value
    raise RungError(f"progress cannot be {value!r}. Choose from 'auto', True, False.")


def run(sampler: ChainOptions) -> RunSettings:
    return RunSettings(
        n_chains=whole("n_chains", sampler.n_chains, 1, 256),
        n_warmup=whole_or_auto("n_warmup", sampler.n_warmup, 0),
        n_draws=whole_or_auto("n_draws", sampler.n_draws, 1),
        thin=whole_or_auto("thin", sampler.thin, 1),
        effort=positive("effort", sampler.effort),
    )


def priors(value: Any) -> tuple[StatedPrior, ...]:
    if not isinstance(value, Mapping | None):
        raise RungError(
            f'priors cannot be {value!r}. Give a dict, as in {{"arm[drug]": (0, 0.35)}}.'
        )
    found = []
    for term, given in (value or {}).items():
        pair = list(given) if isinstance(given, list | tuple | np.ndarray) else []
        are_numbers = len(pair) == 2 and all(isinstance(each, Real) for each in pair)
        if not (are_numbers and np.isfinite(pair).all() and 1e-100 < pair[1] < 1e100):
            raise RungError(
                f"The prior of {term!r} cannot be {given!r}. Give its mean and an SD above 0, as "
                "in (0, 0.35)."
            )
        found.append(StatedPrior(str(term), float(pair[0]), float(pair[1])))
    return tuple(found)


def generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1, size=4))
    if isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state.integers(2**31, size=4))
    seed = None if random_state is None else whole("random_state", random_state, 0, 2**128)
    return np.random.default_rng(seed)
