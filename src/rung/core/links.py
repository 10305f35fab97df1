"""The distributions F of the cumulative model, P(y <= r) = F(cut_r - score)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, log_expit, log_ndtr, logit, ndtr, ndtri

# Kernels cannot take a `Link`, so they take its `code`. Model files store these numbers, and MARS
# uses 0 for unordered classes, which have no link.
LOGIT_CODE = 1
PROBIT_CODE = 2
CLOGLOG_CODE = 3

_LOG_ROOT_2PI = np.log(2 * np.pi) / 2
_MOST_EXPONENT = 300.0
NODES, MASSES = hermegauss(21)
MASSES /= MASSES.sum()


@dataclass(frozen=True)
class Link(ABC):
    """A distribution function, with the derivatives that Newton's method needs."""

    name: ClassVar[str]
    code: ClassVar[int]
    # That of the distribution, which is the noise added to the score.
    variance: ClassVar[float]
    # Whether exp(slope) is an odds ratio.
    on_log_odds: ClassVar[bool] = False

    @abstractmethod
    def cdf(self, z: np.ndarray) -> np.ndarray:
        """F(z)."""

    @abstractmethod
    def quantile(self, p: np.ndarray) -> np.ndarray:
        """The inverse of `cdf`."""

    @abstractmethod
    def log_density(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log F'(z), and its slope in z."""

    @abstractmethod
    def log_tails(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logs of two tail areas, the larger first, which differ by F(upper) - F(lower).

        They are on the side where they are small, so that their difference never rounds to 0.
        """

    def log_odds_slope(self, p: float) -> float:
        """How fast the log odds of F(z) rise with z, where F(z) is `p`."""
        if self.on_log_odds:
            return 1.0
        return float(np.exp(self.log_density(self.quantile(np.array(p)))[0]) / (p * (1 - p)))

    def mean_cdf(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The mean of F(z) for a normal z, by Gauss-Hermite quadrature."""
        mean, spread = np.broadcast_arrays(mean, np.sqrt(variance))
        return np.minimum(self.cdf(mean[..., None] + NODES * spread[..., None]) @ MASSES, 1)


class _Symmetric(Link):
    @abstractmethod
    def log_cdf(self, z: np.ndarray) -> np.ndarray:
        """log F(z)."""

    def log_tails(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flip = lower > -upper
        return (
            self.log_cdf(np.where(flip, -lower, upper)),
            self.log_cdf(np.where(flip, -upper, lower)),
        )


class Logit(_Symmetric):
    """The logistic distribution, which gives proportional odds."""

    name = "logit"
    code = LOGIT_CODE
    variance = np.pi**2 / 3
    on_log_odds = True

    def cdf(self, z: np.ndarray) -> np.ndarray:
        return expit(z)

    def log_cdf(self, z: np.ndarray) -> np.ndarray:
        return log_expit(z)

    def quantile(self, p: np.ndarray) -> np.ndarray:
        return logit(p)

    def log_density(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return 2 * log_expit(z) - z, -np.tanh(z / 2)


class Probit(_Symmetric):
    """The standard normal distribution."""

    name = "probit"
    code = PROBIT_CODE
    variance = 1.0

    def cdf(self, z: np.ndarray) -> np.ndarray:
        return ndtr(z)

    def log_cdf(self, z: np.ndarray) -> np.ndarray:
        return log_ndtr(z)

    def quantile(self, p: np.ndarray) -> np.ndarray:
        return ndtri(p)

    def log_density(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return -z * z / 2 - _LOG_ROOT_2PI, -z

    def mean_cdf(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return ndtr(mean / np.sqrt(1 + variance))


class Cloglog(Link):
    """F(z) = 1 - exp(-exp(z)), the complementary log-log link of proportional hazards."""

    name = "cloglog"
    code = CLOGLOG_CODE
    variance = np.pi**2 / 6

    def cdf(self, z: np.ndarray) -> np.ndarray:
        return -np.expm1(-np.exp(np.minimum(z, _MOST_EXPONENT)))

    def quantile(self, p: np.ndarray) -> np.ndarray:
        return np.log(-np.log1p(-p))

    def log_density(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        power = np.exp(np.minimum(z, _MOST_EXPONENT))
        return z - power, 1 - power

    def log_tails(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (
            -np.exp(np.clip(lower, -_MOST_EXPONENT, _MOST_EXPONENT)),
            -np.exp(np.clip(upper, -_MOST_EXPONENT, _MOST_EXPONENT)),
        )


LOGIT = Logit()
PROBIT = Probit()
CLOGLOG = Cloglog()
LINKS: dict[str, Link] = {link.name: link for link in (LOGIT, PROBIT, CLOGLOG)}
