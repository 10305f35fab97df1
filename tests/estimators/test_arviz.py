"""ArviZ's own functions work on what `to_arviz` gives."""

import arviz as az
import matplotlib
import numpy as np
import pytest
import xarray
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy.special import expit

import rung
from tests.support import ESTIMATORS, ORDER, SHORT_RUNS, graded_table, make

matplotlib.use("agg")
X, Y = graded_table()
pytestmark = SHORT_RUNS


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "svm"])
def test_loo_and_plot_trace(name):
    model = make(name, ORDER).fit(X, Y)
    tree = model.to_arviz(X, Y)
    own = model.sample_proba(X)[:, :, np.arange(len(Y)), np.searchsorted(model.classes_, Y)]
    assert_allclose(tree["log_likelihood"]["y"], np.log(own), atol=1e-12)
    loo = az.loo(tree)
    elpd = loo.elpd_loo if az.__version__.startswith("0.") else loo.elpd
    # Rows that are left out score a little worse than they do as training rows.
    assert -25 < elpd - np.log(own.mean(axis=(0, 1))).sum() < -1
    pyplot.close("all")
    az.plot_trace(tree)
    assert sum(ax.has_data() for ax in pyplot.gcf().axes) >= 1
    pyplot.close("all")


def test_coefficients_and_cut_points_give_the_models_own_draws():
    x = X[["size", "region"]].assign(size=X["size"] * 50 + 7)
    model = make("linear", ORDER).fit(x, Y)
    posterior = model.to_arviz()["posterior"]
    assert list(posterior["term"]) == ["size", "region: north vs None", "region: south vs None"]
    assert list(posterior["cut"]) == ["low|mid", "mid|high"]
    design = np.column_stack([x["size"], x["region"] == "north", x["region"] == "south"])
    score = posterior["coefficient"].to_numpy() @ design.T
    p_low = expit(posterior["cut_point"].to_numpy()[:, :, :1] - score)
    assert_allclose(p_low, model.sample_proba(x)[..., 1], atol=1e-6)
    with pytest.raises(rung.RungError, match="without its rows"):
        model.to_arviz(y=Y)


def test_arviz_can_summarise_and_compare():
    trees = {name: make(name, ORDER).fit(X, Y).to_arviz(X, Y) for name in ("linear", "hme-linear")}
    tree = trees["linear"]
    assert isinstance(tree, az.InferenceData if az.__version__[0] == "0" else xarray.DataTree)
    assert "coefficient[size]" in az.summary(tree).index
    assert set(az.compare(trees).index) == set(trees)
