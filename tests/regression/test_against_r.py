"""On real data, a protocol's features give what R gives. reference.R made the stored figures.

The tables are the 1996 American National Election Study as statsmodels ships it, and the diabetes
study of Efron, Hastie, Johnstone and Tibshirani (2004). Their designs and ranges are made up here.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from statsmodels.datasets import anes96

import rung
from tests.support import expecting

pytestmark = expecting("Only one sampling unit", "Nothing tells how far", "The rows do not settle")


def tables():
    votes = anes96.load_pandas().data.astype({"PID": int})
    row = np.arange(len(votes))
    votes["stratum"] = (votes["popul"].rank(method="first") - 1).astype(int) * 24 // len(votes)
    votes["unit"] = row % np.select([votes["stratum"] == 5, votes["stratum"] > 19], [1, 3], 2)
    votes["urban"] = 1 * (votes["stratum"] >= 12)
    votes["weight"] = 1.5 + votes["stratum"] % 3 + row % 4 / 2
    at_least = (row % 2 == 0) & (votes["PID"] >= 4)
    votes["low"], votes["high"] = votes["PID"].mask(at_least, 4), votes["PID"].mask(at_least, 6)
    diabetes = load_diabetes(as_frame=True, scaled=False).frame
    y = diabetes["progression"] = diabetes.pop("target")
    limit = np.where(diabetes.index % 2, 70.5, 100.5)
    diabetes["low"] = y.mask(y < limit, -np.inf)
    diabetes["high"] = y.mask(y < limit, limit)
    return {"votes": votes, "diabetes": diabetes}


VOTES, DIABETES = tables().values()


@pytest.fixture(scope="module")
def r():
    return json.loads(Path(__file__).with_name("reference.json").read_text())


def fitted(formula, table, target, given=None, **options):
    model = rung.OrdinalRegression(formula, random_state=0, **options)
    return model.fit(table, table[target], **given or {})


def assert_agrees(summary, theirs):
    """Estimates within a quarter of a standard error, and SDs within 5%."""
    assert len(summary) == len(theirs["sd"])
    np.testing.assert_array_less(abs(summary["estimate"] - theirs["estimate"]) / theirs["sd"], 0.25)
    np.testing.assert_allclose(summary["sd"], theirs["sd"], rtol=0.05)


def test_offsets_knots_comparisons_and_chances_of_a_level_or_higher_are_those_of_clm(r):
    model = fitted("I(TVnews > 3) + ns(age, knots=c(35, 55)) + educ + offset(selfLR)", VOTES, "PID")
    assert_agrees(model.summary().set_index("term").loc[["I(TVnews > 3)", "educ"]], r["terms"])
    np.testing.assert_allclose(model.predict_proba(VOTES[:5]), r["terms"]["proba"], atol=0.005)
    found = rung.contrast(model, VOTES, "TVnews", [0, 7]).set_index("quantity")["estimate"]
    before, after = np.array([r["terms"]["before"], r["terms"]["after"]])
    np.testing.assert_allclose(found.filter(regex="^at_least"), after - before, atol=0.002)
    np.testing.assert_allclose(found.filter(like="ratio_"), after / before, atol=0.01)


def test_strata_with_numbered_units_and_a_lonely_one_are_as_in_svyolr(r):
    given = {"sample_weight": VOTES["weight"], "strata": VOTES["stratum"], "groups": VOTES["unit"]}
    with pytest.warns(rung.RungWarning, match="Only one sampling unit is in 1 of the 24 strata"):
        model = fitted("selfLR + educ + urban", VOTES, "PID", given)
    assert_agrees(model.summary(), r["strata"])


def test_rows_of_weight_0_are_a_domain_as_in_svyolr(r):
    given = {"sample_weight": VOTES["weight"] * (VOTES["age"] > 40), "strata": VOTES["stratum"]}
    assert_agrees(fitted("selfLR + educ + urban", VOTES, "PID", given).summary(), r["domain"])


def test_a_continuous_outcome_is_as_in_orm(r):
    model = fitted("bmi + bp + sex", DIABETES, "progression", above=[200.5], effort=3)
    theirs, table = r["continuous"], model.predict_table(DIABETES[:5])
    assert_agrees(model.summary()[:3], theirs)
    np.testing.assert_allclose(table["mean"], theirs["mean"], rtol=0.01)
    np.testing.assert_allclose(table["median"], theirs["median"], rtol=0.02)
    np.testing.assert_allclose(table["p_above_200.5"], theirs["above"], atol=0.01)


@pytest.mark.parametrize(
    ("name", "formula", "table"),
    [("limits", "bmi + bp + sex", DIABETES), ("ranges", "selfLR + educ", VOTES)],
    ids=["detection limits", "ranges of labels"],
)
def test_ranges_are_as_in_orm(r, name, formula, table):
    model = fitted(formula, table, "low", {"y_upper": table["high"]}, effort=3)
    assert_agrees(model.summary().query("kind == 'effect'"), r[name])


def test_a_stated_prior_and_a_monotone_effect_are_as_in_brms(r):
    model = fitted("TVnews + mo(selfLR)", VOTES, "PID", priors={"TVnews": (0, 0.02)}, effort=5)
    assert_agrees(model.summary().query("kind == 'effect'"), r["priors"])


if __name__ == "__main__":
    for name, table in tables().items():
        table.to_csv(Path(sys.argv[1], f"{name}.csv"), index=False)
