"""What `OrdinalRegression` says of effects and groups, on ordinary and on awkward tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.miscmodels.ordinal_model import OrderedModel

import rung
from simulations import trials
from tests.support import assert_covers, expecting

pytestmark = expecting("The spread between groups")
X, Y, _ = trials.Trial(80, n_useless=2).draw(np.random.default_rng(0))
MIXED = "arm + u0 + (1 | patient)"


def fitted(formula, x=X, y=Y, weight=None, **options):
    model = rung.OrdinalRegression(formula, random_state=0, n_jobs=1, **options)
    return model.fit(x, y, sample_weight=weight)


def table_of(model):
    return model.summary().set_index("term")


def assert_near(table, truth, most_sds):
    distance = (table["estimate"][list(truth)] - pd.Series(truth)) / table["sd"][list(truth)]
    assert distance.abs().max() < most_sds, distance


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_without_groups_it_is_near_maximum_likelihood(link):
    x = X[["arm", "u0"]] * [1, 50] + [0, 300]
    peer = OrderedModel(Y, x, distr=link).fit(method="newton", disp=False)
    table = table_of(fitted(None, x, link=link))
    cuts = peer.model.transform_threshold_params(peer.params)[1:-1]
    assert_near(table, dict(zip(table.index, [*peer.params[:2], *cuts], strict=True)), 0.15)
    np.testing.assert_allclose(table["sd"][:2], peer.bse[:2], rtol=0.07)


def rich_study(seed, **options):
    """A model with every kind of term, on inputs whose 0 is not their mean."""
    rng, patient = np.random.default_rng(seed), np.repeat(np.arange(300), 8)
    x = pd.DataFrame({"patient": patient, "visit": np.tile(np.arange(8.0), 300)})
    x["arm"], x["ward"] = np.take(["a", "b"], patient % 2), rng.integers(2, size=2400)
    own = rng.multivariate_normal([0, 0], [[1.44, -0.18], [-0.18, 0.09]], 300)
    score = 0.2 * x["visit"] + own[patient, 0] + own[patient, 1] * x["visit"]
    latent = score + np.exp(0.6 * x["ward"]) * rng.logistic(size=2400)
    cuts = np.array([-1.0, 1.5]) + np.outer(patient % 2, [-0.8, 0.5])
    y = np.sum(latent.to_numpy()[:, None] > cuts, axis=1)
    model = fitted("visit + (visit | patient)", x, y, nominal="arm", scale="ward", **options)
    return model, x, own


@pytest.fixture(scope="module")
def rich():
    return rich_study(1)


@pytest.mark.slow
def test_every_kind_of_parameter_is_found_in_its_own_units(rich):
    model = rich[0]
    truth = {
        ("effect", "visit"): 0.2,
        ("cut", "0|1"): -1,
        ("cut", "1|2"): 1.5,
        ("group_sd", "patient"): 1.2,
        ("group_sd", "visit | patient"): 0.3,
        ("group_correlation", "1, visit | patient"): -0.5,
        ("nominal", "arm[b] @ 0|1"): -0.8,
        ("nominal", "arm[b] @ 1|2"): 0.5,
        ("scale", "ward"): 0.6,
    }
    table = model.summary().set_index(["kind", "term"])
    assert list(table.index) == list(truth)
    assert_near(table, truth, 3)


@pytest.mark.slow
def test_the_intervals_of_groups_cover_their_effects(rich):
    shares = []
    for model, _, own in (rich, rich_study(2, effort=0.25), rich_study(3, effort=0.25)):
        groups = model.group_effects(interval=0.9)
        true = own[groups["group"].astype(int), 1 * (groups["term"] == "visit")]
        shares.append(np.mean((groups["low"] < true) & (true < groups["high"])))
    # The groups share their errors, so a study's share varies as that of 115 independent intervals.
    assert_covers(shares, n_independent=3 * 115)
    assert np.mean(shares) < 0.95


def test_predictions_follow_the_formula_for_known_and_new_groups(rich, tmp_path):
    with pytest.warns(rung.RungWarning, match="every value of 'patient'"):
        rich[0].save(tmp_path / "model.rung")
    model = rung.load(tmp_path / "model.rung")
    pd.testing.assert_frame_equal(model.summary(), rich[0].summary())
    draws = xarray.Dataset(dict(model.to_arviz()["posterior"].data_vars)).stack(
        sample=("chain", "draw")
    )
    rows = pd.DataFrame({"patient": [7, "new", None], "visit": 5.0, "arm": "b", "ward": 1})
    ends = (draws["cut_point"].values + draws["nominal"].values) - 5 * draws["coefficient"].values
    (sd, slope_sd), correlation = draws["group_sd"].values, draws["group_correlation"].values[0]
    spread = np.sqrt(sd**2 + 25 * slope_sd**2 + 10 * correlation * sd * slope_sd)
    nodes, masses = hermegauss(40)
    noise = np.exp(draws["scale"].values[0])
    below = expit(((ends - spread * nodes[:, None, None]) / noise).T) @ (masses / masses.sum())
    found = model.sample_proba(rows).reshape(-1, 3, 3).cumsum(axis=2)[..., :2]
    np.testing.assert_allclose(found[:, 1], below, atol=2e-4)
    np.testing.assert_array_equal(found[:, 1], found[:, 2])
    own = model.group_effects().query("group == '7'")["estimate"].to_numpy()
    implied = ends[0] - noise * np.log(found[:, 0, 0] / (1 - found[:, 0, 0]))
    assert implied.mean() == pytest.approx(own[0] + 5 * own[1], abs=1e-4)


def test_nominal_effects_never_give_a_negative_probability():
    y = np.where((Y == 2) & (X["u0"] > 0), 3, Y)
    model = fitted("arm", y=y, nominal="u0", effort=0.3)
    draws = model.sample_proba(X[:4].assign(u0=[-7.5, 0, 3, 7.5]))
    assert draws.min() >= 0 and np.allclose(draws.sum(axis=-1), 1)


def test_an_interaction_does_not_depend_on_where_zero_is():
    near, far = (fitted("arm * u0", X.assign(u0=X["u0"] + shift)) for shift in (0, 2020))
    assert_near(table_of(far), {"arm:u0": table_of(near)["estimate"]["arm:u0"]}, 0.1)
    shifted = far.predict_proba(X.assign(u0=X["u0"] + 2020))
    np.testing.assert_allclose(shifted, near.predict_proba(X), atol=0.01)


def test_counts_are_repeated_rows_and_only_named_columns_are_inputs():
    counts = np.arange(len(X)) % 3
    repeated = fitted(MIXED, X.loc[X.index.repeat(counts)][::-1], np.repeat(Y, counts)[::-1])
    counted = fitted(MIXED, X.assign(notes=[[]] * len(X)), weight=counts, weighting="counts")
    pd.testing.assert_frame_equal(counted.summary(), repeated.summary())
    assert list(counted.feature_names_in_) == ["arm", "patient", "u0"]


@pytest.mark.parametrize("name", ["a survey of 300", "a survey of 150, with 4 visits"])
def test_sampling_weights_undo_a_biased_sample(name):
    trial = trials.TRIALS[name]
    x, y, more = replace(trial, n_patients=2 * trial.n_patients).draw(np.random.default_rng(2))
    formula = "arm + (1 | patient)" if trial.group_sd else "arm"
    plain, weighted = (table_of(fitted(formula, x, y, w)) for w in (None, more["weight"]))
    assert plain["low"]["arm"] > trials.EFFECT
    assert_near(
        weighted, {"arm": trials.EFFECT} | ({"patient": 1.5} if trial.group_sd else {}), 2.5
    )


def test_design_based_intervals_are_the_sandwich():
    rng = np.random.default_rng(3)
    x, cluster = rng.normal(size=(1200, 1)), np.arange(1200) // 4
    x += rng.normal(size=(300, 1))[cluster]
    y = 1 * (x[:, 0] + 2 * rng.normal(size=300)[cluster] + rng.logistic(size=1200) > 0)
    weight = np.exp(0.5 * np.abs(x[:, 0]))
    model = rung.OrdinalRegression(random_state=0).fit(x, y, sample_weight=weight, groups=cluster)
    table, phi = model.summary(), np.column_stack([x, -np.ones(1200)])
    p = expit(phi @ table["estimate"])
    bread = np.linalg.inv((phi.T * weight * p * (1 - p)) @ phi)
    scores = pd.DataFrame(phi * (weight * (y - p))[:, None]).groupby(cluster).sum().to_numpy()
    np.testing.assert_allclose(table["sd"], np.linalg.norm(scores @ bread, axis=0), rtol=0.1)


def test_sampling_weights_with_crossed_groups_are_refused():
    with pytest.raises(rung.RungError, match="are crossed.*ordinary term"):
        fitted("(1 | patient) + (1 | u1)", X.assign(u1=X.index % 4), weight=1.5 + X["arm"])


SITE = np.take(["north", "south"], X["patient"] // 2 % 2)


@pytest.mark.parametrize(
    ("formula", "changes", "notice", "terms"),
    [
        ("arm + u0", {"arm": 1 * (Y > 2)}, "do not settle the size.*'arm'", ["arm", "u0"]),
        ("arm + u0 + u1", {"u1": 2 * X["u0"] - X["arm"]}, "left out: 'u1'", ["arm", "u0"]),
        ("arm + (1 | u1)", {"u1": X.index}, "only one row in each group", ["arm"]),
        ("arm + (1 | u1)", {"u1": X.index % 40}, "told from 0 for 'u1'", ["arm", "u1"]),
        (
            "arm + u0",
            {"u0": X["u0"].mask(X.index < 9)},
            r"'u0' \(9\)",
            ["arm", "u0"],
        ),
        (
            MIXED,
            {"patient": X["patient"].mask(X.index < 6)},
            "6 cases have no",
            ["arm", "u0", "patient"],
        ),
        (
            ". - patient",
            {"u1": "n" + (X.index // 3).astype(str)},
            "as groups: 'u1'",
            ["arm", "u0", "u1"],
        ),
    ],
    ids=["separation", "aliased", "one row each", "no spread", "missing", "no group", "pooled"],
)
@expecting("Column")
def test_an_awkward_table_gives_a_finite_fit_with_a_notice(formula, changes, notice, terms):
    x = X.assign(**changes)
    with pytest.warns(rung.RungWarning, match=notice):
        model = fitted(formula, x)
    table = model.summary()
    assert list(table["term"][table["kind"] != "cut"]) == terms and model.diagnostics_.converged
    assert (
        np.isfinite(table.iloc[:, 2:7]).all(axis=None) and np.isfinite(model.predict_proba(x)).all()
    )


@pytest.mark.parametrize("arm", [0, 1])
def test_an_empty_cell_is_named_and_its_contrast_is_unsure(arm):
    x = X.assign(site=np.where(X["arm"] == arm, "north", SITE))
    with pytest.warns(rung.RungWarning, match=rf"no rows: 'arm\[{arm}\]:site\[south\]'"):
        model = fitted("C(arm) * site", x)
    ranks = rung.contrast(model, x, "arm", by="site").query("quantity == 'expected_rank'")
    assert ranks["sd"].iloc[1] > 4 * ranks["sd"].iloc[0]


def test_levels_that_never_occur_have_no_cut_point():
    with pytest.warns(rung.RungWarning, match="never occur"):
        model = fitted("arm", y=np.where(Y == 2, 1, Y), order=[0, 1, 2, 3, 4, 5])
    assert list(model.summary()["term"][1:]) == ["0|1", "1|3", "3|4"]
    assert model.predict_table(X)[["p_2", "p_5"]].max(axis=None) < 0.01


def test_left_out_scores_know_whether_the_group_is_known():
    model = rung.OrdinalRegression(MIXED, random_state=0)
    row, group = (rung.leave_one_out(model, X, Y, groups=g) for g in (None, X["patient"]))
    in_sample = -np.log(fitted(MIXED).predict_proba(X)[np.arange(len(Y)), Y]).mean()
    assert in_sample + 0.1 < row.log_loss < group.log_loss - 0.05
    scores = rung.compare(X, Y, models={"mixed": model}, groups=X["patient"]).set_index("model")
    assert scores["log_loss"]["mixed"] == pytest.approx(group.log_loss, abs=0.04)


def test_it_ends_a_pipeline_but_is_no_member_of_a_stack(tmp_path):
    scaling = make_column_transformer(
        (StandardScaler(), ["u0"]), remainder="passthrough", verbose_feature_names_out=False
    )
    model = rung.OrdinalRegression(MIXED, random_state=0)
    pipeline = make_pipeline(scaling.set_output(transform="pandas"), model).fit(X, Y)
    direct = rung.contrast(fitted(MIXED), X, "arm")["estimate"]
    np.testing.assert_allclose(rung.contrast(pipeline, X, "arm")["estimate"], direct, atol=0.03)
    with pytest.raises(rung.RungError, match="cannot be a member of a stack"):
        rung.OrdinalStack(models=[model]).fit(X, Y)


def test_weights_that_differ_within_groups_invent_no_spread():
    x, y, _ = trials.Trial(300, n_useless=0, group_sd=0.0).draw(np.random.default_rng(4))
    weight = np.random.default_rng(5).lognormal(0, 1, len(y))
    with pytest.warns(rung.RungWarning, match="weights differ within groups"):
        table = table_of(fitted("arm + (1 | patient)", x, y, weight, effort=0.3))
    assert table["low"]["patient"] < 0.1 and table["high"]["patient"] < 1


def test_a_light_group_keeps_its_own_effect():
    plain = fitted(MIXED).group_effects()
    weighted = fitted(MIXED, weight=np.where(X["patient"] % 4 < 2, 0.1, 1.9), effort=0.3)
    assert np.corrcoef(plain["estimate"], weighted.group_effects()["estimate"])[0, 1] > 0.95


def test_a_seed_gives_one_result_whatever_the_threads():
    formula, x, y = "arm + (u0 | patient) + (1 | u1)", X[:36].assign(u1=np.arange(36) % 5), Y[:36]
    model = rung.OrdinalRegression(formula, scale="arm", n_draws=1000, random_state=0)
    first, *others = (model.set_params(n_jobs=n).fit(x, y).sample_proba(x) for n in (1, 2, 3, 1))
    assert all(np.array_equal(first, other) for other in others)
