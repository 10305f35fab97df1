import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from rung.inference.mixing import rhat_and_ess


@pytest.mark.parametrize("ties", [False, True])
def test_agrees_with_arviz(ties):
    rng = np.random.default_rng(0)
    draws = lfilter([1], [1, -0.8], rng.normal(size=(4, 601, 6)), axis=1)
    draws[0, :, 0] += 1
    draws[1, :, 1] *= 3
    draws = draws.round() if ties else draws
    rhat, ess = rhat_and_ess(draws)
    np.testing.assert_allclose(rhat, array_stats.rhat(draws, chain_axis=0, draw_axis=1), atol=1e-3)
    np.testing.assert_allclose(ess, array_stats.ess(draws, chain_axis=0, draw_axis=1), rtol=0.05)


def test_constant_and_stuck_chains():
    draws = np.zeros((2, 50, 2))
    draws[1, :, 1] = 1
    rhat, _ = rhat_and_ess(draws)
    assert rhat[0] == 1 and rhat[1] > 10
