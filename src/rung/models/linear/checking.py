"""Checking the Laplace approximation, and sampling where it is too far off."""

from dataclasses import replace

import numpy as np

from rung.core.diagnostics import Diagnostics
from rung.models.linear.density import Density
from rung.models.linear.sampler import sample

# The Laplace approximation is kept where it is about as near as a thousand draws would come.
_HARMLESS_ERROR = 0.01
# Sampling takes seconds to minutes at these sizes, and is not tried beyond them.
_MOST_SAMPLED_ROWS = 10_000
_MOST_SAMPLED_PARAMETERS = 300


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
    too_large = len(density.y) > _MOST_SAMPLED_ROWS or len(mode) > _MOST_SAMPLED_PARAMETERS
    if too_large or not may_sample:
        return none, unchecked(verdict)
    if density.normal_error(mode, root) <= _HARMLESS_ERROR:
        return none, _said(verdict, "The posterior around them is nearly normal.")
    draws, agreed = sample(density, mode, root)
    if agreed:
        more = "The posterior is skewed, so it was sampled, and that settled too."
        return draws, _said(verdict, more)
    return draws, Diagnostics(
        False,
        f"Not converged: the draws of the slopes{' and cut points' * bool(density.n_cuts)} did not "
        "settle, as happens when the inputs separate the labels and the prior is wide. Lower "
        "prior_scale.",
    )


def unchecked(verdict: Diagnostics) -> Diagnostics:
    return _said(verdict, "The table is too large to check the normal approximation around them.")


def _said(verdict: Diagnostics, more: str) -> Diagnostics:
    return replace(verdict, verdict=f"{verdict.verdict} {more}")
