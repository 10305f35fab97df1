import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import rung
from tests.support import ORDER, graded_table

X, Y = graded_table(400)
X = X.drop(columns="noise").assign(size=X["size"] * 50 + 7)


@pytest.mark.parametrize(
    ("link", "law"), [("logit", "logit"), ("probit", "probit"), ("cloglog", stats.gumbel_l)]
)
def test_a_wide_prior_gives_statsmodels_fit(link, law):
    design = pd.get_dummies(X, drop_first=True).astype(float)
    design = design[["size", "region_north", "region_south", "flag"]]
    scale = np.array([50, 1, 1, 1])
    peer = OrderedModel(rung.to_ranks(Y, ORDER), design / scale, distr=law)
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
