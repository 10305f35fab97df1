"""`assert_covers` tells intervals that cover as often as they say from ones that cover 75%."""

import numpy as np
import pytest
from scipy.special import ndtri

from tests.support import POOR_COVERAGE, assert_covers

N_RUNS = 300


def share_passed(coverage, level, n_trials, n_intervals):
    """The errors of one trial's intervals are normal, with a correlation of a half."""
    rng = np.random.default_rng(0)
    n_failed = 0
    for _ in range(N_RUNS):
        shared = rng.normal(size=(n_trials, 1))
        errors = (shared + rng.normal(size=(n_trials, n_intervals))) / np.sqrt(2)
        held = np.abs(errors) < ndtri((1 + coverage) / 2)
        try:
            assert_covers(held.mean(axis=1), level)
        except AssertionError:
            n_failed += 1
    return 1 - n_failed / N_RUNS


@pytest.mark.parametrize("design", [(0.9, 150, 1), (0.95, 60, 1), (0.9, 50, 20)])
def test_enough_trials_pass_right_intervals_and_fail_poor_ones(design):
    assert share_passed(design[0], *design) > 0.97
    assert share_passed(POOR_COVERAGE, *design) < 0.03


@pytest.mark.parametrize("design", [(0.9, 10, 1), (0.9, 10, 20), (0.9, 30, 20)])
def test_too_few_trials_do_not_pass_poor_intervals(design):
    assert share_passed(POOR_COVERAGE, *design) < 0.03
