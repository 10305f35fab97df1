"""Checking the Laplace approximation, and sampling where it is too far off."""

from dataclasses import replace

import numpy as np

from rung.core.diagnostics import Diagnostics
from rung.models.linear.density import Density
from rung.models.linear.sampler import sample

# The Laplace approximation is kept where it is about as near as a thousand draws would come.
HARMLESS_ERROR = 0.01
# Sampling takes seconds to minutes at these sizes, and is not tried beyond them.
_MOST_SAMPLED_ROWS = 10_000
_MOST_SAMPLED_PARAMETERS = 300
_UNCHECKED = "The table is too large to check the normal approximation around them."


def checked(
    density: Density,
    mode: np.ndarray,
    root: np.ndarray,
    verdict: Diagnostics,
    may_sample: bool = True,
) -> tuple[np.ndarray, Diagnostics]:
    """(draw, parameter) of the exact posterior, or no draws, and the whole verdict."""
    none = np.empty((0, 0))
    if not verdict.converged:
        return none, verdict
    if is_too_large(density, mode) or not may_sample:
        return none, _said(verdict, _UNCHECKED)
    if density.normal_error(mode, root) <= HARMLESS_ERROR:
        return none, _said(verdict, "The posterior around them is nearly normal.")
    draws, agreed = sample(density, mode, root, np.zeros(len(mode)))
    how = "The posterior is skewed, so it was sampled"
    return draws, of_draws(verdict, agreed, how, density.n_cuts)


def is_too_large(density: Density, mode: np.ndarray) -> bool:
    return len(density.y) > _MOST_SAMPLED_ROWS or len(mode) > _MOST_SAMPLED_PARAMETERS


def of_draws(verdict: Diagnostics, agreed: bool, how: str, n_cuts: int) -> Diagnostics:
    """Adds to the `verdict` on the mode `how` draws were made, and whether the chains `agreed`."""
    if agreed:
        return _said(verdict, f"{how}, and that settled too.") if verdict.converged else verdict
    return Diagnostics(
        False,
        f"Not converged: the draws of the slopes{' and cut points' * bool(n_cuts)} did not "
        "settle, as happens when the inputs separate the labels and the prior is wide. Lower "
        "prior_scale.",
    )


def _said(verdict: Diagnostics, more: str) -> Diagnostics:
    return replace(verdict, verdict=f"{verdict.verdict} {more}")
