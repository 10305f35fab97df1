"""Probabilities averaged over the effect of a group that is not known."""

from functools import cache

import numpy as np
from scipy.special import ndtr

from rung.core.links import Link

# The table's axes are z / sqrt(1 + sd^2) within this reach, and sd / (1 + sd).
_REACH = 20.0
_N_PLACES, _N_SPREADS = 1601, 65
# Up to this SD the integral is over the group's effect, and above it over the link's own noise.
_NARROW = 1.0


def averaged_cdf(link: Link, z: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The mean of F(z + sd e) for a standard normal e, to about four decimals.

    It is read from a table, since every draw of every row needs it.
    """
    table = _table(link)
    place = (np.clip(z / np.sqrt(1 + sd * sd), -_REACH, _REACH) + _REACH) / (2 * _REACH)
    place *= _N_PLACES - 1.000001
    spread = sd / (1 + sd) * (_N_SPREADS - 1.000001)
    column, row = place.astype(np.intp), spread.astype(np.intp)
    place -= column
    column += row * _N_PLACES
    below, above = (
        table.take(at) * (1 - place) + table.take(at + 1) * place
        for at in (column, column + _N_PLACES)
    )
    return below + (above - below) * (spread - row)


@cache
def _table(link: Link) -> np.ndarray:
    places = np.linspace(-_REACH, _REACH, _N_PLACES)
    shares = np.linspace(0, 1 - 1e-9, _N_SPREADS)
    noise = np.arange(-24, 24.1, 0.5)
    mass = np.exp(link.log_density(noise)[0])
    noise, mass = noise[mass > 1e-14], mass[mass > 1e-14] / mass.sum()
    rows = []
    for sd in shares / (1 - shares):
        z = places * np.sqrt(1 + sd * sd)
        narrow = sd <= _NARROW
        rows.append(link.mean_cdf(z, sd * sd) if narrow else ndtr((z[:, None] - noise) / sd) @ mass)
    return np.minimum(np.concatenate(rows), 1)
