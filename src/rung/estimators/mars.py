"""Bayesian MARS as estimators."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rung.core.links import LINKS
from rung.errors import RungError
from rung.estimators.base import BayesianClassifier
from rung.fitting import options
from rung.helptext import documented
from rung.models.mars.model import MarsModel
from rung.models.mars.problem import MarsSettings
from rung.models.mars.state import LAPLACE, MAX_DEGREE, NORMAL
from rung.runtime.files import PathLike
from rung.tables.costs import Costs
from rung.tables.labels import Order
from rung.tables.monotone import Monotone


class _MARS(BayesianClassifier):
    max_interaction: int | str
    degrees: Any
    coef_prior: str
    max_terms: int | str
    standardize: bool
    sampler: str
    step_size: float | str
    n_chains: int
    n_warmup: int | str
    n_draws: int | str
    thin: int | str
    effort: float
    max_seconds: float | None
    monotone: Monotone

    def _own_settings(self) -> MarsSettings:
        """From the options that only the subclass has."""
        raise NotImplementedError

    def _model(self) -> MarsModel:
        coef_prior = options.one_of("coef_prior", self.coef_prior, "auto", "laplace", "normal")
        settings = replace(
            self._own_settings(),
            max_interaction=options.whole_or_auto("max_interaction", self.max_interaction, 1, 20),
            degrees=_degrees(self.degrees),
            coef_prior={"laplace": LAPLACE, "normal": NORMAL}.get(coef_prior),
            max_terms=options.whole_or_auto("max_terms", self.max_terms, 1, 100_000),
            standardize=options.one_of("standardize", self.standardize, True, False),
        )
        sampler = options.one_of("sampler", self.sampler, "auto", "crossing", "surrogate", "holmes")
        if sampler == "crossing" and settings.shared_terms:
            raise RungError(
                'sampler="crossing" needs terms of one class each. Leave sampler at "auto", or '
                "leave shared_terms out."
            )
        if self.monotone and (settings.holmes or sampler == "surrogate"):
            option = 'prior="holmes"' if settings.holmes else 'sampler="surrogate"'
            raise RungError(f'{option} cannot keep to monotone. Leave it at "auto".')
        run = replace(
            options.run(self),
            sampler=sampler,
            step_size=options.positive_or_auto("step_size", self.step_size),
            max_seconds=options.seconds(self.max_seconds),
        )
        return MarsModel(run, settings)


def _degrees(degrees: Any) -> tuple[int, ...] | None:
    if options.is_auto(degrees):
        return None
    given = list(degrees) if np.iterable(degrees) else [degrees]
    if not given:
        raise RungError("degrees is empty. Give 0 for steps, 1 for hinges, or several: (0, 1).")
    return tuple(sorted({options.whole("A degree", degree, 0, MAX_DEGREE) for degree in given}))


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class MARSClassifier(_MARS):
    """Bayesian MARS for binary and unordered classes.

    Each class's score is a sum of terms, and each term is a product of steps and hinges in the
    inputs. Reversible-jump MCMC averages over how many terms there are, and which.

    Parameters
    ----------
    $terms
    shared_terms : bool, default=False
        Whether each term has a coefficient in every class, or belongs to one.
    prior : {"auto", "holmes"}, default="auto"
        "holmes" is the model of Holmes's program. It has its own meanings of "auto" above: two
        factors, hinges alone, a Laplace prior and 500 terms.
    $sampling
    $monotone
    $common

    Attributes
    ----------
    $attributes

    References
    ----------
    $mars_references

    Examples
    --------
    $data
    $new
    >>> rung.MARSClassifier(random_state=0).fit(X, y == "high").predict(new).tolist()
    [False, True]
    """

    max_interaction: int | str = "auto"
    degrees: Any = "auto"
    coef_prior: str = "auto"
    shared_terms: bool = False
    max_terms: int | str = "auto"
    standardize: bool = True
    prior: str = "auto"
    sampler: str = "auto"
    step_size: float | str = "auto"
    n_chains: int = 4
    n_warmup: int | str = "auto"
    n_draws: int | str = "auto"
    thin: int | str = "auto"
    effort: float = 1.0
    max_seconds: float | None = None
    checkpoint: PathLike | None = None
    monotone: Monotone = None
    weighting: str = "auto"
    costs: Costs = None
    random_state: options.Seed = None
    n_jobs: int | None = None
    progress: bool | str = "auto"

    @classmethod
    def holmes(cls, **others: Any) -> Self:
        """The model, sampler and run length of Chris Holmes's program `bayes_mars_class`.

        Parameters
        ----------
        **others : dict
            Options of `MARSClassifier` that replace the program's.

        Returns
        -------
        MARSClassifier
            An estimator that is not yet fitted.

        Examples
        --------
        >>> import rung
        >>> rung.MARSClassifier.holmes(random_state=0).n_draws
        200000
        """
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

    def _own_settings(self) -> MarsSettings:
        return MarsSettings(
            holmes=options.one_of("prior", self.prior, "auto", "holmes") == "holmes",
            shared_terms=options.one_of("shared_terms", self.shared_terms, True, False),
        )


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class OrdinalMARS(_MARS):
    """Bayesian MARS for ordered labels: one score, and a cut point between each two levels.

    The score is a sum of terms, and each term is a product of steps and hinges in the inputs.
    Reversible-jump MCMC averages over how many terms there are, and which.

    Parameters
    ----------
    $order
    link : {"logit", "probit"}, default="logit"
        P(y <= r) is the logistic or the normal distribution function of cut_r - score.
    $terms
    $sampling
    $monotone
    $common

    Attributes
    ----------
    $ordinal_attributes

    References
    ----------
    $mars_references

    Examples
    --------
    $data
    $new
    >>> rung.OrdinalMARS(order=order, random_state=0).fit(X, y).predict(new).tolist()
    ['low', 'high']
    """

    order: Order = None
    link: str = "logit"
    max_interaction: int | str = "auto"
    degrees: Any = "auto"
    coef_prior: str = "auto"
    max_terms: int | str = "auto"
    standardize: bool = True
    sampler: str = "auto"
    step_size: float | str = "auto"
    n_chains: int = 4
    n_warmup: int | str = "auto"
    n_draws: int | str = "auto"
    thin: int | str = "auto"
    effort: float = 1.0
    max_seconds: float | None = None
    checkpoint: PathLike | None = None
    monotone: Monotone = None
    weighting: str = "auto"
    costs: Costs = None
    random_state: options.Seed = None
    n_jobs: int | None = None
    progress: bool | str = "auto"

    def _own_settings(self) -> MarsSettings:
        return MarsSettings(LINKS[options.one_of("link", self.link, "logit", "probit")])
