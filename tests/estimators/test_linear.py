import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn.datasets import load_iris
from statsmodels.miscmodels.ordinal_model import OrderedModel

import rung
from tests.support import MOST_STANDARD_ERRORS, ORDER, graded_table

X, Y = graded_table(400)
X = X.drop(columns="noise").assign(size=X["size"] * 50 + 7)


@pytest.mark.parametrize(
    ("link", "distribution"),
    [("logit", "logit"), ("probit", "probit"), ("cloglog", stats.gumbel_l)],
)
def test_a_wide_prior_gives_statsmodels_fit(link, distribution):
    design = pd.get_dummies(X, drop_first=True).astype(float)
    design = design[["size", "region_north", "region_south", "flag"]]
    scale = np.array([50, 1, 1, 1])
    peer = OrderedModel(rung.to_ranks(Y, ORDER), design / scale, distr=distribution)
    expected = peer.fit(method="bfgs", maxiter=500, gtol=1e-8, disp=False)
    table = rung.OrdinalLinear(order=ORDER, link=link, prior_scale=1e3).fit(X, Y).odds_ratios()
    assert list(table["change"]) == ["+1", "north vs None", "south vs None", "+1"]
    assert_allclose(table["coefficient"] * scale, expected.params[:4], atol=1e-3)
    assert_allclose(table["sd"] * scale, expected.bse[:4], rtol=1e-2)
    assert ("odds_ratio" in table) == (link == "logit")


def test_odds_ratios_carry_names_and_intervals():
    table = (
        rung.OrdinalLinear(order=ORDER).fit(X, Y).odds_ratios(0.95).set_index(["input", "change"])
    )
    north, flag = table.loc["region", "north vs None"], table.loc["flag", "+1"]
    assert north["low"] < np.exp(3) < north["high"] and flag["low"] < 1 < flag["high"]
    assert north["high"] == pytest.approx(np.exp(north["coefficient"] + 1.96 * north["sd"]), 1e-3)


def metropolis(z, y, prior_scale, n_chains=40, n_steps=6000):
    """Draws of (cuts, slopes) by differential evolution, which shares no code with the model."""
    rng, n_cuts = np.random.default_rng(0), y.max()

    def log_density(points):
        cuts, slopes = np.split(points, [n_cuts], axis=1)
        ends = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        odds = np.exp(np.clip(slopes @ z.T, -300, 300))
        factors = np.exp(-ends)
        mass = 1 / (1 + factors[:, y + 1] * odds) - 1 / (1 + factors[:, y] * odds)
        prior = np.sum(cuts**2, axis=1) / 800 + np.sum(slopes**2, axis=1) / (2 * prior_scale**2)
        return np.log(np.maximum(mass, 1e-300)).sum(axis=1) - prior

    points = np.sort(rng.normal(size=(n_chains, n_cuts + z.shape[1])), axis=1)
    points[:, n_cuts:] = rng.normal(size=(n_chains, z.shape[1]))
    values, kept = log_density(points), []
    for step in range(n_steps):
        moving, others = np.arange(n_chains).reshape(2, -1)[:: 1 - 2 * (step % 2)]
        one, two = rng.choice(others, (2, len(moving)))
        proposed = points[moving] + 0.6 * (points[one] - points[two])
        new = log_density(proposed)
        accepted = np.log(rng.random(len(moving))) < new - values[moving]
        points[moving[accepted]], values[moving[accepted]] = proposed[accepted], new[accepted]
        if step > n_steps / 2 and step % 20 == 0:
            kept.append(points.copy())
    return np.split(np.concatenate(kept), [n_cuts], axis=1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column 'x.' gives the target away")
@pytest.mark.parametrize("table", ["iris", "separable", "few rows", "noisy"])
def test_probabilities_and_intervals_are_those_of_the_exact_posterior(table):
    rng = np.random.default_rng(0)
    x, y = load_iris(return_X_y=True)
    if table != "iris":
        x = rng.normal(size=({"separable": 60, "few rows": 15, "noisy": 400}[table], 2))
        y = np.digitize(x[:, 0] + (table != "separable") * rng.logistic(size=len(x)), [-0.5, 0.5])
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    cuts, slopes = metropolis(z, y, prior_scale=5)
    exact = np.diff(expit(cuts[:, None] - (slopes @ z.T)[:, :, None]), prepend=0, append=1)
    model = rung.OrdinalLinear(prior_scale=5, random_state=0).fit(x, y)
    found = model.predict_table(x)
    # Each side has about 500 effective draws. A normal approximation may be off by 0.01.
    error = MOST_STANDARD_ERRORS * exact.std(axis=0) * np.sqrt(2 / 500)
    assert (np.abs(found.filter(regex="^p_") - exact.mean(axis=0)) < np.maximum(error, 0.01)).all(
        axis=None
    )
    for end, share in (("low_", 0.05), ("high_", 0.95)):
        assert_allclose(found.filter(like=end), np.quantile(exact, share, axis=0), atol=0.06)
    assert_allclose(model.sample_proba(x).mean(axis=(0, 1)), model.predict_proba(x), atol=0.01)
