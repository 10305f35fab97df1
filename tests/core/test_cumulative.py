import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rung.core.cumulative import cumulative_sums, interval
from rung.core.links import LINKS
from rung.validation.folds import unit_folds


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_value_and_derivatives(link):
    rng = np.random.default_rng(0)
    phi, y, weight = rng.normal(size=(30, 2)), np.arange(30) % 4, rng.random(30)
    point = np.array([-1, 0.1, 0.8, 0.5, -0.3])

    def sums(at):
        return cumulative_sums(link, phi, y, weight, at)

    p = np.diff(link.cdf(point[:3] - (phi @ point[3:])[:, None]), prepend=0, append=1)
    assert sums(point).value == pytest.approx(weight @ np.log(p[np.arange(30), y]))
    for i, step in enumerate(1e-6 * np.eye(5)):
        up, down = sums(point + step), sums(point - step)
        assert sums(point).gradient[i] == pytest.approx((up.value - down.value) / 2e-6, rel=1e-5)
        numeric = (down.gradient - up.gradient) / 2e-6
        np.testing.assert_allclose(sums(point).curvature[i], numeric, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_far_tails_stay_finite(link):
    rows = interval(
        link, np.array([0.0, 1]), np.array([0, 1, 1, 2]), np.array([90, 90, -90, -90.0])
    )
    assert np.isfinite(rows).all() and (rows.log_mass < -80).all()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 12)), min_size=1), st.integers(2, 6))
def test_folds_share_out_every_class_evenly(rows, n_folds):
    y, weight = np.array(rows).T
    held = unit_folds(np.random.default_rng(0), y, weight * 1.0, n_folds)
    np.testing.assert_allclose(held.sum(axis=0), weight)
    assert np.ptp(held @ np.eye(4)[y], axis=0).max() <= 1 + 1e-9
