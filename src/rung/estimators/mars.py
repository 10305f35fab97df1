"""Bayesian MARS as estimators."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from rung.core.chains import RunSettings
from rung.core.data import Data
from rung.core.errors import RungError
from rung.core.files import PathLike
from rung.core.posterior import Fit
from rung.estimators import options
from rung.estimators.base import BayesianClassifier
from rung.mars.fit import fit_mars, mars_bytes
from rung.mars.model import ModelSettings
from rung.tables.labels import Labels, Order


class _MARS(BayesianClassifier):
    def _own_settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def _fit(self, rng: np.random.Generator, data: Data, labels: Labels) -> Fit:
        return fit_mars(rng, data, *self._settings())

    def _bytes(self, data: Data, labels: Labels) -> float:
        return mars_bytes(data, *self._settings())

    def _settings(self) -> tuple[ModelSettings, RunSettings]:
        coef_prior = options.one_of("coef_prior", self.coef_prior, "auto", "laplace", "normal")
        model = ModelSettings(
            max_interaction=options.whole_or_auto("max_interaction", self.max_interaction, 1, 20),
            degrees=_degrees(self.degrees),
            laplace=None if coef_prior == "auto" else coef_prior == "laplace",
            max_terms=options.whole_or_auto("max_terms", self.max_terms, 1, 100_000),
            standardize=bool(options.one_of("standardize", self.standardize, True, False)),
            **self._own_settings(),
        )
        seconds = self.max_seconds
        run = replace(
            options.run(self),
            holmes=options.one_of("sampler", self.sampler, "surrogate", "holmes") == "holmes",
            step_size=options.positive_or_auto("step_size", self.step_size),
            max_seconds=None if seconds is None else options.positive("max_seconds", seconds),
        )
        return model, run


def _degrees(degrees: Any) -> tuple[int, ...] | None:
    if options.is_auto(degrees):
        return None
    given = list(degrees) if np.iterable(degrees) else [degrees]
    if not given:
        raise RungError("degrees is empty. Give 0 for steps, 1 for hinges, or several: (0, 1).")
    return tuple(sorted({options.whole("A degree", degree, 0, 5) for degree in given}))


class MARSClassifier(_MARS):
    """Bayesian MARS for binary and unordered classes (Denison, Holmes, Mallick and Smith, 2002).

    Parameters
    ----------
    max_interaction : the most factors in a term; 1 gives an additive model
    degrees : the powers that a term may have; 0 is a step and 1 a hinge; "auto" has
        both, and terms with no knot
    coef_prior : "laplace" or "normal"
    shared_terms : whether each term has a coefficient in every class, or belongs to one
    max_terms : the limit on terms, over all classes
    standardize : whether inputs and terms are centred and scaled
    prior : "auto", or "holmes" for the model of Holmes's program
    sampler : "surrogate", or "holmes", for which a sweep is one step
    step_size : of Holmes's sampler; "auto" tunes it in warm-up to accept a fifth of moves
    n_chains : the number of chains
    n_warmup, n_draws : sweeps per chain; "auto" goes on until the chains agree
    thin : every how many sweeps a draw is kept
    effort : multiplies the limit of work at which an "auto" run gives up
    max_seconds : stops sampling by the clock, so the result depends on the machine's load
    checkpoint : a folder where sampling is saved as it goes, so that a killed fit can resume
    costs, random_state, n_jobs, progress : as for every Rung estimator; see docs/reference.md
    """

    _ordered: ClassVar[bool] = False

    def __init__(
        self,
        *,
        max_interaction: int | str = "auto",
        degrees: Any = "auto",
        coef_prior: str = "auto",
        shared_terms: bool = False,
        max_terms: int | str = "auto",
        standardize: bool = True,
        prior: str = "auto",
        sampler: str = "surrogate",
        step_size: float | str = "auto",
        n_chains: int = 4,
        n_warmup: int | str = "auto",
        n_draws: int | str = "auto",
        thin: int | str = "auto",
        effort: float = 1.0,
        max_seconds: float | None = None,
        checkpoint: PathLike | None = None,
        costs: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.max_interaction = max_interaction
        self.degrees = degrees
        self.coef_prior = coef_prior
        self.shared_terms = shared_terms
        self.max_terms = max_terms
        self.standardize = standardize
        self.prior = prior
        self.sampler = sampler
        self.step_size = step_size
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.thin = thin
        self.effort = effort
        self.max_seconds = max_seconds
        self.checkpoint = checkpoint
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    @classmethod
    def holmes(cls, **others: Any) -> Self:
        """The model, sampler and run length of Holmes's program `bayes_mars_class`."""
        program: dict[str, Any] = {
            "max_interaction": 2,
            "degrees": (1,),
            "coef_prior": "laplace",
            "shared_terms": False,
            "max_terms": 500,
            "prior": "holmes",
            "sampler": "holmes",
            "step_size": 0.1,
            "n_chains": 1,
        }
        if others.get("sampler", "holmes") == "holmes":
            program |= {"n_warmup": 20_000, "n_draws": 200_000}
        return cls(**program | others)

    def _own_settings(self) -> dict[str, Any]:
        shared = options.one_of("shared_terms", self.shared_terms, True, False)
        holmes = options.one_of("prior", self.prior, "auto", "holmes") == "holmes"
        return {"holmes": holmes, "shared_terms": bool(shared)}


class OrdinalMARS(_MARS):
    """Bayesian MARS for ordered labels: one score, and a cut point between each two levels.

    Parameters
    ----------
    order : list of labels from low to high, "sorted", or None for numbers and ordered categoricals
    link : "logit" or "probit"

    The other options are those of `MARSClassifier`.
    """

    def __init__(
        self,
        *,
        order: Order = None,
        link: str = "logit",
        max_interaction: int | str = "auto",
        degrees: Any = "auto",
        coef_prior: str = "auto",
        max_terms: int | str = "auto",
        standardize: bool = True,
        sampler: str = "surrogate",
        step_size: float | str = "auto",
        n_chains: int = 4,
        n_warmup: int | str = "auto",
        n_draws: int | str = "auto",
        thin: int | str = "auto",
        effort: float = 1.0,
        max_seconds: float | None = None,
        checkpoint: PathLike | None = None,
        costs: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.order = order
        self.link = link
        self.max_interaction = max_interaction
        self.degrees = degrees
        self.coef_prior = coef_prior
        self.max_terms = max_terms
        self.standardize = standardize
        self.sampler = sampler
        self.step_size = step_size
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.thin = thin
        self.effort = effort
        self.max_seconds = max_seconds
        self.checkpoint = checkpoint
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _own_settings(self) -> dict[str, Any]:
        return {"link": options.one_of("link", self.link, "logit", "probit")}
